"""A client's own record of the budget that each run has spent. It does not trust the server's."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from fedrec_flwr.budget import SLACK, Budget
from fedrec_flwr.errors import Refusal
from fedrec_flwr.runs.ledger_file import read_ledger, write_ledger
from fedrec_flwr.summary import Summary


@dataclass(frozen=True)
class Ledger:
    """`cap` limits the sum of the epsilons of all runs; a run counts in full once it has spent."""

    path: Path
    cap: float | None = None

    def check(self, run: str, budget: Budget | None) -> None:
        """Refuse a run that this client may not take part in."""
        self._admit(read_ledger(self.path), run, budget)

    def statement(self) -> Summary:
        """A site's summary's entry on its cap, if it has one."""
        if self.cap is None:
            return {}
        spent = sum(entry["budget"]["epsilon"] for entry in read_ledger(self.path).values())
        return {"max-epsilon": {"limit": self.cap, "left": max(self.cap - spent, 0)}}

    def charge(self, run: str, budget: Budget, share: float) -> None:
        """Record a release before it leaves, or refuse it."""
        self.path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with FileLock(self.path.with_suffix(".lock")):
            runs = read_ledger(self.path)
            self._admit(runs, run, budget)
            spent = runs.get(run, {}).get("spent", 0.0) + share
            if not share > 0 or spent > 1 + SLACK:
                raise Refusal("the privacy budget of this run does not cover that release")
            runs[run] = {"budget": asdict(budget), "spent": spent}
            write_ledger(self.path, runs)

    def _admit(self, runs: dict[str, Any], run: str, budget: Budget | None) -> None:
        if run in runs and runs[run]["budget"] != (asdict(budget) if budget else None):
            raise Refusal("this run began under another privacy budget")
        if self.cap is None:
            return
        if budget is None:
            raise Refusal("this node has max-epsilon set, so it needs a run with epsilon")
        others = sum(entry["budget"]["epsilon"] for name, entry in runs.items() if name != run)
        if others + budget.epsilon > self.cap + SLACK:
            left = max(self.cap - others, 0)
            raise Refusal(f"this node's max-epsilon leaves {left:g}, less than this run's epsilon")
