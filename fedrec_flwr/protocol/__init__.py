"""What the ServerApp and the ClientApp say to each other.

A request stands for all that a client needs, so a node that has restarted can answer it, once the
large arrays are sent again. One message may address several clients: in a simulation, a node
stands in for many.
"""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.splits import Validation
from fedrec_flwr.errors import FedrecError, Refusal
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.fixed_point import Expected, UploadFormat
from fedrec_flwr.privacy.floor.entries import Entries, Table
from fedrec_flwr.privacy.floor.masked import Step
from fedrec_flwr.privacy.group_key import Envelopes
from fedrec_flwr.privacy.log.batch import FIT_BATCH, TEST_BATCH, Batch, LogSetting
from fedrec_flwr.privacy.masks import FEWEST_CLIENTS
from fedrec_flwr.privacy.policy import upload_policy
from fedrec_flwr.privacy.recovery import Circle
from fedrec_flwr.protocol import held
from fedrec_flwr.storage import Arrays, prefixed, unprefixed
from fedrec_flwr.version import VERSION as RELEASE

VERSION = 3
FIRST_NODE_ID = 2  # of client 0, as strategies and mods see it; Flower's server is 1
HANDLER_RAISED = 2  # Flower's error code
IN_PROCESS = "fedrec-in-process"  # node config: this node shares the server's process
WITH_MASKS = "with masks"  # as its value: the node masks all the same, for an audit or a test


# These describe the circumstances, not the model, so a resumed run may set them anew.
OPEN_ON_RESUMING = {
    *("resume", "data", "test_file"),
    *("device", "timeout", "min_clients", "train_alone"),
}
SERVE = "serve"  # the last question, where the model gains rows after its test
HELD_BACK = "the upload holds NaN or a value past its bound, and was held back"
UNEVEN_EXTRAS = "under secure sum, mods must add the same arrays and metrics on every client"
_SAME_RELEASE = "install the same release everywhere"
Shapes = dict[str, list[int]]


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
        envelopes = head["roster"]["envelopes"]
        validation, log = Validation(**head["validation"]), LogSetting(**head["log"])
        batches = [Batch(**batch) for batch in head["batches"]]
        return cls(
            Task(head["task"]),
            Setting(run, parse(settings), public, folder, validation, log),
            Roster(**head["roster"] | {"envelopes": envelopes and Envelopes(**envelopes)}),
            Question(name, expects, arrays, params, share, tables, batches),
            head["clients"],
        )


@dataclass(frozen=True)
class Greeting:
    """A client's answer to hello. It describes columns, not rows."""

    identity: str  # random, and kept by the node for good
    name: str
    key: str  # public, for masks; empty where nothing is masked
    timed: bool
    rated: bool
    dated: bool = False
    events: bool = False
    signature: str = ""  # of the key, from a site that has partners
    standing: Mapping[str, Any] = field(default_factory=dict)  # the fields of a `Standing`
    orders: bool = False


@dataclass(frozen=True)
class Reply:
    """Masked words are summed into one upload; without secure sum there is one a client."""

    uploads: list[np.ndarray] = field(default_factory=list)
    greetings: list[Greeting] = field(default_factory=list)
    failures: dict[int, str] = field(default_factory=dict)  # why a client has no upload
    entries: list[dict[str, Entries]] = field(default_factory=list)  # in place of uploads
    extras: list[Shapes] = field(default_factory=list)  # of what mods added to each upload
    shares: list[bytes] = field(default_factory=list)  # each client's: sealed, or given out
    holds: list[str] = field(default_factory=list)  # digests; see `held`

    def pack(self) -> RecordDict:
        """The content of a message."""
        greetings = json.dumps([asdict(greeting) for greeting in self.greetings])
        uploads = to_record({str(place): upload for place, upload in enumerate(self.uploads)})
        tables = json.dumps([list(part) for part in self.entries])
        record = ConfigRecord(
            {"greetings": greetings, "failures": json.dumps(self.failures), "tables": tables}
        )
        if any(self.extras):
            record["extras"] = json.dumps(self.extras)
        if self.holds:
            record["holds"] = " ".join(self.holds)
        if self.shares:
            record["shares"] = self.shares
        arrays = (array for part in self.entries for entries in part.values() for array in entries)
        entries = to_record({str(place): array for place, array in enumerate(arrays)})
        return RecordDict({"reply": record, "uploads": uploads, "entries": entries})

    @classmethod
    def unpack(cls, content: RecordDict) -> Reply:
        """Undo `pack`."""
        uploads = from_record(content.array_records["uploads"])
        record = content.config_records["reply"]
        greetings, failures, tables = (
            json.loads(str(record[key])) for key in ("greetings", "failures", "tables")
        )
        entries, places = from_record(content.array_records["entries"]), map(str, itertools.count())
        return cls(
            [uploads[str(place)] for place in range(len(uploads))],
            [Greeting(**fields) for fields in greetings],
            {int(client): str(reason) for client, reason in failures.items()},
            [
                {name: Entries(*[entries[next(places)] for _ in Entries._fields]) for name in part}
                for part in tables
            ],
            [_checked_shapes(shapes) for shapes in json.loads(str(record.get("extras", "[]")))],
            [memoryview(one).tobytes() for one in record.get("shares", [])],  # type: ignore[arg-type,union-attr]
            str(record.get("holds", "")).split(),
        )

    def extras_of(self, place: int) -> Shapes:
        """Of one upload."""
        return self.extras[place] if place < len(self.extras) else {}


