"""Look again at a few genes: what their variants and carriers contribute."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd

from dlong.association.columns import control_columns
from dlong.association.gene import Row
from dlong.association.influence import kernel_shares, without_person, without_variants
from dlong.core.errors import InputError
from dlong.core.gene_detail import GeneDetail, RowKey
from dlong.core.kinds import LEVEL, Kind, describe
from dlong.core.variant_sets import VariantSets
from dlong.execution.executor import Lost
from dlong.genotypes.batches import Batch
from dlong.genotypes.variant_finder import variant_labels
from dlong.options.scan import BASIC_TESTS
from dlong.scanner.driver import Scan
from dlong.scanner.gene_table import GENE, evidence, hits, leading_rows
from dlong.scanner.row_table import variant_labels_in_rows, variant_tables
from dlong.scanner.tasks import AXES, ScanContext, genes_of
from dlong.sets.set_names import find_genes

# Each variant left out costs a whole test, so those with the largest shares go first.
LEFT_OUT_FOR_REPORT = 3
LEFT_OUT_ON_REQUEST = 1000
# More hits than this are inflation, or more than anybody reads.
MOST_HITS_DESCRIBED = 500


@dataclass(frozen=True)
class _Target:
    """What a worker needs to build one row again: its set, and its place along the other axes."""

    batch: Batch
    trait: int
    mask: int
    limit: int
    kind: Kind

    @classmethod
    def of(cls, key: RowKey, scan: Scan, kind: Kind = LEVEL) -> "_Target":
        return cls(
            Batch.of(scan.sets, np.flatnonzero(scan.sets.gene_id == key.gene_id)),
            [model.trait for model in scan.models].index(key.trait),
            scan.sets.masks.index(key.mask),
            scan.context.options.limits.index(key.limit),
            kind,
        )

    def row(self, context: ScanContext) -> Row:
        _, _, gene = next(genes_of(context.for_trait(self.trait), self.batch))
        assert gene is not None, "only rows that were tested are followed up"
        return Row(gene, gene.chosen(self.mask, context.options.limits[self.limit]))


def with_controls(scan: Scan, table: pd.DataFrame) -> pd.DataFrame:
    """Add the control kinds, such as visits, to each hit's best row. Other rows cost nothing."""
    held = [{k: each for k, each in model.scores.items() if k.is_control} for model in scan.models]
    if not (controls := list(dict.fromkeys(kind for scores in held for kind in scores))):
        return table
    traits = [
        replace(trait, scores=trait.scores | scores)
        for trait, scores in zip(scan.context.traits, held, strict=True)
    ]
    rows = leading_rows(table).query("may_be_hit")
    targets = [_Target.of(RowKey.of(row), scan) for row in rows.to_dict("records")]
    context = replace(scan.context, traits=traits)
    found = scan.executor.map(_controls, context, targets, description="Checking the hits")
    results = pd.DataFrame(
        [{} if isinstance(each, Lost) else each for each in found],
        index=rows.index,
        columns=[name for kind in controls for name in control_columns(kind).values()],
        dtype=float,
    )
    table = table.join(results)
    table.attrs = describe([*scan.context.kinds, *controls])
    return table


def _controls(context: ScanContext, target: _Target) -> dict[str, float]:
    row = target.row(context)
    columns: dict[str, float] = {}
    for kind in filter(attrgetter("is_control"), row.gene.trait.scores):
        found = row.test_further(kind, BASIC_TESTS)
        found["p_omnibus"] = 10 ** -found.get("mlog10p_omnibus", np.nan)
        columns |= {
            column: found.get(name, np.nan) for name, column in control_columns(kind).items()
        }
    return columns


def gene_details(
    scan: Scan, table: pd.DataFrame, n_genes: int, genes: pd.DataFrame | None = None
) -> list[GeneDetail]:
    """Describe the best row of the `n_genes` strongest genes, and of each hit among `genes`."""
    best = leading_rows(table)
    is_wanted = np.arange(len(best)) < n_genes
    if genes is not None and n_genes:
        is_hit = pd.MultiIndex.from_frame(best[GENE]).isin(hits(genes).set_index(GENE).index)
        is_wanted |= is_hit & (np.cumsum(is_hit) <= MOST_HITS_DESCRIBED)
    rows = best[is_wanted].to_dict("records")
    targets = [_Target.of(RowKey.of(row), scan, row["kind"]) for row in rows]
    found = scan.executor.map(
        _detail, scan.context, targets, description="Looking at the top genes"
    )
    details = []
    for row, detail in zip(rows, found, strict=True):
        if not isinstance(detail, Lost):
            own = scan.genotypes.variants.iloc[detail.pop("variant")]
            detail |= {"variant": variant_labels(own), "position": own["position"].to_numpy()}
            detail |= {name: row[name] for name in ("trait", "gene", "mask", "max_maf")}
            details.append(GeneDetail(RowKey.of(row), **detail))
    return details


