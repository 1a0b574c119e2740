"""Lists from one model, one catalogue and one state of the users' rows, none of which changes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.assortment import OWN_ITEM, Assortment
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.pooling import SEPARATOR
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.reading.codes import OwnItems
from fedrec_flwr.data.reading.loading import Input
from fedrec_flwr.data.text import listed, quoted
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.ranking import rule_out, user_blocks
from fedrec_flwr.models.base import Scorer
from fedrec_flwr.models.private.personal import PersonalScorer
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.fresh_sales import TREND, FreshSales, untouched_since_training
from fedrec_flwr.runs.lists import Lists, best_allowed, lists_of_users, repeat_bonus
from fedrec_flwr.runs.location import Location
from fedrec_flwr.runs.newcomers import newcomers, with_baskets
from fedrec_flwr.runs.own_sales import OwnSales
from fedrec_flwr.runs.promotion import run_at
from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.reasons import rescored_effects, strongest
from fedrec_flwr.runs.request import BadField, Repeats
from fedrec_flwr.runs.similar import Similarity
from fedrec_flwr.runs.users import KnownUsers, read_known_users, with_items
from fedrec_flwr.storage import Arrays, unprefixed
from fedrec_flwr.summary import Summary, decided_split
from fedrec_flwr.system.parallel import in_parallel

NEW_USER = -1  # in place of a known user's number
_CLIENTS_AT_HAND = 256
_OF_THE_ROWS = ("known", "shared", "_fresh", "_own_sales", "_joint_arrays", "_similarity")


@dataclass(frozen=True, eq=False)
class ListMaker:
    """The users' rows are read when first needed, from `data` or where the run found them."""

    folder: RunFolder
    summary: Summary
    config: RunConfig
    arrays: Arrays
    trained: Public
    public: Public  # with the items that were added since
    data: Input | Dataset | None = None
    users: pd.DataFrame | None = None
    site: str | None = None  # of `partition=sites`, if one was chosen
    own_items: OwnItems | None = None  # of the one site whose rows those are

    @classmethod
    def open(cls, run: Path) -> ListMaker:
        """Of a completed run."""
        folder = run_at(run)
        summary = folder.read_finished()
        config = parse(summary["config"], decided_split(summary))
        arrays, public = folder.read_model(), folder.read_public()
        return cls(folder, summary, config, arrays, public, public)

    def on(self, data: Input | Dataset | None, users: pd.DataFrame | None = None) -> ListMaker:
        """Another, for these rows. A site's folder brings its codes, and what it sells."""
        list_maker = replace(self, data=data, users=users)
        if (own := list_maker.location.own_items(self.public.catalogue)) is None:
            return list_maker
        list_maker = replace(list_maker, own_items=own)
        if own.on_sale is None:
            return list_maker
        return list_maker.with_items(own.on_sale.reset_index(names="item"))

    def of_site(self, name: str) -> ListMaker:
        """Another, for one of `sites`; or, if the rows are one site's, as those of this one."""
        sites = self.sites or replace(self.location, data=None, site=None).sites
        if name not in sites:
            some = f"There are {listed(sites, 20)}." if sites else "The data is one whole."
            raise FedrecError(f"No site is called {quoted(name)}. {some}")
        return replace(self, site=name).on(self.sites.get(name, self.data), self.users)

    def site_and_user(self, user: str) -> tuple[str, str]:
        """Of an id such as `north/17`."""
        site, separator, own = user.partition(SEPARATOR)
        if not separator or site not in self.sites:
            raise BadField(
                "user",
                f"{quoted(user)} names no site. Write SITE{SEPARATOR}ID, or choose one site with "
                f"--site. There are {listed(self.sites, 20)}.",
            )
        return site, own

    def with_items(self, items: pd.DataFrame) -> ListMaker:
        """Another, whose catalogue ends with the unknown ones of these."""
        if self.own_items:
            items = items[self.shown.catalogue.rows_of(items["item"]) < 0]
            items = items.assign(item=OWN_ITEM + items["item"])
        return replace(self, public=with_items(self.public, items)) if len(items) else self

    def take_over(self, before: ListMaker) -> None:
        """What another has read and built, if the caller knows that both have the same rows."""
        if before.arrays is self.arrays and (
            before.public is self.public or before.public == self.public
        ):
            built = vars(before).copy()  # requests may be adding to it
            vars(self).update({name: built[name] for name in _OF_THE_ROWS if name in built})

    @cached_property
    def name(self) -> str:
        """Of the run's folder."""
        return self.folder.path.resolve().name

    @property
    def repeats(self) -> Repeats:
        """For a request that does not say."""
        return Repeats.MIX if self.config.repeats else Repeats.NEVER

    @cached_property
    def location(self) -> Location:
        """Of the users' rows."""
        return Location.of(self.folder, self.summary, self.config, self.data, self.users, self.site)

    @property
    def sites(self) -> dict[str, Path]:
        """Their folders by name, if the rows are several sites'. It then knows no users itself."""
        return self.location.sites

    @cached_property
    def shown(self) -> Public:
        """`public` in the terms of requests and replies: at a site, its own codes and titles."""
        if self.own_items is None:
            return self.public
        return replace(self.public, catalogue=self.own_items.in_(self.public.catalogue))

    @cached_property
    def shared(self) -> Scorer:
        """The shared model, without anything that a client fitted on its own."""
        return self._scorer({})

    def _scorer(self, own: Arrays) -> Scorer:
        arrays = self._fresh.added_to(self.arrays) if self._fresh else self.arrays
        return build_model(self.config, self.public).scorer(arrays | own)

    @cached_property
    def scorer_of(self) -> Callable[[int], Scorer]:
        """A client's model: the shared one, unless the strategy left it weights of its own."""

        @lru_cache(_CLIENTS_AT_HAND)
        def of_client(client: int) -> Scorer:
            if not (own := unprefixed("weights", self.known.private[client])):
                return self.shared
            return self._scorer(own)

        return of_client

    @cached_property
    def known(self) -> KnownUsers:
        """Their places are their numbers."""
        known = read_known_users(
            self.folder, self.location, self.public, self.own_items, self.trained
        )
        return replace(known, rows=replace(known.rows, sold=None, site=None))  # as stock changes

    def lists(self, users: np.ndarray, queries: Sequence[Query]) -> Lists:
        """For each user's number, or `NEW_USER`, and query. All queries share their `kind`."""
        shared_only = queries[0].shared_only
        lists, kinds = Lists.empty(len(users), queries[0]), defaultdict[Any, list[int]](list)
        for line, (user, query) in enumerate(zip(users.tolist(), queries, strict=True)):
            kinds[user == NEW_USER, query.describes_user, len(query.liked) > 0].append(line)
        pieces = []  # lines, their client (0 for none), and whether a query describes their users
        for (is_new, described, _), own in kinds.items():
            lines = np.array(own)
            if is_new:
                pieces += [(at, 0, True) for at in user_blocks(lines, len(self.public.catalogue))]
                continue
            if described:
                together = shared_only or not self.summary.get("client-models")
            else:
                together = not shared_only and self._joint_arrays is not None
            pieces += [(lines[at], c, described) for at, c in self.pieces(users[lines], together)]
        shared = self.shared

        def rank(piece: tuple[np.ndarray, int, bool]) -> None:
            lines, client, described = piece
            asked = [queries[line] for line in lines.tolist()]
            model = self.scorer_of(client) if client and not shared_only else shared
            if len(asked[0].liked):
                model = model.for_baskets(np.array([len(query.liked) for query in asked]))
            if described:  # a site's own pairs would show what one of its customers has
                part = self._rank(model, model, self._described(users[lines], asked), {}, asked)
            else:
                own, private = self.of_client(client, users[lines], shared_only)
                rows = self.known.rows.of_users(users[lines])
                part = self._rank(own, model, rows, private, asked)
            lists.fill(lines, part)

        list(in_parallel(rank, pieces))
        return lists

    def similar(self, items: np.ndarray, queries: Sequence[Query]) -> Lists:
        """For each item and query. All queries share their `kind`."""
        lists = Lists.empty(len(items), queries[0])
        for lines in user_blocks(np.arange(len(items)), len(self.public.catalogue)):
            scores = self._only_sold(self._similarity(items[lines]))
            if variants := queries[0].variants:
                variants.rule_out_others(scores, np.arange(len(lines)), items[lines])
            lists.fill(lines, best_allowed(scores, [queries[line] for line in lines]))
        return lists

    def pieces(self, users: np.ndarray, together: bool = False) -> Iterator[tuple[np.ndarray, int]]:
        """Places in `users`, in blocks that each belong to one client unless `together`."""
        client = self.known.client[users] * (not together)
        order = np.argsort(client, kind="stable")
        for group in np.split(order, np.flatnonzero(np.diff(client[order])) + 1):
            for block in user_blocks(group, len(self.public.catalogue)):
                yield block, int(client[block[0]])

    def of_client(self, client: int, users: np.ndarray, shared_only: bool) -> tuple[Scorer, Arrays]:
        if shared_only:
            return self.shared, self.known.private[client]
        if self._joint_arrays is not None:
            return self.shared, self._joint_arrays | {"site/asking": self.known.client[users]}
        private = self._own_arrays(client) if client else {}
        if (scorer := self.scorer_of(client)) is not self.shared:
            return PersonalScorer(scorer, self.public.catalogue), private
        return (self._personal if private else self.shared), private

    def _described(self, users: np.ndarray, queries: Sequence[Query]) -> Histories:
        liked = [query.liked for query in queries]
        if users[0] == NEW_USER:
            rows = newcomers(self.public, liked)
        else:
            rows = with_baskets(self.known.rows.of_users(users), liked, self.known.latest_time)
        for features, query in zip(rows.features, queries, strict=True):
            if query.features is not None:
                features[:] = query.features
        return rows

    def _rank(
        self,
        scorer: Scorer,
        model: Scorer,
        rows: Histories,
        private: Arrays,
        queries: Sequence[Query],
    ) -> Lists:
        """`model` gives the reasons where `scorer`, which may add a client's own, has none."""
        reasons, repeats = queries[0].reasons, queries[0].repeats or self.repeats
        if rows.repeats != (repeats != Repeats.NEVER):
            rows = replace(rows, repeats=not rows.repeats)
        if isinstance(catalogue := self.shown.catalogue, Assortment):
            rows = replace(rows, sold=catalogue.sold[None], site=np.zeros(len(rows), int))
        scores, explain = (
            scorer.explained(rows, private) if reasons else (scorer.scores(rows, private), None)
        )
        scores, liked, bonus = np.require(scores, np.float32, ["C", "W"]), rows.liked, None
        for sales in self._own_sales:
            sales.apply(scores)
        if rows.repeats and not self.config.repeats:
            bonus = repeat_bonus(liked, None if liked.time is None else self.known.latest_time)
            scores[liked.user, liked.item] += bonus
        lists = lists_of_users(rule_out(scores, rows), rows, queries, repeats)
        if not reasons:
            return lists
        effects = (explain or partial(rescored_effects, model, rows))(lists.items)
        if bonus is not None:
            effects += (lists.items.T[:, liked.user] == liked.item) * bonus
        return lists._replace(because=strongest(effects, liked, reasons))

    def _only_sold(self, scores: np.ndarray) -> np.ndarray:
        if isinstance(catalogue := self.shown.catalogue, Assortment):
            np.copyto(scores, -np.inf, where=~catalogue.sold)
        return scores

    @property
    def _may_have_sold(self) -> bool:
        """Whether rows may have come since training. If not, a new user's list needs none."""
        location = self.location
        if not location.as_site:
            return location.data is not None and not isinstance(location.data, Dataset)
        has_rows = location.path is not None or isinstance(location.data, pd.DataFrame)
        return has_rows and not self.sites and not untouched_since_training(self.folder, location)

    @cached_property
    def _fresh(self) -> FreshSales | None:
        if TREND not in self.arrays or not self._may_have_sold or self.known.as_trained:
            return None
        return FreshSales.of(self.known.rows, self.arrays, self.config.min_shared_users)

    @cached_property
    def _own_sales(self) -> list[OwnSales]:
        ids, floor, found = self.public.catalogue.ids, self.config.min_shared_users, []
        own = self.own_items is not None and ids[-1].startswith(OWN_ITEM)
        added = np.arange(len(ids)) >= len(self.trained.catalogue)
        if own or (added.any() and self._may_have_sold):
            added |= np.array([item.startswith(OWN_ITEM) for item in ids])
            found.append(OwnSales.of(self.known.rows, added, floor))
        if self._fresh and (learned := self.shared.leading_items) is not None:
            found.append(self._fresh.of_unlearned(self.known.rows, self.arrays, learned, floor))
        return [sales for sales in found if len(sales.items)]

    @cached_property
    def _similarity(self) -> Similarity:
        return Similarity(self.shared, self.public)

    @cached_property
    def _personal(self) -> Scorer:
        return PersonalScorer(self.shared, self.public.catalogue)

    @cached_property
    def _joint_arrays(self) -> Arrays | None:
        known = self.known
        return None if any(known.private) else self.shared.joint_arrays(known.rows, known.client)

    @cached_property
    def _own_arrays(self) -> Callable[[int], Arrays]:
        """A client's private state, with what it derives from its users' rows."""
        known, scorer = self.known, self.shared

        @lru_cache(_CLIENTS_AT_HAND)
        def of_client(client: int) -> Arrays:
            users = known.rows.of_users(np.flatnonzero(known.client == client))
            return known.private[client] | scorer.own_arrays(users)

        return of_client
