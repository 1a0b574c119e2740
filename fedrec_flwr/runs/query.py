"""One request for a list, checked against a catalogue. HTTP, the CLI and Python all make these."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fedrec_flwr.data.attributes.encoding import Attribute, encode_values
from fedrec_flwr.data.public import Catalogue, Public
from fedrec_flwr.errors import FedrecError

_NO_ITEMS = np.zeros(0, np.int32)


class BadField(FedrecError):
    """A part of a request that cannot be used."""

    def __init__(self, name: str, cause: object) -> None:
        super().__init__(f"{name}: {cause}")
        self.name = name


@dataclass(frozen=True)
class Query:
    """Items are row numbers. The ids that the catalogue lacks are in `ignored`."""

    k: int
    reasons: int = 0
    liked: np.ndarray = field(default_factory=lambda: _NO_ITEMS)
    features: np.ndarray | None = None  # of the user
    allowed: np.ndarray | None = None  # a mask of the catalogue
    ignored: Sequence[str] = ()

    @property
    def describes_user(self) -> bool:
        """Whether it adds to what is known of its user."""
        return bool(len(self.liked)) or self.features is not None


def checked_query(
    public: Public,
    k: int,
    reasons: int = 0,
    *,
    liked: Sequence[str] | None = None,
    is_basket: bool = False,
    attributes: Mapping[str, Any] | None = None,
    candidates: Sequence[str] | None = None,
    exclude: Sequence[str] | None = None,
    where: Mapping[str, Any] | None = None,
) -> Query:
    """An unknown item is left out, but an unknown attribute or value is an error."""
    for name, number, least in (("k", k, 1), ("reasons", reasons, 0)):
        if isinstance(number, bool) or not isinstance(number, int | np.integer) or number < least:
            raise FedrecError(f"{name}={number!r}: give a whole number of at least {least}.")
    catalogue, ignored = public.catalogue, dict[str, None]()

    def rows_of(ids: Sequence[str]) -> np.ndarray:
        rows = catalogue.rows_of(ids)
        ignored.update((ids[place], None) for place in np.flatnonzero(rows < 0).tolist())
        return rows[rows >= 0].astype(np.int32)

    rows = rows_of(list(dict.fromkeys(liked))) if liked else _NO_ITEMS
    features = allowed = None
    if is_basket and liked:  # even with `repeats`, nobody needs to be offered what they are buying
        exclude = [*(exclude or ()), *liked]
    if attributes:
        features = _encoded("attributes", public.schema.user_attributes, attributes)
    if candidates is not None or exclude or where:
        allowed = np.full(len(catalogue), candidates is None)
        allowed[rows_of(candidates or ())] = True
        allowed[rows_of(exclude or ())] = False
        for name, values in (where or {}).items():
            allowed &= _having(catalogue, name, values)
    return Query(min(int(k), len(catalogue)), int(reasons), rows, features, allowed, [*ignored])


def _having(catalogue: Catalogue, name: str, values: Any) -> np.ndarray:
    """A mask of the items with any of these values."""
    several = isinstance(values, Iterable) and not isinstance(values, str)
    wanted = _encoded("where", catalogue.attributes, {name: ""})
    for value in dict.fromkeys(map(str, values if several else [values])):
        wanted += _encoded("where", catalogue.attributes, {name: value})
    return catalogue.features @ wanted > 0


def _encoded(name: str, attributes: Sequence[Attribute], values: Mapping[str, Any]) -> np.ndarray:
    try:
        return encode_values(attributes, {str(key): str(value) for key, value in values.items()})
    except FedrecError as error:
        raise BadField(name, error) from None
