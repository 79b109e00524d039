"""A chunk in Blosc's Zstandard format, written from its runs of equal items (RFC 8878).

A library would have to read every byte, and a chunk of rare variants has thousands for each
carrier. Here a long run is one literal item and a match that repeats it. The codes are fixed,
and suit calls and their masks. Any Blosc reads the result.
"""

import struct
from functools import cache

import numpy as np

from dlong.core.jit import int64, kernel, uint64

# Versions, flags (Zstandard, unsplit), item size; the sizes of the content, of its one block and
# of the file; that block's place and its compressed size.
BLOSC_HEADER, BLOSC_FORM = struct.Struct("<4B5I"), (2, 1, 0x90, 1)
# The magic number, no options, and a window of one block.
FRAME_HEADER, BLOCK_BYTES = bytes.fromhex("28b52ffd0038"), 1 << 17
# With these many, a block's literals fit one Huffman stream. A shorter run is spelled out.
BLOCK_LITERALS, LEAST_RUN = 700, 16
# Huffman codes of the alleles 0, 1, missing and padding, and of masks with one missing call.
CODE_BITS, LONGEST_CODE = {0: 1, 1: 3, 255: 3, 254: 8, 3: 5, 12: 5, 48: 5, 192: 5}, 11
# The same lengths, as the format's Huffman_Tree_Description.
TREE = np.frombuffer(bytes.fromhex("1210e8a5328c010720020000400830f9d63205"), np.uint8)
# For lengths of literals and of matches: each code's extra bits, and its predefined share of the
# states, where -1 is less than one.
STATE_BITS, LEAST_MATCH = 6, 3
LITERAL_EXTRA = [0] * 16 + [1, 1, 1, 1, 2, 2, 3, 3, 4, *range(6, 17)]
LITERAL_SHARES = [4, 3] + [2] * 11 + [1] * 3 + [2] * 9 + [3, 2] + [1] * 5 + [-1] * 4
MATCH_EXTRA = [0] * 32 + [1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, *range(7, 17)]
MATCH_SHARES = [1, 4, 3] + [2] * 6 + [1] * 37 + [-1] * 7

