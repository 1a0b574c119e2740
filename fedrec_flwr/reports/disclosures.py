"""What has left a site, in words for a reader who knows data protection and not recommenders."""

from __future__ import annotations

import textwrap
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fedrec_flwr.data.calendar import date_of
from fedrec_flwr.data.text import printable, quoted
from fedrec_flwr.reports.wording import counted
from fedrec_flwr.runs.disclosures import Disclosure, read_disclosures
from fedrec_flwr.runs.ledger_file import LEDGER, read_ledger
from fedrec_flwr.runs.promotion import runs_in
from fedrec_flwr.runs.pruning import pruned_runs

_WIDTH, _LABEL = 100, 14
_TABLES = {
    "days": "for each day, the numbers of active users and of rows",
    "returning": "the number of users who were active both before and after one date",
    "totals": "the total numbers of users, of rows and of pairs of liked items",
    "counts": "for each item and period, the number of users who chose it",
    "repeats": "for each item and period, the number of users who chose it again",
    "returns": "for each item, the number of users who returned it or ceased to like it",
    "pairs": "for each pair of items, a weighted count of the users who have both",
    "steps": "for each pair of items, a weighted count of the users who chose one after the other",
    "together": "for each pair of items, a weighted count of the buyers who had both in one order",
    "repeaters": "for each item, the number of users who chose it more than once",
    "ratings": "for each item, the sum of its ratings and their number",
    "values": "for each value of a user attribute, such as an age group, its users and their rows",
    "value-items": "for each item and value of a user attribute, the number of users with both",
}
_QUESTIONS = {
    "hello": (
        "a greeting, not masked: the site's name, a random identifier, public keys, which kinds of "
        "columns its data has, its last release, and whether it has new rows since"
    ),
    "census": "the total numbers of users and of rows, and encrypted keys for the other sites",
    "counts": "for each item, a weighted count of its users",
    "latest-times": "for each span of time, the number of users whose latest row lies in it",
    "recent-counts": "for each item, a weighted count of the users who chose it lately",
    "propagation": "for each item, the sum of its users' tastes, each written as a list of numbers",
    "ratings": "for each item, the sum of its ratings",
    "blend": (
        "sums over users that tell how much weight each part of the model deserves, and the number "
        "of users who can serve as examples"
    ),
    "choice": "sums over users of how well several variants of the model predict their latest rows",
    "training": (
        "changes to the model's weights from training on this site's rows, with the number of rows "
        "and sums of how well the model fits them. Weights may belong to single items"
    ),
    "ranker-training": (
        "changes to the weights of a small network that orders lists, from training on what this "
        "site's users chose last, with the number of rows and sums of how well it fits them. None "
        "of its weights belongs to a single item or user"
    ),
    "validation": "sums over users of how well the model in training predicts their latest rows",
    "test": (
        "sums over users of how well the model and the simple lists predict their newest rows, and "
        "which items were listed for anyone"
    ),
    "unmasking": "parts of random keys, with which the server takes the masks off a total; no data",
    "receipt": "a receipt for the model, or for the request to train alone; no data",
}
_INTRODUCTION = (
    "A row is one user's purchase, rating or other contact with one item. No row and no user's id "
    "is sent. The site sends sums over its users to the federation's server, and each run's entry "
    "lists them. The server makes a model of the sums, and every site receives that model."
)


def describe_disclosures(state: Path) -> str:
    """Of the node that keeps its state there. The oldest run comes first."""
    recorded, ledger = read_disclosures(state), read_ledger(state / LEDGER)
    summaries = [run.summary for run in runs_in(state / "runs")] + pruned_runs(state / "runs")
    known = ledger.keys() | {summary["run"] for summary in summaries if "run" in summary}
    blocks = [[f"What has left the site, from its record in {state}"], _wrapped(_INTRODUCTION)]
    for run in sorted(known - {one.run for one in recorded}):
        said = "It is older than this record, or its model was copied here."
        spent = _entry("Budget", _spent(ledger.get(run)))
        blocks.append([f"Run {run}", *_entry("Sent", f"Not known. {said}"), *spent])
    blocks += [_of_run(one, ledger.get(one.run)) for one in recorded]
    blocks.append(_wrapped(_total(recorded, ledger)))
    return "\n\n".join("\n".join(map(printable, block)) for block in blocks)


