"""Printing tables. Other people's text stays text in a terminal and in a spreadsheet."""

from __future__ import annotations

import sys
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING

from fedrec_flwr.data.text import escape_formula, escape_id, printable

if TYPE_CHECKING:
    import pandas as pd

_IDS = ("user", "item")


class Format(StrEnum):
    """How a table is printed."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_frame(frame: pd.DataFrame, form: Format) -> None:
    """Write to standard output."""
    if form == Format.JSON:
        sys.stdout.write(frame.to_json(orient="records", double_precision=6) + "\n")
        return
    texts = frame.select_dtypes(exclude="number").columns
    if form == Format.CSV:
        frame = frame.assign(
            **{n: _each(frame[n], escape_id if n in _IDS else escape_formula) for n in texts}
        )
    if form == Format.TABLE or sys.stdout.isatty():
        frame = frame.assign(**{name: _each(frame[name], printable) for name in texts})
    if form == Format.CSV:
        frame.to_csv(sys.stdout, index=False, lineterminator="\n")
        return
    columns = []
    for name, values in frame.items():
        cells = [
            str(name),
            *(f"{v:.4f}" if isinstance(v, float) else str(v) for v in values.tolist()),
        ]
        width = max(map(len, cells))
        columns.append([c.ljust(width) if name in texts else c.rjust(width) for c in cells])
    sys.stdout.writelines("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _each(column: pd.Series, change: Callable[[str], str]) -> pd.Series:
    changed = {text: new for text in column.dropna().unique() if (new := change(str(text))) != text}
    return column.map(lambda text: changed.get(text, text)) if changed else column
