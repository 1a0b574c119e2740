"""Axes with round ticks."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fedrec_flwr.reports.content import Lines

_STEPS = 5


@dataclass(frozen=True)
class Axis:
    """A range of values."""

    low: float
    high: float
    ticks: Sequence[float]
    log: bool = False

    def place(self, value: float) -> float:
        """From 0 at `low` to 1 at `high`; the middle if they are equal."""
        low, high, at = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return (at - low) / (high - low) if high > low else 0.5


def round_axis(low: float, high: float) -> Axis:
    """An axis that covers the range, and begins and ends on a tick."""
    if high - low <= 1e-4 * max(abs(low), abs(high), 1e-6):
        margin = 0.05 * abs(high) if abs(high) > 1e-6 else 1.0
        low, high = max(low - margin, min(low, 0.0)), high + margin
    step = _round_step(high - low)
    ticks = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
    return Axis(ticks[0], ticks[-1], ticks)


def x_axis(chart: Lines) -> Axis:
    """From the first point to the last."""
    places = [*chart.x_ticks, *(x for series in chart.series for x, _ in series.points)] or [0]
    low, high = min(places), max(places)
    step = max(round(_round_step(max(high - low, 1))), 1)
    whole = range(math.ceil(low / step) * step, math.floor(high) + 1, step)
    return Axis(low, high, chart.x_ticks or whole, chart.log_x)


def y_axis(chart: Lines) -> Axis:
    """It covers every point, spread, band and level."""
    values = [level.value.mean for level in chart.levels]
    for series in chart.series:
        values += [end for _, y in series.points for end in y.ends]
        values += [end for ends in series.band for end in ends]
    return round_axis(min(values, default=0), max(values, default=1))


def tick_text(value: float) -> str:
    """Without the noise in a float's last digits."""
    return f"{value:,.6g}"


def _round_step(span: float) -> float:
    power = 10.0 ** math.floor(math.log10(span / _STEPS))
    return next(power * size for size in (1, 2, 5, 10, 20) if span / (power * size) <= _STEPS + 1)
