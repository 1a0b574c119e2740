"""The course of one run: hello, census, the model's sums, FedAvg, the test, the last batch."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec_flwr.config import RunConfig
from fedrec_flwr.config.mod_names import mods_floor_gap
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, shared_part
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.log.batch import TEST_BATCH, Batch
from fedrec_flwr.protocol import Setting
from fedrec_flwr.runs import per_client
from fedrec_flwr.runs.examples import example_lists, simulated_examples
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import Arrays, write_json
from fedrec_flwr.summary import LogEntry, Summary, SummaryWithHistory
from fedrec_flwr.system.progress import Progress
from server_app.census_taking import CensusTaking, decided_settings
from server_app.checkpoints import Checkpoints
from server_app.exchange.federation import ClientsLost, Federation
from server_app.exchange.sums import FederatedSums
from server_app.log_choice import LogChoice
from server_app.plan import Plan
from server_app.rounds import FederatedRounds
from server_app.run_log import RunLog
from server_app.stages import Columns, Counts, Fitted
from server_app.testing import Testing


class Training:
    """Each stage is taken from its checkpoint if it has one."""

    def __init__(
        self, grid: Grid, plan: Plan, folder: RunFolder, name: str, progress: Progress
    ) -> None:
        self._plan, self._folder, self._progress = plan, folder, progress
        self._checkpoints = Checkpoints(folder.checkpoints, name)
        if plan.simulated:
            config = plan.partitioned.config if plan.partitioned else plan.config
            setting = Setting(name, config, plan.public.to_bytes(), str(folder.path))
        else:  # the server's paths mean nothing on a node, and are none of its business
            bare = plan.config.changed(data="", out=None, users_file=None, items_file=None)
            bare = bare if bare.continue_from == "none" else bare.changed(continue_from="auto")
            setting = Setting(name, bare, plan.public.to_bytes())
        self.federation = Federation(grid, setting, plan.policy, self._checkpoints, progress)
        self.federation.names, self.federation.apart = list(plan.names), not plan.partitioned
        self._sums = FederatedSums(self.federation, self._checkpoints, progress, plan.robust)

    def run(self) -> Summary:
        """Train, store the model, and give the summary's entries."""
        with ExitStack() as held:
            self._log = RunLog(self._plan, self._folder, self._checkpoints, held)
            return self._run()

    def _run(self) -> Summary:
        # A resumed run counts the exchanges before the break.
        started = time.perf_counter() - sum(self.federation.traffic.seconds.values())
        columns, choice = self._greet()
        plan, federation = self._plan, self.federation
        self._taking = CensusTaking(plan, federation, self._sums, self._log, columns)
        counts = self._count(choice)
        self._model = build_model(config := self._config, plan.public)
        fitted = Fitted.restored(self._stage("final", lambda: self._fit(counts).stored()))
        # Whether rows are held out, which the model has yet to take up.
        waiting = config.split != "none"
        if choice.new_batch:
            waiting = choice.adds and federation.setting.log.new_batch == choice.new_batch
        gap = self._floor_gap(fitted.history)
        summary = fitted.summary | {
            "config": plan.config.changed(**decided_settings(config)).settings(),
            "clients": config.clients,
            "split": config.split,
            "use-time": bool(config.use_time),
            "rated": columns.rated,
            "train-seconds": round(time.perf_counter() - started, 3),
            "floor": {"min-shared-users": config.min_shared_users, "gap": gap},
            "log": _log_entry(choice, trained=counts is None or counts.trains),
            "all-rows": not waiting,
        }
        summary |= plan.policy.statement(self._sums.spent, fitted.noised_values)
        if counts is None and federation.simulated and config.split != "none":
            counts = self._taking.first()  # for the test alone: the model is final
        return self._end(fitted.arrays, counts, summary, fitted.history)

    def _count(self, choice: LogChoice) -> Counts | None:
        """`None` under a budget, where nothing exact may be opened."""
        taking, federation = self._taking, self.federation
        if self._plan.policy.budget:
            taking.decide()
            return None
        take = taking.continued if choice.new_batch else taking.first
        counts = Counts.restored(self._stage("census", lambda: take().stored()))
        federation.change(config=self._config.changed(**counts.settings))
        taking.decide()
        log = replace(federation.setting.log, new_batch=counts.new_batch)
        federation.change(validation=counts.validation, log=log)
        return counts

    def _end(
        self, arrays: Arrays, counts: Counts | None, summary: Summary, history: list[dict[str, Any]]
    ) -> Summary:
        """Test, let the test rows join, and store the model."""
        model, federation, public = self._model, self.federation, self._plan.public
        waiting, continued = not summary["all-rows"], federation.setting.log.continued
        # A client's own weights belong to this run's arrays.
        carries = model.continues and not summary.get("client-models")
        adds = waiting and bool(self._log.choice and self._log.choice.adds)
        alone = waiting and per_client.trains_alone(self._plan.config, federation.simulated)
        for_sites = partial(self._for_sites, history)
        testing = Testing(
            model,
            federation,
            self._sums,
            self._progress,
            for_sites,
            waiting,
            alone,
            self._plan.slack,
        )
        earlier: Arrays = {}
        if counts and continued and waiting and self._earlier_model:
            earlier = self._carry(counts) if counts.trains else arrays
        results = testing.test(arrays, earlier, counts, summary, final=not (adds and carries))
        complete = not adds
        if adds and counts:
            extended = self._with_last_batch(arrays if carries else None, counts)
            complete, arrays = extended is not None, extended or arrays
            if carries:
                summary["all-rows"] = complete
                testing.hand_over(arrays, summary)
        self._folder.write_model(arrays, federation.setting.public)
        write_json(self._folder.history_file, history)
        scorer = model.scorer(arrays)
        if partitioned := self._plan.partitioned:
            results["examples"] = simulated_examples(scorer, partitioned.dataset)
        else:
            results["examples"] = example_lists(scorer, public, public.catalogue)
        results |= testing.per_client(self._folder, self._plan.robust)
        if federation.left_out:
            results["left-out"] = federation.left_out
        kept = None
        if carries and counts and counts.trains and summary["log"]:
            kept = {
                "carried": model.carried(arrays),
                "windows": counts.census.windows,
                "trained-at": self._log.log.numbers[-1],
            }
        self._log.finish(model.config, kept, complete)
        return summary | results

    @cached_property
    def _earlier_model(self) -> dict[str, Any] | None:
        return self._log.earlier_model(self._config) if self._model.continues else None

    def _carry(self, counts: Counts) -> Arrays:
        """The model as the last run with these settings left it."""
        assert self._earlier_model
        last, earlier = counts.new_batch - 1, self._earlier_model
        census = self._taking.counting(counts.limits).census(last + 1, last, earlier["windows"])
        census = replace(census, events=counts.census.events)
        return self._model.extend(self._sums, census, earlier["carried"])

    def _with_last_batch(self, arrays: Arrays | None, counts: Counts) -> Arrays | None:
        """The model with the tested rows; empty without `arrays`; `None` if a client is lost."""
        model, setting, before = self._model, self.federation.setting.log, counts.census
        counting, batch = self._taking.counting(counts.limits), Batch(TEST_BATCH, TEST_BATCH)
        if setting.continued:
            batch = Batch(setting.new_batch, self._log.log.numbers[0])
        try:
            with self._sums.without_waiting():
                counting.add(batch)
                if arrays is None:
                    return {}
                census = counting.census(batch.number, batch.number, before.windows, batch.since)
                census = replace(census, events=before.events)
                return model.extend(self._sums, census, model.carried(arrays))
        except ClientsLost as error:
            self._progress.say(f"The newest rows wait for the next run. {error}")
            return None

    def _for_sites(self, history: list[dict[str, Any]], summary: Summary) -> SummaryWithHistory:
        """One site's loss is no other site's business, and a strategy's metrics may hold it."""
        withheld = ("client-losses", "strategy-metrics")
        rounds = [{k: v for k, v in entry.items() if k not in withheld} for entry in history]
        # The server's settings hold its paths. A site puts its own in their place.
        return {**summary, **self.traffic(), "history": rounds, "config": None}  # type: ignore[typeddict-item]

    def traffic(self) -> Summary:
        """The summary's entries on exchanges and bytes."""
        traffic, clients = self.federation.traffic, self._plan.config.clients
        return {
            "exchanges": traffic.exchanges,
            "bytes-up-per-client": traffic.bytes_up // clients,
            "bytes-down-per-client": traffic.bytes_down // clients,
            "exchange-seconds": {name: round(s, 3) for name, s in traffic.seconds.items()},
        }

    def _stage(self, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if (result := self._checkpoints.load(name)) is None:
            self._checkpoints.save(name, result := compute())
        return result

    @property
    def _config(self) -> RunConfig:
        return self.federation.setting.config

    def _greet(self) -> tuple[Columns, LogChoice]:
        """Who the clients are, which columns their data has, and what that means for the log."""
        federation = self.federation
        federation.change(log=self._log.setting)
        self._progress.step("hello")
        if saved := self._checkpoints.load("clients") or {}:
            federation.identities, federation.names = saved["identities"], saved["names"]
        greetings = federation.greet()
        self._plan = self._plan.among(len(federation.everyone))
        columns = Columns.of(greetings, saved)
        clients = {"identities": federation.identities, "names": federation.names}
        self._checkpoints.save("clients", vars(columns) | clients | saved)
        choice = self._log.choose(federation.names, greetings, self._config.split != "none")
        federation.change(log=self._log.setting)
        self._sums.logged = replace(self._sums.logged, log=self._log.log)
        if choice.new_batch:
            self._progress.say(f"Continuing the log of {choice.earlier_run}.")
        return columns, choice

    def _floor_gap(self, history: list[dict[str, Any]]) -> str | None:
        """Why the run opens something below the floor, if it does."""
        config = self._config
        if config.min_shared_users == 1:
            return "min-shared-users=1 switches it off"
        if config.clients > 1 and not config.masked:
            return "the server sees each client's own entries"
        if self._plan.earlier.get("began-without-floor"):
            return "fedrec 0.1.0 began this run"
        if self._model.floor_gap:
            return self._model.floor_gap
        if self.federation.setting.log.continued and not self._model.continues:
            return "this model is trained anew on rows that earlier runs have released"
        if gap := mods_floor_gap(config.mods):
            return gap
        if any(entry.get("clients", config.clients) < config.clients for entry in history):
            return "some FedAvg rounds lacked clients, so a sum may have held few users"
        return None

    def _fit(self, counts: Counts | None) -> Fitted:
        if counts and not counts.trains:
            return Fitted(self._carry(counts))
        model, rounds = self._model, self._model.config.rounds
        census = counts.census if counts else None

        def prepare() -> Arrays:
            if said := model.read_files(self._plan.config.data):
                self._progress.say(said)
            return model.prepare(self._sums, census)

        fitted = Fitted(self._stage("prepared", prepare) if rounds else prepare())
        if rounds and not model.trains(fitted.arrays):
            self._progress.say(f"{model.why_untrained}, so FedAvg has nothing to train.")
        elif rounds:
            fitted = self._run_rounds(census, fitted.arrays)
        arrays = shared_part(self._finished(census, fitted.arrays))
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FedrecError("Training gave a model with NaN or infinite values.")
        return replace(fitted, arrays=arrays)

    def _run_rounds(self, census: Census | None, prepared: Arrays) -> Fitted:
        fedavg = FederatedRounds(
            self._model,
            shared_part(prepared),
            census,
            self._plan,
            self.federation,
            self._sums,
            self._checkpoints,
            self._progress,
        )
        arrays, state = prepared | fedavg.run(), fedavg.state
        values = sum(array.size for array in state.weights.values())
        left_out = self._model.fedavg_adds(arrays) is False or not state.best_round
        summary = state.summary | {"fedavg-left-out": left_out}
        return Fitted(arrays, state.history, fedavg.sent.count * values, summary)

    def _finished(self, census: Census | None, arrays: Arrays) -> Arrays:
        """The model's last sums need every client. They gain too little to fail a run for."""
        try:
            with self._sums.without_waiting():
                return self._model.finish(self._sums, census, arrays)
        except ClientsLost as error:
            self.federation.require(self.federation.quorum)
            self._progress.say(f"The model goes without its last sums. {error}")
            return arrays


def _log_entry(choice: LogChoice, trained: bool) -> LogEntry | None:
    if not choice.name:
        return None
    return {
        "name": choice.name,
        "continues": choice.earlier_run or None,
        "trained": trained,
        "new-rows": choice.adds,
        "rebuild": choice.rebuild,
    }
