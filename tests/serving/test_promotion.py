"""A folder of runs stands for its promoted run, and only a good run promotes itself."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families
from scipy import stats

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.runs import gate, promotion
from fedrec_flwr.runs.evidence import Evidence, PairedScores
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.serving.following import Follower
from fedrec_flwr.serving.metrics import Metrics

CORE = Path(__file__).parents[1] / "core"


def served(folder="models"):
    names = fedrec_flwr.load(folder).path.name, Follower(Path(folder)).served.list_maker.name
    assert names[0] == names[1]
    return names[0]


def cause(run):
    return (run.summary["held-back"] or {}).get("cause")


def gauges(follower):
    text = generate_latest(Metrics(follower).registry).decode()
    samples = (s for family in text_string_to_metric_families(text) for s in family.samples)
    return {(s.name, *s.labels.values()): s.value for s in samples}


@pytest.fixture
def export(write_store):
    """Writes the shop's rows up to a day."""
    rows = pd.read_csv(file := write_store("data") / "interactions.csv")

    def until(day="2025"):
        rows[rows["date"] < day].to_csv(file, index=False)
        return rows[rows["date"] < day]

    return until


@pytest.fixture
def paired_scores(monkeypatch):
    """Each comparison with a predecessor, as the gate gets it."""
    seen, worse_than = [], gate._worse_than
    monkeypatch.setattr(gate, "_worse_than", lambda *a: seen.append(a[2]) or worse_than(*a))
    return seen


@pytest.fixture
def three(store):
    """Three promoted runs, whose files' times say the opposite of their finishes."""
    for number, name in enumerate("abc"):
        for suffix in ("", ".private"):
            shutil.copytree(f"{store.path}{suffix}", f"models/{name}{suffix}")
        folder = RunFolder(Path("models", name))
        folder.write_summary(folder.read_summary() | {"finished": f"2025-0{number + 1}-01T00:00Z"})
        os.utime(folder.summary_file, (2e9 - number, 2e9 - number))


def test_promote_and_rollback_overrule_the_order_of_recorded_finishes(three, fedrec):
    follower = Follower(Path("models"))
    for command, expected in (
        ("status models", "c"),
        ("rollback models", "b"),
        ("promote models/a", "a"),
        ("rollback models", "b"),
        ("promote models/c", "c"),
        ("rollback models", "b"),
    ):
        assert fedrec(*command.split()).exit_code == 0
        follower.refresh()
        assert served() == follower.served.list_maker.name == expected and not follower.problem
    assert "c is not promoted. It was rolled back." in fedrec("status", "models").stdout
    for command, said in (
        ("rollback models", "no earlier promoted run"),
        ("rollback models/b", "is one run"),
        ("prune nowhere --keep 1", "holds no runs"),
        ("promote models", "not a run folder"),
    ):
        result = fedrec(*command.split())
        assert result.exit_code == 1 and said in result.stderr
    Path("models/a/model.safetensors").write_bytes(b"cut off")
    assert "damaged" in fedrec("promote", "models/a").stderr and served() == "b"


def test_a_later_decision_wins_even_if_the_clock_was_set_back(three, fedrec, monkeypatch):
    monkeypatch.setattr(promotion.time, "time", lambda: 1e9)
    fedrec("promote", "models/a")
    assert served() == "a"


def test_runs_of_earlier_releases_count_as_promoted_and_as_older(store, fedrec):
    for name, path in (("old", "format_2/gcn"), ("older", "format_1/gcn")):
        shutil.copytree(CORE / path, f"models/{name}")
    os.utime("models/older/summary.json", (1e9, 1e9))
    assert promotion.run_at(Path("models")).path.name == "old"
    shutil.copytree(store.path, "models/new")
    os.utime("models/old/summary.json", (4e9, 4e9))
    for expected in ("new", "old", "older"):
        assert promotion.run_at(Path("models")).path.name == expected
        fedrec("rollback", "models")


def test_a_research_split_is_not_served_until_someone_says_so(export, train, fedrec):
    assert cause(train("data", out="models/study", split="random")) == "research-split"
    for opening in (fedrec_flwr.load, Follower):
        with pytest.raises(FedrecError, match=r"split=random.* fedrec promote"):
            opening(Path("models"))
    assert "has not promoted itself" in fedrec("report", "models/study").stdout
    assert served("models/study") == "study"
    fedrec("promote", "models/study")
    assert served() == "study"


