"""Rows that hold a list of items become one row an item."""

from __future__ import annotations

import re
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.header import SAMPLE_ROWS
from fedrec_flwr.data.reading.numbers import most_odd_rows
from fedrec_flwr.data.reading.structured import LISTS
from fedrec_flwr.data.reading.table import Table, trimmed

_VALUE = r"""'[^']*'|"[^"]*"|[^\s,'"\[\]{}]+"""
_BRACKETED = re.compile(rf"[\[{{]\s*(?:(?>{_VALUE})\s*+,?\s*+)*[\]}}]")


def one_item_a_row(table: Table, roles: dict[str, int], catalogue: Catalogue | None) -> Table:
    """Split the lists of the item column, and lists of ratings or times that run beside them."""
    item = roles["item"]
    items = _as_lists(table, item)
    if items is None:
        return table
    whole = [cell for cell in table.columns[item][:SAMPLE_ROWS].to_pylist() if cell]
    if item not in table.not_ids and catalogue and (catalogue.rows_of(whole) >= 0).all():
        return table
    row_of = pc.list_parent_indices(items).to_numpy()
    columns = [column.take(row_of) for column in table.columns]
    for role, at in roles.items():
        lists = None if role in ("user", "title") else _as_lists(table, at)
        if lists is not None:
            uneven = pc.not_equal(pc.list_value_length(lists), pc.list_value_length(items))
            if (row := pc.index(uneven, True).as_py()) >= 0:
                raise table.cell_error(row, at, "is not as long as the row's list of items.")
            columns[at] = trimmed(pc.list_flatten(lists))
    not_ids = {at: cause for at, cause in table.not_ids.items() if at != item}
    return replace(table, columns=columns, lines=table.lines[row_of], not_ids=not_ids)


def _as_lists(table: Table, column: int) -> pa.ChunkedArray | None:
    """The cells as lists, none of them empty; None if they are single values."""
    cells = table.columns[column]
    if column in table.not_ids:
        return pc.split_pattern(cells, "|") if table.not_ids[column] == LISTS else None
    sample = [cell for cell in cells[:SAMPLE_ROWS].to_pylist() if cell]
    plain = sum(not _BRACKETED.fullmatch(cell) for cell in sample)
    bracketed = sample and plain <= most_odd_rows(len(sample))
    # Braces around one value are how Windows writes a GUID.
    if bracketed and any(cell[0] == "[" or "," in cell for cell in sample):
        values = (re.findall(_VALUE, cell) or [""] for cell in cells.to_pylist())
        return pa.chunked_array([[[value.strip("'\"") for value in row] for row in values]])
    if table.name_of(column).endswith("ids") and any(re.search("[|,; ]", c) for c in sample):
        return pc.split_pattern_regex(cells, r"\s*[|,;]\s*|\s+")
    return None
