"""What a row says of an item: a rating, a quantity, an event, a return."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.data.attributes.encoding import to_number
from fedrec_flwr.data.public import ASSUMED_RANGE, lowest_like
from fedrec_flwr.data.reading.events import known_events
from fedrec_flwr.data.reading.known import Known
from fedrec_flwr.data.reading.names import EXACT_STRENGTH, RETURN_ROWS, YES_OR_NO
from fedrec_flwr.data.reading.numbers import TRUTH, Cells, read_numbers
from fedrec_flwr.data.reading.table import Table
from fedrec_flwr.data.text import listed, name_key, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.read_options import ReadOptions

_RETURNED = ("returned", "return", "refunded", "refund", "cancelled", "canceled", "voided")


def default_min_rating(ratings: np.ndarray | None, column_name: str, known: Known) -> float | None:
    """The lowest rating that is a like; None if all are."""
    if known.rating_range or ratings is None:
        return lowest_like(known.rating_range)
    if known.declared_only:
        return lowest_like((0, 1) if column_name in YES_OR_NO else ASSUMED_RANGE)
    return lowest_like(rating_range(ratings))


def rating_range(ratings: np.ndarray | None) -> tuple[float, float] | None:
    """The lowest and the highest rating, if there is any."""
    if ratings is None or np.isnan(ratings).all():
        return None
    # Through text, so that an end is 0.1 and not float32's 0.10000000149.
    return float(str(np.nanmin(ratings))), float(str(np.nanmax(ratings)))


def read_ratings(table: Table, column: int, options: ReadOptions, known: Known) -> np.ndarray:
    """One float32 a row; NaN where there is no rating."""
    cells = Cells(table, column)
    ratings = read_numbers(cells, "rating", options)
    ratings[np.isin(ratings, _unrated_marks(ratings, options, known))] = np.nan
    return ratings[cells.codes]


def _unrated_marks(ratings: np.ndarray, options: ReadOptions, known: Known) -> list[float]:
    """The numbers that stand for no rating: -1 beside stars, and 0 too beside 1 to 10."""
    if given := options.missing_ratings:
        marks = [] if given.lower() == "none" else [to_number(n) for n in given.split(",")]
        if any(map(math.isnan, marks)):
            raise FedrecError(f"missing-ratings={quoted(given)}: write numbers, or none.")
        return marks
    ends = known.rating_range
    if ends is None and not known.declared_only:
        ends = rating_range(ratings[(ratings != 0) & (ratings != -1)])
    if ends is None or ends[0] < 1 or not 3 <= ends[1] <= 10:
        return []
    return [-1, 0] if ends[1] > 5 else [-1]


def looks_like_counts(table: Table, column: int) -> bool:
    """Whether a column without a name holds counts: too large for stars, or ever rarer from 1."""
    cells = Cells(table, column)
    if not cells.text.str.fullmatch(r"\d{1,15}").all():
        return False
    numbers, rows = cells.text.astype(float).to_numpy(), np.bincount(cells.codes)
    ones, twos, threes = (rows[numbers == count].sum() for count in (1, 2, 3))
    falling = ones > twos > threes > 0 and 2 * ones > rows[numbers > 0].sum() >= 100
    return bool(falling or numbers.max() > 100)


def returned_rows(table: Table, column: int) -> np.ndarray:
    """Which rows a flag or a status marks as returned."""
    cells = Cells(table, column)
    words = cells.text.str.lower()
    returned = words.isin(_RETURNED)
    if "status" not in table.name_of(column):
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
    if roles.keys().isdisjoint(("strength", "event", "return")):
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
