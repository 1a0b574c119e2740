"""What every model must do, as pytest tests on generated data.

class TestMine(ModelContract):
    model = "my_module:Mine"
"""

from __future__ import annotations

import random
import sys
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pytest

from client_app.app import app
from fedrec_flwr.api import load, train
from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.contracts.sensitivity import BoundedCall, bounded_calls
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.reading.writing import interactions_frame, write_dataset
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.registry import model_class, with_defaults
from fedrec_flwr.protocol import Reply, Request
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.recommender import Recommender
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.storage import Arrays, read_arrays
from fedrec_flwr.system.progress import Progress

_USERS = 211  # a prime above the number of items, so that no other size is a multiple of it
_ITEMS, _ROWS = 130, 4500
_BRIEF_ROUNDS = 3
_BETTER_THAN_CHANCE = 0.6  # AUC; guessing gives 0.5, give or take 0.01
_ROUNDING = 1e-3  # of float32 sums over a client's users


class Bench:
    """The data, and the runs that several tests look at."""

    def __init__(self, folder: Path, settings: dict[str, Any], repeatable: dict[str, Any]) -> None:
        self._folder, self._settings, self._repeatable = folder, settings, repeatable
        dataset = generate(_USERS, _ITEMS, _ROWS, seed=7)
        ids = np.array([f"person-{number:04}" for number in range(_USERS)], object)
        # No two rows share a time, so each user's last rows are beyond doubt.
        assert dataset.interactions.time is not None
        times = 1.6e9 + np.argsort(np.argsort(dataset.interactions.time))
        rows = replace(dataset.interactions, time=times)
        self.dataset = replace(dataset, user_ids=ids, interactions=rows)
        self.rows = interactions_frame(self.dataset, rows)
        self.data = self.write(self.dataset, "data")
        self.upload_shapes: set[tuple[int, ...]] = set()
        self.uploads: list[np.ndarray] = []

    def write(self, dataset: Dataset, name: str) -> Path:
        """A data folder."""
        write_dataset(dataset, self._folder / name)
        return self._folder / name

    def config(self, name: str, *layers: dict[str, Any]) -> RunConfig:
        """The settings of a run with this name."""
        ours = {"data": self.data, "out": self._folder / name, "clients": 3, "split": "temporal"}
        return parse(ours, self._settings, *layers)

    def brief(self, name: str, **changes: Any) -> RunConfig:
        """A few rounds, with nothing drawn from secrets unless there is a budget."""
        config = self.config(name, {} if "epsilon" in changes else self._repeatable, changes)
        rounds = min(with_defaults(config).rounds or 0, _BRIEF_ROUNDS)
        return config.changed(rounds=rounds, patience=0)  # or round 0 might be the one compared

    def run(self, config: RunConfig, **launching: Any) -> Recommender:
        """Train, and load the run from its folder."""
        return load(launch(config, **launching)[0].path)

    @cached_property
    def full(self) -> Recommender:
        """As many rounds as the settings give."""
        return self.run(self.config("full"))

    @cached_property
    def reference(self) -> Recommender:
        """A brief run, whose uploads are recorded."""
        return self.run(self.brief("reference"), client_app=self._recording)

    @cached_property
    def budgeted(self) -> tuple[Recommender, list[BoundedCall]]:
        """A brief run under a budget, as `under_budget` gives it."""
        return self.under_budget("gaussian")

    def under_budget(self, mechanism: str) -> tuple[Recommender, list[BoundedCall]]:
        """A run in which two users have every item, and the calls that claim to bound a user."""
        data = self.write(self.dataset, f"{mechanism}-data")
        rows = pd.read_csv(data / "interactions.csv", dtype=str)
        everything = rows.drop_duplicates("item")
        ratings = {"likes-all": 5, "torn": np.resize([1, 5], len(everything))}
        extremes = [everything.assign(user=user, rating=given) for user, given in ratings.items()]
        pd.concat([rows, *extremes]).to_csv(data / "interactions.csv", index=False)
        config = self.brief(mechanism, data=data, epsilon=8, mechanism=mechanism)
        with bounded_calls(model_class(config)) as calls:
            return self.run(config), calls

    def _recording(self, message: Any, context: Any) -> Any:
        reply = app(message, context)
        if not reply.has_error():
            expects = Request.unpack(message.content).question.expects
            self.upload_shapes |= {expected.shape for expected in expects.values()}
            self.uploads += Reply.unpack(reply.content).uploads
        return reply


