"""The readers and the chunks that pass over unusual calls only, against dense arrays."""

import gzip
from functools import cache
from itertools import product

import bgen
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from dlong.core.errors import InputError
from dlong.genotypes import bcf, call_chunks, layout
from tests.genotypes.files import as_dataset, doses, doses_of, imported, opened, run, write_vcf

N_SAMPLES, N_SITES = 2501, 40


@pytest.fixture(scope="module")
def vcf(tmp_path_factory):
    """Rare, common, nearly fixed and multi-allelic sites, some phased and some largely missing."""
    rng, records = np.random.default_rng(4), []
    for site in range(N_SITES):
        frequency = rng.choice([0, 0.002, 0.002, 0.002, 0.4, 0.99])
        alleles = rng.binomial(1, frequency, (2, N_SAMPLES))
        alleles[1, rng.random(N_SAMPLES) < 0.01 * (site % 7 == 3)] = 2
        marks = np.where(rng.random(N_SAMPLES) < [0, 0.99][site % 2], "|", "/")
        calls = np.char.add(np.char.add(alleles[0].astype(str), marks), alleles[1].astype(str))
        calls[rng.random(N_SAMPLES) < (0.95 if site == 9 else 0.003)] = "./."
        alts = "C,G" if site % 7 == 3 else "C"
        records.append(
            f"1 {site + 1} v{site} A {alts} {'q' if site == 5 else 'PASS'} {' '.join(calls)}"
        )
    meta = ["##contig=<ID=2>", "##contig=<ID=1>", '##FILTER=<ID=q,Description="ID=x,IDX=9">']
    return write_vcf(tmp_path_factory.mktemp("sites") / "geno.vcf", *records, meta=meta)


@cache
def expected_doses(vcf):
    dataset = as_dataset(vcf)
    return np.array(
        [
            np.where(calls[:, 0] < 0, np.nan, (calls == allele).sum(axis=1))
            for calls, alleles in zip(
                dataset["call_genotype"].values, dataset["variant_allele"].values, strict=True
            )
            for allele in range(1, np.count_nonzero(alleles != ""))
        ]
    )


def test_a_pgen_of_sparse_and_dense_records(vcf, tmp_path, monkeypatch):
    run("plink2", "--vcf", vcf, "--make-pgen", "--out", tmp_path / "geno")
    monkeypatch.setattr("dlong.genotypes.calls.PIECE_ENTRIES", 3000)
    geno, expected = tmp_path / "geno.pgen", expected_doses(vcf)
    assert_array_equal(doses_of(opened(geno), np.arange(1, 40, 3)), expected[1:40:3])
    assert_array_equal(doses(imported(geno, tmp_path / "store")), expected)


@pytest.mark.parametrize("rare_share", [0, 1])
def test_chunks_hold_every_call_with_its_mask_and_phase(vcf, tmp_path, monkeypatch, rare_share):
    monkeypatch.setattr(call_chunks, "RARE_SHARE", rare_share)
    monkeypatch.setattr(call_chunks, "LEAST_CHUNK_CALLS", 0)
    monkeypatch.setattr(layout, "_chunks", lambda *_: (1 + N_SITES // 20, 999))
    monkeypatch.setattr("dlong.genotypes.importer._tasks", lambda *_: [list(range(14))])
    store = zarr.open(imported(vcf, tmp_path / "store"), mode="r")
    calls = as_dataset(vcf)["call_genotype"].values
    rows = (line.split("\t")[9:] for line in vcf.read_text().splitlines() if line[0] != "#")
    assert_array_equal(store["call_genotype"][:], calls)
    assert_array_equal(store["call_genotype_mask"][:], calls < 0)
    assert_array_equal(store["call_genotype_phased"][:], [["|" in c for c in row] for row in rows])


@pytest.fixture(scope="module")
def blocks(vcf):
    return run("bcftools", "view", "-Ob", vcf)


@pytest.mark.parametrize(
    "pack", [bytes, gzip.decompress, lambda b: gzip.compress(gzip.decompress(b))]
)
def test_a_bcf_in_any_packing_needs_no_index(vcf, blocks, tmp_path, monkeypatch, pack):
    monkeypatch.setattr(bcf, "RECORDS_BETWEEN_PLACES", 25)
    (path := tmp_path / "geno.bcf").write_bytes(pack(blocks))
    found, rows = opened(path), [0, 1, 24, 33, 44]
    assert found.variants.equals(opened(vcf).variants)
    assert_array_equal(doses_of(found, rows), expected_doses(vcf)[rows])


def test_a_damaged_bcf_is_refused(blocks, tmp_path):
    middle, plain = len(blocks) // 2, gzip.decompress(blocks)
    for content in (
        blocks[:middle] + bytes([blocks[middle] ^ 1]) + blocks[middle + 1 :],
        blocks[:middle] + blocks[-28:],
        plain[:-10],
        plain[: len(plain) // 2].ljust(len(plain), b"\0"),
    ):
        (path := tmp_path / "geno.bcf").write_bytes(content)
        with pytest.raises(InputError, match="truncated"):
            doses(path)


@pytest.mark.parametrize("compression", [None, "zlib", "zstd"])
def test_a_bgen_gives_the_dosages_of_its_package(tmp_path, monkeypatch, compression):
    rng, path, ids = np.random.default_rng(5), str(tmp_path / "a.bgen"), [*map(str, range(301))]
    kinds = product((8, 16, 11), (False, True), (0.001, 0.3, 0.999))
    with bgen.BgenWriter(path, len(ids), ids, compression) as writer:
        for site, (bits, phased, frequency) in enumerate(kinds):
            first = rng.binomial(1, frequency, (len(ids), 2)).astype(float)
            first[::41], first[rng.random(len(ids)) < 0.01] = rng.random(2), np.nan
            a, b = first.T
            columns = (
                [a, 1 - a, b, 1 - b] if phased else [a * b, a + b - 2 * a * b, (1 - a) * (1 - b)]
            )
            given = np.column_stack(columns)
            writer.add_variant("", "", "1", site + 1, ["A", "C"], given, 2, phased, bits)
    with bgen.BgenReader(path) as reader:
        second = np.array([record.alt_dosage for record in reader])
    assert_allclose(doses(path, bgen_ref="last"), 2 - second, atol=3e-7)
    monkeypatch.setattr(call_chunks, "RARE_SHARE", 1)
    monkeypatch.setattr(call_chunks, "LEAST_CHUNK_CALLS", 0)
    monkeypatch.setattr(layout, "_chunks", lambda *_: (4, 200))
    store = imported(path, tmp_path / "store", bgen_ref="first")
    assert_allclose(doses(store), second, atol=3e-7)
    assert_array_equal(zarr.open(store, mode="r")["call_DS"][..., 0], doses(store))
