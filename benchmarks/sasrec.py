"""A peer for the next item: RecTools' SASRec, centralised, stopped after so many CPU seconds.

    python benchmarks/sasrec.py FILE SECONDS... [--length 50]

FILE has `user`, `item` and `timestamp`, and each user's last row is the test. RecTools needs
numpy 1, so run this in an environment of its own, with `pip install "rectools[torch]"`.
"""

from __future__ import annotations

import argparse
import time
from typing import Any

import numpy as np
import pandas as pd
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel


class StopAfter(Callback):
    """Reading the data and building the model are not counted."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def on_train_start(self, *_: Any) -> None:
        self._end = time.process_time() + self._seconds

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        trainer.should_stop = time.process_time() > self._end


def trainer_for(seconds: float) -> Trainer:
    return Trainer(
        accelerator="cpu",
        max_epochs=-1,
        callbacks=[StopAfter(seconds)],
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file")
    parser.add_argument("seconds", type=float, nargs="+")
    parser.add_argument("--length", type=int, default=50, help="of the history that it reads")
    given = parser.parse_args()
    rows = pd.read_csv(given.file).sort_values("timestamp", kind="stable")
    rows = pd.DataFrame({"user_id": rows["user"], "item_id": rows["item"], "weight": 1.0})
    rows["datetime"] = pd.to_datetime(rows.groupby("user_id").cumcount(), unit="s")
    is_last = ~rows.duplicated("user_id", keep="last")
    dataset, test = Dataset.construct(rows[~is_last]), rows[is_last]
    for seconds in given.seconds:
        seed_everything(0)
        # Smaller and faster to learn than its defaults, which suits so short a time.
        model = SASRecModel(
            n_factors=64,
            n_heads=1,
            lr=0.005,
            session_max_len=given.length,
            get_trainer_func=trainer_for,
            get_trainer_func_kwargs={"seconds": seconds},
        ).fit(dataset)
        lists = model.recommend(test["user_id"], dataset, 10, filter_viewed=True)
        ndcg = (1 / np.log2(lists.merge(test)["rank"] + 1)).sum() / len(test)
        epochs = model.fit_trainer.current_epoch
        print(f"{seconds:g} CPU seconds, {epochs} epochs: NDCG@10 {ndcg:.4f}", flush=True)


if __name__ == "__main__":
    main()
