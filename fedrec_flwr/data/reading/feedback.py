"""What a row says of an item besides a rating: a quantity, an event, a return."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.events import known_events
from fedrec_flwr.data.reading.names import EXACT_STRENGTH, RETURN_ROWS, columns_named
from fedrec_flwr.data.reading.numbers import ODD_ROWS, TRUTH, Cells, most_odd_rows, read_numbers
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.text import listed, name_key, quoted

_RETURNED = ("returned", "return", "refunded", "refund", "cancelled", "canceled", "voided")


def looks_like_counts(table: Table, column: int) -> bool:
    """Whether a column without a name holds counts: too large for stars, or ever rarer from 1."""
    cells = Cells(table, column)
    whole = cells.text.str.fullmatch(r"\d{1,15}").to_numpy(bool)
    rows, odd = np.bincount(cells.codes), min(ODD_ROWS, most_odd_rows(len(table)))
    if rows[~whole].sum() > odd:
        return False
    numbers, rows = cells.text[whole].astype(float).to_numpy(), rows[whole]
    ones, twos, threes = (rows[numbers == count].sum() for count in (1, 2, 3))
    falling = ones > twos > threes > 0 and 2 * ones > rows[numbers > 0].sum() >= 100
    return bool(falling or (numbers.max() > 100 and rows[numbers > 10].sum() > odd))


def returned_rows(table: Table, column: int) -> np.ndarray:
    """Which rows a flag or a status marks as returned."""
    cells = Cells(table, column)
    words = cells.text.str.lower()
    returned = words.isin(_RETURNED)
    if columns_named("cancellation", [name := table.name_of(column)]) and "status" not in name:
        returned = words.str.contains("[1-9]")  # a date, but not MySQL's 0000-00-00
    elif "status" not in name:
        returned |= words.str.removesuffix(".0").map(TRUTH | {"1": 1}) == 1
    return returned.to_numpy()[cells.codes]


@dataclass(frozen=True)
class Strengths:
    """One value a row, or None where the file does not say."""

    strength: np.ndarray | None
    owned: np.ndarray | None
    idle: np.ndarray | None  # nothing happened: a count or a weight of 0


def read_strengths(table: Table, roles: dict[str, int], options: ReadOptions) -> Strengths:
    """A row's quantity, times its event's weight. A return is negative, and a returned sale 0."""
    cancelled = returned_rows(table, roles["cancellation"]) if "cancellation" in roles else None
    if roles.keys().isdisjoint(("strength", "event", "return", "cancellation")):
        return Strengths(None, None, None)
    strength, owned, exact = np.ones(len(table), np.float32), None, False
    if "strength" in roles:
        cells = Cells(table, roles["strength"])
        strength = np.nan_to_num(read_numbers(cells, "strength", options), nan=1)[cells.codes]
        exact = table.name_of(roles["strength"]) == EXACT_STRENGTH
    if "owned" in roles:
        cells = Cells(table, roles["owned"])
        owned = (read_numbers(cells, "strength", options) != 0)[cells.codes]
    if "event" in roles:
        weight, owned = _read_events(table, roles["event"], options)
        # Exports give a view the quantity 0, and a return either sign.
        quantity = np.where(owned & (strength != 0), strength, 1)
        strength = weight * np.where(weight < 0, np.abs(quantity), quantity)
    idle = None if exact else strength == 0
    if "return" in roles:
        returned = returned_rows(table, roles["return"]) & (strength > 0)
        strength[returned] *= -1 if table.name_of(roles["return"]) in RETURN_ROWS else 0
    if cancelled is not None:
        strength[cancelled & (strength > 0)] = 0
    return Strengths(strength, owned, idle)


def _read_events(table: Table, column: int, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    cells, event_of = Cells(table, column), known_events(options.event_weights)
    keys = cells.text.map(name_key)
    unknown = ~keys.isin(event_of).to_numpy() & ~cells.missing
    names = sorted(cells.text[unknown])
    cells.refuse(
        unknown,
        f"is an event with no weight. Give one for {listed(names, 10)}, as in "
        f"event-weights={quoted(f'{next(iter(names), None)}=1')} (0 leaves an event out), or set "
        "event-column=none.",
    )
    events = [event_of.get(key, event_of["view"]) for key in keys]  # an empty cell says the least
    weight = np.array([event.weight for event in events], np.float32)
    return weight[cells.codes], np.array([event.owned for event in events])[cells.codes]
