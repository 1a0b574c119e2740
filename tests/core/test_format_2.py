"""Runs and node state that fedrec 0.2.0 stored on generated data, with the lists that it gave."""

import shutil
from pathlib import Path

import pytest

import fedrec_flwr
from fedrec_flwr.storage import read_json, write_json


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    shutil.copytree(Path(__file__).parent / "format_2", tmp_path, dirs_exist_ok=True)


def test_a_finished_run_gives_the_same_lists(fedrec, assert_stored_lists):
    assert_stored_lists(fedrec_flwr.load("gcn"), "gcn")
    assert "trending" in fedrec("report", "gcn").stdout
    summary = fedrec_flwr.load("gcn").summary
    assert "popularity" in summary["baselines"] and "popularity" not in summary


def test_a_sites_run_gives_the_same_lists(assert_stored_lists):
    (summary,) = Path("sites/site-0/fedrec/runs").glob("*/summary.json")
    assert_stored_lists(fedrec_flwr.load(summary.parent), "site")


def test_an_unfinished_run_ends_as_it_would_have(assert_stored_lists):
    assert_stored_lists(
        fedrec_flwr.train(resume="unfinished-gcn", progress=False), "unfinished-gcn"
    )


def test_a_run_beside_it_on_other_rows_is_a_noisy_rebuild():
    source = Path("gcn.private/source.json")
    stored = read_json(source)
    write_json(source, stored | {"paths": stored["paths"] | {"data": str(Path("data").resolve())}})
    rows = Path("data/interactions.csv")
    rows.write_text("".join(rows.read_text().splitlines(keepends=True)[:-5]))
    run = fedrec_flwr.train("data", out="next", clients=3, rounds=0, progress=False)
    assert run.summary["log"]["rebuild"]
