"""Ids that two programs spell in two ways: `17850` and `17850.0`, or an address in another case."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import islice
from typing import Literal

EMAIL = r"^[^@\s]+@[^@\s]+\.[^@\s]+$"
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?")  # 007 is a code

Ending = Literal["", ".0"] | None


def number_ending(ids: Collection[str]) -> Ending:
    """What all the numbers among these ids end in; `None` if they differ, or there are none."""
    endings = {found[1] for found in map(_NUMBER.fullmatch, ids) if found}
    return "" if endings == {None} else ".0" if endings == {".0"} else None


def other_spelling(text: str) -> str | None:
    """A whole number with `.0` if it has none, and without if it has."""
    if not (found := _NUMBER.fullmatch(text)) or found[1] not in (None, ".0"):
        return None
    return text.removesuffix(".0") if found[1] else text + ".0"


def spelled_like(ids: list[str], others: Collection[str]) -> list[str]:
    """The ids of one column as another spells them, if each spells all its numbers one way."""
    # A sample spares the usual case a pass over millions of ids.
    ours = number_ending(ids[:100])
    if ours is not None and ours == number_ending([*islice(others, 100)]):
        return ids
    if {number_ending(ids), number_ending(others)} != {"", ".0"}:
        return ids
    return [other_spelling(text) or text for text in ids]


class Spellings:
    """Finds what else one of a column's ids may be called."""

    def __init__(self, ids: Collection[str]) -> None:
        self._ids = ids

    def find(self, text: str, place_of: Callable[[str], int]) -> int:
        """The place of an id as it is given, or else as the column has it; -1 if it is unknown."""
        if (place := place_of(text)) >= 0:
            return place
        if "@" in text and re.match(EMAIL, text):
            return place_of(text.lower())
        other = other_spelling(text)
        return place if other and (place := place_of(other)) >= 0 and self._uniform else -1

    @cached_property
    def _uniform(self) -> bool:
        return number_ending(self._ids) is not None
