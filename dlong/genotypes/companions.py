"""The whitespace-separated tables that accompany PLINK and BGEN files, at any length."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.errors import InputError
from dlong.files.storage import Location
from dlong.files.text import File, text_lines
from dlong.files.words import word_blocks


class Columns:
    """A table whose lines may begin with ``##`` remarks."""

    def __init__(self, location: Location) -> None:
        self.file = File(location)
        self.name = self.file.name

    def first_lines(self, count: int) -> list[list[str]]:
        lines = (line for _, line in text_lines(self.file) if not line.startswith("##"))
        blocks = word_blocks(list(islice(lines, count)), comment="##")
        return [words.row(row) for words in blocks for row in range(len(words))]

    def read(
        self, names: Sequence[str | None], skip: int = 0, ragged: bool = False
    ) -> dict[str, Any]:
        """Return the named columns as text, and ``position`` as integers.

        The first `skip` lines are left out. With `ragged`, further columns may follow.
        """
        parts: dict[str, list[pa.Array]] = {name: [] for name in names if name}
        for block in word_blocks(self.file, comment="##", most=len(names) if ragged else None):
            words, skip = block.without_first(min(skip, len(block))), max(0, skip - len(block))
            is_wrong = words.sizes < len(names) if ragged else words.sizes != len(names)
            if is_wrong.any():
                raise words.error(
                    row := int(is_wrong.argmax()),
                    f"expected {len(names)} columns, separated by tabs or spaces, but found "
                    f"{words.sizes[row]}. A value may hold a space, or the file may be cut short",
                )
            for place, name in enumerate(names):
                if name == "position":
                    parts[name].append(self._whole(words.column(place), words.lines))
                elif name:
                    parts[name].append(words.column(place))
        return {
            name: pa.chunked_array(arrays, pa.int64() if name == "position" else pa.large_string())
            for name, arrays in parts.items()
        }

    def _whole(self, cells: pa.Array, numbers: np.ndarray) -> pa.Array:
        try:
            return cells.cast(pa.int64())
        except pa.ArrowInvalid:
            # R writes 100000 as 1e+05, and pandas as 100000.0.
            is_number = pc.match_substring_regex(cells, r"^-?\d{1,15}(\.\d*)?([eE]\+?0?\d)?$")
            values = pc.if_else(is_number, cells, "0.5").cast(pa.float64()).to_numpy()
        wrong = np.flatnonzero((np.abs(values - np.rint(values)) > 1e-6) | (np.abs(values) > 1e15))
        if len(wrong):
            raise InputError(
                f"{self.name}, line {numbers[wrong[0]]}: the position "
                f"{cells[wrong[0]].as_py()!r} is not a whole number. Check the order of the "
                "columns, and remove any header."
            )
        return pa.array(np.rint(values).astype(np.int64))


def beside(location: Location, suffix: str, *replacements: str) -> Location | None:
    """Find the file that has another suffix in place of this one, perhaps compressed."""
    stem = location.url[: -len(suffix)] if location.url.lower().endswith(suffix) else location.url
    endings = (new + packing for new in replacements for packing in ("", ".zst", ".gz"))
    candidates = (Location(stem + ending, location.options) for ending in endings)
    return next((candidate for candidate in candidates if candidate.exists()), None)


def require_beside(location: Location, suffix: str, *replacements: str) -> Location:
    found = beside(location, suffix, *replacements)
    if found is None:
        raise InputError(
            f"{location} has no {replacements[0]} file beside it. "
            "The files of a PLINK fileset must share one folder and one name."
        )
    return found
