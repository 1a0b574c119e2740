"""Stock, prices, titles and fresh sales count without training."""

import operator
import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.data.availability import unavailable_by_column
from fedrec_flwr.runs import list_maker
from fedrec_flwr.serving.following import Follower

SIGNS = {"=": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
SIGNS |= {">": operator.gt, ">=": operator.ge}


def ids(reply):
    return [row["item"] for row in reply["items"]]


def changed(items):
    """i0 is sold out, i1 is removed, and i2 has a new title and price."""
    items = items.set_index("item").drop("i1")
    items.loc["i0", "in_stock"] = "no"
    items.loc["i2", ["title", "price"]] = "renamed", "999"
    return items.reset_index()


def test_a_changed_items_file_counts_everywhere(
    write_store, train, rewrite, ask, fedrec, monkeypatch
):
    run = train(write_store("data"), out="run")
    follower = Follower(run.path, cache_bytes=2**20)
    before = ids(ask(follower, "/recommend?k=60"))
    rewrite("data/items.csv", changed)
    expected = [item for item in before if item not in ("i0", "i1")]
    assert fedrec_flwr.load("run").recommend(liked=[], k=60)["item"].tolist() == expected
    printed = fedrec("recommend", "run", "--user", "u1", "--where", "price>100").stdout
    assert printed.splitlines()[1].endswith("renamed") and printed.count("\n") == 2

    monkeypatch.setattr(list_maker, "read_known_users", None)  # the rows are not read again
    follower.refresh()
    assert ids(ask(follower, "/recommend?k=60")) == expected and follower.problem is None
    for path, body in (
        ("/recommend", {}),
        ("/recommend", {"user": "u0", "repeats": "mix", "k": 60}),
        ("/recommend", {"where": {"in_stock": "yes"}}),
        ("/recommend", {"candidates": ["i0", "i1", "i2"]}),
        ("/similar", {"item": "i3"}),
    ):
        titles = {row["item"]: row["title"] for row in ask(follower, path, body)["items"]}
        assert not titles.keys() & {"i0", "i1"} and titles.get("i2", "renamed") == "renamed"
    assert ids(ask(follower, "/recommend", {"where": {"in_stock": "no"}})) == ["i0"]
    assert len(ids(ask(follower, "/similar?item=i0&k=3"))) == 3
    assert ids(ask(follower, "/items?q=renamed")) == ["i2"] and not ids(
        ask(follower, "/items?q=i1")
    )


@pytest.mark.parametrize("listed", [True, False])
def test_rows_of_a_new_item_are_changed_data(write_store, train, rewrite, listed):
    run = train(write_store("data"))
    for name in ("interactions", "items")[: 1 + listed]:
        rewrite(f"data/{name}.csv", lambda rows: pd.concat([rows, rows[:1].assign(item="new")]))
    with pytest.raises(FedrecError, match="has changed since training"):
        fedrec_flwr.load(run.path).recommend("u1")


def test_a_site_s_stock_is_its_own(write_store, train, rewrite, ask):
    for seed, name in enumerate("abc"):
        write_store(f"sites/{name}", seed=seed)
    follower = Follower(train("sites", partition="sites", train_alone=False).path)
    rewrite("sites/a/items.csv", changed)
    follower.refresh()
    a, b = (set(ids(ask(follower, f"/recommend?site={name}&k=60"))) for name in "ab")
    assert b - a == {"i0", "i1"} and len(b) == 60
    assert ids(ask(follower, "/recommend", {"site": "a", "where": {"price": 999}})) == ["i2"]


def test_a_removed_item_stays_out_but_one_that_was_never_listed_stays_in(
    write_store, train, rewrite, ask
):
    rewrite(write_store("data") / "items.csv", lambda items: items.drop(columns="in_stock")[1:])
    follower = Follower(train("data", out="runs/first").path.parent)
    rewrite("data/items.csv", lambda items: items[1:])
    for run in ("first", "second"):
        if run == "second":
            train("data", out="runs/second")
        follower.refresh()
        reply = ask(follower, "/recommend?k=60")
        assert reply["run"] == run and "i0" in ids(reply) and "i1" not in ids(reply)


def test_an_items_file_of_other_ids_leaves_the_old_one_serving(write_store, train, rewrite, ask):
    follower = Follower(train(write_store("data")).path)
    rewrite("data/items.csv", lambda items: items.assign(item="x" + items["item"]))
    follower.refresh()
    assert follower.problem and len(ids(ask(follower, "/recommend"))) == 20


@pytest.mark.parametrize(
    ("name", "cells", "gone"),
    [
        ("In stock?", ["1", "0", ""], [1]),
        ("is_available", ["TRUE", "False", "y"], [1]),
        ("availability", ["in stock", "out_of_stock", "preorder"], [1]),
        ("Variant Inventory Qty", ["3", "0", "-1"], [1, 2]),
        ("stock", ["0", "0", "0"], []),
        ("stock", ["matte", "gloss", ""], []),
        ("discontinued", ["no", "yes", "1"], [1, 2]),
        ("status", ["active", "draft", "Sold out"], [1, 2]),
        ("status", ["Released", "0", "no"], []),
        ("organic", ["yes", "no", "0"], []),
    ],
)
def test_the_ways_to_say_that_an_item_cannot_be_had(name, cells, gone):
    masks = unavailable_by_column(pd.DataFrame({name: cells}))
    assert np.flatnonzero(masks.get(name, [])).tolist() == gone


@given(st.dictionaries(st.sampled_from([*SIGNS]), st.integers(0, 200).map(lambda n: n / 2)))
def test_a_range_keeps_just_the_items_in_it_and_their_order(store, bounds):
    price = pd.read_csv(store.path.parent / "data/items.csv", index_col="item")["price"]
    whole = store.recommend(liked="i3", k=60)["item"]
    kept = [i for i in whole if all(SIGNS[sign](price[i], bound) for sign, bound in bounds.items())]
    assert store.recommend(liked="i3", k=60, where={"price": bounds})["item"].tolist() == kept


def test_where_takes_any_value_of_the_file(write_store, train, rewrite):
    """The run keeps none of these columns."""
    more = {"shelf": [f"S{n}" for n in range(60)], "tags": [f"t{n}, t{n + 100}" for n in range(60)]}
    more["weight"] = [f"{n} kg" for n in range(60)]
    run = train(write_store("data"))
    rewrite("data/items.csv", lambda items: items.assign(**more))
    for where, expected in (
        ({"Shelf": ["s7", "S9"]}, {"i7", "i9"}),
        ({"tags": "t105"}, {"i5"}),
        ({"weight": {">": "57 kg"}, "kind": "tent"}, {"i58", "i59"}),
        ({"price": "2"}, {"i0"}),
        ({"price": 2.01}, set()),
    ):
        assert set(run.recommend(liked=[], where=where)["item"]) == expected


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("kind=sofa", "Unknown value 'sofa' of 'kind'. Choose from: kettle, lamp"),
        ("kind<3", "holds no numbers"),
        ("price<cheap", "needs a number"),
        ("price=<20", "range such as price<20"),
        ("price", "write NAME=VALUE"),
    ],
)
def test_a_bad_filter_is_named(store, fedrec, where, message):
    ended = fedrec("recommend", store.path, "--user", "u1", "--where", where)
    assert ended.exit_code == 1 and message in ended.stderr and not ended.stdout


