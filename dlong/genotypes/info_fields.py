"""The INFO column of a VCF, a BCF or a store, from which masks are made."""

import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, repeat, takewhile
from typing import Any, NamedTuple

import numpy as np
from zlib_ng import gzip_ng

from dlong.core.errors import InputError
from dlong.files import bgzf
from dlong.files.arrays import Array, OwnArray
from dlong.files.chunks import Zipped, write_files
from dlong.files.storage import Location
from dlong.files.text import File
from dlong.genotypes import datasets, store, vcf, vcz
from dlong.genotypes.layout import CALL_COMPRESSOR, FOR_OTHERS, INFO_TEXT

INFO_LINE = re.compile(r"##INFO=<.*?\bID=([^,>]+)")
# gnomAD calls VEP's field vep. VEP's comes first, as it marks the canonical transcript.
ANNOTATION_IDS = ("csq", "vep", "ann")
NUMBER_OF_DIMENSION = {"alt_alleles": "A", "alleles": "R"}
NOT_INFO = {*vcz.SMALL, *FOR_OTHERS}
TEXT_TYPES = ("|O", "string")
RECORDS_AT_ONCE, CHARACTERS_AT_ONCE = 10_000, 1 << 20

# CHROM, POS, ID, REF, ALT, QUAL, FILTER and INFO, which may end with the line's end.
Record = Sequence[str]
CHROM, POS, REF, ALT, INFO = 0, 1, 3, 4, 7


class InfoField(NamedTuple):
    number: str
    description: str


@dataclass(frozen=True, eq=False)
class Sites:
    """One file. `batches` is told which fields INFO must hold, and yields lists of records."""

    name: str
    header: Sequence[str] = ()
    batches: Callable[[Sequence[str]], Iterable[list[Record]]] = lambda _: ()

    @property
    def fields(self) -> dict[str, InfoField]:
        declared = filter(None, map(INFO_LINE.match, self.header))
        return {found[1]: _declaration(found.string) for found in declared}

    @property
    def annotation_id(self) -> str | None:
        """The ID of the field that VEP or snpEff wrote."""
        texts = {key: field.description for key, field in self.fields.items()}
        named = (key for wanted in ANNOTATION_IDS for key in texts if key.lower() == wanted)
        renamed = (key for key, text in texts.items() if re.search(r"VEP\. Format:", text))
        return next((key for key in chain(named, renamed) if "|" in texts[key]), None)


def _declaration(line: str) -> InfoField:
    number = re.search(r"[<,]\s*Number=([^,>]*)", line)
    description = re.search(r'Description="((?:[^"\\]|\\.)*)', line)
    return InfoField(number[1] if number else ".", description[1] if description else "")


def info_value(info: str, key: str) -> str:
    """Return a field's text: empty if it is absent, and 1 for a flag."""
    if (info := info.rstrip()).startswith(mark := f"{key}="):
        start = len(mark)
    elif (start := info.find(f";{mark}")) >= 0:
        start += len(mark) + 1
    else:
        return "1" if f";{key};" in f";{info};" else ""
    stop = info.find(";", start)
    return info[start:stop] if stop >= 0 else info[start:]


def is_vcf(file: File) -> bool:
    return file.head.startswith(b"BCF") or b"##fileformat=VCF" in file.head.replace(b"\0", b"")


def open_sites(kind: str, source: Any) -> list[Sites]:
    """Open what `sources.locate` found. An imported store gives each of its files."""
    if kind == "vcf":
        return [open_vcf_sites(source, File(source))]
    if kind == "dataset":
        arrays = {
            str(name): _Column(values.attrs, values.dims, partial(_dataset_rows, values))
            for name, values in source.variables.items()
        }
        return _array_sites(datasets.DATASET, arrays, source.sizes.get("variants", 0))
    if kind != "store":
        return [Sites(str(source))]
    location = Zipped.store_in(source) if source.fs.isfile(source.url) else source
    store.require_finished(location)
    group = store.Group(location)
    names = (name for name in group.names if name.startswith(("variant_", "contig_", INFO_TEXT)))
    stored = {name: group.array(name) for name in names}
    arrays = {
        name: _Column(array.attributes, array.dimensions, partial(_stored_rows, array))
        for name, array in stored.items()
    }
    n_records = stored["variant_position"].shape[0] if "variant_position" in stored else 0
    return _array_sites(str(source), arrays, n_records)


