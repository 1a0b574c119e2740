"""Real sites over several weeks: they continue their log, and release no entry twice."""

import shutil
from collections import Counter
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest
from flwr.app import Error, Message
from sites import Killed, SiteGrid, model_of

import fedrec_flwr
from client_app.site import Site
from fedrec_flwr import FedrecError
from fedrec_flwr.data.public import Public
from fedrec_flwr.models.graph.staircase import Staircase
from fedrec_flwr.privacy.floor.masked import MaskedFloor
from fedrec_flwr.privacy.log import noise

QUICK = {"rounds": 0, "split": "none", "min_rating": "none"}


class Weeks(SiteGrid):
    """Three sites, whose exports grow. It notes each pair's users as they leave a site."""

    def __init__(self, folder):
        super().__init__(folder, paths := sorted(folder.glob("site-*"))[:3])
        self.files = [path / "interactions.csv" for path in paths]
        self.rows = [pd.read_csv(file, dtype={"item": str}) for file in self.files]

    def export(self, share):
        end = pd.concat(self.rows).timestamp.quantile(share)
        for file, rows in zip(self.files, self.rows, strict=True):
            rows[rows.timestamp <= end].to_csv(file, index=False)
        return self

    def state(self, site):
        return self.files[site].parent / "fedrec"


@pytest.fixture
def weeks(sites):
    grid = Weeks(sites).export(0.7)
    grid.first = grid.train("1", **QUICK)
    return grid.export(0.8)


def test_three_weeks_in_a_row_each_site_tests_on_its_new_rows_and_serves(weeks):
    second = weeks.train("2", **QUICK | {"split": "auto"})
    third = weeks.export(0.9).train("3", **QUICK)
    assert [run["log"]["continues"] for run in (second, third)] == ["1", "2"]
    assert second["metrics"]["users"] > 50 and third["all-rows"]
    own = fedrec_flwr.load(weeks.state(0) / "runs" / third["run"])
    assert 0 < own.metrics["users"] < third["metrics"]["users"] and len(own.recommend(k=3))
    assert model_of(weeks.state(0) / "runs" / third["run"]) == model_of("3") != model_of("2")
    weeks.train("4", **QUICK)
    assert model_of("4") == model_of("3")


def test_another_model_reads_the_same_log(weeks):
    summary = weeks.train("2", model="bpr", rounds=1, min_rating="none")
    assert summary["log"]["continues"] == "1" and summary["metrics"]["users"]
    assert not summary["all-rows"]
    assert weeks.export(0.9).train("3", **QUICK | {"model": "bpr", "rounds": 1})["all-rows"]
    assert weeks.export(1).train("4", **QUICK)["log"]["continues"] == "3"


def test_a_member_may_join_and_leave(weeks, sites):
    weeks.configs.append({"data": str(sites / "site-3")})
    weeks.start(3)
    assert weeks.train("joined", **QUICK)["log"]["new-rows"]
    assert weeks.train("2", **QUICK)["log"]["trained"]  # a tenth of the rows was new
    weeks.train("again", **QUICK)
    weeks.kill(3), weeks.configs.pop()
    weeks.train("3", **QUICK)
    assert model_of("3") == model_of("again")


