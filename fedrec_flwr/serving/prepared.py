"""Known users' plain lists, which stay the same until the next swap, and so are scored once."""

from __future__ import annotations

import threading
import time

import numpy as np

from fedrec_flwr.runs.list_maker import NEW_USER
from fedrec_flwr.runs.listing import Listing
from fedrec_flwr.runs.lists import Lists
from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.request import DEFAULT_K, ListRequest
from fedrec_flwr.serving.schemas import DEFAULT_REASONS

_BYTES_A_USER = DEFAULT_K * (8 + 4 + 1 + 4 * DEFAULT_REASONS)
_MOST_SECONDS = 120.0  # of work ahead of any request, after each swap
_BLOCK_SECONDS, _MOST_AT_ONCE = 0.05, 64


class PreparedLists:
    """Line 0 is the list for a new user. The users who do not fit are scored at each request."""

    def __init__(self, listing: Listing, users: int, most_bytes: int) -> None:
        self._list_maker = listing.list_maker
        self.query = listing.query(ListRequest(reasons=DEFAULT_REASONS))
        self._ready = np.zeros(min(users + 1, most_bytes // _BYTES_A_USER), bool)
        self._lists, self._writing = Lists.empty(len(self._ready), self.query), threading.Lock()
        self._seconds_left, self._block = _MOST_SECONDS, 1

    def __len__(self) -> int:
        return int(np.count_nonzero(self._ready))

    def covers(self, user: int, query: Query) -> bool:
        """Whether the answer is the start of a line here, once that is scored."""
        return query.starts(self.query) and user - NEW_USER < len(self._ready)

    def get(self, user: int, query: Query) -> Lists | None:
        """For a request that it covers."""
        if not self._ready[line := user - NEW_USER]:
            return None
        *columns, because = (part[line : line + 1, : query.k] for part in self._lists)
        return Lists._make([*columns, because[:, :, : query.reasons]])

    def score(self, users: np.ndarray) -> None:
        """A line is written once, so it can be read without the lock."""
        lists, lines = self._list_maker.lists(users, [self.query] * len(users)), users - NEW_USER
        with self._writing:
            new = ~self._ready[lines]
            self._lists.fill(lines[new], Lists(*(part[new] for part in lists)))
            self._ready[lines] = True

    def work_ahead(self, seconds: float) -> None:
        """Score users who have not asked yet, for about so long."""
        if self._seconds_left <= 0:
            return
        end, users = time.monotonic() + seconds, np.flatnonzero(~self._ready) + NEW_USER
        while len(users) and self._seconds_left > 0 and (started := time.monotonic()) < end:
            block, users = users[: self._block], users[self._block :]
            if len(block := block[~self._ready[block - NEW_USER]]):
                self.score(block)
            self._seconds_left -= (took := time.monotonic() - started)
            if took < _BLOCK_SECONDS:
                self._block = min(2 * self._block, _MOST_AT_ONCE)

    def stop_working_ahead(self) -> None:
        """Requests still fill it."""
        self._seconds_left = 0
