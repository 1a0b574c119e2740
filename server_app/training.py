"""The course of one run: hello, census, the model's sums, FedAvg, the final model, the test."""

from __future__ import annotations

import time
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from flwr.serverapp import Grid

from fedrec_flwr.data.limits import LIMITS
from fedrec_flwr.data.splits import settle_split, validation_rate
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census, Question
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.progress import Progress
from fedrec_flwr.protocol import Setting, Task
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.results import FinalTest
from fedrec_flwr.storage import Arrays, prefixed, write_json
from server_app.checkpoints import Checkpoints
from server_app.exchange.federation import ClientsLost, Federation
from server_app.exchange.sums import FederatedSums
from server_app.plan import Plan
from server_app.rounds import Rounds


class Training:
    """Each stage is taken from its checkpoint if it has one."""

    def __init__(
        self, grid: Grid, plan: Plan, folder: RunFolder, name: str, progress: Progress
    ) -> None:
        self._plan, self._folder, self._progress = plan, folder, progress
        self._checkpoints = Checkpoints(folder.checkpoints)
        if plan.partitioned:
            setting = Setting(name, plan.config, plan.public.to_bytes(), str(folder.path))
        else:  # the server's paths mean nothing on a node, and are none of its business
            bare = plan.config.changed(data="", out=None, users_file=None, items_file=None)
            setting = Setting(name, bare, plan.public.to_bytes())
        self.federation = Federation(grid, setting, plan.policy, self._checkpoints, progress)
        self._sums = FederatedSums(self.federation, self._checkpoints, progress, plan.robust)

    def run(self) -> dict[str, Any]:
        """Train, store the model, and give the summary's entries."""
        # A resumed run counts the exchanges before the break.
        started = time.perf_counter() - sum(self.federation.traffic.seconds.values())
        rated = self._convene()
        config = self.federation.setting.config
        self._model = build_model(config, self._plan.public)
        tally = None if self._plan.policy.budget else self._stage("census", self._take_census)
        if tally:
            self._set(validation_rate=tally["validation-rate"])
        census = tally and Census(**tally["census"])
        final = self._stage("final", lambda: self._fit(census))
        arrays = final.pop("arrays")
        seconds = time.perf_counter() - started
        self._folder.write_model(arrays, self.federation.setting.public)
        write_json(self._folder.history_file, history := final.pop("history"))
        summary = final | {
            "split": config.split,
            "use-time": config.use_time,
            "rated": rated,
            "train-seconds": round(seconds, 3),
        }
        summary |= self._plan.policy.statement(self._sums.spent, summary.pop("noised-values"))
        if tally is None and self.federation.simulated and config.split != "none":
            tally = self._take_census()  # for the test alone: the model is final
        return summary | self._test(arrays, tally, summary, history)

    def traffic(self) -> dict[str, Any]:
        """The summary's entries on exchanges and bytes."""
        traffic, clients = self.federation.traffic, self._plan.config.clients
        return {
            "exchanges": traffic.exchanges,
            "bytes-up-per-client": traffic.bytes_up // clients,
            "bytes-down-per-client": traffic.bytes_down // clients,
            "exchange-seconds": {name: round(s, 3) for name, s in traffic.seconds.items()},
        }

    def _set(self, **changes: Any) -> None:
        self.federation.setting = replace(self.federation.setting, **changes)

    def _stage(self, name: str, compute: Any) -> Any:
        if (result := self._checkpoints.load(name)) is None:
            self._checkpoints.save(name, result := compute())
        return result

    def _convene(self) -> bool:
        federation = self.federation
        self._progress.step("hello")
        if met := self._checkpoints.load("clients"):
            federation.identities, federation.names = met["identities"], met["names"]
        greetings = federation.convene()
        if not met:
            met = {
                "identities": federation.identities,
                "names": federation.names,
                "timed": all(greeting.timed for greeting in greetings),
                "rated": any(greeting.rated for greeting in greetings),
            }
            self._checkpoints.save("clients", met)
        self._set(config=settle_split(federation.setting.config, met["timed"]))
        return bool(met["rated"])

    def _take_census(self) -> dict[str, Any]:
        config, items = self._model.config, len(self._plan.public.catalogue)
        question = Question("census", {"totals": Expected((4,), 4 * LIMITS["rows"])})
        totals = self._sums.ask_everyone(Task.CENSUS, question)["totals"]
        users, rows, test_rows, everyone = (round(total) for total in totals.tolist())
        validates = self._plan.policy.budget is None and self._model.validates
        self._set(validation_rate=validation_rate(users) if validates else 0.0)
        expected = Expected(
            (items,), max(everyone, 1) * (config.clients if self._plan.robust else 1)
        )
        question = Question("counts", {"fit": expected, "whole": expected})
        counts = self._sums.ask_everyone(Task.COUNTS, question)
        return {
            "census": asdict(Census(users, max(rows, 1), counts["fit"], counts["whole"])),
            "validation-rate": self.federation.setting.validation_rate,
            "bounds": [everyone, test_rows],
        }

    def _fit(self, census: Census | None) -> dict[str, Any]:
        model, rounds = self._model, self._model.config.rounds
        if not rounds:
            arrays = fixed = model.prepare(self._sums, census)
            result: dict[str, Any] = {
                "history": [],
                "rounds": 0,
                "best-round": 0,
                "noised-values": 0,
            }
        else:
            fixed = self._stage("prepared", lambda: model.prepare(self._sums, census))
            fedavg = Rounds(
                model,
                self._plan.strategy,
                self.federation,
                self._sums,
                self._checkpoints,
                self._progress,
                census,
                fixed,
                self._plan.robust,
            )
            state = fedavg.run()
            arrays = fixed | state.best_weights | model.choices(fixed)[state.best_choice]
            values = sum(array.size for array in state.weights.values())
            result = {
                "history": state.history,
                "rounds": state.number,
                "best-round": state.best_round,
                "noised-values": fedavg.sent.count * values,
            }
        arrays = self._finished(census, arrays)
        if not all(np.isfinite(array).all() for array in arrays.values()):
            raise FedrecError("Training gave a model with NaN or infinite values.")
        return result | {"arrays": arrays}

    def _finished(self, census: Census | None, arrays: Arrays) -> Arrays:
        """The model's last sums need every client. They gain too little to fail a run for."""
        try:
            with self._sums.without_waiting():
                return self._model.finish(self._sums, census, arrays)
        except ClientsLost as error:
            self.federation.require(self.federation.quorum)
            self._progress.say(f"The validation rows stay out of the model. {error}")
            return arrays

    def _test(
        self,
        arrays: Arrays,
        tally: dict[str, Any] | None,
        summary: dict[str, Any],
        history: list[dict[str, Any]],
    ) -> dict[str, Any]:
        """Each client keeps its final state. Without a tally, its metrics stay with it too."""
        config = self._model.config
        self._progress.step("test" if config.split != "none" else "finish")
        popular = {"popularity": tally["census"]["whole_counts"]} if tally else {}
        test = FinalTest(self._model, arrays, popular.get("popularity"))
        expects = {}
        if tally and config.split != "none":
            slack = config.clients if self._plan.robust else 1  # its tally is an estimate
            expects = test.layout(*(slack * bound for bound in tally["bounds"]))
        # One site's loss is no other site's business, and a strategy's metrics may hold it.
        withheld = ("client-losses", "strategy-metrics")
        rounds = [{k: v for k, v in entry.items() if k not in withheld} for entry in history]
        for_sites = summary | self.traffic() | {"history": rounds}
        params = {"after-round": summary["best-round"], "summary": for_sites}
        question = Question("test", expects, prefixed("weights", arrays) | popular, params)
        totals, clients = self._sums.test(question)
        return (test.results(totals) if expects else {"metrics": {}}) | {"tested-clients": clients}
