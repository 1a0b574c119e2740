"""Whether a run begins a log or continues one. It is settled once the clients have said hello."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.splits import is_for_serving
from fedrec_flwr.data.text import listed
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.privacy.log.batch import FIT_BATCH, TEST_BATCH, Batch, Overlap, Standing
from fedrec_flwr.privacy.log.store import Log
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.logs import Logs
from fedrec_flwr.summary import Summary, log_name
from server_app.plan import Plan

_MOST_MISSING = 0.02  # of the earlier rows, besides the oldest, for auto to continue
_NEARLY_THE_SAME = 0.9
_REBUILD = 'give continue-from=none, and set rebuild-log = "{}" in each node\'s config'


@dataclass(frozen=True)
class LogChoice:
    """It is a checkpoint, so a resumed run keeps it."""

    name: str = ""  # empty if the run keeps no log
    new_batch: int = 0  # see `LogSetting`
    rebuild: bool = False
    adds: bool = False  # whether a batch follows the test
    earlier_run: str = ""


def pinned_settings(config: RunConfig) -> dict[str, Any]:
    """Those that say what an entry is. Sums under other values would not add up."""
    pinned = config.model_dump(
        by_alias=True, include={"min_rating", "min_shared_users", "use_time"}
    )
    return pinned | {"partition": "sites" if config.partition == "sites" else "dealt"}


def candidate(plan: Plan, logs: Logs) -> Log | None:
    """The log that `continue-from` names or, in a simulation, the newest of the same data."""
    config = plan.config
    if config.continue_from not in ("auto", "none"):
        return logs.of_run(RunFolder.at(config.continue_from))
    if not (config.continue_from == "auto" and config.out and plan.simulated):
        return None
    own = [log for log in logs.all() if log.notes["data"] == plan.source]
    return max(own, key=lambda log: _preference(log, config), default=None)


def _preference(log: Log, config: RunConfig) -> tuple[bool, float]:
    return log.notes["model"] == config.model, log.notes["finished"]


def in_simulation(
    plan: Plan, folder: RunFolder, log: Log | None, members: Mapping[str, Standing], run: str
) -> LogChoice:
    """`log` is the candidate, with which the members have compared their rows."""
    config = plan.config
    if log is None:
        earlier = list(_earlier_runs(plan, folder)) if config.continue_from == "auto" else []
        if lost := [log_name(summary) for summary in earlier if summary.get("log")]:
            raise FedrecError(
                f"The log {lost[-1]} of an earlier run on this data is missing from "
                f"{Logs.beside(folder).path}. Restore it, or give continue-from=none."
            )
        return LogChoice(run, rebuild=any("log" not in summary for summary in earlier))
    _check_records(log, members)
    changed = _changed_setting(log, config)
    if config.continue_from != "auto":
        if changed:
            raise FedrecError(f"continue-from: {changed} Give continue-from=none for a new log.")
        return _continued(log, members.values())
    verdict = _verdict(log, members)
    if verdict == "unclear":
        raise FedrecError(
            f"The data has changed since the run {log.notes['last-run']}, but has not kept its "
            "rows. If it is the same shop's, give continue-from=RUN with that run: two models that "
            "are trained apart give away the users in whom they differ. If it is other data, or "
            "another split of it, give continue-from=none."
        )
    untouched = not (log.notes["continued"] or log.notes["rebuild"])
    if verdict == "other" or (verdict == "same" and untouched):
        return LogChoice(run)
    return LogChoice(run, rebuild=True) if changed else _continued(log, members.values())


def _verdict(
    log: Log, members: Mapping[str, Standing]
) -> Literal["same", "continues", "unclear", "other"]:
    found = [member.overlap for member in members.values() if member.overlap]
    rows = Overlap(*np.sum(found, axis=0).tolist()) if found else Overlap()
    if not rows.kept + rows.withheld:  # no user is the same
        return "other"
    missing, is_new = rows.erased + rows.withheld, _has_new_rows(log, members.values())
    if not (missing or rows.expired or is_new or set(members) != set(log.notes["roster"])):
        return "same"
    # Another split takes rows from the users who stay, and gives them about as many others.
    resplit = not rows.ends_later and 0 < rows.gained <= 2 * rows.withheld
    share = rows.kept / (rows.kept + missing)
    if rows.kept and share >= 1 - _MOST_MISSING and not resplit:
        return "continues"
    return "unclear" if rows.ends_later or share >= _NEARLY_THE_SAME else "other"


def _earlier_runs(plan: Plan, folder: RunFolder) -> Iterator[Summary]:
    """The summaries of the runs without a budget, beside this one, on other rows of its data."""
    for path in sorted(folder.path.parent.glob("*/summary.json")) if plan.config.out else ():
        with suppress(FedrecError):
            summary = (run := RunFolder(path.parent)).read_finished()
            if summary["privacy"] or not (own := run.with_source(summary)):
                continue
            same = plan.config.partition != "sites" and plan.has_data(own["fingerprint"])
            if own["config"]["data"] == plan.source and not same:
                yield summary


def in_deployment(
    plan: Plan, logs: Logs, named: Log | None, members: Mapping[str, Standing], run: str
) -> LogChoice:
    """The sites know their log."""
    config, standings = plan.config, list(members.values())
    names = sorted({standing.log for standing in standings} - {""})
    if config.continue_from == "none" or not (names or named):
        return LogChoice(run, rebuild=any(standing.released_before for standing in standings))
    if len(names) > 1:
        raise FedrecError(
            f"The sites have different logs: {listed(names)}. To start a common one, "
            f"{_REBUILD.format('NAME')}."
        )
    log = named or logs.named(names[0])
    rebuild = f"To release all rows anew, with more noise, {_REBUILD.format((names or [run])[0])}."
    if log is None or names != [log.name]:
        raise FedrecError(
            f"The sites' log is {listed(names) or 'not that of continue-from'}, and none of that "
            f"name lies beside this run. Give continue-from=RUN with their last run. {rebuild}"
        )
    if not is_for_serving(config):
        raise FedrecError(
            f"split={config.split} would test on rows that are in the sites' log. Use split=auto, "
            f"which tests on the new rows. {rebuild}"
        )
    if FIT_BATCH in log.notes["awaited"] or not log.holding("totals"):
        raise FedrecError(f"The run {log.name} began the sites' log; resume it. {rebuild}")
    if changed := _changed_setting(log, config):
        raise FedrecError(f"{changed} {rebuild}")
    _check_records(log, members)
    return _continued(log, members.values())


def _changed_setting(log: Log, config: RunConfig) -> str:
    """A sentence, if the log has pinned another value."""
    now = pinned_settings(config)
    if config.goal not in ("auto", log.notes["goal"]):
        now["use-time"] = config.goal != "random" and config.use_time is not False
    for key, pinned in log.notes["settings"].items():
        if now[key] != pinned and not (key == "use-time" and now[key] is None):
            return f"The log was begun with {key}={pinned}, and this run has {key}={now[key]}."
    return ""


def _check_records(log: Log, members: Mapping[str, Standing]) -> None:
    """A client that has lost its record, or has an older copy, would release entries again."""
    for name, known in members_of(log).items():
        if name in members and members[name].last_batch < known["last"]:
            raise FedrecError(
                f"{name or 'The clients'}: the record of what went into the log {log.name} is "
                "missing, or is an old copy. Restore it, or give continue-from=none."
            )


def members_of(log: Log) -> dict[str, dict[str, int]]:
    """All who ever took part, each with the last batch that the log has from them."""
    members, last = log.notes.get("members", {}), max(log.numbers, default=-1)
    for name in log.notes.get("roster", []):
        if last >= members[name]["from"]:
            members[name]["last"] = last
    return dict(members)


def leave_out(log: Log, names: Iterable[str], batches: Sequence[Batch]) -> None:
    """Note that members of the run had no part in these batches, so their records lack them."""
    members, numbers = log.notes.get("members", {}), [batch.number for batch in batches]
    for member in (members[name] for name in names if numbers and name in members):
        if member["from"] < min(numbers):
            member["last"] = min(numbers) - 1
        member["from"] = max(member["from"], max(numbers) + 1)


def _has_new_rows(log: Log, members: Iterable[Standing]) -> bool:
    """Also if a batch was begun and never finished, since its rows still wait."""
    return any(
        standing.has_new_rows or not standing.log or standing.last_batch > log.notes["complete"]
        for standing in members
    )


def _continued(log: Log, members: Iterable[Standing]) -> LogChoice:
    members = list(members)
    last = max(*(member.last_batch for member in members), *log.numbers, TEST_BATCH - 1)
    return LogChoice(
        log.name, last + 1, adds=_has_new_rows(log, members), earlier_run=log.notes["last-run"]
    )
