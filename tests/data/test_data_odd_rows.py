"""A few odd rows change little, or are refused by name."""

from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fedrec_flwr
from fedrec_flwr.data.calendar import DAY, DAYS, Days, date_of, last_day
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.errors import FedrecError

QUICK = {"clients": 3, "rounds": 0, "split": "none", "progress": False, "continue_from": "none"}
FIRST_DAY, LAST_DAY = date(2024, 1, 1), 239
ODD_CELLS = {
    "date": [
        "2042-06-01",
        "2024-10-15",
        "2024-09-05",
        "1900-01-01",
        "0224-03-01",
        "2024-13-01",
        "",
    ],
    "rating": ["10", "55", "0", "-1", "-5", "6", "4,5", "five", ""],
    "quantity": ["1000000", "-1000", "0", "0.001", "1e30", "many"],
    "user": ["", "NULL", "7.0", "007", "1E+15", "x" * 500, "ANN@EXAMPLE.ORG"],
    "item": ["", "n/a", "7.0", "[1, 2]", "=1+1", "postage"],
}
ODD_ROW = st.sampled_from([(name, cell) for name, cells in ODD_CELLS.items() for cell in cells])


def shop(seed, users=2500, rows=20_000):
    """Users have one of six tastes, and what sells moves on with the months."""
    luck = np.random.default_rng(seed)
    user, day = luck.integers(users, size=rows), luck.integers(LAST_DAY + 31, size=rows)
    season = (day / 12 + luck.exponential(2, rows)).astype(int) % 30
    taste = np.where(luck.random(rows) < 0.8, user % 6, luck.integers(6, size=rows))
    columns = {
        "user": user,
        "item": 30 * taste + season,
        "date": [str(FIRST_DAY + timedelta(days=int(n))) for n in day],
        "rating": luck.choice([1, 2, 3, 4, 5], rows, p=[0.05, 0.05, 0.2, 0.3, 0.4]),
        "quantity": luck.integers(1, 4, rows),
    }
    frame = pd.DataFrame(columns).astype(str)
    return frame[day <= LAST_DAY], frame[day > LAST_DAY]


@pytest.fixture(scope="module")
def ndcg(tmp_path_factory):
    def score(earlier, later):
        folder = tmp_path_factory.mktemp("odd")
        earlier.to_csv(folder / "rows.csv", index=False)
        run = fedrec_flwr.train(folder / "rows.csv", out=folder / "run", **QUICK)
        result = run.evaluate(later)
        return [part["ndcg@20"] for part in (result["metrics"], result["baselines"]["trending"])]

    return score


@pytest.fixture(scope="module")
def shops(ndcg):
    return [(*rows, ndcg(*rows)) for rows in map(shop, range(2))]


@settings(max_examples=10)
@given(st.integers(0, 1), st.lists(ODD_ROW, min_size=1, max_size=3))
@example(0, [("date", "2042-06-01")] * 3)
@example(1, [("date", "2024-10-15")] * 3)
@example(0, [("rating", "10"), ("quantity", "1000000"), ("user", "7.0")])
def test_three_odd_rows_move_the_result_little_or_are_named(shops, ndcg, number, odd):
    earlier, later, clean = shops[number]
    rows = earlier.drop_duplicates("user").head(len(odd)).copy()
    for place, (name, cell) in enumerate(odd):
        rows.iloc[place, rows.columns.get_loc(name)] = cell
    try:
        assert ndcg(pd.concat([rows, earlier]), later) == pytest.approx(clean, rel=0.02)
    except FedrecError as error:
        places = (f"line {line}, column '{name}'" for line, (name, _) in enumerate(odd, 2))
        assert any(place in str(error) for place in places), error


def users_by_day(*stretches):
    """From day 20,000 on, each stretch's days have its number of users."""
    users = np.concatenate([np.full(days, count) for days, count in stretches])
    return np.pad(users, (20_000, DAYS - 20_000 - len(users)))


@pytest.mark.parametrize(
    ("stretches", "days"),
    [
        ([(200, 40), (6000, 0), (1, 3)], 200),  # a mistyped year
        ([(200, 40), (5, 0), (1, 3), (30, 0), (1, 25)], 200),  # pre-orders
        ([(16, 6000), (1, 900), (5, 6)], 17),  # stragglers
        ([(100, 300), (700, 8)], 800),  # a site that has become quiet
        ([(300, 15), (12, 4)], 312),  # after Christmas
        ([(300, 30), (14, 0), (3, 30)], 317),  # closed for two weeks
        ([(1, 50), (30, 0)] * 12, 342),  # dated by the month
        ([(1, 5)], 1),
    ],
)
def test_the_end_of_the_data(stretches, days):
    assert last_day(users_by_day(*stretches)) == 20_000 + days - 1


