import sys

import pytest

import dlong


def test_without_sgkit_the_remedy_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "sgkit", None)
    with pytest.raises(dlong.InputError, match=r"pip install 'sgkit>=0.10'"):
        dlong.qc("geno.bed", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_percentage_is_not_taken_for_a_rate():
    with pytest.raises(dlong.InputError, match="--sample-call-rate must be from 0 to 1"):
        dlong.qc("geno.bed", sample_call_rate=95)


def test_only_the_report_options_that_apply_are_taken():
    with pytest.raises(TypeError, match="top_genes"):
        dlong.qc("geno.bed", top_genes=3)
    with pytest.raises(dlong.InputError, match="--min-cell"):
        dlong.qc("geno.bed", min_cell=-1)
