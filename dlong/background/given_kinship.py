"""Turn a kinship file into the relationship matrix of a cohort's people."""

import numpy as np

from dlong.background.kinship_files import Pairs, Scale, read_pairs
from dlong.core.account import Account, Count
from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.core.kinship import Kinship
from dlong.files.tables import source_name
from dlong.options.base import Source
from dlong.phenotypes.joins import find_people

# On the kinship scale. Below it, estimates are mostly noise, and would join unrelated families.
DEFAULT_MINIMUM = 0.025
# KING's bound between first-degree relatives and identical twins.
TWIN_KINSHIP = 2**-1.5
# Two listings of a pair may differ by rounding.
ROUNDING = 0.006


def read_kinship(
    source: Source,
    cohort: Cohort,
    account: Account,
    *,
    scale: str = "auto",
    minimum: float | None = None,
) -> Kinship:
    """Read the pairs of analysed people whose kinship coefficient is at least `minimum`."""
    name, section = source_name(source), f"trait {cohort.trait}"
    minimum = DEFAULT_MINIMUM if minimum is None else minimum
    pairs = read_pairs(source, minimum, account)
    first, second, value = _distinct(pairs, name, account)
    is_self = first == second
    if scale == "auto":
        if pairs.scale == "relationship":
            _refuse_covariances(value[is_self], name)
        scale = pairs.scale or _scale_of(pairs.named_scale, first, second, value, name)
    value = value * (2 if scale == "kinship" else 1)
    _check_range(value, is_self, scale, name)
    account.note(
        "kinship",
        "{name} was read on the {scale} scale, from kinship {minimum:g} up.",
        name=name,
        scale=scale,
        minimum=minimum,
    )

    person = np.empty(0, np.int64)
    if len(pairs.people):
        person = find_people(pairs.people, cohort, name, account)
    first, second = np.sort([person[first], person[second]], axis=0)
    is_related = ~is_self & (value >= 2 * minimum) & (value > 0)
    kept = np.flatnonzero(is_related & (first >= 0))
    kept = kept[np.lexsort((second[kept], first[kept]))]
    diagonal = np.ones(cohort.n_people)
    diagonal[first[is_self & (first >= 0)]] = value[is_self & (first >= 0)]

    n_small = pairs.n_skipped + np.count_nonzero(~is_self & ~is_related)
    account.count("kinship", "pairs below --kinship-min, taken as unrelated", n_small)
    account.count(section, "related pairs", len(kept))
    account.count(section, "related pairs with a person not analysed", is_related.sum() - len(kept))
    n_twins = np.count_nonzero(value[kept] > 2 * TWIN_KINSHIP)
    account.count(section, "pairs as close as identical twins", n_twins)
    if pairs.lists_everyone and (n_absent := cohort.n_people - np.count_nonzero(person >= 0)):
        account.count(section, "people absent from the kinship matrix", n_absent)
        account.warn(
            "{n} analysed people are not in {name}, and count as unrelated.",
            n=Count.people(n_absent),
            name=name,
        )
    return Kinship(first[kept], second[kept], value[kept], diagonal)


def _distinct(
    pairs: Pairs, name: str, account: Account
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each pair that has a value once, whichever way round it was listed."""
    known = ~np.isnan(pairs.value)
    if not known.all():
        account.count("kinship", "pairs without a value, taken as unrelated", (~known).sum())
    low, high = np.sort([pairs.first[known], pairs.second[known]], axis=0)
    keys, pair = np.unique(low * len(pairs.people) + high, return_inverse=True)
    value = np.full(len(keys), -np.inf)
    np.maximum.at(value, pair, pairs.value[known])
    if len(differing := np.unique(pair[value[pair] - pairs.value[known] > ROUNDING])):
        raise InputError(
            f"{name} gives {len(differing):,} pairs two different values, the first of them "
            f"{value[differing[0]]:g}. List each pair once; a matrix must be symmetric."
        )
    account.count("kinship", "pairs listed again, and counted once", len(pair) - len(keys))
    return *np.divmod(keys, max(len(pairs.people), 1)), value


def _scale_of(
    named: Scale | None, first: np.ndarray, second: np.ndarray, value: np.ndarray, name: str
) -> Scale:
    """Go by the diagonal, or else by a column's name if the values bear it out."""
    if (is_self := first == second).any():
        typical = np.median(value[is_self])
        if 0.35 <= typical <= 0.65 or 0.8 <= typical <= 2.5:
            return "kinship" if typical <= 0.65 else "relationship"
        doubt = f"its diagonal is about {typical:.2f}, neither 0.5 nor 1"
    elif named == "kinship" and not _are_twins_plausible(first, second, value):
        doubt = "as kinship, its values would make identical twins of people who cannot be"
    elif named is None:
        doubt = "it has neither a diagonal nor a column named kinship or relationship"
    else:
        return named
    raise InputError(
        f"The scale of {name} is unclear: {doubt}. Give --kinship-scale kinship if parent and "
        "child have 0.25, or --kinship-scale relationship if they have 0.5."
    )


def _refuse_covariances(diagonal: np.ndarray, name: str) -> None:
    """The variance of a genotype is at most a half, unless people are inbred."""
    if len(diagonal) and diagonal.mean() < 0.55:
        raise InputError(
            f"{name} has a diagonal of about {diagonal.mean():.2f}, where a relationship matrix "
            "has 1. Make it without PLINK's 'cov', or give --kinship-scale if it is right."
        )


def _are_twins_plausible(first: np.ndarray, second: np.ndarray, kinship: np.ndarray) -> bool:
    """Identical people come in twos, or in threes that are all identical, and at 0.5."""
    twins = np.array([first, second])[:, kinship > TWIN_KINSHIP]
    partners = np.bincount(twins.ravel(), minlength=1)
    is_even = (partners[twins[0]] == partners[twins[1]]).all()
    return bool(is_even and partners.max() <= 2 and (kinship <= 0.6).all())


def _check_range(relationship: np.ndarray, is_self: np.ndarray, scale: str, name: str) -> None:
    if (relationship[is_self] <= 0).any():
        raise InputError(
            f"{name} has a diagonal that is not positive. Is it a matrix of distances?"
        )
    # Fully inbred clones have 2. Only a matrix with its own diagonal can go higher.
    largest = relationship.max(initial=0)
    if largest > 1.05 * relationship[is_self].max(initial=2):
        raise InputError(
            f"{name}: on the {scale} scale, one pair has a kinship of {largest / 2:g}, and "
            "identical twins have 0.5. Check the column, and --kinship-scale."
        )
