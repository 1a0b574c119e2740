"""Cutting delimited text into columns with Arrow, once its separator and width are known."""

from __future__ import annotations

import csv
import itertools
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fedrec_flwr.data.reading.table import PADDING, trimmed
from fedrec_flwr.data.text import printable, quoted
from fedrec_flwr.errors import FedrecError

_STAND_IN = "\x1f"  # for a separator that is not one byte, which Arrow does not take
_QUOTES_OPTIONAL = ("\t", "|", _STAND_IN)  # such files often have no quoting at all
_BLOCK_BYTES = 2**26  # no row may be longer


def sample_rows(text: str, separator: str, count: int) -> tuple[list[list[str]], list[int]]:
    """The first rows, however uneven, and where in the text each starts."""
    mark = _delimiter(separator)
    cell = _cell_pattern(mark, width=2)
    # Positions must stay true, so the rest of a long separator becomes padding.
    text = text.replace(separator, mark.ljust(len(separator)))
    rows = re.finditer(rf"(?m)^(?:(?>{cell}{re.escape(mark)})*{cell}$|(?P<stray>.*))", text)
    found = list(itertools.islice(rows, count))

    def cells(row: re.Match[str]) -> list[str]:
        if row["stray"] and mark in _QUOTES_OPTIONAL:
            return row[0].split(mark)
        line = row[0].strip(" ")[: csv.field_size_limit()]
        return next(csv.reader([line], delimiter=mark, skipinitialspace=True))

    return [[c.strip(PADDING) for c in cells(row)] for row in found], [r.start() for r in found]


def parse(
    name: str, body: bytes, separator: str, width: int, first_line: int
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The columns of UTF-8 text, and the line of the file that each row starts on."""
    mark = _delimiter(separator)
    if mark != separator:
        body = body.replace(separator.encode(), mark.encode())
    body = _without_alignment(body, mark)
    dialect = _quoting(name, body, mark, width, first_line)
    blank = f'{PADDING}{mark}"'
    mended: dict[int, str] = {}
    faulty: list[pyarrow.csv.InvalidRow] = []

    def mend(row: pyarrow.csv.InvalidRow) -> str:
        """Arrow hands over rows of another width. They may differ only in empty cells."""
        _, cells, number, text = row
        kept = text.rsplit(mark, max(cells - width, 0))[0]
        if cells > width and not text.removeprefix(kept).strip(blank):
            mended[number - 1] = kept
        elif not text.strip(blank):
            mended[number - 1] = mark * (width - 1)
        else:
            faulty.append(row)
        return "error" if faulty else "skip"

    dialect.invalid_row_handler = mend
    try:
        table = _read(body, width, dialect)
    except pa.ArrowInvalid as error:
        if not faulty:
            raise FedrecError(f"{printable(name)}: cannot be read ({error}).") from error
        raise _wrong_width(name, body, faulty[0], separator, first_line) from None
    if mended:
        places = np.fromiter(mended, int)
        others = np.delete(np.arange(len(table) + len(places)), places)
        extra = _read("\n".join([*mended.values(), ""]).encode(), width, dialect)
        table = pa.concat_tables([table, extra]).take(np.argsort(np.append(others, places)))
    lines = np.arange(first_line, first_line + len(table), dtype=np.int32)
    if dialect.newlines_in_values and body.count(b"\n", 0, -1) >= len(table):
        inside = sum(pc.count_substring(column, "\n").to_numpy() for column in table.columns)
        lines[1:] += np.cumsum(inside, dtype=np.int32)[:-1]
    padded = any(c.encode()[0] in body for c in PADDING + '"' if c not in ("\n", mark))
    columns = [trimmed(column) if padded else column for column in table.columns]
    if mark != separator and dialect.quote_char:
        columns = [pc.replace_substring(column, mark, separator) for column in columns]
    return columns, lines


def _delimiter(separator: str) -> str:
    return separator if len(separator.encode()) == 1 else _STAND_IN


def _read(body: bytes, width: int, dialect: pyarrow.csv.ParseOptions) -> pa.Table:
    names = [str(column) for column in range(width)]
    # Arrow numbers the rows of another width only on one thread.
    reading = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=_BLOCK_BYTES, column_names=names
    )
    as_text = pyarrow.csv.ConvertOptions(
        check_utf8=False, column_types=dict.fromkeys(names, pa.string())
    )
    return pyarrow.csv.read_csv(pa.py_buffer(body or b"\n"), reading, dialect, as_text)


def _without_alignment(body: bytes, mark: str) -> bytes:
    """Arrow takes each space for a separator or for text, also in a run or before a quote."""
    ends = _ends(mark)
    cell = f'(?:"[^"]*")*[^{ends}]*[{ends}]?'
    if mark == " ":
        while b'"' not in body and b"  " in body:
            body = body.replace(b"  ", b" ")  # far quicker than the pattern below
        aligned = b"  " in body or b"\n " in body or body.startswith(b" ")
    else:
        tight = f'(?:(?:"[^"]*")+ *|[^"{ends}][^{ends}]*|)[{ends}]'
        aligned = b'"' in body and b' "' in body and _matches(body, f'^(?:{tight})* +"')
    if not aligned:
        return body
    return bytes(pc.replace_substring_regex(_as_cell(body), f" *({cell})", r"\1")[0].as_py())


def _ends(mark: str) -> str:
    """What ends a cell, for a pattern's brackets."""
    return rf"\x{ord(mark):02x}\n"


def _cell_pattern(mark: str, width: int, escaped: bool = False) -> str:
    """A cell that is quoted whole, or does not start with a quote."""
    ends, spaces = _ends(mark), "" if mark == " " else " *"

    def text_without(excluded: str) -> str:
        return rf'(?:[^"\\{excluded}]|""|\\(?s:.))*' if escaped else f'(?:[^"{excluded}]|"")*'

    inside = text_without("")
    if mark in ("\t", _STAND_IN):
        # Two stray quotes must not make one cell of all the rows between them.
        one_line, piece, most = text_without("\n"), text_without(mark), np.clip(width - 2, 0, 20)
        inside = f"(?:{one_line}|{piece}(?:{mark}{piece}){{0,{most}}})"
    return f'{spaces}(?:"{inside}"{spaces}|[^" {ends}][^{ends}]*|)'


def _as_cell(body: bytes) -> pa.Array:
    """The text, without a copy, for Arrow's regular expressions: they take linear time."""
    offsets = pa.array([0, len(body)], pa.int64()).buffers()[1]
    return pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, pa.py_buffer(body)])


