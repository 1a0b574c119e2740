"""The item's users of late, and whether it has stopped selling."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.models import trends
from fedrec_flwr.models.baselines.lists import tie_breaks
from fedrec_flwr.models.parts.base import Part, Prior
from fedrec_flwr.models.parts.sums import GraphSums
from fedrec_flwr.privacy.coarse import coarse
from fedrec_flwr.privacy.log.noise import COUNTING_CHANCE
from fedrec_flwr.storage import Arrays

_FROM_THE_PACE_ON = (0.55, 0.75, -0.1)  # the windows' priors
_MOST_SURPRISE = 4.0
STOPPED = -2.5  # that signal's weight


class Trend(Part):
    """Only where the split or the goal is `calendar`."""

    option, of_one_date = "trend", True

    @classmethod
    def arrays(cls, sums: GraphSums) -> Arrays:
        census = sums.census
        if (trend := census.whole_trend if sums.whole else census.trend) is None:
            return {}
        return {
            "trend": coarse(trend) if sums.floored else trend,
            "end": np.array([census.ends[sums.whole]]),
            "pace": np.array([census.pace]),
            "week-share": np.array([census.week_shares[sums.whole]], np.float32),
        }

    def signals(self) -> dict[str, Prior]:
        if "trend" not in (arrays := self.graph.arrays):
            return {}
        # One good day may be luck, so only a pace of hours moves the priors.
        windows, pace = trends.windows_of(arrays["trend"]), arrays["pace"].item()
        pace = pace if pace < DAY else trends.WEEK
        from_pace_on = (name for name, length in windows.items() if length >= pace)
        priors = dict.fromkeys(windows, 0.0)
        priors |= dict(zip(from_pace_on, _FROM_THE_PACE_ON, strict=False))
        priors |= {"trending": 0.2, "stopped": STOPPED}
        return {name: Prior.always(weight) for name, weight in priors.items()}

    @cached_property
    def _trend(self) -> np.ndarray:
        return self.graph.padded(self.graph.arrays["trend"])

    def _logs(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        return np.log1p(users + tie_breaks(len(self.graph.counts))[items])

    def trending(self, items: np.ndarray) -> np.ndarray:
        """That signal alone."""
        counts, pace = self.graph.counts[items], self.graph.arrays["pace"].item()
        return self._logs(trends.trending(self._trend[:, items], counts, pace), items)

    def for_everyone(self, items: np.ndarray) -> Arrays:
        windows = trends.windows_of(self._trend)
        signals = dict(zip(windows, self._logs(self._trend[:, items], items), strict=True))
        return signals | {"trending": self.trending(items), "stopped": self._stopped[items]}

    @cached_property
    def _stopped(self) -> np.ndarray:
        """One item's empty week may be chance. If most sales stop together, a season has ended."""
        week, month = self._trend[-3:-1]
        surprise = _surprise(month * self.graph.arrays["week-share"]) * (week == 0)
        return surprise * (month @ (surprise > 0) / max(month.sum(), 1))


def _surprise(expected: np.ndarray) -> np.ndarray:
    """Minus the log of the chance that fewer than three of so many expected users are counted."""
    mean = COUNTING_CHANCE * expected
    return (mean - np.log(1 + mean + mean**2 / 2)).clip(0, _MOST_SURPRISE)
