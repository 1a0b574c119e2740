"""What the server can rebuild from the pairs within orders, under real masks.

    python benchmarks/orders.py FILE

FILE has the columns user, item, timestamp and order. Guests and users are planted in it, each of
whom orders six usual items twelve times, always with one other item. The attack takes cliques of
the opened pairs: of all, of the heaviest, and of those that the users' histories explain least. A
target is rebuilt if any guess has half its items, at 90% precision. By chance is the same for sets
of items that nobody ordered, and that are as popular.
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
SHARES = 1, 0.1, 0.01, 0.001  # of the opened pairs, that an attack looks at


def planted(usual: np.ndarray, others: np.ndarray, luck: np.random.Generator) -> pd.DataFrame:
    """The first half are guests."""
    rows = [
        (None if buyer < GUESTS else f"planted {buyer}", item, f"planted {buyer} {visit}")
        for buyer, items in enumerate(usual)
        for visit in range(VISITS)
        for item in (*items, luck.choice(others))
    ]
    return pd.DataFrame(rows, columns=["user", "item", "order"])


def guesses(rows: pd.DataFrame, floor: int) -> list[np.ndarray]:
    dataset, heard = load_dataset(rows), Listener()
    config = {"split": "none", "rounds": 0, "clients": 3, "min-shared-users": floor}
    overheard_run(parse(config), dataset, heard)
    items = heard.requests["pairs"].question.arrays["items"]
    sums, *histories = (
        graphs.symmetric(heard.opened[name], len(items))
        for name in ("0/together", "0/pairs", "1/pairs")
    )
    sums, expected, found = sums.tocoo(), sum(histories).toarray(), []
    surprise = sums.data / (expected[sums.coords] + np.median(expected[sums.coords]) / 2)
    masks = [
        values >= np.quantile(values, 1 - s) for values in (sums.data, surprise) for s in SHARES
    ]
    for mask in masks[1:]:
        edges = sparse.csr_array((sums.data * mask, sums.coords), sums.shape)
        graph = graphs.Graph(items, len(dataset.user_ids), items * 0, edges, None, floor, edges)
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
    usual = ids.to_numpy()[random_histories(users, 3 * GUESTS, USUAL, luck)]
    names = "planted guests", "planted users", "by chance"
    targets = dict(zip(names, map(list, np.split(usual, 3)), strict=True))
    real = rows.groupby("order").agg(user=("user", "first"), items=("item", "unique"))
    real = real[real["items"].map(len).between(USUAL, 128)]
    targets["users' orders"] = real["items"][real["user"].notna()].tolist()
    targets["guests' orders"] = real["items"][real["user"].isna()].tolist()
    theirs = planted(usual[: 2 * GUESTS], rows["item"].to_numpy(), luck)
    rows = pd.concat([rows, theirs.assign(timestamp=rows["timestamp"].max())])
    each_order_counts = mock.patch("client_app.batches.as_one_user", lambda entries, _: entries)
    for case, floor, change in (
        ("as it is", 3, nullcontext()),
        ("each guest's order counts", 3, each_order_counts),
        ("and no floor", 1, each_order_counts),
    ):
        with change:
            guessed = matrix(guesses(rows, floor), ids)
        print(f"{case}: {guessed.shape[0]:,} guesses")
        found = {n: half_rebuilt(guessed, matrix(t, ids)).mean() for n, t in targets.items()}
        print(pd.Series(found).round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
