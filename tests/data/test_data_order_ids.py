"""The column of orders, guests' rows, and files of baskets."""

import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.reading.baskets import read_baskets
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.data.reading.writing import write_dataset
from fedrec_flwr.errors import FedrecError

SALES = pd.DataFrame(
    {
        "customer": ["ann", "ann", "ann", "bo", "bo", None, None, None, None],
        "sku": ["mug", "cap", "mug", "pen", "cap", "mug", "pen", "cap", "pen"],
        "order_id": [1, 1, 2, 3, 3, 4, 4, 5, None],
    }
)
ORDERS = [("", "cap"), ("", "mug pen"), ("ann", "cap mug"), ("ann", "mug"), ("bo", "cap pen")]


def orders(dataset):
    """Each one's user and items."""
    found, ids = defaultdict(list), dataset.public.catalogue.ids
    for rows, users in ((dataset.interactions, dataset.user_ids), (dataset.guests, [""])):
        for at in np.flatnonzero(rows.order) if rows and rows.order is not None else ():
            found[users[rows.user[at]], rows.order[at]].append(ids[rows.item[at]])
    return sorted((user, " ".join(sorted(items))) for (user, _), items in found.items())


def stored(rows, form):
    if form == "sqlite":
        with closing(sqlite3.connect("shop.sqlite")) as database:
            rows.to_sql("sales", database, index=False)
    elif form != "frame":
        getattr(rows, f"to_{form}")(f"shop.{form}", index=False)
    return rows if form == "frame" else f"shop.{form}"


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "sqlite"])
def test_every_form_gives_the_same_orders_and_guests(form):
    dataset = load_dataset(stored(SALES, form))
    assert orders(dataset) == ORDERS and dataset.user_ids.tolist() == ["ann", "bo"]
    assert "Guests: 3 more rows" in describe(dataset) and "1 with no user" in describe(dataset)
    # A later export may have no gap, and so write its numbers without a point.
    whole = load_dataset(SALES[:-1].astype({"order_id": int}))
    assert dataset.fingerprint == whole.fingerprint


@pytest.mark.parametrize("name", ["order", "Order ID", "InvoiceNo", "receipt_number", "basket"])
def test_the_column_is_found_by_its_name(name):
    assert orders(load_dataset(SALES.rename(columns={"order_id": name}))) == ORDERS


def test_the_option_names_the_column_or_does_without():
    rows = SALES.rename(columns={"order_id": "Beleg"})
    assert orders(load_dataset(rows, ReadOptions(order_column="Beleg"))) == ORDERS
    without = load_dataset(SALES, ReadOptions(order_column="none"))
    assert without.fingerprint == load_dataset(SALES.drop(columns="order_id")).fingerprint
    assert without.guests is None and not orders(without)
    with pytest.raises(FedrecError, match="Belge"):
        load_dataset(rows, ReadOptions(order_column="Belge"))


def test_numbers_that_users_share_are_positions_or_each_user_s_own():
    rows = pd.DataFrame({"user": [*"aaabbb"], "item": [*"xyzxyz"], "order": [1, 1, 2, 1, 2, 2]})
    assert not orders(load_dataset(rows))
    dataset = load_dataset(rows.rename(columns={"order": "order_number"}))
    assert orders(dataset) == [("a", "x y"), ("a", "z"), ("b", "x"), ("b", "y z")]
    assert len(set(dataset.interactions.order)) == 4


def test_shopify_names_its_orders():
    Path("orders_export.csv").write_text(
        "Name,Email,Created at,Lineitem quantity,Lineitem name,Lineitem sku\n"
        "#1,ann@x.test,2024-01-02,1,Mug,mug\n#1,,,1,Cap,cap\n"
        "#2,,2024-01-03,1,Cap,cap\n#2,,,1,Mug,mug\n"
    )
    assert orders(load_dataset("orders_export.csv")) == [("", "cap mug"), ("ann@x.test", "cap mug")]


def test_a_guest_brings_no_item_into_the_catalogue():
    rare = pd.DataFrame({"customer": [None], "sku": "secret", "order_id": 4})
    dataset = load_dataset(pd.concat([SALES, rare]))
    assert "secret" not in dataset.public.catalogue.ids and orders(dataset) == ORDERS


def test_under_a_budget_no_order_is_read():
    items = pd.DataFrame({"item": ["mug", "cap", "pen"]})
    dataset = load_dataset(
        SALES, public=load_dataset(SALES, items=items).public, declared_only=True
    )
    assert dataset.guests is None and not orders(dataset)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item,order_id\na,x,5.36E+11\nb,y,7\n", "line 2.*lost digits"),
        ("user,item,order_hash\na,x,7\n", "line 2.*no hash"),
        ("user,item,order_id\n,x,1\n,y,1\n", "no row has an id in column 'user'"),
    ],
)
def test_bad_orders_are_named(text, cause):
    Path("sales.csv").write_text(text)
    with pytest.raises(FedrecError, match=cause):
        load_dataset("sales.csv")


@given(st.integers(0, 2**20))
def test_orders_outlast_shuffling_and_a_written_folder(tmp_path_factory, seed):
    luck, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("written") / "data"
    order = np.append(1, luck.integers(12, size=40))
    user = np.where(order % 4 == 0, "", np.char.add("u", (order % 5).astype(str)))
    rows = pd.DataFrame({"user": user, "item": luck.integers(4, size=41), "order_id": order})
    rows["timestamp"] = 1_700_000_000 + 86_400 * (order // 2)
    write_dataset(dataset := load_dataset(rows), folder)
    assert load_dataset(rows.sample(frac=1, random_state=seed)).fingerprint == dataset.fingerprint
    assert load_dataset(folder).fingerprint == dataset.fingerprint


@pytest.mark.parametrize(
    "text",
    [
        "basket,item\nb,mug\nNA,007\nb,cap\n",
        "SKU;Cart ID;qty\nmug;b;1\n007;NA;2\ncap;b;1\n",
        "user,order_id,item\nann,b,mug\nbo,NA,007\nann,b,cap\n",
        'basket,item\nb,"[mug, cap]"\nNA,[007]\n',
    ],
)
def test_baskets_keep_their_ids_and_their_order(text):
    Path("baskets.csv").write_text(text)
    assert [*read_baskets("baskets.csv").items()] == [("b", ["mug", "cap"]), ("NA", ["007"])]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("user,item\nann,mug\n", "needs the columns basket and item"),
        ("basket,item\nb,mug\n,cap\n", "line 3.*no basket id"),
        ("basket,item\n", "no rows"),
    ],
)
def test_a_bad_file_of_baskets_is_named(text, cause):
    Path("baskets.csv").write_text(text)
    with pytest.raises(FedrecError, match=cause):
        read_baskets("baskets.csv")
