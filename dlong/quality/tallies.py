"""Count a batch of variants' calls, by variant, by group and by person."""

from dataclasses import dataclass

import numpy as np

from dlong.background.panel import MISSING
from dlong.core.carriers import CarrierReader
from dlong.core.jit import kernel
from dlong.core.minor_alleles import AnalysedPeople


@dataclass(frozen=True, eq=False)
class Tally:
    """Counts over a batch of variants.

    Attributes
    ----------
    counts
        int32, shape (variants, groups, 4): people with 0, 1 and 2 ALT alleles, and with no call.
        A dosage counts as the nearest call.
    mac, maf
        Shape (variants,), over everyone in a group. Haploid calls count once.
    missing
        Shape (samples,): each sample's missing calls.
    """

    counts: np.ndarray
    mac: np.ndarray
    maf: np.ndarray
    missing: np.ndarray


def tally(shared: tuple[CarrierReader, np.ndarray, int], rows: np.ndarray) -> Tally:
    """Count calls, given each sample's group (-1 for none) and the number of groups."""
    reader, group, n_groups = shared
    members = np.flatnonzero(group >= 0)
    people, sizes = AnalysedPeople(members, len(group)), np.bincount(group[members], None, n_groups)
    missing, parts = np.zeros(len(group), np.int64), []
    for carriers in reader.stream(rows):
        calls = carriers.offsets, carriers.sample, carriers.dose, carriers.background
        alleles = people.minor_alleles(carriers, max_maf=0)
        parts.append((_count(*calls, group, sizes, missing), alleles.mac, alleles.maf))
    counts, mac, maf = map(np.concatenate, zip(*parts, strict=True))
    return Tally(counts, mac, maf, missing.astype(np.min_scalar_type(missing.max())))


@kernel
def _nearest_call(dose: float) -> int:
    return MISSING if np.isnan(dose) else int(dose > 0.5) + int(dose >= 1.5)


@kernel
def _count(
    offsets: np.ndarray,
    sample: np.ndarray,
    dose: np.ndarray,
    background: np.ndarray,
    group: np.ndarray,
    sizes: np.ndarray,
    missing: np.ndarray,
) -> np.ndarray:
    counts = np.zeros((len(background), len(sizes), 4), np.int32)
    for j in range(len(background)):
        for e in range(offsets[j], offsets[j + 1]):
            if group[sample[e]] >= 0:
                call = _nearest_call(dose[e])
                counts[j, group[sample[e]], call] += 1
                missing[sample[e]] += call == MISSING
        for k in range(len(sizes)):
            listed = counts[j, k, 0] + counts[j, k, 1] + counts[j, k, 2] + counts[j, k, 3]
            counts[j, k, background[j]] += sizes[k] - listed
    return counts
