"""The clients' own results in words, for the terminal and the pages alike."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fedrec_flwr.evaluation.gain import verdict_of
from fedrec_flwr.evaluation.metrics import HEADLINE
from fedrec_flwr.summary import ClientResults, Summary

PerClient = Mapping[str, Mapping[str, Any]]
_CLEARLY = 1.02
_MOST_NAMED = 10
VERDICT_WORDS = {"gain": "gains", "tie": "tie", "loss": "loses"}


def in_percent(difference: float, reference: float) -> str:
    """Of the reference, unless that is 0."""
    return f"{difference / reference:+.1%}" if reference else f"{difference:+.4f}"


def gain_parts(entry: Mapping[str, Any], key: str = HEADLINE) -> tuple[str, str, str]:
    """The gain, its interval and the verdict, in percent of the figure alone."""
    if "gain" not in entry:
        return "", "", ""
    alone, interval = entry["alone"][key], entry["gain-interval"][key]
    gain, low, high = (in_percent(value, alone) for value in (entry["gain"][key], *interval))
    return gain, f"{low} to {high}", VERDICT_WORDS[verdict_of(interval)]


def client_table(per_client: PerClient, key: str = HEADLINE) -> list[list[str]]:
    """The column names, and then a row for each client."""
    rows = [["client", "test users", "federated", "alone", "gain", "95% interval", "verdict"]]
    for name, entry in per_client.items():
        alone = f"{entry['alone'][key]:.4f}" if "alone" in entry else ""
        figures = f"{entry['users']:,}", f"{entry['metrics'][key]:.4f}", alone
        rows.append([name, *figures, *gain_parts(entry, key)])
    return rows if any(row[3] for row in rows[1:]) else [row[:3] for row in rows]


def describe_verdicts(per_client: PerClient, key: str = HEADLINE, noun: str = "client") -> str:
    """How many clients gain; empty if none has trained alone."""
    intervals = [entry["gain-interval"][key] for entry in per_client.values() if "gain" in entry]
    if not intervals:
        return ""
    counts = Counter(map(verdict_of, intervals))
    parts = []
    for kind in ("gain", "tie", "loss"):
        if number := counts[kind]:
            parts.append(f"a {kind} for {number:,} {noun if number == 1 else noun + 's'}")
    return f"By their own scores, joining is {' and '.join(parts)}."


def describe_weak_alone(per_client: PerClient, key: str = HEADLINE) -> str:
    """Where a client's own simple list beats its model alone, its gain flatters the federation."""
    found = []
    for name, entry in per_client.items():
        lists = {kind: metrics[key] for kind, metrics in entry.get("alone-baselines", {}).items()}
        best = max(lists, key=lists.__getitem__, default=None)
        if best and lists[best] > _CLEARLY * entry["alone"][key]:
            gain = entry["metrics"][key] / lists[best] - 1
            found.append(f"{name} {gain:+.1%} ({best}, {lists[best]:.4f})")
    if not found:
        return ""
    more = f" and {len(found) - _MOST_NAMED} more" if len(found) > _MOST_NAMED else ""
    return (
        "Where a simple list from a client's own rows beats its model alone, the gain over that "
        f"list is the fairer one: {'; '.join(found[:_MOST_NAMED])}{more}."
    )


def describe_own_gain(entry: ClientResults) -> str:
    """A site's verdict; empty if it has not trained alone."""
    gain, interval, verdict = gain_parts(entry)
    if not verdict:
        return ""
    opening = {
        "gains": "This site gains from taking part",
        "tie": "For this site, taking part and training alone are a tie, within noise",
        "loses": "This site does better alone",
    }[verdict]
    ours, alone = entry["metrics"][HEADLINE], entry["alone"][HEADLINE]
    return (
        f"{opening}. Its lists score {ours:.4f} with the federation and {alone:.4f} alone ({gain}; "
        f"95% interval {interval})."
    )


def describe_spread(summary: Summary, noun: str = "client") -> str:
    """Of the clients whose figures the server knows."""
    if (shown := len(summary.get("per-client", {}))) < 2:
        return ""
    least, mean, most, deviation = (
        summary["per-client-spread"][name][HEADLINE] for name in ("least", "mean", "most", "sd")
    )
    text = (
        f"NDCG@20 over {shown:,} {noun}s: {least:.4f} to {most:.4f}, mean {mean:.4f}, standard "
        f"deviation {deviation:.4f}."
    )
    left = summary["clients"] - shown
    return text + (f" Left out for having few or no test users: {left:,}." if left else "")


def why_no_gain(summary: Summary) -> str:
    """Empty if there is a gain, or could be none."""
    if gap := summary.get("alone-gap"):
        return f"Training alone gave no result: {gap}."
    if summary["held-by"] == "server":
        told = summary.get("sites-trained-alone")
        return "Each site's own report shows its gain over training alone." if told else ""
    entries = summary.get("per-client", {}).values()
    if summary["clients"] == 1 or all("alone" in entry for entry in entries):
        return ""
    return "To see the gain over training alone, set train-alone=true."
