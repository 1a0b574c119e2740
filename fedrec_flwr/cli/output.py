"""Printing tables. Other people's text stays text in a terminal and in a spreadsheet."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import TYPE_CHECKING

from fedrec_flwr.data.text import escape_formula, escape_id, printable

if TYPE_CHECKING:
    import pandas as pd

_IDS = ("user", "item", "similar", "because")


class Format(StrEnum):
    """How a table is printed."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_frame(frame: pd.DataFrame, form: Format) -> None:
    """Write to standard output."""
    print_frames([frame], form)


def print_frames(frames: Iterable[pd.DataFrame], form: Format) -> None:
    """Write the parts of one table as they come."""
    texts = {Format.JSON: _json, Format.CSV: _csv, Format.TABLE: _table}[form](frames)
    sys.stdout.writelines(texts)


def _json(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    before = "["
    for frame in frames:
        if len(frame):
            yield before + frame.to_json(orient="records", double_precision=6)[1:-1]
            before = ","
    yield "]\n" if before == "," else "[]\n"


def _csv(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    for number, frame in enumerate(map(_flat, frames)):
        cells = {
            n: _each(frame[n], escape_id if n in _IDS else escape_formula) for n in _texts(frame)
        }
        if sys.stdout.isatty():
            cells = {name: _each(column, printable) for name, column in cells.items()}
        yield frame.assign(**cells).to_csv(index=False, header=not number, lineterminator="\n")


def _table(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    """A column is as wide as its widest cell so far."""
    widths: dict[str, int] = {}
    for number, frame in enumerate(map(_flat, frames)):
        texts, columns = _texts(frame), []
        for name, values in frame.items():
            shown = (_each(values, printable) if name in texts else values).tolist()
            cells = [] if number else [str(name)]
            cells += [f"{v:.4f}" if isinstance(v, float) else str(v) for v in shown]
            width = widths[name] = max([widths.get(name, 0), *map(len, cells)])
            columns.append([c.ljust(width) if name in texts else c.rjust(width) for c in cells])
        yield "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    if "because" not in frame:
        return frame
    return frame.assign(because=frame["because"].map("|".join).astype(str))


def _texts(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number").columns)


def _each(column: pd.Series, change: Callable[[str], str]) -> pd.Series:
    changed = {text: new for text in column.dropna().unique() if (new := change(str(text))) != text}
    return column.map(lambda text: changed.get(text, text)) if changed else column
