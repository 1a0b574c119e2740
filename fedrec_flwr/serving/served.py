"""One state of the run, the rows and the items file. A request keeps the one that it began with."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from fedrec_flwr.data.export import Export, Exports
from fedrec_flwr.data.text import quoted
from fedrec_flwr.runs.list_maker import NEW_USER, ListMaker
from fedrec_flwr.runs.listing import Listing
from fedrec_flwr.runs.request import BadField
from fedrec_flwr.serving.prepared import PreparedLists
from fedrec_flwr.serving.search import Search


class Served:
    """`before` is the state that it follows, and `same_rows` says that their rows are the same."""

    def __init__(
        self,
        list_maker: ListMaker,
        further: Sequence[pd.DataFrame],
        has_rows: bool,
        cache_bytes: int,
        before: Served | None = None,
        same_rows: bool = False,
    ) -> None:
        share, earlier = (
            cache_bytes // max(len(list_maker.sites), 1),
            before.sites if before else {},
        )
        self.sites: dict[str, Served] = {
            name: Served(
                list_maker.of_site(name), further, True, share, earlier.get(name), same_rows
            )
            for name in list_maker.sites
        }
        withdrawn = before.listing.listed_ids.tolist() if before else []
        listing = Listing(list_maker, None, further, withdrawn)
        self.listing: Listing = listing
        self.list_maker = list_maker = listing.list_maker
        if before and same_rows:
            list_maker.take_over(before.list_maker)
        self._known = list_maker.known if has_rows and not self.sites else None
        own = len(self._known.ids) if self._known else 0
        self.users: int = own + sum(site.users for site in self.sites.values())
        self.ids, self.prepared = listing.ids, PreparedLists(listing, own, cache_bytes)
        titles = [""] * len(self.ids) if listing.titles is None else listing.titles
        self.titles = np.array([title or None for title in titles], object)

    def find(self, user: str | None) -> tuple[Served, int]:
        """Who serves a user, and their number there: `NEW_USER` for one whom the data lacks."""
        if user is not None and self.sites:
            site, own = self.list_maker.site_and_user(user)
            return self.sites[site].find(own)
        if user is None or self._known is None:
            return self, NEW_USER
        return self, self._known.number_of(user, NEW_USER)

    def at(self, site: str | None) -> Served:
        """One site's, for a request that names it."""
        if site is not None and site not in self.sites:
            raise BadField("site", f"there is no site {quoted(site)} here.")
        return self if site is None else self.sites[site]

    @cached_property
    def exports(self) -> Exports:
        """Of its rows, or of each site's."""
        if self._known is None:
            return {name: site.exports[""] for name, site in self.sites.items()}
        return {"": Export.of_histories(self._known.rows, self.list_maker.public.catalogue.ids)}

    @cached_property
    def search(self) -> Search:
        """It is indexed when it is first wanted."""
        return Search(self.listing)
