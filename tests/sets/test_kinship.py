import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from dlong.background.given_kinship import read_kinship
from dlong.core.account import Account
from dlong.core.errors import InputError
from tests.sets.helpers import cohort_of

COHORT = cohort_of("007", "7", "NA", "d")
# 007 and NA are parent and child, 7 and d identical twins.
EXPECTED = np.array([[1, 0, 0.5, 0], [0, 1, 0, 1], [0.5, 0, 1, 0], [0, 1, 0, 1]])
# The files list people in another order, with one who is not analysed.
IDS = ["d", "NA", "out", "7", "007"]
MATRIX = np.eye(5) - 0.01 * (1 - np.eye(5))
for i, j, value in [(0, 3, 1), (1, 4, 0.5), (2, 4, 0.25), (0, 1, 0.04)]:
    MATRIX[i, j] = MATRIX[j, i] = value
LOWER = [(i, j, MATRIX[i, j]) for i in range(5) for j in range(i + 1)]
PAIRS = [(IDS[i], IDS[j], value / 2) for i, j, value in LOWER if i != j]


def dense(source, cohort=COHORT, account=None, **options):
    kinship = read_kinship(source, cohort, account or Account(), **options)
    assert (kinship.first < kinship.second).all()
    upper = np.zeros((cohort.n_people,) * 2)
    np.add.at(upper, (kinship.first, kinship.second), kinship.relationship)
    return upper + upper.T + np.diag(kinship.diagonal)


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("FID1 ID1 FID2 ID2 N_SNP HetHet IBS0 Kinship", "f{0} {0} f{1} {1} 99 0.1 0.01 {2}"),
        ("#IID1\tIID2\tNSNP\tHETHET\tIBS0\tKINSHIP", "{0}\t{1}\t99\t0.1\t0.01\t{2}"),
        ("ID1 ID2 HetHet IBS0 Kinship", "{0} {1} 0.1 0.01 {2}"),
        ("Kinship,iid2,iid1", "{2},{0},{1}\n{2},{1},{0}"),
    ],
)
def test_tables_of_pairs(write, header, row):
    assert_allclose(dense(write("pairs.txt", header, *(row.format(*p) for p in PAIRS))), EXPECTED)


def test_both_of_kings_files_are_read(write):
    within = write("king.kin", "FID ID1 ID2 N_SNP Phi Kinship Error", "f 007 NA 9 0.5 0.25 0")
    between = write("king.kin0", "FID1 ID1 FID2 ID2 N_SNP Kinship", "g 7 h d 9 0.5")
    assert_allclose(dense(within), EXPECTED)
    assert_allclose(dense(between), EXPECTED)


def test_gcta_and_saige(write, tmp_path):
    write("a.grm.id", *(f"0 {name}" for name in IDS))
    assert_allclose(dense(write("a.grm.sp", *(f"{i} {j} {v}" for i, j, v in LOWER))), EXPECTED)
    binary = tmp_path / "a.grm.bin"
    np.array([value for _, _, value in LOWER], "<f4").tofile(binary)
    assert_allclose(dense(binary), EXPECTED)
    binary.write_bytes(binary.read_bytes()[:-4])
    with pytest.raises(InputError, match="cut short"):
        dense(binary)

    write("a.mtx.sampleIDs.txt", *IDS)
    lines = ["%%MatrixMarket matrix coordinate real symmetric", "5 5 15"]
    lines += [f"{i + 1} {j + 1} {v}" for i, j, v in LOWER]
    assert_allclose(dense(write("a.mtx", *lines)), EXPECTED)
    with pytest.raises(InputError, match="cut short"):
        dense(write("a.mtx", *lines[:-1]))


