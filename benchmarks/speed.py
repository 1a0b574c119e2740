"""Times each feature through the command line, the Python API and `flwr run`, beside implicit ALS.

    python benchmarks/speed.py [GROUP ...] [--data NAME_OR_PATH ...] [--repeats N]

Both sides get the same CSV: a random four fifths of each user's rows, without times.
"""

from __future__ import annotations

import argparse
import itertools
import json
import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from measure import HERE, Measured, Table, fedrec, script, train

ML_1M = {"users": 6040, "items": 3700, "rows": 1_000_000}


@dataclass
class Bench:
    """One data folder, and the table that its rows go to."""

    table: Table
    name: str
    data: Path
    outs: Iterator[Path]

    def add(self, case: str, ours: Measured, beside: str, theirs: Measured) -> None:
        self.table.add(self.name, case, ours, beside, theirs)

    def train(self, *options: object) -> Measured:
        return train(self.data, next(self.outs), *options)

    def als(self, *options: object) -> Measured:
        return script("als.py", self.data / "interactions.csv", *options)


def main_job(bench: Bench) -> None:
    """The default command, and the propagation alone."""
    peer = bench.als()
    bench.add("`fedrec train`", bench.train(), "ALS script", peer)
    alone = bench.train("--rounds", 0)
    bench.add("`fedrec train --rounds 0`", alone, "ALS script", peer)
    fit = replace(alone, seconds=alone.summary["train-seconds"])
    bench.add("`train-seconds` of `--rounds 0`", fit, "ALS fit", peer.inner("fit"))


def features(bench: Bench) -> None:
    """Everything else that a user does with the default models."""
    peer, run, rated = bench.als("recommend"), next(bench.outs), next(bench.outs)
    train(bench.data, run)
    pairs = run / "pairs.csv"
    lines = (bench.data / "interactions.csv").read_text().splitlines()
    pairs.write_text("\n".join(lines[::10]) + "\n")
    commands = {
        "train --split random": bench.train("--split", "random"),
        "train --model dnn": train(bench.data, rated, "--model", "dnn"),
        "train --epsilon 3": bench.train("--epsilon", 3),
        "train --model dnn --epsilon 3": bench.train("--model", "dnn", "--epsilon", 3),
        "train --split random --train-alone true": bench.train(
            "--split", "random", "--train-alone", "true"
        ),
        "train --strategy scaffold": bench.train("--strategy", "scaffold"),
        "train --dropout-rate 0.2 --secure-sum false": bench.train(
            "--dropout-rate", 0.2, "--secure-sum", "false"
        ),
        "evaluate": fedrec("evaluate", run, "--data", bench.data.with_suffix(".later.csv")),
        "recommend --all": fedrec("recommend", run, "--all", "--format", "csv"),
        "predict": fedrec("predict", rated, pairs),
        "inspect": fedrec("inspect", bench.data),
        "compare --seeds 1": fedrec(
            "compare", "--data", bench.data, "--seeds", 1, "--out", next(bench.outs)
        ),
        "--help": fedrec("--help"),
    }
    for command, took in commands.items():
        bench.add(f"`fedrec {command}`", took, "ALS script", peer)
    api = script("api.py", bench.data, rated)
    bench.add("`train()`", api.inner("train"), "ALS fit", peer.inner("fit"))
    bench.add("`load()` and a first list", api.inner("load"), "ALS fit", peer.inner("fit"))
    batch = api.inner("recommend")
    bench.add("`recommend()`, all users", batch, "ALS batch", peer.inner("recommend"))
    plain = api.inner("recommend without rounds")
    bench.add("the same with `rounds=0`", plain, "ALS batch", peer.inner("recommend"))
    bench.add("`recommend()`, one user", api.inner("recommend one"), "our batch", batch)
    bench.add("`predict()`, a tenth of the rows", api.inner("predict"), "our batch", batch)


def models(bench: Bench) -> None:
    """The baselines and the papers' models, without and with a budget."""
    peer = bench.als()
    for model in ("popularity", "bpr", "lightgcn", "ngcf", "deepfm", "paper-gcn", "paper-dnn"):
        for budget in ("", " --epsilon 3"):
            options = f"--model {model}{budget}"
            bench.add(
                f"`fedrec train {options}`", bench.train(*options.split()), "ALS script", peer
            )


