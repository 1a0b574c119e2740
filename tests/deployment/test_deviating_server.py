"""Strict sites, and a server that changes its requests: each way is refused, or yields noise."""

import secrets
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, Message, RecordDict
from sites import Killed, SiteGrid, in_round

from client_app.app import app
from fedrec_flwr import FedrecError
from fedrec_flwr.privacy.floor import lanes
from fedrec_flwr.privacy.floor.masked import MaskedFloor
from fedrec_flwr.privacy.log.batch import Batch, LogSetting
from fedrec_flwr.protocol import Reply, step_of, to_record, with_step

QUICK = {"rounds": 0, "split": "none", "timeout": 600}


def stopped_at(grid, name, step=None, out="run", **settings):
    """The request with which the honest server was about to go on."""
    found = []

    def stop(site, request, answer):
        question = request.question
        if question.name == name and (step is None or step_of(question)[0].name == step):
            found.append(request)
            raise Killed
        return answer()

    grid.fault = stop
    with pytest.raises(Killed):
        grid.train(out, **QUICK | settings)
    grid.fault = None
    return found[0]


def sent(grid, site, request):
    message = Message(request.pack(to_record(request.question.arrays)), 2, "query")
    return app(message, Context(1, 2, grid.configs[site], RecordDict(), {}))


def anew(request, **setting):
    roster = replace(request.roster, nonce=secrets.token_hex(16))
    return replace(request, roster=roster, setting=replace(request.setting, **setting))


def total(grid, requests):
    replies = [sent(grid, site, request) for site, request in enumerate(requests)]
    if refused := [reply.error.reason for reply in replies if reply.has_error()]:
        raise FedrecError(refused[0])
    words = sum(Reply.unpack(reply.content).uploads[0] for reply in replies)
    return requests[0].upload_format.unflatten(words)


def opened(grid, tally, floor=3, change=lambda question: question):
    """A floored sum by a server that takes `floor` for enough. It may `change` the last step."""
    honest = MaskedFloor(tally.question.tables, 3, 4)

    class Deviating(MaskedFloor):
        _most = honest._most

    def ask(step):
        expected = next(iter(tally.question.expects.values()))
        expects = {n: expected._replace(shape=(size,)) for n, size in honest.words(step).items()}
        question = replace(with_step(tally.question, step, release), expects=expects)
        question = change(question) if step.name == "open" else question
        return total(grid, [anew(replace(tally, question=question))] * 4)

    release = secrets.token_hex(16)
    return Deviating(tally.question.tables, floor, 4).open(ask)


@pytest.mark.parametrize("floor", [0, 1, 2])
def test_keys_below_the_floor_stay_closed(grid, floor):
    tally = stopped_at(grid, "pairs", "tally")
    with pytest.raises(FedrecError, match="keys that have not reached the floor"):
        opened(grid, tally, floor)
    assert len(opened(grid, tally)["0/pairs"].keys) > 1000


def test_a_server_that_keeps_trying_is_shut_out(grid):
    tally = stopped_at(grid, "pairs", "tally")
    for _ in range(3):
        with pytest.raises(FedrecError, match="not reached the floor"):
            opened(grid, tally, 1)
    with pytest.raises(FedrecError, match="too often"):
        opened(grid, tally)


def test_one_questions_tally_opens_no_other(grid):
    tally = stopped_at(grid, "pairs", "tally")

    def other_items(question):
        return replace(question, arrays=question.arrays | {"items": question.arrays["items"][::-1]})

    with pytest.raises(FedrecError, match="not reached the floor"):
        opened(grid, tally, change=other_items)


def test_giving_the_others_a_date_that_empties_their_rows_yields_noise(grid):
    tally = stopped_at(grid, "counts", "tally")
    emptying = replace(tally.setting, validation=replace(tally.setting.validation, date=1.0))
    protocol = MaskedFloor(tally.question.tables, 3, 4)
    words = total(grid, [tally, *[replace(tally, setting=emptying)] * 3])["0/counts"]
    cells = lanes.unpack(words, protocol.cells(protocol.tables["0/counts"]), 12)
    assert (cells > 3).mean() > 0.6  # one site's tally would have no such cell
    assert abs(np.unpackbits(words.view(np.uint8)).mean() - 0.5) < 0.06


