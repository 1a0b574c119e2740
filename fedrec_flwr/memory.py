"""A rough estimate of a run's peak memory, made before anything large is allocated."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from fedrec_flwr.config import RunConfig
from fedrec_flwr.data.partitioned import PartitionedData
from fedrec_flwr.data.public import Public
from fedrec_flwr.errors import FedrecError
from fedrec_flwr.models.registry import build_model
from fedrec_flwr.parallel import cores

_GIB = 2**30
_LIBRARIES = 0.5 * _GIB
_BYTES_A_ROW = 150


def check_memory(config: RunConfig, public: Public, partitioned: PartitionedData | None) -> str:
    """The estimate in words. A run that cannot fit is refused."""
    items, rows = len(public.catalogue), 0
    if partitioned:
        rows = len(partitioned.dataset.interactions)
        items = max(int((partitioned.rows.known.per_item() >= config.min_shared_users).sum()), 1)
    # The basis, the message and the sum, and two arrays for each client at work.
    copies = 8 + 2 * min(cores(), config.clients) if partitioned else 8 + config.clients
    if not config.masked and config.rounds:
        copies += 2 * config.clients  # the strategy gets every reply at once
    width = build_model(config, public).width(items)
    needed = _LIBRARIES + _BYTES_A_ROW * rows + 4 * items * width * copies
    if needed > (available := _memory()):
        raise FedrecError(
            f"This run needs about {needed / _GIB:.0f} GiB of memory, and the machine has "
            f"{available / _GIB:.0f}. Lower dimensions or clients, or raise min-item-users."
        )
    return f"Estimated memory: {needed / _GIB:.1f} GiB"


def _memory() -> float:
    limits = [float("inf")]
    with suppress(AttributeError, ValueError):  # Windows has no sysconf
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    with suppress(OSError, ValueError):  # a container's limit, unless it says "max"
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)
