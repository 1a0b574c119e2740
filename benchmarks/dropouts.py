"""NDCG@20 when each client fails a fifth of its rounds, and the rounds lost over all seeds.

python benchmarks/dropouts.py [--data ml-100k] [--seeds 3]
"""

from __future__ import annotations

import argparse
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import fedrec_flwr

CASES: dict[str, dict[str, Any]] = {
    "default": {},
    "`split=temporal`": {"split": "temporal"},
    "`propagation-rounds=0`": {"propagation_rounds": 0},
    "`epsilon=8`, `rounds=20`": {"epsilon": 8, "rounds": 20},
}


def summary(**settings: Any) -> dict[str, Any]:
    with TemporaryDirectory() as folder:
        usual = {"out": f"{folder}/run", "split": "random", "train_alone": False}
        return fedrec_flwr.train(progress=False, **usual | settings).summary


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="ml-100k")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    print("| run | no dropouts | `dropout-rate=0.2` | rounds lost |\n|---|--:|--:|--:|")
    for case, settings in CASES.items():
        whole, broken = (
            [
                summary(data=given.data, seed=seed, dropout_rate=rate, **settings)
                for seed in range(given.seeds)
            ]
            for rate in (0.0, 0.2)
        )
        before, after = (mean(s["metrics"]["ndcg@20"] for s in runs) for runs in (whole, broken))
        lost, rounds = (sum(s[key] for s in broken) for key in ("lost-rounds", "rounds"))
        cells = f"{before:.3f} | {after:.3f} ({after / before:.1%}) | {lost} of {rounds}"
        print(f"| {case} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