@pytest.mark.parametrize("name", ["pairs", "blend"])
def test_a_replay_with_another_validation_is_refused(grid, name):
    request = stopped_at(grid, name, goal="temporal")
    assert not sent(grid, 0, request).has_error()
    other = replace(request.setting.validation, rate=request.setting.validation.rate + 0.01)
    assert "settings have changed" in sent(grid, 0, anew(request, validation=other)).error.reason
    config = request.setting.config.changed(seed=1)
    assert "settings have changed" in sent(grid, 0, anew(request, config=config)).error.reason


def test_a_table_is_released_for_one_question_only(grid):
    tally = stopped_at(grid, "pairs", "tally")
    first, again = opened(grid, tally), opened(grid, tally)
    assert all(np.array_equal(first[name].values, again[name].values) for name in first)
    params = tally.question.params | {"window": 3}
    with pytest.raises(FedrecError, match="already, for another question"):
        opened(grid, replace(tally, question=replace(tally.question, params=params)))


def test_a_new_run_name_gets_no_first_batch_and_no_old_one(grid):
    grid.train("first", **QUICK)
    rows = pd.read_csv(path := Path(grid.configs[0]["data"], "interactions.csv"))
    pd.concat([rows, rows.assign(user=rows.user + 1000)]).to_csv(path, index=False)
    tally = stopped_at(grid, "counts", "tally", "second")
    log, (batch,) = tally.setting.log, tally.question.batches
    for other, cause in [
        (LogSetting(), "ignores this site's log"),
        (LogSetting(tally.setting.run), "ignores this site's log"),
        (replace(log, new_batch=0), "neither begins a log nor continues one"),
        (replace(log, new_batch=1), "released already"),
    ]:
        assert cause in sent(grid, 0, anew(tally, log=other)).error.reason
    twice = replace(tally.question, batches=[batch, Batch(1, 0)])
    assert "overlap" in sent(grid, 0, anew(replace(tally, question=twice))).error.reason


def test_naming_a_sites_log_lets_no_run_past_it(grid):
    grid.configs = [{"data": config["data"]} for config in grid.configs]
    first = grid.train("first", model="popularity", **QUICK)["run"]
    census = stopped_at(grid, "census", out="second")
    # The log has no pairs yet, so nothing but the checks of a first run keeps these from opening.
    elsewhere = SiteGrid(shutil.copytree(grid.folder, "twins", ignore=lambda *_: ["fedrec"]))
    pairs = stopped_at(elsewhere, "pairs", "tally", "of-twins")
    logged, second = pairs.setting.config, census.setting.run
    disguised, floorless = logged.changed(pseudo_ratio=0.01), logged.changed(min_shared_users=1)
    for run, config, log, cause in [
        (second, disguised, LogSetting(first), "settings keep none"),
        (second, floorless, census.setting.log, "settings keep none"),
        (second, logged, LogSetting(first), "neither begins a log nor continues one"),
        (first, floorless, LogSetting(new_batch=9), "ignores this site's log"),
    ]:
        for request in (replace(pairs, roster=census.roster), census):
            request = anew(request, run=run, config=config, log=log)
            assert cause in sent(grid, 0, request).error.reason


def test_a_resumed_run_on_changed_rows_is_refused(grid):
    def stop(site, request, answer):
        if in_round(request, 1):
            raise Killed
        return answer()

    grid.fault = stop
    with pytest.raises(Killed):
        grid.train()
    grid.fault = None
    rows = pd.read_csv(path := Path(grid.configs[2]["data"], "interactions.csv"))
    rows[rows.user != rows.user[0]].to_csv(path, index=False)
    with pytest.raises(FedrecError, match="its rows have changed since the run began"):
        grid.resume(min_clients=4)


def test_a_second_roster_under_a_new_run_name_is_refused_until_the_partner_is_removed(grid):
    grid.train("first", **QUICK)
    refit = QUICK | {"seed": 1}  # which fits the blend again; a log's batch may lack a site
    grid.kill(3), grid.configs.pop()
    for config in grid.configs:
        config["min-partners"] = 2
    with pytest.raises(FedrecError, match="on these rows among other sites"):
        grid.train("second", **refit)
    for path in list(Path("keys").glob("*/partners/site-3*")):
        path.unlink()
    assert grid.train("third", **refit)["log"]["continues"] == "first"


@pytest.mark.parametrize(
    "settings",
    [{"model": "dnn", "min_item_users": 5}, {"propagation_rounds": 0}, {"client_fraction": 0.75}],
)
def test_settings_under_which_the_floor_does_not_hold_are_refused(grid, settings):
    with pytest.raises(FedrecError, match="this node has min-shared-users set"):
        grid.train(**settings)
