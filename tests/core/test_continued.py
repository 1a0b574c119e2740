"""Weekly runs in a simulation: which ones continue, what they test on, and what they serve."""

import shutil
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.privacy.log import store
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.text import describe_run

DAY, START = 86_400, 1_704_067_200  # 2024-01-01


def shop(days=200, seed=0):
    """Three tastes among 60 items. From day 186 on, everyone also buys `hit`."""
    generator = np.random.default_rng(seed)
    user, day = generator.integers(400, size=25 * days), generator.integers(days, size=25 * days)
    item = (user % 3 + 3 * generator.integers(20, size=len(user))).astype(str)
    item = np.where((day >= 186) & (generator.random(len(user)) < 0.4), "hit", item)
    rows = pd.DataFrame({"user": user, "item": item, "timestamp": START + day * DAY + 3600})
    return rows.sort_values("timestamp", ignore_index=True)


ROWS = shop()


def until(day):
    return ROWS[ROWS.timestamp < START + day * DAY]


def train(rows, out, **settings):
    rows.to_csv("shop.csv", index=False)
    settings = {"rounds": 0, "clients": 3, "split": "none"} | settings
    return fedrec_flwr.train("shop.csv", out=f"models/{out}", progress=False, **settings)


def continues(run):
    return (run.summary["log"] or {}).get("continues")


def printed(run):
    return describe_run(run.summary, Path("run"))


def best_seller(run):
    return run.recommend("stranger", k=1)["item"].item()


def arrays(out):
    return {name: a.tobytes() for name, a in RunFolder(Path("models", out)).read_model().items()}


def test_a_default_run_serves_its_test_rows_and_a_research_split_says_that_it_does_not():
    run = train(ROWS, "default", split="auto", split_date="2024-07-01")
    assert best_seller(run) == "hit"
    assert run.summary["all-rows"] and "joined the model after the test" in printed(run)
    study = train(ROWS, "study", split="temporal")
    assert "has not learned from the test rows" in printed(study) and study.summary["log"] is None


def test_the_next_week_continues_tests_the_earlier_model_on_the_new_rows_and_takes_them_up():
    first = train(until(186), "1", rounds=1, min_item_users=5)
    later = ROWS[len(until(186)) : len(until(193))]
    before = first.evaluate(later[later.user.isin(until(186).user) & (later.item != "hit")])
    shutil.rmtree("models/1"), shutil.rmtree("models/1.private")  # as in going back
    second = train(until(193)[lambda rows: rows.item != "hit"], "2", rounds=1, min_item_users=5)
    assert continues(second) == "1" and "continues the log of 1" in printed(second)
    assert second.summary["rounds"] == 0 and second.metrics["users"] == before["metrics"]["users"]
    assert second.metrics["ndcg@20"] == pytest.approx(before["metrics"]["ndcg@20"], rel=0.03)
    assert second.summary["metrics-earlier"]["ndcg@20"] == second.metrics["ndcg@20"]
    assert {"popularity", "trending"} <= second.summary["baselines"].keys()
    third = train(ROWS, "3", rounds=1, min_item_users=5)
    assert best_seller(third) == "hit"
    assert arrays("3")["ranker.hidden.weight"] == arrays("2")["ranker.hidden.weight"]


@pytest.mark.parametrize("model", ["gcn", "dnn"])
def test_it_trains_again_once_a_tenth_of_the_rows_is_new_or_a_setting_changes(model):
    settings = {"rounds": 1, "min_item_users": 5, "model": model}
    rated = ROWS.assign(rating=3 + ROWS.user % 3)
    runs = [train(rated[: len(until(day))], day, **settings) for day in (140, 170, 177, 180)]
    assert [run.summary["log"]["trained"] for run in runs] == [True, False, True, False]
    assert runs[2].summary["metrics-earlier"]["users"] == runs[2].metrics["users"]
    assert runs[2].metrics["ndcg@20"] > 1.5 * runs[2].summary["baselines"]["popularity"]["ndcg@20"]
    trial = train(rated[: len(until(180))], "trial", **settings, learning_rate=0.001)
    assert continues(trial) == "180" and trial.summary["log"]["trained"]


def test_a_model_that_finds_no_pairs_in_the_log_adds_them():
    train(until(170), "1", model="popularity")
    run = train(until(180), "2")
    assert continues(run) == "1"
    assert run.metrics["ndcg@20"] > 1.5 * run.summary["baselines"]["popularity"]["ndcg@20"]


def test_erasing_a_user_changes_nothing_in_the_model():
    train(until(170), "1")
    train(rows := until(177), "2")
    erased = train(rows[rows.user != 7], "3")
    assert continues(erased) == "2" and arrays("3") == arrays("2")


def test_unchanged_rows_repeat_the_run_and_leave_one_log():
    runs = [train(until(170), out, split="auto") for out in "12"]
    assert runs[0].metrics == runs[1].metrics and arrays("1") == arrays("2")
    assert len(list(Path("models/.fedrec-logs").iterdir())) == 1
    assert continues(train(until(177), "3", continue_from="models/1")) == "2"


