"""An estimate of a run's peak memory, made before anything large is allocated.

The factors are measured; `benchmarks/scale.py` sets the estimate beside the peak.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import psutil

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.partitioned import PartitionedData
from fedrec_flwr.data.public import Public
from fedrec_flwr.data.sites import find_sites
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.evaluation.ranking import block_size
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.models.two_stage.gcn import Gcn
from fedrec_flwr.system.limits import memory_limit
from fedrec_flwr.system.parallel import cores

_GIB = 2**30
_LIBRARIES = 0.35 * _GIB  # in each process
_A_USER, _A_LISTED_ITEM, _A_ROW, _A_TIMED_ROW = 150, 250, 90, 140  # bytes
_A_ROW_AT_SITES = 70  # less, since only a few sites are at work at once
_A_PAIR, _A_BYTE_OF_PAIRS = 40, 9
_A_SCORE, _A_GRAPH_SCORE = 8, 28  # of a block of users
_LINE_BYTES, _ROWS_A_USER = 22, 30  # guesses, for files that this process does not read
_MARGIN = 1.25  # a run is refused only if it surely does not fit


@dataclass(frozen=True)
class _Size:
    rows: float
    users: float
    pairs: float  # of rows within a history
    used_items: int
    common_items: int  # that reach the floor
    processes: int = 1


def check_memory(config: RunConfig, public: Public, partitioned: PartitionedData | None) -> str:
    """The estimate in words. A run that cannot fit is refused."""
    size = _size_of(config, len(public.catalogue), partitioned)
    catalogue = len(public.catalogue) * _A_LISTED_ITEM + public.catalogue.features.nbytes
    a_row = _A_ROW_AT_SITES
    if partitioned:
        a_row = _A_TIMED_ROW if partitioned.config.use_time else _A_ROW
    needed = size.processes * (_LIBRARIES + catalogue) + size.users * _A_USER
    needed += size.rows * a_row + _at_work(config, public, size)
    if needed > _MARGIN * (available := _memory()):
        raise FedrecError(
            f"This run needs about {needed / _GIB:.1f} GiB of memory, and the machine or container "
            f"has {available / _GIB:.1f}. Lower dimensions or clients."
        )
    return f"Estimated memory: {needed / _GIB:.1f} GiB"


def _size_of(config: RunConfig, items: int, partitioned: PartitionedData | None) -> _Size:
    if partitioned:
        known, rows = partitioned.rows.known, len(partitioned.dataset.interactions)
        counts, sizes = known.per_item(), known.sizes.astype(float)
        common = max(int((counts >= config.min_shared_users).sum()), 1)
        return _Size(rows, len(known), sizes @ sizes / 2, int(np.count_nonzero(counts)), common)
    if config.partition != "sites":  # a deployment's server
        return _Size(0, 0, np.inf, 0, items)
    files = (file for folder in find_sites(config).values() for file in folder.rglob("*"))
    lines = sum(file.stat().st_size for file in files if file.is_file()) / _LINE_BYTES
    workers = min(cores(), config.clients)
    return _Size(lines, lines / _ROWS_A_USER, lines * _ROWS_A_USER, items, items, 2 + workers)


def _at_work(config: RunConfig, public: Public, size: _Size) -> float:
    """The most that any step holds, beside the data."""
    model, items = build_model(config, public), size.common_items
    workers = min(cores(), config.clients) if size.rows else 0
    scores, pairs = _A_SCORE * size.used_items, 0.0
    if isinstance(model, Gcn) and config.propagation_rounds and not config.budget:
        items = min(items, model.options.graph_items)
        scores += _A_GRAPH_SCORE * items
        pairs = _A_PAIR * min(size.pairs, items**2 / 2)
        pairs = size.processes * min(pairs, _A_BYTE_OF_PAIRS * 1e6 * model.options.pairs_mb)
        if not config.secure_sum:  # the server holds each client's own
            pairs = min(pairs * (1 + config.clients / 5), _A_PAIR * size.pairs)
    # The model, the message and the sum, and two arrays for each client at work.
    copies = 6 + (2 * workers or config.clients)
    if not config.masked and config.rounds:
        copies += 2 * config.clients  # the strategy gets every reply at once
    scores *= workers * block_size(max(size.used_items, 1))
    return max(pairs, scores + 4.0 * items * model.width(items) * copies)


def _memory() -> float:
    total = psutil.virtual_memory().total
    return float(min(total, memory_limit() or total))
