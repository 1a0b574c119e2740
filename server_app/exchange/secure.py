"""The server's side of a secure sum: it adds the uploads, and takes off what masks remain."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.fixed_point import UploadFormat
from fedrec_flwr.privacy.recovery import Circle, threshold_of, unmask
from fedrec_flwr.protocol import UNEVEN_EXTRAS, Shapes, Task, circle_of, topics_of
from fedrec_flwr.storage import Arrays
from server_app.exchange.federation import Call, ClientsLost, Federation
from server_app.exchange.rosters import Rosters

FormWith = Callable[[Shapes], UploadFormat]  # of an upload to which mods have added these


@dataclass
class SecureSum:
    """One question. The `dropped` clients of a simulation never get it."""

    federation: Federation
    rosters: Rosters
    task: Task
    calls: Sequence[Call]
    dropped: Set[int] = frozenset()

    def __post_init__(self) -> None:
        question, setting = self.calls[0][0], self.federation.setting
        self._called = sorted(client for _, clients in self.calls for client in clients)
        self._position = {client: position for position, client in enumerate(self._called)}
        self._topics = topics_of(self.task, question, setting.config)
        self._circle = circle_of(self.task, question, setting, len(self._called))
        self._has_masks = bool(self.federation.keys(self._called))  # one process skips them

    def open(self, form_with: FormWith, needs_all: bool) -> tuple[Arrays, list[int]]:
        """The sum, and over whom. With too few survivors it stays masked: `ClientsLost`."""
        federation, circle = self.federation, self._circle
        needs_all = needs_all or circle is None or any(map(self.rosters.is_whole, self._topics))
        for topic in self._topics:
            self.rosters.record(topic, self._called)
        if circle is None:
            self._settle(self._called)
        total, form, sealed = self._collect(form_with)
        survivors = sorted(sealed)
        if total is None or (needs_all and survivors != self._called):
            raise self._lost(survivors)
        if circle:
            self._take_masks_off(total, circle, sealed)
        if (arrays := federation.policy.decode(total, form, len(survivors))) is None:
            raise ClientsLost("The sum is unsound: some client's upload or mask was wrong.")
        return arrays, survivors

    def _collect(
        self, form_with: FormWith
    ) -> tuple[np.ndarray | None, UploadFormat, dict[int, bytes]]:
        """The sum of the sound uploads, its format, and their clients with their sealed shares."""
        federation, circle = self.federation, self._circle
        total, form, sealed = None, form_with({}), dict[int, bytes]()
        lengths = [circle.size * circle.parcel_bytes] if circle and self._has_masks else []
        for clients, reply in federation.exchange(self.task, self.calls, self.dropped):
            own = form_with(reply.extras_of(0))
            fits = [(w.shape, w.dtype) for w in reply.uploads] == [((own.word_count,), own.word)]
            if not fits or list(map(len, reply.shares)) != lengths * len(clients):
                federation.lose(clients, "it sent a wrong shape")
                continue
            if total is None:
                total, form = reply.uploads[0].copy(), own
            elif own == form:
                total += reply.uploads[0]
            else:
                federation.lose(clients, UNEVEN_EXTRAS)
                continue
            sealed |= zip(clients, reply.shares or [b""] * len(clients), strict=True)
        return total, form, sealed

    def _take_masks_off(
        self, total: np.ndarray, circle: Circle, sealed: Mapping[int, bytes]
    ) -> None:
        federation, survivors = self.federation, sorted(sealed)
        parcels = {self._position[client]: parcel for client, parcel in sealed.items()}
        usual = circle.threshold()
        thresholds = {owner: max(threshold_of(own), usual) for owner, own in parcels.items()}
        if not circle.suffices(thresholds, parcels.keys()):
            raise self._lost(survivors)
        if survivors != self._called:
            federation.require(federation.quorum)  # or the run would stop, and ask this again
        self._settle(survivors)
        if not self._has_masks:
            size = len(survivors) * circle.size * circle.parcel_bytes
            return federation.count_skipped(1, size, size)
        answers = self._ask_holders(circle, parcels)
        if not circle.suffices(thresholds, answers.keys()):
            raise self._lost([self._called[position] for position in answers])
        unmask(total, circle, parcels.keys(), answers)

    def _ask_holders(self, circle: Circle, sealed: Mapping[int, bytes]) -> dict[int, bytes]:
        """Both go by position. A client that is lost now stays in the sum."""
        federation, survivors, answers = self.federation, sealed.keys(), dict[int, bytes]()

        def parcels_for(client: int) -> str:
            holder = self._position[client]
            owners = circle.owners(holder, survivors)
            parcels = b"".join(circle.parcel(sealed[owner], owner, holder) for owner in owners)
            federation.traffic.bytes_down += len(parcels)
            return b64encode(parcels).decode()

        call = Question("unmasking", {}), [self._called[position] for position in sorted(sealed)]
        for clients, reply in federation.exchange(Task.UNMASK, [call], param_of=parcels_for):
            holders = [self._position[client] for client in clients]
            if list(map(len, reply.shares)) == [circle.answer_bytes(h, survivors) for h in holders]:
                answers |= zip(holders, reply.shares, strict=True)
            else:
                federation.lose(clients, "it sent wrong shares")
        return answers

    def _settle(self, survivors: list[int]) -> None:
        if not self.federation.simulated:  # whose clients would answer again
            self.rosters.settle(self._topics, survivors)

    def _lost(self, left: Sequence[int]) -> ClientsLost:
        missing = sorted(set(self._called) - set(left))
        return ClientsLost(f"Lost {self.federation.explain(missing)}")
