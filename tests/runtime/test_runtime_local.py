import resource
import subprocess
import sys
from pathlib import Path

import pytest

from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.contracts.strategy import InterruptAfter
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.storage import read_json

SHORT = {"rounds": 3, "propagation-rounds": 2, "patience": 0, "clients": 4}


@pytest.fixture
def interrupted(small_data):
    with pytest.raises(KeyboardInterrupt):
        launch(parse(SHORT, {"data": small_data, "out": "run"}), progress=InterruptAfter(1))
    return RunFolder(Path("run"))


def test_ctrl_c_then_resume_gives_the_unbroken_run(interrupted, small_data, fedrec):
    assert interrupted.read_summary()["status"] == "interrupted"
    assert "holds no finished model" in fedrec("recommend", "run", "--all").stderr
    assert fedrec("train", "--resume", "run").exit_code == 0
    whole, _ = launch(parse(SHORT, {"data": small_data}))
    assert interrupted.model_file.read_bytes() == whole.model_file.read_bytes()
    # The one more is the second hello.
    assert interrupted.read_summary()["exchanges"] == whole.read_summary()["exchanges"] + 1
    assert [entry["round"] for entry in read_json(interrupted.history_file)] == [0, 1, 2, 3]
    assert not interrupted.checkpoints.exists()
    assert "is complete" in fedrec("train", "--resume", "run").stderr


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"rounds": 9}, "rounds cannot change"),
        ({"data": "demo", "seed": 4}, "seed cannot change"),
        ({"resume": "."}, "is not a run folder"),
        ({"resume": None, "out": "run"}, "nothing is overwritten"),
    ],
)
def test_resuming_changes_nothing_that_matters(interrupted, settings, cause):
    before = interrupted.summary_file.read_bytes()
    with pytest.raises(FedrecError, match=cause):
        launch(parse({"resume": "run"}, settings))
    assert interrupted.summary_file.read_bytes() == before


def test_other_data_a_second_server_and_a_damaged_checkpoint_are_refused(interrupted):
    Path("other.csv").write_text("user,item\n" + "".join(f"{n % 9},{n % 7}\n" for n in range(50)))
    with pytest.raises(FedrecError, match="has changed since the run began"):
        launch(parse({"resume": "run", "data": "other.csv"}))
    with interrupted.locked(), pytest.raises(FedrecError, match="is in use"):
        launch(parse({"resume": "run"}))
    (interrupted.checkpoints / "round.safetensors").write_bytes(b"damaged")
    with pytest.raises(FedrecError, match="is damaged"):
        launch(parse({"resume": "run"}))


def test_a_strategy_file_is_found_again_from_another_folder(small_data, monkeypatch):
    Path("mine.py").write_text("from flwr.serverapp.strategy import FedAdam\n")
    settings = {"data": small_data, "strategy": "mine.py:FedAdam", "out": "run"}
    with pytest.raises(KeyboardInterrupt):
        launch(parse(SHORT, settings), progress=InterruptAfter(1))
    monkeypatch.chdir("run")
    assert launch(parse({"resume": "."}))[0].read_summary()["status"] == "completed"


def test_a_write_that_the_system_refuses_ends_in_a_message_and_a_failed_run(small_data):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))

    command = [sys.executable, "-B", "-m", "fedrec_flwr", "train", "--data", small_data]
    ended = subprocess.run([*command, "--out", "run"], preexec_fn=limit, capture_output=True)
    assert ended.returncode == 1 and b"Traceback" not in ended.stderr
    assert b"cannot be written" in ended.stderr and b"--resume run" in ended.stderr
    assert RunFolder(Path("run")).read_summary()["status"] == "failed"
    assert not list(Path("run").rglob("*.partial"))
