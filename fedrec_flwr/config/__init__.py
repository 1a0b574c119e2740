"""The one run configuration. CLI options, Flower's run config and TOML files all follow it."""

from __future__ import annotations

import difflib
import re
import tomllib
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import ConfigDict, Field, ValidationError, field_validator, model_validator

from fedrec_flwr.budget import Budget, Mechanism, Trust
from fedrec_flwr.config.database_url import NO_PASSWORD, holds_password, without_password
from fedrec_flwr.config.read_options import ReadOptions
from fedrec_flwr.errors import FedrecError

Split = Literal[
    "auto",
    "calendar",
    "random",
    "temporal",
    "leave-one-out",
    "cold-users",
    "cold-items",
    "test-file",
    "none",
]
Goal = Literal["auto", "calendar", "temporal", "leave-one-out", "random"]
MOST_CLIENTS = 100_000
# Flower's run config has no null, so these words stand for it.
_UNSET = ("", "auto")
# What `off` stands for, besides false. The other settings cannot be switched off.
_OFF: dict[str, Any] = {
    **dict.fromkeys(("epsilon", "coordinate_epsilon", "mods", "resume", "test_file", "query")),
    **dict.fromkeys(("rounds", "propagation_rounds", "patience", "pseudo_ratio"), 0),
    **dict.fromkeys(("dropout", "weight_decay", "server_momentum"), 0),
    **dict.fromkeys(("dropout_rate", "sampled_negatives"), 0),
    **dict.fromkeys(("min_rating", "missing_ids", "missing_ratings", "header"), "none"),
    **dict.fromkeys(("split", "continue_from"), "none"),
    **dict.fromkeys(("min_item_users", "min_shared_users"), 1),
    "test_users": "all",
}
_NOISY_MODELS = ("paper-dnn", "fedrkg")  # whose default is a coordinate-epsilon
_PARTITIONS = "random, skewed, dirichlet:ALPHA, per-user, column:NAME or sites"


def _setting(default: Any, description: str, **limits: Any) -> Any:
    return Field(default=default, description=description, **limits)


def _is_off(value: Any) -> bool:
    return isinstance(value, str) and value.lower() == "off"


def _switched_off(name: str) -> Any:
    if name in _OFF:
        return _OFF[name]
    if name.endswith("_column") and name not in ("user_column", "item_column"):
        return "none"
    raise ValueError("it cannot be switched off; leave it out for its default")


