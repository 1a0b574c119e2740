"""`fedrec tune`: Optuna on validation rows. Of each run, only its history's validation is read."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.partitioned import read_data
from fedrec_flwr.data.report import describe
from fedrec_flwr.data.text import printable
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments import search_space, settings_file, trials
from fedrec_flwr.experiments.search_space import Range, Space
from fedrec_flwr.models.registry import model_class
from fedrec_flwr.progress import Progress
from fedrec_flwr.reports.wording import metric_name, setting_text

_SIGNS = {"ndcg@20": 1, "rmse": -1, "mae": -1}  # 1 where more is better
_RANDOM_TRIALS = 5  # before the sampler follows the scores
_MOST_REPEATS = 200  # draws in a row without a new point, before the space counts as used up


@dataclass(frozen=True)
class Attempt:
    """One trial. The first has an empty `point`: the settings as given."""

    point: dict[str, Any]
    shown: dict[str, Any]  # the searched settings' values, with the model's defaults
    score: float | None = None
    error: str = ""


@dataclass(frozen=True)
class Tuning:
    """`best` is a place in `attempts`."""

    file: Path
    metric: str
    attempts: list[Attempt]
    best: int
    interrupted: bool

    def frame(self) -> pd.DataFrame:
        """One row a trial."""
        return pd.DataFrame(
            {"trial": number, f"validation {self.metric}": attempt.score}
            | {key: setting_text(value) for key, value in attempt.shown.items()}
            | {"note": attempt.error or "best" * (number == self.best + 1)}
            for number, attempt in enumerate(self.attempts, 1)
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
    searching = _Search(optuna, config, dataset, space, metric, progress)
    interrupted = False
    try:
        searching.run(count)
    except KeyboardInterrupt:
        if not searching.attempts:
            raise
        interrupted = True
    attempts = searching.attempts
    scores = {n: _SIGNS[metric] * a.score for n, a in enumerate(attempts) if a.score is not None}
    best = max(
        scores, key=scores.__getitem__
    )  # the earliest of equals, so the defaults if they tie
    heading = (
        f"# fedrec tune, trial {best + 1} of {len(attempts)}: validation {metric_name(metric)} "
        f"{attempts[best].score:.4f}, against {attempts[0].score:.4f} before tuning.\n"
    )
    text = settings_file.settings_toml(search_space.applied(config, attempts[best].point))
    return Tuning(
        settings_file.write_new(path, heading + text), metric, attempts, best, interrupted
    )


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise FedrecError(
            "fedrec tune needs Optuna. In the project's folder, run: pip install '.[tune]'"
        ) from None
    optuna.logging.set_verbosity(optuna.logging.WARNING)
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


class _Search:
    def __init__(
        self,
        optuna: Any,
        config: RunConfig,
        dataset: Dataset,
        space: Space,
        metric: str,
        progress: Progress,
    ) -> None:
        self._optuna, self._config, self._dataset = optuna, config, dataset
        self._space, self._metric, self._progress = space, metric, progress
        self._distributions = {key: self._distribution(values) for key, values in space.items()}
        self.attempts: list[Attempt] = []

    def _distribution(self, values: Range | list[Any]) -> Any:
        kinds = self._optuna.distributions
        if isinstance(values, list):
            return kinds.CategoricalDistribution(values)
        whole = isinstance(values.low, int) and isinstance(values.high, int)
        kind = kinds.IntDistribution if whole else kinds.FloatDistribution
        return kind(values.low, values.high, log=values.log)

    def run(self, count: int) -> None:
        optuna = self._optuna
        seed = self._config.seed % 2**32
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
        chance = optuna.samplers.RandomSampler(seed)
        study = optuna.create_study(sampler=sampler, direction="maximize")
        self._tell(study, self._attempt({}, count))
        repeats = 0
        while len(self.attempts) < count and repeats < _MOST_REPEATS:
            # The sampler keeps proposing its favourite among few choices; chance finds the rest.
            study.sampler = chance if repeats else sampler
            asked = study.ask(self._distributions)
            point = {key: self._rounded(key, value) for key, value in asked.params.items()}
            study.tell(asked, state=optuna.trial.TrialState.FAIL)  # `_tell` records it rounded
            repeats = repeats + 1 if any(point == a.shown for a in self.attempts) else 0
            if not repeats:
                self._tell(study, self._attempt(point, count))

    def _rounded(self, key: str, value: Any) -> Any:
        values = self._space[key]
        if isinstance(values, Range) and isinstance(value, float):
            return min(max(float(f"{value:.3g}"), values.low), values.high)
        return value

    def _tell(self, study: Any, attempt: Attempt) -> None:
        """A failed trial counts as the worst. The defaults may lie outside the space."""
        value = -float("inf") if attempt.score is None else _SIGNS[self._metric] * attempt.score
        try:
            record = self._optuna.trial.create_trial(
                params=attempt.shown, distributions=self._distributions, value=value
            )
        except ValueError:
            return
        study.add_trial(record)

    def _attempt(self, point: dict[str, Any], count: int) -> Attempt:
        label = f"trial {len(self.attempts) + 1} of {count}"
        try:
            config = search_space.applied(self._config, point)
            score, filled = self._validate(config, trials.Within(self._progress, label))
        except FedrecError as error:
            if not point:
                raise
            attempt = Attempt(point, point, error=str(error))
            self._progress.say(printable(f"{label} failed: {error}"))
        else:
            attempt = Attempt(point, point or self._defaults(filled), score)
            self._progress.say(f"{label}: validation {metric_name(self._metric)} {score:.4f}")
        self.attempts.append(attempt)
        return attempt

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
