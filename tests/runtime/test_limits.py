"""A container's limits, in the files by which Linux states them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fedrec_flwr.system import limits

V1 = {"cpu.cfs_quota_us": 150000, "cpu.cfs_period_us": 100000, "memory.limit_in_bytes": 2**29}
V2 = {"cpu.max": "150000 100000", "memory.max": 2**29}
FREE_V1 = V1 | {"cpu.cfs_quota_us": -1, "memory.limit_in_bytes": 2**63 - 4096}
FREE_V2 = {"cpu.max": "max 100000", "memory.max": "max"}
OF_V1, OF_V2 = "cgroup cgroup rw,cpu,cpuacct,memory", "cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("member", "root", "kind", "groups", "expected"),
    [
        ("0::/", "/", OF_V2, {".": V2}, (2, 2**29)),
        ("0::/", "/", OF_V2, {".": FREE_V2}, (None, None)),
        ("0::/pod/app", "/", OF_V2, {"pod": V2, "pod/app": FREE_V2}, (2, 2**29)),
        ("0::/a", "/", OF_V2, {"a": {"cpu.max": "20000 100000"}, "b": V2}, (1, None)),
        ("3:cpu,cpuacct,memory:/docker/1", "/docker/1", OF_V1, {".": V1}, (2, 2**29)),
        ("3:cpu,cpuacct,memory:/a", "/", OF_V1, {".": FREE_V1, "a": V1}, (2, 2**29)),
        ("3:cpu,cpuacct,memory:/", "/", OF_V1, {".": FREE_V1}, (None, 2**63 - 4096)),
        ("nonsense", "/", OF_V2, {".": V2}, (None, None)),
    ],
)
def test_the_strictest_group_binds(tmp_path, member, root, kind, groups, expected):
    for group, files in groups.items():
        (folder := tmp_path / "c groups" / group).mkdir(parents=True, exist_ok=True)
        for name, value in files.items():
            (folder / name).write_text(f"{value}\n")
    Path("cgroup").write_text(f"{member}\n")
    Path("mountinfo").write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda rw\n"
        f"2 1 0:3 {root} {tmp_path}/c\\040groups ro,nosuid shared:9 - {kind}\n"
    )
    assert (limits.cpu_limit(tmp_path), limits.memory_limit(tmp_path)) == expected


@pytest.mark.parametrize("first", ["", "import numpy, pyarrow"])
def test_libraries_and_workers_keep_to_the_limit(first):
    script = f"""
from fedrec_flwr.system import limits
{first}
limits.cpu_limit = lambda: 1
limits.limit_threads()
import numpy, pyarrow, threadpoolctl
from fedrec_flwr.system.parallel import cores
print(cores(), pyarrow.cpu_count(), *(p["num_threads"] for p in threadpoolctl.threadpool_info()))
"""
    free = {name: value for name, value in os.environ.items() if not name.endswith("_THREADS")}
    printed = subprocess.check_output([sys.executable, "-c", script], env=free, text=True)
    assert set(printed.split()) == {"1"}
