"""What the server sends to a node.

A request stands for all that a client needs, so a node that has restarted can answer it, once the
large arrays are sent again. One message may address several clients: in a simulation, a node
stands in for many.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, RecordDict

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.splits import Validation
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.fixed_point import Expected, UploadFormat
from fedrec_flwr.privacy.floor.entries import Table
from fedrec_flwr.privacy.group_key import Envelopes
from fedrec_flwr.privacy.log.batch import Batch, LogSetting
from fedrec_flwr.privacy.policy import upload_policy
from fedrec_flwr.protocol import held
from fedrec_flwr.protocol.records import digest_of, from_record
from fedrec_flwr.storage import Arrays
from fedrec_flwr.version import VERSION as RELEASE

VERSION = 3
# These describe the circumstances, not the model, so a resumed run may set them anew.
OPEN_ON_RESUMING = {
    *("resume", "data", "test_file"),
    *("device", "timeout", "min_clients", "train_alone"),
}
_SAME_RELEASE = "install the same release everywhere"


class Task(StrEnum):
    """What a request asks for."""

    HELLO = "hello"
    CENSUS = "census"  # the number of users and rows, and the group key
    COUNTS = "counts"  # floored: days and items
    QUESTION = "question"  # one of the model's own
    TRAIN = "train"
    VALIDATE = "validate"
    FINISH = "finish"
    UNMASK = "unmask"  # the second exchange of a sum that survives dropouts

    @property
    def message_type(self) -> str:
        """Flower's name for this kind of message."""
        return {"train": "train", "validate": "evaluate", "finish": "evaluate"}.get(self, "query")


@dataclass(frozen=True)
class Setting:
    """The part of a request that holds for a whole run."""

    run: str
    config: RunConfig
    public: bytes
    folder: str | None = None  # the run folder, in a simulation
    validation: Validation = field(default_factory=Validation)
    log: LogSetting = field(default_factory=LogSetting)


@dataclass(frozen=True)
class Roster:
    """Who takes part in one exchange."""

    size: int
    keys: list[str]  # their public keys; empty where nothing is masked
    nonce: str
    deadline: float  # epoch seconds
    envelopes: Envelopes | None = None  # of the group key, once it is agreed
    signatures: list[str] = field(default_factory=list)  # of the keys, by their sites
    members: list[int] = field(default_factory=list)  # the clients' numbers, in a deployment


@dataclass(frozen=True)
class Request:
    """One message to one node."""

    task: Task
    setting: Setting
    roster: Roster
    question: Question
    clients: list[int]

    @property
    def upload_format(self) -> UploadFormat:
        """Of its answers."""
        policy, question = upload_policy(self.setting.config), self.question
        return policy.format(question.expects, question.share, self.roster.size)

    @cached_property
    def digest(self) -> str:
        """Of all that every client on the roster must have been sent alike."""
        head = self._head() | {"clients": None}
        return digest_of(
            head, self.question.arrays | {"": np.frombuffer(self.setting.public, "u1")}
        )

    @cached_property
    def question_digest(self) -> str:
        """Of a floored question, in all its steps and however often it is repeated."""
        setting, question = self.setting, self.question
        params = {name: value for name, value in question.params.items() if name != "step"}
        arrays = {name: part for name, part in question.arrays.items() if name[:5] != "step/"}
        head = self._head()
        asked = [head[name] for name in ("validation", "log", "tables", "batches")]
        return digest_of([setting.run, lasting_settings(setting.config), params, asked], arrays)

    def pack(
        self, arrays: ArrayRecord, left_out: Mapping[str, str] = {}, held_public: str | None = None
    ) -> RecordDict:
        """`arrays` holds the question's arrays, serialised once for all messages.

        The node holds those that are `left_out`, and the catalogue if its digest is given.
        """
        record = ConfigRecord({"head": json.dumps(self._head()), "held": json.dumps(left_out)})
        record["public"] = held_public or self.setting.public
        return RecordDict({"request": record, "arrays": arrays})

    def _head(self) -> dict[str, Any]:
        setting, question = self.setting, self.question
        expects = {
            name: [[int(length) for length in shape], bound, np.dtype(dtype).name]
            for name, (shape, bound, dtype) in question.expects.items()
        }
        return {
            "version": VERSION,
            "release": RELEASE,
            "task": self.task,
            "setting": [setting.run, setting.config.settings(), setting.folder],
            "validation": vars(setting.validation),
            "log": vars(setting.log),
            "roster": asdict(self.roster),
            "question": [question.name, expects, question.params, question.share],
            "tables": question.tables,
            "batches": [asdict(batch) for batch in question.batches],
            "clients": self.clients,
        }

    @classmethod
    def unpack(cls, content: RecordDict) -> Request:
        """Undo `pack`."""
        if (record := content.config_records.get("request")) is None:
            raise Refusal("this node takes part in fedrec's runs only")
        head, public = json.loads(str(record["head"])), record["public"]
        if (head["version"], release := head.get("release")) != (VERSION, RELEASE):
            theirs = f"fedrec {str(release)[:20]}" if release else "an earlier release of fedrec"
            raise Refusal(
                f"release mismatch: the server runs {theirs} (protocol {head['version']}), and "
                f"this node {RELEASE} (protocol {VERSION}); {_SAME_RELEASE}"
            )
        sent, left_out = from_record(content.array_records["arrays"]), str(record["held"])
        arrays = held.QUESTION.completed(sent, json.loads(left_out))
        public = held.public_from(public)
        try:
            return cls._of(head, public, arrays)
        except (FedrecError, KeyError, TypeError, ValueError) as error:
            # Nothing of the site's is read yet, so the text holds only the server's own words.
            raise Refusal(
                f"release mismatch: this node's fedrec cannot read the request ({error}), as if "
                f"the server ran other code; {_SAME_RELEASE}"
            ) from None

    @classmethod
    def _of(cls, head: dict[str, Any], public: bytes, arrays: Arrays) -> Request:
        run, settings, folder = head["setting"]
        name, expects, params, share = head["question"]
        expects = {key: Expected(tuple(shape), *rest) for key, (shape, *rest) in expects.items()}
        tables = {name: Table(keys, tuple(b), n) for name, (keys, b, n) in head["tables"].items()}
        roster = head["roster"]
        if roster["envelopes"]:
            roster = roster | {"envelopes": Envelopes(**roster["envelopes"])}
        validation, log = Validation(**head["validation"]), LogSetting(**head["log"])
        batches = [Batch(**batch) for batch in head["batches"]]
        return cls(
            Task(head["task"]),
            Setting(run, parse(settings), public, folder, validation, log),
            Roster(**roster),
            Question(name, expects, arrays, params, share, tables, batches),
            head["clients"],
        )


def first_client(content: RecordDict) -> int:
    """Whom a packed request addresses, without unpacking its arrays."""
    return int(json.loads(str(content.config_records["request"]["head"]))["clients"][0])


def lasting_settings(config: RunConfig) -> dict[str, Any]:
    """Those that a resumed run cannot change."""
    return config.model_dump(by_alias=True, exclude=OPEN_ON_RESUMING)
