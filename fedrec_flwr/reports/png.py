"""Charts as PNG files. Only experiments import this: matplotlib is too slow for every run."""

from __future__ import annotations

import math
import textwrap
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fedrec_flwr.data.text import printable
from fedrec_flwr.reports.axes import tick_text, x_axis
from fedrec_flwr.reports.content import GREY, Bars, Chart, Lines, cell_text
from fedrec_flwr.reports.svg import MOST_DOTS
from fedrec_flwr.storage import replacing

_STYLE: Any = {
    "text.parse_math": False,  # a $ in a name is not a formula
    "text.usetex": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.axisbelow": True,
    "grid.color": "#e1e5ea",
    "legend.frameon": False,
}
_STROKES: dict[str, dict[str, Any]] = {
    "solid": {"linewidth": 2},
    "dashed": {"linewidth": 2, "linestyle": "--"},
    "thin": {"linewidth": 1},
}


def write_png(path: Path, chart: Chart) -> None:
    """Write the file atomically."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(), replacing(path) as partial:
        warnings.filterwarnings("ignore", "Glyph .* missing")
        if isinstance(chart, Bars):
            figure = Figure((8, 1 + 0.34 * len(chart.bars)), layout="constrained")
            _draw_bars(figure.add_subplot(), chart)
        else:
            keys = len(chart.series) + len(chart.levels)
            figure = Figure((8, 4 + 0.22 * math.ceil(keys / 2)), layout="constrained")
            _draw_lines(figure, figure.add_subplot(), chart)
        figure.suptitle(_fitted(chart.title, 80), x=0.01, ha="left", fontweight="bold", size=11)
        figure.savefig(partial, format="png", dpi=130)


def _fitted(text: str, width: int = 48) -> str:
    return textwrap.fill(printable(text), width, max_lines=2, placeholder=" ...")


def _draw_bars(axes: Axes, chart: Bars) -> None:
    places, values = range(len(chart.bars)), [bar.value for bar in chart.bars]
    drawn = axes.barh(
        places,
        [value.mean for value in values],
        xerr=[value.deviation or 0 for value in values],
        color=[bar.colour for bar in chart.bars],
        height=0.68,
    )
    axes.bar_label(drawn, [cell_text(value.mean) for value in values], padding=4)
    axes.set_yticks(places, [_fitted(bar.label) for bar in chart.bars])
    axes.set_xlabel(chart.unit)
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()
    axes.grid(axis="x")


def _draw_lines(figure: Figure, axes: Axes, chart: Lines) -> None:
    handles = []
    for series in chart.series:
        x, y = [x for x, _ in series.points], [y.mean for _, y in series.points]
        dots = "o" if series.stroke != "thin" and len(x) <= MOST_DOTS else None
        stroke = _STROKES[series.stroke]
        handles += axes.plot(x, y, color=series.colour, marker=dots, markersize=4, **stroke)
        if series.band:
            low, high = zip(*series.band, strict=True)
            axes.fill_between(x, low, high, color=series.colour, alpha=0.18, linewidth=0)
        elif dots:
            low, high = zip(*(value.ends for _, value in series.points), strict=True)
            axes.vlines(x, low, high, color=series.colour, linewidth=1)
    for level in chart.levels:
        handles.append(axes.axhline(level.value.mean, color=level.colour, linestyle=":", lw=1.8))
    if chart.mark:
        axes.axvline(chart.mark[0], color=GREY, linestyle="--", linewidth=1)
    if chart.log_x:
        axes.set_xscale("log")
        axes.minorticks_off()
    ticks = x_axis(chart).ticks
    axes.set_xticks(ticks, [tick_text(tick) for tick in ticks])
    axes.set_xlabel(printable(chart.x_label))
    axes.grid(axis="y")
    labels = [_fitted(s.label) for s in chart.series] + [_fitted(v.label) for v in chart.levels]
    figure.legend(handles, labels, loc="outside lower center", ncols=2)
