"""The figures of docs/audit.md: `python benchmarks/audit.py CASE...`, as means over the seeds.

A case is thinned (ML-1M with 4 to 20 rows a user), few (120 users of ML-100K), baskets (random
ones), noise (ML-100K under a budget, with the right noise and with a tenth), or a data folder.
"""

from __future__ import annotations

import argparse
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd

from fedrec_flwr.system.offline import switch_off_reports

switch_off_reports()

from fedrec_flwr.config import parse  # noqa: E402
from fedrec_flwr.data.dataset import Dataset  # noqa: E402
from fedrec_flwr.data.partitioned import read_data  # noqa: E402
from fedrec_flwr.experiments.audit.reconstruction import COLUMNS, reconstruction  # noqa: E402
from fedrec_flwr.system.progress import Progress  # noqa: E402


def data_of(case: str, seed: int) -> Dataset:
    generator = np.random.default_rng(seed)
    if case == "baskets":
        users = np.repeat(np.arange(3000), generator.integers(4, 13, 3000))
        rows = pd.DataFrame({"user": users, "item": generator.integers(2000, size=len(users))})
        return read_data(parse({}), rows.drop_duplicates())
    data = read_data(parse({"data": {"thinned": "ml-1m", "few": "ml-100k"}.get(case, case)}))
    rows, users = data.interactions, len(data.user_ids)
    if case == "thinned":
        place = pd.Series(generator.random(len(rows))).groupby(rows.user).rank().to_numpy()
        rows = rows.take(place <= generator.integers(4, 21, users)[rows.user])
    if case == "few":
        chosen = np.sort(generator.permutation(users)[:120])
        rows = rows.take(np.isin(rows.user, chosen))
        rows = replace(rows, user=np.searchsorted(chosen, rows.user).astype(np.int32))
        data = replace(
            data,
            user_ids=data.user_ids[chosen],
            user_table=data.user_table.iloc[chosen],
            user_features=data.user_features[chosen],
        )
    return replace(data, interactions=rows)


def noise_figures(seed: int) -> pd.DataFrame:
    from fedrec_flwr.experiments.audit.noise import noise_check
    from fedrec_flwr.privacy import policy

    data, draw, found = data_of("ml-100k", seed), policy.draw_noise, []
    for part in (1.0, 0.1):
        with patch.object(policy, "draw_noise", lambda *given, part=part: part * draw(*given)):
            for trust in ("local", "shared"):
                config = parse({"seed": seed, "trust": trust})
                found.append(noise_check(config, data, (1, 3), Progress()).assign(part=part))
    return pd.concat(found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--floors", type=int, nargs="+", default=(3, 1))
    given = parser.parse_args()
    for case in given.cases:
        seeds, keys = range(given.seeds), list(COLUMNS[:4])
        if case == "noise":
            found, keys = list(map(noise_figures, seeds)), ["part", "upload", "epsilon"]
        else:
            found = [
                reconstruction(parse({"seed": seed}), data_of(case, seed), Progress(), given.floors)
                for seed in seeds
            ]
        means = pd.concat(found).groupby(keys, sort=False).mean().round(4)
        print(case, means.to_string(na_rep=""), sep="\n", flush=True)


if __name__ == "__main__":
    main()
