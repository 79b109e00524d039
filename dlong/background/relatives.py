"""Find the related pairs, without comparing everybody with everybody.

Relatives share long haplotypes. So people are sorted by the minor alleles that they carry in one
stretch of the genome, and each is compared with those of the next few who could share a haplotype
there. Over a few hundred stretches, two relatives come close at least once. The pairs that this
finds are then completed within families.
"""

from functools import partial

import numpy as np

from dlong.background.common_variants import evenly
from dlong.background.components import Components, project
from dlong.background.king import King
from dlong.background.panel import MISSING, Panel
from dlong.core.heredity import THIRD_DEGREE
from dlong.core.jit import kernel
from dlong.core.kinship import Kinship
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.executor import Executor

NEIGHBOURS, STRETCHES, STRETCHES_IN_A_TASK = 16, 300, 8
# A stretch holds about 1/150 of the panel, and people are sorted on the rarest of its variants.
STRETCH_SHARE, SORTED_ON = 1 / 150, 32
ALL_PAIRS_UP_TO = 10_000
PEOPLE_IN_A_TASK = 512
# Workers get this many of `King`'s stages. Few strangers pass them, and the driver has the rest.
STAGES_IN_A_TASK = 3
# Each family is a dense block of the model. Larger ones are cut at their weakest links.
LARGEST_FAMILY = 100
PEOPLE_FOR_EXCESS = 1000


def find_relatives(
    panel: Panel, components: Components, executor: Executor, checkpoints: Checkpoints = NOT_KEPT
) -> tuple[Kinship, float]:
    """Return the related pairs, and the least kinship that can be told from noise.

    `checkpoints` are about the panel.
    """
    axes = np.linalg.qr(components.loadings * panel.sd[:, None])[0]
    king = King.of(panel).corrected(*project(panel, axes * panel.sd[:, None], executor))
    king, n_people = king.above_noise(THIRD_DEGREE), panel.n_people
    sieve, found = king.first_stages(STAGES_IN_A_TASK), []

    def keep(_: int, pairs: np.ndarray) -> None:
        found.append(king.confirmed(pairs))
        if len(found) > 8:
            found[:] = [_distinct(found, n_people)]

    search = partial(
        executor.map_all,
        description="Finding relatives",
        on_result=keep,
        checkpoints=checkpoints.about("relatives", king.ancestry, king.surplus, king.least),
    )
    if n_people <= ALL_PAIRS_UP_TO:
        search(_with_everybody, sieve, range(0, n_people, PEOPLE_IN_A_TASK))
    else:
        search(_with_neighbours, sieve, _in_tasks(panel, _stretches(panel)))
        family = _families(_distinct(found, n_people), n_people)
        order = np.argsort(family, kind="stable")
        found.append(king.pairs(order, np.searchsorted(family[order], family[order], "right")))
    pairs = king.clear_of_chance(_distinct(found, n_people))
    return Kinship.of_pairs(pairs, n_people), king.limit


def _distinct(found: list[np.ndarray], n_people: int) -> np.ndarray:
    pairs = np.concatenate(found)
    return pairs[np.unique(pairs[:, 0] * n_people + pairs[:, 1], return_index=True)[1]]


def _with_everybody(king: King, start: int) -> np.ndarray:
    people = np.arange(start, king.n_people)
    return king.pairs(people, np.full(min(PEOPLE_IN_A_TASK, len(people)), len(people)))


def _stretches(panel: Panel) -> np.ndarray:
    """Return each stretch's rarest variants, to sort on, and its commonest, to check.

    The shape is (stretches, 2, `SORTED_ON`), with the most significant first.
    """
    rng, mean = np.random.default_rng(0), panel.table["mean"].to_numpy()
    maf = np.minimum(mean, 2 - mean) / 2
    width = min(max(int(STRETCH_SHARE * len(panel)), SORTED_ON), len(panel))
    # Among more people, more strangers come between two relatives.
    number = int(STRETCHES * max(panel.n_people / 50_000, 1) ** 0.35)
    starts = np.linspace(0, len(panel) - width, number).astype(int)
    near = starts[:, None] + np.arange(width)
    # Noise in the order makes overlapping stretches sort people differently.
    order = np.argsort(maf[near] * rng.lognormal(0, 0.7, near.shape), axis=1)
    ranked = np.take_along_axis(near, order, axis=1)
    return np.stack([ranked[:, :SORTED_ON], ranked[:, -SORTED_ON:]], axis=1)


