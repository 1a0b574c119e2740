"""Pairwise masks that cancel in the sum over one roster: X25519, HKDF and AES in counter mode."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedrec_flwr.errors import Refusal

FEWEST_CLIENTS = 3  # of two, each could subtract its own upload from the sum
_BLOCK_BYTES = 2**18  # stays in the processor's cache


def new_private_key() -> bytes:
    """A key for one client in one run."""
    return X25519PrivateKey.generate().private_bytes_raw()


def public_key(private_key: bytes) -> bytes:
    """What the other clients need to know."""
    return X25519PrivateKey.from_private_bytes(private_key).public_key().public_bytes_raw()


def shared_key(private_key: bytes, other: bytes, nonce: bytes, purpose: bytes) -> bytes:
    """32 bytes that only this client and the one with the public key `other` can derive."""
    own = X25519PrivateKey.from_private_bytes(private_key)
    shared = own.exchange(X25519PublicKey.from_public_bytes(other))
    return HKDF(SHA256(), 32, salt=nonce, info=purpose).derive(shared)


def partners(position: int, count: int) -> set[int]:
    """Neighbours on a ring: everyone in a small roster, logarithmically many in a large one."""
    reach = min(count // 2, max(5, math.ceil(math.log2(count))))
    return {(position + step) % count for step in range(-reach, reach + 1)} - {position}


def add_masks(words: np.ndarray, private_key: bytes, roster: Sequence[bytes], nonce: bytes) -> None:
    """Mask `words` in place. `roster` has the public key of each client in this exchange.

    Masks cancel only between clients with the same `nonce`.
    """
    own, ring = public_key(private_key), sorted(set(roster))
    if own not in ring:
        raise Refusal("this client's key is not on the roster")
    if len(ring) < FEWEST_CLIENTS:
        raise Refusal(f"a secure sum needs at least {FEWEST_CLIENTS} clients")
    position = ring.index(own)
    purpose = b"fedrec mask" + hashlib.sha256(b"".join(ring)).digest()
    others = partners(position, len(ring))
    keys = [(shared_key(private_key, ring[p], nonce, purpose), position < p) for p in others]
    add_streams(words, keys)


def add_streams(words: np.ndarray, keys: Sequence[tuple[bytes, bool]]) -> None:
    """Add each key's stream of words in place or, where its flag is false, subtract it."""
    streams = [
        (
            Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor(),
            np.add if up else np.subtract,
        )
        for key, up in keys
    ]
    most = min(_BLOCK_BYTES, words.nbytes)
    zeros, buffer = memoryview(bytes(most)), bytearray(most + 16)
    step = _BLOCK_BYTES // words.itemsize
    for start in range(0, len(words), step):
        block = words[start : start + step]
        mask = np.frombuffer(buffer, words.dtype, len(block))
        for stream, combine in streams:
            stream.update_into(zeros[: block.nbytes], buffer)
            combine(block, mask, out=block)
