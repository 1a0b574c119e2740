"""Finding items by the words of their titles."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fedrec_flwr.runs.listing import Listing
from fedrec_flwr.runs.newcomers import newcomers

# Unicode does not take these apart into a letter and an accent.
_LETTERS = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i"})
_ACCENTS, _SIGNS = re.compile("[\u0300-\u036f'\u2019]"), re.compile(r"[\s!-/:-@\[-`{-~]+")
_MOST_DETAILS = 3


def folded(text: str) -> str:
    """Words in lower case and without accents, with a space on either side of each."""
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold()).translate(_LETTERS)
    return f" {_SIGNS.sub(' ', text).strip()} "


class Search:
    """A whole title comes first, then whole words, words' beginnings and any part of a word.

    Within each of those, the item that a new user would be offered sooner comes first.
    """

    def __init__(self, listing: Listing) -> None:
        self._listing, list_maker = listing, listing.list_maker
        user = newcomers(list_maker.public, [np.zeros(0, np.int32)])
        order = np.argsort(-list_maker.shared.scores(user, {})[0], kind="stable")
        self._rows = rows = order[~listing.removed[order] & (listing.ids[order] != "")]
        ids = listing.ids[rows]
        titles = ids if listing.titles is None else listing.titles[rows]
        texts = [folded(title or item) for title, item in zip(titles, ids, strict=True)]
        self._texts = pa.array(texts, pa.large_string())

    def find(self, text: str) -> np.ndarray:
        """The item with this id, and then those whose title holds every word."""
        words = folded(text).split()
        places = np.arange(len(self._rows) if words or not text.strip() else 0)
        texts = self._texts[: len(places)]
        for word in words:
            holds = np.asarray(pc.match_substring(texts, word))
            places, texts = places[holds], texts.filter(holds)
        fit = np.asarray(pc.equal(texts, folded(text))).astype(int)
        for word in words:
            for form in (f" {word}", f" {word} "):
                fit += np.asarray(pc.match_substring(texts, form))
        rows = self._rows[places[np.argsort(-fit, kind="stable")]]
        exact = self._listing.list_maker.shown.catalogue.rows_of([text.strip()]).item()
        if exact < 0 or self._listing.removed[exact]:
            return rows
        return np.append(exact, rows[rows != exact])

    def details(self, rows: list[int]) -> dict[int, dict[str, str]]:
        """For those of these items that share a title, the first cells in which they differ."""
        listing, twins = self._listing, defaultdict[str, list[int]](list)
        for row in rows if listing.titles is not None else ():
            assert listing.titles is not None
            twins[folded(listing.titles[row])].append(row)
        details: dict[int, dict[str, str]] = {row: {} for row in rows}
        for group in (group for title, group in twins.items() if len(group) > 1 and title.strip()):
            for name in listing.column_names.values():
                cells = [listing.column(name).text_of(row) for row in group]
                for row, cell in zip(group, cells, strict=True):
                    if cell and len(set(cells)) > 1 and len(details[row]) < _MOST_DETAILS:
                        details[row][name] = cell[:60]
        return details
