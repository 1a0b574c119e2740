"""How many histories and rare pairs three observers can rebuild from a run under real masks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.partitioned import PartitionedData, split_dataset
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments.audit import (
    cliques,
    factorisation,
    graphs,
    pair_attacks,
    ranker_updates,
)
from fedrec_flwr.experiments.audit.cliques import Guesses
from fedrec_flwr.experiments.audit.graphs import Graph
from fedrec_flwr.experiments.audit.planting import random_histories, with_planted
from fedrec_flwr.experiments.audit.recording import CLIENTS, MEMBER_CLIENTS, Recording
from fedrec_flwr.experiments.audit.runs import overheard_run
from fedrec_flwr.experiments.audit.scoring import Candidates, TrueHistories
from fedrec_flwr.models.registry import build_model, with_defaults
from fedrec_flwr.models.two_stage.examples import Examples
from fedrec_flwr.models.two_stage.gcn import Gcn
from fedrec_flwr.models.two_stage.scorer import GcnScorer
from fedrec_flwr.storage import Arrays, unprefixed
from fedrec_flwr.system.progress import Progress

SERVER, MEMBER, HOLDER = "server", "large member", "holder of the saved model"
COLUMNS = (
    *("min-shared-users", "observer", "target", "attack", "targets", "guesses", "right"),
    *("share", "share-on-opened", "lift", "auc"),
)
_PLANTED_SHARE, _FEWEST_PLANTED, _MOST_PLANTED = 0.05, 12, 300
_PLANTED_LENGTH = 10


def reconstruction(
    config: RunConfig, dataset: Dataset, progress: Progress, floors: Sequence[int] = ()
) -> pd.DataFrame:
    """One row for each floor, observer and attack. By default the run's own floor, and none."""
    config = config.changed(split="none", split_date=None, epsilon=None, pseudo_ratio=0)
    # Sums do not depend on how the users are dealt, and real masks for many clients are slow.
    config = config.changed(secure_sum=True, clients=CLIENTS, partition="random", min_clients=None)
    generator = np.random.default_rng(config.seed)
    real = split_dataset(dataset, with_defaults(config)).known.liked
    count = int(np.clip(_PLANTED_SHARE * len(real), _FEWEST_PLANTED, _MOST_PLANTED))
    planted = random_histories(real.per_item().astype(float), count, _PLANTED_LENGTH, generator)
    dataset, rows = with_planted(dataset, planted, generator), []
    for floor in floors or dict.fromkeys((config.min_shared_users, 1)):
        progress.say(f"Rebuilding histories and pairs from a run with min-shared-users={floor}")
        run = _AttackedRun(config.changed(min_shared_users=floor), dataset, planted)
        rows += [{"min-shared-users": floor} | row for row in run.findings()]
    return pd.DataFrame(rows, columns=COLUMNS)


