"""What a summary holds and hides, and what is refused in place of one."""

import json
import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

from dlong import InputError
from dlong.association.disclosure import releasable
from dlong.association.row_evidence import FIELDS
from dlong.core.digests import checksum
from dlong.core.null_model import PersonScores
from dlong.files.storage import Location
from dlong.outputs import summary_store
from dlong.outputs.summary_store import read_summary
from tests.helpers import alleles_of
from tests.pooling.biobanks import BURDEN, EFFECT, GENE_SIZE, PARTS, pool, table


def rows_in(folder):
    (part,) = read_summary(Location.of(folder))
    return part, part.rows(len(part.text("gene")))[..., 0]


def test_genes_name_nobody_and_round_their_counts(sites):
    folder, own = sites["genes"][0][2], sites["genes"][1][2]
    part, rows = rows_in(folder)
    assert set(part.arrays) == {"gene", "gene_id", "chrom", "start", "end", "is_lost", "rows"}
    carriers, shown = own["n_carriers"].to_numpy(), rows.ravel()
    assert (carriers <= 20).any() and np.isnan(shown[carriers <= 20].view(float)).all()
    assert (shown["carriers"][carriers > 20] % 25 == 0).all()
    steps = 4 * np.log2(shown["variance"][carriers > 20])
    assert_allclose(steps, steps.round(), atol=1e-9)
    stored = zarr.open_group(str(folder / "summary.zarr"), mode="r")["0/rows"][:]
    assert_array_equal(stored.reshape(-1, 2, len(FIELDS))[:, 0, 0], shown["z"])


def test_a_listed_sets_span_names_no_variant(population, tmp_path):
    listed = population.genes[: GENE_SIZE + 1]
    listed[["id", "gene"]].assign(k="lof").to_csv(
        tmp_path / "anno", sep=" ", header=False, index=False
    )
    bim = population.bim.assign(position=population.bim["position"] + 19_950)
    population.run(slice(None), tmp_path / "a", bim, anno_file=tmp_path / "anno", masks="lof")
    part = rows_in(tmp_path / "a")[0]
    assert part.read("start").tolist() == [10_001, 20_001]
    assert part.read("end").tolist() == [30_000, 30_000]


def test_variants_are_for_their_owner_alone(sites):
    store = sites["variants"][0][0] / "summary.zarr"
    assert not any(path.stat().st_mode & 0o077 for path in (store, *store.rglob("*")))


def test_subtracting_rows_or_genes_cannot_isolate_a_person(population, tmp_path):
    doses = population.doses.copy()
    doses[GENE_SIZE - 1] = np.arange(doses.shape[1]) == 3
    genes = population.genes[:GENE_SIZE]
    listed = genes[["id", "gene"]].assign(k=["lof"] * (GENE_SIZE - 1) + ["missense"])
    twin = listed[1:].assign(gene="TWIN", k="lof")
    pd.concat([listed[:-1].assign(gene="INNER"), listed, twin]).to_csv(
        tmp_path / "all", sep=" ", header=False, index=False
    )
    listed.to_csv(tmp_path / "one", sep=" ", header=False, index=False)
    options = {"doses": doses, "masks": "lof,lof:missense", "max_maf": 0.01}
    own = table(population.run(PARTS["ukb"], tmp_path / "a", anno_file=tmp_path / "one", **options))
    assert own["mac"].diff().iloc[1] == 1
    smaller, larger = rows_in(tmp_path / "a")[1][0, :, 0]
    assert np.isfinite(smaller["z"]) and np.isnan(larger["mac"])
    assert_array_equal(*([row[n] for n in FIELDS if n != "mac"] for row in (smaller, larger)))
    assert table(pool(tmp_path / "a"))["status"].tolist() == ["ok", "withheld"]
    population.run(PARTS["aou"], tmp_path / "other", anno_file=tmp_path / "one", **options)
    assert table(pool(tmp_path / "a", tmp_path / "other"))["n_cohorts"].tolist() == [2, 2]
    population.run(PARTS["ukb"], tmp_path / "b", anno_file=tmp_path / "all", **options)
    part, rows = rows_in(tmp_path / "b")
    assert part.text("gene")[np.isfinite(rows["z"]).any(axis=(1, 2))].tolist() == ["INNER"]


@pytest.mark.parametrize(
    ("options", "is_shown"),
    [
        ({"weights": "flat"}, True),
        ({"weights": "beta"}, False),
        ({"weights": "balanced"}, False),
        ({"weights": "flat", "condition": "rs5"}, False),
    ],
)
def test_a_singleton_cannot_hide_behind_a_faint_variant(population, tmp_path, options, is_shown):
    doses = population.doses.copy()
    doses[4] = np.arange(doses.shape[1]) == 3
    regions = population.regions[:1].assign(start=21, end=26)
    own = table(population.run(slice(400), tmp_path, doses=doses, regions=regions, **options))
    assert own["n_variants"].tolist() == [1, 2] and own["n_carriers"].max() > 100
    assert np.isfinite(rows_in(tmp_path)[1]["z"]).ravel().tolist() == [False, is_shown]


