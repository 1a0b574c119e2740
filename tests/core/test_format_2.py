"""Runs and node state that fedrec 0.2.0 stored on generated data, with the lists that it gave."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedrec_flwr


@pytest.fixture(autouse=True)
def _stored(tmp_path):
    shutil.copytree(Path(__file__).parent / "format_2", tmp_path, dirs_exist_ok=True)


def assert_lists(run, name):
    newcomer = run.recommend(k=5, liked=["3", "7"], attributes={"gender": "F"})
    lists = pd.concat([run.recommend(k=5), newcomer])[["user", "item"]]
    assert lists.values.tolist() == pd.read_csv(f"{name}.csv", dtype=str).values.tolist()


def test_a_finished_run_gives_the_same_lists(fedrec):
    assert_lists(fedrec_flwr.load("gcn"), "gcn")
    assert "trending" in fedrec("report", "gcn").stdout


def test_a_sites_run_gives_the_same_lists():
    (summary,) = Path("sites/site-0/fedrec/runs").glob("*/summary.json")
    assert_lists(fedrec_flwr.load(summary.parent), "site")


def test_an_unfinished_run_ends_as_it_would_have():
    assert_lists(fedrec_flwr.train(resume="unfinished-gcn", progress=False), "unfinished-gcn")
