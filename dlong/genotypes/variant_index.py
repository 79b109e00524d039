"""The genotyped variants by the change that each makes, however its record is padded."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.jit import kernel
from dlong.core.variant_names import Change, leftmost, rightmost
from dlong.core.variant_sets import equal_pairs, pairs_between
from dlong.genotypes.fileset import MAX_POSITION

POSITION_BITS = 41
BASES = {"A": 1, "C": 2, "G": 4, "T": 8}
NEARBY = 32


def locus_keys(chrom_code: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Return integers in genome order. An unknown chromosome has code -1, and negative keys."""
    return (chrom_code.astype(np.int64) << POSITION_BITS) + np.clip(position, 0, MAX_POSITION)


def text_array(values: pd.Series) -> pa.Array:
    array = pa.array(values, from_pandas=True).cast(pa.large_string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def allele_pairs(variants: pd.DataFrame) -> tuple[np.ndarray, list[tuple[str, str]]]:
    """Return the distinct pairs of REF and ALT, after each row's place among them."""
    ref, alt = (text_array(variants[name]).dictionary_encode() for name in ("ref", "alt"))
    n_alts = len(alt.dictionary)
    both = ref.indices.to_numpy() * np.int64(n_alts)
    both += alt.indices.to_numpy()
    pair, distinct = pd.factorize(both, size_hint=len(ref.dictionary) + n_alts)
    refs, alts = ref.dictionary.take(distinct // n_alts), alt.dictionary.take(distinct % n_alts)
    return pair, list(zip(refs.to_pylist(), alts.to_pylist(), strict=True))


@dataclass(frozen=True, eq=False)
class Hits:
    """The rows that make the changes asked for, as listed or with swapped alleles.

    Attributes
    ----------
    query, row, is_swapped
        Shape (hits,).
    has_direct, has_swapped
        Shape (queries,).
    n_shared_snv_places, n_foreign_refs
        How often a listed SNV meets a genotyped one, and how often that lacks its REF.
    """

    query: np.ndarray
    row: np.ndarray
    is_swapped: np.ndarray
    has_direct: np.ndarray
    has_swapped: np.ndarray
    n_shared_snv_places: int
    n_foreign_refs: int

    @cached_property
    def quality(self) -> np.ndarray:
        """2 for a query that matches as listed, 1 if only swapped, and 0 if not at all."""
        return np.where(self.has_direct, np.int8(2), self.has_swapped.astype(np.int8))


class VariantIndex:
    """An entry for each row, in genome order. An indel in a repeat has one for either end."""

    def __init__(self, variants: pd.DataFrame) -> None:
        self.sites = locus_keys(
            variants["chrom"].cat.codes.to_numpy(), variants["position"].to_numpy()
        )
        pair, alleles = allele_pairs(variants)
        left, right = ([place(*both) for both in alleles] for place in (leftmost, rightmost))
        slides = np.array([a != b for a, b in zip(left, right, strict=True)], bool)
        again = np.flatnonzero(slides[pair])
        self.changes = left + right
        row = np.concatenate([np.arange(len(pair), dtype=np.int32), again], dtype=np.int32)
        change = np.concatenate([pair, len(left) + pair[again]], dtype=np.int32)
        keys = self.sites[row]
        keys += np.array([c.shift for c in self.changes], np.int32)[change]
        order = np.argsort(keys, kind="stable")
        self.keys, self.row, self.change = keys[order], row[order], change[order]

        self.codes: dict[tuple[str | int, str | int], int] = {}
        exact = [c[1:] for c in self.changes]
        # HGVS and SPDI may give only the length of what is deleted.
        by_length = [(len(str(c.deleted)), c.inserted) for c in self.changes]
        self.exact, self.by_length = (
            np.array([self.codes.setdefault(key, len(self.codes)) for key in keys], np.int32)
            for keys in (exact, by_length)
        )

    def look_up(self, keys: np.ndarray, changes: list[Change], change: np.ndarray) -> Hits:
        """Find ``changes[change[i]]`` at ``keys[i]``, for each i."""
        direct, swapped = (
            np.array([self.codes.get(key, -1) for key in spelled], np.int32)
            for spelled in ([c[1:] for c in changes], [c[:0:-1] for c in changes])
        )
        wanted = np.column_stack([direct, swapped, _snv_bases(changes)[0]])
        there = np.column_stack([self.exact, self.by_length, _snv_bases(self.changes)[1]])
        first, sizes = np.empty((2, len(keys)), np.int32)
        _find_runs(keys, self.keys, first, sizes)
        change = change.astype(np.int64, copy=False)
        return Hits(*_compare(first, sizes, change, wanted, self.change, there, self.row))

    def at_sites(self, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pair each site with the rows whose records stand there."""
        return equal_pairs(sites, self.sites) if len(sites) else (sites, sites)

    def has_indel_before(self, keys: np.ndarray, growth: np.ndarray, reach: int) -> np.ndarray:
        """Mark the places that have an indel of this size at most `reach` bases before."""
        query, entry = pairs_between(keys - reach, keys + np.abs(growth), self.keys)
        there = np.array([change.growth for change in self.changes])[self.change[entry]]
        return np.bincount(query[there == growth[query]], minlength=len(keys)) > 0


@kernel
def _compare(
    first: np.ndarray,
    sizes: np.ndarray,
    change: np.ndarray,
    wanted: np.ndarray,
    own_change: np.ndarray,
    there: np.ndarray,
    own_row: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray, int, int]:
    """Return the fields of `Hits`, given each query's run of entries at the same place."""
    query, row = np.empty(sizes.sum(), np.int64), np.empty(sizes.sum(), np.int64)
    is_swapped = np.empty(len(row), np.bool_)
    has_direct, has_swapped = np.zeros(len(first), np.bool_), np.zeros(len(first), np.bool_)
    n_hits = n_shared = n_foreign = 0
    for i in range(len(first)):
        direct, swapped, ref = wanted[change[i]]
        for entry in range(first[i], first[i] + sizes[i]):
            exact, by_length, bases = there[own_change[entry]]
            n_shared += ref > 0 and bases > 0
            n_foreign += ref > 0 and bases > 0 and ref & bases == 0
            is_direct = direct in (exact, by_length)
            if is_direct or swapped == exact:
                query[n_hits], row[n_hits], is_swapped[n_hits] = i, own_row[entry], not is_direct
                has_direct[i], has_swapped[i] = (
                    has_direct[i] | is_direct,
                    has_swapped[i] | (not is_direct),
                )
                n_hits += 1
    hits = query[:n_hits], row[:n_hits], is_swapped[:n_hits]
    return (*hits, has_direct, has_swapped, n_shared, n_foreign)


@kernel
def _find_runs(
    keys: np.ndarray, ascending: np.ndarray, first: np.ndarray, sizes: np.ndarray
) -> None:
    """Look beside the last key first: lists are mostly in genome order."""
    at, n = 0, len(ascending)
    for i in range(len(keys)):
        low, high = max(at - NEARBY, 0), min(at + NEARBY, n - 1)
        if ascending[low] < keys[i] <= ascending[high]:
            while ascending[at] < keys[i]:
                at += 1
            while ascending[at - 1] >= keys[i]:
                at -= 1
        else:
            at = min(int(np.searchsorted(ascending, keys[i])), n - 1)
        stop = at
        while stop < n and ascending[stop] == keys[i]:
            stop += 1
        first[i], sizes[i] = at, stop - at


def _snv_bases(changes: list[Change]) -> tuple[np.ndarray, np.ndarray]:
    """Return the bit of each change's REF, and those of both alleles. Both are 0 but for SNVs."""
    bits = [(BASES.get(str(c.deleted), 0), BASES.get(str(c.inserted), 0)) for c in changes]
    ref, alt = np.array(bits, np.uint8).reshape(-1, 2).T
    is_snv = (ref > 0) & (alt > 0)
    return ref * is_snv, (ref | alt) * is_snv


def changed_positions(variants: pd.DataFrame) -> np.ndarray:
    """Return each row's position, which for a padded substitution is that of its change."""
    ref, alt = (pc.binary_length(text_array(variants[name])).to_numpy() for name in ("ref", "alt"))
    rows = np.flatnonzero((ref == alt) & (ref > 1))
    pair, alleles = allele_pairs(variants[["ref", "alt"]].iloc[rows])
    position = variants["position"].to_numpy(np.int64, copy=True)
    position[rows] += np.array([leftmost(*both).shift for both in alleles], np.int64)[pair]
    return position


def first_records(variants: pd.DataFrame, is_preferred: np.ndarray) -> np.ndarray:
    """Return the row that stands for each row's variant: its first preferred, or else its first."""
    pair, alleles = allele_pairs(variants)
    changes = [leftmost(*both) for both in alleles]
    position = variants["position"].to_numpy(np.int64)
    shift = np.array([change.shift for change in changes], np.int64)[pair]
    keys = locus_keys(variants["chrom"].cat.codes.to_numpy(), position + shift)
    order = np.argsort(keys, kind="stable")
    as_previous = np.diff(keys[order]) == 0
    rows = np.sort(order[np.r_[as_previous, False] | np.r_[False, as_previous]])
    rows = rows[np.argsort(~is_preferred[rows], kind="stable")]

    # Swapped alleles of a substitution are the same variant; those of an indel need not be.
    spelled = [repr(c[1:] if c.growth else sorted(map(str, c[1:]))) for c in changes]
    change = pd.factorize(np.array(spelled, object))[0][pair[rows]]
    # Where place or alleles are unknown, only a name can show that two rows are one.
    is_vague = np.array([alt.startswith("<") or "0" in (ref, alt) for ref, alt in alleles], bool)
    needs_name = is_vague[pair[rows]] | (position[rows] <= 0)
    ids = variants["id"].iloc[rows[needs_name]].to_numpy(object)
    name = np.full(len(rows), -1)
    name[needs_name] = np.where(ids == "", len(ids) + rows[needs_name], pd.factorize(ids)[0])

    first = np.arange(len(variants))
    first[rows] = pd.Series(rows).groupby([keys[rows], change, name]).transform("first").to_numpy()
    return first
