"""The end of a run: the test, each client's gain, and handing the final model to the sites."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from fedrec_flwr.models.base import Model, Question
from fedrec_flwr.models.baselines.lists import baseline_lists
from fedrec_flwr.protocol import Task
from fedrec_flwr.protocol.params import ALONE, SERVE, AloneParams, FinalTestParams, ServeParams
from fedrec_flwr.runs import per_client
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.results import FinalTest, sample_entry, sample_rate
from fedrec_flwr.storage import Arrays, prefixed
from fedrec_flwr.summary import Summary, SummaryWithHistory
from fedrec_flwr.system.progress import Progress
from server_app.exchange.federation import Federation
from server_app.exchange.sums import FederatedSums
from server_app.stages import Counts


@dataclass
class Testing:
    """`for_sites` gives a summary as the sites may have it."""

    model: Model
    federation: Federation
    sums: FederatedSums
    progress: Progress
    for_sites: Callable[[Summary], SummaryWithHistory]
    has_test_rows: bool
    alone: bool  # whether each client also trains alone
    slack: int  # see `Plan.slack`
    _sample: float | None = field(default=None, init=False)

    def test(
        self,
        arrays: Arrays,
        earlier: Arrays,
        counts: Counts | None,
        summary: Summary,
        final: bool,
    ) -> Summary:
        """Each client keeps its final state. Without a census, its metrics stay with it too."""
        self.progress.step("test" if self.has_test_rows else "finish")
        lists, expects = {}, {}
        if counts and self.has_test_rows:
            lists = baseline_lists(counts.census)
        self._test = test = FinalTest(self.model, arrays, lists, earlier=earlier)
        if counts:
            users, rows = counts.limits
            most = min(users // self.slack, rows // self.slack - counts.census.rows) if lists else 0
            expects = test.expects(users, rows) if lists else {}
            self._sample = sample_rate(self.model.config, len(self.model.public.catalogue), most)
        params = FinalTestParams(
            after_round=summary["best-round"],
            summary=self.for_sites(summary),
            alone=self.alone,
            test_sample=self._sample,
            final=final,
        )
        sent = prefixed("weights", arrays) | prefixed("lists", lists) | prefixed("earlier", earlier)
        totals, clients = self.sums.test(Question("test", expects, sent, params.as_dict()))
        results: Summary = {"metrics": {}, "baselines": {}}
        if expects and totals:
            results = test.results(totals)
        return results | sample_entry(self._sample or 1) | {"tested-clients": clients}

    def hand_over(self, arrays: Arrays, summary: Summary) -> None:
        """After a test that was not final. Simulated clients are served from the server's run."""
        params = ServeParams(after_round=0, summary=self.for_sites(summary))
        self.federation.catch_up(Question(SERVE, {}, prefixed("weights", arrays), params.as_dict()))

    def _tell(self, question: Question) -> None:
        if present := self.federation.present:
            list(self.federation.exchange(Task.FINISH, [(question, present)]))

    def per_client(self, folder: RunFolder, robust: bool) -> Summary:
        """Training alone has its own exchange, so that no client can fail the run with it."""
        federation, model = self.federation, self.model
        if self.alone:
            self.progress.step("each client alone")
            params = AloneParams(after_round=0, robust=robust, test_sample=self._sample)
            self._tell(Question(ALONE, {}, params=params.as_dict()))
        entries: Summary = {}
        if not federation.simulated:
            entries["sites-trained-alone"] = self.alone
        if model.config.clients == 1 or not self.has_test_rows:
            return entries
        if federation.simulated:
            clients = per_client.take_all_tested(folder.private)
        else:
            clients = [
                {"name": federation.names[client], "metrics": self._test.results(totals)["metrics"]}
                for client, totals in sorted(self.sums.tested_apart.items())
                if totals
            ]
        return entries | per_client.all_entries(clients, model.config, model.rating_span)
