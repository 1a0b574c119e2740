"""Where a run is, where its users' rows are, and whether those are one site's or several's."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.dataset import Dataset
from fedrec_flwr.data.public import Catalogue
from fedrec_flwr.data.reading.codes import OwnItems
from fedrec_flwr.data.reading.folders import Sources, find_sources, holds_sites, site_folders
from fedrec_flwr.data.reading.loading import NAMES, Input
from fedrec_flwr.data.reading.site_file import FolderOptions
from fedrec_flwr.data.report import Findings, Report
from fedrec_flwr.data.sites import site_options
from fedrec_flwr.runs.findings import read_findings
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.private import PrivateFolder
from fedrec_flwr.summary import Summary


@dataclass(frozen=True)
class Location:
    """`data` and `users` stand in for what the run recorded."""

    summary: Summary
    config: RunConfig  # with the paths that the run recorded
    private: PrivateFolder | None  # if it is there
    data: Input | Dataset | None
    users: pd.DataFrame | None
    site: str | None  # of `partition=sites`, if one was chosen

    @classmethod
    def of(
        cls,
        folder: RunFolder,
        summary: Summary,
        config: RunConfig,
        data: Input | Dataset | None,
        users: pd.DataFrame | None,
        site: str | None,
    ) -> Location:
        """Under `partition=sites` the folders are read again, each when it is needed."""
        whole = folder.with_source(summary)
        paths = whole["config"] if whole else {"users-file": None, "items-file": None}
        keys = {"data", "users-file", "items-file", "test-file"} & paths.keys()
        config = config.changed(**{key: paths[key] for key in keys})
        if not whole or summary["held-by"] == "server":  # a site runs no query but its own
            config = config.changed(query=None)
        if simulates_sites(summary):
            config = site_options(config)
            if isinstance(data, Dataset) and data.sites:  # it pools them
                data = None
        return cls(whole or summary, config, folder.private if whole else None, data, users, site)

    @property
    def has_private(self) -> bool:
        """Whether the run's private folder is there."""
        return self.private is not None

    @property
    def as_site(self) -> bool:
        """Whether the rows are a site's, whose folder says what it sells and under which codes."""
        return self.summary["held-by"] != "simulation" or simulates_sites(self.summary)

    @property
    def path(self) -> Path | None:
        """Of the rows, if they lie in files that are there."""
        recorded = self.has_private and self.summary["held-by"] != "server" and self.as_site
        data = self.config.data if self.data is None and recorded else self.data
        if not isinstance(data, str | os.PathLike) or data in NAMES:
            return None
        return path if (path := Path(data).expanduser()).exists() else None

    @cached_property
    def sites(self) -> dict[str, Path]:
        """The subfolders by name, if the rows are those of several sites."""
        if not self.as_site or self.path is None:
            return {}
        as_trained = simulates_sites(self.summary) and self.path.absolute() == Path(
            self.config.data
        )
        if not as_trained and not holds_sites(self.path):
            return {}
        folders = site_folders(self.path)
        return {name: path for name, path in folders.items() if find_sources(path).interactions}

    @cached_property
    def site_name(self) -> str | None:
        """Of the simulated site whose rows these are: the chosen one, or their folder's."""
        if not simulates_sites(self.summary) or self.sites:
            return None
        return self.site or (self.path.absolute().name if self.path else None)

    @property
    def home(self) -> Path | None:
        """Where the site's rows were in training."""
        if not self.has_private or not (self.site_name or self.summary["held-by"] == "site"):
            return None
        return home if (home := Path(self.config.data, self.site_name or "")).exists() else None

    @cached_property
    def found(self) -> Findings:
        """What training found about these rows' form."""
        if self.private is None:
            return Findings()
        return read_findings(self.private, self.site_name)

    def own_items(self, catalogue: Catalogue) -> OwnItems | None:
        """What one site's folder says of its items. Rows that lie elsewhere use those at home."""
        if self.sites or not self.as_site:
            return None
        folders = [find_sources(path) for path in (self.path, self.home) if path]
        files = [(one.items, one.options) for one in folders]
        if self.summary["held-by"] == "site" and self.config.items_file:
            files.insert(0, (Path(self.config.items_file), FolderOptions()))
        items, options = next(
            (file for file in files if file[0] is not None), (None, FolderOptions())
        )
        codes = next((one.codes for one in folders if one.codes is not None), None)
        sources = Sources([], items=items, codes=codes)
        return OwnItems.read(sources, options.under(self.config), catalogue, Report())


def simulates_sites(summary: Summary) -> bool:
    """Whether the run's clients were the subfolders of its data."""
    return summary["held-by"] == "simulation" and summary["config"]["partition"] == "sites"
