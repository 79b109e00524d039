"""Work out ancestry and relatives by the best means that the genotypes allow."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np

from dlong.background import rare_alleles, relationship_matrix
from dlong.background.common_variants import CommonVariants, autosomal_rows, find_common_variants
from dlong.background.components import Components, ancestry_components
from dlong.background.panel import Panel, choose_panel
from dlong.background.relatives import excess_relatedness, find_relatives, within_small_families
from dlong.core.account import Account, Count
from dlong.core.adjustment import ANCESTRY, COMMON, MATRIX, POLYGENIC, RARE, RELATIVES
from dlong.core.heredity import SECOND_DEGREE, THIRD_DEGREE, Relationships
from dlong.core.kinship import Kinship
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.executor import Executor
from dlong.genotypes.catalog import Genotypes

SECTION = "genetic background"
FEWEST_PEOPLE = 30
# In a shorter stretch, components and kinship would follow the very haplotypes that are tested.
SHORTEST_SPAN = 30_000_000
FEWEST_PRUNED, FEWEST_FOR_PREDICTIONS = 500, 1000
FEWEST_FOR_A_MATRIX, CHROMOSOMES_FOR_A_MATRIX = 100, 3
# Pruning leaves people a variant in nearly every megabase that had one.
LINKED_ACROSS = 0.8
# See `excess_relatedness`.
TOLERATED_EXCESS = 0.1


@dataclass(eq=False)
class Background:
    """What was found of some genotyped people. Each step that was taken is in `sources`.

    Attributes
    ----------
    kinship
        The pairs that stand out, in families that a model can take unless there is a matrix.
    relationships
        Where such pairs are not enough, the full matrix.
    common
        The variants from which to predict traits.
    """

    n_people: int
    sources: dict[str, str] = field(default_factory=dict)
    components: Components | None = None
    kinship: Kinship | None = None
    relationships: Relationships | None = None
    common: CommonVariants | None = None


def find_background(
    genotypes: Genotypes,
    samples: np.ndarray,
    steps: Collection[str],
    executor: Executor,
    account: Account,
    checkpoints: Checkpoints = NOT_KEPT,
) -> Background:
    """Take as many of these steps as the genotypes support, for the people at these samples.

    `checkpoints` are about the genotypes, the samples and the steps.
    """
    found, rows = Background(len(samples)), autosomal_rows(genotypes)
    if len(samples) < FEWEST_PEOPLE or _span(genotypes, rows) < SHORTEST_SPAN:
        return found
    common = find_common_variants(genotypes, samples, rows, executor, checkpoints=checkpoints)
    account.count(SECTION, "common variants of the autosomes", Count.things(len(common)))
    is_wide = _span(genotypes, common.table["row"].to_numpy()) >= SHORTEST_SPAN

    def ancestry_and_relatives() -> tuple[Background, Account]:
        own = Account()
        if is_wide and len(common) >= FEWEST_FOR_A_MATRIX:
            _from_common(found, common, steps, executor, own, checkpoints)
        if lacking := {ANCESTRY, RELATIVES} & {*steps} - {*found.sources}:
            alleles = rare_alleles.read_rare_alleles(
                genotypes, samples, rows, executor, checkpoints
            )
            _from_rare(found, alleles, lacking, executor)
        return found, own

    if {ANCESTRY, RELATIVES} & {*steps}:
        found, own = checkpoints.kept("ancestry and relatives", ancestry_and_relatives)
        account.update(own)
    can_predict = is_wide and len(common) >= FEWEST_FOR_PREDICTIONS
    if POLYGENIC in steps and found.relationships is not None:
        found.sources[POLYGENIC] = MATRIX
    elif POLYGENIC in steps and can_predict and common.table["chrom"].nunique() > 1:
        found.common, found.sources[POLYGENIC] = common, COMMON
    return found


def _span(genotypes: Genotypes, rows: np.ndarray) -> int:
    positions = genotypes.variants.iloc[rows].groupby("chrom", observed=True)["position"]
    return int((positions.max() - positions.min()).astype(np.int64).sum())


def _is_linked(common: CommonVariants, panel: Panel) -> bool:
    """Tell whether the panel is small through linkage, and not for want of variants."""
    table = common.table
    megabases = table.groupby(["chrom", table["position"] // 1_000_000], observed=True).ngroups
    return len(panel) < LINKED_ACROSS * megabases or FEWEST_PRUNED <= len(panel) < len(common) / 2


def _from_common(
    found: Background,
    common: CommonVariants,
    steps: Collection[str],
    executor: Executor,
    account: Account,
    checkpoints: Checkpoints,
) -> None:
    panel = choose_panel(common, executor)
    account.count(SECTION, "of those, unlinked ones that were used", Count.things(len(panel)))
    saved = checkpoints.about(panel.table["row"].to_numpy())
    components = saved.kept("components", ancestry_components, panel, executor)
    if RELATIVES in steps:
        uses = ANCESTRY in steps
        components = _relatives(found, common, panel, components, uses, executor, account, saved)
    if ANCESTRY in steps and (len(panel) >= FEWEST_PRUNED or found.relationships):
        found.components, found.sources[ANCESTRY] = components, COMMON


def _relatives(
    found: Background,
    common: CommonVariants,
    panel: Panel,
    components: Components,
    uses_components: bool,
    executor: Executor,
    account: Account,
    checkpoints: Checkpoints,
) -> Components:
    """Find pairs, or the full matrix. Return the components that go with them."""
    pairs, limit = find_relatives(panel, components, executor, checkpoints)
    has_long_haplotypes = limit > SECOND_DEGREE and _is_linked(common, panel)
    is_dense = len(panel) >= FEWEST_PRUNED
    allows_matrix = (
        (has_long_haplotypes or is_dense)
        and panel.table["chrom"].nunique() >= CHROMOSOMES_FOR_A_MATRIX
        and panel.n_people <= relationship_matrix.MOST_PEOPLE
    )
    is_cut = len(within_small_families(pairs)) < len(pairs)
    needs_more = has_long_haplotypes or is_cut or not _suffice(pairs, components, panel)
    if needs_more and is_dense and uses_components and not (has_long_haplotypes and allows_matrix):
        # The matrix's leading directions miss small families, so it is the last resort.
        wider = checkpoints.kept("with families", ancestry_components, panel, executor, True)
        within, own_limit = find_relatives(panel, wider, executor, checkpoints)
        if not allows_matrix or (own_limit <= SECOND_DEGREE and _suffice(within, wider, panel)):
            components, pairs, limit, needs_more = wider, within, own_limit, False
    if needs_more and allows_matrix:
        found.relationships = relationship_matrix.relationship_matrix(common, executor)
        if limit > SECOND_DEGREE:
            pairs = found.relationships.as_kinship()
            pairs = pairs.take(pairs.relationship >= 2 * THIRD_DEGREE)
        found.kinship, found.sources[RELATIVES] = pairs, MATRIX
        account.note(SECTION, "Pairs do not describe this cohort: the full matrix is used.")
        return components
    kinship = within_small_families(pairs)
    if limit <= SECOND_DEGREE:
        found.kinship, found.sources[RELATIVES] = kinship, COMMON
        account.note(
            SECTION,
            "Related means a kinship of {limit:.3g} or more, that stands out from chance.",
            limit=limit,
        )
        if n_cut := len(pairs) - len(kinship):
            account.count(SECTION, "pairs left out, to part very large families", n_cut)
    return components


def _suffice(pairs: Kinship, components: Components, panel: Panel) -> bool:
    return excess_relatedness(panel, components, within_small_families(pairs)) <= TOLERATED_EXCESS


def _from_rare(
    found: Background, alleles: rare_alleles.RareAlleles, steps: Collection[str], executor: Executor
) -> None:
    if ANCESTRY in steps:
        found.components = rare_alleles.shared_allele_components(alleles)
        if found.components is not None:
            found.sources[ANCESTRY] = RARE
    if RELATIVES in steps:
        kinship = rare_alleles.shared_allele_kinship(alleles, executor)
        if kinship is not None:
            found.kinship, found.sources[RELATIVES] = within_small_families(kinship), RARE
