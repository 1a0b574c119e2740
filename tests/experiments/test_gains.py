"""Each client's results, and its gain over training alone."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ttest_rel

import fedrec_flwr
from fedrec_flwr.config import parse
from fedrec_flwr.evaluation.gain import paired_gain, verdict_of
from fedrec_flwr.evaluation.metrics import USER_KEYS
from fedrec_flwr.models.alone import Alone, alone_config
from fedrec_flwr.models.registry import with_defaults
from fedrec_flwr.models.two_stage.gcn import Gcn
from fedrec_flwr.runs.gain_text import describe_own_gain, describe_weak_alone
from fedrec_flwr.runs.text import describe_run

QUICK = {"clients": 3, "rounds": 0, "progress": False}


@pytest.fixture
def shops(small_data):
    """The users belong to a large shop, a small one, and one with a single customer."""
    folder = Path(shutil.copytree(small_data, "shops"))
    users = pd.read_csv(folder / "users.csv", dtype=str)
    users["shop"] = ["kiosk", *["<i>small & co"] * 29, *["large"] * (len(users) - 30)]
    users.to_csv(folder / "users.csv", index=False)
    return folder


@given(st.integers(2, 60), st.floats(-0.2, 0.2), st.integers(0, 1000))
def test_the_interval_and_the_verdict_are_a_paired_t_test_s(users, shift, seed):
    generator = np.random.default_rng(seed)
    alone = generator.random((users, len(USER_KEYS)))
    ours = alone + generator.normal(shift, 0.2, alone.shape)
    found, test = paired_gain(ours, alone), ttest_rel(ours, alone)
    intervals = list(found["gain-interval"].values())
    assert intervals == pytest.approx(np.transpose(test.confidence_interval()))
    assert [verdict_of(i) == "tie" for i in intervals] == (test.pvalue > 0.05).tolist()


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "dnn", "rounds": 2, "split": "random"},
        {"model": "bpr", "rounds": 3, "split": "leave-one-out", "sampled_negatives": 30},
        {"model": "gcn", "rounds": 0, "split": "cold-items"},
        {"model": "gcn", "propagation_rounds": 0, "rounds": 3, "split": "temporal"},
    ],
)
def test_alone_is_what_a_run_on_the_client_s_own_files_gives(fedrec, small_data, settings):
    # With more dimensions than users, rounding errors would make up the last ones.
    settings = settings | {"dimensions": 16}
    summary = fedrec_flwr.train(small_data, **QUICK | settings, train_alone=True).summary
    fedrec("partition", small_data, "sites", "--clients=3")
    own = settings | {"clients": 1, "min_shared_users": 1, "min_item_users": 1, "progress": False}
    own |= {} if settings["rounds"] else {"min_item_users": None}
    site = shutil.copytree("sites/public", "sites/site-1", dirs_exist_ok=True)
    entry, expected = summary["per-client"]["client 1"], fedrec_flwr.train(site, **own).summary
    assert entry["alone"] == pytest.approx(expected["metrics"], abs=1e-4)
    assert entry["alone-baselines"]["popularity"] == pytest.approx(
        expected["baselines"]["popularity"]
    )
    gain = entry["metrics"]["ndcg@20"] - entry["alone"]["ndcg@20"]
    assert entry["gain"]["ndcg@20"] == pytest.approx(gain)
    entries = summary["per-client"].values()
    for part, whole in (("metrics", "metrics"), ("alone", "metrics-alone")):
        pooled = np.average([e[part]["mrr@10"] for e in entries], 0, [e["users"] for e in entries])
        assert summary[whole]["mrr@10"] == pytest.approx(pooled, abs=1e-5)


@pytest.mark.parametrize(
    ("federated", "robust"),
    [
        ({"model": "bpr"}, False),
        ({"model": "paper-dnn"}, False),
        ({"model": "dnn", "epsilon": 1, "model-options": {"server-step": 0.1}}, False),
        ({"model": "gcn", "strategy": "krum", "propagation-rounds": 0}, True),
    ],
)
def test_alone_has_no_noise_no_floor_and_the_defaults_of_one_client(federated, robust):
    own = alone_config(with_defaults(parse(federated)), robust)
    plain = {"clients": 1, "min-shared-users": 1, "min-item-users": 1, "pseudo-ratio": 0}
    options = {"noise": False} if federated["model"] == "paper-dnn" else {}
    assert own == with_defaults(parse(plain, {"model": own.model, "model-options": options}))


def test_members_get_their_gain_by_name_but_one_person_does_not(fedrec, shops):
    result = fedrec("train", "--data", shops, "--partition=column:shop", "--rounds=0", "--out=run")
    summary = fedrec_flwr.load("run").summary
    page = Path("run/report.html").read_text(encoding="utf-8")
    assert {n: e["users"] for n, e in summary["per-client"].items()} == {
        "<i>small & co": 29,
        "large": 120,
    }
    small, large = (entry["gain"]["ndcg@20"] for entry in summary["per-client"].values())
    assert small > large and summary["metrics-alone"]["users"] == 150
    for entry in summary["per-client"].values():
        low, high = np.divide(entry["gain-interval"]["ndcg@20"], entry["alone"]["ndcg@20"])
        assert all(f"{low:+.1%} to {high:+.1%}" in text for text in (result.stdout, page))
    assert "&lt;i&gt;small &amp; co" in page and "kiosk" not in page + result.stdout
    assert "few or no test users: 1." in result.stdout
    assert not list(Path("run.private").rglob("tested*"))


def test_dealt_shares_train_alone_only_when_asked_and_users_never_show(fedrec, small_data):
    result = fedrec("train", "--data", small_data, "--clients=3", "--rounds=0", "--out=run")
    summary = fedrec_flwr.load("run").summary
    scores = [entry["metrics"]["ndcg@20"] for entry in summary["per-client"].values()]
    spread = {name: of["ndcg@20"] for name, of in summary["per-client-spread"].items()}
    assert spread == pytest.approx(
        {"least": min(scores), "mean": np.mean(scores), "most": max(scores), "sd": np.std(scores)}
    )
    assert "train-alone=true" in result.stdout and "alone" not in summary["exchange-seconds"]
    for settings in ({"partition": "per-user"}, {"split": "none", "train_alone": True}):
        summary = fedrec_flwr.train(small_data, **QUICK | settings).summary
        assert "per-client" not in summary and "alone" not in summary["exchange-seconds"]


def test_a_failure_alone_leaves_the_run_whole_and_quotes_no_rows(fedrec, shops, monkeypatch):
    def failing(self):
        raise ValueError("user 17 bought something")

    monkeypatch.setattr(Alone, "fitted", failing)
    result = fedrec("train", "--data", shops, "--partition=column:shop", "--rounds=0", "--out=run")
    assert result.exit_code == 0 and "Training alone gave no result" in result.stdout
    assert "user 17" not in Path("run/summary.json").read_text()
    assert fedrec_flwr.load("run").summary["per-client"]["large"].keys() == {"users", "metrics"}


def test_the_examples_are_a_new_user_s_lists(small_data):
    run = fedrec_flwr.train(small_data, **QUICK)
    items = pd.read_csv(small_data / "items.csv", dtype=str).set_index("title")["item"]
    page = (run.path / "report.html").read_text(encoding="utf-8")
    assert len(run.summary["examples"]) == 3
    for example in run.summary["examples"]:
        assert run.recommend(liked=items[example["liked"]], k=5).title.tolist() == example["items"]
        assert all(title in page for title in example["items"])


def test_a_tie_is_called_one_and_a_weak_model_alone_is_owned_up_to():
    figures = {"metrics": 0.3, "alone": 0.2, "gain": 0.1, "gain-interval": [-0.01, 0.21]}
    entry = {name: {"ndcg@20": value} for name, value in figures.items()}
    assert "are a tie" in describe_own_gain(entry)
    assert "+50.0%; 95% interval -5.0% to +105.0%" in describe_own_gain(entry)
    for own_list, said in ((0.25, "north +20.0% (trending, 0.2500)."), (0.19, "")):
        entry["alone-baselines"] = {"trending": {"ndcg@20": own_list}}
        assert describe_weak_alone({"north": entry}).rpartition(": ")[2] == said


def test_compare_shows_each_member_and_trains_it_alone_once_a_seed(fedrec, shops, monkeypatch):
    trained, finished = [], Alone.finished
    monkeypatch.setattr("fedrec_flwr.experiments.publishing.write_png", lambda path, chart: None)
    monkeypatch.setattr(Alone, "finished", lambda *a: trained.append(1) or finished(*a))
    options = ["--data", shops, "--partition=column:shop", "--rounds=1", "--secure-sum=false"]
    options += ["--strategy=weighted-fedavg,fedadam", "--no-centralised", "--metric=recall@10"]
    result = fedrec("compare", *options, "--seeds=2", "--out=out")
    assert len(trained) == 3 * 2
    settings = {"partition": "column:shop", "rounds": 1, "secure_sum": False, "progress": False}
    settings["split"] = "temporal"  # as compare names it
    runs = [fedrec_flwr.train(shops, seed=seed, **settings).summary for seed in (0, 1)]
    intervals = [run["per-client"]["large"]["gain-interval"]["recall@10"] for run in runs]
    row = pd.read_csv("out/clients.csv").query("client == 'large'").iloc[0]
    assert row[["gain low", "gain high"]].tolist() == pytest.approx(np.mean(intervals, 0), abs=1e-5)
    assert "<i>small & co" in result.stdout and "95% interval" in result.stdout


def test_a_sample_of_the_test_users_is_the_same_alone(fedrec, small_data):
    options = ["--clients=3", "--rounds=0", "--train-alone=true", "--test-users=60", "--out=run"]
    result = fedrec("train", "--data", small_data, *options)
    summary = fedrec_flwr.load("run").summary
    assert summary["test-sample"] == 60 / 150 and "a random 40% of them" in result.stdout
    assert 40 < summary["metrics"]["users"] == summary["metrics-alone"]["users"] < 80


def test_a_lead_over_a_baseline_has_its_paired_interval(fedrec, small_data):
    rows = pd.read_csv(small_data / "interactions.csv")
    hidden = rows.groupby("user").sample(1, random_state=0)
    hidden.to_csv("test.csv", index=False)
    rows.drop(hidden.index).to_csv("rows.csv", index=False)
    settings, scores = QUICK | {"test_file": "test.csv", "min_rating": 0, "min_shared_users": 1}, {}
    for model in ("popularity", "gcn"):
        run = fedrec_flwr.train("rows.csv", model=model, **settings)
        hits = hidden.astype(str).merge(run.recommend(), "left", ["user", "item"])
        scores[model] = (1 / np.log2(hits["rank"] + 1)).fillna(0)
    expected = ttest_rel(scores["gcn"], scores["popularity"]).confidence_interval()
    assert run.summary["lead-intervals"]["popularity"] == pytest.approx([*expected], abs=1e-4)
    for interval, said in (([-0.01, 0.1], True), ([0.01, 0.1], False)):
        summary = run.summary | {
            "lead-intervals": dict.fromkeys(run.summary["baselines"], interval)
        }
        assert ("ties, within noise" in describe_run(summary, run.path)) == said


def test_a_mostly_unsold_catalogue_gives_the_same_gains_among_fewer_items(shops, monkeypatch):
    items = pd.read_csv(shops / "items.csv", dtype=str)
    unsold = pd.DataFrame({"item": [f"unsold {number}" for number in range(400)]})
    pd.concat([items, unsold]).to_csv(shops / "items.csv", index=False)
    # Both runs test the same models, and no item outside a graph ties with the unsold ones.
    models, prepare = {}, Gcn.prepare

    def once(model, sums, census):
        arrays = prepare(model, sums, census)
        return models.setdefault((census.users, census.rows), arrays)

    monkeypatch.setattr(Gcn, "prepare", once)
    settings = {"partition": "column:shop", "rounds": 0, "progress": False, "split": "temporal"}
    settings |= {"dimensions": 16, "min_shared_users": 1}
    whole = fedrec_flwr.train(shops, **settings).summary
    monkeypatch.setattr("fedrec_flwr.evaluation.pool._FEWEST_UNSOLD", 100)
    pooled = fedrec_flwr.train(shops, **settings).summary
    assert "test-items" in pooled.keys() - whole.keys() and pooled["examples"] == whole["examples"]
    gains = (run["per-client"]["large"]["gain"]["ndcg@20"] for run in (whole, pooled))
    assert next(gains) == pytest.approx(next(gains), abs=1e-3)
