"""A site's `codes.csv` and its own items file: what it sells, and what it calls each item."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.assortment import OWN_ITEM, Assortment
from fedrec_flwr.data.availability import unavailable_by_column
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.columns import column_called
from fedrec_flwr.data.reading.entities import read_entities
from fedrec_flwr.data.reading.files import File, read_table
from fedrec_flwr.data.reading.folders import Sources
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.spellings import spelled_like
from fedrec_flwr.data.text import escape_id, listed, printable, quoted
from fedrec_flwr.errors import FedrecError


def read_codes(file: File | None) -> dict[str, str]:
    """Each code's shared id; empty without a file."""
    if file is None:
        return {}
    table = read_table(file, ReadOptions(), Report(), "items")
    of_codes, of_items = column_called(table, "code"), column_called(table, "item")
    if of_codes is None or of_items is None:
        raise table.error("its columns must be code and item, as fedrec catalogue writes them.")
    item_of: dict[str, str] = {}
    cells, items = (table.columns[column].to_pylist() for column in (of_codes, of_items))
    for row, (cell, item) in enumerate(zip(cells, items, strict=True)):
        if not cell or not item:
            cause = "is empty. A row pairs a code and an item."
            raise table.cell_error(row, of_items if cell else of_codes, cause)
        code = cell[1:] if escape_id(cell[1:]) == cell else cell
        if item_of.setdefault(code, item) != item:
            raise table.cell_error(row, of_codes, f"also stands for {quoted(item_of[code])}.")
    return item_of


@dataclass(frozen=True)
class OwnItems:
    """What a site's files say of its items. Without codes it uses the shared ids."""

    item_of_code: Mapping[str, str]
    on_sale: pd.DataFrame | None  # its items file, by code

    @classmethod
    def read(
        cls, sources: Sources, options: ReadOptions, catalogue: Catalogue, report: Report
    ) -> OwnItems | None:
        """`None` if the site has neither file."""
        codes = read_codes(sources.codes)
        if codes and (catalogue.rows_of(codes.values()) < 0).all():
            raise FedrecError(
                f"{printable(str(sources.codes))}: none of its items "
                f"({listed(codes.values(), 3)}) is in the catalogue "
                f"({listed(catalogue.ids[:3])}, ...), so it is from another one. Get the "
                "codes.csv that fedrec catalogue wrote with this public folder."
            )
        if sources.items is None:
            return cls(codes, None) if codes else None
        known = list(codes) or catalogue.ids.tolist()
        on_sale = read_entities(sources.items, "item", options, report, known)
        on_sale = on_sale.set_axis(spelled_like(on_sale.index.tolist(), known))
        if not on_sale.index.isin(known).any():
            raise FedrecError(
                f"{printable(str(sources.items))}: none of its items ({listed(on_sale.index, 3)}) "
                f"is in {'codes.csv' if codes else 'the catalogue'} ({listed(known[:3])}, ...). "
                + (
                    "Run fedrec catalogue again."
                    if codes
                    else "Put the site's codes.csv beside it."
                )
            )
        return cls(codes, on_sale)

    def in_(self, catalogue: Catalogue) -> Assortment:
        """The catalogue may end with items that the site has added for itself."""
        ids = catalogue.ids.tolist()
        added = {id_.removeprefix(OWN_ITEM): id_ for id_ in ids if id_.startswith(OWN_ITEM)}
        item_of = self.item_of_code or {id_: id_ for id_ in ids if not id_.startswith(OWN_ITEM)}
        rows = pd.Series(catalogue.rows_of(item_of.values()), list(item_of))
        own_rows = pd.Series(catalogue.rows_of(added.values()), list(added))
        rows = pd.concat([rows[rows >= 0], own_rows])
        sold = in_stock = rows
        if self.on_sale is not None:
            sold = rows[rows.index.isin([*self.on_sale.index.tolist(), *added])]
            gone = np.any([*unavailable_by_column(self.on_sale).values()], axis=0)
            in_stock = sold[~sold.index.isin(self.on_sale.index[gone])] if gone.any() else sold
        codes, titles = np.full(len(ids), "", object), catalogue.titles
        first = pd.concat([sold, rows]).drop_duplicates()
        codes[first.to_numpy()] = first.index.to_numpy(object)
        if self.on_sale is not None and "title" in self.on_sale:
            own = self.on_sale["title"].reindex(codes, fill_value="").to_numpy(object)
            titles = own if titles is None else np.where(own != "", own, titles)
        return Assortment(
            codes,
            titles,
            catalogue.attributes,
            catalogue.features,
            sold=np.bincount(sold.to_numpy(), minlength=len(ids)) > 0,
            in_stock=np.bincount(in_stock.to_numpy(), minlength=len(ids)) > 0,
            row_of_code=dict(zip(rows.index.tolist(), rows.tolist(), strict=True)),
        )
