"""`fedrec audit`: train with known suspects in or out, under each protection, and attack."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.partitioned import PartitionedData, read_data, split_dataset
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments.attacks import INFORMED, SERVER, ServerAttack, Suspects, familiarity
from fedrec_flwr.experiments.audit_bounds import auc, epsilon_at_least
from fedrec_flwr.models.registry import refuse_unused, with_defaults, without_unused
from fedrec_flwr.progress import Progress
from fedrec_flwr.runs.recommender import Recommender
from fedrec_flwr.simulation.launch import launch

_MOST_SUSPECTS = 300  # of each kind
_FEWEST_USERS = 80


def audit(config: RunConfig, epsilons: Sequence[float], progress: Progress) -> pd.DataFrame:
    """One row for each protection, observer and kind of suspect."""
    config = config.changed(split="none", split_date=None, out=None, resume=None)
    protections = _protections(config, epsilons)
    refuse_unused(*protections.values())
    dataset = read_data(list(protections.values())[-1])  # the last has a budget, if any has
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
    trained = _only(dataset, inside, suspects.user[~present], suspects.item[~present])
    client_of_user = PartitionedData.of(trained, with_defaults(config)).client_of_user
    server = ServerAttack(suspects, dataset.public, client_of_user)
    model = _familiarity(config, trained, suspects, server)
    # The attacker's own model, of users who are no suspects, tells how easy each suspect is anyway.
    sample = _only(dataset, np.isin(np.arange(len(inside)), suspects.reference))
    alone = config.changed(
        clients=1, partition="random", min_clients=None, min_item_users=2, min_shared_users=1
    )
    shadow = _familiarity(alone, sample, suspects, None)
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


def _only(dataset: Dataset, users: np.ndarray, *without_pairs: np.ndarray) -> Dataset:
    """Everyone else is left in the data, but empty: that is what `epsilon` protects."""
    rows, items = dataset.interactions, len(dataset.public.catalogue) + 1
    kept = users[rows.user]
    if without_pairs:
        user, item = without_pairs
        kept &= ~np.isin(rows.user.astype(np.int64) * items + rows.item, user * items + item)
    features = dataset.user_features * users[:, None]
    return replace(dataset, interactions=rows.take(kept), user_features=features)


def _familiarity(
    config: RunConfig, dataset: Dataset, suspects: Suspects, observer: ServerAttack | None
) -> np.ndarray:
    with tempfile.TemporaryDirectory(prefix="fedrec-audit-") as folder:
        config = without_unused(config).changed(out=Path(folder, "run"))
        run, _ = launch(config, tables={"interactions": dataset}, client_app=observer)
        return familiarity(Recommender(run.path).shared, suspects)
