"""Measure how a scan scales over workers, and project it to clusters that we have not run.

    python -m benchmarks.scaling COHORT

COHORT is a folder from `benchmarks.cohort`. Its store and null model are made in a temporary
folder. Prints Markdown tables, and exits with 1 if a target is missed.
"""

import argparse
import heapq
import logging
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
import numpy as np
import pandas as pd
from distributed import Client, get_task_stream

import dlong
from benchmarks.cohort import COVARIATES
from dlong.core.variant_sets import VariantSets
from dlong.execution import open_executor
from dlong.execution.cluster.parcels import Parcel, run_task
from dlong.genotypes.batches import plan_batches, set_seconds
from dlong.genotypes.catalog import Genotypes
from dlong.options.cluster import ClusterOptions
from dlong.scanner.tasks import scan_batch

LEAST_SPEED_UP, MOST_PLAN_SECONDS, MOST_GRAPH_MB = 1.8, 5, 10
GENES, PEOPLE, VARIANTS_A_GENE = 20_000, 500_000, 1_000
TASK_MEMORY = 2 << 30
EMPTY_TASKS = 2_000
PROJECTED_WORKERS = (10, 30, 100, 300, 1_000)


@dataclass
class Measurement:
    scan_seconds: float
    task_seconds: np.ndarray
    seconds_an_empty_task: float


def measure(workers: int, scan: dict, repeats: int) -> Measurement:
    """Time whole calls of `dlong.scan` on warm workers, each pinned to a core of its own."""
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(
        n_workers=workers, threads_per_worker=1, silence_logs=logging.ERROR, **private
    ) as client:
        for address, core in zip(client.nthreads(), os.sched_getaffinity(0), strict=False):
            client.run(pin, core, workers=[address])
        dlong.scan(**scan | {"regions": scan["regions"].drop_duplicates(["chrom", "start"])})
        runs = []
        for _ in range(repeats):
            with get_task_stream(client) as stream:
                started = time.perf_counter()
                dlong.scan(**scan)
                seconds = time.perf_counter() - started
            runs.append((seconds, batch_seconds(stream)))
        with open_executor(ClusterOptions(quiet=True)) as executor:
            started = time.perf_counter()
            executor.map(max, 0, range(EMPTY_TASKS), description="")
            overhead = (time.perf_counter() - started) / EMPTY_TASKS
    seconds, tasks = sorted(runs, key=lambda run: run[0])[repeats // 2]
    return Measurement(seconds, tasks, overhead)


def pin(core: int) -> None:
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), {core})


def batch_seconds(stream: get_task_stream) -> np.ndarray:
    """Return the durations of the largest map, which is the one over batches."""
    spans = pd.DataFrame(
        (task["key"].rpartition("-")[0], span["stop"] - span["start"])
        for task in stream.data
        for span in task["startstops"]
        if span["action"] == "compute"
    )
    return spans[1][spans[0] == spans[0].mode()[0]].to_numpy()


