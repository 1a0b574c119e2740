"""Cutting delimited text into columns, once its separator and width are known."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedrec_flwr.data.reading.table import PADDING, concatenated, text_column, trimmed
from fedrec_flwr.data.text import listed, printable
from fedrec_flwr.errors import FedrecError

_STAND_IN = "\x1f"  # for a separator of several characters, which the csv module does not take
_BLOCK_CHARACTERS = 2**23
_BATCH_ROWS = 50_000
_LONGEST_CELL = 2**26  # the default, 128 Ki characters, is shorter than some reviews

Parsed = tuple[list[pa.ChunkedArray], np.ndarray]


def parse(name: str, text: str, start: int, separator: str, width: int) -> Parsed:
    """The columns of `text[start:]`, and the line of the file that each row starts on."""
    skipped = text.count("\n", 0, start)
    blocks = []
    for block in _blocks(text, start):
        if (columns := _parse_plain(block, separator, width)) is None:
            return _parse_any(name, text[start:], separator, width, skipped)
        blocks.append(columns)
    columns = [concatenated(block[at] for block in blocks) for at in range(width)]
    return columns, np.arange(skipped + 1, skipped + 1 + len(columns[0]), dtype=np.int32)


def _blocks(text: str, start: int) -> Iterator[str]:
    """Whole lines, a few megabytes at a time: copies of all the text cost more than parsing it."""
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def _parse_plain(body: str, separator: str, width: int) -> list[pa.ChunkedArray] | None:
    """The fast way, for one full row a line and no stray quote; else None."""
    if len(set(separator)) > 1 or not separator.isascii():
        return None
    if '"' in body and not _quotes_are_regular(body, separator[0]):
        return None
    # "::" is two separators with a cell between them, which must be empty.
    names = [str(column) for column in range((width - 1) * len(separator) + 1)]
    wanted = names[:: len(separator)]
    types = dict.fromkeys(names, pa.null()) | dict.fromkeys(wanted, pa.string())
    try:
        parsed = pyarrow.csv.read_csv(
            pa.py_buffer(body.encode()),
            pyarrow.csv.ReadOptions(column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator[0], ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types, null_values=[""]),
        )
    except pa.ArrowInvalid:
        return None
    columns = parsed.select(wanted).columns
    if any(mark in body for mark in PADDING if mark not in ("\n", separator)) or '"' in body:
        columns = [trimmed(column) for column in columns]
    if separator == " " and any(pc.any(pc.equal(column, "")).as_py() for column in columns):
        return None  # a run of spaces is one separator
    return columns


def _quotes_are_regular(body: str, separator: str) -> bool:
    """Whether quotes only surround whole cells of one line; the fast parser would forgive more."""
    ends = rf"\x{ord(separator):02x}\n"
    cell = rf'(?:"(?:[^"\n]|"")*"|[^"{ends}]*)'
    whole = pa.array([body], pa.large_string())
    return bool(pc.match_substring_regex(whole, f"^{cell}(?:[{ends}]{cell})*$")[0].as_py())


def _parse_any(name: str, body: str, separator: str, width: int, skipped: int) -> Parsed:
    """The careful way, which also finds the line at fault."""
    dialects: list[dict[str, Any]] = [{}]
    if len(separator) > 1:
        body, separator = body.replace(separator, _STAND_IN), _STAND_IN
    elif separator != " " and '" ' in body:
        mark = re.escape(separator)
        body = re.sub(rf'(?m)((?:^|{mark}) *"(?:[^"]|"")*") +(?={mark}|$)', r"\1", body)
    if '\\"' in body:
        dialects.append({"escapechar": "\\"})  # as MySQL writes
    if separator in ("\t", "|", _STAND_IN):
        dialects.append({"quoting": csv.QUOTE_NONE})  # such files often have no quoting at all
    errors = []
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
    for dialect in dialects:
        reader = csv.reader(
            io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True, **dialect
        )
        try:
            return _collect(_full_rows(name, reader, width, skipped), width)
        except FedrecError as error:
            errors.append(error)
    raise errors[0]


def _full_rows(name: str, reader: Any, width: int, skipped: int) -> Iterator[list[Any]]:
    """Rows of exactly `width` cells, followed by the line that each starts on."""
    line, separator = skipped + 1, reader.dialect.delimiter
    try:
        for row in reader:
            if len(row) != width:
                if any(cell.strip(PADDING) for cell in row[width if row[width:] else 0 :]):
                    raise _wrong_width(f"{printable(name)}, line {line}", row, width)
                row = (row + [""] * width)[:width]
            if skipped + reader.line_num > line and separator in ("\t", _STAND_IN):
                _refuse_swallowed_rows(row, separator)
            row.append(line)
            yield row
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise FedrecError(
            f"{printable(name)}, line {line}: a quote is misplaced or never closed, or "
            f"the file is cut off ({error})."
        ) from error


def _wrong_width(where: str, row: list[str], width: int) -> FedrecError:
    cause = (
        "The file may be cut off."
        if len(row) < width
        else "A cell that holds the separator needs quotes."
    )
    return FedrecError(
        f"{where}: {len(row)} cell{'s' * (len(row) > 1)} ({listed(row, 8)}) where the table has "
        f"{width}. {cause} If it was split wrongly, set separator or layout."
    )


def _refuse_swallowed_rows(row: list[str], separator: str) -> None:
    """Two stray quotes in a file without quoting make one cell of all the rows between them."""
    if any("\n" in cell and cell.count(separator) >= max(1, len(row) - 1) for cell in row):
        raise csv.Error("whole rows lie inside one cell")


def _collect(rows: Iterator[list[Any]], width: int) -> Parsed:
    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    lines: list[int] = []
    while batch := list(itertools.chain.from_iterable(itertools.islice(rows, _BATCH_ROWS))):
        lines += batch[width :: width + 1]
        for at, column in enumerate(chunks):
            column += text_column(batch[at :: width + 1]).chunks
    columns = [trimmed(pa.chunked_array(column, pa.string())) for column in chunks]
    return columns, np.array(lines, np.int32)
