"""The cores and memory that this process may use."""

import ctypes
import os
import platform
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import dask.system
import psutil

# The rest is for the null model, libraries and results. Dask's workers start to spill at 60%.
TASK_SHARE_OF_MEMORY = 0.5
# What Slurm, PBS, SGE and LSF granted. Not every site enforces it.
GRANTED_CORES = ("SLURM_CPUS_PER_TASK", "NCPUS", "NSLOTS", "LSB_DJOB_NUMPROC")


def usable_cores() -> int:
    """Count cores within our affinity, our cgroup's quota and our job's grant."""
    return min([dask.system.cpu_count(), *_environment_numbers(*GRANTED_CORES)])


def usable_memory() -> int:
    """Return bytes within the machine, our cgroups, ``ulimit -v`` and our job's grant."""
    limits = [psutil.virtual_memory().total, *cgroup_memory_limits(Path("/"))]
    limits += [megabytes << 20 for megabytes in _environment_numbers("SLURM_MEM_PER_NODE")]
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(address_space)
    return min(limits)


def _environment_numbers(*names: str) -> list[int]:
    words = (os.environ.get(name, "") for name in names)
    return [int(word) for word in words if word.isdecimal() and int(word) > 0]


def cgroup_memory_limits(root: Path) -> Iterator[int]:
    """Yield the limits of our cgroup and its ancestors: Slurm sets its own on an ancestor."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        # Version 1 of cgroups names its controllers, and version 2 does not.
        name = "memory.limit_in_bytes" if controllers else "memory.max"
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            with suppress(OSError, ValueError):
                yield int((root / "sys/fs/cgroup" / controllers / folder / name).read_text())


@cache
def reuse_freed_memory() -> None:
    """Give glibc's allocator the highest thresholds that it would reach by itself.

    Below them, each gene's arrays are mapped afresh. Dask's nanny fixes them so low that a scan
    slows by half.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # M_TRIM_THRESHOLD and M_MMAP_THRESHOLD
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 64 << 20)
