"""The figures on a series of runs: `python benchmarks/series.py attacks|quality|drop DATA...`.

attacks: the table of docs/audit.md. quality: twelve weekly updates, against a model that is trained
from nothing on the same rows. drop: the same, with the log's clock moved on, so that its first
batch fades and is dropped.
"""

from __future__ import annotations

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from fedrec_flwr.system.offline import switch_off_reports

switch_off_reports()

from fedrec_flwr.config import parse  # noqa: E402
from fedrec_flwr.data.calendar import DAY  # noqa: E402
from fedrec_flwr.data.dataset import Dataset  # noqa: E402
from fedrec_flwr.data.partitioned import read_data  # noqa: E402
from fedrec_flwr.experiments.audit.series import series  # noqa: E402
from fedrec_flwr.privacy.log import store  # noqa: E402
from fedrec_flwr.runs.recommender import Recommender  # noqa: E402
from fedrec_flwr.simulation.launch import launch  # noqa: E402
from fedrec_flwr.system.progress import Progress  # noqa: E402

WEEK = 7 * DAY


class Shop:
    """Runs on the rows before a moment, tested on the weeks after it."""

    def __init__(self, data: Dataset, folder: Path, settings: dict[str, object]) -> None:
        self._data, self._folder, self._settings = data, folder, settings

    def train(self, until: float, **settings: object) -> Recommender:
        rows = self._data.interactions
        known = replace(self._data, interactions=rows.take(rows.time < until))
        out = self._folder / f"{until:.0f}-{settings.get('continue_from', '')}"
        config = parse(self._settings, settings, {"out": out})
        with patch.object(store, "time", Clock(until)):
            return Recommender(launch(config, tables={"interactions": known})[0].path, known)

    def ndcg(self, run: Recommender, start: float, weeks: int) -> float:
        data, rows = self._data, self._data.interactions
        rows = rows.take((start <= rows.time) & (rows.time < start + weeks * WEEK))
        later = {"user": data.user_ids[rows.user], "item": data.public.catalogue.ids[rows.item]}
        found = run.evaluate(pd.DataFrame(later | {"timestamp": rows.time.astype(np.int64)}))
        return found.get("metrics-known-users", found["metrics"])["ndcg@20"]


class Clock:
    """A batch is released when its rows end."""

    def __init__(self, now: float) -> None:
        self.time = lambda: now


def quality(data: Dataset, seed: int, moments: list[float], tested: list[int], weeks: int) -> list:
    found = []
    with tempfile.TemporaryDirectory() as folder:
        settings = {"seed": seed, "min_rating": "none"}
        weekly, anew = (Shop(data, Path(folder, name), settings) for name in ("weekly", "anew"))
        for number, moment in enumerate(moments):
            started = time.perf_counter()
            run = weekly.train(moment)
            if number in tested:
                row = {"update": number, "seconds": time.perf_counter() - started}
                fresh = anew.train(moment, split="none", continue_from="none")
                row["continued"], row["from nothing"] = (
                    weekly.ndcg(one, moment, weeks) for one in (run, fresh)
                )
                found.append(row)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("attacks", "quality", "drop"))
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--floors", type=int, nargs="+", default=(3, 1))
    parser.add_argument("--erasures", type=int, default=8)
    parser.add_argument("--repeats", type=int, nargs="+", default=(1,))
    parser.add_argument("--only", default="", help="a pattern for the names of the cases")
    parser.add_argument("--weeks", type=int, default=4, help="of later rows, to test on")
    given = parser.parse_args()
    for name in given.data:
        data = read_data(config := parse({"data": name, "min_rating": "none"}))
        if given.what == "attacks":
            found = series(
                config, data, Progress(), given.floors, given.erasures, given.repeats, given.only
            )
            print(name, found.round(4).to_string(na_rep="", index=False), sep="\n", flush=True)
            continue
        end, rows = (data.interactions.time.max() // DAY + 1) * DAY - given.weeks * WEEK, []
        # For drop, an update comes every 13 weeks, for 30 months.
        step, tested = (13, [4, 7, 8, 9, 10]) if given.what == "drop" else (1, [12])
        for seed in range(given.seeds):  # each ends a week earlier, as one date may be lucky
            moments = [end - (seed + step * left) * WEEK for left in range(tested[-1], -1, -1)]
            rows += quality(data, seed, moments, tested, given.weeks)
        means = pd.DataFrame(rows).groupby("update").mean()
        means["ratio"] = means["continued"] / means["from nothing"]
        print(name, means.round(4).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
