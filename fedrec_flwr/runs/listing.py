"""The catalogue as it is on offer now: titles, stock, variants and columns, from the items file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.data.assortment import Assortment
from fedrec_flwr.data.attributes.encoding import encode_values
from fedrec_flwr.data.availability import unavailable_by_column
from fedrec_flwr.data.products import group_column, product_numbers
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.text import listed, name_key, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.columns import Column, FileColumn, KeptColumn
from fedrec_flwr.runs.items_file import read_items_file
from fedrec_flwr.runs.list_maker import ListMaker
from fedrec_flwr.runs.query import NO_ITEMS, Query
from fedrec_flwr.runs.request import BadField, Filters, ListRequest
from fedrec_flwr.runs.variants import Variants

_MASKS_AT_HAND = 64


class Listing:
    """It turns requests into queries for `list_maker`, whose catalogue has gained the new items.

    `items` stands in for the data's items file, which wins over the `further` ones. An item that
    is `withdrawn` stays out while no file has it.
    """

    def __init__(
        self,
        list_maker: ListMaker,
        items: pd.DataFrame | None = None,
        further: Sequence[pd.DataFrame] = (),
        withdrawn: Sequence[str] = (),
    ) -> None:
        main, self._options = read_items_file(list_maker)
        main = main if items is None else items.set_index("item")
        table = _joined(main, [one.set_index("item") for one in further])
        rows = _rows_in(list_maker.shown.catalogue, table.index)
        if main is not None and (rows[: len(main)] < 0).all():
            raise FedrecError(
                f"None of the items file's ids ({listed(main.index, 3)}) is in the run's catalogue "
                f"({listed(list_maker.shown.catalogue.ids[:3])}, ...)."
            )
        if (rows < 0).any():
            list_maker = list_maker.with_items(table[rows < 0].reset_index(names="item"))
            rows = _rows_in(list_maker.shown.catalogue, table.index)
        self.list_maker, self._table, self._columns = list_maker, table, dict[str, Column]()
        self._masks: dict[str, np.ndarray] = {}
        self._shown = catalogue = list_maker.shown.catalogue
        self.ids, unavailable = catalogue.ids, unavailable_by_column(table)
        self._line = _lines(rows, len(catalogue), [*unavailable.values()])
        if isinstance(catalogue, Assortment):  # of two codes for one item, the one that is in stock
            self.ids = self._over(catalogue.ids, table.index.to_series())
        self.titles = catalogue.titles
        if "title" in table:
            self.titles = self._over(catalogue.titles, table["title"])
        self._unavailable = {
            name_key(name): np.append(mask, False)[self._line] for name, mask in unavailable.items()
        }
        self.removed = np.zeros(len(catalogue), bool)
        if isinstance(catalogue, Assortment):
            self.removed = ~catalogue.sold
        elif main is not None:
            self.removed = (self._line < 0) & self._was_listed(main, withdrawn)
        self.available = self._available_but_for(set())
        self._group = None
        if main is not None or self._options.group_column is None:
            self._group = group_column(table, self._options.group_column)

    def _over(self, old: np.ndarray | None, cells: pd.Series) -> np.ndarray:
        """The file's cells by item, and the old text where it has none."""
        new = np.append(cells.to_numpy(object), "")[self._line]
        return new if old is None else np.where(new != "", new, old)

    def _was_listed(self, main: pd.DataFrame, withdrawn: Sequence[str]) -> np.ndarray:
        """What only the rows ever named has not been removed, unless the file lists stock."""
        catalogue = self.list_maker.public.catalogue
        if not catalogue.derived or self._unavailable or self._line.min() >= 0:
            return np.ones(len(catalogue), bool)
        described = catalogue.features.sum(axis=1) > 0
        if "title" in main and catalogue.titles is not None:
            described |= catalogue.titles != ""
        rows = catalogue.rows_of(withdrawn)
        described[rows[rows >= 0]] = True
        return described

    def _available_but_for(self, named: set[str]) -> np.ndarray | None:
        masks = [mask for name, mask in self._unavailable.items() if name not in named]
        gone = np.any([self.removed, *masks], axis=0)
        return ~gone if gone.any() else None

    @property
    def listed_ids(self) -> np.ndarray:
        """Of the items that a file has, or had."""
        return self.ids[(self._line >= 0) | self.removed]

    @cached_property
    def _variants(self) -> Variants | None:
        if self._group is None:
            return None
        of_lines = product_numbers(self._table, self._group)
        alone = len(of_lines) + np.arange(len(self.ids))
        product = np.where(self._line >= 0, of_lines[self._line], alone)
        return Variants(product) if np.bincount(product).max() > 1 else None

    @cached_property
    def column_names(self) -> dict[str, str]:
        """Those that `where` takes, by their keys."""
        names = [*(attribute.name for attribute in self._shown.attributes), *self._table.columns]
        return {name_key(name): name for name in names}

    def column(self, name: str) -> Column:
        """It is indexed when it is first wanted."""
        if (key := name_key(name)) not in self.column_names or re.search("[<>=!]$", name.strip()):
            choices = listed(self.column_names.values()) or "none"
            raise BadField("where", f"Unknown attribute {quoted(name)}. The items have: {choices}.")
        if key not in self._columns:
            self._columns[key] = self._indexed(self.column_names[key])
        return self._columns[key]

    def _indexed(self, name: str) -> Column:
        attributes = self._shown.attributes
        kept = next((one for one in attributes if name_key(one.name) == name_key(name)), None)
        old = None
        if kept is not None:
            start = sum(len(one.labels) for one in attributes[: attributes.index(kept)])
            old = KeptColumn(kept, self._shown.features[:, start : start + len(kept.labels)])
        if name not in self._table:
            assert old is not None
            return old
        cells = self._over(None, self._table[name])
        if old:  # for the items that no file has
            lacking = np.flatnonzero((self._line < 0) & ~self.removed)
            cells[lacking] = [old.text_of(item) for item in lacking.tolist()]
        exact = self._options.attribute_spelling == "exact"
        column = FileColumn(name, pd.Series(cells), kept, exact)
        return old if old and column.holds_bins else column

    def query(self, asked: ListRequest, has_user: bool = False) -> Query:
        """An unknown item is left out, but an unknown attribute or value is an error."""
        query = self.filtered(asked, asked.liked or (), hide=has_user)
        features = None
        if asked.attributes:
            given = {name: str(value) for name, value in asked.attributes.items()}
            try:
                features = encode_values(self.list_maker.public.schema.user_attributes, given)
            except FedrecError as error:
                raise BadField("attributes", error) from None
        return replace(
            query,
            reasons=asked.reasons,
            features=features,
            repeats=asked.repeats or self.list_maker.repeats,
            shared_only=asked.shared_only,
        )

    def filtered(self, asked: Filters, items: Sequence[str | int], hide: bool = False) -> Query:
        """`items` become `liked`. A basket's are hidden: nobody needs what they are buying."""
        ignored = dict[str, None]()
        liked = self.rows_of(items, ignored)
        named = set(map(name_key, asked.where or ()))
        # A request that asks about stock or products decides for itself.
        allowed = self.available
        if not named.isdisjoint(self._unavailable):
            allowed = self._available_but_for(named)
        variants = None if self._group and name_key(self._group) in named else self._variants
        if asked.candidates is not None or asked.exclude or asked.where or (hide and len(liked)):
            chosen = np.full(len(self.ids), asked.candidates is None)
            chosen[self.rows_of(asked.candidates or (), ignored)] = True
            chosen[self.rows_of(asked.exclude or (), ignored)] = False
            chosen[liked if hide else NO_ITEMS] = False
            for name, wanted in (asked.where or {}).items():
                chosen &= self._matching(name, wanted)
            allowed = chosen if allowed is None else chosen & allowed
        k = min(asked.k, len(self.ids))
        return Query(k, liked=liked, allowed=allowed, ignored=[*ignored], variants=variants)

    def rows_of(self, ids: Sequence[str | int], ignored: dict[str, None]) -> np.ndarray:
        """Each once. Those that the catalogue lacks are added to `ignored`."""
        if not ids:
            return NO_ITEMS
        texts = list(dict.fromkeys(map(str, ids)))
        rows = self._shown.rows_of(texts).tolist()
        ignored.update((text, None) for text, row in zip(texts, rows, strict=True) if row < 0)
        return np.array([row for row in dict.fromkeys(rows) if row >= 0], np.int32)

    def _matching(self, name: str, wanted: Any) -> np.ndarray:
        """A shop's pages ask for the same few again and again."""
        if (mask := self._masks.get(key := f"{name!r}{wanted!r}")) is not None:
            return mask
        column, mask = self.column(name), np.ones(len(self.ids), bool)
        for sign, given in (wanted if isinstance(wanted, Mapping) else {"=": wanted}).items():
            values = given if isinstance(given, list) else [given]
            mask &= column.matching(sign, [*map(str, values)])
        if len(self._masks) >= _MASKS_AT_HAND:
            self._masks.clear()
        self._masks[key] = mask
        return mask


