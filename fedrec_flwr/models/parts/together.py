"""The item is often in one order with a basket's items.

An entry is one order's part in one pair. A user counts once for a pair in a batch, however many of
their orders have it, so a weekly basket neither reaches the floor alone nor stands out in a sum.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property, partial

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.orders import LARGEST
from fedrec_flwr.models.base import Census
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores
from fedrec_flwr.models.parts.hops import Hop, strongest
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.coarse import power_of_two
from fedrec_flwr.privacy.floor.entries import Entries, Table, added
from fedrec_flwr.privacy.log.keys import KeySpace
from fedrec_flwr.privacy.log.offer import Form, Moves, Offer
from fedrec_flwr.storage import Arrays, prefixed

TOGETHER = "together"
_DOUBLING_AGES = np.array([30, 90]) * DAY  # below each, an order weighs twice as much
_SMALL_WEIGHT, _HEAVIEST, _WEIGHT_BITS = 4, 16, 5
_BUYER_BITS = 23
_PAIRS_AT_ONCE = 2**22  # and so fewer buyers than those bits hold
_NEIGHBOURS = 256
_DOUBT = 30  # users, added to each item's, so that a rare one is nobody's neighbour by chance
_NO_ENTRIES = Entries(np.zeros(0, int), np.zeros(0, int), np.zeros((1, 0), int))


class Together(Part):
    """Only where rows say which order they are in, and only for a request with a basket."""

    option = "neighbours"

    @classmethod
    def applies(cls, config: RunConfig, census: Census) -> bool:
        return False  # the blend is fitted on users' later rows; see `baskets`

    @classmethod
    def tables(cls, sizes: TableSizes) -> dict[str, Table]:
        if not sizes.census.orders:
            return {}
        most = (sizes.census.users + sizes.config.clients) * _HEAVIEST
        return {TOGETHER: Table(sizes.question.stairs.keys, (most,), sizes.co_occurrences["pairs"])}

    @classmethod
    def forms(cls, question: GraphQuestion) -> dict[str, Form]:
        of_orders = partial(order_entries, question)

        def of_users(offer: Offer, moves: Moves) -> Entries:
            return of_orders(offer.orders(), moves) if offer.orders else _NO_ENTRIES

        space = KeySpace("pairs", question.names, question.names, question.stairs.widths)
        return {TOGETHER: Form(of_users, space, (_HEAVIEST,), of_guests=of_orders)}

    @classmethod
    def arrays(cls, sums: GraphSums) -> Arrays:
        if not sums.census.orders:
            return {}
        tables, question = sums.of_pairs(TOGETHER), sums.question
        if not any(len(table.keys) for table in tables):
            return {}
        matrix = pairs.pair_matrix(tables, len(question.items), sums.rounding, question.reach)
        # An item's users do not tell how often it is in orders now. Its pairs do.
        totals = (matrix @ np.ones((len(question.items), 1), np.float32))[:, 0]
        counts = totals * (sums.own_counts.sum() / max(totals.sum(), 1)) + _DOUBT
        return prefixed(TOGETHER, strongest(matrix, counts, _NEIGHBOURS))

    def signals(self) -> dict[str, Prior]:
        return {TOGETHER: Prior()} if f"{TOGETHER}/starts" in self.graph.arrays else {}

    @cached_property
    def _hop(self) -> Hop:
        return Hop(self.graph, TOGETHER)

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        yield TOGETHER, self._hop.scores(users.known, users.weights)[0]

    def falls(self, signal: str, users: Block, targets: np.ndarray, scores: Scores) -> np.ndarray:
        return self._hop.falls(users, targets, self.graph.row_weights, scores)


def order_entries(question: GraphQuestion, orders: Offer, moves: Moves) -> Entries:
    """The pairs within these orders that wait. A pair arrives with the later of its lines."""
    assert orders.buyer is not None
    lines, batch, stairs = orders.rows, orders.batch, question.stairs
    weights = order_weights(lines, question.end)
    offered = (batch.since <= orders.liked_in) & (orders.liked_in <= batch.number)
    wanted = (lines.per_user(offered) > 0) & (lines.sizes <= LARGEST)
    kept = wanted[lines.user] & np.isin(lines.item, question.items)
    lines, arrival = lines.keep(kept).on(question.items), orders.liked_in[kept]

    parts = [_NO_ENTRIES]
    for rows, own_buyer in _by_buyers(lines, orders.buyer):
        later = lines.age[rows].astype(np.int32)
        first = np.repeat(rows, later)
        second = first + np.arange(1, len(first) + 1) - np.repeat(starts_of(later)[:-1], later)
        ends = lines.item[first], lines.item[second]
        high, low = np.maximum(*ends), np.minimum(*ends)
        arrived = np.maximum(arrival[first], arrival[second])
        at = (low < stairs.widths[high]) & (batch.since <= arrived) & (arrived <= batch.number)
        keys = (stairs.starts[high] + low)[at]
        whose = np.repeat(own_buyer << _WEIGHT_BITS | weights[lines.user[rows]], later)[at]
        packed = keys << _BUYER_BITS + _WEIGHT_BITS | whose
        parts.append(_once_a_buyer(packed[moves.wait(keys, arrived[at])]))
    return added(parts).narrowed()


def order_weights(orders: Histories, end: int | None) -> np.ndarray:
    """Small and recent ones weigh more. Without dates, all are recent."""
    weights = power_of_two(LARGEST / orders.sizes.clip(min=1), _SMALL_WEIGHT)
    if end is None or orders.time is None:
        return weights << len(_DOUBLING_AGES)
    return weights << (end - orders.time[orders.starts[:-1], None] < _DOUBLING_AGES).sum(axis=1)


def _by_buyers(lines: Histories, buyer: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The lines that another follows, for some whole buyers at a time, who are numbered anew."""
    rows = np.flatnonzero(lines.age)
    owner = np.cumsum(np.diff(buyer[lines.user[rows]], prepend=-1) != 0) - 1
    group = np.cumsum(np.bincount(owner, lines.age[rows])) // _PAIRS_AT_ONCE
    for some in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(group[owner])) + 1):
        if len(some):
            yield rows[some], owner[some] - owner[some[0]]


def _once_a_buyer(packed: np.ndarray) -> Entries:
    """From key, buyer and weight in one number. Of a buyer's orders, the heaviest counts."""
    packed.sort()
    packed = packed[np.diff(packed >> _WEIGHT_BITS, append=-1) != 0]
    keys = packed >> _BUYER_BITS + _WEIGHT_BITS
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    sums = np.add.reduceat(packed & (1 << _WEIGHT_BITS) - 1, starts)
    return Entries(keys[starts], np.diff(starts, append=len(keys)), sums[None])
