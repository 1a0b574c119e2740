"""How a site holds a server to its log, and to what a run began with."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from client_app.record import Record
from client_app.store import ClientStore
from client_app.terms import NodeConfig
from fedrec_flwr.errors import Damaged, Refusal
from fedrec_flwr.privacy.log.batch import FIT_BATCH, LogSetting, is_logged
from fedrec_flwr.protocol import Request, Setting, Task, digest_of, lasting_settings
from fedrec_flwr.runs.ledger_file import read_ledger
from fedrec_flwr.storage import read_object, write_json


@dataclass(frozen=True)
class SiteLog:
    """The log's name is kept outside the record too, so that a lost record is noticed."""

    setting: Setting
    terms: NodeConfig
    store: ClientStore

    @property
    def folder(self) -> Path:
        """Of the record."""
        return self.store.lasting / "log"

    @property
    def _name_file(self) -> Path:
        return self.store.lasting / "log-name.json"

    def note(self, record: Record) -> None:
        """Once the record holds rows."""
        if record.head.marked >= 0 and self._noted_name() != record.head.log:
            write_json(self._name_file, {"log": record.head.log}, private=True)

    def _noted_name(self) -> str:
        return read_object(self._name_file, "log")["log"] if self._name_file.exists() else ""

    @cached_property
    def _found(self) -> tuple[str, Record | None]:
        """The name of the site's log, if it has one, and its record, if that can be read."""
        named = self._noted_name()
        try:
            record = Record.found_in(self.folder)
        except Damaged as error:
            logging.getLogger("flwr.fedrec").error("%s", error)
            return named, None
        if record is None or (record.head.marked < 0 and record.head.log != self.setting.log.name):
            return named, None
        return (record.head.log if record.head.marked >= 0 else named), record

    @property
    def name(self) -> str:
        """Empty if no batch has seen this site's rows."""
        return self._found[0]

    @property
    def _consents(self) -> bool:
        return bool(self.name) and self.terms.rebuild_log == self.name

    def verified(self) -> Record | None:
        """The record, with all its files read. Without it, entries could be released twice."""
        name, record = self._found
        try:
            if record and record.head.log == name:
                record.verify()
                return record
        except Damaged as error:
            logging.getLogger("flwr.fedrec").error("%s", error)
        if name and not (self._consents and self._starts_anew):
            raise Refusal(
                f"its record of the log {name} is missing or damaged. Restore its state folder, or "
                f"rebuild: {self._how_to_rebuild}"
            )
        return None

    @property
    def _starts_anew(self) -> bool:
        return self.setting.config.continue_from == "none"

    @property
    def _how_to_rebuild(self) -> str:
        return f'give continue-from=none, and rebuild-log = "{self.name}" in each node\'s config'

    def released_before(self) -> bool:
        """Whether an earlier run without a budget has had exact sums of this site's rows."""
        runs, own = self.store.lasting / "runs", self.setting.run
        finished = {path.parent.name for path in runs.glob("*/summary.json")}
        asked = {path.parts[-4] for path in runs.glob("*.private/clients/0/asked-round-*.json")}
        names = finished | {name.removesuffix(".private") for name in asked}
        earlier = names - {own} - read_ledger(self.store.ledger_file).keys()
        return bool(earlier) or self.name not in ("", own)

    def admit(self, request: Request) -> None:
        """Refuse what would release an entry again, or compare two forms of one run."""
        config, log = self.setting.config, self.setting.log
        if config.budget:
            return
        if request.task == Task.HELLO:  # the server has yet to choose a log
            ignores = self.name != self.setting.run and (not is_logged(config) or self._starts_anew)
        else:
            ignores = log.name != self.name
        if ignores and self.name and not self._consents:
            raise Refusal(
                f"the run ignores this site's log {self.name}, and would release its rows again. "
                f"To do so all the same, {self._how_to_rebuild}"
            )
        if request.task != Task.HELLO:
            self._check_place(request)
            self._pin(request)

    def _check_place(self, request: Request) -> None:
        """Every request that names a log is held to it, whatever it asks."""
        setting, log, record = self.setting, self.setting.log, self._found[1]
        if not is_logged(setting.config):
            if log != LogSetting():
                raise Refusal("the run names a log, but its settings keep none")
        elif log.name and log.continued:
            if self.name:
                record = record or self.verified()
                assert record is not None
                if log.new_batch < record.head.last + (record.head.last_run != setting.run):
                    raise Refusal("the run's batch is one that this site has released already")
        elif log != LogSetting() or request.question.batches:
            if log.name != setting.run:
                raise Refusal("the run neither begins a log nor continues one")
            if record and record.head.log == log.name and record.head.last_run != setting.run:
                raise Refusal("later runs have continued the log that this run began")
            if not log.rebuild and self.released_before():
                raise Refusal("this site's rows were released before, so a new log needs noise")

    def _pin(self, request: Request) -> None:
        """Two sums under different splits would differ by a few users' rows."""
        setting, batches = self.setting, request.question.batches
        deciding = request.question.name in ("days", "returning") and bool(batches)
        if request.task == Task.CENSUS or (batches and setting.log.continued):
            return
        if deciding and all(batch.number == FIT_BATCH for batch in batches):
            tables = {name.partition("/")[2] for name in request.question.tables}
            if tables <= {"days", "returning"}:
                return
        hiding, changed = vars(setting.validation), "the run's settings have changed since it began"
        # Where everyone hides rows, the counts decide how many are scored.
        undecided = {"rate": 0} if setting.validation.by_everyone else {}
        pinned = [lasting_settings(setting.config), hiding | undecided, vars(setting.log)]
        self.store.pin("setting", digest_of(pinned), changed)
        if request.task != Task.COUNTS:
            self.store.pin("validation", digest_of(hiding), changed)
