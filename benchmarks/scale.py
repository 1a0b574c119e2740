"""Default runs on large generated shops, each beside the ALS script or a smaller run.

    python benchmarks/scale.py [CASE ...] [--keep FOLDER] [--no-times]

`sites` needs 16 GB of memory and 3 GB of disk.
"""

from __future__ import annotations

import argparse
import json
import re
import tempfile
from pathlib import Path

from measure import Measured, fedrec, script

SHOPS = {
    "users": "--users 1000000 --items 20000 --rows 2400000",
    "items": "--users 300000 --items 220000 --rows 3000000",
    "listed": "--users 1500 --items 2000 --rows 15000 --listed 1000000",
    "unlisted": "--users 1500 --items 2000 --rows 15000",
    "rows": "--users 140000 --items 25000 --rows 20000000",
    "sites": "--users 2000000 --items 25000 --rows 100000000 --sites 20 --listed 25000",
    "small-sites": "--users 200000 --items 25000 --rows 10000000 --sites 20 --listed 25000",
}
SMALLER = {"listed": "unlisted", "sites": "small-sites"}
CASES = [name for name in SHOPS if name not in SMALLER.values()]
UNDER_RAY = ["--partition", "sites", "--runtime", "ray", "--rounds", "2", "--train-alone", "false"]
COLUMNS = (
    *("case", "seconds", "peak GiB", "estimate", "MB up", "NDCG@20", "best baseline"),
    *("one list, s", "beside", "seconds", "peak GiB", "ratio"),
)


def trained(name: str, shops: Path, run: Path, times: bool) -> Measured:
    if not (shops / name).exists():
        script("long_tail.py", shops / name, *SHOPS[name].split(), *["--no-times"] * (not times))
    return fedrec("train", "--data", shops / name, "--out", run, *UNDER_RAY * ("sites" in name))


def row(name: str, shops: Path, runs: Path, times: bool) -> list[str]:
    ours = trained(name, shops, run := runs / name, times)
    if beside := SMALLER.get(name):
        theirs = trained(beside, shops, runs / beside, times)
    else:
        theirs = script("als.py", shops / name / "interactions.csv")
    listing = fedrec("recommend", run, "--user", 1, *["--site", "site-00"] * (name == "sites"))
    summary = json.loads((run / "summary.json").read_text())
    cells = [
        *(ours.seconds, ours.gib, float(re.findall(r"memory: (\S+)", ours.log)[0])),
        *(summary["bytes-up-per-client"] / 1e6, summary["metrics"]["ndcg@20"]),
        *(max(metrics["ndcg@20"] for metrics in summary["baselines"].values()), listing.seconds),
        *(beside or "ALS script", theirs.seconds, theirs.gib, ours.seconds / theirs.seconds),
    ]
    return [name, *(cell if isinstance(cell, str) else f"{cell:.3g}" for cell in cells)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help=f"of {', '.join(CASES)}; all by default")
    parser.add_argument("--keep", type=Path, help="where the generated data stays")
    parser.add_argument("--no-times", action="store_true")
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"no case {', '.join(unknown)}")
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for name in given.cases or CASES:
        with tempfile.TemporaryDirectory(prefix="fedrec-") as scratch:
            shops = given.keep or Path(scratch, "shops")
            cells = row(name, shops, Path(scratch), not given.no_times)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
