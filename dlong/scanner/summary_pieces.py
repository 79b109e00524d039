"""A batch's share of ``summary.zarr``, as named arrays that the driver only has to join."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from dlong.association.gene import Gene, Row
from dlong.association.row_evidence import gene_notes
from dlong.association.sides import is_between_people
from dlong.association.trait import TraitScores
from dlong.association.variant_evidence import kind_columns, variant_columns
from dlong.core.kinds import Kind
from dlong.core.variant_sets import VariantSets, is_first
from dlong.options.scan import ScanOptions
from dlong.outputs.summary_store import TYPES


@dataclass(frozen=True, eq=False)
class SummaryPlan:
    """What to keep. `shared` lists the variants of several sets, and `owner` the first of each."""

    has_variants: bool
    min_cell: int
    shared: np.ndarray
    owner: np.ndarray

    @classmethod
    def of(cls, sets: VariantSets, options: ScanOptions, min_cell: int) -> "SummaryPlan":
        entries = np.flatnonzero(np.bincount(sets.variant)[sets.variant] > 1)
        variant, place = sets.variant[entries], sets.offsets.searchsorted(entries, "right") - 1
        # A set inside another comes first, and so does a window before the next.
        order = np.lexsort((place, -sets.start[place], sets.end[place], variant))
        first = order[is_first(variant[order])]
        has_variants = options.summary == "variants"
        return cls(has_variants, 0 if has_variants else min_cell, variant[first], place[first])

    def is_own(self, variants: np.ndarray, position: int) -> np.ndarray:
        if not len(self.shared):
            return np.ones(len(variants), bool)
        at = self.shared.searchsorted(variants).clip(max=len(self.shared) - 1)
        return (self.shared[at] != variants) | (self.owner[at] == position)


@lru_cache(maxsize=1)
def widened(options: ScanOptions) -> ScanOptions:
    """Return the options under which a gene has every variant that another cohort might test."""
    return replace(options, max_maf=(0.5,), aaf_bins=(), min_mac=0)


def separable(trait: TraitScores, kind: Kind) -> bool:
    """Say whether a row's scores are those of its variants. Some kinds pool the rarest first."""
    return kind in trait.scores and not is_between_people(trait.scores[kind])


class Pieces:
    """Arrays by ``trait/name``, with the genes of a batch one after another."""

    def __init__(self, plan: SummaryPlan, kinds: Sequence[Kind]) -> None:
        self.plan, self.kinds = plan, kinds
        self._arrays: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(
        self,
        trait: int,
        position: int,
        gene: Gene,
        rows: Mapping[tuple[int, int], Row],
        records: np.ndarray,
    ) -> None:
        plan, found = self.plan, dict[str, np.ndarray]()
        if rows:
            is_own = plan.is_own(gene.variant, position)
            notes = gene_notes(rows, records, position, self.kinds, is_own, plan.min_cell)
            found["notes"] = np.array(list(notes), float).ravel()
        if plan.has_variants and len((gene := gene.under(widened(gene.options))).variant):
            found |= {"set": np.array([position]), "n_variants": np.array([len(gene.variant)])}
            found |= variant_columns(gene)
            for k, kind in enumerate(self.kinds):
                if separable(gene.trait, kind):
                    found |= {f"{k}/{name}": x for name, x in kind_columns(gene, kind).items()}
        for name, values in found.items():
            self._arrays[f"{trait}/{name}"].append(values)

    def packed(self) -> np.ndarray:
        """Return a line of JSON and the arrays' bytes. NumPy's archives are slow to open."""
        joined = {
            name: np.concatenate(parts, dtype=TYPES.get(name.rpartition("/")[2]), casting="unsafe")
            for name, parts in self._arrays.items()
        }
        header = json.dumps([(name, each.dtype.str, len(each)) for name, each in joined.items()])
        content = b"".join([header.encode(), b"\n", *(each.tobytes() for each in joined.values())])
        return np.frombuffer(content, np.uint8)


def unpacked(content: np.ndarray) -> dict[int, dict[str, np.ndarray]]:
    """Return the arrays of `Pieces.packed`, by trait and name."""
    found: dict[int, dict[str, np.ndarray]] = defaultdict(dict)
    header, _, body = content.tobytes().partition(b"\n")
    start = 0
    for path, dtype, length in json.loads(header):
        trait, _, name = path.partition("/")
        found[int(trait)][name] = values = np.frombuffer(body, dtype, length, start)
        start += values.nbytes
    return found
