"""A data set in words for people: what it holds, how it was read, and what was set aside."""

from __future__ import annotations

from datetime import datetime, timedelta
from typing import Any

import numpy as np

from fedrec_flwr.data.attributes.encoding import Attribute
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.pooling import sites_of
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.report import SetAside
from fedrec_flwr.data.text import listed, printable, quoted


def rows_set_aside(dataset: Dataset) -> dict[str, Any]:
    """As a site's summary holds it: the `rows` in use, and the others by their `reasons`."""
    reasons = {reason: _count(kinds) for reason, kinds in _by_reason(dataset.report.lost).items()}
    used = dataset.interactions, dataset.test or (), dataset.guests or ()
    return {"rows": sum(map(len, used)), "reasons": reasons}


def describe_set_aside(counts: dict[str, Any]) -> str:
    """`rows_set_aside` in one sentence; empty if every row is used."""
    if not (lost := sum(counts["reasons"].values())):
        return ""
    total = lost + counts["rows"]
    reasons = ", ".join(f"{count:,} {reason}" for reason, count in counts["reasons"].items())
    return f"{lost:,} of {total:,} rows ({lost / total:.1%}) are set aside: {reasons}."


def describe(dataset: Dataset, short: bool = False) -> str:
    """Plain text for `fedrec inspect`; the short form has a few lines a site."""
    if dataset.sites:
        return ("\n" if short else "\n\n").join(describe(s, short) for s in sites_of(dataset))
    report = dataset.report
    users, items = len(dataset.user_ids), len(dataset.public.catalogue)
    rows, repeats = len(dataset.interactions), dataset.interactions.repeats
    of_them = f" ({repeats:,} repeat a pair)" if repeats else ""
    sold = f" ({dataset.assortment.sold.sum():,} sold here)" if dataset.assortment else ""
    lines = [
        f"{dataset.name}: {rows:,} interactions{of_them}, {users:,} users, {items:,} items{sold}, "
        f"{1 - (rows - repeats) / (users * items):.2%} sparse"
    ]
    if dataset.test is not None:
        lines.append(f"Held out for the test: the {len(dataset.test):,} rows of {report.test_file}")
    if dataset.guests is not None:
        lines.append(f"Guests: {len(dataset.guests):,} more rows have an order and no user")
    aside = _by_reason(report.set_aside)
    if short:
        counts = ", ".join(f"{_count(kinds):,} {reason}" for reason, kinds in aside.items())
        lines += [report.columns, counts and f"Rows set aside: {counts} (see fedrec inspect)"]
        lines += report.warnings
        if _outsized_user(dataset):  # this form goes into logs, so it names nobody
            lines.append("One user holds an outsized share of the rows (see fedrec inspect)")
    else:
        lines.append(describe_set_aside(rows_set_aside(dataset)))
        sections = {
            "Read as": report.readings,
            "Content": _content(dataset),
            "Rows set aside": [_first_of(kinds) for kinds in aside.values()] or ["none"],
            "Notes": [*report.warnings, *_outsized_user(dataset), *report.notes],
        }
        for title, entries in sections.items():
            lines += [f"{title}:", *(f"  {entry}" for entry in entries)] if entries else []
    return "\n".join(printable(line) for line in lines if line)


def _by_reason(set_aside: list[SetAside]) -> dict[str, list[SetAside]]:
    return {one.reason: [k for k in set_aside if k.reason == one.reason] for one in set_aside}


def _count(kinds: list[SetAside]) -> int:
    return sum(len(kind.lines) for kind in kinds)


def _first_of(kinds: list[SetAside]) -> str:
    first, *others = kinds
    files = f"{len(others):,} other file{'s' * (len(others) > 1)}"
    return f"{first}; {_count(others):,} in {files}" if others else str(first)


def _outsized_user(dataset: Dataset) -> list[str]:
    """A shared account for guests, or a robot, would tie all items to each other."""
    counts = np.bincount(dataset.interactions.user)
    most, total = counts.max(), counts.sum()
    if most < max(50, 0.05 * total, 10 * np.median(counts[counts > 0])):
        return []
    return [
        f"user {quoted(dataset.user_ids[counts.argmax()])} holds {most / total:.0%} of the rows. "
        "If that id stands for guests, add it to missing-ids."
    ]