def open_vcf_sites(location: Location, file: File) -> Sites:
    if location.is_local and location.fs.isfile(location.url):
        vcf.check_end(location)

    def blocks() -> Iterator[list[str]]:
        return _bcf_blocks(location) if file.head.startswith(b"BCF") else _text_blocks(file)

    lines = takewhile(lambda line: line[:2] == "##", chain.from_iterable(blocks()))
    header = [line.rstrip() for line in lines]
    return Sites(file.name, header, lambda _: _records(file.name, blocks()))


def _bcf_blocks(location: Location) -> Iterator[list[str]]:
    lines = vcf.site_lines(location)
    # Often only the header is wanted, and a record can take megabytes.
    yield [*takewhile(lambda line: line[:2] == "##", lines), "#CHROM"]
    while block := list(islice(lines, RECORDS_AT_ONCE)):
        yield block


def _text_blocks(file: File) -> Iterator[list[str]]:
    """`File.text` would first read all of a file to choose its encoding, which VCF lays down."""
    is_wide = file.head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    decode = codecs.getincrementaldecoder("utf-16" if is_wide else "utf-8-sig")("replace").decode
    begun: list[str] = []
    for block in _unpacked(file):
        first, *lines = decode(block).split("\n")
        begun.append(first)
        if lines:
            yield ["".join(begun), *lines[:-1]]
            begun = lines[-1:]
    yield ["".join(begun)]


def _unpacked(file: File) -> Iterator[bytes]:
    """zlib-ng unpacks gzip faster than Arrow does."""
    is_gzip = file.compression == "gzip"
    try:
        with file.stored() as stored, gzip_ng.open(stored) if is_gzip else file.stream() as stream:
            yield from iter(partial(stream.read, CHARACTERS_AT_ONCE), b"")
    except bgzf.ERRORS:
        raise InputError(f"{file.name} is truncated or damaged. Copy it again.") from None


