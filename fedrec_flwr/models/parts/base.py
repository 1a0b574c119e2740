"""What a part is: its tables in the log, a client's entries, its scores and its reasons."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import sparse

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.base import Census
from fedrec_flwr.models.parts.sums import GraphQuestion, GraphSums, TableSizes
from fedrec_flwr.privacy.floor.entries import Table
from fedrec_flwr.privacy.log.offer import Form
from fedrec_flwr.storage import Arrays, unprefixed

Scores: TypeAlias = np.ndarray | sparse.csr_array  # users x items, or one row for everyone
SomePart = TypeVar("SomePart", bound="Part")
Result = TypeVar("Result")
_CACHED_CELLS = 2**17


class Prior(NamedTuple):
    """A signal's weight before it is fitted, by goal."""

    random: float = 0.0
    leave_one_out: float = 0.0
    temporal: float = 0.0
    calendar: float = 0.0

    @classmethod
    def always(cls, weight: float) -> Prior:
        """The same under every goal."""
        return cls(weight, weight, weight, weight)


class Part:
    """One kind of evidence. It gives named signals, each a score in log space from 0 upward."""

    option: ClassVar[str | None] = None  # the key of `model-options` that switches it off
    collaborative: ClassVar[bool] = False  # whether a thin graph makes it unreliable
    of_site: ClassVar[bool] = False  # whether it scores the catalogue, and not the graph's items
    # All users are validated at one date, so what sold just then is one example, not thousands.
    # The blend keeps such signals near their prior, and the ranker sees them only through it.
    of_one_date: ClassVar[bool] = False
    edge_features: ClassVar[tuple[str, ...]] = ()  # the names of what `edges` may give

    @classmethod
    def tables(cls, sizes: TableSizes) -> dict[str, Table]:
        """What it adds to one batch of the log."""
        return {}

    @classmethod
    def forms(cls, question: GraphQuestion) -> dict[str, Form]:
        """A client's entries for each of its tables."""
        return {}

    @classmethod
    def arrays(cls, sums: GraphSums) -> Arrays:
        """What the model stores of it, under `graph/`."""
        return {}

    @classmethod
    def applies(cls, config: RunConfig, census: Census) -> bool:
        """Whether a new model should use its signals."""
        return True

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def signals(self) -> dict[str, Prior]:
        """Those that it can give from this graph."""
        return {}

    def for_everyone(self, items: np.ndarray) -> Arrays:
        """The signals that do not depend on the user, for any of the catalogue's items."""
        return {}

    def scores(self, users: Block, wanted: Collection[str]) -> Iterator[tuple[str, Scores]]:
        """The wanted ones of its other signals, as new arrays."""
        return iter(())

    def edges(self, sources: Histories, candidates: np.ndarray) -> Arrays:
        """Rows x candidates, from each row to its own user's candidates, in the graph's places."""
        return {}

    def falls(
        self, signal: str, users: Block, targets: np.ndarray, scores: Scores
    ) -> np.ndarray | None:
        """K x liked rows: how far a signal of each user's k items would fall without each row."""
        return None


class Graph:
    """A model's arrays, made ready. `items` are those of the catalogue that the graph holds."""

    def __init__(self, model: Arrays, catalogue: Catalogue) -> None:
        self.model, self.catalogue = model, catalogue
        self.arrays = unprefixed("graph", model)
        self.items, self.softness = self.arrays["items"], self.arrays["softness"].item()
        self.counts = self.padded(self.arrays["counts"])
        self.place = np.full(len(catalogue), -1, np.int32)  # among `items`
        self.place[self.items] = np.arange(len(self.items))
        self._parts: dict[type[Part], Part] = {}

    def part(self, kind: type[SomePart]) -> SomePart:
        """Each is built once."""
        if kind not in self._parts:
            # A cycle would keep each round's arrays until Python's next full collection.
            self._parts[kind] = kind(weakref.proxy(self))
        return self._parts[kind]  # type: ignore[return-value]

    def padded(self, values: np.ndarray) -> np.ndarray:
        """The catalogue may have grown since training."""
        more = len(self.catalogue) - values.shape[-1]
        return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, more)]) if more else values

    def row_weights(self, rows: Histories, age: np.ndarray | None = None) -> np.ndarray:
        """Older rows fade as the goal needs. `age` takes the place of their own."""
        decay, power = self.arrays["fading"]
        return row_strengths(rows) * (1 + decay * (rows.age if age is None else age)) ** -power

    def softened(self, scores: np.ndarray) -> np.ndarray:
        """log(1 + score / (softness x the user's best)), in place. Without softness, the score."""
        if not self.softness:
            return scores
        for some in cache_sized(scores):
            rows = scores[some]
            rows *= 1 / (self.softness * np.maximum(rows.max(axis=1, keepdims=True), 1e-20))
            rows += 1
            np.log(rows.clip(1, np.inf, out=rows), out=rows)
        return scores

    def softened_hop(self, hop: Scores, best: np.ndarray) -> Scores:
        """`softened`, given each user's best."""
        scale = 1 / (self.softness * best)
        if isinstance(hop, np.ndarray):
            for some in cache_sized(hop):
                np.log(hop[some] * scale[some, None] + 1, out=hop[some])
            return hop
        hop.data *= np.repeat(scale, np.diff(hop.indptr))
        np.log(hop.data + 1, out=hop.data)
        return hop


