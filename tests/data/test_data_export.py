"""Telling a broken export from one that has merely changed."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data import export
from fedrec_flwr.data.export import Export
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.reading.loading import load_dataset

DAY, START = 86_400, 1_600_000_000
_draw = np.random.default_rng(0)
ROWS = pd.DataFrame(
    {
        "user": _draw.integers(400, size=4000).astype(str),
        "item": _draw.integers(300, size=4000).astype(str),
        "timestamp": START + np.sort(_draw.integers(200 * DAY, size=4000)),
    }
)


def of(rows):
    return Export.of(load_dataset(rows, ReadOptions()))


def days(first, last):
    return ROWS[ROWS.timestamp.between(START + first * DAY, START + last * DAY)]


@pytest.mark.parametrize(
    ("before", "now", "loss"),
    [
        (days(0, 190), ROWS, None),
        (days(0, 20), ROWS, None),
        (ROWS, ROWS.sample(frac=1, random_state=0), None),
        (ROWS, ROWS[ROWS.user.astype(int) >= 40], None),  # a tenth of the users is erased
        (days(0, 60), days(50, 110), None),  # a rolling window
        (ROWS, ROWS.drop(columns="timestamp"), None),
        (ROWS[:30], ROWS[:12], None),
        (ROWS, ROWS.sort_values("user")[:3000], "down from"),
        (ROWS, ROWS[1200:], "down from"),
        (ROWS, ROWS[:3700], "it ends on 2021-03"),
        (ROWS, ROWS.assign(item="new-" + ROWS["item"]), "other codes"),
        (ROWS, ROWS.assign(user="c" + ROWS["user"]), "other codes"),
    ],
)
def test_a_loss_is_found_and_an_ordinary_change_is_not(before, now, loss):
    found = of(now).loss_since(of(before))
    assert found is None if loss is None else loss in found


@given(st.integers(2, 4000), st.integers(50, 5000))
def test_read_and_served_rows_give_the_same_export_in_pieces_of_any_size(count, at_once):
    rows = ROWS[:count]
    dataset = load_dataset(rows, ReadOptions())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "_AT_ONCE", at_once)
        served = Export.of_histories(
            Histories.of(dataset, 0, True, None), dataset.public.catalogue.ids
        )
    assert served == Export.of(dataset)
    assert served.pairs == len(rows.drop_duplicates(["user", "item"]))
    assert served.end == rows.timestamp.max()


def test_a_date_in_the_future_does_not_make_data_look_new():
    rows = pd.concat([ROWS, ROWS[:1].assign(item="x", timestamp=5e9)])
    assert of(rows).end == ROWS.timestamp.max()
