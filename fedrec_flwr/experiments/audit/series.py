"""What a series of runs gives away: after an erasure, and of the users who were active between."""

from __future__ import annotations

import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.calendar import DAY
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.partitioned import deal_users, decided, histories_of
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.experiments.audit import differences
from fedrec_flwr.experiments.audit.reconstruction import HOLDER, MEMBER, SERVER
from fedrec_flwr.experiments.audit.recording import CLIENTS, MEMBER_CLIENTS
from fedrec_flwr.experiments.audit.views import SeriesListener, Tables, View, changes, mean_of
from fedrec_flwr.models.registry import build_model, with_defaults, without_unused
from fedrec_flwr.privacy.log.batch import is_logged
from fedrec_flwr.simulation.launch import launch
from fedrec_flwr.system.progress import Progress

COLUMNS = ("min-shared-users", "case", "observer", "attack", "targets", "found", "by-chance")
_UPDATES = 10
_ROUNDING = 1 / 16  # the largest relative error of a value in a saved model
Row = dict[str, Any]


def series(
    config: RunConfig,
    dataset: Dataset,
    progress: Progress,
    floors: Sequence[int] = (),
    erasures: int = 4,
    repeats: Sequence[int] = (1,),
    only: str = "",
) -> pd.DataFrame:
    """Each observer's best attack in each case. By default with the run's own floor, and none.

    `erasures` users are erased, one at a time, with each number of `repeats` runs on both sides.
    `only` is a pattern for the names of the cases.
    """
    config = config.changed(split="none", split_date=None, epsilon=None, pseudo_ratio=0)
    config = config.changed(secure_sum=True, clients=CLIENTS, partition="random", min_clients=None)
    if not build_model(with_defaults(config), dataset.public).continues:
        raise FedrecError("--table series needs a model that continues: gcn, dnn or popularity.")
    rows = []
    for floor in floors or dict.fromkeys((config.min_shared_users, 1)):
        with tempfile.TemporaryDirectory(prefix="fedrec-audit-") as folder:
            cases = _Cases(config.changed(min_shared_users=floor), dataset, Path(folder))
            for case, findings in cases.each(erasures, repeats):
                if not re.search(only, case):
                    continue
                progress.say(f"Attacking a series with min-shared-users={floor}: {case}")
                rows += [{"min-shared-users": floor, "case": case} | row for row in findings]
    return pd.DataFrame(rows, columns=COLUMNS)


@dataclass
class _Shop:
    """Runs in one folder, each continuing the last, as the manual has it."""

    config: RunConfig
    dataset: Dataset
    folder: Path
    view: View = field(default_factory=View)
    runs: int = 0

    def train(self, rows: np.ndarray, **settings: Any) -> View:
        """On the rows that a mask selects."""
        config, self.runs = self.config.changed(**settings), self.runs + 1
        continues = self.runs > 1 and is_logged(config)
        earlier = self.folder / str(self.runs - 1) if continues else "none"
        config = config.changed(out=self.folder / str(self.runs), continue_from=earlier)
        data = replace(self.dataset, interactions=self.dataset.interactions.take(rows))
        self.heard = SeriesListener(len(data.public.catalogue))
        run, _ = launch(
            without_unused(config), tables={"interactions": data}, client_app=self.heard
        )
        self.view = self.view.after(self.heard, run.read_model(), continues)
        return self.view

    def copy(self) -> _Shop:
        """It goes on from here, in another folder."""
        shutil.rmtree(folder := self.folder.with_name("copy"), ignore_errors=True)
        return replace(self, folder=shutil.copytree(self.folder, folder))


