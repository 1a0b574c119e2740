"""Comparing and showing text that came from other people's files."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache

# How databases, R and spreadsheets spell "no value". Ids never go through this list.
MISSING = frozenset({"", "na", "n/a", "#n/a", "nan", "nat", "null", "\\n", "-", "?"})

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_HARMLESS_ID = re.compile(r"[\w.@+\-']*")


@lru_cache(maxsize=4096)  # the search for a header tries each cell for each role
def name_key(name: str) -> str:
    """Reduce a column name so that `Customer ID`, `customerId` and `customer_id` are equal."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFC", name).casefold())


def name_words(name: str) -> list[str]:
    """Split `releaseYear` or `Release year` into lower-case words."""
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def printable(text: str) -> str:
    """Spell out control characters, which would otherwise drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def quoted(text: str) -> str:
    """Show one cell in a message."""
    return f"'{printable(text[:60])}{'...' if len(text) > 60 else ''}'"


def listed(values: Iterable[str], most: int = 30) -> str:
    """Show several names or values in a message."""
    shown = [printable(value[:60]) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def escape_formula(text: str) -> str:
    """Keep a CSV cell such as `=1+1` from running in a spreadsheet."""
    return "'" + text if _FORMULA.match(text) else text


def escape_id(text: str) -> str:
    """Likewise, but an id such as -5, +4479 or @ada can call nothing, and stays as typed."""
    return text if _HARMLESS_ID.fullmatch(text) else escape_formula(text)


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return text.removeprefix("'") if _FORMULA.match(text) else text
