"""One guest may order at every site."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sites import SiteGrid, model_of

import fedrec_flwr
from client_app.batches import Batches
from fedrec_flwr.runs.disclosures import read_disclosures
from fedrec_flwr.runs.folder import RunFolder


@pytest.fixture
def shops():
    """A guest orders `x` with `y` at each. The last site's export has no orders."""
    luck, common = np.random.default_rng(0), [f"i{n}" for n in range(12)]
    Path("shops/public").mkdir(parents=True)
    Path("shops/public/schema.toml").touch()
    pd.DataFrame({"item": [*common, "x", "y"]}).to_csv("shops/public/items.csv", index=False)
    for site in range(4):
        orders = [(f"u{n % 20}", luck.choice(common, 3, replace=False)) for n in range(40)]
        orders += [(f"u{n}", [item]) for n in range(4) for item in "xy"] + [("", "xy")] * 5
        rows = [(user, f"o{n}", item) for n, (user, items) in enumerate(orders) for item in items]
        rows = pd.DataFrame(rows, columns=["user", "order_id", "item"])
        Path(f"shops/site-{site}").mkdir()
        columns = ["user", "item"] if site == 3 else None
        rows.to_csv(f"shops/site-{site}/interactions.csv", columns=columns, index=False)
    return Path("shops")


def knows_the_guest_s_pair(run):
    arrays, ids = run.read_model(), run.read_public().catalogue.ids
    starts, place = arrays["graph/together/starts"], list(ids[arrays["graph/items"]]).index("x")
    return starts[place + 1] > starts[place]


@pytest.mark.parametrize("protected", [True, False])
def test_the_guests_of_all_sites_count_as_one_user(shops, monkeypatch, protected):
    if not protected:
        monkeypatch.setattr("client_app.batches.as_no_user", lambda entries: entries)
    SiteGrid(shops).train(rounds=0, split="none")
    assert knows_the_guest_s_pair(RunFolder(Path("run"))) != protected


def test_sites_that_are_all_given_the_number_0_still_count_one_guest(shops, monkeypatch):
    entries = Batches.entries
    monkeypatch.setattr(Batches, "entries", lambda self, _: entries(self, [0]))
    SiteGrid(shops).train(rounds=0, split="none")
    assert not knows_the_guest_s_pair(RunFolder(Path("run")))


def test_sites_give_the_simulation_s_model_and_record_the_upload(shops):
    settings = {"rounds": 0, "split": "none", "train_alone": False}
    fedrec_flwr.train(shops, partition="sites", out="simulated/run", progress=False, **settings)
    SiteGrid(shops).train(**settings)
    ours, theirs = (
        {name: array for name, array in model_of(out).items() if "together" in name}
        for out in ("run", "simulated/run")
    )
    assert ours == theirs and ours
    uploads = read_disclosures(shops / "site-1/fedrec")[0].uploads
    assert any("together" in upload["tables"] for upload in uploads)
