"""Do a run's reasons hold, and do its similar items share an attribute value with their item?

python benchmarks/similar.py RUN [ITEM...]   # the items' nearest ones are printed too
"""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np

from fedrec_flwr import load
from fedrec_flwr.runs.list_maker import ListMaker
from fedrec_flwr.runs.query import Query


def first_reason_wins(list_maker: ListMaker, users: int = 300, k: int = 10) -> tuple[float, float]:
    """How often it lowers the score more than another liked row; how many items have a reason."""
    generator, rows = np.random.default_rng(0), list_maker.known.rows
    chosen = generator.permutation(np.flatnonzero(rows.liked.sizes > 1))[:users]
    lists = list_maker.lists(chosen, [Query(k, 1)] * len(chosen))
    wins = []
    for user, items, because in zip(chosen, lists.items, lists.because[:, :, 0], strict=True):
        items, because = items[because >= 0], because[because >= 0]
        if len(items):
            liked = rows.of_users(np.array([user])).liked.item
            others = [generator.choice(liked[liked != reason]) for reason in because]
            copies = rows.of_users(np.full(2 * len(items), user))
            fewer = copies.keep(copies.item != np.append(because, others)[copies.user])
            scores = list_maker.shared.scores(fewer, {})[np.arange(len(fewer)), np.tile(items, 2)]
            wins += list(np.less(*np.split(scores, 2)))
    return float(np.mean(wins)), len(wins) / lists.items.size


def sharing_a_genre(list_maker: ListMaker, k: int = 10) -> float:
    """Among the first k of every item that someone has had."""
    catalogue, items = list_maker.public.catalogue, np.unique(list_maker.known.rows.item)
    names = [a.name for a in catalogue.attributes for _ in a.labels]
    genres = catalogue.features[:, [name.startswith("genre") for name in names]] > 0
    similar = list_maker.similar(items, [Query(k)] * len(items)).items
    return float((genres[similar] & genres[items, None]).any(axis=2).mean())


def main() -> None:
    run, *items = sys.argv[1:]
    list_maker = ListMaker.open(Path(run))
    wins, explained = first_reason_wins(list_maker)
    print(f"the first reason beats a random row: {wins:.1%}; items with one: {explained:.1%}")
    if any(a.name.startswith("genre") for a in list_maker.public.catalogue.attributes):
        print(f"similar items that share a genre: {sharing_a_genre(list_maker):.1%}")
    if items:
        print(load(run).similar(items, 5).to_string(index=False))


if __name__ == "__main__":
    main()
