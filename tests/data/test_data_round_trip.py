"""Generated tables come back as written, and repeats merge as a plain dictionary would."""

import csv
import io
import json
import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.interactions import Interactions
from fedrec_flwr.data.reading.loading import load_dataset, read_items
from fedrec_flwr.data.reading.rows import sort_rows
from fedrec_flwr.data.reading.writing import write_dataset

QUICK = settings(max_examples=100, derandomize=True, deadline=None, database=None)
HEADER = ["user", "item", "rating", "timestamp"]

ids = st.one_of(
    st.sampled_from(["Nan", "Null", "007", "7", "7.0", "-", "=1+1", "9" * 25]),
    st.text("ab01 ,;|:\"'\\#é€", min_size=1, max_size=6).map(str.strip).filter(bool),
)
ratings = st.none() | st.integers(-20, 20).filter(lambda n: n not in (0, -4)).map(lambda n: n / 4)
times = st.integers(1_700_000_000, 1_700_000_003)


@st.composite
def tables(draw):
    users, items = (st.sampled_from(draw(st.lists(ids, min_size=1, max_size=4))) for _ in "ui")
    return draw(st.lists(st.tuples(users, items, ratings, times), min_size=1, max_size=20))


def merged(rows):
    """The latest time, and the latest rating; the highest where times tie."""
    groups = {}
    for user, item, rating, time in rows:
        groups.setdefault((user, item), []).append((time, rating))
    expected = []
    for pair, group in sorted(groups.items()):
        rated = [entry for entry in group if entry[1] is not None]
        expected.append((*pair, max(rated)[1] if rated else None, max(time for time, _ in group)))
    return expected


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("round-trip") / "data"


@QUICK
@given(
    rows=tables(),
    order=st.permutations(range(4)),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_delimited_text(path, rows_of, rows, order, separator, quoting, end, encoding):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=end)
    writer.writerows([row[at] for at in order] for row in [HEADER, *rows])
    path.write_bytes(text.getvalue().encode(encoding))
    options = ReadOptions(encoding=encoding if encoding == "cp1252" else None)
    assert rows_of(load_dataset(path, options)) == merged(rows)


@settings(QUICK, max_examples=30)
@given(rows=tables())
def test_typed_formats(path, rows_of, rows):
    path.write_text("".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows))
    assert rows_of(load_dataset(path)) == merged(rows)
    pd.DataFrame(rows, columns=HEADER).to_parquet(path)
    assert rows_of(load_dataset(path)) == merged(rows)


@QUICK
@given(
    titles=st.lists(st.text(st.characters(categories=["Ll", "Lu", "Nd", "Sc"]), min_size=1)),
)
def test_titles_in_any_script(path, titles):
    titles = ["Plain", *pd.Series(titles, dtype=str).str.normalize("NFC")]
    lines = "".join(f"{at},{title}\n" for at, title in enumerate(titles))
    path.write_bytes(f"item,title\n{lines}".encode())
    assert read_items(path)["title"].tolist() == titles


@settings(QUICK, max_examples=30)
@given(rows=tables(), data=st.data())
def test_row_order_and_writing_keep_the_fingerprint(tmp_path_factory, rows, data):
    dataset = load_dataset(pd.DataFrame(rows, columns=HEADER))
    shuffled = pd.DataFrame(data.draw(st.permutations(rows)), columns=HEADER)
    assert load_dataset(shuffled).fingerprint == dataset.fingerprint
    folder = tmp_path_factory.mktemp("written")
    write_dataset(dataset, folder)
    assert load_dataset(folder).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("scale", [1, 400_000_000])  # the second leaves no room in a 64-bit key
def test_merging_row_numbers(scale):
    rng = np.random.default_rng(0)
    user, item = (rng.integers(6, size=(2, 60)) * scale).astype(np.int32)
    rating = rng.choice([1, 2, 3, math.nan], 60).astype(np.float32)
    time = rng.integers(3, size=60).astype(float)

    def tuples(rows):
        ratings = [None if math.isnan(rating) else rating for rating in rows.rating]
        return list(zip(rows.user, rows.item, ratings, rows.time, strict=True))

    rows = Interactions(user, item, rating, time)
    result = sort_rows(rows)
    assert tuples(result.merged()) == merged(tuples(rows))
    assert len(result) == len(rows) == len(result.merged()) + result.repeats


def test_without_times_a_pair_keeps_its_highest_rating(load, rows_of):
    assert rows_of(load("user,item,score\na,b,2\na,b,9\na,b,4\n")) == [("a", "b", 9, None)]
