"""What each observer holds after a run of a series. Every table is a matrix with item columns."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce
from operator import add

import numpy as np
from flwr.app import Context
from scipy import sparse

from client_app.app import open_node
from client_app.tasks import Tasks
from fedrec_flwr.experiments.audit import graphs
from fedrec_flwr.experiments.audit.recording import MEMBER_CLIENTS, Listener
from fedrec_flwr.models.graph import pairs
from fedrec_flwr.privacy.floor.entries import Entries, Opened
from fedrec_flwr.protocol import Reply, Request, Task, step_of
from fedrec_flwr.storage import Arrays

Tables = dict[str, sparse.csr_array]
_WITHOUT_ITEMS = ("days", "returning", "totals", "values")


class SeriesListener(Listener):
    """It also keeps the others' part of the pairs, and the first round's summed update."""

    def __init__(self, items: int) -> None:
        super().__init__()
        self._items, self._foreign = items, dict[str, Entries]()
        self.update: sparse.csr_array | None = None

    def _keep(self, request: Request, reply: Reply, context: Context) -> None:
        super()._keep(request, reply, context)
        question, form = request.question, request.upload_format
        if question.name == "pairs" and step_of(question)[0].name == "tally":
            tasks = Tasks(request, open_node(request.setting, context.node_config), 0)
            self._foreign |= tasks.entries(request.clients[MEMBER_CLIENTS:])
        elif request.task == Task.TRAIN and self.update is None:
            total = form.unflatten(form.from_words(reply.uploads[0]))
            if (rows := total.get("update/embedding")) is not None:  # the ranker has none
                items = question.arrays["fixed/items"]
                self.update = _spread(sparse.csr_array(rows.T), items, self._items)

    def batches(self) -> dict[int, Tables]:
        """What the server opened, and under `member` the large member's part of the pairs."""
        batches: dict[int, Tables] = {}
        for full_name, opened in self.opened.items():
            number, name = full_name.split("/")
            tables, request = batches.setdefault(int(number), {}), self.request_of[full_name]
            if name not in _WITHOUT_ITEMS:
                tables[name] = self._matrix(name, opened, request)
            if name == "pairs":
                foreign = self._foreign[full_name]
                shown = np.isin(foreign.keys, opened.keys)
                theirs = Opened(foreign.keys[shown], foreign.values[:, shown])
                tables["member"] = tables[name] - self._matrix(name, theirs, request)
        return batches

    def _matrix(self, name: str, opened: Opened, request: Request) -> sparse.csr_array:
        arrays = request.question.arrays
        if name in ("pairs", "steps", "together"):
            build, items = (
                pairs.step_matrix if name == "steps" else pairs.pair_matrix,
                arrays["items"],
            )
            matrix = sparse.csr_array(build([opened], len(items), None, arrays.get("reach")))
            return _square(matrix, items, self._items)
        values = opened.values.sum(axis=0).astype(np.float32)
        if name != "value-items":  # all periods together, since those of two runs differ
            return sparse.csr_array(
                (values, (0 * opened.keys, opened.keys % self._items)), (1, self._items)
            )
        table = next(t for n, t in request.question.tables.items() if n.endswith(name))
        width = len(arrays["items"])
        matrix = sparse.csr_array(
            (values, np.divmod(opened.keys, width)), (table.keys // width, width)
        )
        return _spread(matrix, arrays["items"], self._items)

    @property
    def ends(self) -> dict[int, float | None]:
        """When each batch ends."""
        counted = (self.request_of[name] for name in self.opened if name.endswith("/counts"))
        return {b.number: b.end for request in counted for b in request.question.batches}


@dataclass(frozen=True)
class View:
    """`sums` are of the whole log. `model` is what the saved model shows of them."""

    sums: Tables = field(default_factory=dict)
    model: Tables = field(default_factory=dict)
    update: sparse.csr_array | None = None

    def after(self, heard: SeriesListener, arrays: Arrays, continued: bool) -> View:
        """The view once another run has ended."""
        sums = dict(self.sums) if continued else {}
        for tables in heard.batches().values():
            sums |= {n: sums[n] + table if n in sums else table for n, table in tables.items()}
        return View(sums, _of_model(arrays), heard.update)


def mean_of(tables: list[Tables]) -> Tables:
    """Noise that is drawn anew averages away."""
    return {name: reduce(add, (one[name] for one in tables)) / len(tables) for name in tables[0]}


def changes(before: Mapping[str, sparse.csr_array], after: Tables) -> Tables:
    """Of each table."""
    return {
        name: table - before[name] if name in before else table for name, table in after.items()
    }


def _of_model(arrays: Arrays) -> Tables:
    counts = arrays.get("graph/counts", arrays.get("counts"))
    assert counts is not None
    tables = {"counts": sparse.csr_array(counts[None])}
    if "graph/items" in arrays:
        graph = graphs.of_model(arrays, 0, 0)
        tables["pairs"] = _square(graph.pairs, graph.items, len(counts))
        if graph.steps is not None:
            tables["steps"] = _square(graph.steps, graph.items, len(counts))
    if "graph/trend" in arrays:
        tables["trend"] = sparse.csr_array(arrays["graph/trend"])
    if "embedding" in arrays:
        bias = sparse.csr_array(arrays["bias"][None] - arrays["bias"].min())
        tables["trained rows"] = _spread(bias, arrays["items"], len(counts))
    return tables


def _spread(matrix: sparse.csr_array, items: np.ndarray, size: int) -> sparse.csr_array:
    """With its columns at their items' places in the catalogue."""
    parts = matrix.data, items[matrix.indices], matrix.indptr
    return sparse.csr_array(parts, (matrix.shape[0], size))


def _square(matrix: sparse.csr_array, items: np.ndarray, size: int) -> sparse.csr_array:
    return _spread(sparse.csr_array(_spread(matrix, items, size).T), items, size).T.tocsr()