@pytest.mark.parametrize("seed", range(30))
def test_no_combination_of_released_rows_rests_on_few_carriers(seed):
    rng, min_cell = np.random.default_rng(seed), 8
    doses = rng.random((12, 400)) < rng.choice([0.002, 0.01, 0.06], (12, 1))
    doses[np.arange(12), np.arange(12)] = True
    doses &= doses.cumsum(axis=0) == 1 if seed % 2 else True
    weights = rng.choice([1, 0.8, 0.01], 12) if seed % 2 else np.ones(12)
    people = PersonScores(np.zeros(400), np.ones(400), np.zeros((400, 0)))
    members = np.arange(12) < np.sort(rng.integers(1, 13, 3))[:, None]
    members = np.vstack([members & (rng.random(12) < 0.6), members, np.ones(12, bool)])
    members = members[members.any(axis=1)]
    rows = [(np.flatnonzero(row), weights[row] ** 2) for row in members]
    shown = releasable(alleles_of(doses * 1.0), people, rows, np.ones(12, bool), min_cell)
    combinations = np.array(list(product((-1, 0, 1), repeat=len(shown)))) @ members[shown]
    sums = (np.abs(combinations) * weights @ doses)[combinations.any(axis=1)]
    assert (shown or seed % 2) and (np.count_nonzero(sums, axis=1) > min_cell).all()
    if seed % 2:
        sums = (np.sign(combinations) * weights @ doses)[combinations.any(axis=1)] ** 2
        assert (sums.max(axis=1, initial=0) < 2 / min_cell * sums.sum(axis=1)).all()


def test_few_cases_hide_the_effect_but_never_the_test(population, tmp_path):
    own = table(population.run(slice(None), tmp_path, trait="case", family="binomial"))
    rows, few = rows_in(tmp_path)[1].ravel(), (own["n_case_carriers"] <= 20).to_numpy()
    assert (
        few.any()
        and np.isnan(rows["beta"][few]).all()
        and np.isnan(rows["case_carriers"][few]).all()
    )
    assert np.isfinite(rows["beta"][~few]).any()
    assert np.isfinite(rows["z"][own["n_carriers"] > 20]).all()


def test_none_removes_an_earlier_summary(population, tmp_path):
    for summary in ("variants", "none"):
        population.run(PARTS["mvp"], tmp_path, summary=summary, genes=BURDEN)
    with pytest.raises(InputError, match="holds none"):
        pool(tmp_path)


def test_any_damaged_file_is_refused(sites, tmp_path):
    store = Path(shutil.copytree(sites["variants"][0][2] / "summary.zarr", tmp_path / "s.zarr"))
    for path in (p for p in store.rglob("*") if p.is_file() and p.name != ".zgroup"):
        content = path.read_bytes()
        for broken in (
            content[:-2],
            content.replace(b"blosc", b"pickle").replace(b"1", b"2") + b" ",
        ):
            path.write_bytes(broken)
            with pytest.raises(InputError, match=r"damaged|later dlong"):
                read_summary(Location.of(store))
            if path.parent.name != "rows":
                break
        path.write_bytes(content)
    (store / "0/rows/0").unlink()
    with pytest.raises(InputError, match="rows/0 is missing"):
        pool(store)


@pytest.mark.parametrize(
    "change",
    [
        lambda part: part["about"].update(n_people="many"),
        lambda part: part["about"].update(masks=["a", "b"], definitions=["", "x"]),
        lambda part: part["about"].pop("limits"),
        lambda part: part["about"]["kinds"][1]["kind"].update(name="a/../../b"),
        lambda part: part["about"]["kinds"][1]["kind"]["renamed"].update(p_lbt="../b"),
        lambda part: part["about"]["kinds"][0].update(points=[0, 0], chances=[0.5, 0.5]),
        lambda part: part["about"]["kinds"][0].update(skewness=1e200),
        lambda part: part["arrays"].update({"../rows": part["arrays"]["rows"]}),
    ],
)
def test_entries_of_the_wrong_form_are_refused_despite_their_checksum(sites, tmp_path, change):
    store = Path(shutil.copytree(sites["genes"][0][0] / "summary.zarr", tmp_path / "s.zarr"))
    entries = json.loads((store / ".zattrs").read_text())
    del entries["checksum"]
    change(entries["parts"][0])
    entries["checksum"] = checksum(json.dumps(entries, sort_keys=True).encode())
    (store / ".zattrs").write_text(json.dumps(entries))
    with pytest.raises(InputError, match="damaged"):
        pool(store)


def test_a_zip_and_small_chunks_give_the_same(population, sites, tmp_path, monkeypatch):
    folder = sites["variants"][0][0]
    expected = table(pool(folder, weights="flat"))["p_lskat"]
    archive = shutil.make_archive(tmp_path / "ukb", "zip", folder, "summary.zarr")
    assert_array_equal(table(pool(archive, weights="flat"))["p_lskat"], expected)
    monkeypatch.setattr(summary_store, "CHUNK", 100)
    monkeypatch.setattr("dlong.pooling.variant_union.CHUNK", 100)
    population.run(PARTS["ukb"], tmp_path / "small", summary="variants", workers=2)
    assert_allclose(table(pool(tmp_path / "small", weights="flat"))["p_lskat"], expected, rtol=1e-6)


def test_format_1_still_opens():
    stored = [
        Path(__file__).with_name(f"summary_version_1_{name}.zip") for name in ("genes", "variants")
    ]
    for results in (pool(*stored), pool(stored[1], weights="flat")):
        row = table(results).loc[BURDEN, "all", 0.01]
        assert row["lower_allele"] < EFFECT < row["upper_allele"] and row["p_lbt"] < 1e-4
