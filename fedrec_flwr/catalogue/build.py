"""`fedrec catalogue`: read the members' items, match them, and write the folder."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fedrec_flwr.catalogue.folder import CatalogueFolder
from fedrec_flwr.catalogue.grouping import Group
from fedrec_flwr.catalogue.matching import match
from fedrec_flwr.catalogue.members import read_member
from fedrec_flwr.catalogue.public_items import public_items, schema_text
from fedrec_flwr.catalogue.review import Review
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.text import listed


@dataclass(frozen=True)
class Built:
    """For people: how each file was read, the overlap of the members, and the result."""

    readings: list[str]
    overlap: pd.DataFrame
    results: list[str]


def build(
    out: Path, files: Mapping[str, Path], options: ReadOptions, shared_codes: bool | None = None
) -> Built:
    """`files` are the items files by member. Nothing is written until all is read and matched.

    Without `shared_codes`, the folder's last run says whether the members' codes are the same.
    """
    folder = CatalogueFolder(out)
    folder.check(files)
    shared = folder.shares_codes if shared_codes is None else shared_codes
    review, schema = Review.read(folder.review_file, options.encoding), folder.declared_schema()
    members = [read_member(name, file, options, shared) for name, file in files.items()]
    listings = [listing for member in members for listing in member.listings]
    matches = match(listings, review, shared)
    item_of = folder.identify(matches.items, members)
    items, attributes = public_items(members, {one: id_.number for one, id_ in item_of.items()})
    texts = schema_text(attributes, schema), review.content(matches.doubts)
    folder.write(members, item_of, items, *texts, shared)

    joins = ", ".join(f"{count:,} by {how}" for how, count in matches.joins.items() if count)
    doubts = f"Doubtful pairs, which stay apart: {len(matches.doubts):,}."
    if matches.doubts:
        doubts += f" Write yes or no beside each in {folder.review_file}, and run this again."
    results = [
        f"{len(listings):,} codes make {len(items):,} items. Matched: {joins or 'none'}.",
        f"{folder.public} shares with every member: {listed(items.columns)}.",
        doubts,
    ]
    if matches.doubts and 2 * matches.joins["code and title"] > len(listings) - len(items):
        results.append("Most matches have one code. If codes are shared, give --shared-codes.")
    followed = {row.line for row, _, _ in review.decisions(listings)}
    if idle := [
        row.line for row in review.rows if row.same is not None and row.line not in followed
    ]:
        results.append(
            f"Decisions that name a code which no member lists, and are kept: {len(idle):,}."
        )
    if absent := folder.absent(files):
        results.append(f"Not given this time, so their codes.csv is out of date: {listed(absent)}.")
    readings = [f"{member.name}: {'; '.join(member.notes)}" for member in members]
    return Built(readings, _overlap(list(files), matches.items), results)


def _overlap(members: Sequence[str], items: Sequence[Group]) -> pd.DataFrame:
    """A member's items, those that are its alone, and those in common with each member."""
    holders = Counter(frozenset(listing.member for listing in item) for item in items)
    common: Counter[tuple[str, str]] = Counter()
    for names, count in holders.items():
        common.update(dict.fromkeys(itertools.product(names, names), count))
    return pd.DataFrame(
        {"member": one, "items": common[one, one], "exclusive": holders[frozenset([one])]}
        | {f"with {other}": common[one, other] for other in members}
        for one in members
    )