@pytest.mark.parametrize("then", ["resume", "new run", "lost reply"])
@pytest.mark.slow
def test_a_kill_at_any_moment_releases_no_entry_twice(sites, monkeypatch, then):
    monkeypatch.setattr(noise, "noised", lambda entries, *_: entries)
    grid, releases, asked, values = Weeks(sites).export(0.5), {}, [], MaskedFloor.values
    to_go = None

    def noting(protocol, keys, entries, position):
        site, request = asked[-1]
        ids = Public.from_bytes(request.setting.public).catalogue.ids
        for name in (name for name in keys if name.endswith("/pairs")):
            own, items = entries[name], ids[request.question.arrays["items"]]
            ends = zip(*Staircase(len(items)).items_of(own.keys), own.keys, own.users, strict=True)
            opened = set(keys[name].tolist())
            left = {
                (site, frozenset(items[[h, low]])): n for h, low, key, n in ends if key in opened
            }
            assert releases.setdefault((site, request.setting.run, name), left) == left
        return values(protocol, keys, entries, position)

    def fault(site, request, answer):
        nonlocal to_go
        asked.append((site, request))
        reply = answer()
        if to_go is not None and request.question.tables and (to_go := to_go - 1) < 0:
            to_go = None
            if then != "lost reply":
                raise Killed
            return Message(Error(5, "lost"), reply_to=Message(reply.content, 1, "query"))
        return reply

    monkeypatch.setattr(MaskedFloor, "values", noting)
    grid.fault = fault
    grid.train("0", **QUICK)
    # A batch takes three questions, each in two steps to three sites.
    for week, moment in enumerate((4, 10, 13, 16, 17), 1):
        grid.export(0.5 + week / 11)
        to_go = moment
        if then == "lost reply":
            grid.train(str(week), **QUICK, timeout=5)
            continue
        with pytest.raises(Killed):
            grid.train(str(week), **QUICK)
        assert then == "new run" or grid.resume(str(week))["all-rows"]
    assert grid.export(1).train("last", **QUICK)["all-rows"]
    have = Counter(
        (site, frozenset(pair))
        for site, rows in enumerate(grid.rows)
        for _, items in rows.groupby("user").item
        for pair in [*combinations(items, 2), *zip(items)]
    )
    released = sum(map(Counter, releases.values()), Counter())
    assert not released - have
    assert released.total() > 0.8 * have.total()  # the graph holds 0.9 items a user


@pytest.mark.parametrize("lost", ["log", "log/record.json", "log/*marks*", "log/*moves*", "."])
def test_a_site_that_has_lost_its_record_takes_no_part(weeks, lost):
    path = weeks.state(1) if lost == "." else next(weeks.state(1).glob(lost))
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    with pytest.raises(FedrecError, match=r"site-1: .*record .* is missing"):
        weeks.train("2", **QUICK)


def test_an_old_copy_of_a_record_is_refused(weeks):
    shutil.copytree(weeks.state(1), "backup")
    weeks.train("2", **QUICK)
    shutil.rmtree(weeks.state(1))
    shutil.copytree("backup", weeks.state(1))
    with pytest.raises(FedrecError, match=r"site-1: .* an old copy"):
        weeks.export(0.9).train("3", **QUICK)


@pytest.mark.parametrize(
    "settings",
    [
        {"continue_from": "none"},
        {"secure_sum": False},
        {"split": "random"},
        {"min_rating": 4},
        {"out": "elsewhere/2"},
    ],
)
def test_a_run_that_ignores_the_log_is_refused_and_told_how_to_rebuild(weeks, settings):
    with pytest.raises(FedrecError, match=f'rebuild-log = "{weeks.first["run"]}"'):
        weeks.train(**{"out": "2"} | QUICK | settings)
    assert weeks.train("elsewhere/3", **QUICK, continue_from="1")["log"]["continues"] == "1"


def test_a_rebuild_needs_every_site_and_is_noised(weeks, monkeypatch):
    chances, noised = set(), noise.noised
    monkeypatch.setattr(noise, "noised", lambda *a: chances.add(a[2]) or noised(*a))
    for config in weeks.configs[1:]:
        config["rebuild-log"] = weeks.first["run"]
    with pytest.raises(FedrecError, match="site-0: the run ignores"):
        weeks.train("2", **QUICK, continue_from="none")
    weeks.configs[0]["rebuild-log"] = weeks.first["run"]
    assert weeks.train("3", **QUICK, continue_from="none")["log"]["rebuild"] and chances == {0.7}
    with pytest.raises(FedrecError, match="the run ignores"):  # the consent is used up
        weeks.train("4", **QUICK, continue_from="none")
    assert weeks.export(0.9).train("5", **QUICK)["log"]["continues"] == "3"


def test_sites_that_took_part_in_a_run_of_format_2_begin_with_a_rebuild():
    shutil.copytree(Path(__file__).parents[1] / "core/format_2/sites", "sites")
    assert SiteGrid("sites").train(**QUICK)["log"]["rebuild"]


def test_sites_draw_their_noise_from_secrets_of_their_own(sites, monkeypatch):
    monkeypatch.setattr(SiteGrid, "log_secret", staticmethod(Site.log_secret))
    shutil.copytree(sites, "twins")
    for folder in (sites, Path("twins")):
        SiteGrid(folder).train(f"of-{folder.name}", **QUICK)
    assert model_of("of-sites")["graph/basis"] != model_of("of-twins")["graph/basis"]
