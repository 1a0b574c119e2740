"""The variants of a product take one place."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec_flwr import FedrecError
from fedrec_flwr.data.products import group_column, product_numbers
from fedrec_flwr.runs.variants import Variants


def product_of(item):
    return int(item[1:]) // 3


@pytest.fixture
def data(write_store, rewrite):
    folder = write_store("data")
    rewrite("data/items.csv", lambda items: items.assign(parent_id=items["item"].map(product_of)))
    return folder


def test_a_list_has_the_best_variant_of_each_product_that_the_user_lacks(data, train, rewrite):
    rewrite("data/items.csv", lambda items: items.assign(in_stock=["no"] + ["yes"] * 59))
    run, plain = train(data), train(data, group_column="none")
    had = pd.read_csv("data/interactions.csv").groupby("user")["item"].agg(set)
    for repeats in ("never", "mix"):
        whole = plain.recommend(k=60, repeats=repeats).groupby("user")["item"].agg(list)
        for user, found in run.recommend(k=8, repeats=repeats).groupby("user")["item"]:
            own, best = set(map(product_of, had[user])), {}
            for item in whole[user]:
                if item in had[user] or product_of(item) not in own:
                    best.setdefault(product_of(item), item)
            assert found.tolist() == list(best.values())[:8]
    for found in (
        run.similar("i4", 8)["similar"],
        run.recommend(liked="i4", k=8)["item"],
        run.recommend("u1", liked="i4", k=8)["item"],
    ):
        assert len(products := set(map(product_of, found))) == 8 and 1 not in products
    assert set(run.recommend(liked=[], where={"parent_id": 1})["item"]) == {"i3", "i4", "i5"}


def test_the_column_can_be_named_and_a_wrong_name_stops_training(data, train, fedrec):
    assert len(train(data, group_column="Kind").recommend(liked=[])) == 4
    with pytest.raises(FedrecError, match=r"group-column='style'.*parent_id"):
        train(data, group_column="style")
    assert "'parent_id': variants of 20 products" in fedrec("inspect", data).stdout


def test_parents_may_be_rows_and_a_category_is_no_product():
    items = pd.DataFrame({"Parent": ["0", "1", "1", "0", ""]}, ["1", "2", "3", "4", "5"])
    assert product_numbers(items, group_column(items, None)).tolist() == [0, 0, 0, 1, 2]
    wide = pd.DataFrame({"parent_id": ["a", "b"] * 50, "group": [*map(str, range(100))]})
    assert group_column(wide, None) is None


@given(st.integers(0, 2**32), st.integers(1, 120), st.integers(1, 30), st.integers(1, 12))
def test_the_best_of_each_product_are_those_of_a_plain_walk(seed, items, products, k):
    generator, k = np.random.default_rng(seed), min(k, items)
    product = generator.integers(products, size=items) ** 2 // products
    scores = np.array([generator.permutation(items) for _ in range(3)], np.float32)
    scores[generator.random(scores.shape) < 0.3] = -np.inf
    for line, found, values in zip(scores, *Variants(product).top_k(scores, k), strict=True):
        best = {}
        for item in sorted(np.flatnonzero(line > -np.inf), key=lambda item: -line[item]):
            best.setdefault(product[item], item)
        assert found[values > -np.inf].tolist() == list(best.values())[:k]
