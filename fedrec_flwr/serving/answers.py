"""Requests' replies as JSON. Those that wait at the same time are scored together."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from pydantic_core import to_json

from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.ranker import NEW_USER, Lists, Ranker
from fedrec_flwr.runs.users import KnownUsers

_PLACES_AT_ONCE = 2000  # lists x k; the reasons' memory grows with it
_MOST_AT_ONCE = 128


class Served:
    """A ranker with what replies say of its items. A request keeps the one that it began with."""

    def __init__(self, ranker: Ranker, known: KnownUsers | None) -> None:
        self.ranker, self._known, catalogue = ranker, known, ranker.public.catalogue
        self.users = len(known.ids) if known else 0
        self.ids = catalogue.ids
        titles = [""] * len(catalogue) if catalogue.titles is None else catalogue.titles
        self.titles = np.array([title or None for title in titles], object)

    def number_of(self, user: str | None) -> int:
        """`NEW_USER` for one whom the data lacks."""
        if user is None or self._known is None:
            return NEW_USER
        return self._known.number_of(user, NEW_USER)

    def search(self, text: str, most: int) -> list[int]:
        """The item with this id, and then those whose title or id holds every word."""
        words, exact = text.casefold().split(), self.ranker.public.catalogue.rows_of([text]).item()
        holding = (n for n, own in enumerate(self._texts) if all(word in own for word in words))
        return list(dict.fromkeys([exact] * (exact >= 0) + list(islice(holding, most))))[:most]

    @cached_property
    def _texts(self) -> list[str]:
        return [
            (title or item).casefold() for title, item in zip(self.titles, self.ids, strict=True)
        ]


@dataclass(slots=True)
class _Waiting:
    subject: int  # a user's number, or an item's
    query: Query
    reply: asyncio.Future[bytes]


class Answers:
    """One thread scores. What arrives meanwhile is its next batch, so no request waits for more."""

    def __init__(self) -> None:
        self._waiting = defaultdict[tuple[Served, bool, int, int], list[_Waiting]](list)
        self._scoring = ThreadPoolExecutor(1, "fedrec-scoring")
        self._worker: asyncio.Task[None] | None = None

    def to(
        self, served: Served, subject: int, query: Query, similar: bool
    ) -> asyncio.Future[bytes]:
        """A user's list, or an item's similar ones."""
        reply = asyncio.get_running_loop().create_future()
        key = served, similar, query.k, query.reasons
        self._waiting[key].append(_Waiting(subject, query, reply))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return reply

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            served, similar, k, _ = key = next(iter(self._waiting))
            waiting, size = self._waiting.pop(key), min(_PLACES_AT_ONCE // k + 1, _MOST_AT_ONCE)
            if len(waiting) > size:
                waiting, self._waiting[key] = waiting[:size], waiting[size:]
            scored = loop.run_in_executor(self._scoring, _replies, served, similar, waiting)
            await asyncio.wait([scored])
            for place, one in enumerate(waiting):
                if one.reply.done():  # its client has left
                    continue
                if error := scored.exception():
                    one.reply.set_exception(error)
                else:
                    one.reply.set_result(scored.result()[place])


def _replies(served: Served, similar: bool, waiting: Sequence[_Waiting]) -> list[bytes]:
    subjects, queries = np.array([one.subject for one in waiting]), [one.query for one in waiting]
    lists = (served.ranker.similar if similar else served.ranker.lists)(subjects, queries)
    replies = []
    for one, items in zip(waiting, _entries(served, lists), strict=True):
        reply: dict[str, Any] = {"items": items, "ignored": one.query.ignored}
        replies.append(to_json(reply if similar else reply | {"new_user": one.subject == NEW_USER}))
    return replies


def _entries(served: Served, lists: Lists) -> list[list[dict[str, Any]]]:
    because = served.ids[lists.because].tolist()
    counts = (lists.because >= 0).sum(axis=2)
    for line, place in np.argwhere(counts < lists.because.shape[2]).tolist():
        del because[line][place][counts[line, place] :]
    columns = (
        served.ids[lists.items].tolist(),
        lists.scores.astype(np.float64).round(6).tolist(),
        served.titles[lists.items].tolist(),
        because,
    )
    filled = (lists.scores > -np.inf).sum(axis=1).tolist()
    return [
        [
            {"item": item, "score": score, "title": title, "because": reasons}
            for item, score, title, reasons in zip(*line, strict=True)
        ][:count]
        for count, *line in zip(filled, *columns, strict=True)
    ]
