"""The record of what was read as what and what was set aside."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

_LINES_SHOWN = 10
NO_WEIGHT = "with a count or weight of 0"  # rows that are set aside on purpose


@dataclass(frozen=True)
class SetAside:
    """Rows of one file that were left out for one reason."""

    file: str
    reason: str
    unit: str  # "line" in text, "row" elsewhere
    lines: np.ndarray

    def __str__(self) -> str:
        shown = ", ".join(map(str, self.lines[:_LINES_SHOWN]))
        count = len(self.lines)
        rest = f" and {count - _LINES_SHOWN:,} more" if count > _LINES_SHOWN else ""
        return f"{count:,} {self.reason}: {self.file}, {self.unit}{'s' * (count > 1)} {shown}{rest}"


@dataclass(frozen=True)
class Findings:
    """What a run's training rows showed, and a later file may be too short to show."""

    columns: dict[str, str] = field(default_factory=dict)  # by role: a name, a position or ""
    width: int | None = None  # of a table with no header, whose positions those are
    date_order: str | None = None
    rating_range: tuple[float, float] | None = None
    latest_time: float | None = None


@dataclass
class Report:
    """Filled in while reading."""

    columns: str = ""  # the interactions' columns in one line, for the short form
    test_file: str = ""
    title_column: str = ""  # of the items file, as `name_key` spells it
    stamp: str = ""  # of a run's files, before they were read
    readings: list[str] = field(default_factory=list)
    set_aside: list[SetAside] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # notes that the short form has too
    found: Findings = field(default_factory=Findings)
    outside: list[str] = field(default_factory=list)  # ids of items that the catalogue lacks
    lost: list[SetAside] = field(default_factory=list)  # those of `set_aside` that are interactions

    @contextmanager
    def losing(self) -> Iterator[None]:
        """What is set aside meanwhile is interactions, and not a heading or another file's row."""
        before = len(self.set_aside)
        yield
        self.lost += self.set_aside[before:]

    def put_aside(self, file: str, reason: str, unit: str, lines: np.ndarray) -> None:
        """Record rows as left out, if there are any."""
        if len(lines):
            self.set_aside.append(SetAside(file, reason, unit, np.sort(lines)))
