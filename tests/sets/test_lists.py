import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.files.words import read_words, word_blocks
from tests.sets.helpers import compiled, genotypes_of, genotypes_of_bim, members

GENOTYPES = genotypes_of("1:10:A:C a", "1:20:G:T b", "1:30:A:AT c", "2:5:C:G d")
SET_LIST = ["G1 1 10 c,a,b,absent,a", "G2 chr3 77 lost", "G3 2 5 d"]
ANNOTATIONS = ["a G1 LoF", "b G1 missense(>=1/5)", "absent G1 LoF", "d G3 LoF", "d G1 LoF"]
MASKS = ["M1 LoF", "M2 LoF,missense(>=1/5)", "M3 NULL"]


def test_regenie_masks():
    account = Account()
    sets = compiled(GENOTYPES, account, set_list=SET_LIST, anno_file=ANNOTATIONS, mask_def=MASKS)
    assert members(sets, "M1") == {"G1": [0], "G2": [], "G3": [3]}
    assert members(sets, "M2")["G1"] == [0, 1]
    assert members(sets, "M3")["G1"] == [2]
    assert sets.n_listed.tolist() == [[2, 3, 1], [0, 0, 1], [1, 1, 0]]
    assert (sets.chrom.tolist(), sets.start.tolist()) == (["1", "3", "2"], [10, 77, 5])
    counts = account.counts["sets"]
    assert counts["listed variants not in the genotypes"] == 2
    assert counts["variants listed again in a set"] == 1
    assert counts["annotations of variants outside the set list"] == 1


def test_fourth_column_is_a_domain_unless_it_is_a_weight():
    options = {"set_list": SET_LIST[:1], "mask_def": ["M x"]}
    sets = compiled(GENOTYPES, anno_file=["a G1 N x", "b G1 C x", "a G1 C x"], **options)
    assert members(sets) == {"G1": [0, 1], "G1.N": [0], "G1.C": [0, 1]}
    sets = compiled(GENOTYPES, anno_file=["b G1 x 2", "a G1 x .5"], weights_col=4, **options)
    assert (sets.weight.tolist(), sets.weight_rule) == ([0.5, 2], "replace")


def test_given_frequencies_are_folded():
    sets = compiled(GENOTYPES, set_list=SET_LIST, aaf_file=["a 0.99 0", "c,0.001"])
    assert_array_equal(sets.frequency, [0.01, np.nan, 0.001, np.nan])
    afreq = ["#CHROM POS ID REF ALT ALT_FREQS", "1 10 a A G,C 0.3,0.2", "1 20 b G T nan"]
    sets = compiled(GENOTYPES, set_list=SET_LIST, aaf_file=afreq)
    assert_array_equal(sets.frequency, [0.2, np.nan, np.nan, np.nan])


def test_saige_old_and_new_agree():
    old = ["G1\tchr1:20_G/T;0.6\tchr1:10_A/C;2", "G2 chr2:5_C/G"]
    new = ["G1 weight 0.6 2", "G1 var 1:20:G:T a", "G2 var d"]
    for lines in (old, new):
        sets = compiled(GENOTYPES, group_file=lines)
        assert members(sets) == {"G1": [0, 1], "G2": [3]}
        assert_array_equal(sets.weight, [2, 0.6, np.nan])


def test_saige_masks():
    lines = ["G var a b c a", "G anno lof missense other missense"]
    sets = compiled(GENOTYPES, group_file=lines, masks="lof,missense;lof,other:lof")
    assert [members(sets, mask)["G"] for mask in sets.masks] == [[0], [0, 1], [0, 2]]
    assert compiled(GENOTYPES, group_file=lines).masks == ("lof", "missense;lof", "all")


def test_chrom_keeps_ids_and_places_unmatched_sets_by_their_names():
    lines = ["G var a", "G var d", "H var chr2:900:A:C", "I var unknown"]
    assert compiled(GENOTYPES, group_file=lines).chrom.tolist() == ["1", "2", "2", "0"]
    assert members(compiled(GENOTYPES, group_file=lines, chrom="chr2")) == {"G#2": [3], "H": []}


def test_set_id_from_a_frame_or_quoted_text():
    frame = pd.DataFrame({"set": ["=1+1", "NA", "=1+1"], "variant": ["b", "d", "a"]})
    for source in (frame, ['"=1+1","b"', "NA\td", ",", "=1+1  a"]):
        assert members(compiled(GENOTYPES, set_id=source)) == {"=1+1": [0, 1], "NA": [3]}


def test_a_title_above_a_set_id_file_is_no_set():
    lines = ["G 1:20:G:T", "H rs999"]
    for title in (["Candidate genes"], ["Exomes 2024", "Gene Marker"], []):
        assert members(compiled(GENOTYPES, set_id=title + lines)) == {"G": [1], "H": []}
    assert members(compiled(GENOTYPES, set_id=["G a", *lines]))["G"] == [0, 1]