def test_weeks_are_promoted_and_a_worse_trial_is_not(export, train, fedrec, paired_scores):
    export("2024-05-01")
    train("data", out="models/1")
    before = export("2024-06-01")
    second = train("data", out="models/2")
    assert served() == "2" and paired_scores[0].users == second.metrics["users"]
    later = export().drop(before.index)
    trial = train("data", out="models/trial", model="popularity")
    assert cause(trial) == "worse-than-predecessor" and served() == "2"

    # The predecessor's side of the comparison, from the lists that it serves.
    def ndcg(user, items):
        wanted = set(items) - set(before["item"][before["user"] == user])
        hits = lists["item"][lists["user"] == user].isin(wanted).to_numpy()
        gains = 1 / np.log2(np.arange(2, 22))
        return hits @ gains / gains[: len(wanted)].sum() if wanted else np.nan

    lists = fedrec_flwr.load("models/2", data=before).recommend(k=20)
    known = later[later["user"].isin(before["user"])].groupby("user")["item"]
    scores = pd.Series([ndcg(*group) for group in known]).dropna()
    assert paired_scores[1].users == len(scores) and paired_scores[1].theirs == pytest.approx(
        scores.sum(), 0.01
    )

    assert "trial is not promoted. It is worse than 2" in fedrec("status", "models").stdout
    shown = gauges(Follower(Path("models")))
    assert shown["fedrec_held_back", "worse-than-predecessor"] == 1
    assert shown["fedrec_held_back", "lost-data"] == shown["fedrec_stale",] == 0
    ages = [shown[f"fedrec_{name}_age_seconds",] for name in ("model", "data", "rows")]
    gap = pd.Timestamp(later["date"].max()) - pd.Timestamp(before["date"].max())
    assert ages[0] < 3600 and ages[1] - ages[2] == pytest.approx(gap.total_seconds(), abs=60)
    again = train("data", out="models/again", model="popularity")  # which has no new rows
    assert "gcn has led popularity" in again.summary["held-back"]["reason"]


@pytest.mark.parametrize(
    "settings",
    [{"epsilon": 50}, pytest.param({"model": "bpr", "rounds": 2}, marks=pytest.mark.slow)],
)
def test_without_a_log_only_rows_after_the_predecessor_s_count(
    export, train, paired_scores, settings
):
    Path("data/schema.toml").write_text("")
    before = export("2024-06-15")
    train("data", out="models/1", **settings)
    later = export().drop(before.index)
    items = pd.read_csv("data/items.csv")  # the next catalogue numbers its items differently
    pd.concat([items, items[:1].assign(item="a")]).to_csv("data/items.csv", index=False)
    second = train("data", out="models/2", split="auto", **settings)
    assert 30 < paired_scores[0].users <= later["user"].nunique() < second.metrics["users"]
    assert paired_scores[0].theirs > 0.5 * paired_scores[0].ours > 0


def test_a_trial_on_unchanged_rows_is_set_beside_the_earlier_test(export, train):
    train("data", out="models/1", split="auto")
    trial = train("data", out="models/trial", split="auto", model="popularity")
    assert "of the same test" in trial.summary["held-back"]["reason"]
    assert cause(train("data", out="models/2", split="auto")) is None


def test_a_truncated_export_is_not_promoted_but_other_data_is(export, train, write_store):
    train("data", out="models/1")
    export()[:500].to_csv("data/interactions.csv", index=False)
    assert cause(train("data", out="models/2", continue_from="models/1")) == "lost-data"
    assert cause(train(export()[:500], out="models/3")) == "lost-data"
    other = pd.read_csv(write_store("other", "x") / "interactions.csv")[:500]
    assert cause(train(other, out="models/4")) is None


