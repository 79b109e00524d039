"""Find people who share so many rare alleles with somebody else that they must be related."""

import numpy as np

from dlong.core.jit import kernel
from dlong.core.minor_alleles import MinorAlleles

# A parent, child or sibling has half of a person's rare alleles.
LEAST_SHARE = 0.3
# Unrelated people can share one long haplotype, but hardly several.
LEAST_LOCI = 4
# Rare alleles cluster by ancestry, so a relative must stand out from this many next-best matches.
RIVALS = 20


def has_close_relative(
    alleles: MinorAlleles, locus: np.ndarray, probes: np.ndarray, n_people: int
) -> np.ndarray:
    """Say of each probe whether anybody in the cohort looks like a close relative.

    `locus` labels each variant's stretch of the genome; equal labels are consecutive.
    """
    carries = alleles.called & (alleles.dose >= 0.5)
    variant = np.repeat(np.arange(alleles.n_variants), np.diff(alleles.offsets))[carries]
    person = alleles.person[carries]
    offsets = np.searchsorted(variant, np.arange(alleles.n_variants + 1))
    is_probe = np.zeros(n_people, bool)
    is_probe[probes] = True
    own = np.flatnonzero(is_probe[person])
    own = own[np.argsort(person[own], kind="stable")]
    own_offsets = np.searchsorted(person[own], np.append(probes, n_people))
    return _stand_out(offsets, person, locus, probes, own_offsets, variant[own], n_people)


@kernel
def _stand_out(
    offsets: np.ndarray,
    person: np.ndarray,
    locus: np.ndarray,
    probes: np.ndarray,
    own_offsets: np.ndarray,
    own_variant: np.ndarray,
    n_people: int,
) -> np.ndarray:
    found = np.zeros(len(probes), np.bool_)
    shared, loci = np.zeros(n_people, np.int64), np.zeros(n_people, np.int64)
    last_locus = np.full(n_people, -1)
    for k in range(len(probes)):
        own = own_variant[own_offsets[k] : own_offsets[k + 1]]
        for j in own:
            for other in person[offsets[j] : offsets[j + 1]]:
                shared[other] += 1
                loci[other] += last_locus[other] != locus[j]
                last_locus[other] = locus[j]
        people_sharing, best, best_loci = np.zeros(len(own) + 1, np.int64), 0, 0
        for j in own:
            for other in person[offsets[j] : offsets[j + 1]]:
                if shared[other] and other != probes[k]:
                    people_sharing[shared[other]] += 1
                    if shared[other] > best:
                        best, best_loci = shared[other], loci[other]
                shared[other], loci[other], last_locus[other] = 0, 0, -1
        rival, ahead = len(own), 0
        while rival > 0 and ahead + people_sharing[rival] < RIVALS:
            ahead += people_sharing[rival]
            rival -= 1
        is_close = best >= LEAST_SHARE * len(own) and best_loci >= LEAST_LOCI
        found[k] = is_close and best >= 2 * rival + LEAST_LOCI
    return found
