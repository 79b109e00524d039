"""The arrays of a store that `dlong import` writes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import dlong
from dlong.files.arrays import GROUP, OwnArray, blosc
from dlong.files.chunks import write_json
from dlong.files.storage import Location
from dlong.genotypes import vcz
from dlong.genotypes.cohort_files import Sources

# An interrupted import is continued only by a dlong that lays out its arrays alike.
REVISION = 3
# A task holds a band of calls in memory.
BAND_BYTES = 320_000_000
BAND_SIZES = (10_000, 5000, 2000, 1000, 500, 250, 100, 50, 20, 10, 5, 2, 1)
USUAL_BAND, CHUNK_CALLS = 1000, 10_000_000
CALL_ARRAYS = ("call_genotype", "call_genotype_mask", "call_genotype_phased", "call_DS")
# The specification asks for these, and dlong does not read them.
FOR_OTHERS: tuple[str, ...] = ("variant_id_mask", "variant_quality", "variant_length")
FOR_OTHERS += ("filter_description", "region_index")
# The INFO column of annotated files, which `info_fields` writes.
INFO_TEXT = "info_text"
ARRAYS = (*CALL_ARRAYS, *vcz.REQUIRED, *vcz.OPTIONAL, *FOR_OTHERS, INFO_TEXT)
ROOT_FILES = (".zgroup", ".zmetadata", ".zattrs")
# Without shuffling, long runs of reference calls compress at several GB/s.
CALL_COMPRESSOR = blosc(1, 0, 1 << 20)
NUMBER_COMPRESSOR = blosc(1, 1, 1 << 20)
# VCF Zarr's NaNs for a missing value and for padding, as bits: a conversion would change them.
FLOAT_MISSING, FLOAT_PADDING = 0x7F800001, 0x7F800002
DIMENSIONS = {
    "call_genotype": ["variants", "samples", "ploidy"],
    "call_genotype_mask": ["variants", "samples", "ploidy"],
    "call_genotype_phased": ["variants", "samples"],
    "call_DS": ["variants", "samples", "alt_alleles"],
    "variant_allele": ["variants", "alleles"],
    "variant_filter": ["variants", "filters"],
    "region_index": ["region_index_values", "region_index_fields"],
}


@dataclass(frozen=True, eq=False)
class StoreLayout:
    """The ``call_*`` arrays, and the metadata files that make the folder a store."""

    calls: dict[str, OwnArray]
    metadata: dict[str, Any]


def lay_out(out: Location, sources: Sources) -> StoreLayout:
    """Write the small arrays, and describe the large ones."""
    values = _sample_values(sources.samples) | _variant_values(sources.variants)
    shape = len(values["variant_position"]), len(values["sample_id"])
    has_dosages = any(fileset.has_dosages for fileset in sources.filesets)
    n_dosages = (values["variant_allele"].shape[1] - 1) * has_dosages
    chunks = _chunks(shape, n_dosages)
    values["region_index"] = _region_index(values, chunks[0])
    arrays = calls = _call_arrays(out, shape, chunks, n_dosages)
    lengths = {"variant": chunks[0], "sample": chunks[1]}
    for name, content in values.items():
        length = lengths.get(name.partition("_")[0], len(content))
        arrays = arrays | {name: _small_array(out / name, content, length)}
        arrays[name].write_all(content)
    attributes = {"vcf_zarr_version": "0.4", "source": f"dlong-{dlong.__version__}"}
    known = {vcz.REF_IS_KNOWN: int(all(fileset.ref_is_known for fileset in sources.filesets))}
    stated = known | {vcz.GENOME_HEADER: sources.header}
    metadata: dict[str, Any] = {".zgroup": GROUP, ".zattrs": attributes | stated}
    for name, array in arrays.items():
        dimensions = DIMENSIONS.get(name, [name.partition("_")[0] + "s"])
        metadata |= array.metadata_files(name, dimensions)
    return StoreLayout(calls, metadata)


def write_metadata(out: Location, layout: StoreLayout, attributes: dict[str, Any]) -> None:
    """Make the folder open as a store. The index stays out of the consolidated metadata."""
    metadata = layout.metadata | {".zattrs": layout.metadata[".zattrs"] | attributes}
    consolidated = {"zarr_consolidated_format": 1, "metadata": metadata}
    write_json(out, metadata | {".zmetadata": consolidated})


def _chunks(shape: tuple[int, int], n_dosages: int) -> tuple[int, int]:
    n_records, n_samples = shape
    longest = min(
        BAND_BYTES // (n_samples * (3 + 4 * n_dosages)), max(USUAL_BAND, CHUNK_CALLS // n_samples)
    )
    band = next((size for size in BAND_SIZES if size <= longest), 1)
    calls = CHUNK_CALLS // (1 + 2 * n_dosages)
    return min(band, n_records), min(n_samples, max(1000, round(calls // band, -3)))


def _call_arrays(
    out: Location, shape: tuple[int, int], chunks: tuple[int, int], n_dosages: int
) -> dict[str, OwnArray]:
    bits = {"dtype": "|b1", "filters": [{"id": "packbits"}]}
    kinds: dict[str, tuple[tuple[int, ...], dict[str, Any]]] = {
        "call_genotype": ((2,), {"dtype": "|i1"}),
        "call_genotype_mask": ((2,), bits),
        "call_genotype_phased": ((), bits),
    }
    if n_dosages:
        kinds["call_DS"] = (n_dosages,), {"dtype": "<f4", "compressor": NUMBER_COMPRESSOR}
    return {
        name: OwnArray.new(
            out / name, shape + last, chunks + last, **{"compressor": CALL_COMPRESSOR} | meta
        )
        for name, (last, meta) in kinds.items()
    }


def _small_array(location: Location, values: np.ndarray, length: int) -> OwnArray:
    meta: dict[str, Any] = {"dtype": values.dtype.str, "compressor": NUMBER_COMPRESSOR}
    if values.dtype.kind == "O":
        meta |= {"filters": [{"id": "vlen-utf8"}], "compressor": CALL_COMPRESSOR}
    return OwnArray.new(location, values.shape, (length, *values.shape[1:]), **meta)


def _text(column: pd.Series) -> np.ndarray:
    return column.replace("", ".").to_numpy(object)


def _sample_values(samples: pd.DataFrame) -> dict[str, np.ndarray]:
    values = {"sample_id": samples["iid"].to_numpy(object)}
    for column in ("fid", "father", "mother"):
        if (samples[column] != "").any():
            values[vcz.PEDIGREE[column]] = _text(samples[column])
    if (sex := samples["sex"].to_numpy(np.int8)).any():
        values[vcz.PEDIGREE["sex"]] = np.where(sex > 0, sex, -1).astype(np.int8)
    return values


def _variant_values(variants: pd.DataFrame) -> dict[str, np.ndarray]:
    allele = variants["allele"].to_numpy()
    records = variants[allele == 1]
    shape = len(records), int(allele.max()) + 1
    vcz.check_allele_table("The genotypes", shape)
    alleles = np.full(shape, "", object)
    alleles[:, 0] = records["ref"].to_numpy(object)
    alleles[np.cumsum(allele == 1) - 1, allele] = variants["alt"].to_numpy(object)
    position, contig, given = (
        records["position"].to_numpy(),
        records["contig"].cat,
        records["filter"].cat,
    )
    spelled = [words.split(";") for words in given.categories]
    filters = ["PASS", *sorted({word for words in spelled for word in words} - {"PASS", "."})]
    marks = np.array([[word in words for word in filters] for words in spelled])
    return {
        "contig_id": contig.categories.to_numpy(object),
        "filter_id": np.array(filters, object),
        "filter_description": np.array(["All filters passed", *"." * len(filters[1:])], object),
        "variant_contig": contig.codes.to_numpy(),
        "variant_position": position.astype("<i4" if position.max() < 2**31 else "<i8"),
        "variant_id": _text(records["id"]),
        "variant_id_mask": (records["id"] == "").to_numpy(),
        "variant_allele": alleles,
        "variant_length": np.maximum(records["ref"].str.len().to_numpy("<i4"), 1),
        "variant_quality": np.full(len(records), FLOAT_MISSING, "<u4").view("<f4"),
        "variant_filter": marks[given.codes.to_numpy()],
    }


def _region_index(values: dict[str, np.ndarray], band: int) -> np.ndarray:
    """List the span of each contig within each band, by which other programs find a region."""
    start = values["variant_position"]
    sites = pd.DataFrame({"start": start, "end": start + values["variant_length"] - 1})
    groups = sites.groupby([np.arange(len(start)) // band, values["variant_contig"]], sort=False)
    spans = groups.agg({"start": ["min", "max"], "end": ["max", "size"]})
    return spans.reset_index().to_numpy(start.dtype)
