"""The catalogue as one site knows it. It never leaves the site."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.data.public import Catalogue

OWN_ITEM = "own item "  # and its code: the id of an item that a site has added for itself


@dataclass(frozen=True, eq=False, kw_only=True)
class Assortment(Catalogue):
    """The same row numbers, under the site's own codes and titles. An id is "" without a code."""

    sold: np.ndarray  # a mask of the items that its lists may hold
    in_stock: np.ndarray  # those of them that its items file had on offer when it was read
    row_of_code: Mapping[str, int]  # an item may have several codes

    def rows_of(self, ids: Iterable[str]) -> np.ndarray:
        return self._found([*map(str, ids)], self.row_of_code)