class _AttackedRun:
    """The server and the member hold the saved model too; its attacks are not repeated for them."""

    def __init__(self, config: RunConfig, dataset: Dataset, planted: np.ndarray) -> None:
        data = PartitionedData.of(dataset, with_defaults(config))
        self._config, self._everyone = data.config, data.rows.known
        self._recording, self._public = Recording(data), dataset.public
        self._model, self._scorer = overheard_run(config, dataset, self._recording)
        if (pairs := self._recording.requests.get("pairs")) and "reach" in pairs.question.arrays:
            raise FedrecError(
                "This data is too large to audit whole. Audit a part of it, or raise pairs-mb in "
                "model-options."
            )
        self._planted = planted
        self._real = np.arange(len(self._everyone)) < len(self._everyone) - len(planted)

    def findings(self) -> Iterator[dict[str, Any]]:
        everyone = np.ones(len(self._everyone), bool)
        foreign = self._recording.data.client_of_user >= MEMBER_CLIENTS
        for observer, hidden in ((SERVER, everyone), (MEMBER, foreign), (HOLDER, everyone)):
            graph = self._graph(observer, int((self._everyone.liked.sizes[hidden] > 0).sum()))
            guesses = self._guesses(observer, graph) if graph else {}
            for attack, found in self._judged(guesses, graph, hidden) if graph else ():
                yield {"observer": observer, "target": "histories", "attack": attack} | found
            if observer != HOLDER and (told := self._next_rows(observer)):
                yield {"observer": observer, "target": "next rows", "attack": "ranker"} | told
            candidates = Candidates.of(self._everyone, self._planted, hidden)
            if not len(candidates.true):
                continue
            scores = dict(self._pair_scores(observer, graph, candidates.pairs))
            if graph and (rows := guesses.get("factorisation")):
                scores["factorisation"] = pair_attacks.in_guesses(
                    rows, graph.items, candidates.pairs
                )
            for attack, of_pairs in scores.items():
                if judged := candidates.judge(of_pairs):
                    yield {"observer": observer, "target": "rare pairs", "attack": attack} | judged

    def _changes(self, observer: str) -> list[Arrays]:
        return self._recording.changes if observer == SERVER else self._recording.foreign_changes

    def _next_rows(self, observer: str) -> dict[str, float] | None:
        recording, model = self._recording, build_model(self._config, self._public)
        if not (recording.rounds and isinstance(model, Gcn) and model.has_graph):
            return None
        requests = [request for request, _ in recording.rounds]
        weights = [unprefixed("weights", request.question.arrays) for request in requests]
        arrays = unprefixed("fixed", requests[0].question.arrays) | weights[0]
        scorer, first = (
            GcnScorer(arrays, self._public.catalogue),
            MEMBER_CLIENTS * (observer == MEMBER),
        )

        def examples(clients: range, judges: bool) -> list[Examples]:
            found = (scorer.examples(recording.data_of(requests[0], c), judges) for c in clients)
            return [one for one in found if one]

        trained, judges = examples(range(first, CLIENTS), False), examples(range(CLIENTS), True)
        if not (trained and judges):
            return None
        updates = list(map(ranker_updates.Update, weights, self._changes(observer)))
        return ranker_updates.attack(model.module(arrays), updates, trained, judges)

    def _graph(self, observer: str, users: int) -> Graph | None:
        if "graph/neighbours/starts" not in self._model or not users:
            return None
        if observer == HOLDER:
            graph = graphs.of_model(self._model, users, self._config.min_shared_users)
        else:
            view = graphs.of_server if observer == SERVER else graphs.of_member
            graph = view(self._recording, users)
        return replace(
            graph, shortest=self._recording.requests["pairs"].question.params["shortest"]
        )

    def _guesses(self, observer: str, graph: Graph) -> dict[str, Guesses]:
        attacks = {
            "cliques": cliques.cliques(graph),
            "matching pursuit": cliques.matching_pursuit(graph),
            "chains": cliques.chains(graph),
            "factorisation": factorisation.factorisation(graph),
        }
        if observer == SERVER:
            attacks["lowest bits"] = cliques.lowest_bits(graph)
        if observer == HOLDER:
            attacks["span of the basis"] = factorisation.sparse_in_span(self._model)
        return {attack: guesses for attack, guesses in attacks.items() if guesses}

    def _judged(
        self, attacks: dict[str, Guesses], graph: Graph, hidden: np.ndarray
    ) -> Iterator[tuple[str, dict[str, float]]]:
        hiding = self._recording.requests["pairs"].setting.validation
        fit = ClientData(self._everyone, self._config.seed, hiding).fit
        truth = TrueHistories(self._everyone, fit, graph.items, hidden & self._real)
        for attack, guesses in attacks.items():
            whole = (graph.items[cliques.with_added_rows(graph, g)].tolist() for g in guesses)
            yield attack, truth.judge(whole, graph.users)

    def _pair_scores(
        self, observer: str, graph: Graph | None, pairs: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        recording, model = self._recording, self._model
        if graph:
            yield "graph", pair_attacks.in_graph(graph, pairs)
        trains_rows = bool(recording.rounds) and "embedding" in model and "items" in model
        if observer != HOLDER and trains_rows:
            updates = [change["embedding"] for change in self._changes(observer)]
            yield "FedAvg updates", pair_attacks.likeness(updates, model["items"], pairs)
        if observer == SERVER:
            yield from self._differences(graph, pairs)
        if observer == MEMBER and graph and recording.sifting:
            yield "bitmap", pair_attacks.bitmap(recording, graph, pairs)
        if observer == HOLDER:
            if graph:
                yield "basis", pair_attacks.likeness([model["graph/basis"]], graph.items, pairs)
            if trains_rows:
                yield "trained rows", pair_attacks.trained_rows(model, pairs)
            yield "a new user's lists", pair_attacks.lists(self._scorer, self._everyone, pairs)

    def _differences(
        self, graph: Graph | None, pairs: np.ndarray
    ) -> Iterator[tuple[str, np.ndarray]]:
        recording, size = self._recording, self._everyone.items
        opened = recording.opened
        counts = np.vstack([recording.by_period(name) for name in ("0/counts", "1/counts")])
        yield "periods", pair_attacks.same_groups(counts, np.arange(size), pairs)
        if graph:
            yield "diagonal", pair_attacks.diagonal(graph, pairs)
        if graph and "0/value-items" in opened:
            values = recording.protocol("0/values").tables["0/values"].keys
            counts = opened["0/value-items"].spread(values, len(graph.items))[0]
            yield "attribute values", pair_attacks.same_groups(counts, graph.items, pairs)
