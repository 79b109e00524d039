"""Genes and masks from the annotations of VEP or snpEff."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dlong.core.account import Account, Count, some_names
from dlong.core.errors import InputError
from dlong.files.text import File, as_location
from dlong.genotypes.info_fields import Sites, is_vcf, open_sites, open_vcf_sites
from dlong.genotypes.sources import STORE, expand, locate
from dlong.options.sets import SetOptions
from dlong.sets.annotated_genes import CLASSES, UNSURE_LABEL, AnnotatedGenes, read_annotated_genes
from dlong.sets.annotated_vcf import AnnotatedVcf
from dlong.sets.annotations import AnnotationFile
from dlong.sets.consequences import predictors
from dlong.sets.listed_sets import ListedSets
from dlong.sets.loci import Loci
from dlong.sets.mask_rules import Combination, Condition, Rule, conditions, parse_rule, spelled
from dlong.sets.masks import MAX_MASKS, read_definitions
from dlong.sets.vep_table import VepTable

SECTION = "annotations"
DAMAGING = "plof+damaging"
DEFAULT_MASKS = ("plof", DAMAGING, "plof+missense", "synonymous")
ENSEMBL_GENE = r"ENS[A-Z]*G\d"
NO_SETS = (
    "Say which variants to test together: --annotations, --regions, --window, --set-list, "
    "--group-file, --set-id or --gmmat-groups. The genotypes hold no annotation of VEP or snpEff"
)


def chosen_rules(options: SetOptions) -> dict[str, Rule]:
    """Return the masks that the options define. None stands for the default ones."""
    if options.is_given("mask_def"):
        defined = read_definitions(options.mask_def).categories
        rules = {name: _any_of(sorted(words or ())) for name, words in defined.items()}
    else:
        rules = {spec: _any_of(re.split("[+:;]", spec)) for spec in options.masks}
    for text in options.mask:
        name, equals, rule = map(str.strip, text.partition("="))
        if not equals or not re.fullmatch(r"\w[\w.+-]*", name):
            raise InputError(
                f"--mask {text[:200]!r} should be a name, = and a rule, in quotes: "
                '--mask "severe=plof or REVEL >= 0.7".'
            )
        if name in rules:
            raise InputError(f"Two masks are named {name!r}. Rename one.")
        rules[name] = parse_rule(rule)
    if len(rules) > MAX_MASKS:
        raise InputError(f"There are {len(rules)} masks, and one run takes {MAX_MASKS}.")
    return rules


def _any_of(words: Sequence[str]) -> Rule:
    return Combination("or", tuple(Condition(word.strip()) for word in words))


def read_own_annotations(
    geno: Sequence[Any], rules: dict[str, Rule], lists_all: bool
) -> tuple[ListedSets, Account]:
    """Read the annotations in the genotypes' files, on a worker that sees them."""
    located, account = locate(geno) if geno else [], Account()
    sites = [each for source in located for each in open_sites(*source)]
    if not any(each.annotation_id for each in sites):
        is_store = any(kind == STORE for kind, _ in located)
        remedy = ": if their VCF did, give it to --annotations, or import it anew" * is_store
        raise InputError(f"{NO_SETS}{remedy}.{_old_snpeff(sites)}")
    return _listed(_annotated(sites, account), rules, lists_all, account), account


def read_given_annotations(
    options: SetOptions, rules: dict[str, Rule], loci: Loci, account: Account
) -> ListedSets:
    files: list[AnnotationFile] = []
    paths = (path for given in options.annotations for path in expand(as_location(given)))
    for location in {path.url: path for path in paths}.values():
        if location.url.endswith((".tbi", ".csi")):
            continue
        if location.url.endswith(".zip") or location.fs.isdir(location.url):
            sites = open_sites(STORE, location)
        elif is_vcf(file := File(location)):
            sites = [open_vcf_sites(location, file)]
        else:
            files.append(VepTable(file, loci))
            continue
        if not any(each.annotation_id for each in sites):
            raise InputError(
                f"The header of {sites[0].name} describes neither VEP's CSQ nor snpEff's ANN. "
                f"Annotate it with one of them.{_old_snpeff(sites)}"
            )
        files += _annotated(sites, account)
    theirs = None if options.same_build else loci.genome.build
    if other := next((f for f in files if theirs and f.build not in (None, theirs)), None):
        raise InputError(
            f"{other.name} is on the genome build {other.build}, and the genotypes on {theirs}. "
            "Annotate the genotypes' own variants. If both are on one build after all, give "
            "--same-build."
        )
    if not files:
        raise InputError("--annotations names only an index. Give the file that it belongs to.")
    return _listed(files, rules, bool(options.genes), account)


def _old_snpeff(sites: list[Sites]) -> str:
    is_old = any("EFF" in each.fields for each in sites)
    return " snpEff's old field EFF is not read: run it without -formatEff." * is_old


def _annotated(sites: list[Sites], account: Account) -> list[AnnotationFile]:
    for each in sites:
        if not each.annotation_id:
            account.warn("{name} has no annotations, so its genes are not tested.", name=each.name)
    return [AnnotatedVcf(each, key) for each in sites if (key := each.annotation_id)]


