import json
import pkgutil
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

from fedrec_flwr import FedrecError
from fedrec_flwr.config import KEYS, RunConfig, parse
from fedrec_flwr.models.networks.bpr import Bpr
from fedrec_flwr.models.registry import build_model, model_class
from server_app.app import TUTORIAL_KEYS
from server_app.plan import make_plan

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_flower_gets_every_key_with_its_default():
    flowers = PROJECT["tool"]["flwr"]["app"]["config"]
    assert set(flowers) == {*KEYS, *TUTORIAL_KEYS}
    assert parse({key: flowers[key] for key in KEYS}) == RunConfig()


def test_the_docs_list_every_key():
    text = (ROOT / "docs/settings.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in text] == []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"client": 3}, "Unknown setting 'client'. Did you mean clients"),
        ({"clients": "many"}, "clients='many'"),
        ({"clients": 2.5}, "clients=2.5"),
        ({"clients": True}, "clients=True"),
        ({"clients": 0}, "clients=0"),
        ({"clients": 10**9}, "clients=1000000000"),
        ({"epsilon": 0}, "epsilon=0"),
        ({"epsilon": -1}, "epsilon=-1"),
        ({"epsilon": "nan"}, "epsilon='nan'"),
        ({"epsilon": False}, "epsilon=False"),
        ({"split": "latest"}, "split='latest'"),
        ({"partition": "column:"}, "partition: choose"),
        ({"secure-sum": "perhaps"}, "secure-sum='perhaps'"),
        ({"trust": "shared", "secure-sum": False}, "trust=shared needs secure-sum=true"),
        ({"rounds": 0, "propagation-rounds": 0}, "trains nothing"),
        ({"strategy-options": "a b"}, "strategy-options='a b'"),
    ],
)
def test_bad_settings_are_refused_by_name(values, message):
    with pytest.raises(FedrecError, match=message):
        parse(values)


def test_text_means_the_same_as_typed_values():
    typed = parse({"clients": 4, "secure_sum": False, "model_options": {"a": 1, "b": "x"}})
    assert parse({"clients": "4", "secure-sum": "false", "model-options": "a=1, b='x'"}) == typed


def test_options_win_over_the_file(fedrec, small_data, tmp_path):
    (tmp_path / "run.toml").write_bytes(
        b'\xef\xbb\xbfclients = 4\r\nmodel = "popularity"\r\nseed = 1'
    )
    result = fedrec("train", "-c", "run.toml", "--data", small_data, "--clients", 5)
    assert re.match(r"popularity on .*, 5 clients", result.stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--clients", 2], "secure-sum=false"),
        (["--clients", 151], "clients=151 is more than the 150 users"),
        (["--model", "svd"], "model='svd'"),
        (["--model-options", "depth=3"], "model-options: depth"),
        (["--runtime", "spark"], "runtime='spark'"),
        (["-c", "missing.toml"], "missing.toml"),
    ],
)
def test_a_refused_run_leaves_nothing(fedrec, small_data, tmp_path, arguments, message):
    result = fedrec("train", "--data", small_data, *arguments)
    assert result.exit_code == 1 and message in result.stderr
    assert not list(tmp_path.iterdir())


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from fedrec_flwr.cli.main import app\n"
        "app(['--help'], standalone_mode=False)\n"
        "sys.exit(sorted({'torch', 'pandas', 'flwr', 'scipy'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "recommend" in result.stdout


class WithDropout(Bpr):
    """It declares nothing, so it may read what `Bpr` does not."""


UNUSED_UNDER_A_BUDGET = {
    "learning-rate": 0.008, "weight-decay": 0.1, "clip": 1.0, "local-epochs": 2, "dropout": 0.1,
    "batch-size": 64, "patience": 5, "min-item-users": 5,
}  # fmt: skip


@pytest.mark.parametrize(
    ("run", "key", "value"),
    [
        *(({"epsilon": 3}, *pair) for pair in UNUSED_UNDER_A_BUDGET.items()),
        ({"epsilon": 3, "model": "dnn"}, "learning-rate", 0.008),
        ({"epsilon": 3, "model": "bpr"}, "patience", 2),
        ({}, "clip", 0.5),
        ({"rounds": 0}, "learning-rate", 0.1),
        ({"model": "bpr"}, "propagation-rounds", 2),
        ({"model": "lightgcn"}, "dropout", 0.2),
        ({"model": "paper-gcn"}, "min-item-users", 2),
        ({"model": "popularity"}, "rounds", 3),
    ],
)
def test_a_setting_that_the_model_would_ignore_is_refused(small_data, run, key, value):
    with pytest.raises(FedrecError, match=f"^{key}={value} would have no effect on model="):
        make_plan(parse(run, {"data": small_data, key: value}))


@pytest.mark.parametrize(
    "run",
    [
        {"epsilon": 3, "patience": 0, "model-options": "server-step=1.5"},
        {"epsilon": 3, "model": "bpr", "clip": 0.5, "learning-rate": 0.1},
        {"model": "paper-dnn", "clip": 0.5},
        {"model": "popularity", "rounds": 0},
        {"model": f"{__name__}:WithDropout", "dropout": 0.2},
    ],
)
def test_a_setting_that_may_have_an_effect_is_kept(small_data, run):
    given = parse(run)
    planned = make_plan(given.changed(data=small_data)).config
    assert all(getattr(planned, name) == getattr(given, name) for name in given.model_fields_set)


def test_a_private_run_of_format_1_keeps_its_step(small_data, tmp_path):
    stored = {"data": small_data, "epsilon": 3, "learning-rate": 0.7, "weight-decay": 0.01}
    summary = {"format": 1, "status": "failed", "run": "r", "config": parse(stored).settings()}
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    plan = make_plan(parse({"resume": tmp_path}))
    ones = {"embedding": np.ones((1, 1))}
    step = build_model(plan.config, plan.public).private_step(ones, {}, ones, 1)
    assert step["embedding"].item() == pytest.approx(0.7 * (1 - 0.01))


def test_no_file_of_the_models_package_is_taken_for_a_model():
    for found in pkgutil.iter_modules([str(ROOT / "fedrec_flwr/models")]):
        with pytest.raises(FedrecError, match="choose gcn, dnn"):
            model_class(parse({"model": found.name}))


@pytest.mark.parametrize(
    ("model", "epsilon", "message"),
    [
        ("two_stage.dnn:Dnn", 3, "needs exact sums"),
        ("private.gcn:PrivateGcn", None, "give epsilon"),
    ],
)
def test_a_class_of_the_other_privacy_mode_is_refused(model, epsilon, message):
    with pytest.raises(FedrecError, match=message):
        make_plan(parse({"model": f"fedrec_flwr.models.{model}", "epsilon": epsilon}))


@pytest.mark.parametrize(
    ("key", "meant"),
    [
        ("use-time", False),
        ("train-alone", False),
        ("time-column", "none"),
        ("min-rating", "none"),
        ("dropout", 0),
        ("patience", 0),
        ("epsilon", None),
    ],
)
def test_off_means_off(key, meant):
    assert parse({key: "off"}) == parse({key: "OFF"}) == parse({key: meant})


@pytest.mark.parametrize("more", [{"dimensions": "off"}, {"coordinate-epsilon": "off"}])
def test_off_is_refused_where_a_default_would_stay_on(more):
    with pytest.raises(FedrecError, match=f"{next(iter(more))}='?off"):
        parse({"model": "paper-dnn"}, more)
