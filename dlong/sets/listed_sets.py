"""Sets that name their variants."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from dlong.core import chromosomes
from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.core.variant_names import parse_names
from dlong.core.variant_sets import VariantSets, is_first, offsets_of
from dlong.genotypes.variant_index import MAX_POSITION, POSITION_BITS, locus_keys
from dlong.sets.loci import Loci
from dlong.sets.masks import controls_among
from dlong.sets.set_names import (
    count,
    distinct_ids,
    normalised,
    on_chromosomes,
    some_chromosomes,
)

# PLINK's name for an unknown chromosome.
UNPLACED = "0"


@dataclass(frozen=True, eq=False)
class ListedSets:
    """What a file of sets says, before it meets the genotypes.

    Attributes
    ----------
    source
        The file's name, for messages.
    gene
        Each set's name.
    set_of, variant
        Shape (entries,): an index into `gene`, and the variant's name.
    bits
        uint64, shape (entries,): bit k is set if the entry is in ``masks[k]``. None: all are.
    weight
        float64, shape (entries,). NaN throughout a set that has none.
    place
        Each set's ``chrom`` and ``position``, where the file states them.
    gene_id
        Each set's ID, where it is not its name.
    definitions
        As in `VariantSets`.
    has_ids
        False if every name spells its variant.
    """

    source: str
    gene: list[str]
    set_of: np.ndarray
    variant: pa.Array
    masks: tuple[str, ...] = ("all",)
    bits: np.ndarray | None = None
    weight: np.ndarray | None = None
    place: pd.DataFrame | None = None
    gene_id: list[str] | None = None
    has_ids: bool = True
    definitions: tuple[str, ...] = ()

    @classmethod
    def of_pairs(cls, source: str, genes: pa.Array, variants: pa.Array) -> "ListedSets":
        encoded = genes.dictionary_encode()
        set_of = encoded.indices.to_numpy().astype(np.int64)
        return cls(source, encoded.dictionary.to_pylist(), set_of, variants)


def compile_listed(
    listed: ListedSets, chrom: tuple[str, ...], loci: Loci, account: Account
) -> VariantSets:
    entry, row = loci.named(listed.variant, "listed variants", account, listed.has_ids)
    if not len(entry):
        raise InputError(_why_none_match(listed, loci))
    unmatched = np.flatnonzero(np.bincount(entry, minlength=len(listed.set_of)) == 0)
    # Unmatched names take numbers after the rows, so that they too are counted once.
    names = listed.variant.take(unmatched).dictionary_encode()
    n_rows = len(loci.usable)
    if len(unmatched):
        entry = np.concatenate([entry, unmatched])
        row = np.concatenate([row, n_rows + names.indices.to_numpy().astype(np.int64)])
    set_of, row, bits, weight = _distinct_entries(listed, entry, row, account)

    n_sets, n_masks = len(listed.gene), len(listed.masks)
    patterns, category = _categories(bits, n_masks)
    firsts = np.flatnonzero(is_first(set_of))
    n_listed = np.zeros((n_sets, n_masks), np.int64)
    for k, mask in enumerate(patterns.T):
        n_listed[set_of[firsts], k] = np.add.reduceat(mask[category], firsts, dtype=np.int32)
    usable = np.concatenate([loci.usable, np.zeros(len(names.dictionary), bool)])
    kept = usable[row] & (bits > 0)
    count(account, "variants of a set that are in no mask", np.count_nonzero(bits == 0))
    place = _locate(listed, set_of, row, names.dictionary, loci, account)
    sets = VariantSets(
        gene=np.array(listed.gene, object),
        gene_id=distinct_ids(listed.gene_id or listed.gene, account),
        chrom=place["chrom"].to_numpy(object),
        start=place["start"].to_numpy(np.int64),
        end=place["end"].to_numpy(np.int64),
        offsets=offsets_of(np.bincount(set_of[kept], minlength=n_sets)),
        variant=row[kept],
        n_listed=n_listed,
        masks=listed.masks,
        controls=controls_among(listed.masks, listed.definitions),
        definitions=listed.definitions,
        weight=None if weight is None else weight[kept],
        listed_chromosomes=tuple(chromosomes.in_order({*place["chrom"]} - {UNPLACED})),
    )
    if listed.bits is not None:
        sets = replace(sets, category=category[kept], in_mask=patterns)
    chosen = on_chromosomes(sets.chrom, chrom, loci.genome, account)
    genotyped = pd.Series(sets.chrom).isin(loci.chromosomes).to_numpy()
    _warn_if_few_match((row >= n_rows)[(chosen & genotyped)[set_of]], listed.source, account)
    return sets if chosen.all() else sets.take(np.flatnonzero(chosen))


def _distinct_entries(
    listed: ListedSets, entry: np.ndarray, row: np.ndarray, account: Account
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    """Sort by set and row. A variant listed twice is in the masks of both listings."""
    set_of = listed.set_of[entry]
    keys = set_of * (row.max() + 1) + row
    if (keys[1:] < keys[:-1]).any():
        order = np.argsort(keys, kind="stable")
        entry, row, set_of = entry[order], row[order], set_of[order]
    first = is_first(set_of, row)
    count(account, "variants listed again in a set", np.count_nonzero(~first))
    bits = np.ones(len(entry), np.uint64) if listed.bits is None else listed.bits[entry]
    if first.all():
        return set_of, row, bits, None if listed.weight is None else listed.weight[entry]
    bits = np.bitwise_or.reduceat(bits, np.flatnonzero(first))
    if listed.weight is None:
        return set_of[first], row[first], bits, None
    weight = listed.weight[entry]
    if (differs := np.flatnonzero(~first[1:] & (np.abs(np.diff(weight)) > 0))).size:
        at = differs[0] + 1
        raise InputError(
            f"{listed.source}: set {listed.gene[set_of[at]]!r} gives variant "
            f"{listed.variant[entry[at]]} two weights, {weight[at - 1]:g} and {weight[at]:g}. "
            "Keep one."
        )
    return set_of[first], row[first], bits, weight[first]


def _categories(bits: np.ndarray, n_masks: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct combinations of masks, and each entry's."""
    category, distinct = pd.factorize(bits, size_hint=n_masks)
    patterns = distinct[:, None] >> np.arange(n_masks, dtype=np.uint64) & np.uint64(1)
    return patterns.astype(bool), category.astype(np.int32)


