"""Listings in groups, each of which is one item, and what speaks against joining two groups."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

from fedrec_flwr.catalogue.identifiers import GTIN, IMDB
from fedrec_flwr.catalogue.members import Listing


class Group(list[Listing]):
    """The listings of one item. It is equal to itself alone."""

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__


class Objection(StrEnum):
    """Why two groups may not be one item. The first two leave no doubt."""

    DECIDED = "decided in the review"
    DISTINCT = "one member lists both, or the years or IMDb ids are far apart"
    YEARS = "the years differ by one"
    IDENTIFIERS = "the identifiers differ"
    MAKERS = "the authors, artists or brands differ"


class Grouping:
    """At first each listing is an item of its own."""

    def __init__(self, listings: Iterable[Listing]) -> None:
        self.group_of = {listing: Group([listing]) for listing in listings}
        self._apart: defaultdict[Listing, list[Listing]] = defaultdict(list)

    def groups(self) -> list[Group]:
        """In the order of their first listings."""
        return list(dict.fromkeys(self.group_of.values()))

    def join(self, one: Listing, other: Listing) -> bool:
        """Make their groups one; False if they were."""
        small, large = sorted((self.group_of[one], self.group_of[other]), key=len)
        if small is large:
            return False
        large += small
        self.group_of |= dict.fromkeys(small, large)
        return True

    def keep_apart(self, one: Listing, other: Listing) -> None:
        """Note a person's decision."""
        self._apart[one].append(other)
        self._apart[other].append(one)

    def kept_apart(self, one: Group, other: Group) -> bool:
        """Whether a person has said that a listing of each are not the same."""
        return bool(self._apart) and any(
            self.group_of[rival] is other
            for listing in one
            for rival in self._apart.get(listing, ())
        )

    def objection(self, one: Group, other: Group) -> Objection | None:
        """The strongest, if there is any."""
        if self.kept_apart(one, other):
            return Objection.DECIDED
        if any(a.member == b.member for a in one for b in other):
            return Objection.DISTINCT
        gaps = (abs(a.year - b.year) for a in one if a.year for b in other if b.year)
        gap = min(gaps, default=0)
        ours, theirs = ({i for listing in g for i in listing.identifiers} for g in (one, other))
        differing = [kind for kind in (IMDB, GTIN) if ours and _differ(ours, theirs, kind)]
        if gap > 1 or IMDB in differing:
            return Objection.DISTINCT
        if gap or differing:
            return Objection.YEARS if gap else Objection.IDENTIFIERS
        shared = [a.maker & b.maker for a in one if a.maker for b in other if b.maker]
        return Objection.MAKERS if shared and not any(shared) else None


def _differ(ours: set[str], theirs: set[str], kind: str) -> bool:
    one, other = ({i for i in found if i.startswith(kind)} for found in (ours, theirs))
    return bool(one and other) and one.isdisjoint(other)
