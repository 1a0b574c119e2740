import io
import shutil
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse, read_toml
from fedrec_flwr.experiments import search_space, settings_file, trials
from fedrec_flwr.experiments.tune import tune
from fedrec_flwr.models.registry import MODELS, refuse_unused, with_defaults
from server_app.app import TUTORIAL_KEYS

PROJECT = Path(__file__).parents[2]


@pytest.fixture
def quick(small_data):
    return {"data": small_data, "model": "bpr", "clients": 3, "rounds": 2, "local-epochs": 2}


def validation(run):
    return run.history["validation.ndcg@20"][run.summary["best-round"]]


def test_the_first_trial_is_untuned_and_the_file_repeats_the_best(fedrec, quick):
    options = [f"--{key}={value}" for key, value in quick.items()]
    result = fedrec("tune", *options, "--trials=7", "--format=csv")
    table = pd.read_csv(io.StringIO(result.stdout))
    scores = table["validation ndcg@20"]
    assert len(table) == 7 and "local-epochs" not in table
    assert scores[0] == pytest.approx(validation(fedrec_flwr.train(progress=False, **quick)))
    tuned = fedrec_flwr.train(config="tuned.toml", progress=False)
    assert validation(tuned) == pytest.approx(scores.max()) and scores.max() > scores[0]
    assert table.note.dropna().to_dict() == {scores.idxmax(): "best"}


def test_flower_accepts_the_file(quick):
    from flwr.common.config import fuse_dicts, get_project_config, parse_config_args

    settings = quick | {"model-options": "negatives=2", "secure-sum": False}
    tune(settings, count=3, search=["model-options.regularisation=0.001..0.1", "dimensions=8,16"])
    overrides = parse_config_args(["tuned.toml"])
    assert {type(value) for value in overrides.values()} <= {bool, int, float, str}
    fused = fuse_dicts(get_project_config(PROJECT)["tool"]["flwr"]["app"]["config"], overrides)
    ours = {key: value for key, value in fused.items() if key not in TUTORIAL_KEYS}
    assert parse(ours) == parse(read_toml("tuned.toml"))
    assert parse(ours).model_options["negatives"] == 2


plain = st.booleans() | st.integers(-99, 99) | st.floats(-9, 9) | st.text(max_size=6)
nested = st.recursive(plain, lambda v: st.lists(v) | st.dictionaries(st.text(), v), max_leaves=4)


@given(st.dictionaries(st.text(max_size=6), nested, max_size=3))
def test_option_tables_survive_as_text(options):
    config = parse({"strategy-options": options})
    assert parse(tomllib.loads(settings_file.settings_toml(config))) == config


def test_test_rows_do_not_steer_it(quick, small_data):
    rows = pd.read_csv(small_data / "interactions.csv").sort_values(["user", "timestamp"])
    rows["timestamp"] = range(10**9, 10**9 + len(rows))
    last = rows.groupby("user").tail(1).index
    unseen = {u: min(set(rows.item) - set(items)) for u, items in rows.groupby("user").item}
    other = rows.copy()
    other.loc[last, "item"] = other.user[last].map(unseen)
    tables = []
    for name, frame in (("a", rows), ("b", other)):
        frame.to_csv(Path(shutil.copytree(small_data, name), "interactions.csv"), index=False)
        tables.append(tune(quick | {"data": name, "out": f"{name}.toml"}, count=7).frame())
    pd.testing.assert_frame_equal(*tables)
    scores = [fedrec_flwr.train(config=f"{name}.toml", progress=False).metrics for name in "ab"]
    assert scores[0] != scores[1]


def test_a_small_space_is_searched_once_and_errors_are_minimised(quick):
    settings = quick | {"model": "dnn", "rounds": 1}
    table = tune(settings, metric="rmse", search=["local-epochs=1,2,3"]).frame()
    assert sorted(table["local-epochs"]) == ["1", "2", "3"]
    assert table.note[table["validation rmse"].idxmin()] == "best"


@pytest.mark.parametrize("seed", range(3))
def test_no_point_is_trained_twice_and_none_is_left_out(quick, monkeypatch, seed):
    def scored(config, *_):
        trained.append((config.local_epochs, config.dimensions))
        score = {"ndcg@20": 1 - abs(config.local_epochs - 3) / 10 + config.dimensions / 1000}
        history = [{"round": 1, "validation": score}]
        return {"history": history, "best-round": 1, "config": config.settings()}

    trained = []
    monkeypatch.setattr(trials, "train_once", scored)
    search = ["local-epochs=1..5", "dimensions=8,16,32"]
    tuning = tune(quick | {"seed": seed, "dimensions": 8}, count=20, search=search)
    assert sorted(trained) == [(e, d) for e in range(1, 6) for d in (8, 16, 32)]
    assert tuning.tried[tuning.best].point == {"local-epochs": 3, "dimensions": 32}


def test_failures_and_an_interrupt_lose_nothing(quick, monkeypatch):
    launch, calls = trials.launch, []

    def eventful(*arguments, **named):
        calls.append(1)
        if len(calls) == 2:
            Path("tuned.toml").write_text("someone else's")
            raise FedrecError("diverged")
        if len(calls) == 4:
            raise KeyboardInterrupt
        return launch(*arguments, **named)

    monkeypatch.setattr(trials, "launch", eventful)
    tuning = tune(quick)
    assert tuning.interrupted and [a.error for a in tuning.tried] == ["", "diverged", ""]
    assert Path("tuned.toml").read_text() == "someone else's"
    assert read_toml(tuning.file)["model"] == "bpr"
    with pytest.raises(FedrecError, match="nothing is overwritten"):
        tune(quick)


@pytest.mark.parametrize(
    ("settings", "arguments", "cause"),
    [
        ({"epsilon": 3}, {}, "no budget covers"),
        ({"strategy-options": "epsilon=3"}, {}, "no budget covers"),
        ({"model": "gcn", "rounds": 0, "local-epochs": None}, {}, "no training to tune"),
        ({"out": "best.txt"}, {}, r"ends in \.toml"),
        ({}, {"metric": "rmse"}, "such as dnn"),
        ({}, {"count": 0}, "at least one trial"),
        ({}, {"search": ["seed=1,2"]}, "choose among"),
        ({}, {"search": ["dropout=0.5..0.1"]}, "the lower one first"),
        ({}, {"search": ["dropout=0..2"]}, "dropout=2"),
        ({}, {"search": ["model-options.none=1,2"]}, "model-options: none"),
    ],
)
def test_bad_requests_are_refused_before_any_training(quick, settings, arguments, cause):
    with pytest.raises(FedrecError, match=cause):
        tune(quick | settings, **arguments)
    assert not list(Path().iterdir())


def test_without_optuna_the_error_names_the_extra(quick, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(FedrecError, match=r"\[tune\]"):
        tune(quick)


@pytest.mark.parametrize("model", [name for name in MODELS if name != "popularity"])
def test_each_model_accepts_its_own_default_space(model):
    config = parse({"model": model})
    space = search_space.default_space(with_defaults(config), ())
    assert "learning-rate" in space
    for key, values in space.items():
        ends = (values.low, values.high) if isinstance(values, search_space.Range) else values
        for value in ends:
            refuse_unused(search_space.applied(config, {key: value}))