@pytest.mark.parametrize("factor", [0.5, 1])
def test_a_matrix_gets_its_scale_from_the_diagonal(tmp_path, factor):
    frame, path = pd.DataFrame(MATRIX * factor, IDS, IDS), tmp_path / "kinship.csv"
    assert_allclose(dense(frame), EXPECTED)
    assert_allclose(dense(frame[IDS[::-1]]), EXPECTED)
    for layout in ({}, {"index": False}, {"sep": " ", "index_label": False}):
        frame.to_csv(path, **layout)
        assert_allclose(dense(path), EXPECTED)
    long = [(IDS[i], IDS[j], value * factor) for i, j, value in LOWER]
    assert_allclose(dense(pd.DataFrame(long, columns=["IID1", "IID2", "kinship"])), EXPECTED)


def test_threshold_is_on_the_kinship_scale_and_counted():
    account, frame = Account(), pd.DataFrame(MATRIX, IDS, IDS)
    assert dense(frame, minimum=0.02)[2, 3] == 0.04
    assert dense(frame, minimum=0).min() == 0
    dense(frame, cohort_of("007", "7", "NA", "d", "e"), account)
    assert account.counts["kinship"]["pairs below --kinship-min, taken as unrelated"] == 7
    assert account.counts["trait ldl"] == {
        "related pairs": 2,
        "related pairs with a person not analysed": 1,
        "pairs as close as identical twins": 1,
        "people absent from the kinship matrix": 1,
    }


@pytest.mark.parametrize(
    "lines",
    [
        ["007 NA 0.5", "7 d 1"],
        ["a b r", "007 NA 0.5", "7 d 1"],
        ["IID1 IID2 kinship", "007 NA 0.5", "7 d 1"],
    ],
)
def test_an_unclear_scale_is_asked_for(write, lines):
    path = write("pairs.txt", *lines)
    with pytest.raises(InputError, match="--kinship-scale"):
        dense(path)
    assert_allclose(dense(path, scale="relationship"), EXPECTED)


def test_a_child_is_not_the_twin_of_both_parents(write):
    with pytest.raises(InputError, match="--kinship-scale"):
        dense(write("pairs.txt", "IID1 IID2 kinship", "007 NA 0.5", "007 d 0.5"))


def test_paired_ids(write):
    path = write("a.kin0", "FID1 IID1 FID2 IID2 KINSHIP", "f 1 g 1 0.25", "f 2 h 9 0.1")
    assert dense(path, cohort_of("f_1", "f_2", "g_1", with_family_id=True))[0, 2] == 0.5
    with pytest.raises(InputError, match="several families"):
        dense(path, cohort_of("1", "2"))
    path = write("b.txt", "IID1 IID2 kinship", "1 2 0.25")
    assert dense(path, cohort_of("f_1", "g_2", with_family_id=True))[0, 1] == 0.5


def test_a_table_without_pairs_means_no_relatives(write):
    assert_allclose(dense(write("a.kin0", "#FID1 IID1 FID2 IID2 KINSHIP")), np.eye(4))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["IID1 IID2 kinship", "secret1 secret2 0.25"], "None of the 2 people"),
        (["IID1 IID2 kinship", "secret d 0.25", "d secret 0.1"], "two different values"),
        (["IID1 IID2 relationship", "secret d 25"], "identical twins have 0.5"),
        (["IID1 IID2 kinship", "secret d high"], "line 2"),
        (["secret1 secret2 x y", "1 2 3 4"], "neither a table"),
    ],
)
def test_errors_name_the_cause_and_no_person(write, lines, message):
    with pytest.raises(InputError, match=message) as caught:
        dense(write("pairs.txt", *lines))
    assert "secret" not in str(caught.value)


def test_gmmat_example(public_data):
    path = public_data / "gmmat" / "GRM.txt.bz2"
    matrix = pd.read_csv(path, sep="\t").to_numpy()
    cohort = cohort_of(*map(str, range(1, 401)))
    assert_allclose(dense(path, cohort), np.where(matrix >= 0.05, matrix, 0))


