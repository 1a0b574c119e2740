"""A table that comes in several files: daily exports, Spark's parts, a published split."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.limits import check_limit
from fedrec_flwr.data.reading.files import File, Source, read_table
from fedrec_flwr.data.reading.table import EmptyTable, Table, concatenated
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import listed, name_words, printable

_SPLITS = ("train", "training", "val", "valid", "validation", "dev", "test")
_MONTHS = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
]
_COUNTERS = {*_SPLITS, *_MONTHS, *(month[:3] for month in _MONTHS)}


def in_order(files: Sequence[File]) -> list[File]:
    """Training before validation before test, and `day-9` before `day-10`."""

    def place(file: File) -> tuple[list[int], str]:
        splits = [_SPLITS.index(word) for word in name_words(file.name) if word in _SPLITS]
        return splits, re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file))

    return sorted(files, key=place)


def are_parts(files: Sequence[File]) -> bool:
    """Whether the names differ only in a number, a date or the name of a split."""
    names = (re.sub(r"^part-.*|\.gz$|\d", " ", file.name) for file in files)
    return len({tuple(w for w in name_words(name) if w not in _COUNTERS) for name in names}) == 1


def read_parts(sources: Sequence[Source], options: ReadOptions, report: Report, role: str) -> Table:
    """One table from these files, and from all that these folders hold."""
    parts = [part for source in sources for part in _parts_of(source)]
    tables, empty = [], []
    for part, constants in parts:
        try:
            table = read_table(part, options, report, role)
        except EmptyTable:
            if len(parts) == 1:
                raise
            empty.append(part.name)
        else:
            tables.append(_with_constants(table, constants))
            check_limit("rows", sum(map(len, tables)), table.name)
    if not tables:
        raise EmptyTable(f"{listed(map(str, sources), 3)}: there are no rows of data.")
    if empty:
        report.notes.append(f"parts with no rows: {listed(empty, 5)}")
    table = tables[0] if len(tables) == 1 else _joined(tables)
    report.readings.append(f"{table.name}: {role}, {len(table):,} rows, {table.form}")
    return table


def _parts_of(source: Source) -> list[tuple[Source, dict[str, str]]]:
    """Each file, with the columns that Spark and Hive move into folder names: `shop=north`."""
    if not isinstance(source, Path) or not source.is_dir():
        return [(source, {})]
    parts: list[tuple[Source, dict[str, str]]] = []
    for file in in_order([file for file in source.rglob("*") if file.is_file()]):
        steps = Path(str(file)).relative_to(source.parent).parts
        if not any(step.startswith((".", "_", "~$")) for step in steps[1:]):
            pairs = (unquote(step).split("=", 1) for step in steps[:-1] if "=" in step)
            parts.append(
                (file, {k: v.removeprefix("__HIVE_DEFAULT_PARTITION__") for k, v in pairs})
            )
    return parts


def _with_constants(table: Table, constants: dict[str, str]) -> Table:
    if not table.header:
        return table
    extra = {name: text for name, text in constants.items() if name not in table.header}
    columns = [_constant(text, len(table)) for text in extra.values()]
    return replace(table, header=[*table.header, *extra], columns=[*table.columns, *columns])


def _constant(text: str, rows: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.repeat(text, rows)])


def _joined(tables: list[Table]) -> Table:
    """Columns match by name. A part may lack some that the widest has."""
    widest = max(tables, key=lambda table: len(table.columns))
    names = _column_keys(widest)
    pieces = []
    not_ids: dict[int, str] = {}
    for table in tables:
        own = _column_keys(table)
        fits = set(own) <= set(names) and len(own) > 1 if table.header else own == names
        if not fits:
            raise table.error(
                f"its columns differ from those of {printable(widest.name)}, so the two are not "
                "parts of one table. Move one away, or set header or layout."
            )
        columns = dict(zip(own, table.columns, strict=True))
        pieces.append([columns[n] if n in columns else _constant("", len(table)) for n in names])
        not_ids |= {names.index(own[at]): cause for at, cause in table.not_ids.items()}
    before = np.cumsum([0, *(table.lines[-1] for table in tables[:-1])]).tolist()
    return replace(
        widest,
        name=f"{tables[0].name} and {len(tables) - 1:,} more",
        columns=[concatenated(column) for column in zip(*pieces, strict=True)],
        lines=np.concatenate([t.lines + skip for t, skip in zip(tables, before, strict=True)]),
        open_ended=tables[-1].open_ended,
        not_ids=not_ids,
        parts=tuple((skip, t.name) for t, skip in zip(tables, before, strict=True)),
    )


def _column_keys(table: Table) -> list[tuple[str, int]]:
    """Each column's name, and how many before it have that name."""
    names = [table.name_of(at) for at in range(len(table.columns))]
    return [(name, names[:at].count(name)) for at, name in enumerate(names)]