def _of_run(one: Disclosure, charged: dict[str, Any] | None) -> list[str]:
    lines = [f"Run {one.run}", *_entry("Date", f"{_moment(one.began)} to {_moment(one.last)} UTC")]
    if one.rows:
        lines += _entry("Partners", _partners(one))
        lines += _entry("Rows", _rows(one.rows))
        lines += _entry("Protection", _protection(one.settings, one.floor_gap))
        lines += _entry("Budget", _spent(charged))
    else:
        lines += _entry("Rows", "No sum over its rows was sent.")
    for number, upload in enumerate(one.uploads):
        messages = counted(upload["messages"], "message")
        text = f"{_size(upload['bytes'])} in {messages}: {upload_words(upload)}."
        lines += _entry("" if number else "Sent", text, bullet=True)
    if one.refusal:
        lines += _entry("Refused", f"The site told the server: {one.refusal}.")
    return lines


def upload_words(upload: dict[str, Any]) -> str:
    """A model of one's own may ask for sums that have no words here."""

    def unknown(name: str) -> str:
        return f"sums over this site's users, which the model calls {quoted(name)}"

    if tables := upload["tables"]:
        return "; ".join(_TABLES.get(name) or unknown(name) for name in tables)
    return _QUESTIONS.get(upload["question"]) or unknown(upload["question"])


def _partners(one: Disclosure) -> str:
    if one.partners:
        return ", ".join(one.partners)
    return f"{one.others} other sites, by the server's word" if one.others else "None."


def _rows(rows: dict[str, Any]) -> str:
    span = "without dates"
    if rows["last"]:
        span = f"dated {date_of(rows['first'])} to {date_of(rows['last'])}"
    text = f"The sums were made from {rows['count']:,} rows of {rows['users']:,} users, {span}."
    if rows["continued"]:
        text += " What an earlier run had released of its counts was not released again."
    return text


def _protection(settings: dict[str, Any], floor_gap: str) -> str:
    sentences = ["Not masked: the server saw this site's own sums."]
    if settings["masked"]:
        sentences = ["Masked: the server could read only the total over all sites."]
    if settings["noised"]:
        sentences.append("Noise was added that limits what can be learned about any one user.")
    elif settings["masked"] and (floor := settings["min-shared-users"]) > 1:
        sentences.append(
            f"A count by item, pair, day or attribute was revealed only if {floor} users or more "
            "were in it."
        )
    if floor_gap:
        sentences.append(f"A user's history may be exposed, as {floor_gap}.")
    return " ".join(sentences)


def _spent(charged: dict[str, Any] | None) -> str:
    if charged is None:
        return "None was spent: this run had no differential privacy."
    budget = charged["budget"]
    return (
        f"Epsilon {budget['epsilon']:g} and delta {budget['delta']:g} for each user, with "
        f"trust={budget['trust']}. The run used {min(charged['spent'], 1):.0%} of that, and counts "
        "in full."
    )


def _total(recorded: list[Disclosure], ledger: dict[str, Any]) -> str:
    size = sum(upload["bytes"] for one in recorded for upload in one.uploads)
    text = f"In all recorded runs, {_size(size)} was sent."
    if ledger:
        epsilon, delta = (
            sum(e["budget"][key] for e in ledger.values()) for key in ("epsilon", "delta")
        )
        text += f" The budgets add up to epsilon {epsilon:g} and delta {delta:g}."
    return text


def _entry(label: str, text: str, bullet: bool = False) -> list[str]:
    start = f"  {label}".ljust(_LABEL) + ("- " if bullet else "")
    return _wrapped(text, initial_indent=start, subsequent_indent=" " * len(start))


def _wrapped(text: str, **indents: Any) -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH, break_on_hyphens=False, **indents)


def _moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M}"


def _size(size: int) -> str:
    if size < 1000:
        return f"{size} bytes"
    return f"{size / 1e3:.1f} kB" if size < 1e6 else f"{size / 1e6:,.1f} MB"
