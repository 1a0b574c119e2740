"""The processor time and memory that a container, or any other control group, allows."""

from __future__ import annotations

import math
import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_OWN = Path("/proc/self")


@cache
def cpu_limit(process: Path = _OWN) -> int | None:
    """In cores, rounded up."""
    limits = []
    for group in _groups("cpu", process):
        words = _words(group, "cpu.max") or _words(group, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(words) == 2 and all(word.isdigit() for word in words):  # not "max", nor -1
            limits.append(math.ceil(int(words[0]) / int(words[1])))
    return min(limits, default=None)


def memory_limit(process: Path = _OWN) -> int | None:
    """In bytes."""
    names = "memory.max", "memory.limit_in_bytes"
    words = (word for group in _groups("memory", process) for word in _words(group, *names))
    return min((int(word) for word in words if word.isdigit()), default=None)


def usable_cores() -> int:
    """Those that the process may run on, as far as it has the time for them."""
    count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(count, cpu_limit() or count)


def limit_threads() -> None:
    """BLAS, torch and Arrow would start a thread for each of the host's cores, and be throttled."""
    if cpu_limit() is None or "OMP_NUM_THREADS" in os.environ:
        return
    os.environ["OMP_NUM_THREADS"] = str(cores := usable_cores())  # each reads it on import
    if "numpy" in sys.modules:
        from threadpoolctl import threadpool_limits

        threadpool_limits(cores)
    for library, setter in (("torch", "set_num_threads"), ("pyarrow", "set_cpu_count")):
        if library in sys.modules:
            getattr(sys.modules[library], setter)(cores)


def _groups(controller: str, process: Path) -> Iterator[Path]:
    """The process's group and those above it, in cgroup v1 or v2. The strictest one binds."""
    with suppress(OSError, ValueError):
        lines = os.fsdecode((process / "cgroup").read_bytes()).splitlines()
        member_of = {
            name: Path(path)
            for _, names, path in (line.split(":", 2) for line in lines)
            for name in names.split(",")  # v2 has one line, without a name
        }
        for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
            words = [re.sub(r"\\(\d{3})", lambda m: chr(int(m[1], 8)), w) for w in line.split(" ")]
            (root, mount), (kind, _, options) = words[3:5], words[-3:]
            if kind == "cgroup2" or (kind == "cgroup" and controller in options.split(",")):
                own = member_of.get("" if kind == "cgroup2" else controller, Path(root))
                inside = own.relative_to(root) if own.is_relative_to(root) else Path()
                yield from (mount / path for path in (inside, *inside.parents))


def _words(group: Path, *files: str) -> list[str]:
    words = []
    for name in files:
        with suppress(OSError):
            words += (group / name).read_text().split()
    return words
