"""The one gate that every upload passes: check, pay, noise, mask."""

from __future__ import annotations

import time

import numpy as np

from client_app.ledger import Ledger
from client_app.node import Node
from client_app.store import ClientStore
from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.masks import add_masks
from fedrec_flwr.privacy.noise import draw_noise
from fedrec_flwr.protocol import Request, Task, layout_of
from fedrec_flwr.storage import Arrays

# A simulation holds all the data anyway, and reports these exactly, outside the guarantee.
_FOR_THE_REPORT = (Task.CENSUS, Task.COUNTS, Task.FINISH)


class Gate:
    """For one client and one request. Under a budget, what comes in has sensitivity 1."""

    def __init__(self, request: Request, node: Node, store: ClientStore) -> None:
        self._request, self._node, self._store = request, node, store
        self._config = request.setting.config
        self._layout = layout_of(request.question, self._config, request.roster.size)

    def release(self, upload: Arrays) -> np.ndarray:
        """The vector that leaves this client."""
        vector = self._layout.flatten(upload) if upload else np.zeros(0, np.float32)
        if not self._layout.admits(vector):
            raise Refusal("the upload holds NaN or a value past its bound, and was held back")
        if vector.size and self._config.budget:
            vector = self._paid_for(vector)
        if self._config.masked:
            vector = self._masked(self._layout.to_words(vector))
        else:
            vector = vector.astype(np.float32, copy=False)
        # The server may have gone on without this client; both sums would then single it out.
        if not self._node.in_process and time.time() > self._request.roster.deadline:
            raise Refusal("the deadline has passed; raise timeout, or check the clocks")
        return vector

    def _paid_for(self, vector: np.ndarray) -> np.ndarray:
        request, budget = self._request, self._config.budget
        assert budget is not None
        if self._node.simulated and request.task in _FOR_THE_REPORT:
            return vector
        if request.task not in (Task.QUESTION, Task.TRAIN):
            raise Refusal("exact totals are not released under a privacy budget")
        ledger = Ledger(self._store.ledger_file, self._node.max_epsilon)
        ledger.charge(request.setting.run, budget, request.question.share)
        part = budget.part(self._summed_with())
        scale = budget.scale(request.question.share)
        return vector + draw_noise(vector.size, budget.mechanism, scale, part)

    def _summed_with(self) -> int:
        """How many clients' noise the server must take along with this one's."""
        roster = self._request.roster
        if not self._config.masked:
            return 1
        return roster.size if self._node.in_process else len(set(roster.keys))

    def _masked(self, words: np.ndarray) -> np.ndarray:
        if not self._node.in_process:  # there, masks would protect nothing and cancel exactly
            roster = self._request.roster
            keys = [bytes.fromhex(key) for key in roster.keys]
            add_masks(words, self._store.key_for(roster.nonce), keys, bytes.fromhex(roster.nonce))
        return words
