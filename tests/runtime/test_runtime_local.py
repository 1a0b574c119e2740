import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest
from flwr.app import Context, RecordDict

from client_app.tasks import Tasks
from fedrec_flwr import FedrecError
from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.contracts.strategy import InterruptAfter
from fedrec_flwr.models.early_stopping import EarlyStopping
from fedrec_flwr.models.two_stage.gcn import Gcn
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.simulation.local import LocalGrid
from fedrec_flwr.storage import read_json
from server_app.app import given_settings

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


@pytest.mark.parametrize(
    ("began", "default"),
    [
        ({"secure-sum": False}, "true"),
        ({"seed": 3}, "0"),
        ({"epsilon": 2}, "off"),
        ({"dimensions": 8}, "auto"),
    ],
)
def test_resuming_heeds_an_option_given_at_its_default(small_data, fedrec, began, default):
    with pytest.raises(KeyboardInterrupt):
        launch(parse(SHORT, began, {"data": small_data, "out": "run"}), progress=InterruptAfter(1))
    ((key, value),) = began.items()
    assert f"{key} cannot change" in fedrec("train", "--resume", "run", f"--{key}", default).stderr
    same = ["--model", "gcn", "--clip", "auto", f"--{key}", value]
    assert fedrec("train", "--resume", "run", *same).exit_code == 0


def test_of_flower_s_run_config_only_overridden_or_edited_keys_are_given():
    grid, passed = LocalGrid(), RunConfig().settings() | {"resume": "run", "clients": 4}
    grid.run.override_config = {"resume": "run", "secure-sum": True}
    given = given_settings(grid, Context(1, 1, {}, RecordDict(), passed))
    assert given.model_fields_set == {"resume", "secure_sum", "clients"}


def test_a_progress_line_names_the_round_that_it_shows_the_validation_of(small_data, fedrec):
    shown = fedrec("train", "--data", small_data, "--rounds", 3, "--patience", 0, "--out", "run")
    history = read_json(RunFolder(Path("run")).history_file)
    assert re.findall(r"after round (\d): ([\d.]+)", shown.stderr) == [
        (str(number), f"{history[number]['validation']['ndcg@20']:.4f}") for number in (1, 2)
    ]


@pytest.mark.parametrize("secure", [True, False])
def test_a_failing_simulated_client_is_lost_alone_and_named(small_data, monkeypatch, secure):
    train = Tasks._train
    monkeypatch.setattr(Tasks, "_train", lambda s, c, *a: 1 / 0 if c == 2 else train(s, c, *a))
    config = parse(SHORT, {"data": small_data, "secure-sum": secure, "rounds": 4})
    folder, _ = launch(config)
    assert read_json(folder.history_file)[-1]["clients"] == 3
    monkeypatch.setattr(Gcn, "train", lambda *_: int("alice"))
    with pytest.raises(FedrecError, match="ValueError") as failure:
        launch(config)
    assert "NaN" not in str(failure.value)


def test_early_stopping_keeps_any_gain_but_only_a_real_one_renews_the_patience():
    stopping = EarlyStopping(patience=2)
    seen = [(stopping.keeps(score, 0.1), stopping.should_stop) for score in (1, 0.5, 2, 2.05, 2)]
    assert seen == [(True, False), (False, False), (True, False), (True, False), (False, True)]
    endless = EarlyStopping(patience=0)
    assert all(endless.keeps(score) and not endless.should_stop for score in (3, 2, 1))


IMPORTS = """
import sys
import fedrec_flwr, fedrec_flwr.cli.main
run = fedrec_flwr.load("run")
run.recommend()
assert "flwr" not in sys.modules
from flwr.supercore import telemetry
from fedrec_flwr.system.offline import switch_off_reports
telemetry.FLWR_TELEMETRY_ENABLED = "1"  # as an import before the switch would leave it
switch_off_reports()
assert telemetry.FLWR_TELEMETRY_ENABLED == "0"
"""


def test_using_a_run_imports_no_flower_and_an_earlier_import_is_silenced(small_data):
    launch(parse({"data": small_data, "model": "popularity", "out": "run"}))
    subprocess.run([sys.executable, "-c", IMPORTS], check=True)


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
