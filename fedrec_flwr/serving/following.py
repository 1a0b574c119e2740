"""The run that is being served. A successor is loaded and tried beside it, then swapped in."""

from __future__ import annotations

import gc
import logging
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fedrec_flwr.data.export import Exports, first_loss
from fedrec_flwr.data.reading.folders import find_sources
from fedrec_flwr.data.reading.loading import NAMES, read_new_items
from fedrec_flwr.data.reading.stamps import Stamp, data_stamp
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.runs.ages import data_end
from fedrec_flwr.runs.exports import read_exports
from fedrec_flwr.runs.folder import RunFolder
from fedrec_flwr.runs.list_maker import NEW_USER, ListMaker
from fedrec_flwr.runs.promotion import RunState, run_at, state_of
from fedrec_flwr.runs.query import Query
from fedrec_flwr.runs.users import IN_MEMORY
from fedrec_flwr.serving.served import Served
from fedrec_flwr.serving.watching import FoundRun, held_back_at, runs_to_try
from fedrec_flwr.system.plugins import describe_failure

_MOST_WAITS = 10  # looks at files that keep changing, before they are read anyway
log = logging.getLogger("fedrec.serve")


class _BadData(FedrecError):
    """Its message may quote a user's row."""


class _ShrunkData(FedrecError):
    """The rows can be read, but are too few or have other codes."""


@dataclass(frozen=True)
class _Loaded:
    """A run as it was stored, and where its users and new items are."""

    found: FoundRun
    stored: ListMaker
    state: RunState | None
    data: str | None  # None for a server's run, which has no users
    users_file: str | None
    items_file: str | None
    home_items: Path | None = None  # beside the run's own rows, if others are served

    @property
    def paths(self) -> list[Path]:
        names = self.data, self.users_file, self.items_file
        paths = [Path(name).expanduser() for name in names if name and name not in NAMES]
        return [*paths, self.home_items] if self.home_items else paths