class RunConfig(ReadOptions):
    """Every setting of a run. `None` leaves the choice to the model or the data."""

    model_config = ConfigDict(
        coerce_numbers_to_str=True, allow_inf_nan=False, protected_namespaces=()
    )

    data: str = _setting(
        "demo", "demo, ml-100k, ml-1m, ml-latest-small, a folder, a file or a database URL."
    )
    model: str = _setting(
        "gcn",
        "gcn, dnn, paper-gcn, paper-dnn, popularity, bpr, lightgcn, ngcf, deepfm, fedmf, fedncf, "
        "pfedrec, fedrkg, or module:Class, which may be a torch.nn.Module.",
    )
    strategy: str = _setting(
        "weighted-fedavg", "A short name, a file's name in strategies/, or module:Class."
    )
    clients: int = _setting(
        10,
        "Number of clients; 1 is centralised, and auto takes the sites that are online.",
        ge=1,
        le=MOST_CLIENTS,
    )
    # What `clients=auto` sets. Until the sites are counted, `clients` has its default.
    whoever_is_online: bool = Field(default=False, exclude=True)
    partition: str = _setting("random", f"{_PARTITIONS}.")
    rounds: int | None = _setting(
        None, "Most FedAvg rounds; 0 leaves gcn without its ranker.", ge=0, le=100_000
    )
    propagation_rounds: int | None = _setting(
        None, "Steps of graph propagation; 0 trains by FedAvg alone.", ge=0, le=100
    )
    split: Split = _setting("auto", "Which rows are held out for the test.")
    split_date: str | None = _setting(
        None, "The first day of a calendar split's test; by default it holds a tenth of the rows."
    )
    goal: Goal = _setting("auto", "The split whose test the model is made for.")
    repeats: bool = _setting(False, "A list may hold what the user has had.")
    seed: int = _setting(
        0, "Fixes splits, partitions and training; never a budget's noise.", ge=0, lt=2**63
    )
    device: str = _setting("auto", "auto, cpu, cuda, cuda:N or mps.")
    out: str | None = _setting(None, "The run folder; by default a new one under runs/.")
    resume: str | None = _setting(None, "An unfinished run to go on with, under its own settings.")
    continue_from: str = _setting(
        "auto", "The run whose log this one adds to: auto, none or a run folder.", min_length=1
    )

    epsilon: float | None = _setting(
        None, "Privacy budget of the whole run, for one user.", gt=0, le=1000
    )
    delta: float = _setting(1e-5, "The delta of the Gaussian mechanism.", ge=1e-15, lt=1)
    trust: Trust = _setting("local", "local: each client adds all noise; shared: its part.")
    mechanism: Mechanism = _setting("gaussian", "gaussian, or laplace for pure epsilon.")
    secure_sum: bool = _setting(True, "Mask uploads so that the server sees only their sum.")
    pseudo_ratio: float | None = _setting(None, "Pseudo-interactions per real one.", ge=0, le=20)
    clip: float | None = _setting(
        None, "Clipping bound of an update: its norm, or each coordinate.", gt=0, le=1000
    )
    coordinate_epsilon: float | None = _setting(
        None, "Laplace noise per coordinate and round; not a budget for the run.", ge=1e-3
    )
    min_shared_users: int = _setting(
        3, "The floor: nothing is opened that fewer users have.", ge=1, le=100
    )
    min_item_users: int | None = _setting(
        None, "An item with fewer users gets no learned row.", ge=1
    )

    min_rating: float | Literal["none"] | None = _setting(
        None,
        "A lower rating is a dislike; by default the scale's middle. With none, all are likes.",
    )
    test_fraction: float | None = _setting(None, "The part held out for the test.", gt=0, lt=1)
    test_file: str | None = _setting(None, "Rows to test on, in place of a split.")
    test_users: int | Literal["all"] | None = _setting(
        None, "Test about so many users, or all; by default all unless the data is large."
    )
    train_alone: bool | None = _setting(None, "Also train each client alone, to measure its gain.")
    use_time: bool | None = _setting(None, "Learn from the order of each user's history.")
    sampled_negatives: int = _setting(
        0, "Rank test items among this many sampled ones; 0 ranks the catalogue.", ge=0
    )

    dimensions: int | None = _setting(
        None, "Size of an embedding; in gcn, the eigenvectors.", ge=1, le=4096
    )
    learning_rate: float | None = _setting(None, "Step size on the clients.", gt=0)
    local_epochs: int | None = _setting(None, "Passes over its data per round.", ge=1, le=1000)
    batch_size: int | None = _setting(None, "Examples per local step.", ge=1)
    dropout: float | None = _setting(None, "Dropout in local training.", ge=0, lt=1)
    weight_decay: float | None = _setting(None, "Weight decay in local training.", ge=0)
    server_momentum: float | None = _setting(None, "Momentum of the averaged update.", ge=0, lt=1)
    patience: int | None = _setting(
        None, "Stop after this many rounds without gain; 0 keeps the last round.", ge=0
    )
    client_fraction: float = _setting(1.0, "The part of the clients in each round.", gt=0, le=1)
    dropout_rate: float = _setting(
        0.0, "The chance that a simulated client fails in a round.", ge=0, lt=1
    )
    min_clients: int | None = _setting(
        None, "The fewest clients to begin and to go on with; by default a majority.", ge=1
    )
    timeout: float | None = _setting(
        None, "Seconds to wait for clients; by default 600 in a deployment.", gt=0, le=1e7
    )
    mods: str | None = _setting(None, "Flower client mods, between commas: a name or module:name.")
    model_options: dict[str, Any] = _setting({}, "The model's own settings: a=1, b='x'.")
    strategy_options: dict[str, Any] = _setting({}, "The strategy's own arguments: a=1, b='x'.")

    @field_validator("*", mode="before")
    @classmethod
    def _read_value(cls, value: Any, info: Any) -> Any:
        field = cls.model_fields[info.field_name]
        is_switch = bool in (field.annotation, *get_args(field.annotation))
        if isinstance(value, bool) and not is_switch:
            raise ValueError("true and false are not accepted here")
        if _is_off(value) and not is_switch and info.field_name != "data":
            return _switched_off(info.field_name)
        if isinstance(value, date):  # as TOML and pandas give it
            return value.isoformat()
        if isinstance(value, Path):
            return str(value)
        if isinstance(value, str) and field.default is None and value in _UNSET:
            return None
        if isinstance(value, str) and field.default == {}:
            try:
                return tomllib.loads(f"options = {{{value}}}")["options"]
            except tomllib.TOMLDecodeError:
                raise ValueError("write it as name=1, other='text'") from None
        return value

    @model_validator(mode="before")
    @classmethod
    def _check_noise_goes_off(cls, values: Any) -> Any:
        if _is_off(values.get("coordinate-epsilon")) and values.get("model") in _NOISY_MODELS:
            raise ValueError(
                "coordinate-epsilon=off: this model's noise goes off with noise=false in "
                "model-options"
            )
        return values

    @model_validator(mode="before")
    @classmethod
    def _read_auto_clients(cls, values: Any) -> Any:
        if values.get("clients") != "auto":
            return values
        return values | {"clients": cls.model_fields["clients"].default, "whoever-is-online": True}

    @field_validator("data")
    @classmethod
    def _check_data(cls, data: str) -> str:
        if holds_password(data):
            raise ValueError(NO_PASSWORD)
        return data

    @field_validator("split_date")
    @classmethod
    def _check_date(cls, text: str | None) -> str | None:
        try:
            if text is not None:
                datetime.fromisoformat(text)
        except ValueError:
            raise ValueError("write it as 2024-03-31, or 2024-03-31T18:00") from None
        return text

    @model_validator(mode="after")
    def _check_combination(self) -> RunConfig:
        if not re.fullmatch(r"random|skewed|dirichlet:.+|per-user|column:.+|sites", self.partition):
            raise ValueError(f"partition: choose {_PARTITIONS}")
        if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+)?", self.device):
            raise ValueError("device: choose auto, cpu, cuda, cuda:N or mps")
        if self.trust == "shared" and not self.secure_sum:
            raise ValueError(
                "trust=shared needs secure-sum=true: unmasked, one client's part of the noise "
                "protects too little"
            )
        if self.rounds == 0 and self.propagation_rounds == 0:
            raise ValueError("rounds=0 with propagation-rounds=0 trains nothing; raise one of them")
        if self.epsilon and self.coordinate_epsilon:
            raise ValueError(
                "coordinate-epsilon and epsilon are two ways to set the noise; give one"
            )
        self._check_split()
        return self

    def _check_split(self) -> None:
        for key, value in (("split", self.split), ("goal", self.goal)):
            if value in ("calendar", "temporal") and self.use_time is False:
                raise ValueError(
                    f"{key}={value} needs the order in time, so it cannot go with use-time=false"
                )
        gives_a_split = self.split != "auto" or self.split_date or self.test_fraction
        if self.test_file and self.split != "test-file" and gives_a_split:
            raise ValueError(
                "test-file takes the place of split, split-date and test-fraction; give one"
            )
        if isinstance(self.test_users, int) and self.test_users < 1:
            raise ValueError("test-users: give a number from 1, or all")
        by_date = self.split in ("auto", "calendar") and self.use_time is not False
        if self.split_date is not None and not by_date:
            raise ValueError("split-date belongs to split=calendar, and needs use-time")

    @property
    def budget(self) -> Budget | None:
        """The run's privacy budget, if it has one."""
        if self.epsilon is None:
            return None
        return Budget(self.epsilon, self.delta, self.trust, self.mechanism)

    @property
    def title_floor(self) -> int:
        return self.min_shared_users

    @property
    def masked(self) -> bool:
        """Whether uploads reach the server as one sum."""
        return self.secure_sum and self.clients > 1

    def settings(self) -> dict[str, Any]:
        """Dashed keys and plain values, as `parse` takes them."""
        auto = {"clients": "auto"} if self.whoever_is_online else {}
        return self.model_dump(by_alias=True) | auto

    def changed(self, **changes: Any) -> RunConfig:
        """A checked copy with other values."""
        return parse(self.settings(), changes)

    def filled(self, **defaults: Any) -> RunConfig:
        """A copy in which these values stand in for unset ones."""
        return self.changed(**{k: v for k, v in defaults.items() if getattr(self, k) is None})


