"""UK Biobank's main table, with a column for each field, instance and array."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from dlong.core.account import Account, Count
from dlong.core.errors import InputError
from dlong.files.tables import Column, Labels, Table
from dlong.options.phenotypes import PhenotypeOptions
from dlong.phenotypes.layouts import Layout
from dlong.phenotypes.records.demographics import field_of
from dlong.phenotypes.records.measurements import TraitRows
from dlong.phenotypes.units import Provenance

# The date of attending, and the age then.
_DATE, _AGE = "53", "21003"
_INSTANCE = "instance"


@dataclass(frozen=True)
class Fields:
    """Instances are visits, and arrays are repeats within one."""

    layout: Layout

    @classmethod
    def of(cls, layout: Layout, options: PhenotypeOptions) -> "Fields | None":
        fields = cls(layout)
        codes = [code for codes in options.concepts.values() for code in codes]
        places = [place for code in codes for place in fields.positions(code)]
        if not places or any(map(layout.has, options.trait)) or options.time_file is not None:
            return None
        # --wide takes each column for a visit, which is right unless there are arrays.
        return None if options.wide and len({i for i, _ in places}) == len(places) else fields

    def positions(self, code: str) -> dict[tuple[int | None, int], int]:
        """Return where the table has each instance and array of a field."""
        field = code.lower().removeprefix("f.").removeprefix("p")
        found = enumerate(map(field_of, self.layout.sheet.header))
        return {each[1:]: position for position, each in found if each and each[0] == field}

    def with_defaults(self, options: PhenotypeOptions, has_births: bool) -> PhenotypeOptions:
        time = options.time
        if time == "time":
            is_dated = self.positions(_DATE) and (has_births or not self.positions(_AGE))
            time = "date" if is_dated else "age" if self.positions(_AGE) else _INSTANCE
        elif has_births and self.positions(time) and self.positions(time) == self.positions(_DATE):
            time = "date"
        return replace(options, time=time, wide=False)

    def has(self, name: str) -> bool:
        return bool(self._positions_of(name)) or name == _INSTANCE

    def _positions_of(self, name: str) -> dict[tuple[int | None, int], int]:
        return self.positions({"date": _DATE, "age": _AGE}.get(name, name))

    def series(
        self, options: PhenotypeOptions, columns: Sequence[Column], account: Account
    ) -> Iterator[TraitRows]:
        """A column that is named by its field takes each visit's own instance."""
        timed = [c for c in columns if c.name == options.time and self.has(c.name)]
        timed += [c for c in columns if c not in timed and not self.layout.has(c.name)]
        fixed = [column for column in columns if column not in timed]
        for column in timed:
            if not self.has(column.name):
                raise self.layout.sheet.lacks(column)
        for code in (code for codes in options.concepts.values() for code in codes):
            if not self.positions(code):
                raise InputError(f"{self.layout.sheet.name} has no column of the field {code}.")
        codes = [
            *(c for codes in options.concepts.values() for c in codes),
            *(c.name for c in timed),
        ]
        positions = {p for code in codes for p in self._positions_of(code).values()}
        wanted = [Column(f"\0{p}", numeric=True, position=p) for p in positions]
        wide = self.layout.read([*fixed, *wanted], account)
        for trait, its_codes in options.concepts.items():
            yield self._series(wide, trait, its_codes, [c.name for c in timed], account)

    def _series(
        self, wide: Table, trait: str, codes: Sequence[str], timed: list[str], account: Account
    ) -> TraitRows:
        shared = {
            name: cells for name, cells in wide.columns.items() if not re.match("\0[0-9]", name)
        }
        parts, sources = [], []
        for source, code in enumerate(codes):
            for (instance, _), position in self.positions(code).items():
                part = replace(wide, columns=shared | {trait: wide.columns[f"\0{position}"]})
                for name in timed:
                    part = part.with_column(name, self._at(wide, name, instance or 0))
                parts.append(part.without(part.blank_rows(trait)))
                sources.append(np.full(len(parts[-1]), source))
        account.count(f"trait {trait}", "columns of instances and arrays", Count.things(len(parts)))
        if not any(map(len, parts)):
            raise InputError(f"The trait {trait!r} has no values.")
        fields = Labels(np.concatenate(sources), pa.array(codes))
        return TraitRows(trait, Table.joined(parts), Provenance(None, fields))

    def _at(self, wide: Table, name: str, instance: int) -> pa.ChunkedArray | np.ndarray:
        if name == _INSTANCE:
            return np.full(len(wide), instance)
        own = (p for (i, _), p in self._positions_of(name).items() if i in (instance, None))
        position = next(own, None)
        return np.full(len(wide), np.nan) if position is None else wide.columns[f"\0{position}"]
