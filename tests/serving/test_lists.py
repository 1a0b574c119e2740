"""Reasons, similar items, baskets and filters, in Python and on the command line."""

import io
import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import fedrec_flwr
from fedrec_flwr.models.graph.description import Description
from fedrec_flwr.models.parts.embedding import Embedding
from fedrec_flwr.runs import recommender
from fedrec_flwr.runs import users as known_users
from fedrec_flwr.runs.list_maker import ListMaker
from fedrec_flwr.runs.query import Query

MODELS = {
    "ordered": {"rounds": 2},
    "unordered": {"rounds": 0, "use_time": False},
    "repeats": {"rounds": 0, "repeats": True},
    "content": {"rounds": 0, "model_options": "neighbours=false, low-rank=false"},
    "dnn": {"model": "dnn", "rounds": 2, "min_item_users": 5, "patience": 0},
    "no graph": {"propagation_rounds": 0, "rounds": 3},
    "budget": {"epsilon": 50, "rounds": 3},
    "bpr": {"model": "bpr", "rounds": 2},
}


def trained(data, **settings):
    return fedrec_flwr.train(data, clients=3, split="none", progress=False, **settings)


@pytest.mark.parametrize("name", MODELS)
def test_without_its_first_reason_an_item_falls_further_than_without_another_row(name, small_data):
    list_maker, generator = (
        ListMaker.open(trained(small_data, **MODELS[name]).path),
        np.random.default_rng(0),
    )
    rows, users = list_maker.known.rows, np.arange(20)
    lists = list_maker.lists(users, [Query(5, 2)] * len(users))
    line, place = np.nonzero(lists.because[:, :, 0] >= 0)
    assert len(line) > 90
    reasons, items = lists.because[line, place, 0], lists.items[line, place]
    liked = [rows.of_users(user).liked.item for user in line[:, None]]
    assert all(reason in own for reason, own in zip(reasons, liked, strict=True))
    others = [generator.choice(own[own != r]) for r, own in zip(reasons, liked, strict=True)]

    def without(removed):
        copies = rows.of_users(line)
        fewer = copies.keep(copies.item != np.asarray(removed)[copies.user])
        return list_maker.shared.scores(fewer, {})[np.arange(len(line)), items]

    assert np.mean(without(reasons) < without(others)) >= 0.95


def test_the_embedding_networks_slopes_are_those_of_small_steps(small_data):
    settings = {"model": "dnn", "rounds": 1, "min_item_users": 5, "patience": 0}
    list_maker = ListMaker.open(trained(small_data, **settings).path)
    head, users = (
        list_maker.shared.graph.part(Embedding).head,
        list_maker.known.rows.of_users(np.arange(1)),
    )
    liked, embedding = users.liked.on(head.items), head.weights["embedding"]
    step = np.zeros_like(embedding)
    step[liked.item[-1]] = np.random.default_rng(0).normal(0, 1e-3, embedding.shape[1])
    slopes = head.slopes(users, np.arange(10)[None])[0]
    before = head.logits(users)[0]
    head.weights = head.weights | {"embedding": embedding + step}
    change = head.logits(users)[0] - before
    change = change[:10] - change.mean()
    assert slopes @ (head.layers.pooling(liked) @ step).ravel() == pytest.approx(change, abs=2e-5)


def two_tastes():
    """Everyone has the hit, and a few items of the a's or of the b's."""
    generator = np.random.default_rng(0)
    rows = [
        (f"u{user}", item)
        for user in range(240)
        for item in ["hit", *(f"{'ab'[user % 2]}{n}" for n in generator.permutation(15)[:6])]
        if item != "hit" or user % 7
    ]
    return pd.DataFrame(rows, columns=["user", "item"])


@pytest.mark.parametrize(
    "settings",
    [{"rounds": 0}, {"propagation_rounds": 0, "rounds": 6}, {"model": "bpr", "rounds": 6}],
    ids=["graph", "any model", "vectors"],
)
def test_similar_items_are_alike_and_not_merely_popular(settings):
    similar = trained(two_tastes(), patience=0, **settings).similar(["a1", "b2"], 5)
    assert list(similar) == ["item", "rank", "similar", "score"] and len(similar) == 10
    assert (similar["item"].str[0] == similar["similar"].str[0]).all()
    assert (similar["item"] != similar["similar"]).all()


