"""A key that all clients have and the server has not. One client seals it for the others."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.masks import public_key, shared_key

WORDS = 4  # in one envelope
_PURPOSE = b"fedrec group key"


def seal(private_key: bytes, roster: Sequence[str], nonce: str) -> np.ndarray:
    """An envelope for each public key from the client with the lowest, and zeros from the rest."""
    if public_key(private_key).hex() != min(roster):
        return np.zeros(WORDS * len(roster), np.uint64)
    key = np.frombuffer(secrets.token_bytes(8 * WORDS), np.uint64)
    return np.concatenate([key ^ _pad(private_key, other, nonce) for other in roster])


@dataclass(frozen=True)
class Envelopes:
    """What the server passes on. It is all hexadecimal."""

    nonce: str
    sealed: dict[str, str]  # by public key

    @classmethod
    def of(cls, words: np.ndarray, roster: Sequence[str], nonce: str) -> Envelopes:
        """From the sum of all clients' `seal`."""
        rows = words.reshape(len(roster), WORDS)
        return cls(nonce, {key: row.tobytes().hex() for key, row in zip(roster, rows, strict=True)})

    def open(self, private_key: bytes) -> bytes:
        """The group key."""
        if (sealed := self.sealed.get(public_key(private_key).hex())) is None:
            raise Refusal("the group key is not sealed for this client")
        words = np.frombuffer(bytes.fromhex(sealed), np.uint64)
        return (words ^ _pad(private_key, min(self.sealed), self.nonce)).tobytes()


def _pad(private_key: bytes, other: str, nonce: str) -> np.ndarray:
    key = shared_key(private_key, bytes.fromhex(other), bytes.fromhex(nonce), _PURPOSE)
    return np.frombuffer(key, np.uint64)
