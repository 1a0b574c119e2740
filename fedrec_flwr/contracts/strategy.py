"""What fedrec needs of a strategy, as tests. Subclass `StrategyContract` in a pytest file."""

from __future__ import annotations

import tempfile
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pytest
from flwr.app import Context, Message

from client_app.app import app
from fedrec_flwr.config import parse
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.privacy.floor.entries import Entries
from fedrec_flwr.protocol import Reply, Request, Task
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.storage import Arrays, prefixed, unprefixed
from fedrec_flwr.system.progress import Progress
from server_app.strategy_choice import is_robust, runs_on_sums, strategy_class

_ROUNDS = 4
_SETTINGS = {"clients": 10, "propagation-rounds": 0, "patience": 0, "secure-sum": False}


@dataclass(frozen=True)
class Garbage:
    """A ClientApp for runs without secure sum, in which some clients spoil their uploads.

    `noise` fills the whole range that the server admits; `reversed` pulls hard the wrong way.
    """

    clients: Collection[int]
    kind: Literal["nan", "noise", "reversed"]
    only: Task | None = None

    def __call__(self, message: Message, context: Context) -> Message:
        request = Request.unpack(message.content)
        reply = Reply.unpack(app(message, context).content)
        bad = self.clients if self.only in (None, request.task) else ()
        uploads = [
            self._spoiled(upload, request, client) if client in bad else upload
            for client, upload in zip(request.clients, reply.uploads, strict=False)
        ]
        entries = [
            self._spoiled_entries(part, request, client) if client in bad else part
            for client, part in zip(request.clients, reply.entries, strict=False)
        ]
        return Message(replace(reply, uploads=uploads, entries=entries).pack(), reply_to=message)

    def _spoiled_entries(
        self, part: dict[str, Entries], request: Request, client: int
    ) -> dict[str, Entries]:
        generator, spoiled = np.random.default_rng(client), {}
        for name, (keys, users, values) in part.items():
            bounds = np.array(request.question.tables[name].bounds)[:, None]
            noise = generator.integers(0, bounds + 1, values.shape)
            wrong = {
                "noise": noise,
                "reversed": np.minimum(10 * values, bounds),
                "nan": -1 - values,
            }
            spoiled[name] = Entries(keys, 10 * users, wrong[self.kind])
        return spoiled

    def _spoiled(self, upload: np.ndarray, request: Request, client: int) -> np.ndarray:
        form = request.upload_format
        generator = np.random.default_rng([client, request.question.params.get("after-round", 0)])
        if form.dtype.kind == "u":  # exact totals, which the server bounds in later questions
            return upload
        arrays = form.unflatten(upload)
        for name, expected in form.arrays.items():
            signed, bound = name.startswith("update/"), expected.bound
            if self.kind == "noise":  # with counts above zero, or the server would catch it
                arrays[name][...] = generator.uniform(-bound * signed, bound, expected.shape)
            else:
                factor = np.nan if self.kind == "nan" else -10 if signed else 10
                arrays[name][...] = np.clip(factor * arrays[name], -bound, bound)
        return upload


@dataclass
class InterruptAfter(Progress):
    """Presses Ctrl-C when this round has ended."""

    number: int

    def round(self, history: list[dict[str, Any]], rounds: int) -> None:
        if history[-1]["round"] == self.number:
            raise KeyboardInterrupt


@dataclass(frozen=True)
class _Run:
    weights: Arrays  # with those that clients have of their own
    history: list[dict[str, Any]]
    ndcg: float

    @classmethod
    def of(cls, folder: RunFolder) -> _Run:
        summary, weights = folder.read_finished(), folder.read_model()
        for client, arrays in enumerate(folder.read_private(summary)):
            weights |= prefixed(str(client), unprefixed("weights", arrays))
        return cls(weights, folder.read_history(), summary["metrics"]["ndcg@20"])

    def distance(self, other: _Run) -> float:
        if self.weights.keys() != other.weights.keys():
            return np.inf
        return max(float(np.abs(a - other.weights[n]).max()) for n, a in self.weights.items())


@cache
def _data() -> Dataset:
    return generate(200, 80, 4000, seed=2)


class StrategyContract:
    """Set `strategy` as `fedrec train` takes it. `settings` holds other run settings."""

    strategy: ClassVar[str]
    settings: ClassVar[dict[str, Any]] = {}

    @pytest.fixture(scope="class")
    @classmethod
    def plain(cls) -> _Run:
        """An undisturbed run, in which the strategy gets one reply a client."""
        return cls._train()

    @classmethod
    def _train(cls, client_app: Garbage | None = None, pause: bool = False, **changes: Any) -> _Run:
        tables = {"interactions": _data()}
        with tempfile.TemporaryDirectory() as scratch:
            own = {
                "strategy": cls.strategy,
                "rounds": _ROUNDS,
                "out": (out := Path(scratch, "run")),
            }
            config = parse(_SETTINGS, own, cls.settings, changes)
            if pause:
                with pytest.raises(KeyboardInterrupt):
                    launch(config, progress=InterruptAfter(2), tables=tables)
                config = parse({"resume": out})
            return _Run.of(launch(config, tables=tables, client_app=client_app)[0])

    def test_training_improves_the_model(self, plain: _Run) -> None:
        first, *later = (e["validation"]["ndcg@20"] for e in plain.history if "validation" in e)
        losses = [entry["loss"] for entry in plain.history[1:]]
        assert min(losses[1:]) < losses[0], f"the clients' loss never fell: {losses}"
        assert max(later) > first, f"validation NDCG@20 never rose above {first}: {later}"

    def test_the_same_seed_gives_the_same_model(self, plain: _Run) -> None:
        gap = self._train().distance(plain)
        assert gap == 0, "draw from Python's random, or from a generator made from `seed`"

    def test_resuming_gives_the_model_of_an_unbroken_run(self, plain: _Run) -> None:
        gap = self._train(pause=True).distance(plain)
        assert gap == 0, "keep state in attributes that hold numbers, arrays or collections of them"

    def test_it_goes_on_with_fewer_replies_than_messages(self) -> None:
        last = self._train(Garbage({3}, "nan", only=Task.TRAIN)).history[-1]
        assert last["round"] > 1 and last["clients"] < 10

    def test_one_summed_reply_serves_if_it_says_so(self) -> None:
        if not runs_on_sums(strategy_class(self.strategy)):
            pytest.skip("the strategy needs each client's own update")
        # Rounding differences grow from round to round, so this stops early.
        gap = self._train(rounds=2, secure_sum=True).distance(self._train(rounds=2))
        assert gap < 0.005, "it uses more than the weighted mean of the replies; drop sums_only"

    @pytest.mark.parametrize("kind", ["noise", "reversed"])
    def test_two_bad_clients_of_ten_do_little_harm_if_it_says_so(
        self, plain: _Run, kind: Literal["noise", "reversed"]
    ) -> None:
        if not is_robust(strategy_class(self.strategy)):
            pytest.skip("the strategy does not claim to be robust")
        spoiled = self._train(Garbage({2, 7}, kind)).ndcg
        assert spoiled > 0.85 * plain.ndcg, f"NDCG@20 fell from {plain.ndcg} to {spoiled}"
