"""The honest baseline of a federation: each client trains on its own users, and tests on them."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.partitioned import PartitionedData
from fedrec_flwr.data.splits import Validation, split_validation
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.metrics import LIST_KEYS
from fedrec_flwr.experiments.trials import RunRecord, Within, centralised, popularity, train_once
from fedrec_flwr.models.registry import without_unused
from fedrec_flwr.progress import Progress
from fedrec_flwr.storage import read_json, write_json


def of_users(dataset: Dataset, users: np.ndarray) -> Dataset:
    """The users at these ascending positions. Their splits do not depend on anyone else."""
    rows = dataset.interactions.take(np.isin(dataset.interactions.user, users))
    return replace(
        dataset,
        user_ids=dataset.user_ids[users],
        user_table=dataset.user_table.iloc[users].reset_index(drop=True),
        user_features=dataset.user_features[users],
        interactions=replace(rows, user=np.searchsorted(users, rows.user).astype(np.int32)),
    )


def train_alone(config: RunConfig, dataset: Dataset, folder: Path, progress: Progress) -> RunRecord:
    """Metrics over all test users. A client that `folder` notes as done is not trained again."""
    partitioned = PartitionedData.of(dataset, config)
    # The floor keeps what is rare out of an upload, and there is none.
    own = without_unused(centralised(config).changed(min_item_users=1, min_shared_users=1))
    parts = []
    for client in range(partitioned.clients):
        if not (note := folder / f"client-{client}.json").is_file():
            within = Within(progress, f"client {client + 1} of {partitioned.clients}")
            try:
                write_json(note, _one_client(own, partitioned, client, folder / "run", within))
            except FedrecError as error:
                raise FedrecError(f"client {client}: {error}") from None
        parts.append(read_json(note))
    return {
        "metrics": _pooled(parts),
        "train-seconds": sum(part["train-seconds"] for part in parts),
        "config": own.settings(),
    }


def _one_client(
    config: RunConfig, partitioned: PartitionedData, client: int, folder: Path, progress: Progress
) -> RunRecord:
    rows = partitioned.rows_of(client)
    if not len(rows.hidden.item):
        return {"metrics": {}, "train-seconds": 0.0, "ratings": 0}
    if not len(split_validation(rows.known, Validation(1.0), config.seed).known.liked.item):
        config = popularity(config)  # too few liked rows to both learn and validate
    dataset = of_users(partitioned.dataset, np.flatnonzero(partitioned.client_of_user == client))
    outcome = train_once(config, dataset, folder, progress)
    ratings = rows.hidden.rating
    rated = 0 if ratings is None else int(np.count_nonzero(~np.isnan(ratings)))
    return {key: outcome[key] for key in ("metrics", "train-seconds")} | {"ratings": rated}


def _pooled(parts: list[RunRecord]) -> dict[str, float]:
    """As if one sum had been taken over all users. Coverage does not add up, and is left out."""
    ranked = [part["metrics"] for part in parts if part["metrics"].get("users")]
    if not ranked:
        return {}
    users = [metrics["users"] for metrics in ranked]
    pooled = {
        key: float(np.average([metrics[key] for metrics in ranked], weights=users))
        for key in (*LIST_KEYS, "auc")
    }
    rated = [part for part in parts if part["ratings"]]
    if rated and all("rmse" in part["metrics"] for part in rated):
        errors = [(part["metrics"]["rmse"] ** 2, part["metrics"]["mae"]) for part in rated]
        squared, absolute = np.average(errors, 0, [part["ratings"] for part in rated]).tolist()
        pooled |= {"rmse": squared**0.5, "mae": absolute}
    return pooled | {"users": sum(users)}
