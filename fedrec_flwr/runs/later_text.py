"""What `fedrec evaluate` found, in words."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from fedrec_flwr.data.description import describe_set_aside
from fedrec_flwr.evaluation.metrics import HEADLINE
from fedrec_flwr.runs.gain_text import gain_parts
from fedrec_flwr.summary import Summary

_OUTCOMES = {"gains": "is better than", "tie": "ties, within noise, with", "loses": "is worse than"}


def describe_evaluation(result: dict[str, Any], summary: Summary) -> Iterator[str]:
    """The verdict, and then whatever a reader must know about the rows."""
    users, rows = result["metrics"]["users"], result["rows"]
    yield f"{users:,} users chose something later; NDCG@20 is {result['metrics'][HEADLINE]:.4f}."
    if best := result.get("best-baseline"):
        gain, interval, verdict = gain_parts(best | {"alone": result["baselines"][best["name"]]})
        yield (
            f"The model {_OUTCOMES[verdict]} the best baseline, {best['name']}: {gain}, with a "
            f"95% interval of {interval}."
        )
    for name, own in result.get("per-client", {}).items():
        yield f"{name}: {own['users']:,} users, NDCG@20 {own['metrics'][HEADLINE]:.4f}."
    if "metrics-new-users" in result:
        new, known = (result[f"metrics-{kind}-users"][HEADLINE] for kind in ("new", "known"))
        yield (
            f"{result['new-users']:,} users are new, and got a new user's list: NDCG@20 is "
            f"{new:.4f} for them, and {known:.4f} for the others."
        )
    elif result["new-users"]:
        yield "All of these users are new to the run. Ids are compared as text."
    yield describe_set_aside(result["set-aside"])
    notes = {
        "disliked": "are dislikes or returns, which no list needs to hold",
        "new-items": "have an item that the run lacks, and count as misses; --new-items adds items",
        "early": "are older than the newest of the users' earlier rows or of the training rows. "
        "The run may have learned from them, which flatters the figures",
        "undated": "repeat a pair in the users' earlier rows, and no dates show that they are "
        "later. If they are training rows, they flatter the figures",
    }
    yield from (f"{rows[key]:,} rows {note}." for key, note in notes.items() if rows[key])
    if summary["held-by"] == "site" or summary["config"]["partition"] == "sites":
        yield "A site's baselines count its own rows only."
    if not summary.get("all-rows", summary["split"] == "none") and summary["split"] != "test-file":
        yield (
            "This run held out test rows: the baselines count them, and the model has not learned "
            "from them. Train with split=none to use all rows."
        )
