"""The folder that `fedrec catalogue` writes, and what the next run takes from it."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fedrec_flwr.catalogue.grouping import Group
from fedrec_flwr.catalogue.members import Listing, Member
from fedrec_flwr.data.public import Schema
from fedrec_flwr.data.reading.folders import find_sources
from fedrec_flwr.data.text import escape_id, printable, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.storage import read_json, write_bytes, write_json

FORMAT = 2
_ID = re.compile(r"item-(\d+)(?:-([0-9a-f]+))?")


class ItemId(NamedTuple):
    """The mark is a hash of the matches that first had the item. No other catalogue has it."""

    number: int
    mark: str

    def __str__(self) -> str:
        return f"item-{self.number}-{self.mark}".removesuffix("-")


@dataclass(frozen=True)
class CatalogueFolder:
    """It may hold other files, such as the members' exports, and those are left alone."""

    path: Path

    @property
    def review_file(self) -> Path:
        """Doubts and decisions."""
        return self.path / "review.csv"

    @property
    def public(self) -> Path:
        """What a deployment's server is given."""
        return self.path / "public"

    @property
    def _state_file(self) -> Path:
        return self.path / "catalogue.json"

    @property
    def shares_codes(self) -> bool:
        """Whether the last run was told that a code is the same item at every member."""
        return bool(self._state()["shared-codes"])

    def codes_file(self, member: str) -> Path:
        """One member's codes with their shared ids."""
        return self.path / member / "codes.csv"

    def check(self, members: Iterable[str]) -> None:
        """Refuse to overwrite what no earlier run wrote, or to overlook decisions."""
        reserved = {path.name for path in (self.public, self.review_file, self._state_file)}
        earlier = self._state()["members"]
        ours = [] if self._state_file.exists() else [self.public, self.review_file]
        for member in members:
            if member.lower() in reserved:
                raise FedrecError(f"{quoted(member)} cannot name a member. Choose another name.")
            ours += [] if member in earlier else [self.codes_file(member)]
        for path in filter(Path.exists, ours):
            raise FedrecError(
                f"{printable(str(path))} is not from fedrec catalogue, and nothing is overwritten. "
                "Choose another folder."
            )
        for path in (self.review_file.with_suffix(suffix) for suffix in (".xlsx", ".xls", ".ods")):
            if path.exists():
                raise FedrecError(
                    f"{printable(str(path))}: decisions are read from review.csv alone. Save it as "
                    "that, and move this file away."
                )

    def declared_schema(self) -> Schema:
        """The rating range and the user attributes that people have added to schema.toml."""
        declaration = find_sources(self.public).declaration if self.public.is_dir() else None
        return declaration.to_schema() if declaration else Schema()

    def identify(self, items: Sequence[Group], members: Sequence[Member]) -> dict[Listing, ItemId]:
        """Each listing's item id. An item keeps its own, and no number is given out twice."""
        earlier: dict[Listing, ItemId] = {}
        for member in members:
            ids = self._earlier_ids(member.name)
            earlier |= {one: ids[c] for one in member.listings if (c := _cell(one)) in ids}
        claims = Counter((earlier[one], item) for item in items for one in item if one in earlier)
        id_of: dict[Group, ItemId] = {}
        taken: set[int] = set()
        for id_, item in sorted(claims, key=lambda claim: (-claims[claim], claim[0])):
            if id_.number not in taken and item not in id_of:
                id_of[item] = id_
                taken.add(id_.number)
        # By title, so that a number does not tell which member brought the item.
        new = sorted((item for item in items if item not in id_of), key=_first_title)
        last = max([self._state()["last-item"], *taken])
        matches = [[(one.name, one.dated_title) for one in item] for item in (*id_of, *new)]
        mark = hashlib.sha256(ascii([last, matches]).encode()).hexdigest()[:6]
        id_of |= {item: ItemId(number, mark) for number, item in enumerate(new, last + 1)}
        return {listing: id_ for item, id_ in id_of.items() for listing in item}

    def write(
        self,
        members: Sequence[Member],
        item_of: Mapping[Listing, ItemId],
        items: pd.DataFrame,
        schema: str,
        review: bytes,
        shared_codes: bool,
    ) -> None:
        """Each file atomically. After a break, the same command completes the folder."""
        state, names = self._state(), {id_.number: str(id_) for id_ in item_of.values()}
        state["members"] = sorted({*state["members"], *(member.name for member in members)})
        state["last-item"] = max(state["last-item"], *names)
        state["marks"] = sorted({*state["marks"], *(id_.mark for id_ in item_of.values())})
        write_json(self._state_file, state | {"shared-codes": shared_codes})
        for member in members:
            rows = [(_cell(one), str(item_of[one])) for one in member.listings]
            _write_csv(self.codes_file(member.name), pd.DataFrame(rows, columns=["code", "item"]))
        named = items.rename(index=names).reset_index(names="item")
        _write_csv(self.public / "items.csv", named)
        write_bytes(self.public / "schema.toml", schema.encode())
        write_bytes(self.review_file, review)

    def absent(self, members: Iterable[str]) -> list[str]:
        """Earlier members that are not among these, and whose code maps are thus out of date."""
        left = set(self._state()["members"]) - set(members)
        return sorted(member for member in left if self.codes_file(member).exists())

    def _state(self) -> dict[str, Any]:
        empty = {
            "format": FORMAT,
            "members": [],
            "last-item": 0,
            "marks": [],
            "shared-codes": False,
        }
        state = read_json(self._state_file) if self._state_file.exists() else empty
        if isinstance(state, dict) and state.get("format") == 1:  # its ids have no mark
            state |= {"format": FORMAT, "marks": [""], "shared-codes": False}
        if not isinstance(state, dict) or state.keys() != empty.keys() or state["format"] != FORMAT:
            raise FedrecError(f"{self._state_file} is not from this version of fedrec catalogue.")
        return state

    def _earlier_ids(self, member: str) -> dict[str, ItemId]:
        if not (file := self.codes_file(member)).exists():
            return {}
        advice = (
            "Restore it, or delete it: the items that this member alone lists then get new ids."
        )
        try:
            table = pd.read_csv(file, dtype=str, keep_default_na=False, encoding="utf-8-sig")
            ids = dict(
                zip(table["code"].tolist(), map(_parsed, table["item"].tolist()), strict=True)
            )
        except (ValueError, KeyError, OSError) as error:
            raise FedrecError(f"{file} is damaged ({error}). {advice}") from error
        if not {id_.mark for id_ in ids.values()} <= set(self._state()["marks"]):
            raise FedrecError(f"{file} is from another catalogue. {advice}")
        return ids


def _parsed(text: str) -> ItemId:
    if not (found := _ID.fullmatch(text)):
        raise ValueError(f"{quoted(text)} is no item's id")
    return ItemId(int(found[1]), found[2] or "")


def _cell(listing: Listing) -> str:
    return escape_id(listing.code)


def _first_title(item: Group) -> str:
    return min(listing.keys.letters for listing in item)


def _write_csv(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, table.to_csv(index=False, lineterminator="\n").encode())
