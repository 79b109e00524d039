"""What a summary costs the default cohort's scan, its size, and the meta-analysis of five.

python -m benchmarks.meta_speed FOLDER [CASE ...]

The five are made from one real summary. Its genes are repeated, scores and p-values are drawn anew
under the null, and variants of up to three alleles are private to each cohort, as most are.
"""

import shutil
import time
from dataclasses import replace
from unittest.mock import patch

import numpy as np

import dlong
from benchmarks.measure import DLONG, Figure, measure, run_cases
from benchmarks.study import Study
from dlong.api import gene_tests
from dlong.files.storage import Location
from dlong.outputs.summary_store import PartWriter, finish_summary, read_summary
from dlong.scanner.summary_pieces import Pieces

EXOME, N_COHORTS, PRIVATE_MAC, GENE_SPACING = 20_000, 5, 3, 1000
MOST_SHARE = {"genes": 0.05, "variants": 0.25}


def timed_scan(study, summary):
    """Return the CPU seconds of a scan on one thread, and those of its summary among them."""
    spent = []

    def timed(function):
        def call(*arguments):
            start = time.process_time()
            result = function(*arguments)
            spent.append(time.process_time() - start)
            return result

        return call

    inputs = study.store, dlong.load_null(study.null()), study.regions[1]
    with (
        patch.multiple(Pieces, add=timed(Pieces.add), packed=timed(Pieces.packed)),
        patch.object(gene_tests, "write_summary", timed(gene_tests.write_summary)),
    ):
        options = {"summary": summary, "workers": 1, "quiet": True}
        dlong.scan(*inputs, out=study.folder / f"summary_{summary}", chrom=22, **options)
        spent.clear()
        timed(lambda: dlong.scan(*inputs, out=study.folder / f"summary_{summary}", **options))()
    return spent[-1], sum(spent[:-1])


def summary_of(study, summary):
    if not (study.folder / f"summary_{summary}").exists():
        timed_scan(study, summary)
    return read_summary(Location.of(study.folder / f"summary_{summary}"))[0]


def five_cohorts(study, summary, copies):
    part, stores = summary_of(study, summary), []
    n_genes, texts = len(part.read("start")), ("gene", "gene_id", "chrom", "id", "allele_pairs")
    real = {name: part.text(name) if name in texts else part.read(name) for name in part.arrays}
    pairs = real.pop("allele_pairs", None)
    for cohort in range(N_COHORTS):
        stores.append(store := study.folder / f"{summary}_{cohort}.zarr")
        shutil.rmtree(store, ignore_errors=True)
        writer, rng = PartWriter(store, 0), np.random.default_rng(cohort)
        for copy in range(copies):
            own, rows = dict(real), part.rows(n_genes)
            rows["z"] = rng.normal(size=rows.shape)
            rows["mlog10p_kernel"] = -np.log10(rng.random(rows.shape))
            own |= {name: real[name] + f"_{copy}" for name in ("gene", "gene_id")}
            # As in a real summary, the genes are stored in the order of the genome.
            own["chrom"] = np.full(n_genes, str(22 - (copies - 1 - copy) * 22 // copies), object)
            own["start"] = own["end"] = 1 + GENE_SPACING * (copy * n_genes + np.arange(n_genes))
            own["rows"] = rows.ravel().view(float)
            if pairs is not None:
                own["set"] = real["set"] + copy * n_genes
                own["alleles"] = np.where(real["mac"] <= PRIVATE_MAC, len(pairs), real["alleles"])
                own["0/score"] = rng.normal(0, np.sqrt(real["0/variance"]))
            writer.append(own)
        if pairs is not None:
            writer.append({"allele_pairs": np.append(pairs, "G " + "T" * (cohort + 1))})
        finish_summary(store, [writer.close(replace(part.about, fingerprint=str(cohort)))])
    return stores


def cost(arguments):
    study = Study.sized(arguments.folder)
    for summary, most in MOST_SHARE.items():
        whole, own = timed_scan(study, summary)
        measured = f"{own / (whole - own):.1%} ({own:.2f} s of CPU, on {whole - own:.2f} s)"
        yield Figure(f"Cost of `{summary}`", measured, f"{most:.0%}", own <= most * (whole - own))
        part, store = summary_of(study, summary), study.folder / f"summary_{summary}/summary.zarr"
        size = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
        for_exome = size * EXOME / len(part.read("start")) / 1e6
        if summary == "genes":
            yield Figure(
                "Size, for 20,000 genes", f"{for_exome:.1f} MB", "100 MB", for_exome <= 100
            )
        else:
            n = part.read("n_variants").astype(float)
            share = size / (4 * n @ (n + 1) / 2)
            measured = f"{for_exome:.0f} MB; {share:.1%} of single-precision triangles"
            yield Figure("Size, for 20,000 genes", measured, "10%", share <= 0.1)


def genes(arguments):
    study = Study.sized(arguments.folder)
    stores = five_cohorts(study, "genes", EXOME // len(summary_of(study, "genes").read("start")))
    usage = measure(DLONG, "meta", *stores, "-o", study.folder / "meta", "--quiet")
    is_met = usage.wall <= 120 and usage.gigabytes <= 2
    yield Figure("Five cohorts of 20,000 genes, from `genes`", usage, "2 minutes, 2 GB", is_met)


def variants(arguments):
    """Both are warm, on one thread, and without a report."""
    study = Study.sized(arguments.folder)
    whole, _ = timed_scan(study, "genes")
    stores, options = five_cohorts(study, "variants", 1), {"workers": 1, "quiet": True}
    dlong.meta(stores, chrom=22, **options)
    start = time.process_time()
    dlong.meta(stores, top_genes=0, **options)
    times = (seconds := time.process_time() - start) / whole
    measured = f"{times:.1f} times a scan ({seconds:.1f} s of CPU against {whole:.1f} s)"
    yield Figure("Five cohorts of 200 genes, from `variants`", measured, "2 times", times <= 2)


def exome_of_variants(arguments):
    study = Study.sized(arguments.folder)
    copies = EXOME // len(summary_of(study, "variants").read("start"))
    stores = five_cohorts(study, "variants", copies)
    usage = measure(DLONG, "meta", *stores, "-o", study.folder / "meta", "--quiet")
    yield Figure("Five of 20,000 genes, from `variants`", usage, "2 GB", usage.gigabytes <= 2)
    # A scan that keeps both cores busy, and has no start-up, is the strictest comparison.
    scan = timed_scan(study, "genes")[0] * copies / 2
    measured = f"{usage.wall / scan:.1f} times half the CPU of a scan ({scan:.0f} s)"
    yield Figure("Their time on two cores", measured, "2 times", usage.wall <= 2 * scan)


if __name__ == "__main__":
    run_cases(__doc__, {case.__name__: case for case in (cost, genes, variants, exome_of_variants)})
