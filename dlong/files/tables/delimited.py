"""Delimited text. Python finds the layout in the first lines, and Arrow reads the rest."""

import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from dlong.core.errors import InputError
from dlong.files.separators import split_records
from dlong.files.tables.cells import DOUBTFUL, MISSING, decimal_mark
from dlong.files.tables.header import SAMPLED_ROWS, SEARCHED_ROWS, Column, best_header, filled
from dlong.files.tables.table import Sheet
from dlong.files.text import File

_SAMPLED_CHARACTERS, _PARSED_BYTES = 1 << 20, 1 << 22
# Python takes seconds to parse this many records, in search of a line's number.
_MOST_WALKED = 5_000_000
_UNEVEN = (
    "Look for a cell left out, a separator or quote within a cell, a note below the table, or a "
    "file cut short."
)
# Any run of spaces and tabs.
_BLANKS = "blanks"
_SEPARATORS = ("\t", ";", ",", "|", " ", _BLANKS)
# A comment, a code fence, and the rule and row count that SQL clients print.
_TRIMMING = re.compile(r"#|```|-{3}[-+]*$|\(\d+ rows?( affected)?\)$")
_FIELD = re.compile(r'(?:"[^"]*"|\S)+')

Record = tuple[int, list[str]]


def _single_spaced(lines: Iterable[str], width: int = 0) -> Iterator[str]:
    """Leave one space between fields. A line of `width` fields keeps its empty cells."""
    for line in lines:
        if line.count(" ") == width - 1:
            yield line
        else:
            yield " ".join(_FIELD.findall(line) if '"' in line else line.split()) + "\n"


def _records(lines: Iterable[str], separator: str) -> Iterator[Record]:
    if separator == _BLANKS:
        lines, separator = _single_spaced(lines), " "
    return split_records(lines, separator)


def _is_filler(text: str) -> bool:
    """Tell whether a line that does not fit the table is empty, a comment or other trimming."""
    return not text.strip(' \t,;|"\x1a') or bool(_TRIMMING.match(text.strip()))


