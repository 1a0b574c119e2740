"""A node that lives through a long run hands freed memory back."""

import platform
import subprocess
import sys

import pytest

# Small blocks come from the heap, and one in fifty stays alive, so its top cannot shrink.
FRAGMENTS = """
import psutil
from fedrec_flwr.system.allocator import release_freed_memory
blocks = [b"x" * 100_000 for _ in range(2001)]
blocks = blocks[::50]
before = psutil.Process().memory_info().rss
release_freed_memory()
print(before - psutil.Process().memory_info().rss)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc keeps the gaps")
def test_the_gaps_between_live_blocks_are_handed_back():
    done = subprocess.run([sys.executable, "-c", FRAGMENTS], capture_output=True, check=True)
    assert int(done.stdout) > 150e6
