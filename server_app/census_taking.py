"""The counts that a run begins with: taken anew in a first run, and read from a continued log."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import Days
from fedrec_flwr.data.splits import (
    LATEST_FRACTION,
    Times,
    Validation,
    decide_split,
    is_for_serving,
    needs_days,
)
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Census
from fedrec_flwr.models.census import Counting, plan_validation
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.privacy.log.batch import Batch
from fedrec_flwr.privacy.log.store import KEPT_MONTHS
from fedrec_flwr.protocol import Task
from server_app.exchange.federation import Federation
from server_app.exchange.sums import FederatedSums
from server_app.plan import Plan
from server_app.run_log import RunLog
from server_app.stages import Columns, Counts

# Of the log's rows. Until so many are new, a continued run keeps the blend and the ranker: sums
# of training on nearly the same rows would differ by a few users.
_NEW_FOR_TRAINING = 0.1


@dataclass(frozen=True)
class CensusTaking:
    """`first` and `continued` are the two ways to count."""

    plan: Plan
    federation: Federation
    sums: FederatedSums
    run_log: RunLog
    columns: Columns

    @property
    def _config(self) -> RunConfig:
        return self.federation.setting.config

    @property
    def _times(self) -> Times:
        """A log keeps its times in a week in which the sites that have them are away."""
        notes = self.run_log.log.notes
        if self.columns.dated or "dates" in notes.get("pinned", {}):
            return "dates"
        if self.columns.timed or notes.get("settings", {}).get("use-time"):
            return "order"
        return "none"

    def decide(self, days: Days | None = None) -> None:
        """The split, in the federation's setting."""
        self.federation.change(config=decide_split(self._config, self._times, days))

    def counting(self, limits: list[int]) -> Counting:
        """Given the most users and rows."""
        logged = replace(self.sums.logged, ask=partial(self.sums.open, task=Task.COUNTS))
        catalogue, (users, rows) = self.plan.public.catalogue, limits
        config = self._config
        orders = self.columns.orders and not config.pseudo_ratio  # which real orders would undo
        return Counting(logged, catalogue, config.clients, users, rows, self._has_trend, orders)

    @property
    def _has_trend(self) -> bool:
        return "calendar" in (self._config.split, self._config.goal)

    def _limits(self, users: int, rows: int) -> list[int]:
        return [self.plan.slack * max(users, 1), self.plan.slack * max(rows, 1)]

    def first(self) -> Counts:
        """Count, and decide the split if the counts are needed for that."""
        given, days = self._config, None
        if undecided := needs_days(given, self._times):
            self.federation.change(config=given.changed(split="none"))
        self.decide()
        users, rows = self.sums.count_users()
        counting = self.counting(limits := self._limits(users, rows))
        # Even if this run has no trend, one that continues it will.
        for_later = is_for_serving(self.plan.config) and self.plan.config.goal == "auto"
        for_later &= self._times == "dates" and bool(self._config.use_time) and not given.budget
        if undecided or for_later or self._has_trend:
            days = counting.days(all_rows=undecided or not self._has_trend)
        if undecided and days:
            if given.split == "auto" and (cut := days.cut(given.test_fraction or LATEST_FRACTION)):
                days = counting.with_returning(days, cut)
            self.federation.change(config=given)
            self.decide(days)
        config, validation = self._config, Validation()
        counting, days = self.counting(limits), days if for_later or self._has_trend else None
        if not config.budget and (model := build_model(config, self.plan.public)).validates:
            validation = plan_validation(model, users, rows, days)
        self.federation.change(validation=validation)
        self.run_log.pin_settings(config)
        return self._counts(*counting.first(config, validation, days), limits)

    def continued(self) -> Counts:
        """Of the log's batches, without the new rows."""
        log, given, setting = self.run_log.log, self.plan.config, self.federation.setting.log
        if not log.holding("totals"):
            raise FedrecError(
                f"Every batch of the log {log.name} is over {KEPT_MONTHS} months old, and has been "
                "dropped. Give continue-from=none."
            )
        usual_goal = "calendar" if "dates" in log.notes.get("pinned", {}) else log.notes["goal"]
        config = self._config.changed(
            goal=usual_goal if given.goal == "auto" else given.goal,
            use_time=log.notes["settings"]["use-time"],
        )
        if not self.plan.partitioned:  # whose clients were dealt under a split that must stay
            config = config.changed(split="none", split_date=None, test_fraction=None)
        self.federation.change(config=config)
        self.decide()
        model, config = build_model(self._config, self.plan.public), self._config
        counting = self.counting(limits := self._limits(*self.sums.count_users()))
        last, adds = setting.new_batch - 1, bool(self.run_log.choice and self.run_log.choice.adds)
        if adds and given.split == "none" and not model.continues:  # it trains on all rows at once
            counting.add(Batch(last := last + 1, log.numbers[0]))
        earlier = self.run_log.earlier_model(config) if model.continues else None
        if earlier and counting.rows_after(earlier["trained-at"]) < _NEW_FOR_TRAINING:
            census = counting.census(last + 1, last, earlier["windows"])
            return replace(self._counts(census, Validation(), limits, last + 1), trains=False)
        census, validation = counting.again(config, last)
        if not model.validates:
            census, validation = counting.census(last + 1, last, census.windows), Validation()
        return self._counts(census, validation, limits, last + 1)

    def _counts(
        self, census: Census, validation: Validation, limits: list[int], new_batch: int = 0
    ) -> Counts:
        census = replace(census, events=self.columns.events)
        return Counts(census, validation, limits, decided_settings(self._config), new_batch)


def decided_settings(config: RunConfig) -> dict[str, Any]:
    """Those that `decide_split` settles."""
    return config.model_dump(include={"split", "split_date", "test_fraction", "goal", "use_time"})
