"""The floored sum as two or three masked sums of words, which several tables share.

1. tally: clients add their users, capped at the floor, into cells by their keys' secret tags.
2. sift, only where the cells are hashed: the tags whose cells all reach the floor go into a Bloom
   table, from which the server reads each tag's own count.
3. open: clients add the values of the tags that reach the floor, and one client names their keys.

Clients cannot check the tally. So they add decoys, keys past a table's own with too few users,
which the server cannot tell from rare keys. If it asks to open one, they stop.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.privacy.floor import bloom, lanes
from fedrec_flwr.privacy.floor.entries import Entries, Opened, Table
from fedrec_flwr.privacy.floor.tags import Tags, tag_space
from fedrec_flwr.storage import Arrays

_CELLS_AN_ENTRY = 1.3  # in each hashed part; with fewer, too many rare keys reach the Bloom table
_HASHING_GAIN = 2  # hashing costs an exchange, so it must save this factor
_SMALL_TALLY = 2**22  # cells
_MOST_SIFTINGS = 6
_DENSE_LOOKUP = 16  # possible keys for each of a client's own
_RARE_KEYS_A_DECOY, _SPARE_DECOYS = 16, 64


class Step(NamedTuple):
    """What the server asks for in one exchange."""

    name: Literal["tally", "sift", "open"]
    sizes: dict[str, int]  # by table: the Bloom table's cells, or the number of opened tags
    arrays: Arrays  # by table: the cells that reach the floor, or the opened tags


class UnsoundSum(FedrecError):
    """The summed words are not those of clients who follow the protocol."""


class DecoyOpened(Refusal):
    """The server asks for keys that have not reached the floor."""


@dataclass(frozen=True)
class MaskedFloor:
    """Both sides of the protocol, for one set of tables."""

    tables: Mapping[str, Table]
    floor: int
    clients: int

    # On the server

    def open(self, ask: Callable[[Step], Arrays]) -> dict[str, Opened]:
        """`ask` gives the sum of all clients' `answer` to a step."""
        tallies = ask(Step("tally", dict.fromkeys(self.tables, 0), {}))
        full = {
            name: lanes.unpack(tallies[name], self.cells(table), self._most) >= self.floor
            for name, table in self.tables.items()
        }
        hashed = {name: full.pop(name) for name, t in self.tables.items() if self._hashed(t)}
        tags = {name: np.flatnonzero(cells) for name, cells in full.items()}
        tags |= self._sifted(hashed, ask)
        sizes = {name: len(tags[name]) for name in self.tables}
        sets = {n: lanes.pack_set(tags[n], self._tag_space(t)) for n, t in self.tables.items()}
        total = ask(Step("open", sizes, sets))
        return {name: self._opened(name, total[name], sizes[name]) for name in self.tables}

    def _sifted(self, full: Arrays, ask: Callable[[Step], Arrays]) -> Arrays:
        sizes = {name: bloom.cells_for(_tags_behind(cells)) for name, cells in full.items()}
        tags: Arrays = {}
        for _ in range(_MOST_SIFTINGS):
            if not sizes:
                break
            total = ask(Step("sift", sizes, {name: np.packbits(full[name]) for name in sizes}))
            for name in sizes:
                if found := bloom.peeled(total[name]):
                    tags[name] = np.sort(found[0][found[1] >= self.floor])
            sizes = {name: 4 * size for name, size in sizes.items() if name not in tags}
        if sizes:
            raise UnsoundSum(f"The table {min(sizes)} has far more entries than it declares.")
        return tags

    def _opened(self, name: str, words: np.ndarray, count: int) -> Opened:
        table = self.tables[name]
        *columns, named = np.split(words, np.cumsum(self._value_words(table, count)))
        keys = lanes.unpack_set(named, count, table.keys)
        if len(keys) != count or keys.max(initial=0) >= table.keys:
            raise UnsoundSum("The sum is unsound: some client's upload or mask was wrong.")
        values = [lanes.unpack(c, count, b) for c, b in zip(columns, table.bounds, strict=True)]
        return Opened(keys, np.array(values, np.int64))

    # On a client

    def answer(
        self, step: Step, entries: Mapping[str, Entries], group_key: bytes, position: int
    ) -> Arrays:
        """The words of the client at a place in the roster, for a tally or a sifting.

        `group_key` is fresh for this sum.
        """
        upload = {}
        for name, size in step.sizes.items():
            table, own = self.tables[name], entries[name]
            keys, users = self._with_decoys(table, own, position)
            tags = self.tags(group_key, name).of(keys)
            if step.name == "tally":
                upload[name] = self._tally(table, tags, users)
            else:
                upload[name] = self._sift(table, tags, users, step.arrays[name], size)
        return upload

    def keys_to_open(self, step: Step, group_key: bytes) -> Arrays:
        """Ascending, by table."""
        keys = {}
        for name, table in self.tables.items():
            opened = lanes.unpack_set(step.arrays[name], step.sizes[name], self._tag_space(table))
            beyond = opened.max(initial=0) >= self._tag_space(table)
            keys[name] = opened if beyond else np.sort(self.tags(group_key, name).keys_of(opened))
            if keys[name].max(initial=-1) >= table.keys:
                raise DecoyOpened("the server asks to open keys that have not reached the floor")
        return keys

    def values(self, keys: Arrays, entries: Mapping[str, Entries], position: int) -> Arrays:
        """A client's words for the last step. The first on the roster names the keys."""
        return {
            n: self._values(t, entries[n], keys[n], not position) for n, t in self.tables.items()
        }

    def tags(self, group_key: bytes, name: str) -> Tags:
        """Of a table's keys and decoys."""
        return Tags(group_key, name, self._tag_space(self.tables[name]))

    def _with_decoys(self, table: Table, own: Entries, position: int) -> tuple[np.ndarray, ...]:
        """Keys and their users. No two clients share a decoy."""
        wanted = int(np.count_nonzero(own.users < self.floor)) // _RARE_KEYS_A_DECOY + 2
        end = min(table.keys + wanted * self.clients, self._tag_space(table))
        decoys = np.arange(table.keys + position, end, self.clients)
        users = (1 + decoys // self.clients % max(self.floor - 1, 1)).clip(max=self.floor - 1)
        return np.append(own.keys, decoys), np.append(own.users, users)

    def _tally(self, table: Table, tags: np.ndarray, users: np.ndarray) -> np.ndarray:
        tally = np.zeros(self.cells(table), np.uint8)
        users = np.minimum(users, self.floor).astype(np.uint8)
        if not self._hashed(table):
            tally[tags] = users
            return lanes.pack(tally, self._most)
        for places in bloom.cells_of(tags, len(tally) // bloom.HASHES):
            cells, which = np.unique(places, return_inverse=True)
            tally[cells] = np.minimum(np.bincount(which, users), self.floor)
        return lanes.pack(tally, self._most)

    def _sift(
        self, table: Table, tags: np.ndarray, users: np.ndarray, bitmap: np.ndarray, size: int
    ) -> np.ndarray:
        passing = self.passes(table, tags, bitmap)
        return bloom.filled(tags[passing], np.minimum(users[passing], self.floor), size)

    def passes(self, table: Table, tags: np.ndarray, bitmap: np.ndarray) -> np.ndarray:
        """Whether all of each tag's hashed cells reach the floor."""
        places = bloom.cells_of(tags, self.cells(table) // bloom.HASHES)
        return np.asarray((bitmap[places >> 3] >> (7 - (places & 7)) & 1).all(axis=0))

    def _values(self, table: Table, own: Entries, keys: np.ndarray, names_keys: bool) -> np.ndarray:
        """In the order of the keys: that of the tags would pair each key with its tag."""
        if table.keys < _DENSE_LOOKUP * len(own.keys):  # far quicker than a search
            lookup = np.full(table.keys, -1, np.int32)
            lookup[keys] = np.arange(len(keys), dtype=np.int32)
            opened = (places := lookup[own.keys]) >= 0
        else:
            places = np.searchsorted(keys, own.keys)
            opened = np.append(keys, -1)[places] == own.keys
        values = np.zeros((len(table.bounds), len(keys)), np.int64)
        values[:, places[opened]] = own.values[:, opened]
        named = lanes.pack_set(keys, table.keys) * np.uint64(names_keys)
        return np.concatenate([*map(lanes.pack, values, table.bounds), named])

    # On both sides

    def words(self, step: Step) -> dict[str, int]:
        """The size of each table's upload."""
        return {
            name: self._words(step.name, self.tables[name], n) for name, n in step.sizes.items()
        }

    def cost(self, opened: Mapping[str, Opened]) -> tuple[int, int]:
        """The exchanges, and the bytes from one client, that opening these takes.

        A Bloom table's size follows from the tally, and is estimated here.
        """
        counts = {name: len(part.keys) for name, part in opened.items()}
        sifted = {
            name: bloom.cells_for(counts[name] + 0.08 * (table.entries or 0))
            for name, table in self.tables.items()
            if self._hashed(table)
        }
        steps = [Step("tally", counts, {}), Step("sift", sifted, {}), Step("open", counts, {})]
        return 2 + bool(sifted), 8 * sum(sum(self.words(step).values()) for step in steps)

    def _words(self, step: str, table: Table, size: int) -> int:
        if step == "tally":
            return lanes.words_for(self.cells(table), self._most)
        if step == "sift":
            return bloom.words_for(size)
        return sum(self._value_words(table, size)) + lanes.words_for_set(size, table.keys)

    def _value_words(self, table: Table, count: int) -> list[int]:
        return [lanes.words_for(count, bound) for bound in table.bounds]

    @property
    def _most(self) -> int:
        return self.clients * self.floor

    def _tag_space(self, table: Table) -> int:
        return tag_space(table.keys + table.keys // _RARE_KEYS_A_DECOY + _SPARE_DECOYS)

    def cells(self, table: Table) -> int:
        if table.entries is None:
            return self._tag_space(table)
        hashed = bloom.HASHES * (math.ceil(_CELLS_AN_ENTRY * table.entries) + 64)
        worthwhile = table.keys > max(_HASHING_GAIN * hashed, _SMALL_TALLY)
        return hashed if worthwhile else self._tag_space(table)

    def _hashed(self, table: Table) -> bool:
        return self.cells(table) != self._tag_space(table)


def _tags_behind(full: np.ndarray) -> float:
    """About how many tags would fill so many cells. Rare keys fill some together, so it is high."""
    cells = len(full) / bloom.HASHES
    return -cells * math.log(1 - np.count_nonzero(full) / (len(full) + 1))
