"""Write a .pgen from carriers alone. pgenlib wants every call, which is too slow for an exome.

The layout is that of the PLINK 2 specification: mode 0x10, with a difference list as each record,
or two bits a call where the list would be too long.
"""

from contextlib import contextmanager

import numpy as np

from dlong.core.jit import kernel

BLOCK, GROUP, PLAIN, LISTED, MISSING = 2**16, 64, 0, 4, 3


@contextmanager
def sparse_pgen(path, n_people, n_variants, missing=0.0, seed=0):
    """Yield a function that appends variants from `offsets`, ascending people, and ALT counts.

    Each call of a person who is no carrier is missing with the chance `missing`.
    """
    rng, kinds, lengths = np.random.default_rng(seed), [], []
    n_blocks = -(-n_variants // BLOCK)
    first = 12 + 8 * n_blocks + 5 * n_variants

    def append(offsets, person, count):
        most = int(3 * len(person) + (len(offsets) - 1) * (1000 + 8 * missing * n_people))
        content, kind, length = _records(offsets, person, count, n_people, missing, rng, most)
        file.write(content)
        kinds.append(kind)
        lengths.append(length)

    with path.open("wb") as file:
        file.seek(first)
        yield append
        kind, length = np.concatenate(kinds), np.concatenate(lengths)
        starts = first + np.append(0, np.cumsum(length))[:-1:BLOCK]
        file.seek(0)
        # Records have a byte for their kind and four for their length, and every REF is known.
        file.write(b"l\x1b\x10" + np.array([n_variants, n_people], "<u4").tobytes() + b"\x47")
        file.write(starts.astype("<u8").tobytes())
        for start in range(0, n_variants, BLOCK):
            file.write(kind[start : start + BLOCK].tobytes())
            file.write(length[start : start + BLOCK].astype("<u4").tobytes())


@kernel
def _records(offsets, person, count, n_people, missing, rng, most):
    size, mean_gap = len(offsets) - 1, -1 / np.log1p(-missing)
    content, kinds, ends = (
        np.zeros(most, np.uint8),
        np.empty(size, np.uint8),
        np.zeros(size + 1, np.int64),
    )
    listed, codes = np.empty(n_people, np.int64), np.empty(n_people, np.uint8)
    for j in range(size):
        n, e = 0, offsets[j]
        uncalled = n_people
        if missing:
            uncalled = int(mean_gap * rng.standard_exponential())
        while e < offsets[j + 1] or uncalled < n_people:
            if e < offsets[j + 1] and person[e] <= uncalled:
                listed[n], codes[n] = person[e], count[e]
                e += 1
            else:
                listed[n], codes[n] = uncalled, MISSING
            if listed[n] == uncalled:
                uncalled += 1 + int(mean_gap * rng.standard_exponential())
            n += 1
        record = content[ends[j] :]
        if n <= n_people // 8:
            kinds[j], length = LISTED, _difference_list(listed[:n], codes, n_people, record)
        else:
            kinds[j], length = PLAIN, (n_people + 3) // 4
            for k in range(n):
                record[listed[k] // 4] |= codes[k] << 2 * (listed[k] % 4)
        ends[j + 1] = ends[j] + length
    return content[: ends[-1]], kinds, ends[1:] - ends[:-1]


@kernel
def _difference_list(listed, codes, n_people, record):
    n_groups, width = -(-len(listed) // GROUP), 1
    while n_people >> 8 * width:
        width += 1
    firsts = _varint(len(listed), record, 0)
    sizes = firsts + n_groups * width
    packed = sizes + max(n_groups - 1, 0)
    at = packed + (len(listed) + 3) // 4
    for group in range(n_groups):
        begun, first = at, group * GROUP
        for byte in range(width):
            record[firsts + group * width + byte] = listed[first] >> 8 * byte & 255
        for k in range(first, min(first + GROUP, len(listed))):
            record[packed + k // 4] |= codes[k] << 2 * (k % 4)
            if k > first:
                at = _varint(listed[k] - listed[k - 1], record, at)
        if group < n_groups - 1:
            record[sizes + group] = at - begun - (GROUP - 1)
    return at


@kernel
def _varint(number, record, at):
    while number > 127:
        record[at], number, at = number & 127 | 128, number >> 7, at + 1
    record[at] = number
    return at + 1
