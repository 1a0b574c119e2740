"""When glibc keeps freed memory, and when it hands it back. Elsewhere this changes nothing."""

from __future__ import annotations

import ctypes
import sys
from functools import cache


@cache
def keep_freed_memory() -> None:
    """Let each piece of work reuse the last one's pages: fresh ones cost a quarter of its time.

    glibc keeps up to twice the largest block that was ever freed, if that was under 32 MiB.
    """
    bytes(31 * 2**20)


def release_freed_memory() -> None:
    """Hand back the gaps between live arrays, which otherwise grow to gigabytes over a run."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
