"""Time the default `dlong run`, from an array and an exome, and compare it with REGENIE 4.1.2.

    python -m benchmarks.whole_pipeline FOLDER [CASE ...] [--regenie PATH]

REGENIE gets each person's mean, and their true ancestry.
"""

import numpy as np
import pandas as pd
from scipy.stats import chi2

from benchmarks.biobank import biobank, share_found
from benchmarks.measure import DLONG, Figure, measure, ratio, run_cases

BOTH_STEPS = "--qt --apply-rint --bsize 1000 --threads 2"
STEP_2 = """--step 2 --aaf-bins 0.01 --build-mask sum --vc-tests skat --vc-maxAAF 0.01
--minMAC 0.5 --vc-MACthr 0"""
FILES = {"geno": "exome.pgen", "array": "array.bed", "pheno": "pheno.tsv"}
FILES |= {"regions": "regions.tsv", "out": "out"}


def run(folder, repeats=1):
    rules = "--trait y --covar sex --max-maf 0.01 --weights flat --workers 2 --quiet"
    return measure(DLONG, "run", *_flags(folder, FILES), *rules.split(), repeats=repeats)


def _flags(folder, files):
    return [word for name, file in files.items() for word in (f"--{name}", folder / file)]


def _read(path):
    return pd.read_csv(path, sep="\t")


def run_regenie(binary, folder):
    """Return the usage of each step, and each gene's burden chi-square."""
    means = _read(folder / "pheno.tsv").groupby("IID").mean().reset_index()
    means = means.merge(_read(folder / "truth_ancestry.tsv")).assign(FID=lambda t: t["IID"])
    variants = _read(folder / "variants.tsv").assign(label="any")
    sets = variants.groupby("gene", sort=False).agg(
        {"#CHROM": "first", "POS": "first", "ID": ",".join}
    )
    means[["FID", "IID", "y"]].to_csv(folder / "means.txt", sep=" ", index=False)
    means[["FID", "IID", "time", "sex", "A1", "A2"]].to_csv(
        folder / "covar.txt", sep=" ", index=False
    )
    variants[["ID", "gene", "label"]].to_csv(
        folder / "anno.txt", sep=" ", header=False, index=False
    )
    sets.to_csv(folder / "sets.txt", sep=" ", header=False)
    (folder / "masks.txt").write_text("M1 any\n")
    shared = (
        binary,
        *BOTH_STEPS.split(),
        *_flags(folder, {"phenoFile": "means.txt", "covarFile": "covar.txt"}),
    )
    first = {"bed": "array", "exclude": "array.rare", "out": "one"}
    second = {"pgen": "exome", "pred": "one_pred.list", "anno-file": "anno.txt"}
    second |= {"set-list": "sets.txt", "mask-def": "masks.txt", "out": "two"}
    one = measure(*shared, "--step", "1", *_flags(folder, first))
    two = measure(*shared, *STEP_2.split(), *_flags(folder, second))
    rows = pd.read_csv(folder / "two_y.regenie", sep=" ", comment="#")
    rows = rows[(rows["TEST"] == "ADD") & rows["ID"].str.endswith(".0.01")]
    return one, two, rows.set_index(rows["ID"].str.partition(".")[0])["CHISQ"]


def _compared(arguments, folder, least_gain):
    ours = run(folder, repeats=2)
    rows = _read(folder / "out/results.tsv").set_index("gene")
    planted = _read(folder / "truth_genes.tsv")["gene"]
    strength = chi2.isf(rows["p_lbt"][planted], 1).mean()
    yield Figure("dlong run", f"{ours}; mean chi-square of planted genes {strength:.1f}")
    shares, n_false = share_found(folder, folder / "out/background/kinship.kin0")
    found = f"{shares[0.25]:.1%}, {shares[0.125]:.1%} and {shares[0.0625]:.1%}; {n_false} false"
    is_met = shares[0.25] >= 0.99 and shares[0.125] >= 0.95
    yield Figure("Relatives of first, second and third degree", found, "99%, 95%", is_met)
    if arguments.regenie is None:
        return
    one, two, theirs = run_regenie(arguments.regenie, folder)
    times, gain = (one.wall + two.wall) / ours.wall, strength / np.mean(theirs[planted])
    yield Figure("REGENIE", f"{one} and {two}: {times:.1f} times", "10 times", times >= 10)
    measured = f"{np.mean(theirs[planted]):.1f}; dlong has {gain:.2f} times that"
    yield Figure("REGENIE's mean chi-square", measured, f"{least_gain} times", gain >= least_gain)


def sparse_trait(arguments):
    yield from _compared(arguments, biobank(arguments.folder), 1.1)


def infinitesimal_trait(arguments):
    yield from _compared(arguments, biobank(arguments.folder, causal=1.0, genes=400), 1.0)


def scaling(arguments):
    few_genes = {"genes": 100, "planted": 0}
    base = run(biobank(arguments.folder, people=12_000, snps=20_000, **few_genes), repeats=2)
    larger = {"people": (120_000, 20_000), "variants": (12_000, 200_000)}
    for what, (people, snps) in larger.items():
        folder = biobank(arguments.folder, people=people, snps=snps, **few_genes)
        yield ratio(f"Ten times the {what}", run(folder), base, 12)


def whole_exome(arguments):
    """One run from pgen, with no option but the inputs. The cohort takes 21 GB of disk."""
    sizes = {"people": 500_000, "snps": 100_000, "genes": 20_000, "gene_size": 300}
    folder = biobank(arguments.folder, **sizes, exome_missing=0.001, log_visits=1.95)
    usage = measure(DLONG, "run", *_flags(folder, FILES), "--trait", "y", "--covar", "sex")
    is_met = usage.wall <= 1800 and usage.gigabytes <= 8
    yield Figure(
        "500,000 people, 20,000 genes, 100,000 common variants", usage, "30 minutes, 8 GB", is_met
    )
    shares = share_found(folder, folder / "out/background/kinship.kin0")[0]
    yield Figure(
        "Their relatives of first and second degree", f"{shares[0.25]:.1%}, {shares[0.125]:.1%}"
    )


if __name__ == "__main__":
    CASES = sparse_trait, infinitesimal_trait, scaling, whole_exome
    run_cases(__doc__, {case.__name__: case for case in CASES}, regenie="REGENIE's binary")
