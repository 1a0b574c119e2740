"""Requests' replies as JSON. Those that wait at the same time are scored together."""

from __future__ import annotations

import asyncio
import weakref
from collections import OrderedDict, defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np
from pydantic_core import to_json

from fedrec_flwr.parallel import cores
from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.ranker import NEW_USER, Lists, Ranker
from fedrec_flwr.runs.users import KnownUsers

_PLACES_AT_ONCE = 2000  # lists x k; the reasons' memory grows with it
_MOST_AT_ONCE = 64
_CELLS_OF_A_THREAD = 300_000  # lists x items
_BYTES_AN_ENTRY = 250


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


_Kind = tuple[Served, bool, int, int]  # whether similar items are asked for, k, and reasons


@dataclass(slots=True)
class _Waiting:
    subject: int  # a user's number, or an item's
    query: Query
    reply: asyncio.Future[bytes]


class Answers:
    """What arrives while a batch is scored is the next batch, so no request waits for company."""

    def __init__(self, cache_bytes: int) -> None:
        self._waiting = defaultdict[_Kind, list[_Waiting]](list)
        self._cache_bytes, self._threads = cache_bytes, cores()
        self._scoring, self._busy = ThreadPoolExecutor(self._threads, "fedrec-scoring"), 0
        self._cache = _Cache(None, 0)

    async def to(self, served: Served, subject: int, query: Query, similar: bool) -> bytes:
        """A user's list, or an item's similar ones."""
        if not self._cache.belongs_to(served):
            self._cache = _Cache(served, self._cache_bytes)
        cache, key = self._cache, (subject, similar, query.k, query.reasons)
        plain = (
            query.allowed is None and not query.ignored and (similar or not query.describes_user)
        )
        if plain and (kept := cache.get(key)):
            return kept
        loop = asyncio.get_running_loop()
        waiting = _Waiting(subject, query, loop.create_future())
        self._waiting[served, similar, query.k, query.reasons].append(waiting)
        loop.call_soon(self._dispatch)  # after the other requests that have been read by now
        reply = await waiting.reply
        if plain:
            cache.put(key, reply)
        return reply

    def _dispatch(self) -> None:
        while self._waiting and self._busy < self._threads:
            served, similar, k, _ = kind = next(iter(self._waiting))
            # A further thread gains only where numpy, which frees the interpreter, has much to do.
            if self._busy and len(self._waiting[kind]) * len(served.ids) < _CELLS_OF_A_THREAD:
                return
            batch, size = self._waiting.pop(kind), min(_PLACES_AT_ONCE // k + 1, _MOST_AT_ONCE)
            if len(batch) > size:
                batch, self._waiting[kind] = batch[:size], batch[size:]
            self._busy += 1
            loop = asyncio.get_running_loop()
            scored = loop.run_in_executor(self._scoring, _replies, served, similar, batch)
            scored.add_done_callback(partial(self._deliver, batch))

    def _deliver(self, batch: list[_Waiting], scored: asyncio.Future[list[bytes]]) -> None:
        self._busy -= 1
        for place, one in enumerate(batch):
            if one.reply.done():  # the server is stopping
                continue
            if error := scored.exception():
                one.reply.set_exception(error)
            else:
                one.reply.set_result(scored.result()[place])
        asyncio.get_running_loop().call_soon(self._dispatch)


class _Cache:
    """The latest replies of one `Served`, which it does not keep alive."""

    def __init__(self, served: Served | None, room: int) -> None:
        self._served, self._room = weakref.ref(served) if served else None, room
        self._replies = OrderedDict[Hashable, bytes]()

    def belongs_to(self, served: Served) -> bool:
        return self._served is not None and self._served() is served

    def get(self, key: Hashable) -> bytes | None:
        if (reply := self._replies.get(key)) is not None:
            self._replies.move_to_end(key)
        return reply

    def put(self, key: Hashable, reply: bytes) -> None:
        if key not in self._replies:
            self._replies[key] = reply
            self._room -= len(reply) + _BYTES_AN_ENTRY
        while self._room < 0:
            self._room += len(self._replies.popitem(last=False)[1]) + _BYTES_AN_ENTRY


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
