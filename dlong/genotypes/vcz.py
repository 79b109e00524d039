"""The arrays of VCF Zarr, whether in a store or in an `xarray.Dataset`."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.chromosomes import genome_lines
from dlong.core.errors import InputError
from dlong.genotypes import call_filter
from dlong.genotypes.array_calls import ArrayCalls, CallArray, read_numbers
from dlong.genotypes.call_filter import Filtering
from dlong.genotypes.calls import FIRST_RECORDS
from dlong.genotypes.fileset import (
    Alleles,
    Fileset,
    sample_table,
    variant_table,
)
from dlong.genotypes.format_fields import (
    DOSAGE_FIELDS,
    PER_GENOTYPE,
    is_phred_scaled,
    require_diploid,
)
from dlong.options.genotypes import CallFilter

# sgkit's names for what a .fam holds.
PEDIGREE = {"fid": "sample_family_id", "father": "sample_paternal_id"}
PEDIGREE |= {"mother": "sample_maternal_id", "sex": "sample_sex"}
REQUIRED = ("sample_id", "variant_contig", "variant_position", "variant_allele", "contig_id")
OPTIONAL = ("contig_length", "variant_id", "variant_filter", "filter_id", *PEDIGREE.values())
SMALL = (*REQUIRED, *OPTIONAL)
# In order of preference, each with the FORMAT field whose meaning it has.
DOSAGE_ARRAYS = {"call_DS": "DS", "call_dosage": "DS"} | {f"call_{f}": f for f in DOSAGE_FIELDS}
DOSAGE_ARRAYS |= {"call_genotype_probability": PER_GENOTYPE}
MASK, PHASED = "call_genotype_mask", "call_genotype_phased"
REF_IS_KNOWN, GENOME_HEADER = "ref_is_known", "genome_header"
MAX_ALLELE_CELLS = 400_000_000


def call_array_names(
    name: str, present: Collection[str], hard_calls: bool, array: Callable[[str], CallArray]
) -> dict[str, str]:
    """Choose the arrays that give ``genotype`` and ``dosage``."""
    chosen = {"genotype": "call_genotype"} if "call_genotype" in present else {}
    dosages = [] if chosen and hard_calls else [a for a in DOSAGE_ARRAYS if a in present]
    for candidate in dosages:
        # Beside calls, call_dosage is usually their sum, which is wrong wherever one is missing.
        if candidate == "call_dosage" and chosen and "call_genotype_probability" not in present:
            continue
        if DOSAGE_ARRAYS[candidate] == PER_GENOTYPE:
            rows = array(candidate)
            if is_phred_scaled(read_numbers(rows, np.arange(min(rows.shape[0], FIRST_RECORDS)))):
                continue
        chosen["dosage"] = candidate
        break
    absent = [each for each in REQUIRED if each not in present]
    if absent or not chosen:
        raise InputError(
            f"{name} has no {absent[0] if absent else 'call_genotype, call_DS or call_dosage'}, "
            "so it is not a whole VCF Zarr dataset. Copy it again, or use `dlong import`."
        )
    return chosen


def quality_array_names(present: Collection[str], rule: CallFilter) -> dict[str, str] | None:
    """Choose the array of each field that the rule needs. None if no rule could apply."""
    fields = {name.removeprefix("call_") for name in present if str(name).startswith("call_")}
    if "genotype" not in fields or not call_filter.can_judge(fields):
        return None
    return {field: f"call_{field}" for field in call_filter.fields_for(rule, fields)}


def check_allele_table(name: str, shape: tuple[int, ...]) -> None:
    """Refuse a ``variant_allele`` that one site with many alleles has made too large to hold."""
    if shape[0] * shape[-1] > MAX_ALLELE_CELLS:
        raise InputError(
            f"{name}: {shape[0]:,} sites of up to {shape[-1]} alleles pass a store's limit of "
            f"{MAX_ALLELE_CELLS:,} for their product. Import one store for each chromosome, or "
            "split the sites with `bcftools norm -m-`."
        )


def vcz_fileset(
    name: str,
    values: Mapping[str, np.ndarray],
    attributes: Mapping[str, Any],
    chosen: Mapping[str, str],
    arrays: Mapping[str, CallArray],
    identity: Any,
    rule: CallFilter,
    quality: Mapping[str, CallArray] | None,
) -> Fileset:
    """Join the `values` of the small arrays to the `arrays` of each `chosen` role."""
    shape = len(values["variant_position"]), len(values["sample_id"])
    lengths = {"variant": shape[0], "sample": shape[1]}
    fits = all(len(v) == lengths.get(key.partition("_")[0], len(v)) for key, v in values.items())
    if not fits or any(
        array.shape[:2] != shape for array in [*arrays.values(), *(quality or {}).values()]
    ):
        raise InputError(
            f"The arrays of {name} disagree on the number of variants or samples. "
            "Save the whole dataset again, or import the genotypes anew."
        )
    pedigree = {
        key: _words(values[array], ".") for key, array in PEDIGREE.items() if array in values
    }
    samples = sample_table(name, _words(values["sample_id"]), **pedigree)
    variants = _variants(name, values)
    field = DOSAGE_ARRAYS[chosen.get("dosage", "call_DS")]
    calls = ArrayCalls(name, Alleles.of(variants), field, rule, quality or {}, **arrays)
    if calls.genotype and calls.genotype.shape[2:] > (2,):
        first = calls.genotype.read(np.arange(min(shape[0], FIRST_RECORDS)))
        require_diploid(name, (first >= 0).sum(axis=2))
    ref_is_known = bool(attributes.get(REF_IS_KNOWN, True))
    return Fileset(
        name,
        samples,
        variants,
        calls,
        identity,
        "dosage" in arrays,
        ref_is_known,
        calls.starts,
        header=_header(values, attributes),
        filtering=Filtering.from_attributes(attributes)
        if quality is None
        else Filtering(rule.text),
    )


def _header(values: Mapping[str, np.ndarray], attributes: Mapping[str, Any]) -> tuple[str, ...]:
    sizes = zip(_words(values["contig_id"]), values.get("contig_length", []), strict=False)
    contigs = (f"##contig=<ID={name},length={int(size)}>" for name, size in sizes if size > 0)
    pairs = (f"##{key}={value}" for key, value in attributes.get("vcf_meta_information", []))
    whole = attributes.get("vcf_header", "").splitlines()
    return genome_lines([*attributes.get(GENOME_HEADER, []), *pairs, *whole, *contigs])


def _words(values: Any, missing: str | None = None) -> pa.Array:
    values = np.asarray(values)
    if values.dtype.kind in "SUT":
        values = values.astype(object)
    words = pa.array(values.ravel(), from_pandas=True).cast(pa.large_string()).fill_null("")
    return words if missing is None else pc.if_else(pc.equal(words, missing), "", words)


def _variants(name: str, values: Mapping[str, np.ndarray]) -> pd.DataFrame:
    contigs = _words(values["contig_id"])
    contig, alleles = values["variant_contig"], values["variant_allele"]
    if contig.dtype.kind not in "iu" or not ((contig >= 0) & (contig < len(contigs))).all():
        raise InputError(f"In {name}, variant_contig must hold positions within contig_id.")
    names = pc.dictionary_encode(contigs)
    records: dict[str, Any] = {
        "contig": names.take(contig),
        "position": values["variant_position"],
        "id": _words(values["variant_id"])
        if "variant_id" in values
        else pa.repeat("", len(contig)),
        "ref": _words(alleles[:, 0]),
    }
    if "variant_filter" in values:
        marks, filters = values["variant_filter"], values.get("filter_id", np.empty(0, str))
        if marks.shape[1:] != (len(filters),):
            raise InputError(
                f"In {name}, variant_filter must have a column for each name in filter_id. "
                "Convert the VCF again, with bio2zarr or `dlong import`."
            )
        records["filter"] = _filter_words(marks, _words(filters).to_pylist())
    alts = _words(alleles[:, 1:]) if alleles.shape[1] > 1 else pa.repeat("", len(contig))
    if alleles.shape[1] <= 2:
        return variant_table(name, records | {"alt": alts}, None)
    is_given = pc.not_equal(alts, "").to_numpy(zero_copy_only=False).reshape(len(contig), -1)
    numbers = np.arange(1, alleles.shape[1], dtype=np.int16)
    n_alts = (is_given * numbers).max(axis=1, initial=1).astype(np.int64)
    records["alt"] = alts.filter((numbers <= n_alts[:, None]).ravel())
    return variant_table(name, records, n_alts)


def _filter_words(marks: np.ndarray, filters: list[str]) -> pa.DictionaryArray:
    """Spell each record's filters as a VCF does."""
    codes, words = np.zeros(len(marks), np.int64), [""]
    for column, word in zip(marks.T.astype(bool), filters, strict=True):
        earlier, renumbered = np.unique(codes[column], return_inverse=True)
        codes[column] = len(words) + renumbered
        words += [f"{words[code]};{word}".lstrip(";") for code in earlier]
    return pc.dictionary_encode(pa.array([".", *words[1:]])).take(codes)
