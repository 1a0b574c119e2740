"""What `fedrec node` refuses, by the site's name, and what it keeps between messages."""

import secrets
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from flwr.app import Context, Message, RecordDict
from sites import model_of

from client_app import site as site_module
from client_app.app import app
from fedrec_flwr import FedrecError, protocol
from fedrec_flwr.privacy import group_key
from fedrec_flwr.privacy.masks import new_private_key, public_key
from fedrec_flwr.protocol import to_record
from fedrec_flwr.storage import read_json

QUICK = {"model": "popularity", "rounds": 0}


def test_nodes_that_pin_keys_train_the_same_model_and_read_their_data_once_a_run(
    grid, sites, unbroken, monkeypatch
):
    reads, load = [], site_module.read_site
    monkeypatch.setattr(
        site_module, "read_site", lambda *a, **k: reads.append(a[0]) or load(*a, **k)
    )
    first = grid.train()
    assert model_of() == unbroken and len(reads) == 4
    rows = pd.read_csv(path := sites / "site-0/interactions.csv", dtype=str)
    rows[rows["user"] != rows["user"][0]].to_csv(path, index=False)
    assert grid.train("second", **QUICK)["log"]["name"] == first["run"] and len(reads) == 8


@pytest.mark.parametrize(
    ("terms", "settings", "cause"),
    [
        ({}, {"model": "bpr", "rounds": 1}, "models are gcn, dnn, popularity, .* 'bpr'"),
        ({}, {"min_shared_users": 2}, "min-shared-users is 3"),
        ({}, {"model": "dnn", "rounds": 1, "min_item_users": 1}, "min-shared-users is 3"),
        ({}, {"secure_sum": False}, "require-secure-sum"),
        ({"min-shared-users": 5}, {}, "min-shared-users is 5"),
        ({"min-partners": 4}, {}, "min-partners is 4"),
        ({"trust": "local"}, {"epsilon": 1, "trust": "shared"}, "trust=local"),
        ({"trust": "local"}, {}, "trust=local"),
    ],
)
def test_a_term_is_kept_and_the_site_is_named(grid, terms, settings, cause):
    grid.configs[1] |= terms
    with pytest.raises(FedrecError, match=f"site-1: this node[^.]*{cause}"):
        grid.train(**QUICK | settings)


def test_a_high_floor_is_not_held_against_a_model_without_item_rows(grid):
    grid.configs[1]["min-shared-users"] = 6  # above the default of min-item-users
    assert grid.train(rounds=1, min_shared_users=6)["rounds"] == 1


def test_a_site_may_allow_more_and_sees_what_is_left_of_its_budget(grid, sites):
    for config in grid.configs:
        config |= {"min-shared-users": 1, "require-secure-sum": False}
    assert grid.train(secure_sum=False, min_shared_users=1, **QUICK)["status"] == "completed"
    grid.configs[0] |= {"max-epsilon": 8, "trust": "local"}
    grid.train("first", epsilon=2, **QUICK)
    run = sites / "site-0/fedrec/runs" / grid.train("second", epsilon=1.5, **QUICK)["run"]
    assert read_json(run / "summary.json")["max-epsilon"] == {"limit": 8, "left": 4.5}
    assert "max-epsilon of 8 is left" in (run / "report.html").read_text("utf-8")


def test_too_few_partners_in_one_round_are_refused(grid):
    for config in grid.configs:
        config["min-shared-users"] = 1
    grid.configs[0]["min-partners"] = 3
    grid.configs[1]["min-partners"] = 3
    with pytest.raises(FedrecError, match="would be summed with 2"):
        grid.train("sampled", client_fraction=0.75, rounds=2, min_clients=4)


def answer_to(grid, site, request):
    message = Message(request.pack(to_record(request.question.arrays)), 2, "query")
    return app(message, Context(1, 2, grid.configs[site], RecordDict(), {}))


def with_roster(request, **changes):
    return replace(request, roster=replace(request.roster, **changes))


def swapped_key(request):
    keys = request.roster.keys
    return with_roster(request, keys=[*keys[:3], public_key(new_private_key()).hex()])


def own_group_key(request):
    """Sealed by the server, whose key is made the lowest."""
    keys, nonce = request.roster.keys, request.roster.nonce
    while (lowest := public_key(own := new_private_key()).hex()) > min(keys):
        pass
    words = group_key.seal(own, [lowest, *keys], nonce)
    return with_roster(request, envelopes=group_key.Envelopes.of(words, [lowest, *keys], nonce))


def without_last(request):
    roster = request.roster
    return with_roster(request, size=3, keys=roster.keys[:3], signatures=roster.signatures[:3])


def with_model(request):
    Path("planted.py").write_text("open('marker', 'w').close()")
    config = request.setting.config.changed(model="planted:Model")
    return replace(request, setting=replace(request.setting, config=config))


CHANGES = [
    (swapped_key, "the key given for site-3 is not one that it signed"),
    (own_group_key, "agreed no group key"),
    (without_last, "answered that question among other sites"),
    (lambda r: with_roster(r, signatures=[]), "not signed"),
    (lambda r: with_roster(r, size=9), "size"),
    (lambda r: replace(r, setting=replace(r.setting, run="other")), "not one that it signed"),
    (with_model, "'planted:Model'"),
]


def test_a_changed_copy_of_each_request_of_the_counts_is_refused(grid):
    refusals = []

    def fault(site, request, answer):
        reply = answer()
        for change, cause in CHANGES if site == 0 and request.task == "counts" else ():
            fresh = with_roster(request, nonce=secrets.token_hex(16))
            refusals.append((cause, answer_to(grid, 0, change(fresh)).error.reason))
        return reply

    grid.fault = fault
    grid.train(**QUICK)
    assert len(refusals) > len(CHANGES) and not Path("marker").exists()
    for cause, reason in refusals:
        assert reason.startswith("[site-0] ") and cause in reason


def test_a_site_outside_a_node_s_own_roster_gets_no_sum_with_it(grid):
    Path("keys/site-1/partners/site-3.pub").unlink()
    with pytest.raises(FedrecError, match="site-1: a site on the roster is not among"):
        grid.train(**QUICK)


def test_another_version_of_the_protocol_is_refused(grid, monkeypatch):
    def fault(site, request, answer):
        with monkeypatch.context() as patch:
            patch.setattr(protocol.request, "VERSION", protocol.VERSION + (site == 2))
            return answer()

    grid.fault = fault
    with pytest.raises(FedrecError, match="site-2: release mismatch"):
        grid.train(**QUICK)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lacks data"),
        ("data = 'nowhere'", "nothing lies at data"),
        ("data = '.'\nmin-partner = 2", "min-partner"),
        ("data = '.'\npartners = ''", "partners"),
        ("data = '.'", "node.key: cannot be read"),
        ("data = '.'\nkey = 'node.toml'", "is not a key"),
    ],
)
def test_a_node_with_faulty_settings_does_not_start(fedrec, text, cause):
    Path("node.toml").write_text(text)
    result = fedrec("node", "--superlink", "127.0.0.1:1")
    assert result.exit_code == 1 and cause in result.stderr
