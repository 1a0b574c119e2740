"""The folder that `fedrec catalogue` writes, and what the next run takes from it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedrec_flwr.catalogue.grouping import Group
from fedrec_flwr.catalogue.members import Listing, Member
from fedrec_flwr.data.public import Schema
from fedrec_flwr.data.reading.folders import find_sources
from fedrec_flwr.data.text import escape_id, printable, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.storage import read_json, write_bytes, write_json

FORMAT = 1
_PREFIX = "item-"  # so that no member's own code is taken for a shared id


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

    def number(self, items: Sequence[Group], members: Sequence[Member]) -> dict[Listing, int]:
        """Each listing's item number. An item keeps its own, and no number is given out twice."""
        earlier: dict[Listing, int] = {}
        for member in members:
            numbers = self._earlier_numbers(member.name)
            earlier |= {one: numbers[c] for one in member.listings if (c := _cell(one)) in numbers}
        claims = Counter((earlier[one], item) for item in items for one in item if one in earlier)
        number_of: dict[Group, int] = {}
        taken: set[int] = set()
        for number, item in sorted(claims, key=lambda claim: (-claims[claim], claim[0])):
            if number not in taken and item not in number_of:
                number_of[item] = number
                taken.add(number)
        # By title, so that a number does not tell which member brought the item.
        new = sorted((item for item in items if item not in number_of), key=_first_title)
        last = max([self._state()["last-item"], *taken])
        number_of |= {item: number for number, item in enumerate(new, last + 1)}
        return {listing: number for item, number in number_of.items() for listing in item}

    def write(
        self,
        members: Sequence[Member],
        item_of: Mapping[Listing, int],
        items: pd.DataFrame,
        schema: str,
        review: bytes,
    ) -> None:
        """Each file atomically. After a break, the same command completes the folder."""
        state = self._state()
        state["members"] = sorted({*state["members"], *(member.name for member in members)})
        state["last-item"] = max(state["last-item"], max(item_of.values()))
        write_json(self._state_file, state)
        for member in members:
            rows = [(_cell(one), f"{_PREFIX}{item_of[one]}") for one in member.listings]
            _write_csv(self.codes_file(member.name), pd.DataFrame(rows, columns=["code", "item"]))
        named = items.rename(index=f"{_PREFIX}{{}}".format).reset_index(names="item")
        _write_csv(self.public / "items.csv", named)
        write_bytes(self.public / "schema.toml", schema.encode())
        write_bytes(self.review_file, review)

    def absent(self, members: Iterable[str]) -> list[str]:
        """Earlier members that are not among these, and whose code maps are thus out of date."""
        left = set(self._state()["members"]) - set(members)
        return sorted(member for member in left if self.codes_file(member).exists())

    def _state(self) -> dict[str, Any]:
        empty = {"format": FORMAT, "members": [], "last-item": 0}
        state = read_json(self._state_file) if self._state_file.exists() else empty
        if not isinstance(state, dict) or state.keys() != empty.keys() or state["format"] != FORMAT:
            raise FedrecError(f"{self._state_file} is not from this version of fedrec catalogue.")
        return state

    def _earlier_numbers(self, member: str) -> dict[str, int]:
        if not (file := self.codes_file(member)).exists():
            return {}
        try:
            table = pd.read_csv(file, dtype=str, keep_default_na=False, encoding="utf-8-sig")
            numbers = table["item"].str.removeprefix(_PREFIX).astype(int)
            return dict(zip(table["code"].tolist(), numbers.tolist(), strict=True))
        except (ValueError, KeyError, OSError) as error:
            raise FedrecError(
                f"{file} is damaged ({error}). Restore it, or delete it: the items that this "
                "member alone lists then get new ids."
            ) from error


def _cell(listing: Listing) -> str:
    return escape_id(listing.code)


def _first_title(item: Group) -> str:
    return min(listing.keys.letters for listing in item)


def _write_csv(path: Path, table: pd.DataFrame) -> None:
    write_bytes(path, table.to_csv(index=False, lineterminator="\n").encode())