def test_a_mask_of_only_synonymous_variants_is_a_control():
    def controls(*lines):
        masks = list(lines)
        return compiled(GENOTYPES, anno_file=["a G lof", "b G synonymous"], mask_def=masks).controls

    assert controls("M1 lof", "M2 synonymous") == ("M2",)
    assert controls("M1 lof", "synonymous lof,synonymous") == ()
    assert controls("M2 synonymous") == ()


def test_weights_for_regions_leave_out_the_unweighted():
    account = Account()
    weights = ["ID CADD", "d 4", "chr1:20:G:T 3"]
    sets = compiled(GENOTYPES, account, window=50, variant_weights=weights, multiply_weights=True)
    assert members(sets) == {"1:1-50": [1], "1:26-75": [], "2:1-50": [3]}
    assert (sets.weight.tolist(), sets.weight_rule) == ([3, 4], "multiply")
    assert "no weight for 3" in account.warnings[0]


def test_split_and_unsplit_sites_agree():
    listed = ["G 1:9:A:ATT", "H rs1", "I rs3"]
    split = genotypes_of("1:9:AT:A rs1", "1:9:A:ATT rs1", "1:50:A:C rs3")
    unsplit = genotypes_of("1:9:AT:A rs1", "1:9:AT:ATTT rs1", "1:50:A:C rs2;rs3")
    for genotypes in (split, unsplit):
        assert members(compiled(genotypes, set_id=listed)) == {"G": [1], "H": [0, 1], "I": [2]}


def test_a_variant_genotyped_twice_counts_once():
    genotypes = genotypes_of("1:9:A:C a", "1:9:A:C b", "1:12:A:C c", unusable=[2])
    sets = compiled(genotypes, set_id=["G a", "G b", "G c", "H b"])
    assert members(sets) == {"G": [0], "H": [0]}
    assert sets.n_listed[:, 0].tolist() == [2, 1]


def matched(genotyped, listed, ref_is_known=True, **options):
    genotypes = genotypes_of(*genotyped, ref_is_known=ref_is_known)
    return members(compiled(genotypes, set_id=[f"G {name}" for name in listed], **options))["G"]


def test_swapped_substitutions_match_and_swapped_indels_do_not():
    listed = ["1:1:A:C", "1:2:A:AT"]
    assert matched(["1:1:C:A", "1:2:A:AT"], listed) == [0, 1]
    assert matched(["1:1:A:C", "1:2:AT:A"], listed) == [0]
    assert matched(["1:1:A:C", "1:2:AT:A", "1:2:A:AT"], listed) == [0, 2]
    assert matched(["1:1:C:A"], listed, ref_is_known=False) == [0]


@pytest.mark.parametrize(
    ("genotyped", "ref_is_known"),
    [(["1:1:C:A", "1:2:AT:A"], True), (["1:1:A:C", "1:2:A:AT"], False)],
)
def test_order_is_asked_for_where_it_matters(genotyped, ref_is_known):
    listed = ["1:1:A:C", "1:2:A:AT"]
    with pytest.raises(InputError, match="--swapped-indels"):
        matched(genotyped, listed, ref_is_known)
    assert matched(genotyped, listed, ref_is_known, swapped_indels="match") == [0, 1]


def test_a_wholly_swapped_file_gives_the_same_sets():
    alleles = [(p, "A", "C") for p in range(1, 21)] + [(30, "A", "AT"), (30, "AT", "A")]
    listed = [f"1:{p}:{ref}:{alt}" for p, ref, alt in alleles[:-1]]
    assert matched([f"1:{p}:{alt}:{ref}" for p, ref, alt in alleles], listed) == list(range(21))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set_id": ["G rs1"]}, "The IDs differ"),
        ({"set_id": ["G 7:1:A:C"]}, "list is on chromosome 7"),
        ({"set_id": ["G 1:1:A:C"]}, "genome build"),
        ({"set_id": ["G a", "G 1 10 A C 1"]}, "line 2.*--gmmat-groups"),
        ({"set_id": [""]}, "is empty"),
        ({"gmmat_groups": ["G 1 10 A C 1", "G 1 10 A C 2"]}, "two weights"),
        ({"gmmat_groups": ["G 1 10 A C NA"]}, "line 1: word 6 should be a weight"),
        ({"group_file": ["G var a b", "G anno lof"]}, "line 2: 1 anno entries for 2"),
        ({"group_file": ["G var a", "H anno lof"]}, "line 2.*no var line"),
        ({"group_file": ["G a;1 b"]}, "some variants have a weight"),
        ({"group_file": ["G var a", "G anno lof"], "masks": "LoF"}, "letter case"),
        ({"set_list": SET_LIST, "anno_file": ["G1 a LoF"], "masks": "LoF"}, "annotates no"),
        ({"set_list": ["G 1 x a"]}, "word 3 should be a position"),
        ({"set_list": SET_LIST, "aaf_file": ["a 1.5"]}, "from 0 to 1"),
        ({"set_list": SET_LIST, "variant_weights": ["a 1", "a 2"]}, "two different weights"),
        ({}, "Say which variants"),
    ],
)
def test_errors_name_the_cause(options, message):
    with pytest.raises(InputError, match=message):
        compiled(GENOTYPES, **options)


