"""Every feature works for every built-in model, and for a site's own run."""

from pathlib import Path

import pandas as pd
import pytest

import fedrec_flwr
from fedrec_flwr.models.registry import MODELS
from fedrec_flwr.serving.following import Follower


@pytest.mark.parametrize(
    ("model", "epsilon"), [*((name, None) for name in MODELS), ("gcn", 8), ("dnn", 8)]
)
def test_baskets_reasons_and_similar_items_work_for_a_model(small_data, model, epsilon):
    settings = {"rounds": int(model != "popularity"), "patience": 0, "clients": 3, "split": "none"}
    run = fedrec_flwr.train(small_data, model=model, epsilon=epsilon, progress=False, **settings)
    run.add_items(pd.DataFrame({"item": ["new"], "genres": ["Drama"]}))
    rows = pd.read_csv(small_data / "interactions.csv", dtype=str)
    had = {*rows["item"][rows["user"] == "7"], "new"}
    for lists in (run.recommend("7", 5, liked="new", reasons=2), run.recommend("7", 5, reasons=2)):
        reasons = set(lists["because"].sum())
        assert len(lists) == 5 and reasons <= had and bool(reasons) == (model != "popularity")
    assert run.similar(["12", "new"], 3)["item"].tolist() == ["12"] * 3 + ["new"] * 3


def test_a_site_serves_its_users_and_the_server_serves_none(small_data, fedrec, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "deployment")
    from sites import SiteGrid

    assert fedrec("partition", small_data, "sites", "--clients", 4).exit_code == 0
    SiteGrid(Path("sites").absolute()).train(rounds=0)
    own = pd.read_csv("sites/site-0/interactions.csv")["user"].nunique()
    assert Follower(Path("sites/site-0/fedrec/runs")).served.users == own
    assert Follower(Path("run")).served.users == 0
    assert Follower(Path("run"), "sites/site-0").served.users == own
