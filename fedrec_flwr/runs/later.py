"""`fedrec evaluate`: a saved run's lists against the rows that came after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.config import parse
from fedrec_flwr.config.read_options import LATER_READING
from fedrec_flwr.data.description import describe_set_aside
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.reading.folders import holds_sites, site_folders
from fedrec_flwr.data.reading.loading import Input, resolve_source
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.data.text import listed
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation import metrics
from fedrec_flwr.evaluation.gain import paired_gain
from fedrec_flwr.evaluation.ranking import rule_out, top_k, user_blocks
from fedrec_flwr.evaluation.totals import rating_metrics, rating_totals
from fedrec_flwr.models.alone import Alone
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.baselines.lists import baseline_lists, baseline_scorers
from fedrec_flwr.models.registry import build_model, with_defaults
from fedrec_flwr.runs.later_rows import LaterRows
from fedrec_flwr.runs.list_maker import NEW_USER, ListMaker
from fedrec_flwr.runs.query import Query
from fedrec_flwr.system.parallel import in_parallel

_MODEL = ""  # among the baselines' names


@dataclass(frozen=True)
class _Measured:
    """Of one party's rows."""

    by_user: dict[str, np.ndarray]  # each ranking's users x `LIST_KEYS`
    is_new: np.ndarray  # of those users
    rating: np.ndarray
    set_aside: Counter[str]
    counts: Counter[str]


def evaluate(list_maker: ListMaker, later: Input, **reading: Any) -> dict[str, Any]:
    """The lists are those that `recommend` gives. The baselines count the same users' rows."""
    if unknown := [key for key in reading if key.replace("-", "_") not in LATER_READING]:
        raise FedrecError(f"evaluate takes options for reading rows, and not {listed(unknown)}.")
    parts = {name: _measure(own, rows, reading) for name, own, rows in _parties(list_maker, later)}
    found = list(parts.values())
    counts = sum((part.counts for part in found), Counter[str]())
    reasons = sum((part.set_aside for part in found), Counter[str]())
    set_aside = {"rows": counts["all"], "reasons": dict(reasons)}
    names = [name for name in found[0].by_user if all(name in part.by_user for part in found)]
    by_user = {name: np.concatenate([part.by_user[name] for part in found]) for name in names}
    ours, is_new = by_user.pop(_MODEL), np.concatenate([part.is_new for part in found])
    if not len(ours):
        dislikes = f"{counts['disliked']:,} rows are dislikes." if counts["disliked"] else ""
        causes = " ".join(filter(None, (describe_set_aside(set_aside), dislikes)))
        raise FedrecError(f"The later rows leave nothing for a list to find. {causes}")
    span = build_model(list_maker.config, list_maker.public).rating_span
    result: dict[str, Any] = {
        "metrics": _means(ours) | rating_metrics(np.sum([p.rating for p in found], 0), span),
        "baselines": {name: _means(theirs) for name, theirs in by_user.items()},
    }
    if len(ours) > 1:
        best = max(by_user, key=lambda name: result["baselines"][name][metrics.HEADLINE])
        gain = paired_gain(ours, by_user[best], metrics.LIST_KEYS)
        result["best-baseline"] = {"name": best} | gain
    if 0 < is_new.sum() < len(ours):
        result["metrics-known-users"] = _means(ours[~is_new])
        result["metrics-new-users"] = _means(ours[is_new])
    if list_maker.sites:
        own = {name: part.by_user[_MODEL] for name, part in parts.items()}
        result["per-client"] = {
            name: {"users": len(lines), "metrics": _means(lines)}
            for name, lines in own.items()
            if len(lines)
        }
    rows = {name: counts[name] for name in ("disliked", "new-items", "early", "undated")}
    return result | {"new-users": int(is_new.sum()), "rows": rows, "set-aside": set_aside}


def _parties(list_maker: ListMaker, later: Input) -> Iterator[tuple[str, ListMaker, Input]]:
    """Each site that has later rows, one at a time; or the data as a whole."""
    if not list_maker.sites:
        yield "", list_maker, later
        return
    path = None if isinstance(later, pd.DataFrame) else Path(resolve_source(str(later), Path()))
    if path is None or not holds_sites(path):
        raise FedrecError(
            "This run's users belong to sites. Give a folder with a subfolder of later rows for "
            f"each, or choose one with --site. There are {listed(list_maker.sites, 20)}."
        )
    for name, folder in site_folders(path).items():
        yield name, list_maker.of_site(name), folder


def _measure(list_maker: ListMaker, later: Input, reading: dict[str, Any]) -> _Measured:
    try:
        known = list_maker.known
    except FedrecError as error:  # here --data names the later rows
        raise FedrecError(str(error).replace("with --data", "with --history")) from None
    read, k = LaterRows.read(list_maker, later, reading), min(metrics.LONGEST, known.rows.items)
    history, relevant = read.rows.known, read.rows.hidden.liked
    tested, plain = np.flatnonzero(relevant.sizes), Query(k)
    is_new = read.numbers == NEW_USER
    queries = [Query(k, features=relevant.features[u]) if is_new[u] else plain for u in tested]
    baselines = _baselines(list_maker)
    lists = list_maker.lists(read.numbers[tested], queries) if queries else None

    def measure(lines: np.ndarray) -> list[np.ndarray]:
        assert lists is not None
        users, wanted = history.of_users(tested[lines]), relevant.of_users(tested[lines])
        ranked = [(lists.items[lines], lists.scores[lines])]
        ranked += [top_k(rule_out(b.scores(users, {}), users), k) for b in baselines.values()]
        return [metrics.of_lists(items, scores, wanted) for items, scores in ranked]

    blocks = list(in_parallel(measure, user_blocks(np.arange(len(tested)), relevant.items)))
    empty = np.zeros((0, len(metrics.LIST_KEYS)))
    by_user = {
        name: np.concatenate([empty, *(block[place] for block in blocks)])
        for place, name in enumerate([_MODEL, *baselines])
    }
    rating = _rating_totals(list_maker, read)
    return _Measured(by_user, is_new[tested], rating, read.set_aside, read.counts)


def _baselines(list_maker: ListMaker) -> dict[str, Scorer]:
    rows: Histories = list_maker.known.rows
    goal = "random" if rows.time is None else "calendar"
    config = parse({"model": "popularity", "clients": 1, "split": "none", "goal": goal})
    counted = Alone(build_model(with_defaults(config), list_maker.public), rows).census
    return baseline_scorers(baseline_lists(counted), rows.items, rows.repeats)


def _rating_totals(list_maker: ListMaker, later: LaterRows) -> np.ndarray:
    """Of known users and items, as `predict` gives them."""
    model, totals = build_model(list_maker.config, list_maker.public), np.zeros(3)
    users = np.flatnonzero(later.numbers != NEW_USER)
    if not (model.predicts_ratings and list_maker.summary["rated"] and len(users)):
        return totals
    history, hidden = later.rows.known, later.rows.hidden
    hidden = replace(hidden.keep(hidden.item < history.items), items=history.items)
    for places, client in list_maker.pieces(later.numbers[users]):
        predict = partial(
            list_maker.scorer_of(client).ratings, private=list_maker.known.private[client]
        )
        rows = HeldOut(history.of_users(users[places]), hidden.of_users(users[places]))
        totals += rating_totals(predict, rows, model.rating_span)
    return totals


def _means(by_user: np.ndarray) -> dict[str, float]:
    users = len(by_user)
    return metrics.means(by_user.sum(axis=0), users, metrics.LIST_KEYS) | {"users": users}
