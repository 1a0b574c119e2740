"""Membership: train with known suspects in or out, under each protection, and attack."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitioned import PartitionedData, split_dataset
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments.audit.bounds import auc, epsilon_at_least
from fedrec_flwr.experiments.audit.membership_attacks import (
    INFORMED,
    SERVER,
    ServerAttack,
    Suspects,
    familiarity,
)
from fedrec_flwr.experiments.audit.planting import only
from fedrec_flwr.experiments.audit.runs import overheard_run
from fedrec_flwr.models.registry import refuse_unused, with_defaults
from fedrec_flwr.system.progress import Progress

_MOST_SUSPECTS = 300  # of each kind
_FEWEST_USERS = 80


def membership(
    config: RunConfig, dataset: Dataset, epsilons: Sequence[float], progress: Progress
) -> pd.DataFrame:
    """One row for each protection, observer and kind of suspect."""
    config = config.changed(split="none", split_date=None, out=None, resume=None)
    protections = _protections(config, epsilons)
    refuse_unused(*protections.values())
    suspects, present = _draw(split_dataset(dataset, with_defaults(config)).known, config.seed)
    rows = [
        {"protection": label} | row
        for label, protected in protections.items()
        for row in _attack(protected, label, dataset, suspects, present, progress)
    ]
    return pd.DataFrame(rows)


def _protections(config: RunConfig, epsilons: Sequence[float]) -> dict[str, RunConfig]:
    bare = config.changed(epsilon=None, trust="local", secure_sum=False, pseudo_ratio=0)
    ratio = config.pseudo_ratio or 1.0
    protections = {
        "none": bare,
        f"pseudo-ratio {ratio:g}": bare.changed(pseudo_ratio=ratio),
        "secure sum": bare.changed(secure_sum=True),
    }
    return protections | {f"epsilon {e:g}": config.changed(epsilon=e) for e in epsilons}


def _draw(everyone: Histories, seed: int) -> tuple[Suspects, np.ndarray]:
    generator, liked = np.random.default_rng(seed), everyone.liked
    users = generator.permutation(np.flatnonzero(liked.sizes > 1))
    if len(users) < _FEWEST_USERS:
        raise FedrecError(f"An audit needs {_FEWEST_USERS} users with two rows, not {len(users)}.")
    count = min(len(users) // 4, _MOST_SUSPECTS)
    owners = users[count : 2 * count]
    items = liked.item[liked.starts[owners] + generator.integers(liked.sizes[owners])]
    item = np.concatenate([np.full(count, -1), items])
    suspects = Suspects(everyone, users[: 2 * count], item, users[-(len(users) // 4) :])
    return suspects, generator.random(2 * count) < 0.5


def _attack(
    config: RunConfig,
    label: str,
    dataset: Dataset,
    suspects: Suspects,
    present: np.ndarray,
    progress: Progress,
) -> Iterator[dict[str, Any]]:
    progress.say(f"Attacking a run with protection: {label}")
    whole = suspects.item < 0
    inside = np.ones(len(dataset.user_ids), bool)
    inside[suspects.reference] = inside[suspects.user[whole & ~present]] = False
    trained = only(dataset, inside, suspects.user[~present], suspects.item[~present])
    client_of_user = PartitionedData.of(trained, with_defaults(config)).client_of_user
    server = ServerAttack(suspects, dataset.public, client_of_user)
    model = familiarity(overheard_run(config, trained, server)[1], suspects)
    # The attacker's own model, of users who are no suspects, tells how easy each suspect is anyway.
    sample = only(dataset, np.isin(np.arange(len(inside)), suspects.reference))
    alone = config.changed(
        clients=1, partition="random", min_clients=None, min_item_users=2, min_shared_users=1
    )
    shadow = familiarity(overheard_run(alone, sample, None)[1], suspects)
    attacks = {name: server.scores(name) for name in (SERVER, INFORMED)}
    attacks["holder of the saved model"] = [model - shadow]
    delta = config.delta if config.budget and config.mechanism == "gaussian" else 0.0
    for observer, guesses in attacks.items():
        for kind, chosen in (("user", whole), ("interaction", ~whole)) if guesses else ():
            scores = [guess[chosen] for guess in guesses]
            yield {
                "observer": observer,
                "suspect": kind,
                "auc": max(auc(guess, present[chosen]) for guess in scores),
                "epsilon-at-least": epsilon_at_least(scores, present[chosen], delta),
            }