def _matches(body: bytes, pattern: str) -> bool:
    return bool(pc.match_substring_regex(_as_cell(body), pattern)[0].as_py())


def _quoting(
    name: str, body: bytes, mark: str, width: int, first_line: int
) -> pyarrow.csv.ParseOptions:
    """How the file quotes. Arrow forgives any stray quote, and would swallow rows after it."""
    dialect = pyarrow.csv.ParseOptions(delimiter=mark, quote_char=False, ignore_empty_lines=False)
    if b'"' not in body:
        return dialect
    end = f"[{_ends(mark)}]"

    def well_quoted(escaped: bool) -> bool:
        cell = _cell_pattern(mark, width, escaped)
        return _matches(body, f"^(?:{cell}{end})*{cell}$")

    standard = well_quoted(escaped=False)
    if standard or (b'\\"' in body and well_quoted(escaped=True)):
        dialect.quote_char, dialect.newlines_in_values = '"', True
        dialect.escape_char = not standard and "\\"  # as MySQL writes
    elif mark not in _QUOTES_OPTIONAL:
        sound = re.match(f"(?:{_cell_pattern(mark, width)}{end})*+".encode(), body)
        line = first_line + body.count(b"\n", 0, sound.end() if sound else 0)
        raise FedrecError(
            f"{printable(name)}, line {line}: a quote is misplaced or never closed, or the file "
            "is cut off."
        )
    return dialect


def _wrong_width(
    name: str, body: bytes, row: pyarrow.csv.InvalidRow, separator: str, first_line: int
) -> FedrecError:
    start = re.search(b"(?m)^%b$" % re.escape(row.text.encode()), body)
    line = first_line + body.count(b"\n", 0, start.start() if start else 0)
    cells, width = row.actual_columns, row.expected_columns
    cause = (
        "The file may be cut off"
        if cells < width
        else "A cell that holds the separator needs quotes"
    )
    return FedrecError(
        f"{printable(name)}, line {line}: {cells} cell{'s' * (cells > 1)} "
        f"({quoted(row.text.replace(_STAND_IN, separator))}) where the table has {width}. "
        f"{cause}. If it was split wrongly, set separator or layout."
    )
