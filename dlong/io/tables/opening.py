"""Tell a table's format from its content, since extensions are often wrong."""

from collections.abc import Sequence

import pandas as pd

from dlong.core.errors import InputError
from dlong.io.tables.delimited import DelimitedSheet
from dlong.io.tables.header import Column
from dlong.io.tables.sources import File, is_path
from dlong.io.tables.table import Sheet, Table
from dlong.io.tables.typed import FrameSheet, ParquetSheet, WorkbookSheet
from dlong.options.base import Source


def open_table(
    source: Source,
    columns: Sequence[Column] = (),
    *,
    has_header: bool = True,
    storage_options: tuple[str, ...] = (),
) -> Sheet:
    """Find a table's header, as the row that best names `columns`, and read no further.

    Without a header, ask `Sheet.read` for columns by position.
    """
    if isinstance(source, pd.DataFrame):
        return FrameSheet(source)
    if not isinstance(source, File):
        if not is_path(source):
            raise InputError(f"A table must be a path or a DataFrame, not {type(source).__name__}.")
        source = File(source, storage_options)
    if source.head.startswith(b"PAR1"):
        return ParquetSheet(source)
    if source.head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return WorkbookSheet(source, columns, has_header)
    return DelimitedSheet(source, columns, has_header)


def read_table(
    source: Source,
    columns: Sequence[Column],
    *,
    has_header: bool = True,
    storage_options: tuple[str, ...] = (),
) -> Table:
    """Read columns of delimited text (compressed or not), Parquet, a workbook or a DataFrame.

    A table with a header and no rows has length 0.
    """
    sheet = open_table(source, columns, has_header=has_header, storage_options=storage_options)
    return sheet.read(columns)
