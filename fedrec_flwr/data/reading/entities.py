"""Users files and items files: an id, then attributes."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.attributes.inference import MOSTLY, holds_lists
from fedrec_flwr.data.reading.columns import column_called, column_holding
from fedrec_flwr.data.reading.files import Source
from fedrec_flwr.data.reading.ids import read_ids
from fedrec_flwr.data.reading.names import columns_named
from fedrec_flwr.data.reading.numbers import Cells
from fedrec_flwr.data.reading.parts import read_parts
from fedrec_flwr.data.reading.shopify import with_whole_products
from fedrec_flwr.data.reading.table import Table, distinct
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.sources.movielens import GENRE_FLAGS
from fedrec_flwr.data.text import listed, name_key, name_words, quoted, unescape_formula

_TITLE_YEAR = r"\((?P<year>1[89]\d\d|20\d\d)\)(?: \([A-Z]+\))?$"
_QUOTED = "'[^']*'|\"[^\"]*\""
_LIST = re.compile(rf"\[(?:(?:{_QUOTED}),? ?)*\]")


def read_entities(
    source: Source, role: str, options: ReadOptions, report: Report, known: Sequence[str] = ()
) -> pd.DataFrame:
    """Text columns indexed by distinct ids, in file order. `role` is "user" or "item".

    If ids are `known`, the column that holds most of them has the ids.
    """
    table = read_parts([source], options, report, f"{role}s")
    if role == "item" and not options.read_as:
        table = with_whole_products(table, report)
    names = table.header or [f"column-{at + 1}" for at in range(len(table.columns))]
    usable = [at for at, name in enumerate(names) if not _is_index(name)] or [0]
    key = _id_column(table, role, usable, options)
    if known:
        key = column_holding(table, known, [key, *usable])
    table, found = read_ids(table, {role: key}, options, report)
    examples = listed(found[role].texts[:3].to_pylist())
    report.readings.append(f"  {role} = {table.label(key)}, such as {examples}")
    usable = [at for at in usable if at != key]
    title = _title_column(table, usable, options) if role == "item" else None
    columns: dict[str, Any] = {}
    if title is not None:
        usable.remove(title)
        columns["title"] = _titles(table.columns[title].combine_chunks()).to_pandas().array
        report.readings.append(f"  title = {table.label(title)}")
        report.title_column = table.name_of(title)
    taken = {role, *columns}
    for at in usable:
        if title is not None and name_key(names[at]) == "title" != table.name_of(title):
            continue  # title-column has named another
        if name_key(names[at]) in taken:
            raise table.error(f"two columns are read as {quoted(names[at])}. Rename one.")
        taken.add(name_key(names[at]))
        columns[names[at]] = _attribute_cells(table, at, options)
    frame = pd.DataFrame(columns, pd.Index(table.columns[key].to_pandas()), dtype=str)
    if len(found[role].texts) < len(frame):
        frame = _without_repeats(frame, table, key, report)
    return _with_year(_with_genres(frame)) if role == "item" else frame


def _is_index(name: str) -> bool:
    return bool(re.fullmatch(r"|unnamed\d+|index|level0|row(num|number|id)?", name_key(name)))


def _id_column(table: Table, role: str, usable: list[int], options: ReadOptions) -> int:
    if not table.header or name_key(table.header[usable[0]]) == role:
        return usable[0]
    given = getattr(options, f"{role}_column")
    if given and not given.isdecimal() and (named := column_called(table, given)) is not None:
        return named
    named_ids = columns_named(role, table.header)
    # Beside an "id", a column such as "product" or "title" describes the row and is not its key.
    keys = [at for at in named_ids if re.search(f"(id|^{role})$", name_key(table.header[at]))]
    titles = columns_named("title", table.header)
    others = [at for at in named_ids if at not in titles and "name" not in table.header[at].lower()]
    return (keys or columns_named("id", table.header) or others or usable)[0]


def _title_column(table: Table, usable: list[int], options: ReadOptions) -> int | None:
    given = None if options.read_as else options.title_column
    if given and not given.isdecimal() and (named := column_called(table, given)) in usable:
        return named
    if table.header:
        free = [name if at in usable else "" for at, name in enumerate(table.header)]
        return next(iter(columns_named("title", free)), None)
    if usable:
        text = Cells(table, usable[0]).text
        if len(text) > 0.8 * len(table) and text.str.contains(r"[^\d.,]").mean() > 0.5:
            return usable[0]
    return None


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFC", " ".join(cell.split()))


def _unbracketed(cell: str) -> str:
    """`['a', 'b']`, as pandas and databases write a list, becomes `a|b`."""
    if not _LIST.fullmatch(cell):
        return cell
    return "|".join(value[1:-1] for value in re.findall(_QUOTED, cell))


def read_titles(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Each row's code, and the title that each code stands for."""
    codes, cells = distinct(table.columns[column])
    return codes, _titles(cells).to_numpy(zero_copy_only=False)


