"""Joining parsed interactions, users and items into a `Dataset`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.data.attributes.encoding import Attribute
from fedrec_flwr.data.attributes.inference import infer_attributes
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.limits import check_limit
from fedrec_flwr.data.public import Catalogue, Public, Schema
from fedrec_flwr.data.reading.columns import column_called, show_columns
from fedrec_flwr.data.reading.ratings import rating_range
from fedrec_flwr.data.reading.rows import ParsedRows, sort_rows
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.schema_file import Declaration
from fedrec_flwr.data.spellings import number_ending, spelled_like
from fedrec_flwr.data.text import listed, name_key, quoted

_OUTSIDE = "with an item outside the catalogue"


def aligned(table: pd.DataFrame | None, ids: list[str], role: str) -> pd.DataFrame:
    """One row, in text order, for each id in the table or in `ids`."""
    table = pd.DataFrame() if table is None else table
    more = pd.Index(_unlisted(ids, table).unique().to_pandas())
    check_limit(f"{role}s", len(table) + len(more), "The data")
    if len(more):
        blank = pd.DataFrame("", more, table.columns, dtype=str)
        table = pd.concat([table, blank]) if len(table) else blank
    # Python sorts text by code point, and so in the order of its UTF-8 bytes.
    return table.take(pc.sort_indices(_texts(table.index)).to_numpy())


def _texts(ids: Any) -> pa.Array:
    is_text = isinstance(ids, pd.Index) and len(ids)
    return pa.array(ids if is_text else np.asarray(ids, object), pa.large_string())


def _unlisted(ids: list[str], table: pd.DataFrame) -> pa.Array:
    """The table may be far longer, so only the ids are hashed."""
    wanted, index = _texts(ids), _texts(table.index)
    return wanted.filter(pc.invert(pc.is_in(wanted, index.filter(pc.is_in(index, wanted)))))


def check_overlap(rows: ParsedRows, table: pd.DataFrame | None, role: str, report: Report) -> None:
    """Note the ids that a users or items file lacks; if it lacks all, they are spelled apart."""
    if table is None:
        return
    ids = rows.users.ids if role == "user" else rows.items.ids
    unlisted = sorted(_unlisted(ids, table).to_pylist())
    if len(unlisted) == len(ids):
        raise rows.table.error(
            f"none of its {role}s ({listed(unlisted, 3)}) is in the {role}s file "
            f"({listed(table.index[:3])}, ...). Ids are compared as text; check {role}-column."
        )
    if unlisted:
        report.notes.append(f"{role}s that the {role}s file lacks: {listed(unlisted, 5)}")


def spelled_as_in(table: pd.DataFrame, ids: list[str]) -> pd.DataFrame:
    """A users file whose ids are as the rows write them: `7.0` for `7`."""
    if number_ending(table.index[:100]) in (None, number_ending(ids[:100])):
        return table
    return table.set_axis(spelled_like(table.index.tolist(), ids))


def check_title_column(rows: ParsedRows, given: str | None, report: Report) -> None:
    """A column that was named must be in the items file or among the rows."""
    named = given and given.lower() != "none" and name_key(given) != report.title_column
    if given and named and column_called(rows.table, given) is None:
        raise rows.table.error(
            f"title-column={quoted(given)} is absent, and no items file has it. "
            f"{show_columns(rows.table)}"
        )


def declared_schema(
    public: Public | None, declaration: Declaration | None, declared_only: bool
) -> Schema | None:
    """The schema as far as it is known without the rows; None leaves all of it to them."""
    if public:
        return public.schema
    declared = declaration.to_schema() if declaration else None
    return Schema() if declared_only and (declared is None or declared.derived) else declared


def build_schema(
    users: pd.DataFrame,
    ratings: np.ndarray | None,
    declared: Schema | None,
    report: Report,
    exact: bool,
) -> Schema:
    """The declared schema; what it leaves out is inferred from the users and the ratings."""
    if declared is not None:
        note_undeclared(declared.user_attributes, users, "user", report)
    else:
        attributes = infer_attributes(users, "user", report, exact)
        declared = Schema(attributes, None, derived=bool(attributes))
    if declared.rating_range or not (ends := rating_range(ratings)):
        return declared
    return replace(declared, rating_range=ends, derived=True)


def note_undeclared(
    attributes: tuple[Attribute, ...], table: pd.DataFrame, role: str, report: Report
) -> None:
    declared = {name_key(attribute.name) for attribute in attributes}
    if unused := [name for name in table.columns if name_key(name) not in declared]:
        report.notes.append(
            f"{role} columns that no schema declares are not used: {listed(unused)}"
        )


def note_unmatched(
    attributes: tuple[Attribute, ...], table: pd.DataFrame, role: str, report: Report, exact: bool
) -> None:
    """Say where a table has nothing that an attribute knows, as after a change of spelling."""
    column_of = {name_key(name): name for name in table.columns}
    for attribute in attributes:
        column = column_of.get(name_key(attribute.name))
        if column is None:
            report.notes.append(f"{role} attribute {quoted(attribute.name)} has no column")
            continue
        values = {
            value for cell in table[column].unique().tolist() for value in attribute.parts(cell)
        }
        if unknown := sorted(value for value in values if attribute.position(value, exact) is None):
            report.notes.append(
                f"rare or undeclared values of {role} attribute {quoted(attribute.name)} count "
                f"as missing: {listed(unknown, 5)}"
            )


def check_ratings(rows: ParsedRows, schema: Schema, report: Report, clip: bool) -> None:
    """Refuse a rating outside a declared range, or clip it in place."""
    ratings = rows.values.rating
    if ratings is None or schema.derived or not schema.rating_range:
        return
    low, high = np.array(schema.rating_range, np.float32)
    if (outside := (ratings < low) | (ratings > high)).any():
        cause = f"is outside the rating-range of the schema, {low:g} to {high:g}."
        error = rows.table.cell_error(int(outside.argmax()), rows.roles["rating"], cause)
        if not clip:
            raise error
        ratings.clip(low, high, out=ratings)
        report.notes.append(f"{outside.sum():,} ratings are clipped (the first: {error})")


def number_rows(
    rows: ParsedRows, user_ids: np.ndarray, catalogue: Catalogue, report: Report
) -> Interactions:
    """Sorted rows of row numbers; those that cannot be used are set aside."""
    table = rows.table
    users = pc.index_in(_texts(rows.users.ids), _texts(user_ids)).to_numpy()
    found = catalogue.rows_of(rows.items.ids).astype(np.int32)
    users, items = users[rows.users.codes], found[rows.items.codes]
    if (items < 0).all():
        raise table.error(
            f"no row is left. Its items ({listed(rows.items.ids, 3)}) must be among the "
            f"catalogue's ({listed(catalogue.ids[catalogue.ids != ''][:3])}, ...); ids are "
            "compared as text. A site with its own codes needs its codes.csv in its folder."
        )
    if outside := [item for item, row in zip(rows.items.ids, found, strict=True) if row < 0]:
        report.outside += outside
        report.notes.append(f"items outside the catalogue: {listed(outside, 5)}")
    numbered, dropped = replace(rows.values, user=users, item=items), np.zeros(len(table), bool)
    for reason, mask in {_OUTSIDE: items < 0, **rows.unusable}.items():
        table.put_aside(mask & ~dropped, reason, report)
        dropped |= mask
        if dropped.all():
            raise table.error(f"no row is left once those {reason} are set aside.")
    return sort_rows(numbered.take(~dropped) if dropped.any() else numbered)


def number_guests(rows: ParsedRows, catalogue: Catalogue, report: Report) -> Interactions | None:
    """Their sorted rows. They bring no item into a catalogue, where it could be one guest's."""
    if rows.guests is None:
        return None
    guests = rows.guests.spelled_like("item", rows.items.ids)
    items = catalogue.rows_of(guests.items.ids).astype(np.int32)[guests.items.codes]
    dropped = np.zeros(len(items), bool)
    for reason, mask in {_OUTSIDE: items < 0, **guests.unusable}.items():
        guests.table.put_aside(mask & ~dropped, reason, report)
        dropped |= mask
    numbered = replace(guests.values, user=np.zeros(len(items), np.int32), item=items)
    return None if dropped.all() else sort_rows(numbered.take(~dropped))


def with_column(users: pd.DataFrame, name: str, rows: ParsedRows) -> pd.DataFrame:
    """The users with a column of exactly this name: their own, or else the interactions'."""
    for column in users.columns:
        if name_key(column) == name_key(name):
            return users.rename(columns={column: name})
    table = rows.table
    if (at := column_called(table, name)) is None:
        of_users = f" The users' columns are: {listed(users.columns)}." if users.shape[1] else ""
        raise table.error(f"no column {quoted(name)}. {show_columns(table)}{of_users}")
    pairs = pd.DataFrame({"user": rows.users.codes, "value": table.columns[at].to_pandas()})
    pairs = pairs[pairs["value"] != ""].drop_duplicates()
    if (second := pairs["user"].duplicated()).any():
        row = int(pairs.index[second][0])
        user = quoted(rows.users.ids[rows.users.codes[row]])
        raise table.cell_error(row, at, f"is a second value for user {user}, who needs just one.")
    owners = np.array(rows.users.ids, object)[pairs["user"]]
    values = pairs["value"].set_axis(owners).reindex(users.index, fill_value="")
    return pd.concat([users, values.rename(name)], axis=1)
