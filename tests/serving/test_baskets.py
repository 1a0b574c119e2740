"""With orders in the data, a basket's list holds what is bought with it."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedrec_flwr
from fedrec_flwr.serving.following import Follower


def sales():
    """Everyone keeps to the `a` or the `b` items. Most buy cup N with saucer N in one order.

    All who have the cup also have plate N, from another order, so without orders the plate leads.
    """
    luck, rows = np.random.default_rng(0), []
    for user in range(160):
        own = luck.choice(8, 4, replace=False)
        sets = [(f"cup{n}", f"saucer{n}") for n in own[1:]] + [(f"cup{own[0]}",)]
        sets += [(f"plate{n}",) for n in own]
        sets += [(f"{'ab'[user % 2]}{n}",) for n in luck.choice(6, 3, replace=False)]
        moment = 1_704_067_200 + 86_400 * luck.integers(120)
        rows += [(f"u{user}", i, moment, f"{user}-{n}") for n, own in enumerate(sets) for i in own]
    return pd.DataFrame(rows, columns=["user", "item", "timestamp", "order_id"])


@pytest.fixture(scope="module")
def run(train, tmp_path_factory):
    (data := tmp_path_factory.mktemp("orders") / "data").mkdir()
    (rows := sales()).to_csv(data / "interactions.csv", index=False)
    items = pd.DataFrame({"item": rows["item"].unique()})
    items["kind"] = items["item"].str[:-1]
    items.to_csv(data / "items.csv", index=False)
    return train(data, out=data.parent / "run")


def firsts(run):
    return [run.recommend(liked=f"cup{n}", k=1)["item"].item() for n in range(8)]


def test_a_cup_brings_its_saucer_only_where_orders_are_known(run, train):
    assert firsts(run) == [f"saucer{n}" for n in range(8)]
    unordered = train(sales(), order_column="none")
    assert sum(item.startswith("plate") for item in firsts(unordered)) > 4


def test_the_basket_leads_and_the_user_is_a_hint(run):
    rows = sales()
    for user in ("u0", "u1", "u2", "u3"):
        had = set(rows["item"][rows["user"] == user])
        n = next(n for n in range(8) if f"cup{n}" not in had)
        lists = run.recommend(user, liked=f"cup{n}", k=30, reasons=3)
        assert lists["item"][0] == f"saucer{n}" and list(lists["because"][0]) == [f"cup{n}"]
        assert not set(lists["item"]) & (had | {f"cup{n}"})
        letters = [item[0] for item in lists["item"] if item[:-1] in "ab"]
        assert letters[0] == "ab"[int(user[1]) % 2]


def test_repeats_and_filters_hold_for_a_basket(run):
    had = set(sales().query("user == 'u0'")["item"])
    n = next(n for n in range(8) if f"saucer{n}" in had)
    ask = {"liked": f"cup{n}", "k": 30}
    assert f"saucer{n}" not in set(run.recommend("u0", **ask)["item"])
    mixed = run.recommend("u0", **ask, repeats="mix")
    assert mixed["item"][0] == f"saucer{n}" and mixed["repeat"].equals(mixed["item"].isin(had))
    assert set(run.recommend("u0", **ask, repeats="only")["item"]) == had - {f"cup{n}"}
    assert (
        run.recommend(**ask, where={"kind": "a"})["item"].str.match(r"a\d").tolist() == [True] * 6
    )


@pytest.mark.filterwarnings("ignore:Left out")
def test_python_the_command_and_http_agree_in_bulk_and_one_by_one(run, fedrec, ask):
    baskets = {"z": ["cup1", "a2"], "u0": ["saucer3"], "odd": ["gone", "cup5"], "none": ["gone"]}
    rows = pd.Series(baskets).explode().rename_axis("basket").reset_index(name="item")
    rows.to_csv("baskets.csv", index=False)
    options = {"k": 4, "reasons": 2, "where": {"kind": {"!=": "b"}}, "exclude": ["cup0"]}
    bulk, follower = run.for_baskets(rows, **options), Follower(run.path)
    assert bulk["user"].unique().tolist() == list(baskets) and bulk.attrs["ignored"] == ["gone"]
    for name, items in baskets.items():
        own = bulk[bulk["user"] == name]
        reply = ask(follower, "/recommend", {"liked": items} | options)["items"]
        assert [(one["item"], one["because"]) for one in reply] == [
            (item, list(because)) for item, because in zip(own["item"], own["because"], strict=True)
        ]
        assert run.recommend(liked=items, **options)["item"].tolist() == own["item"].tolist()
    options = "--k", 4, "--where", "kind!=b", "--exclude", "cup0", "--format", "csv"
    ended = fedrec("recommend", run.path, "--baskets", "baskets.csv", *options)
    printed = pd.read_csv(io.StringIO(ended.stdout))
    assert printed[["user", "item"]].to_numpy().tolist() == bulk[["user", "item"]].values.tolist()
    assert set(printed["run"]) == {"run"} and "'gone'" in ended.stderr


@pytest.mark.parametrize("more", [["--all"], ["--user", "u0"], ["--repeats", "mix"]])
def test_baskets_in_bulk_have_no_user(run, fedrec, more):
    Path("baskets.csv").write_text("basket,item\nb,cup1\n")
    ended = fedrec("recommend", run.path, "--baskets", "baskets.csv", *more)
    assert ended.exit_code == 1 and "--baskets" in ended.stderr and not ended.stdout


def test_a_model_without_orders_takes_baskets_too(store):
    bulk = store.for_baskets(pd.DataFrame({"basket": 1, "item": ["i3", "i4"]}))
    assert bulk["item"].equals(store.recommend(liked=["i3", "i4"])["item"])


def test_orders_leave_a_user_s_own_list_as_it_was(run, train):
    unordered = train(run.path.parent / "data", order_column="none")
    assert not [name for name in unordered._list_maker.arrays if "together" in name]
    pd.testing.assert_frame_equal(run.recommend(k=5), unordered.recommend(k=5))


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "dnn", "rounds": 1},
        {"repeats": True, "split": "calendar", "train_alone": True},
        {"clients": 70, "split": "random"},
        {"min_shared_users": 1, "secure_sum": False, "model_options": {"pairs-mb": 0.001}},
    ],
    ids=str,
)
def test_other_runs_learn_the_pairs_too(train, settings):
    rows = sales().assign(rating=lambda rows: 4 + rows.index % 2)
    rows.loc[rows["user"].str.endswith("7"), "user"] = ""
    run = train(rows, **settings)
    assert firsts(run) == [f"saucer{n}" for n in range(8)]
    assert len(run.recommend("u0", liked="cup1", k=3, reasons=1)) == 3


def test_a_log_that_began_without_orders_takes_them_up(train):
    rows = sales()
    earlier = rows[rows["timestamp"] < rows["timestamp"].quantile(0.95)].drop(columns="order_id")
    train(earlier, out="runs/1")
    later = train(rows, out="runs/2", continue_from="runs/1")
    assert later.summary["log"]["continues"] == "1"
    assert "graph/together/starts" in later._list_maker.arrays
    assert firsts(fedrec_flwr.load("runs/2")) == [f"saucer{n}" for n in range(8)]
