"""Example lists for a report. A run folder may be handed over, so their users are made up."""

from __future__ import annotations

import logging
from typing import Any

import numpy as np

from fedrec_flwr.data.assortment import Assortment
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.public import Catalogue, Public
from fedrec_flwr.evaluation.pool import shared_pool
from fedrec_flwr.evaluation.ranking import rule_out, top_k
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.runs.newcomers import newcomers

_PLACES = (0, 9, 39)  # in the list of a user without rows: each gives one example its liked item
_LENGTH = 5


def example_lists(shared: Scorer, public: Public, shown: Catalogue) -> list[dict[str, Any]]:
    """For a few new users who each liked one item, from the shared model alone.

    A site's hold what it has in stock, under the titles or codes that `shown` gives them.
    """
    try:
        return _example_lists(shared, public, shown)
    except Exception:  # a plug-in that cannot score a new user still gets its run
        logging.getLogger("fedrec").warning("The report has no example lists.", exc_info=True)
        return []


def simulated_examples(shared: Scorer, dataset: Dataset) -> list[dict[str, Any]]:
    """Where the members sell different items, each example is one member's, and names it."""
    members = [(site.name, site.assortment) for site in dataset.sites if site.assortment]
    if not members:
        return example_lists(shared, dataset.public, dataset.public.catalogue)
    examples = []
    for number, (name, assortment) in enumerate(members[: len(_PLACES)]):
        if own := example_lists(shared, dataset.public, assortment):
            examples.append(own[number % len(own)] | {"member": name})
    return examples


def _example_lists(shared: Scorer, public: Public, shown: Catalogue) -> list[dict[str, Any]]:
    pool = shared_pool([shared.leading_items], len(shown))
    items = np.arange(len(shown)) if pool is None else pool
    score = shared.scores if pool is None else shared.among(pool)
    sold = shown.in_stock[items] if isinstance(shown, Assortment) else None

    def listed(liked: list[np.ndarray], k: int) -> list[np.ndarray]:
        users = newcomers(public, liked)
        places, scores = top_k(rule_out(score(users, {}), users.on(items), sold), k)
        return [items[row[kept]] for row, kept in zip(places, scores > -np.inf, strict=True)]

    def name(item: int) -> str:
        if shown.titles is not None and shown.titles[item]:
            return shown.titles[item]
        return shown.ids[item]

    (first,) = listed([np.zeros(0, np.int32)], max(_PLACES) + 1)
    liked = [first[place : place + 1] for place in _PLACES if place < len(first)]
    return [
        {"liked": name(one.item()), "items": [name(item) for item in own]}
        for one, own in zip(liked, listed(liked, _LENGTH), strict=True)
    ]
