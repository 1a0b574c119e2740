import io

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from fedrec_flwr.experiments.audit.bounds import auc, epsilon_at_least


def test_the_audit_finds_the_leak_and_stays_below_the_budget(fedrec, small_data):
    options = ["--partition", "per-user", "--rounds", 0, "--epsilon", "0.5", "--trust", "shared"]
    result = fedrec("audit", "--data", small_data, *options, "--format", "csv")
    found = (
        pd.read_csv(io.StringIO(result.stdout)).set_index(["protection", "observer"]).sort_index()
    )
    assert set(found.index.levels[0]) == {"none", "pseudo-ratio 1", "secure sum", "epsilon 0.5"}
    assert found.loc["none", "server"].auc.min() > 0.9
    assert found.loc["none", "server"]["epsilon-at-least"].min() > 0.5
    assert found.loc["epsilon 0.5"]["epsilon-at-least"].max() <= 0.5


@pytest.mark.parametrize("epsilon", [0.0, 1.0, 2.0])
def test_the_bound_is_close_below_that_of_randomised_response(epsilon):
    generator = np.random.default_rng(0)
    present = generator.random(4000) < 0.5
    told = present == (generator.random(4000) < special.expit(epsilon))
    bound = epsilon_at_least([told + generator.random(4000) / 2], present, 0.0)
    assert epsilon - 0.3 <= bound <= epsilon


def test_a_perfect_attack_gives_the_clopper_pearson_bound():
    present = np.arange(100) < 50
    expected = special.logit(stats.beta.ppf(0.01 / 4, 100, 1))
    assert epsilon_at_least([present * 1.0], present, 0.0) == pytest.approx(expected)
    assert epsilon_at_least([present * 1.0], present, 1e-5) < expected
    assert auc(present * 1.0, present) == 1
