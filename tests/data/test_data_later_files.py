"""A run reads later files as it read its own, and finds its users and items however spelled."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedrec_flwr
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.storage import read_json, write_json

QUICK = {"clients": 3, "rounds": 0, "split": "none", "progress": False, "continue_from": "none"}


def rows(count=1500, start="2024-01-01", days=330, seed=0):
    luck = np.random.default_rng(seed)
    user = luck.integers(100, 200, count)
    return pd.DataFrame(
        {
            "user": user,
            "item": user % 3 * 20 + luck.integers(20, size=count),
            "rating": luck.integers(1, 6, count),
            "date": pd.Timestamp(start) + pd.to_timedelta(luck.integers(days, size=count), "D"),
        }
    )


EARLIER, WEEK = rows(), rows(200, "2024-12-01", 7, seed=1)


def save(frame, name, **form):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(name, index=False, **form)
    return name


def lists(run, user):
    return run.recommend(user, 5)[["item", "score"]].to_numpy().tolist()


def test_a_week_of_rows_has_the_date_order_and_columns_of_training(fedrec):
    form = {"date_format": "%d/%m/%Y"}
    named = {"date": "Datum"}
    run = fedrec_flwr.train(save(EARLIER.rename(columns=named), "a.csv", **form), **QUICK)
    expected = run.evaluate(WEEK)
    assert not expected["rows"]["early"]
    week = WEEK.rename(columns=named).assign(Versand=WEEK["date"])
    assert run.evaluate(save(week, "week.csv", **form)) == expected
    assert len(fedrec_flwr.load(run.path, "week.csv").recommend())
    save(WEEK, "us.csv", date_format="%m/%d/%Y")
    printed = fedrec(
        "evaluate", run.path, "--data=us.csv", "--date-order=month-first", "--format=json"
    )
    assert json.loads(printed.stdout) == expected


@pytest.mark.parametrize("as_sites", [False, True])
def test_later_ratings_are_read_on_the_scale_of_training(as_sites):
    points = EARLIER.assign(rating=2 * EARLIER["rating"])
    for site in range(3):
        save(
            points[points["user"] % 2 + points["user"] // 170 == site],
            f"shops/s{site}/interactions.csv",
        )
    data, more = ("shops", {"partition": "sites"}) if as_sites else (save(points, "a.csv"), {})
    run = fedrec_flwr.train(data, **QUICK, **more)
    run = run.site("s0") if as_sites else run
    # Alone, these would be five stars, and four of them a like.
    with pytest.raises(FedrecError, match="200 rows are dislikes"):
        run.evaluate(WEEK.assign(rating=4, user=range(1000, 1200)))


def test_a_typo_that_arrives_later_changes_no_list():
    run = fedrec_flwr.train(save(EARLIER, "a.csv"), **QUICK)
    typo = pd.concat([EARLIER, WEEK.head(1).assign(rating=10)])
    assert fedrec_flwr.load(run.path, save(typo, "b.csv")).recommend().equals(run.recommend())
    with pytest.raises(FedrecError, match=r"row \d+.*outside the scale.*Train anew"):
        fedrec_flwr.load(run.path, EARLIER.assign(rating=2 * EARLIER["rating"])).recommend()


@pytest.mark.parametrize(("trained", "asked"), [(float, int), (int, float)])
def test_whole_numbers_are_found_with_or_without_a_point(trained, asked):
    def typed(frame, kind):
        return frame.astype({"user": kind, "item": kind})

    save(typed(EARLIER, trained), "shop/interactions.csv")
    save(pd.DataFrame({"user": [*map(asked, range(100, 200))], "age": 30}), "shop/users.csv")
    run = fedrec_flwr.train("shop", **QUICK)
    assert lists(run, str(asked(117))) == lists(run, str(trained(117)))
    assert run.similar(str(asked(7))).equals(run.similar(str(trained(7))))
    same, other = (run.evaluate(save(typed(WEEK, kind), "w.csv")) for kind in (trained, asked))
    assert same == other and not other["new-users"]
    with pytest.raises(FedrecError, match="Unknown user"):
        run.require_users("0117")


@given(st.sets(st.sampled_from(["7", "7.0", "007", "8", "8.0", "8.5", "x"]), min_size=1))
def test_another_spelling_counts_only_where_the_whole_column_has_it(ids):
    known = sorted(ids)
    catalogue = Catalogue(np.array(known, object), None, (), np.zeros((len(ids), 0)))
    numbers = ids - {"007", "x"}
    other = {"7": "7.0", "7.0": "7"} if numbers <= {"7", "8"} or numbers <= {"7.0", "8.0"} else {}
    for asked in ("7", "7.0", "007", "07", "7.00"):
        found = asked if asked in ids else other.get(asked)
        expected = known.index(found) if found in ids else -1
        assert catalogue.rows_of([asked]).item() == expected
        assert catalogue.rows_of([asked] * 600)[0] == expected


def test_files_of_one_folder_may_spell_numbers_apart(write, tmp_path, rows_of):
    write("user,item\n1.0,5\n,6\n", "day-1.csv")
    write('user,item\n1,6\n2,="5"\n', "day-2.csv")
    write("item,title\n5.0,Mug\n6.0,Cap\n", "items.csv")
    pairs = [row[:2] for row in rows_of(load_dataset(tmp_path))]
    assert pairs == [("1", "5.0"), ("1", "6.0"), ("2", "5.0")]


def addressed(frame):
    names = frame["user"].map("c{}@example.org".format)
    return frame.assign(user=names.where(frame["item"] % 2 == 0, names.str.title()))


def test_addresses_match_in_any_case():
    run = fedrec_flwr.train(addressed(EARLIER), **QUICK)
    assert run.recommend()["user"].nunique() == 100
    assert lists(run, "C117@EXAMPLE.org") == lists(run, "c117@example.org")


def test_a_run_from_before_these_rules_reads_its_rows_as_it_did():
    old = addressed(EARLIER).assign(item=EARLIER["item"].map("é{}".format))
    old.loc[0, "rating"] = 10
    run = fedrec_flwr.train(
        save(old, "a.csv", encoding="cp1252"), **QUICK, read_as="0.2", min_rating=3
    )
    summary = read_json(file := RunFolder(run.path).summary_file)
    del summary["config"]["read-as"], summary["config"]["query"]
    write_json(file, summary)
    again = fedrec_flwr.load(run.path).recommend()
    assert again.equals(run.recommend()) and again["user"].nunique() == old["user"].nunique() > 100


@pytest.mark.parametrize("settings", [{}, {"use_time": False}])
@pytest.mark.parametrize("dated", [True, False])
def test_a_run_s_own_rows_are_not_scored_as_later_ones(dated, settings):
    earlier, later = (f if dated else f.drop(columns="date") for f in (EARLIER, WEEK))
    earlier, later = earlier.drop(columns="rating"), later.drop(columns="rating")
    run = fedrec_flwr.train(earlier, **QUICK, **settings, repeats=True)
    whole = run.evaluate(pd.concat([earlier, later]))
    assert whole["metrics"] == run.evaluate(later)["metrics"]
    assert sum(whole["set-aside"]["reasons"].values()) == len(earlier)
    assert bool(whole["rows"]["undated"]) != dated
    for own in (earlier, earlier.head(100)):
        with pytest.raises(FedrecError, match="nothing for a list to find"):
            run.evaluate(own)


def test_training_rows_after_a_shorter_history_are_pointed_out():
    run, early = fedrec_flwr.train(EARLIER, **QUICK), EARLIER["date"] < "2024-09-01"
    result = fedrec_flwr.load(run.path, EARLIER[early]).evaluate(EARLIER[~early])
    assert result["rows"]["early"] > 0.9 * result["set-aside"]["rows"]


def test_a_pre_order_does_not_hide_its_buyer_s_later_rows():
    ahead = EARLIER.head(1).assign(date=pd.Timestamp("2042-01-01"), item=999)
    run = fedrec_flwr.train(pd.concat([EARLIER, ahead]), **QUICK)
    later = ahead.assign(date=pd.Timestamp("2024-12-02"), item=998, rating=5)
    result = run.evaluate(pd.concat([later, ahead]))
    assert result["set-aside"]["rows"] == 1 and not result["rows"]["early"]
