"""One user is added to the raw files, or emptied there. The real messages are compared."""

import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict

from client_app.app import app
from fedrec_flwr import FedrecError, train
from fedrec_flwr.config import parse
from fedrec_flwr.data import partitioned
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.reading.writing import write_dataset
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.baselines.popularity import bounded_counts
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.policy import upload_policy
from fedrec_flwr.protocol import Reply, Request
from fedrec_flwr.simulation.launch import launch

BASE = {"epsilon": 2, "clients": 3, "rounds": 1, "secure-sum": False, "data": "data"}


@pytest.fixture
def rows():
    write_dataset(generate(40, 50, 700, seed=5), "data")
    Path("data/users.csv").unlink()  # so that a user without rows is absent
    return pd.read_csv("data/interactions.csv", dtype=str)


@pytest.fixture(autouse=True)
def _no_noise():
    with mock.patch("fedrec_flwr.privacy.policy.draw_noise", lambda size, *_: np.zeros(size)):
        yield


def with_user(rows, name, **columns):
    added = rows[rows["user"] == rows["user"][0]].assign(user=name, **columns)
    return pd.concat([rows[:100], added, rows[100:]])


def distances(rows, neighbours, **settings):
    """For each neighbour, the most that it moves a release. All else must be the same."""
    messages = []

    def listen(message, context):
        messages.append((message, context))
        return app(message, context)

    rows.to_csv("data/interactions.csv", index=False)
    folder, _ = launch(parse(BASE, settings), client_app=listen)
    setting = Request.unpack(messages[0][0].content).setting
    given = setting.config.changed(split="auto", use_time=None, test_fraction=None)

    def sent(frame):
        frame.to_csv("data/interactions.csv", index=False)
        shutil.rmtree(folder.private.path / "clients", ignore_errors=True)
        data = partitioned.PartitionedData.of(partitioned.read_data(given), given)
        assert data.config == setting.config
        with mock.patch.dict(partitioned.loaded_by_run, {setting.run: data}):
            return [
                Reply.unpack(app(message, context).content)
                for message, context in messages
                if (asked := Request.unpack(message.content)).question.share
                or asked.task == "hello"
            ]

    (hello, *releases), moves = sent(rows), []
    for other_hello, *others in map(sent, neighbours):
        assert other_hello == hello
        pairs = zip(releases, others, strict=True)
        moves.append(max(np.linalg.norm(np.subtract(a.uploads, b.uploads)) for a, b in pairs))
    return moves


@pytest.mark.parametrize(
    "settings",
    [{}, {"partition": "skewed"}, {"model": "bpr", "clip": 0.01, "local-epochs": 1}],
    ids=["gcn", "skewed", "bpr"],
)
def test_a_user_who_comes_or_goes_moves_nobody_else(rows, settings):
    gone = [rows[rows["user"] != user] for user in rows["user"].unique()[::8]]
    moves = distances(rows, [*gone, with_user(rows, "0"), with_user(rows, "zz")], **settings)
    assert all(0 < move <= 1 for move in moves)


@pytest.mark.parametrize(
    ("times", "own"), [("", "1600000000"), ("1600000000", ""), ("7", "1600000000")]
)
def test_one_user_s_times_decide_nothing_for_the_others(rows, times, own):
    rows = rows.assign(timestamp=times)
    (move,) = distances(rows, [with_user(rows, "new", timestamp=own)])
    assert 0 < move <= 1


def test_the_date_of_now_is_paid_for(rows):
    ahead = with_user(rows, "new", timestamp="4000000000")
    moves = distances(rows, [ahead, rows[rows["user"] != rows["user"][0]]], goal="calendar")
    assert all(0 < move <= 1 for move in moves)


@pytest.mark.parametrize("declared", [True, False])
def test_one_user_s_ratings_decide_nothing_for_the_others(rows, declared):
    if not declared:
        Path("data/schema.toml").unlink()
    odd = [with_user(rows, "new", rating=rating) for rating in ("9", "-3", "1e30")]
    assert max(distances(rows, odd, model="dnn")) <= 1
    rows = rows.assign(rating="")
    assert max(distances(rows, [with_user(rows, "new", rating="4")])) <= 1


def test_a_greeting_at_a_site_tells_only_of_columns(rows):
    greetings = []

    def at_a_site(message, context):
        request = Request.unpack(message.content)
        if request.task == "hello":
            setting = vars(request.setting) | {"folder": None}
            asked = Request(**vars(request) | {"setting": type(request.setting)(**setting)})
            for frame in (bare := rows.assign(timestamp=""), with_user(bare, "x", timestamp="9e8")):
                frame.to_csv("site.csv", index=False)
                message.content = asked.pack(message.content["arrays"])
                reply = app(message, Context(1, 2, {"data": "site.csv"}, RecordDict(), {}))
                greetings.append(Reply.unpack(reply.content).greetings)
            message.content = request.pack(message.content["arrays"])
        return app(message, context)

    launch(parse(BASE), client_app=at_a_site)
    assert greetings[0] == greetings[1]


@pytest.mark.parametrize("model", ["gcn", "dnn", "bpr", "paper-gcn"])
def test_a_client_may_be_dealt_no_user(rows, model):
    run = train("data", model=model, epsilon=8, clients=25, rounds=1, progress=False)
    dealt = partitioned.deal_users(
        partitioned.read_data(given := parse(BASE).changed(clients=25)), given
    )
    assert len(set(dealt)) < 25 == run.summary["clients"]
    assert run.recommend(k=1)["user"].nunique() == 40


@pytest.mark.parametrize("norm", [1, 2])
def test_rounding_leaves_a_user_within_the_bound_among_many(norm):
    items, policy = 40, upload_policy(parse({"epsilon": 1, "clip": 1}))
    form = policy.format({"counts": Expected((items,)), "users": Expected((1,))}, 1.0, 1)

    def counts(users):
        starts, item = np.arange(users + 1) * items, np.tile(np.arange(items), users)
        rows = Histories(np.zeros(users), np.zeros((users, 0)), starts, item, None, items)
        return form.flatten(bounded_counts(rows, norm))

    moves = [np.linalg.norm(counts(n + 1) - counts(n), norm) for n in (0, 60_000, 60_001)]
    assert all(0.99 < move < 1 for move in moves)


def test_a_run_whose_budget_went_on_cut_counts_is_not_complete(rows):
    cuts = []

    def cut(message, context):
        reply = app(message, context)
        if Request.unpack(message.content).question.share > 0.5 and not cuts:
            raise cuts.append(True) or KeyboardInterrupt
        return reply

    with pytest.raises(KeyboardInterrupt):
        launch(parse(BASE, {"epsilon": 0.1, "out": "run"}), client_app=cut)
    with pytest.raises(FedrecError, match="budget is spent"):
        launch(parse({"resume": "run"}))
    assert not Path("run/model.safetensors").exists()
