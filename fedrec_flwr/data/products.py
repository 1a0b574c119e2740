"""The column of an items file that names the product of which an item is a variant."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fedrec_flwr.data.availability import unavailable_by_column
from fedrec_flwr.data.text import listed, name_key, quoted
from fedrec_flwr.errors import FedrecError

# In order of preference. "group" and "product group" are more often categories.
_NAMES = (
    *("itemgroupid", "parentid", "parentsku", "parentasin", "parentproductid", "parentitemid"),
    *("parent", "variantof", "masterid", "mastersku", "styleid", "productid", "productcode"),
    "handle",
)
_MOST_VARIANTS = 30  # of a product, on average; a column with larger groups holds categories


def group_column(items: pd.DataFrame, given: str | None) -> str | None:
    """`given` is the setting `group-column`."""
    column_of = {name_key(name): name for name in items.columns}
    if given is None:
        for name in (column_of[key] for key in _NAMES if key in column_of):
            cells = _parents(items, name).loc[lambda cells: cells != ""]
            if 0 < len(cells) <= _MOST_VARIANTS * cells.nunique():
                return name
    elif name_key(given) in column_of:
        return column_of[name_key(given)]
    elif given != "none":
        raise FedrecError(
            f"group-column={quoted(given)}: no items file has such a column. "
            f"The items' columns, beside their ids: {listed(items.columns) or 'none'}."
        )
    return None


def describe_offer(items: pd.DataFrame | None, given: str | None) -> list[str]:
    """The columns that shape the lists, as lines of a data set's readings."""
    items = pd.DataFrame() if items is None else items
    lines = [
        f"  stock = column {quoted(name)}: {gone.sum():,} items are in no list"
        for name, gone in unavailable_by_column(items).items()
    ]
    if column := group_column(items, given):
        products = product_numbers(items, column).max() + 1
        lines.append(f"  group = column {quoted(column)}: variants of {products:,} products")
    return lines


def product_numbers(items: pd.DataFrame, column: str) -> np.ndarray:
    """One a row. An item without a parent stands for itself, and so joins its own variants."""
    parents = _parents(items, column)
    return parents.where(parents != "", items.index.to_series()).factorize()[0]


def _parents(items: pd.DataFrame, column: str) -> pd.Series:
    """Where parents are rows of the file, databases write 0 for none."""
    cells = items[column]
    if not (zero := cells == "0").any() or "0" in items.index:
        return cells
    are_rows = items.index.get_indexer(cells[~zero].unique()) >= 0
    return cells.mask(zero, "") if are_rows.any() else cells
