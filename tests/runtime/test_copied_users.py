"""A large run's lists come from its copy of the histories, until the files change."""

import shutil

import pandas as pd
import pytest

import fedrec_flwr
from fedrec_flwr import FedrecError


def test_the_copy_gives_the_same_lists_without_reading_the_data(small_data, monkeypatch):
    monkeypatch.setattr("fedrec_flwr.runs.users.MANY_IDS", 100)
    data = shutil.copytree(small_data, "data")
    run = fedrec_flwr.train(data, clients=3, rounds=0, progress=False)
    expected = run.recommend(reasons=1)
    with monkeypatch.context() as patch:
        patch.setattr("fedrec_flwr.runs.users.read_rows", None)
        pd.testing.assert_frame_equal(fedrec_flwr.load(run.path).recommend(reasons=1), expected)
    with open("data/interactions.csv", "a") as rows:
        print("newcomer,1,5,1600000000", file=rows)
    with pytest.raises(FedrecError, match="has changed since training"):
        fedrec_flwr.load(run.path).recommend()
