"""Relatives that the model ignores are pointed out."""

import numpy as np
import pandas as pd
import pytest

import dlong
from tests.helpers import as_dataset, inputs_of, read_tsv


def warnings_for(rng, n_sibling_pairs, structured):
    n_people, n_variants = 1500, 3000
    frequency = np.full((n_variants, n_people), 0.004)
    if structured:  # Half of the variants are private to a small group, and common in it.
        frequency[::2] = np.where(np.arange(n_people) >= 1425, 0.15, 0)
    copies = rng.random((2, n_variants, n_people)) < frequency
    shared = rng.random((2, n_variants, n_sibling_pairs)) < 0.5
    first, second = (copies[:, :, start : 2 * n_sibling_pairs : 2] for start in (0, 1))
    second[shared] = first[shared]
    position = 1 + 50_000 * np.arange(n_variants)
    bim = pd.DataFrame({"chrom": "1", "id": ".", "position": position, "ref": "G", "alt": "A"})
    ids = np.array([f"P{number}" for number in range(n_people)], object)
    table = pd.DataFrame({"IID": ids, "y": rng.normal(size=n_people)})
    dataset = as_dataset(copies.sum(axis=0), bim, ids)
    return dlong.check(dataset, table, trait="y", window=10**7).account.warnings


@pytest.mark.parametrize("structured", [False, True])
def test_shared_rare_alleles_show_siblings_but_not_ancestry(structured):
    rng = np.random.default_rng(0)
    assert not warnings_for(rng, 0, structured)
    (warning,) = warnings_for(rng, 150, structured)
    assert "Shared rare alleles" in warning


def test_pedigree_columns_show_relatives_unless_the_model_has_them(reference):
    folder = reference / "family"
    warnings = dlong.check(**inputs_of(folder), trait="y").account.warnings
    assert any("pedigree" in warning for warning in warnings)
    modelled = dlong.check(**inputs_of(folder), trait="y", kinship=folder / "kinship.tsv")
    assert not modelled.account.warnings


def test_a_kinship_table_without_pairs_does_not_silence_the_warning(reference, caplog):
    folder = reference / "family"
    distant = read_tsv(folder / "kinship.tsv").assign(kinship=0.001)
    dlong.run(**inputs_of(folder), trait="y", kinship=distant)
    assert "pedigree columns show relatives" in caplog.text
