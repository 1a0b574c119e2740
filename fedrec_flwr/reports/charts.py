"""The one chart renderer: leather lays out the scales, axes and shapes as SVG."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from xml.etree import ElementTree

import leather

from fedrec_flwr.data.text import printable
from fedrec_flwr.reports.content import GREY, Bars, Chart, Lines, Series, Spread, cell_text


class Stroke(NamedTuple):
    """How a kind of line is drawn, in pixels."""

    width: float
    dashes: str | None = None
    dot_radius: float = 2.8


# A bold line shows on both sides of any other that is drawn over it.
STROKES = {
    "bold": Stroke(4.5, dot_radius=5),
    "solid": Stroke(2),
    "thin": Stroke(1.2),
    "dashed": Stroke(1.8, "6 4", dot_radius=2.4),
    "dotted": Stroke(2, "2 3"),
}
_MOST_DOTS = 30  # a longer line shows no single points
_BAR_HEIGHT = 34  # with its label above it, where a phone has room for one
_LETTER_WIDTH = 7  # pixels, with the margins' share
_LONGEST_LABEL = 80
_TICK_STEPS = (1, 2, 2.5, 5, 10)


@dataclass(frozen=True)
class Drawing:
    """An SVG group without title or legend, and its size."""

    svg: str
    width: int
    height: int


def draw(chart: Chart, width: int) -> Drawing:
    """The chart, laid out for about this many pixels."""
    plot = leather.Chart()
    if isinstance(chart, Bars):
        labels = [f"{shortened(bar.label)}: {_amount(bar.value, chart.unit)}" for bar in chart.bars]
        width = max([width, *(_LETTER_WIDTH * len(label) for label in labels)])
        height = _BAR_HEIGHT * len(labels) + 42 + width // 10
        _add_bars(plot, chart, labels)
    else:
        height = round(0.72 * width)
        _add_lines(plot, chart)
    group = plot.to_svg_group(width, height)
    return Drawing(ElementTree.tostring(group, encoding="unicode"), width, height)


def _add_lines(plot: leather.Chart, chart: Lines) -> None:
    place = math.log if chart.log_x else float
    xs = [*chart.x_ticks, *(x for series in chart.series for x, _ in series.points)] or [0]
    ys = [level.value.mean for level in chart.levels]
    for series in chart.series:
        ys += [end for ends in (*series.band, *(y.ends for _, y in series.points)) for end in ends]
    x_scale, x_names = _x_axis(chart, xs, place)
    y_scale = _scale(ys or [0])
    (left, right), (bottom, top) = x_scale.ends, y_scale.ends
    plot.set_x_scale(x_scale)
    plot.set_y_scale(y_scale)
    plot.add_x_axis(list(x_names), lambda x, *_: x_names[x], printable(chart.x_label))
    plot.add_y_axis(tick_formatter=lambda y, *_: _tick_text(y))
    _add(plot, _Line(GREY, 0.7), [(left, bottom), (right, bottom)])
    if chart.mark:
        x, label = place(chart.mark[0]), chart.mark[1]
        _add(plot, _Line(GREY, 1, "3 3"), [(x, bottom), (x, top)])
        _add(plot, _Labels("middle", rise=5), [(x, top, label)])
    dotted = STROKES["dotted"]
    for level in chart.levels:
        y = level.value.mean
        _add(plot, _Line(level.colour, dotted.width, dotted.dashes), [(left, y), (right, y)])
    for series in sorted(chart.series, key=lambda series: series.stroke != "bold"):
        _add_series(plot, series, [place(x) for x, _ in series.points])


def _x_axis(
    chart: Lines, xs: Sequence[float], place: Callable[[float], float]
) -> tuple[_Span, dict[float, str]]:
    """Its scale, and the text of each tick by its place."""
    if chart.x_ticks:
        scale, ticks = _Span(place(min(xs)), place(max(xs))), chart.x_ticks
    else:
        scale = rounded = _scale(map(place, xs), margin=1)
        ticks = [tick for tick in rounded.ticks() if tick % 1 == 0] or xs
    return scale, {place(x): _tick_text(x) for x in ticks}


def _add_series(plot: leather.Chart, series: Series, places: Sequence[float]) -> None:
    stroke, colour = STROKES[series.stroke], series.colour
    points = [
        (at, y.mean, f"{series.label}, at {_tick_text(x)}: {cell_text(y)}")
        for at, (x, y) in zip(places, series.points, strict=True)
    ]
    for edge in zip(*series.band, strict=True):
        _add(plot, _Line(colour, 0.7), zip(places, edge, strict=True))
    _add(plot, _Line(colour, stroke.width, stroke.dashes), points)
    if len(points) <= (1 if series.stroke == "thin" else _MOST_DOTS):
        for at, (_, y) in zip(places, series.points, strict=True):
            _add(plot, _Line(colour, 1), [(at, end) for end in y.ends if y.deviation])
        _add(plot, _Dots(colour, stroke.dot_radius), points)


def _add_bars(plot: leather.Chart, chart: Bars, labels: Sequence[str]) -> None:
    plot.set_x_scale(_scale([0, *(end for bar in chart.bars for end in bar.value.ends)]))
    plot.set_y_scale(_Span(0.7 - len(chart.bars), 0.7))
    plot.add_x_axis(tick_formatter=lambda x, *_: _tick_text(x))
    plot.set_y_axis(_NoAxis())
    _add(plot, _Line(GREY, 0.7), [(0, 0.7), (0, 0.7 - len(labels))])
    for row, (bar, label) in enumerate(zip(chart.bars, labels, strict=True)):
        value = bar.value
        _add(plot, _Line(bar.colour, 14), [(0, -row), (value.mean, -row)])
        _add(plot, _Line("currentColor"), [(end, -row) for end in value.ends if value.deviation])
        _add(plot, _Labels("start", rise=11), [(0, -row, label)])


def shortened(text: str) -> str:
    """Without its middle, if it is too long: paths differ at their ends."""
    half = _LONGEST_LABEL // 2
    return text if len(text) <= _LONGEST_LABEL else f"{text[:half]}…{text[1 - half :]}"


def _amount(value: Spread, unit: str) -> str:
    return f"{value.mean:,.2f} {unit}" if unit else cell_text(value.mean)


def _tick_text(value: Any) -> str:
    return f"{float(value):,.6g}"


def _add(plot: leather.Chart, shape: leather.Shape, points: Iterable[Sequence[Any]]) -> None:
    if rows := list(points):
        plot.add_series(leather.Series(rows), shape)


def _scale(values: Iterable[float], margin: float = 0) -> _Rounded:
    """Equal values get a range around them, where leather would take 0 to 1."""
    values = list(values)
    low, high = min(values), max(values)
    if high - low <= 1e-4 * max(abs(low), abs(high), 1e-2):
        margin = margin or (0.05 * abs(high) if abs(high) > 1e-4 else 1.0)
        low, high = max(low - margin, min(low, 0.0)), high + margin
    return _Rounded(_round_ticks(low, high))


def _round_ticks(low: float, high: float) -> list[float]:
    """Four to seven that span the range. Leather's own search is slow: it tries thousands."""
    least = (high - low) / 5
    digits = -math.floor(math.log10(least))
    steps = [size * 10.0**-digits for size in _TICK_STEPS]
    step = next((step for step in steps if step >= least), steps[-1])
    first, last = math.floor(round(low / step, 9)), math.ceil(round(high / step, 9))
    return [round(number * step, digits + 1) for number in range(first, last + 1)]