def _titles(cells: pa.Array) -> pa.Array:
    """Most need no tidying, and Python would take seconds to see that of a million."""
    untidy = pc.match_substring_regex(cells, "[^ -~]|  |^[ ']| $")
    tidied = [unescape_formula(_tidy(cell)) for cell in cells.filter(untidy).to_pylist()]
    return pc.replace_with_mask(cells, untidy, pa.array(tidied, cells.type))


def _attribute_cells(table: Table, column: int, options: ReadOptions) -> np.ndarray:
    """Cells with "" for missing, and numbers in one spelling."""
    cells = Cells(table, column)
    text = np.array([_unbracketed(_tidy(cell)) for cell in cells.text.tolist()], object)
    text[cells.missing] = ""
    if table.header and holds_lists(table.header[column]):
        return text[cells.codes]  # here 1,2 is two codes
    numeric = cells.text.str.fullmatch("[-+]?[0-9][0-9.,' \xa0\u202f]*")
    respelled = (numeric & cells.text.str.contains(r"[^-+\d]")).to_numpy(bool)
    if respelled.any() and numeric.to_numpy()[~cells.missing].mean() >= MOSTLY:
        numbers = cells.numbers(options)
        respelled = respelled & ~np.isnan(numbers)
        text[respelled] = [repr(n).removesuffix(".0") for n in numbers[respelled].tolist()]
    return text[cells.codes]


def _without_repeats(frame: pd.DataFrame, table: Table, key: int, report: Report) -> pd.DataFrame:
    repeated = frame.index.duplicated()
    conflicts = repeated & ~frame.reset_index(allow_duplicates=True).duplicated().to_numpy()
    if conflicts.any():
        row = int(conflicts.argmax())
        first = table.place(int((frame.index == frame.index[row]).argmax()))
        raise table.cell_error(row, key, f"is also in {first}, with other values.")
    table.put_aside(repeated, "repeating an earlier row", report)
    return frame[~repeated]


def _with_genres(frame: pd.DataFrame) -> pd.DataFrame:
    """MovieLens 100K has one 0/1 column a genre."""
    if tuple(frame.columns[-len(GENRE_FLAGS) :]) != GENRE_FLAGS or "title" not in frame:
        return frame
    flags = frame[list(GENRE_FLAGS)].to_numpy(object) == "1"
    names = np.array(GENRE_FLAGS)
    return frame[["title"]].assign(genres=["|".join(names[row]) for row in flags])


def _with_year(frame: pd.DataFrame) -> pd.DataFrame:
    if "title" not in frame or any("year" in name_words(name) for name in frame.columns):
        return frame
    titles = pa.array(frame["title"].array)  # of a Series, it would hash the whole index
    bracketed = titles.filter(pc.ends_with(titles, ")"))  # far quicker than the pattern
    if not pc.any(pc.match_substring_regex(bracketed, _TITLE_YEAR)).as_py():
        return frame
    year = pc.struct_field(pc.extract_regex(titles, _TITLE_YEAR), "year")
    return frame.assign(year=year.fill_null("").to_pandas().array)
