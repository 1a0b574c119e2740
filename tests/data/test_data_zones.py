"""Moments with a time zone are read without any zone database."""

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.loading import load_dataset

SECONDS = [1_711_846_799, 1_711_846_800, 1_729_990_800]  # around both changes of the clocks
IDS = {"user": ["a", "b", "c"], "item": ["x", "y", "z"]}


def times(data):
    return load_dataset(data, ReadOptions()).interactions.time.tolist()


@pytest.mark.parametrize("zone", ["UTC", "Europe/Berlin", "+05:30", "No/Database"])
@pytest.mark.parametrize("unit", ["ms", "ns"])
def test_parquet(zone, unit):
    moments = pa.array(SECONDS, pa.timestamp("s", zone)).cast(pa.timestamp(unit, zone))
    pq.write_table(pa.table(IDS | {"time": moments}), "rows.parquet")
    assert times("rows.parquet") == SECONDS


@pytest.mark.parametrize("index", [None, "time", "user"])
def test_a_frame_and_the_parquet_that_pandas_writes(index):
    moments = pd.to_datetime(SECONDS, unit="s", utc=True).tz_convert("Europe/Berlin")
    frame = pd.DataFrame(IDS | {"time": moments})
    frame = frame.set_index(index) if index else frame
    table = pa.table(frame)
    notes = table.schema.metadata[b"pandas"].replace(b"Europe/Berlin", b"No/Database")
    pq.write_table(table.replace_schema_metadata({"pandas": notes}), "rows.parquet")
    assert times(frame) == times("rows.parquet") == SECONDS
