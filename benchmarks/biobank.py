"""Write a whole biobank: ancestries, relatives, an array, an exome and heritable traits.

    python -m benchmarks.biobank FOLDER --people 50000 --snps 50000 --genes 4000 --gene-size 60

array.bed has common variants in linked blocks, and exome.pgen rare ones that are each private to
one ancestry. pheno.tsv has visits with `y`, its exponential `skewed` and its top tenth `binary`.
Level and slope depend on the array, on variants that it does not tag, and on ancestry.
"""

import argparse
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cohort import BED_MAGIC, write_table
from benchmarks.sparse_pgen import sparse_pgen

CHROMOSOMES, SEGMENTS_EACH, SEGMENT_BP = 22, 16, 10_000_000
SEGMENTS = CHROMOSOMES * SEGMENTS_EACH
BLOCK, HAPLOTYPES = 20, 12
SHARES, OFFSETS = np.array([0.8, 0.14, 0.06]), np.array([0, 0.4, -0.3])
BED_CODE = np.array([3, 2, 0], np.uint8)
STRUCTURES = ("groups", "admixed", "gradient", "none")


@dataclass(frozen=True)
class Recipe:
    """`polygenic` and `familial` are shares of the person effect: typed, and only inherited."""

    people: int = 50_000
    snps: int = 50_000
    genes: int = 4000
    gene_size: int = 60
    structure: str = "groups"
    in_families: float = 0.3
    polygenic: float = 0.5
    familial: float = 0.25
    causal: float = 0.05
    planted: int = 40
    common_in_genes: int = 0
    missing: float = 0.002
    exome_missing: float = 0.0
    log_visits: float = 1.6
    replicates: int = 1
    seed: int = 1


