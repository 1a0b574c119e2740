"""What a row says: likes and dislikes, quantities, returns, events, order and titles."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr.config.read_options import ReadOptions, format_1_reading
from fedrec_flwr.data.description import describe_likes
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.reading.catalogue import extend_catalogue
from fedrec_flwr.data.reading.loading import load_dataset, load_public, read_items
from fedrec_flwr.data.reading.writing import write_dataset, write_sites
from fedrec_flwr.errors import FedrecError


def frame(**columns):
    """One user, and another item on each row."""
    count = len(next(iter(columns.values())))
    return pd.DataFrame({"user": "u", "item": [f"i{n:03}" for n in range(count)], **columns})


def liked(dataset):
    least = -np.inf if dataset.min_rating is None else dataset.min_rating
    return (~(dataset.interactions.rating < least)).tolist()


def strengths(dataset):
    rows = dataset.interactions.merged()
    return dict(zip(dataset.public.catalogue.ids[rows.item], rows.strength.tolist(), strict=True))


@pytest.mark.parametrize(
    ("likes", "dislikes"),
    [
        ([3, 4, 5], [1, 2]),
        ([3, 3.5, 5], [0.5, 2.5]),
        ([2.5, 4], [0.5, 2]),
        ([6, 10], [1, 5]),
        ([6, 10, 0, -1], [1, 5]),
        ([3, 5, -1], [1, 2]),
        ([5], [0, 2]),
        ([4, 5], []),
        ([8, 9, 10], []),
        ([1, 1], []),
        ([1, 17, 230], []),
        ([0.1, 0.9], []),
        ([1], [0]),
        ([1], [-1]),
        ([0.5, 10], [-10, -0.5]),
        (["yes", "TRUE"], ["no", "False"]),
        (["thumbs_up", "👍"], ["down", "👎"]),
    ],
)
def test_what_is_liked_follows_the_scale(likes, dislikes, tmp_path):
    dataset = load_dataset(frame(rating=likes + dislikes))
    assert liked(dataset) == [True] * len(likes) + [False] * len(dislikes)
    assert (dataset.min_rating is None) == (not dislikes)
    write_dataset(dataset, tmp_path)
    copy = load_dataset(tmp_path)
    assert (copy.fingerprint, copy.min_rating) == (dataset.fingerprint, dataset.min_rating)


def test_zero_beside_ten_stars_is_no_rating_unless_the_user_says_so():
    ratings = frame(rating=[0, 2, 10])
    assert np.isnan(load_dataset(ratings).interactions.rating).tolist() == [True, False, False]
    assert liked(load_dataset(ratings, ReadOptions(missing_ratings="none"))) == [False, False, True]
    stars = load_dataset(frame(rating=[0, 2, 5]), ReadOptions(missing_ratings="0"))
    assert liked(stars) == [True, False, True]


def test_a_site_uses_the_public_scale_and_not_its_own(tmp_path):
    rows = pd.DataFrame({"user": list("aabb"), "item": list("xyxy"), "rating": [1, 10, 2, 4]})
    write_sites(load_dataset(rows), np.arange(2), tmp_path)
    site = load_dataset(tmp_path / "site-1", public=load_public(tmp_path / "public"))
    assert liked(site) == [False, False]


@pytest.mark.parametrize("ratings", [[4, 5], [0, 10], [1, 1], [None, None]])
def test_under_a_budget_the_rows_do_not_set_the_scale(ratings):
    rows = frame(rating=ratings, description=["a", "b"])
    dataset = load_dataset(rows, items=rows[["item"]], declared_only=True)
    assert dataset.min_rating == 3
    assert dataset.public.catalogue.titles is None


def test_under_a_budget_a_column_called_liked_is_yes_or_no(tmp_path):
    rows = frame(liked=[1, 0])
    dataset = load_dataset(rows, items=rows[["item"]], declared_only=True)
    write_dataset(dataset, tmp_path)
    assert liked(dataset) == liked(load_dataset(tmp_path, declared_only=True)) == [True, False]


def test_the_line_on_likes():
    stars = load_dataset(frame(rating=[1, 3, 5], quantity=[1, -1, 1]))
    assert describe_likes(stars, 3) == (
        "Liked: everything but a rating below 3 and a purchase that was returned, "
        "which leaves 1 of 3 pairs."
    )
    assert "whatever its rating" in describe_likes(load_dataset(frame(rating=[1, 5])), None)


def test_quantities_add_up_and_returns_take_away(load):
    dataset = load("user,item,qty\nu,a,2\nu,a,3\nu,b,1\nu,b,-1\nu,c,\nu,d,0\n")
    assert strengths(dataset) == {"a": 5, "b": 0, "c": 1}
    assert dataset.interactions.rating is dataset.min_rating is None
    assert [kind.lines.tolist() for kind in dataset.report.set_aside] == [[7]]


@pytest.mark.parametrize("cell", ["-2", "(2)", "2-", "\N{MINUS SIGN}2"])
def test_spellings_of_a_negative_quantity(cell):
    assert list(strengths(load_dataset(frame(quantity=["3", cell]))).values()) == [3, -2]


def test_a_count_is_a_rating_only_on_request():
    plays = frame(plays=[1, 40])
    assert load_dataset(plays).interactions.rating is None
    rows = load_dataset(plays, ReadOptions(rating_column="plays")).interactions
    assert (rows.rating.tolist(), rows.strength) == ([1, 40], None)


@pytest.mark.parametrize(
    ("numbers", "are_counts"),
    [([1, 7, 4000], True), ([1] * 90 + [2] * 20 + [3] * 5, True), ([1] * 90 + [5] * 40, False)],
)
def test_numbers_without_a_name(numbers, are_counts, load):
    rows = load("".join(f"7,{at},{n}\n" for at, n in enumerate(numbers))).interactions
    assert (rows.rating is None, rows.strength is not None) == (are_counts, are_counts)


@pytest.mark.parametrize(
    ("column", "cells", "expected"),
    [
        ("returned", ["no", "", "Yes"], 0),
        ("is_return", [0, 0, 1], -1),
        ("Order Status", ["paid", "shipped", "Refunded"], 0),
    ],
)
def test_returns_by_flag(column, cells, expected):
    assert list(strengths(load_dataset(frame(**{column: cells}))).values()) == [1, 1, expected]


def test_words_are_no_quantity():
    assert load_dataset(frame(units=["kg", "box"])).interactions.strength is None


def test_a_library_gets_its_books_back():
    assert load_dataset(frame(returned=[True, True, False])).interactions.strength is None


EXPORTS = {
    "RetailRocket": (
        "timestamp,visitorid,event,itemid\n",
        "1700000000000,1,{},{}\n",
        "view addtocart transaction",
    ),
    "Taobao": ("", "1,{1},4242,{0},1700000000\n", "pv cart buy"),
    "REES46": (
        "event_time,event_type,product_id,category_id,price,user_id,user_session\n",
        "2019-10-01 00:00:00 UTC,{},{},7,9.5,1,s\n",
        "view cart purchase",
    ),
    "GA4": (
        "event_date,event_timestamp,event_name,user_pseudo_id,item_id,quantity\n",
        "20231114,1700000000000000,{},1.5,{},\n",
        "view_item add_to_cart purchase",
    ),
}


@pytest.mark.parametrize("export", EXPORTS)
def test_events(export, load):
    header, line, names = EXPORTS[export]
    content = header + "".join(line.format(name, at) for at, name in enumerate(names.split()))
    rows = load(content).interactions
    assert (rows.strength.tolist(), rows.owned.tolist()) == ([1, 3, 8], [False, False, True])
    assert rows.dated and rows.rating is None
    weighted = load(content, event_weights="view=0, purchase=20")
    assert strengths(weighted) == {"1": 3, "2": 20}


def test_a_refund_undoes_a_purchase_however_often_the_item_was_viewed(load):
    content = "user,item,action\nu,a,view\nu,a,buy\nu,a,refund\nu,b,view\nu,b,view\n"
    assert strengths(load(content, event_weights="buy=30")) == {"a": 0, "b": 2}


def test_an_unknown_event_needs_a_weight(load):
    content = "user,item,behavior_type\nu,a,1\nu,b,4\n"
    with pytest.raises(FedrecError, match=r"line 2.*no weight.*1, 4.*event-weights"):
        load(content)
    assert load(content, event_weights="1=1, 4=8").interactions.owned.tolist() == [False, True]
    with pytest.raises(FedrecError, match="'4' is not an event and its weight"):
        load(content, event_weights="1=1, 4")


def test_the_order_of_the_file_as_time(load, rows_of):
    dataset = load("1 9 3 5\n2 4 3\n", layout="lists", time_column="order")
    in_order = sorted(rows_of(dataset), key=lambda row: row[3])
    assert [item for _, item, *_ in in_order] == list("93543")
    assert not dataset.interactions.dated


def test_titles_from_the_rows(load):
    rows = ["1,a,Mug", "2,a,Mug", "3,a,damaged", *[",a,lost"] * 3, "1,b,?", "2,b,Cup", "1,c,"]
    content = "user,item,Description\n" + "\n".join(rows) + "\n"
    assert load(content).public.catalogue.titles.tolist() == ["Mug", "Cup", ""]
    assert load(content, title_column="none").public.catalogue.titles is None


def test_the_titles_of_reviews_stay_private(load):
    content = "user,item,title\n1,a,Great\n2,a,My son Tom loves it\n3,a,Broke\n"
    assert load(content).public.catalogue.titles is None


def test_descriptions(tmp_path):
    items = frame(description=["red mug", "=blue cup"]).drop(columns="user")
    alone = load_dataset(frame(rating=[1, 2]), items=items).public
    assert alone.catalogue.titles.tolist() == ["red mug", "=blue cup"]
    assert b"descriptions" not in alone.content()
    both = load_dataset(frame(rating=[1, 2]), items=items.assign(title=["Mug", "Cup"]))
    write_dataset(both, tmp_path)
    catalogue = Public.from_bytes(load_public(tmp_path).to_bytes()).catalogue
    new = read_items(pd.DataFrame({"item": ["n"], "name": ["Pot"], "Description": ["tea pot"]}))
    grown = extend_catalogue(catalogue, new)
    assert grown.titles.tolist() == ["Mug", "Cup", "Pot"]
    assert grown.descriptions.tolist() == ["red mug", "=blue cup", "tea pot"]


@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.sampled_from("ab"),
            st.sampled_from("xy"),
            st.sampled_from(["view", "purchase", "refund"]),
            st.sampled_from([1, 2.5]),
        ),
        min_size=1,
    )
)
def test_events_survive_any_order_and_writing(tmp_path_factory, rows):
    table = pd.DataFrame(rows, columns=["user", "item", "event", "quantity"])
    dataset, folder = load_dataset(table), tmp_path_factory.mktemp("events")
    write_dataset(dataset, folder)
    assert len(dataset.interactions) == len(rows)
    assert load_dataset(folder).fingerprint == dataset.fingerprint
    assert load_dataset(table[::-1]).fingerprint == dataset.fingerprint


def test_data_is_read_as_the_first_release_read_it(write):
    path = write(
        "user,item,quantity,event,description,returned\n"
        "NA,a,0,view,Mug,no\nb,a,10,odd,Mug,yes\nb,a,2,view,Mug,no\n"
    )
    dataset = load_dataset(path, ReadOptions(**format_1_reading({})))
    merged = replace(dataset, interactions=dataset.interactions.merged())
    assert merged.fingerprint == "c96c63bd302b5aab9e4c7d0bf37df6a2280ae5cbda3b6437a2f4d2a2eb99942b"
