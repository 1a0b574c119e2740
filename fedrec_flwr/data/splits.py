"""Test and validation rows. A user's split depends on the seed, their id and their rows alone."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.hashing import chance, keys_of
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.errors import FedrecError

_VALIDATION_FRACTION = 0.2
_VALIDATION_USERS = 1500


@dataclass(frozen=True)
class HeldOut:
    """The same users twice: with the rows that a model may see, and with those it must find."""

    known: Histories
    hidden: Histories


def settle_split(config: RunConfig, timed: bool) -> RunConfig:
    """Decide `split=auto` and `use-time`, given whether all the data has times."""
    if not timed and (config.split == "temporal" or config.use_time):
        asked = "split=temporal" if config.split == "temporal" else "use-time=true"
        raise FedrecError(f"{asked} needs timestamps, and the data has none.")
    timed = timed and config.use_time is not False
    split = config.split
    if split == "auto":
        split = "temporal" if timed else "random"
    in_order = split in ("temporal", "leave-one-out", "none")
    if config.use_time and not in_order:
        raise FedrecError(f"use-time=true cannot go with split={split}, which ignores time.")
    return config.changed(split=split, use_time=timed and in_order)


def cold_items(config: RunConfig, catalogue: Catalogue) -> np.ndarray:
    """A mask of the items that `split=cold-items` holds out."""
    assert config.test_fraction is not None
    return chance(keys_of(catalogue.ids), config.seed, "cold") < config.test_fraction


def split_test(users: Histories, config: RunConfig, catalogue: Catalogue) -> HeldOut:
    """Training rows and test rows, under a settled configuration."""
    assert config.test_fraction is not None
    if config.split == "none":
        held = np.zeros(len(users.item), bool)
    elif config.split == "leave-one-out":
        held = (users.age == 0) & (users.sizes > 1)[users.user]
    elif config.split == "cold-users":
        held = (chance(users.keys, config.seed, "cold") < config.test_fraction)[users.user]
    elif config.split == "cold-items":
        held = cold_items(config, catalogue)[users.item]
    else:
        held = users.tail(config.test_fraction)
    return HeldOut(users.keep(~held), users.keep(held))


def validation_rate(users: int) -> float:
    """The part of the users who hide rows: enough to choose settings, few enough to be quick."""
    return min(0.5, _VALIDATION_USERS / max(users, 1))


def split_validation(training: Histories, rate: float, seed: int) -> HeldOut:
    """Hide the last training rows of a part of the users."""
    chosen = chance(training.keys, seed, "validation") < rate
    held = training.tail(_VALIDATION_FRACTION) & chosen[training.user]
    return HeldOut(training.keep(~held), training.keep(held))