def _checked_shapes(shapes: Shapes) -> Shapes:
    """They come from a client, and must not replace the reply's own records."""
    for name, shape in shapes.items():
        kind, title, key = name.split("/", 2)
        own = title == "metrics" and (kind == "arrays" or key in ("num-examples", "train_loss"))
        most = {"arrays": 32, "metrics": 1}[kind]  # dimensions
        if own or title == "arrays" or len(shape) > most:
            raise ValueError(name)
        if not all(type(length) is int and 0 <= length < 2**31 for length in shape):
            raise ValueError(name)
    kinds = {tuple(name.split("/")[:2]) for name in shapes}
    if len(kinds) != len({title for _, title in kinds}):
        raise ValueError("a record holds both arrays and metrics")
    return shapes


def first_client(content: RecordDict) -> int:
    """Whom a packed request addresses, without unpacking its arrays."""
    return int(json.loads(str(content.config_records["request"]["head"]))["clients"][0])


def topics_of(task: Task, question: Question, config: RunConfig) -> list[str]:
    """What an answer reveals. Its sums over two rosters would differ by single sites' totals.

    Unmasked, the server sees those anyway. Under a budget, each answer is noised and paid for.
    """
    asks = question.tables or question.expects.keys() - {"envelopes"}
    if not config.masked or config.budget or not asks:
        return []
    if task in (Task.CENSUS, Task.FINISH):
        return ["census" if task == Task.CENSUS else "test"]
    if task not in (Task.TRAIN, Task.VALIDATE):
        # A later batch has entries of its own, so it may lack a site that earlier sums had.
        numbers = [batch.number for batch in question.batches] or [FIT_BATCH]
        return sorted({f"batch{n}" if n >= TEST_BATCH else "sums" for n in numbers})
    topics = [f"round-{int(question.params['after-round'])}"] if task == Task.TRAIN else []
    if "ranking" in question.expects:
        topics.append(validation_topic(unprefixed("weights", question.arrays)))
    return topics


def circle_of(task: Task, question: Question, setting: Setting, clients: int) -> Circle | None:
    """Of a sum that survives dropouts. The others are opened over their whole roster, or never."""
    config, circle = setting.config, Circle(clients, ring=setting.folder is not None)
    if not (config.masked and question.expects) or clients <= FEWEST_CLIENTS:
        return None
    if config.budget:  # under shared trust, a dropout would take its part of the noise along
        return circle if config.trust == "local" and question.share else None
    # The counts and pairs of one batch must be over the same sites, and so must validations.
    return circle if task in (Task.TRAIN, Task.FINISH) else None


def validation_topic(weights: Arrays) -> str:
    """The same weights give the same totals, in whichever round."""
    return f"validation-{digest_of(None, weights)[:32]}"


def digest_of(values: Any, arrays: Arrays | None = None) -> str:
    """Of JSON values and named arrays."""
    named = sorted((arrays or {}).items())
    layout = [[name, array.dtype.str, array.shape] for name, array in named]
    digest = hashlib.sha256(json.dumps([values, layout], sort_keys=True).encode())
    for _, array in named:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def lasting_settings(config: RunConfig) -> dict[str, Any]:
    """Those that a resumed run cannot change."""
    return config.model_dump(by_alias=True, exclude=OPEN_ON_RESUMING)


def from_site(name: str, reason: str) -> str:
    """An error's text with its site's name, which the server may not know yet."""
    return f"[{name[:60]}] {reason}" if name else reason


def split_site(text: str) -> tuple[str | None, str]:
    """Undo `from_site`."""
    named = re.fullmatch(r"\[(.{1,60}?)\] (.*)", text, re.DOTALL)
    return (named[1], named[2]) if named else (None, text)


def with_step(question: Question, step: Step, release: str) -> Question:
    """A floored question, as it is asked in one of its exchanges under masks."""
    params = question.params | {"step": [step.name, step.sizes, release]}
    return replace(question, arrays=question.arrays | prefixed("step", step.arrays), params=params)


def step_of(question: Question) -> tuple[Step, str]:
    """Undo `with_step`."""
    name, sizes, release = question.params["step"]
    return Step(name, sizes, unprefixed("step", question.arrays)), release


def to_record(arrays: Arrays) -> ArrayRecord:
    """Named arrays in Flower's form."""
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in arrays.items()})


def from_record(record: ArrayRecord) -> Arrays:
    """Undo `to_record`."""
    return {name: array.numpy() for name, array in record.items()}
