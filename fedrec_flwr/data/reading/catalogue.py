"""The catalogue: items with their titles, descriptions and attributes."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fedrec_flwr.data.attributes.encoding import Attribute, encode
from fedrec_flwr.data.attributes.inference import infer_attributes
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.assembly import aligned, note_undeclared, note_unmatched
from fedrec_flwr.data.reading.entities import read_titles
from fedrec_flwr.data.reading.names import columns_named
from fedrec_flwr.data.reading.rows import ParsedRows
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.schema_file import Declaration
from fedrec_flwr.data.text import MISSING, name_key, unescape_formula


def build_catalogue(
    items: pd.DataFrame | None,
    seen: list[str],
    declaration: Declaration | None,
    report: Report,
    exact: bool = False,
) -> Catalogue:
    """The items of the items file, and those `seen` in private rows."""
    table = aligned(items, seen, "item")
    attributes = declaration.item if declaration else None
    titles, descriptions = _pop_texts(table, attributes or ())
    if attributes is None:
        attributes = infer_attributes(table, "item", report, exact)
    else:
        note_undeclared(attributes, table, "item", report)
    pa.default_memory_pool().release_unused()  # the file's text, before the features take as much
    features = encode(attributes, table, exact)
    note_unmatched(attributes, table, "item", report, exact)
    marked = declaration is not None and "catalogue" in declaration.derived
    derived = marked or items is None or len(table) > len(items)
    return Catalogue(
        table.index.to_numpy(object), titles, attributes, features, derived, descriptions
    )


def extend_catalogue(old: Catalogue, items: pd.DataFrame) -> Catalogue:
    """The catalogue with the unknown ones of these items, from `read_items`, at its end."""
    items = items[old.rows_of(items["item"]) < 0].copy()
    titles, descriptions = _pop_texts(items, old.attributes)

    def joined(known: np.ndarray | None, new: np.ndarray | None) -> np.ndarray | None:
        if known is None and new is None:
            return None
        parts = (known, len(old)), (new, len(items))
        return np.concatenate([np.full(n, "", object) if t is None else t for t, n in parts])

    return replace(
        old,
        ids=np.append(old.ids, items["item"].to_numpy(object)),
        titles=joined(old.titles, titles),
        descriptions=joined(old.descriptions, descriptions),
        features=np.vstack([old.features, encode(old.attributes, items)]),
    )


def _pop_texts(
    table: pd.DataFrame, attributes: tuple[Attribute, ...]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Take out the titles and the descriptions. Descriptions alone serve as titles."""
    texts = [table.pop("title").to_numpy(object)] if "title" in table else []
    declared = {name_key(attribute.name) for attribute in attributes}
    names = [name for name in table.columns if name_key(name) not in declared]
    for at in columns_named("description", names)[:1]:
        texts.append(table.pop(names[at]).map(unescape_formula).to_numpy(object))
    titles, descriptions, *_ = [*filter(any, texts), None, None]
    return titles, descriptions


def with_titles_from_rows(
    catalogue: Catalogue, rows: ParsedRows, named_by_user: bool, floor: int, report: Report
) -> Catalogue:
    """Give each item its commonest title among the usable rows; the first as text, in a tie.

    The catalogue is handed over with a run, so a title needs `floor` users who have it.
    """
    column = rows.roles["title"]
    codes, texts = read_titles(rows.table, column)
    texts, places = np.unique(texts, return_inverse=True)
    title = places[codes]
    filled = np.array([text.lower() not in MISSING for text in texts])
    usable = filled[title] & np.all([~mask for mask in rows.unusable.values()], axis=0)
    pairs = pd.DataFrame({"item": rows.items.codes[usable], "title": title[usable]})
    counts = pairs.value_counts(sort=False).sort_index().sort_values(ascending=False, kind="stable")
    commonest = counts.reset_index().drop_duplicates("item")
    if commonest.empty:
        return catalogue
    # An item's title recurs with the item. The title of a review does not, and is private.
    agreeing, repeated = commonest["count"].sum() - len(commonest), len(pairs) - len(commonest)
    if 2 * agreeing < repeated and not named_by_user:
        label = rows.table.label(column)
        report.notes.append(f"{label} differs among an item's rows, so it gives no titles")
        return catalogue
    users = pairs.assign(user=rows.users.codes[usable]).groupby(["item", "title"])["user"].nunique()
    shared = counts[users.reindex(counts.index) >= floor].reset_index().drop_duplicates("item")
    if withheld := len(commonest) - len(shared):
        report.notes.append(
            f"{withheld:,} items get no title from the rows, as fewer than {floor} users have it; "
            "an items file can give them one"
        )
    titles = np.full(len(catalogue), "", object)
    titles[catalogue.rows_of(rows.items.ids)[shared["item"]]] = texts[shared["title"]]
    return replace(catalogue, titles=titles, derived=True)
