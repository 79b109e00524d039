"""The sums over people that a common variant's test needs.

For the doses g of many variants: ``g'x``, ``(g * g)'w``, and ``g'Ag`` between relatives. Two-bit
calls are looked up in tables, and other doses multiplied in tiles. Both are float32, which doubles
the speed. Columns are centred and totals kept in float64, so a sum keeps six digits.
"""

from collections.abc import Hashable, Mapping
from copy import copy
from dataclasses import replace

import numpy as np

from dlong.association.lookup_sums import DOSE_OF_CODE, STRIPE, lookup_sums
from dlong.core.jit import kernel, vector_kernel
from dlong.core.minor_alleles import MinorAlleles
from dlong.core.null_model import RelatedPairs

# A tile, and the columns that it meets, stay in the processor's cache.
TILE_VARIANTS, TILE_PLACES = 256, 4 * STRIPE
SAMPLED = 4000


class CodedDoses:
    """Calls as in a .bed, of shape (variants, bytes), and the frequency of each variant's ALT."""

    def __init__(self, calls: np.ndarray, frequency: np.ndarray) -> None:
        self._calls, self._frequency, self.minor_is_ref = calls, frequency, frequency > 0.5
        self._dose_of_code = DOSE_OF_CODE[1 * self.minor_is_ref].astype(np.float32)
        self._dose_of_code[:, 1] = 2 * np.minimum(frequency, 1 - frequency)

    def __len__(self) -> int:
        return len(self._calls)

    def take(self, variants: np.ndarray) -> "CodedDoses":
        return CodedDoses(self._calls[variants], self._frequency[variants])

    def sums(self, linear: np.ndarray, squared: np.ndarray) -> list[np.ndarray]:
        mean = self._dose_of_code[:, 1].copy()
        return lookup_sums(self._calls, self.minor_is_ref, mean, linear, squared)

    def at(self, variants: slice, places: np.ndarray) -> np.ndarray:
        return _gather(self._calls[variants], self._dose_of_code[variants], places)


class Dosages:
    """Any doses, spread out from some variants' entries."""

    def __init__(self, alleles: MinorAlleles, place: np.ndarray, n_places: int) -> None:
        self._doses = replace(alleles, person=place[alleles.person]).to_dense(n_places).T
        self.minor_is_ref = alleles.minor_is_ref

    def __len__(self) -> int:
        return len(self._doses)

    def take(self, variants: np.ndarray) -> "Dosages":
        taken = copy(self)
        taken._doses, taken.minor_is_ref = self._doses[variants], self.minor_is_ref[variants]
        return taken

    def sums(self, linear: np.ndarray, squared: np.ndarray) -> list[np.ndarray]:
        totals = [np.zeros((len(self), columns.shape[1])) for columns in (linear, squared)]
        for variants in _spans(len(self), TILE_VARIANTS):
            for places in _spans(self._doses.shape[1], TILE_PLACES):
                tile = self._doses[variants, places].astype(np.float32)
                totals[0][variants] += tile @ linear[places]
                totals[1][variants] += np.square(tile, out=tile) @ squared[places]
        return totals

    def at(self, variants: slice, places: np.ndarray) -> np.ndarray:
        return self._doses[variants, places].astype(np.float32)


Doses = CodedDoses | Dosages


