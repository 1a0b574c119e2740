"""What `fedrec status` prints for a server, a site or a folder of runs."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from fedrec_flwr.data.text import printable
from fedrec_flwr.deployment.site_folder import is_server, state_at
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.ages import describe_promoted, describe_state, local_time
from fedrec_flwr.runs.disclosures import read_disclosures
from fedrec_flwr.runs.promotion import RunState, runs_in

_RUNS_SHOWN = 5


def describe_status(path: Path) -> Iterator[str]:
    """Section by section. A SuperLink that is down raises last, since the runs are on disk."""
    if is_server(path):
        from fedrec_flwr.deployment.server import Server

        server = Server(path)
        try:
            yield _section("Sites", server.describe_sites())
        finally:
            yield from _of_runs(runs_in(path / "runs"), server.runs())
    elif state := state_at(path):
        yield from _of_runs(runs := runs_in(state / "runs"), runs)
        if (last := read_disclosures(state)[-1:]) and last[0].refusal:
            refusal = f"{local_time(last[0].last)}  {last[0].run}  {last[0].refusal}"
            yield _section("Refused", [refusal])
    elif runs := runs_in(path.expanduser()):
        yield from _of_runs(runs, runs)
    else:
        raise FedrecError(
            f"{path} is not a server's folder as fedrec prepare writes it, nor a site or a folder "
            "of runs."
        )


def _of_runs(in_folder: list[RunState], known: list[RunState]) -> Iterator[str]:
    yield _section("Promoted", describe_promoted(in_folder))
    yield _section("Last runs", [*map(describe_state, known[:_RUNS_SHOWN])] or ["none"])


def _section(title: str, lines: list[str]) -> str:
    return "\n  ".join([f"{title}:", *map(printable, lines)])