def test_a_rolling_export_continues_and_a_shrunken_one_stops():
    train(until(170), "1")
    rolling = until(177)[len(until(30)) :]
    with pytest.raises(FedrecError, match="continue-from"):
        train(until(184)[lambda rows: rows.user > 40], "2")
    assert continues(train(rolling, "2")) == "1"
    assert continues(train(rolling[rolling.user > 40], "3", continue_from="models/2")) == "2"


@pytest.mark.parametrize("held", [0.2, 0.01])
def test_another_split_of_the_same_data_is_not_continued(held):
    pairs = ROWS[["user", "item"]].drop_duplicates()
    train(pairs.sample(frac=1 - held, random_state=0), "1")
    other = pairs.sample(frac=1 - held, random_state=1)
    if held < 0.1:
        with pytest.raises(FedrecError, match="continue-from=none"):
            train(other, "2")
    assert not continues(train(other, "2", continue_from="auto" if held > 0.1 else "none"))


def test_a_setting_that_defines_the_entries_makes_a_noisy_rebuild():
    train(until(170), "1")
    with pytest.raises(FedrecError, match="min-shared-users=3"):
        train(until(177), "2", min_shared_users=4, continue_from="models/1")
    rebuilt = train(until(177), "2", min_shared_users=4)
    assert rebuilt.summary["log"]["rebuild"] and "with noise" in printed(rebuilt)
    assert continues(train(until(177), "3", min_shared_users=4)) == "2"


@pytest.mark.parametrize(
    "name", ["record.json", "*marks*", "*moves-1*", "../../sums/0-pairs*", "../../sums/log.json"]
)
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"x" * 99)])
def test_a_damaged_or_missing_record_is_refused(name, damage):
    train(until(60), "1")
    damage(next(Path("models/.fedrec-logs").glob(f"*/records/all/{name}")))
    with pytest.raises(FedrecError, match=r"missing|damaged"):
        train(until(70), "2")


def test_a_batch_fades_and_is_dropped_two_years_after_its_release(monkeypatch):
    def counts(months, rows):
        now = time.time() + (months + 0.5) * 365.25 / 12 * DAY
        monkeypatch.setattr(store, "time", SimpleNamespace(time=lambda: now))
        train(rows, months, model="popularity")
        ids = RunFolder(Path(f"models/{months}")).read_public().catalogue.ids
        return dict(
            zip(ids, RunFolder(Path(f"models/{months}")).read_model()["counts"], strict=True)
        )

    old = pd.DataFrame({"user": range(160), "item": "old"})
    both = pd.concat([old, old.assign(item="new")])
    assert counts(-0.5, old)["old"] == pytest.approx(160, rel=0.01)
    assert counts(11, both)["old"] == pytest.approx(160, rel=0.01)
    assert counts(18, both)["old"] == pytest.approx(80, rel=0.01)
    after = counts(24, both)
    assert after["old"] == 0 and after["new"] > 100
    assert not list(Path("models/.fedrec-logs").glob("*/sums/0-*"))


@pytest.mark.parametrize("weekly", [False, True])
def test_an_item_that_every_buyer_sends_back_later_leaves_the_lists(weekly):
    bought = pd.DataFrame({"user": range(250), "item": "faulty", "timestamp": START + 165 * DAY})
    rows = pd.concat([until(170), bought]).assign(quantity=1)
    if weekly:
        assert best_seller(train(rows, "1")) == "faulty"
    returned = bought.assign(timestamp=START + 169 * DAY + 7200, quantity=-1)
    run = train(pd.concat([rows, returned]), "2")
    assert "faulty" not in run.recommend(k=5)["item"].tolist()


def test_a_title_that_few_users_have_stays_out_of_the_run():
    rows = pd.concat(
        [until(60).assign(title="Common"), until(1)[:1].assign(item="x", title="Secret")]
    )
    train(rows.assign(title=rows.title + rows.item), "1")
    titles = RunFolder(Path("models/1")).read_public().catalogue.titles.tolist()
    assert "Common0" in titles and not any("Secret" in title for title in titles)


def test_a_catalogue_that_changes_keeps_each_trained_row_with_its_item():
    settings = {"model": "dnn", "rounds": 1, "patience": 0, "min_item_users": 5}
    train(until(170), "1", **settings)
    early = pd.DataFrame({"user": range(9), "item": "00", "timestamp": START + 171 * DAY})
    train(
        pd.concat([until(172)[lambda rows: rows.item != "10"], early]),
        "2",
        **settings,
        continue_from="models/1",
    )

    def rows_by_id(out):
        model, ids = (
            (folder := RunFolder(Path("models", out))).read_model(),
            folder.read_public().catalogue.ids,
        )
        return dict(zip(ids[model["items"]], model["embedding"].tolist(), strict=True))

    assert rows_by_id("2") == {item: row for item, row in rows_by_id("1").items() if item != "10"}
