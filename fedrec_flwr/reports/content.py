"""What a page holds. All text in here is plain text; the templates escape it."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

# Told apart with the common colour-vision deficiencies, on a light or a dark ground.
COLOURS = (
    "#2a78c8", "#e08a00", "#12a17a", "#c9569b", "#d4502a",
    "#7b62d9", "#3fb2d6", "#94a11a", "#9c6b4a", "#4f7d8a",
)  # fmt: skip
BLUE, ORANGE, GREEN, PINK = COLOURS[:4]
GREY = "#8a929c"
_NUMBER = r"[+-]?[\d.,]+( ?[%a-zA-Z]{1,2})?"  # with its unit
_FIGURE = re.compile(f"({_NUMBER}( to {_NUMBER})?)?")


@dataclass(frozen=True)
class Spread:
    """A mean, and the standard deviation if there were several values."""

    mean: float
    deviation: float | None = None

    @classmethod
    def of(cls, values: Sequence[float]) -> Spread:
        """Of one value or more."""
        return cls(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)

    @property
    def ends(self) -> tuple[float, float]:
        """One deviation to each side."""
        return self.mean - (self.deviation or 0), self.mean + (self.deviation or 0)


Cell: TypeAlias = str | int | float | Spread | None


def cell_text(cell: Cell) -> str:
    """A cell as people read it."""
    if isinstance(cell, Spread):
        rest = "" if cell.deviation is None else f" ± {cell.deviation:.4f}"
        return cell_text(cell.mean) + rest
    if isinstance(cell, float):
        return f"{cell:.4f}" if abs(cell) < 1000 else f"{cell:,.0f}"
    if isinstance(cell, int):
        return f"{cell:,}"
    return cell or ""


@dataclass(frozen=True)
class Table:
    """One with a `name` is a main result, and an experiment also writes it as NAME.csv."""

    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    name: str = ""
    folded: bool = False

    @property
    def numeric(self) -> list[bool]:
        """Which columns hold nothing but figures. The first one names the rows."""
        return [
            place > 0 and all(_is_figure(row[place]) for row in self.rows)
            for place in range(len(self.columns))
        ]


def _is_figure(cell: Cell) -> bool:
    return not isinstance(cell, str) or bool(_FIGURE.fullmatch(cell))


@dataclass(frozen=True)
class Series:
    """One line. `band` holds a low and a high value for each point."""

    label: str
    points: Sequence[tuple[float, Spread]]
    colour: str = BLUE
    stroke: Literal["bold", "solid", "dashed", "thin"] = "solid"
    band: Sequence[tuple[float, float]] = ()


@dataclass(frozen=True)
class Level:
    """One labelled value: a bar, or a horizontal line to compare with."""

    label: str
    value: Spread
    colour: str = GREY


@dataclass(frozen=True)
class Lines:
    """A line chart. One with a `name` is also written as NAME.png by an experiment."""

    title: str
    x_label: str
    series: Sequence[Series]
    levels: Sequence[Level] = ()
    mark: tuple[float, str] | None = None  # a labelled place on the x axis
    x_ticks: Sequence[float] = ()  # by default, whole numbers
    log_x: bool = False
    name: str = ""

    @property
    def legend(self) -> list[tuple[str, str, str]]:
        """The label, colour and stroke of each line."""
        lines = [(line.label, line.colour, str(line.stroke)) for line in self.series]
        return lines + [(level.label, level.colour, "dotted") for level in self.levels]


@dataclass(frozen=True)
class Bars:
    """Horizontal bars from zero; `name` as for `Lines`."""

    title: str
    bars: Sequence[Level]
    unit: str = ""
    name: str = ""


@dataclass(frozen=True)
class Fact:
    """A figure at the top of a page."""

    label: str
    value: str
    detail: str = ""


@dataclass(frozen=True)
class Answer:
    """A question that a page opens with, its answer in one sentence, and what that rests on."""

    question: str
    short: str
    detail: str = ""
    warning: bool = False


@dataclass(frozen=True)
class Ranking:
    """A numbered list."""

    title: str
    entries: Sequence[str]


@dataclass(frozen=True)
class Code:
    """Text to be typed or copied."""

    text: str


Chart: TypeAlias = Lines | Bars
Block: TypeAlias = str | Code | Ranking | Table | Lines | Bars


@dataclass(frozen=True)
class Section:
    """A string among the blocks is a paragraph."""

    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """It opens with its `answers`, and then its `note`."""

    title: str
    subtitle: str
    note: str
    facts: Sequence[Fact]
    sections: Sequence[Section]
    answers: Sequence[Answer] = ()

    @property
    def opening(self) -> list[str]:
        """As paragraphs of plain text."""
        answers = [f"{one.question} {one.short} {one.detail}".strip() for one in self.answers]
        return [*answers, self.note] if self.note else answers

    @property
    def verdict(self) -> str:
        """The opening as one text."""
        return "\n".join(self.opening)

    def blocks(self) -> Iterator[Block]:
        """Those of all sections."""
        return (block for section in self.sections for block in section.blocks)
