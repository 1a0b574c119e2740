"""Independent pieces of work on all cores, with results that do not depend on their number."""

from __future__ import annotations

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from fedrec_flwr.system.allocator import keep_freed_memory
from fedrec_flwr.system.limits import cpu_limit, usable_cores

Piece = TypeVar("Piece")
Result = TypeVar("Result")
_worker = threading.local()


def cores() -> int:
    """The cores that this process may use. Ray states an actor's share in OMP_NUM_THREADS."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    if limit.isdigit() and int(limit):
        return min(int(limit), cpu_limit() or int(limit))
    return usable_cores()


def in_parallel(
    work: Callable[[Piece], Result], pieces: Sequence[Piece], share_cores: bool = False
) -> Iterator[Result]:
    """Results in order, with few held at once.

    Each piece computes on one thread, since the order of a float sum depends on the thread count.
    A lone piece gets all cores, unless `share_cores` says that it is one of several elsewhere.
    """
    if getattr(_worker, "active", False) or (len(pieces) == 1 and not share_cores):
        yield from map(work, pieces)
        return
    keep_freed_memory()
    workers = cores()
    pool = ThreadPoolExecutor(workers, initializer=_start_worker)
    running: deque[Future[Result]] = deque()
    try:
        with one_thread():
            for piece in pieces:
                running.append(pool.submit(work, piece))
                if len(running) > workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def one_thread() -> AbstractContextManager[object]:
    """For small matrices, on which BLAS's threads only wait for each other."""
    return (
        nullcontext()
        if getattr(_worker, "active", False)
        else _libraries().limit(limits=1, user_api="blas")
    )


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def _start_worker() -> None:
    _worker.active = True
    if set_threads := getattr(sys.modules.get("torch"), "set_num_threads", None):
        set_threads(1)