@pytest.mark.parametrize("seed", range(12))
def test_the_gate_holds_back_what_a_paired_t_test_finds_worse(three, seed):
    draw, folder = np.random.default_rng(seed), RunFolder(Path("models/new").absolute())
    theirs = draw.random(users := (10, 60, 200)[seed % 3])
    ours = theirs + draw.normal(-0.04, 0.2, users)
    summary = RunFolder(Path("models/c")).read_summary() | {"held-by": "site"}
    for client, part in enumerate(np.array_split(np.arange(users), 3)):
        for _ in range(2):  # as in a resumed run
            Evidence(folder).add_scores(
                client, summary["run"], PairedScores.of(ours[part], theirs[part])
            )
    worse = stats.ttest_rel(ours, theirs, alternative="less").pvalue < 0.025
    assert bool(gate.judge(folder, summary, {}, False)["held-back"]) == (worse and users >= 30)


@pytest.mark.parametrize(
    ("users", "interval", "held"),
    [(50, [-0.2, -0.1], True), (50, [-0.2, 0.1], False), (9, [-0.2, -0.1], False)],
)
def test_a_run_that_is_worse_than_a_simple_list_is_held_back(store, users, interval, held):
    summary = store.summary | {"lead-intervals": {"trending": interval}}
    summary |= {"metrics": {"users": users, "ndcg@20": 0.1}}
    summary |= {"baselines": {"trending": {"ndcg@20": 0.25}}}
    hold = gate.judge(RunFolder(Path("models/new")), summary, {}, False)["held-back"]
    assert (hold and hold["cause"]) == ("worse-than-simple-list" if held else None)


@pytest.mark.parametrize(
    "spoil", [lambda rows: rows[:600], lambda rows: rows.assign(item="x" + rows["item"].str[1:])]
)
def test_a_service_keeps_its_rows_when_an_export_breaks(export, train, fedrec, spoil):
    train("data", out="models/1")
    follower, rows = Follower(Path("models")), export()
    follower.refresh()
    before = follower.served
    pd.concat([rows[:100], spoil(rows[100:])]).to_csv("data/interactions.csv", index=False)
    follower.refresh()
    assert follower.served is before and "looks broken" in follower.problem
    assert "looks broken" in Follower(Path("models")).problem  # after a restart
    export()
    follower.refresh()
    assert follower.served is not before and follower.problem is None


def test_promoting_a_run_on_the_smaller_export_accepts_it(export, train, fedrec):
    train("data", out="models/1")
    follower = Follower(Path("models"))
    export()[:600].to_csv("data/interactions.csv", index=False)
    train("data", out="models/2", continue_from="models/1")
    follower.refresh()
    assert follower.served.users == 200 and follower.problem
    fedrec("promote", "models/2")
    follower.refresh()
    assert (follower.served.users, follower.served.list_maker.name) == (100, "2")
    assert follower.problem is None


def test_prune_keeps_the_promoted_run_the_log_and_the_ledgers(export, train, fedrec):
    Path("data/schema.toml").write_text("")
    for week in "456":
        export(f"2024-0{week}-01")
        train("data", out=f"models/{week}")
    train("data", out="models/7", epsilon=5, model="popularity")
    train("data", out="models/8", epsilon=5, model="popularity")
    fedrec("promote", "models/4")
    records = [*Path("models").glob("**/ledger.json"), *Path("models/.fedrec-logs").rglob("*.*")]
    contents = [path.read_bytes() for path in records]
    assert fedrec("prune", "models", "--keep", 0).exit_code == 2
    assert fedrec("prune", "models", "--keep", 1).stdout.splitlines() == [
        "Deleted 7.",
        "Kept 6: it is the last run without a budget.",
        "Deleted 5.",
        "Kept 4: it is the promoted run.",
    ]
    assert Path("models/7.private/clients/0/ledger.json") in records
    assert [path.read_bytes() for path in records] == contents
    assert not [*Path("models").glob("5*"), *Path("models").glob("7*/**/*.safetensors")]
    export()
    assert train("data", out="models/9").summary["log"]["continues"] == "6"


def test_prune_leaves_a_run_that_is_going(three, fedrec):
    folder = RunFolder(Path("models/a"))
    folder.write_summary(folder.read_summary() | {"status": "running"})
    with folder.locked():
        assert "Kept a: it is still going" in fedrec("prune", "models", "--keep", 2).stdout
    assert "Deleted a" in fedrec("prune", "models", "--keep", 2).stdout
    assert sorted(path.name for path in Path("models").glob("?")) == ["b", "c"]
