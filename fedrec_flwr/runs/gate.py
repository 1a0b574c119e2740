"""Whether a finished run promotes itself. A site, a server and a simulation judge alike."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fedrec_flwr.data.export import Exports, first_loss
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.gain import interval_of, verdict_of
from fedrec_flwr.evaluation.metrics import HEADLINE
from fedrec_flwr.runs.evidence import Evidence, PairedScores
from fedrec_flwr.runs.exports import keep_exports, read_exports
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.predecessor import earlier_runs
from fedrec_flwr.runs.promotion import Cause, Hold, RunState, moment_after, promoted_among
from fedrec_flwr.runs.users import IN_MEMORY
from fedrec_flwr.summary import Summary, continued_run, log_name

FEWEST_USERS = 30  # with fewer, a test proves nothing
_OF_A_TEST = (
    "split",
    "split-date",
    "test-fraction",
    "seed",
    "min-rating",
    "repeats",
    "sampled-negatives",
)


def judge(folder: RunFolder, summary: Summary, exports: Exports, held_out: bool) -> Summary:
    """The summary's entries `finished` and `held-back`. `held_out` is for a research split."""
    keep_exports(folder, summary["run"], exports)
    runs = earlier_runs(folder)
    hold = None
    if held_out:
        reason = f"Its test rows were held out for research, by split={summary['split']}."
        hold = Hold(Cause.RESEARCH_SPLIT, reason)
    elif (before := promoted_among(runs)) and _is_same_shop(folder, summary, exports, before):
        paired = Evidence(folder).scores_against(before.summary["run"])
        same_rows = bool(exports) and exports == _exports_of(before)
        hold = _lost_data(exports, before) or _worse_than(before, summary, paired, runs, same_rows)
    hold = hold or _worse_than_lists(summary)
    return {"finished": moment_after(runs), "held-back": vars(hold) if hold else None}


def _is_same_shop(folder: RunFolder, summary: Summary, exports: Exports, other: RunState) -> bool:
    """A researcher's folder holds runs on many data sets, which say nothing about each other."""
    if summary["held-by"] != "simulation" or log_name(summary) == log_name(other.summary) != "":
        return True
    with suppress(FedrecError):
        ours, theirs = folder.with_source(summary), other.folder.with_source(other.summary)
        in_files = IN_MEMORY not in (summary["data"], other.summary["data"])
        if in_files and ours and theirs and ours["config"]["data"] == theirs["config"]["data"]:
            return True
    earlier = _exports_of(other)
    return any(
        exports[site].is_mostly_in(earlier[site]) for site in exports.keys() & earlier.keys()
    )


def _exports_of(run: RunState) -> Exports:
    """An old run's damaged file must not fail a new run."""
    with suppress(FedrecError):
        return read_exports(run.folder, run.summary["run"])
    return {}


def _lost_data(exports: Exports, before: RunState) -> Hold | None:
    loss = first_loss(exports, _exports_of(before))
    reason = f"Its data has lost much since {before.name}: {loss}."
    return Hold(Cause.LOST_DATA, reason) if loss else None


def _worse_than(
    before: RunState, summary: Summary, paired: PairedScores, runs: list[RunState], same_rows: bool
) -> Hold | None:
    """Where the two could not be told apart on new rows, their earlier tests may tell."""
    how = None
    if paired.users >= FEWEST_USERS:
        ours, theirs, squares = (
            x / paired.users for x in (paired.ours, paired.theirs, paired.squares)
        )
        verdict = verdict_of(interval_of(ours - theirs, squares, paired.users).tolist())
        if verdict == "gain":
            return None
        if verdict == "loss":
            how = f"{_figures(ours, theirs, paired.users)} whose newest rows neither has trained on"
    if same_rows:
        how = how or _on_the_same_test(summary, before.summary)
    how = how or _as_a_list(summary, before, runs)
    reason = f"It is worse than {before.name}: {how}."
    return Hold(Cause.WORSE_THAN_PREDECESSOR, reason) if how else None


def _on_the_same_test(ours: Summary, theirs: Summary) -> str | None:
    """Each was tested before it took the test rows up, and then set beside the popularity list.

    The noise in their difference is at most the sum of that in their leads over this list.
    """
    leads = [_leads(summary).get("popularity") for summary in (ours, theirs)]
    if not (leads[0] and leads[1] and _test_of(ours) == _test_of(theirs)):
        return None
    scores = ours["metrics"][HEADLINE], theirs["metrics"][HEADLINE]
    if scores[1] - scores[0] <= (np.ptp(leads[0]) + np.ptp(leads[1])) / 2:
        return None
    return f"{_figures(*scores, ours['metrics']['users'])} of the same test"


def _as_a_list(summary: Summary, before: RunState, runs: Iterable[RunState]) -> str | None:
    """A model that is one of the simple lists has been set beside every earlier run."""
    name, model = summary["config"]["model"], before.summary["config"]["model"]
    promoted = (run.summary for run in runs if run.promoted)
    of_model = (one for one in promoted if one["config"]["model"] == model != name)
    # A run on unchanged rows repeats a test, and adds no evidence.
    tests = {str(one["metrics"]): one for one in of_model if name in _leads(one)}.values()
    if not tests:
        return None
    users = np.array([one["metrics"]["users"] for one in tests])
    low, high = np.array([_leads(one)[name] for one in tests]).T * users / users.sum()
    lead, margin = (low + high).sum() / 2, np.linalg.norm(high - low) / 2
    if lead <= margin:
        return None
    return (
        f"in the promoted runs' tests, {model} has led {name} by {lead:.4f} in NDCG@20, on "
        f"{users.sum():,} users"
    )


def _worse_than_lists(summary: Summary) -> Hold | None:
    for name, interval in _leads(summary).items():
        if verdict_of(interval) == "loss" and name != summary["config"]["model"]:
            scores = summary["metrics"][HEADLINE], summary["baselines"][name][HEADLINE]
            figures = _figures(*scores, summary["metrics"]["users"])
            reason = f"It is worse than the {name} list: {figures} of its test."
            return Hold(Cause.WORSE_THAN_SIMPLE_LIST, reason)
    return None


def _leads(summary: Summary) -> dict[str, list[float]]:
    """The interval of its lead over each simple list, if enough users were tested."""
    enough = summary["metrics"].get("users", 0) >= FEWEST_USERS
    return dict(summary.get("lead-intervals", {})) if enough else {}


def _test_of(summary: Summary) -> list[Any]:
    """With the rows, this settles a test."""
    settings = [summary["config"].get(key) for key in _OF_A_TEST]
    return [*settings, summary["metrics"]["users"], continued_run(summary)]


def _figures(ours: float, theirs: float, users: float) -> str:
    return f"NDCG@20 {ours:.4f} against {theirs:.4f}, on {users:,} users"
