"""A cohort on disk, with its store and null model, made once and then timed."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from benchmarks.cohort import COVARIATES, write_cohort
from benchmarks.measure import DLONG, Usage, measure

RARE = ("--max-maf", 0.01)


class Study:
    def __init__(self, folder: Path, write: Callable[[Path], None] = write_cohort) -> None:
        self.folder = folder
        self.bed, self.pheno = folder / "geno.bed", folder / "pheno.tsv"
        self.regions = ("--regions", folder / "regions.tsv")
        self.model = ("--pheno", self.pheno, "--covar", ",".join(COVARIATES))
        # Writers leave the phenotypes for last.
        if not self.pheno.exists():
            write(folder)

    @classmethod
    def sized(cls, root: Path, people: int = 100_000, genes: int = 200, **design: float) -> "Study":
        name = "_".join(map(str, [people, genes, *design.values()]))
        return cls(root / name, partial(write_cohort, people=people, genes=genes, **design))

    @property
    def store(self) -> Path:
        store = self.folder / "geno.vcz"
        if not (store / ".zgroup").exists():
            measure(DLONG, "import", self.bed, "-o", store, "--quiet")
        return store

    def variants_by_gene(self) -> pd.DataFrame:
        """Return each variant's ``id``, ``chrom``, ``start`` and ``gene``, in the files' order."""
        names = ["chrom", "id", "cm", "start", "alt", "ref"]
        variants = pd.read_csv(self.bed.with_suffix(".bim"), sep="\t", names=names)
        regions = pd.read_csv(self.regions[1], sep="\t").sort_values("start")
        listed = pd.merge_asof(variants.sort_values("start"), regions, on="start", by="chrom")
        return listed.sort_values(["chrom", "start"])

    def null(self, name: str = "null", *options: object) -> Path:
        """Return the folder of a model, fitted with these further options if it is new."""
        if not (self.folder / name / "run.json").exists():
            self.fit(name, *options)
        return self.folder / name

    def fit(self, name: str, *options: object, repeats: int = 1) -> Usage:
        traits = () if "--trait" in options else ("--trait", "y")
        out = ("-o", self.folder / name, "--quiet")
        return measure(DLONG, "fit", *self.model, *traits, *options, *out, repeats=repeats)

    def scan(
        self, *options: object, geno: Path | None = None, null: Path | None = None, repeats: int = 2
    ) -> Usage:
        inputs = "--geno", geno or self.store, "--null", null or self.null()
        sets = () if "--anno-file" in options else self.regions
        out = "-o", self.folder / "scan", "--quiet"
        return measure(DLONG, "scan", *inputs, *sets, *options, *out, repeats=repeats)

    def run(self, *options: object, repeats: int = 2) -> Usage:
        inputs = "--geno", self.store, *self.regions, *self.model, "--trait", "y"
        out = "-o", self.folder / "run", "--quiet"
        return measure(DLONG, "run", *inputs, *options, *out, repeats=repeats)
