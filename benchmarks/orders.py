"""What the server can rebuild from the pairs within orders, under real masks.

    python benchmarks/orders.py FILE

FILE has the columns user, item, timestamp and order. Guests are planted in it, each of whom orders
six usual items twelve times, always with one other item. The attack takes cliques of the opened
pairs, and of the heaviest ones alone. A target is rebuilt if a guess has half its items, at 90%
precision. By chance is the same for sets of items that nobody ordered, and that are as popular.
"""

from __future__ import annotations

import sys
from contextlib import nullcontext
from unittest import mock

import numpy as np
import pandas as pd
from scipy import sparse

from fedrec_flwr.config import parse
from fedrec_flwr.data.reading.loading import load_dataset
from fedrec_flwr.experiments.audit import cliques, graphs
from fedrec_flwr.experiments.audit.differences import half_rebuilt
from fedrec_flwr.experiments.audit.planting import random_histories
from fedrec_flwr.experiments.audit.recording import Listener
from fedrec_flwr.experiments.audit.runs import overheard_run

GUESTS, USUAL, VISITS = 50, 6, 12
HEAVY = 0, 16, 64, 16 * VISITS  # the least sums that an attack looks at


def with_guests(rows: pd.DataFrame, usual: np.ndarray, luck: np.random.Generator) -> pd.DataFrame:
    planted = [
        (item, f"guest {guest} {visit}")
        for guest, items in enumerate(usual)
        for visit in range(VISITS)
        for item in (*items, luck.choice(rows["item"].to_numpy()[:1000]))
    ]
    theirs = pd.DataFrame(planted, columns=["item", "order"])
    return pd.concat([rows, theirs.assign(timestamp=rows["timestamp"].max())])


def guesses(rows: pd.DataFrame, floor: int) -> list[np.ndarray]:
    dataset, heard = load_dataset(rows), Listener()
    config = {"split": "none", "rounds": 0, "clients": 3, "min-shared-users": floor}
    overheard_run(parse(config), dataset, heard)
    items = heard.requests["pairs"].question.arrays["items"]
    sums, found = graphs.symmetric(heard.opened["0/together"], len(items)), []
    for least in HEAVY:
        heavy = sparse.csr_array(sums.multiply(sums >= least))
        graph = graphs.Graph(items, len(dataset.user_ids), items * 0, heavy, None, floor, heavy)
        found += [dataset.public.catalogue.ids[items[one]] for one in cliques.cliques(graph)]
    return found


def matrix(sets: list[np.ndarray], ids: pd.Index) -> sparse.csr_array:
    line = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    cells = line, ids.get_indexer(np.concatenate(sets))
    return sparse.csr_array((np.ones(len(line), np.float32), cells), (len(sets), len(ids)))


def main() -> None:
    rows = pd.read_csv(sys.argv[1], dtype={"user": str, "item": str, "order": str})
    luck, ids = np.random.default_rng(0), pd.Index(rows["item"].unique())
    users = rows.groupby("item")["user"].nunique()[ids].to_numpy()
    usual, unordered = np.split(ids.to_numpy()[random_histories(users, 2 * GUESTS, USUAL, luck)], 2)
    targets = {"planted guests": list(usual), "the same by chance": list(unordered)}
    real = rows.groupby("order").agg(user=("user", "first"), items=("item", "unique"))
    real = real[real["items"].map(len).between(USUAL, 128)]
    targets["users' orders"] = real["items"][real["user"].notna()].tolist()
    targets["guests' orders"] = real["items"][real["user"].isna()].tolist()
    rows, found = with_guests(rows, usual, luck), {}
    each_order_counts = mock.patch("client_app.batches.as_one_user", lambda entries, _: entries)
    for case, floor, change in (
        ("as it is", 3, nullcontext()),
        ("each guest's order counts", 3, each_order_counts),
        ("no floor", 1, nullcontext()),
    ):
        with change:
            guessed = matrix(guesses(rows, floor), ids)
        found[case] = {n: half_rebuilt(guessed, matrix(t, ids)).mean() for n, t in targets.items()}
    print(pd.DataFrame(found).round(3).to_string())


if __name__ == "__main__":
    main()