class _Interrupting(Progress):
    """Ctrl-C after the second round or, if there is none, before the test."""

    def round(self, history: list[dict[str, Any]], rounds: int) -> None:
        if history[-1]["round"] == 2:
            raise KeyboardInterrupt

    def step(self, name: str) -> None:
        if name == "test":
            raise KeyboardInterrupt


class ModelContract:
    """Subclass this under a name that starts with `Test`, and set `model`."""

    model: ClassVar[str]
    settings: ClassVar[dict[str, Any]] = {}  # of every run
    # What takes secret randomness out of the runs that are compared bit for bit.
    repeatable: ClassVar[dict[str, Any]] = {"pseudo-ratio": 0}

    @pytest.fixture(scope="class")
    @classmethod
    def bench(cls, tmp_path_factory: pytest.TempPathFactory) -> Bench:
        folder = tmp_path_factory.mktemp("contract")
        return Bench(folder, cls.settings | {"model": cls.model}, cls.repeatable)

    def test_learns_better_than_chance(self, bench: Bench) -> None:
        auc = bench.full.metrics["auc"]
        assert auc > _BETTER_THAN_CHANCE, f"the AUC is {auc:.3f}"

    def test_the_same_seed_gives_the_same_model(self, bench: Bench) -> None:
        reference = bench.reference
        random.seed()
        np.random.seed()
        if torch := sys.modules.get("torch"):
            torch.seed()
        _assert_same(bench.run(bench.brief("again")), reference, "two runs with one seed")

    def test_test_rows_do_not_reach_the_model(self, bench: Bench) -> None:
        data = bench.write(_with_other_last_rows(bench.dataset), "other-data")
        other = bench.run(bench.brief("other", data=data))
        assert other.metrics != bench.reference.metrics, "the test rows did not change"
        _assert_same(other, bench.reference, "runs that differ in their test rows alone")

    def test_resumes_to_the_same_model(self, bench: Bench) -> None:
        config = bench.brief("resumed")
        with pytest.raises(KeyboardInterrupt):
            launch(config, progress=_Interrupting())
        resumed = train(resume=config.out, progress=False)
        _assert_same(resumed, bench.reference, "a resumed run and an unbroken one")

    def test_nothing_shared_belongs_to_one_user(self, bench: Bench) -> None:
        shared = _shared(bench.reference)
        shapes = bench.upload_shapes | {array.shape for array in shared.values()}
        by_user = [shape for shape in shapes if any(n and n % _USERS == 0 for n in shape)]
        assert not by_user, f"arrays of the shapes {by_user} have a place for each user"
        content = b"".join(array.tobytes() for array in [*shared.values(), *bench.uploads])
        assert b"person-" not in content, "a user's id is shared"
        for key in bench.dataset.user_keys:
            assert key.tobytes() not in content, "a user's key is shared"

    def test_a_loaded_run_gives_the_same_lists(self, bench: Bench) -> None:
        lists = bench.full.recommend(k=10)
        assert len(lists) == 10 * _USERS, "some users have short lists"
        _assert_sound(lists)
        pd.testing.assert_frame_equal(load(bench.full.path).recommend(k=10), lists)
        user = bench.dataset.user_ids[5]
        alone, among_all = bench.full.recommend(user, k=10), lists[lists["user"] == user]
        np.testing.assert_allclose(alone["score"], among_all["score"], rtol=1e-3, atol=1e-3)

    def test_never_repeats_a_known_item(self, bench: Bench) -> None:
        lists = bench.full.recommend(k=_ITEMS)
        assert lists.merge(bench.rows, on=["user", "item"]).empty, "a known item is recommended"
        assert len(lists) == _USERS * _ITEMS - _ROWS, "some items cannot be recommended"

    def test_serves_new_users(self, bench: Bench) -> None:
        liked = bench.rows["item"][:4].tolist()
        described: list[dict[str, Any]] = [
            {"liked": []},
            {"liked": liked},
            {"attributes": {"gender": "F", "age": 30}},
            {"liked": liked[:1], "attributes": {"gender": "M"}},
        ]
        for newcomer in described:
            lists = bench.full.recommend(k=10, **newcomer)
            _assert_sound(lists)
            assert lists["score"].nunique() > 1, f"all items tie for {newcomer}"

    def test_serves_new_items(self, bench: Bench) -> None:
        run, new = load(bench.full.path), ["new-1", "new-2"]
        run.add_items(pd.DataFrame({"item": new, "genres": ["Horror|Crime", ""]}))
        lists = run.recommend(candidates=new)
        assert len(lists) == 2 * _USERS, "a new item cannot be recommended"
        assert np.isfinite(lists["score"]).all(), "a new item's score is infinite"
        _assert_sound(run.recommend(k=10, liked=new))

    def test_predicts_ratings_if_it_says_so(self, bench: Bench) -> None:
        predicts = model_class(bench.full.config).predicts_ratings
        assert ("rmse" in bench.full.metrics) == predicts
        if predicts:
            ratings = bench.full.predict(bench.rows[["user", "item"]])["rating"]
            assert ratings.between(1, 5).all(), "a rating lies outside the data's scale"

    def test_runs_under_a_budget(self, bench: Bench) -> None:
        run, _ = bench.budgeted
        _assert_sound(run.recommend(k=10))
        _assert_sound(run.recommend(k=10, shared_only=True))

    def test_keeps_the_budget_that_it_states(self, bench: Bench) -> None:
        """A model that makes no bounded call has its whole update clipped for it."""
        run, calls = bench.budgeted
        if model_class(run.config).bounds_users and run.summary["rounds"]:
            assert any("bounded_update" in call.name for call in calls), "no update was measured"
        _assert_bounded(calls, norm=2)
        if calls:
            _assert_bounded(bench.under_budget("laplace")[1], norm=1)

    def test_runs_centralised(self, bench: Bench) -> None:
        _assert_sound(bench.run(bench.brief("centralised", clients=1)).recommend(k=10))

    def test_runs_with_one_user_a_client(self, bench: Bench) -> None:
        data = bench.write(generate(12, 30, 170, seed=7), "few-users")
        run = bench.run(bench.brief("per-user", data=data, partition="per-user"))
        assert run.summary["clients"] == 12
        _assert_sound(run.recommend(k=3))


