"""A finished run, ready to recommend and to predict ratings."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.config import parse
from fedrec_flwr.data.attributes.encoding import encode_values
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.hashing import keys_of
from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.data.reading.loading import Input, read_items, read_pairs
from fedrec_flwr.data.text import listed, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.ranking import rule_out, top_k, user_blocks
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.private.personal import PersonalScorer
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.parallel import in_parallel
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.users import KnownUsers, read_known_users, with_items
from fedrec_flwr.storage import Arrays, read_json

_CLIENTS_AT_HAND = 256
Ids = str | int | Iterable[str | int]


class Recommender:
    """The shared model of a run, and the users' own rows, which are read when first needed."""

    def __init__(
        self,
        run: str | os.PathLike[str],
        data: Input | Dataset | None = None,
        users: pd.DataFrame | None = None,
    ) -> None:
        self._folder = RunFolder(Path(run).expanduser().absolute())
        self.path = self._folder.path
        self.summary = self._folder.read_finished()
        settled = {key: self.summary[key] for key in ("split", "use-time")}
        self.config = parse(self.summary["config"], settled)
        self._arrays = self._folder.read_model()
        self._public = self._folder.read_public()
        self._data, self._users = data, users

    @property
    def metrics(self) -> dict[str, float]:
        """The test metrics, under keys such as `ndcg@20`."""
        return self.summary["metrics"]

    @property
    def history(self) -> pd.DataFrame:
        """One row a FedAvg round."""
        return pd.json_normalize(read_json(self._folder.history_file))

    def add_items(self, items: Input) -> None:
        """Make new items recommendable from their attributes, without retraining."""
        self._public = with_items(self._public, read_items(items))
        for name in ("shared", "_personal", "_own_arrays", "_known_users", "_item_columns"):
            self.__dict__.pop(name, None)

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 20,
        *,
        liked: Ids | None = None,
        attributes: Mapping[str, Any] | None = None,
        candidates: Ids | Path | pd.DataFrame | None = None,
        shared_only: bool = False,
    ) -> pd.DataFrame:
        """The columns `user`, `rank`, `item`, `score` and, if known, `title`.

        For the given users, for a new user described by `liked` (oldest first) or `attributes`, or
        by default for everyone. What a user has had is left out, unless the run has `repeats`.
        """
        if isinstance(k, bool) or not isinstance(k, int | np.integer) or k < 1:
            raise FedrecError(f"k={k!r}: give a whole number of at least 1.")
        if liked is None and attributes is None:
            known_users = self._known_users
            chosen = (
                np.arange(len(known_users.ids))
                if users is None
                else known_users.find(_texts(users))
            )
        elif users is None:
            known_users, chosen = (
                self._newcomer(_texts([] if liked is None else liked), attributes or {}),
                np.arange(1),
            )
        else:
            raise FedrecError(
                "Give either known users, or a new user's liked items and attributes."
            )
        catalogue = self._public.catalogue
        allowed = None if candidates is None else self._allowed(candidates)
        scorer = self.shared if shared_only else self._personal
        k = min(int(k), len(catalogue))
        items, scores = np.zeros((len(chosen), k), int), np.zeros((len(chosen), k), np.float32)

        def rank(piece: tuple[np.ndarray, int]) -> None:
            places, client = piece
            private = known_users.private[client]
            if client and not shared_only:
                private = self._own_arrays(client)
            rows = known_users.rows.of_users(chosen[places])
            ranked = rule_out(scorer.scores(rows, private), rows, allowed)
            items[places], scores[places] = top_k(ranked, k)

        list(in_parallel(rank, self._pieces(known_users, chosen)))
        user, place = np.nonzero(scores > -np.inf)
        item = items[user, place]
        columns = {"user": known_users.id_column.take(chosen[user]), "rank": place + 1}
        columns |= {"item": self._item_columns["item"].take(item), "score": scores[user, place]}
        if "title" in self._item_columns:
            columns["title"] = self._item_columns["title"].take(item)
        return pd.DataFrame(columns, copy=False)

    def predict(self, pairs: Input) -> pd.DataFrame:
        """The columns `user`, `item` and `rating`, in the order of `pairs`."""
        if not self.summary["rated"]:
            raise FedrecError(
                "This run's data had no ratings, so it cannot predict any. A quantity or a count "
                "is no rating, unless rating-column names it."
            )
        frame, known_users = read_pairs(pairs), self._known_users
        item = self._item_rows(frame["item"].tolist(), "pairs")
        chosen, owner = np.unique(known_users.find(frame["user"].tolist()), return_inverse=True)
        order = np.argsort(owner, kind="stable")
        known = known_users.rows.of_users(chosen)
        # The pairs' places travel as their ratings, to find the way back from each block.
        asked = replace(known, starts=starts_of(np.bincount(owner)), item=item[order], rating=order)
        ratings = np.zeros(len(frame), np.float32)
        for places, client in self._pieces(known_users, chosen):
            block = asked.of_users(places)
            blank = replace(block, rating=None)
            ratings[block.rating] = self.shared.ratings(
                known.of_users(places), known_users.private[client], blank
            )
        return frame.assign(rating=ratings)

    @cached_property
    def shared(self) -> Scorer:
        """The shared model, without anything that a client fitted on its own."""
        return build_model(self.config, self._public).scorer(self._arrays)

    @cached_property
    def _personal(self) -> Scorer:
        return PersonalScorer(self.shared, self._public.catalogue)

    @cached_property
    def _own_arrays(self) -> Callable[[int], Arrays]:
        """A client's private state, with what it derives from its users' rows."""
        known, scorer = self._known_users, self.shared

        @lru_cache(_CLIENTS_AT_HAND)
        def of_client(client: int) -> Arrays:
            users = known.rows.of_users(np.flatnonzero(known.client == client))
            return known.private[client] | scorer.own_arrays(users)

        return of_client

    @cached_property
    def _known_users(self) -> KnownUsers:
        return read_known_users(
            self._folder, self.summary, self.config, self._public, self._data, self._users
        )

    @cached_property
    def _item_columns(self) -> dict[str, Any]:
        catalogue = self._public.catalogue
        columns = {"item": catalogue.ids, "title": catalogue.titles}
        return {name: pd.array(text, "str") for name, text in columns.items() if text is not None}

    def _pieces(self, known_users: KnownUsers, chosen: np.ndarray) -> list[tuple[np.ndarray, int]]:
        """Places in `chosen`, in blocks that each belong to one client."""
        client = known_users.client[chosen]
        order = np.argsort(client, kind="stable")
        return [
            (block, int(client[block[0]]))
            for group in np.split(order, np.flatnonzero(np.diff(client[order])) + 1)
            for block in user_blocks(group, len(self._public.catalogue))
        ]

    def _newcomer(self, liked: list[str], attributes: Mapping[str, Any]) -> KnownUsers:
        items = self._item_rows(list(dict.fromkeys(liked)), "liked")
        values = {name: str(value) for name, value in attributes.items()}
        features = encode_values(self._public.schema.user_attributes, values)[None]
        starts = np.array([0, len(items)], np.int32)
        # No user's id is empty, so this key finds nobody's private state.
        rows = Histories(keys_of([""]), features, starts, items, None, len(self._public.catalogue))
        rows = replace(rows, repeats=self.config.repeats)
        return KnownUsers(np.array(["new"], object), rows, np.zeros(1, int), [{}])

    def _allowed(self, candidates: Ids | Path | pd.DataFrame) -> np.ndarray:
        if isinstance(candidates, Path | pd.DataFrame):
            candidates = read_items(candidates)["item"]
        allowed = np.zeros(len(self._public.catalogue), bool)
        allowed[self._item_rows(_texts(candidates), "candidates")] = True
        return allowed

    def _item_rows(self, ids: list[str], what: str) -> np.ndarray:
        rows = self._public.catalogue.rows_of(ids)
        if unknown := [quoted(ids[place]) for place in np.flatnonzero(rows < 0)]:
            raise FedrecError(
                f"{what}: the run's catalogue has no item {listed(dict.fromkeys(unknown), 5)}. "
                "Ids are compared as text; new items can be added with --new-items."
            )
        return rows.astype(np.int32)


def _texts(ids: Ids) -> list[str]:
    if isinstance(ids, str | int | np.integer):
        return [str(ids)]
    if isinstance(ids, pd.DataFrame) or not isinstance(ids, Iterable):
        raise FedrecError(f"Give an id or a list of ids, not a {type(ids).__name__}.")
    return [str(one) for one in ids]
