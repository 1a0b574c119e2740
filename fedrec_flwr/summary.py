"""Every key of a run's `summary.json`, with its type and meaning.

A summary is a plain dictionary. It grows as the run goes on, so no key is required, and a function
that gives some of its entries returns a `Summary` too.
"""

from __future__ import annotations

from typing import Any, Literal, TypedDict, get_args

Metrics = dict[str, float]  # by name, such as `ndcg@20`; `users` counts who was tested
Intervals = dict[str, list[float]]  # the two ends of each 95% interval

# The keys of `Summary` that hold one ranking's metrics.
RankingKey = Literal[
    "metrics", "metrics-shared-only", "metrics-before-fedavg", "metrics-earlier", "metrics-alone"
]
RANKING_KEYS: tuple[RankingKey, ...] = get_args(RankingKey)
LeadKey = Literal["lead-intervals", "hit-lead-intervals"]

Floor = TypedDict(
    "Floor",
    {
        "min-shared-users": int,  # nothing is opened that fewer users have
        "gap": str | None,  # why that did not hold in this run
    },
)

Privacy = TypedDict(
    "Privacy",
    {
        "epsilon": float,  # as spent
        "delta": float,
        "trust": str,
        "mechanism": str,
        "unit": str,  # what the guarantee protects, in words
        "outside-the-guarantee": str,
    },
)

CoordinateNoise = TypedDict(
    "CoordinateNoise",
    {
        "coordinate-epsilon": float,
        "total-epsilon": float,  # over all coordinates and rounds
        "covers": str,  # in words
    },
)

LogEntry = TypedDict(
    "LogEntry",
    {
        "name": str,
        "continues": str | None,  # the run that last added to the log
        "trained": bool,  # false if the earlier run's weights were kept
        "new-rows": bool,
        "rebuild": bool,  # whether the log began anew on rows that were released before
    },
)

ClientResults = TypedDict(
    "ClientResults",
    {
        "users": int,  # who were tested
        "metrics": Metrics,
        "alone": Metrics,  # of the model that the client trained by itself
        "alone-baselines": dict[str, Metrics],  # of simple lists from its own rows
        "gain": Metrics,  # `metrics` less `alone`
        "gain-interval": Intervals,
    },
    total=False,
)

Summary = TypedDict(
    "Summary",
    {
        # The run and its state
        "format": int,
        "run": str,  # its unique name; a run that was refused has none
        "flower-run-id": str,
        "status": Literal["running", "completed", "failed", "interrupted", "damaged"],
        "error": str,  # why it stopped, or cannot be read; `damaged` is never stored
        "resumable": bool,  # after a stop: whether resuming can help
        "held-by": Literal["simulation", "server", "site"],  # whose folder this is
        "checksums": dict[str, str | None],  # of the run's other files; `storage` adds its own
        "private-state": bool,  # whether lists need the private folder
        # What was trained, and on which data
        "config": dict[str, Any],  # the settings; paths keep only their last part
        "data": str,  # the name of the data set
        "fingerprint": str,  # a keyed hash of the data
        "clients": int,
        "left-out": list[str],  # the sites that refused to take part, with their reasons
        "split": str,  # as decided, so never `auto`
        "use-time": bool,  # as decided
        "rated": bool,  # whether the rows have ratings
        "set-aside": dict[str, Any],  # at a site: the `rows` in use, and the others' `reasons`
        "all-rows": bool,  # whether the saved model has learned from the test rows too
        "log": LogEntry | None,
        "data-until": str,  # the last day of the log's rows
        # FedAvg
        "rounds": int,
        "best-round": int,  # the one that was kept
        "fedavg-left-out": bool,  # whether the lists go without its result
        "lost-rounds": int,
        "dropouts": int,  # simulated ones, over all rounds
        "client-models": int,  # sets of weights that the strategy keeps for some clients
        # Time and traffic
        "train-seconds": float,  # from the first exchange to the model that is tested
        "exchanges": int,  # round trips to the clients
        "exchange-seconds": dict[str, float],  # by question
        "bytes-up-per-client": int,  # of arrays, without Flower's framing
        "bytes-down-per-client": int,
        # Privacy
        "secure-sum": bool,
        "floor": Floor,
        "privacy": Privacy | None,  # `None` without a budget
        "coordinate-noise": CoordinateNoise,
        "max-epsilon": dict[str, float],  # at a site: its `limit`, and what is `left`
        # The test
        "metrics": Metrics,  # empty without a test
        "metrics-shared-only": Metrics,  # under a budget: without what each client fits itself
        "metrics-before-fedavg": Metrics,
        "metrics-earlier": Metrics,  # in a continued run: of the model before it
        "baselines": dict[str, Metrics],  # `popularity`, `trending` and `repeats`, where they apply
        "lead-intervals": Intervals,  # of the lead over each baseline, in NDCG@20
        "hit-lead-intervals": Intervals,  # the same in the share of users with a hit
        "tested-clients": int,  # whose users the metrics cover
        "test-sample": float,  # the share of users who were tested, if not all
        "test-items": Literal["with-rows"],  # of a huge catalogue, only those were ranked
        "examples": list[dict[str, Any]],  # new users' lists: `liked`, `items` and maybe `member`
        # Each client, and its gain over training alone
        "per-client": dict[str, ClientResults],  # by name; a site has only its own
        "per-client-spread": dict[str, Metrics],  # `least`, `mean`, `most` and `sd`
        "metrics-alone": Metrics,  # over all clients' test users
        "gain-interval": Intervals,  # of `metrics` less `metrics-alone`
        "alone-seconds": float,  # added up over the clients
        "alone-gap": str | None,  # why training alone gave no result
        "sites-trained-alone": bool,  # at a server, which never learns their gain
        # Promotion
        "finished": str,  # in ISO 8601
        "held-back": dict[str, str] | None,  # the `cause` and the `reason`; `None` if promoted
        # Runs of fedrec 0.1.0
        "holds-own-state": bool,  # added on reading: it has no private folder
        "began-without-floor": bool,
    },
    total=False,
)


class SummaryWithHistory(Summary, total=False):
    """As a site is sent it, and as an experiment keeps it."""

    history: list[dict[str, Any]]  # one entry a FedAvg round


def log_name(summary: Summary) -> str:
    """Of the log that the run added to; empty if it keeps none."""
    log = summary.get("log")
    return log["name"] if log else ""


def continued_run(summary: Summary) -> str | None:
    """The run whose log this one continues."""
    log = summary.get("log")
    return log["continues"] if log else None


def decided_split(summary: Summary) -> dict[str, Any]:
    """The settings that the run decided, to lay over its `config`."""
    return {"split": summary["split"], "use-time": summary["use-time"]}
