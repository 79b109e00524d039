"""Merge ultra-rare variants into one, as SAIGE-GENE+ does."""

import numpy as np

from dlong.core.minor_alleles import MinorAlleles


def collapse(alleles: MinorAlleles, merged: np.ndarray, n_people: int) -> MinorAlleles:
    """Replace the variants of the mask `merged` by a last one: each person's largest dose."""
    rare = alleles.take(np.flatnonzero(merged))
    largest = np.zeros(n_people)
    np.maximum.at(largest, rare.person[rare.called], rare.dose[rare.called])
    person = np.flatnonzero(largest).astype(np.int32)
    mac = np.array([largest.sum()])
    pooled = MinorAlleles(
        offsets=np.array([0, len(person)]),
        person=person,
        dose=largest[person],
        called=np.ones(len(person), bool),
        maf=np.minimum(mac / (2 * n_people), 0.5),
        mac=mac,
        call_rate=np.ones(1),
        minor_is_ref=np.zeros(1, bool),
    )
    return MinorAlleles.concatenate([alleles.take(np.flatnonzero(~merged)), pooled])