class _Columns:
    """Named vectors or matrices over people, side by side in the order of the calls.

    The first column marks the people. The others are scaled and centred.
    """

    def __init__(self, named: Mapping[Hashable, np.ndarray], place: np.ndarray, size: int) -> None:
        vectors = {name: x for name, x in named.items() if x.ndim == 1}
        matrices = {name: x for name, x in named.items() if x.ndim == 2}
        parts = [np.array([np.ones(len(place)), *vectors.values()]).T, *matrices.values()]
        edges = np.cumsum([0, *(part.shape[1] for part in parts)])
        self._spans: dict[Hashable, int | slice] = {name: k for k, name in enumerate(vectors, 1)}
        self._spans |= zip(matrices, map(slice, edges[1:], edges[2:]), strict=False)
        # Both are undone exactly, so a sample is enough to choose them.
        sample = np.hstack([part[:: len(place) // SAMPLED + 1] for part in parts])
        self._mean, self._scale = sample.mean(axis=0), np.abs(sample).mean(axis=0)
        self._mean[0], self._scale[self._scale == 0] = 0, 1
        self.matrix = np.zeros((size, edges[-1]), np.float32)
        for part, start, stop in zip(parts, edges, edges[1:], strict=False):
            own = self._mean[start:stop], 1 / self._scale[start:stop]
            _scatter(np.asarray(part, float), *own, place, self.matrix, start)

    def named(self, products: np.ndarray) -> dict[Hashable, np.ndarray]:
        """Undo the scaling and centring in some products with `matrix`."""
        sums = products * self._scale + products[:, :1] * self._mean
        return {name: sums[:, span] for name, span in self._spans.items()}


class DenseSums:
    """Person i's call is at ``place[i]`` of `n_places`. The names of all sums must differ."""

    def __init__(
        self,
        linear: Mapping[Hashable, np.ndarray],
        squared: Mapping[Hashable, np.ndarray],
        related: Mapping[Hashable, RelatedPairs],
        place: np.ndarray,
        n_places: int,
    ) -> None:
        size = -(-n_places // TILE_PLACES) * TILE_PLACES
        self._linear, self._squared = _Columns(linear, place, size), _Columns(squared, place, size)
        self._related = list(related)
        self._pairs, self._pair_values = _distinct_pairs(list(related.values()), place)

    def of(self, doses: Doses) -> dict[Hashable, np.ndarray]:
        """Return each sum, for each variant."""
        linear, squared = doses.sums(self._linear.matrix, self._squared.matrix)
        related = np.zeros((len(doses), len(self._related)))
        for variants in _spans(len(doses), TILE_VARIANTS):
            for span in _spans(len(self._pair_values), TILE_PLACES):
                first, second = (doses.at(variants, places) for places in self._pairs[:, span])
                related[variants] += (first * second) @ self._pair_values[span]
        between = dict(zip(self._related, related.T, strict=True))
        return self._linear.named(linear) | self._squared.named(squared) | between


def _spans(n: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]


def _distinct_pairs(every: list[RelatedPairs], place: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the places of each pair, shape (2, pairs), and twice its value in each matrix."""
    keys, values = [np.empty(0, np.int64)], []
    for pairs in every:
        first, second = np.repeat(place, np.diff(pairs.offsets)), place[pairs.person]
        keys.append((first.astype(np.int64) << 32 | second)[first < second])
        values.append(2 * pairs.value[first < second])
    distinct = np.unique(np.concatenate(keys))
    matrix = np.zeros((len(distinct), len(every)), np.float32)
    for column, (key, value) in enumerate(zip(keys[1:], values, strict=True)):
        matrix[distinct.searchsorted(key), column] = value
    return np.array([distinct >> 32, distinct & 0xFFFFFFFF], np.uint32), matrix


@vector_kernel
def _scatter(
    values: np.ndarray,
    mean: np.ndarray,
    factor: np.ndarray,
    place: np.ndarray,
    matrix: np.ndarray,
    start: int,
) -> None:
    for i in range(len(values)):
        row = matrix[place[i], start:]
        for k in range(len(mean)):
            row[k] = (values[i, k] - mean[k]) * factor[k]


@kernel
def _gather(calls: np.ndarray, dose_of_code: np.ndarray, places: np.ndarray) -> np.ndarray:
    doses = np.empty((len(calls), len(places)), np.float32)
    for j in range(len(calls)):
        row, table = calls[j], dose_of_code[j]
        for k in range(len(places)):
            byte = row[np.uint64(places[k] >> 2)]
            doses[j, k] = table[np.uint64(byte >> 2 * (places[k] & 3) & 3)]
    return doses