def _records(name: str, blocks: Iterator[list[str]]) -> Iterator[list[Record]]:
    """Lines with many people are long, so their records are gathered from several blocks."""
    n_lines, size = 0, 0
    batch: list[Record] = []
    for lines in blocks:
        # The garbage collector soon forgets a tuple of texts, but would visit a list again.
        split = [tuple(line.split("\t", INFO + 1))[: INFO + 1] for line in lines]
        records = [cells for cells in split if len(cells) > INFO and cells[POS].isdecimal()]
        if len(records) < len(lines):
            for number, (line, cells) in enumerate(zip(lines, split, strict=True), n_lines + 1):
                is_record = len(cells) > INFO and cells[POS].isdecimal()
                if not (is_record or line.startswith("#") or not line.strip()):
                    raise InputError(
                        f"{name}, line {number}: expected the eight columns of a VCF, between "
                        "tabs. Check that the file is complete."
                    )
            records = [cells for cells in records if not cells[CHROM].startswith("#")]
        n_lines += len(lines)
        size += len(records) * len(records[len(records) // 2][INFO]) if records else 0
        batch += records
        if len(batch) >= RECORDS_AT_ONCE or size >= 8 * CHARACTERS_AT_ONCE:
            yield batch
            batch, size = [], 0
    yield batch


class _Column(NamedTuple):
    """An array of a store or of a Dataset."""

    attributes: dict[str, Any]
    dimensions: Sequence[Any]
    rows: Callable[[int, int], np.ndarray]


def _dataset_rows(variable: Any, start: int, stop: int) -> np.ndarray:
    return datasets.computed(variable[start:stop])


def _stored_rows(array: Array, start: int, stop: int) -> np.ndarray:
    # Zarr may leave out a chunk of zeros. A position is never zero, nor an annotation empty.
    may_be_blank = array.meta.get("dtype", array.meta.get("data_type")) not in TEXT_TYPES
    may_be_blank &= not array.location.url.endswith("variant_position")
    return replace(array, complete=not may_be_blank).read_span(start, stop)


def _array_sites(name: str, arrays: dict[str, _Column], n_records: int) -> list[Sites]:
    if not {*vcz.REQUIRED} - {"sample_id"} <= arrays.keys():
        return [Sites(name)]
    if INFO_TEXT not in arrays:
        # bio2zarr gives each field an array, which holds the header's description.
        header = [
            f"##INFO=<ID={key.removeprefix('variant_')},"
            f"Number={NUMBER_OF_DIMENSION.get([*dimensions, '', ''][1], '.')},"
            f'Description="{attributes["description"]}">'
            for key, (attributes, dimensions, _) in arrays.items()
            if key.startswith("variant_") and key not in NOT_INFO
            if "description" in attributes
        ]
        return [Sites(name, header, partial(_array_records, arrays, 0, n_records))]
    parts = arrays[INFO_TEXT].attributes["files"]
    if parts[-1]["stop"] != n_records:
        # Variants were selected from a Dataset, so only a header that all share still applies.
        if any(part["header"] != parts[0]["header"] for part in parts):
            raise InputError(f"{name} is part of a store of several files. Give the whole store.")
        parts = [parts[0] | {"stop": n_records}]
    return [
        Sites(
            name if len(parts) == 1 else f"file {number} of {name}",
            part["header"],
            partial(_array_records, arrays, part["start"], part["stop"]),
        )
        for number, part in enumerate(parts, 1)
    ]


def _array_records(
    arrays: dict[str, _Column], first: int, last: int, ids: Sequence[str]
) -> Iterator[list[Record]]:
    contigs = np.array(_texts(arrays["contig_id"].rows(0, np.iinfo(np.int32).max)), object)
    for start in range(first, last, RECORDS_AT_ONCE):
        span = start, min(start + RECORDS_AT_ONCE, last)
        chrom = contigs[arrays["variant_contig"].rows(*span).astype(np.int64)].tolist()
        position = arrays["variant_position"].rows(*span).astype(np.int64).astype(str).tolist()
        alleles = arrays["variant_allele"].rows(*span)
        ref, alt = _texts(alleles[:, 0]), _texts(alleles[:, 1:])
        if INFO_TEXT in arrays:
            info = _texts(arrays[INFO_TEXT].rows(*span))
        else:
            values = zip(
                *(_texts(arrays[f"variant_{key}"].rows(*span)) for key in ids), strict=True
            )
            info = [
                ";".join(f"{key}={text}" for key, text in zip(ids, row, strict=True) if text)
                for row in values
            ]
        dots = ["."] * len(chrom)
        yield list(zip(chrom, position, dots, ref, alt, dots, dots, info, strict=True))


def _texts(values: np.ndarray) -> list[str]:
    """Write each record's values as a VCF does. VCF Zarr has -1 for missing and -2 for padding."""
    values = values.reshape(len(values), -1)
    if values.dtype.kind == "b":
        values = np.where(values, "1", "")
    elif values.dtype.kind == "f":
        is_padding = values.astype("<f4").view("<u4") & 0xFF == 2
        values = np.where(np.isnan(values), np.where(is_padding, "", "."), values.astype(str))
    elif values.dtype.kind == "i":
        values = np.select([values == -1, values == -2], [".", ""], values.astype(str))
    elif values.dtype.kind in "Su":
        values = values.astype(str)
    return [",".join(filter(None, row)) for row in values.tolist()]


def keep_info(
    out: Location, located: Sequence[tuple[str, Any]], starts: np.ndarray, band: int
) -> dict[str, Any]:
    """Write the INFO of annotated sources to a new store, and return its metadata files.

    Source i has the records from ``starts[i]`` to ``starts[i + 1]``.
    """
    opened = [open_sites(*source) for source in located]
    if not any(sites.annotation_id for each in opened for sites in each):
        return {}
    parts: list[dict[str, Any]] = []

    def texts() -> Iterator[str]:
        for each, start, stop in zip(opened, starts.tolist(), starts[1:].tolist(), strict=False):
            for sites in each:
                header = [line for line in sites.header if INFO_LINE.match(line)]
                parts.append(part := {"header": header, "start": start, "stop": start})
                if sites.annotation_id or len(each) > 1:
                    records = chain.from_iterable(sites.batches(list(sites.fields)))
                    infos: Iterable[str] = (record[INFO].rstrip() for record in records)
                else:
                    infos = repeat(".", stop - start)
                for info in infos:
                    part["stop"] = start = start + 1
                    yield info
            if start != stop:
                raise InputError(f"{each[0].name} changed during the import. Run it again.")

    meta = {"dtype": "|O", "filters": [{"id": "vlen-utf8"}], "compressor": CALL_COMPRESSOR}
    array, stream = OwnArray.new(out / INFO_TEXT, (starts[-1],), (band,), **meta), texts()
    for key in array.keys():  # noqa: SIM118
        chunk = list(islice(stream, band))
        padded = np.array(chunk + [""] * (band - len(chunk)), object)
        write_files(array.location, {key: array.encode(padded)})
    next(stream, None)
    files = array.metadata_files(INFO_TEXT, ["variants"])
    files[f"{INFO_TEXT}/.zattrs"]["files"] = parts
    return files