class _Cases:
    def __init__(self, config: RunConfig, dataset: Dataset, folder: Path) -> None:
        rounds = int(config.model == "dnn")  # one case alone needs FedAvg
        self._config = config.changed(rounds=rounds, train_alone=False, resume=None)
        self._dataset, self._folder, self._rows = dataset, folder, dataset.interactions
        self._full = decided(with_defaults(self._config), dataset)
        self._foreign = deal_users(dataset, self._full) >= MEMBER_CLIENTS
        self._time = self._rows.time if self._rows.dated else None
        # A few stray dates must not set the end.
        last = 0.0 if self._time is None else float(np.quantile(self._time, 0.999))
        self._end = (last // DAY + 1) * DAY

    def _shop(self) -> _Shop:
        shutil.rmtree(folder := self._folder / "shop", ignore_errors=True)
        return _Shop(self._config, self._dataset, folder)

    def _until(self, days_before_the_end: int) -> np.ndarray:
        if self._time is None:
            return np.ones(len(self._rows), bool)
        return self._time < self._end - days_before_the_end * DAY

    def _histories(self, rows: np.ndarray) -> sparse.csr_array:
        some = replace(self._dataset, interactions=self._rows.take(rows))
        return histories_of(some, self._full).liked.matrix()

    def each(self, erasures: int, repeats: Sequence[int]) -> Iterator[tuple[str, Iterator[Row]]]:
        """Each case's name, and its findings."""
        generator = np.random.default_rng(self._config.seed)
        known = (self._histories(self._until(7)).sum(axis=1) >= 3) & self._foreign
        users = [[user] for user in generator.permutation(np.flatnonzero(known))[:erasures]]
        leaving = deal_users(self._dataset, self._full) == CLIENTS - 1
        for runs in repeats:
            times = f", {runs} runs on each side" if runs > 1 else ""
            yield f"a user is erased{times}", self._erasure(users, runs, 7)
            if self._time is not None:
                yield f"erased amid a week's rows{times}", self._erasure(users, runs, 0)
            if self._config.model != "popularity":
                yield f"erased, and trained again{times}", self._erasure(users, runs, 7, True)
            yield f"a member leaves{times}", self._erasure([np.flatnonzero(leaving)], runs, 7)
        if self._time is not None:
            yield f"{_UPDATES} daily updates", self._updates(1)
            yield f"{_UPDATES} weekly updates", self._updates(7)
            yield "a first run's later batches", self._first_run()

    def _erasure(
        self, erased: Sequence[Any], runs: int, until: int, trains: bool = False
    ) -> Iterator[Row]:
        """`until` is when the later rows end. With `trains`, each run goes through FedAvg anew."""

        def views(shop: _Shop, rows: np.ndarray) -> dict[str, Tables]:
            # A run with another patience cannot keep the earlier one's weights.
            changed = [{"rounds": 1, "patience": shop.runs + n + 1} for n in range(runs)]
            seen = [shop.train(rows, **(settings if trains else {})) for settings in changed]
            sums = mean_of([view.sums for view in seen])
            updates = mean_of([{} if v.update is None else {"FedAvg": v.update} for v in seen])
            model = mean_of([view.model for view in seen])
            return {SERVER: sums | updates, HOLDER: model}

        shop, earlier = self._shop(), self._until(7)
        if trains:
            shop.train(earlier)
        before, histories = views(shop, earlier), self._histories(earlier)
        popularity, found, by_chance = histories.sum(axis=0), defaultdict(list), []
        for users in erased:
            after = views(shop.copy(), self._until(until) & ~np.isin(self._rows.user, users))
            history = np.unique(histories[users].indices)
            by_chance.append(differences.recall(popularity, popularity, history))
            for observer, tables in _observed(before, after).items():
                for name, change in tables.items():
                    scale = before[SERVER if observer == SERVER else HOLDER].get(name, change)
                    for form, scores in enumerate(differences.fallen(change, scale)):
                        recall = differences.recall(scores, popularity, history)
                        found[observer, name, form].append(recall)
        means = {attack[:2]: 0.0 for attack in found}
        for attack, recalls in found.items():
            means[attack[:2]] = max(means[attack[:2]], float(np.mean(recalls)))
        chance = float(np.mean(by_chance))
        yield from _best({attack: (mean, len(erased), chance) for attack, mean in means.items()})

    def _updates(self, days: int) -> Iterator[Row]:
        shop, found = self._shop(), _Rebuilt()
        view = shop.train(earlier := self._until(_UPDATES * days))
        for left in reversed(range(_UPDATES)):
            before, view = view, shop.train(rows := self._until(left * days))
            histories, active = self._histories(rows), self._users_of(rows & ~earlier)
            seen, earlier = [{SERVER: one.sums, HOLDER: one.model} for one in (before, view)], rows
            for observer, tables in _observed(*seen).items():
                hidden = self._foreign if observer == MEMBER else np.ones_like(active)
                found.attack(observer, tables, histories[hidden], active[hidden])
                if observer == SERVER and not left:  # it is slow
                    found.factorise(shop, tables, histories, active)
        yield from found.best()

    def _first_run(self) -> Iterator[Row]:
        shop, found, time = self._shop(), _Rebuilt(), np.asarray(self._time)
        shop.train(self._until(0), split="calendar")
        ends = shop.heard.ends
        for number, tables in shop.heard.batches().items():
            if (start := ends.get(number - 1)) and (end := ends[number]):
                active = self._users_of((start <= time) & (time < end))
                tables.pop("member", None)
                found.attack(SERVER, tables, histories := self._histories(time < end), active)
                found.factorise(shop, tables, histories, active)
        yield from found.best()

    def _users_of(self, rows: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(len(self._foreign)), self._rows.user[rows])


class _Rebuilt:
    """How many active users have half their history rebuilt; and how many others, by chance."""

    def __init__(self) -> None:
        self._counts = defaultdict[tuple[str, str], np.ndarray](lambda: np.zeros(4))

    def attack(
        self, observer: str, tables: Tables, histories: sparse.csr_array, active: np.ndarray
    ) -> None:
        for name, change in tables.items():
            self._count((observer, name), differences.row_guesses(change), histories, active)

    def factorise(
        self, shop: _Shop, tables: Tables, histories: sparse.csr_array, active: np.ndarray
    ) -> None:
        if active.any() and "pairs" in tables and "pairs" in shop.heard.requests:
            shortest = shop.heard.requests["pairs"].question.params["shortest"]
            users, floor = int(active.sum()), shop.config.min_shared_users
            guesses, items = differences.factorised(tables["pairs"], users, floor, shortest)
            self._count((SERVER, "factorisation"), guesses[:, items], histories[:, items], active)

    def _count(
        self,
        attack: tuple[str, str],
        guesses: sparse.csr_array,
        histories: sparse.csr_array,
        active: np.ndarray,
    ) -> None:
        rebuilt = differences.half_rebuilt(guesses, histories)
        others = ~active & (histories.sum(axis=1) > 0)
        groups = rebuilt & active, active, rebuilt & others, others
        self._counts[attack] += [group.sum() for group in groups]

    def best(self) -> Iterator[Row]:
        return _best(
            {
                attack: (hits / max(users, 1), int(users), lucky / max(others, 1))
                for attack, (hits, users, lucky, others) in self._counts.items()
            }
        )


def _observed(before: dict[str, Tables], after: dict[str, Tables]) -> dict[str, Tables]:
    """Each observer's differences. A member takes its own part from the pairs that models show.

    It is granted the server's values for them, of which it has only a rounded sum.
    """
    of_sums, of_model = (changes(before[who], after[who]) for who in (SERVER, HOLDER))
    of_member, own = dict(of_model), of_sums.pop("member", None)
    if own is not None and "pairs" in of_model:
        shown = after[HOLDER]["pairs"]
        rest = (of_sums["pairs"] - own).multiply(shown > 0)
        of_member["pairs"] = sparse.csr_array(rest.multiply(abs(rest) > _ROUNDING * shown))
    return {SERVER: of_sums, MEMBER: of_member, HOLDER: of_model}


def _best(found: dict[tuple[str, str], tuple[float, int, float]]) -> Iterator[Row]:
    for observer in dict.fromkeys(observer for observer, _ in found):
        attack = max((name for name in found if name[0] == observer), key=lambda n: found[n][0])
        share, targets, by_chance = found[attack]
        row = {"observer": observer, "attack": attack[1], "targets": targets}
        yield row | {"found": share, "by-chance": by_chance}
