"""Ordinary weeks through the gate: `python benchmarks/gate.py DATA [--simulated] [KEY=VALUE...]`.

Four sites' exports grow by a week, twelve times, and each site judges each run. Then comes a trial
of `model=popularity`, which must be held back. The sites are real ones, with masks, in one process.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd

from fedrec_flwr.system.offline import switch_off_reports

switch_off_reports()
sys.path.append(str(Path(__file__).parents[1] / "tests/deployment"))

from sites import SiteGrid  # noqa: E402

import fedrec_flwr  # noqa: E402
from fedrec_flwr.cli.data import partition  # noqa: E402
from fedrec_flwr.config import parse  # noqa: E402
from fedrec_flwr.data.calendar import DAY  # noqa: E402
from fedrec_flwr.runs.promotion import runs_in  # noqa: E402
from server_app.run import open_run  # noqa: E402

SITES, WEEKS = 4, 12


def train(data: Path, out: Path, simulated: bool, settings: dict[str, object]) -> list[Path]:
    """Gives the folders of runs that have judged it."""
    if simulated:
        fedrec_flwr.train(data, partition="sites", out=out, progress=False, **settings)
        return [out.parent]
    given = {"data": data / "public", "clients": SITES, "out": out, "train-alone": False}
    grid = SiteGrid(data)
    open_run(parse(given, settings), grid, simulated=False).serve(grid)
    return [out.parent, *sorted(data.glob("site-*/fedrec/runs"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("settings", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("--simulated", action="store_true", help="one verdict for all sites")
    given = parser.parse_intermixed_args()
    settings: dict[str, object] = dict(text.split("=", 1) for text in given.settings)
    with tempfile.TemporaryDirectory() as temporary:
        data, held = Path(temporary, "data"), 0
        partition.__wrapped__(given.data, data, {"clients": SITES})  # type: ignore[attr-defined]
        exports = {path: pd.read_csv(path, dtype=str) for path in data.glob("*/interactions.csv")}
        times = {path: rows["timestamp"].astype(float) for path, rows in exports.items()}
        end = max(time.max() for time in times.values())
        for week in range(WEEKS + 2):
            for path, rows in exports.items():
                until = end - max(WEEKS - week, 0) * 7 * DAY
                rows[times[path] <= until].to_csv(path, index=False)
            name, own = f"week-{week}", settings
            if week > WEEKS:
                name, own = "trial", settings | {"model": "popularity"}
                print(f"{held} of {WEEKS + 1} ordinary runs were held back anywhere.")
            folders = train(data, Path(temporary, "models", name), given.simulated, own)
            runs = [runs_in(folder)[0] for folder in folders]
            held += any(run.hold for run in runs)
            users = [run.summary["metrics"].get("users", 0) for run in runs]
            print(name, f"trained: {runs[0].summary['log']['trained']}, test users: {users}")
            for folder, run in zip(folders, runs, strict=True):
                if run.hold:
                    print(f"  {folder.relative_to(temporary)}: {run.hold.reason}")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
