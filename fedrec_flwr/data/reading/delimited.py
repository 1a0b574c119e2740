"""Finding the table in text separated by commas, semicolons, tabs, bars, `::` or spaces."""

from __future__ import annotations

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.limits import LIMITS, check_limit
from fedrec_flwr.data.reading.header import (
    SAMPLE_ROWS,
    Sample,
    commonest_width,
    find_start,
    named_header,
)
from fedrec_flwr.data.reading.names import is_id_name
from fedrec_flwr.data.reading.parsing import parse, sample_rows
from fedrec_flwr.data.reading.table import Table, trimmed
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import printable, quoted
from fedrec_flwr.errors import FedrecError

_SEPARATORS = {
    "colons": "::",
    "tab": "\t",
    "semicolon": ";",
    "comma": ",",
    "bar": "|",
    "space": " ",
}
_SAMPLE_CHARACTERS = 2**18


def read_delimited(
    name: str,
    text: str,
    options: ReadOptions,
    report: Report,
    interactions: bool,
    known: tuple[str, list[str]] | None = None,
) -> Table:
    """Read text with `\\n` line ends. `known` is the separator and header of a fixed format."""
    head = text[:_SAMPLE_CHARACTERS]
    if len(text) > len(head):
        head = head.rpartition("\n")[0] or text.partition("\n")[0]
    separator = known[0] if known else _choose_separator(name, head, options, interactions)
    rows, starts = sample_rows(head, separator, SAMPLE_ROWS)
    starts.append(len(head) + 1)
    if interactions and _holds_lists(name, rows, separator, options):
        return _read_lists(name, text, separator)
    header, skipped = None, 0
    if known:
        header, width = known[1], len(known[1])
    else:
        start = find_start(name, rows, options, interactions)
        above = [text.count("\n", 0, starts[at]) + 1 for at in range(start.row) if any(rows[at])]
        report.put_aside(name, "above the table", "line", np.array(above))
        header, skipped = start.header, start.data_row
        if header and _has_row_names(rows[skipped:], len(header)):
            header.insert(0, "")
        width = len(header) if header else commonest_width(rows[start.row :])
        while header and not header[-1] and all(len(row) < width for row in rows[skipped:]):
            header, width = header[:-1], width - 1
    check_limit("columns", width, name)
    if len(text) > 2 * LIMITS["rows"]:
        check_limit("rows", text.count("\n") - skipped, name)
    first_line = text.count("\n", 0, starts[skipped]) + 1
    columns, lines = parse(name, text[starts[skipped] :].encode(), separator, width, first_line)
    form = f"text separated by {quoted(separator)}" + ("" if header else ", with no header")
    open_ended = not text.endswith("\n")
    return Table(name, form, header, columns, lines, "line", separator, open_ended)


def _has_row_names(rows: Sample, names: int) -> bool:
    """Whether the rows start with their own number, for which R writes no column name."""
    numbered = (len(row) == names + 1 and row[0] == str(n) for n, row in enumerate(rows[:5], 1))
    return sum(numbered) == 5 and any(row[-1] for row in rows[:5])


def _choose_separator(name: str, head: str, options: ReadOptions, interactions: bool) -> str:
    candidates = list(_SEPARATORS.values())
    if given := options.separator:
        given = _SEPARATORS.get(given.lower(), given.replace("\\t", "\t"))
        if set(given) & set('"\r\n'):
            raise FedrecError(f"separator={quoted(given)} cannot separate cells.")
        if interactions:
            return given
        candidates.insert(0, given)  # a users or items file may come from another program
    first_line = head.partition("\n")[0]
    if announced := re.fullmatch(r'"?sep=([^"])"?', first_line):
        return announced[1]
    fits = {separator: _fit(head, separator, options) for separator in candidates}
    best = max(fits, key=lambda separator: (*fits[separator][:2], fits[separator][2] > 1))
    if best == "," and not fits[best][0]:
        # "1 2 3,5": three cells with a decimal comma, or two?
        spaced = fits[" "][1] == 1 and fits[" "][2] > fits[","][2]
        if spaced and not re.search(", | ,", first_line):
            raise FedrecError(
                f"{printable(name)}, line 1: {quoted(first_line)} may be split at commas or at "
                "spaces. Set separator=comma or separator=space."
            )
    return best if fits[best][2] > 1 and any(fits[best][:2]) else ","


def _fit(head: str, separator: str, options: ReadOptions) -> tuple[int, float, int]:
    """Known column names, the share of rows as wide as the table, and that width."""
    rows = [row for row in sample_rows(head, separator, SAMPLE_ROWS)[0] if any(row)] or [[""]]
    lines = head.split("\n", SAMPLE_ROWS)[:SAMPLE_ROWS]
    known, at = named_header(rows, options)
    width = len(rows[at]) if known or not any(rows[0]) else commonest_width(rows)
    share = sum(len(row) == width for row in rows[at:]) / len(rows[at:])
    if separator == " " and any(mark in lines[0] + lines[len(lines) // 2] for mark in "\t;|"):
        known, share = 0, share / 2
    elif separator == " " and any("," in line or is_id_name(line) for line in lines[: at + 1]):
        known = 0  # "user id,item id" is not a header of the words "user" and "id"
    if known and width == 1 and share < 0.5:
        known = 0  # a title such as "Ratings"
    return known, share if known or width > 1 else 0, width


def _holds_lists(name: str, rows: Sample, separator: str, options: ReadOptions) -> bool:
    """Whether each line is `user item item ...`."""
    if options.layout:
        return options.layout == "lists"
    rows = [row for row in rows if any(row)]
    if separator not in " \t" or named_header(rows, options)[0] or options.header == "first-row":
        return False
    widths = [sum(map(bool, row)) for row in rows[:-1]]  # the last line may be cut off
    if len({row[0] for row in rows}) < len(rows) or len(set(widths)) < 2 or max(widths) < 3:
        return False
    if max(map(widths.count, widths)) > 0.9 * len(widths):
        return False
    if separator == "\t" and len({len(row) for row in rows}) == 1:
        return False
    if max(widths) > 4 and all(len(set(row[1:])) == len(row) - 1 for row in rows):
        return True
    raise FedrecError(
        f"{printable(name)}: its lines differ in length, and may be 'user item rating time' with "
        "cells missing or 'user item item ...'. Set layout=pairs or layout=lists."
    )


def _read_lists(name: str, text: str, separator: str) -> Table:
    cells = pc.split_pattern(pa.array(text.split("\n"), pa.large_string()), separator)
    flat = trimmed(pa.chunked_array([cells.flatten()]))
    filled = pc.not_equal(flat, "")
    flat, lines = flat.filter(filled), pc.list_parent_indices(cells).to_numpy()[filled.to_numpy()]
    check_limit("rows", len(lines), name)
    starts_line = np.diff(lines, prepend=-1) > 0
    owner = np.flatnonzero(starts_line)[np.cumsum(starts_line) - 1]
    columns = [flat.take(owner[~starts_line]), flat.filter(~starts_line)]
    form = "lists of 'user item item ...'"
    return Table(name, form, ["user", "item"], columns, lines[~starts_line] + 1)