def _listed(
    files: list[AnnotationFile], given: dict[str, Rule], lists_all: bool, account: Account
) -> ListedSets:
    """With `lists_all`, a gene without a variant in any mask is a set too."""
    scores = list(dict.fromkeys(name for file in files for name in predictors(file.fields)))
    defaults = (name for name in DEFAULT_MASKS if scores or name != DAMAGING)
    rules = given or {name: _any_of(name.split("+")) for name in defaults}
    asked = list(dict.fromkeys(each for rule in rules.values() for each in conditions(rule)))
    if not scores and any(str(each).lower() == "damaging" for each in asked):
        raise InputError(
            f"A mask asks for damaging variants, but {files[0].name} has no REVEL, AlphaMissense, "
            "CADD, or SIFT with PolyPhen. Add one, or define the mask on a field with --mask."
        )
    parts = [read_annotated_genes(file, list(rules.values())) for file in files]
    genes, gene = _joined_genes(parts)
    bits = np.concatenate([part.bits for part in parts])
    has_variants = np.bincount(gene, bits > 0, len(genes)) > 0
    is_copy = _is_refseq_copy(genes, has_variants)
    is_set = ~is_copy & (has_variants | lists_all) & (np.bincount(gene, None, len(genes)) > 0)
    kept = is_set[gene]

    counts = sum((part.counts for part in parts), Counter[str]())
    counts["RefSeq genes left out, which Ensembl has too"] = int(np.sum(is_copy & has_variants))
    for label, number in (+counts).items():
        account.count(SECTION, label, Count.things(number))
    for k, name in enumerate(rules):
        n_members = np.count_nonzero(bits[kept] & np.uint64(1 << k))
        account.count(SECTION, f"variants in the mask {name}", Count.things(n_members))
    met = set().union(*(part.met for part in parts))
    unmet = [str(each) for each in asked if each not in met and str(each).lower() not in CLASSES]
    source = some_names((file.name for file in files), 1)
    if not has_variants.any():
        cause = f"No annotation meets {', '.join(unmet)}." if unmet else "It has no coding variant."
        raise InputError(
            f"No variant of {source} is in a mask ({', '.join(rules)}). {cause} Define masks with "
            "--mask, or give --regions."
        )
    _explain(parts, scores, asked, unmet, counts[UNSURE_LABEL], account)
    genes = genes[is_set]
    return ListedSets(
        source,
        genes["symbol"].where(genes["symbol"] != "", genes["gene_id"]).tolist(),
        (np.cumsum(is_set) - 1)[gene[kept]],
        pa.concat_arrays([part.variant for part in parts]).filter(kept),
        masks=tuple(rules),
        definitions=tuple(map(spelled, rules.values())),
        bits=bits[kept],
        gene_id=genes["gene_id"].tolist(),
        has_ids=False,
    )


def _joined_genes(parts: list[AnnotatedGenes]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the distinct genes, and each pair's. A gene may go on in the next file."""
    genes = pd.concat([part.genes for part in parts], ignore_index=True)
    starts = np.cumsum([0, *(len(part.genes) for part in parts)])
    rows = np.concatenate([start + part.gene for start, part in zip(starts, parts, strict=False)])
    return genes.drop_duplicates("gene_id"), pd.factorize(genes["gene_id"])[0][rows]


def _is_refseq_copy(genes: pd.DataFrame, has_variants: np.ndarray) -> np.ndarray:
    """VEP's --merged cache has most genes twice."""
    is_ensembl = genes["gene_id"].str.match(ENSEMBL_GENE).to_numpy(bool)
    symbols = set(genes["symbol"][is_ensembl & has_variants]) - {""}
    return ~is_ensembl & genes["symbol"].isin(symbols).to_numpy()


def _explain(
    parts: list[AnnotatedGenes],
    scores: list[str],
    asked: list[Condition],
    unmet: list[str],
    n_unsure: int,
    account: Account,
) -> None:
    for has_loftee in {part.has_loftee for part in parts}:
        basis = "LOFTEE's HC" if has_loftee else "their consequence, where LOFTEE rates none"
        account.note(SECTION, "Losses of function (plof) go by {basis}.", basis=basis)
    if scores:
        account.note(SECTION, "Damaging goes by {scores}.", scores=", ".join(scores))
    else:
        account.note(SECTION, "No score tells damaging missense variants from others.")
    for condition in asked:
        if "<" in condition.operator:
            account.note(
                SECTION,
                "A variant without {field} fails {condition}, and passes not {field} {other}.",
                field=condition.word,
                condition=str(condition),
                other=f"{'>' if '=' in condition.operator else '>='} {condition.values[0]}",
            )
    if unmet:
        account.warn("No annotation meets {unmet}, which masks name.", unmet=", ".join(unmet))
    if n_unsure:
        account.warn(
            "{n} annotations could be of either of two alleles, and were left out. Annotate the "
            "variants after `bcftools norm` has split them, or run VEP with --allele_number.",
            n=Count.things(n_unsure),
        )
