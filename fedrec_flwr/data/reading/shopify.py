"""Shopify's exports write what belongs to an order or a product only on its first line."""

from __future__ import annotations

import html
import re
from dataclasses import replace

import pandas as pd
import pyarrow as pa

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.known import Known
from fedrec_flwr.data.reading.table import Table, text_column
from fedrec_flwr.data.report import Report

_OF_AN_ORDER = ("email", "financialstatus", "cancelledat", "createdat")
_OF_A_PRODUCT = ("vendor", "type", "productcategory", "tags", "status", "published")
_OF_A_VARIANT = re.compile(r"(variant)?(price|barcode|inventory(qty|quantity))|option\dvalue")


def order_name_column(table: Table) -> int | None:
    """In an export of orders, the column with names such as #1001."""
    at = _places(table)
    return None if at.keys().isdisjoint(("lineitemname", "lineitemsku")) else at.get("name")


def with_whole_orders(table: Table, options: ReadOptions, known: Known, report: Report) -> Table:
    """An export of orders in which each line has its order's cells; any other table as it is."""
    if (named := order_name_column(table)) is None:
        return table
    at, order = _places(table), _cells(table, named)
    for column in (at[name] for name in _OF_AN_ORDER if name in at):
        table = table.with_cells(column, _column(_filled(_cells(table, column), order)))
    if "lineitemsku" not in at:
        return table
    sku = _plain_skus(_cells(table, at["lineitemsku"]))
    if "lineitemname" in at and not options.item_column and (sku == "").any():
        sku = _or_names(sku, _cells(table, at["lineitemname"]), known, report)
    return table.with_cells(at["lineitemsku"], _column(sku))


def _or_names(sku: pd.Series, name: pd.Series, known: Known, report: Report) -> pd.Series:
    """Where a shop has SKUs, a line that is no product is typed by hand, and may name its buyer."""
    named = (sku == "").to_numpy(copy=True)
    if named.mean() <= 0.5 and not known.declared_only:
        if known.catalogue is None:
            named &= name.isin(known.listed()).to_numpy()
        else:
            named[named] = known.catalogue.rows_of(name[named]) >= 0
        if ((sku == "") & ~named).any():
            report.notes.append('item-column="Lineitem name" would keep the lines with no SKU')
    if named.any():
        report.warnings.append(f"{named.sum():,} lines have no SKU, so their name is their item.")
    return sku.mask(named, name)


def with_whole_products(table: Table, report: Report) -> Table:
    """An export of products as one row a variant, named as in orders; any other table as it is."""
    at = _places(table)
    handle, of_sku = (
        at.get(a, at.get(b)) for a, b in (("handle", "urlhandle"), ("variantsku", "sku"))
    )
    if handle is None or of_sku is None or "title" not in at or "option1value" not in at:
        return table
    product, names = _cells(table, handle), table.header or []
    options = [_cells(table, at[f"option{n}value"]) for n in "123" if f"option{n}value" in at]
    variant = [" / ".join(filter(None, values)) for values in zip(*options, strict=True)]
    suffix = [f" - {text}" if text not in ("", "Default Title") else "" for text in variant]
    title = _filled(_cells(table, at["title"]), product)
    if (untitled := (title == "").to_numpy()).any():
        raise table.cell_error(int(untitled.argmax()), handle, "has no row with a title.")
    title += suffix
    sku = _plain_skus(_cells(table, of_sku))
    columns = {"sku": sku.mask(sku == "", title), "title": title, "Handle": product}
    for name, column in at.items():
        if name in ("bodyhtml", "description"):
            columns["description"] = _filled(_cells(table, column), product).map(_without_html)
        elif name in _OF_A_PRODUCT:
            columns[names[column]] = _filled(_cells(table, column), product)
        elif _OF_A_VARIANT.fullmatch(name):
            cells = _cells(table, column).replace("Default Title", "")
            columns[names[column].removeprefix("Variant ")] = cells
    images = ((sku == "") & (options[0] == "") & product.duplicated()).to_numpy()
    repeated = columns["sku"].mask(images).duplicated().to_numpy()[~images]
    table = replace(table, header=list(columns), columns=[*map(_column, columns.values())])
    table = replace(table, not_ids={0: table.not_ids[of_sku]} if of_sku in table.not_ids else {})
    table = table.without(images, "holding only an image", report)
    return table.without(repeated, "with an earlier variant's SKU", report)


def _places(table: Table) -> dict[str, int]:
    return {table.name_of(at): at for at in range(len(table.columns))}


def _cells(table: Table, column: int) -> pd.Series:
    return pd.Series(table.columns[column].to_pandas(), dtype=str)


def _column(cells: pd.Series) -> pa.ChunkedArray:
    return text_column(cells.tolist())


def _filled(cells: pd.Series, owner: pd.Series) -> pd.Series:
    """Empty cells get the value of their owner's other rows, in whatever order those come."""
    first = cells.mask(cells == "").groupby(owner.mask(owner == "")).transform("first")
    return cells.mask(cells == "", first).fillna("")


def _plain_skus(cells: pd.Series) -> pd.Series:
    """An apostrophe keeps a spreadsheet from taking one for a number."""
    return cells.str.replace(r"^'(\d)", r"\1", regex=True)


def _without_html(text: str) -> str:
    return html.unescape(re.sub("<[^<>]*>", " ", text))
