import errno
import os
import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from flwr.app import ConfigRecord
from sites import Killed, SiteGrid, history_of, in_round, model_of, summary_of

from fedrec_flwr import FedrecError
from fedrec_flwr.protocol import Reply, step_of
from fedrec_flwr.storage import read_json, read_tree


def dying(grid, victim, when, back_when=lambda request: False):
    """Kill a node at the first request that suits `when`, and restart it at a later one."""
    dead = []

    def fault(site, request, answer):
        if site == victim and when(request) and not dead:
            dead.append(True)
            return grid.kill(victim)
        if dead and back_when(request) and victim not in grid.nodes.values():
            grid.start(victim)
        return answer()

    grid.fault = fault
    return grid


def changing(victims, when, change):
    """Replace the uploads of some sites."""

    def fault(site, request, answer):
        reply = answer()
        if site in victims and when(request):
            sent = Reply.unpack(reply.content)
            reply.content = replace(sent, uploads=[change(sent.uploads[0])]).pack()
        return reply

    return fault


def test_node_ids_and_the_order_of_replies_do_not_change_the_model(sites, unbroken):
    SiteGrid(sites, shuffle=1, stock=True).train()
    assert model_of() == unbroken


def test_the_run_goes_on_without_a_killed_node_which_then_rejoins(sites):
    grid = dying(SiteGrid(sites), 3, lambda r: in_round(r, 2), lambda r: in_round(r, 3))
    assert grid.train(rounds=4)["tested-clients"] == 4
    assert [entry.get("clients") for entry in history_of()] == [4, 3, 3, 4]
    assert "Going on without site-3: its node went offline." in grid.log
    assert "site-3 has rejoined." in grid.log


def test_a_rejoined_node_has_its_ledger(sites):
    grid = dying(SiteGrid(sites), 3, lambda r: in_round(r, 2), lambda r: in_round(r, 3))
    fault, paid = grid.fault, []

    def listen(site, request, answer):
        if (reply := fault(site, request, answer)) and site == 3 and request.question.share:
            paid.append(request.question.share)
        return reply

    grid.fault = listen
    summary = grid.train(rounds=4, propagation_rounds=0, epsilon=4)
    stayed, rejoined = (
        read_json(sites / f"site-{site}/fedrec/ledger.json")["runs"][summary["run"]]["spent"]
        for site in (0, 3)
    )
    assert "site-3 has rejoined." in grid.log
    assert rejoined == pytest.approx(sum(paid)) and rejoined < stayed == pytest.approx(1)


def test_a_run_completes_with_a_node_gone_for_good_even_if_its_only_round_is_lost(sites):
    grid = dying(SiteGrid(sites), 0, lambda request: in_round(request, 1))
    grid.configs[1]["min-partners"] = 3
    with pytest.raises(FedrecError, match="min-partners is 3"):
        grid.train(rounds=1)
    assert "Round 1 is discarded. Lost site-0" in grid.log
    del grid.configs[1]["min-partners"]
    summary = grid.resume()
    assert (summary["status"], summary["tested-clients"]) == ("completed", 3)
    assert [entry.get("clients") for entry in history_of()] == [None, 3]
    assert "lacked clients" in summary["floor"]["gap"]


def test_without_secure_sum_the_round_itself_goes_on(sites):
    grid = dying(SiteGrid(sites), 1, lambda request: in_round(request, 2))
    grid.train(secure_sum=False)
    assert [entry["clients"] for entry in history_of()] == [4, 3, 3]
    assert "Going on without site-1" in grid.log


@pytest.mark.parametrize(
    "names", ["census days validation", "counts pairs", "blend unmasking"]
)  # a third failure before a round would shut it out
def test_a_node_that_is_back_at_once_leaves_the_model_as_it_would_be(sites, unbroken, names):
    grid, waiting = SiteGrid(sites), set(names.split())

    def fault(site, request, answer):
        reply = answer()
        if site == 2 and (name := request.question.name) in waiting:
            waiting.remove(name)
            grid.kill(2), grid.start(2)
        return reply

    grid.fault = fault
    assert grid.train()["tested-clients"] == 4 and not waiting
    assert "site-2 has rejoined." in grid.log and model_of() == unbroken


