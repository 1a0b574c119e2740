"""Generated data, written folders, the stored public part, and the report."""

import csv

import numpy as np
import pandas as pd
import pytest

from fedrec_flwr.data.description import describe
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.reading.loading import is_public_folder, load_dataset, load_public
from fedrec_flwr.data.reading.writing import write_dataset, write_sites
from fedrec_flwr.data.sources import demo
from fedrec_flwr.errors import FedrecError


@pytest.fixture(scope="module")
def small():
    return demo.generate(users=40, items=30, rows=400)


def test_generated_data_is_seeded_labelled_and_of_the_size_asked(small, rows_of):
    assert len({row[:2] for row in rows_of(small)}) == len(small.interactions) == 400
    assert len(set(small.interactions.user)) == 40
    assert "generated" in describe(small, short=True)
    assert demo.generate(40, 30, 400).fingerprint == small.fingerprint
    assert demo.generate(40, 30, 400, seed=1).fingerprint != small.fingerprint


def test_a_written_folder_loads_back(small, tmp_path):
    write_dataset(small, tmp_path)
    assert load_dataset(tmp_path).fingerprint == small.fingerprint
    with pytest.raises(FedrecError, match="Nothing is overwritten"):
        write_dataset(small, tmp_path)


@pytest.mark.parametrize("times", [[1, 2], [30_000, 30_001], [1_700_000_000.25, 1_700_000_000.5]])
def test_written_times_keep_their_meaning(times, tmp_path):
    frame = pd.DataFrame({"user": ["a", "a"], "item": [1, 2], "epoch_seconds": times})
    write_dataset(load_dataset(frame), tmp_path)
    assert load_dataset(tmp_path).interactions.time.tolist() == times


def test_sites_hold_their_own_users_and_the_server_none(small, tmp_path, rows_of):
    site_of = np.arange(40) % 3
    write_sites(small, site_of, tmp_path)
    assert {file.name for file in (tmp_path / "public").iterdir()} == {"items.csv", "schema.toml"}
    assert is_public_folder(tmp_path / "public")
    assert not is_public_folder(tmp_path / "site-0")
    public = load_public(tmp_path / "public")
    assert public == small.public
    for site in range(3):
        part = load_dataset(tmp_path / f"site-{site}", public=public, declared_only=True)
        own = set(small.user_ids[site_of == site])
        assert rows_of(part) == [row for row in rows_of(small) if row[0] in own]
        assert np.array_equal(part.user_features, small.user_features[site_of == site])


def test_writing_does_not_make_a_derived_catalogue_public(load, tmp_path):
    write_dataset(load("user,item\na,1\n"), tmp_path / "out")
    with pytest.raises(FedrecError, match="derived from private rows"):
        load_dataset(tmp_path / "out", declared_only=True)


def test_a_formula_in_a_title_is_written_as_text(tmp_path):
    titles = ["=1+1", "@SUM(A1)", "<b>"]
    items = pd.DataFrame({"item": [1, 2, 3], "title": titles})
    write_dataset(load_dataset(pd.DataFrame({"user": ["a"], "item": [1]}), items=items), tmp_path)
    written = csv.DictReader((tmp_path / "items.csv").read_text().splitlines())
    assert [row["title"] for row in written] == ["'=1+1", "'@SUM(A1)", "<b>"]
    assert load_dataset(tmp_path).public.catalogue.titles.tolist() == titles


def test_the_public_part_travels_as_bytes(small):
    data = small.public.to_bytes()
    copy = Public.from_bytes(data)
    assert copy.schema == small.public.schema
    assert copy.catalogue.titles.tolist() == small.public.catalogue.titles.tolist()
    assert np.array_equal(copy.catalogue.features, small.public.catalogue.features)
    with pytest.raises(FedrecError, match="damaged"):
        Public.from_bytes(data[:-10])


def test_the_report_gives_counts_and_the_lines_set_aside(load):
    lines = [
        "Export",
        "Customer,sku,date,\x1b[2J",
        "a,1,2024-01-01,",
        "",
        ",2,2024-01-01,",
        "a,1,2024-01-02,",
        "b,2,,",
        "b,2,2024-01-03,",
    ]
    dataset = load("\n".join(lines) + "\n")
    assert {kind.reason: kind.lines.tolist() for kind in dataset.report.set_aside} == {
        "above the table": [1],
        "empty": [4],
        "with no user": [5],
        "with no time": [7],
    }
    full, short = describe(dataset), describe(dataset, short=True)
    for text in (full, short):
        assert "3 interactions (1 repeat a pair), 2 users, 2 items, 50.00% sparse" in text
        assert "user = column 'Customer'" in text
        assert "\x1b" not in text
    assert "data.csv, line 5" in full
    assert len(short.splitlines()) == 3