def research(bench: Bench) -> None:
    """The field's federated baselines, and the examples' modules."""
    peer, examples = bench.train("--model", "bpr"), HERE.parent / "examples"
    cases = {m: [m, "--partition", "per-user"] for m in ("fedmf", "fedncf", "pfedrec")}
    cases |= {"fedrkg": ["fedrkg"], "GraphSAGE": [f"{examples}/graphsage.py:GraphSage"]}
    cases |= {"SASRec": [f"{examples}/sasrec.py:SasRec"]}
    for name, options in cases.items():
        bench.add(name, bench.train("--model", *options), "`bpr`", peer)


def per_user(bench: Bench) -> None:
    """One client for each user."""
    took = bench.train("--partition", "per-user")
    bench.add("`fedrec train --partition per-user`", took, "10 clients", bench.train())


def flower(bench: Bench) -> None:
    """`flwr run .`, which masks for real."""
    from flower import flwr_run, idle_app, masking, superlink

    local, out = bench.train(), next(bench.outs)
    with superlink(next(bench.outs)) as env:
        took = flwr_run(HERE.parent, f"data='{bench.data}' split='none' out='{out}'", env)
        summary = json.loads((out / "summary.json").read_text())
        idle = flwr_run(idle_app(out.parent / "idle"), f"exchanges={summary['exchanges']}", env)
    allowed = Measured(idle.seconds + 2 * local.seconds)
    bench.add("`flwr run .`", replace(took, summary=summary), "idle app", idle)
    bench.add("`flwr run .`", took, "idle app + 2 x in process", allowed)
    masks = masking(summary["clients"], summary["exchanges"], summary["bytes-up-per-client"])
    bench.add("its masks, on one core", masks, "`flwr run .`", took)


def growth(table: Table, outs: Iterator[Path]) -> None:
    """Generated data of ML-1M's size, and with ten times its users and rows."""
    runs = []
    for times in (1, 10):
        size = ML_1M | {"users": ML_1M["users"] * times, "rows": ML_1M["rows"] * times}
        runs.append(train(written(size, next(outs)), next(outs), "--patience", 0))
        table.add(
            f"generated, {times}M rows", "`fedrec train --patience 0`", runs[-1], "1M rows", runs[0]
        )


def written(source: str | dict[str, int], folder: Path) -> Path:
    """In another process: a child's peak memory counts that of its parent."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(_write, source, folder).result()
    return folder


def _write(source: str | dict[str, int], folder: Path) -> None:
    import numpy as np

    from fedrec_flwr.data.histories import Histories
    from fedrec_flwr.data.interactions import Interactions
    from fedrec_flwr.data.reading.loading import load_dataset
    from fedrec_flwr.data.reading.writing import write_dataset
    from fedrec_flwr.data.sources.demo import generate

    dataset = generate(**source) if isinstance(source, dict) else load_dataset(source)
    users = Histories.of(dataset, 0, False, None)
    if not isinstance(source, dict):
        later, users = users.keep(users.tail(0.2)), users.keep(~users.tail(0.2))
        ids = dataset.user_ids[later.user], dataset.public.catalogue.ids[later.item]
        folder.with_suffix(".later.csv").write_text(
            "user,item\n" + "".join(map("{},{}\n".format, *ids))
        )
    rows = Interactions(users.user, users.item, users.rating)
    write_dataset(
        replace(dataset, interactions=rows.take(np.lexsort((rows.item, rows.user)))), folder
    )


def new_paths(scratch: Path) -> Iterator[Path]:
    """Each in a folder of its own, since a run continues the log of one beside it."""
    for number in itertools.count():
        (folder := scratch / str(number)).mkdir()
        yield folder / "new"


GROUPS = {
    group.__name__.replace("_", "-"): group
    for group in (main_job, features, models, research, per_user, flower)
}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("groups", nargs="*", help=f"of {', '.join(GROUPS)}, growth; all by default")
    parser.add_argument("--data", nargs="+", default=["ml-100k", "ml-1m"])
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    chosen, table = given.groups or [*GROUPS, "growth"], Table()
    if unknown := set(chosen) - {*GROUPS, "growth"}:
        parser.error(f"no group {', '.join(unknown)}")
    with tempfile.TemporaryDirectory(prefix="fedrec-") as scratch:
        outs = new_paths(Path(scratch))
        for source in given.data if set(chosen) & set(GROUPS) else ():
            bench = Bench(table, Path(source).name, written(source, next(outs)), outs)
            for name, _ in itertools.product(chosen, range(given.repeats)):
                if name in GROUPS:
                    GROUPS[name](bench)
        for _ in range(given.repeats if "growth" in chosen else 0):
            growth(table, outs)
    print(table)


if __name__ == "__main__":
    main()