def test_counts_are_never_summed_over_a_second_roster(sites, unbroken):
    grid = dying(SiteGrid(sites), 1, lambda request: request.task == "counts")
    with pytest.raises(FedrecError, match=r"3 of 4 clients are left, and 4 are needed\. site-1"):
        grid.train()
    assert summary_of()["status"] == "failed"
    SiteGrid(sites).resume(timeout=30)
    assert model_of() == unbroken


def test_a_silent_node_is_waited_for_until_the_timeout_and_then_seldom(sites):
    silent = []

    def fault(site, request, answer):
        if site == 0 and (silent or in_round(request, 1)):
            return silent.append(request.task)
        return answer()

    grid = SiteGrid(sites, fault=fault)
    assert grid.train(rounds=4, propagation_rounds=0)["status"] == "completed"
    assert "site-0: no reply before the timeout" in grid.log
    assert 1 <= silent.count("hello") <= 2


def test_too_few_clients_stop_the_run_until_the_minimum_is_lowered(sites):
    grid = dying(SiteGrid(sites), 1, lambda request: in_round(request, 2))
    with pytest.raises(FedrecError, match="4 are needed"):
        grid.train(min_clients=4, secure_sum=False)
    assert read_tree(Path("run.private/checkpoints/round.safetensors"))["standing"]["number"] == 1
    assert grid.resume(min_clients=3)["tested-clients"] == 3
    # With other clients, round 2 would be the same question over a second roster.
    assert ["discarded" in entry for entry in history_of()] == [False, True, False]


@pytest.mark.slow
def test_a_server_killed_in_each_exchange_resumes_to_the_model_of_an_unbroken_run(sites, unbroken):
    answered, last_round = Counter(), [0]

    def fault(site, request, answer):
        question = request.question
        if request.task in ("train", "finish"):
            last_round[0] = request.task, question.params["after-round"]
        step = step_of(question)[0].name if question.tables else last_round[0]
        exchange = question.name, step, *(batch.number for batch in question.batches)
        answered[exchange] += request.task != "hello"
        if answered[exchange] == 3:  # half of the sites have answered
            raise Killed
        return answer()

    kills, go_on = 0, SiteGrid(sites, fault=fault).train
    while True:
        try:
            summary = go_on()
            break
        except Killed:
            assert summary_of()["status"] == "interrupted"
            kills += 1
            go_on = SiteGrid(sites, fault=fault, shuffle=kills).resume
    assert model_of() == unbroken
    assert summary["status"] == "completed" and summary["exchanges"] > 2 * kills > 40


def test_private_embeddings_resume_too(sites):
    settings = {"model": "bpr", "propagation_rounds": 0, "local_epochs": 1}
    whole = SiteGrid(shutil.copytree(sites, "twins")).train("whole", **settings)

    def fault(site, request, answer):
        reply = answer()
        if site == 1 and in_round(request, 2):
            raise Killed
        return reply

    with pytest.raises(Killed):
        SiteGrid(sites, fault=fault).train(**settings)
    assert SiteGrid(sites).resume()["metrics"] == whole["metrics"]
    assert model_of() == model_of("whole")


def test_every_client_failing_is_a_failed_run_that_can_resume(sites, unbroken, monkeypatch):
    def fault(site, request, answer):
        with monkeypatch.context() as patch:
            if in_round(request, 2):
                patch.setattr("client_app.tasks.train_round", lambda *_: int("alice's row"))
            return answer()

    with pytest.raises(FedrecError, match=r"0 of 4 clients are left.*ValueError") as failure:
        SiteGrid(sites, fault=fault).train()
    assert "alice" not in str(failure.value)
    assert summary_of()["status"] == "failed" and not Path("run/model.safetensors").exists()
    SiteGrid(sites).resume()
    assert model_of() == unbroken


def test_a_full_disk_is_a_failed_run_with_its_last_checkpoint_whole(sites, unbroken, monkeypatch):
    run, fsync, free = Path("run").absolute(), os.fsync, []

    def used():
        return sum(path.stat().st_size for path in run.parent.glob("run*/**/*") if path.is_file())

    def fault(site, request, answer):
        if in_round(request, 2) and not free:
            free.append(used())
        return answer()

    def limited(descriptor):
        if free and used() > free[0]:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(FedrecError, match="No space left"):
        patch.setattr(os, "fsync", limited)
        SiteGrid(sites, fault=fault).train()
    assert summary_of()["status"] == "failed"
    assert (
        read_tree(Path("run.private") / "checkpoints/round.safetensors")["standing"]["number"] == 1
    )
    SiteGrid(sites).resume()
    assert model_of() == unbroken


