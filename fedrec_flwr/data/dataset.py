"""A data set in memory, whatever it was read from."""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fedrec_flwr.data.assortment import Assortment
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.public import Catalogue, Public

if TYPE_CHECKING:
    import pandas as pd

    from fedrec_flwr.data.report import Report


@dataclass(frozen=True, eq=False)
class PooledSite:
    """What stays one site's own when its rows lie among those of others."""

    name: str
    columns: frozenset[str]  # of `Interactions`, which it has
    test_columns: frozenset[str]
    report: Report
    min_rating: float | None
    assortment: Assortment | None
    fingerprint: str
    guests: Interactions | None = None

    @classmethod
    def of(cls, name: str, own: Dataset) -> PooledSite:
        """From its data as it was read."""
        columns, test_columns = _columns(own.interactions), _columns(own.test)
        kept = own.report, own.min_rating, own.assortment, own.fingerprint, own.guests
        return cls(name, columns, test_columns, *kept)


def _columns(rows: Interactions | None) -> frozenset[str]:
    columns = {} if rows is None else vars(rows)
    return frozenset(name for name, column in columns.items() if column is not None)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The public part, and the private rows of one party."""

    name: str
    public: Public
    user_ids: np.ndarray  # str objects, sorted as text within each site
    user_table: pd.DataFrame  # text, one row a user, without the id; "" where missing
    user_features: np.ndarray  # float32, users x features of the schema
    interactions: Interactions
    report: Report
    min_rating: float | None = None  # the lowest rating that is a like, judged from the scale
    assortment: Assortment | None = None  # of a site with its own codes or items file
    sites: tuple[PooledSite, ...] = ()  # if it pools several
    test: Interactions | None = None  # the rows of a test file, which `interactions` lacks
    guests: Interactions | None = None  # the rows with an order and no user; `user` is 0 in all

    @cached_property
    def user_keys(self) -> np.ndarray:
        """A hash of each of `user_ids`."""
        return keys_of(self.user_ids)

    @property
    def catalogue_shown(self) -> Catalogue:
        """The items as this party calls them."""
        return self.assortment or self.public.catalogue

    def matches(self, fingerprint: str) -> bool:
        """Whether this is the data that a run recorded, which format 1 did with repeats merged."""
        if fingerprint == self.fingerprint:
            return True
        return fingerprint == replace(self, interactions=self.interactions.merged()).fingerprint

    @cached_property
    def fingerprint(self) -> str:
        """A hash of what was parsed; row order and the files' spelling do not enter."""
        rows = self.interactions
        digest = self.public.digest()
        digest.update(json.dumps(self.user_ids.tolist()).encode())
        for array in (self.user_features > 0, rows.user, rows.item, rows.rating, rows.time):
            digest.update(b"none" if array is None else np.ascontiguousarray(array).data)
        tested = () if self.test is None else vars(self.test).values()
        of_guests = () if self.guests is None else vars(self.guests).values()
        for extra in (rows.strength, rows.owned, rows.order, *tested, *of_guests):
            digest.update(b"" if extra is None else np.ascontiguousarray(extra).data)
        digest.update(b"" if self.assortment is None else self.assortment.sold.tobytes())
        digest.update("".join(site.fingerprint for site in self.sites).encode())
        return digest.hexdigest()
