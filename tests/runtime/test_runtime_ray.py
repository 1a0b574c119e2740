"""Flower's own simulation engine: through `fedrec train --runtime ray`, and `flwr run .`."""

import io
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from flwr.cli.build import build_fab_from_disk

from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation.launch import launch
from server_app.daemon import check_working_directory

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = ("fedrec_flwr", "client_app", "server_app", "strategies")
SHORT = {"rounds": 2, "propagation-rounds": 2}
pytestmark = pytest.mark.usefixtures("own_ray_folder")


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    for package in PACKAGES:
        shutil.copytree(ROOT / package, folder / package, ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "uv.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def test_uv_is_told_that_this_very_version_needs_nothing():
    own = {key: PROJECT["project"][key] for key in ("name", "version")}
    assert PROJECT["tool"]["uv"] == {"dependency-metadata": [own | {"requires-dist": []}]}


def test_only_code_goes_to_the_nodes(checkout):
    for name in ("runs/a/summary.json", "sites/site-0/rows.json", "strategies/rows.json", "x.py"):
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        (checkout / name).write_text("{}")
    names = set(zipfile.ZipFile(io.BytesIO(build_fab_from_disk(checkout))).namelist())
    code = {str(p.relative_to(checkout)) for n in PACKAGES for p in (checkout / n).rglob("*.py")}
    code.add("fedrec_flwr/reports/page/bundled.json")
    assert names - {"pyproject.toml", ".info/CONTENT", "LICENSE"} == code


def test_a_daemon_in_a_checkout_of_other_code_is_refused(checkout, monkeypatch):
    app = shutil.copytree(checkout, checkout.with_name("app"))
    check_working_directory(app)
    monkeypatch.chdir(checkout)
    check_working_directory(app)
    (checkout / "client_app/gate.py").write_text("")
    with pytest.raises(FedrecError, match=r"would run .*gate\.py"):
        check_working_directory(app)


@pytest.mark.slow
def test_ray_survives_ctrl_c_and_gives_the_model_of_one_process(small_data, fedrec_process, block):
    settings = ["--data", small_data, "--rounds", 6, "--propagation-rounds", 2, "--patience", 0]
    words = shlex.split(block("ray.md", "sh", "--runtime ray"))
    command = [*words, *map(str, settings), "--out", "run"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as process:
        next(line for line in process.stderr if line.startswith("round 1 "))
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        rest = process.stderr.read()
    assert process.returncode == 130 and "--resume run" in rest and "Traceback" not in rest, rest
    assert RunFolder(Path("run")).read_summary()["status"] == "interrupted"
    assert list(Path("run.private/clients/0").glob("nonce-*"))  # the masks were real
    assert fedrec_process("train", "--resume", "run", "--runtime", "ray").returncode == 0
    assert fedrec_process("train", *settings, "--out", "local").returncode == 0
    assert (
        Path("run/model.safetensors").read_bytes() == Path("local/model.safetensors").read_bytes()
    )


@pytest.mark.slow
def test_a_failure_under_ray_is_a_message_and_exit_code_1(small_data, fedrec_process):
    settings = ["--data", small_data, "--min-item-users", 1000, "--model", "bpr", "--out", "run"]
    ended = fedrec_process("train", "--runtime", "ray", *settings)
    assert ended.returncode == 1 and "Traceback" not in ended.stderr
    assert "min-item-users" in RunFolder(Path("run")).read_summary()["error"]


AS_FLWR_RUN = """
import json, os, sys
from unittest import mock
sys.argv[0] = "/bin/flwr-simulation"
if sys.argv[1] == "ray-first":
    import ray
import client_app.app
from ray._common.usage import usage_lib
from ray._private import ray_constants, services

def probes(environment):
    with mock.patch.dict(os.environ, environment), mock.patch("requests.get") as get:
        usage_lib.get_cluster_config_to_report(os.path.expanduser("~/ray_bootstrap_config.yaml"))
    return get.called

with mock.patch.object(services, "ConsolePopen") as started:
    services.start_ray_process(["dashboard"], ray_constants.PROCESS_TYPE_DASHBOARD, False)
print(json.dumps({
    "probes": [probes({}), probes(started.call_args.kwargs["env"])],
    "open": ray_constants.ENABLE_RAY_CLUSTER,
    "uv": ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV,
    "home": os.environ["HOME"],
}))
"""


@pytest.mark.parametrize("case", ["bare", "ray-first", "cluster"])
def test_the_app_sets_ray_s_switches_for_flwr_run_unless_a_cluster_is_named(tmp_path, case):
    """Ray is not started, and its probes are mocked."""
    unset = ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    environment |= {"RAY_ADDRESS": "127.0.0.1:1"} if case == "cluster" else {}
    command = [sys.executable, "-c", AS_FLWR_RUN, case]
    seen = json.loads(subprocess.check_output(command, env=environment))
    cluster = case == "cluster"
    assert seen == {"probes": [True, cluster], "open": cluster, "uv": False, "home": str(tmp_path)}


@pytest.fixture
def flwr(checkout, tmp_path, monkeypatch, block):
    """Run a command in the checkout, with a daemon that is this test's own."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    monkeypatch.setenv("FLWR_LOCAL_SUPERLINK_HTTP_API_PORT", port)
    monkeypatch.setenv("FLWR_HOME", str(tmp_path / "flwr"))
    # The app itself must keep `uv sync` from installing. Offline, uv would fail rather than fetch.
    monkeypatch.delenv("FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION")
    monkeypatch.setenv("UV_OFFLINE", "1")

    def call(command):
        ended = subprocess.run(
            command, shell=True, cwd=checkout, capture_output=True, text=True, timeout=600
        )
        return re.sub(r"\x1b\[\d+m", "", ended.stdout).strip()

    yield call
    assert call(block("ray.md", "sh", "stop-daemon")).startswith("Stopped Flower's daemon")
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.1", int(port)))


@pytest.mark.skipif(os.cpu_count() < 2, reason="Flower gives each worker two cores")
def test_flwr_run_trains_a_dropped_in_strategy_and_says_when_it_fails(flwr, checkout, block):
    (checkout / "strategies/short_steps.py").write_text(block("strategies.md", "python", "FedAvg"))
    before = {path: path.read_bytes() for path in checkout.rglob("*") if path.is_file()}

    log = flwr(block("ray.md", "sh", "flwr run ."))
    assert "No additional application dependencies needed installation" in log
    (run,) = (path.parent for path in checkout.glob("runs/*/summary.json"))
    local, _ = launch(parse(SHORT))
    assert "num-supernodes is 2, and the run has 10 clients" in log
    assert RunFolder(run).read_summary()["flower-run-id"] in run.name
    assert RunFolder(run).model_file.read_bytes() == local.model_file.read_bytes()

    failed = flwr("""flwr run . --stream -c "clients=2 out='runs/own'" """)
    assert "The run failed: clients=2" in failed.splitlines()[-1]
    assert RunFolder(checkout / "runs/own").read_summary()["status"] == "failed"

    command = block("strategies.md", "sh", "flwr run .").strip()
    settings = "num-server-rounds=1 lr=0.02 propagation-rounds=0 out='runs/own'"
    log = flwr(f'{command} -c "{settings}"')
    summary = json.loads((checkout / "runs/own/summary.json").read_text())
    assert (summary["status"], summary["config"]["strategy"]) == ("completed", "short-steps"), log
    assert (summary["rounds"], summary["config"]["learning-rate"]) == (1, 0.02)
    assert all(path.read_bytes() == content for path, content in before.items())