class Follower:
    """`run` is a run folder, a link to one, or a folder of runs."""

    def __init__(
        self,
        run: Path,
        data: str | None = None,
        new_items: Path | None = None,
        cache_bytes: int = 0,
        site: str | None = None,
    ) -> None:
        self._run, self._data, self._new_items = run.expanduser().absolute(), data, new_items
        self._cache_bytes, self._site = cache_bytes, site
        self._loaded: _Loaded | None = None
        self._loaded_data: Stamp = ()
        self._loaded_rows: Stamp = ()
        self._watched: list[Path] = []
        self._handled: Stamp = ()
        self._accepted: Exports = {}  # the last rows that were whole
        self._shrunk: Exception | None = None  # if those that are served are not
        self.served: Served
        self.finished: float | None = None  # of the served run, in epoch seconds
        self.data_end: float | None = None  # of the rows that it was trained on
        self.held_back: RunState | None = None
        self.problem: str | None = None
        self.swaps = 0
        self.refresh()

    @property
    def rows_end(self) -> float | None:
        """When the rows that are served end, if they have dates."""
        return max((export.end for export in self._accepted.values()), default=0) or None

    def follow(self, stop: threading.Event, seconds: float) -> None:
        """Look so often, until `stop`. Files must have stood still since the last look."""
        last, waits = self._handled, 0
        while not stop.wait(self._work_ahead(seconds)):
            self.held_back = held_back_at(self._run)
            now = self._state(runs_to_try(self._run))
            waits = waits + 1 if now != self._handled else 0
            if waits and (now == last or waits > _MOST_WAITS):
                self.refresh()
                waits = 0
            last = now

    def refresh(self) -> None:
        """Serve the last promoted run that works, on the data as it is now."""
        self.held_back = held_back_at(self._run)
        runs, failures = runs_to_try(self._run), list[tuple[Path, Exception]]()
        # The data must be followed even if the served run's folder has gone.
        kept = [self._loaded.found] if self._loaded and self._loaded.found not in runs else []
        stamps: dict[Path, Stamp] = {}
        for found in runs + kept:
            try:
                if loaded := self._opened(found):
                    paths = loaded.paths + ([self._new_items] if self._new_items else [])
                    stamps |= {path: data_stamp([path]) for path in paths}
                    self._serve(loaded, tuple(stamps[path] for path in paths))
                    break
            except _ShrunkData as error:  # an older, smaller run must not make it pass
                failures.append((found.path, error))
                break
            except Exception as error:  # a plug-in's too: whatever it is, the old run goes on
                failures.append((found.path, error))
            if self._loaded and found == self._loaded.found:
                break
        if self._loaded is None:
            if failures:
                raise failures[0][1]
            (RunFolder(runs[0].path) if runs else run_at(self._run)).read_finished()
            raise FedrecError(f"{self._run} changed while it was read. Start again.")
        self._watched, self._handled = list(stamps), (tuple(runs), *stamps.values())
        failures += [(self._loaded.found.path, self._shrunk)] if self._shrunk else []
        self._report(_wording(*failures[0]) if failures else None)
        gc.collect()  # the last model's arrays must not wait for Python's own timing

    def _work_ahead(self, seconds: float) -> float:
        """Prepare lists for at most so long, and give the seconds that are left."""
        end = time.monotonic() + seconds
        for served in (self.served, *self.served.sites.values()):
            try:
                served.prepared.work_ahead(end - time.monotonic())
            except Exception:  # the files must still be followed
                log.exception("Lists cannot be prepared ahead of their requests.")
                served.prepared.stop_working_ahead()
        return max(end - time.monotonic(), 0)

    def _state(self, runs: list[FoundRun]) -> Stamp:
        return tuple(runs), *(data_stamp([path]) for path in self._watched)

    def _opened(self, found: FoundRun) -> _Loaded | None:
        if self._loaded and found == self._loaded.found:
            return self._loaded
        if RunFolder(found.path).read_summary()["status"] == "running":
            return None
        stored, state = ListMaker.open(found.path), state_of(RunFolder(found.path))
        if found not in runs_to_try(self._run):  # its files may be those of two runs
            return None
        summary, whole = stored.summary, stored.folder.with_source(stored.summary)
        if summary["held-by"] == "server" or whole is None:
            if self._data is None and summary["held-by"] != "server":
                raise FedrecError(f"{stored.folder.lacks_private()} Name the rows with --data.")
            return _Loaded(found, stored, state, self._data, None, None)
        if self._data is None and summary["data"] == IN_MEMORY:
            raise FedrecError("This run was trained on a DataFrame. Name the rows with --data.")
        config = whole["config"]
        files = config["users-file"], config["items-file"]
        home = Path(config["data"], self._site or "")
        items = find_sources(home).items if self._data and home.is_dir() else None
        data = self._data or config["data"]
        home_items = items if isinstance(items, Path) else None
        return _Loaded(found, stored, state, data, *files, home_items)

    def _serve(self, loaded: _Loaded, stamp: Stamp) -> None:
        if loaded is self._loaded and stamp == self._loaded_data:
            return
        try:
            list_maker = loaded.stored.on(loaded.data)
            list_maker = list_maker if self._site is None else list_maker.of_site(self._site)
            further = (
                [read_new_items(self._new_items, list_maker.config)] if self._new_items else []
            )
            before = self.served if self._loaded else None
            rows = _without_items(
                stamp, list_maker, [loaded.items_file, loaded.home_items, self._new_items]
            )
            same = loaded is self._loaded and rows == self._loaded_rows
            has_rows = loaded.data is not None
            served = Served(list_maker, further, has_rows, self._cache_bytes, before, same)
        except FedrecError as error:
            raise _BadData(error) from None
        shrunk = self._shrunk if same else self._check_rows(loaded, served.exports)
        for one in served.sites.values() or [served]:
            trial = np.array([NEW_USER, *range(min(one.users, 1))])
            one.list_maker.lists(trial, [one.prepared.query] * len(trial))
        served.list_maker.similar(np.zeros(1, int), [Query(1)])
        self.swaps += self._loaded is not None
        self.served, self._loaded, self._shrunk = served, loaded, shrunk
        if not same:
            self._accepted = self._trained_on(loaded) if shrunk else served.exports
        if state := loaded.state:
            self.finished, self.data_end = state.finished, data_end(state)
        self._loaded_data, self._loaded_rows, items = stamp, rows, len(served.ids)
        log.info("Serving %s: %s users, %s items", loaded.found.path, served.users, items)

    def _check_rows(self, loaded: _Loaded, exports: Exports) -> Exception | None:
        """Refuse rows that have lost much, unless a new run was trained on as few.

        At the start there are no old rows to keep, so the fault is only given back.
        """
        trained = self._trained_on(loaded)
        since_training = first_loss(exports, trained)
        if self._loaded is None:
            return _ShrunkData(since_training) if since_training and not self._data else None
        if loaded.data != self._loaded.data:
            return None
        vouched_for = loaded is not self._loaded and trained and not since_training
        if (loss := first_loss(exports, self._accepted)) and not vouched_for:
            raise _ShrunkData(loss)
        return None

    def _trained_on(self, loaded: _Loaded) -> Exports:
        try:
            exports = read_exports(loaded.stored.folder, loaded.stored.summary["run"])
        except FedrecError:  # the lists do not need it
            return {}
        return {"": exports[self._site]} if self._site and self._site in exports else exports

    def _report(self, problem: str | None) -> None:
        if problem and problem != self.problem:
            log.warning("%s Still serving %s.", problem, self.served.list_maker.folder.path)
        self.problem = problem


def _without_items(stamp: Any, list_maker: ListMaker, named: list[Path | str | None]) -> Stamp:
    """While this stays the same, a change of stock need not wait for the rows to be read."""
    folders = [*list_maker.sites.values(), list_maker.location.path]
    found = [find_sources(folder).items for folder in folders if folder]
    items = {*found, *(Path(name).expanduser() for name in named if name)}
    return tuple(file for of_path in stamp for file in of_path if file[0] not in items)


def _wording(run: Path, error: Exception) -> str:
    if isinstance(error, _BadData):
        return f"The data of {run.name} cannot be read; fedrec inspect shows why."
    if isinstance(error, _ShrunkData):
        return f"The data of {run.name} looks broken: {error}."
    cause = error if isinstance(error, FedrecError) else f"{describe_failure(error)}."
    return f"The run {run.name} cannot be served: {cause}"
