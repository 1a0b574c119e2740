"""`fedrec tune`: Optuna on validation rows. Of each run, only its history's validation is read."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.description import describe
from fedrec_flwr.data.partitioned import read_data
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments import search_space, settings_file, trials
from fedrec_flwr.experiments.search_space import Range, Space
from fedrec_flwr.models.registry import model_class
from fedrec_flwr.reports.wording import metric_name, setting_text
from fedrec_flwr.system.progress import Progress

_SIGNS = {"ndcg@20": 1, "rmse": -1, "mae": -1}  # 1 where more is better
_RANDOM_TRIALS = 5  # before the sampler follows the scores
_MOST_REPEATS = 200  # proposals of points already tried, before the space counts as used up


@dataclass(frozen=True)
class ScoredPoint:
    """One trial. The first has an empty `point`: the settings as given."""

    point: dict[str, Any]
    shown: dict[str, Any]  # the searched settings' values, with the model's defaults
    score: float | None = None
    error: str = ""


@dataclass(frozen=True)
class Tuning:
    """`best` is a place in `tried`."""

    file: Path
    metric: str
    tried: list[ScoredPoint]
    best: int
    interrupted: bool

    def frame(self) -> pd.DataFrame:
        """One row a trial."""
        return pd.DataFrame(
            {"trial": number, f"validation {self.metric}": scored.score}
            | {key: setting_text(value) for key, value in scored.shown.items()}
            | {"note": scored.error or ("best" if number == self.best + 1 else "")}
            for number, scored in enumerate(self.tried, 1)
        )


def tune(
    settings: Mapping[str, Any],
    *,
    count: int = 20,
    metric: str = "ndcg@20",
    search: Sequence[str] = (),
    progress: Progress | None = None,
) -> Tuning:
    """Run up to `count` trials and write the best settings to `out`, even if interrupted."""
    optuna, progress = _optuna(), progress or Progress()
    config = trials.experiment_config(settings)
    path = Path(parse(settings).out or "tuned.toml").expanduser()
    space = search_space.parse_space(search)
    if metric not in _SIGNS or count < 1:
        raise FedrecError(f"Give at least one trial, and a metric among {', '.join(_SIGNS)}.")
    _refuse_budget(config)
    settings_file.check_free(path)
    dataset = read_data(config)
    filled = trials.checked_plan(config, dataset).config
    _check_validation(filled, dataset, metric)
    given = [key.replace("_", "-") for key, value in settings.items() if value != ""]
    space = space or search_space.default_space(filled, given)
    _check_space(config, dataset, space)
    progress.say(describe(dataset, short=True))
    objective = _Objective(config, dataset, space, metric, count, progress)
    sampler = optuna.samplers.TPESampler(seed=config.seed % 2**32, n_startup_trials=_RANDOM_TRIALS)
    study = optuna.create_study(sampler=sampler, direction="maximize")
    untuned, interrupted = objective.score({}), False
    if search_space.contains(space, untuned.shown):
        study.enqueue_trial(untuned.shown)  # so that the sampler learns its score
    try:
        study.optimize(objective, n_trials=count + _MOST_REPEATS)
    except KeyboardInterrupt:
        interrupted = True
    tried = objective.tried
    best = tried.index(max(tried, key=objective.value))  # the earliest of equals
    heading = (
        f"# fedrec tune, trial {best + 1} of {len(tried)}: validation {metric_name(metric)} "
        f"{tried[best].score:.4f}, against {untuned.score:.4f} before tuning.\n"
    )
    text = settings_file.settings_toml(search_space.applied(config, tried[best].point))
    return Tuning(settings_file.write_new(path, heading + text), metric, tried, best, interrupted)


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise FedrecError(
            "fedrec tune needs Optuna. In the project's folder, run: pip install '.[tune]'"
        ) from None
    optuna.logging.set_verbosity(optuna.logging.ERROR)  # it warns of Ctrl-C, with a traceback
    return optuna


def _refuse_budget(config: RunConfig) -> None:
    if config.budget:
        raise FedrecError(
            "epsilon: tuning reads exact validation scores of many runs, which no budget covers. "
            "Tune on public data, or leave epsilon out and accept that the choice is not private."
        )


def _check_validation(filled: RunConfig, dataset: Dataset, metric: str) -> None:
    _refuse_budget(filled)  # a strategy may bring one
    if not filled.rounds:
        raise FedrecError(f"model={filled.model!r} with rounds=0 has no training to tune.")
    rates = model_class(filled).predicts_ratings and dataset.interactions.rating is not None
    if metric != "ndcg@20" and not rates:
        raise FedrecError(
            f"metric={metric} needs data with ratings, and a model of them such as dnn."
        )


def _check_space(config: RunConfig, dataset: Dataset, space: Space) -> None:
    if not space:
        raise FedrecError("Every setting that would be tuned is given. Name others with --search.")
    for key, values in space.items():
        for value in (values.low, values.high) if isinstance(values, Range) else values:
            trials.checked_plan(search_space.applied(config, {key: value}), dataset)


class _Objective:
    """What Optuna maximises. It trains each point once, and `count` points at most."""

    def __init__(
        self,
        config: RunConfig,
        dataset: Dataset,
        space: Space,
        metric: str,
        count: int,
        progress: Progress,
    ) -> None:
        self._config, self._dataset, self._space = config, dataset, space
        self._metric, self._count, self._progress = metric, count, progress
        self.tried: list[ScoredPoint] = []

    def __call__(self, trial: Any) -> float:
        point = search_space.suggested(self._space, trial)
        earlier = next((scored for scored in self.tried if scored.shown == point), None)
        if len(self.tried) == self._count:
            trial.study.stop()
        elif not earlier:
            return self.value(self.score(point))
        elif trial.number == 0:
            return self.value(earlier)
        # The sampler takes a pruned point for a bad one, and so leaves its favourite.
        raise _optuna().TrialPruned

    def value(self, scored: ScoredPoint) -> float:
        """More is better, and a failed trial is the worst."""
        return -math.inf if scored.score is None else _SIGNS[self._metric] * scored.score

    def score(self, point: dict[str, Any]) -> ScoredPoint:
        """Train with a point's values. Only a failure of the untuned settings is raised."""
        label = f"trial {len(self.tried) + 1} of {self._count}"
        try:
            config = search_space.applied(self._config, point)
            score, filled = self._validate(config, trials.Within(self._progress, label))
        except FedrecError as error:
            if not point:
                raise
            scored = ScoredPoint(point, point, error=str(error))
            self._progress.say(printable(f"{label} failed: {error}"))
        else:
            scored = ScoredPoint(point, point or self._defaults(filled), score)
            self._progress.say(f"{label}: validation {metric_name(self._metric)} {score:.4f}")
        self.tried.append(scored)
        return scored

    def _defaults(self, filled: RunConfig) -> dict[str, Any]:
        unset = {"dropout": 0.0, "weight-decay": 0.0}
        values = {key: search_space.value_in(filled, key) for key in self._space}
        return {k: unset.get(k, "auto") if v is None else v for k, v in values.items()}

    def _validate(self, config: RunConfig, progress: Progress) -> tuple[float, RunConfig]:
        with tempfile.TemporaryDirectory(prefix="fedrec-tune-") as folder:
            record = trials.train_once(config, self._dataset, Path(folder, "run"), progress)
        kept = [entry for entry in record["history"] if entry["round"] == record["best-round"]]
        if not kept or self._metric not in kept[0].get("validation", {}):
            raise FedrecError(
                "The run has no validation score: it needs rounds, and more rows a user."
            )
        return kept[0]["validation"][self._metric], parse(record["config"])
