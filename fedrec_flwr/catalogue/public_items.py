"""The public folder's two files, from the members' titles and attributes."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd

from fedrec_flwr.catalogue.members import Listing, Member
from fedrec_flwr.data.attributes.encoding import Attribute, to_number
from fedrec_flwr.data.attributes.inference import holds_lists, infer_attributes
from fedrec_flwr.data.public import Catalogue, Public, Schema
from fedrec_flwr.data.reading.names import columns_named
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.schema_file import declaration_text
from fedrec_flwr.data.text import escape_formula, name_key, name_words, unescape_formula

_TEXTS = ["title", "description"]


def public_items(
    members: Sequence[Member], item_of: Mapping[Listing, int]
) -> tuple[pd.DataFrame, tuple[Attribute, ...]]:
    """One row an item, by number. A cell comes from the first member that has filled it."""
    names: dict[str, str] = {}
    tables = [_in_common_terms(member, names) for member in members]
    table = pd.concat(tables, ignore_index=True).fillna("")
    for name in table.columns.difference(_TEXTS):
        table[name] = table[name].map(cache(partial(_respelled, holds_lists(name), {})))
    numbers = np.array([item_of[listing] for member in members for listing in member.listings])
    table = table.mask(table == "").groupby(numbers).first().fillna("")
    texts = {name: table.pop(name).map(escape_formula) for name in _TEXTS if name in table}
    attributes = infer_attributes(table, "item", Report())
    # A number leaves only as its bin, as from `fedrec partition`; a year is no secret.
    columns = {
        a.name: table[a.name].map(cache(partial(_labels, a)) if a.name != "year" else str)
        for a in attributes
    }
    return pd.DataFrame(texts | columns), attributes


def schema_text(attributes: tuple[Attribute, ...], schema: Schema) -> str:
    """`schema` holds what people have declared about users and ratings."""
    no_items = Catalogue(np.empty(0, object), None, attributes, np.empty((0, 0), np.float32))
    return declaration_text(Public(no_items, schema))


def _in_common_terms(member: Member, names: dict[str, str]) -> pd.DataFrame:
    """`Genre` at one member and `genres` at another are one column, named as it first came."""
    columns = {
        "title": [listing.dated_title for listing in member.listings],
        "year": [str(listing.year or "") for listing in member.listings],
    }
    own = member.attributes
    for at in columns_named("description", list(own.columns))[:1]:
        columns["description"] = own.iloc[:, at].map(unescape_formula).tolist()
        own = own.drop(columns=own.columns[at])
    for name in filter(name_words, own.columns):
        key = re.sub("ies$", "y", name_key(name)).removesuffix("s")
        columns.setdefault(names.setdefault(key, "_".join(name_words(name))), own[name].tolist())
    return pd.DataFrame(columns, dtype=str)


def _respelled(is_list: bool, spellings: dict[str, str], cell: str) -> str:
    """With one separator, and each value as it was first spelled: `Sci-Fi` for `SCI FI`."""
    if not math.isnan(to_number(cell)):
        return cell
    values = filter(None, map(str.strip, re.split("[|,;]" if is_list else "[|]", cell)))
    return "|".join(spellings.setdefault(_spelling_key(v), escape_formula(v)) for v in values)


def _spelling_key(value: str) -> str:
    return re.sub(r"[\s\-_]", "", value.casefold())


def _labels(attribute: Attribute, cell: str) -> str:
    places = dict.fromkeys(map(attribute.position, attribute.parts(cell)))
    return attribute.separator.join(attribute.labels[at] for at in places if at is not None)
