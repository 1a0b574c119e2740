"""What the stages of a run give, and its form in their checkpoints."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, cast

from fedrec_flwr.data.splits import Validation
from fedrec_flwr.models.base import Census
from fedrec_flwr.protocol import Greeting
from fedrec_flwr.storage import Arrays
from fedrec_flwr.summary import Summary


@dataclass(frozen=True)
class Columns:
    """Which kinds of columns at least one client's rows have."""

    timed: bool
    dated: bool
    rated: bool
    events: bool
    orders: bool

    @classmethod
    def of(cls, greetings: list[Greeting], saved: dict[str, Any]) -> Columns:
        """A resumed run keeps what it `saved`, whoever greets it now."""

        def has(name: str) -> bool:
            return saved.get(name, any(getattr(greeting, name) for greeting in greetings))

        return cls(has("timed"), has("dated"), has("rated"), has("events"), has("orders"))


@dataclass(frozen=True)
class Counts:
    """The census, with all that was decided from it."""

    census: Census
    validation: Validation
    limits: list[int]  # the most users and rows
    settings: dict[str, Any]  # those that `decide_split` settles
    new_batch: int = 0  # in a continued run: the number that the new rows' batch gets
    trains: bool = True  # false where too few rows are new, so that the earlier weights stay

    def stored(self) -> dict[str, Any]:
        """For the checkpoint."""
        stored: dict[str, Any] = {
            "census": vars(self.census),
            "validation": vars(self.validation),
            "limits": self.limits,
            "settings": self.settings,
        }
        if self.new_batch:
            stored["new-batch"] = self.new_batch
        if not self.trains:
            stored["trains"] = False
        return stored

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Counts:
        """Undo `stored`."""
        return cls(
            Census(**stored["census"]),
            Validation(**stored["validation"]),
            stored["limits"],
            stored["settings"],
            stored.get("new-batch", 0),
            stored.get("trains", True),
        )


@dataclass(frozen=True)
class Fitted:
    """The model that is tested. The defaults are those of a run without FedAvg."""

    arrays: Arrays
    history: list[dict[str, Any]] = field(default_factory=list)
    noised_values: int = 0  # how many coordinates each client was asked for, over all rounds
    summary: Summary = field(default_factory=lambda: Summary({"rounds": 0, "best-round": 0}))

    def stored(self) -> dict[str, Any]:
        """For the checkpoint."""
        own = {"arrays": self.arrays, "history": self.history, "noised-values": self.noised_values}
        return {**self.summary, **own}

    @classmethod
    def restored(cls, stored: dict[str, Any]) -> Fitted:
        """Undo `stored`."""
        rest = dict(stored)
        arrays, history, values = rest.pop("arrays"), rest.pop("history"), rest.pop("noised-values")
        return cls(arrays, history, values, cast(Summary, rest))
