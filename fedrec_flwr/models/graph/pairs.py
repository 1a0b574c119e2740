"""A client's entries for the tables of item pairs, and the matrices that the opened ones give.

`pairs` holds any two items of one history, weighted down by its length. `steps` holds those that
lie close in an ordered history, weighted by their distance, with a key for each direction.
Every weight is a power of two.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse

from fedrec_flwr.data.histories import Histories, starts_of
from fedrec_flwr.models.graph.staircase import STRIP, Staircase, Strips
from fedrec_flwr.privacy.coarse import coarse, power_of_two
from fedrec_flwr.privacy.floor.entries import Entries, Opened, Table, added
from fedrec_flwr.system.parallel import in_parallel

WINDOW, _NARROWEST_WINDOW = 32, 4  # rows
_MOST_STEPS = 2**25  # of all clients, unless the narrowest window gives more
_LONGEST = 4096  # rows of one history, the latest; its pairs grow with the square
_HEAVIEST_PAIR, _HEAVIEST_STEP, _HEAVIEST_EVENT = 512, 64, 4
_COUNT_BITS = 26  # of a product's entry count the users; the rest sum the weights
_MOST_BLOCKS, _ROWS_A_BLOCK = 16, 4096
_STEPS_AT_ONCE = 2**24
_DENSE_FILL = 1 / 16


def pairs_table(
    stairs: Staircase, most_users: int, entries: int, events: bool, shortest: int
) -> Table:
    """For items of which none has more than `most_users`."""
    heaviest = int(length_weights(np.array(shortest))) * (_HEAVIEST_EVENT**2 if events else 1)
    return Table(stairs.keys, (most_users * heaviest,), entries)


def steps_table(stairs: Staircase, most_users: int, entries: int) -> Table:
    """Its keys go from the lower item to the higher, and then those for the way back follow."""
    return Table(2 * stairs.keys, (most_users * _HEAVIEST_STEP,), entries)


def pair_unit(events: bool, shortest: int) -> int:
    """About the most that one user adds to a pair."""
    return int(length_weights(np.array(shortest))) * (_HEAVIEST_EVENT if events else 1)


def step_unit(shortest: int) -> int:
    """About the most that one user adds to a step."""
    return int(power_of_two(_nearest_step(np.array(shortest)), _HEAVIEST_STEP))


def _nearest_step(sizes: np.ndarray) -> np.ndarray:
    return _HEAVIEST_STEP * np.maximum(sizes, 2) ** -0.2 * 2**0.2


def window_for(rows: int) -> int:
    """How far apart the rows of a step may lie. With many rows, the near ones say enough."""
    return int(np.clip(_MOST_STEPS // rows, _NARROWEST_WINDOW, WINDOW))


def length_weights(sizes: np.ndarray, shortest: int = 1) -> np.ndarray:
    """Of each user's pairs. No history weighs more than one of `shortest` rows."""
    return power_of_two(2 * _HEAVIEST_PAIR * np.maximum(sizes, shortest) ** -0.84, _HEAVIEST_PAIR)


def pair_entries(
    users: Histories,
    events: bool,
    new: np.ndarray | None = None,
    shortest: int = 1,
    reach: np.ndarray | None = None,
) -> Entries:
    """The pairs among these rows; with a mask, those that have a `new` row."""
    if users.sizes.max(initial=0) > _LONGEST:
        latest = users.age < _LONGEST
        users, new = users.keep(latest), None if new is None else new[latest]
    left = right = _matrix(users, events)
    weights = length_weights(users.sizes, shortest)
    if new is not None:
        later, earlier = _matrix(users.keep(new), events), _matrix(users.keep(~new), events)
        left, right = sparse.vstack([later, earlier], "csr"), sparse.vstack([right, later], "csr")
        weights = np.tile(weights, 2)
    return _lower_product(left, right, weights, events, Staircase(users.items, reach))


def _matrix(users: Histories, events: bool) -> sparse.csr_array:
    levels = np.ones(len(users.item), np.int64)
    if events and users.strength is not None:
        levels = power_of_two(np.sqrt(users.strength), _HEAVIEST_EVENT)
    return sparse.csr_array((levels, users.item, users.starts), (len(users), users.items))


