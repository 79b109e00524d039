"""The one rule for splitting users' lines into cells: that of CSV, so they may be empty."""

import csv
from collections.abc import Iterable, Iterator


def split_records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each record, which may span lines, after the number of its first."""
    reader, start = csv.reader(lines, delimiter=separator), 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error:
        # An endless cell: the wrong separator, or a quote that is never closed.
        yield start, ["?"]


def separator_of(line: str) -> str:
    """Return the first of tab, semicolon, comma and bar that a line has, or else a space."""
    return next((mark for mark in "\t;,|" if mark in line), " ")


def split_cells(line: str, separator: str | None = None) -> list[str]:
    """Split one line into unpadded cells. A run of spaces is one separator."""
    separator = separator or separator_of(line)
    text = " ".join(line.split()) if separator == " " else line.replace("\n", " ")
    return [cell.strip(' \t"') for _, cells in split_records([text], separator) for cell in cells]
