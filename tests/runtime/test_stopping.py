"""However a run stops, its folder can be resumed or reused, and the advice is true."""

import importlib.util
import itertools
import os
import shutil
import socket
import subprocess
import sys
import threading
import tomllib
from pathlib import Path
from unittest import mock

import pytest

from client_app.app import app
from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.data.reading.writing import write_dataset
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.protocol import Request
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation import ray as on_ray
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.system.progress import Progress


class Heard(Progress):
    def __init__(self):
        self.last = ""

    def say(self, text):
        self.last = text


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    write_dataset(generate(40, 30, 600, seed=1), data := tmp_path_factory.mktemp("tiny") / "data")
    settings = {"model": "bpr", "clients": 3, "rounds": 2, "patience": 0, "dimensions": 4}
    return parse(settings, {"data": data, "min-item-users": 3})


def stopped_at(moment, config):
    """Ctrl-C before the server's nth change to the disk. `killed/` is the disk at that moment.

    Gives the last thing said, or the number of changes if the run ended before that moment.
    """
    changes, heard = itertools.count(), Heard()

    def watched(change):
        def call(*arguments, **options):
            if threading.current_thread() is threading.main_thread() and next(changes) == moment:
                shutil.copytree(f"{moment}/stopped", f"{moment}/killed")
                raise KeyboardInterrupt
            return change(*arguments, **options)

        return call

    Path(f"{moment}/stopped").mkdir(parents=True)
    names = ("mkdir", "replace", "rmdir", "unlink")
    with mock.patch.multiple(os, **{name: watched(getattr(os, name)) for name in names}):
        try:
            launch(config.changed(out=f"{moment}/stopped/run"), progress=heard)
        except KeyboardInterrupt:
            return heard.last
    return next(changes)


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ctrl_c_or_a_kill_at_any_moment_leaves_a_folder_to_resume_or_reuse(config, every):
    count, ways = stopped_at(-1, config), set()
    whole = Path("-1/stopped/run/model.safetensors").read_bytes()
    for moment in range(count) if every else [1, 3, 5, *range(9, count, count // 3), count - 5]:
        said = stopped_at(moment, config)
        for how in ("killed", "stopped"):
            folder = RunFolder(Path(f"{moment}/{how}/run"))
            if not folder.summary_file.exists():
                way = "reuse"
                launch(config.changed(out=folder.path))
            elif (way := folder.read_summary()["status"]) != "completed":
                launch(parse({"resume": folder.path}))
            assert folder.model_file.read_bytes() == whole, (moment, how)
            ways.add(way)
        assert ("To go on" in said) == (way == "interrupted"), (moment, said)
        assert not folder.checkpoints.exists()
    assert ways == {"reuse", "running", "interrupted", "completed"}


def test_ctrl_c_while_ray_starts_leaves_a_run_to_resume(config):
    with (
        mock.patch.object(on_ray, "run_simulation", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        launch(config.changed(out="run"), "ray")
    assert RunFolder(Path("run")).read_summary()["status"] == "interrupted"
    assert launch(parse({"resume": "run"}))[0].read_summary()["status"] == "completed"


def test_a_failure_that_would_recur_suggests_no_resuming_and_frees_its_folder(config):
    with pytest.raises(FedrecError, match="min-item-users") as failure:
        launch(config.changed(out="run", min_item_users=1000))
    assert "resume" not in str(failure.value)
    assert launch(config.changed(out="run"))[0].read_summary()["status"] == "completed"
    assert "min-item-users" in Path("run.private-2/summary.json").read_text()
    with pytest.raises(FedrecError, match=r"Choose another\.$"):
        launch(config.changed(out="run"))


@pytest.mark.parametrize("rate", [1e3, 1e6, 1e30])
def test_a_diverged_dnn_is_a_message_without_a_traceback(config, caplog, rate):
    with pytest.raises(FedrecError, match="diverged") as failure:
        launch(config.changed(model="dnn", learning_rate=rate, rounds=4))
    assert "resume" not in str(failure.value) and "Traceback" not in caplog.text


def test_resuming_is_not_suggested_once_the_budget_is_lost(config):
    def cut_off(message, context):
        if Request.unpack(message.content).question.share:
            raise KeyboardInterrupt
        return app(message, context)

    private = parse({"data": config.data, "model": "popularity", "epsilon": 1, "out": "run"})
    with pytest.raises(KeyboardInterrupt):
        launch(private, progress=(heard := Heard()), client_app=cut_off)
    assert "Start a new run" in heard.last and "resume" not in heard.last
    with pytest.raises(FedrecError, match="budget is spent"):
        launch(parse({"resume": "run"}))
    assert launch(private)[0].read_summary()["status"] == "completed"


def test_a_missing_ray_is_named_before_anything_is_written(fedrec, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert importlib.util.find_spec("ray") is None
    ended = fedrec("train", "--runtime", "ray")
    assert ended.exit_code == 1 and "needs Ray, which is not installed" in ended.stderr
    assert not list(Path().iterdir())


def test_a_numbered_gpu_is_refused_under_ray_before_anything_is_written(fedrec):
    ended = fedrec("train", "--runtime", "ray", "--device", "cuda:1")
    assert ended.exit_code == 1 and "CUDA_VISIBLE_DEVICES=1" in ended.stderr
    assert not list(Path().iterdir())


def test_on_a_cluster_the_workers_gpus_are_shared_and_not_the_head_s(config, monkeypatch):
    machines = [{"GPU": 8}, {"CPU": 4, "GPU": 1}, {"CPU": 4, "GPU": 1}, {"CPU": 4}, {}]
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    ray = mock.Mock(nodes=lambda: [{"Resources": has} for has in machines])
    monkeypatch.setitem(sys.modules, "ray", ray)
    with mock.patch.object(on_ray, "run_simulation") as started, pytest.raises(FedrecError):
        on_ray.run_on_ray(config.changed(clients=100), print)
    nodes, _, _, backend = started.call_args.args
    assert (nodes, backend["client_resources"]) == (6, {"num_cpus": 1, "num_gpus": 1 / 3})


def test_stop_daemon_leaves_any_other_listener_alone(fedrec, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as own:
        monkeypatch.setenv("FLWR_LOCAL_SUPERLINK_HTTP_API_PORT", str(own.getsockname()[1]))
        assert "no Flower daemon" in fedrec("stop-daemon").stdout


def test_the_version_is_the_project_s_and_needs_no_slow_import():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    command = [sys.executable, "-X", "importtime", "-m", "fedrec_flwr", "--version"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert shown.stdout == f"fedrec {project['version']}\n"
    assert not any(slow in shown.stderr for slow in ("numpy", "pandas", " flwr", "torch"))
