"""Floored sums that go through the log: what a batch has opened is read there, not asked again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.models.question import Question
from fedrec_flwr.privacy.floor.entries import Opened, Table
from fedrec_flwr.privacy.log.batch import FIT_BATCH, Batch
from fedrec_flwr.privacy.log.marks import Marks
from fedrec_flwr.privacy.log.noise import noisy_bound
from fedrec_flwr.privacy.log.offer import Form, Offer
from fedrec_flwr.privacy.log.store import Log


@dataclass(frozen=True)
class Wanted:
    """Tables that some batch from `first` to `batch` holds, or else `batch` opens them."""

    first: int
    batch: Batch
    tables: Mapping[str, Table]


@dataclass(frozen=True)
class LoggedSums:
    """The server's side. `ask` opens a floored sum over all clients."""

    log: Log
    ask: Callable[[Question], dict[str, Opened]]

    def release(
        self, question: Question, forms: Mapping[str, Form], wanted: Sequence[Wanted]
    ) -> None:
        """Add to the log what it lacks. The tables of several batches share their exchanges."""
        missing = {
            table_name(part.batch, name): (part.batch, name, _with_noise(table, forms[name]))
            for part in wanted
            for name, table in part.tables.items()
            if not self.log.holding(name, part.first, part.batch.number)
        }
        if not missing:
            return
        batches = {batch.number: batch for batch, _, _ in missing.values()}
        tables = {full_name: table for full_name, (_, _, table) in missing.items()}
        self.log.notes["awaited"] = list(batches)
        self.log.save()
        opened = self.ask(replace(question, tables=tables, batches=tuple(batches.values())))
        for full_name, (batch, name, _) in missing.items():
            self.log.add(batch, name, forms[name].space, opened.pop(full_name))
        self.log.notes["awaited"] = []
        self.log.save()

    def total(
        self, name: str, form: Form, first: int, last: int, weight_of: Callable[[int], float]
    ) -> Opened:
        """A table's weighted sums over some batches. A key occurs once for each that has it."""
        parts = [
            Opened(keys, values if (weight := weight_of(number)) == 1 else weight * values)
            for number, (keys, values) in self.log.each(name, form.space, first, last)
        ]
        return Opened.joined(parts, len(form.units or ()))


def table_name(batch: Batch, name: str) -> str:
    """In a question, which may hold the same table of several batches."""
    return f"{batch.number}/{name}"


def asked_of(batch: Batch, question: Question, forms: Mapping[str, Form]) -> dict[str, Form]:
    """The tables that a question has for one of its batches."""
    return {n: form for n, form in forms.items() if table_name(batch, n) in question.tables}


def _with_noise(table: Table, form: Form) -> Table:
    if form.units is None:
        return table
    return table._replace(bounds=tuple(map(noisy_bound, table.bounds, form.units)))


class FirstBatches:
    """Some users' rows in a first run. `stages` give them as they stand at each of its batches."""

    def __init__(self, stages: Sequence[Callable[[], Histories]], catalogue: Catalogue) -> None:
        self._stages, self._catalogue = stages, catalogue
        self._latest = -1, Marks.blank()  # a batch, and its marks

    def offer(self, batch: Batch) -> Offer:
        """Nothing is stored: the marks follow from the split."""
        rows = self._stages[batch.number]()
        return Offer(batch, rows, None if batch.number == FIT_BATCH else self.marks(batch.number))

    def marks(self, number: int) -> Marks:
        """One for each row that there is at a batch."""
        if self._latest[0] != number:
            before = Marks.blank()
            if number > FIT_BATCH:
                before = before.updated(self.marks(number - 1))
            rows = self._stages[number]()
            self._latest = number, before.after(rows, self._catalogue.names, number)
        return self._latest[1]
