"""The product G'AG: by pairs of a person's entries for rare variants, by BLAS for common ones."""

from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from dlong.association.triangles import mirror
from dlong.core.jit import AHEAD, kernel, prefetch, vector_kernel
from dlong.core.minor_alleles import MinorAlleles, column_products
from dlong.core.null_model import PersonScores

# A variant with entries for more than this share of people is multiplied densely.
COMMON_SHARE = 1 / 12
BLOCK_CELLS = 2**23
_NOBODY = np.zeros(0, np.int32)
_UNRELATED = np.zeros(0, np.int64), _NOBODY, np.zeros(0)


class ByPerson(NamedTuple):
    """G by rows. That depends on no trait, so all kinds of score share it.

    Person i's entries are ``starts[i]:starts[i + 1]`` of `variant` and `value`. The first
    ``n_whole[i]`` ascend, and are multiplied by all the others. `busy` lists who has several.
    """

    starts: np.ndarray
    n_whole: np.ndarray
    variant: np.ndarray
    value: np.ndarray
    busy: np.ndarray


_known: WeakKeyDictionary[MinorAlleles, dict[object, ByPerson]] = WeakKeyDictionary()


def relatives_of(people: PersonScores) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the off-diagonal of A as the kernels take it: empty arrays if there is none."""
    pairs = people.related
    return _UNRELATED if pairs is None else (pairs.offsets, pairs.person, pairs.value)


def diagonal_of_relatives(alleles: MinorAlleles, people: PersonScores) -> np.ndarray | float:
    """Return what pairs of relatives add to the diagonal of G'AG."""
    if people.related is None:
        return 0.0
    return _between_relatives(alleles.offsets, alleles.person, alleles.dose, *relatives_of(people))


