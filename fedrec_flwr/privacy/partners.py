"""Sites vouch for their mask keys with lasting keys, so that a server cannot put in its own."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA384

from fedrec_flwr.errors import FedrecError, Refusal

_SCHEME = ec.ECDSA(SHA384())


@dataclass(frozen=True)
class Partners:
    """A site's own key, and the sites that it masks with."""

    own: ec.EllipticCurvePrivateKey
    known: dict[str, tuple[str, ec.EllipticCurvePublicKey]]  # name and key, by fingerprint

    @classmethod
    def read(cls, key_file: Path, folder: Path) -> Partners:
        """`folder` holds a `NAME.pub` for each partner."""
        own = _read_key(key_file, private=True)
        assert isinstance(own, ec.EllipticCurvePrivateKey)
        keys = read_public_keys(folder) | {"this site": own.public_key()}
        return cls(own, {fingerprint(key): (name, key) for name, key in keys.items()})

    def sign(self, run: str, mask_key: str) -> str:
        """The signer's fingerprint, a colon, and the signature."""
        signature = self.own.sign(_statement(run, mask_key), _SCHEME)
        return f"{fingerprint(self.own.public_key())}:{signature.hex()}"

    def verify(self, run: str, mask_keys: Sequence[str], signatures: Sequence[str]) -> list[str]:
        """The signers of these keys, who are all partners and all differ."""
        if len(mask_keys) != len(signatures) or not all(signatures):
            raise Refusal("a key on the roster is not signed; each site needs partners set")
        signers = []
        for mask_key, signed in zip(mask_keys, signatures, strict=True):
            signer, _, signature = signed.partition(":")
            if signer not in self.known:
                raise Refusal("a site on the roster is not among this node's partners")
            name, key = self.known[signer]
            try:
                key.verify(bytes.fromhex(signature), _statement(run, mask_key), _SCHEME)
            except (InvalidSignature, ValueError):
                raise Refusal(f"the key given for {name} is not one that it signed") from None
            if signer in signers:
                raise Refusal(f"{name} is on the roster twice")
            signers.append(signer)
        return signers


def read_public_keys(folder: Path) -> dict[str, ec.EllipticCurvePublicKey]:
    """By the name of each `.pub` file."""
    if not folder.is_dir():
        raise FedrecError(f"{folder} is missing. It holds the sites' public keys, as NAME.pub.")
    keys = {path.stem: _read_key(path, private=False) for path in sorted(folder.glob("*.pub"))}
    return {name: key for name, key in keys.items() if isinstance(key, ec.EllipticCurvePublicKey)}


def fingerprint(key: ec.EllipticCurvePublicKey) -> str:
    """A short name for a key."""
    point = key.public_bytes(
        serialization.Encoding.X962, serialization.PublicFormat.CompressedPoint
    )
    return hashlib.sha256(point).hexdigest()[:32]


def _statement(run: str, mask_key: str) -> bytes:
    """Flower signs bare timestamps with the same key, so neither can pass for the other."""
    return f"fedrec mask key {mask_key} in run {run}".encode()


def _read_key(path: Path, private: bool) -> ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey:
    key: object
    try:
        content = path.read_bytes()
        if private:
            key = serialization.load_ssh_private_key(content, None)
        else:
            key = serialization.load_ssh_public_key(content)
    except OSError as error:
        raise FedrecError(f"{path}: cannot be read ({error.strerror}).") from error
    except (ValueError, TypeError, UnsupportedAlgorithm):
        key = None
    if not isinstance(key, ec.EllipticCurvePrivateKey | ec.EllipticCurvePublicKey):
        raise FedrecError(f'{path} is not a key as ssh-keygen -t ecdsa -b 384 -N "" writes it.')
    return key