def test_popularity_has_no_reasons_and_finds_similar_items_by_content(small_data):
    run = trained(small_data, model="popularity")
    assert run.recommend("7", 3, reasons=2)["because"].tolist() == [[], [], []]
    genres = pd.read_csv(small_data / "items.csv", dtype=str).set_index("item")["genres"]
    genres = genres.str.split("|").map(set)
    assert all(genres[item] & genres["12"] for item in run.similar("12", 3)["similar"])


def test_one_customers_basket_shows_only_in_a_known_users_own_list():
    """x and y are common enough to be opened, but only one user has both."""
    holders = [(f"u{user}", "xy"[user % 2]) for user in range(8)]
    rows = pd.concat([two_tastes(), pd.DataFrame(holders, columns=["user", "item"])])
    secret = pd.concat([rows, pd.DataFrame({"user": "one", "item": ["x", "y"]})])
    run = fedrec_flwr.train(rows, clients=1, split="none", rounds=0, progress=False)
    stored = ListMaker.open(run.path)
    blend = stored.arrays["blend"].copy()
    blend[1, Description.of(stored.arrays).signals.index("own-pairs")] = 1
    stored.folder.write_model(stored.arrays | {"blend": blend}, stored.public.to_bytes())
    stored.folder.write_summary(stored.summary)  # with the new checksum
    before, after = (fedrec_flwr.load(run.path, data) for data in (rows, secret))
    assert not before.recommend("u0", 40).equals(after.recommend("u0", 40))
    for ask in (
        lambda run: run.recommend(liked=["x"], k=40, reasons=3),
        lambda run: run.recommend("u2", liked=["b1"], k=40, reasons=3),
        lambda run: run.similar("x", 40),
        lambda run: (
            run.recommend("u0", candidates=["y", "a1"], reasons=3).set_index("item").because
        ),
    ):
        assert ask(before).sort_index().equals(ask(after).sort_index())


def test_clients_scored_together_keep_their_own_pairs_apart(shop):
    list_maker = ListMaker.open(shop.path)
    blend = list_maker.arrays["blend"].copy()
    blend[1, Description.of(list_maker.arrays).signals.index("own-pairs")] = 1
    list_maker = replace(list_maker, arrays=list_maker.arrays | {"blend": blend})
    known, scorer = list_maker.known, list_maker.shared
    lists = list_maker.lists(np.arange(150), [Query(5)] * 150)
    for client in np.unique(known.client):
        users = np.flatnonzero(known.client == client)
        rows = known.rows.of_users(users)
        alone = np.take_along_axis(
            scorer.scores(rows, scorer.own_arrays(rows)), lists.items[users], 1
        )
        assert lists.scores[users] == pytest.approx(alone, abs=1e-4)


def test_a_basket_counts_as_the_latest_rows(shop):
    data = shop.path.parent / "data"
    rows = pd.read_csv(data / "interactions.csv", dtype={"user": str, "item": str})
    basket = shop.recommend("7", 40)["item"].tolist()[-2:]
    time = rows.columns[-1]
    added = pd.DataFrame({"user": "7", "item": basket, "rating": 3, time: rows[time].max()})
    added.loc[0, time] = rows.loc[rows["user"] == "7", time].max() + 1
    later = fedrec_flwr.load(shop.path, pd.concat([rows, added]), pd.read_csv(data / "users.csv"))
    expected = later.recommend("7", 5, shared_only=True)["item"].tolist()
    assert shop.recommend("7", 5, liked=basket)["item"].tolist() == expected
    assert expected != shop.recommend("7", 5, shared_only=True)["item"].tolist()


