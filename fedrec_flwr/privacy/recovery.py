"""Double masks, with which a secure sum survives dropouts (after Bonawitz et al. 2017).

A client adds a mask of its own to the pairwise ones. With its upload it sends Shamir shares of
every mask's seed, sealed for their holders. The server names the survivors, and the holders give
out the shares of the survivors' own masks, and of their masks with those who dropped out. Nothing
of a dropped client is given out, so its own mask stays on its upload, whenever that arrives.

Seeds hold for one exchange, so no key has to be agreed beforehand. Clients go by their position on
the roster.
"""

from __future__ import annotations

import hashlib
import math
import secrets
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass

import numpy as np
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from fedrec_flwr.errors import Refusal
from fedrec_flwr.privacy import shamir
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS, add_streams, public_key, shared_key

_SEED = 8  # numbers of 16 bits
_SEED_BYTES, _HEAD_BYTES, _TAG_BYTES = 2 * _SEED, 2, 16
_REACH = 20  # with fewer holders, a fifth of many clients dropping out would lose most sums


@dataclass(frozen=True)
class Circle:
    """Who masks with whom, and holds their shares. Sites take everyone; a ring costs less."""

    count: int
    ring: bool = False

    @property
    def size(self) -> int:
        """How many holders a client has, with itself."""
        reach = max(_REACH, 2 * math.ceil(math.log2(self.count)))
        return min(self.count, 2 * reach + 1) if self.ring else self.count

    def holders(self, position: int) -> list[int]:
        """Ascending. It is a holder of each of them in turn."""
        first = position - self.size // 2
        return sorted((first + step) % self.count for step in range(self.size))

    def threshold(self, min_partners: int = 0) -> int:
        """How many holders must survive: a little over half, and more for many partners.

        A server may name other survivors to each of n holders, but each refuses to miss more than
        n - t. To cut a client off from another takes t of them, so it can be cut off from
        n (n - t) / t at most. This t leaves it in a sum with the partners that it asks for.
        """
        partners = min(max(min_partners, FEWEST_CLIENTS - 1), self.size - 1)
        return self.size**2 // (2 * self.size - partners) + 1

    def suffices(self, thresholds: Mapping[int, int], left: Set[int]) -> bool:
        """Whether each of these owners has so many holders left."""
        if len(left) == self.count or self.size == self.count:  # all have the same number
            return 0 < max(thresholds.values(), default=0) <= min(len(left), self.size)
        return bool(thresholds) and all(
            sum(holder in left for holder in self.holders(owner)) >= threshold
            for owner, threshold in thresholds.items()
        )

    def revealed(self, owner: int, survivors: Set[int]) -> list[int]:
        """The places among its holders of the seeds that a survivor's masks leave in the sum."""
        holders = self.holders(owner)
        return [place for place, one in enumerate(holders) if one == owner or one not in survivors]

    def owners(self, holder: int, survivors: Set[int]) -> list[int]:
        """The survivors whose shares it has."""
        return [owner for owner in self.holders(holder) if owner in survivors]

    @property
    def parcel_bytes(self) -> int:
        """Of one client's sealed shares for one holder."""
        return _HEAD_BYTES + self.size * _SEED_BYTES + _TAG_BYTES

    def answer_bytes(self, holder: int, survivors: Set[int]) -> int:
        """Of what a holder gives out."""
        owners = self.owners(holder, survivors)
        return _SEED_BYTES * sum(len(self.revealed(owner, survivors)) for owner in owners)

    def parcel(self, sealed: bytes, owner: int, holder: int) -> bytes:
        """A holder's part of what `Member.mask` gave."""
        start = self.holders(owner).index(holder) * self.parcel_bytes
        return sealed[start : start + self.parcel_bytes]


def threshold_of(parcel: bytes) -> int:
    """Its owner states it in the clear, and under the seal."""
    return int.from_bytes(parcel[:_HEAD_BYTES])


