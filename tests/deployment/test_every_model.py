"""Every model trains under Ray and at sites, and ends as it does in one process."""

from pathlib import Path

import pytest
from sites import SiteGrid, model_of

from fedrec_flwr import load, train
from fedrec_flwr.models.registry import MODELS
from fedrec_flwr.reports.disclosures import describe_disclosures

MODULE = f"{Path(__file__).parents[2]}/examples/sasrec.py:SasRec"
OWN = {
    "popularity": {"rounds": 0},
    "paper-dnn": {"pseudo-ratio": 0, "model-options": "noise=false"},  # these differ between runs
    "fedrkg": {"pseudo-ratio": 0, "model-options": "noise=false"},
}


def short(model):
    settings = {"model": model, "clients": 4, "rounds": 2, "patience": 0}
    return settings | OWN.get(model, {})


@pytest.mark.parametrize("model", MODELS)
def test_sites_end_with_the_simulation_s_model_and_lists(model, sites, small_data):
    simulated = train(small_data, out="simulated", **short(model))
    SiteGrid(sites).train(**short(model))
    assert model_of() == model_of("simulated")
    (own,) = (path.parent for path in sites.glob("site-0/fedrec/runs/*/summary.json"))
    lists = load(own).recommend()
    expected = simulated.recommend(list(lists["user"].unique()))
    assert lists["item"].tolist() == expected["item"].tolist()
    told = " ".join(describe_disclosures(sites / "site-0/fedrec").split())
    assert "which the model calls" not in told
    assert ("None of its weights belongs to a single item" in told) == (model == "gcn")


# Each starts Ray anew. gcn has a test of its own.
@pytest.mark.slow
@pytest.mark.parametrize("model", [*(name for name in MODELS if name != "gcn"), MODULE])
def test_ray_ends_with_the_model_of_one_process(model, small_data, fedrec_process, own_ray_folder):
    options = [f"--{key}={value}" for key, value in short(model).items()]
    ended = fedrec_process("train", "--data", small_data, "--runtime=ray", "--out=run", *options)
    assert ended.returncode == 0, ended.stderr
    train(small_data, out="simulated", **short(model))
    assert Path("run/report.html").exists() and model_of() == model_of("simulated")
