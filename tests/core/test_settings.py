import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from fedrec_flwr import FedrecError
from fedrec_flwr.config import KEYS, RunConfig, parse

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def test_flower_gets_every_key_with_its_default():
    flowers = PROJECT["tool"]["flwr"]["app"]["config"]
    assert set(flowers) == set(KEYS)
    assert parse(flowers) == RunConfig()


def test_the_docs_list_every_key():
    text = (ROOT / "docs/settings.md").read_text()
    assert [key for key in KEYS if f"`{key}`" not in text] == []


def test_flower_run_has_nothing_to_install():
    project = PROJECT["project"]
    extras = [one for extra in project["optional-dependencies"].values() for one in extra]
    names = {re.match(r"[\w-]+", one)[0] for one in project["dependencies"] + extras}
    assert names == set(PROJECT["tool"]["uv"]["exclude-dependencies"])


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