@pytest.mark.parametrize("annotations", ["annotations", "annotationsV2"])
def test_regenie_example(public_data, annotations):
    def path(suffix):
        return public_data / "regenie" / f"example_3chr.{suffix}"

    genotypes = genotypes_of_bim(path("bim"))
    sets = compiled(
        genotypes, set_list=path("setlist"), anno_file=path(annotations), mask_def=path("masks")
    )
    lines = [line.split() for line in path(annotations).read_text().splitlines()]
    for gene, _, _, listed in map(str.split, path("setlist").read_text().splitlines()):
        expected = {w[0] for w in lines if (w[1], w[-1]) == (gene, "pLof")} & {*listed.split(",")}
        assert set(genotypes.variants["id"][members(sets, "M1")[gene]]) == expected
    assert members(sets, "M1")["SET1"]


@pytest.mark.parametrize("name", ["chrposa1a2", "chrposa1a2_withWeights", "snpid"])
def test_saige_examples(public_data, name):
    genotypes = genotypes_of_bim(public_data / "saige" / "genotype_100markers.bim")
    sets = compiled(genotypes, group_file=public_data / "saige" / f"group_new_{name}.txt")
    assert members(sets)["GENE1"] == list(range(50))
    assert members(sets)["GENE2"] == list(range(50, 100))
    assert members(sets, "lof")["GENE1"][:10] == list(range(10))


def test_gmmat_example(public_data):
    path = public_data / "gmmat" / "SetID.withweights.txt"
    sets = compiled(genotypes_of_bim(path.with_name("geno.bim")), gmmat_groups=path)
    listed = pd.read_csv(path, sep="\t", header=None)
    assert_array_equal(sets.variant + 1, listed[2])
    assert_array_equal(sets.weight, listed[5])
    assert (len(sets), sets.weight_rule) == (9, "multiply")


@pytest.mark.parametrize("joiner", ["&", ",", ";", "|", ", "])
@pytest.mark.parametrize("separator", ["\t", ","])
def test_joined_consequences_are_in_the_masks_of_each(joiner, separator):
    rows = [("a", f"splice{joiner}lof"), ("b", "lof"), ("c", f"missense{joiner}splice")]
    lines = [separator.join([name, "G", category]) for name, category in rows]
    sources = [{"anno_file": lines}]
    if " " not in joiner:
        sources.append({"group_file": ["G var a b c", "G anno " + " ".join(c for _, c in rows)]})
    for source in sources:
        sets = compiled(GENOTYPES, masks="lof,splice,missense;lof", **source)
        assert [members(sets, mask)["G"] for mask in sets.masks] == [[0, 1], [0, 2], [0, 1, 2]]


@pytest.mark.parametrize("footer", ["Total 1", "TOTAL,1,10,,", "Grand total: 1 variant", "(1 row)"])
@pytest.mark.parametrize(
    ("option", "line", "others"),
    [
        ("set_id", "G a", {}),
        ("set_list", "G 1 10 a", {}),
        ("group_file", "G var a", {}),
        ("group_file", "G 1:10_A/C", {}),
        ("gmmat_groups", "G 1 10 A C 1", {}),
        ("anno_file", "a G lof", {"masks": "lof"}),
        ("aaf_file", "a 0.1", {"set_id": ["G a"]}),
        ("variant_weights", "a 0.1", {"set_id": ["G a"]}),
    ],
)
def test_a_total_is_not_a_set(option, line, others, footer):
    assert members(compiled(GENOTYPES, **{option: [line, footer]}, **others)) == {"G": [0]}


def test_a_header_is_not_a_set_but_a_set_may_be_named_total():
    assert members(compiled(GENOTYPES, set_id=["SetID SNP", "Total a"])) == {"Total": [0]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"set_id": ["G;a", "G;b"]}, "semicolons"),
        ({"set_list": ["G;1;10;a,b", "H;1;10;a"]}, "semicolons"),
        ({"set_id": ["G a"], "variant_weights": ["b n/a", "a 1"]}, "line 1: word 2"),
    ],
)
def test_a_spreadsheets_habits_are_named(options, message):
    with pytest.raises(InputError, match=message):
        compiled(GENOTYPES, **options)


def test_words_are_those_that_python_splits(tmp_path, monkeypatch):
    monkeypatch.setattr("dlong.files.words.BLOCK_CHARACTERS", 30)
    text = "".join(np.random.default_rng(1).choice(list("ab#é  \t\f\n"), 3000))
    (path := tmp_path / "words.txt").write_text(text)
    lines = enumerate(map(str.split, text.split("\n")), 1)
    expected = [(number, row) for number, row in lines if row and not row[0].startswith("#")]
    for blocks, most in (([read_words(path)], None), (word_blocks(path, most=2), 2)):
        found = [(b.lines[k], b.row(k)) for b in blocks for k in range(len(b))]
        assert found == [(number, row[:most]) for number, row in expected]