def _lower_product(
    left: sparse.csr_array,
    right: sparse.csr_array,
    weights: np.ndarray,
    events: bool,
    stairs: Staircase,
) -> Entries:
    """left' x weights x right on and below the diagonal, and how many users each entry has."""

    def like(matrix: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array((data, matrix.indices, matrix.indptr), matrix.shape)

    by_item = left.T.tocsr()
    # The time goes into moving memory.
    starts = stairs.starts.astype(np.int32 if stairs.keys < 2**30 else np.int64)
    widths = stairs.widths.astype(np.int32)
    weighted = right.data * np.repeat(weights, np.diff(right.indptr))
    packed = like(right, weighted << _COUNT_BITS | 1)

    def block(ends: tuple[int, int]) -> Entries:
        rows, columns = by_item[slice(*ends)], packed[:, : widths[slice(*ends)].max()]
        product = rows @ columns
        counts = product.data
        if events:  # their levels have multiplied the counts too
            product = rows @ like(columns, columns.data >> _COUNT_BITS << _COUNT_BITS)
            counts = (like(rows, np.ones_like(rows.data)) @ columns).data
        sizes = np.diff(product.indptr)
        kept = np.flatnonzero(product.indices < np.repeat(widths[slice(*ends)], sizes))
        keys = np.repeat(starts[slice(*ends)], sizes)
        keys += product.indices
        weights = product.data.take(kept)
        users = (counts.take(kept) if events else weights).astype(np.int32)
        users &= (1 << _COUNT_BITS) - 1
        weights >>= _COUNT_BITS
        return Entries(keys.take(kept), users, weights[None]).narrowed()

    blocks = min(1 + left.nnz // _ROWS_A_BLOCK, _MOST_BLOCKS)
    edges = np.unique(np.searchsorted(starts, np.linspace(0, stairs.keys, blocks + 1)))
    parts = in_parallel(block, list(pairwise(edges.tolist())))
    return Entries(*(np.concatenate(part, axis=-1) for part in zip(*parts, strict=True)))


def step_entries(
    users: Histories,
    window: int = WINDOW,
    reach: np.ndarray | None = None,
    new: np.ndarray | None = None,
) -> Entries:
    """The pairs within `window` rows of each other; with a mask, those that have a `new` row."""
    stairs, count = Staircase(users.items, reach), -(-len(users.item) * window // _STEPS_AT_ONCE)
    edges = np.linspace(0, len(users), max(2, count) + 1).astype(int)

    def of_some(ends: tuple[int, int]) -> Entries:
        own = None if new is None else new[slice(*users.starts[list(ends)])]
        return _steps(users.of_users(np.arange(*ends)), window, stairs, own)

    return added(list(in_parallel(of_some, list(pairwise(edges.tolist()))))).narrowed()


def _steps(users: Histories, window: int, stairs: Staircase, new: np.ndarray | None) -> Entries:
    """One sort of key and weight together is the quickest way to group them."""
    item, rows = users.item.astype(np.int64), np.arange(len(users.item))
    if new is not None:  # only rows shortly before a new one, or new themselves, begin a step
        before = starts_of(new)
        rows = rows[before[np.minimum(rows + window + 1, len(rows))] > before[rows]]
    nearest, parts = _nearest_step(users.sizes), [np.zeros(0, np.int64)]
    for distance in range(1, window + 1):
        rows = rows[users.age[rows] >= distance]
        begin = rows if new is None else rows[new[rows] | new[rows + distance]]
        first, then = item[begin], item[begin + distance]
        high, low = np.maximum(first, then), np.minimum(first, then)
        weights = power_of_two(nearest * distance**-0.7, _HEAVIEST_STEP)[users.user[begin]]
        packed = (stairs.starts[high] + low + (first > then) * stairs.keys) << 8 | weights
        parts.append(packed if stairs.reach is None else packed[low < stairs.widths[high]])
    packed = np.sort(np.concatenate(parts))
    starts = np.flatnonzero(np.diff(packed >> 8, prepend=-1))
    sums = np.add.reduceat(packed.astype(np.uint8), starts, 0, np.int64)
    return Entries(packed[starts] >> 8, np.diff(starts, append=len(packed)), sums[None]).narrowed()


def pair_matrix(
    tables: Sequence[Opened], size: int, steps: int | None, reach: np.ndarray | None = None
) -> Strips | sparse.csr_array:
    """The symmetric sum of tables of pairs; dense if it is well filled.

    `steps` rounds it as `coarse` does.
    """
    stairs = Staircase(size, reach)
    if sum(len(table.keys) for table in tables) < _DENSE_FILL * stairs.keys:
        keys, (values,) = Opened.joined(tables, 1)
        high, low = stairs.items_of(keys)
        off = high != low
        ends = np.append(low, high[off]), np.append(high, low[off])
        return _sparse(np.append(values, values[off]), ends, size, steps)
    packed, firsts = np.zeros(stairs.keys, np.float32), range(0, size, STRIP)
    strips = [np.empty((min(STRIP, size - at), stairs.reach_of(at)), np.float32) for at in firsts]

    def fill(start: int) -> None:
        end, strip = min(start + STRIP, size), strips[start // STRIP]
        values = packed[stairs.starts[start] : stairs.starts[end]]
        rows = np.zeros((end - start, min(end, strip.shape[1])), np.float32)
        rows[np.tri(*rows.shape, start, dtype=bool)] = coarse(values, steps) if steps else values
        if rows.shape[1] == end:
            rows[:, start:] += np.tril(rows[:, start:], -1).T
        strip[:, :end] = rows
        for at in range(0, min(start, rows.shape[1]), STRIP):
            strips[at // STRIP][:, start:end] = rows[:, at : at + STRIP].T

    for keys, (values,) in tables:
        np.add.at(packed, keys, values.astype(np.float32))
    list(in_parallel(fill, firsts))
    return Strips(strips)


def step_matrix(
    tables: Sequence[Opened], size: int, steps: int | None, reach: np.ndarray | None = None
) -> sparse.csr_array:
    """From each item to those that follow it."""
    stairs, (keys, (values,)) = Staircase(size, reach), Opened.joined(tables, 1)
    back, keys = np.divmod(keys.astype(np.int64), stairs.keys)
    high, low = stairs.items_of(keys)
    return _sparse(values, (np.where(back, high, low), np.where(back, low, high)), size, steps)


def scaled(table: Opened, shares: np.ndarray, reach: np.ndarray | None) -> Opened:
    """Pairs or steps, each times the shares of both its items."""
    stairs = Staircase(len(shares), reach)
    high, low = stairs.items_of(table.keys.astype(np.int64) % stairs.keys)
    return Opened(table.keys, table.values * shares[high] * shares[low])


def _sparse(
    values: np.ndarray, places: tuple[np.ndarray, np.ndarray], size: int, steps: int | None
) -> sparse.csr_array:
    matrix = sparse.csr_array((values.astype(np.float32), places), (size, size))
    matrix.eliminate_zeros()
    matrix.data = coarse(matrix.data, steps) if steps else matrix.data
    return matrix
