"""What a client computes for each kind of request. Nothing here sends anything."""

from __future__ import annotations

import importlib
import logging
import threading
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from client_app.batches import Batches
from client_app.finish import Finish
from client_app.floored import answer_step
from client_app.modded_round import ModdedRound
from client_app.node import ClientRows, Node
from client_app.private_states import PrivateStates
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models import census_tables
from fedrec_flwr.models.base import Model, Round, Scorer, Trained
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.models.validation import validation_totals
from fedrec_flwr.privacy import group_key
from fedrec_flwr.privacy.floor.entries import Entries, added
from fedrec_flwr.privacy.masks import public_key
from fedrec_flwr.privacy.policy import Update, UploadPolicy, upload_policy
from fedrec_flwr.protocol import Greeting, Request, Task, digest_of, step_of
from fedrec_flwr.protocol.params import CensusParams, TrainParams
from fedrec_flwr.storage import Arrays, unprefixed

_MISFIT = "the model's entries do not fit the tables of its question"


class Tasks:
    """One request on one node. What its clients have in common is built once."""

    def __init__(self, request: Request, node: Node, run_id: int) -> None:
        self._request, self._node = request, node
        self._question, self._config = request.question, request.setting.config
        self._model = build_model(self._config, node.public)
        self.policy = upload_policy(self._config, self._model.bounds_users)
        self._fixed = unprefixed("fixed", request.question.arrays)
        self._weights = unprefixed("weights", request.question.arrays)
        self.states = PrivateStates(request, node)
        self._sites = self._config.partition == "sites"
        self._lock = threading.Lock()
        self._scorer: Scorer | None = None
        fits_own_model = request.task == Task.FINISH and bool(self.policy.budget)
        if (request.task == Task.TRAIN or fits_own_model) and self._model.trains_with_torch:
            importlib.import_module("torch")  # before the threads start, which each limit it
        self._modded: ModdedRound | None = None
        if self._config.mods and request.task in (Task.HELLO, Task.TRAIN):  # fails early
            self._modded = ModdedRound(request, self._model, self.policy, run_id)
        if request.task == Task.FINISH:
            self._finish = Finish(request, node, self._model)
        self._batches: Batches | None = None
        if self._question.batches and request.task == Task.COUNTS:
            forms = census_tables.forms(self._question, node.public.catalogue)
            self._batches = Batches(request, node, forms)
        elif self._question.batches:
            self._batches = Batches(request, node, self._model.forms(self._question))

    def greet(self, client: int) -> Greeting:
        """Check that the data suits the run, and start with a new key."""
        node, key, signature = self._node, "", ""
        rows = node.dataset_of(client).interactions
        if client == self._request.clients[0] or self._sites:  # others share one data set
            self._check_ratings(rows.rating)
        if self.policy.masked and not node.in_process:
            signature = node.sign(key := public_key(node.store(client).renew_key()).hex())
        columns = rows.time is not None, rows.rating is not None, rows.dated, rows.owned is not None
        standing, orders = vars(node.standing(client)), rows.order is not None
        return Greeting(*node.introduction(client), key, *columns, signature, standing, orders)

    def _check_ratings(self, ratings: np.ndarray | None) -> None:
        low, high = self._model.rating_range
        if not self._model.predicts_ratings or ratings is None:
            return
        if outside := ((ratings < np.float32(low)) | (ratings > np.float32(high))).sum():
            problem = f"outside {low:g} to {high:g}; set rating-range in schema.toml"
            if not self.policy.budget:
                raise Refusal(f"a rating lies {problem}")
            logging.getLogger("flwr.fedrec").warning(
                "%d ratings are clipped, since they lie %s.", outside, problem
            )

    def answer(self, client: int) -> Arrays:
        """One client's upload, before the gate."""
        rows, task = self._node.rows_of(client), self._request.task
        data = rows.data
        if task == Task.CENSUS:
            return self._census(client, rows)
        if not len(data.real) and self.policy.budget:  # dealing by id has left it without users
            return self._zeros(self._question.expects)
        if self._question.tables:
            return self._floored_step(client, data)
        if task == Task.QUESTION and self.policy.budget:
            return self._model.bounded_answer(self._question, data)
        if task == Task.QUESTION:
            return self._model.answer(self._question, data)
        private = self.states.of(client)
        if task == Task.FINISH:
            return self._finish.answer(client, rows, private)
        upload = self._validate(data, private) if "ranking" in self._question.expects else {}
        return upload | self._train(client, data, private) if task == Task.TRAIN else upload

    def _zeros(self, names: Iterable[str]) -> Arrays:
        expects = self._question.expects
        return {name: np.zeros(expects[name].shape, expects[name].dtype) for name in names}

    def _floored_step(self, client: int, data: ClientData) -> Arrays:
        store, release = self._node.store(client), step_of(self._question)[1]
        if self._batches and not self._node.simulated:
            state = str(self._batches.state(client))
            store.pin(f"release-{digest_of(release)[:32]}", state, "two releases have crossed")
        entries, commit = partial(self.entries, [client]), partial(self.commit, [client])
        return answer_step(self._request, store, data, entries, commit)

    def entries(self, clients: Sequence[int]) -> dict[str, Entries]:
        """These clients' part of a floored sum, added up."""
        tables = self._question.tables
        entries = self._batches.entries(clients) if self._batches else self._of_model(clients)
        if not all(name in entries and entries[name].fits(tables[name]) for name in tables):
            raise Refusal(_MISFIT)
        return {name: entries[name] for name in tables}

    def _of_model(self, clients: Sequence[int]) -> dict[str, Entries]:
        data, tables = (
            [self._node.rows_of(client).data for client in clients],
            self._question.tables,
        )
        # Sites' columns and scales may differ.
        groups = data if self._sites else [ClientData.pooled(data)]
        parts = [self._model.entries(self._question, own) for own in groups]
        if not all(
            name in part and part[name].fits(tables[name]) for part in parts for name in tables
        ):
            raise Refusal(_MISFIT)
        return {name: added([part[name] for part in parts]) for name in tables}

    def commit(self, clients: Sequence[int], opened: Arrays) -> None:
        """Record the keys of a floored sum that these clients are about to release."""
        if self._batches:
            self._batches.commit(clients, opened)

    def _census(self, client: int, rows: ClientRows) -> Arrays:
        expects, real, upload = self._question.expects, rows.data.real, {}
        if "totals" in expects:
            count = len((real.events or real).item) + rows.later_rows
            count += len(rows.data.whole.item) - len(real.item)  # made-up ones
            upload["totals"] = np.array([len(real), count], expects["totals"].dtype)
        if "envelopes" in expects:
            key, nonce = self._node.store(client).mask_key, CensusParams.of(self._question).nonce
            upload["envelopes"] = group_key.seal(key, self._request.roster.keys, nonce)
        return upload

    def _train(self, client: int, data: ClientData, private: Arrays) -> Arrays:
        params = TrainParams.of(self._question)
        number = params.after_round + 1
        round_ = Round(number, self._fixed, self._weights, private, data, params.instructions)
        if self._modded:
            update, private = self._modded.train(client, self._node.store(client), round_)
        else:
            update, private = train_round(self._model, self.policy, round_)
        self.states.keep(client, private)
        return self.policy.write_update(update, params.total_rows)

    def _validate(self, data: ClientData, private: Arrays) -> Arrays:
        if not len(data.validation.hidden.item):
            return self._zeros({"ranking", "likelihood", "rating"} & self._question.expects.keys())
        arrays = self._fixed | self._weights
        with self._lock:
            scorer = self._scorer = self._scorer or self._model.scorer(arrays)
        return validation_totals(self._model, scorer, arrays, data, private)


def train_round(model: Model, policy: UploadPolicy, round_: Round) -> tuple[Update, Arrays]:
    """One client's update, and its new private state."""
    rows = len(round_.data.fit.item)
    if policy.bounds_users:
        return Update(model.bounded_update(round_), rows), round_.private
    trained = model.train(round_) if rows else Trained(round_.weights, 0.0, round_.private)
    update = policy.sound_update(round_.weights, trained.weights, rows, trained.loss)
    return update, round_.private if update.held_back else trained.private
