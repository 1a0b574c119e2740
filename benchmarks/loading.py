"""Time the reader against a bare `pandas.read_csv` with text ids.

    python benchmarks/loading.py [--rows 1000000 10000000] [--repeats 3] [--named ml-1m]
                                 [--postgres URL]

Each timing is the first call in a fresh process, after its imports. The two readers take turns,
and the least time of the repeats is shown. With --postgres the rows are also read from a table in
that database, which this creates and drops.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import sqlalchemy.dialects.postgresql  # noqa: F401 - no import is timed

from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.data.reading.loading import load_dataset

TABLE = "fedrec_loading_benchmark"


def write_ratings(path: Path, rows: int) -> None:
    """Rows in random order, 100 a user on average, with a long tail of items."""
    rng = np.random.default_rng(0)
    columns = {
        "user": rng.integers(rows // 100 + 1, size=rows),
        "item": (rng.random(rows) ** 3 * 50_000).astype(int),
        "rating": rng.integers(1, 11, rows) / 2,
        "timestamp": rng.integers(1_500_000_000, 1_700_000_000, rows),
    }
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(quoting_header="none"))


def time_postgres(url: str, path: Path, repeats: int) -> np.ndarray:
    """Of the file and of a table with its rows, which take turns."""
    import psycopg2

    with closing(psycopg2.connect(url)) as connection, connection.cursor() as cursor:
        connection.autocommit = True
        cursor.execute(f'CREATE TABLE {TABLE} ("user" int, item int, rating real, timestamp int)')
        try:
            with path.open() as rows:
                cursor.copy_expert(f"COPY {TABLE} FROM STDIN (FORMAT csv, HEADER)", rows)
            cursor.execute(f"VACUUM ANALYZE {TABLE}")
            return measure(["fedrec", url], str(path), repeats)
        finally:
            cursor.execute(f"DROP TABLE {TABLE}")


def _clocks() -> np.ndarray:
    # CPU time without the system's leaves out page faults, which vary most between machines.
    return np.array([time.perf_counter(), time.process_time(), os.times().user])


def _time_here(reader: str, source: str) -> np.ndarray:
    start = _clocks()
    if reader == "fedrec":
        load_dataset(source)
    elif reader == "pandas":
        pd.read_csv(source, dtype={"user": str, "item": str})
    else:
        load_dataset(reader, ReadOptions(query=f"SELECT * FROM {TABLE}"))
    return _clocks() - start


def measure(readers: list[str], source: str, repeats: int) -> np.ndarray:
    """Wall, CPU and user CPU seconds, one row a reader."""
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool:
        runs = [
            [pool.submit(_time_here, reader, source).result() for reader in readers]
            for _ in range(repeats)
        ]
    return np.min(runs, axis=0)


def show(label: str, seconds: np.ndarray) -> None:
    """Print one line of the table."""
    print(f"{label:<40}" + "".join(f"{value:>10.2f}" for value in seconds), flush=True)


def main() -> None:
    """Print the table."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--named", nargs="*", default=[], help="data sets to time as well")
    parser.add_argument("--postgres", help="a database to time as well")
    args = parser.parse_args()
    print(f"{'':<40}{'wall':>10}{'CPU':>10}{'user CPU':>10}")
    for name in args.named:
        show(f"{name}, seconds", measure(["fedrec"], name, args.repeats)[0])
    times = []
    for rows in args.rows:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "ratings.csv")
            write_ratings(path, rows)
            ours, bare = measure(["fedrec", "pandas"], str(path), args.repeats)
            if args.postgres:
                file, table = time_postgres(args.postgres, path, args.repeats)
                show(f"{rows:,} rows, PostgreSQL, seconds", table)
                show(f"{rows:,} rows, PostgreSQL / CSV", table / file)
        show(f"{rows:,} rows, fedrec, seconds", ours)
        show(f"{rows:,} rows, pandas, seconds", bare)
        show(f"{rows:,} rows, fedrec / pandas", ours / bare)
        times.append(ours)
    if len(times) > 1:
        show(f"fedrec, {args.rows[-1]:,} / {args.rows[0]:,} rows", times[-1] / times[0])


if __name__ == "__main__":
    main()
