import random
import shlex
import shutil
import subprocess
import sys
from collections import Counter, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

import fedrec_flwr
from client_app.app import app as client_app
from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.contracts.strategy import Garbage
from fedrec_flwr.protocol import Request, from_record, to_record
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.simulation.local import LocalGrid
from fedrec_flwr.storage import read_arrays, read_tree, write_tree
from fedrec_flwr.system.plugins import load_object
from server_app import strategy_state
from server_app.client_grid import ClientGrid
from server_app.exchange.robust import capped
from server_app.plan import make_plan
from server_app.strategy_choice import build_strategy, strategy_class
from strategies import WeightedFedAvg

GUIDE = (Path(__file__).parents[2] / "docs/strategies.md").read_text()
SHORT = {"rounds": 2, "propagation_rounds": 0, "patience": 0, "clients": 5}


def blocks(language):
    return [part.split("```")[0] for part in GUIDE.split(f"```{language}\n")[1:]]


def train(data, **settings):
    run = fedrec_flwr.train(data, progress=False, **SHORT | settings)
    return read_arrays(run.path / "model.safetensors")[0]


def strategy_of(data, name, **settings):
    return make_plan(
        parse({"data": data, "strategy": name, "secure-sum": False}, settings)
    ).strategy


@pytest.mark.slow
def test_the_guide_s_commands_and_example_run(fedrec, small_data, block):
    example, contract = (block("strategies.md", "python", n) for n in ("Steps(FedAvg", "Contract"))
    Path("short_steps.py").write_text(example)
    shutil.copytree(Path(__file__).parents[2] / "examples", "examples")
    Path("norms.py").write_text(block("strategies.md", "python", "def norm_mod"))
    commands = [line for text in blocks("sh") for line in text.splitlines()]
    trainings = [shlex.split(line)[1:] for line in commands if line.startswith("fedrec train")]
    assert len(trainings) == 7
    for words in trainings:
        result = fedrec(*words, "--data", small_data, "--rounds", 2)
        assert result.exit_code == 0 and "2 FedAvg rounds" in result.stdout, result.stderr
    Path("test_short_steps.py").write_text(contract)
    command = [sys.executable, "-m", "pytest", "test_short_steps.py"]
    tested = subprocess.run(command, capture_output=True, text=True)
    assert tested.returncode == 0 and "4 passed" in tested.stdout, tested.stdout


