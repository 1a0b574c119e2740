"""A client's last step: it keeps what its users' lists need, and tests the final model."""

from __future__ import annotations

import importlib
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from client_app.alone import measure_gain
from client_app.floored import release_key, shuffled
from client_app.node import ClientRows, Node
from client_app.paired_comparison import PairedTest
from fedrec_flwr.data.hashing import chance
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.models.base import Model
from fedrec_flwr.models.private.personal import fit_personal
from fedrec_flwr.protocol import Request
from fedrec_flwr.protocol.params import ALONE, SERVE, AloneParams, FinalTestParams, ServeParams
from fedrec_flwr.runs.examples import example_lists
from fedrec_flwr.runs.per_client import UNFINISHED, Tested, keep_tested, own_entries
from fedrec_flwr.runs.results import FinalTest, sample_entry, sample_rate
from fedrec_flwr.storage import Arrays, prefixed, read_object, unprefixed, write_json
from fedrec_flwr.summary import Summary, SummaryWithHistory


class Finish:
    """The last requests on one node. What its clients have in common is built once."""

    def __init__(self, request: Request, node: Node, model: Model) -> None:
        self._request, self._node, self._model = request, node, model
        self._question = question = request.question
        self._weights = unprefixed("weights", question.arrays)
        # Where a strategy gave these clients their own weights: the shared ones that they replace.
        self._shared = unprefixed("shared", question.arrays)
        if question.name not in (ALONE, SERVE):
            lists, earlier = (unprefixed(name, question.arrays) for name in ("lists", "earlier"))
            self._test = FinalTest(model, self._weights, lists, earlier=earlier)
            self._paired_test = PairedTest(node, self._test, FinalTestParams.of(question).final)
        elif (
            question.name == ALONE
            and model.trains_with_torch
            and (model.config.rounds or model.config.budget)
        ):
            importlib.import_module("torch")  # before the threads start, which each limit it

    def answer(self, client: int, rows: ClientRows, private: Arrays) -> Arrays:
        """One client's sums of metrics, if the server may have them."""
        if self._question.name == SERVE:
            self._serve(client)
            return {}
        if self._question.name == ALONE:
            test, _ = self._sampled(rows, AloneParams.of(self._question).test_sample)
            rows = replace(rows, test=test)
            measure_gain(self._request, self._node, self._model.public, client, rows)
            return {}
        return self._run_test(client, rows, private)

    def _serve(self, client: int) -> None:
        file = self._results_file(client)
        results = cast(Summary, read_object(file) if file.exists() else {})
        self._keep_run(client, ServeParams.of(self._question).summary, results)

    def _results_file(self, client: int) -> Path:
        """A site's test results wait there for the model that has gained the test rows."""
        return self._node.store(client).run / "results.json"

    def _run_test(self, client: int, rows: ClientRows, private: Arrays) -> Arrays:
        data, question, node = rows.data, self._question, self._node
        params = FinalTestParams.of(question)
        test, sample = self._sampled(rows, params.test_sample)
        private = self._model.settle(self._weights, private, data.real)
        if self._model.config.budget:
            private = private | fit_personal(
                self._model, self._weights, self._test.scorer, data, private
            )
        own_weights = prefixed("weights", {name: self._weights[name] for name in self._shared})
        if private or own_weights:
            node.store(client).keep_final(private | own_weights | {"owners": data.real.keys})
        totals = self._test.totals(HeldOut(data.real, test), private, data.generator())
        results = self._test.results(totals)
        self._paired_test.run(client, data, test, private, totals["metrics/by-user"])
        results |= self._keep_tested(
            client, results["metrics"], totals["metrics/by-user"], params.alone
        )
        results |= sample_entry(sample)
        if not node.simulated and params.final:
            self._keep_run(client, params.summary, results)
        elif not node.simulated:
            write_json(self._results_file(client), results, private=True)
        sums = {name: array for name, array in totals.items() if not name.endswith("/by-user")}
        return self._without_names(client, sums) if question.expects else {}

    def _sampled(self, rows: ClientRows, rate: float | None) -> tuple[Histories, float]:
        """The rows to test on, and their users' share. Without a census a site decides that."""
        config, test = self._model.config, rows.test
        rate = rate or sample_rate(config, test.items, int(np.count_nonzero(test.sizes)))
        if rate < 1:
            test = test.keep((chance(test.keys, config.seed, "test") < rate)[test.user])
        return test, rate

    def _keep_run(self, client: int, sent: SummaryWithHistory, results: Summary) -> None:
        model, arrays = self._model, self._weights | self._shared
        summary: SummaryWithHistory = {"metrics": {}, "baselines": {}, **sent, **results}
        shown = self._node.dataset_of(client).catalogue_shown
        examples = example_lists(model.scorer(arrays), model.public, shown)
        self._node.keep_run(arrays, summary | {"examples": examples})

    def _keep_tested(
        self, client: int, metrics: dict[str, float], by_user: np.ndarray, alone: bool
    ) -> Summary:
        """Store what is needed later, and give the entries of a site's own summary."""
        node = self._node
        if not len(by_user):
            return {}
        tested: Tested = {
            "name": node.introduction(client)[1],
            "metrics": metrics,
            "by-user": by_user,
        }
        tested |= {"client": client, "alone-gap": UNFINISHED if alone else None}
        tested["pool"] = self._test.pool if alone else None
        if alone or (node.simulated and len(by_user) > 1):
            keep_tested(node.store(client).run, tested)
        return own_entries(tested)

    def _without_names(self, client: int, totals: Arrays) -> Arrays:
        """Coverage needs the number of listed items. Which they are could tell a user's own."""
        request = self._request
        if request.roster.envelopes is None:
            return totals
        key = release_key(request, self._node.store(client), request.roster.nonce)
        return totals | {n: shuffled(a, key, n) for n, a in totals.items() if n.endswith("/listed")}
