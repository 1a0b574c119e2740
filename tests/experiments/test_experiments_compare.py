import io
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.experiments import publishing, study, trials
from fedrec_flwr.experiments.compare import compare
from fedrec_flwr.experiments.trials import train_once
from fedrec_flwr.models.registry import with_defaults
from fedrec_flwr.reports.content import Chart
from fedrec_flwr.reports.wording import gain_text

ONE_FEDERATED_RUN = {"seeds": 1, "alone": False, "centralised": False}
STRATEGY = """
from strategies import WeightedFedAvg
from fedrec_flwr import FedrecError

class Mine(WeightedFedAvg):
    def configure_train(self, *arguments):
        {body}
"""


@pytest.fixture
def quick(small_data, monkeypatch):
    """Settings for a comparison of a few hundredths of a second a run, and without plots."""
    monkeypatch.setattr(publishing, "write_png", lambda path, chart: None)
    return {"data": small_data, "clients": 3, "rounds": 0}


@pytest.fixture
def launched(monkeypatch):
    """The configurations that were trained; set `stop_at` to interrupt one."""

    class Launched(list):
        stop_at = None

    configs, launch = Launched(), trials.launch

    def counting(config, *arguments, **named):
        if len(configs) == configs.stop_at:
            configs.stop_at = None
            raise KeyboardInterrupt
        configs.append(config)
        return launch(config, *arguments, **named)

    monkeypatch.setattr(trials, "launch", counting)
    return configs


def plug_in(body):
    Path("=mine.py").write_text(STRATEGY.format(body=body))
    for name in [name for name in sys.modules if name.startswith("fedrec_plugin_")]:
        del sys.modules[name]  # as in a new process
    shutil.rmtree("__pycache__", ignore_errors=True)
    return "=mine.py:Mine"


def test_the_command_gives_what_single_runs_give(fedrec, small_data):
    options = ["--data", small_data, "--clients", 3, "--rounds", 0, "--split", "random"]
    result = fedrec("compare", *options, "--seeds", 2, "--epsilon", "2,8", "--out", "out")
    assert result.exit_code == 0
    table = pd.read_csv("out/results.csv")
    for setup, clients, model in (
        ("federated", 3, "gcn"),
        ("centralised", 1, "gcn"),
        ("popularity", 3, "popularity"),
    ):
        settings = {"clients": clients, "rounds": 0, "split": "random", "progress": False}
        runs = [
            fedrec_flwr.train(small_data, model=model, seed=seed, **settings) for seed in (0, 1)
        ]
        scores = [run.metrics["ndcg@20"] for run in runs]
        row = table[(table.setup == setup) & table.epsilon.isna()].iloc[0]
        expected = np.mean(scores), np.std(scores, ddof=1)
        assert (row["ndcg@20"], row["ndcg@20 sd"]) == pytest.approx(expected, abs=1e-5)
        assert f"{expected[0]:.4f} ± {expected[1]:.4f}" in result.stdout
    assert table.dropna(subset="shared-only ndcg@20").epsilon.tolist() == [2, 8]
    assert len(pd.read_csv("out/runs.csv")) == 2 * len(table) == 14
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "shared model only" in page and "with own rows" in page
    assert Path("out/privacy.png").read_bytes().startswith(b"\x89PNG")
    assert not list(Path("out").rglob("*.safetensors"))


def test_csv_on_standard_output_is_the_table_alone(fedrec, quick):
    options = [part for key, value in quick.items() for part in (f"--{key}", value)]
    result = fedrec("compare", *options, "--seeds", 1, "--no-alone", "--format", "csv")
    table = pd.read_csv(io.StringIO(result.stdout))
    assert table.setup.tolist() == ["popularity", "federated", "centralised"]


def test_alone_equals_training_on_each_site_of_the_same_partition(fedrec, quick, small_data):
    dealing = {"partition": "skewed", "split": "random", "model": "dnn", "rounds": 1}
    findings = compare(quick | dealing, seeds=1, centralised=False)
    fedrec("partition", small_data, "sites", "--clients=3", "--partition=skewed", "--split=random")
    own = dealing | {"partition": "random", "clients": 1, "min_shared_users": 1, "progress": False}
    sites = [Path(f"sites/site-{number}") for number in range(3)]
    for site in sites:
        shutil.copytree("sites/public", site, dirs_exist_ok=True)
    parts = [fedrec_flwr.train(site, **own).metrics for site in sites]
    sizes = [pd.read_csv(site / "interactions.csv").groupby("user").size() for site in sites]
    ratings = [np.ceil(size / 5).sum() for size in sizes]
    table = findings.frames["results"].set_index("setup")
    alone, users = table.loc["each client alone"], [part["users"] for part in parts]
    assert len(set(users)) == 3 and alone["users"] == table.loc["federated", "users"]
    assert alone["ndcg@20"] == pytest.approx(
        np.average([p["ndcg@20"] for p in parts], weights=users), rel=1e-3
    )
    squared = np.average([part["rmse"] ** 2 for part in parts], weights=ratings)
    assert alone["rmse"] == pytest.approx(squared**0.5, rel=1e-4)