def biobank() -> tuple[VariantSets, Genotypes]:
    """Describe the exomes of a biobank. A plan reads no call, so there are none."""
    rng = np.random.default_rng(1)
    sizes = np.ceil(rng.lognormal(np.log(VARIANTS_A_GENE) - 0.32, 0.8, GENES)).astype(int)
    offsets = np.concatenate([[0], np.cumsum(sizes)])
    names = np.array([f"GENE{number}" for number in range(GENES)], object)
    chrom = np.array([str(1 + number * 22 // GENES) for number in range(GENES)], object)
    variant = np.arange(offsets[-1])
    sets = VariantSets(
        names, names, chrom, offsets[:-1], offsets[1:], offsets, variant, sizes[:, None]
    )
    entries = np.minimum(rng.zipf(1.6, len(variant)), PEOPLE // 2) + PEOPLE // 1_000
    samples, variants = (pd.DataFrame(index=range(n)) for n in (PEOPLE, len(variant)))
    return sets, Genotypes(samples, variants, None, {}, entries=entries)


def plan_figures(sets: VariantSets, genotypes: Genotypes) -> tuple[float, float]:
    """Return the seconds to plan and pack the graph for the most workers, and its megabytes."""
    started = time.perf_counter()
    batches = plan_batches(sets, genotypes, PROJECTED_WORKERS[-1], TASK_MEMORY)
    function = Parcel(scan_batch)
    graph = {
        f"dlong-task-{'0' * 32}-{number}": (run_task, Parcel(batch), function, "shared")
        for number, batch in enumerate(batches)
    }
    size = len(cloudpickle.dumps(graph))
    return time.perf_counter() - started, size / 1e6


def print_projection(sets: VariantSets, genotypes: Genotypes, work: float, overhead: float) -> None:
    """Deal the real plan's batches out in order, to whichever worker is free first.

    They share `work` seconds. All of the overhead is added, as if no worker ran meanwhile.
    """
    costs = set_seconds(sets, genotypes)
    costs *= work / costs.sum()
    print("\n| One-core workers | Tasks | Projected seconds | Efficiency |\n|---:|---:|---:|---:|")
    for workers in PROJECTED_WORKERS:
        batches, free_at = plan_batches(sets, genotypes, workers, TASK_MEMORY), [0.0] * workers
        for batch in batches:
            heapq.heapreplace(free_at, free_at[0] + costs[batch.positions].sum())
        seconds = max(free_at) + overhead * len(batches)
        efficiency = work / workers / seconds
        print(f"| {workers:,} | {len(batches):,} | {seconds:,.0f} | {efficiency:.0%} |")
    print(f"\nThe largest gene, of {sets.sizes.max():,} variants, takes {costs.max():.0f} s alone.")


def prepare(cohort: Path, scratch: Path, copies: int) -> tuple[dict, float]:
    """Return the scan's arguments, and its variants times its people."""
    store = scratch / "geno.vcz"
    dlong.import_genotypes(cohort / "geno.bed", out=store, quiet=True)
    null = dlong.fit(cohort / "pheno.tsv", trait="y", covar=COVARIATES, quiet=True)
    genes = pd.read_csv(cohort / "regions.tsv", sep="\t")
    regions = pd.concat(genes.assign(gene=genes["gene"] + f"_{copy}") for copy in range(copies))
    variants, people = (
        len((cohort / f"geno.{e}").read_bytes().splitlines()) for e in ("bim", "fam")
    )
    scan = {"geno": store, "null": null, "regions": regions, "quiet": True}
    return scan, copies * variants * people


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cohort", type=Path)
    parser.add_argument("--copies", type=int, default=8, help="times that each gene is tested")
    parser.add_argument("--repeats", type=int, default=3, help="runs, of which the median counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        scan, calls = prepare(options.cohort, Path(scratch), options.copies)
        one, two = (measure(workers, scan, options.repeats) for workers in (1, 2))
    sets, genotypes = biobank()
    plan_seconds, graph_mb = plan_figures(sets, genotypes)
    speed_up, tasks = one.scan_seconds / two.scan_seconds, one.task_seconds
    plan = f"{GENES:,} genes, {len(sets.variant):,} variants, {PEOPLE:,} people"
    rows = [
        (f"Scan of {len(scan['regions']):,} genes, one worker", f"{one.scan_seconds:.1f} s", ""),
        ("The same, two workers", f"{two.scan_seconds:.1f} s", ""),
        ("Speed-up", f"{speed_up:.2f}", f"at least {LEAST_SPEED_UP}"),
        (f"Time in its {len(tasks)} tasks, one worker", f"{tasks.sum():.1f} s", ""),
        ("Median and longest task", f"{np.median(tasks):.2f} s, {tasks.max():.2f} s", ""),
        ("Overhead of a task", f"{1e3 * two.seconds_an_empty_task:.1f} ms", ""),
        (f"Plan for {plan}", f"{plan_seconds:.1f} s", f"under {MOST_PLAN_SECONDS} s"),
        ("Its graph, besides the null model", f"{graph_mb:.1f} MB", f"under {MOST_GRAPH_MB} MB"),
    ]
    print("| Measured | Value | Target |\n|---|---:|---|")
    print("\n".join(f"| {' | '.join(row)} |" for row in rows))
    work = tasks.sum() * len(sets.variant) * PEOPLE / calls
    print(
        f"\nProjection for that plan, not a measurement: {work / 3600:.1f} core-hours, if task "
        "time grows with people times variants. It leaves out the fit, the queue, sending the null "
        "model, the storage's bandwidth and writing the results."
    )
    print_projection(sets, genotypes, work, two.seconds_an_empty_task)
    is_met = speed_up >= LEAST_SPEED_UP and plan_seconds < MOST_PLAN_SECONDS
    return 0 if is_met and graph_mb < MOST_GRAPH_MB else 1


if __name__ == "__main__":
    sys.exit(main())
