"""Test and validation rows. A user's split depends on the settings, their id and their rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import DAY, Days, date_of, seconds_of
from fedrec_flwr.data.hashing import chance, keys_of
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.errors import FedrecError

Times = Literal["none", "order", "dates"]  # what the data's times tell
RowMask = Callable[[Histories], np.ndarray]
LATEST_FRACTION = 0.1  # of all rows, which a cut at a date holds out
_TEST_FRACTION = _VALIDATION_FRACTION = 0.2  # of each user's rows
_FEWEST_TESTED = 200  # known users, for `auto` to cut at a date
VALIDATION_USERS = 1500
_BLEND_USERS, _BLEND_ROWS = 300, 7_500  # that are hidden, at least, if there is no network
_EXAMPLES = 6000  # users who hide rows for a network to learn from
# Of all rows, by whether users hide their last one alone; those of short histories are the dearest.
_HIDDEN_FOR_TRAINING = {True: 0.03, False: 0.1}
_IN_ORDER = ("calendar", "temporal", "leave-one-out")


@dataclass(frozen=True)
class HeldOut:
    """The same users twice: with the rows that a model may see, and with those it must find."""

    known: Histories
    hidden: Histories


@dataclass(frozen=True)
class Validation:
    """Which training rows are hidden until every choice is made. It imitates the goal."""

    rate: float = 0.0  # the part of the users who are scored
    date: float | None = None  # if set, everyone hides their rows from then on
    last_only: bool = False  # a user hides one row, and not a fifth
    batch: int | None = None  # if set, everyone hides the rows of the log's batches from it on

    @property
    def by_everyone(self) -> bool:
        """Whether those who are not scored hide rows too."""
        return self.date is not None or self.batch is not None

    @classmethod
    def among(
        cls, users: int, goal: str, date: float | None = None, batch: int | None = None
    ) -> Validation:
        """Enough of so many users to choose settings, and few enough to be quick."""
        hiding = cls(0.0, date, goal == "leave-one-out", batch)
        # Where everyone hides their rows anyway, scoring more users costs only time.
        most, wanted = (1.0, 2) if hiding.by_everyone else (0.5, 1)
        return replace(hiding, rate=min(most, wanted * VALIDATION_USERS / max(users, 1)))

    def for_training(self, users: int, rows: int) -> Validation:
        """With more users, as a network needs them. Hidden rows reach the graph only with noise."""
        if self.by_everyone:
            return self
        most, hidden = 0.5, _VALIDATION_FRACTION * rows
        if self.last_only:
            most, hidden = 1.0, users
        affordable = _HIDDEN_FOR_TRAINING[self.last_only] * rows / max(hidden, 1)
        return replace(self, rate=max(self.rate, min(most, _EXAMPLES / max(users, 1), affordable)))

    def for_blend(self, users: int, rows: int) -> Validation:
        """With fewer users where each hides many rows, since only a few weights are fitted."""
        if self.by_everyone or self.last_only:
            return self
        enough = max(
            _BLEND_ROWS / max(_VALIDATION_FRACTION * rows, 1), _BLEND_USERS / max(users, 1)
        )
        return replace(self, rate=min(self.rate, enough))

    def usual_share(self, users: int) -> float:
        """The part of the scored users who would be scored without `for_training`."""
        return 1.0 if self.by_everyone else VALIDATION_USERS / max(self.rate * users, 1)


def wants_test_file(config: RunConfig) -> bool:
    """Whether a test file, if there is one, takes the place of a split."""
    unsaid = config.split == "auto" and not config.split_date and not config.test_fraction
    return unsaid or config.split == "test-file"


def is_for_serving(config: RunConfig) -> bool:
    """Whether a given split lets every row reach the model in the end. The others are for study."""
    return config.split in ("auto", "calendar", "none") and not config.test_file


def needs_days(config: RunConfig, times: Times) -> bool:
    """Whether the split depends on how the rows spread over the days."""
    dated = times == "dates" and config.use_time is not False and not config.budget
    return dated and config.split in ("auto", "calendar") and config.split_date is None


def decide_split(config: RunConfig, times: Times, days: Days | None = None) -> RunConfig:
    """Decide `split`, `split-date`, `test-fraction`, `goal` and `use-time`.

    `days` is given where `needs_days` says so. Deciding again changes nothing.
    """
    _check_times(config, times)
    times = "none" if config.use_time is False else times
    split, date = config.split, config.split_date
    if split in ("auto", "calendar") and date is None and days is not None:
        cut = days.cut(config.test_fraction or LATEST_FRACTION)
        if cut and (split == "calendar" or days.returning[int(cut // DAY)] >= _FEWEST_TESTED):
            date = date_of(cut)
    if split == "calendar" and date is None:
        why = "epsilon forbids finding it" if config.budget else "too few days have enough users"
        raise FedrecError(f"split=calendar needs a split-date here: {why}.")
    if split == "auto":
        split = "calendar" if date else "random" if times == "none" else "temporal"
    uncut = split in ("none", "test-file")  # all of the data's own rows are for training
    in_order = uncut or split in _IN_ORDER
    for key, value in (("use-time", config.use_time), ("goal", config.goal in _IN_ORDER[:2])):
        if value and not in_order:
            asked = "use-time=true" if key == "use-time" else f"goal={config.goal}"
            raise FedrecError(f"{asked} cannot go with split={split}, which ignores time.")
    goal = config.goal
    if goal == "auto" and uncut:
        goal = "calendar" if times == "dates" else "temporal" if times == "order" else "random"
    elif goal == "auto":
        goal = split if in_order else "random"  # type: ignore[assignment]
    use_time = times != "none" and in_order and (goal != "random" or not uncut)
    fraction = config.test_fraction or (LATEST_FRACTION if date else _TEST_FRACTION)
    return config.changed(
        split=split, split_date=date, test_fraction=fraction, goal=goal, use_time=use_time
    )


def is_decided(config: RunConfig) -> bool:
    """Whether `decide_split` has nothing left to choose."""
    date = config.split_date if config.split == "calendar" else ""
    chosen = config.split, config.goal, config.use_time, config.test_fraction, date
    return not {"auto", None} & set(chosen)


def _check_times(config: RunConfig, times: Times) -> None:
    asked = {f"{key}={getattr(config, key)}": getattr(config, key) for key in ("split", "goal")}
    asked |= {"split-date": "calendar"} if config.split_date else {}
    asked |= {"use-time=true": "temporal"} if config.use_time else {}
    for setting, kind in asked.items():
        if kind in ("calendar", "temporal") and times == "none":
            raise FedrecError(f"{setting} needs timestamps, and the data has none.")
        if kind == "calendar" and times == "order":
            raise FedrecError(
                f"{setting} needs real dates, and the data's times are only an order."
            )


def cold_items(config: RunConfig, catalogue: Catalogue) -> np.ndarray:
    """A mask of the items that `split=cold-items` holds out."""
    assert config.test_fraction is not None
    return chance(keys_of(catalogue.ids), config.seed, "cold") < config.test_fraction


def split_test(users: Histories, config: RunConfig, catalogue: Catalogue) -> HeldOut:
    """Training rows and test rows, under a decided configuration."""
    fraction = config.test_fraction
    assert fraction is not None
    if config.split == "none":
        return HeldOut(users, users.keep(np.zeros(len(users.item), bool)))
    if config.split == "calendar" and users.time is not None:  # or else each user's last rows
        assert config.split_date is not None
        return cut_off(users, _from(seconds_of(config.split_date)))
    if config.split == "cold-users":
        cold = chance(users.keys, config.seed, "cold") < fraction
        return _hold_out(users, lambda rows: cold[rows.user], users.repeats)
    if config.split == "cold-items":
        return _hold_out(
            users, lambda rows: cold_items(config, catalogue)[rows.item], users.repeats
        )
    last_only = config.split == "leave-one-out"
    return _hold_out(users, lambda rows: _last(rows, fraction, last_only), users.repeats)


def split_validation(
    training: Histories, validation: Validation, seed: int, late: RowMask | None = None
) -> HeldOut:
    """The rows to learn from, and the hidden rows of the users who are scored.

    `late` tells the rows of `validation.batch` and after.
    """
    chosen = chance(training.keys, seed, "validation") < validation.rate
    if validation.by_everyone:
        rows = cut_off(training, late or _from(validation.date))
        return HeldOut(rows.known, rows.hidden.keep(chosen[rows.hidden.user]))

    def held(rows: Histories) -> np.ndarray:
        return _last(rows, _VALIDATION_FRACTION, validation.last_only) & chosen[rows.user]

    return _hold_out(training, held, training.repeats)


def _last(rows: Histories, fraction: float, last_only: bool) -> np.ndarray:
    return (rows.age == 0) & (rows.sizes > 1)[rows.user] if last_only else rows.tail(fraction)


def _from(moment: float | None) -> RowMask:
    """A site without dates has no rows from then on."""
    return lambda rows: np.zeros(len(rows.item), bool) if rows.time is None else rows.time >= moment


def cut_off(users: Histories, late: RowMask) -> HeldOut:
    """Only users who are known before the late rows have rows to find."""
    rows = _hold_out(users, late, by_event=True)
    return HeldOut(rows.known, rows.hidden.keep((rows.known.sizes > 0)[rows.hidden.user]))


def _hold_out(users: Histories, held: RowMask, by_event: bool) -> HeldOut:
    """`by_event` splits before repeats are merged, so that a later row hides no earlier one."""
    rows = users.events if by_event and users.events is not None else users
    mask = held(rows)
    known, hidden = rows.keep(~mask), rows.keep(mask)
    if rows is users:
        return HeldOut(known, on_sale(hidden))
    known = known.merged()
    return HeldOut(known, on_sale(hidden.merged().without(known.barred)))


def on_sale(rows: Histories) -> Histories:
    """No list can find an item that its site no longer sells."""
    if rows.sold is None or rows.site is None:
        return rows
    return rows.keep(rows.sold[rows.site[rows.user], rows.item])
