"""Pairs of titles that are nearly the same, found without comparing all pairs.

Sorted by a key, titles that differ late in it stand side by side; reversed, those that differ
early. So each title is compared with a fixed number of others, and time grows with n log n.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from rapidfuzz import fuzz, process

from fedrec_flwr.catalogue.members import Listing
from fedrec_flwr.catalogue.titles import words_of

_NEIGHBOURS = 4
_LEAST_LIKENESS = 88  # of 100: one slip in a title of eight or nine letters
_SPELLINGS: tuple[Callable[[Listing], str], ...] = (
    lambda listing: listing.keys.loose_letters,
    lambda listing: listing.keys.loose_letters[::-1],
    lambda listing: "".join(sorted(words_of(listing.title))),  # for words in another order
)


def lookalikes(listings: Sequence[Listing]) -> Iterator[tuple[float, Listing, Listing]]:
    """Each pair with its likeness, maybe more than once. Other numbers mean a sequel or a size."""
    for spelling in _SPELLINGS:
        unsorted = list(map(spelling, listings))
        order = sorted(range(len(listings)), key=unsorted.__getitem__)
        texts = [unsorted[place] for place in order]
        for step in range(1, min(_NEIGHBOURS + 1, len(texts))):
            likeness = process.cpdist(
                texts[:-step], texts[step:], scorer=fuzz.ratio, score_cutoff=_LEAST_LIKENESS
            )
            for at in np.flatnonzero(likeness).tolist():
                one, other = listings[order[at]], listings[order[at + step]]
                if one.member != other.member and _numbers(one) == _numbers(other):
                    yield float(likeness[at]), one, other


def _numbers(listing: Listing) -> list[str]:
    return sorted(re.findall(r"(?:minus)?\d+", listing.keys.loose_letters))
