"""A finished run in pandas' terms: lists, similar items and ratings."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import starts_of
from fedrec_flwr.data.pooling import SEPARATOR
from fedrec_flwr.data.reading.baskets import read_baskets
from fedrec_flwr.data.reading.loading import Input, read_items, read_new_items, read_pairs
from fedrec_flwr.data.sites import named
from fedrec_flwr.data.text import listed, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.runs.frames import basket_frames, frame_of, noted
from fedrec_flwr.runs.list_maker import NEW_USER, ListMaker
from fedrec_flwr.runs.listing import Listing
from fedrec_flwr.runs.lists import Lists
from fedrec_flwr.runs.request import DEFAULT_K, Filters, ListRequest, Repeats

_ROWS_A_FRAME = 200_000
Ids = str | int | Iterable[str | int]
Items: TypeAlias = Ids | Path | pd.DataFrame


class Recommender:
    """The shared model of a run, and the users' own rows, which are read when first needed.

    Any number of threads may use it at once.
    """

    def __init__(
        self,
        run: str | os.PathLike[str],
        data: Input | Dataset | None = None,
        users: pd.DataFrame | None = None,
        items: pd.DataFrame | None = None,
    ) -> None:
        self._list_maker = list_maker = ListMaker.open(Path(run)).on(data, users)
        self.path, self.summary, self.config = (
            list_maker.folder.path,
            list_maker.summary,
            list_maker.config,
        )
        self._adding = threading.Lock()
        self._sites: dict[str, Recommender] = {}
        self._items, self._added = items, list[pd.DataFrame]()
        self._listed: Listing | None = None

    @property
    def _listing(self) -> Listing:
        """The items file is read when it is first needed."""
        with self._adding:
            if self._listed is None:
                items = None if self._items is None else read_items(self._items, self.config)
                self._listed = Listing(self._list_maker, items, self._added)
            return self._listed

    @property
    def sites(self) -> list[str]:
        """Their names, if the data has a subfolder a site. A user is then `north/17`."""
        return list(self._list_maker.sites)

    def site(self, name: str) -> Recommender:
        """The run as one of `sites` has it: with its own users, its codes and what it sells."""
        with self._adding:
            if name not in self._sites:
                self._sites[name] = self._of_site(name)
            return self._sites[name]

    def _of_site(self, name: str) -> Recommender:
        own = copy.copy(self)
        own._list_maker, own._adding, own._sites = (
            self._list_maker.of_site(name),
            threading.Lock(),
            {},
        )
        own._listed = None
        return own

    def _by_site(self, users: Ids | None) -> Iterator[tuple[str, Recommender, list[str] | None]]:
        """In the users' order. For everyone, one site's rows are held at a time."""
        if users is None:
            yield from ((n, self._sites.get(n) or self._of_site(n), None) for n in self.sites)
            return
        pairs = [self._list_maker.site_and_user(user) for user in _texts(users)]
        for name, own in groupby(pairs, itemgetter(0)):
            yield name, self.site(name), [user for _, user in own]

    @property
    def metrics(self) -> dict[str, float]:
        """The test metrics, under keys such as `ndcg@20`."""
        return self.summary["metrics"]

    @property
    def history(self) -> pd.DataFrame:
        """One row a FedAvg round."""
        return pd.json_normalize(self._list_maker.folder.read_history())

    @property
    def shared(self) -> Scorer:
        """The shared model, without anything that a client fitted on its own."""
        return self._list_maker.shared

    def add_items(self, items: Input) -> None:
        """Make new items recommendable from their attributes, without retraining."""
        table = read_new_items(items, self.config)
        with self._adding:
            self._added, self._sites, self._listed = [*self._added, table], {}, None

    def require_users(self, users: Ids) -> None:
        """Raise `FedrecError` unless the data has all of them."""
        if not self.sites:
            self._listing.list_maker.known.find(_texts(users))
        for name, site, own in self._by_site(users) if self.sites else ():
            with named(name):
                site.require_users(own or [])

    def recommend(
        self, users: Ids | None = None, k: int = DEFAULT_K, **options: Any
    ) -> pd.DataFrame:
        """All of `recommend_in_parts` in one frame, and with its options."""
        parts = list(self.recommend_in_parts(users, k, **options))
        return noted(pd.concat(parts, ignore_index=True), parts[-1].attrs)

    def recommend_in_parts(
        self,
        users: Ids | None = None,
        k: int = DEFAULT_K,
        *,
        liked: Ids | None = None,
        attributes: Mapping[str, Any] | None = None,
        candidates: Items | None = None,
        exclude: Items | None = None,
        where: Mapping[str, Any] | None = None,
        repeats: str | None = None,
        reasons: int = 0,
        shared_only: bool = False,
    ) -> Iterator[pd.DataFrame]:
        """Frames of `user`, `rank`, `item` and `score`; `title`, `because` and `repeat` may follow.

        For the given users, with `liked` as their basket; for a new user described by `liked`
        (oldest first) or `attributes`; or by default for everyone. The frames' `attrs` name the
        `run`, the `ignored` items and the `new_users`, whom the data lacks.
        """
        request = ListRequest.of(
            **_filters(k, candidates, exclude, where),
            liked=_items(liked),
            attributes=_plain(attributes),
            repeats=repeats,
            reasons=_plain(reasons),
            shared_only=bool(shared_only),
        )
        yield from self._parts(None if users is None else _texts(users), request)

    def for_baskets(self, baskets: Input, k: int = DEFAULT_K, **options: Any) -> pd.DataFrame:
        """All of `for_baskets_in_parts` in one frame, and with its options."""
        parts = list(self.for_baskets_in_parts(baskets, k, **options))
        return noted(pd.concat(parts, ignore_index=True), parts[-1].attrs)

    def for_baskets_in_parts(
        self,
        baskets: Input,
        k: int = DEFAULT_K,
        *,
        candidates: Items | None = None,
        exclude: Items | None = None,
        where: Mapping[str, Any] | None = None,
        reasons: int = 0,
    ) -> Iterator[pd.DataFrame]:
        """A list for each basket of a table of `basket` and `item`. The basket is its `user`."""
        request = ListRequest.of(**_filters(k, candidates, exclude, where), reasons=_plain(reasons))
        yield from basket_frames(self._listing, request, read_baskets(baskets), _ROWS_A_FRAME)

    def _parts(self, users: list[str] | None, request: ListRequest) -> Iterator[pd.DataFrame]:
        everyone = users is None and request.liked is None and request.attributes is None
        if self.sites and (users or everyone):
            yield from self._site_by_site(users, request)
            return
        listing = self._listing
        list_maker, query = listing.list_maker, listing.query(request, has_user=users is not None)
        notes = {"run": list_maker.name, "ignored": list(query.ignored), "new_users": []}
        if users is not None:
            ids = np.array(users, object)
            numbers = np.array([list_maker.known.number_of(user, NEW_USER) for user in ids], int)
            notes["new_users"] = ids[numbers == NEW_USER].tolist()
        elif everyone:
            ids, numbers = list_maker.known.ids, np.arange(len(list_maker.known.ids))
        else:
            ids, numbers = np.array(["new"], object), np.array([NEW_USER])
        step, marked = max(_ROWS_A_FRAME // query.k, 1), query.repeats != Repeats.NEVER
        for start in range(0, max(len(ids), 1), step):
            chosen = numbers[start : start + step]
            lists = Lists.empty(0, query)
            if len(chosen):
                lists = list_maker.lists(chosen, [query] * len(chosen))
            frame = frame_of(listing, ("user", "item"), ids[start:][:step], lists, marked)
            frame.attrs = notes
            yield frame

    def _site_by_site(self, users: Ids | None, request: ListRequest) -> Iterator[pd.DataFrame]:
        """Small frames are joined, so that a printed table has one set of column widths."""
        ignored, new, frames, rows = dict[str, None](), dict[str, None](), list[pd.DataFrame](), 0

        def joined() -> pd.DataFrame:
            frame = pd.concat(frames, ignore_index=True)
            frame.attrs = {
                "run": self._list_maker.name,
                "ignored": list(ignored),
                "new_users": list(new),
            }
            return frame

        for name, site, own in self._by_site(users):
            for frame in site._parts(own, request):
                ignored |= dict.fromkeys(frame.attrs["ignored"])
                new |= dict.fromkeys(name + SEPARATOR + user for user in frame.attrs["new_users"])
                if rows and rows + len(frame) > _ROWS_A_FRAME:
                    yield joined()
                    frames, rows = [], 0
                frames.append(frame.assign(user=name + SEPARATOR + frame["user"]))
                rows += len(frame)
        yield joined()

    def similar(
        self,
        items: Items,
        k: int = DEFAULT_K,
        *,
        candidates: Items | None = None,
        exclude: Items | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """The columns `item`, `rank`, `similar`, `score` and, if known, the latter's `title`."""
        request, listing = Filters.of(**_filters(k, candidates, exclude, where)), self._listing
        query = listing.filtered(request, _items(items) or ())
        lists = Lists.empty(0, query)
        if len(query.liked):
            lists = listing.list_maker.similar(query.liked, [query] * len(query.liked))
        frame = frame_of(listing, ("item", "similar"), listing.ids[query.liked], lists)
        return noted(frame, {"run": listing.list_maker.name, "ignored": list(query.ignored)})

    def evaluate(self, data: Input, **reading: Any) -> dict[str, Any]:
        """The lists against rows that came after the users' own, beside the baselines."""
        from fedrec_flwr.runs.later import evaluate  # which a list need not wait for

        return evaluate(
            reduce(ListMaker.with_items, self._added, self._list_maker), data, **reading
        )

    def predict(self, pairs: Input) -> pd.DataFrame:
        """The columns `user`, `item` and `rating`, in the order of `pairs`."""
        if not self.summary["rated"]:
            raise FedrecError(
                "This run's data had no ratings, so it cannot predict any. A quantity or a count "
                "is no rating, unless rating-column names it."
            )
        frame = read_pairs(pairs)
        if not self.sites:
            return frame.assign(rating=self._ratings(frame))
        own = pd.DataFrame(
            map(self._list_maker.site_and_user, frame["user"]), columns=["site", "user"]
        )
        ratings = np.zeros(len(frame), np.float32)
        for name, rows in own.assign(item=frame["item"]).groupby("site"):
            ratings[rows.index] = self.site(str(name))._ratings(rows)
        return frame.assign(rating=ratings)

    def _ratings(self, frame: pd.DataFrame) -> np.ndarray:
        list_maker = self._listing.list_maker
        known_users = list_maker.known
        item = list_maker.shown.catalogue.rows_of(frame["item"].tolist()).astype(np.int32)
        if unknown := [quoted(one) for one in frame["item"][item < 0].unique()]:
            raise FedrecError(
                f"pairs: the run's catalogue has no item {listed(unknown, 5)}. Ids are compared as "
                "text; new items can be added with --new-items."
            )
        chosen, owner = np.unique(known_users.find(frame["user"].tolist()), return_inverse=True)
        order = np.argsort(owner, kind="stable")
        known = known_users.rows.of_users(chosen)
        # The pairs' places travel as their ratings, to find the way back from each block.
        asked = replace(known, starts=starts_of(np.bincount(owner)), item=item[order], rating=order)
        asked = replace(asked, time=None, strength=None, owned=None, count=None)
        ratings = np.zeros(len(frame), np.float32)
        for places, client in list_maker.pieces(chosen):
            block = asked.of_users(places)
            blank = replace(block, rating=None)
            ratings[block.rating] = list_maker.scorer_of(client).ratings(
                known.of_users(places), known_users.private[client], blank
            )
        return ratings


def _filters(k: int, candidates: Items | None, exclude: Items | None, where: Any) -> dict[str, Any]:
    lists = {"candidates": _items(candidates), "exclude": _items(exclude)}
    return lists | {"k": _plain(k), "where": _plain(where)}


def _plain(value: Any) -> Any:
    """In JSON's types, such as a list for a set and a number for numpy's."""
    if isinstance(value, np.integer):
        return int(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(one) for key, one in value.items()}
    return [*map(_plain, value)] if isinstance(value, Iterable) else str(value)


def _items(items: Items | None) -> list[str] | None:
    if isinstance(items, Path | pd.DataFrame):
        return read_items(items)["item"].tolist()
    return None if items is None else _texts(items)


def _texts(ids: Ids) -> list[str]:
    if isinstance(ids, str | int | np.integer):
        return [str(ids)]
    if isinstance(ids, pd.DataFrame) or not isinstance(ids, Iterable):
        raise FedrecError(f"Give an id or a list of ids, not a {type(ids).__name__}.")
    return [str(one) for one in ids]
