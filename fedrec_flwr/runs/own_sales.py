"""Scores from a site's own sales, for items that the shared model has not learned."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories, starts_of

_COMPANIONS = 10


@dataclass(frozen=True)
class OwnSales:
    """Such an item scores as the items that its buyers also have, less or more for its sales.

    Only pairs that reach the floor count, so a list shows no single customer's basket.
    """

    items: np.ndarray
    companions: sparse.csr_array  # those items x catalogue; each row sums to 1
    offsets: np.ndarray

    @classmethod
    def of(
        cls, users: Histories, unlearned: np.ndarray, floor: int, rates: np.ndarray | None = None
    ) -> OwnSales:
        """`unlearned` is a mask of the catalogue.

        Given each item's recent `rates`, one without companions scores as those that sell as well.
        """
        liked = users.liked
        counts, learned = liked.per_item(), liked.keep(~unlearned[liked.item]).matrix()
        items = np.flatnonzero(
            unlearned & (counts >= floor) & (True if rates is None else rates > 0)
        )
        shared = sparse.csr_array(liked.matrix()[:, items].T @ learned)
        shared.data = np.where(shared.data >= floor, shared.data / counts[shared.indices] ** 0.5, 0)
        for row in np.split(shared.data, shared.indptr[1:-1]):
            row[np.argsort(-row, kind="stable")[_COMPANIONS:]] = 0
        shared.eliminate_zeros()
        sales = np.log(counts.clip(min=1)) if rates is None else np.log1p(rates)
        if rates is not None:
            shared += _peers(sales, unlearned, items, shared.sum(axis=1) == 0)
        kept = np.flatnonzero(totals := shared.sum(axis=1))
        companions = sparse.csr_array(sparse.diags_array(1 / totals[kept]) @ shared[kept])
        return cls(items[kept], companions, sales[items[kept]] - companions @ sales)

    def apply(self, scores: np.ndarray) -> None:
        """Raise their scores in users x catalogue, before anything is ruled out."""
        borrowed = (self.companions @ scores.T).T + self.offsets
        scores[:, self.items] = np.fmax(scores[:, self.items], borrowed)


def _peers(
    sales: np.ndarray, unlearned: np.ndarray, items: np.ndarray, wanted: np.ndarray
) -> sparse.csr_array:
    """Items x catalogue: in the `wanted` rows, ones at the learned items of the nearest sales."""
    learned = np.flatnonzero(~unlearned)
    learned, width = (
        learned[np.argsort(sales[learned], kind="stable")],
        min(_COMPANIONS, len(learned)),
    )
    first = np.searchsorted(sales[learned], sales[items[wanted]]) - width // 2
    columns = learned[first.clip(0, len(learned) - width)[:, None] + np.arange(width)].ravel()
    parts = np.ones(len(columns), np.float32), columns, starts_of(wanted * width)
    return sparse.csr_array(parts, shape=(len(items), len(sales)))
