"""A file of baskets, each of which wants a list."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pandas as pd

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.columns import find_roles, show_columns
from fedrec_flwr.data.reading.ids import read_ids
from fedrec_flwr.data.reading.known import Known
from fedrec_flwr.data.reading.list_cells import one_item_a_row
from fedrec_flwr.data.reading.loading import Input
from fedrec_flwr.data.reading.names import columns_named
from fedrec_flwr.data.reading.parts import read_parts
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.report import Report

_IDS_AS_TYPED = ReadOptions(missing_ids="none")


def read_baskets(source: Input) -> dict[str, list[str]]:
    """Each basket's items, in file order."""
    file = source if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    table = read_parts([file], _IDS_AS_TYPED, Report(), "interactions")
    options = _IDS_AS_TYPED.model_copy(update={"user_column": str(_basket_column(table) + 1)})
    found = find_roles(table, options, ("user", "item"), Known())
    roles = {"basket": found["user"], "item": found["item"]}
    for role, column in roles.items():
        if (empty := table.holds(column, "")).any():
            raise table.cell_error(int(empty.argmax()), column, f"is no {role} id.")
    _, ids = read_ids(one_item_a_row(table, found, None), roles, options, Report())
    baskets: dict[str, list[str]] = {}
    for basket, item in zip(*(np.array(c.ids, object)[c.codes] for c in ids.values()), strict=True):
        baskets.setdefault(basket, []).append(item)
    return baskets


def _basket_column(table: Table) -> int:
    if table.header is None and len(table.columns) == 2:
        return 0
    names = table.header or []
    for role in ("basket", "order", "maybe order"):
        if (found := columns_named(role, names)) and columns_named("item", names):
            return found[0]
    raise table.error(f"it needs the columns basket and item. {show_columns(table)}")
