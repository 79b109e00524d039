from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import dlong
from dlong.background.given_predictions import read_predictions
from dlong.core.account import Account
from dlong.core.chromosomes import ELSEWHERE
from dlong.core.errors import InputError
from dlong.core.null_model import ChromosomeUpdate, PersonScores
from tests.genotypes.files import write_plink
from tests.sets.helpers import cohort_of

LOCO = ["FID_IID 7_7 a_1_a_1 0_007 x_x ", "1 0.5 -1 2 9 ", "23 1e-2 0.02 0.03 9 "]


def read(source, cohort, account=None):
    found = read_predictions(source, cohort, account or Account())
    return {chrom: values.tolist() for chrom, values in found.items() if chrom != ELSEWHERE}


def test_people_are_matched_by_either_form_of_id(write):
    path, expected = write("a.loco", *LOCO), {"1": [2, 0.5, -1], "X": [0.03, 0.01, 0.02]}
    assert read(path, cohort_of("007", "7", "a_1")) == expected
    assert read(path, cohort_of("0_007", "7_7", "a_1_a_1", with_family_id=True)) == expected


def test_a_moved_list_finds_the_traits_file(write):
    write("fit_2.loco", *LOCO)
    path = write("fit_pred.list", "hdl /gone/fit_1.loco", "LDL /gone/fit_2.loco")
    assert read(path, cohort_of("7"))["1"] == [0.5]
    with pytest.raises(InputError, match="none for the trait 'bmi'"):
        read(path, cohort_of("7", trait="bmi"))
    with pytest.raises(InputError, match="nor beside the list"):
        read(path, cohort_of("7", trait="hdl"))


def test_people_without_a_prediction_get_the_mean(write):
    account, path = Account(), write("a.loco", "FID_IID a_a b_b c_c", "1 1 NA 2")
    assert read(path, cohort_of("a", "b", "c", "d"), account) == {"1": [1, 1.5, 2, 1.5]}
    assert account.counts["trait ldl"]["people without a polygenic prediction"] == 2
    with pytest.raises(InputError, match="no prediction for 2 of the 3"):
        read(path, cohort_of("a", "b", "d"))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["FID_IID a_a b_b", "1 0.1"], "line 2: 1 predictions for 2"),
        (["FID_IID a_a b_b", "1 0.1 x"], "word 3"),
        (["FID_IID a_a b_b", "0 0.1 0.2"], "whole genome"),
        (["FID_IID f_a g_a", "1 0.1 0.2"], "several families"),
        (["FID_IID c_c", "1 0.1"], "None of the"),
        (["FID_IID a_a b_b"], "ends after its header"),
        (["FID_IID a_a b_b", "1 0 0", "2 0 0"], "the same for everybody"),
        (["FID_IID a_a B_B", "1 0.1 0.2"], "only by letter case"),
        (["FID_IID a_a b_b", "1 0.1 0.2", "1.0 0.1 0.2"], "line 3: chromosome 1 is listed twice"),
        ([], "not a .loco file"),
    ],
)
def test_errors_name_the_cause(write, lines, message):
    with pytest.raises(InputError, match=message):
        read(write("a.loco", *lines), cohort_of("a", "b"))


@pytest.mark.parametrize("label", ["1.0", "chr1", "01", '"1"', "NC_000001.11"])
@pytest.mark.parametrize("separator", " \t,")
def test_a_file_that_another_program_saved_again(write, label, separator):
    lines = (line.replace(" ", separator) for line in ('"FID_IID" a_a b_b', f"{label} 1 2"))
    assert read(write("a.loco", *lines), cohort_of("a", "b")) == {"1": [1, 2]}


def test_no_chromosome_is_tested_without_a_prediction(write, tmp_path):
    rng, ids = np.random.default_rng(0), [f"s{i}" for i in range(200)]
    calls, background = rng.binomial(2, 0.2, (2, 200)), rng.normal(0, 2, 200)
    y = background + 0.5 * calls[0] + rng.normal(size=200)

    def p_value(chrom, *listed):
        lines = (" ".join([label, *map(str, background)]) for label in listed)
        results = dlong.run(
            geno=write_plink(tmp_path / "geno", calls, chrom, ids=ids),
            pheno=pd.DataFrame({"IID": ids, "y": y}),
            trait="y",
            regions=write("regions.txt", "gene chrom start end", f"G {chrom} 1 999999999"),
            pred=write("y.loco", " ".join(["FID_IID", *ids]), *lines) if listed else None,
            max_maf=0.5,
            workers=1,
        )
        return results["p_lbt"].item()

    assert p_value("2", "1.0", "2.0") < p_value("2") / 10
    assert p_value("MT", "1", "2") == pytest.approx(p_value("MT", "1", "MT"))
    with pytest.raises(InputError, match="no prediction for"):
        p_value("3", "1", "2")
    with pytest.raises(InputError, match="no prediction for any genotyped"):
        p_value("2L", "1", "2")


def test_an_autosome_without_a_line_is_refused():
    update = ChromosomeUpdate(np.ones(2), np.zeros(2), 1.0)
    scores = PersonScores(np.zeros(2), np.ones(2), np.zeros((2, 1)))
    with pytest.raises(InputError, match="no prediction for chromosome 2, only for 1\\."):
        replace(scores, chromosomes={"1": update, ELSEWHERE: update}).for_chromosome("2")
