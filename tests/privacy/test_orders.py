"""Pairs within orders: against a ledger of single entries, and a guest who orders often."""

from collections import defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr.config import parse
from fedrec_flwr.experiments.audit.recording import Listener
from fedrec_flwr.models.graph.staircase import Staircase
from fedrec_flwr.privacy.log import noise
from fedrec_flwr.simulation.launch import launch

COLUMNS = ["user", "order_id", "item"]


def overheard(rows, out="run", **settings):
    """The catalogue's ids, and what the server decodes from the masked sums."""
    heard, config = Listener(), {"out": out, "rounds": 0, "clients": 3, "split": "none"}
    run, _ = launch(parse(config, settings), tables={"interactions": rows}, client_app=heard)
    return run.read_public().catalogue.ids, heard


def together(ids, heard):
    """Pairs of ids with their sums, over the batches of a run."""
    ids, sums = ids[heard.requests["pairs"].question.arrays["items"]], defaultdict(int)
    for name, (keys, values) in heard.opened.items():
        if name.endswith("/together"):
            for high, low, value in zip(*Staircase(len(ids)).items_of(keys), *values, strict=True):
                sums[frozenset(ids[[high, low]])] += value
    return sums


@settings(max_examples=2)
@given(st.integers(0, 2**20))
def test_a_series_opens_each_order_s_pairs_once_and_by_users(tmp_path_factory, seed):
    luck, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("series")
    rows, left = {(f"u{user}", "", f"i{item}") for user in range(20) for item in range(14)}, set()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(noise, "noised", lambda entries, *_: entries)
        for week in range(4):
            for order in range(60 * week, 60 * week + 60):
                user = f"u{luck.integers(4 if order % 2 else 40)}" if order % 3 else ""
                items = luck.choice(14, luck.integers(1, 5 if user else 3), replace=False)
                rows |= {(user, f"o{order}", f"i{item}") for item in items}
            # An order gets a late line, and a user is erased.
            rows |= {(*min(row for row in rows if row[0] and row[1])[:2], f"i{week}")}
            rows = {row for row in rows if row[0] != f"u{20 + week}"}
            orders, waiting = defaultdict(list), defaultdict(set)
            for user, order, item in rows:
                orders[user, order] += [item] if order else []
            for (user, order), items in orders.items():
                for pair in map(frozenset, combinations(items, 2)):
                    waiting[pair] |= {(user, order, pair)} - left
            expected = {}
            for pair, entries in waiting.items():
                if (
                    users := len({user for user, _, _ in entries})
                ) >= 3:  # all guests are the user ""
                    expected[pair] = 16 * users
                    left |= entries
            earlier = folder / str(week - 1) if week else "none"
            frame = pd.DataFrame(sorted(rows), columns=COLUMNS)
            opened = together(*overheard(frame, folder / str(week), continue_from=earlier))
            assert opened == expected and opened


def shop(guest_orders):
    """60 users order from 30 items, but nobody has two of the first five in one order."""
    luck = np.random.default_rng(0)
    rows = [
        (f"u{order % 60}", f"o{order}", f"i{item}")
        for order in range(300)
        for item in (order % 7, *luck.choice(np.arange(7, 30), 2, replace=False))
    ]
    rows += [("", f"g{n}", item) for n, items in enumerate(guest_orders) for item in items]
    return pd.DataFrame(rows, columns=COLUMNS)


@pytest.mark.parametrize("protected", [True, False])
def test_a_guest_s_usual_items_cannot_be_read_from_the_masked_sums(monkeypatch, protected):
    """The guest orders five items twelve times, each time with another one."""
    if not protected:
        monkeypatch.setattr("client_app.batches.as_one_user", lambda entries, _: entries)
    usual = {f"i{item}" for item in range(5)}
    opened = together(*overheard(shop([*usual, f"i{10 + n}"] for n in range(12))))
    heaviest = sorted(opened, key=opened.get)[-10:]
    assert (set().union(*heaviest) == usual) != protected
    assert any(pair <= usual for pair in opened) != protected


def test_guests_add_to_an_item_s_count_but_cannot_open_it():
    rows = shop([["i3"]] * 50 + [["one"]] * 50 + [["two"]] * 50)
    few = [("u1", "a", "one"), ("u1", "b", "two"), ("u2", "c", "two")]
    rows = pd.concat([rows, pd.DataFrame(few, columns=COLUMNS)])
    ids, heard = overheard(rows, model="popularity")
    counts = dict(zip(ids, heard.opened["0/counts"].spread(len(ids))[0], strict=True))
    users = rows[rows["user"] != ""].groupby("item")["user"].nunique()
    assert [counts[item] for item in ("i3", "one", "two")] == [users["i3"] + 50, 0, 52]


def test_a_frequent_guest_weighs_one_user_in_a_common_pair():
    without = together(*overheard(shop([]), "without"))
    pair = max(without, key=without.get)
    opened = together(*overheard(shop([pair] * 30), continue_from="none"))
    assert opened == without | {pair: without[pair] + 16}


def test_a_standing_order_counts_once():
    once, often = (
        overheard(shop([["i0", "i7", "i8"]] * n), str(n), continue_from="none")[1] for n in (1, 30)
    )
    assert once.opened["0/counts"].values.sum() == often.opened["0/counts"].values.sum()


def test_a_very_large_order_gives_no_pair_and_a_guest_s_no_count():
    rows, items = shop([]), [f"i{n}" for n in range(129)]
    large = pd.DataFrame([(u, f"{u} large", i) for u in ("", "u1", "u2", "u3") for i in items])
    large.columns = COLUMNS
    ids, heard = overheard(pd.concat([rows, large]), "large", model="popularity")
    assert heard.opened["0/counts"].spread(len(ids))[0][list(ids).index("i128")] == 3
    opened = together(*overheard(pd.concat([rows, large]), continue_from="none"))
    assert opened and frozenset(["i0", "i1"]) not in opened


def test_a_returned_item_is_in_no_pair():
    rows = shop([]).assign(quantity=1)
    returns = rows[rows["item"] == "i9"][1:].assign(quantity=-1, order_id="back")
    kept = together(*overheard(rows, "kept"))
    opened = together(*overheard(pd.concat([rows, returns]), continue_from="none"))
    assert opened == {pair: value for pair, value in kept.items() if "i9" not in pair} != kept


def test_guests_orders_from_the_test_s_dates_wait_for_the_last_batch():
    rows = shop([["i7", "i8"]] * 40)
    number = rows["order_id"].str[1:].astype(int)
    rows["timestamp"] = 1_704_067_200 + 86_400 * np.where(rows["user"] == "", 95, number // 3)
    settings = {"split": "calendar", "split_date": "2024-03-31", "continue_from": "none"}
    both, users = (
        overheard(own, name, **settings)[1].opened
        for name, own in (("both", rows), ("users", rows[rows["user"] != ""]))
    )
    sums = {name: [run[name].values.sum() for run in (both, users)] for name in both}
    changed = {name for name, (one, other) in sums.items() if one != other}
    assert "2/counts" in changed and all(name.startswith("2/") for name in changed)