def test_a_module_a_file_and_a_dropped_in_file_are_the_same_strategy(small_data, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("strategies").mkdir()
    # A file may have the name of a module that is imported already.
    for path in ("steps_module.py", "random.py", "strategies/short_steps.py"):
        Path(path).write_text(blocks("python")[0])
    names = ("steps_module:ShortSteps", "random.py:ShortSteps", "short-steps")
    first, *others = (train(small_data, strategy=name, secure_sum=False) for name in names)
    assert all(np.array_equal(first["embedding"], other["embedding"]) for other in others)


@pytest.mark.parametrize(
    ("source", "reference", "cause"),
    [
        (None, "fedadm", "weighted-fedavg, fedavg"),
        (None, "nowhere:X", "No module named 'nowhere'"),
        (None, "missing.py:X", "FileNotFoundError"),
        (None, "json:loads", "is not a flwr.serverapp.strategy.Strategy"),
        ("", "mine.py:X", "has no attribute 'X'"),
        ("\n1 / 0", "mine.py:X", r"ZeroDivisionError.*mine\.py, line 2"),
        ("from flwr.server.strategy import FedAvg as X", "mine.py:X", "is not a flwr.serverapp"),
        ("from flwr.serverapp.strategy import QFedAvg as X", "mine.py:X", "client_learning_rate"),
    ],
)
def test_what_cannot_be_loaded_is_named(small_data, source, reference, cause):
    if source is not None:
        Path("mine.py").write_text(source)
    with pytest.raises(FedrecError, match=cause):
        strategy_of(small_data, reference)


@pytest.mark.parametrize("name", ["median", "trimmed-mean", "krum", "multi-krum"])
def test_a_strategy_that_needs_each_update_is_refused_under_secure_sum(small_data, name):
    with pytest.raises(FedrecError, match="secure-sum=false"):
        train(small_data, strategy=name)
    plan = make_plan(parse({"data": small_data, "strategy": name, "secure-sum": False}))
    assert plan.config.propagation_rounds == 0


def test_settings_reach_the_constructor_and_a_plug_in_s_own_defaults_stand(small_data):
    Path("mine.py").write_text(
        "from flwr.serverapp.strategy import Krum\n"
        "class Own(Krum):\n"
        "    def __init__(self, seed, num_malicious_nodes=3, **rest):\n"
        "        super().__init__(min_train_nodes=4, **rest)\n"
        "        self.num_malicious_nodes = num_malicious_nodes\n"
        "        self.seed = seed\n"
    )
    own = strategy_of(small_data, "mine.py:Own", seed=7, client_fraction=0.5)
    assert (own.seed, own.num_malicious_nodes, own.min_train_nodes) == (7, 3, 4)
    assert own.fraction_train == 0.5
    assert strategy_of(small_data, "krum").num_malicious_nodes == 2
    assert int(4 * strategy_of(small_data, "trimmed_mean", clients=4).beta) == 1
    assert strategy_of(small_data, "fedavgm", server_momentum=0.0).server_momentum == 0
    assert strategy_of(small_data, "fedadam", strategy_options="beta-1=0.5").beta_1 == 0.5
    with pytest.raises(FedrecError, match=r"strategy-options.*etta"):
        strategy_of(small_data, "fedadam", strategy_options="etta=1")


def test_a_subclass_that_forwards_its_arguments_gets_the_run_s_momentum(small_data):
    Path("mine.py").write_text(
        "from flwr.serverapp.strategy import FedAvgM\n"
        "class Own(FedAvgM):\n"
        "    def __init__(self, **rest):\n"
        "        super().__init__(min_available_nodes=2, **rest)\n"
    )
    own, theirs = (train(small_data, strategy=name) for name in ("mine.py:Own", "fedavgm"))
    assert np.array_equal(own["embedding"], theirs["embedding"])


class Delegating(flower.Strategy):
    sums_only = True

    def __init__(self, inner, hide=False):
        self.inner, self.reach = None if hide else inner, lambda: inner

    def configure_train(self, *arguments):
        return self.reach().configure_train(*arguments)

    def aggregate_train(self, server_round, replies):
        arrays, _ = self.reach().aggregate_train(server_round, replies)
        return arrays, MetricRecord({"twice": 2 * server_round, "odd": [1.0, float("nan")]})

    configure_evaluate = aggregate_evaluate = summary = None


def test_a_wrapped_strategy_keeps_its_budget_and_its_metrics_reach_the_history(small_data):
    inner = WeightedFedAvg(epsilon=3, client_fraction=0.6)
    run = fedrec_flwr.train(small_data, strategy=Delegating(inner), progress=False, **SHORT)
    assert run.summary["privacy"]["epsilon"] == 3
    assert run.summary["config"]["client-fraction"] == 0.6
    rounds = run.history[1:]
    assert rounds["clients"].tolist() == [3, 3]
    assert rounds["strategy-metrics.twice"].tolist() == [2, 4]
    with pytest.raises(FedrecError, match="not the run's budget"):
        train(small_data, strategy=Delegating(WeightedFedAvg(epsilon=3, rounds=2), hide=True))


@pytest.mark.parametrize(
    ("strategy", "settings", "cause"),
    [
        (WeightedFedAvg(), {"client_fraction": 0.6}, "client-fraction: the strategy has 1.0"),
        (flower.FedAvg(0.6), {"client_fraction": 1}, "client-fraction: the strategy has 0.6"),
        (WeightedFedAvg(), {"server_momentum": 0.5}, "server-momentum: the strategy has"),
        (flower.FedAvg(), {"server_momentum": 0.5}, "server-momentum cannot reach"),
        (flower.FedAvg(), {"strategy_options": "a=1"}, "strategy-options cannot reach"),
        (WeightedFedAvg(epsilon=3), {"epsilon": 2}, "epsilon: the strategy has 3"),
        (WeightedFedAvg(epsilon=3), {"trust": "shared"}, "trust: the strategy has 'local'"),
        (WeightedFedAvg(epsilon=3, rounds=7), {}, "rounds: the strategy has 7"),
        ("fedavg", {"client_fraction": 0.6, "strategy_options": "fraction_train=0.8"}, "has 0.8"),
    ],
)
def test_a_strategy_and_settings_that_disagree_are_refused(small_data, strategy, settings, cause):
    with pytest.raises(FedrecError, match=cause):
        train(small_data, strategy=strategy, **settings)


def test_weighted_fedavg_is_the_weighted_mean_with_momentum():
    LocalGrid()  # lets messages be made
    strategy, generator = WeightedFedAvg(server_momentum=0.5), np.random.default_rng(0)
    weights, velocity, rows = np.zeros(6, np.float32), 0, [1, 5, 20]
    for number in (1, 2, 3):
        record, grid = to_record({"w": weights}), ClientGrid([0, 1, 2])
        sent = strategy.configure_train(number, record, ConfigRecord(), grid)
        trained = generator.normal(size=(3, 6)).astype(np.float32)
        replies = [
            Message(
                RecordDict({"a": to_record({"w": w}), "m": MetricRecord({"num-examples": n})}),
                reply_to=message,
            )
            for w, n, message in zip(trained, rows, sent, strict=True)
        ]
        velocity = np.average(trained, axis=0, weights=rows) - weights + 0.5 * velocity
        expected = weights + velocity
        weights = from_record(strategy.aggregate_train(number, replies[::-1])[0])["w"]
        np.testing.assert_allclose(weights, expected, atol=1e-6)


@pytest.mark.parametrize("fraction", [1.0, 0.6])
def test_a_secure_sum_is_flower_s_own_weighted_mean(small_data, fraction):
    settings = {"strategy": "fedavg", "partition": "skewed", "rounds": 1}
    masked, plain = (
        train(small_data, secure_sum=secure, client_fraction=fraction, **settings)
        for secure in (True, False)
    )
    np.testing.assert_allclose(masked["embedding"], plain["embedding"], atol=1e-5)


def test_fedprox_s_term_holds_the_clients_near_the_server_s_weights(small_data):
    class Watching(flower.FedProx):
        def configure_train(self, server_round, arrays, config, grid):
            self.start = arrays["embedding"].numpy()
            return super().configure_train(server_round, arrays, config, grid)

    def moved(mu):
        strategy = Watching(proximal_mu=mu)
        config = parse(SHORT, {"data": small_data, "rounds": 1, "local_epochs": 12})
        folder, _ = launch(config, strategy=strategy)
        return np.linalg.norm(read_arrays(folder.model_file)[0]["embedding"] - strategy.start)

    assert moved(10.0) < 0.5 * moved(0.01) < 0.5 * moved(1e-9)


def test_flower_s_wrappers_and_per_client_losses_work_unchanged(small_data):
    wrapped = flower.DifferentialPrivacyServerSideFixedClipping(flower.FedAvg(), 0.01, 5.0, 5)
    fair = {"strategy_options": "client_learning_rate=1.0"}
    for settings in ({"strategy": wrapped}, {"strategy": flower.QFedAvg, **fair}):
        assert np.isfinite(train(small_data, secure_sum=False, **settings)["embedding"]).all()


@pytest.mark.parametrize(
    ("method", "body", "cause"),
    [
        ("aggregate_train", lambda *_: 1 / 0, "aggregate_train failed in round 1: ZeroDivision"),
        ("aggregate_train", lambda *_: (None, None), "gave no weights in any round"),
        ("aggregate_train", lambda *_: (ArrayRecord([np.ones(2)]), None), "names or shapes"),
        ("configure_train", lambda *_: [], "chose 0 clients"),
        ("configure_train", lambda *a: 2 * flower.FedAvg.configure_train(*a), "one message"),
        ("configure_train", lambda *a: a[-1].send_and_receive([]), "messages of its own"),
    ],
)
def test_a_strategy_that_misbehaves_fails_the_run(small_data, method, body, cause):
    strategy = type("Odd", (flower.FedAvg,), {method: body})()
    with pytest.raises(FedrecError, match=cause):
        launch(parse(SHORT, {"data": small_data, "secure_sum": False}), strategy=strategy)


def test_a_strategy_s_attributes_survive_a_checkpoint():
    def build():
        strategy = flower.FedAvg()
        strategy.seen, strategy.tally, strategy.foreign = defaultdict(list), Counter(), object()
        return strategy

    old, new = build(), build()
    old.seen[3, "a"].append(np.float32(0.1))
    old.tally[7] += 2
    old.recent, old.dice = deque([np.arange(3)], 2), [random.Random(1), np.random.default_rng(1)]
    write_tree(Path("state"), strategy_state.capture(old))
    assert strategy_state.restore(new, read_tree(Path("state"))) == ["foreign"]
    assert new.seen == old.seen and new.seen[3, "a"][0].dtype == np.float32 and new.seen[0] == []
    assert new.tally == old.tally and new.tally[1] == 0
    assert new.recent.maxlen == 2 and new.recent[0].tolist() == [0, 1, 2]
    assert [die.random() for die in new.dice] == [die.random() for die in old.dice]


@pytest.mark.parametrize("kind", ["nan", "noise"])
def test_garbage_in_every_upload_reaches_neither_a_robust_model_nor_its_report(small_data, kind):
    settings = {"data": small_data, "strategy": "median", "secure_sum": False, "clients": 10}
    clean, spoiled = (
        launch(parse(SHORT, settings, {"rounds": 5}), client_app=app)[0].read_summary()
        for app in (None, Garbage({2, 7}, kind))
    )
    assert (clean["tested-clients"], spoiled["tested-clients"]) == (10, 8)
    assert (clean["metrics"]["users"], spoiled["metrics"]["users"]) == (150, 120)
    assert spoiled["metrics"]["ndcg@20"] == pytest.approx(clean["metrics"]["ndcg@20"], rel=0.15)
    assert capped([10, 12, 11, 10**6]) == [10, 12, 11, 58]


@pytest.mark.parametrize("strategy", ["weighted-fedavg", "median"])
def test_a_robust_strategy_validates_and_tests_as_many_users_as_any_other(strategy):
    rates = set()

    def client(message, context):
        rates.add(Request.unpack(message.content).setting.validation.rate)
        return client_app(message, context)

    settings = {"data": "demo", "strategy": strategy, "secure_sum": False, "test_users": 150}
    run = launch(parse(SHORT, settings, {"clients": 10, "split": "random"}), client_app=client)[0]
    assert max(rates) == 0.5
    assert run.read_summary()["test-sample"] == 150 / 600


def test_two_files_of_one_name_stay_apart():
    for folder in ("one", "two"):
        Path(folder).mkdir()
        Path(folder, "mine.py").write_text(f"NAME = {folder!r}")
    assert [load_object(f"{f}/mine.py:NAME", "strategy") for f in ("one", "two")] == ["one", "two"]


@pytest.mark.parametrize("secure", [True, False])
@pytest.mark.parametrize(("fraction", "count"), [(0.1, 3), (0.39, 3), (0.75, 7), (1, 10)])
def test_a_fraction_means_as_many_clients_to_every_strategy(secure, fraction, count):
    config = parse({"clients": 10, "client-fraction": fraction, "secure-sum": secure})
    for name in ("weighted-fedavg", "scaffold", "fedavg", "fedadam", "median"):
        strategy = build_strategy(strategy_class(name), config.changed(server_momentum=0))
        weights, grid = to_record({"w": np.zeros(2, np.float32)}), ClientGrid([*range(10)])
        assert len(list(strategy.configure_train(1, weights, ConfigRecord(), grid))) == count