class DelimitedSheet(Sheet):
    def __init__(self, file: File, columns: Sequence[Column], has_header: bool) -> None:
        self.name, self._file = file.name, file
        with file.text() as stream:
            lines = self._first_lines(stream)
        layouts = [self._layout(lines, separator, columns) for separator in _SEPARATORS]
        _, separator, records = max(layouts, key=lambda layout: layout[0])
        self._is_aligned = separator == _BLANKS
        self._separator = " " if self._is_aligned else separator
        names = [cell.strip() for cell in records[0][1]] if has_header else []
        records = records[has_header:]
        self._first_line = records[0][0] if records else None
        rows = [fields for _, fields in records]
        self._width = Counter(map(len, rows)).most_common(1)[0][0] if rows else len(names)
        self._sample = [row for row in rows if len(row) == self._width]
        self._is_quoted = any('"' in line for line in lines)
        self._has_spare_column = False
        self._last_line_if_even = 0
        self.header = tuple(self._fitted(names) if has_header else [""] * self._width)

    def _first_lines(self, stream: Iterable[str]) -> list[str]:
        lines, size = [], 0
        for line in islice(stream, SEARCHED_ROWS + SAMPLED_ROWS):
            lines.append(line)
            if (size := size + len(line)) > _SAMPLED_CHARACTERS and len(lines) > 20:
                break
        if not any(line.strip(' \t\n,;|"') for line in lines):
            raise InputError(f"{self.name} is empty.")
        return lines

    @staticmethod
    def _layout(
        lines: list[str], separator: str, columns: Sequence[Column]
    ) -> tuple[tuple, str, list[Record]]:
        """Return a separator's merit, itself, and the records from the header down."""
        records = [record for record in _records(lines, separator) if filled(record[1])]
        merit, index = best_header([fields for _, fields in records], columns)
        header, *rows = [fields for _, fields in records[index:]]
        if separator == " " and "" in header[1:-1]:
            return (), separator, records
        widths = Counter(len(row) for row in rows if not _is_filler(row[0] or "?"))
        width, alike = widths.most_common(1)[0] if widths else (len(header), 0)
        # Spaces also occur within cells, so an even table beats them only by being more even.
        return (*merit, alike - widths.total(), width == len(header)), separator, records[index:]

    def _fitted(self, names: list[str]) -> list[str]:
        """Line the header up with rows that have more or fewer fields."""
        while len(names) > self._width and not names[-1]:
            names = names[:-1]
        if len(names) < self._width and not any(filled(row[len(names) :]) for row in self._sample):
            self._has_spare_column = True
            return names + [""] * (self._width - len(names))
        is_distinct = len({row[0] for row in self._sample}) == len(self._sample)
        # R leaves row names out of the header. Unquoted decimal commas add a field too.
        is_from_r = is_distinct and (self._separator != "," or self._is_quoted)
        if len(names) == self._width - 1 and is_from_r:
            return ["", *names]
        self._width = len(names)
        self._sample = [row for row in self._sample if len(row) == self._width]
        return names

    def cells(self, numeric: Mapping[int, bool]) -> list[pa.ChunkedArray]:
        if self._first_line is None:
            return [pa.chunked_array([], pa.string()) for _ in numeric]
        samples = self._settle_decimal(numeric)
        mark = "," if self.decimal in (",", DOUBTFUL) else "."
        floats = {p for p, sample in samples.items() if _are_floats(sample, mark)}
        with self._parsing({*numeric}, floats, mark, is_streamed=False) as arguments:
            table = arrow_csv.read_csv(*arguments)
            if pa.binary() in table.schema.types:
                raise pa.ArrowInvalid
        self._last_line_if_even = self._first_line + len(table) - 1
        self._check_last_column(table[str(self._width - 1)], 0)
        return [table[str(position)] for position in numeric]

    def batches(self, numeric: Mapping[int, bool]) -> Iterator[list[pa.ChunkedArray]]:
        n_records = 0
        if self._first_line is not None:
            self._settle_decimal(numeric)
            with self._parsing({*numeric}, set(), ".", is_streamed=True) as arguments:
                for batch in arrow_csv.open_csv(*arguments):
                    self._check_last_column(batch[str(self._width - 1)], n_records)
                    n_records += len(batch)
                    yield [pa.chunked_array([batch[str(position)]]) for position in numeric]
            self._last_line_if_even = self._first_line + n_records - 1
        if not n_records:
            yield [pa.chunked_array([], pa.string()) for _ in numeric]

    def _settle_decimal(self, numeric: Mapping[int, bool]) -> dict[int, list[str]]:
        """Learn the decimal mark from the first cells of the numeric columns, and return those."""
        samples = {p: [row[p].strip() for row in self._sample] for p in numeric if numeric[p]}
        words = pa.array([word for sample in samples.values() for word in sample], pa.string())
        self.decimal = self.decimal or decimal_mark(words)
        if self.decimal is None and self._separator == ";":
            self.decimal = DOUBTFUL
        return samples

    @contextmanager
    def _parsing(
        self, positions: set[int], floats: set[int], mark: str, is_streamed: bool
    ) -> Iterator[tuple]:
        """Yield the arguments of Arrow's readers, and explain their failures.

        Columns are read as text, but Arrow makes numbers of `floats` if every cell is one.
        """
        uneven: list[int] = []

        # An error here would leave threads that call Python running as the interpreter ends.
        def skip(row: arrow_csv.InvalidRow) -> str:
            if not uneven and not _is_filler(row.text):
                uneven.append(row.number or 0)
            return "skip"

        positions = positions | {self._width - 1}
        reading = arrow_csv.ReadOptions(
            column_names=[str(position) for position in range(self._width)],
            skip_rows=(self._first_line or 1) - 1,
            block_size=_PARSED_BYTES,
            use_threads=not is_streamed,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self._separator,
            newlines_in_values=self._file.has_quotes,
            invalid_row_handler=skip,
        )
        conversion = arrow_csv.ConvertOptions(
            column_types={str(position): pa.string() for position in positions - floats},
            include_columns=[str(position) for position in positions],
            null_values=MISSING,
            true_values=[],
            false_values=[],
            decimal_point=mark,
        )
        self._require_even(SAMPLED_ROWS)
        try:
            with self._body(is_streamed) as stream:
                yield stream, reading, parsing, conversion
        except pa.ArrowInvalid:
            uneven.append(0)
        if uneven and uneven[0] > _MOST_WALKED:
            problem = f"the row does not have the table's {self._width} fields"
            raise InputError(f"{self.name}, near line {uneven[0]}: {problem}. {_UNEVEN}")
        if uneven:
            self._require_even(_MOST_WALKED if is_streamed else None)
            raise InputError(
                f"{self.name} has a line of over 4 MB, a quote that is not closed, or text in "
                "two encodings."
            )

    @contextmanager
    def _body(self, is_streamed: bool) -> Iterator[pa.NativeFile]:
        """Open the file as Arrow needs it: in UTF-8, with one separator between fields."""
        encoding = self._file.encoding
        if not self._has_runs_of_blanks and (encoding == "utf_8" or is_streamed):
            with self._file.stream() as stream:
                yield pa.transcoding_input_stream(stream, encoding, "utf_8")
            return
        buffer = io.BytesIO()
        buffer.writelines(line.encode() for line in self._lines())
        yield pa.BufferReader(buffer.getvalue())

    @cached_property
    def _has_runs_of_blanks(self) -> bool:
        if self._separator != " " or self._is_aligned:
            return self._is_aligned
        last = b""
        for block in self._file.blocks():
            is_blank = np.frombuffer(last + block, np.uint8) <= ord(" ")
            if b"\t" in block or (is_blank[1:] & is_blank[:-1]).any():
                return True
            last = block[-1:]
        return last == b" "

    def _lines(self) -> Iterator[str]:
        with self._file.text() as lines:
            if self._has_runs_of_blanks:
                yield from _single_spaced(lines, 0 if self._is_aligned else self._width)
            else:
                yield from lines

    def _check_last_column(self, cells: pa.Array | pa.ChunkedArray, first: int) -> None:
        """Catch what leaves rows even but wrong: an open quote, or a value under no name."""
        if not pa.types.is_string(cells.type):
            return

        def refuse(is_wrong: pa.Array, problem: str) -> None:
            if (row := pc.index(is_wrong, True).as_py()) >= 0:
                raise InputError(f"{self.name}, {self.place(first + row)}: {problem}.")

        if self._has_spare_column:
            refuse(pc.match_substring_regex(cells, r"\S"), "more fields than the header has")
        if self._file.has_quotes and pc.any(has_lines := pc.match_substring(cells, "\n")).as_py():
            n_separators = pc.count_substring(cells, self._separator)
            holds_row = pc.greater_equal(n_separators, self._width - 1)
            refuse(pc.and_(has_lines, holds_row), "a quote is not closed")

    def _data_records(self) -> Iterator[Record]:
        for line, fields in split_records(self._lines(), self._separator):
            fits = len(fields) == self._width
            if line >= (self._first_line or 1) and (fits or not _is_filler(" ".join(fields))):
                yield line, fields

    def _require_even(self, n_records: int | None = None) -> None:
        for line, fields in islice(self._data_records(), n_records):
            if len(fields) != self._width:
                raise InputError(
                    f"{self.name}, line {line}: {len(fields)} fields where the table has "
                    f"{self._width}. {_UNEVEN}"
                )

    @cached_property
    def _has_a_line_a_record(self) -> bool:
        """Count the lines, which is far quicker than parsing them."""
        n_breaks, block = 0, b""
        for block in self._file.blocks():
            n_breaks += np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n"))
        last_line = n_breaks - block[len(block.rstrip(b"\r\n")) :].count(b"\n") + 1
        return self._file.encoding != "utf_16" and last_line == self._last_line_if_even

    def place(self, record: int) -> str:
        is_near_top = 100 * record < self._last_line_if_even or not self._last_line_if_even
        if self._first_line and not is_near_top and self._has_a_line_a_record:
            return f"line {self._first_line + record}"
        records = self._data_records() if record < _MOST_WALKED else ()
        line, _ = next(islice(records, record, None), (None, None))
        return f"line {line}" if line else f"data row {record + 1}"


def _are_floats(words: list[str], mark: str) -> bool:
    if mark == "," and any("." in word for word in words if word not in MISSING):
        return False
    try:
        pa.array([w.replace(mark, ".") for w in words if w not in MISSING], pa.string()).cast("f8")
    except pa.ArrowInvalid:
        return False
    return True
