"""A stopped scan's batches serve the same inputs, and no others."""

import shutil
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import dlong
from dlong.api import gene_tests as scanning
from dlong.core.account import Count, Message
from dlong.execution.checkpoints import Checkpoints
from dlong.files.storage import Location
from tests.cluster.conftest import resumed_batches


def nothing(folder):
    pass


def one_call(folder):
    content = bytearray((folder / "geno.bed").read_bytes())
    content[3] ^= 0b11
    (folder / "geno.bed").write_bytes(content)


def one_region(folder):
    text = (folder / "regions.tsv").read_text()
    (folder / "regions.tsv").write_text(text.replace("\t1000\t", "\t1001\t", 1))


def one_value(folder):
    visits = pd.read_csv(folder / "pheno.tsv", sep="\t")
    visits.loc[0, "y"] += 1
    dlong.fit(visits, "y", covariance="intercept", out=folder / "null")


def one_person(folder):
    text = (folder / "geno.fam").read_text()
    (folder / "geno.fam").write_text(text.replace("P0 P0 0 0 0 -9\nP1 P1", "P1 P1 0 0 0 -9\nP0 P0"))


@pytest.mark.parametrize("change", [nothing, one_call, one_region, one_value, one_person])
def test_batches_are_reused_unless_an_input_changed(study, tmp_path, monkeypatch, change):
    copy = replace(study, folder=shutil.copytree(study.folder, tmp_path / "study"))
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(scanning, "row_table", None)
        copy.scan(tmp_path / "out", workers=1)
    change(copy.folder)
    copy.scan(tmp_path / "out", workers=1)
    assert resumed_batches(tmp_path / "out") == (study.n_batches if change is nothing else 0)


@dataclass
class Foreign:
    value: int


def test_values_come_back_with_their_types_but_only_dlongs_own_records(tmp_path):
    R, note = sparse.csc_array(np.tri(3, 2)), Message("{n} left", n=Count.visits(3))
    Checkpoints(Location.of(tmp_path), "f").save("ours", {(1, "a"): [R, note, np.float32(0.1)]})
    Checkpoints(Location.of(tmp_path), "f").save("theirs", Foreign(1))

    saved = Checkpoints(Location.of(tmp_path), "f")
    matrix, message, number = saved.load("ours")[1, "a"]
    assert (matrix.toarray() == np.tri(3, 2)).all() and message.values["n"].unit == "visits"
    assert type(number) is np.float32 and number == np.float32(0.1)
    assert saved.load("theirs") is None and saved.about(1).load("ours") is None
