"""The first stage: the parts' signals for some users, and their weighted sum."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.models.parts.base import Block, Graph, Part, Scores, add_to, entries_at
from fedrec_flwr.models.parts.registry import signals_of
from fedrec_flwr.storage import Arrays


class Scored(NamedTuple):
    """Signals by name. `of_site` repeats some of them, over the whole catalogue."""

    users: Block
    signals: dict[str, Scores]  # over the graph's items
    of_site: dict[str, Scores]

    def blended(self, weights: Mapping[str, np.ndarray | float]) -> np.ndarray:
        """Users x the graph's items. A signal has one weight, or one a user."""
        count, signals = len(self.users.rows), self.signals
        used = {
            n: np.broadcast_to(np.float32(w), count) for n, w in weights.items() if n in signals
        }
        used = {name: column for name, column in used.items() if column.any()}
        if shared := [name for name in used if signals[name].ndim == 1]:
            rows = np.array([signals[name] for name in shared], np.float32)
            # `matmul` takes eight times as long if there is only one such signal.
            scores = np.dot(np.array([used.pop(name) for name in shared]).T, rows)
        else:
            scores = np.zeros((count, len(self.users.graph.items)), np.float32)
        for name, column in used.items():
            add_to(scores, signals[name], column)
        return scores

    def at(self, names: Collection[str], items: np.ndarray) -> np.ndarray:
        """Users x their own `items` x these signals; 0 where a signal is absent."""
        values = np.zeros((len(names), *items.shape), np.float32)
        cells = items + len(self.users.graph.items) * np.arange(len(items))[:, None]
        for value, signal in zip(values, map(self.signals.get, names), strict=True):
            if isinstance(signal, np.ndarray):
                signal.take(items if signal.ndim == 1 else cells, out=value)
            elif signal is not None:
                value[:] = entries_at(signal, np.arange(len(items) + 1), items)
        return np.moveaxis(values, 0, 2)


class Signals:
    """Of one graph. A part computes only what is wanted of it."""

    def __init__(self, graph: Graph) -> None:
        self.graph, available = graph, signals_of(graph)
        self.part_of = {name: part for name, (part, _) in available.items()}
        self.prior_of = {name: prior for name, (_, prior) in available.items()}

    def parts(self, names: Collection[str]) -> list[Part]:
        """Those that give these signals, in the order in which they score."""
        return list(dict.fromkeys(part for name, part in self.part_of.items() if name in names))

    @cached_property
    def for_everyone(self) -> Arrays:
        """The signals that do not depend on the user, over the graph's items."""
        parts, items = self.parts(self.part_of), self.graph.items
        return {name: row for part in parts for name, row in part.for_everyone(items).items()}

    def of(self, rows: Histories, own: Arrays, wanted: Collection[str]) -> Scored:
        """Those of the wanted signals that this graph and these users have."""
        users, shared = Block(self.graph, rows, own), self.for_everyone
        scored = Scored(users, {name: shared[name] for name in wanted if name in shared}, {})
        for part in self.parts(set(wanted) - set(shared)):
            for name, scores in part.scores(users, wanted):
                if part.of_site:
                    scored.of_site[name], scores = scores, _columns(scores, self.graph.items)
                scored.signals[name] = scores
        return scored


def _columns(scores: Scores, items: np.ndarray) -> Scores:
    """Indexing would leave a dense result in the order of columns, which is slow to add."""
    return scores.take(items, axis=1) if isinstance(scores, np.ndarray) else scores[:, items]
