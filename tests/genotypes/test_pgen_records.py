"""Every form of record that pgenlib writes, against the calls that it was given."""

import os

import numpy as np
import pgenlib
import pytest
from numpy.testing import assert_array_equal

from dlong.core.carriers import Carriers
from dlong.core.errors import InputError
from dlong.files.storage import Location
from dlong.genotypes.calls import HalfCalls
from dlong.genotypes.fileset import Alleles
from dlong.genotypes.pgen import open_pgen
from dlong.genotypes.pgen_records import START, STOP, TYPE, PgenRecords


def random_sites(rng, n_samples, n_sites, most_alts):
    """Return sorted pairs of alleles. Half of the sites are nearly the last one, or its mirror."""
    sites, n_alts = [], rng.choice([1, 1, 1, *most_alts], n_sites)
    for n in n_alts:
        pairs = rng.binomial(1, rng.choice([0, 0.001, 0.01, 0.01, 0.1, 0.5, 0.995]), (n_samples, 2))
        pairs[rng.random(n_samples) < rng.choice([0, 0.01, 0.01, 0.99])] = -9
        if sites and rng.random() < 0.5:
            last = np.minimum(sites[-1], 1)
            last = np.where(last < 0, -9, last ^ rng.integers(2))
            pairs = np.where(rng.random((n_samples, 1)) < 0.002, pairs, last)
        further = (pairs == 1) & (rng.random(pairs.shape) < rng.choice([0.02, 0.6]))
        pairs[further] = rng.integers(1, n + 1, further.sum())
        sites.append(np.sort(pairs, axis=1))
    return np.array(sites, np.int32), n_alts


def written(path, sites, n_alts):
    n_samples, limit = sites.shape[1], n_alts.max() + 1
    with pgenlib.PgenWriter(
        os.fsencode(path), n_samples, len(sites), False, allele_ct_limit=limit
    ) as writer:
        for pairs, n in zip(sites, n_alts, strict=True):
            writer.append_alleles(pairs.ravel(), allele_ct=n + 1)
    later = np.repeat(np.arange(len(sites)), n_alts - 1)
    alleles = Alleles(later + 1 + np.arange(len(later)), later, len(sites))
    return PgenRecords.of(Location(str(path)), n_samples, alleles)


def read(records, chosen):
    sites = []
    for calls in (piece.calls() for piece in records.pieces(chosen)):
        dense = np.empty((len(calls), records.n_samples, 2), np.int8)
        dense[:] = calls.usual[:, None, None]
        dense[np.repeat(np.arange(len(calls)), np.diff(calls.offsets)), calls.sample] = (
            calls.genotype
        )
        sites.append(dense)
    return np.concatenate(sites)


@pytest.mark.parametrize("most_alts", [(), (2, 3, 4, 5, 6, 17, 18)])
@pytest.mark.parametrize(("n_samples", "n_sites"), [(256, 400), (2501, 300), (65_536, 12)])
def test_records_of_every_form(tmp_path, n_samples, n_sites, most_alts):
    rng = np.random.default_rng(n_samples)
    sites, n_alts = random_sites(rng, n_samples, n_sites, most_alts)
    records = written(tmp_path / "a.pgen", sites, n_alts)
    forms = next(records.tables())[:, TYPE] & 7
    assert n_sites < 100 or set(forms) == {0, 1, 2, 3, 4, 6, 7}
    for chosen in (forms >= 0, forms > 1, forms < 4, forms % 2 == 0):
        assert_array_equal(read(records, np.flatnonzero(chosen)), sites[chosen].clip(-1))
    if not most_alts:
        expected = Carriers.from_dense(np.where(sites[..., 0] < 0, np.nan, sites.sum(axis=2)))
        pieces = records.pieces(np.arange(n_sites))
        found = [c for piece in pieces for c in piece.carriers(None, None, HalfCalls(None, None))]
        for name in ("sample", "dose", "background"):
            joined = np.concatenate([getattr(part, name) for part in found])
            assert_array_equal(joined, getattr(expected, name))


def test_records_beyond_the_first_block_of_the_header(tmp_path):
    sites, _ = random_sites(np.random.default_rng(1), 40, 101, ())
    sites, chosen = np.resize(sites, (65_600, 40, 2)), np.r_[3, 65_500:65_600:3]
    records = written(tmp_path / "a.pgen", sites, np.ones(len(sites), int))
    assert_array_equal(read(records, chosen), sites[chosen].clip(-1))


def test_a_changed_byte_gives_an_error_or_possible_calls(tmp_path):
    rng, n_refused = np.random.default_rng(2), 0
    sites, n_alts = random_sites(rng, 700, 40, (2, 5))
    records = written(path := tmp_path / "a.pgen", sites, n_alts)
    content, table = path.read_bytes(), next(records.tables())
    places = [*range(12, table[0, START]), *table[:, START], *table[:, STOP] - 1]
    for place in places:
        path.write_bytes(content[:place] + rng.bytes(1) + content[place + 1 :])
        try:
            found = read(records, np.arange(len(sites)))
        except InputError:
            n_refused += 1
        else:
            assert found.min() >= -1
            assert (found.max(axis=(1, 2)) <= n_alts).all()
    assert n_refused > len(places) / 2


def test_phased_variants_on_one_haplotype_may_end_a_file(tmp_path):
    """The second differs from the first in nobody, and no phase is swapped: its bytes are zeros."""
    sites = np.zeros((2, 400, 2), np.int32)
    sites[:, 5:12, 1] = 1
    path = tmp_path / "a.pgen"
    with pgenlib.PgenWriter(os.fsencode(path), 400, 2, False, hardcall_phase_present=True) as out:
        out.append_alleles_batch(sites.reshape(2, -1), all_phased=True)
    assert path.read_bytes().endswith(bytes(2))
    path.with_suffix(".psam").write_text("\n".join(["#IID", *map(str, range(400))]))
    path.with_suffix(".pvar").write_text("#CHROM POS ID REF ALT\n1 1 a A C\n1 2 b A C\n")
    assert_array_equal(read(open_pgen(Location(str(path)), False).calls, np.arange(2)), sites)