def describe_likes(dataset: Dataset, min_rating: float | None) -> str:
    """One line on what counts as liked. It holds counts of private rows, so it stays local."""
    pairs = dataset.interactions.merged()
    rules, disliked = [], np.zeros(len(pairs), bool)
    if pairs.rating is not None and min_rating is not None:
        disliked |= pairs.rating < np.float32(min_rating)
        yes_or_no = 0 < min_rating <= 1 and np.isin(np.nan_to_num(pairs.rating), (0, 1)).all()
        rules.append("no or 0" if yes_or_no else f"a rating below {min_rating:g}")
    if pairs.strength is not None and (pairs.strength <= 0).any():
        disliked |= pairs.strength <= 0
        rules.append("a purchase that was returned")
    if not rules:
        rated = "" if pairs.rating is None else ", whatever its rating"
        return f"Liked: every interaction{rated}."
    return (
        f"Liked: everything but {' and '.join(rules)}, which leaves {(~disliked).sum():,} of "
        f"{len(pairs):,} pairs."
    )


def _content(dataset: Dataset) -> list[str]:
    rows, catalogue = dataset.interactions, dataset.public.catalogue
    per_item = np.bincount(rows.item, minlength=len(catalogue))
    lines = [
        _spread("user", np.bincount(rows.user, minlength=len(dataset.user_ids))),
        _spread("item", per_item[dataset.assortment.sold] if dataset.assortment else per_item),
    ]
    rated = np.zeros(0) if rows.rating is None else rows.rating[~np.isnan(rows.rating)]
    lines.append(
        f"ratings: {len(rated):,}, from {rated.min():g} to {rated.max():g}, "
        f"mean {rated.mean(dtype=float):.2f}"
        if len(rated)
        else "ratings: none"
    )
    if rows.strength is not None:
        lines.append(
            f"strengths: from {rows.strength.min():g} to {rows.strength.max():g}; "
            f"{(rows.strength <= 0).sum():,} returns"
        )
    if rows.order is not None:
        lines.append(f"users' orders: {np.count_nonzero(np.unique(rows.order)):,}")
    if rows.owned is not None:
        lines.append(f"events: {(~rows.owned).sum():,} stop short of a purchase")
    lines.append(describe_likes(dataset, dataset.min_rating).lower().removesuffix("."))
    if rows.time is not None and rows.dated:
        lines.append(f"times: {_moment(rows.time.min())} to {_moment(rows.time.max())} UTC")
    else:
        lines.append(f"times: {'none' if rows.time is None else 'an order, with no dates'}")
    return lines + _public_content(dataset.public)


def describe_public(name: str, public: Public) -> str:
    """Plain text for `fedrec inspect` of a public folder."""
    lines = [f"{name}: a public folder with {len(public.catalogue):,} items"]
    return "\n".join(map(printable, lines + [f"  {line}" for line in _public_content(public)]))


def _public_content(public: Public) -> list[str]:
    catalogue, schema = public.catalogue, public.schema
    lines = [_attribute("user", attribute) for attribute in schema.user_attributes]
    lines += [_attribute("item", attribute) for attribute in catalogue.attributes]
    for part, derived in (("catalogue", catalogue.derived), ("schema", schema.derived)):
        lines.append(f"{part}: {'derived from private rows' if derived else 'public'}")
    return lines


def _spread(owner: str, counts: np.ndarray) -> str:
    return (
        f"interactions per {owner}: least {counts.min():,}, median {np.median(counts):,.0f}, "
        f"most {counts.max():,}; {(counts == 0).sum():,} with none"
    )


def _moment(seconds: float) -> str:
    return (datetime(1970, 1, 1) + timedelta(seconds=seconds)).isoformat(" ", "seconds")


def _attribute(owner: str, attribute: Attribute) -> str:
    labels = listed(attribute.labels, most=8)
    return f"{owner} attribute {attribute.name} ({attribute.kind}): {labels}"
