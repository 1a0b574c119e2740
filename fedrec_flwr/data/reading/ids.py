"""Columns of user and item ids."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.table import Table, distinct
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.spellings import EMAIL, number_ending

# Exactly as programs write them: Nan and Na are people.
MISSING_IDS = (
    *("NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "\\N"),
    *("nan", "NaN", "None", "undefined", "(not set)"),
)


@dataclass(frozen=True)
class IdColumn:
    """The ids of one column: row `r` holds `ids[codes[r]]`."""

    codes: np.ndarray
    texts: pa.Array

    @cached_property
    def ids(self) -> list[str]:
        """The distinct ids."""
        return list(self.texts.to_pylist())


def read_ids(
    table: Table,
    columns: dict[str, int],
    options: ReadOptions,
    report: Report,
    tidy: bool = True,
    ordered: np.ndarray | None = None,
) -> tuple[Table, dict[str, IdColumn]]:
    """The rows that have an id in each of these columns, and those ids, by role.

    Those that the mask `ordered` selects need no user.
    """
    missing = pa.array(["", *_missing_ids(options)])
    encoded = {role: distinct(table.columns[column]) for role, column in columns.items()}
    for role, column in columns.items() if tidy and not options.read_as else ():
        codes, ids = encoded[role]
        if not (tidied := _in_one_spelling(table, role, codes, ids)).equals(ids):
            table = table.with_cells(column, pa.chunked_array([tidied.take(codes)]))
            encoded[role] = distinct(table.columns[column])
    kept, lost = table, np.zeros(len(table), bool)
    for role, (codes, ids) in encoded.items():
        absent = pc.is_in(ids, missing)
        if spelled := [text for text in ids.filter(absent).to_pylist() if text]:
            report.notes.append(
                f"{', '.join(spelled)} in {table.label(columns[role])} is read as no {role}; "
                "missing-ids=none keeps it"
            )
        if absent.true_count:
            unwanted = absent.to_numpy(zero_copy_only=False)[codes]
            if role == "user" and ordered is not None and not unwanted.all():
                unwanted &= ~ordered
            kept = kept.without(unwanted[~lost], f"with no {role}", report)
            lost |= unwanted
    if not len(kept):
        raise table.error(
            f"no row has an id in {' and '.join(map(table.label, columns.values()))}."
        )
    if lost.any():
        encoded = {role: distinct(kept.columns[column]) for role, column in columns.items()}
    return kept, {role: _checked(kept, at, *encoded[role]) for role, at in columns.items()}


def lacks_id(column: IdColumn, options: ReadOptions) -> np.ndarray:
    """A mask of the rows."""
    absent = pc.is_in(column.texts, pa.array(["", *_missing_ids(options)]))
    return np.asarray(absent.to_numpy(zero_copy_only=False)[column.codes])


def _in_one_spelling(table: Table, role: str, codes: np.ndarray, ids: pa.Array) -> pa.Array:
    """Addresses in lower case, and codes without the `="..."` that makes Excel keep zeros."""
    if pc.any(pc.starts_with(ids, '="')).as_py():
        ids = pc.replace_substring_regex(ids, r'^="(.*)"$', r"\1")
    if role == "user" and pc.any(pc.match_substring(ids, "@")).as_py():
        ids = pc.if_else(pc.match_substring_regex(ids, EMAIL), pc.utf8_lower(ids), ids)
    if table.parts and pc.any(pc.ends_with(ids, ".0")).as_py():
        # pandas writes 7.0 in just those daily files that have a gap in the column.
        starts = table.lines.searchsorted([added for added, _ in table.parts[1:]], "right")
        parts = (ids.take(np.unique(own)).to_pylist() for own in np.split(codes, starts))
        if {number_ending(part) for part in parts if any(part)} == {"", ".0"}:
            ids = pc.replace_substring_regex(ids, r"^(-?\d+)\.0$", r"\1")
    return ids


def _missing_ids(options: ReadOptions) -> list[str]:
    """The usual spellings, unless `none` is given, and those that the user adds."""
    given = {text.strip() for text in (options.missing_ids or "").split(",")}
    return list(given - {"none"} if "none" in given else {*given, *MISSING_IDS})


def _checked(table: Table, column: int, codes: np.ndarray, ids: pa.Array) -> IdColumn:
    """Ids as typed, unless they were visibly rounded or a cell holds several."""
    if column in table.not_ids:
        raise table.error(f"{table.label(column)} {table.not_ids[column]}")
    faults = {
        r"^\d([.,]\d+)?[eE]\+\d\d$": "is an id that lost digits. Export ids as text.",
        r"\x00": "holds a zero byte. If the file is UTF-16, set encoding (such as utf-16-le).",
    }
    if table.name_of(column) in ("users", "items"):
        faults["[|,; ]"] = "looks like several ids. Write one id a row, or rename the column."
    for pattern, cause in faults.items():
        faulty = pc.match_substring_regex(ids, pattern).to_numpy(zero_copy_only=False)
        if faulty.any():
            raise table.cell_error(int(faulty[codes].argmax()), column, cause)
    return IdColumn(codes, ids)