class Pedigree:
    """`origin[segment, person, side]` is the founder haplotype that a person carries there.

    `mixture[haplotype]` holds the shares of its segments that come from each ancestry.
    """

    def __init__(self, rng, recipe):
        self.rng, self.recipe, self.mixture, members, pairs = rng, recipe, [], [], []
        kinds = [self.siblings, self.siblings, self.trio, self.cousins, self.half_siblings]
        while len(members) < recipe.people:
            self.home = rng.choice(len(SHARES), p=SHARES), rng.random()
            related = len(members) < min(recipe.in_families * recipe.people, recipe.people - 4)
            family, links = kinds[rng.integers(len(kinds))]() if related else ([self.founder()], [])
            pairs += [(len(members) + i, len(members) + j, kinship) for i, j, kinship in links]
            members += family
        order = rng.permutation(recipe.people)
        self.origin, self.mixture = np.stack(members, axis=1)[:, order], np.array(self.mixture)
        place = np.argsort(order)
        self.pairs = [(place[i], place[j], kinship) for i, j, kinship in pairs]
        self.ancestry = sum(self.mixture[each].sum(axis=1) for each in self.origin[::11]) / 64
        self._segment = None

    def founder(self):
        group, place = self.home
        if self.recipe.structure == "admixed":
            mixture = self.rng.dirichlet([1.2, 0.8, 0.5])
        elif self.recipe.structure == "gradient":
            mixture = [1 - place, place, 0]
        else:
            mixture = np.eye(len(SHARES))[group * (self.recipe.structure == "groups")]
        first = len(self.mixture)
        self.mixture += [mixture] * 2
        return np.tile(np.array([first, first + 1], np.int32), (SEGMENTS, 1))

    def child(self, *parents):
        switch = self.rng.random((2, CHROMOSOMES, SEGMENTS_EACH))
        switch[:, :, 0] /= 5
        sides = np.cumsum(switch < 0.1, axis=2).reshape(2, SEGMENTS) % 2
        return np.stack([p[np.arange(SEGMENTS), s] for p, s in zip(parents, sides, strict=True)], 1)

    def siblings(self):
        parents, size = (self.founder(), self.founder()), self.rng.integers(2, 5)
        links = [(i, j, 0.25) for j in range(size) for i in range(j)]
        return [self.child(*parents) for _ in range(size)], links

    def trio(self):
        parents = [self.founder(), self.founder()]
        return [*parents, self.child(*parents)], [(0, 2, 0.25), (1, 2, 0.25)]

    def half_siblings(self):
        shared = self.founder()
        return [self.child(shared, self.founder()) for _ in range(2)], [(0, 1, 0.125)]

    def cousins(self):
        elders = self.founder(), self.founder()
        return [self.child(self.child(*elders), self.founder()) for _ in range(2)], [(0, 1, 0.0625)]

    def founders(self, segment):
        """List each ancestry's haplotypes here. Ancestry changes every four segments."""
        if self._segment != segment // 4:
            self._segment = segment // 4
            draws = np.random.default_rng([self.recipe.seed, segment // 4]).random(
                len(self.mixture)
            )
            group = (draws[:, None] > self.mixture.cumsum(axis=1)[:, :-1]).sum(axis=1)
            self._founders = [np.flatnonzero(group == each) for each in range(len(SHARES))]
        return self._founders


def locus(place, number):
    """Return the segment, chromosome and position of one of some evenly spread things."""
    segment, offset = divmod(place * SEGMENTS * SEGMENT_BP // number, SEGMENT_BP)
    return segment, 1 + segment // SEGMENTS_EACH, 1 + segment % SEGMENTS_EACH * SEGMENT_BP + offset


def write_array(folder, rng, pedigree, recipe):
    """Return polygenic values of variance 1 beyond ancestry: a level and a slope a replicate."""
    people, blocks, rows, rare = recipe.people, recipe.snps // BLOCK, [], []
    values = np.zeros((people, 2 * recipe.replicates), np.float32)
    pair = np.zeros(-(-people // 4) * 4, np.uint8)
    with (folder / "array.bed").open("wb") as bed:
        bed.write(BED_MAGIC)
        for block in range(blocks):
            segment, chrom, start = locus(block, blocks)
            alleles = rng.random((BLOCK, HAPLOTYPES)) < rng.uniform(0.1, 0.5, (BLOCK, 1))
            alleles[np.arange(BLOCK), rng.integers(1, HAPLOTYPES, BLOCK)], alleles[:, 0] = 1, 0
            common = rng.dirichlet(np.full(HAPLOTYPES, 4.0))
            haplotype = np.empty(len(pedigree.mixture), np.uint8)
            for own in pedigree.founders(segment):
                shares = np.cumsum(rng.dirichlet(20 * common))
                urn = np.searchsorted(shares, np.arange(0.5, 1000) / 1000).astype(np.uint8)
                haplotype[own] = urn[rng.integers(1000, size=len(own), dtype=np.uint16)]
            carried = haplotype.take(pedigree.origin[segment])
            pair[:people] = carried[:, 0] * HAPLOTYPES + carried[:, 1]
            doses = (1 * alleles[:, :, None] + alleles[:, None, :]).reshape(BLOCK, -1)
            shape = BLOCK, values.shape[1]
            effects = rng.normal(size=shape) * (rng.random(shape) < recipe.causal)
            values += (doses.T @ effects).astype(np.float32).take(pair[:people], axis=0)
            bed.write(_packed(rng, BED_CODE[doses.T], pair, recipe.missing))
            counts = doses @ np.bincount(pair[:people], minlength=HAPLOTYPES**2)
            is_rare = np.minimum(counts, 2 * people - counts) < 100
            rare += [f"a{block}_{k}\n" for k in np.flatnonzero(is_rare)]
            rows += [f"{chrom}\ta{block}_{k}\t0\t{start + 10 * k}\tA\tG\n" for k in range(BLOCK)]
    (folder / "array.bim").write_text("".join(rows))
    (folder / "array.rare").write_text("".join(rare))
    values = values - pedigree.ancestry @ np.linalg.lstsq(pedigree.ancestry, values, rcond=1e-9)[0]
    return (values / values.std(axis=0)).T


def _packed(rng, codes, pair, missing):
    """Return a block's records, from the code of each pair of haplotypes at each variant."""
    fours = sum((codes << 2 * lane).take(pair[lane::4], axis=0) for lane in range(4))
    records = np.ascontiguousarray(fours.T)
    at = rng.integers(records.size, size=rng.poisson(4 * missing * records.size))
    shift = 2 * rng.integers(4, size=len(at), dtype=np.uint8)
    records.ravel()[at] = records.ravel()[at] & ~(3 << shift) | 1 << shift
    return records.tobytes()


def write_exome(folder, rng, pedigree, recipe):
    """Return the variants, and each planted gene's count of alleles for each person."""
    people, rows, burdens, held = recipe.people, [], {}, None
    planted = set(rng.choice(recipe.genes, recipe.planted, replace=False))
    spectrum = np.cumsum(np.arange(1.0, max(people // 200, 10) + 1) ** -1.6)
    sizes = rng.lognormal(np.log(recipe.gene_size) - 0.18, 0.6, recipe.genes)
    sizes = np.maximum(sizes, 2).astype(int) + recipe.common_in_genes
    shares = pedigree.mixture.mean(axis=0)
    lacking = recipe.exome_missing, recipe.seed
    with sparse_pgen(folder / "exome.pgen", people, int(sizes.sum()), *lacking) as append:
        for gene, size in enumerate(sizes):
            segment, chrom, start = locus(gene, recipe.genes)
            if held != segment:
                held, carried = segment, pedigree.origin[segment].ravel()
                slots = np.argsort(carried, kind="stable")
                starts = np.searchsorted(carried[slots], np.arange(len(pedigree.mixture) + 1))
            counts = 1 + np.searchsorted(spectrum, rng.random(size) * spectrum[-1])
            counts[: recipe.common_in_genes] = rng.uniform(0.05, 0.4) * people
            groups, founders = rng.choice(len(shares), size, p=shares), pedigree.founders(segment)
            variant, group = np.repeat(np.arange(size), counts), np.repeat(groups, counts)
            drawn = rng.integers(np.array([len(each) for each in founders])[group])
            for number, each in enumerate(founders):
                drawn[group == number] = each[drawn[group == number]]
            variant, own = np.divmod(np.unique(variant * len(starts) + drawn), len(starts))
            copies = starts[own + 1] - starts[own]
            at = np.repeat(starts[own] - np.cumsum(copies) + copies, copies)
            cells = np.repeat(variant, copies) * people + slots[at + np.arange(len(at))] // 2
            cells, doses = np.unique(cells, return_counts=True)
            append(cells.searchsorted(np.arange(size + 1) * people), cells % people, doses)
            if gene in planted:
                burdens[f"GENE{gene}"] = np.bincount(cells % people, doses, people)
            rows += [(chrom, start + 5 + 10 * k, f"GENE{gene}") for k in range(size)]
    variants = pd.DataFrame(rows, columns=["#CHROM", "POS", "gene"])
    variants.insert(2, "ID", [f"{chrom}:{position}:G:A" for chrom, position, _ in rows])
    write_table(variants.iloc[:, :3].assign(REF="G", ALT="A"), folder / "exome.pvar")
    return variants, burdens


def untagged(rng, pedigree):
    """Return an additive genetic value of variance 1 that no typed variant tags."""
    effects = (rng.normal(size=len(pedigree.mixture))[each] for each in pedigree.origin[::4])
    return sum(effects).sum(axis=1) / np.sqrt(SEGMENTS / 2)


def schedule(rng, ids, log_visits):
    """Return the visits, seven a person by default, and each visit's person."""
    visits = np.clip(rng.lognormal(log_visits, 0.9, len(ids)), 1, 200).astype(int)
    person = np.repeat(np.arange(len(ids)), visits)
    years = rng.uniform(0, 15, len(person))
    age = rng.uniform(35, 70, len(ids))[person] + years[np.lexsort((years, person))]
    sex = rng.integers(2, size=len(ids))[person]
    return pd.DataFrame({"IID": ids[person], "time": age, "sex": sex}), person


def measured(rng, table, person, level, slope):
    """Beyond `level`, the serial and the measurement variance are 0.3 each."""
    age, first = table["time"].to_numpy(), np.diff(person, prepend=-1) > 0
    decay = np.where(first, 0, 0.75 ** np.abs(np.diff(age, prepend=0)))
    serial = rng.normal(size=len(person)) * np.sqrt(1 - decay**2)
    at = np.flatnonzero(first)
    while len(at := at[~np.append(first, True)[at + 1]] + 1):
        serial[at] += decay[at] * serial[at - 1]
    y = 0.02 * age + 0.5 * table["sex"] + level[person] + slope[person] * (age - 60)
    return y + np.sqrt(0.3) * (serial + rng.normal(size=len(person)))


def write_biobank(folder, recipe):
    """The traits of further replicates are numbered, and the truth is in truth_*.tsv."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, ids = np.random.default_rng(recipe.seed), np.char.mod("P%07d", np.arange(recipe.people))
    (folder / "array.fam").write_text("".join(f"{i}\t{i}\t0\t0\t0\t-9\n" for i in ids))
    write_table(pd.DataFrame({"#FID": ids, "IID": ids, "SEX": "NA"}), folder / "exome.psam")
    pedigree = Pedigree(rng, recipe)
    typed = write_array(folder, rng, pedigree, recipe)
    variants, burdens = write_exome(folder, rng, pedigree, recipe)
    # About five standard errors.
    effects = {
        gene: rng.choice([-5, 5]) * np.sqrt(1.3 / max(burdens[gene].sum(), 1)) for gene in burdens
    }
    shares = np.sqrt([recipe.polygenic, recipe.familial, 1 - recipe.polygenic - recipe.familial])
    table, person = schedule(rng, ids, recipe.log_visits)
    for number in range(recipe.replicates):
        level, slope = (
            shares @ [values, untagged(rng, pedigree), rng.normal(size=recipe.people)]
            + pedigree.ancestry @ OFFSETS * strength
            for values, strength in zip(typed[2 * number :], (1, 0.5), strict=False)
        )
        level += sum(effects[gene] * burdens[gene] for gene in burdens)
        y, suffix = measured(rng, table, person, level, 0.03 * slope), number or ""
        traits = {"y": y, "skewed": np.exp(0.6 * y), "binary": 1 * (y > y.quantile(0.9))}
        table = table.assign(**{f"{name}{suffix}": each.round(5) for name, each in traits.items()})
    genes = variants.groupby("gene", sort=False)
    regions = genes.agg(chrom=("#CHROM", "first"), start=("POS", "min"), end=("POS", "max"))
    pairs = [(ids[i], ids[j], kinship) for i, j, kinship in pedigree.pairs]
    tables = {
        "regions": regions.reset_index(),
        "truth_pairs": pd.DataFrame(pairs, columns=["IID1", "IID2", "kinship"]),
        "truth_genes": pd.DataFrame(effects.items(), columns=["gene", "beta_allele"]),
        "truth_ancestry": pd.DataFrame(pedigree.ancestry[:, 1:], columns=["A1", "A2"]).assign(
            IID=ids
        ),
        "variants": variants,
        "pheno": table,
    }
    for name, content in tables.items():
        write_table(content, folder / f"{name}.tsv")


def biobank(parent, **choices):
    """Return the folder of this biobank, which is written once and kept."""
    folder = Path(parent, "_".join(["biobank", *(f"{k}={v}" for k, v in sorted(choices.items()))]))
    if not (folder / "pheno.tsv").exists():
        write_biobank(folder, Recipe(**choices))
    return folder


def share_found(folder, kinship_file):
    """Return the share of the true pairs that a kinship table has, by kinship, and the false."""
    truth, found = (
        pd.read_csv(path, sep="\t") for path in (folder / "truth_pairs.tsv", kinship_file)
    )
    true, listed = (
        pd.Series(map(frozenset, zip(t["IID1"], t["IID2"], strict=True))) for t in (truth, found)
    )
    return true.isin(listed).groupby(truth["kinship"]).mean(), int((~listed.isin(true)).sum())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for option, default in asdict(Recipe()).items():
        parser.add_argument(f"--{option.replace('_', '-')}", type=type(default), default=default)
    given = vars(parser.parse_args())
    write_biobank(given.pop("folder"), Recipe(**given))
