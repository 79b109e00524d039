"""Map batches of genes over an executor, and isolate those that kill workers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dlong.association.row_evidence import no_evidence
from dlong.association.tail import LOG_10
from dlong.core.kinds import Kind
from dlong.core.variant_sets import VariantSets
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.executor import Executor, Lost
from dlong.pooling.consortium import Consortium
from dlong.pooling.pooled_gene import PooledGene, draws_of
from dlong.pooling.pooled_rows import (
    POOLED,
    burden_log_p,
    described,
    kernel_log_p,
    withhold_lone_stand_ins,
)
from dlong.pooling.variant_union import Holding, PartIndex, PartReader, VariantUnion

MOST_GENES_A_BATCH = 200
TALLIES = (
    "distinct variants",
    "variants in several cohorts",
    "variants whose minor allele differs between cohorts",
    "variants whose masks differ between cohorts",
)


class GeneBatch(NamedTuple):
    """Some genes, the members' evidence on them, and a member to leave out, or -1."""

    positions: np.ndarray
    evidence: np.ndarray
    left_out: int = -1


class Pooled(NamedTuple):
    """`POOLED` records by set, mask, limit and kind; the evidence behind them; and `TALLIES`."""

    rows: np.ndarray
    evidence: np.ndarray
    tallies: np.ndarray


@dataclass(eq=False)
class Pooling:
    """The one graph key that every batch depends on."""

    consortium: Consortium
    indexes: list[list[PartIndex]] = field(init=False)
    homes: list[np.ndarray] = field(init=False)
    chromosomes: list[set[str]] = field(init=False)

    def __post_init__(self) -> None:
        members = self.consortium.members if self.consortium.by_variants else []
        self.indexes = [[PartIndex(part) for part in member.parts] for member in members]
        self.homes = [member.genes[["part", "set"]].to_numpy() for member in members]
        self.chromosomes = [
            {chrom for index in own for chrom in index.part.text("chrom")[list(index.slot)]}
            for own in self.indexes
        ]

    def is_by_variants(self, kind: Kind) -> bool:
        held = (member.summary_of(kind).has_variants for member in self.consortium.members)
        return self.consortium.by_variants and any(held)

    def run(self, executor: Executor, checkpoints: Checkpoints) -> tuple[Pooled, np.ndarray]:
        """Pool every gene. Also mark those that kept killing workers."""
        evidence = self.consortium.evidence()
        found = Pooled(
            np.full(evidence.shape[1:], np.nan, POOLED), evidence, np.zeros(len(TALLIES))
        )
        is_failed = np.zeros(n_genes := len(found.rows), bool)
        n_batches = min(max(-(-n_genes // MOST_GENES_A_BATCH), 2 * executor.slots), n_genes)
        checkpoints = checkpoints.about(self.consortium.identity)
        # A resumed run keeps its first plan, whatever workers it has now.
        groups = np.array_split(np.arange(n_genes), checkpoints.kept("plan", int, n_batches))

        def keep(place: int, result: Pooled | Lost) -> None:
            positions = batches[place].positions
            if not isinstance(result, Lost):
                found.rows[positions], evidence[:, positions] = result.rows, result.evidence
                found.tallies[:] += result.tallies
            elif len(positions) > 1:
                groups.extend(positions[:, None])
            else:
                is_failed[positions] = True

        while groups:
            batches = [GeneBatch(each, evidence[:, each[0] : each[-1] + 1]) for each in groups]
            saved, groups = checkpoints.about(groups), []
            executor.map(
                pool_batch,
                self,
                batches,
                description="Pooling genes",
                on_result=keep,
                checkpoints=saved,
            )
        return found, is_failed

    def without_each(
        self, executor: Executor, positions: np.ndarray, evidence: np.ndarray
    ) -> list[np.ndarray]:
        """Return the rows of a few genes without each member in turn."""
        batches = [GeneBatch(positions, evidence[:, positions], m) for m in range(len(evidence))]
        found = executor.map(pool_batch, self, batches, description="Leaving each cohort out")
        lost = np.full(batches[0].evidence.shape[1:], np.nan, POOLED)
        return [lost if isinstance(each, Lost) else each.rows for each in found]


def pool_batch(pooling: Pooling, batch: GeneBatch) -> Pooled:
    consortium, evidence = pooling.consortium, batch.evidence.copy()
    if batch.left_out >= 0:
        evidence[batch.left_out] = no_evidence(())
    withhold_lone_stand_ins(evidence)
    found = Pooled(np.empty(evidence.shape[1:], POOLED), evidence, np.zeros(len(TALLIES)))
    by_variants = [k for k, kind in enumerate(consortium.kinds) if pooling.is_by_variants(kind)]
    evidence[..., by_variants] = no_evidence(())
    for k, kind in enumerate(consortium.kinds):
        own = evidence[..., k].reshape(len(evidence), -1)
        rows = described(own, consortium.is_binary)
        skewness = [member.summary_of(kind).skewness for member in consortium.members]
        rows["mlog10p_lbt"] = np.abs(burden_log_p(own, skewness)) / LOG_10
        rows["mlog10p_lskat"] = np.abs(kernel_log_p(own)) / LOG_10
        found.rows[..., k] = rows.reshape(evidence.shape[1:-1])
    if by_variants:
        found.rows["n_variants"] = 0
        _pool_variants(pooling, batch, by_variants, found)
    return found


def _pool_variants(
    pooling: Pooling, batch: GeneBatch, places: Sequence[int], found: Pooled
) -> None:
    """Fill in the kinds at these `places`."""
    consortium, sets = pooling.consortium, pooling.consortium.sets
    kinds = [consortium.kinds[k] for k in places]
    draws = [draws_of(consortium, kind) for kind in kinds]
    for at, union in _unions(pooling, batch, sets):
        gene, tested = PooledGene(consortium, sets, batch.positions[at], union), {}
        n_holders, is_flipped = union.total(union.sign != 0), union.total(union.sign < 0) > 0
        found.tallies[:] += len(n_holders), (n_holders > 1).sum(), is_flipped.sum(), gene.n_disputed
        for mask, limit in np.ndindex(found.rows.shape[1:3]):
            if (chosen := gene.chosen(mask, consortium.limits[limit])).any():
                if (key := chosen.tobytes()) not in tested:
                    tested[key] = gene.test(chosen, kinds, draws)
                found.rows[at, mask, limit, places] = tested[key][0]
                found.evidence[:, at, mask, limit][gene.places[:, None], places] = tested[key][1]


def _unions(
    pooling: Pooling, batch: GeneBatch, sets: VariantSets
) -> Iterator[tuple[int, VariantUnion]]:
    members = pooling.consortium.members
    readers = [[PartReader(index) for index in own] for own in pooling.indexes]
    n_people = np.array([m.about.n_people * (i != batch.left_out) for i, m in enumerate(members)])
    # Neighbours on the genome share chunks, however the cohorts' files listed their sets.
    order = np.lexsort((sets.start[batch.positions], sets.chrom[batch.positions].astype(str)))
    for at in order.tolist():
        position, holdings = batch.positions[at], []
        for i, member in enumerate(members):
            if i != batch.left_out and (gene := member.gene_of[position]) >= 0:
                part, own = pooling.homes[i][gene]
                if (slot := readers[i][part].index.slot.get(own)) is not None:
                    holdings.append(Holding(i, readers[i][part], slot))
        if holdings and sets.sizes[position]:
            # People whose chromosome was not scanned are not known to lack its variants.
            is_scanned = [sets.chrom[position] in own for own in pooling.chromosomes]
            yield at, VariantUnion(holdings, n_people * is_scanned)