@pytest.mark.skipif(not shutil.which("plink2"), reason="needs plink2")
def test_plinks_formats_agree(reference, tmp_path):
    fileset, out = reference / "family" / "geno", tmp_path / "out"
    people = [line.split()[:2] for line in fileset.with_suffix(".fam").read_text().splitlines()]
    (tmp_path / "keep").write_text("".join(f"{fid} {iid}\n" for fid, iid in people[:60]))
    cohort = cohort_of(*sorted(iid for _, iid in people[:60]))
    common = ["plink2", "--bfile", fileset, "--keep", tmp_path / "keep", "--out", out]
    for flags in (["--make-king-table", "--make-king", "--make-rel"], ["--make-grm-bin"]):
        small = ["--nonfounders", "--maf", "0.05", "--threads", "1", "--memory", "700"]
        subprocess.run([*common, *small, *flags], check=True, capture_output=True)
    king, related = dense(f"{out}.kin0", cohort), dense(f"{out}.rel", cohort)
    assert min(np.count_nonzero(king), np.count_nonzero(related)) > 100
    assert_allclose(dense(f"{out}.king", cohort), king, atol=1e-5)
    assert_allclose(dense(f"{out}.grm.bin", cohort), related, atol=1e-5)

    def run(flags):
        subprocess.run([*common, *small, *flags.split()], check=True, capture_output=True)

    for shape in ("triangle bin", "triangle bin4", "bin", "square0 bin4", "square", "square0 zs"):
        run(f"--make-king {shape} --make-rel {shape}")
        ending = ".bin" if "bin" in shape else ".zst" if "zs" in shape else ""
        assert_allclose(dense(f"{out}.king{ending}", cohort), king, atol=1e-5)
        assert_allclose(dense(f"{out}.rel{ending}", cohort), related, atol=1e-5)
    run("--make-king-table zs counts cols=+sid,+ibs1 --make-grm-list id-header")
    assert_allclose(dense(f"{out}.kin0.zst", cohort), king, atol=1e-5)
    assert_allclose(dense(f"{out}.grm", cohort), related, atol=1e-5)
    run("--make-grm-list zs")
    assert_allclose(dense(f"{out}.grm.zst", cohort), related, atol=1e-5)
    run("--make-rel cov")
    with pytest.raises(InputError, match="without PLINK's 'cov'"):
        dense(f"{out}.rel", cohort)


@pytest.mark.parametrize("unknown", ["-inf", "nan", "-nan"])
def test_plinks_pairs_without_an_estimate_are_unrelated(write, tmp_path, unknown):
    rows = ["007 NA 9 0.25", "7 d 9 0.5", f"007 d 9 {unknown}"]
    assert_allclose(dense(write("a.kin0", "#IID1 IID2 NSNP KINSHIP", *rows)), EXPECTED)
    write("a.king.id", "#IID SID", "007 x", "7 x", "NA x", "d x")
    triangle = [unknown, f"0.25 {unknown}", "0 0.5 -0.02"]
    assert_allclose(dense(write("a.king", *triangle)), EXPECTED)
    np.array(" ".join(triangle).split(), float).tofile(tmp_path / "a.king.bin")
    assert_allclose(dense(tmp_path / "a.king.bin"), EXPECTED)


def test_one_piece_of_a_parallel_run_is_refused(write):
    with pytest.raises(InputError, match="one piece of a --parallel run"):
        dense(write("a.kin0.1", "#IID1 IID2 NSNP KINSHIP", "007 NA 9 0.25"))


@pytest.mark.parametrize(("program", "diagonal"), [("king", -1), ("grm", 0)])
def test_a_binary_matrix_that_ends_in_zeros_is_refused(write, tmp_path, program, diagonal):
    write(f"a.{program}.id", *(f"0 {name}" for name in [*IDS, *range(100, 135)]))
    matrix = np.eye(40) + np.random.default_rng(0).normal(0, 0.003, (40, 40))
    values, binary = matrix[np.tril_indices(40, diagonal)], tmp_path / f"a.{program}.bin"
    values.astype("<f4").tofile(binary)
    assert_allclose(dense(binary), np.eye(4), atol=0.02)
    values[len(values) // 2 :] = 0
    values.astype("<f4").tofile(binary)
    with pytest.raises(InputError, match="ends in zeros"):
        dense(binary)
