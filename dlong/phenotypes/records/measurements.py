"""Tables with a row for each measurement, of which a trait is some concepts' rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.account import Account, Count
from dlong.core.errors import InputError
from dlong.core.people import positions_in
from dlong.files.tables import Column, Labels, Table
from dlong.files.tables.cells import MISSING
from dlong.files.tables.header import folded
from dlong.options.phenotypes import PhenotypeOptions
from dlong.phenotypes.categories import without_decimals
from dlong.phenotypes.dates import UKB_PLACEHOLDERS
from dlong.phenotypes.layouts import Layout
from dlong.phenotypes.participants import rows_of_people
from dlong.phenotypes.records import vocabulary
from dlong.phenotypes.suspects import codes_for, numeric_codes
from dlong.phenotypes.units import NO_UNIT, Provenance

# The columns that are recognised, each in order of preference.
_CONCEPTS = ("measurement_concept_id", "observation_concept_id")
_READ_CODES = ("read_2", "read_3")
_VALUES = ("value_as_number", "value", "valuenum", "result")
_TIMES = ("measurement_date", "measurement_datetime", "observation_date", "observation_datetime")
_OTHER_TIMES = ("event_dt", "date", "datetime")
_UNITS = ("unit_concept_id", "unit_concept_name", "unit_source_value", "unit", "units", "valueuom")
_OPERATORS = ("operator_concept_id", "operator_concept_name", "operator", "comparator")
_OF_GP = ("data_provider", "value2", "value3")
_SCOTLAND = 2

# Keys in a Table, which no header has.
_VALUE, _OPERATOR, NAME = "\0value", "\0operator", "\0name"


@dataclass(frozen=True, eq=False)
class TraitRows:
    """One trait's rows. The table has its values under the trait's name."""

    trait: str
    table: Table
    provenance: Provenance


@dataclass(frozen=True)
class Measurements:
    """The columns of such a table. A row's code or unit is in any of several."""

    layout: Layout
    concepts: tuple[str, ...]
    value: str
    units: tuple[str, ...]

    @classmethod
    def of(cls, layout: Layout, options: PhenotypeOptions) -> "Measurements | None":
        """Recognise OMOP's and UK Biobank's columns, or take those that the options name."""
        concepts = layout.present(_CONCEPTS)[:1] or layout.present(_READ_CODES)
        is_gp = bool(concepts) and concepts[0] in _READ_CODES
        values = layout.present(("value1",) if is_gp else _VALUES)
        concepts = (options.concept,) if options.concept else concepts
        value = options.value or next(iter(values), None)
        if options.concept and not value:
            raise layout.sheet.lacks(Column("value", option="--value"))
        if options.value and not concepts:
            raise layout.sheet.lacks(Column("concept", option="--concept"))
        if not concepts or not value or options.wide:
            return None
        has_own_traits = any(layout.has(t) and folded(t) != folded(value) for t in options.trait)
        if has_own_traits and not options.concept:
            return None
        units = (options.unit,) if options.unit else layout.present(_UNITS)
        return cls(layout, concepts, value, units)

    @property
    def is_gp(self) -> bool:
        return folded(self.value) == "value1" and folded(self.concepts[0]) in _READ_CODES

    def with_defaults(self, options: PhenotypeOptions, has_births: bool) -> PhenotypeOptions:
        if options.time == "time" and not self.layout.has("time"):
            time = self.layout.present((*_TIMES, *_OTHER_TIMES))
            options = replace(options, time=next(iter(time), "time"))
        return with_ukb_dates(options, options.time) if self.is_gp else options

    def has(self, name: str) -> bool:
        return self.layout.has(name)

    @property
    def columns(self) -> list[Column]:
        optional: dict[str, tuple[str, ...]] = {name: (name,) for name in _OF_GP if self.is_gp}
        optional |= {_OPERATOR: _OPERATORS, NAME: ("standard_concept_name", "concept_name")}
        value = Column(self.value, option="--value")
        if (position := self.layout.sheet.find(value)) is None:
            raise self.layout.sheet.lacks(value)
        return [
            *self.layout.ids,
            *(Column(name, option="--concept") for name in self.concepts),
            Column(_VALUE, numeric=True, position=position),
            *(Column(name, option="--unit") for name in self.units),
            *(Column(key, names, required=False) for key, names in optional.items()),
        ]

    def series(
        self, options: PhenotypeOptions, columns: Sequence[Column], account: Account
    ) -> Iterator[TraitRows]:
        """Pick each trait's rows in one pass over the table, which need not fit in memory."""
        wanted = options.concepts
        keys = {trait: self._keys(pa.array(codes)) for trait, codes in wanted.items()}
        # The column of values, named as a trait, means all the rows.
        whole = [
            trait for trait in wanted if list(map(folded, wanted[trait])) == [folded(self.value)]
        ]
        parts: dict[str, list[Table]] = {trait: [] for trait in wanted}
        n_rows = 0
        for table in self.layout.sheet.stream([*self.columns, *columns]):
            n_rows += len(table)
            choosers = [self._chooser(table, name) for name in self.concepts]
            for trait, its_parts in parts.items():
                is_its = np.full(len(table), trait in whole)
                for choose in choosers:
                    is_its |= choose(keys[trait])
                if is_its.any():
                    its_parts.append(table.only(is_its))
        account.count("phenotypes", "rows of measurements", Count.visits(n_rows))
        for trait in wanted:
            if not parts[trait]:
                raise InputError(
                    f"{self.layout.sheet.name} has no row of {' or '.join(wanted[trait])} in "
                    f"{self.concepts[0]!r}. `dlong check --pheno FILE` lists its concepts."
                )
        for trait in wanted:
            codes_asked = () if trait in whole else wanted[trait]
            yield self._series(trait, codes_asked, Table.joined(parts.pop(trait)), options, account)

    def _chooser(self, table: Table, column: str) -> Callable[[pa.Array], np.ndarray]:
        """Return a function that marks the rows that have one of some keys in this column."""
        cells = table.columns[column]
        if pa.types.is_integer(cells.type) and not self.is_gp:
            numbers = cells.to_numpy()
            return lambda keys: np.isin(
                numbers, [int(k) for k in keys.to_pylist() if k.isdecimal()], kind="sort"
            )
        labels = table.labels(column)
        levels = self._keys(labels.levels)
        return lambda keys: labels.spread(positions_in(levels, keys) >= 0, False)

    def _keys(self, codes: pa.Array) -> pa.Array:
        """Reduce codes to what identifies them. A Read code is five letters, whose case counts."""
        if self.is_gp:
            return pc.utf8_rpad(pc.utf8_slice_codeunits(codes, 0, 5), 5, ".")
        return pc.utf8_lower(pc.replace_substring_regex(codes, r"^(\d+)[.,]0+$", r"\1"))

    def _series(
        self,
        trait: str,
        asked: Sequence[str],
        table: Table,
        options: PhenotypeOptions,
        account: Account,
    ) -> TraitRows:
        table, section = rows_of_people(table, account), f"trait {trait}"
        concepts = self.codes(table)
        if not asked:
            self._require_one_concept(table, concepts)
        found = self._keys(concepts.levels)
        for code in asked:
            is_code = pc.is_in(found, self._keys(pa.array([code]))).to_numpy(zero_copy_only=False)
            n_rows = np.count_nonzero(concepts.spread(is_code, False))
            account.count(section, f"rows of {code}", Count.visits(n_rows))
            if not n_rows:
                account.warn("No row has the concept {code} of {trait}.", code=code, trait=trait)

        cells, units = table.columns[_VALUE], self.unit_labels(table)
        if self.is_gp:
            cells = self._gp_cells(table, trait, options, account)
        if _OPERATOR in table:
            operators = without_decimals(table.labels(_OPERATOR))
            pattern = "|".join([*vocabulary.LIMITS, "[<>\u2264\u2265]|(?i:less|greater)"])
            is_limit = pc.match_substring_regex(operators.levels, pattern)
            is_limit = operators.spread(is_limit.to_numpy(zero_copy_only=False), False)
            if n_limits := np.count_nonzero(is_limit):
                label = "values with an operator such as <, kept at the limit"
                account.count(section, label, Count.visits(n_limits))
        codes = concepts.levels.to_pylist()
        names = table.labels(NAME).levels.to_pylist() if NAME in table else []
        names += [vocabulary.ANALYTES.get(code, code) for code in codes]
        spent = (_VALUE, _OPERATOR, NAME)
        table = replace(table, columns={k: v for k, v in table.columns.items() if k not in spent})
        return TraitRows(trait, table.with_column(trait, cells), Provenance(units, concepts, names))

    def _require_one_concept(self, table: Table, concepts: Labels) -> None:
        has_value = ~np.isnan(table.parse(_VALUE).values) & (concepts.codes >= 0)
        if (n_concepts := len(np.unique(concepts.codes[has_value]))) > 1:
            raise InputError(
                f"{table.name} mixes {n_concepts:,} concepts in {self.value!r}. Choose among them, "
                "as in --trait ldl=3028288+3028437. `dlong check --pheno FILE` lists them."
            )

    def codes(self, table: Table) -> Labels:
        spelled = (without_decimals(table.labels(name).without(MISSING)) for name in self.concepts)
        return _first_known(list(spelled))

    def values(self, table: Table) -> np.ndarray:
        """Return the numbers there are. In ``gp_clinical``, Scotland's may be in ``value2``."""
        values = table.parse(_VALUE).values
        if self.is_gp and "value2" in table:
            is_moved = np.isnan(values) & _is_scottish(table)
            values[is_moved] = table.only(is_moved).parse("value2").values
        return values

    def _gp_cells(
        self, table: Table, trait: str, options: PhenotypeOptions, account: Account
    ) -> pa.Array:
        """GPs' systems put words and zeros where nothing was measured."""
        numbers, values, section = table.parse(_VALUE), self.values(table), f"trait {trait}"
        table.checked(_VALUE, replace(numbers, text=numbers.text[:0]))
        is_zero = (values == 0) & (0 not in numeric_codes(codes_for(trait, options.real)))
        for label, number in {
            "cells of text, left out": np.count_nonzero(np.isnan(values[numbers.text])),
            "zeros, left out": np.count_nonzero(is_zero),
            "cells such as <5 or >90, kept at the limit": len(numbers.limits),
        }.items():
            if number:
                account.count(section, label, Count.visits(number))
        return pa.array(np.where(is_zero, np.nan, values))

    def unit_labels(self, table: Table) -> Labels | None:
        """Take each row's unit from the first column that names one."""
        columns, ids = [], []
        for name in self.units:
            labels = without_decimals(table.labels(name))
            words = ["" if w.lower() in NO_UNIT else w for w in labels.levels.to_pylist()]
            if folded(name).endswith("concept_id"):
                ids.append(labels.renamed(pa.array(words, pa.string())))
                words = [vocabulary.UNITS.get(word, "") for word in words]
            columns.append(labels.renamed(pa.array(words, pa.string())))
        if self.is_gp and "value3" in table and not self.units:
            labels = table.labels("value3").without(MISSING)
            columns.append(Labels(np.where(_is_scottish(table), labels.codes, -1), labels.levels))
        return _first_known(columns + ids) if columns else None


def with_ukb_dates(options: PhenotypeOptions, column: str) -> PhenotypeOptions:
    """UK Biobank puts the day first, and documents codes for the dates that cannot be right."""
    real = codes_for(column, options.real)
    codes = (f"{column}={day}" for day in UKB_PLACEHOLDERS if day not in real)
    order = options.date_format or "dmy"
    return replace(options, missing=(*options.missing, *codes), date_format=order)


def _is_scottish(table: Table) -> np.ndarray:
    if "data_provider" not in table:
        return np.zeros(len(table), bool)
    return table.parse("data_provider").values == _SCOTLAND


def _first_known(columns: Sequence[Labels]) -> Labels:
    codes, start = np.full(len(columns[0].codes), -1, np.int32), 0
    for labels in columns:
        codes = np.where((codes < 0) & (labels.codes >= 0), labels.codes + start, codes)
        start += len(labels.levels)
    levels = pa.concat_arrays([labels.levels for labels in columns])
    is_used = np.bincount(codes + 1, minlength=len(levels) + 1)[1:] > 0
    return Labels(codes, levels).renamed(pc.if_else(is_used, levels, ""))
