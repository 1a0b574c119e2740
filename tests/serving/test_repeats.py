"""`never`, `only` and `mix`, from one run."""

import numpy as np
import pandas as pd
import pytest

from fedrec_flwr import FedrecError


def pairs(lists):
    return set(zip(lists["user"], lists["item"], strict=True))


@pytest.mark.parametrize("settings", [{}, {"repeats": True}, {"model": "popularity"}])
def test_each_kind_holds_just_its_items_and_marks_the_repeats(store, train, settings):
    data = store.path.parent / "data"
    run, had = train(data, **settings), pairs(pd.read_csv(data / "interactions.csv"))
    never, only, mix = (run.recommend(k=60, repeats=kind) for kind in ("never", "only", "mix"))
    assert pairs(only) == had == pairs(mix[mix["repeat"]]) and only["repeat"].all()
    assert pairs(never) == pairs(mix) - had and len(mix) == 200 * 60 and "repeat" not in never
    assert only["item"].tolist() == mix["item"][mix["repeat"]].tolist()
    assert run.recommend(k=60).equals(mix if settings.get("repeats") else never)


def test_what_a_user_buys_most_often_comes_first_and_is_its_own_reason(store):
    rows = pd.read_csv(store.path.parent / "data/interactions.csv")
    counts = rows.groupby(["user", "item"]).size()
    favourites = counts[counts >= 4].reset_index()
    lists = store.recommend(favourites["user"], 1, repeats="mix", reasons=1)
    assert len(lists) > 5 and np.mean(lists["item"] == favourites["item"]) > 0.8
    assert np.mean(lists["because"].str[0] == lists["item"]) > 0.9


def test_neither_a_view_nor_a_return_nor_the_basket_is_a_repeat(store, train):
    rows = pd.read_csv(store.path.parent / "data/interactions.csv").assign(event="purchase")
    own = [
        ("i1", "purchase"),
        ("i2", "purchase"),
        ("i3", "view"),
        ("i4", "purchase"),
        ("i4", "refund"),
    ]
    own = pd.DataFrame(own, columns=["item", "event"]).assign(user="she")
    run = train(pd.concat([rows, own.assign(date=[f"2024-03-0{n}" for n in range(1, 6)])]))
    assert set(run.recommend("she", repeats="only")["item"]) == {"i1", "i2"}
    assert run.recommend("she", repeats="only", liked="i2")["item"].tolist() == ["i1"]
    mix = run.recommend("she", 60, repeats="mix").set_index("item")["repeat"]
    assert not mix["i3"] and "i4" not in mix


def test_repeats_are_printed_and_a_wrong_kind_is_refused(store, fedrec):
    printed = fedrec("recommend", store.path, "--user", "u1", "--repeats", "mix", "--format", "csv")
    header, *lines = printed.stdout.splitlines()
    assert header.endswith(",repeat") and {x.split(",")[-1] for x in lines} == {"true", "false"}
    with pytest.raises(FedrecError, match="'never', 'only' or 'mix'"):
        store.recommend("u1", repeats="often")