Tables = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def chunk_of_runs(values: np.ndarray, lengths: np.ndarray) -> bytes | None:
    """Compress `values` of 1 or 4 bytes, each repeated so many times. None if they would grow."""
    n_bytes = values.itemsize * int(lengths.sum())
    spelled = min(n_bytes, LEAST_RUN * len(values))
    out = np.empty(2 * spelled + n_bytes // 1000 + 2 * BLOCK_LITERALS, np.uint8)
    frame = FRAME_HEADER + out[: _blocks(values, lengths, _tables(), out)].tobytes()
    if (size := BLOSC_HEADER.size + len(frame)) >= n_bytes:
        return None
    sizes = n_bytes, n_bytes, size, BLOSC_HEADER.size - 4, len(frame)
    return BLOSC_HEADER.pack(*BLOSC_FORM, *sizes) + frame


@cache
def _tables() -> Tables:
    """Return each byte's Huffman code and its bits. Then, for literals and for matches: each
    length's code, each code's first length and extra bits, and the steps between states."""
    bits = np.array([CODE_BITS.get(byte, LONGEST_CODE) for byte in range(256)])
    order = np.argsort(-bits, kind="stable")
    spans, huffman = 1 << LONGEST_CODE - bits[order], np.column_stack([bits, bits])
    huffman[order, 0] = (np.cumsum(spans) - spans) // spans
    code, extra = np.zeros((2, BLOCK_BYTES), np.uint8), np.zeros((2, len(MATCH_EXTRA), 2), np.int64)
    for kind, widths in enumerate(map(np.array, (LITERAL_EXTRA, MATCH_EXTRA))):
        code[kind] = np.repeat(np.arange(len(widths)), 1 << widths)[:BLOCK_BYTES]
        extra[kind, : len(widths)] = np.column_stack([np.cumsum(1 << widths) - 2**widths, widths])
    return huffman, code, extra, np.array([_steps(LITERAL_SHARES), _steps(MATCH_SHARES)])


def _steps(shares: list[int]) -> np.ndarray:
    """For a code and the next state, give the state that has that code, and the bits between."""
    n_states, rare = 1 << STATE_BITS, [code for code, share in enumerate(shares) if share < 0]
    codes = np.r_[np.zeros(n_states - len(rare), int), rare[::-1]]
    walk = np.arange(n_states) * (n_states // 2 + n_states // 8 + 3) % n_states
    codes[walk[walk < n_states - len(rare)]] = np.repeat(range(len(shares)), np.maximum(shares, 0))
    steps, seen = np.zeros((len(MATCH_SHARES), n_states, 2), np.uint8), list(map(abs, shares))
    for state, code in enumerate(codes):
        bits = STATE_BITS + 1 - seen[code].bit_length()
        first = (seen[code] << bits) - n_states
        steps[code, first : first + (1 << bits)] = state, bits
        seen[code] += 1
    return steps


@kernel
def _blocks(values: np.ndarray, lengths: np.ndarray, tables: Tables, out: np.ndarray) -> int:
    """Write a frame's blocks, and return their size."""
    width = values.itemsize
    most_literals, least_run = BLOCK_LITERALS // width, LEAST_RUN // width
    literals = np.empty(most_literals + least_run, values.dtype)
    sequences = np.empty((len(literals), 2), np.int64)
    at = run = left = int64(0)
    value = values[0]
    while run < len(values) or left:
        n_literals = n_sequences = n_matched = int64(0)
        room = BLOCK_BYTES // width
        while room and n_literals < most_literals and (run < len(values) or left):
            if not left:
                value = values[uint64(run)]
                while run < len(values) and (
                    values[uint64(run)] == value or not lengths[uint64(run)]
                ):
                    left, run = left + lengths[uint64(run)], run + 1
            size = min(left, room)
            left, room = left - size, room - size
            for k in range(least_run):
                literals[uint64(n_literals + k)] = value
            n_literals += size if size < least_run else 1
            if size >= least_run:
                sequences[uint64(n_sequences), 0] = width * (n_literals - n_matched)
                sequences[uint64(n_sequences), 1] = width * (size - 1) - LEAST_MATCH
                n_sequences, n_matched = n_sequences + 1, n_literals
        end = _literals(literals[:n_literals].view(np.uint8), tables[0], at == 0, out, at + 3)
        end = _sequences(sequences[:n_sequences], width, tables, out, end)
        is_last = run == len(values) and not left
        _header(out, at, (end - at - 3) << 3 | 0b100 | is_last)
        at = end
    return at


@kernel
def _header(out: np.ndarray, at: int, bits: int) -> None:
    out[at], out[at + 1], out[at + 2] = bits, bits >> 8, bits >> 16


@kernel
def _flush(out: np.ndarray, at: int, held: int, n_held: int) -> tuple[int, int, int]:
    """Write the whole bytes among the bits that are held, and keep the rest."""
    for k in range(8):
        out[uint64(at + k)] = held >> 8 * k
    return at + (n_held >> 3), held >> (n_held & ~7), n_held & 7


@kernel
def _literals(
    literals: np.ndarray, huffman: np.ndarray, is_first: bool, out: np.ndarray, start: int
) -> int:
    """Later blocks use the first one's tree. Like sequences, codes are read from the end."""
    at, held, n_held = start + 3, int64(0), int64(0)
    for k in range(len(TREE) * is_first):
        out[at], at = TREE[k], at + 1
    for k in range(len(literals) - 1, -1, -1):
        byte = literals[uint64(k)]
        held, n_held = held | huffman[byte, 0] << n_held, n_held + huffman[byte, 1]
        if k % 4 == 0:
            at, held, n_held = _flush(out, at, held, n_held)
    out[at] = held | 1 << n_held
    _header(out, start, (at - start - 2) << 14 | len(literals) << 4 | 3 - is_first)
    return at + 1


@kernel
def _sequences(sequences: np.ndarray, offset: int, tables: Tables, out: np.ndarray, at: int) -> int:
    _, code, extra, steps = tables
    count = len(sequences)
    if count >= 128:
        out[at], at = 128 + (count >> 8), at + 1
    # Lengths have the predefined codes. The offset is always the first repeated one, which is 1,
    # or it is spelled as 3 more than itself, in two bits after a leading one.
    offset_bits = 2 * (offset > 1)
    _header(out, at, count & 255 | 0b01_0000 << 8 | offset_bits << 16)
    if not count:
        return at + 1
    at += 3
    held = n_held = literal_state = match_state = int64(0)
    for k in range(count - 1, -1, -1):
        n_literals, n_matched = sequences[uint64(k), 0], sequences[uint64(k), 1]
        literal, match = code[0, uint64(n_literals)], code[1, uint64(n_matched)]
        literal_step = steps[0, literal, uint64(literal_state)]
        match_step = steps[1, match, uint64(match_state)]
        for bits, width in (
            (match_state, int64(match_step[1]) * (k < count - 1)),
            (literal_state, int64(literal_step[1]) * (k < count - 1)),
            (n_literals - extra[0, literal, 0], extra[0, literal, 1]),
            (n_matched - extra[1, match, 0], extra[1, match, 1]),
            (offset + 3, offset_bits),
        ):
            held, n_held = held | (bits & (1 << width) - 1) << n_held, n_held + width
        literal_state, match_state = int64(literal_step[0]), int64(match_step[0])
        at, held, n_held = _flush(out, at, held, n_held)
    held |= (match_state | literal_state << STATE_BITS | 1 << 2 * STATE_BITS) << n_held
    _header(out, at, held)
    return at + 1 + (n_held + 2 * STATE_BITS) // 8
