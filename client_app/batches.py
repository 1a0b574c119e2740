"""A client's part in a question of the log: its entries, their noise, and its record of them."""

from __future__ import annotations

import hmac
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise

import numpy as np

from client_app.node import ClientRows, Node
from client_app.record import Release
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.orders import Orders, all_lines, guest_stages, guests_orders, users_orders
from fedrec_flwr.errors import Refusal
from fedrec_flwr.models.batches import FirstBatches, asked_of, table_name
from fedrec_flwr.privacy.floor.entries import Entries, added
from fedrec_flwr.privacy.log import noise
from fedrec_flwr.privacy.log.batch import (
    FIT_BATCH,
    MOST_BATCHES,
    TEST_BATCH,
    VALIDATION_BATCH,
    Batch,
)
from fedrec_flwr.privacy.log.guests import as_no_user, as_one_user
from fedrec_flwr.privacy.log.marks import Marks
from fedrec_flwr.privacy.log.offer import Form, Move, Moves, Offer
from fedrec_flwr.privacy.masks import public_key
from fedrec_flwr.protocol import Request
from fedrec_flwr.system.parallel import in_parallel

_MOST_APART = 64  # clients in one process that each draw their own noise; more draw it together
_LEAST_EXACT = 0.25  # of a site's rows; a first batch with fewer is noised like a later one
Stage = Callable[[], Histories]


