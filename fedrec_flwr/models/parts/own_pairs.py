"""The item lies beside the user's rarer items in the site's own rows, which stay there."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np
from scipy import sparse

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.base import Census
from fedrec_flwr.models.graph.pairs import length_weights
from fedrec_flwr.models.parts.base import Block, Part, Prior, Scores, row_maxima
from fedrec_flwr.models.parts.hops import hop_product, source_scale, target_scale
from fedrec_flwr.storage import Arrays

_RARE = 50  # users; a site's own pairs add nothing to those of a commoner item


class OwnPairs(Part):
    """It gives no reasons: they would be another customer's basket."""

    option, of_site = "own", True

    @classmethod
    def applies(cls, config: RunConfig, census: Census) -> bool:
        return config.min_shared_users > 1  # without a floor, the graph has all pairs

    def signals(self) -> dict[str, Prior]:
        return {"own-pairs": Prior(0.3, 0.2, 0.2, 0.2)}

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        if users.own and "neighbours" in users.best:
            hop = own_hop(users.history, users.own)
            best = np.maximum(users.best["neighbours"], row_maxima(hop))
            yield "own-pairs", self.graph.softened_hop(hop, best)


def own_rows(users: Histories, counts: np.ndarray) -> Arrays:
    """A site's rows, both ways round, for a hop item -> its own users -> item. They stay there."""
    liked = users.liked
    counts = np.pad(counts, (0, liked.items - len(counts)))
    rare = liked.keep(counts[liked.item] < _RARE)
    holders = rare.matrix(source_scale(counts[rare.item])).T.tocsr()
    weights = length_weights(liked.sizes)[liked.user] * target_scale(counts[liked.item])
    matrices = {"holders": holders, "rows": liked.matrix(weights)}
    return {
        f"{name}-{part}": getattr(matrix, part)
        for name, matrix in matrices.items()
        for part in ("data", "indices", "indptr")
    }


def own_hop(history: sparse.csr_array, own: Arrays) -> Scores:
    """Users x catalogue, on the scale of the opened pairs' hop."""
    items, users = history.shape[1], len(own["rows-indptr"]) - 1
    holders, rows = (
        sparse.csr_array(
            tuple(own[f"{name}-{part}"] for part in ("data", "indices", "indptr")), shape
        )
        for name, shape in (("holders", (items, users)), ("rows", (users, items)))
    )
    others = history @ holders
    if "clients" in own:  # the rows are several clients', and each user reaches only their own's
        asking = np.repeat(own["asking"], np.diff(others.indptr))
        others.data *= own["clients"][others.indices] == asking
        others.eliminate_zeros()
    return hop_product(others, rows)
