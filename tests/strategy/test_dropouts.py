"""Simulated dropouts, and the callback that follows the rounds."""

from pathlib import Path

import pytest

import fedrec_flwr
from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.protocol import Request, Task
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.simulation.local import with_masks
from server_app.dropouts import dropped, lose_round

DATA = generate(100, 60, 2000, seed=3)
LAYERS = {"propagation_rounds": 0, "clients": 5, "rounds": 12, "dropout_rate": 0.3}


def rounds_of(exchanges):
    """Each round's roster, and who got its message."""
    requests = (Request.unpack(message.content) for message, _, _ in exchanges)
    return [(r.roster.size, r.clients) for r in requests if r.task == Task.TRAIN]


def test_a_round_goes_on_without_them_unless_too_few_are_left_for_its_secure_sum(overheard):
    (plain, sent), (masked, sent_masked), (_, other_seed) = (
        overheard(DATA, str(place), patience=0, **LAYERS | settings)
        for place, settings in enumerate([{"secure_sum": False}, {}, {"seed": 1}])
    )
    reached = [clients for _, clients in rounds_of(sent)]
    assert rounds_of(sent_masked) == [(5, clients) for clients in reached] != rounds_of(other_seed)
    missing = [5 - len(clients) for clients in reached]
    assert len(missing) == 12 and 8 < sum(missing) < 30 and {0, 1, 2} <= set(missing)
    for folder, lost in ((plain, [False] * 12), (masked, [count > 1 for count in missing])):
        summary, history = folder.read_summary(), folder.read_history()[1:]
        assert ["discarded" in entry for entry in history] == lost
        assert (summary["lost-rounds"], summary["dropouts"]) == (sum(lost), sum(missing))
        assert summary["tested-clients"] == 5


@pytest.mark.parametrize(("trust", "most_missing"), [("local", 1), ("shared", 0)])
def test_a_lost_round_is_paid_for_and_shared_noise_needs_everyone(overheard, trust, most_missing):
    folder, exchanges = overheard(DATA, "run", epsilon=2, trust=trust, **LAYERS)
    lost = [size - len(reached) > most_missing for size, reached in rounds_of(exchanges)]
    assert ["discarded" in entry for entry in folder.read_history()[1:]] == lost
    requests = [Request.unpack(message.content) for message, _, _ in exchanges]
    shares = [request.question.share for request in requests]
    assert folder.read_summary()["lost-rounds"] and sum(shares) == pytest.approx(1)
    paid = [request.question.share for request in requests if request.task == Task.TRAIN]
    assert paid == pytest.approx([paid[0]] * 12)


def test_real_masks_give_the_model_of_one_process(overheard):
    settings = LAYERS | {"clients": 6, "rounds": 4, "patience": 0}
    plain = overheard(DATA, "plain", **settings)[0]
    config = parse(settings, {"out": "masked"})
    masked = launch(config, tables={"interactions": DATA}, client_app=with_masks)[0]
    assert masked.model_file.read_bytes() == plain.model_file.read_bytes()
    assert any(entry.get("clients", 6) < 6 for entry in masked.read_history())
    one, other = plain.read_summary(), masked.read_summary()
    assert one["exchanges"] == other["exchanges"]
    assert one["bytes-up-per-client"] == pytest.approx(other["bytes-up-per-client"], rel=0.02)


@pytest.mark.parametrize("clients", [10, 12, 20, 100, 1000])
def test_a_fifth_dropping_out_loses_at_most_one_round_in_sixteen(clients):
    config, rounds = parse({"clients": clients, "dropout-rate": 0.2}), 8000 // clients
    everyone = list(range(clients))
    lost = [lose_round(config, everyone, dropped(config, n, everyone)) for n in range(rounds)]
    assert sum(lost) <= rounds / 16


def test_a_run_that_loses_every_round_keeps_its_graph_or_fails(small_data, fedrec):
    settings = ["--data", small_data, "--dropout-rate", 0.9, "--rounds", 3]
    kept = fedrec("train", *settings)
    assert kept.exit_code == 0 and "3 of 3 rounds were lost" in kept.stdout
    assert "about 100% of the rounds will be lost" in kept.stderr
    failed = fedrec("train", *settings, "--propagation-rounds", 0)
    assert failed.exit_code and "All 3 rounds were lost to dropouts" in failed.stderr


def test_the_callback_gets_each_round_once_and_resuming_repeats_the_dropouts(small_data):
    settings = LAYERS | {"secure_sum": False, "rounds": 5, "progress": False}
    calls = []

    def until_two(number, figures):
        calls.append((number, figures))
        if number == 2:
            raise KeyboardInterrupt

    whole = fedrec_flwr.train(small_data, **settings)
    with pytest.raises(KeyboardInterrupt):
        fedrec_flwr.train(small_data, on_round=until_two, out="run", **settings)
    run = fedrec_flwr.train(resume="run", on_round=lambda *call: calls.append(call), progress=False)
    history = run.history.set_index("round")
    assert calls == [(number, row.dropna().to_dict()) for number, row in history.iterrows()]
    assert len(calls) == 6 and all("validation.ndcg@20" in figures for _, figures in calls)
    files = (RunFolder(Path(one.path)).model_file for one in (whole, run))
    assert len({file.read_bytes() for file in files}) == 1


def test_a_run_that_diverges_on_every_client_is_not_to_be_resumed(small_data):
    settings = {"model": "dnn", "epsilon": 3, "rounds": 6, "model_options": "server-step=1e12"}
    with pytest.raises(FedrecError, match=r"On every client.*server-step") as failure:
        fedrec_flwr.train(small_data, clients=3, progress=False, **settings)
    assert "resume" not in str(failure.value)
