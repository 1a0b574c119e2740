"""A client's side of a floored sum, and its other uses of the group key."""

from __future__ import annotations

import hmac
from collections.abc import Callable

import numpy as np

from client_app.store import ClientStore
from fedrec_flwr.data.client import ClientData
from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.privacy.floor.masked import DecoyOpened, MaskedFloor
from fedrec_flwr.privacy.floor.tags import Tags
from fedrec_flwr.privacy.masks import public_key
from fedrec_flwr.protocol import Request, step_of
from fedrec_flwr.storage import Arrays

# Entries are kept from step to step. Of large ones, a process keeps only its last client's.
_LARGE_BYTES = 2**27
_large: dict[tuple[str, bytes, str], dict[str, Entries]] = {}


def answer_step(
    request: Request,
    store: ClientStore,
    data: ClientData,
    entries_of: Callable[[], dict[str, Entries]],
    commit: Callable[[Arrays], None],
) -> Arrays:
    """The words for one exchange. The floor is the run's, whatever the question says.

    `commit` gets the keys that are about to open.
    """
    step, release = step_of(request.question)
    # Guests count at the first site, so entries that were made under another first do not fit.
    name = (
        release + request.question_digest,
        public_key(store.mask_key),
        str(request.roster.keys[:1]),
    )
    entries = data.cache.pop(name, None) or _large.pop(name, None) or entries_of()
    floor, roster = request.setting.config.min_shared_users, request.roster
    protocol = MaskedFloor(request.question.tables, floor, roster.size)
    key, position = release_key(request, store, name[0]), sorted(roster.keys).index(name[1].hex())
    if step.name == "open":
        try:
            commit(keys := protocol.keys_to_open(step, key))
        except DecoyOpened:
            store.note_decoy()
            raise
        return protocol.values(keys, entries, position)
    if sum(part.nbytes for table in entries.values() for part in table) < _LARGE_BYTES:
        data.cache[name] = entries
    else:
        _large.clear()
        _large[name] = entries
    return protocol.answer(step, entries, key, position)


def release_key(request: Request, store: ClientStore, release: str) -> bytes:
    """Fresh for each release, so that the server cannot match the tags of two."""
    envelopes = request.roster.envelopes
    # Sealed by a key from outside the roster, it could be the server's own.
    if envelopes is None or envelopes.sealed.keys() != set(request.roster.keys):
        raise Refusal("the clients on the roster have agreed no group key")
    return hmac.digest(envelopes.open(store.mask_key), release.encode(), "sha256")


def shuffled(values: np.ndarray, key: bytes, name: str) -> np.ndarray:
    """In an order that all clients share, and the server cannot undo. Its length is a square."""
    return values[Tags(key, name, len(values)).of(np.arange(len(values)))]
