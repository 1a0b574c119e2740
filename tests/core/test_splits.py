from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr import FedrecError
from fedrec_flwr.config import parse
from fedrec_flwr.data.partitioned import PartitionedData, read_data, split_dataset
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.data.reading.writing import interactions_frame
from fedrec_flwr.data.sources.demo import generate
from fedrec_flwr.data.splits import Validation, split_validation
from fedrec_flwr.models.registry import with_defaults

DATA = generate(200, 150, 5000, seed=2)
FRAME = interactions_frame(DATA, DATA.interactions)
SPLITS = ["random", "temporal", "leave-one-out", "cold-users", "cold-items", "none"]


def configured(**values):
    return with_defaults(parse(values))


def pairs(dataset, rows):
    return set(
        zip(dataset.user_ids[rows.user], dataset.public.catalogue.ids[rows.item], strict=True)
    )


@pytest.mark.parametrize("split", SPLITS)
def test_every_row_is_in_exactly_one_part(split):
    rows = split_dataset(DATA, configured(split=split))
    validation = split_validation(rows.known, Validation(0.5), 0)
    parts = [pairs(DATA, part) for part in (validation.known, validation.hidden, rows.hidden)]
    assert sum(map(len, parts)) == len(FRAME)
    assert set().union(*parts) == set(zip(FRAME.user, FRAME.item, strict=True))
    assert parts[1] and bool(parts[2]) == (split != "none")


@pytest.mark.parametrize(
    ("split", "held"), [("temporal", lambda n: -(-n // 5)), ("leave-one-out", np.sign)]
)
def test_the_latest_rows_are_held_out(split, held):
    test = pairs(DATA, split_dataset(DATA, configured(split=split)).hidden)
    frame = FRAME.assign(test=[pair in test for pair in zip(FRAME.user, FRAME.item, strict=True)])
    for _, rows in frame.groupby("user"):
        assert rows.test.sum() == held(len(rows))
        assert rows[rows.test].timestamp.min() >= rows[~rows.test].timestamp.max()


@pytest.mark.parametrize(("split", "side"), [("cold-users", 0), ("cold-items", 1)])
def test_cold_splits_hold_out_whole_users_or_items(split, side):
    rows = split_dataset(DATA, configured(split=split))
    known, cold = ({pair[side] for pair in pairs(DATA, part)} for part in (rows.known, rows.hidden))
    assert not known & cold
    assert 0.1 < len(cold) / len(known | cold) < 0.3


@settings(max_examples=12)
@given(st.sampled_from(SPLITS), st.integers(0, 2**40))
def test_a_users_split_does_not_depend_on_other_users(split, seed):
    config = configured(split=split, seed=seed)
    users = set(np.random.default_rng(seed).choice(DATA.user_ids, 20))
    site = load_dataset(FRAME[FRAME.user.isin(users)])
    pooled = {pair for pair in pairs(DATA, split_dataset(DATA, config).hidden) if pair[0] in users}
    assert pairs(site, split_dataset(site, config).hidden) == pooled


def test_ties_in_time_do_not_follow_item_ids():
    rows = replace(DATA.interactions, time=np.zeros(len(FRAME)))
    split = split_dataset(replace(DATA, interactions=rows), configured())
    assert split.hidden.item.mean() == pytest.approx(split.known.item.mean(), rel=0.1)


def test_a_temporal_split_needs_times():
    with pytest.raises(FedrecError, match="split=temporal needs timestamps"):
        split_dataset(load_dataset(FRAME[["user", "item"]]), configured(split="temporal"))


@settings(max_examples=15)
@given(st.sampled_from(["random", "skewed"]), st.integers(1, 200))
def test_every_client_gets_a_user(partition, clients):
    sizes = np.bincount(
        PartitionedData.of(DATA, configured(partition=partition, clients=clients)).client_of_user
    )
    assert len(sizes) == clients and sizes.min() >= 1
    assert partition == "skewed" or np.ptp(sizes) <= 1


def test_skewed_clients_differ_in_size_and_taste():
    def sizes_and_likeness(partition):
        partitioned = PartitionedData.of(DATA, configured(partition=partition, clients=4))
        counts = [partitioned.rows_of(client).known.per_item() for client in range(4)]
        return np.bincount(partitioned.client_of_user), np.corrcoef(counts)[
            np.triu_indices(4, 1)
        ].mean()

    sizes, likeness = sizes_and_likeness("skewed")
    assert sizes.max() > 5 * sizes.min()
    assert likeness < sizes_and_likeness("random")[1] - 0.3


def test_a_column_names_the_clients():
    config = configured(partition="column:shop")
    frame = FRAME.assign(shop=[f"shop {int(user) % 3}" for user in FRAME.user])
    partitioned = PartitionedData.of(read_data(config, frame), config)
    assert partitioned.client_of_user.tolist() == [
        int(user) % 3 for user in partitioned.dataset.user_ids
    ]
    assert PartitionedData.of(DATA, configured(partition="per-user")).clients == 200


def test_rows_below_min_rating_are_not_liked():
    frame = pd.DataFrame({"user": "a", "item": list("wxyz"), "rating": [1, 3.5, 5, None]})
    data = load_dataset(frame)
    rows = split_dataset(data, configured(split="none", min_rating=3.5)).known
    assert pairs(data, rows.liked) == {("a", "x"), ("a", "y"), ("a", "z")}