_INTERNAL = ("read_as", "whoever_is_online")
KEYS = tuple(name.replace("_", "-") for name in RunConfig.model_fields if name not in _INTERNAL)


def parse(*layers: Mapping[str, Any]) -> RunConfig:
    """Check settings; later layers win. Keys may have dashes or underscores."""
    values = {key.replace("_", "-"): value for layer in layers for key, value in layer.items()}
    for key in values:
        if key not in KEYS and key != "read-as":
            close = difflib.get_close_matches(key, KEYS, n=1)
            hint = f"Did you mean {close[0]}?" if close else "See fedrec train --help."
            raise FedrecError(f"Unknown setting {key!r}. {hint}")
    try:
        return RunConfig.model_validate(values)
    except ValidationError as error:
        raise FedrecError(explain(error)) from None


def explain(error: ValidationError, prefix: str = "") -> str:
    """Pydantic's findings, each under its key."""
    lines = []
    for found in error.errors():
        cause = found["msg"].removeprefix("Value error, ")
        value = "***" if "password" in str(found["loc"]) else without_password(found["input"])
        key = f"{prefix}{found['loc'][0]}={value!r}: " if found["loc"] else ""
        lines.append(f"{key}{cause}.")
    return "\n".join(lines)


def read_toml(path: str | Path) -> dict[str, Any]:
    """The settings in a TOML file."""
    try:
        return tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise FedrecError(f"{path}: cannot be read ({error.strerror}).") from None
    except UnicodeDecodeError:
        raise FedrecError(f"{path}: a TOML file must be saved as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise FedrecError(f"{path}: not valid TOML: {error}.") from None
