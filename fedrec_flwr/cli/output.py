"""Printing tables. Other people's text stays text in a terminal, a spreadsheet and LaTeX."""

from __future__ import annotations

import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from typing import TYPE_CHECKING

from fedrec_flwr.data.text import escape_formula, escape_id, printable

if TYPE_CHECKING:
    import pandas as pd

_IDS = ("user", "item", "similar", "because")
_LATEX = str.maketrans(
    {sign: "\\" + sign for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*`'"}  # special after a row's end, or in pairs
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r'\texttt{"}'}
    | {"ε": r"$\varepsilon$", "δ": r"$\delta$", "±": r"$\pm$"}
)


class Format(StrEnum):
    """How a table is printed."""

    TABLE = "table"
    CSV = "csv"
    JSON = "json"
    LATEX = "latex"


def print_frame(frame: pd.DataFrame, form: Format) -> None:
    """Write to standard output."""
    print_frames([frame], form)


def print_frames(frames: Iterable[pd.DataFrame], form: Format) -> None:
    """Write the parts of one table as they come."""
    writers = {Format.JSON: _json, Format.CSV: _csv, Format.TABLE: _table, Format.LATEX: _latex}
    sys.stdout.writelines(writers[form](frames))


def print_prose(texts: Iterable[str], form: Format) -> None:
    """What goes with a table: as comments in LaTeX, and on standard error beside CSV and JSON."""
    start, file = "% " * (form == Format.LATEX), sys.stdout
    if form in (Format.CSV, Format.JSON):
        file = sys.stderr
    for text in filter(None, texts):
        for line in textwrap.wrap(printable(text), 100 - len(start), break_on_hyphens=False):
            print(start + line, file=file)


def latex_text(text: str) -> str:
    """Text that LaTeX prints as it is."""
    return re.sub("-(?=-)", "-{}", printable(text).translate(_LATEX))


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
            cells += map(_cell, shown)
            width = widths[name] = max([widths.get(name, 0), *map(len, cells)])
            columns.append([c.ljust(width) if name in texts else c.rjust(width) for c in cells])
        yield "".join("  ".join(row).rstrip() + "\n" for row in zip(*columns, strict=True))


def _latex(frames: Iterable[pd.DataFrame]) -> Iterator[str]:
    """A tabular, for the booktabs package."""

    def row(cells: Iterable[object]) -> str:
        return " & ".join(latex_text(_cell(cell)) for cell in cells) + " \\\\\n"

    for number, frame in enumerate(map(_flat, frames)):
        if not number:
            texts = _texts(frame)
            sides = "".join("l" if name in texts else "r" for name in frame)
            yield f"\\begin{{tabular}}{{{sides}}}\n\\toprule\n{row(frame)}\\midrule\n"
        yield from map(row, frame.astype(object).where(frame.notna(), "").to_numpy())
    yield "\\bottomrule\n\\end{tabular}\n"


def _cell(value: object) -> str:
    return f"{value:.4f}" if isinstance(value, float) else str(value)


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    if "repeat" in frame:
        frame = frame.assign(repeat=frame["repeat"].map({True: "true", False: "false"}).astype(str))
    if "because" not in frame:
        return frame
    return frame.assign(because=frame["because"].map("|".join).astype(str))


def _texts(frame: pd.DataFrame) -> list[str]:
    return list(frame.select_dtypes(exclude="number").columns)


def _each(column: pd.Series, change: Callable[[str], str]) -> pd.Series:
    changed = {text: new for text in column.dropna().unique() if (new := change(str(text))) != text}
    return column.map(lambda text: changed.get(text, text)) if changed else column
