"""One client on its own machine."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from client_app.export_check import ExportCheck
from client_app.ledger import Ledger
from client_app.node import ClientRows, Node, SiteCache
from client_app.site_log import SiteLog
from client_app.store import ClientStore
from client_app.terms import NodeConfig, site_name
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import describe_set_aside, rows_set_aside
from fedrec_flwr.data.export import Export
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.sites import check_set_aside, read_site
from fedrec_flwr.data.splits import is_for_serving
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.models.two_stage.forward import PREFIX
from fedrec_flwr.privacy.log.batch import Standing
from fedrec_flwr.privacy.partners import Partners
from fedrec_flwr.protocol import Request, Setting, Task, topics_of
from fedrec_flwr.reports.run import write_report
from fedrec_flwr.runs.disclosures import disclosure_of
from fedrec_flwr.runs.findings import keep_findings
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.gate import judge
from fedrec_flwr.storage import Arrays, read_object, unprefixed, write_bytes, write_json
from fedrec_flwr.summary import Summary, SummaryWithHistory

_MOST_DECOYS = 3  # a faulty partner, whose masks spoil a tally, can cause one too
_log = logging.getLogger("flwr.fedrec")


class Site(Node):
    """It reads no path that the server names."""

    simulated = False

    def __init__(self, setting: Setting, node_config: Mapping[str, Any], cache: SiteCache) -> None:
        super().__init__(setting)
        self._config, self._name = NodeConfig.of(node_config), site_name(node_config)
        self._config.check_run(setting)
        self._cache, self.max_epsilon = cache, self._config.max_epsilon
        self._data, self._state = self._config.places()
        self._folder = RunFolder(self._state / "runs" / setting.run)
        if (self._folder.path / "clients").exists() and not self._folder.summary_file.exists():
            self._folder.move_state_out()
        self._ledger = Ledger(self.store(0).ledger_file, self.max_epsilon)
        self._ledger.check(setting.run, setting.config.budget)
        self._site_log = SiteLog(setting, self._config, self.store(0))

    def admit(self, request: Request) -> None:
        self._state.mkdir(0o700, parents=True, exist_ok=True)
        try:
            self._admit(request)
        except Refusal as refusal:
            with disclosure_of(self._state, self.setting.run) as disclosure:
                disclosure.refusal = str(refusal)
            raise

    def _admit(self, request: Request) -> None:
        config, store = self.setting.config, self.store(0)
        if store.opened_decoys >= _MOST_DECOYS:
            _log.error("Find out why, and then delete %s.", store.decoys_file)
            raise Refusal("servers have asked it too often to open keys below the floor")
        if request.task == Task.HELLO:
            self._cache.entries.clear()  # the data may have changed since the last run
            self._check_rows()
            store.first("purpose", self._purpose)
        self._check_export(request)
        self._config.check_model(build_model(config, self.public))
        masks = config.masked and request.task != Task.HELLO
        members = self._members(request) if masks else ""
        self._site_log.admit(request)
        began = (store.run / "pinned-rows.json").exists()
        if not config.budget and (began or request.task != Task.HELLO):
            changed = "its rows have changed since the run began; start a new run"
            store.pin("rows", self.dataset_of(0).fingerprint, changed)
        for topic in topics_of(request.task, request.question, config) if masks else ():
            store.answers_among(topic, members)
            if topic == "sums":
                self._check_members(members)

    @property
    def _purpose(self) -> str:
        """Only a run's hello tells, since the server then turns `auto` into some split."""
        return "serving" if is_for_serving(self.setting.config) else "research"

    @property
    def _export(self) -> Export:
        dataset = self.dataset_of(0)
        return self._cache.get("export", dataset, lambda: Export.of(dataset))

    def _check_export(self, request: Request) -> None:
        """At hello, and again with the rows from which the run's first answer comes."""
        checked = self.store(0).run / "export-checked"
        if request.task != Task.HELLO and checked.exists():
            return
        check = ExportCheck(self._state, self._export)
        passes = check.passes(under_budget=self.setting.config.budget is not None)
        if request.task != Task.HELLO:
            if passes:
                check.accept()
            write_bytes(checked, b"", private=True)

    def note_sent(self, request: Request, size: int) -> None:
        question, config = request.question, self.setting.config
        tables = dict.fromkeys(name.rpartition("/")[2] for name in question.tables)
        known = self._partners.known if self._partners else {}
        signers = (signed.partition(":")[0] for signed in request.roster.signatures)
        with disclosure_of(self._state, self.setting.run) as disclosure:
            disclosure.add_upload(_kind_of(request), list(tables), size)
            disclosure.refusal = ""
            if request.task == Task.UNMASK or not (question.expects or question.tables):
                return
            names = {known[signer][0] for signer in signers if signer in known} - {"this site"}
            disclosure.partners = sorted({*disclosure.partners, *names})
            disclosure.others = max(disclosure.others, request.roster.size - 1)
            dataset = self.dataset_of(0)
            times = dataset.interactions.time if dataset.interactions.dated else None
            disclosure.rows = {
                "count": rows_set_aside(dataset)["rows"],
                "users": len(dataset.user_ids),
                "first": 0 if times is None else float(np.nanmin(times)),
                "last": 0 if times is None else float(np.nanmax(times)),
                "continued": self.setting.log.continued,
            }
            disclosure.settings = {
                "masked": config.masked,
                "noised": config.budget is not None,
                "min-shared-users": config.min_shared_users,
            }
            if not config.budget:
                gap = build_model(config, self.public).floor_gap
                disclosure.floor_gap = disclosure.floor_gap or gap or ""

    def _check_members(self, members: str) -> None:
        """The same rows, summed among other partners in another run, would single those out."""
        if self._config.partners is None:  # then only the server says who they are
            return
        partners = sorted(path.name for path in Path(self._config.partners).expanduser().iterdir())
        now = {"rows": rows_set_aside(self.dataset_of(0))["rows"], "partners": partners}
        before = read_object(path) if (path := self._state / "roster.json").exists() else {}
        if now.items() <= before.items() and before["members"] != members:
            raise Refusal(
                "it has answered on these rows among other sites. If a member has left, take its "
                "key out of the partners folder"
            )
        if before != now | {"members": members}:
            write_json(path, now | {"members": members}, private=True)

    def _members(self, request: Request) -> str:
        """Who is on the roster, whatever their keys are now."""
        roster = request.roster
        if len(set(roster.keys)) != roster.size:
            raise Refusal("the roster's size is not the number of its keys")
        self._config.check_partners(roster.size - 1)
        if self._partners is None:
            return str(sorted(roster.members))
        return str(sorted(self._partners.verify(self.setting.run, roster.keys, roster.signatures)))

    def sign(self, mask_key: str) -> str:
        return self._partners.sign(self.setting.run, mask_key) if self._partners else ""

    @cached_property
    def _partners(self) -> Partners | None:
        key, folder = self._config.key, self._config.partners
        return Partners.read(Path(key).expanduser(), Path(folder).expanduser()) if folder else None

    @cached_property
    def public(self) -> Public:  # type: ignore[override]
        return self.dataset_of(0).public

    def dataset_of(self, client: int) -> Dataset:
        setting, config = self.setting, self.setting.config
        made_for = setting.run, setting.public, config.budget is None, config.split == "test-file"
        return self._cache.get("dataset", made_for, self._read)

    def _read(self) -> Dataset:
        self._cache.entries.clear()
        public = Public.from_bytes(self.setting.public)
        return read_site(self._data, self._config, public, self.setting.config)

    def _check_rows(self) -> None:
        """Under a budget no row may decide whether a site takes part, so only its log tells."""
        dataset = self.dataset_of(0)
        counts = rows_set_aside(dataset)
        _log.log(
            logging.WARNING if counts["reasons"] else logging.INFO,
            "Run %s: %s",
            self.setting.run,
            describe_set_aside(counts) or f"all {counts['rows']:,} rows are used.",
        )
        if self.setting.config.budget is None:
            try:
                check_set_aside(dataset, self._data, self._config.max_set_aside)
            except FedrecError as error:
                _log.error("%s", error)
                raise Refusal("too many of its rows would be set aside; its log says why") from None

    def store(self, client: int) -> ClientStore:
        return ClientStore(self._state, self._folder.private.client(0), self.setting.run)

    def introduction(self, client: int) -> tuple[str, str]:
        return self.store(client).secret("identity").hex(), self._name

    def rows_of(self, client: int) -> ClientRows:
        return self._rows_of_site(client, self._cache)

    def record_folder(self, client: int) -> Path:
        return self._site_log.folder

    def log_secret(self, client: int) -> bytes:
        return self.store(client).secret("log-secret")

    def note_log(self) -> None:
        if record := self.record(0):
            self._site_log.note(record)

    def standing(self, client: int) -> Standing:
        if self.setting.config.budget:
            return Standing()
        log = self._site_log
        own = (
            self._standing_of(client, record) if (record := log.verified()) else Standing(log.name)
        )
        return replace(own, released_before=log.released_before())

    def keep_run(self, arrays: Arrays, summary: SummaryWithHistory) -> None:
        reading = self._config.model_dump(include=set(ReadOptions.model_fields))
        for name in ("users_file", "items_file"):
            if reading[name]:
                reading[name] = Path(reading[name]).expanduser().absolute()
        config, folder = self.setting.config.changed(data=self._data, **reading), self._folder
        own: Summary = {
            "status": "completed",
            "held-by": "site",
            "run": self.setting.run,
            "data": Path(self._data).name,
            "clients": config.clients,
            "config": config.settings(),
            "private-state": folder.private.has_final_state,
            "set-aside": rows_set_aside(self.dataset_of(0)),
        }
        folder.private.create()
        folder.private.keep_source(self.setting.run, config.settings(), "")
        keep_findings(folder.private, self.dataset_of(0))
        folder.write_model(arrays, self.setting.public)
        write_json(folder.history_file, summary.pop("history"))
        summary.update(own | self._ledger.statement())
        held_out = self.store(0).first("purpose", self._purpose) == "research"
        held_out &= not summary["all-rows"]  # a site that came late has missed the first hello
        folder.write_summary(summary | judge(folder, summary, {"": self._export}, held_out))
        write_report(folder)
        if not config.budget and (gap := summary["floor"]["gap"]):
            with disclosure_of(self._state, self.setting.run) as disclosure:
                disclosure.floor_gap = gap

    def amend_run(self, entries: Summary) -> None:
        self._folder.write_summary(self._folder.read_summary() | entries)
        write_report(self._folder)


def _kind_of(request: Request) -> str:
    """Of the reply, as the record of disclosures names it."""
    question = request.question
    if request.task == Task.FINISH and not question.expects:
        return "receipt"
    if request.task == Task.TRAIN and request.setting.config.model == "gcn":
        weights = unprefixed("weights", question.arrays)
        if all(name.startswith(PREFIX) for name in weights):
            return "ranker-training"
    return question.name