def strategies_of(findings):
    (table,) = (b for b in findings.page.blocks() if getattr(b, "name", "") == "strategies")
    return pd.DataFrame(table.rows, columns=table.columns).set_index("strategy"), table.note


def test_strategies_train_the_same_model_with_as_many_clients(quick):
    settings = {"clients": 10, "rounds": 1, "secure-sum": False, "client-fraction": 0.1}
    settings |= {"strategy": "weighted-fedavg,fedavg,median", "partition": "dirichlet:0.1"}
    findings = compare(quick | settings | {"min-item-users": 5}, **ONE_FEDERATED_RUN)
    table, note = strategies_of(findings)
    assert table["clients a round"].tolist() == ["3"] * 3 and "median client" not in note
    assert len({spread.mean for spread in table["before FedAvg"]}) == 1
    assert "propagation-rounds" not in table
    assert table["server-momentum"]["median"] != table["server-momentum"]["weighted-fedavg"]


def test_a_robust_strategy_by_itself_says_that_it_has_no_graph(quick):
    settings = {"rounds": 1, "secure-sum": False, "strategy": "median"}
    assert "no graph" in strategies_of(compare(quick | settings, **ONE_FEDERATED_RUN))[1]


def test_a_budget_is_set_against_clients_alone_on_its_own_partition(quick):
    settings = quick | {"partition": "dirichlet:0.1", "split": "random", "epsilon": 8}
    findings = compare(settings, seeds=1, centralised=False)
    scores = findings.frames["results"].fillna(0).set_index(["setup", "epsilon"])["ndcg@20"]
    run = fedrec_flwr.train(**settings, train_alone=True, progress=False)
    alone = scores["each client alone as dealt under ε", 0]
    assert alone == pytest.approx(run.summary["metrics-alone"]["ndcg@20"], abs=1e-5)
    assert alone != scores["each client alone", 0]
    (table,) = (b for b in findings.page.blocks() if getattr(b, "name", "") == "results")
    (row,) = (dict(zip(table.columns, r, strict=True)) for r in table.rows if "ε=8" in r[0])
    assert row["vs alone"] == gain_text(scores["federated", 8], alone)


def test_models_share_one_split_and_only_uploads_are_noised(quick, launched):
    findings = compare(quick | {"model": "gcn,paper-dnn", "rounds": 1, "local-epochs": 1}, seeds=1)
    filled = [with_defaults(config) for config in launched]
    assert {(c.split, c.test_fraction, c.use_time) for c in filled} == {("temporal", 0.2, True)}
    noised = [c.clients for c in filled if c.coordinate_epsilon or c.pseudo_ratio]
    assert noised == [3] and not findings.failures


def test_a_client_with_nothing_to_learn_from_is_still_tested(quick):
    rows = pd.read_csv(quick["data"] / "interactions.csv")
    rows[rows.user.isin(rows.user.unique()[:12])].to_csv("few.csv", index=False)
    settings = {"data": "few.csv", "partition": "per-user", "split": "cold-users"}
    findings = compare(quick | settings | {"test-fraction": 0.4}, seeds=1)
    assert not findings.failures and findings.frames["results"].users.nunique() == 1


def test_an_interrupted_comparison_goes_on_where_it_stopped(quick, launched):
    whole = compare(quick | {"out": "whole"}, seeds=2).frames["runs"]
    count = len(launched)
    launched.clear()
    launched.stop_at = 4  # on the second seed
    with pytest.raises(KeyboardInterrupt):
        compare(quick, seeds=2)
    resumed = compare(quick, seeds=2).frames["runs"]
    assert len(launched) == count
    pd.testing.assert_frame_equal(*(f.drop(columns="train-seconds") for f in (whole, resumed)))


