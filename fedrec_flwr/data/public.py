"""What the server and every client share: the catalogue and the schema. No user's row."""

from __future__ import annotations

import hashlib
import json
import math
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fedrec_flwr.data.attributes.encoding import Attribute, feature_names
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.spellings import Spellings, other_spelling
from fedrec_flwr.errors import FedrecError

FORMAT = 1
_MANY_IDS = 500  # are found in one pass, which spares a huge catalogue its index
ASSUMED_RANGE = (1.0, 5.0)  # of ratings, where none is declared and none may be inferred


def lowest_like(rating_range: tuple[float, float] | None) -> float | None:
    """The middle of a scale of stars or of yes and no. None where every rating is a like."""
    if rating_range is None:
        return None
    low, high = rating_range
    if low < 0 < high:
        return 0.0
    if (low, high) == (0, 1):
        return 0.5
    if not 1 < high <= 10 or low == high:
        return None
    # Stars start at 1 or below, even in a file that holds only fours and fives.
    middle = math.ceil(min(low, 1) + high) / 2
    return middle if low < middle else None


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The items that can be recommended; an item's row number is its place in `ids`."""

    ids: np.ndarray  # str objects, sorted as text
    titles: np.ndarray | None  # str objects; "" where unknown
    attributes: tuple[Attribute, ...]
    features: np.ndarray  # float32, items x features
    derived: bool = False  # some id or title came from private rows, not from an items file
    descriptions: np.ndarray | None = None  # as `titles`, where an items file has both
    # Of a run from 0.2.0 or earlier, whose lists rest on words that spaces part. It is not stored.
    spaced_only: bool = False

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def names(self) -> np.ndarray:
        """A hash of each id, by which an item is found again in another catalogue."""
        return keys_of(self.ids)

    @cached_property
    def _row_of(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.ids)}

    def rows_of(self, ids: Iterable[str]) -> np.ndarray:
        """Row numbers of item ids; -1 where unknown."""
        wanted = dict.fromkeys(texts := [*map(str, ids)], -1)
        if len(texts) < _MANY_IDS:
            return self._found(texts, self._row_of)
        wanted.update((item, row) for row, item in enumerate(self.ids) if item in wanted)
        unknown = (text for text, row in wanted.items() if row < 0)
        if others := set(filter(None, map(other_spelling, unknown))):
            wanted.update((item, row) for row, item in enumerate(self.ids) if item in others)
        return self._found(texts, wanted)

    def _found(self, texts: list[str], row_of: Mapping[str, int]) -> np.ndarray:
        rows = np.array([row_of.get(text, -1) for text in texts], np.int64)
        for at in np.flatnonzero(rows < 0).tolist():
            rows[at] = self._spellings.find(texts[at], lambda text: row_of.get(text, -1))
        return rows

    @cached_property
    def _spellings(self) -> Spellings:
        return Spellings(self.ids)


@dataclass(frozen=True)
class Schema:
    """The values that user attributes and ratings may take."""

    user_attributes: tuple[Attribute, ...] = ()
    rating_range: tuple[float, float] | None = None
    derived: bool = False  # inferred from private rows, not declared


@dataclass(frozen=True, eq=False)
class Public:
    """Two of these are equal when their content is."""

    catalogue: Catalogue
    schema: Schema

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Public) and self.digest().digest() == other.digest().digest()

    def content(self) -> bytes:
        """A line of JSON, then the item features at one bit each."""
        catalogue, schema = self.catalogue, self.schema
        head = {
            "format": FORMAT,
            "ids": catalogue.ids.tolist(),
            "titles": None if catalogue.titles is None else catalogue.titles.tolist(),
            "item-attributes": [attribute.model_dump() for attribute in catalogue.attributes],
            "user-attributes": [attribute.model_dump() for attribute in schema.user_attributes],
            "rating-range": schema.rating_range and [float(end) for end in schema.rating_range],
            "derived": [bool(catalogue.derived), bool(schema.derived)],
        }
        if catalogue.descriptions is not None:
            head["descriptions"] = catalogue.descriptions.tolist()
        return json.dumps(head).encode() + b"\n" + np.packbits(catalogue.features > 0).tobytes()

    def to_bytes(self) -> bytes:
        """The form that travels to clients and is stored with a run."""
        return self._packed

    def digest(self) -> Any:
        """A SHA-256 of the content, to which more may be added."""
        return self._digest.copy()

    @cached_property
    def _packed(self) -> bytes:
        return zlib.compress(self.content(), 1)

    @cached_property
    def _digest(self) -> Any:
        return hashlib.sha256(self.content())

    @classmethod
    def from_bytes(cls, data: bytes) -> Public:
        """Undo `to_bytes`."""
        try:
            return cls._from_content(zlib.decompress(data))
        except (zlib.error, ValueError, KeyError, TypeError) as error:
            raise FedrecError("The stored catalogue is damaged.") from error

    @classmethod
    def _from_content(cls, content: bytes) -> Public:
        line, _, bits = content.partition(b"\n")
        head = json.loads(line)
        if head["format"] != FORMAT:
            raise FedrecError(
                f"The stored catalogue has format {head['format']!r}; this version of fedrec reads "
                f"format {FORMAT}. Use the same version everywhere."
            )
        of_items, of_users = (
            tuple(Attribute(**fields) for fields in head[key])
            for key in ("item-attributes", "user-attributes")
        )
        shape = len(head["ids"]), len(feature_names(of_items))
        features = np.unpackbits(np.frombuffer(bits, np.uint8))[: shape[0] * shape[1]]
        catalogue = Catalogue(
            np.array(head["ids"], object),
            None if head["titles"] is None else np.array(head["titles"], object),
            of_items,
            features.reshape(shape).astype(np.float32),
            head["derived"][0],
            np.array(head["descriptions"], object) if "descriptions" in head else None,
        )
        ends = head["rating-range"]
        return cls(catalogue, Schema(of_users, ends and (ends[0], ends[1]), head["derived"][1]))
