"""One run's hold on its log: opening it, and what the run leaves there for the next."""

from __future__ import annotations

import secrets
import shutil
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedrec_flwr.config import RunConfig
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.loading import NAMES
from fedrec_flwr.data.splits import is_for_serving
from fedrec_flwr.errors import FedrecError, Resumable
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.log.batch import SECRET, LogSetting, Standing, is_logged
from fedrec_flwr.privacy.log.store import Log
from fedrec_flwr.protocol import OPEN_ON_RESUMING, Greeting, digest_of
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.logs import RECORDS, SUMS, Logs
from fedrec_flwr.storage import write_secret
from server_app import log_choice
from server_app.checkpoints import Checkpoints
from server_app.log_choice import LogChoice
from server_app.plan import Plan

# A model is carried over to a run that differs only in these.
_NOT_OF_THE_MODEL = {
    *OPEN_ON_RESUMING,
    *ReadOptions.model_fields,
    *("out", "continue_from", "clients", "partition", "dropout_rate"),
    *("split", "split_date", "test_fraction", "test_users", "sampled_negatives"),
}


class RunLog:
    """`held` releases its lock. Until `choose`, `setting` names the log that it may continue."""

    def __init__(
        self, plan: Plan, folder: RunFolder, checkpoints: Checkpoints, held: ExitStack
    ) -> None:
        self._plan, self._folder, self._checkpoints, self._held = plan, folder, checkpoints, held
        self._logs, self._run, config = Logs.beside(folder), checkpoints.run, plan.config
        serves = plan.serves and is_for_serving(config) and not config.budget
        self._joins = serves and build_model(config, plan.public).continues
        self._lasts = is_logged(config) and (
            not plan.simulated or (self._joins and plan.source not in NAMES)
        )
        if config.continue_from not in ("auto", "none") and not self._lasts:
            raise FedrecError(
                "continue-from: this run keeps no log. That takes the floor, secure sum and no "
                "epsilon; in a simulation also split=auto, calendar or none, and gcn, dnn or "
                "popularity."
            )
        saved, self._candidate = checkpoints.load("log"), None
        self.choice = None if saved is None else LogChoice(**saved)
        if self._lasts and self.choice is None:
            self._candidate = log_choice.candidate(plan, self._logs)

    @property
    def setting(self) -> LogSetting:
        """What the clients are told."""
        compared = self._candidate.name if self._candidate and self._plan.simulated else ""
        choice = self.choice or LogChoice(compared)
        records = ""
        if choice.name and self._plan.simulated:
            records = str(self._home(choice.name) / RECORDS)
        return LogSetting(choice.name, records, choice.new_batch, choice.rebuild)

    def _home(self, name: str) -> Path:
        """A simulation's log joins the others once its first run is complete."""
        unfinished = self._plan.simulated and not (self._logs.path / name).exists()
        return self._folder.private.path / "log" if unfinished else self._logs.path / name

    def choose(self, names: list[str], greetings: list[Greeting], tests: bool) -> LogChoice:
        """Settle what the run does, and open its log. With `tests`, a first run holds rows out."""
        members = {
            name: Standing(**greeting.standing)
            for name, greeting in zip(names, greetings, strict=False)
        }
        if self._plan.simulated and self._plan.config.partition != "sites":
            members = {"": members[names[0]]}
        is_new = self.choice is None
        choice = self.choice = self.choice or self._chosen(members, tests)
        self.log = self._opened(choice)
        if is_new:
            self._enrol(choice, list(members))
            self._checkpoints.save("log", vars(choice))
        return choice

    def _chosen(self, members: dict[str, Standing], tests: bool) -> LogChoice:
        plan, choice = self._plan, LogChoice()
        if self._lasts and plan.simulated:
            choice = log_choice.in_simulation(
                plan, self._folder, self._candidate, members, self._run
            )
        elif self._lasts:
            choice = log_choice.in_deployment(plan, self._logs, self._candidate, members, self._run)
        if choice.new_batch:
            return choice
        return LogChoice(choice.name, rebuild=choice.rebuild, adds=self._joins and tests)

    def _opened(self, choice: LogChoice) -> Log:
        if not choice.name:  # only a batch after the test needs the earlier ones again
            return Log(self._run, self._folder.checkpoints / "log" if choice.adds else None)
        home = self._home(choice.name)
        try:
            home.parent.mkdir(0o700, exist_ok=True)
            home.mkdir(0o700, exist_ok=True)
            self._held.enter_context(FileLock(home / "lock", timeout=0))
        except Timeout:
            raise Resumable(f"Another run is writing to the log {choice.name}.") from None
        except OSError as error:
            raise FedrecError(f"{home}: cannot be written ({error.strerror}).") from error
        log = Log(choice.name, home / SUMS)
        if self._checkpoints.has("log") and log.notes.get("writer") != self._run:
            raise FedrecError(f"resume: the log {choice.name} is gone, or a later run has used it.")
        log.drop_expired()
        for name, trained_at in list(log.notes.get("models", {}).items()):
            if trained_at < min(log.numbers, default=trained_at + 1):  # on batches that are gone
                del log.notes["models"][name]
                log.save()
                log.forget(name)
        return log

    def _enrol(self, choice: LogChoice, roster: list[str]) -> None:
        notes, members = self.log.notes, log_choice.members_of(self.log)
        for name in roster:
            members[name] = {"last": -1} | members.get(name, {}) | {"from": choice.new_batch}
        if not choice.new_batch:
            notes |= {"rebuild": choice.rebuild, "complete": -1, "awaited": [], "models": {}}
            notes["last-run"] = self._folder.path.name
            if choice.name and self._plan.simulated:
                write_secret(Path(self.setting.folder, SECRET), secrets.token_bytes(32))
        notes |= {"members": members, "roster": roster, "writer": self._run}
        notes["continued"] = bool(choice.new_batch)
        self.log.save()

    def pin_settings(self, config: RunConfig) -> None:
        """Of a first run, once they are decided."""
        self.log.notes |= {"settings": log_choice.pinned_settings(config), "goal": config.goal}

    def earlier_model(self, config: RunConfig) -> dict[str, Any] | None:
        """What the last run with these settings left: `carried`, `windows` and `trained-at`."""
        name = _model_name(config)
        return self.log.kept(name) if name in self.log.notes["models"] else None

    def finish(self, config: RunConfig, model: dict[str, Any] | None, complete: bool) -> None:
        """`model` is for `earlier_model`. `complete` says that every batch has all its tables."""
        log, plan = self.log, self._plan
        if not (self.choice and self.choice.name):
            return
        if model is not None:
            log.keep(name := _model_name(config), model)
            log.notes["models"][name] = model["trained-at"]
        if complete:
            log.notes["complete"] = max(self.choice.new_batch - 1, *log.numbers)
        log.notes |= {"data": plan.source, "model": config.model, "finished": time.time()}
        log.notes |= {"last-run": self._folder.path.name, "rows": plan.rows_fingerprint}
        if (home := self._home(log.name)).parent == self._logs.path:
            return log.save()
        twins = [other for other in self._logs.all() if _is_twin(other, log)]
        log.notes["replaces"] = [n for t in twins for n in (t.name, *t.notes.get("replaces", ()))]
        log.save()
        self._held.close()
        self._logs.path.mkdir(0o700, exist_ok=True)
        shutil.move(home, self._logs.path / log.name)
        for twin in twins:
            self._logs.remove(twin)


def _model_name(config: RunConfig) -> str:
    return f"model-{digest_of(config.model_dump(mode='json', exclude=_NOT_OF_THE_MODEL))[:16]}"


def _is_twin(other: Log, log: Log) -> bool:
    """A trial on the same rows, which the newer one stands for. Otherwise they would pile up."""
    same = all(other.notes[key] == log.notes[key] for key in ("data", "model", "rows", "settings"))
    return same and bool(log.notes["rows"]) and not other.notes["continued"]
