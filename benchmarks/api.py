"""Times the Python API on one data folder, after imports, and prints the seconds as JSON."""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable

import pandas as pd

from fedrec_flwr import load, train


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def main() -> None:
    data, rated_run = sys.argv[1:]
    pairs = pd.read_csv(f"{data}/interactions.csv", usecols=["user", "item"], dtype=str)
    with tempfile.TemporaryDirectory() as folder:
        out, user = f"{folder}/run", pairs["user"][0]
        times = {"train": seconds(lambda: train(data, split="none", out=out, progress=False))}
        times["load"] = seconds(lambda: load(out).recommend(user))
        run, rated = load(out), load(rated_run)
        run.recommend(user), rated.recommend(user)
        times["recommend"] = seconds(run.recommend, 3)
        times["recommend one"] = seconds(lambda: run.recommend(user), 21)
        times["predict"] = seconds(lambda: rated.predict(pairs[::10]))
    with tempfile.TemporaryDirectory() as folder:
        train(data, split="none", rounds=0, out=f"{folder}/run", progress=False)
        run = load(f"{folder}/run")
        run.recommend(user)
        times["recommend without rounds"] = seconds(run.recommend, 3)
    print(json.dumps(times))


if __name__ == "__main__":
    main()
