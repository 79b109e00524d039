"""Which of a gene's rows may leave an enclave, so that none tells of a few people.

Variants that are in the same released rows form a cell, and any sum or difference of rows weighs a
cell's variants alike. It is safe if it cannot vanish on every large cell: that is, if the rows are
as independent on the large cells as on all. Counting only a set's own variants extends this to
overlapping sets, since the last set of a combination brings variants that no other has.
"""

from collections.abc import Sequence

import numpy as np

from dlong.core.jit import kernel
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import PersonScores

# A carrier who adds this share of the loudest one's variance counts as a whole person.
LOUD_ENOUGH = 0.5
_NO_SIDES = np.zeros((0, 0), bool)


def releasable(
    alleles: MinorAlleles,
    people: PersonScores,
    rows: Sequence[tuple[np.ndarray, np.ndarray]],
    is_own: np.ndarray,
    min_cell: int,
) -> list[int]:
    """Choose rows in turn. Each has its variants, and the variance that a carrier of each adds."""
    sides = _NO_SIDES if people.sides is None else people.sides
    given = is_own, alleles.offsets, alleles.person, alleles.dose, alleles.called, alleles.mac
    chosen: list[int] = []
    # Cell 0 has the variants of no chosen row. `patterns` says which rows have each cell.
    patterns: list[tuple[int, ...]] = [()]
    cell, loudness = np.zeros(len(is_own), np.int64), np.zeros(len(is_own))
    for candidate, (variants, own) in enumerate(rows):
        split, louder, origin = _split(cell, len(patterns), loudness, variants, own)
        finer = [(*patterns[number // 2], number % 2) for number in origin.tolist()]
        arguments = split, len(finer), louder, *given, people.a, sides, min_cell
        is_safe = bool((is_large := _are_large(*arguments, 0.0))[1:].all())
        if not is_safe and is_large.any():
            # The large cells must now also drown the small ones' carriers.
            is_large = _are_large(*arguments, louder[(split > 0) & ~is_large[split]].max())
            is_safe = _rank(np.array(finer)[is_large]) == _rank(np.array(finer))
        if is_safe:
            chosen, cell, loudness, patterns = [*chosen, candidate], split, louder, finer
    return chosen


def _rank(patterns: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(patterns)) if len(patterns) else 0


@kernel
def _split(
    cell: np.ndarray, n_cells: int, loudness: np.ndarray, variants: np.ndarray, own: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split cells by a row. A new cell's origin is twice its old one, plus 1 if the row has it."""
    split, louder, number = 2 * cell, loudness.copy(), np.zeros(2 * n_cells, np.int64)
    for k in range(len(variants)):
        split[variants[k]] += 1
        louder[variants[k]] = own[k]
    number[0] = 1
    for j in range(len(split)):
        number[split[j]] = 1
    return (np.cumsum(number) - 1)[split], louder, np.flatnonzero(number)


@kernel
def _are_large(
    cell: np.ndarray,
    n_cells: int,
    loudness: np.ndarray,
    is_own: np.ndarray,
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    called: np.ndarray,
    mac: np.ndarray,
    a: np.ndarray,
    sides: np.ndarray,
    min_cell: int,
    to_drown: float,
) -> np.ndarray:
    """Mark the cells with over `min_cell` informative carriers, on each of any sides.

    A carrier counts in part if they are much fainter than the cell's loudest, or than `to_drown`.
    """
    is_large = np.zeros(n_cells, np.bool_)
    for number in range(1, n_cells):
        variants = np.flatnonzero(cell == number)
        whole = LOUD_ENOUGH * max(loudness[variants].max(), to_drown, 1e-300)
        variants = variants[is_own[variants]]
        # Scores sum to 0, so one dose in nearly everybody describes the few who differ.
        is_even = abs(mac[variants].sum() - len(a)) <= min_cell
        seen, counts = np.zeros(len(a) // 8 + 1, np.uint8), np.zeros(max(len(sides), 1))
        n_seen, has_enough = 0, False
        for turn in range(2 * len(variants)):
            j = variants[turn % len(variants)]
            share = min(loudness[j] / whole, 1.0)
            # Those who count in whole go first, since a person is counted once.
            if (share == 1) != (turn < len(variants)):
                continue
            for e in range(offsets[j], offsets[j + 1]):
                if has_enough and not is_even:
                    break
                i = person[e]
                if called[e] and dose[e] >= 0.5 and not seen[i >> 3] >> (i & 7) & 1:
                    seen[i >> 3] |= 1 << (i & 7)
                    n_seen += 1
                    for side in range(len(counts)):
                        counts[side] += share * (a[i] != 0 and (not len(sides) or sides[side, i]))
                    has_enough = counts.min() > min_cell
        is_large[number] = has_enough and (not is_even or len(a) - n_seen > min_cell)
    return is_large
