"""How old a run's model and data are, for `fedrec status` and `/metrics`."""

from __future__ import annotations

import time
from contextlib import suppress
from datetime import datetime

from fedrec_flwr.data.calendar import DAY, date_of, seconds_of
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.exports import read_exports
from fedrec_flwr.runs.promotion import RunState, last_held_back, promoted_among


def data_end(run: RunState) -> float | None:
    """When the rows that it was trained on end, if known. A server knows only the day."""
    with suppress(FedrecError):
        exports = read_exports(run.folder, run.summary["run"]).values()
        if end := max((export.end for export in exports), default=0):
            return end
    day = run.summary.get("data-until")
    return seconds_of(day) + DAY - 1 if day else None


def age_of(moment: float) -> float:
    """In seconds."""
    return max(time.time() - moment, 0)


def describe_promoted(runs: list[RunState]) -> list[str]:
    """What a folder of runs stands for, and why not for a later one."""
    lines = ["none"]
    if run := promoted_among(runs):
        end = data_end(run)
        lines = [
            run.name,
            f"model: finished {local_time(run.finished)}, {_ago(run.finished)}",
            f"data: ends {date_of(end)}, {_ago(end)}" if end else "data: no dates are known",
        ]
    if (held := last_held_back(runs)) and held.hold:
        lines.append(f"{held.name} is not promoted. {held.hold.reason}")
    return lines


def describe_state(run: RunState) -> str:
    """One line."""
    state = ": ".join(run.summary[key] for key in ("status", "error") if key in run.summary)
    if run.status == "completed":
        state += f", not promoted: {run.hold.reason}" if run.hold else ", promoted"
    if left_out := run.summary.get("left-out"):
        state = f"{state.removesuffix('.')}. Left out: {' '.join(left_out)}"
    return f"{local_time(run.finished)}  {run.name}  {state}"


def local_time(seconds: float) -> str:
    """To the minute."""
    return f"{datetime.fromtimestamp(seconds):%Y-%m-%d %H:%M}"


def _ago(moment: float) -> str:
    days = age_of(moment) / DAY
    return f"{24 * days:.1f} hours ago" if days < 2 else f"{days:,.0f} days ago"
