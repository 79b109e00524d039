"""Time `dlong import` against bio2zarr's `plink2zarr`, as whole processes on the same two cores.

python -m benchmarks.import_speed COHORT    # a folder with geno.bed, geno.bim and geno.fam
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

CORES, LEAST_SPEEDUP, MOST_SIZE_RATIO = 2, 5.0, 1.5


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float


def measure(command: list[str | Path], store: Path) -> Cost:
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return Cost(wall, cpu, sum(p.stat().st_size for p in store.rglob("*") if p.is_file()) / 1e6)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cohort", type=Path)
    prefix = parser.parse_args().cohort / "geno"
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])
    programs = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as scratch:
        # The first import warms numba's cache, and the page cache for both programs.
        for store in (Path(scratch, "first"), Path(scratch, "second")):
            command = [programs / "dlong", "import", f"{prefix}.bed", "-o", store, "--quiet"]
            ours = measure(command, store)
        store = Path(scratch, "theirs")
        command = [sys.executable, "-m", "bio2zarr", "plink2zarr", "convert", prefix, store]
        theirs = measure([*command, "--no-progress", "--worker-processes", str(CORES)], store)
    speedup, size_ratio = theirs.wall / ours.wall, ours.megabytes / theirs.megabytes
    print("| Program | Wall (s) | CPU (s) | Store (MB) |\n|---|---|---|---|")
    for name, cost in (("dlong import", ours), ("plink2zarr", theirs)):
        print(f"| {name} | {cost.wall:.1f} | {cost.cpu:.1f} | {cost.megabytes:.1f} |")
    print(
        f"\n{speedup:.1f} times as fast (target: at least {LEAST_SPEEDUP:g}), with a store "
        f"{size_ratio:.2f} times as large (target: at most {MOST_SIZE_RATIO:g})."
    )
    return int(speedup < LEAST_SPEEDUP or size_ratio > MOST_SIZE_RATIO)


if __name__ == "__main__":
    sys.exit(main())
