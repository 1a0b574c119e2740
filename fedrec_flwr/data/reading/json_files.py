"""JSON in the shapes that exports have: records, columns, or an object from each id to its rows."""

from __future__ import annotations

import json
import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.data.limits import check_limit
from fedrec_flwr.data.reading.names import columns_named, is_id_name
from fedrec_flwr.data.reading.structured import read_frame
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError

_NEXT_VALUE = re.compile(r"\S")


def read_json(name: str, text: str, role: str) -> Table:
    """Read one JSON value or several, as in JSON Lines. Numbers keep their digits."""
    values, lines = _values(name, text)
    unit = "line"
    if len(values) == 1 and (records := _records(values[0], role)) is not None:
        values, lines, unit = records, list(range(1, len(records) + 1)), "row"
    check_limit("rows", len(values), name)
    for line, record in zip(lines, values, strict=True):
        if not isinstance(record, dict):
            raise FedrecError(f"{printable(name)}, {unit} {line}: not an object of named values.")
    check_limit("columns", len(set().union(*values)), name)
    table = read_frame(name, pd.DataFrame(values, dtype=object), "JSON")
    return replace(table, lines=np.array(lines, int), unit=unit)


def _values(name: str, text: str) -> tuple[list[Any], list[int]]:
    """The values at the top level, and the line that each starts on."""
    decode = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode
    values, lines, line, start, end = [], [], 1, 0, 0
    while found := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, start := found.start())
        try:
            value, end = decode(text, start)
        except (json.JSONDecodeError, RecursionError) as error:
            raise FedrecError(
                f"{printable(name)}, line {getattr(error, 'lineno', line)}: not valid JSON, or "
                f"cut off ({getattr(error, 'msg', 'nested too deeply')})."
            ) from error
        values.append(value)
        lines.append(line)
    return values, lines


def _records(value: Any, role: str) -> list[Any] | None:
    """The records of a file that is one value; None if that value is itself a record."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else None
    owner = "item" if role == "items" else "user"
    tables = [v for v in value.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(tables) == 1 and columns_named(owner, list(tables[0][0])):
        return tables[0]  # as in {"count": 2, "data": [...]}
    if not all(isinstance(part, list | dict) for part in value.values()):
        return None
    if len(value) < 100 and any(map(is_id_name, value)):
        columns = {name: pd.Series(cells, dtype=object) for name, cells in value.items()}
        return list(pd.DataFrame(columns).to_dict("records"))
    if role != "interactions":
        return [
            {owner: key} | (v if isinstance(v, dict) else {"tags": v}) for key, v in value.items()
        ]
    return [{"user": user} | row for user, rows in value.items() for row in _rows_of_user(rows)]


def _rows_of_user(rows: list[Any] | dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(rows, list):
        return [row if isinstance(row, dict) else {"item": row} for row in rows]
    if columns_named("item", list(rows)):
        return [rows]  # as in {"items": [...]}, or a record under its number
    return [
        {"item": item} | (v if isinstance(v, dict) else {"rating": v}) for item, v in rows.items()
    ]
