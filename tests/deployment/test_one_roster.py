"""A reply may come after its sum was given up. No second sum may then single out its site."""

import secrets
from collections import defaultdict
from dataclasses import replace

import pytest
from flwr.app import Context, Message, RecordDict
from sites import Killed, SiteGrid, history_of, in_round

from client_app.app import app
from fedrec_flwr.protocol import to_record
from fedrec_flwr.runs.text import describe_test
from fedrec_flwr.storage import read_json


class Watched(SiteGrid):
    """Site 3 answers one request too late, and is gone. Notes who summed what."""

    def __init__(self, folder, when, sites=None, then_killed=False):
        super().__init__(folder, sites, self._watch)
        self.when, self.then_killed, self.rosters = when, then_killed, defaultdict(set)

    def _watch(self, site, request, answer):
        question, reply = request.question, answer()
        weights = [a.tobytes() for n, a in question.arrays.items() if n.startswith("weights/")]
        for name in question.expects.keys() - {"envelopes"} if not reply.has_error() else ():
            kind = "validation" if name == "ranking" else question.name
            number = question.params["after-round"] if kind == "training" else None
            self.rosters[kind, name, number, hash(tuple(weights))].add(request.roster.size)
        if site == 3 % len(self.configs) and self.when(request):
            self.kill(site)
            if self.then_killed:
                raise Killed
        return reply

    def asked_twice(self):
        return [name for name, sizes in self.rosters.items() if len(sizes) > 1]


@pytest.mark.parametrize(
    ("when", "then_killed"),
    [
        (lambda r: in_round(r, 2), False),
        (lambda r: in_round(r, 2), True),
        (lambda r: r.task == "validate", False),
        (lambda r: r.task == "finish", True),
    ],
    ids=["round", "round-resumed", "validation", "test-resumed"],
)
def test_the_server_puts_no_question_to_a_second_roster(sites, when, then_killed):
    grid = Watched(sites, when, then_killed=then_killed)
    if then_killed:
        with pytest.raises(Killed):
            grid.train()
        summary = grid.resume()
    else:
        summary = grid.train()
    assert summary["status"] == "completed" and "answered that question" not in grid.log
    assert len(grid.rosters) > 10 and not grid.asked_twice()
    assert sum("validation" in entry for entry in history_of()) >= 1


@pytest.mark.parametrize("count", [3, 4])
def test_a_site_lost_in_the_test_leaves_a_finished_run_and_each_site_its_metrics(sites, count):
    paths = sorted(sites.glob("site-*"))[:count]
    grid = Watched(sites, lambda request: request.task == "finish", paths)
    summary = grid.train(model="popularity", rounds=0)
    assert (summary["status"], bool(summary["metrics"])) == ("completed", count == 4)
    assert ("of 3 clients" if count == 4 else "a client was lost") in describe_test(summary)
    assert read_json(paths[1] / "fedrec/runs" / summary["run"] / "summary.json")["metrics"]["users"]


def test_a_site_refuses_each_question_among_others_and_repeats_it_among_the_same(sites):
    grid, asked = SiteGrid(sites), {}

    def listen(site, request, answer):
        if site == 0 and request.question.expects:
            asked[request.question.name] = request
        return answer()

    def again(request, size):
        roster, nonce = request.roster, secrets.token_hex(16)
        fewer = {name: getattr(roster, name)[:size] for name in ("keys", "members", "signatures")}
        request = replace(request, roster=replace(roster, size=size, nonce=nonce, **fewer))
        message = Message(request.pack(to_record(request.question.arrays)), 2, "query")
        return app(message, Context(1, 2, grid.configs[0], RecordDict(), {}))

    grid.fault = listen
    grid.train(rounds=1, timeout=600)
    assert {"census", "counts", "pairs", "blend", "training", "validation", "test"} <= asked.keys()
    for request in asked.values():
        assert "among other sites" in again(request, 3).error.reason
        assert not again(request, 4).has_error()
    later = replace(asked["training"].question, params=asked["training"].question.params.copy())
    later.params["after-round"] += 1  # another round, which validates the same weights
    assert again(replace(asked["training"], question=later), 3).has_error()
