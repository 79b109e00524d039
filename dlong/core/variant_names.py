"""The one rule for naming a variant: every spelling comes down to a place and a `Change`.

    1:300:GAC:G   chr1_300_GAC_G_b38   1-300-gac-g      as in a VCF, with a base of padding
    1_301_AC/-                                          VEP
    NC_000001.11:300:AC:                                SPDI, which counts from 0
    NC_000001.11:g.301_302del                           HGVS

Names run to millions, but what follows their position takes few distinct values. So names are
cut in three by Arrow, and each distinct ending is read once, in plain Python.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NAMES_AT_ONCE = 1 << 16
_ALLELE = r"(?:[A-Z*]+|-|<[^>]+>)"
_ALLELES = rf"({_ALLELE})([:_/>-])({_ALLELE}(?:[,/]{_ALLELE})*)(?:[:_]B(3[78]))?"
_SPDI = r"([ACGTN]*|\d{1,9}):([ACGTN]*)"
_EDIT = r"[ACGTN]>[ACGTN]|(?:DEL|DUP)[ACGTN]*|(?:DEL[ACGTN]*)?INS[ACGTN]+"
_ENDING = rf"(?i)^(?:{_ALLELES}|{_SPDI})$"

# For contigs with a separator in their own name, such as chrUn_KI270742v1.
_LOCUS = rf"(?i)^(?P<contig>[^:]+?)[:_-](?P<position>\d{{1,12}})[:_-](?P<ending>{_ALLELE}\D.*)$"
_HGVS = (
    r"(?i)^(?P<contig>[^:]+):(?:[gm]\.)?(?P<position>\d{1,12})(?:_(?P<end>\d{1,12}))?"
    rf"(?P<edit>{_EDIT})$"
)
_SITE = r"^(?P<contig>[^:]+):(?P<position>\d{1,12})(?P<ending>)$"


class Change(NamedTuple):
    """A variant without padding, `shift` bases after its written position.

    An insertion stands before that base. A number gives the length of unspelled bases.
    """

    shift: int
    deleted: str | int
    inserted: str | int

    @property
    def growth(self) -> int:
        deleted, inserted = (b if isinstance(b, int) else len(b) for b in self[1:])
        return inserted - deleted


def _n_shared(one: str, other: str) -> int:
    n, most = 0, min(len(one), len(other))
    while n < most and one[n] == other[n]:
        n += 1
    return n


def leftmost(ref: str, alt: str) -> Change:
    """Drop the bases that two alleles share: CAT>CAG at 100 is T>G at 102."""
    ref, alt = ("" if allele == "-" else allele.upper() for allele in (ref, alt))
    if not (ref + alt).isalpha():
        return Change(0, ref, alt)
    end = _n_shared(ref[::-1], alt[::-1])
    ref, alt = ref[: len(ref) - end], alt[: len(alt) - end]
    start = _n_shared(ref, alt)
    return Change(start, ref[start:], alt[start:])


def rightmost(ref: str, alt: str) -> Change:
    """Drop the shared beginning first, as VEP does. In a repeat this is another place."""
    start = _n_shared(ref.upper(), alt.upper()) if (ref + alt).isalpha() else 0
    change = leftmost(ref[start:], alt[start:])
    return change._replace(shift=start)


@dataclass(frozen=True)
class Ending:
    """What a name says after its position.

    Attributes
    ----------
    changes
        One for each ALT allele. There is none if the name gives only a site.
    may_be_later
        ANNOVAR writes an insertion one base before VEP does, and in the same way.
    may_be_spdi
        On a RefSeq accession, ``100:A:G`` may count from 0 or from 1.
    is_hgvs
        HGVS writes an indel at the right end of a repeat, where a VCF has it at the left.
    """

    changes: tuple[Change, ...] = ()
    may_be_later: bool = False
    may_be_spdi: bool = False
    is_hgvs: bool = False
    build: str | None = None


def read_ending(text: str) -> Ending:
    if found := re.fullmatch(_ALLELES, text := text.upper()):
        ref, mark, alts, build = found.groups()
        return Ending(
            tuple(leftmost(ref, alt) for alt in re.split("[,/]", alts)),
            may_be_later=ref == "-" and mark != "/",
            may_be_spdi=mark == ":",
            build=build and f"GRCh{build}",
        )
    if found := re.fullmatch(_SPDI, text):
        deleted, inserted = found.groups()
        if deleted.isdecimal():
            return Ending((Change(1, int(deleted), inserted),))
        return Ending((Change(1, deleted, inserted),))
    if found := re.fullmatch(r"G\.(-?\d+):(.*)", text):
        return Ending((_hgvs_change(int(found[1]) + 1, found[2]),), is_hgvs=True)
    return Ending()


def _hgvs_change(length: int, edit: str) -> Change:
    if ">" in edit:
        return leftmost(*edit.split(">"))
    if edit.startswith("DUP"):
        return Change(0, "", edit[3:] or length)
    deletion, _, inserted = edit.partition("INS")
    if not deletion:
        return Change(1, "", inserted)
    return leftmost(deletion[3:], inserted) if deletion[3:] else Change(0, length, inserted)


@dataclass(frozen=True, eq=False)
class SpelledNames:
    """The names that give a place. `name` points into all names, `contig` into `contigs`, and
    `ending` into `endings`.
    """

    name: np.ndarray
    contig: np.ndarray
    position: np.ndarray
    ending: np.ndarray
    contigs: list[str]
    endings: list[Ending]


class _Parts(NamedTuple):
    is_cut: np.ndarray
    contig: pa.Array
    position: pa.Array
    ending: pa.DictionaryArray


def parse_names(names: pa.Array) -> SpelledNames:
    """Read the names that spell a variant or a site. Others, such as rsIDs, are passed over."""
    # Splitting is several times faster than a regular expression, so it is tried first.
    cutters: list[Callable[[pa.Array], _Parts]] = [partial(_split, mark) for mark in ":_-/"]
    cutters += [partial(_extract, _LOCUS), _extract_hgvs, partial(_extract, _SITE)]
    left = np.arange(len(names))
    columns: list[list[np.ndarray]] = []
    contigs: list[str] = []
    endings: list[Ending] = []
    for cut in cutters:
        parts = _in_slices(cut, names)
        columns.append(
            [
                left[parts.is_cut],
                parts.contig.indices.to_numpy() + len(contigs),
                parts.position.to_numpy(),
                parts.ending.indices.to_numpy() + len(endings),
            ]
        )
        contigs += parts.contig.dictionary.to_pylist()
        endings += map(read_ending, parts.ending.dictionary.to_pylist())
        if parts.is_cut.any():
            left, names = left[~parts.is_cut], names.filter(~parts.is_cut)
        if not len(left):
            break
    whole = columns[0] if len(columns) == 1 else map(np.concatenate, zip(*columns, strict=True))
    name, contig, position, ending = whole
    return SpelledNames(name, contig, position, ending, contigs, endings)


def _in_slices(cut: Callable[[pa.Array], _Parts], names: pa.Array) -> _Parts:
    """Cut millions of names in little memory. Contigs come encoded, and positions as numbers."""
    slices = (cut(names[k : k + NAMES_AT_ONCE]) for k in range(0, len(names) or 1, NAMES_AT_ONCE))
    small = (
        (s.is_cut, s.contig.dictionary_encode(), s.position.cast(pa.int64()), s.ending)
        for s in slices
    )
    is_cut, *columns = zip(*small, strict=True)
    whole = (pa.chunked_array(each).unify_dictionaries().combine_chunks() for each in columns)
    return _Parts(np.concatenate(is_cut), *whole)


def _split(mark: str, names: pa.Array) -> _Parts:
    if mark != ":":
        names = pc.replace_substring(names, mark, ":", max_replacements=2)
    split = pc.split_pattern(names, ":", max_splits=2)
    offsets = split.offsets.to_numpy()
    is_cut = np.diff(offsets) == 3
    contig, position, ending = (split.values.take(offsets[:-1][is_cut] + k) for k in range(3))
    is_number = pc.and_(pc.ascii_is_decimal(position), pc.less(pc.binary_length(position), 13))
    return _well_formed(_Parts(is_cut, contig, position, ending.dictionary_encode()), is_number)


def _extract(pattern: str, names: pa.Array) -> _Parts:
    is_cut, (contig, position, ending) = _groups(pattern, names)
    parts = _Parts(is_cut, contig, position, ending.dictionary_encode())
    return parts if pattern == _SITE else _well_formed(parts, position.is_valid())


def _extract_hgvs(names: pa.Array) -> _Parts:
    """Give the distance to the last base in place of its position, so that endings repeat."""
    is_cut, (contig, position, end, edit) = _groups(_HGVS, names)
    last = pc.if_else(pc.equal(end, ""), position, end).cast(pa.int64())
    distance = pc.subtract(last, position.cast(pa.int64()))
    ending = pc.binary_replace_slice(joined(distance, edit), 0, 0, "g.")
    return _Parts(is_cut, contig, position, ending.dictionary_encode())


def _groups(pattern: str, names: pa.Array) -> tuple[np.ndarray, list[pa.Array]]:
    found = pc.extract_regex(names, pattern)
    return np.array(found.is_valid()), found.drop_null().flatten()


def _well_formed(parts: _Parts, has_position: pa.Array) -> _Parts:
    is_ending = pc.match_substring_regex(parts.ending.dictionary, _ENDING)
    kept = pc.and_(has_position, is_ending.take(parts.ending.indices))
    if not kept.false_count:
        return parts
    parts.is_cut[np.flatnonzero(parts.is_cut)] = np.array(kept)
    ending = parts.ending.filter(kept).dictionary_decode().dictionary_encode()
    return _Parts(parts.is_cut, parts.contig.filter(kept), parts.position.filter(kept), ending)


def joined(*parts: pa.Array) -> pa.Array:
    """Join columns with colons, as in ``chrom:pos:ref:alt``."""
    texts = (part.cast(pa.large_string()) for part in parts)
    return pc.binary_join_element_wise(*texts, pa.scalar(":", pa.large_string()))


def with_further_alts(words: pa.Array) -> pa.Array:
    """Mend a list that was split at commas: after ``1:100:A:C``, ``G`` is ``1:100:A:G``."""
    is_allele = np.array(pc.equal(pc.ascii_ltrim(words, "ACGT*"), ""))
    if not is_allele[1:].any():
        return words
    follows = np.maximum.accumulate(np.where(is_allele, 0, np.arange(len(words))))
    before = words.take(follows[is_allele])
    site = pc.extract_regex(before, r"^(?P<site>.+\d[:_-][ACGT]+[:_/>-])[ACGT*]+$").field("site")
    nothing = pa.scalar("", words.type)
    mended = pc.binary_join_element_wise(site.fill_null(""), words.filter(is_allele), nothing)
    return pc.replace_with_mask(words, is_allele, mended)
