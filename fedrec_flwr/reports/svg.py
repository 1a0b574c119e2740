"""Charts as inline SVG. Legends and bar labels are HTML, which wraps long names."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from markupsafe import Markup

from fedrec_flwr.reports.axes import tick_text, x_axis, y_axis
from fedrec_flwr.reports.content import Bars, Chart, Level, Lines, Series, cell_text
from fedrec_flwr.reports.tags import tag

MOST_DOTS = 30  # a longer line shows no single points
_HEIGHT, _TOP, _RIGHT, _BOTTOM = 250, 16, 10, 40
_DIGIT = 7.5  # pixels, in a wide font
_INSET = 12  # keeps the first and the last point off the frame


def figure(chart: Chart, width: int) -> Markup:
    """A titled chart, drawn for about this many pixels."""
    body = _bars(chart) if isinstance(chart, Bars) else _Plot(chart, width).parts()
    return tag("figure", tag("figcaption", chart.title), *body)


class _Plot:
    def __init__(self, chart: Lines, width: int) -> None:
        self._chart, self._width = chart, width
        self._across, self._up = x_axis(chart), y_axis(chart)
        self._left = 8 + _DIGIT * max(len(tick_text(tick)) for tick in self._up.ticks)
        self._right, self._floor = width - _RIGHT, _HEIGHT - _BOTTOM

    def parts(self) -> list[Markup]:
        chart = self._chart
        shapes = [*self._frame(), *map(self._level, chart.levels), *map(self._line, chart.series)]
        box = f"0 0 {self._width} {_HEIGHT}"
        keys = [_key(s.label, s.colour, s.stroke) for s in chart.series]
        keys += [_key(level.label, level.colour, "dotted") for level in chart.levels]
        return [
            tag("svg", *shapes, viewBox=box, role="img", aria_label=chart.title, class_="plot"),
            tag("ul", *keys, class_="legend"),
        ]

    def _x(self, value: float) -> float:
        return (
            self._left
            + _INSET
            + self._across.place(value) * (self._right - self._left - 2 * _INSET)
        )

    def _y(self, value: float) -> float:
        return self._floor - self._up.place(value) * (self._floor - _TOP)

    def _path(self, points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{self._x(x):.1f},{self._y(y):.1f}" for x, y in points)

    def _frame(self) -> Iterator[Markup]:
        for tick in self._up.ticks:
            y = self._y(tick)
            yield tag("line", x1=self._left, x2=self._right, y1=y, y2=y, class_="grid")
            yield tag("text", tick_text(tick), x=self._left - 6, y=y + 4, text_anchor="end")
        for tick in self._across.ticks:
            yield tag("text", tick_text(tick), x=self._x(tick), y=self._floor + 17)
        yield tag("text", self._chart.x_label, x=(self._left + self._right) / 2, y=_HEIGHT - 5)
        if self._chart.mark:
            place, label = self._chart.mark
            x = self._x(place)
            side = "end" if self._across.place(place) > 0.5 else "start"
            yield tag("line", x1=x, x2=x, y1=_TOP - 2, y2=self._floor, class_="mark")
            yield tag("text", label, x=x, y=_TOP - 6, text_anchor=side)

    def _level(self, level: Level) -> Markup:
        y, hint = (
            self._y(level.value.mean),
            tag("title", f"{level.label}: {cell_text(level.value)}"),
        )
        ends = {"x1": self._left, "x2": self._right, "y1": y, "y2": y}
        return tag("line", hint, **ends, stroke=level.colour, class_="dotted")

    def _line(self, series: Series) -> Markup:
        shapes = [tag("title", series.label)]
        if series.band:
            places = [x for x, _ in series.points]
            low, high = (list(zip(places, e, strict=True)) for e in zip(*series.band, strict=True))
            shapes.append(tag("polygon", points=self._path(low + high[::-1]), class_="band"))
        path = self._path((x, y.mean) for x, y in series.points)
        shapes.append(tag("polyline", points=path, class_=series.stroke))
        if len(series.points) <= (1 if series.stroke == "thin" else MOST_DOTS):
            for x, y in series.points:
                if y.deviation:
                    shapes.append(tag("polyline", points=self._path((x, end) for end in y.ends)))
                hint = tag("title", f"{series.label}, at {tick_text(x)}: {cell_text(y)}")
                shapes.append(tag("circle", hint, cx=self._x(x), cy=self._y(y.mean), r=2.4))
        return tag("g", *shapes, stroke=series.colour, fill=series.colour)


def _key(label: str, colour: str, stroke: str) -> Markup:
    line = tag("line", x1=1, x2=21, y1=5, y2=5, stroke=colour, class_=stroke)
    return tag("li", tag("svg", line, width=22, height=10, aria_hidden="true"), label)


def _bars(chart: Bars) -> list[Markup]:
    longest = max((bar.value.ends[1] for bar in chart.bars), default=0) or 1

    def share(value: float) -> str:
        return f"{max(value, 0) / longest:.2%}"

    cells = []
    for bar in chart.bars:
        shapes = [tag("rect", width=share(bar.value.mean), height=18, rx=3, fill=bar.colour)]
        if bar.value.deviation:
            low, high = map(share, bar.value.ends)
            shapes.append(tag("line", x1=low, x2=high, y1=9, y2=9, class_="whisker"))
        value = f"{bar.value.mean:,.2f} {chart.unit}" if chart.unit else cell_text(bar.value)
        drawing = tag("svg", *shapes, width="100%", height=18, aria_hidden="true")
        cells += [tag("span", bar.label), drawing, tag("span", value, class_="number")]
    return [tag("div", *cells, class_="bars")]