def _in_tasks(panel: Panel, stretches: np.ndarray) -> list[tuple[np.ndarray, ...]]:
    """Give each task its stretches, and the calls and major homozygotes of those variants alone."""
    major = 2 * (panel.table["mean"] > 1).to_numpy(np.uint8)
    parts = np.array_split(stretches, len(stretches) // STRETCHES_IN_A_TASK)
    spans = [slice(some.min(), some.max() + 1) for some in parts]
    return [
        (some - span.start, panel.packed[span], major[span])
        for some, span in zip(parts, spans, strict=True)
    ]


def _with_neighbours(king: King, task: tuple[np.ndarray, ...]) -> np.ndarray:
    stretches, packed, major = task
    n_people, found = king.n_people, []
    stop = np.minimum(np.arange(n_people) + NEIGHBOURS + 1, n_people)

    def having(variants: np.ndarray, doses: np.ndarray) -> np.ndarray:
        return _has_dose(packed[variants], doses).T.ravel()[:n_people]

    for rarest, commonest in stretches:
        keys = ~(having(rarest, major[rarest]) | having(rarest, np.full_like(major, MISSING)))
        # Sorting the keys with the people below them is stable, and faster than argsort.
        order = np.sort(keys.astype(np.uint64) << 32 | np.arange(n_people, dtype=np.uint64))
        order = (order & 0xFFFFFFFF).astype(np.int64)
        homozygous = [having(commonest, np.full_like(major, dose))[order] for dose in (0, 2)]
        found.append(king.pairs(order, stop, np.array(homozygous)))
    return _distinct(found, n_people)


@kernel
def _has_dose(packed: np.ndarray, doses: np.ndarray) -> np.ndarray:
    """Return a bit for each variant at which a person has its dose, shape (4, bytes)."""
    keys = np.zeros((4, packed.shape[1]), np.uint32)
    for j in range(len(packed)):
        for lane in range(4):
            for k in range(packed.shape[1]):
                is_same = np.uint8(packed[j, k] >> 2 * lane & 3) == doses[j]
                keys[lane, k] = 2 * keys[lane, k] + is_same
    return keys


def _families(pairs: np.ndarray, n_people: int) -> np.ndarray:
    closest_first = pairs[np.argsort(-pairs[:, 2], kind="stable"), :2].astype(np.int64)
    return _join(closest_first, n_people, LARGEST_FAMILY)


@kernel
def _join(pairs: np.ndarray, n_people: int, largest: int) -> np.ndarray:
    """Label families, joining them pair by pair unless the two would be too many together."""
    family, size, following = np.arange(n_people), np.ones(n_people, np.int64), np.arange(n_people)
    for first, second in pairs:
        one, other = family[first], family[second]
        if one != other and size[one] + size[other] <= largest:
            size[one] += size[other]
            # A family's members form a ring, and two rings become one by an exchange.
            member = second
            while family[member] == other:
                family[member], member = one, following[member]
            following[first], following[second] = following[second], following[first]
    return family


def within_small_families(kinship: Kinship) -> Kinship:
    """Leave out the weakest links that make a family larger than `LARGEST_FAMILY`."""
    pairs = np.column_stack([kinship.first, kinship.second, kinship.relationship])
    family = _families(pairs, len(kinship.diagonal))
    return kinship.take(family[kinship.first] == family[kinship.second])


def excess_relatedness(panel: Panel, components: Components, kinship: Kinship) -> float:
    """Estimate the sum of a person's squared relationships that pairs and components leave out.

    Statistics are inflated by about this times the heritability. The product of two halves of the
    genome's estimates has no noise in its mean. Return 0 unless it is well above its error.
    """
    people = evenly(np.arange(panel.n_people), PEOPLE_FOR_EXCESS)
    X = panel.of_people(people).standardised()
    loadings = components.loadings.astype(np.float32)
    X -= loadings @ (loadings.T @ X)
    first, second = (X[half].T @ X[half] / len(half) for half in panel.halves())
    is_left = ~np.tri(len(people), dtype=bool)
    modelled = kinship.among(people)
    is_left[modelled.first, modelled.second] = False
    products = (first * second)[is_left] * panel.n_people
    if not len(products) or products.mean() < 5 * products.std() / np.sqrt(len(products)):
        return 0.0
    return float(products.mean())