def test_a_folder_may_grow_but_not_change(quick, launched, small_data):
    settings = quick | {"out": "out", "data": shutil.copytree(small_data, "data")}
    compare(settings, seeds=1, alone=False)
    compare(settings, seeds=2, alone=False)
    assert [config.seed for config in launched] == [0, 0, 0, 1, 1, 1]
    before = Path("out/results.csv").read_bytes()
    with pytest.raises(FedrecError, match="differs in: dimensions"):
        compare(settings | {"dimensions": 8}, seeds=2, alone=False)
    with pytest.raises(FedrecError, match="differs in: seed"):
        compare(settings, seeds=1, alone=False)
    pd.read_csv("data/interactions.csv")[:-1].to_csv("data/interactions.csv", index=False)
    with pytest.raises(FedrecError, match="differs in: data"):
        compare(settings, seeds=2, alone=False)
    assert Path("out/results.csv").read_bytes() == before and len(launched) == 6


def test_a_failed_run_is_reported_and_an_edited_strategy_runs_again(fedrec, quick):
    options = ["--data", quick["data"], "--clients=3", "--rounds=1", "--seeds=1", "--no-alone"]
    options += ["--strategy", "weighted-fedavg", "--strategy", plug_in("raise FedrecError('<no>')")]
    failed = fedrec("compare", *options, "--out=out")
    assert failed.exit_code == 1 and "<no>" in failed.stderr and "--resume" not in failed.stderr
    assert "&lt;no&gt;" in Path("out/report.html").read_text(encoding="utf-8")
    plug_in("return super().configure_train(*arguments)")
    assert "1 runs to do, 3 done" in fedrec("compare", *options, "--out=out").stderr
    assert "'=mine.py:Mine" in pd.read_csv("out/results.csv").strategy.tolist()
    plug_in("return list(super().configure_train(*arguments))")
    assert "differs in: code" in fedrec("compare", *options, "--out=out").stderr


def test_foreign_busy_and_damaged_folders_are_refused(quick):
    Path("notes").mkdir()
    Path("notes/results.csv").write_text("mine")
    for out in ("notes", "notes/results.csv"):
        with pytest.raises(FedrecError, match="nothing is overwritten"):
            compare(quick | {"out": out})
    assert [path.read_text() for path in Path("notes").iterdir()] == ["mine"]
    compare(quick | {"out": "out"}, seeds=1, alone=False)
    with FileLock("out/.lock"), pytest.raises(FedrecError, match="in use"):
        compare(quick | {"out": "out"}, seeds=1, alone=False)
    next(Path("out/trials").iterdir()).write_text(json.dumps([]))
    with pytest.raises(FedrecError, match="damaged"):
        compare(quick | {"out": "out"}, seeds=1, alone=False)


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({"model": "gcn,nothing"}, {}, "model='nothing'"),
        ({"strategy": "krum", "rounds": 1}, {}, "secure-sum=false"),
        ({"epsilon": [1, -1]}, {}, "epsilon=-1"),
        ({"trust": "shared"}, {}, "give an epsilon"),
        ({"split": "none"}, {}, "no test rows"),
        ({"clients": 1}, {}, "needs a federation"),
        ({"resume": "x"}, {}, "start it again"),
        ({}, {"seeds": 0}, "at least 1"),
        ({}, {"metric": "rmse"}, "metric='rmse'"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(quick, settings, arguments, cause):
    with pytest.raises(FedrecError, match=cause):
        compare(quick | settings, **arguments)
    assert not list(Path().iterdir())


def test_the_runs_baselines_get_rows_and_the_best_judges_the_verdict(quick, monkeypatch):
    def with_baselines(*arguments):
        record = train_once(*arguments)
        flat = {name: dict.fromkeys(record["metrics"], value) for name, value in scores.items()}
        return record | {"baselines": flat}

    scores = {"repeats": 0.01, "trending": 0.9}
    monkeypatch.setattr(study, "train_once", with_baselines)
    findings = compare(quick | {"epsilon": 3}, seeds=2, alone=False)
    table = findings.frames["results"].set_index("setup")
    assert table.index.tolist()[:4] == ["popularity", "repeats", "trending", "federated"]
    assert table["recall@5"][list(scores)].to_dict() == scores
    assert findings.frames["runs"].setup.tolist().count("trending") == 2
    assert "against 0.9000 with the recent best-sellers" in findings.page.verdict
    charts = {block.name: block for block in findings.page.blocks() if isinstance(block, Chart)}
    assert {"popularity", *scores} <= {line.label for line in charts["recall-by-k"].series}
    assert {"popularity", *scores} <= {bar.label for bar in charts["privacy"].bars}


def test_it_hands_out_no_model_and_no_log(quick):
    compare(quick, seeds=1, centralised=False)
    assert list(Path().rglob("*.csv")) and not list(Path().rglob("*.safetensors"))
