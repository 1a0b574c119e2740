"""Large arrays cross the network once. A node holds them, and later requests name their digests.

The graph and the catalogue are the same in every round, and a thousand times the ranker's size.
"""

from __future__ import annotations

import hashlib
import json
import weakref
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from fedrec_flwr.errors import Refusal
from fedrec_flwr.storage import Arrays

NOT_HELD = "this node no longer holds the arrays that the request names"
_SMALLEST = 2**14  # bytes
_CATALOGUE = "catalogue"
# How the names begin of arrays that are the same for all clients, and in many exchanges.
_LASTING = ("fixed/", "graph/", _CATALOGUE)


def digests_of(arrays: Arrays) -> dict[str, str]:
    """By name, of the arrays that are worth holding."""
    return {name: _digest(array) for name, array in _worth_holding(arrays).items()}


def _worth_holding(arrays: Arrays) -> Arrays:
    return {n: a for n, a in arrays.items() if a.nbytes >= _SMALLEST and n.startswith(_LASTING)}


def _digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(json.dumps([array.dtype.str, array.shape]).encode())
    digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


class SentDigests:
    """The server's side. It sends the very same arrays round after round, and hashes them once."""

    def __init__(self) -> None:
        self._by_name: dict[str, tuple[weakref.ref[np.ndarray], str]] = {}

    def of(self, arrays: Arrays) -> dict[str, str]:
        """`digests_of`."""
        digests, known = {}, self._by_name
        for name, array in _worth_holding(arrays).items():
            if name not in known or known[name][0]() is not array:
                known[name] = weakref.ref(array), _digest(array)
            digests[name] = known[name][1]
        return digests


class HeldArrays:
    """Those of the last request that had any, under digests that the node has computed itself."""

    def __init__(self) -> None:
        self.by_digest: Arrays = {}

    def completed(self, sent: Arrays, left_out: Mapping[str, str]) -> Arrays:
        """A request's arrays. It gets copies, so that no model can change what is held."""
        before = self.by_digest
        if not before.keys() >= set(left_out.values()):
            raise Refusal(NOT_HELD)
        held = {digest: sent[name].copy() for name, digest in digests_of(sent).items()}
        held |= {digest: before[digest] for digest in left_out.values()}
        self.by_digest = held or before
        return sent | {name: held[digest].copy() for name, digest in left_out.items()}


# Of this process. Its nodes may share them, since a digest says what an array holds.
CATALOGUE, QUESTION = HeldArrays(), HeldArrays()


@lru_cache(1)
def public_digest(public: bytes) -> str | None:
    """Of the catalogue, if it is worth holding."""
    return digests_of({_CATALOGUE: np.frombuffer(public, np.uint8)}).get(_CATALOGUE)


def public_from(sent: object) -> bytes:
    """The catalogue, given itself or its digest."""
    if isinstance(sent, bytes):
        CATALOGUE.completed({_CATALOGUE: np.frombuffer(sent, np.uint8)}, {})
        return sent
    return CATALOGUE.completed({}, {_CATALOGUE: str(sent)})[_CATALOGUE].tobytes()


def all_digests() -> list[str]:
    """What this process holds."""
    return [*CATALOGUE.by_digest, *QUESTION.by_digest]
