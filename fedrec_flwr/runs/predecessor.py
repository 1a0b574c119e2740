"""The promoted run that a new one would replace, scored on the new one's test users."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from fedrec_flwr.config import RunConfig, parse
from fedrec_flwr.data.attributes.encoding import feature_names
from fedrec_flwr.data.export import Exports
from fedrec_flwr.data.histories import Histories
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.splits import HeldOut
from fedrec_flwr.evaluation.metrics import HEADLINE, USER_KEYS
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.runs.exports import read_exports
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.private import FINAL_STATE
from fedrec_flwr.runs.promotion import RunState, promoted_among, runs_in
from fedrec_flwr.runs.results import FinalTest
from fedrec_flwr.runs.users import with_items
from fedrec_flwr.storage import Arrays, read_arrays
from fedrec_flwr.summary import decided_split


def earlier_runs(folder: RunFolder) -> list[RunState]:
    """Those beside a run. A resumed run may have written itself there already."""
    own = folder.path.resolve()
    return [run for run in runs_in(own.parent) if run.folder.path != own]


def ndcg_by_user(
    test: FinalTest, rows: HeldOut, private: Arrays, generator: np.random.Generator
) -> np.ndarray:
    """Of the users who have a row to find."""
    return test.totals(rows, private, generator)["metrics/by-user"][:, USER_KEYS.index(HEADLINE)]


@dataclass(frozen=True)
class Predecessor:
    """`config` and `public` are the new run's."""

    run: RunState
    config: RunConfig
    public: Public

    @classmethod
    def of(cls, folder: RunFolder, config: RunConfig, public: Public) -> Predecessor | None:
        """Beside a new run's folder."""
        run = promoted_among(earlier_runs(folder))
        return cls(run, config, public) if run else None

    @cached_property
    def exports(self) -> Exports:
        """Of the rows that it had."""
        return read_exports(self.run.folder, self.run.summary["run"])

    def ndcg_by_user(
        self, rows: HeldOut, client: str, generator: np.random.Generator
    ) -> np.ndarray:
        """`client` names the folder of the private state that it kept for these users."""
        file = self.run.folder.private.client(client) / FINAL_STATE
        private = read_arrays(file)[0] if file.exists() else {}
        translated = HeldOut(self._translated(rows.known), self._translated(rows.hidden))
        return ndcg_by_user(self._test, translated, private, generator)

    @cached_property
    def _extended(self) -> Public:
        """Its own catalogue, and then the items that are new."""
        return with_items(
            self.run.folder.read_public(), pd.DataFrame({"item": self.public.catalogue.ids})
        )

    @cached_property
    def _test(self) -> FinalTest:
        summary = self.run.summary
        decided = decided_split(summary)
        config = parse(
            summary["config"], decided, {"sampled-negatives": self.config.sampled_negatives}
        )
        model = build_model(config, self._extended)
        return FinalTest(model, self.run.folder.read_model(), {}, stages=False)

    @cached_property
    def _places(self) -> np.ndarray:
        """Of the new run's items in `_extended`."""
        return self._extended.catalogue.rows_of(self.public.catalogue.ids).astype(np.int32)

    def _translated(self, users: Histories) -> Histories:
        """Into its own numbers for items and attributes. It may list only what the new run may."""
        items, site = len(self._extended.catalogue), users.site
        sold = np.zeros((1 if users.sold is None else len(users.sold), items), bool)
        sold[:, self._places] = True if users.sold is None else users.sold
        new, old = (feature_names(p.schema.user_attributes) for p in (self.public, self._extended))
        # The last column, of zeros, stands for a value that the new schema lacks.
        columns = pd.Index(new, object).get_indexer(old)
        return replace(
            users,
            item=self._places[users.item],
            items=items,
            features=np.pad(users.features, ((0, 0), (0, 1)))[:, columns],
            sold=sold,
            site=np.zeros(len(users), int) if site is None else site,
            events=self._translated(users.events) if users.events else users.events,
        )
