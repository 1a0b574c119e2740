"""Runs that fedrec 0.1.0 stored on generated data, with the lists that it gave."""

import shutil
from pathlib import Path

import pytest

import fedrec_flwr


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    shutil.copytree(Path(__file__).parent / "format_1", tmp_path, dirs_exist_ok=True)


@pytest.mark.parametrize("name", ["gcn", "graph", "budget"])
def test_a_finished_run_gives_the_same_lists(name, fedrec, assert_stored_lists):
    before = {path: path.read_bytes() for path in Path(name).rglob("*") if path.is_file()}
    assert_stored_lists(fedrec_flwr.load(name), name)
    assert all(path.read_bytes() == content for path, content in before.items())
    printed = fedrec("report", name).stdout
    assert "popularity" in printed and ("0.1.0 trained it" in printed) == (name != "budget")


def test_an_unfinished_baseline_ends_as_it_would_have(assert_stored_lists):
    run = fedrec_flwr.train(resume="unfinished-bpr", progress=False)
    assert_stored_lists(run, "unfinished-bpr")


def test_an_unfinished_gcn_is_done_again_on_the_floored_graph():
    resumed = fedrec_flwr.train(resume="unfinished-gcn", progress=False)
    settings = {"clients": 3, "dimensions": 8, "split": "random", "min_rating": "none"}
    fresh = fedrec_flwr.train("data", rounds=2, progress=False, **settings)
    assert resumed.metrics == fresh.metrics and resumed.summary["format"] == 3
    assert resumed.summary["floor"]["gap"] == "fedrec 0.1.0 began this run"
