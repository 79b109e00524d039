"""A stopped run, selection or quality control goes on from its checkpoints, to the same end."""

import shutil
from collections import Counter

import numpy as np
import pytest
import xarray as xr

import dlong
from benchmarks.biobank import biobank
from dlong.api import gene_tests, joint_selection, null_models, quality
from dlong.background import common_variants, polygenic_scores, relatives, survey
from dlong.quality import pipeline, variants
from dlong.selection import shortlist, stored_genes, trait_selection
from tests.cluster.processes import scheduler

STEPS = {
    "_survey": common_variants,
    "ancestry_components": survey,
    "_with_everybody": relatives,
    "fit_null": null_models,
    "_sweep_chromosome": polygenic_scores,
    "screen_batch": stored_genes,
    "select_terms": shortlist,
    "select_in_subsample": trait_selection,
    "tally": variants,
    "judge_people": pipeline,
}
ONE_THREAD = {"workers": 1, "quiet": True, "report": False}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    size = {"people": 1100, "snps": 4000, "genes": 8, "gene_size": 40, "planted": 2}
    return biobank(tmp_path_factory.mktemp("small"), causal=0.003, polygenic=0.7, **size)


def inputs(folder):
    files = {"geno": "exome.pgen", "array": "array.bed", "pheno": "pheno.tsv"}
    return {name: folder / file for name, file in (files | {"regions": "regions.tsv"}).items()}


def run(folder, **options):
    rules = {"trait": "y,binary", "covariance": "intercept"}
    return dlong.run(**inputs(folder) | ONE_THREAD | rules | options)


@pytest.fixture(scope="module")
def unbroken(small):
    return run(small)


@pytest.fixture
def calls(monkeypatch):
    """Count the calls of each step. ``calls.stops[name] = n`` interrupts after n of them."""
    counted = Counter()
    counted.stops = {}

    def watch(name, step):
        def watched(*arguments, **keywords):
            if counted.stops.get(name) == counted[name]:
                del counted.stops[name]
                raise KeyboardInterrupt
            counted[name] += 1
            return step(*arguments, **keywords)

        return watched

    for name, module in STEPS.items():
        monkeypatch.setattr(module, name, watch(name, getattr(module, name)))
    return counted


def stop_before(module, name, verb, *arguments, **options):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(module, name, None)
        verb(*arguments, **options)


def test_a_run_that_is_stopped_at_every_step_repeats_none(small, unbroken, calls, tmp_path):
    calls.stops = {"_survey": 5, "_with_everybody": 1, "fit_null": 1, "_sweep_chromosome": 180}
    while calls.stops:
        with pytest.raises(KeyboardInterrupt):
            run(small, out=tmp_path)
    stop_before(gene_tests, "row_table", run, small, out=tmp_path)
    saved = tmp_path / ".dlong-checkpoints"
    assert not any(path.stat().st_mode & 0o077 for path in (saved, *saved.iterdir()))

    xr.testing.assert_equal(run(small, out=tmp_path), unbroken)
    once = {"_survey": 22, "ancestry_components": 1, "_with_everybody": 3, "fit_null": 2}
    assert calls == once | {"_sweep_chromosome": 10 * 22}
    assert dlong.load_null(tmp_path)[0].level.chromosomes and not saved.exists()


def test_damaged_or_stale_pieces_are_worked_out_again(small, unbroken, calls, tmp_path):
    copy, out = shutil.copytree(small, tmp_path / "copy"), tmp_path / "out"
    stop_before(gene_tests, "_scan", run, copy, out=out)
    first = calls.copy()
    for path in (out / ".dlong-checkpoints").iterdir():
        path.write_bytes(path.read_bytes()[:-1])
    stop_before(gene_tests, "_scan", run, copy, out=out)
    assert calls == first + first

    # Only the calls change: the people, the variants and the visits stay.
    bed = np.fromfile(copy / "array.bed", np.uint8)
    bed[3:] = bed[:2:-1].copy()
    bed.tofile(copy / "array.bed")
    calls.clear()
    assert not run(copy, out=out)["p_lbt"].equals(unbroken["p_lbt"])
    assert calls["_survey"] == 22 and calls["fit_null"] == 2


def test_a_selection_goes_on_unless_a_value_changed(small, calls, tmp_path):
    given = inputs(small) | ONE_THREAD | {"trait": "y", "subsamples": 2, "adjust": "none"}
    expected, whole = dlong.select(**given), calls.copy()
    calls.clear()
    calls.stops = {"screen_batch": 1, "select_terms": 0, "select_in_subsample": 1}
    while calls.stops:
        with pytest.raises(KeyboardInterrupt):
            dlong.select(**given, out=tmp_path)
    with pytest.raises(dlong.InputError, match="output of `dlong select`"):
        run(small, out=tmp_path)
    other = given | {"trait": "binary", "family": "binomial"}
    stop_before(joint_selection, "write_table", dlong.select, **other, out=tmp_path)
    xr.testing.assert_identical(dlong.select(**given, out=tmp_path), expected)
    assert calls == whole + whole and not (tmp_path / ".dlong-checkpoints").exists()


def test_quality_control_goes_on(small, calls, tmp_path):
    pytest.importorskip("sgkit")
    given = {"geno": small / "array.bed"} | ONE_THREAD
    expected, whole = dlong.qc(**given), calls.copy()
    stop_before(quality, "write_quality", dlong.qc, **given, out=tmp_path)
    xr.testing.assert_identical(dlong.qc(**given, out=tmp_path), expected)
    assert calls == whole + whole


DIES_ONCE_IN_EACH = """
import os, pathlib, signal
from dlong.background import common_variants, panel, polygenic_scores, relatives
from dlong.scanner import variant_scan

def sabotage(module, name):
    original = getattr(module, name)
    def dying(*arguments):
        if not (mark := pathlib.Path({folder!r}, "died in " + name)).exists():
            mark.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*arguments)
    setattr(module, name, dying)

sabotage(common_variants, "_survey")
sabotage(panel, "_read")
sabotage(relatives, "_with_everybody")
sabotage(polygenic_scores, "_sweep_chromosome")
sabotage(variant_scan, "scan_variants")
"""


@pytest.mark.system
def test_each_step_survives_a_killed_worker(small, tmp_path):
    (script := tmp_path / "dies.py").write_text(DIES_ONCE_IN_EACH.format(folder=str(tmp_path)))
    options = {"trait": "y", "single_variants": True, "single_min_mac": 1}
    expected = run(small, out=tmp_path / "threads", **options)
    with scheduler(tmp_path) as cluster, cluster.worker("--preload", script):
        options |= {"workers": None, "scheduler_file": cluster.file}
        xr.testing.assert_equal(run(small, out=tmp_path / "workers", **options), expected)
    assert len(list(tmp_path.glob("died in *"))) == 5
    (ours,), (theirs,) = (tmp_path.glob(f"{out}/variants/*.gz") for out in ("threads", "workers"))
    assert ours.read_bytes() == theirs.read_bytes()
