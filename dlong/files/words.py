"""The one rule for splitting users' lines into words at blanks.

Words are held in Arrow arrays, since lists of variants run to millions.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.errors import InputError
from dlong.core.jit import kernel, uint64
from dlong.files.text import File, is_path, source_name, text_lines
from dlong.options.base import Source

BLOCK_CHARACTERS = 1 << 20
SPACE, TAB, LINE_END, RETURN = b" \t\n\r"
NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True, eq=False)
class Words:
    """Row i, from line ``lines[i]`` of the file, has ``words[offsets[i]:offsets[i + 1]]``."""

    name: str
    lines: np.ndarray
    offsets: np.ndarray
    words: pa.Array

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.diff(self.offsets)

    def row(self, row: int) -> list[str]:
        return self.words[self.offsets[row] : self.offsets[row + 1]].to_pylist()

    def at(self, column: int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return the places of a column's words. Every row must be long enough."""
        return self.offsets[:-1][rows] + column

    def after(self, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the row and place of each word beyond the first columns."""
        row = np.repeat(np.arange(len(self)), self.sizes - n_columns)
        return row, np.arange(len(row)) + self.offsets[0] + (row + 1) * n_columns

    def take(self, places: np.ndarray) -> pa.Array:
        return self.words.take(places)

    def column(self, column: int) -> pa.Array:
        return self.take(self.at(column))

    def without_first(self, n_rows: int = 1) -> "Words":
        return replace(self, lines=self.lines[n_rows:], offsets=self.offsets[n_rows:])

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {self.lines[row]}: {problem}.")

    def require(self, is_right: np.ndarray, problem: str) -> None:
        if not is_right.all():
            raise self.error(int(is_right.argmin()), problem)

    def numbers(
        self,
        places: np.ndarray,
        what: str,
        low: float = -np.inf,
        high: float = np.inf,
        text: pa.Array | None = None,
    ) -> np.ndarray:
        """Read the words at these places, or `text` cut from them. No error quotes a word."""
        text = self.take(places) if text is None else text
        values = to_floats(text)
        is_right = np.isfinite(values) & (values >= low) & (values <= high)
        if not is_right.all():
            place = places[is_right.argmin()]
            row = int(np.searchsorted(self.offsets, place, side="right")) - 1
            bounds = f" from {low:g}" * (low > -np.inf) + f" to {high:g}" * (high < np.inf)
            column = place - self.offsets[row] + 1
            raise self.error(row, f"word {column} should be {what}, a number{bounds}")
        return values


def to_floats(text: pa.Array) -> np.ndarray:
    """Return NaN for each word that is not a number."""
    is_number = pc.match_substring_regex(text, NUMBER)
    # Not by if_else, which in older versions of Arrow garbles a slice of text.
    values = np.full(len(text), np.nan)
    numbers = text.filter(is_number).cast(pa.float64()).to_numpy(zero_copy_only=False)
    values[is_number.fill_null(False).to_numpy(zero_copy_only=False)] = numbers
    return values


def numbered_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yield the lines of a file, or the rows of a DataFrame that holds its columns."""
    if isinstance(source, pd.DataFrame):
        source = ("\t".join(map(str, row)) for row in source.itertuples(index=False))
    return text_lines(source)


def read_words(source: Source, commas: bool = False, comment: str = "#") -> Words:
    """Split at spaces and tabs, and perhaps commas. Quotes and lines of comment are dropped."""
    text, numbers = bytearray(), None
    for block, own_numbers in _blocks(source, '",' if commas else '"'):
        text += block
        numbers = own_numbers
    if not len(words := _words(source_name(source), text, comment, None)):
        raise InputError(f"{source_name(source)} is empty.")
    return words if numbers is None else replace(words, lines=numbers[words.lines - 1])


def word_blocks(
    source: Source | File, blanks: str = "", comment: str = "#", most: int | None = None
) -> Iterator[Words]:
    """Yield the lines that have words, many at a time, each cut to the `most` that are wanted.

    `blanks` count as spaces too.
    """
    n_lines = 0
    for block, numbers in _blocks(source, blanks):
        if len(words := _words(source_name(source), bytearray(block), comment, most)):
            lines = n_lines + words.lines if numbers is None else numbers[words.lines - 1]
            yield replace(words, lines=lines)
        n_lines += block.count(b"\n")


def _blocks(source: Source | File, blanks: str) -> Iterator[tuple[bytes, np.ndarray | None]]:
    """Yield whole lines in UTF-8. Lines that are not a file's come at once, with their numbers."""

    def spaced(text: str) -> bytes:
        for mark in blanks:
            text = text.replace(mark, " ")
        return text.encode()

    if is_path(source) or isinstance(source, File):
        with (source if isinstance(source, File) else File(source)).text() as text:
            while block := text.read(BLOCK_CHARACTERS) + text.readline():
                yield spaced(block), None
    elif given := dict(numbered_lines(source)):
        lines = (line.replace("\n", " ") for line in given.values())
        yield spaced("\n".join(lines)), np.array(list(given))


def _words(name: str, text: bytearray, comment: str, most: int | None) -> Words:
    """Take over `text`. Arrow's own splitting would copy it four times."""
    text += b"\n"
    letters, mark = np.frombuffer(text, np.uint8), np.frombuffer(comment.encode(), np.uint8)
    lines, offsets, ends = _close_up(letters, mark, most or len(text))
    words = pa.LargeStringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(text))
    return Words(name, lines, offsets, words)


@kernel
def _is_blank(letter: int) -> bool:
    return (letter == SPACE) | ((letter >= TAB) & (letter <= RETURN))


@kernel
def _close_up(
    text: np.ndarray, comment: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Move the words together. Return the rows' lines, and the offsets of rows and of words."""
    n_lines = n_words = 1
    for i in range(len(text) - 1):
        n_lines += text[i] == LINE_END
        n_words += _is_blank(text[i + 1]) > _is_blank(text[i])
    lines, offsets = np.empty(n_lines, np.int64), np.empty(n_lines + 1, np.int64)
    ends = np.empty(min(n_words, most * n_lines) + 1, np.int64)
    offsets[0] = ends[0] = 0
    at, kept, row, word = 0, 0, 0, 0
    for line in range(1, n_lines + 1):
        while text[uint64(at)] != LINE_END and _is_blank(text[uint64(at)]):
            at += 1
        n_same = 0
        while n_same < len(comment) and text[at + n_same] == comment[n_same]:
            n_same += 1
        last = word + most * (n_same < len(comment))
        while text[uint64(at)] != LINE_END:
            if word == last or _is_blank(text[uint64(at)]):
                at += 1
                continue
            while not _is_blank(text[uint64(at)]):
                text[uint64(kept)], kept, at = text[uint64(at)], kept + 1, at + 1
            ends[word + 1], word = kept, word + 1
        if word > offsets[row]:
            lines[row], offsets[row + 1], row = line, word, row + 1
        at += 1
    return lines[:row], offsets[: row + 1], ends[: word + 1]
