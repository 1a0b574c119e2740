"""Runs that begin without a site, lose one for good, or meet one that differs from the others."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from flwr.app import Context, Message, RecordDict
from sites import Killed, SiteGrid, in_round, model_of

import fedrec_flwr
from client_app.app import app
from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.models.base import Question
from fedrec_flwr.models.census_tables import forms
from fedrec_flwr.privacy.log.batch import Batch
from fedrec_flwr.privacy.log.offer import Offer
from fedrec_flwr.protocol import to_record

AUTO = {"clients": "auto", "model": "popularity", "rounds": 0}


def at_site(sites, site, summary):
    return sites / f"site-{site}/fedrec/runs" / summary["run"]


def exporter(sites):
    files = sorted(sites.glob("site-*/interactions.csv"))
    tables = [pd.read_csv(file, dtype={"item": str}) for file in files]

    def export(share):
        end = pd.concat(tables).timestamp.quantile(share)
        for file, rows in zip(files, tables, strict=True):
            rows[rows.timestamp <= end].to_csv(file, index=False)

    return export


def test_auto_lasts_until_the_sites_are_counted():
    config = parse({"clients": "auto"})
    assert parse(config.changed(seed=1).settings()).whoever_is_online
    assert config.changed(clients=4) == parse({"clients": 4})


def test_a_site_that_is_away_for_a_week_brings_its_rows_and_gets_the_model_after(grid, sites):
    export = exporter(sites)
    export(0.6)
    assert grid.train("1", **AUTO, split="none")["clients"] == 4
    grid.kill(3)
    assert grid.train("same rows", **AUTO)["clients"] == 3
    export(0.8)
    away = grid.train("2", **AUTO)
    assert (away["clients"], away["config"]["clients"], away["all-rows"]) == (3, 3, True)
    grid.start(3)
    back = grid.train("3", **AUTO)
    assert back["log"]["new-rows"] and model_of(at_site(sites, 3, back)) == model_of("3")
    assert model_of("3") != model_of("2")


@pytest.mark.parametrize("split", ["none", "auto"])
def test_a_site_that_comes_during_the_run_gets_its_model(grid, sites, split):
    def fault(site, request, answer):
        if request.question.name == "counts" and 3 not in grid.nodes.values():
            grid.start(3)
        return answer()

    grid.kill(3)
    grid.fault = fault
    summary = grid.train(**AUTO, split=split)
    assert summary["clients"] == 3 and "site-3 came too late" in grid.log
    assert model_of(at_site(sites, 3, summary)) == model_of()
    own = fedrec_flwr.load(at_site(sites, 3, summary))
    assert len(own.recommend(k=2)) and bool(own.metrics) == (split == "auto")
    assert grid.train("next", **AUTO)["clients"] == 4


def test_a_site_lost_in_a_round_does_not_keep_the_newest_rows_out(sites):
    def fault(site, request, answer):
        return grid.kill(3) if site == 3 and in_round(request, 1) else answer()

    grid = SiteGrid(sites, fault=fault)
    assert grid.train("1", clients="auto", rounds=1)["all-rows"]
    grid.fault = None
    grid.start(3)
    assert grid.train("2", clients="auto", rounds=1)["log"]["new-rows"]


def test_the_last_batch_waits_for_a_site_that_it_has_lost(sites):
    grid, hellos = SiteGrid(sites), iter(range(4))

    def fault(site, request, answer):
        if site == 2 and "2/counts" in request.question.tables and "discarded" not in grid.log:
            return grid.kill(2)
        return answer()

    def back_soon():
        if 2 not in grid.nodes.values() and next(hellos) == 3:
            grid.start(2)
        return list(grid.nodes)

    grid.fault, grid.get_node_ids = fault, back_soon
    assert grid.train(**AUTO)["all-rows"] and "Waiting up to 90 s for site-2" in grid.log


def test_min_clients_counts_from_the_start(sites):
    grid = SiteGrid(sites)
    grid.kill(0)
    with pytest.raises(FedrecError, match="Only 3 of 4 nodes came online in time"):
        grid.train(**AUTO, min_clients=4)
    assert grid.resume(clients="auto", min_clients=3)["clients"] == 3
    assert grid.train("given", **AUTO | {"clients": 4, "min_clients": 3})["clients"] == 3
    grid.kill(1)
    with pytest.raises(FedrecError, match="min-clients is 3"):
        grid.train("two", **AUTO, min_clients=2)


def test_a_resumed_run_keeps_the_sites_that_it_began_with(sites):
    def stop(site, request, answer):
        if request.question.name == "counts":
            raise Killed
        return answer()

    grid = SiteGrid(sites, fault=stop)
    grid.kill(1)
    with pytest.raises(Killed):
        grid.train(**AUTO)
    assert SiteGrid(sites).resume()["tested-clients"] == 3


def test_a_site_that_refuses_is_named_and_left_out_unless_too_few_remain(sites):
    grid = SiteGrid(sites)
    grid.configs[1]["models"] = "gcn"
    summary = grid.train(**AUTO)
    assert summary["clients"] == 3 and "site-1: this node's models" in summary["left-out"][0]
    grid.configs[2]["min-partners"] = 3
    with pytest.raises(FedrecError, match=r"site-1: this node's models.* site-2: .*min-partners"):
        grid.train("next", **AUTO)


def test_a_site_that_has_missed_a_rebuild_does_not_stop_the_others(sites):
    grid = SiteGrid(sites)
    first = grid.train("1", **AUTO, split="none")["run"]
    for config in grid.configs[:3]:
        config["rebuild-log"] = first
    with pytest.raises(FedrecError, match="site-3: the run ignores"):
        grid.train("refused", **AUTO, continue_from="none")
    grid.kill(3)
    grid.train("2", **AUTO, split="none", continue_from="none")
    grid.start(3)
    assert "site-3: it keeps another log" in grid.train("3", **AUTO)["left-out"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda head: head.update(release="0.3.1"), "the server runs fedrec 0.3.1"),
        (lambda head: head.update(version=2, release=None), "runs an earlier release"),
        (lambda head: head["setting"][1].update(novelty=1), "Unknown setting 'novelty'"),
        (lambda head: head["roster"].update(novelty=1), "cannot read the request"),
    ],
)
def test_a_release_mismatch_is_named(sites, change, cause):
    def other_release(site, request, answer):
        content = request.pack(to_record({}))
        change(head := json.loads(content["request"]["head"]))
        content["request"]["head"] = json.dumps(head)
        reply = app(Message(content, 2, "query"), Context(1, 2, {"name": "a"}, RecordDict(), {}))
        assert "release mismatch" in reply.error.reason and cause in reply.error.reason
        raise Killed

    with pytest.raises(Killed):
        SiteGrid(sites, fault=other_release).train(**AUTO)


def test_one_site_without_dates_leaves_the_others_theirs(sites):
    rows = pd.read_csv(path := sites / "site-2/interactions.csv")
    rows.drop(columns="timestamp").to_csv(path, index=False)
    for site in sites.glob("site-*"):
        shutil.copytree(site, Path("simulated", site.name))
    for file in sites.glob("public/*"):
        shutil.copy(file, "simulated")
    settings = {"model": "gcn", "rounds": 0, "split": "calendar", "train_alone": False}
    summary = SiteGrid(sites).train(**AUTO | settings)
    simulated = fedrec_flwr.train("simulated", partition="sites", progress=False, **settings)
    assert summary["use-time"] and summary["metrics"] == pytest.approx(simulated.metrics)
    assert summary["config"]["split-date"] == simulated.summary["config"]["split-date"]
    for site in (0, 2):
        own = fedrec_flwr.load(at_site(sites, site, summary))
        assert own.metrics["users"] and len(own.recommend(k=2))
    assert len(simulated.recommend(k=2))


def test_rows_without_dates_are_no_recent_sales_and_lie_on_no_day():
    data = generate(30, 20, 200, seed=1)
    rows = Histories.of(data, 0, by_time=False, min_rating=None)
    offer = Offer(Batch(0, 0, end=1.7e9, windows=[7 * DAY, 30 * DAY]), rows)
    tables = forms(Question("counts", {}), data.public.catalogue)
    counts, days = (tables[name].entries(offer, None) for name in ("counts", "days"))
    assert set(counts.keys // 20) == {2} and counts.users.sum() == len(rows.item)
    assert not len(days.keys)
