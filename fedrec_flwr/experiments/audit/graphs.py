"""The item graph as each observer has it, on the scale of the summed length weights."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fedrec_flwr.experiments.audit.recording import MEMBER_CLIENTS, Recording
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.models.parts import hops
from fedrec_flwr.privacy.floor.entries import Opened
from fedrec_flwr.storage import Arrays, unprefixed

_ROUNDING = 1 / 16  # the largest relative error of a coarse value


@dataclass(frozen=True)
class Graph:
    """The sums over the users whom the observer does not know."""

    items: np.ndarray  # in the catalogue
    users: int
    counts: np.ndarray  # each item's users
    pairs: sparse.csr_array  # symmetric; only the server has the diagonal
    steps: sparse.csr_array | None  # from each item to those that follow it
    floor: int
    opened: sparse.csr_array  # above 0 where `pairs` is known, though it may be 0
    own_users: sparse.csr_array | None = None  # of each pair: they count toward the floor
    added: sparse.csr_array | None = None  # the validation rows' pairs, where they come apart
    shortest: int = 1  # no history weighs more than one of this length


def of_server(recording: Recording, users: int) -> Graph:
    """Exact."""
    request, opened = recording.requests["pairs"], recording.opened
    items = request.question.arrays["items"]
    counts = recording.by_period("0/counts").sum(axis=0)[items]
    fit, added = (symmetric(opened[name], len(items)) for name in ("0/pairs", "1/pairs"))
    steps = (
        pairs.step_matrix([opened["0/steps"]], len(items), None) if "0/steps" in opened else None
    )
    floor = request.setting.config.min_shared_users
    return Graph(items, users, counts, fit, steps, floor, fit, added=added)


def of_model(arrays: Arrays, users: int, floor: int) -> Graph:
    """Each item's strongest neighbours, with the scaling undone."""
    graph = unprefixed("graph", arrays)
    items = graph["items"]
    counts = graph["counts"][items]

    def unscaled(name: str) -> sparse.csr_array:
        hop = hops.hop_table(unprefixed(name, graph))
        source, target = hops.source_scale(counts), hops.target_scale(counts)
        return sparse.csr_array(
            sparse.diags_array(1 / source) @ hop @ sparse.diags_array(1 / target)
        )

    matrix, steps = unscaled("neighbours"), None
    matrix = matrix.maximum(matrix.T)
    if "forward/starts" in graph:
        steps = unscaled("forward").maximum(unscaled("backward").T)
    return Graph(items, users, counts, matrix, steps, floor, matrix)


def of_member(recording: Recording, users: int) -> Graph:
    """The graph that clients get to validate with, less the member's own entries."""
    request, entries = recording.requests["blend"], recording.member_entries
    whole = of_model(request.question.arrays, users, request.setting.config.min_shared_users)
    size, own = len(whole.items), entries["pairs"]
    rows, steps = recording.rows(range(MEMBER_CLIENTS)).fit.liked.on(whole.items), whole.steps
    if steps is not None:
        own_steps = Opened(entries["steps"].keys, entries["steps"].values)
        steps = _less(steps, pairs.step_matrix([own_steps], size, None))
    return replace(
        whole,
        counts=(whole.counts - rows.per_item()).clip(min=0),
        pairs=_less(whole.pairs, symmetric(Opened(own.keys, own.values), size)),
        steps=steps,
        own_users=symmetric(Opened(own.keys, own.users[None]), size),
    )


def symmetric(table: Opened, size: int) -> sparse.csr_array:
    """A table of pairs as a matrix."""
    return sparse.csr_array(pairs.pair_matrix([table], size, steps=None))


def _less(total: sparse.csr_array, own: sparse.csr_array) -> sparse.csr_array:
    rest = total - own
    return sparse.csr_array(rest.multiply(rest > _ROUNDING * total))
