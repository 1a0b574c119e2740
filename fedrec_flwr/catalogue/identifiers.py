"""Identifiers that mean the same at every member, each in one spelling."""

from __future__ import annotations

import re
from collections.abc import Callable

from fedrec_flwr.data.text import name_words

IMDB, GTIN = "imdb:", "gtin:"
_SEPARATORS = re.compile(r"^(urn:)?isbn(-1[03])?:?|[\s'\-\u2010-\u2015]|[.,]00?$", re.IGNORECASE)
_GROUPED = re.compile(r"\d{1,3}([.,])\d{3}(\1\d{3})+([.,]00?)?")
_SCIENTIFIC = re.compile(r"(\d)[.,](\d+)[eE]\+?(\d\d?)")
# GS1 leaves these numbers to each shop: prefixes 02, 04 and 2, and GTIN-8 from 0 or 2.
_IN_STORE = re.compile(r"\d(0[24]|2)|0{6}[02]")

Parser = Callable[[str], tuple[str, ...]]  # all that one value may stand for


def values_in(cell: str) -> list[str]:
    """A cell may list several, and a spreadsheet may have taken one for a number."""
    if _GROUPED.fullmatch(cell):
        return [re.sub(r"[.,]00?$|[.,]", "", cell)]
    if found := _SCIENTIFIC.fullmatch(cell):
        whole = len(found[2]) == int(found[3])
        return [found[1] + found[2] if whole else cell]
    cell = re.sub(r'="([^"]*)"|,00?$', r"\1", cell)
    return [value for value in re.split("[|,;] ?", cell) if value]


def lost_digits(value: str) -> bool:
    """Whether a spreadsheet has rounded it, as in `4.00638E+12`."""
    return bool(_SCIENTIFIC.fullmatch(value))


def barcode(value: str) -> tuple[str, ...]:
    """A short number may be right in two ways, and another member's full one then tells which."""
    book = isbn(value) if len(_SEPARATORS.sub("", value)) in (9, 10) else None
    return tuple(dict.fromkeys(filter(None, (book, gtin(value), _upc_e(value)))))


def _upc_e(cell: str) -> str | None:
    """The UPC-A that it is short for; its sixth digit says where the zeros were."""
    digits = _SEPARATORS.sub("", cell)
    if len(digits) < 7 or not re.fullmatch(r"[01][0-9]{7}", digits := digits.zfill(8)):
        return None
    body, place = digits[1:6], digits[6]
    if place < "3":
        full = body[:2] + place + "0000" + body[2:]
    elif place < "5":
        full = body[: int(place)] + "00000" + body[int(place) :]
    else:
        full = body + "0000" + place
    return gtin(digits[0] + full + digits[7])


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


def only(read: Callable[[str], str | None]) -> Parser:
    """The parser of values that have one reading."""
    return lambda value: (found,) if (found := read(value)) else ()


def parser_for(column: str) -> Parser | None:
    """What reads the column of this name, if it holds identifiers."""
    words = {word.rstrip("0123456789s") for word in name_words(column.replace("IMDb", "imdb"))}
    if words & {"isbn"}:
        return only(isbn)
    if words & {"gtin", "ean", "upc", "barcode"} or {"bar", "code"} <= words:
        return barcode
    about_imdb = words & {"imdb", "imdbid", "tconst"}
    is_id = about_imdb and words - about_imdb <= {"id", "url", "link", "code"}
    return only(imdb) if is_id else None


def _check_digit(digits: str) -> str:
    """Of a GTIN-14's first 13."""
    return str(-(3 * sum(map(int, digits[::2])) + sum(map(int, digits[1::2]))) % 10)
