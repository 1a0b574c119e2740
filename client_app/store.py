"""What one client keeps on disk: it outlives the process, which a deployment starts per message."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from flwr.app import RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as SerialisedRecords

from fedrec_flwr.errors import Damaged, Refusal
from fedrec_flwr.privacy.masks import new_private_key
from fedrec_flwr.runs.private import FINAL_STATE
from fedrec_flwr.storage import (
    Arrays,
    read_arrays,
    read_object,
    read_secret,
    write_arrays,
    write_json,
    write_secret,
)


@dataclass(frozen=True)
class ClientStore:
    """`lasting` holds what belongs to the client over all runs, `run` what belongs to this one."""

    lasting: Path
    run: Path
    run_name: str = ""

    @property
    def ledger_file(self) -> Path:
        """The record of spent budgets."""
        return self.lasting / "ledger.json"

    def secret(self, name: str) -> bytes:
        """Random bytes, drawn at first use and then kept."""
        path, of_format_1 = self.lasting / f"{name}.json", self.lasting / name
        if not path.exists():
            secret = of_format_1.read_bytes() if of_format_1.exists() else secrets.token_bytes(32)
            if len(secret) != 32:
                raise Damaged(f"{of_format_1} is damaged.")
            write_secret(path, secret)
        return read_secret(path)

    def renew_key(self) -> bytes:
        """Replace the key for masks."""
        write_secret(self.run / "mask-key.json", key := new_private_key())
        return key

    @property
    def mask_key(self) -> bytes:
        """The private key of this run."""
        if not (path := self.run / "mask-key.json").exists():
            raise Refusal("this client has agreed no key for this run")
        return read_secret(path)

    def key_for(self, nonce: str) -> bytes:
        """The key for masks. Two uploads under one mask would reveal their difference."""
        key = self.mask_key
        try:
            (self.run / f"nonce-{bytes.fromhex(nonce).hex()}").touch(exist_ok=False)
        except FileExistsError:
            raise Refusal("this client has answered under that nonce already") from None
        return key

    def answers_among(self, topic: str, members: str) -> None:
        """Refuse a topic that this client has answered among other members."""
        path = self.run / f"asked-{topic}.json"
        if not path.exists():
            write_json(path, {"members": members}, private=True)
        if read_object(path, "members")["members"] != members:
            raise Refusal("this site has answered that question among other sites already")

    def pin(self, name: str, value: str, otherwise: str) -> None:
        """Refuse a value that is not the first of this run."""
        if self.first(name, value) != value:
            raise Refusal(otherwise)

    def first(self, name: str, value: str) -> str:
        """The value that was first given under this name in this run."""
        if not (path := self.run / f"pinned-{name}.json").exists():
            write_json(path, {"value": value}, private=True)
        return str(read_object(path, "value")["value"])

    @property
    def decoys_file(self) -> Path:
        """How often a server has asked to open a decoy."""
        return self.lasting / "opened-decoys.json"

    @property
    def opened_decoys(self) -> int:
        """The count in `decoys_file`."""
        return read_object(self.decoys_file, "count")["count"] if self.decoys_file.exists() else 0

    def note_decoy(self) -> None:
        """Count one more."""
        write_json(self.decoys_file, {"count": self.opened_decoys + 1}, private=True)

    def private(self, last_round: int) -> Arrays:
        """The private state as it stood after a round."""
        saved = self._rounds_until(last_round)
        return read_arrays(self._round_file(saved[-1]), self.run_name)[0] if saved else {}

    def keep_private(self, number: int, arrays: Arrays, best_round: int) -> None:
        """Store a round's private state. The last and the best before it may be needed again."""
        if not arrays:
            return
        write_arrays(self._round_file(number), arrays, private=True, run=self.run_name)
        earlier = self._rounds_until(number - 1)
        for old in set(earlier[:-1]) - set(self._rounds_until(best_round)[-1:]):
            self._round_file(old).unlink()

    def mod_state(self, counted_round: int) -> RecordDict:
        """The mods' `context.state` after that round. What a later one left is dropped."""
        saved = {int(path.stem[5:]): path for path in self.run.glob("mods-*.safetensors")}
        kept = saved.pop(max((n for n in saved if n <= counted_round), default=0), None)
        for path in saved.values():
            path.unlink()
        content = read_arrays(kept, self.run_name)[0]["records"].tobytes() if kept else b""
        return recorddict_from_proto(SerialisedRecords.FromString(content))

    def keep_mod_state(self, number: int, state: RecordDict) -> None:
        """Store it as it stands after a round."""
        if state or any(self.run.glob("mods-*.safetensors")):
            content = np.frombuffer(recorddict_to_proto(state).SerializeToString(), np.uint8)
            path = self.run / f"mods-{number}.safetensors"
            write_arrays(path, {"records": content}, private=True, run=self.run_name)

    def keep_final(self, arrays: Arrays) -> None:
        """Store what recommendations need."""
        write_arrays(self.run / FINAL_STATE, arrays, private=True)

    def _round_file(self, number: int) -> Path:
        return self.run / f"round-{number}.safetensors"

    def _rounds_until(self, last: int) -> list[int]:
        saved = (int(path.stem[6:]) for path in self.run.glob("round-*.safetensors"))
        return sorted(number for number in saved if number <= last)