@pytest.mark.parametrize(
    ("rows", "first", "days"),
    [(50_000, 999, 1), (50_000, 700, 1), (50_000, 0, 1000), (2500, 990, 2)],
)
def test_a_robot_does_not_move_the_cut(rows, first, days):
    luck = np.random.default_rng(0)
    user = np.append(luck.integers(5000, size=30_000), np.full(rows, 5000))
    day = np.append(luck.integers(1000, size=30_000), first + luck.integers(days, size=rows))
    both = Interactions(user, user, time=(19_000 + day) * DAY)
    assert Days.of(both).floored(3).cut(0.1) / DAY == pytest.approx(19_900, abs=5)


def test_rows_past_the_end_are_kept_and_named(load):
    earlier, _ = shop(0, 300, 3000)
    dataset = load(earlier.to_csv(index=False) + "1,2,2042-06-01,5,1\n" * 3)
    last = earlier["date"].max()
    assert date_of(Days.of(dataset.interactions).end - DAY) == last
    text = describe(dataset, short=True)
    assert f"ends on {last}" in text and "2042-06-01" in text and f"line {len(earlier) + 2}" in text
    assert len(dataset.interactions) == len(earlier) + 3


def test_rows_past_the_end_are_no_trend():
    earlier, _ = shop(0, 500, 4000)
    stale = earlier.drop_duplicates("user").head(8).assign(item="0", date="2042-06-01", rating="5")
    run = fedrec_flwr.train(pd.concat([earlier, stale]), **QUICK)
    seasons = run.recommend(liked=[], k=10)["item"].astype(int) % 30
    assert seasons.between(15, 25).all()


def rated(*cells):
    return "user,item,rating\n" + "".join(f"u{n},i{n % 7},{c}\n" for n, c in enumerate(cells))


@pytest.mark.parametrize(
    ("scale", "odd", "lowest_like"),
    [
        ([1, 2, 3, 4, 5], [10], 3),
        ([1, 2, 3, 4, 5], [55, -4, 0], 3),
        ([1, 2, 3, 4, 5, -1], [44], 3),
        ([1, 2, 3], [5], 2),
        ([0, *range(1, 11)], [11, 100], 5.5),
        ([0, 1], [5, -1], 0.5),
        ([n / 10 for n in range(10, 51)], [45], 3),
    ],
)
def test_a_lone_rating_outside_the_scale_is_named_and_set_aside(load, scale, odd, lowest_like):
    usual = (scale * 300)[:300]
    clean, dataset = load(rated(*usual)), load(rated(*odd, *usual))
    assert dataset.min_rating == clean.min_rating == lowest_like
    assert dataset.public.schema.rating_range == clean.public.schema.rating_range
    assert dataset.report.lost[0].lines.tolist() == list(range(2, 2 + len(odd)))
    assert f"line 2, column 'rating': '{odd[0]}' is outside" in describe(dataset, short=True)


@pytest.mark.parametrize(
    "cells",
    [
        [5] * 200 + [4] * 90 + [1, 2],
        [1] * 300 + [0],
        [1] * 300 + [-1],
        [7] * 200 + [8] * 70 + [9] * 20 + [10] * 2,
        [1, 2, 9],
    ],
)
def test_the_rare_end_of_a_scale_is_kept(load, cells):
    assert len(load(rated(*cells)).interactions) == len(cells)


def test_a_slip_in_a_column_without_a_name_leaves_it_what_it_is(load):
    stars = [f"u{n % 30},i{n},{n % 5 + 1}\n" for n in range(300)]
    assert load("".join(stars) + "u1,i1,555\n").min_rating == 3
    counts = [f"u{n % 30},i{n},{(1, 1, 1, 1, 2, 2, 3)[n % 7]}\n" for n in range(300)]
    assert load("".join(counts) + "u1,i1,-1\n").interactions.rating is None


@pytest.mark.parametrize(
    ("usual", "odd", "cause"),
    [
        ("202403{:02}", "20241301", "line 302.*not a time"),
        ("202403{:02}10", "0", "line 302.*not a time"),
        ("453{:02}", "4531", "line 302.*not a time"),
        ("{:02}/03/2024", "03/13/2024", "Set date-order"),
    ],
)
def test_a_slip_among_dates_does_not_change_how_the_others_are_read(load, usual, odd, cause):
    rows = "".join(f"u{n},i1,{usual.format(n % 12 + 1)}\n" for n in range(300))
    with pytest.raises(FedrecError, match=cause):
        load(f"user,item,date\n{rows}u1,i2,{odd}\n")
