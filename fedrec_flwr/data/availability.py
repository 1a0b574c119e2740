"""The columns of an items file that say whether an item can be had."""

from __future__ import annotations

import numpy as np
import pandas as pd

from fedrec_flwr.data.attributes.encoding import to_number
from fedrec_flwr.data.text import name_key


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_YES, _NO = _words("yes y true t"), _words("no n false f")
_GONE = _words(
    "outofstock soldout unavailable notavailable notinstock discontinued inactive disabled draft "
    "archived deleted"
)
_ON_SALE = _words("instock available availability active enabled published onstock")
_OFF_SALE = _words("outofstock soldout unavailable discontinued archived deleted")
_COUNTS = _words(
    "stock inventory stockquantity stockqty stocklevel stockcount inventoryquantity inventoryqty "
    "inventorycount variantinventoryqty quantityavailable availablequantity quantityinstock "
    "unitsinstock quantityonhand onhand"
)
_STATES = _words("status stockstatus productstatus itemstatus availabilitystatus")


def unavailable_by_column(items: pd.DataFrame) -> dict[str, np.ndarray]:
    """For each such column, a mask of the rows that it rules out. An empty cell rules out none."""
    masks = {}
    for name in items.columns:
        key = name_key(name).removeprefix("is")
        if key in _ON_SALE | _OFF_SALE | _COUNTS | _STATES:
            codes, cells = items[name].factorize()
            gone = _gone(key, cells.tolist())
            if key not in _STATES or gone.any():  # a status may be about anything
                masks[name] = gone[codes]
    return masks


def _gone(column: str, cells: list[str]) -> np.ndarray:
    words, numbers = [name_key(cell) for cell in cells], np.array([*map(to_number, cells)])
    gone = np.isin(words, [*_GONE])
    if column in _STATES:
        return gone
    if column in _OFF_SALE:
        return gone | np.isin(words, [*_YES]) | (numbers > 0)
    # A shop that does not count its stock exports 0 for everything.
    counted = column in _ON_SALE or (numbers > 0).any()
    return gone | np.isin(words, [*_NO]) | (counted & (numbers <= 0))
