"""The parts of a page that a member's manager reads after its opening."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from fedrec_flwr.evaluation.metrics import HEADLINE, HITS
from fedrec_flwr.reports.answers import score_name
from fedrec_flwr.reports.content import Block, Cell, Code, Ranking, Table
from fedrec_flwr.reports.leads import Lead
from fedrec_flwr.reports.wording import party, sentences
from fedrec_flwr.runs import gain_text
from fedrec_flwr.runs.gain_text import VERDICT_WORDS, PerClient, in_percent
from fedrec_flwr.runs.text import user_options
from fedrec_flwr.summary import ClientResults, Summary

_MOST_OPEN = 50  # clients in a table that is not folded
_MOST_ROWS = 200
_ALONE = (
    "'Alone' is the same model trained on one party's rows only, and tested on the same users. "
    "Other users would have given a somewhat different gain, and the 95% interval says how "
    "different. If it holds zero, the gain could be chance, and is called a tie."
)


def own_entry(summary: Summary) -> ClientResults:
    """A site's own results; empty for any other summary."""
    if summary["held-by"] != "site":
        return {}
    return next(iter(summary.get("per-client", {}).values()), ClientResults())


def own_lead(entry: ClientResults, key: str) -> Lead:
    """Of a client that has trained alone."""
    interval = entry.get("gain-interval", {}).get(key)
    return Lead.of(key, entry["metrics"], entry["alone"], interval, "alone")


def client_blocks(summary: Summary) -> list[Block]:
    """The clients whose figures the server knows, or the one site."""
    if "gain" in (entry := own_entry(summary)):
        where = (
            "This site trained alone and worked out its gain itself, and sent neither to anyone."
        )
        return [_own_table(entry), where]
    if summary["held-by"] == "site" or not summary.get("per-client"):
        return []
    table = client_table(summary["per-client"], party(summary))
    return [table, *filter(None, [gain_text.describe_spread(summary, party(summary))])]


def client_table(per_client: PerClient, noun: str, key: str = HEADLINE) -> Table:
    """One row a client. Its gain stands beside its name."""
    rows = [_client_row(entry, key) for entry in list(per_client.values())[:_MOST_ROWS]]
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    title = f"The {score_name(key)} of each {noun}'s own users"
    if len(per_client) > _MOST_ROWS:
        title += f" (the first {_MOST_ROWS} {noun}s)"
    note = ""
    if "alone" in columns:
        note = sentences(_ALONE, gain_text.describe_weak_alone(per_client, key))
    cells = [
        (name, *(row[column] for column in columns))
        for name, row in zip(per_client, rows, strict=False)
    ]
    return Table(title, (noun, *columns), cells, note, folded=len(rows) > _MOST_OPEN)


def _client_row(entry: Mapping[str, Any], key: str) -> dict[str, Cell]:
    gain, interval, verdict = gain_text.gain_parts(entry, key)
    metrics, alone = entry["metrics"], entry.get("alone")
    return {
        "gain": gain,
        "verdict": verdict,
        "95% interval": interval,
        "federated": f"{metrics[key]:.4f}",
        "alone": f"{alone[key]:.4f}" if alone else "",
        "users with a hit": f"{metrics[HITS]:.1%}",
        "with a hit alone": f"{alone[HITS]:.1%}" if alone else "",
        "test users": entry["users"],
    }


def _own_table(entry: ClientResults) -> Table:
    measures = {
        HITS: ("Users with a hit", ".1%"),
        HEADLINE: ("List score (NDCG@20)", ".4f"),
        "recall@20": ("Part of a user's choices that the list held", ".1%"),
    }
    rows = []
    for key, (label, form) in measures.items():
        lead, interval = own_lead(entry, key), "too few users"
        if math.isfinite(lead.margin):
            interval = " to ".join(in_percent(end, lead.theirs) for end in lead.interval)
        gain, verdict = in_percent(lead.difference, lead.theirs), VERDICT_WORDS[lead.verdict]
        rows.append(
            (label, gain, verdict, interval, f"{lead.ours:{form}}", f"{lead.theirs:{form}}")
        )
    columns = ("measure", "gain", "verdict", "95% interval", "federated", "alone")
    return Table(f"This site's {entry['users']:,} test users", columns, rows, _ALONE)


def meaning(metrics: Mapping[str, float]) -> list[Block]:
    """What the test's figures say, and what they do not."""
    if HEADLINE not in metrics:
        return []
    blocks: list[Block] = [
        "The list score, NDCG@20, counts every hit, and one near the top most: 0 is no hit for "
        "anyone, and 1 a perfect list for everyone. So lists can score higher although no more "
        f"users get a hit. Here a list held {20 * metrics['precision@20']:.1f} hits on average.",
        "Both figures measure how well past choices were foreseen, not how much more a list would "
        "sell. Set them only beside figures from the same users, since some users are harder to "
        "foresee than others.",
        "A tie is a difference that this test cannot tell from chance. It may still be real, and a "
        "test with more users might show it. Training with another seed also moves the figures.",
    ]
    if "rmse" in metrics:
        blocks.append(f"A predicted rating was off by {metrics['mae']:.2f} on average (MAE).")
    return blocks


def example_blocks(summary: Summary) -> list[Block]:
    """Empty for a run that stored none."""
    if not (examples := summary.get("examples")):
        return []
    about = "The users are made up, since this page may be handed over."
    is_consortium = summary["held-by"] != "site" and party(summary) == "member"
    if is_consortium and "member" not in examples[0]:
        about += " These lists draw on all members' items; a member's own hold only what it sells."
    blocks: list[Block] = [about]
    for example in examples:
        where = f" at {example['member']}" if "member" in example else ""
        blocks.append(Ranking(f"A new user{where} who liked {example['liked']}", example["items"]))
    if summary["held-by"] == "server":
        return blocks
    return [
        *blocks,
        "For a real user's list, with the reasons for it:",
        Code(f"fedrec recommend RUN {user_options(summary)} --reasons 2"),
    ]
