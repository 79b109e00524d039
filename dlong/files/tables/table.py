"""A table before its cells are read (`Sheet`), and after (`Table`)."""

import difflib
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.account import some_names
from dlong.core.errors import InputError
from dlong.files.tables.cells import Labels, Numbers, holds_numbers, stacked, to_labels, to_numbers
from dlong.files.tables.header import Column, folded


class Sheet(ABC):
    """A table whose header is known.

    Attributes
    ----------
    name
        The file, as messages name it.
    header
        The columns' names. They are empty if the table has no header.
    decimal
        The decimal mark, once it is known. A caller who knows it may set it before `read`.
    """

    name: str
    header: tuple[str, ...]
    decimal: str | None = None

    @abstractmethod
    def cells(self, numeric: Mapping[int, bool]) -> list[pa.ChunkedArray]:
        """Read the columns at these positions, each of which may or may not be numeric."""

    def batches(self, numeric: Mapping[int, bool]) -> Iterator[list[pa.ChunkedArray]]:
        """Yield the `cells` in one or more runs of records. Numbers may come as text."""
        yield self.cells(numeric)

    @abstractmethod
    def place(self, record: int) -> str:
        """Say where a record is in the file: "line 12"."""

    def find(self, column: Column) -> int | None:
        """Return the position of a column. An exact name wins over one in another case."""
        if column.position is not None:
            return column.position if column.position < len(self.header) else None
        for name in column.names:
            exact = [i for i, cell in enumerate(self.header) if cell == name]
            found = exact or [
                i for i, cell in enumerate(self.header) if folded(cell) == folded(name)
            ]
            if len(found) > 1:
                raise InputError(
                    f"{self.name} has {len(found)} columns named {name!r}. Rename one."
                )
            if found:
                return found[0]
        return None

    def read(self, columns: Sequence[Column]) -> "Table":
        """Read the columns, without the rows that are empty in all of them."""
        positions, numeric = self._positions(columns)
        cells = dict(zip(numeric, self.cells(numeric), strict=True))
        is_empty = _empty_rows([cells[p] for p in sorted(cells, key=numeric.__getitem__)])
        return self._table(positions, cells).without(is_empty)

    def stream(self, columns: Sequence[Column]) -> Iterator["Table"]:
        """Yield every record, many at a time, from a table that need not fit in memory."""
        positions, numeric = self._positions(columns)
        start = 0
        for batch in self.batches(numeric):
            table = self._table(positions, dict(zip(numeric, batch, strict=True)))
            yield replace(table, records=np.arange(start, start := start + len(table)))

    def _positions(self, columns: Sequence[Column]) -> tuple[dict[str, int], dict[int, bool]]:
        """Return the position of each column, and whether each position may be read as numbers."""
        found = {column: self.find(column) for column in columns}
        for column, position in found.items():
            if position is None and column.required:
                raise self.lacks(column, is_header=any(p is not None for p in found.values()))
        positions = {column.name: p for column, p in found.items() if p is not None}
        as_text = {p for column, p in found.items() if not column.numeric}
        return positions, {p: p not in as_text for p in positions.values()}

    def _table(self, positions: dict[str, int], cells: dict[int, pa.ChunkedArray]) -> "Table":
        headings = {name: self.header[p] for name, p in positions.items()}
        return Table(self, {name: cells[p] for name, p in positions.items()}, headings)

    def lacks(self, column: Column, is_header: bool = True) -> InputError:
        """Explain an absent column. A first row that may not be a header may hold IDs."""
        message = f"{self.name} has no column {' or '.join(map(repr, column.names))}."
        names = {folded(name): name for name in self.header if name}
        if close := difflib.get_close_matches(folded(column.name), names, n=1, cutoff=0.7):
            message += f" Did you mean {names[close[0]]!r}?"
        if is_header:
            message += f" Its columns are {some_names(names.values(), 30)}."
        else:
            message += " It needs a header row that names its columns."
        return InputError(
            message + (f" Name the column with {column.option}." if column.option else "")
        )


def _empty_rows(columns: Sequence[pa.ChunkedArray]) -> np.ndarray:
    """Find the rows that are empty in every column. The first column usually settles it."""
    if not columns:
        return np.empty(0, np.int64)
    cells, *others = columns
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    is_empty = cells.is_null(nan_is_null=True)
    if pa.types.is_string(cells.type):
        is_empty = pc.equal(pc.ascii_trim_whitespace(cells), "").fill_null(True)
    rows = np.flatnonzero(is_empty.to_numpy())
    if not len(rows) or not others:
        return rows
    return rows[_empty_rows([cells.filter(is_empty) for cells in others])]


