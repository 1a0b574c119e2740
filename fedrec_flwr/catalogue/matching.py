"""Which listings are one item: by decision, by code or identifier, then by title and year."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

from fedrec_flwr.catalogue.grouping import Group, Grouping, Objection
from fedrec_flwr.catalogue.lookalikes import lookalikes
from fedrec_flwr.catalogue.members import Listing
from fedrec_flwr.catalogue.review import Doubt, Review
from fedrec_flwr.data.spellings import number_ending, other_spelling

_MOST_NAMESAKES = 8  # for each member; a commoner title, such as "T-shirt", tells nothing
_MOST_DOUBTS = 3  # about one item, against each other member

Key = Callable[[Listing], Hashable]


@dataclass(frozen=True)
class Matches:
    """`joins` counts how many listings each kind of evidence added to an item."""

    items: list[Group]
    doubts: list[Doubt]
    joins: Counter[str]


def match(listings: Sequence[Listing], review: Review, shared_codes: bool = False) -> Matches:
    """Whatever is doubtful stays apart. With `shared_codes`, titles join and part nothing."""
    matcher = _Matcher(listings)
    matcher.follow(review)
    if shared_codes:
        plain = _plain_codes(listings)
        matcher.join_by("code", lambda listing: [plain[listing]])
    matcher.join_by("identifier", lambda listing: listing.identifiers)
    if shared_codes:
        return Matches(matcher.grouping.groups(), [], matcher.joins)
    matcher.join_by_title(_code_and_title, "code and title")
    matcher.join_by_title_and_year(lambda listing: listing.keys.letters)
    matcher.join_by_title_and_year(lambda listing: listing.keys.loose_letters)
    matcher.join_by_title_and_year(lambda listing: listing.keys.loose_unordered)
    matcher.join_by_title_and_year(lambda listing: listing.keys.main, remarks_differ=True)
    matcher.join_by_title(lambda listing: listing.keys.letters)
    matcher.join_by_title(lambda listing: listing.keys.unordered)
    return Matches(matcher.grouping.groups(), matcher.doubts(), matcher.joins)


class _Matcher:
    def __init__(self, listings: Sequence[Listing]) -> None:
        self._listings, self.grouping = listings, Grouping(listings)
        self._most_namesakes = _MOST_NAMESAKES * len({listing.member for listing in listings})
        self._held_back: list[tuple[Listing, Listing]] = []
        self.joins: Counter[str] = Counter()

    def follow(self, review: Review) -> None:
        decisions, group_of = list(review.decisions(self._listings)), self.grouping.group_of
        for decision, one, other in decisions:
            if decision.same:
                self.joins["decision"] += self.grouping.join(one, other)
        for decision, one, other in decisions:
            if not decision.same:
                if group_of[one] is group_of[other]:
                    raise review.contradiction(decision)
                self.grouping.keep_apart(one, other)

    def join_by(self, evidence: str, keys: Callable[[Listing], Sequence[str]]) -> None:
        holders, group_of = defaultdict(list), self.grouping.group_of
        for listing in self._listings:
            for key in keys(listing):
                holders[key].append(listing)
        for listings in holders.values():
            for one, other in itertools.combinations(listings, 2):
                if not self.grouping.kept_apart(group_of[one], group_of[other]):
                    self.joins[evidence] += self.grouping.join(one, other)

    def join_by_title_and_year(self, title: Key, remarks_differ: bool = False) -> None:
        """Namesakes that nothing speaks against are joined, even if others among them are not."""

        def key(listing: Listing) -> Hashable:
            if listing.year and title(listing):
                return title(listing), listing.year
            return None

        for namesakes in self._namesakes(key):
            contested = self._contested(namesakes)
            remarked = {one for one in namesakes if one.keys.main != one.keys.loose_unordered}
            if remarks_differ and len(remarked) > 1:  # "Mug" may be "Mug (red)" or "Mug (blue)"
                contested = set(namesakes)
            self._join([one for one in namesakes if one not in contested], "title and year")
            if contested:
                self._held_back += itertools.combinations(namesakes, 2)

    def join_by_title(self, title: Key, evidence: str = "title alone") -> None:
        """With no year to go by, any sign that the title has two bearers stops all of them."""
        for namesakes in self._namesakes(title):
            if self._contested(namesakes):
                self._held_back += itertools.combinations(namesakes, 2)
            else:
                self._join(namesakes, evidence)

    def doubts(self) -> list[Doubt]:
        """The likeliest first, and none that the evidence or a decision already answers."""
        for namesakes in self._namesakes(lambda listing: listing.keys.main):
            self._held_back += itertools.combinations(namesakes, 2)
        titled = [max(group, key=_title_length) for group in self.grouping.groups()]
        alike = sorted(lookalikes([one for one in titled if one.keys.loose_letters]), key=_least)
        pairs = itertools.chain(
            ((one, other, "the title may have several bearers") for one, other in self._held_back),
            ((one, other, "the titles are alike") for _, one, other in alike),
        )
        doubts: dict[frozenset[Group], Doubt] = {}
        raised: Counter[tuple[Group, str]] = Counter()
        for one, other, reason in pairs:
            groups = self.grouping.group_of[one], self.grouping.group_of[other]
            sides = (groups[0], other.member), (groups[1], one.member)
            if frozenset(groups) in doubts or any(raised[side] == _MOST_DOUBTS for side in sides):
                continue
            objection = self.grouping.objection(*groups)
            if objection not in (Objection.DECIDED, Objection.DISTINCT):
                doubts[frozenset(groups)] = Doubt(one, other, objection or reason)
                raised.update(sides)
        return list(doubts.values())

    def _namesakes(self, key: Key) -> Iterator[list[Listing]]:
        """For each key that several groups have, one listing of each."""
        bearers = defaultdict(list)
        for listing in self._listings:
            if found := key(listing):
                bearers[found].append(listing)
        for listings in bearers.values():
            if len(listings) > 1:
                one_each = {self.grouping.group_of[listing]: listing for listing in listings}
                if 1 < len(one_each) <= self._most_namesakes:
                    yield list(one_each.values())

    def _contested(self, namesakes: list[Listing]) -> set[Listing]:
        group_of, contested = self.grouping.group_of, set()
        for one, other in itertools.combinations(namesakes, 2):
            if self.grouping.objection(group_of[one], group_of[other]):
                contested |= {one, other}
        return contested

    def _join(self, listings: list[Listing], evidence: str) -> None:
        for one, other in itertools.pairwise(listings):
            self.joins[evidence] += self.grouping.join(one, other)


def _plain_codes(listings: Sequence[Listing]) -> dict[Listing, str]:
    """Without the `.0` of a member whose export ends every number so."""
    codes = defaultdict(list)
    for listing in listings:
        codes[listing.member].append(listing.code)
    floats = {member for member, own in codes.items() if number_ending(own) == ".0"}
    return {
        one: (other_spelling(one.code) or one.code) if one.member in floats else one.code
        for one in listings
    }


def _code_and_title(listing: Listing) -> Hashable:
    return (listing.code, listing.keys.letters) if listing.keys.letters else None


def _title_length(listing: Listing) -> int:
    return len(listing.title)


def _least(pair: tuple[float, Listing, Listing]) -> float:
    return -pair[0]
