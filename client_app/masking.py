"""A client's masks on an upload, and its help in taking them off the survivors' sum."""

from __future__ import annotations

from base64 import b64decode
from collections.abc import Sequence

import numpy as np

from client_app.store import ClientStore
from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy.masks import add_masks
from fedrec_flwr.privacy.recovery import Circle, Member
from fedrec_flwr.protocol import Request, circle_of, topics_of
from fedrec_flwr.storage import read_object, write_json

_OPEN_SUM = "open-sum.json"  # the last one with double masks; an earlier one stays closed for good
_OTHER_SURVIVORS = "this client has helped to open that sum over other clients already"


def mask(words: np.ndarray, request: Request, store: ClientStore, min_partners: int) -> bytes:
    """In place. Gives the sealed shares, if the sum can do without some clients."""
    roster, question, setting = request.roster, request.question, request.setting
    own_key, keys = store.key_for(roster.nonce), [bytes.fromhex(key) for key in roster.keys]
    nonce, topics, sites = roster.nonce, [], []
    if not setting.folder:
        # A server that asks the others something else, to empty their part, gets only noise.
        nonce, topics = request.digest, topics_of(request.task, question, setting.config)
        signers = (signature.partition(":")[0] for signature in roster.signatures)
        sites = [signer or str(n) for signer, n in zip(signers, roster.members, strict=True)]
    if (circle := circle_of(request.task, question, setting, roster.size)) is None:
        _pin_survivors(store, topics, sites)
        add_masks(words, own_key, keys, bytes.fromhex(nonce))
        return b""
    sealed = Member(circle, own_key, keys, bytes.fromhex(nonce)).mask(words, min_partners)
    kept = {"nonce": nonce, "keys": roster.keys, "circle": vars(circle)}
    write_json(store.run / _OPEN_SUM, kept | {"topics": topics, "sites": sites}, private=True)
    return sealed


def give_out_shares(request: Request, store: ClientStore, client: int) -> bytes:
    """The request's roster names the survivors. All else is as this client noted it."""
    if not (path := store.run / _OPEN_SUM).exists():
        raise Refusal("this client has no part in that sum")
    kept, named = read_object(path, "nonce"), set(request.roster.keys)
    survivors = [position for position, key in enumerate(kept["keys"]) if key in named]
    keys, nonce = [bytes.fromhex(key) for key in kept["keys"]], bytes.fromhex(kept["nonce"])
    member = Member(Circle(**kept["circle"]), store.mask_key, keys, nonce)
    shares = member.give_out(set(survivors), b64decode(request.question.params[str(client)]))
    if kept.get("survivors", survivors) != survivors:
        raise Refusal(_OTHER_SURVIVORS)
    if kept["topics"]:
        _pin_survivors(store, kept["topics"], [kept["sites"][place] for place in survivors])
    write_json(path, kept | {"survivors": survivors}, private=True)
    return shares


def _pin_survivors(store: ClientStore, topics: Sequence[str], sites: Sequence[str]) -> None:
    """One question's sums over two sets of survivors would differ by a site's upload."""
    for topic in topics:
        store.pin(f"survivors-{topic}", str(sorted(sites)), _OTHER_SURVIVORS)