@dataclass(frozen=True, eq=False)
class Table:
    """Columns, and their `headings` in the file, by the caller's names.

    Rows count from 0, and `where` finds them in the file. No message quotes a cell of `id_columns`.
    """

    sheet: Sheet
    columns: dict[str, pa.ChunkedArray]
    headings: dict[str, str]
    records: np.ndarray | None = None
    id_columns: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.sheet.name

    def __len__(self) -> int:
        return len(next(iter(self.columns.values()), ()))

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def without(self, rows: np.ndarray) -> "Table":
        if not len(rows):
            return self
        is_kept = np.ones(len(self), bool)
        is_kept[rows] = False
        return self.only(is_kept)

    def only(self, is_kept: np.ndarray) -> "Table":
        rows = np.flatnonzero(is_kept)
        records = rows if self.records is None else self.records[rows]
        # Taking a few rows is faster than filtering, but would first join a column's chunks.
        is_whole = all(cells.num_chunks == 1 for cells in self.columns.values())
        choose, which = (pc.take, pa.array(rows)) if is_whole else (pc.filter, pa.array(is_kept))
        columns = {name: choose(cells, which) for name, cells in self.columns.items()}
        return replace(self, columns=columns, records=records)

    def with_column(self, name: str, cells: pa.ChunkedArray | pa.Array | np.ndarray) -> "Table":
        cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
        return replace(self, columns=self.columns | {name: cells})

    @classmethod
    def joined(cls, parts: Sequence["Table"]) -> "Table":
        """Put rows of one sheet one below the other."""
        mark = parts[0].sheet.decimal
        columns = {
            name: stacked([p.columns[name] for p in parts], mark) for name in parts[0].columns
        }
        records = [np.arange(len(p)) if p.records is None else p.records for p in parts]
        return replace(parts[0], columns=columns, records=np.concatenate(records))

    def where(self, row: int) -> str:
        """Name the file and line of a row. This reads the file again: keep it for messages."""
        record = row if self.records is None else self.records[row]
        return f"{self.name}, {self.sheet.place(int(record))}"

    def error(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.where(row)}, column {column!r}: {problem}")

    def cell(self, row: int, column: str) -> str:
        return "".join(to_labels(self.columns[column][row : row + 1]).levels.to_pylist())

    def quote(self, row: int, column: str) -> str:
        """Show a cell in a message, unless it holds the ID of somebody in the table."""
        cell = self.cell(int(row), column)
        words = pa.array([cell, *re.findall(r"[^\W_]+", cell)])
        ids = (self.labels(name).levels for name in self.id_columns)
        is_private = any(pc.any(pc.is_in(words, levels)).as_py() for levels in ids)
        return "the cell" if is_private else repr(cell[:40])

    def blank_rows(self, column: str) -> np.ndarray:
        return _empty_rows([self.columns[column]])

    def is_numeric(self, column: str) -> bool:
        """Tell whether the cells are numbers already, with no text among them."""
        return holds_numbers(self.columns[column])

    def is_categorical(self, column: str) -> bool:
        """Tell whether a DataFrame or Parquet file declares the column to hold labels."""
        return pa.types.is_dictionary(self.columns[column].type)

    def sample(self, column: str, missing: Collection[str]) -> pa.Array:
        """Return the distinct words of some cells that have a value, to tell what kind they are."""
        cells = self.columns[column]
        # Slices, because taking scattered rows would first join all the chunks.
        runs = (cells[start : start + 20] for start in range(0, len(cells), len(cells) // 10 + 20))
        some = pa.chunked_array([chunk for run in runs for chunk in run.chunks], cells.type)
        words = to_labels(some).without(missing).levels
        return words if len(words) else self.labels(column).without(missing).levels

    def labels(self, column: str) -> Labels:
        return to_labels(self.columns[column])

    def text(self, column: str) -> np.ndarray:
        """Return unpadded strings, empty where the cell is. ``NA`` and ``007`` stay as they are."""
        labels = self.labels(column)
        return labels.spread(labels.levels.to_numpy(zero_copy_only=False), "")

    def parse(self, column: str, missing: Collection[str] = ()) -> Numbers:
        """Read what numbers there are, and tell which rows hold something else."""
        return to_numbers(self.columns[column], missing, self.sheet.decimal)

    def numbers(self, column: str) -> np.ndarray:
        """Return float64, NaN where the cell is empty or ``NA``. Anything else is an error."""
        numbers = self.parse(column)
        if len(numbers.limits):
            raise self.not_a_number(numbers.limits[0], column, "Correct it.")
        return self.checked(column, numbers)

    def whole_numbers(self, column: str) -> np.ndarray:
        """Return int64. Every row must have a value."""
        numbers = self.parse(column)
        # Where only whole numbers make sense, 1,234 is not ambiguous.
        values = self.checked(column, replace(numbers, ambiguous=numbers.ambiguous[:0]))
        is_wrong = (values != np.floor(values)) | (np.abs(values) > 2.0**53)
        is_wrong[numbers.limits] = True
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise self.error(row, column, f"{self.quote(row, column)} is not a whole number.")
        return values.astype(np.int64)

    def checked(
        self,
        column: str,
        numbers: Numbers,
        remedy: str = "Correct it.",
        mark_remedy: str = "Save the numbers with a decimal point and no thousands separator.",
    ) -> np.ndarray:
        """Return the values, unless a cell is text, infinite or ambiguous."""
        for rows in (numbers.text, np.flatnonzero(np.isinf(numbers.values))):
            if len(rows):
                others = f"Nor are {len(rows) - 1:,} more. " if len(rows) > 1 else ""
                raise self.not_a_number(rows[0], column, others + remedy)
        if len(numbers.ambiguous):
            row = numbers.ambiguous[0]
            problem = f"{self.quote(row, column)} may have a decimal mark or a thousands separator."
            raise self.error(row, column, f"{problem} {mark_remedy}")
        return numbers.values

    def not_a_number(self, row: int, column: str, remedy: str) -> InputError:
        return self.error(
            row, column, f"{self.quote(row, column)} is not a finite number. {remedy}"
        )