class Gram:
    """G'AG, in pieces small enough for a region whose whole matrix would not fit in memory.

    With `nearly`, it lacks the products of two imputed doses of rare variants.
    """

    def __init__(self, alleles: MinorAlleles, people: PersonScores, nearly: bool = False) -> None:
        self.alleles, self.people, self.nearly = alleles, people, nearly
        sizes = np.diff((alleles.as_called if nearly else alleles).offsets)
        self.is_common = sizes > COMMON_SHARE * len(people.u)
        self.common = np.flatnonzero(self.is_common)
        self._columns = alleles.offsets, alleles.person, alleles.dose

    def add_below_diagonal(self, V: np.ndarray) -> None:
        self._add_rare(V, 0)
        if len(self.common):
            _add_columns(V, self.common, self.is_common, self.common_columns())

    def dense(self) -> np.ndarray:
        V = np.diag(self.diagonal())
        self.add_below_diagonal(V)
        mirror(V)
        return V

    def diagonal(self) -> np.ndarray:
        offsets, person, dose = self._columns
        own = column_products(offsets, person, dose**2, self.people.a)
        return own + diagonal_of_relatives(self.alleles, self.people)

    def squared_norm(self, weights: np.ndarray) -> float:
        """Return the squared Frobenius norm of ``diag(w) G'AG diag(w)``."""
        squares = weights**2
        total = np.sum((squares * self.diagonal())[~self.is_common] ** 2)
        for start, rows in self.rare_rows(max(1, BLOCK_CELLS // len(weights))):
            rows *= rows
            total += 2 * squares[start : start + len(rows)] @ rows @ squares[: rows.shape[1]]
        if len(self.common):
            counted = squares * np.where(self.is_common, 1, 2)
            total += counted @ self.common_columns() ** 2 @ squares[self.common]
        return total

    def rare_rows(self, step: int) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each block's first row, and its part below the diagonal among rare variants."""
        for start in range(0, self.alleles.n_variants, step):
            stop = min(start + step, self.alleles.n_variants)
            self._add_rare(rows := np.zeros((stop - start, stop)), start)
            yield start, rows

    def _add_rare(self, rows: np.ndarray, start: int) -> None:
        """Add to the rows from `start` on. With `nearly`, those must be all the rows."""
        alleles, a, pairs = self.alleles, self.people.a, self.people.related
        one, other = (_NOBODY, _NOBODY) if pairs is None else (pairs.row, pairs.person)
        known, key = _known.setdefault(alleles, {}), self.nearly and (pairs or True)
        if key not in known:
            columns = *self._columns, alleles.called, self.nearly, self.is_common
            known[key] = ByPerson(*_by_person(*columns, one, other, len(a)))
        _add_own(rows, start, *known[key], a)
        if pairs is not None:
            _add_relatives(rows, start, *known[key][:4], one, other, pairs.value)

    def common_columns(self) -> np.ndarray:
        """Return the columns of the common variants, shape (variants, common)."""
        n_people, n_common = len(self.people.u), len(self.common)
        result = np.zeros((self.alleles.n_variants, n_common))
        # Blocks narrower than this would leave BLAS waiting for memory.
        width = max(32, BLOCK_CELLS // n_people)
        A = self.people.a, *relatives_of(self.people)
        for start in range(0, n_common, width):
            block = self.common[start : start + width]
            dense = _by_rows(*self._columns, block, n_people)
            weighted = _times_A(dense, *A)
            columns = slice(start, start + width)
            result[:, columns] = _rare_products(*self._columns, self.is_common, weighted)
            result[block, columns] = dense.T @ weighted
            for earlier in range(0, start, width):
                other = self.common[earlier : earlier + width]
                product = _by_rows(*self._columns, other, n_people).T @ weighted
                result[other, columns], result[block, earlier : earlier + width] = (
                    product,
                    product.T,
                )
        return result


@kernel
def _by_person(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    called: np.ndarray,
    nearly: bool,
    skip: np.ndarray,
    one: np.ndarray,
    other: np.ndarray,
    n_people: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """With `nearly`, imputed doses come last, and only for carriers and their relatives."""
    n_whole, starts = np.zeros(n_people, np.int32), np.zeros(n_people + 2, np.int32)
    entry, column = np.empty(len(person) + 1, np.uint32), np.empty(len(person) + 1, np.int32)
    at, meets_one = np.uint64(0), np.zeros(n_people, np.bool_)
    for is_whole in (True, False):
        first = at
        if nearly and not is_whole:
            for e in entry[:at]:
                meets_one[person[e]] = True
            for pair in range(len(one)):
                meets_one[np.uint32(one[pair])] |= n_whole[np.uint32(other[pair])] > 0
        for j in range(len(skip) if is_whole or nearly else 0):
            # Choosing takes no branch, which would be mispredicted.
            for e in range(np.uint64(offsets[j]), np.uint64(offsets[j if skip[j] else j + 1])):
                entry[at], column[at] = e, j
                if is_whole:
                    at += np.uint64(called[e] | (not nearly))
                else:
                    at += np.uint64((not called[e]) & meets_one[np.uint32(person[e])])
        counts = n_whole if is_whole else starts[2:]
        for e in entry[first:at]:
            counts[np.uint32(person[e])] += 1
    busy, n_busy, total = np.empty(n_people + 1, np.uint32), np.uint64(0), 0
    for i in range(n_people):
        count, busy[n_busy] = n_whole[i] + starts[i + 2], i
        total += count
        starts[i + 2] = total
        n_busy += np.uint64(count > 1)
    variant, value = np.empty(total, np.int32), np.empty(total)
    for place in range(total):
        cursor = np.uint32(person[entry[place]] + 1)
        slot = np.uint32(starts[cursor])
        variant[slot], value[slot], starts[cursor] = column[place], dose[entry[place]], slot + 1
    return starts, n_whole, variant, value, busy[:n_busy]


@kernel
def _add_own(
    rows: np.ndarray,
    start: int,
    starts: np.ndarray,
    n_whole: np.ndarray,
    variant: np.ndarray,
    value: np.ndarray,
    busy: np.ndarray,
    a: np.ndarray,
) -> None:
    for i in busy:
        first, stop_of_whole = starts[i], starts[i] + n_whole[i]
        for later in range(first + 1, starts[i + 1]):
            j, factor = variant[np.uint32(later)], a[i] * value[np.uint32(later)]
            if start <= j < start + len(rows):
                for slot in range(np.uint32(first), np.uint32(min(later, stop_of_whole))):
                    k = variant[slot]
                    rows[np.uint32(max(j, k) - start), np.uint32(min(j, k))] += factor * value[slot]


@kernel
def _add_relatives(
    rows: np.ndarray,
    start: int,
    starts: np.ndarray,
    n_whole: np.ndarray,
    variant: np.ndarray,
    value: np.ndarray,
    one: np.ndarray,
    other: np.ndarray,
    pair_value: np.ndarray,
) -> None:
    meeting, n_meeting = np.empty(len(one) + 1, np.uint32), np.uint64(0)
    for pair in range(len(one)):
        i, meeting[n_meeting] = np.uint32(one[pair]), pair
        n_meeting += np.uint64((starts[i + 1] > starts[i]) & (n_whole[np.uint32(other[pair])] > 0))
    for place in range(np.int64(n_meeting)):
        prefetch(starts, other[meeting[min(place + AHEAD, np.int64(n_meeting) - 1)]])
        prefetch(variant, starts[other[meeting[min(place + AHEAD // 2, np.int64(n_meeting) - 1)]]])
        i, relative = one[meeting[place]], other[meeting[place]]
        for own in range(starts[i], starts[i + 1]):
            j, meets_later = variant[own], own >= starts[i] + n_whole[i]
            if start <= j < start + len(rows):
                for slot in range(starts[relative], starts[relative] + n_whole[relative]):
                    k = variant[slot]
                    if k < j or (k > j and meets_later):
                        product = pair_value[meeting[place]] * value[own] * value[slot]
                        rows[max(j, k) - start, min(j, k)] += product


@kernel
def _add_columns(
    V: np.ndarray, common: np.ndarray, is_common: np.ndarray, columns: np.ndarray
) -> None:
    for j in range(len(V)):
        for place, k in enumerate(common):
            if k < j or (k > j and not is_common[j]):
                V[max(j, k), min(j, k)] += columns[j, place]


@kernel
def _between_relatives(
    offsets: np.ndarray,
    person: np.ndarray,
    dose: np.ndarray,
    pair_offsets: np.ndarray,
    relative: np.ndarray,
    pair_value: np.ndarray,
) -> np.ndarray:
    totals, column = np.zeros(len(offsets) - 1), np.empty(len(pair_offsets) - 1)
    # One bit a person stays in the processor's cache, and is nearly always clear.
    has_entry = np.zeros(len(pair_offsets) // 8 + 1, np.uint8)
    related = np.empty(len(pair_offsets), np.uint32)
    for j in range(len(totals)):
        n_related = 0
        for e in range(offsets[j], offsets[j + 1]):
            prefetch(pair_offsets, person[np.uint64(min(e + 2 * AHEAD, len(person) - 1))])
            i, related[np.uint64(n_related)] = np.uint32(person[np.uint64(e)]), e
            prefetch(relative, pair_offsets[i])
            n_related += pair_offsets[i + 1] > pair_offsets[i]
        for e in related[:n_related]:
            i = np.uint32(person[e])
            for pair in range(np.uint64(pair_offsets[i]), np.uint64(pair_offsets[i + 1])):
                other = np.uint32(relative[pair])
                if has_entry[other >> 3] >> (other & 7) & 1:
                    totals[j] += 2 * dose[e] * pair_value[pair] * column[other]
            column[i] = dose[e]
            has_entry[i >> 3] |= 1 << (i & 7)
        for e in related[:n_related]:
            has_entry[np.uint32(person[e]) >> 3] = 0
    return totals


@kernel
def _by_rows(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, variants: np.ndarray, n_people: int
) -> np.ndarray:
    dense = np.zeros((n_people, len(variants)))
    for k in range(len(variants)):
        for e in range(offsets[variants[k]], offsets[variants[k] + 1]):
            dense[person[e], k] = dose[e]
    return dense


@vector_kernel
def _times_A(
    dense: np.ndarray,
    a: np.ndarray,
    pair_offsets: np.ndarray,
    relative: np.ndarray,
    pair_value: np.ndarray,
) -> np.ndarray:
    """Do `PersonScores.times_A` for many columns, in one pass over the pairs."""
    product = np.empty_like(dense)
    for i in range(len(a)):
        for k in range(dense.shape[1]):
            product[i, k] = a[i] * dense[i, k]
    for i in range(len(pair_offsets) - 1):
        for pair in range(pair_offsets[i], pair_offsets[i + 1]):
            for k in range(dense.shape[1]):
                product[i, k] += pair_value[pair] * dense[relative[pair], k]
    return product


@vector_kernel
def _rare_products(
    offsets: np.ndarray, person: np.ndarray, dose: np.ndarray, skip: np.ndarray, dense: np.ndarray
) -> np.ndarray:
    """Return G' dense, with zeros for the skipped variants."""
    product = np.zeros((len(skip), dense.shape[1]))
    for j in range(len(skip)):
        if not skip[j]:
            for e in range(offsets[j], offsets[j + 1]):
                i, amount = person[e], dose[e]
                for k in range(dense.shape[1]):
                    product[j, k] += amount * dense[i, k]
    return product