class _Span(leather.Scale):
    """Linear from one value to another, without ticks of its own."""

    def __init__(self, low: Any, high: Any) -> None:
        self._low, self._length = float(low), float(high - low)
        self.ends = float(low), float(high)

    def contains(self, value: Any) -> bool:
        return True

    def project(self, value: Any, start: float, end: float) -> float:
        share = (float(value) - self._low) / self._length if self._length else 0.5
        return round(start + share * (end - start), 1)  # further digits only fill the file


class _Rounded(_Span):
    """From one round tick to another."""

    def __init__(self, ticks: list[float]) -> None:
        super().__init__(ticks[0], ticks[-1])
        self._ticks = ticks

    def ticks(self) -> list[float]:
        return self._ticks


class _NoAxis(leather.Axis):
    def estimate_label_margin(self, *_: Any) -> int:
        return 0

    def to_svg(self, *_: Any) -> ElementTree.Element:
        return ElementTree.Element("g")


class _NoLegend:
    """The templates write the legend, since leather's does not wrap long names."""

    def legend_to_svg(self, *_: Any) -> list[Any]:
        return []


class _Line(_NoLegend, leather.Line):
    pass


class _Dots(_NoLegend, leather.Dots):
    """Pointing at a dot shows the third value of its row."""

    def to_svg(self, *arguments: Any) -> ElementTree.Element:
        group, series = super().to_svg(*arguments), arguments[4]
        for dot, text in zip(group, _texts(series), strict=True):
            ElementTree.SubElement(dot, "title").text = text
        return group


class _Labels(_NoLegend, leather.Dots):
    """The third value of each row, written above where its dot would be."""

    def __init__(self, anchor: str, rise: int) -> None:
        super().__init__(GREY)
        self._placing = {"text-anchor": anchor, "dy": str(-rise), "class": "label"}

    def to_svg(self, *arguments: Any) -> ElementTree.Element:
        group, series = ElementTree.Element("g"), arguments[4]
        for dot, text in zip(super().to_svg(*arguments), _texts(series), strict=True):
            place = {"x": dot.attrib["cx"], "y": dot.attrib["cy"]}
            ElementTree.SubElement(group, "text", place | self._placing).text = text
        return group


def _texts(series: leather.Series) -> Iterator[str]:
    return (printable(point.row[2]) for point in series.data())
