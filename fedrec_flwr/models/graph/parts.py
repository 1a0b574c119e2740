"""The parts of the blend. Each scores users x the graph's items in log space, from 0 upward."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import sparse

from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.baselines.lists import tie_breaks, trending
from fedrec_flwr.models.graph import neighbours
from fedrec_flwr.models.graph.content import Content, content_of
from fedrec_flwr.models.graph.low_rank import LowRank
from fedrec_flwr.models.graph.pairs import WINDOW
from fedrec_flwr.storage import Arrays, unprefixed

BANDS = ("broad", "middle", "fine")
OF_AN_ITEM = ("popularity", "week", "month", "season", "trending")
OF_A_REPEAT = ("had", "had-often", "had-lately", "had-most")
# The hops over ordered pairs: their table, the power by which rows fade, and how many rows count.
_STEPS = {
    "forward": ("forward", 1, WINDOW),
    "backward": ("backward", 1, WINDOW),
    "latest": ("forward", 3, 3),
}
OF_A_SITE = ("own-pairs", *OF_A_REPEAT)  # these reach the whole catalogue
ORDERED = tuple(_STEPS)
PARTS = (*BANDS, "neighbours", *_STEPS, "own-pairs", "content", *OF_AN_ITEM, *OF_A_REPEAT, "layers")
# What `model-options` can switch off.
GROUPS = {
    "neighbours": ("neighbours", *_STEPS),
    "low_rank": BANDS,
    "trend": OF_AN_ITEM[1:],
    "content": ("content",),
    "own": OF_A_SITE,
}
Part: TypeAlias = np.ndarray | sparse.csr_array  # users x items, or one row for everyone


def row_strengths(users: Histories) -> np.ndarray:
    """How much each liked row counts. Quantities differ far more than likings do."""
    if users.strength is None:
        return np.ones(len(users.item), np.float32)
    if users.owned is not None:
        return np.sqrt(users.strength.clip(max=64))
    return 1 + np.log2(users.strength.clip(1, 256)) / 8


def repeat_features(had: Histories, now: float | np.ndarray | None) -> list[np.ndarray]:
    """Each of `OF_A_REPEAT`, for each row."""
    count = np.ones(len(had.item), np.float32) if had.count is None else had.count.clip(min=1)
    age = had.age / 10
    if had.time is not None and now is not None:
        age = (now - had.time).clip(min=0) / (30 * DAY)
    most = _row_maxima(had.matrix(count))[had.user]
    return [np.ones_like(count), np.log(count), 1 / (1 + age), count / (most + 1)]


class Parts:
    """The graph's arrays, made ready. A part is built when it is first wanted."""

    def __init__(self, graph: Arrays, catalogue: Catalogue) -> None:
        self._graph, self._catalogue, self._hops = graph, catalogue, dict[str, sparse.csr_array]()
        self.items, self.softness = graph["items"], graph["softness"].item()
        self.counts = self._padded(graph["counts"])
        # A model of 0.1.0 gives every item a row, and treats none as outside.
        self.format_1 = not graph["uses-content"]
        self.targets = np.arange(len(catalogue)) if self.format_1 else self.items
        self.place = np.full(len(catalogue), -1, np.int32)  # among the targets
        self.place[self.targets] = np.arange(len(self.targets))

    @cached_property
    def low_rank(self) -> LowRank:
        """The filters on the eigenvectors."""
        return LowRank(self._graph, self._catalogue.features if self.format_1 else None)

    @cached_property
    def content(self) -> Content | None:
        """The regression on attributes and words, if there are any."""
        return content_of(self._catalogue, self.items)

    @cached_property
    def rows_by_content(self) -> np.ndarray:
        """Terms x dimensions: what each term adds to the row of an item outside the graph."""
        assert self.content is not None
        return self.content.weights_for(self.low_rank.outputs)

    @cached_property
    def of_items(self) -> Arrays:
        """The parts that are the same for everyone."""
        return self.for_everyone(self.targets)

    def for_everyone(self, items: np.ndarray) -> Arrays:
        """`of_items`, for any of the catalogue's."""
        rates = [self.counts[items]]
        if "trend" in self._graph:
            trend = self._padded(self._graph["trend"])[:, items]
            rates += [*trend, trending(trend, rates[0])]
        ties = tie_breaks(len(self.counts))[items]
        return dict(zip(OF_AN_ITEM, np.log1p(rates + ties), strict=False))

    def weights_of(self, rows: Histories) -> np.ndarray:
        """Older rows fade as the goal needs."""
        return self.row_weights("neighbours", rows, rows.age)

    def row_weights(self, name: str, rows: Histories, age: np.ndarray) -> np.ndarray:
        """In one part, if the rows had these ages."""
        if name in _STEPS:
            _, power, most = _STEPS[name]
            return row_strengths(rows) * (1 + age) ** -power * (age < most)
        decay, power = self._graph["fading"]
        return row_strengths(rows) * (1 + decay * age) ** -power

    def hop_of(self, name: str) -> sparse.csr_array:
        """A part's table, among the graph's items."""
        return self._hop(_STEPS[name][0] if name in _STEPS else name)

    def each(
        self, users: Histories, own: Arrays, wanted: Collection[str]
    ) -> Iterator[tuple[str, Part]]:
        """Those of the wanted parts that this model and these users have, as new arrays."""
        liked = users.liked
        known = liked.on(self.items)
        weights = self.weights_of(known)
        if bands := [band for band, name in enumerate(BANDS) if name in wanted]:
            scores = self.low_rank.scores(self.low_rank.vectors(known, weights)[bands])
            yield from zip((BANDS[band] for band in bands), map(self.softened, scores), strict=True)
        if "neighbours" in wanted and "neighbours/starts" in self._graph:
            hop = known.matrix(weights) @ self._hop("neighbours")
            yield "neighbours", self._softened_hop(hop, best := _row_maxima(hop))
            if "own-pairs" in wanted and own:
                hop = neighbours.own_hop(liked.matrix(self.weights_of(liked)), own)
                yield "own-pairs", self._softened_hop(hop, np.maximum(best, _row_maxima(hop)))
        for name, (table, _, rows) in _STEPS.items():
            if name in wanted and f"{table}/starts" in self._graph:
                recent = known.keep(known.age < rows)
                hop = recent.matrix(self.row_weights(name, recent, recent.age)) @ self._hop(table)
                yield name, self._softened_hop(hop, _row_maxima(hop))
        if "content" in wanted and self.content:
            yield (
                "content",
                self.softened(self.content.likeness(liked.matrix(self.weights_of(liked)))),
            )
        yield from ((name, part) for name, part in self.of_items.items() if name in wanted)
        if users.repeats or users.owned is not None:
            features = repeat_features(liked, self._graph.get("end"))
            for name, values in zip(OF_A_REPEAT, features, strict=True):
                if name in wanted:
                    yield name, liked.matrix(values)

    def on_targets(self, name: str, part: Part) -> Part:
        """Without the items outside the graph."""
        return part[:, self.targets] if name in OF_A_SITE else part

    def softened(self, scores: np.ndarray) -> np.ndarray:
        """log(1 + score / (softness x the user's best)), in place. Without softness, the score."""
        if not self.softness:
            return scores
        scores *= 1 / (self.softness * np.maximum(scores.max(axis=1, keepdims=True), 1e-20))
        scores += 1
        return np.log(np.maximum(scores, 1, out=scores), out=scores)

    def _softened_hop(self, hop: sparse.csr_array, best: np.ndarray) -> sparse.csr_array:
        hop.data *= np.repeat(1 / (self.softness * best), np.diff(hop.indptr))
        np.log(hop.data + 1, out=hop.data)
        return hop

    def _hop(self, name: str) -> sparse.csr_array:
        if name not in self._hops:
            table = unprefixed(name, self._graph)
            self._hops[name] = neighbours.hop(table, self.place[self.items], len(self.targets))
        return self._hops[name]

    def _padded(self, values: np.ndarray) -> np.ndarray:
        """The catalogue may have grown since training."""
        more = len(self._catalogue) - values.shape[-1]
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, more)]) if more else values


def _row_maxima(matrix: sparse.csr_array) -> np.ndarray:
    maxima, filled = np.full(matrix.shape[0], 1e-20, np.float32), np.diff(matrix.indptr) > 0
    maxima[filled] = np.maximum.reduceat(matrix.data, matrix.indptr[:-1][filled])
    return maxima.clip(min=1e-20)


def add_to(scores: np.ndarray, part: Part, weights: np.ndarray) -> None:
    """Add a part to users x items, with one weight a user."""
    if isinstance(part, np.ndarray):
        scores += part * weights[:, None]
        return
    user = np.repeat(np.arange(len(scores)), np.diff(part.indptr))
    np.add.at(scores.ravel(), user * scores.shape[1] + part.indices, part.data * weights[user])
