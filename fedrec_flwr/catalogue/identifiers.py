"""Identifiers that mean the same at every member, each in one spelling."""

from __future__ import annotations

import re
from collections.abc import Callable

from fedrec_flwr.data.text import name_words

IMDB, GTIN = "imdb:", "gtin:"
_SEPARATORS = re.compile(r"^(urn:)?isbn(-1[03])?:?|[\s'\-\u2010-\u2015]|\.0$", re.IGNORECASE)
# GS1 leaves these numbers to each shop: prefixes 02, 04 and 2, and GTIN-8 from 0 or 2.
_IN_STORE = re.compile(r"\d(0[24]|2)|0{6}[02]")


def gtin(cell: str) -> str | None:
    """An EAN, UPC or ISBN-13 with a right check digit, whatever leading zeros it has lost."""
    digits = _SEPARATORS.sub("", cell)
    if not re.fullmatch(r"[0-9]{8,14}", digits) or _IN_STORE.match(digits := digits.zfill(14)):
        return None
    return GTIN + digits if _check_digit(digits[:-1]) == digits[-1] else None


def isbn(cell: str) -> str | None:
    """An ISBN-10 or 13, as the GTIN that it is."""
    digits = _SEPARATORS.sub("", cell).upper().zfill(10)
    if not re.fullmatch(r"[0-9]{9}[0-9X]", digits):
        return gtin(cell)
    values = [10 if digit == "X" else int(digit) for digit in digits]
    if sum(place * value for place, value in enumerate(values, 1)) % 11 or len(set(values)) == 1:
        return None
    start = "0978" + digits[:9]
    return GTIN + start + _check_digit(start)


def imdb(cell: str) -> str | None:
    """`tt0113277`, its number, or its page's address."""
    # A bare 8 or 10 under "IMDb" is a rating.
    found = re.fullmatch(r"(?:(?:.*/)?tt|(?=[0-9]{3}))0*([1-9][0-9]*)(?:[/?].*)?", cell.lower())
    return IMDB + found[1] if found else None


def in_full(cell: str) -> str | None:
    """For a cell that no column name vouches for: only an identifier that is written whole."""
    if re.fullmatch(r"tt[0-9]{7,}", cell):
        return imdb(cell)
    return isbn(cell) if len(_SEPARATORS.sub("", cell)) in (10, 12, 13, 14) else None


def parser_for(column: str) -> Callable[[str], str | None] | None:
    """What reads the column of this name, if it holds identifiers."""
    words = {word.rstrip("0123456789s") for word in name_words(column.replace("IMDb", "imdb"))}
    if words & {"isbn"}:
        return isbn
    if words & {"gtin", "ean", "upc", "barcode"} or {"bar", "code"} <= words:
        return gtin
    about_imdb = words & {"imdb", "imdbid", "tconst"}
    return imdb if about_imdb and words - about_imdb <= {"id", "url", "link", "code"} else None


def _check_digit(digits: str) -> str:
    """Of a GTIN-14's first 13."""
    return str(-(3 * sum(map(int, digits[::2])) + sum(map(int, digits[1::2]))) % 10)