class Batches:
    """One question on one node."""

    def __init__(self, request: Request, node: Node, forms: Mapping[str, Form]) -> None:
        self._request, self._node, self._digest = request, node, request.question_digest
        self._log, self._config = request.setting.log, request.setting.config
        self._batches = request.question.batches
        self._forms = {b.number: asked_of(b, request.question, forms) for b in self._batches}
        self._moves: dict[tuple[int, str], Moves] = {}
        self._check()

    def _check(self) -> None:
        """No entry may be offered to two batches, nor a closed batch be opened again."""
        log, batches = self._log, sorted(self._batches, key=lambda batch: batch.number)
        sound = all(one.number < other.since for one, other in pairwise(batches))
        for batch in batches:
            waits = all(form.waits for form in self._forms[batch.number].values())
            if log.continued:
                sound &= batch.number == log.new_batch or (batch.number < log.new_batch and waits)
            else:
                sound &= batch.since == batch.number <= TEST_BATCH
            sound &= 0 <= batch.since <= batch.number < MOST_BATCHES
        if not sound:
            raise Refusal("the question's batches overlap, or are not this run's")

    @property
    def _once(self) -> list[str]:
        """A continued run may add a table to earlier batches, since that offers only what waits."""
        return [
            table_name(batch, name)
            for batch in self._batches
            for name in self._forms[batch.number]
            if batch.number >= self._log.new_batch
        ]

    def state(self, client: int) -> int:
        """It must not change between a tally and its values, or the floor would not fit them."""
        record = self._node.record(client)
        if record is None:
            return 0
        record.check(self._once, self._digest)
        return len(record.earlier_releases(self._digest)) if self._log.continued else 0

    def entries(self, clients: Sequence[int]) -> dict[str, Entries]:
        """Of these clients, added up. Each draws its own noise, as it would on its own machine."""
        entries, sites = {}, self._config.partition == "sites"
        rows = [self._node.rows_of(client) for client in clients]
        pooled = None if sites or len(rows) == 1 else [(min(clients), ClientRows.pooled(rows))]
        for batch in self._batches:
            groups = list(zip(clients, rows, strict=True))
            if pooled and (len(clients) > _MOST_APART or not self._noises(batch, rows[0])):
                groups = pooled
            parts = list(in_parallel(partial(self._entries, batch), groups))
            for name in self._forms[batch.number]:
                entries[table_name(batch, name)] = added([part.pop(name) for part in parts])
        return entries

    def _entries(self, batch: Batch, group: tuple[int, ClientRows]) -> dict[str, Entries]:
        client, rows = group
        batch, entries = self._offered(batch, client), {}
        offer, guests = self._offer(batch, client, rows), self._own_guests(client)
        if rows.data.real.order is not None:
            of_users = partial(self._orders, batch, client, users_orders, _ahead(rows.stages))
            offer = replace(offer, orders=of_users)
        in_rebuild = self._log.rebuild and not self._log.continued
        chance = noise.COUNTING_CHANCE_IN_A_REBUILD if in_rebuild else noise.COUNTING_CHANCE
        for name, form in self._forms[batch.number].items():
            moves = self._moves_of(client, name, form)
            parts = [form.entries(offer, moves)]
            if guests and form.of_guests:
                stages = _ahead(guests) if form.links else guests
                orders = self._orders(batch, client, guests_orders, stages)
                parts.append(as_one_user(form.of_guests(orders, moves), form))
            if form.units and self._noises(batch, rows, form.links):
                generator = self._generator(client, rows, table_name(batch, name))
                parts = [noise.noised(part, form.units, chance, generator) for part in parts]
            # After the noise, or a server could have it drawn anew by reordering the roster.
            if len(parts) > 1 and not self._is_first(client):
                parts[1] = as_no_user(parts[1])
            entries[name] = added(parts)
        return entries

    def _offered(self, batch: Batch, client: int) -> Batch:
        """Without the batches whose moves the record has forgotten."""
        record = self._node.record(client)
        if record and batch.number < record.head.oldest:
            raise Refusal("the question is about a batch that has been dropped")
        return replace(batch, since=max(batch.since, record.head.oldest)) if record else batch

    def _offer(self, batch: Batch, client: int, rows: ClientRows) -> Offer:
        if batch.number == FIT_BATCH and self._counts_all_days:
            return Offer(batch, rows.everything)
        if self._log.continued:
            return self._marked(batch, client, rows.stages)
        catalogue, record = self._node.public.catalogue, self._node.record(client)
        first = FirstBatches(rows.stages, catalogue)
        if self._node.in_process:
            # Several questions need the same marks. Other nodes may hold too many rows for this.
            return rows.data.cache.setdefault("batches", first).offer(batch)
        if record and batch.number != FIT_BATCH and 0 <= batch.number - record.head.marked <= 1:
            # The same marks, without working out the earlier batches' again.
            stage = rows.stages[batch.number]()
            return Offer(batch, stage, record.marks.after(stage, catalogue.names, batch.number))
        return first.offer(batch)

    def _marked(self, batch: Batch, client: int, stages: Sequence[Stage]) -> Offer:
        catalogue, record = self._node.public.catalogue, self._node.record(client)
        if not (record and self._log.continued):
            return FirstBatches(stages, catalogue).offer(batch)
        everything = stages[TEST_BATCH]()
        if batch.number < self._log.new_batch:
            return Offer(batch, everything, record.marks.of(everything, catalogue.names))
        marks = record.marks.after(everything, catalogue.names, batch.number)
        return Offer(batch, everything, marks)

    def _orders(
        self,
        batch: Batch,
        client: int,
        gather: Callable[[Histories], Orders],
        stages: Sequence[Stage],
    ) -> Offer:
        orders = cache(lambda number: gather(stages[number]()))
        lines = [partial(lambda number: orders(number).lines, n) for n in range(len(stages))]
        latest = orders(TEST_BATCH if self._log.continued else batch.number)
        return replace(self._marked(batch, client, lines), buyer=latest.buyer)

    def _guests(self, client: int) -> list[Stage]:
        date = self._request.setting.validation.date
        return guest_stages(self._node.dataset_of(client), self._config, date)

    def _own_guests(self, client: int) -> list[Stage]:
        """Where one data set is dealt to several clients, the first has its guests."""
        is_dealt = self._node.simulated and self._config.partition != "sites"
        return [] if is_dealt and client else self._guests(client)

    def _is_first(self, client: int) -> bool:
        """A server could give two sites one number. The masks cancel only under one roster."""
        keys = self._request.roster.keys
        if self._node.simulated or not keys:
            return client == 0
        return public_key(self._node.store(client).mask_key).hex() == keys[0]

    @property
    def _counts_all_days(self) -> bool:
        question = self._request.question
        return list(question.tables) == ["0/days"] and bool(question.params.get("all-rows"))

    def _moves_of(self, client: int, name: str, form: Form) -> Moves:
        """In a first run each batch offers only its own entries, so no move concerns it."""
        record = self._node.record(client)
        if not (record and self._log.continued and form.waits):
            return Moves([], form.space)
        if (id(record), name) not in self._moves:
            self._moves[id(record), name] = Moves(record.moves(name, self._digest), form.space)
        return self._moves[id(record), name]

    def _noises(self, batch: Batch, rows: ClientRows, links: bool = True) -> bool:
        """In a first run no entry waits, so a later batch's counts are only more periods."""
        if self._config.min_shared_users == 1 or self._config.budget:
            return False
        if (links and batch.number != FIT_BATCH) or self._log.continued or self._log.rebuild:
            return True
        if self._node.simulated:
            return False
        return len(rows.data.fit.item) < _LEAST_EXACT * len(rows.everything.item)

    def _generator(self, client: int, rows: ClientRows, table: str) -> np.random.Generator:
        """A repeated exchange repeats its draws: fresh ones would average away."""
        first_user = int(rows.data.real.keys.min(initial=2**64 - 1))
        purpose = f"{self._log.name if self._log.rebuild else ''} {table} {first_user}"
        secret = self._node.log_secret(client)
        return np.random.default_rng(list(hmac.digest(secret, purpose.encode(), "sha256")))

    def commit(self, clients: Sequence[int], opened: Mapping[str, np.ndarray]) -> None:
        """Record the keys that these clients are about to release."""
        for client in clients if self._config.partition == "sites" else clients[:1]:
            if record := self._node.record(client):
                release = self._release(client, opened)
                # The days of a first batch are counted before its rows are settled.
                settled = release.last > FIT_BATCH or release.moves
                marking = range(self._log.new_batch, release.last + 1 if settled else 0)
                record.commit(release, marking, partial(self._marks_at, client))
                self._node.note_log()

    def _release(self, client: int, opened: Mapping[str, np.ndarray]) -> Release:
        moves, oldest = dict[str, list[Move]](), 0
        for batch in self._batches:
            for name, form in self._forms[batch.number].items():
                if form.waits:
                    keys = opened[table_name(batch, name)]
                    move = Move(self._offered(batch, client), form.space, keys)
                    moves.setdefault(name, []).append(move)
                    if self._log.continued and batch.number == self._log.new_batch:
                        oldest = batch.since
        last = max(batch.number for batch in self._batches)
        run, use_time = self._request.setting.run, bool(self._config.use_time)
        return Release(run, self._digest, use_time, last, oldest, self._once, moves)

    def _marks_at(self, client: int, before: Marks, number: int) -> Marks:
        rows = self._node.rows_on_record(client)
        stage, guests = TEST_BATCH if self._log.continued else number, self._guests(client)
        of_guests = _ahead(guests)[stage]() if guests else None
        lines = all_lines(_ahead(rows.stages)[stage](), of_guests)
        names = self._node.public.catalogue.names
        return before.after_all(rows.stages[stage](), lines, names, number)


def _ahead(stages: Sequence[Stage]) -> list[Stage]:
    """Nothing is validated on pairs within orders, so the first batch has all training rows'."""
    return [stages[VALIDATION_BATCH], *stages[VALIDATION_BATCH:]]
