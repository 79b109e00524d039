"""Judge people by ancestry, inbreeding and relatedness."""

from dataclasses import dataclass

import numpy as np

from dlong.background.components import (
    FEWEST_UNRELATED,
    Components,
    ancestry_components,
    principal_components,
)
from dlong.background.panel import Panel
from dlong.background.relatives import find_relatives
from dlong.core.account import Account, Count
from dlong.core.heredity import SECOND_DEGREE
from dlong.core.kinship import Kinship
from dlong.core.unrelated import largest_unrelated
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.executor import Executor
from dlong.execution.progress import stage
from dlong.options.genotypes import QcOptions
from dlong.quality import ancestry

SECTION = "people"
COMPONENTS_FOR_ANCESTRY = 10
# With fewer variants, somebody far out on a component may just carry a rare haplotype.
VARIANTS_FOR_OUTLIERS = 1000
# Pure noise stays within a few percent of the Marchenko-Pastur edge.
ABOVE_NOISE = 1.1
# The F of a child of siblings. Variants that cannot show even this show nothing of inbreeding.
NOISIEST_INBREEDING = 0.25


@dataclass(frozen=True, eq=False)
class Verdicts:
    """Arrays over the panel's people. `kinship` is None if it was not estimated."""

    components: Components
    group: np.ndarray
    self_kinship: np.ndarray
    is_inbred: np.ndarray
    is_outlier: np.ndarray
    kinship: Kinship | None

    @classmethod
    def without_panel(cls, n_people: int) -> "Verdicts":
        components, nobody = Components.none(0, n_people), np.zeros(n_people, bool)
        return cls(components, nobody.astype(int), np.full(n_people, np.nan), nobody, nobody, None)


def judge_people(
    panel: Panel,
    is_mixed: bool,
    options: QcOptions,
    executor: Executor,
    account: Account,
    checkpoints: Checkpoints,
) -> Verdicts:
    """`checkpoints` are about the panel."""
    kinship = _kinship(panel, executor, account, checkpoints) if options.relatives else None

    def components_of(people: np.ndarray) -> tuple[Components, int]:
        """Also count those that stand out from the noise of one population."""
        # Families would make components of their own.
        unrelated = people if kinship is None else unrelated_among(people, kinship)
        fitted = unrelated if unrelated.sum() >= FEWEST_UNRELATED else people
        with stage("Finding principal components", quiet=executor.quiet):
            number = max(options.pcs, COMPONENTS_FOR_ANCESTRY)
            found = principal_components(panel, fitted, number, executor)
        edge = (fitted.sum() ** -0.5 + len(panel) ** -0.5) ** 2
        return found, int(np.count_nonzero(found.share > ABOVE_NOISE * edge))

    components, n_real = components_of(np.ones(panel.n_people, bool))
    axes = components.scores[:, : min(n_real, COMPONENTS_FOR_ANCESTRY)]
    group = np.zeros(panel.n_people, np.int64)
    if is_mixed and axes.size:
        group = ancestry.ancestry_groups(axes)
    with stage("Estimating inbreeding", quiet=executor.quiet):
        inbreeding, halves = ancestry.inbreeding(panel, axes if is_mixed else axes[:, :0])
    is_inbred = _inbred(inbreeding, halves, group, options.self_kinship, account)
    is_outlier = _outliers(axes, group, len(panel), options.outlier_sd, account)
    if is_outlier.any():
        components = components_of(~is_outlier)[0]
    return Verdicts(components, group, (1 + inbreeding) / 2, is_inbred, is_outlier, kinship)


def pairs_among(people: np.ndarray, kinship: Kinship) -> Kinship:
    return kinship.take(people[kinship.first] & people[kinship.second])


def unrelated_among(people: np.ndarray, kinship: Kinship) -> np.ndarray:
    return people & largest_unrelated(pairs_among(people, kinship))


def _kinship(
    panel: Panel, executor: Executor, account: Account, checkpoints: Checkpoints
) -> Kinship:
    components = checkpoints.kept("components", ancestry_components, panel, executor)
    kinship, limit = find_relatives(panel, components, executor, checkpoints)
    if limit > SECOND_DEGREE:
        account.warn(
            "With {n} pruned variants, kinship under {limit:.2f} cannot be told from noise "
            "(siblings have 0.25), so the kinship table and the unrelated subset miss such "
            "relatives. Run qc on genome-wide genotypes.",
            n=Count.things(len(panel)),
            limit=min(limit, 0.5),
        )
    account.note(
        SECTION,
        "Related means a kinship of {limit:.3g} or more, that stands out from chance.",
        limit=min(limit, 0.5),
    )
    return kinship


def _inbred(
    inbreeding: np.ndarray, halves: np.ndarray, group: np.ndarray, highest: float, account: Account
) -> np.ndarray:
    if highest == 1:
        return np.zeros(len(group), bool)
    limits = ancestry.inbreeding_limits(halves, group, 2 * highest - 1)
    if limits.max() > max(NOISIEST_INBREEDING, 2 * highest - 1):
        account.warn(
            "The variants are too few or too linked to tell inbreeding from a local run of "
            "homozygosity, so nobody is dropped for self-kinship."
        )
        return np.zeros(len(group), bool)
    if (widest := (1 + limits.max()) / 2) > highest + 1e-9:
        account.note(
            SECTION,
            "The variants are too few or too linked to tell a self-kinship of {highest:g} from "
            "noise. The limit was raised to what chance gives, at most {widest:.3f}.",
            highest=highest,
            widest=widest,
        )
    return inbreeding >= limits[group]


def _outliers(
    axes: np.ndarray, group: np.ndarray, n_variants: int, limit: float, account: Account
) -> np.ndarray:
    if limit and n_variants >= VARIANTS_FOR_OUTLIERS:
        return ancestry.find_outliers(axes, group, limit)
    if limit:
        account.warn(
            "Only {n} variants are left after pruning. The components may follow local haplotypes "
            "as much as ancestry, so nobody is dropped as an outlier.",
            n=Count.things(n_variants),
        )
    return np.zeros(len(group), bool)