def _detail(context: ScanContext, target: _Target) -> dict[str, Any]:
    row, kind = target.row(context), target.kind
    gene, chosen = row.gene, row.chosen
    scores = gene.scores(kind)
    is_carrier, n_carriers = gene.alleles.carriers(chosen, gene.trait.people.n_people)
    without = np.full(len(chosen), np.nan)
    for position, rest in without_variants(row, kind, LEFT_OUT_FOR_REPORT):
        result = rest.test(rest.scores(kind), BASIC_TESTS) if rest else {}
        without[position] = result.get("mlog10p_omnibus", 0.0)
    variance = np.where(scores.informative, scores.variance, np.inf)
    return {
        "variant": gene.variant[chosen],
        "maf": scores.maf[chosen],
        "mac": scores.mac[chosen],
        "n_carriers": n_carriers,
        "weight": row.weight_of_each(),
        "z": (scores.S / np.sqrt(variance))[chosen],
        "share": kernel_shares(row, kind),
        "mlog10p": row.test(row.scores(kind), BASIC_TESTS)["mlog10p_omnibus"],
        "mlog10p_without_variant": without,
        "mlog10p_without_person": without_person(row, kind).get("mlog10p_omnibus", 0.0),
        "carriers": np.flatnonzero(is_carrier),
        "kind": kind,
    }


def variants_of(scan: Scan, gene_ids: np.ndarray) -> pd.DataFrame:
    """Return some genes' lines of ``variants.tsv.gz``."""
    sets = scan.sets.take(np.flatnonzero(pd.Index(scan.sets.gene_id).isin(gene_ids)))
    options = replace(scan.context.options, write_variants=True)
    context = replace(scan.context, options=options, kinds=[LEVEL], tests=frozenset({"lbt"}))
    again = Scan(scan.models, sets, scan.genotypes, context, scan.executor)
    again.run()
    return pd.concat(variant_tables(again), ignore_index=True)


def require_genes(names: Sequence[str], sets: VariantSets) -> None:
    if unknown := names and find_genes(names, sets.gene, sets.gene_id)[1]:
        raise InputError(
            f"--leave-one-out names {', '.join(unknown)}, which the variant sets do not have. "
            "Spell genes as the gene or gene_id column of results.tsv does."
        )


def leave_one_out(scan: Scan, table: pd.DataFrame) -> pd.DataFrame:
    """Retest every tested row of the named genes without each of its variants."""
    names = scan.context.options.leave_one_out
    is_named = find_genes(names, table["gene"], table["gene_id"])[0]
    rows = table[is_named & ~np.isnan(evidence(table))].to_dict("records")
    targets = [_Target.of(RowKey.of(row), scan) for row in rows]
    found = scan.executor.map(
        _without_each, scan.context, targets, description="Leaving out variants"
    )
    if any(isinstance(each, Lost) for each in found):
        raise InputError("--leave-one-out keeps killing the workers. Give them more memory.")
    tests = [name for name in scan.context.columns if name.startswith("mlog10p_")]
    flat = pd.DataFrame(
        [record for records in found for record in records],
        columns=[*AXES, "variant", "minor_is_ref", "mac", "status", *tests],
    )
    p_values = (10 ** -flat[tests]).rename(columns=lambda name: name.removeprefix("mlog10"))
    parts = variant_labels_in_rows(scan, flat), flat["mac"], p_values, flat[["status", *tests]]
    return pd.concat(parts, axis=1)


def _without_each(context: ScanContext, target: _Target) -> list[dict[str, Any]]:
    row = target.row(context)
    place = target.trait, target.batch.positions[0], target.mask, target.limit
    gene, records = row.gene, []
    for position, rest in without_variants(row, LEVEL, LEFT_OUT_ON_REQUEST):
        result = rest.columns(context.kinds, context.tests) if rest else {"status": "no_variants"}
        j = row.chosen[position]
        left_out = {"variant": gene.variant[j], "minor_is_ref": gene.alleles.minor_is_ref[j]}
        left_out |= {"mac": gene.alleles.mac[j], **dict(zip(AXES, place, strict=True))}
        records.append(result | left_out)
    return records