def _joined(main: pd.DataFrame | None, further: list[pd.DataFrame]) -> pd.DataFrame:
    """One row an id, and one spelling of each column's name. Of the further, the last wins."""
    tables = [table for table in (main, *reversed(further)) if table is not None]
    if len(tables) < 2:
        return tables[0] if tables else pd.DataFrame(index=pd.Index([], dtype=str))
    name_of = {name_key(name): name for table in reversed(tables) for name in table.columns}
    whole = pd.concat([table.rename(columns=lambda n: name_of[name_key(n)]) for table in tables])
    return whole[~whole.index.duplicated()].fillna("")


def _rows_in(catalogue: Catalogue, ids: pd.Index) -> np.ndarray:
    """`rows_of` for a whole file, for which Python would take a second a million."""
    if isinstance(catalogue, Assortment) or not len(ids):
        return catalogue.rows_of(ids.tolist())
    ours, theirs = (pa.array(texts, pa.large_string()) for texts in (catalogue.ids, ids))
    rows = np.array(pc.index_in(theirs, ours).fill_null(-1), np.int64)
    if (missed := rows < 0).any():  # the catalogue has the last word on how an id may be written
        rows[missed] = catalogue.rows_of(ids[missed].tolist())
    return rows


def _lines(rows: np.ndarray, size: int, unavailable: list[np.ndarray]) -> np.ndarray:
    """Each item's line in the table, or -1. Of several, it is the first that is available."""
    order = np.argsort(np.any([np.zeros(len(rows), bool), *unavailable], axis=0), kind="stable")
    items, firsts = np.unique(rows[order], return_index=True)
    line = np.full(size, -1)
    line[items[items >= 0]] = order[firsts][items >= 0]
    return line
