"""The test of a finished model, beside what it is compared with."""

from __future__ import annotations

from functools import partial

import numpy as np

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.splits import HeldOut, cold_items
from fedrec_flwr.evaluation import totals as sums
from fedrec_flwr.evaluation.gain import LEAD_INTERVALS, interval_of
from fedrec_flwr.evaluation.metrics import USER_KEYS
from fedrec_flwr.evaluation.pool import listed_places, pool_totals, shared_pool
from fedrec_flwr.models.base import Model, Scorer
from fedrec_flwr.models.baselines.lists import baseline_scorers
from fedrec_flwr.models.private.personal import PersonalScorer
from fedrec_flwr.privacy.fixed_point import Expected
from fedrec_flwr.storage import Arrays, prefixed, unprefixed
from fedrec_flwr.summary import RANKING_KEYS, Summary

_BEFORE_FEDAVG = "metrics-before-fedavg"
_TESTED_SCORES = 1.25e9  # users x items, by default
_TESTED_USERS = 5_000, 30_000  # and within these limits


def sample_rate(config: RunConfig, items: int, users: int) -> float:
    """The share to test, of at most so many users with test rows."""
    most = config.test_users
    if most == "all" or (most is None and config.split == "test-file"):
        return 1.0
    return float(min(1, (most or np.clip(_TESTED_SCORES / items, *_TESTED_USERS)) / max(users, 1)))


def sample_entry(rate: float) -> Summary:
    """For the summary."""
    return {"test-sample": rate} if rate < 1 else {}


class FinalTest:
    """Each ranking has the name under which its metrics appear in the summary."""

    def __init__(
        self,
        model: Model,
        arrays: Arrays,
        lists: Arrays,
        stages: bool = True,
        earlier: Arrays | None = None,
    ) -> None:
        """With `stages`, the model before FedAvg is tested too. `earlier` is an earlier run's."""
        config, catalogue = model.config, model.public.catalogue
        self._model, self._items = model, len(catalogue)
        self._allowed = cold_items(config, catalogue) if config.split == "cold-items" else None
        self.scorer = model.scorer(arrays)
        self._rankings: dict[str, Scorer] = {"metrics": self.scorer}
        if config.budget:
            self._rankings = {
                "metrics": PersonalScorer(self.scorer, catalogue),
                "metrics-shared-only": self.scorer,
            }
        adds = model.fedavg_adds(arrays) if stages else None
        self._unchanged = adds is False
        self._has_stages = bool(adds and (lists or config.split != "none"))
        if earlier:
            self._rankings["metrics-earlier"] = model.scorer(earlier)
        self._rankings |= prefixed(
            "baselines", baseline_scorers(lists, self._items, config.repeats)
        )
        self._baselines = [name for name in self._rankings if name.startswith("baselines/")]
        self.pool: np.ndarray | None = None  # of a huge catalogue, the items that may be listed
        if self._allowed is None and not config.sampled_negatives:
            self.pool = shared_pool([s.leading_items for s in self._rankings.values()], self._items)

    @property
    def _names(self) -> list[str]:
        return [*self._rankings, _BEFORE_FEDAVG] if self._has_stages else list(self._rankings)

    def expects(self, users: int, test_rows: int) -> dict[str, Expected]:
        """What a client sends of `totals`."""
        expects = {"rating": Expected((3,), max(test_rows, 1))}
        places = self._items if self.pool is None else listed_places(self.pool)
        for name in self._names:
            expects |= prefixed(name, sums.ranking_layout(users, places))
        squares = Expected((len(LEAD_INTERVALS),), max(users, 1))
        return expects | {f"{name}/squares": squares for name in self._baselines}

    def totals(self, rows: HeldOut, private: Arrays, generator: np.random.Generator) -> Arrays:
        """One client's part. All rankings get the same sampled negatives."""
        model, seed = self._model, int(generator.integers(2**63))
        if len(rows.hidden.item):
            private = private | self.scorer.own_arrays(rows.known)
        totals = {"rating": np.zeros(3)}
        if model.predicts_ratings:
            predict = partial(self.scorer.ratings, private=private)
            totals["rating"] = sums.rating_totals(predict, rows, model.rating_span)
        for name, scorer in self._rankings.items():
            names = [_BEFORE_FEDAVG, name] if self._has_stages and name == "metrics" else [name]
            among = partial(_score_among, scorer, private, len(names) > 1)
            if self.pool is None:
                options = self._allowed, model.config.sampled_negatives, seed
                ranked = sums.ranking_totals(among(None), len(names), rows, *options)
            else:
                ranked = pool_totals(self.pool, among, len(names), rows)
            for own_name, own in zip(names, ranked, strict=True):
                totals |= prefixed(own_name, own)
        columns = [USER_KEYS.index(key) for key in LEAD_INTERVALS]
        for name in self._baselines:  # to tell a lead over it from noise
            lead = totals["metrics/by-user"] - totals[f"{name}/by-user"]
            totals[f"{name}/squares"] = (lead[:, columns] ** 2).sum(axis=0)
        return totals

    def results(self, totals: Arrays) -> Summary:
        """The summary's entries, from one client's totals or their sum."""
        rankable = self._items if self._allowed is None else max(int(self._allowed.sum()), 1)
        ranked = {n: sums.ranking_metrics(unprefixed(n, totals), rankable) for n in self._names}
        results: Summary = {}
        for ranking in RANKING_KEYS:
            if ranking in ranked:
                results[ranking] = ranked[ranking]
        if self._unchanged:
            results["metrics-before-fedavg"] = dict(
                ranked.get("metrics-shared-only", ranked["metrics"])
            )
        results["metrics"] |= sums.rating_metrics(totals["rating"], self._model.rating_span)
        if (users := results["metrics"].get("users", 0)) > 1:
            for column, (key, entry) in enumerate(LEAD_INTERVALS.items()):
                intervals = {}
                for name in self._baselines:
                    lead = results["metrics"][key] - ranked[name][key]
                    mean_square = totals[f"{name}/squares"][column] / users
                    intervals[name] = interval_of(lead, mean_square, int(users)).tolist()
                results[entry] = unprefixed("baselines", intervals)
        if self.pool is not None:
            results["test-items"] = "with-rows"
        results["baselines"] = unprefixed("baselines", ranked)
        return results


def _score_among(
    scorer: Scorer, private: Arrays, both_stages: bool, items: np.ndarray | None
) -> sums.ScoreSeveral:
    if both_stages:
        return partial(scorer.stages(items), private=private)
    score = scorer.scores if items is None else scorer.among(items)
    return lambda users: [score(users, private)]
