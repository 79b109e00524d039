"""The inner loop of polygenic_scores.py: update variants' effects in turn, for several targets."""

from collections.abc import Iterable, Iterator

import numpy as np

from dlong.core.jit import kernel, uint64, vector_kernel

# Rarer alleles have somewhat larger effects, as in LDAK-KVIK.
FREQUENCY_POWER = -0.25
# Doses in a word, words whose doses wait in cache for all targets, and variants in a pass.
LANES, TILE, TOGETHER = 16, 512, 4


def in_lanes(values: np.ndarray) -> np.ndarray:
    """Lay each target's people out in tiles, so that one mask of consecutive words gives doses."""
    n_targets, n_people = values.shape
    n_tiles = -(-n_people // (LANES * TILE))
    padded = np.zeros((n_targets, n_tiles, -(-n_people // (LANES * n_tiles)), LANES), np.float32)
    padded.reshape(n_targets, -1)[:, :n_people] = values
    return np.ascontiguousarray(padded.swapaxes(2, 3))


def out_of_lanes(values: np.ndarray) -> np.ndarray:
    """Undo `in_lanes`, but for its padding."""
    return values.swapaxes(2, 3).reshape(len(values), -1)


def in_whole_passes(pieces: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Regroup rows, so that how they were read changes neither the passes nor their rounding."""
    left = np.empty((0, 0), np.uint8)
    for piece in pieces:
        rows = np.concatenate([left, piece]) if len(left) else piece
        whole, left = np.split(rows, [len(rows) - len(rows) % TOGETHER])
        if len(whole):
            yield whole
    if len(left):
        yield left


@kernel
def _doses(packed: np.ndarray, mean: float, words: np.ndarray) -> None:
    """Turn a row of a .bed into two-bit doses. A missing call becomes the nearest to the mean."""
    as_bytes = words.view(np.uint8)
    fill = np.uint8(0b01010101 * ((mean > 0.5) + (mean > 1.5)))
    for k in range(len(packed)):
        low, high = packed[k] & 0b01010101, packed[k] >> 1 & 0b01010101
        as_bytes[k] = (high & ~low) | (~(high | low) & 0b01010101) << 1 | 3 * (low & ~high) & fill


@kernel
def sweep_variants(
    packed: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    beta: np.ndarray,
    weights: np.ndarray,
    weighted: np.ndarray,
    priors: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Update each variant in turn, with one pass over the people for every four.

    A pass takes the last four's steps out of the residual, and finds the next four's products with
    it and with each other. Those say what each step does to the later ones.
    """
    n_targets, n_tiles, _, width = weights.shape
    words = np.zeros((2 * TOGETHER, n_tiles * width), np.uint32)
    centres, steps = np.zeros(len(words), np.float32), np.zeros((n_targets, TOGETHER), np.float32)
    for first in range(0, len(packed) + TOGETHER, TOGETHER):
        size, now = max(min(TOGETHER, len(packed) - first), 0), first % (2 * TOGETHER)
        for j in range(size):
            _doses(packed[first + j], mean[first + j], words[now + j])
            centres[now + j] = mean[first + j]
        products = np.zeros((n_targets, TOGETHER, TOGETHER))
        _pass(words, centres, now, weights, weighted, steps, products)
        steps[:] = 0
        for k in range(n_targets):
            for j in range(size):
                old, dot = beta[first + j, k], products[k, j, j]
                for i in range(j):
                    dot -= steps[k, i] * products[k, j, i]
                new = _posterior_mean(old, dot, variance[first + j], priors[k], sums[k])
                beta[first + j, k], steps[k, j] = new, new - old


@vector_kernel
def _pass(
    words: np.ndarray,
    centres: np.ndarray,
    now: int,
    weights: np.ndarray,
    weighted: np.ndarray,
    steps: np.ndarray,
    products: np.ndarray,
) -> None:
    """Rows of `words` from `now` are the next variants. The residual's products are diagonal."""
    n_targets, n_tiles, _, width = weights.shape
    doses = np.empty(2 * TOGETHER * TILE, np.float32)
    for tile in range(n_tiles):
        start = uint64(tile * width)
        for lane in range(LANES):
            # A mask without a shift leaves doses in this unit.
            mask, unit = np.uint32(3 << 2 * lane), np.float32(1 << 2 * lane)
            for j in range(2 * TOGETHER):
                row, out = uint64((now + j) % (2 * TOGETHER)), uint64(j * TILE)
                centre = centres[row] * unit
                for k in range(width):
                    bits = np.uint32(words[row, start + uint64(k)] & mask)
                    # Signed integers convert faster, but the last lane holds the sign bit.
                    dose = np.float32(np.int32(bits)) if lane < LANES - 1 else np.float32(bits)
                    doses[out + uint64(k)] = dose - centre
            for t in range(n_targets):
                aa = ba = bb = ca = cb = cc = da = db = dc = dd = np.float32(0)
                first, second = steps[t, 0] / unit, steps[t, 1] / unit
                third, fourth = steps[t, 2] / unit, steps[t, 3] / unit
                for k in range(width):
                    a, b = doses[k], doses[TILE + k]
                    c, d = doses[2 * TILE + k], doses[3 * TILE + k]
                    fall = first * doses[4 * TILE + k] + second * doses[5 * TILE + k]
                    fall += third * doses[6 * TILE + k] + fourth * doses[7 * TILE + k]
                    w = weights[t, tile, lane, k]
                    weighted[t, tile, lane, k] = s = weighted[t, tile, lane, k] - fall * w
                    aa, bb, cc, dd = aa + a * s, bb + b * s, cc + c * s, dd + d * s
                    ba, ca, da = ba + b * (a * w), ca + c * (a * w), da + d * (a * w)
                    cb, db, dc = cb + c * (b * w), db + d * (b * w), dc + d * (c * w)
                found = aa, ba, bb, ca, cb, cc, da, db, dc, dd
                for j in range(TOGETHER):
                    for i in range(j + 1):
                        scale = unit if i == j else unit * unit
                        products[t, j, i] += found[j * (j + 1) // 2 + i] / scale


@kernel
def _posterior_mean(
    old: float, dot: float, variance: float, prior: np.ndarray, sums: np.ndarray
) -> float:
    share, n, size = prior[0], prior[3] * variance, variance**FREQUENCY_POWER
    estimate = old + dot / n
    small, large = n * size * prior[1], n * size * prior[2]
    kept_small, kept_large = small / (1 + small), large / (1 + large)
    log_odds = np.log(share / (1 - share)) + 0.5 * (
        np.log((1 + small) / (1 + large)) + n * estimate**2 * (kept_large - kept_small)
    )
    is_large = 1 / (1 + np.exp(-log_odds))
    kept = (1 - is_large) * kept_small + is_large * kept_large
    sums[0] += 1
    sums[1] += is_large
    sums[2] += (1 - is_large) * (kept_small * estimate) ** 2 / size
    sums[3] += (1 - is_large) * kept_small
    sums[4] += is_large * (kept_large * estimate) ** 2 / size
    sums[5] += is_large * kept_large
    # The prior's curvature along the step.
    sums[6] += (kept * estimate - old) ** 2 * n * (1 / kept - 1)
    return kept * estimate