def _locate(
    listed: ListedSets,
    set_of: np.ndarray,
    row: np.ndarray,
    unmatched: pa.Array,
    loci: Loci,
    account: Account,
) -> pd.DataFrame:
    """Place each set on the first chromosome of its variants, or else where its file says."""
    spelled = parse_names(unmatched)
    contigs = normalised(spelled.contigs, loci.genome)
    names = pd.Index(chromosomes.in_order([*loci.chromosomes, *contigs]))
    elsewhere = np.full(len(unmatched), nowhere := np.iinfo(np.int64).max)
    rank = names.get_indexer(contigs)[spelled.contig]
    elsewhere[spelled.name] = locus_keys(rank, spelled.position)
    genotyped = locus_keys(names.get_indexer(loci.chromosomes)[loci.chrom_code], loci.position)
    keys = np.append(genotyped, elsewhere)[row]

    starts = np.flatnonzero(is_first(set_of))
    low = np.minimum.reduceat(keys, starts)
    is_later = keys > np.repeat(low | MAX_POSITION, np.diff(starts, append=len(keys)))
    high = np.maximum.reduceat(np.where(is_later, 0, keys), starts)
    if n_spread := len(np.unique(set_of[is_later & (keys != nowhere)])):
        count(account, "sets on several chromosomes, shown on the first", n_spread)
    starts, low, high = (values[low != nowhere] for values in (starts, low, high))
    place = {"chrom": names[low >> POSITION_BITS], "start": low & MAX_POSITION}
    spans = pd.DataFrame(place | {"end": high & MAX_POSITION}, set_of[starts])
    spans = spans.reindex(range(len(listed.gene)))
    if (stated := listed.place) is None:
        return spans.fillna({"chrom": UNPLACED, "start": 0, "end": 0})
    label = stated["position"]
    return spans.fillna({"chrom": stated["chrom"], "start": label, "end": label})


def _warn_if_few_match(is_unmatched: np.ndarray, source: str, account: Account) -> None:
    if 2 * is_unmatched.sum() > len(is_unmatched):
        account.warn(
            "{share:.0%} of the variants that {source} lists on the genotyped chromosomes are not "
            "in the genotypes. Check the genome build and the IDs.",
            share=is_unmatched.mean(),
            source=source,
        )


def _why_none_match(listed: ListedSets, loci: Loci) -> str:
    first = loci.variants.iloc[0]
    contigs = normalised(parse_names(listed.variant).contigs, loci.genome)
    cause = "The IDs differ: use the genotypes' IDs, or spell variants as chrom:pos:ref:alt."
    if len(contigs) and not loci.extents.index.isin(contigs).any():
        cause = (
            f"The list is on {some_chromosomes(contigs)} and the genotypes on "
            f"{some_chromosomes(loci.extents.index)}."
        )
    elif len(contigs):
        cause = "Check that both use the same genome build."
    return (
        f"No variant of {listed.source} is in the genotypes. It begins with "
        f"{listed.variant[0].as_py()[:60]!r}, and they with {first['id'] or 'no ID'} at "
        f"{first['chrom']}:{first['position']}:{first['ref']}:{first['alt']}. {cause}"
    )