def _shared(run: Recommender) -> Arrays:
    return read_arrays(RunFolder(run.path).model_file)[0]


def _assert_same(run: Recommender, reference: Recommender, what: str) -> None:
    ours, theirs = ({n: a.tobytes() for n, a in _shared(r).items()} for r in (run, reference))
    differing = sorted(n for n in ours.keys() | theirs.keys() if ours.get(n) != theirs.get(n))
    assert not differing, f"{what} have different {', '.join(differing)}"


def _assert_bounded(calls: list[BoundedCall], norm: int) -> None:
    for call in calls:
        moved = call.sensitivity(norm)
        assert moved <= 1 + _ROUNDING, (
            f"one user moves {call.name} by {moved:.3g} in the L{norm} norm. The noise covers 1, "
            "so the stated epsilon is false"
        )


def _assert_sound(lists: pd.DataFrame) -> None:
    """Ranking turns NaN into the lowest float, so that counts as unsound too."""
    assert len(lists), "nothing is recommended"
    assert (lists["score"].abs() < np.finfo(np.float32).max).all(), "a score is NaN or infinite"


def _with_other_last_rows(dataset: Dataset) -> Dataset:
    """Each user's last row, which a temporal split holds out, gets another item and rating."""
    rows, generator = dataset.interactions, np.random.default_rng(0)
    assert rows.time is not None and rows.rating is not None
    item, rating = rows.item.copy(), rows.rating.copy()
    for user in np.flatnonzero(np.bincount(rows.user) > 1):
        own = np.flatnonzero(rows.user == user)
        last = own[rows.time[own].argmax()]
        item[last] = generator.choice(np.setdiff1d(np.arange(_ITEMS), rows.item[own]))
        rating[last] = rating[last] % 5 + 1
    return replace(dataset, interactions=replace(rows, item=item, rating=rating))