def with_rows(count):
    def change(upload):
        # The update is followed by its rows, its loss, a flag and the validation totals.
        upload = np.where(np.arange(len(upload)) < len(upload) - 5, np.float32(50), upload)
        upload[-5] = count
        return upload

    return change


@pytest.mark.parametrize(
    "change",
    [
        lambda upload: upload * np.nan,
        lambda upload: upload[:-1],
        lambda upload: upload + 1e12,
        lambda upload: upload.astype(np.int64),
        with_rows(0),
        with_rows(-40),
    ],
    ids=["nan", "shape", "huge", "type", "no-weight", "negative-weight"],
)
def test_a_bad_reply_never_reaches_the_model(sites, change):
    settings = {"secure_sum": False, "rounds": 1, "propagation_rounds": 0}
    SiteGrid(sites, fault=changing({2}, lambda r: r.task == "train", change)).train(**settings)
    dying(SiteGrid(sites), 2, lambda request: request.task == "train").train("without", **settings)
    assert model_of() == model_of("without") and history_of()[0]["clients"] == 3


def test_under_secure_sum_a_client_holds_back_its_own_nan(sites, monkeypatch):
    from fedrec_flwr.models.two_stage.gcn import Gcn

    train = Gcn.train

    def diverge(self, turn):
        trained = train(self, turn)
        return replace(trained, weights={n: w * np.nan for n, w in trained.weights.items()})

    def fault(site, request, answer):
        with monkeypatch.context() as patch:
            patch.setattr(Gcn, "train", diverge if site == 2 else train)
            return answer()

    grid = SiteGrid(sites, fault=fault)
    assert grid.train(rounds=1)["status"] == "completed"
    assert "1 clients held back a diverged update." in grid.log


def test_the_server_rejects_a_sum_whose_masks_did_not_cancel(sites, unbroken):
    spoiled = []

    def once(request):
        return in_round(request, 2) and not spoiled and not spoiled.append(True)

    grid = SiteGrid(sites, fault=changing({1}, once, lambda words: words[::-1].copy()))
    grid.train()
    assert "The sum is unsound" in grid.log and model_of() == unbroken
    grid = SiteGrid(sites, fault=changing({1}, lambda r: r.task == "train", np.zeros_like))
    with pytest.raises(FedrecError, match="5 attempts in a row failed"):
        grid.train("always", seed=1)


@pytest.mark.parametrize(
    "greetings",
    [
        "[]",
        "not JSON",
        '[{"identity": "a", "name": 5, "key": "", "timed": true, "rated": true}]',
        '[{"identity": "a", "name": "a", "key": "xyz", "timed": true, "rated": true}]',
    ],
)
def test_a_malformed_greeting_is_named(sites, greetings):
    def fault(site, request, answer):
        reply = answer()
        if site == 0:
            reply.content["reply"] = ConfigRecord({"greetings": greetings, "failures": "{}"})
        return reply

    with pytest.raises(FedrecError, match="its reply is unreadable"):
        SiteGrid(sites, fault=fault).train()


def test_a_stranger_cannot_take_a_lost_site_s_place(sites):
    grid = dying(SiteGrid(sites), 3, lambda r: in_round(r, 1), lambda r: in_round(r, 2))
    fault = grid.fault

    def forgetful(site, request, answer):
        if in_round(request, 2):
            grid.configs[3]["state"] = "new-disk"
        return fault(site, request, answer)

    grid.fault = forgetful
    assert grid.train()["tested-clients"] == 3
    assert "not one of this run's sites, or has lost its state folder" in grid.log


def test_the_number_of_nodes_must_match(sites):
    with pytest.raises(FedrecError, match="4 nodes are online, but clients=3"):
        SiteGrid(sites).train(clients=3)
    with pytest.raises(FedrecError, match="Only 4 of 5 nodes came online"):
        SiteGrid(sites).train("other", clients=5, timeout=0.1)
