"""During its test, a client sets the model beside the promoted run that it would replace."""

from __future__ import annotations

import logging
import time
from pathlib import Path

import numpy as np

from client_app.node import Node
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.data.export import Export
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.metrics import HEADLINE, USER_KEYS
from fedrec_flwr.runs.evidence import Evidence, PairedScores
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.predecessor import Predecessor, ndcg_by_user
from fedrec_flwr.runs.results import FinalTest
from fedrec_flwr.storage import Arrays
from fedrec_flwr.summary import log_name


class PairedTest:
    """Of one node's clients. `final` says that the tested model gains no more rows."""

    def __init__(self, node: Node, test: FinalTest, final: bool) -> None:
        self._node, self._test, self._final = node, test, final
        setting = node.setting
        folder = RunFolder(Path(setting.folder or node.store(0).lasting / "runs" / setting.run))
        self._by_site = node.simulated and setting.config.partition == "sites"
        self._evidence = Evidence(folder)
        self._before = Predecessor.of(folder, setting.config, node.public)

    def run(
        self, client: int, data: ClientData, test: Histories, private: Arrays, by_user: np.ndarray
    ) -> None:
        """`by_user` is the result on `test`. Nothing that is found here leaves the node."""
        site = self._node.introduction(client)[1] if self._by_site else ""
        if self._by_site:  # the server may not have read these rows
            self._evidence.add_export(site, Export.of(self._node.dataset_of(client)))
        if (before := self._before) is None or not len(by_user):
            return
        try:
            if (unseen := self._unseen(before, site, test)) is None:
                return
            rows, ours = HeldOut(data.real, unseen), by_user[:, USER_KEYS.index(HEADLINE)]
            if unseen is not test:
                ours = ndcg_by_user(self._test, rows, private, data.generator())
            theirs = before.ndcg_by_user(rows, self._node.store(client).run.name, data.generator())
        except Exception as error:  # a plug-in's too. An old run must not fail the new one.
            trace = None if isinstance(error, FedrecError) else error
            log = logging.getLogger("flwr.fedrec")
            log.warning("%s cannot be compared with: %s", before.run.name, error, exc_info=trace)
            return
        self._evidence.add_scores(client, before.run.summary["run"], PairedScores.of(ours, theirs))

    def _unseen(self, before: Predecessor, site: str, test: Histories) -> Histories | None:
        """The test rows that the predecessor has not trained on, if the two can be compared."""
        log = self._node.setting.log
        if log.continued and log_name(before.run.summary) == log.name:
            return test
        export = before.exports.get(site)
        if export is None or not export.end or test.time is None:
            return None
        # Its `end` leaves out rows that are dated in the future.
        unseen = (export.end < test.time) & (test.time <= time.time())
        if (test.time > export.end).all() and unseen.any():
            return test if unseen.all() else test.keep(unseen)
        # It knows some of the test rows, as this model will. Until then it is simply the fresher.
        return test.keep(unseen) if self._final and unseen.any() else None
