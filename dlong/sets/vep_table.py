"""VEP's table: its default output, with an Extra column, or that of --tab."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.chromosomes import build_named
from dlong.core.errors import InputError
from dlong.core.variant_names import Change, joined, leftmost
from dlong.core.variant_sets import pairs_between
from dlong.files.separators import separator_of, split_cells
from dlong.files.tables import list_lines
from dlong.files.text import File
from dlong.genotypes.variant_finder import spelled_labels
from dlong.genotypes.variant_index import locus_keys, text_array
from dlong.sets.annotations import Annotations, with_aliases
from dlong.sets.loci import Loci
from dlong.sets.set_files import is_summary
from dlong.sets.set_names import normalised

LINES_AT_ONCE = 100_000
MOST_HEADER_LINES = 5000
REQUIRED = ("location", "allele", "consequence")
LOCATION = r"^(?P<chrom>.+):(?P<start>\d{1,12})(?:-(?P<end>\d{1,12}))?$"
DECIMAL_COMMA = r"^-?\d{1,2},\d{2,}([eE]-?\d+)?$"
# VEP calls a variant without an ID 1_301_AC/-.
UPLOADED = r"^.+_(?P<start>\d{1,12})_(?P<ref>[ACGTN]+|-)/"


class VepTable:
    """An `AnnotationFile`."""

    def __init__(self, file: File, loci: Loci) -> None:
        self.file, self.name, self.loci = file, file.name, loci
        above: list[str] = []
        for self.header_line, line in islice(list_lines(file), MOST_HEADER_LINES):
            self.separator = separator_of(line)
            names = [cell.lstrip("#") for cell in split_cells(line, self.separator)]
            self.columns = [name.lower() for name in names]
            if {*REQUIRED} <= {*self.columns}:
                break
            above.append(line)
        else:
            raise InputError(
                f"{self.name} is neither a VCF nor VEP's table, whose header has Location, Allele "
                "and Consequence. REGENIE's annotations go in --anno-file."
            )
        text = "\n".join(above)
        self.build = build_named(" ".join(re.findall(r"(?m)^## (?:assembly|Using cache).*", text)))
        if "extra" in self.columns:
            declared = re.findall(r"(?m)^## (\S+) : ", text.partition("Extra column keys")[2])
            names += declared
            for _, cells in islice(self._rows(), 1 if declared else None):
                pairs = pc.split_pattern(self._column(cells, "extra"), ";").values
                keys = pc.list_element(pc.split_pattern(pairs, "=", max_splits=1), 0)
                names += keys.unique().to_pylist()
        self.fields = with_aliases(names)

    def _rows(self) -> Iterator[tuple[np.ndarray, pa.Array]]:
        """Yield the numbers and the cells of many lines at a time."""
        lines = (each for each in list_lines(self.file) if each[0] > self.header_line)
        while batch := list(islice(lines, LINES_AT_ONCE)):
            texts = [line for _, line in batch]
            if self.separator != "\t" or '"' in texts[0]:
                texts = ["\t".join(split_cells(line, self.separator)).strip() for line in texts]
            rows = pa.array(texts, pa.large_string())
            cells = pc.split_pattern(rows, "\t")
            # The files of several chromosomes may have been joined, each with its header.
            is_kept = ~np.array(pc.or_(pc.starts_with(rows, "#"), pc.equal(rows, "")))
            is_kept[-1] &= not is_summary(texts[-1])
            least = 1 + max(map(self.columns.index, REQUIRED))
            for row in np.flatnonzero(is_kept & (np.diff(cells.offsets.to_numpy()) < least)):
                if not is_summary(texts[row]):
                    raise InputError(
                        f"{self.name}, line {batch[row][0]}: expected as many cells as the header "
                        "has. Check that the file is complete."
                    )
                is_kept[row] = False
            if is_kept.any():
                numbers = np.array([number for number, _ in batch])[is_kept]
                yield numbers, cells if is_kept.all() else cells.filter(is_kept)

    def _column(self, cells: pa.Array, name: str) -> pa.Array:
        offsets = cells.offsets.to_numpy()
        place = offsets[:-1] + self.columns.index(name)
        texts = cells.values.take(pa.array(place, mask=place >= offsets[1:]))
        return pc.ascii_trim_whitespace(texts.fill_null(""))

    def batches(self, wanted: Sequence[str]) -> Iterator[Annotations]:
        for lines, cells in self._rows():
            columns, pairs = {}, None
            for name in wanted:
                if (own := self.fields[name]).lower() in self.columns:
                    columns[name] = self._column(cells, own.lower())
                    continue
                pairs = pairs or pc.split_pattern(self._column(cells, "extra"), ";")
                columns[name] = _extra(pairs, own)
            columns = {name: _with_decimal_points(texts) for name, texts in columns.items()}
            location, allele = (self._column(cells, name) for name in ("location", "allele"))
            encoded = joined(location, allele).dictionary_encode()
            variant = encoded.indices.to_numpy().astype(np.int64)
            first = np.unique(variant, return_index=True)[1]
            has_id = "uploaded_variation" in self.columns
            uploaded = self._column(cells, "uploaded_variation") if has_id else location
            given = (texts.take(first) for texts in (location, pc.ascii_upper(allele), uploaded))
            yield Annotations(self._names(lines[first], *given), variant, columns)

    def _names(
        self, lines: np.ndarray, location: pa.Array, allele: pa.Array, uploaded: pa.Array
    ) -> pa.Array:
        """Name each variant, with the REF of its ID or else with the genotypes'."""
        place = pc.extract_regex(location, LOCATION)
        if place.null_count:
            raise InputError(
                f"{self.name}, line {lines[np.array(place.is_null()).argmax()]}: expected a "
                "Location such as 1:301 or 1:301-302. A spreadsheet may have made a time of it."
            )
        chrom, first, last = place.flatten()
        start = first.cast(pa.int64()).to_numpy()
        end = pc.if_else(pc.equal(last, ""), first, last).cast(pa.int64()).to_numpy()
        stated, ref = (
            texts.fill_null("0") for texts in pc.extract_regex(uploaded, UPLOADED).flatten()
        )
        is_insertion = np.array(pc.equal(ref, "-"))
        # An insertion's Location is the two bases around it.
        position = np.where(is_insertion, np.maximum(start, end), start)
        fits = is_insertion | (pc.binary_length(ref).to_numpy() == end - start + 1)
        unknown = np.flatnonzero(~fits | (stated.cast(pa.int64()).to_numpy() != position))
        slash = pa.scalar("/", ref.type)
        names = joined(chrom, pa.array(position), pc.binary_join_element_wise(ref, allele, slash))
        if not len(unknown):
            return names
        found = _by_genotypes(
            self.loci, chrom.take(unknown), start[unknown], end[unknown], allele.take(unknown)
        )
        order = np.arange(len(names))
        order[unknown] = len(names) + np.arange(len(unknown))
        return pa.concat_arrays([names, found]).take(order)