def test_filters_keep_the_order_of_the_whole_list(shop, small_data):
    genres = pd.read_csv(small_data / "items.csv", dtype=str).set_index("item")["genres"]
    whole = shop.recommend("7", 120)["item"].tolist()
    wanted = [item for item in whole if {"Action", "Drama"} & set(genres[item].split("|"))]
    found = shop.recommend("7", 120, where={"genres": ["action", "Drama"]}, exclude=wanted[0])
    assert found["item"].tolist() == wanted[1:] and len(wanted) > 5
    assert shop.recommend("7", candidates=[]).empty and shop.recommend([]).empty


def test_what_is_unknown_is_left_out_and_named(shop, fedrec):
    with pytest.warns(UserWarning, match="no such") as said:
        lists = shop.recommend("nobody", liked=["12", "x"], candidates=["40", "y"], exclude="z")
    assert lists["item"].tolist() == ["40"] and len(said) == 2
    assert lists.attrs == {"run": "run", "ignored": ["x", "y", "z"], "new_users": ["nobody"]}
    ended = fedrec("similar", shop.path, "--item", 12, "--item", "x", "--k", 2, "--format", "csv")
    assert ended.exit_code == 0 and "'x'" in ended.stderr
    assert ended.stdout.startswith("item,rank,similar,score") and ended.stdout.count("\n") == 3
    assert fedrec("recommend", shop.path, "--user", "nobody").exit_code == 1


def test_threads_that_add_items_at_once_lose_none(shop):
    run, ids = fedrec_flwr.load(shop.path), [f"new-{number}" for number in range(30)]

    def add(item):
        run.add_items(pd.DataFrame({"item": [item], "genres": ["Drama"]}))
        return run.recommend(liked="12", candidates=item)["item"].item()

    with ThreadPoolExecutor(30) as threads:
        assert list(threads.map(add, ids)) == ids
    assert sorted(run.recommend("7", 99, candidates=ids)["item"]) == sorted(ids)


@pytest.mark.parametrize(
    ("form", "read"),
    [
        ("csv", lambda text: pd.read_csv(io.StringIO(text))[["user", "item"]].to_numpy().tolist()),
        ("json", lambda text: [[int(row["user"]), int(row["item"])] for row in json.loads(text)]),
        ("table", lambda text: [[*map(int, r.split()[:3:2])] for r in text.splitlines()[1:]]),
    ],
)
def test_lists_printed_in_parts_are_one_table(shop, fedrec, monkeypatch, form, read):
    expected = shop.recommend(k=2)[["user", "item"]].astype(int).to_numpy().tolist()
    monkeypatch.setattr(recommender, "_ROWS_A_FRAME", 70)
    printed = fedrec("recommend", shop.path, "--all", "--k", 2, "--reasons", 1, "--format", form)
    assert read(printed.stdout) == expected


@pytest.mark.parametrize(("form", "unbuffered"), [("json", "1"), ("csv", "1"), ("table", "")])
def test_output_that_does_not_fit_is_an_error(shop, form, unbuffered):
    """A limit on the file's size cuts a write short, as a full disk does."""
    command = [sys.executable, "-m", "fedrec_flwr", "recommend", shop.path, "--liked=12"]
    with open("lists", "w") as file:
        ended = subprocess.run(
            [*command, "--format", form],
            stdout=file,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered, "PYTHONDONTWRITEBYTECODE": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200)),
        )
    assert (ended.returncode, ended.stderr) == (
        1,
        "Error: the output is incomplete (File too large).\n",
    )


def test_rows_sorted_in_parts_are_those_sorted_at_once(shop, monkeypatch):
    rows = pd.read_csv(shop.path.parent / "data/interactions.csv")
    list_maker = replace(ListMaker.open(shop.path), data=pd.concat([rows, rows[:5]]))
    whole = list_maker.known.rows
    monkeypatch.setattr(known_users, "_ROWS_AT_ONCE", 500)
    parts = replace(list_maker).known.rows
    assert whole.count.max() == 2
    for name in ("keys", "features", "starts", "item", "rating", "time", "count"):
        assert np.array_equal(getattr(whole, name), getattr(parts, name))