@dataclass(frozen=True, eq=False)
class Block:
    """Some users who are being scored. `own` is what their client derives from its own rows."""

    graph: Graph
    rows: Histories
    own: Arrays
    best: Arrays = field(default_factory=dict)  # by signal: each user's best, before softening
    _results: dict[object, Any] = field(default_factory=dict)

    def once(self, compute: Callable[[Block], Result]) -> Result:
        """`compute` of these users, for what several steps need. The result is read only."""
        if compute not in self._results:
            self._results[compute] = compute(self)
        return self._results[compute]

    @property
    def liked(self) -> Histories:
        """Without the disliked rows."""
        return self.rows.liked

    @cached_property
    def known(self) -> Histories:
        """The liked rows of the graph's items, numbered by their places there."""
        return self.liked.on(self.graph.items)

    @cached_property
    def weights(self) -> np.ndarray:
        """Of the rows of `known`."""
        return self.graph.row_weights(self.known)

    @cached_property
    def history(self) -> sparse.csr_array:
        """Users x catalogue, with the weight of each liked row."""
        return self.liked.matrix(self.graph.row_weights(self.liked))

    def on_liked(self, values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """From a column for each of some liked rows, which a mask selects, to one for them all."""
        if counted.all():
            return values
        spread = np.zeros((len(values), len(counted)), np.float32)
        spread[:, counted] = values
        return spread

    @cached_property
    def is_known(self) -> np.ndarray:
        """A mask of the liked rows that `known` has."""
        return self.graph.place[self.liked.item] >= 0


def row_strengths(users: Histories) -> np.ndarray:
    """How much each liked row counts. Quantities differ far more than likings do."""
    if users.strength is None:
        return np.ones(len(users.item), np.float32)
    if users.owned is not None:
        return np.sqrt(users.strength.clip(max=64))
    return 1 + np.log2(users.strength.clip(1, 256)) / 8


def row_maxima(matrix: Scores) -> np.ndarray:
    """Above 0, also for an empty row."""
    if isinstance(matrix, np.ndarray):
        return matrix.max(axis=1, initial=1e-20)
    maxima, filled = np.full(matrix.shape[0], 1e-20, np.float32), np.diff(matrix.indptr) > 0
    maxima[filled] = np.maximum.reduceat(matrix.data, matrix.indptr[:-1][filled])
    return maxima.clip(min=1e-20)


def cache_sized(matrix: np.ndarray) -> list[slice]:
    """Its rows, in pieces that stay in the processor's cache over several passes."""
    step = max(_CACHED_CELLS // max(matrix.shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def add_to(scores: np.ndarray, signal: Scores, weights: np.ndarray) -> None:
    """Add a signal to users x items, with one weight a user."""
    if isinstance(signal, np.ndarray):
        for some in cache_sized(scores):
            scores[some] += signal[some] * weights[some, None]
        return
    user = np.repeat(np.arange(len(scores)), np.diff(signal.indptr))
    np.add.at(scores.ravel(), user * scores.shape[1] + signal.indices, signal.data * weights[user])


def entries_at(matrix: sparse.csr_array, starts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each row's entries in its own user's columns. User `u` has rows `starts[u]:starts[u + 1]`."""
    (users, width), size = columns.shape, matrix.shape[1]
    place = np.zeros((users, size), np.min_scalar_type(width))
    np.put_along_axis(place, columns, np.arange(1, width + 1), axis=1)
    offsets = np.repeat(np.arange(users) * size, np.diff(matrix.indptr[starts]))
    parts = (
        matrix.data,
        place.ravel().take(matrix.indices + offsets).astype(np.int32),
        matrix.indptr,
    )
    found = sparse.csr_array(parts, (matrix.shape[0], width + 1)).toarray()
    # Where a user has a column twice, only one of its places has got the entries.
    holders = np.take_along_axis(place, columns, axis=1)
    if (holders == np.arange(1, width + 1)).all():
        return found[:, 1:]
    return np.take_along_axis(found, np.repeat(holders, np.diff(starts), axis=0), axis=1)
