"""A cohort of three populations, with one of each fault planted."""

import numpy as np

N_PEOPLE, N_VARIANTS, N_X = 600, 6000, 40
POPULATION = np.repeat([0, 1, 2], [330, 200, 70])
POORLY_CALLED, INBRED, FOREIGN = 0, (1, 590), 2
TWINS, PARENT_AND_CHILD = (3, 4), (400, 401)
POORLY_CALLED_VARIANT, NO_HETEROZYGOTES, ALL_HETEROZYGOTES, SINGLETON = range(4)
FAULTY_X = N_VARIANTS - 1
IS_MALE = np.arange(N_PEOPLE) % 2 == 1


def planted_calls():
    """Return calls of shape (variants, people), with 3 for a missing one."""
    rng = np.random.default_rng(1)
    ancestral = rng.uniform(0.1, 0.9, (N_VARIANTS, 1))
    frequency = rng.beta(6 * ancestral, 6 * (1 - ancestral), (N_VARIANTS, 3))[:, POPULATION]
    frequency[:, FOREIGN] = 1 - ancestral[:, 0]
    frequency[[NO_HETEROZYGOTES, FAULTY_X]] = 0.4
    first, second = rng.random((2, *frequency.shape)) < frequency
    first[:, PARENT_AND_CHILD[1]] = first[:, PARENT_AND_CHILD[0]]
    is_doubled = np.zeros(first.shape, bool)
    is_doubled[:, INBRED] = rng.random((N_VARIANTS, 2)) < 0.2
    is_doubled[-N_X:, IS_MALE] = is_doubled[[NO_HETEROZYGOTES, FAULTY_X]] = True
    calls = first.astype(np.uint8) + np.where(is_doubled, first, second)
    calls[ALL_HETEROZYGOTES], calls[SINGLETON] = 1, np.arange(N_PEOPLE) == 50
    calls[:, TWINS[1]] = calls[:, TWINS[0]]
    missing_rate = np.full(calls.shape, 0.01)
    missing_rate[:, POORLY_CALLED], missing_rate[POORLY_CALLED_VARIANT] = 0.1, 0.2
    return np.where(rng.random(calls.shape) < missing_rate, 3, calls)


def packed(calls):
    padded = np.pad(calls, ((0, 0), (0, -calls.shape[1] % 4))).reshape(len(calls), -1, 4)
    return (padded << np.arange(0, 8, 2)).sum(axis=2).astype(np.uint8)


def write_bed(calls, path):
    path.write_bytes(b"\x6c\x1b\x01" + packed(np.array([3, 2, 0, 1])[calls]).tobytes())


def write_planted(folder):
    """The IDs include UK Biobank's negative ones, and variants that share an ID or lack one."""
    write_bed(planted_calls(), folder / "geno.bed")
    chrom = [*(1 + np.arange(N_VARIANTS - N_X) // 300), *["X"] * N_X]
    names = ["same", "rs1", ".", "rs3", "same", ".", *(f"rs{j}" for j in range(6, N_VARIANTS))]
    lines = (f"{chrom[j]} {names[j]} 0 {5_000_000 + 1000 * j} C A\n" for j in range(N_VARIANTS))
    (folder / "geno.bim").write_text("".join(lines))
    people = (f"f{i // 2} {2 * i - 21} 0 0 {2 - IS_MALE[i]} -9\n" for i in range(N_PEOPLE))
    (folder / "geno.fam").write_text("".join(people))
    return folder / "geno.bed"