@dataclass(frozen=True)
class Member:
    """A client in one sum. `roster` has each client's public key."""

    circle: Circle
    private_key: bytes
    roster: Sequence[bytes]
    nonce: bytes

    @property
    def position(self) -> int:
        """Its own."""
        if len(set(self.roster)) != len(self.roster) or len(self.roster) != self.circle.count:
            raise Refusal("the roster's size is not the number of its keys")
        if (own := public_key(self.private_key)) not in self.roster:
            raise Refusal("this client's key is not on the roster")
        return self.roster.index(own)

    def _secrets(self, others: Sequence[int]) -> dict[int, tuple[np.ndarray, AESGCM]]:
        """With each: their mask's seed, and their seal, of which that seed tells nothing."""
        purpose = b"fedrec double mask" + hashlib.sha256(b"".join(self.roster)).digest()
        agreed = {}
        for other in others:
            key = shared_key(self.private_key, self.roster[other], self.nonce, purpose)
            drawn = hashlib.shake_256(key).digest(32 + 8 * _SEED)
            agreed[other] = shamir.numbers_of(drawn[32:]), AESGCM(drawn[:32])
        return agreed

    def mask(self, words: np.ndarray, min_partners: int = 0) -> bytes:
        """Mask `words` in place, and give a sealed parcel of shares for each holder."""
        own, threshold = self.position, self.circle.threshold(min_partners)
        agreed = self._secrets(holders := self.circle.holders(own))
        seeds = np.array([agreed[holder][0] for holder in holders])
        seeds[holders.index(own)] = shamir.numbers_of(secrets.token_bytes(8 * _SEED))
        add_streams(words, [(_key(s), own <= h) for s, h in zip(seeds, holders, strict=True)])
        head, shares = threshold.to_bytes(_HEAD_BYTES), shamir.split(seeds, threshold, len(holders))
        return b"".join(
            head + agreed[holder][1].encrypt(own.to_bytes(12), share.tobytes(), head)
            for holder, share in zip(holders, shares, strict=True)
        )

    def give_out(self, survivors: Set[int], parcels: bytes) -> bytes:
        """From the parcels of `Circle.owners`. The caller allows one set of survivors a sum."""
        circle, size, given = self.circle, self.circle.parcel_bytes, []
        if (own := self.position) not in survivors:
            raise Refusal("this client is not among the survivors")
        for place, (owner, (_, seal)) in enumerate(
            self._secrets(circle.owners(own, survivors)).items()
        ):
            parcel = parcels[place * size : (place + 1) * size]
            try:
                share = seal.decrypt(owner.to_bytes(12), parcel[_HEAD_BYTES:], parcel[:_HEAD_BYTES])
            except InvalidTag:
                raise Refusal("a survivor's shares are not those of this sum") from None
            if not circle.suffices({owner: threshold_of(parcel)}, survivors):
                raise Refusal("too few clients are left to open the sum")
            seeds = np.frombuffer(share, shamir.NUMBER).reshape(-1, _SEED)
            given.append(seeds[circle.revealed(owner, survivors)].tobytes())
        return b"".join(given)


def unmask(
    total: np.ndarray, circle: Circle, survivors: Set[int], answers: Mapping[int, bytes]
) -> None:
    """Take the masks off the survivors' sum, in place. `answers` are enough holders' `give_out`."""
    unread = {holder: np.frombuffer(answer, shamir.NUMBER) for holder, answer in answers.items()}
    for owner in sorted(survivors):
        holders, revealed = circle.holders(owner), circle.revealed(owner, survivors)
        places, shares = [place for place, one in enumerate(holders) if one in answers], []
        for holder in (holders[place] for place in places):
            share, unread[holder] = np.split(unread[holder], [len(revealed) * _SEED])
            shares.append(share)
        seeds = shamir.combine(np.array(shares), places).reshape(-1, _SEED)
        masks = zip(seeds, revealed, strict=True)
        add_streams(total, [(_key(seed), owner > holders[place]) for seed, place in masks])


def _key(seed: np.ndarray) -> bytes:
    return hashlib.sha256(seed.tobytes()).digest()
