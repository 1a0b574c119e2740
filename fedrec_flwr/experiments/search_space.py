"""What `fedrec tune` may change, and how a point in that space becomes settings."""

from __future__ import annotations

import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.registry import unused_settings
from fedrec_flwr.models.unused import MODEL_SETTINGS

_TABLES = ("model-options", "strategy-options")
# The others decide the validation rows or what is protected, so their scores do not compare.
_OF_THE_MODEL = sorted(MODEL_SETTINGS - {"min_item_users", "coordinate_epsilon"})
_TUNABLE = (*(name.replace("_", "-") for name in _OF_THE_MODEL), "client-fraction", "strategy")


@dataclass(frozen=True)
class Range:
    """The numbers from one end to the other."""

    low: float
    high: float

    @property
    def log(self) -> bool:
        """Whether it spans so much that it is searched on a logarithmic scale."""
        return 0 < 10 * self.low <= self.high

    @property
    def whole(self) -> bool:
        """Whether it holds whole numbers alone."""
        return isinstance(self.low, int) and isinstance(self.high, int)

    def __contains__(self, value: Any) -> bool:
        return isinstance(value, int if self.whole else int | float) and (
            self.low <= value <= self.high
        )

    def suggested(self, key: str, trial: Any) -> float:
        """An Optuna trial's value, with no more digits than anyone would type."""
        if self.whole:
            return trial.suggest_int(key, self.low, self.high, log=self.log)
        value = trial.suggest_float(key, self.low, self.high, log=self.log)
        return min(max(float(f"{value:.3g}"), self.low), self.high)


Space: TypeAlias = dict[str, Range | list[Any]]


def default_space(config: RunConfig, fixed: Collection[str]) -> Space:
    """Around the model's defaults, which `config` has; without the settings that are `fixed`."""
    space: Space = {}
    if rate := config.learning_rate:
        space["learning-rate"] = Range(rate / 5, rate * 5)
    space["dimensions"] = _with(config.dimensions or "auto", 32, 64, 128, 256)
    space["dropout"] = _with(config.dropout or 0.0, 0.0, 0.1, 0.3, 0.5)
    space["weight-decay"] = _with(config.weight_decay or 0.0, 0.0, 1e-3, 1e-2, 1e-1)
    if epochs := config.local_epochs:
        space["local-epochs"] = Range(max(epochs // 2, 1), min(2 * epochs, 1000))
    if config.strategy == "weighted-fedavg":  # the others take theirs from strategy-options
        space["server-momentum"] = _with(config.server_momentum or 0.0, 0.0, 0.3, 0.5, 0.7, 0.9)
    return {k: values for k, values in space.items() if k not in fixed and _used(config, k, values)}


def _used(config: RunConfig, key: str, values: Range | list[Any]) -> bool:
    tried = config.changed(**{key: values.high if isinstance(values, Range) else values[-1]})
    return key.replace("-", "_") not in unused_settings(tried)


def _with(*values: Any) -> list[Any]:
    return list(dict.fromkeys(values))


def parse_space(texts: Sequence[str]) -> Space:
    """From `KEY=LOW..HIGH` and `KEY=A,B,C`."""
    space: Space = {}
    for text in texts:
        key, _, values = (part.strip() for part in text.partition("="))
        table, dot, option = key.replace("_", "-").partition(".")
        is_option = table in _TABLES and bool(option)
        is_setting = table in _TUNABLE and not dot
        if not (is_option or is_setting):
            raise FedrecError(
                f"--search {text!r}: choose among {', '.join(_TUNABLE)}, model-options.NAME and "
                "strategy-options.NAME."
            )
        if (key := table + dot + option) in space or not values:
            raise FedrecError(f"--search {text!r}: write KEY=LOW..HIGH or KEY=A,B,C, once a key.")
        space[key] = (
            _range(text, values) if ".." in values else _with(*map(_value, values.split(",")))
        )
    return space


def _range(text: str, values: str) -> Range:
    low, high = map(_value, values.split("..", 1))
    if not ({type(low), type(high)} <= {int, float} and -1e300 < low < high < 1e300):
        raise FedrecError(f"--search {text!r}: a range is two numbers, the lower one first.")
    return Range(low, high)


def _value(text: str) -> Any:
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()
    return value if isinstance(value, int | float | str) else text.strip()


def contains(space: Space, point: Mapping[str, Any]) -> bool:
    """Whether the point lies in the space."""
    return all(point[key] in values for key, values in space.items())


def suggested(space: Space, trial: Any) -> dict[str, Any]:
    """The point that an Optuna trial proposes."""
    return {
        key: values.suggested(key, trial)
        if isinstance(values, Range)
        else trial.suggest_categorical(key, values)
        for key, values in space.items()
    }


def value_in(config: RunConfig, key: str) -> Any:
    """A searched setting's value; `None` if it is left to the model."""
    table, dot, option = key.partition(".")
    value = config.settings()[table]
    return value.get(option) if dot else value


def applied(config: RunConfig, point: Mapping[str, Any]) -> RunConfig:
    """The configuration with a point's values."""
    settings = config.settings()
    for key, value in point.items():
        table, dot, option = key.partition(".")
        if dot:
            others = {k: v for k, v in settings[table].items() if k.replace("_", "-") != option}
            value = others | {option: value}
        settings[table] = value
    return config.changed(**settings)
