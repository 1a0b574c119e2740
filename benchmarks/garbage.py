"""NDCG@20 of each strategy when two of ten clients send garbage in every exchange before the test.

    python benchmarks/garbage.py [--data ml-100k] [--seeds 3]

The two clients report their test metrics truthfully, so all runs are scored on the same users.
"""

from __future__ import annotations

import argparse
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

from flwr.app import Context, Message

from fedrec_flwr.config import parse
from fedrec_flwr.contracts.strategy import Garbage
from fedrec_flwr.protocol import Request, Task
from fedrec_flwr.simulation.launch import launch

STRATEGIES = ("median", "trimmed-mean", "krum", "multi-krum", "weighted-fedavg")
PLAIN = {"split": "random", "secure_sum": False, "propagation_rounds": 0}


def ndcg(settings: dict[str, object], garbage: Garbage) -> float:
    def client(message: Message, context: Context) -> Message:
        testing = Request.unpack(message.content).task == Task.FINISH
        return (Garbage((), garbage.kind) if testing else garbage)(message, context)

    with TemporaryDirectory() as folder:
        config = parse(PLAIN, settings, {"out": str(Path(folder, "run"))})
        return launch(config, client_app=client)[0].read_summary()["metrics"]["ndcg@20"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="ml-100k")
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    print("| strategy | clean | noise | reversed |\n|---|--:|--:|--:|")
    for strategy in STRATEGIES:
        runs = [{"data": given.data, "strategy": strategy, "seed": s} for s in range(given.seeds)]
        clean, *spoiled = (
            statistics.mean(ndcg(settings, garbage) for settings in runs)
            for garbage in (
                Garbage((), "noise"),
                Garbage({2, 7}, "noise"),
                Garbage({2, 7}, "reversed"),
            )
        )
        cells = " | ".join(f"{value:.3f} ({value / clean:.0%})" for value in spoiled)
        print(f"| `{strategy}` | {clean:.3f} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
