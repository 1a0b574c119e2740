"""A member's items file, read into what matching needs and what may be published."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedrec_flwr.catalogue import identifiers
from fedrec_flwr.catalogue.titles import TitleKeys, keys_of, words_of
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.files import read_table
from fedrec_flwr.data.reading.folders import options_of
from fedrec_flwr.data.reading.loading import read_items
from fedrec_flwr.data.reading.names import columns_named
from fedrec_flwr.data.report import Report
from fedrec_flwr.data.text import name_key, name_words, printable, quoted, unescape_formula
from fedrec_flwr.errors import FedrecError

_YEAR = r"1[5-9]\d\d|20\d\d"
_BRACKETED_YEAR = re.compile(rf"(?<=\S)\s*[(\[]({_YEAR})[)\]]")
_BARE_YEAR = re.compile(rf"(?<=\S)[\s,\-\u2013\u2014]+({_YEAR})$")
_OF_A_RELEASE = {"year", "yr", "release", "released", "publication", "published"}
_OF_THE_STOCK = {"added", "bought", "acquired", "listed", "stocked", "updated"}
_MAKERS = {"author", "authors", "artist", "director", "brand", "manufacturer"}
_MOSTLY = 0.9  # of a column, for its values to show identifiers; a tenth would pass by chance
_SAMPLE = 1000
_MOST_CODES = 5  # of a member under one identifier; on more it is a placeholder


@dataclass(frozen=True, slots=True, eq=False)
class Listing:
    """One item as one member lists it."""

    member: str
    code: str
    title: str  # without its year
    year: int | None
    keys: TitleKeys
    identifiers: tuple[str, ...]
    maker: frozenset[str]  # the words that name its author, artist or brand

    @property
    def name(self) -> str:
        """As the review file names it. No spreadsheet takes this for a number or a formula."""
        return f"{self.member}={self.code}"

    @property
    def dated_title(self) -> str:
        """For people."""
        return f"{self.title} ({self.year})" if self.title and self.year else self.title


@dataclass(frozen=True)
class Member:
    """`attributes` has a row for each listing, and `notes` say how the file was read."""

    name: str
    listings: list[Listing]
    attributes: pd.DataFrame
    notes: list[str]


def read_member(name: str, file: Path, options: ReadOptions, shared_codes: bool = False) -> Member:
    """Refuses a file that has nothing to match on."""
    options = options_of(file).under(options)
    table = read_items(file, _with_code_column(file, options))
    codes = table.pop("item").tolist()
    notes = [f"codes such as {quoted(codes[0])}"]
    found = _pop_identifiers(table, codes, notes)
    if not any(found):
        _name_by_values(table, notes)
    titles, years = _pop_titles_and_years(table)
    if not (any(titles) or any(found) or shared_codes):
        raise FedrecError(
            f"{printable(str(file))}: there is nothing to match on. Give it a column called title, "
            "isbn, gtin, ean, upc, barcode or imdb."
        )
    notes.append(f"{sum(map(bool, titles)):,} titles, {sum(map(bool, years)):,} years")
    rows = zip(codes, titles, years, found, _makers(table), strict=True)
    listings = [Listing(name, c, t, y, keys_of(t), i, maker) for c, t, y, i, maker in rows]
    return Member(name, listings, table, notes)


def _with_code_column(file: Path, options: ReadOptions) -> ReadOptions:
    """The reader takes an ISBN for the item's id, but a member's own code in front of it wins."""
    first, *others = read_table(file, options, Report(), "items").header or [""]
    own = re.fullmatch("(?!row).*(code|ref|reference|no|nr|number|id)", name_key(first))
    if options.item_column or not own or not {"isbn", "asin"} & set(map(name_key, others)):
        return options
    return options.model_copy(update={"item_column": first})


def _pop_identifiers(
    table: pd.DataFrame, codes: list[str], notes: list[str]
) -> list[tuple[str, ...]]:
    columns = []
    for name in list(table.columns):
        if parse := identifiers.parser_for(name) or _parser_by_values(table[name].tolist()):
            cells = [identifiers.values_in(cell) for cell in table.pop(name).tolist()]
            columns.append([sum(map(parse, values), ()) for values in cells])
            valid = sum(map(bool, columns[-1]))
            notes.append(f"{valid:,} identifiers in {quoted(name)}{_unusable(cells, valid)}")
    if parse := _parser_by_values(codes):
        columns.append([parse(code) for code in codes])
        notes.append("the codes are identifiers too")
    rows = [
        tuple({found: None for cell in row for found in cell})
        for row in zip([()] * len(codes), *columns, strict=True)
    ]
    holders = Counter(found for row in rows for found in row)
    if placeholders := {found for found, count in holders.items() if count > _MOST_CODES}:
        notes.append(f"identifiers on more than {_MOST_CODES} codes ignored: {len(placeholders):,}")
    return [tuple(found for found in row if found not in placeholders) for row in rows]


def _unusable(cells: list[list[str]], valid: int) -> str:
    rounded = sum(any(map(identifiers.lost_digits, values)) for values in cells)
    counts = {
        "are invalid or in-store": sum(map(bool, cells)) - valid - rounded,
        "lost digits in a spreadsheet; export them as text": rounded,
    }
    return "".join(f" ({count:,} more {what})" for what, count in counts.items() if count)


def _parser_by_values(cells: list[str]) -> identifiers.Parser | None:
    sample = list(dict.fromkeys(filter(None, cells[:: len(cells) // _SAMPLE + 1])))
    valid = sum(any(map(identifiers.in_full, identifiers.values_in(c)[:1])) for c in sample)
    return (
        identifiers.only(identifiers.in_full) if valid and valid >= _MOSTLY * len(sample) else None
    )


def _name_by_values(table: pd.DataFrame, notes: list[str]) -> None:
    """Where no name says title, as in another language, the cells show it and the year."""
    if "title" in table or columns_named("description", list(table.columns)):
        return
    looks = {
        "title": lambda cells: cells.drop_duplicates().str.contains(r"[^\W\d]{2}.* ").sum() * 2,
        "year": lambda cells: cells.str.fullmatch(_YEAR).sum() / _MOSTLY,
    }
    for role, count in looks.items():
        names = [name for name in table.columns if count(table[name]) > len(table)]
        if len(names) == 1 and role not in table:
            table.rename(columns={names[0]: role}, inplace=True)
            notes.append(f"{role}s in {quoted(names[0])}")


def _pop_titles_and_years(table: pd.DataFrame) -> tuple[list[str], list[int | None]]:
    descriptions = columns_named("description", list(table.columns))
    if "title" not in table and descriptions:
        table["title"] = table.pop(table.columns[descriptions[0]]).map(unescape_formula)
    typed = table.pop("title").tolist() if "title" in table else [""] * len(table)
    # "Heat 1995" has a year only where most titles end in one: "Class of 1984" has none.
    bare = sum(bool(_BARE_YEAR.search(title)) for title in typed) > len(typed) / 2
    titles, years = [], []
    for title, cell in zip(typed, _pop_year_cells(table), strict=True):
        in_title = _BRACKETED_YEAR.search(title)
        if bare and not in_title and (not cell or title[-4:] in cell):
            in_title = _BARE_YEAR.search(title)
        year = re.search(rf"(?<!\d)({_YEAR})", cell) or in_title
        titles.append(title[: in_title.start()] + title[in_title.end() :] if in_title else title)
        years.append(int(year[1]) if year else None)
    return titles, years


def _pop_year_cells(table: pd.DataFrame) -> list[str]:
    """From a column such as `Year` or `Release date`, but not `Year added`."""
    for name in sorted(table.columns, key=lambda name: "year" not in name_words(name)):
        words = set(name_words(name)) - {"date", "of", "at", "on"}
        if words and (words <= _OF_A_RELEASE or "year" in words) and not words & _OF_THE_STOCK:
            return table.pop(name).tolist()
    return [""] * len(table)


def _makers(table: pd.DataFrame) -> list[frozenset[str]]:
    for name in table.columns:
        if _MAKERS & set(name_words(name)):
            cells = table[name].tolist()
            words = {c: frozenset(w for w in words_of(c) if len(w) > 1) for c in set(cells)}
            return [words[cell] for cell in cells]
    return [frozenset()] * len(table)
