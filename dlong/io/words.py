"""Split a list without a header into words, held in one array, since lists run to millions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.errors import InputError
from dlong.io.tables import source_name, text_lines
from dlong.options.base import Source

LINES_AT_ONCE = 20_000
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

    def without_first(self) -> "Words":
        return replace(self, lines=self.lines[1:], offsets=self.offsets[1:])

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
    return pc.if_else(is_number, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False)


def numbered_lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yield the lines of a file, or the rows of a DataFrame that holds its columns."""
    if isinstance(source, pd.DataFrame):
        source = ("\t".join(map(str, row)) for row in source.itertuples(index=False))
    return text_lines(source)


def read_words(source: Source, commas: bool = False) -> Words:
    """Split at spaces and tabs, and perhaps commas. Quotes and lines of ``#`` are dropped."""
    lines = (line for line in numbered_lines(source) if line[1][0] != "#")
    return split_lines(lines, source_name(source), commas)


def split_lines(lines: Iterator[tuple[int, str]], name: str, commas: bool) -> Words:
    numbers, parts = [], []
    while batch := list(islice(lines, LINES_AT_ONCE)):
        text = pa.array([line for _, line in batch], pa.large_string())
        for mark in '",' if commas else '"':
            text = pc.replace_substring(text, mark, " ")
        text = pc.ascii_trim_whitespace(text)
        has_words = pc.binary_length(text).to_numpy() > 0
        numbers.append(np.array([number for number, _ in batch])[has_words])
        parts.append(pc.ascii_split_whitespace(text.filter(has_words)))
    if not sum(map(len, parts)):
        raise InputError(f"{name} is empty.")
    split = pa.concat_arrays(parts)
    return Words(name, np.concatenate(numbers), split.offsets.to_numpy().astype(int), split.values)
