"""The one place that reads users' tables and lists, however they were saved.

table = read_table(source, [Column("gene", aliases=("name",)), Column("start", numeric=True)])
genes, starts = table.text("gene"), table.numbers("start")
raise table.error(row, "start", "a start must be positive.")    # names the file and line

for number, line in text_lines(source): ...                     # lists without a header
"""

from dlong.io.tables.cells import Labels
from dlong.io.tables.header import Column
from dlong.io.tables.opening import list_lines, open_table, read_table
from dlong.io.tables.sources import source_name, text_lines
from dlong.io.tables.table import Sheet, Table

__all__ = [
    "Column",
    "Labels",
    "Sheet",
    "Table",
    "list_lines",
    "open_table",
    "read_table",
    "source_name",
    "text_lines",
]
