"""The one gate that every upload passes: check, pay, noise, encode, mask."""

from __future__ import annotations

import time
from typing import NamedTuple

import numpy as np

from client_app.ledger import Ledger
from client_app.masking import mask
from client_app.node import Node
from fedrec_flwr.budget import Budget
from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.privacy.policy import UploadPolicy
from fedrec_flwr.protocol import HELD_BACK, Request, Shapes, Task
from fedrec_flwr.storage import Arrays, unprefixed

# A simulation holds all the data anyway, and reports these exactly, outside the guarantee.
_FOR_THE_REPORT = (Task.CENSUS, Task.COUNTS, Task.FINISH)


class Released(NamedTuple):
    """What leaves one client."""

    vector: np.ndarray
    extras: Shapes  # of what mods have added to it
    shares: bytes = b""  # sealed, of its masks' seeds


class Gate:
    """For one request on one node. Under a budget, what comes in has sensitivity 1."""

    def __init__(
        self, request: Request, node: Node, policy: UploadPolicy, min_partners: int = 0
    ) -> None:
        self._request, self._node, self._policy = request, node, policy
        self._min_partners = min_partners
        question = request.question
        self._format = policy.format(question.expects, question.share, request.roster.size)

    def release(self, client: int, upload: Arrays) -> Released:
        """One client's upload, made ready to leave."""
        request, node, policy = self._request, self._node, self._policy
        added = unprefixed("extra", upload) if request.task == Task.TRAIN else {}
        extras = {name: list(np.shape(array)) for name, array in added.items()}
        form = policy.with_extras(self._format, extras)
        vector = form.flatten(upload)
        if not form.admits(vector):
            raise Refusal(HELD_BACK)
        if policy.budget and vector.size and not self._reported:
            self._pay(client, policy.budget)
            vector = policy.noised(vector, request.question.share, self._summed_with())
        sent = policy.encode(vector, form)
        if node.in_process:  # there, masks would protect nothing and cancel exactly
            return Released(sent, extras)
        shares = b""
        if policy.masked and form.size:
            shares = mask(sent, request, node.store(client), self._min_partners)
        # The server may have gone on without this client; both sums would then single it out.
        if time.time() > request.roster.deadline:
            raise Refusal("the deadline has passed; raise timeout, or check the clocks")
        return Released(sent, extras, shares)

    def hand_over(self, entries: dict[str, Entries], clients: int) -> dict[str, Entries]:
        """The entries of so many clients as they are, where no mask would hide them anyway."""
        request, policy = self._request, self._policy
        if policy.budget and not self._reported:
            raise Refusal("exact totals are not released under a privacy budget")
        if policy.masked and not (policy.budget or self._node.in_process):
            raise Refusal("under secure sum, entries leave a client only masked")
        if clients < request.roster.size or clients < policy.clients:
            return entries
        floor = request.setting.config.min_shared_users
        return {name: part.reaching(floor) for name, part in entries.items()}

    @property
    def _reported(self) -> bool:
        return self._node.simulated and self._request.task in _FOR_THE_REPORT

    def _pay(self, client: int, budget: Budget) -> None:
        request = self._request
        if request.task not in (Task.QUESTION, Task.TRAIN):
            raise Refusal("exact totals are not released under a privacy budget")
        ledger = Ledger(self._node.store(client).ledger_file, self._node.max_epsilon)
        ledger.charge(request.setting.run, budget, request.question.share)

    def _summed_with(self) -> int:
        """How many clients' noise masks make the server take along with this one's."""
        roster = self._request.roster
        return roster.size if self._node.in_process else max(len(set(roster.keys)), 1)