def _with_decimal_points(texts: pa.Array) -> pa.Array:
    """A spreadsheet may save 0.25 as 0,25, which would read as two values."""
    with_commas = texts.filter(pc.match_substring(texts, ",")).unique()
    if not pc.match_substring_regex(with_commas, DECIMAL_COMMA).true_count:
        return texts
    has_points = pc.match_substring_regex(texts, r"\d\.\d").true_count
    return texts if has_points else pc.replace_substring(texts, ",", ".")


def _extra(pairs: pa.Array, key: str) -> pa.Array:
    """Return each row's value of a key, from its list of KEY=VALUE."""
    found = np.flatnonzero(pc.starts_with(pairs.values, f"{key}="))
    place = np.zeros(len(pairs), np.int64)
    place[pairs.offsets.to_numpy().searchsorted(found, "right") - 1] = 1 + np.arange(len(found))
    values = pc.utf8_slice_codeunits(pairs.values.take(found), len(key) + 1)
    return pa.concat_arrays([pa.array([""], values.type), values]).take(place)


def _by_genotypes(
    loci: Loci, chrom: pa.Array, start: np.ndarray, end: np.ndarray, allele: pa.Array
) -> pa.Array:
    """Find the genotyped variant that puts `allele` in place of the bases from `start` to `end`.

    One that is not genotyped is named as SPDI does, by the number of those bases.
    """
    index = loci.finder.index
    code = loci.chromosomes.get_indexer(normalised(chrom.to_pylist(), loci.genome))
    length, keys = np.maximum(end - start + 1, 0), locus_keys(code, start)
    inserted = pc.replace_substring(allele, "-", "")
    shapes = joined(pa.array(length), inserted).dictionary_encode()
    shape = shapes.indices.to_numpy()
    parts = [text.split(":", 1) for text in shapes.dictionary.to_pylist()]
    row = np.full(len(start), -1)
    hits = index.look_up(keys, [Change(0, int(n), bases) for n, bases in parts], shape)
    row[hits.query] = hits.row
    between = np.flatnonzero((length == 0) | (length == 2))
    hits = index.look_up(
        keys[between] + length[between] // 2,
        [Change(0, "", bases) for _, bases in parts],
        shape[between],
    )
    row[between[hits.query[~hits.is_swapped]]] = hits.row[~hits.is_swapped]

    # The others are padded as at a multi-allelic site, or have REF and ALT swapped. Their bases
    # are in a genotyped REF that ends where they do.
    names = joined(chrom, pa.array(start - 1), shapes.dictionary_decode())
    is_padded = pc.binary_length(text_array(loci.variants["ref"].iloc[row])).to_numpy() > 1
    left = np.flatnonzero((row < 0) | ((length == 2) & is_padded))
    site_keys, site_rows = loci.in_genome_order
    query, entry = pairs_between(keys[left] - 1, keys[left] + length[left], site_keys)
    near = loci.variants.iloc[site_rows[entry]]
    query, offset = left[query], start[left[query]] - near["position"].to_numpy()
    tried: list[tuple[int, Change]] = []
    for at, skipped, ref, alt, bases in zip(
        query, offset, near["ref"], near["alt"], inserted.take(query).to_pylist(), strict=True
    ):
        if skipped >= 0 and len(ref) == skipped + length[at]:
            is_swapped = ref == bases and len(ref) == len(alt)
            tried.append((at, leftmost(ref, alt) if is_swapped else leftmost(ref[skipped:], bases)))
    if tried:
        asked, changes = np.array([at for at, _ in tried]), [change for _, change in tried]
        shift = np.array([change.shift for change in changes])
        hits = index.look_up(keys[asked] + shift, changes, np.arange(len(changes)))
        row[asked[hits.query[~hits.is_swapped]]] = hits.row[~hits.is_swapped]
    found = np.flatnonzero(row >= 0)
    order = np.arange(len(names))
    order[found] = len(names) + np.arange(len(found))
    return pa.concat_arrays([names, spelled_labels(loci.variants.iloc[row[found]])]).take(order)
