"""Simulated clients that fail a round's training, and are back for the next exchange."""

from __future__ import annotations

from collections.abc import Set

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.base import Question
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.privacy.recovery import Circle
from fedrec_flwr.protocol import Setting, Task, circle_of
from strategies.weighted_fedavg import clients_a_round

_STREAM = 0x64726F70  # keeps these draws apart from those of a strategy with the same seed


def dropped(config: RunConfig, after_round: int, clients: list[int]) -> set[int]:
    """Who fails in the next round. One seed gives every strategy the same dropouts."""
    generator = np.random.default_rng([config.seed, after_round, _STREAM])
    fails = generator.random(config.clients) < config.dropout_rate
    return {client for client in clients if fails[client]}


def _circle(config: RunConfig, clients: int) -> Circle | None:
    """Of a round under secure sum, if it can do without some clients."""
    question = Question("training", {"update": Expected((1,))}, share=1.0)
    return circle_of(Task.TRAIN, question, Setting("", config, b"", "simulated"), clients)


def lose_round(config: RunConfig, clients: list[int], dropped: Set[int]) -> bool:
    """Whether too few of a round's clients are left."""
    if not dropped or not config.masked:
        return len(dropped) == len(clients)
    left = {position for position, client in enumerate(clients) if client not in dropped}
    circle = _circle(config, len(clients))
    return not (circle and circle.suffices(dict.fromkeys(left, circle.threshold()), left))


def forecast(config: RunConfig) -> str | None:
    """What to say beforehand, if dropouts will cost rounds."""
    if not (config.dropout_rate and config.masked):
        return None
    from scipy.special import bdtr  # slow to import

    chosen = clients_a_round(config.clients, config.client_fraction)
    circle = _circle(config, chosen)
    count, needed = (circle.size, circle.threshold()) if circle else (chosen, chosen)
    if (lost := bdtr(needed - 1, count, 1 - config.dropout_rate)) < 0.01:
        return None
    why = " Under trust=shared, each has a part of the noise." if config.trust == "shared" else ""
    return (
        f"A secure sum needs {needed} of {count} clients, so about {lost:.0%} of the rounds will "
        f"be lost.{why}"
    )


def all_lost(config: RunConfig) -> FedrecError:
    """For a model that has nothing but its rounds."""
    more = ", or set secure-sum=false" if config.masked else ""
    return FedrecError(
        f"All {config.rounds} rounds were lost to dropouts, so nothing was trained. Lower "
        f"dropout-rate{more}."
    )
