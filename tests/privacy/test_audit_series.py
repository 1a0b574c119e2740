"""The attacks on a series of runs work without the log, and fail with it."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fedrec_flwr.config import parse
from fedrec_flwr.data.partitioned import read_data
from fedrec_flwr.experiments.audit import differences, factorisation, series
from fedrec_flwr.system.progress import Progress


@pytest.fixture(scope="module")
def found():
    generator = np.random.default_rng(0)
    user = np.repeat(np.arange(600), 8)
    time = 1.6e9 + 86_400 * generator.integers(100, size=600)[user]
    rows = pd.DataFrame(
        {"user": user, "item": generator.integers(200, size=4800), "timestamp": time}
    )
    config = parse({"dimensions": 8})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(series, "_UPDATES", 2)
        patch.setattr(factorisation, "_MOST_STEPS", 200)
        table = series.series(
            config, read_data(config, rows), Progress(), erasures=2, only="user is|amid|daily"
        )
    return table.set_index(["min-shared-users", "case", "observer"]).sort_index()


def test_an_erased_history_is_found_only_without_the_log(found):
    gain = found.found - found["by-chance"]
    assert gain[1, "a user is erased"].min() > 0.7
    # In a saved model, the week also moves the rows whose pairs count as recent.
    assert gain[1, "erased amid a week's rows"][["server", "large member"]].min() > 0.7
    assert gain[3, "a user is erased"].max() == 0
    amid = gain.xs(("erased amid a week's rows", "server"), level=["case", "observer"])
    assert amid[3] < 0.45 < amid[1]  # the best of many guesses at 16 items may be lucky


def test_a_days_users_are_rebuilt_only_without_the_log(found):
    assert found.found[1, "2 daily updates", "server"] > 0.7
    told = (found.found * found.targets)[3, "2 daily updates"]  # the draws are secret, not seeded
    assert told.max() < 2.5 and found.targets[3, "2 daily updates"].max() > 10


def test_a_guess_counts_with_half_a_history_and_nine_tenths_right():
    def rows(*sets):
        return sparse.csr_array(np.array([np.isin(np.arange(40), own) for own in sets], float))

    histories = rows(range(18), range(20, 30))
    assert differences.half_rebuilt(rows([*range(9), 39]), histories).tolist() == [True, False]
    assert not differences.half_rebuilt(rows(range(8), [*range(20, 28), 39]), histories).any()
