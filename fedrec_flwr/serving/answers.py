"""Requests' replies as JSON. Those that wait at the same time are scored together."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import to_json

from fedrec_flwr.runs.list_maker import NEW_USER
from fedrec_flwr.runs.lists import Lists
from fedrec_flwr.runs.query import Query
from fedrec_flwr.serving.served import Served
from fedrec_flwr.system.parallel import cores

_PLACES_AT_ONCE = 2000  # lists x k; the reasons' memory grows with it
_MOST_AT_ONCE = 64
_GATHERING, _MOST_GATHERING = 0.5, 0.01  # a part of the last batch's time, and seconds
_CELLS_OF_A_THREAD = 300_000  # lists x items


class _Task(Enum):
    RECOMMEND = auto()
    PREPARE = auto()
    SIMILAR = auto()


_Kind = tuple[Served, _Task, int, Hashable]  # with k and the query's kind; one batch is of one kind


@dataclass(slots=True)
class _Waiting:
    subject: int  # a user's number, or an item's
    query: Query
    reply: asyncio.Future[bytes]


class Answers:
    """What arrives while a batch is scored is the next batch, so a lone request never waits.

    Under load, a batch briefly waits for the callers of the last one, since much of its cost is
    the same for any size.
    """

    def __init__(self) -> None:
        self._waiting, self._threads = defaultdict[_Kind, list[_Waiting]](list), cores()
        self._scoring, self._busy = ThreadPoolExecutor(self._threads, "fedrec-scoring"), 0
        self._expected = 0
        self._gathering: asyncio.TimerHandle | None = None

    async def to(self, served: Served, subject: int, query: Query, similar: bool) -> bytes:
        """A user's list, or an item's similar ones."""
        task, scored = _Task.SIMILAR if similar else _Task.RECOMMEND, query
        if not similar and served.prepared.covers(subject, query):
            if reply := _prepared_reply(served, subject, query):
                return reply
            if query.reasons:  # some models take far longer with them
                task, scored = _Task.PREPARE, served.prepared.query
        loop = asyncio.get_running_loop()
        waiting = _Waiting(subject, query, loop.create_future())
        self._waiting[served, task, scored.k, scored.kind].append(waiting)
        self._expected -= 1
        if self._gathering is None or self._expected <= 0:
            loop.call_soon(self._dispatch)  # after the other requests that have been read by now
        return await waiting.reply

    def _dispatch(self) -> None:
        if self._gathering:
            self._gathering.cancel()
            self._gathering = None
        while self._waiting and self._busy < self._threads:
            served, task, k, _ = kind = next(iter(self._waiting))
            # A further thread gains only where numpy, which frees the interpreter, has much to do.
            if self._busy and len(self._waiting[kind]) * len(served.ids) < _CELLS_OF_A_THREAD:
                return
            batch, size = self._waiting.pop(kind), min(_PLACES_AT_ONCE // k + 1, _MOST_AT_ONCE)
            if len(batch) > size:
                batch, self._waiting[kind] = batch[:size], batch[size:]
            self._busy += 1
            loop = asyncio.get_running_loop()
            scored = loop.run_in_executor(self._scoring, _replies, served, task, batch)
            scored.add_done_callback(partial(self._deliver, batch, loop.time()))

    def _deliver(
        self, batch: list[_Waiting], started: float, scored: asyncio.Future[list[bytes]]
    ) -> None:
        self._busy -= 1
        for place, one in enumerate(batch):
            if one.reply.done():  # the server is stopping
                continue
            if error := scored.exception():
                one.reply.set_exception(error)
            else:
                one.reply.set_result(scored.result()[place])
        loop, waiting = asyncio.get_running_loop(), sum(map(len, self._waiting.values()))
        if self._gathering or self._busy or not 0 < waiting < _MOST_AT_ONCE // 2:
            loop.call_soon(self._dispatch)
        else:
            seconds = min(_GATHERING * (loop.time() - started), _MOST_GATHERING)
            self._expected, self._gathering = len(batch), loop.call_later(seconds, self._dispatch)


def _replies(served: Served, task: _Task, waiting: Sequence[_Waiting]) -> list[bytes]:
    subjects, queries = np.array([one.subject for one in waiting]), [one.query for one in waiting]
    if task == _Task.PREPARE:
        served.prepared.score(np.unique(subjects))
        return [_prepared_reply(served, one.subject, one.query) for one in waiting]
    list_maker = served.list_maker
    lists = (list_maker.similar if task == _Task.SIMILAR else list_maker.lists)(subjects, queries)
    return [
        _reply(served, items, one.query, None if task == _Task.SIMILAR else one.subject)
        for one, items in zip(waiting, _entries(served, lists), strict=True)
    ]


def _prepared_reply(served: Served, user: int, query: Query) -> bytes:
    """Empty until the user's list is scored."""
    lists = served.prepared.get(user, query)
    return b"" if lists is None else _reply(served, _entries(served, lists)[0], query, user)


def _reply(served: Served, items: list[dict[str, Any]], query: Query, user: int | None) -> bytes:
    reply = {"items": items, "ignored": query.ignored, "run": served.list_maker.name}
    return to_json(reply if user is None else reply | {"new_user": user == NEW_USER})


def _entries(served: Served, lists: Lists) -> list[list[dict[str, Any]]]:
    because = served.ids[lists.because].tolist()
    for line, place, _ in zip(*np.nonzero(lists.because < 0), strict=True):
        because[line][place].pop()  # the missing reasons come last
    columns = (
        served.ids[lists.items].tolist(),
        lists.scores.astype(np.float64).round(6).tolist(),
        served.titles[lists.items].tolist(),
        because,
        lists.repeat.tolist(),
    )
    filled = (lists.scores > -np.inf).sum(axis=1).tolist()
    return [
        [
            {"item": item, "score": score, "title": title, "because": reasons, "repeat": repeat}
            for item, score, title, reasons, repeat in zip(*line, strict=True)
        ][:count]
        for count, *line in zip(filled, *columns, strict=True)
    ]
