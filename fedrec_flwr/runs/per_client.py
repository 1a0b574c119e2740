"""Each client's own test results, and its gain over training alone.

A client computes them and keeps them in its private folder. None of it is ever sent: a site puts
them into its own summary, and a simulation, which holds all the data anyway, reads every client's.
Without secure sum, a deployment's server can tell each site's metrics from the sums that it sent.
"""

from __future__ import annotations

import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.evaluation.gain import paired_gain
from fedrec_flwr.evaluation.totals import ranking_metrics, rating_metrics
from fedrec_flwr.runs.private import PrivateFolder
from fedrec_flwr.storage import read_tree, write_tree
from fedrec_flwr.summary import ClientResults, Summary

UNFINISHED = "it did not finish"
# `client`, `name`, `pool`, `metrics` and `by-user`. Later also `alone`, with the last two,
# `baselines`, `sums`, `rating` and `seconds`; or `alone-gap`, which says why not.
Tested = dict[str, Any]
_FILE = "tested.safetensors"


def has_members(partition: str) -> bool:
    """Whether a simulation's clients are real parties, and not shares that were dealt."""
    return partition == "sites" or partition.startswith("column:")


def trains_alone(config: RunConfig, simulated: bool) -> bool:
    """Whether the clients also train alone. It about doubles a run's work."""
    if config.split == "none" or config.clients == 1:
        return False
    if config.train_alone is None:
        return has_members(config.partition) or not simulated
    return config.train_alone


def keep_tested(folder: Path, tested: Tested) -> None:
    """In a client's private folder."""
    write_tree(folder / _FILE, tested, private=True)


def take_tested(folder: Path) -> Tested | None:
    """What `keep_tested` stored, which is then removed."""
    tested = read_tree(folder / _FILE)
    (folder / _FILE).unlink(missing_ok=True)
    return tested


def own_entries(tested: Tested) -> Summary:
    """For a site's summary."""
    return {"per-client": {tested["name"]: _entry(tested)}, "alone-gap": tested.get("alone-gap")}


def take_all_tested(private: PrivateFolder) -> list[Tested]:
    """Of a simulation's clients, in their order."""
    kept = (take_tested(path.parent) for path in list(private.client("").glob(f"*/{_FILE}")))
    return sorted(filter(None, kept), key=lambda tested: tested["client"])


def all_entries(clients: list[Tested], config: RunConfig, rating_span: float) -> Summary:
    """For the server's summary. It leaves out a client whose figures are a few people's."""
    fewest = max(config.min_shared_users, 2)
    shown = [t for t in clients if t["metrics"].get("users", 0) >= fewest]
    entries: Summary = {}
    if shown and config.partition != "per-user":
        entries["per-client"] = per_client = {t["name"]: _entry(t) for t in shown}
        entries["per-client-spread"] = _spread([entry["metrics"] for entry in per_client.values()])
    if failed := [t for t in clients if t.get("alone-gap")]:
        entries["alone-gap"] = f"for {failed[0]['name']}, {failed[0]['alone-gap']}"
    elif alone := [t["alone"] for t in clients if "alone" in t]:
        total: dict[str, Any] = {
            key: sum(one[key] for one in alone) for key in ("sums", "rating", "seconds")
        }
        errors = rating_metrics(total["rating"], rating_span)
        entries["metrics-alone"] = ranking_metrics(total, 1) | errors
        entries["alone-seconds"] = round(total["seconds"], 3)
        entries |= _gain_of_all([t for t in clients if "alone" in t])
    return entries


def _gain_of_all(clients: list[Tested]) -> Summary:
    """The interval of the gain over all clients' test users together."""
    ours = np.vstack([tested["by-user"] for tested in clients])
    alone = np.vstack([tested["alone"]["by-user"] for tested in clients])
    return {"gain-interval": paired_gain(ours, alone)["gain-interval"]} if len(ours) > 1 else {}


def _entry(tested: Tested) -> ClientResults:
    entry: ClientResults = {"users": tested["metrics"]["users"], "metrics": tested["metrics"]}
    if alone := tested.get("alone"):
        entry |= {"alone": alone["metrics"], "alone-baselines": alone["baselines"]}
        if entry["users"] > 1:
            entry |= paired_gain(tested["by-user"], alone["by-user"])
    return entry


def _spread(clients: list[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Of each metric over the clients, who all weigh the same."""
    keys = [key for key in clients[0] if key != "users" and all(key in one for one in clients)]
    measures = {"least": min, "mean": statistics.fmean, "most": max, "sd": statistics.pstdev}
    return {
        name: {key: measure([one[key] for one in clients]) for key in keys}  # type: ignore[operator]
        for name, measure in measures.items()
    }
