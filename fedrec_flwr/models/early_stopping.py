"""When to stop training, and which round to keep."""

from __future__ import annotations

from dataclasses import dataclass

REAL_GAIN = 1e-3  # relative; less than this is kept, but does not renew the patience


@dataclass
class EarlyStopping:
    """Give it each round's validation score; higher is better. `patience=0` keeps the last."""

    patience: int
    best_score: float | None = None
    stale: int = 0  # scores since the last real gain

    def keeps(self, score: float, least_gain: float = 0.0) -> bool:
        """Whether this round is now the one to keep. Only a real gain renews the patience."""
        gain = float("inf") if self.best_score is None else score - self.best_score
        self.stale = 0 if gain > least_gain else self.stale + 1
        if kept := gain > 0 or not self.patience:
            self.best_score = score
        return kept

    @property
    def should_stop(self) -> bool:
        """Whether the patience has run out."""
        return 0 < self.patience <= self.stale
