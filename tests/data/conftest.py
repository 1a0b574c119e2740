"""Small helpers for the reader's tests."""

import math

import pytest

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.loading import load_dataset


@pytest.fixture
def write(tmp_path):
    """Write text or bytes, exactly as given, and return the path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def load(write):
    """Load the content of one file, with options as keywords."""

    def load(content, name="data.csv", **options):
        return load_dataset(write(content, name), ReadOptions(**options))

    return load


@pytest.fixture(scope="session")
def rows_of():
    """A data set's pairs as sorted (user, item, rating, time) tuples, with None where absent."""

    def column(values, count):
        cells = [math.nan] * count if values is None else values.tolist()
        return [None if math.isnan(cell) else cell for cell in cells]

    def rows_of(dataset):
        rows = dataset.interactions.merged()
        users, items = dataset.user_ids[rows.user], dataset.public.catalogue.ids[rows.item]
        ratings, times = column(rows.rating, len(rows)), column(rows.time, len(rows))
        return list(zip(users, items, ratings, times, strict=True))

    return rows_of
