"""Dates, trends, repeats, dislikes, events, titles and order, each on a small generated shop."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.data.partitioned import decided, split_dataset
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.data.reading.writing import interactions_frame
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.graph.description import Description
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import describe_run

DAY, START = 86_400, 1_704_067_200  # 2024-01-01
DEMO = generate()


def train(rows, columns, **values):
    frame = pd.DataFrame(rows, columns=columns.split())
    return fedrec_flwr.train(frame, progress=False, **{"rounds": 0, "clients": 3} | values)


def tastes(users=150, each=8, groups=3, size=20):
    """Each user with some items of their own group, whose numbers equal theirs modulo `groups`."""
    generator = np.random.default_rng(0)
    for user in range(users):
        yield user, (user % groups + groups * generator.choice(size, each, replace=False)).tolist()


@settings(max_examples=15)
@given(st.integers(0, 2**30), st.booleans())
def test_a_calendar_split_is_a_cut_through_all_rows(seed, repeats):
    generator = np.random.default_rng(seed)
    columns = {"user": generator.integers(0, 30, 300), "item": generator.integers(0, 12, 300)}
    frame = (
        pd.DataFrame(columns)
        .astype(str)
        .assign(timestamp=START + generator.integers(0, 40 * DAY, 300))
    )
    data, cut = load_dataset(frame), START + 30 * DAY
    rows = split_dataset(data, parse({"split-date": "2024-01-31", "repeats": repeats}))
    known, hidden = (
        dict(
            zip(
                zip(data.user_ids[part.user], data.public.catalogue.ids[part.item], strict=True),
                part.count,
                strict=True,
            )
        )
        for part in (rows.known, rows.hidden)
    )
    before, after = frame[frame.timestamp < cut], frame[frame.timestamp >= cut]
    assert known == before.groupby(["user", "item"]).size().to_dict()
    later = {(u, i) for u, i in zip(after.user, after.item, strict=True) if u in set(before.user)}
    assert set(hidden) == (later if repeats else later - set(known))


def test_auto_cuts_off_a_tenth_where_enough_users_return():
    config = decided(parse(), DEMO)
    held = DEMO.interactions.time >= pd.Timestamp(config.split_date).timestamp()
    assert (config.split, config.goal) == ("calendar", "calendar")
    assert held.mean() == pytest.approx(0.1, abs=0.01)
    assert decided(parse(), generate(150, 120, 3000)).split == "temporal"
    assert decided(parse({"split": "none"}), DEMO).goal == "calendar"
    assert decided(parse({"epsilon": 3}), DEMO).split == "temporal"
    assert decided(parse({"epsilon": 3, "split-date": "2022-01-01"}), DEMO).split == "calendar"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"split": "calendar", "epsilon": 3}, "needs a split-date"),
        ({"split_date": "31.03.2022"}, "write it as 2024-03-31"),
        ({"split_date": "1990-01-01"}, "no row is earlier"),
        ({"split_date": "2022-01-01", "split": "random"}, "belongs to split=calendar"),
        ({"goal": "calendar", "split": "random"}, "ignores time"),
        ({"split": "calendar", "time_column": "order"}, "needs real dates"),
    ],
)
def test_a_date_that_cannot_work_is_refused(small_data, values, message):
    with pytest.raises(FedrecError, match=message):
        fedrec_flwr.train(small_data, progress=False, **values)


def test_later_rows_do_not_reach_the_model_and_baselines_are_right(tested_model):
    frame = interactions_frame(DEMO, DEMO.interactions)
    cut = pd.Timestamp("2022-03-01").timestamp()
    late = frame.timestamp >= cut
    items = pd.DataFrame({"item": DEMO.public.catalogue.ids})
    values = {
        "continue_from": "none",
        "split_date": "2022-03-01",
        "min_rating": "none",
        "rounds": 1,
    }
    other = frame.assign(item=frame.item.where(~late, np.roll(frame.item, 1)))
    (folder, one), (_, two) = (
        tested_model(load_dataset(rows, items=items), out, **values)
        for rows, out in ((frame, "first"), (other, "second"))
    )
    assert one == two and "weights/graph/trend" in one
    summary = folder.read_summary()

    known, test = frame[~late], frame[late & frame.user.isin(frame.user[~late])]
    age = (cut - known.timestamp) / DAY
    pace = folder.read_model()["graph/pace"].item() / DAY
    windows = [days for days in (7, 30, 120) if days >= pace][:2]
    rates = pd.concat([known[age <= days].item.value_counts() / days for days in windows], axis=1)
    orders = {
        "popularity": known.item.value_counts(),
        "trending": rates.sum(axis=1),
    }
    for name, counts in orders.items():
        order = counts.sort_values(ascending=False).index
        seen = known.groupby("user").item.agg(set)
        hits = [
            len(set(own) & set([i for i in order if i not in seen[user]][:20]))
            for user, own in test.groupby("user").item
        ]
        ours = summary["baselines"][name]["precision@20"]
        assert ours == pytest.approx(np.mean(hits) / 20, rel=0.15)
        assert summary["metrics"]["precision@20"] > ours


def test_the_terminal_says_when_a_baseline_wins():
    run = fedrec_flwr.train(rounds=0, progress=False)
    assert "worse than" not in describe_run(run.summary, run.path)
    run.summary["baselines"]["trending"]["ndcg@20"] = 0.99
    assert "worse than the trending baseline" in describe_run(run.summary, run.path)


def test_items_that_have_stopped_selling_sink():
    generator = np.random.default_rng(0)
    days = generator.integers(0, 100, 5000)
    sold = np.maximum(days - generator.integers(0, 10, 5000), 0)
    rows = zip(generator.integers(0, 300, 5000), sold, START + days * DAY, strict=True)
    lists = train(rows, "user item timestamp", split="none").recommend(k=3)
    assert (lists.item.astype(int) >= 85).mean() > 0.95


def test_without_any_signal_the_model_is_the_popular_list():
    generator = np.random.default_rng(0)
    rows = zip(generator.integers(0, 400, 2000), generator.zipf(1.3, 2000) % 1500, strict=True)
    summary = train(rows, "user item").summary
    assert summary["metrics"]["ndcg@20"] >= 0.99 * summary["baselines"]["popularity"]["ndcg@20"]


def test_the_weekly_basket_comes_first_where_repeats_are_on(fedrec):
    generator, rows = np.random.default_rng(0), []
    staples = {user: generator.choice(40, 3, replace=False).tolist() for user in range(60)}
    for week in range(10):
        for user, basket in staples.items():
            rows += [
                (user, item, START + 7 * week * DAY) for item in [*basket, generator.integers(40)]
            ]
    run = train(rows, "user item timestamp", repeats=True)
    top = run.recommend(k=3).groupby("user").item.agg(lambda items: sorted(map(int, items)))
    assert all(top[str(user)] == sorted(basket) for user, basket in staples.items())
    assert (
        run.summary["baselines"]["repeats"]["ndcg@20"]
        > 2 * run.summary["baselines"]["popularity"]["ndcg@20"]
    )
    pd.DataFrame(rows, columns=["user", "item", "timestamp"]).to_csv("rows.csv", index=False)
    assert "repeats=true" in fedrec("train", "--data", "rows.csv", "--rounds", 0).stderr


@pytest.mark.parametrize(("column", "like", "dislike"), [("rating", 5, 1), ("liked", "yes", "no")])
def test_dislikes_are_not_likes(column, like, dislike):
    rows = [(user, item, like) for user, items in tastes(each=4) for item in items]
    rows += [(user, item + 1, dislike) for user, items in tastes(each=12) for item in items]
    lists = train(rows, f"user item {column}").recommend(k=3).astype({"user": int, "item": int})
    assert (lists.user % 3 == lists.item % 3).mean() > 0.95
    assert lists.merge(pd.DataFrame(rows, columns=["user", "item", "x"])).empty


def test_what_every_buyer_sent_back_is_not_recommended():
    rows = [(user, item, 1) for user, items in tastes() for item in items]
    rows += [(user, "faulty", amount) for user in range(100) for amount in (2, -2)]
    run = train(rows, "user item quantity", repeats=True)
    assert "faulty" not in set(run.recommend(k=10).item)


def test_a_viewed_item_may_be_listed_and_a_purchase_counts_more():
    rows = [(user, item, "purchase") for user, items in tastes() for item in items]
    rows += [("x", 0, "purchase"), ("x", 4, "view")]
    for weights, leading in ((None, 0), ("view=8, purchase=1", 1)):
        run = train(rows, "user item event", split="none", event_weights=weights)
        items = run.recommend("x", k=100).item.astype(int).tolist()
        assert 4 in items and 0 not in items
        assert {item % 3 for item in items[:8] if item != 4} == {leading}


def test_a_new_item_with_only_a_title_finds_its_users():
    kinds = ["trail running shoe", "espresso coffee beans", "acoustic guitar strings"]
    rows = [
        (user, item, f"{kinds[item % 3]} model {item}") for user, own in tastes() for item in own
    ]
    run = train(rows, "user item description")
    run.add_items(
        pd.DataFrame({"item": list("abc"), "title": [f"{kind} deluxe" for kind in kinds]})
    )
    lists = run.recommend(k=1, candidates=list("abc"))
    assert (lists.item == np.array(list("abc"))[lists.user.astype(int) % 3]).all()


def test_the_next_item_follows_from_the_file_s_order():
    rows = [(user, (user * 7 + step) % 60) for user in range(300) for step in range(6)]
    lists = train(rows, "user item", time_column="order", split="none").recommend(k=1)
    assert ((lists.user.astype(int) * 7 + 6) % 60 == lists.item.astype(int)).mean() > 0.9


def test_a_site_s_own_pairs_order_only_its_known_users_lists():
    rows = [(user, item) for user, items in tastes() for item in items]
    rows += [(user, "rare") for user in range(3)] + [(0, "secret")]
    run = train(rows, "user item", clients=1, split="none")

    def score(*user, **options):
        return run.recommend(*user, k=100, **options).set_index("item").score["secret"]

    assert score("1") > score("1", shared_only=True)
    assert score(liked=["rare"]) == pytest.approx(score(liked=["5"]))


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({}, "unless 3 users have it"),
        ({"min_shared_users": 5}, "unless 5 users have it"),
        ({"min_shared_users": 1}, "switches it off"),
        ({"secure_sum": False}, "the server sees each client's own entries"),
        ({"model": "dnn", "min_item_users": 5}, "fewer than 50 users"),
        ({"propagation_rounds": 0}, "does not hold"),
        ({"client_fraction": 0.75}, "lacked clients"),
        ({"model": "bpr"}, "does not declare it"),
    ],
)
def test_each_run_states_the_rule_that_it_keeps(small_data, values, said):
    run = fedrec_flwr.train(small_data, rounds=1, clients=4, progress=False, **values)
    assert said in describe_run(run.summary, run.path)


def test_a_part_can_be_switched_off(small_data):
    run = fedrec_flwr.train(small_data, rounds=0, model_options="neighbours=false", progress=False)
    signals = Description.of(RunFolder(run.path).read_model()).signals
    assert "middle" in signals and not {"neighbours", "forward"} & set(signals)
