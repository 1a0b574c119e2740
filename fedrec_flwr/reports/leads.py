"""How far one kind of list is ahead of another, and whether chance could explain it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from fedrec_flwr.evaluation.gain import Verdict, verdict_of

_FEWEST_USERS = 20  # below this, the intervals here are too narrow to trust
_NORMAL_95 = 1.96


@dataclass(frozen=True)
class Lead:
    """One metric of two kinds of list, on the same users."""

    key: str
    ours: float
    theirs: float
    margin: float  # half the width of the difference's 95% interval
    rival: str  # as it follows a figure: "alone", "with the best-seller list"

    @classmethod
    def of(
        cls,
        key: str,
        ours: Mapping[str, float],
        theirs: Mapping[str, float],
        paired: Sequence[float] | None,
        rival: str,
    ) -> Lead:
        """From both lists' metrics, and the paired interval of their difference if one is known."""
        width = half_width(paired) if paired else None
        margin = user_margin(key, ours[key], theirs[key], ours["users"], width)
        return cls(key, ours[key], theirs[key], margin, rival)

    @property
    def difference(self) -> float:
        """Positive if ours is ahead."""
        return self.ours - self.theirs

    @property
    def interval(self) -> tuple[float, float]:
        """Of the difference."""
        return self.difference - self.margin, self.difference + self.margin

    @property
    def verdict(self) -> Verdict:
        """A tie if the interval holds zero."""
        return verdict_of(self.interval)


def half_width(interval: Sequence[float]) -> float:
    """From its middle to either end."""
    low, high = interval
    return (high - low) / 2


def user_margin(key: str, ours: float, theirs: float, users: float, paired: float | None) -> float:
    """How much the difference could change with other test users, given a paired `half_width`."""
    is_count = key.startswith("hit-ratio")
    if users < _FEWEST_USERS and (is_count or paired is None):
        return math.inf
    if paired is not None:
        margin = paired
    else:
        # A metric between 0 and 1 varies most if every user has 0 or 1, so this errs to a tie.
        variance = ours * (1 - ours) + theirs * (1 - theirs)
        margin = _NORMAL_95 * math.sqrt(max(variance, 0) / users)
    if is_count:
        margin += 1 / users  # McNemar's continuity correction: a few more hits prove nothing
    return margin
