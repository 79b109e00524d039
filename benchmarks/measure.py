"""Time whole processes, and print figures beside their targets."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

DLONG = Path(sys.executable).with_name("dlong")
# A child's peak memory starts at its parent's, so a small process does the launching.
_LAUNCHER = """
import os, subprocess, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL).pid, 0)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9)
sys.exit(bool(status))
"""


class Usage(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.wall:.2f} s ({self.cpu:.1f} s of CPU, {self.gigabytes:.2f} GB)"


class Figure(NamedTuple):
    work: str
    measured: object
    target: str = ""
    is_met: bool = True


def measure(*command: object, repeats: int = 1) -> Usage:
    """Return the usage of the fastest of `repeats` runs."""
    words = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    runs = (subprocess.check_output(words) for _ in range(repeats))
    return min(Usage(*map(float, printed.split())) for printed in runs)


def ratio(work: str, usage: Usage, base: Usage, most: float) -> Figure:
    times = usage.wall / base.wall
    measured = f"{times:.2f} times ({usage.wall:.1f} s against {base.wall:.1f} s)"
    return Figure(work, measured, f"{most} times", times <= most)


def run_cases(
    description: str,
    cases: Mapping[str, Callable[[argparse.Namespace], Iterable[Figure]]],
    **further_paths: str,
) -> None:
    """Run the cases named on the command line, or all; exit with 1 if a target is missed."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="where cohorts are made, once, and kept")
    parser.add_argument("cases", nargs="*", help=f"any of {', '.join(cases)}")
    for name, text in further_paths.items():
        parser.add_argument(f"--{name}", type=Path, help=text)
    arguments, missed = parser.parse_args(), False
    print("| Work | Measured | Target |\n|---|---|---|")
    for name in arguments.cases or cases:
        for work, measured, target, is_met in cases[name](arguments):
            print(f"| {work} | {measured} | {target}{'' if is_met else ' (MISSED)'} |", flush=True)
            missed |= not is_met
    sys.exit(int(missed))
