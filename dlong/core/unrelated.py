"""Choose as many people as possible, of whom no two are related."""

import heapq
from functools import cache

import numpy as np

from dlong.core.kinship import Kinship

# The exact search takes about 1.4^size steps at worst.
LARGEST_EXACT_FAMILY = 24

Relatives = dict[int, set[int]]


def largest_unrelated(kinship: Kinship) -> np.ndarray:
    """Return a mask over people that keeps at most one of each listed pair.

    Somebody with at most one relative belongs to a largest subset, so those people are taken
    first, which settles every tree. What remains is searched exactly, family by family, up to
    24 people. In larger families the person with the fewest relatives is taken, repeatedly.
    Nobody who is left out could be added, and the order of the pairs does not matter.
    """
    relatives: Relatives = {}
    for first, second in zip(kinship.first.tolist(), kinship.second.tolist(), strict=True):
        relatives.setdefault(first, set()).add(second)
        relatives.setdefault(second, set()).add(first)
    kept = np.ones(len(kinship.diagonal), bool)
    kept[list(relatives)] = False
    kept[_take_least_related(relatives, most_relatives=1)] = True
    for family in _families(relatives):
        if len(family) <= LARGEST_EXACT_FAMILY:
            kept[_search(family)] = True
        else:
            kept[_take_least_related(family, most_relatives=len(family))] = True
    return kept


def _take_least_related(relatives: Relatives, most_relatives: int) -> list[int]:
    """Take people, fewest relatives first, and remove them and theirs from `relatives`."""
    queue = sorted((len(others), person) for person, others in relatives.items())
    taken = []
    while queue and queue[0][0] <= most_relatives:
        _, person = heapq.heappop(queue)
        if person not in relatives:
            continue
        taken.append(person)
        leaving = relatives[person] | {person}
        for other in set().union(*(relatives.pop(gone) for gone in leaving)) - leaving:
            relatives[other].difference_update(relatives[other] & leaving)
            heapq.heappush(queue, (len(relatives[other]), other))
    return taken


def _families(relatives: Relatives) -> list[Relatives]:
    families, seen = [], set()
    for founder in relatives:
        if founder in seen:
            continue
        members = [founder]
        seen.add(founder)
        for person in members:
            new = relatives[person] - seen
            members.extend(new)
            seen |= new
        families.append({person: relatives[person] for person in members})
    return families


def _search(family: Relatives) -> list[int]:
    """Find a largest subset by trying each person in and out. Sets of people are bit masks."""
    people = sorted(family)
    bit = {person: 1 << place for place, person in enumerate(people)}
    related = {bit[person]: sum(bit[other] for other in family[person]) for person in people}

    @cache
    def best(left: int) -> int:
        if not left:
            return 0
        first = left & -left
        with_first = first | best(left & ~first & ~related[first])
        if not left & related[first]:
            return with_first
        return max(with_first, best(left & ~first), key=int.bit_count)

    chosen = best((1 << len(people)) - 1)
    return [person for person in people if chosen & bit[person]]
