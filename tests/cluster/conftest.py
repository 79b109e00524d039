import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dlong
from tests.cluster.processes import environment, until

PEOPLE, VISITS, CHROMOSOMES, GENES_A_CHROMOSOME, VARIANTS_A_GENE = 200, 3, 6, 3, 8


@dataclass
class Study:
    """A small cohort with a batch for each chromosome, its null model, and the local results."""

    folder: Path
    n_batches = CHROMOSOMES

    @property
    def inputs(self):
        files = {"geno": "geno.bed", "null": "null", "regions": "regions.tsv"}
        return {option: self.folder / name for option, name in files.items()}

    @property
    def flags(self):
        return [f"--{option}={path}" for option, path in self.inputs.items()]

    def scan(self, out, **options):
        return dlong.scan(**self.inputs | options, out=out, report=False)

    def assert_local_results(self, out, without=None):
        found, expected = (read_results(each) for each in (out, self.folder / "local"))
        assert expected["p_lskat"].nunique() >= CHROMOSOMES * GENES_A_CHROMOSOME
        found, expected = (table[table["gene"] != without] for table in (found, expected))
        pd.testing.assert_frame_equal(found, expected, check_dtype=False, rtol=1e-9, atol=0)


def read_results(out):
    return pd.read_csv(f"{out}/results.tsv", sep="\t")


def resumed_batches(out):
    return json.loads((out / "run.json").read_text())["batches"]["resumed"]


def write_genotypes(folder, ids, rng):
    genes = [(c, g) for c in range(1, CHROMOSOMES + 1) for g in range(1, GENES_A_CHROMOSOME + 1)]
    loci = [(c, 1000 * g + v) for c, g in genes for v in range(VARIANTS_A_GENE)]
    doses = rng.binomial(2, rng.uniform(0.005, 0.1, (len(loci), 1)), (len(loci), PEOPLE))
    codes = np.array([3, 2, 0])[doses].reshape(len(loci), -1, 4)
    packed = (codes << np.array([0, 2, 4, 6])).sum(axis=2).astype(np.uint8)
    (folder / "geno.bed").write_bytes(b"\x6c\x1b\x01" + packed.tobytes())
    (folder / "geno.bim").write_text("".join(f"{c}\t{c}:{p}\t0\t{p}\tA\tG\n" for c, p in loci))
    (folder / "geno.fam").write_text("".join(f"{i} {i} 0 0 0 -9\n" for i in ids))
    regions = [(f"G{c}_{g}", c, 1000 * g, 1000 * g + 999) for c, g in genes]
    table = pd.DataFrame(regions, columns=["gene", "chrom", "start", "end"])
    table.to_csv(folder / "regions.tsv", sep="\t", index=False)


@pytest.fixture(scope="session")
def study(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(6)
    ids = [f"P{number}" for number in range(PEOPLE)]
    write_genotypes(folder, ids, rng)
    trait = rng.normal(size=(PEOPLE, 1)) + rng.normal(size=(PEOPLE, VISITS))
    visits = {"IID": np.repeat(ids, VISITS), "time": np.tile(range(VISITS), PEOPLE)}
    pd.DataFrame(visits | {"y": trait.ravel()}).to_csv(folder / "pheno.tsv", sep="\t", index=False)
    dlong.fit(pheno=folder / "pheno.tsv", trait="y", covariance="intercept", out=folder / "null")
    study = Study(folder)
    study.scan(folder / "local", workers=1)
    return study


class Sabotage:
    """The test's side of sabotage.py."""

    script = Path(__file__).with_name("sabotage.py")

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "finished").touch()
        self.env = environment(SABOTAGE=folder)

    def hold(self):
        (self.folder / "hold").touch()

    def release(self):
        (self.folder / "hold").unlink()

    def held(self, count, has_ended):
        """Wait until this many processes have been held in mid-scan, and return their IDs."""
        until(lambda: len(list(self.folder.glob("held-*"))) >= count or has_ended())
        assert not has_ended(), "the scan ended before it was held"
        return [int(path.name.removeprefix("held-")) for path in self.folder.glob("held-*")]

    @property
    def finished(self):
        return (self.folder / "finished").read_text().splitlines()


@pytest.fixture
def sabotage(tmp_path):
    return Sabotage(tmp_path / "sabotage")
