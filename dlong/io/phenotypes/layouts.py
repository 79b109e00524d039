"""Open the layouts that phenotypes come in: long, a row for each person, headerless and wide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.errors import InputError
from dlong.io.phenotypes.people import FID, IID
from dlong.io.tables import Column, Sheet, Table, open_table
from dlong.io.tables.cells import MISSING, are_numbers
from dlong.io.tables.header import folded
from dlong.io.tables.sources import File, is_path
from dlong.options.base import Source
from dlong.options.phenotypes import PhenotypeOptions

_PEDIGREE = ("", "fid", "iid", "sid", "pat", "mat")


@dataclass(frozen=True)
class Layout:
    """A sheet, and the positions of its ID columns."""

    sheet: Sheet
    ids: tuple[Column, ...]

    def has(self, name: str) -> bool:
        return self.sheet.find(Column(name)) is not None

    def other_names(self) -> list[str]:
        """Name the columns that do not identify a person or their parents."""
        taken = {column.position for column in self.ids}
        names = (name for position, name in enumerate(self.sheet.header) if position not in taken)
        return [name for name in names if folded(name) not in _PEDIGREE]

    def read(self, columns: Sequence[Column]) -> Table:
        return self.sheet.read([*self.ids, *columns])


def open_layout(
    source: Source,
    options: PhenotypeOptions,
    expected: Sequence[str],
    unnamed: str | None,
    storage_options: tuple[str, ...],
) -> Layout:
    """Open a table of people. Without a header it is PLINK's, with columns ``<unnamed>1``, ..."""
    file = File(source, storage_options) if is_path(source) else source
    is_paired = len(options.id) == 2
    # A covariate file written by PLINK says IID, whatever the phenotypes call it.
    aliases = ("IID",) if source is not options.pheno else ()
    individual = Column(options.id[-1], aliases, option="--id")
    family = Column(options.id[0], ("FID",) if aliases else (), option="--id")
    sheet = open_table(file, [individual, *(Column(name, required=False) for name in expected)])
    position = sheet.find(individual)
    if position is None and options.wide and not is_paired and not _lacks_header(sheet, options):
        position = 0
    if position is None and unnamed and is_path(source) and _lacks_header(sheet, options):
        sheet = open_table(file, has_header=False)
        sheet.header = ("#FID", "IID", *(f"{unnamed}{i}" for i in range(1, len(sheet.header) - 1)))
        position, family = 1, Column("FID")
    if position is None:
        raise sheet.lacks(individual, any(sheet.find(Column(n)) is not None for n in expected))
    ids = [Column(IID, position=position)]
    if (position := sheet.find(family if is_paired else Column("FID"))) is not None:
        ids.append(Column(FID, position=position))
    elif is_paired:
        raise sheet.lacks(family)
    if options.decimal:
        sheet.decimal = "." if options.decimal == "point" else ","
    return Layout(sheet, tuple(ids))


def _lacks_header(sheet: Sheet, options: PhenotypeOptions) -> bool:
    """Tell whether the first row is data. A wide table may well name its visits 1, 2, 3."""
    cells = pa.array([cell for cell in sheet.header[2:] if cell not in MISSING], pa.string())
    return (
        not options.wide
        and len(sheet.header) > 2
        and bool(len(cells) == 0 or are_numbers(cells).any())
    )


def read_wide(layout: Layout, name: str) -> tuple[Table, np.ndarray]:
    """Stack the visits' columns into one, called `name`. Also return each row's visit number."""
    sheet = layout.sheet
    last_id = max(column.position or 0 for column in layout.ids)
    last_named = max(
        position for position, cell in enumerate(("", *sheet.header)) if cell or not position
    )
    positions = range(last_id + 1, last_named)
    if not positions:
        raise InputError(f"{sheet.name} has no columns of visits after its IDs.")
    wide = layout.read([Column(str(p), numeric=True, position=p) for p in positions])
    visits = [wide.columns[str(p)] for p in positions]
    if len({cells.type for cells in visits}) > 1:
        visits = [_as_text(wide, str(p)) for p in positions]
    columns = {c.name: _stacked([wide.columns[c.name]] * len(visits)) for c in layout.ids}
    records = np.arange(len(wide)) if wide.records is None else wide.records
    table = replace(
        wide, columns={**columns, name: _stacked(visits)}, records=np.tile(records, len(visits))
    )
    return table, np.repeat(np.arange(1.0, len(visits) + 1), len(wide))


def _as_text(table: Table, column: str) -> pa.ChunkedArray:
    labels = table.labels(column)
    words = labels.levels
    if table.is_numeric(column):
        words = pc.replace_substring(words, ".", "." if table.sheet.decimal in (None, ".") else ",")
    return pa.chunked_array([words.take(pa.array(labels.codes, mask=labels.codes < 0))])


def _stacked(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
    return pa.chunked_array([chunk for cells in columns for chunk in cells.chunks], columns[0].type)