def test_a_run_that_is_handed_over_has_only_its_bins(store):
    run = fedrec_flwr.load(shutil.copytree(store.path, "alone"))
    edge = run._list_maker.public.catalogue.attributes[-1].edges[3]
    ask = {"liked": [], "k": 60, "where": {"price": {"<": edge}}}
    assert run.recommend(**ask).equals(store.recommend(**ask))
    with pytest.raises(FedrecError, match="kept only bins"):
        run.recommend(liked=[], where={"price": {"<": edge + 0.1}})


def test_frames_stand_in_for_the_items_file(store, train):
    rows, items = (
        pd.read_csv(store.path.parent / f"data/{n}.csv") for n in ("interactions", "items")
    )
    run = train(rows, items=items)
    assert run.recommend(liked=[], where={"price": {"<": 3}})["item"].tolist() == ["i0"]
    run = fedrec_flwr.load(run.path, rows, items=changed(items.astype(str)))
    for stock, expected in (("yes", ["new"]), ("no", [])):
        run.add_items(pd.DataFrame({"item": ["new"], "In stock": [stock]}))
        assert run.recommend("u1", candidates=["i0", "new"])["item"].tolist() == expected


@pytest.mark.parametrize("item", ["i14", "new"])
@pytest.mark.parametrize("buyers", ["u", "stranger "])
def test_fresh_sales_lift_an_item_once_three_users_have_bought(store, rewrite, item, buyers):
    def ranks(users, times=1):
        shutil.copytree(store.path.parent / "data", "data", dirs_exist_ok=True)
        rewrite("data/items.csv", lambda items: pd.concat([items, items[:1].assign(item="new")]))
        sales = {"user": [f"{buyers}{4 * n}" for n in range(1, users + 1)] * times}
        sales = pd.DataFrame(sales).assign(item=item, date="2024-07-02")
        rewrite("data/interactions.csv", lambda rows: pd.concat([rows, sales]))
        lists = fedrec_flwr.load(store.path, "data").recommend(liked=[], k=61)
        return lists.set_index("item")["rank"]

    before = ranks(0)
    assert ranks(2, times=20).equals(before)
    assert ranks(40)[item] <= 2 < ranks(3)[item] < before[item]


@pytest.mark.parametrize("partition", ["random", "sites"])
def test_a_run_s_own_test_rows_are_not_fresh(write_store, train, rewrite, ask, partition):
    folders = ["data/a", "data/b", "data/c"] if partition == "sites" else ["data"]
    for seed, folder in enumerate(folders):
        write_store(folder, seed=seed)
    run = train("data", split="calendar", partition=partition, train_alone=False)
    follower = Follower(run.path, site="a" if partition == "sites" else None)
    before = ids(ask(follower, "/recommend?k=60"))
    assert before == run.recommend(liked=[], k=60)["item"].tolist()
    sales = pd.DataFrame({"user": range(100), "item": before[-1], "date": "2024-07-02"})
    rewrite(f"{folders[0]}/interactions.csv", lambda rows: pd.concat([rows, sales]))
    follower.refresh()
    assert before[-1] in ids(ask(follower, "/recommend?k=10"))
