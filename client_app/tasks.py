"""What a client computes for each kind of request. Nothing here sends anything."""

from __future__ import annotations

import importlib
import threading
from functools import partial

import numpy as np

from client_app.node import Node
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import Refusal
from fedrec_flwr.evaluation.totals import rating_totals, validation_totals
from fedrec_flwr.models.base import Model, Round, Scorer, Trained
from fedrec_flwr.models.private.personal import fit_personal
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.masks import public_key
from fedrec_flwr.privacy.policy import Update, UploadPolicy, upload_policy
from fedrec_flwr.protocol import Greeting, Request, Task
from fedrec_flwr.runs.results import FinalTest
from fedrec_flwr.storage import Arrays, unprefixed


class Tasks:
    """One request on one node. What its clients have in common is built once."""

    def __init__(self, request: Request, node: Node) -> None:
        self._request, self._node = request, node
        self._question, self._config = request.question, request.setting.config
        self._model = build_model(self._config, node.dataset.public)
        self.policy = upload_policy(self._config, self._model.bounds_users)
        self._fixed = unprefixed("fixed", request.question.arrays)
        self._weights = unprefixed("weights", request.question.arrays)
        self._lock = threading.Lock()
        self._scorer: Scorer | None = None
        if request.task == Task.TRAIN and self._model.trains_with_torch:
            importlib.import_module("torch")  # before the threads start, which each limit it
        if request.task == Task.FINISH:
            popular = self._question.arrays.get("popularity")
            self._test = FinalTest(self._model, self._weights, popular)

    def greet(self, client: int) -> Greeting:
        """Check that the data suits the run, and start with a new key."""
        rows, (low, high) = self._node.dataset.interactions, self._model.rating_range
        if self._model.predicts_ratings and rows.rating is not None:
            outside = (rows.rating < np.float32(low)) | (rows.rating > np.float32(high))
            if outside.any():
                raise Refusal(
                    f"a rating lies outside {low:g} to {high:g}; set rating-range in schema.toml"
                )
        key = b""
        if self.policy.masked and not self._node.in_process:
            key = public_key(self._node.store(client).renew_key())
        identity, name = self._node.introduction(client)
        return Greeting(identity, name, key.hex(), rows.time is not None, rows.rating is not None)

    def answer(self, client: int) -> Arrays:
        """One client's upload, before the gate."""
        holding, task = self._node.holding(client), self._request.task
        data = holding.data
        if task == Task.CENSUS:
            rows = len(data.whole.item), len(holding.test.item)
            return {"totals": np.array([np.count_nonzero(data.real.sizes), *rows, len(data.real)])}
        if task == Task.COUNTS:
            return {"fit": data.fit.liked.per_item(), "whole": data.whole.liked.per_item()}
        if task == Task.QUESTION and self.policy.budget:
            return self._model.bounded_answer(self._question, data)
        if task == Task.QUESTION:
            return self._model.answer(self._question, data)
        private = self._node.store(client).private(self._question.params["after-round"])
        if task == Task.FINISH:
            return self._finish(client, HeldOut(data.real, holding.test), data, private)
        upload = self._validate(data, private) if "ranking" in self._question.expects else {}
        return upload | self._train(client, data, private) if task == Task.TRAIN else upload

    def _train(self, client: int, data: ClientData, private: Arrays) -> Arrays:
        params = self._question.params
        number = params["after-round"] + 1
        turn = Round(number, self._fixed, self._weights, private, data, params["instructions"])
        update, private = train_round(self._model, self.policy, turn)
        self._node.store(client).keep_private(number, private, params["best-round"])
        return self.policy.write_update(update, params["total-rows"])

    def _validate(self, data: ClientData, private: Arrays) -> Arrays:
        model, rows = self._model, data.validation
        arrays = self._fixed | self._weights
        with self._lock:
            scorer = self._scorer = self._scorer or model.scorer(arrays)
        private = model.settle(arrays, private, rows.known)
        score = partial(scorer.alternatives, private=private)
        totals = {"ranking": validation_totals(score, len(model.choices(self._fixed)), rows)}
        if model.predicts_ratings:
            totals["rating"] = rating_totals(scorer, private, rows, model.rating_span)
        return totals

    def _finish(self, client: int, rows: HeldOut, data: ClientData, private: Arrays) -> Arrays:
        private = self._model.settle(self._weights, private, data.real)
        if self.policy.budget:
            private = private | fit_personal(
                self._model, self._weights, self._test.scorer, data, private
            )
        if private:
            self._node.store(client).keep_final(private | {"owners": data.real.keys})
        totals = self._test.totals(rows, private, data.generator())
        self._node.keep_run(
            self._weights, self._question.params["summary"] | self._test.results(totals)
        )
        return totals if self._question.expects else {}


def train_round(model: Model, policy: UploadPolicy, turn: Round) -> tuple[Update, Arrays]:
    """One client's update, and its new private state."""
    rows = len(turn.data.fit.item)
    if policy.bounds_users:
        return Update(model.bounded_update(turn), rows), turn.private
    trained = model.train(turn) if rows else Trained(turn.weights, 0.0, turn.private)
    update = policy.sound_update(turn.weights, trained.weights, rows, trained.loss)
    return update, turn.private if update.held_back else trained.private
