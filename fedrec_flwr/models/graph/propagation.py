"""Graph convolution over all clients' users.

With R the users x items matrix and S = Du^-b R (Di + s)^-a, the step item -> user -> item is
S'(S V): a sum over users, and so over clients. Repeating it with an orthonormal V gives the whole
graph's leading eigenvectors, however the users are partitioned.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.evaluation.totals import validation_layout, validation_means, validation_totals
from fedrec_flwr.models.base import Question, Sums
from fedrec_flwr.models.cold import ridge, with_intercept
from fedrec_flwr.models.graph.low_rank import Filter, gather
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays

_USER_POWER = 0.42
_SMOOTHING = 20  # keeps the rarest items from dominating
_NEWCOMER_PENALTY = 100.0
_DECAYS = (0.0, 0.1, 0.4, 1.5)


def default_dimensions(items: int) -> int:
    """A large catalogue has many small neighbourhoods, and each needs a direction."""
    return int(np.clip(items // 3200 * 64, 128, 1024))


def random_basis(items: int, dimensions: int, seed: int) -> np.ndarray:
    """Columns of unit length, nearly orthogonal."""
    shape = items, min(dimensions, items)
    signs = np.random.default_rng(seed).integers(0, 2, shape, np.int8)
    return (2 * signs - 1).astype(np.float32) * np.float32(items**-0.5)


def orthonormalise(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Left singular vectors and singular values, through the Gram matrix: far quicker than QR."""
    exact = vectors.astype(np.float64) if vectors.size < 2**22 else vectors
    squares, rotation = np.linalg.eigh((exact.T @ exact).astype(np.float64))
    floor = max(squares[-1] * 10 * np.finfo(exact.dtype).eps, 1e-30)
    values = np.sqrt(np.maximum(squares[::-1], floor))
    basis = exact @ (rotation[:, ::-1] / values).astype(exact.dtype)
    return basis.astype(np.float32, copy=False), values.astype(np.float32)


def propagate(
    sums: Sums,
    items: np.ndarray,
    counts: np.ndarray,
    basis: np.ndarray,
    steps: int,
    *,
    whole: bool,
    users: int,
    features: int,
) -> Arrays:
    """The graph after some exchanges. The last also sums what predicts a user from attributes."""
    counts = counts[items]
    # Where directions are few for so many items, popular ones must not take them all.
    power = float(np.interp(len(items), (5_000, 20_000), (0.42, 0.5)))
    scale = ((counts + _SMOOTHING) ** -power).astype(np.float32)
    for step in range(steps):
        sent = basis * scale[:, None]
        # Each of an item's users adds at most the column's length: Cauchy-Schwarz, as b > 1/4.
        longest = float(np.sqrt(np.einsum("ij,ij->j", sent, sent).max()))
        bound = float(counts.max()) * longest
        expects = {"spread": Expected(sent.shape, bound + 1e-6)}
        if step == steps - 1:
            most = float(np.linalg.norm(counts)) * longest + 1e-6
            expects |= {
                "gram": Expected((features + 1, features + 1), users),
                "moments": Expected((features + 1, sent.shape[1]), most),
            }
        question = Question(
            "propagation", expects, {"items": items, "vectors": sent}, {"whole": whole}
        )
        total = sums.ask(question)
        total["spread"] *= scale[:, None]
        before, (basis, values) = basis, orthonormalise(total["spread"])
    # Per liked item, and turned from the basis that was sent into the new one.
    newcomers = ridge(total["gram"], total["moments"], _NEWCOMER_PENALTY) @ before.T @ basis
    newcomers *= total["gram"][0, 0] / counts.sum()
    return {
        "items": items,
        "scale": scale,
        "basis": basis,
        "values": values,
        "newcomers": newcomers,
    }


def spread(question: Question, data: ClientData) -> Arrays:
    """A client's answer to `propagate`."""
    rows = data.whole if question.params["whole"] else data.fit
    users = rows.liked.on(question.arrays["items"])
    matrix = users.matrix()
    gathered = matrix @ question.arrays["vectors"]
    answer = {}
    if "gram" in question.expects:
        design = with_intercept(users.features) * (users.sizes > 0)[:, None]
        answer = {"gram": design.T @ design, "moments": design.T @ gathered}
    gathered *= np.maximum(users.sizes, 1).astype(np.float32)[:, None] ** (-2 * _USER_POWER)
    return answer | {"spread": matrix.T @ gathered}


def tune(sums: Sums, graph: Arrays, ordered: bool) -> np.ndarray:
    """The filter that ranks the validation rows best: first its cutoff, then all three together."""
    width = len(graph["values"])

    def best_of(filters: list[Filter]) -> Filter:
        expects = {"ranking": validation_layout(len(filters))}
        question = Question("tuning", expects, graph, {"filters": filters})
        return filters[int(validation_means(sums.ask(question)["ranking"]).argmax())]

    cutoffs = [width * part for part in (1 / 6, 1 / 2, 1, 1 / 16, 1 / 48)] + [0.5]
    first = best_of([Filter(cutoff, decay=0.4 * ordered) for cutoff in cutoffs])
    nearby = [first._replace(cutoff=first.cutoff * factor) for factor in (1, 0.65, 1.5)]
    others = [first._replace(restore=restore) for restore in (0.6, 1.3)]
    if ordered:
        others += [near._replace(decay=d) for near in nearby for d in _DECAYS if d != first.decay]
    return np.array(best_of(nearby + others), np.float32)


def try_filters(question: Question, data: ClientData) -> Arrays:
    """A client's answer to `tune`."""
    graph, rows = question.arrays, data.validation
    filters = [Filter(*values) for values in question.params["filters"]]

    def scores(users: Histories) -> Iterator[np.ndarray]:
        liked, gathered = users.liked, {}
        for candidate in filters:
            if candidate.decay not in gathered:
                gathered[candidate.decay] = gather(liked, graph, candidate.row_weights(liked))
            result = (gathered[candidate.decay] * candidate.gain(graph["values"])) @ graph[
                "basis"
            ].T
            result *= graph["scale"] ** -candidate.restore
            yield result

    narrowed = HeldOut(rows.known.on(graph["items"]), rows.hidden.on(graph["items"]))
    return {"ranking": validation_totals(scores, len(filters), narrowed)}


ANSWERS = {"propagation": spread, "tuning": try_filters}
