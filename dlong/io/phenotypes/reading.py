"""Read the phenotype table, and join the covariate and time files to its rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.io.matching import positions_in
from dlong.io.phenotypes.categories import Category
from dlong.io.phenotypes.layouts import Layout, open_layout, read_wide
from dlong.io.phenotypes.people import People, identify
from dlong.io.phenotypes.terms import MeanModel
from dlong.io.phenotypes.values import SECTION, Values
from dlong.io.tables import Column, Table
from dlong.io.tables.header import folded
from dlong.options.phenotypes import PhenotypeOptions

AGE = "age"
OLDEST = 125


@dataclass(eq=False)
class Rows:
    """Every row of the phenotype table that has an ID, in the file's order. NaN is no value.

    Attributes
    ----------
    covariates
        The mean model's columns other than time. Those in `levels` hold codes.
    marks
        The columns of --treated.
    in_covariate_file
        For each person, if there is such a file.
    """

    table: Table
    people: People
    model: MeanModel
    time: np.ndarray
    time_name: str
    has_time: bool = True
    traits: dict[str, np.ndarray] = field(default_factory=dict)
    covariates: dict[str, np.ndarray] = field(default_factory=dict)
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    marks: dict[str, np.ndarray] = field(default_factory=dict)
    exam: np.ndarray | None = None
    in_covariate_file: np.ndarray | None = None

    def is_time(self, column: str) -> bool:
        return folded(column) == folded(self.time_name)


def read_rows(options: PhenotypeOptions, account: Account, storage: tuple[str, ...]) -> Rows:
    if options.pheno is None:
        raise InputError("Give the table of phenotypes with --pheno.")
    return _Reader(options, account, storage).rows()


class _Reader:
    def __init__(self, options: PhenotypeOptions, account: Account, storage: tuple[str, ...]):
        self.options, self.account, self.storage = options, account, storage
        self.is_paired = len(options.id) == 2
        self.time_name = AGE if options.birth_date else options.time
        self.model = _stated_model(options, self.time_name)

        named = [*options.trait, options.time, *self.model.columns]
        is_plink = options.trait and all(re.fullmatch(r"(?i)pheno\d+", t) for t in options.trait)
        self.main = open_layout(
            options.pheno, options, named, "PHENO" if is_plink else None, storage
        )
        self.side = None
        if options.covar_file is not None:
            self.side = open_layout(options.covar_file, options, named, "COVAR", storage)
        is_asked_for = options.time != "time" or "time" in map(folded, self.model.columns)
        self.has_time = options.wide or is_asked_for or self.main.has("time")
        self.traits = options.trait or self._unnamed_traits()
        self._complete_model()

    def _unnamed_traits(self) -> tuple[str, ...]:
        if self.options.wide:
            return ("y",)
        names = self.main.other_names()
        is_of_regenie = [folded(name) for name in self.main.sheet.header[:2]] == ["fid", "iid"]
        covariates = {folded(n) for n in self.model.columns if not (self.side and self.side.has(n))}
        traits = tuple(name for name in names if folded(name) not in covariates)
        if self.has_time or not is_of_regenie or not traits:
            raise InputError(
                f"Name the columns to analyse with --trait. {self.main.sheet.name} has "
                f"{', '.join(names[:30]) or 'only IDs'}."
            )
        return traits

    def _complete_model(self) -> None:
        options = self.options
        if options.formula is None:
            covariates = list(options.covar)
            if self.side and not covariates:
                others = (*self.traits, options.time, options.birth_date or "")
                taken = {
                    folded(name) for name in (*others, *(t.column for t in options.treatments))
                }
                covariates = [n for n in self.side.other_names() if folded(n) not in taken]
            covariates = [name for name in covariates if folded(name) != folded(self.time_name)]
            self.model = MeanModel.of_columns([self.time_name] * self.has_time + covariates)
        used = {folded(name) for name in self.model.columns}
        for name in (*self.traits, options.id[-1]):
            if folded(name) in used:
                raise InputError(f"{name!r} is a trait or the ID, so it cannot be a covariate.")
        for name in options.categorical:
            if folded(name) not in used or folded(name) == folded(self.time_name):
                raise InputError(
                    f"--categorical names {name!r}, which is not a covariate. Add it to --covar; "
                    f"for a level at each time, use --formula 'factor({self.time_name})'."
                )

    def _is_categorical(self, name: str) -> bool:
        return folded(name) in map(folded, (*self.options.categorical, *self.model.categorical))

    def _split(self, wanted: dict[str, str]) -> tuple[list[Column], list[Column]]:
        """Share columns, given with the options that name them, between the two files."""
        main: list[Column] = []
        side: list[Column] = []
        for name, option in wanted.items():
            column = Column(name, numeric=not self._is_categorical(name), option=option)
            in_main = not self.options.wide and self.main.has(name)
            if self.side and (self.side.has(name) or not in_main):
                side.append(column)
                if in_main:
                    self.account.warn(f"Both tables have {name}: that of --covar-file is used.")
            elif self.options.wide:
                raise InputError(f"With --wide, {name!r} must come from a --covar-file.")
            else:
                main.append(column)
        return main, side

    def rows(self) -> Rows:
        options = self.options
        covariates = [n for n in self.model.columns if folded(n) != folded(self.time_name)]
        # With --birth-date, the calendar can be a covariate beside age.
        calendar = [name for name in covariates if folded(name) == folded(options.time)]
        covariates = [name for name in covariates if name not in calendar]
        marks = list(dict.fromkeys(treatment.column for treatment in options.treatments))
        wanted = dict.fromkeys(covariates, "--covar" if options.formula is None else "--formula")
        wanted |= dict.fromkeys(marks, "--treated")
        wanted |= {options.birth_date: "--birth-date"} if options.birth_date else {}
        main, side = self._split(wanted)

        rows = self._wide_rows() if options.wide else self._long_rows(main)
        sources = {c.name: _Source(self._values(rows.table), lambda values: values) for c in main}
        if self.side:
            source = self._covariate_file(self.side, side, rows)
            sources |= dict.fromkeys((column.name for column in side), source)
        rows.covariates |= dict.fromkeys(calendar, rows.time)
        for name in marks:
            rows.marks[name] = sources[name].by_row(sources[name].values.marks(name))
        if name := options.birth_date or "":
            self._count_from_birth(rows, sources[name].by_row(sources[name].values.births(name)))
        for name in covariates:
            variable = sources[name].values.covariate(name, self._is_categorical(name))
            if isinstance(variable, Category):
                variable, rows.levels[name] = variable.codes, variable.levels
            rows.covariates[name] = sources[name].by_row(variable)
            # Arrow's copy and ours need not both be whole at once.
            del sources[name].values.table.columns[name]
            pa.default_memory_pool().release_unused()
        rows.table.columns.clear()
        return rows

    def _values(self, table: Table) -> Values:
        return Values(table, self.options, self.account)

    def _long_rows(self, others: Sequence[Column]) -> Rows:
        options = self.options
        columns = [Column(name, numeric=True, option="--trait") for name in self.traits]
        if self.has_time or options.birth_date:
            columns.append(Column(options.time, numeric=True, option="--time"))
        if options.exam:
            columns.append(Column(options.exam, numeric=True, option="--exam"))
        table, people = identify(self.main.read([*columns, *others]), self.is_paired, self.account)
        values = self._values(table)
        time = values.times(options.time) if self.has_time else np.zeros(len(table))
        rows = Rows(table, people, self.model, time, self.time_name, self.has_time)
        rows.traits = {name: values.trait(name) for name in self.traits}
        rows.exam = values.exams(options.exam) if options.exam else None
        return rows

    def _stacked(self, layout: Layout, name: str) -> tuple[Table, People, np.ndarray]:
        table, visit = read_wide(layout, name)
        table, people = identify(
            replace(table, columns={**table.columns, "\0": pa.chunked_array([visit])}),
            self.is_paired,
            self.account,
        )
        return table, people, table.numbers("\0")

    def _wide_rows(self) -> Rows:
        options, (trait,) = self.options, self.traits
        table, people, visit = self._stacked(self.main, trait)
        rows = Rows(table, people, self.model, visit, self.time_name, exam=visit)
        rows.traits = {trait: self._values(table).trait(trait)}
        if options.time_file is None:
            return rows
        layout = open_layout(options.time_file, options, (), None, self.storage)
        times, timed, column = self._stacked(layout, options.time)
        if (n_visits := int(visit.max())) != column.max():
            raise InputError(
                f"{times.name} has {column.max():.0f} columns of times, but {table.name} has "
                f"{n_visits} of visits. They are paired by position, so they must agree."
            )
        slots = timed.of_row * n_visits + column.astype(np.int64) - 1
        values = _one_each(times, options.time, self._values(times).times(options.time), slots)
        person = self._join(people, timed, times)[people.of_row]
        rows.time = np.where(person < 0, np.nan, values[person * n_visits + visit.astype(int) - 1])
        return rows

    def _join(self, people: People, others: People, table: Table) -> np.ndarray:
        found = positions_in(people.ids, others.ids)
        if not (found >= 0).any():
            raise InputError(
                f"No ID is in common between {self.main.sheet.name} and {table.name}. "
                "Both must spell people's IDs alike, in the column that --id names."
            )
        return found

    def _covariate_file(self, layout: Layout, columns: Sequence[Column], rows: Rows) -> "_Source":
        for column in columns:
            if not layout.has(column.name):
                raise InputError(f"{layout.sheet.lacks(column)} Nor is it in {rows.table.name}.")
        table, people = identify(layout.read(columns), self.is_paired, self.account)
        found = self._join(rows.people, people, table)
        rows.in_covariate_file = found >= 0
        self.account.count(SECTION, "people in the covariate file", len(people.ids))
        of_row = found[rows.people.of_row]

        def by_row(values: np.ndarray) -> np.ndarray:
            return np.append(_one_each(table, None, values, people.of_row), np.nan)[of_row]

        return _Source(self._values(table), by_row)

    def _count_from_birth(self, rows: Rows, births: np.ndarray) -> None:
        # An extract may give the date of birth on only one of a person's rows.
        person = rows.people.of_row
        age = rows.time - _one_each(rows.table, self.options.birth_date, births, person)[person]
        # Half a year is the error in a birthday of which only the year is known.
        if (is_impossible := (age < -0.51) | (age > OLDEST)).any():
            self.account.warn(
                f"{np.count_nonzero(is_impossible):,} visits are before birth or after age "
                f"{OLDEST}, and are left out. The first is "
                f"{rows.table.where(int(is_impossible.argmax()))}."
            )
        rows.time = np.where(is_impossible, np.nan, age)
        self.account.note(SECTION, f"Time is {AGE}, in years since {self.options.birth_date}.")


@dataclass(frozen=True)
class _Source:
    """A table's columns, and how its values reach the rows of the phenotype table."""

    values: Values
    by_row: Callable[[np.ndarray], np.ndarray]


def _one_each(
    table: Table, column: str | None, values: np.ndarray, slots: np.ndarray
) -> np.ndarray:
    """Return the value of each slot. Rows may repeat it or leave it out, but not contradict it."""
    is_known = ~np.isnan(values)
    gathered = np.full(slots.max() + 1, np.nan)
    gathered[slots[is_known]] = values[is_known]
    if (differs := is_known & (values != gathered[slots])).any():
        what = f"another {column}" if column else "other values. This file takes a row a person"
        raise InputError(
            f"{table.where(int(differs.argmax()))}: a later row gives this person {what}."
        )
    return gathered


def _stated_model(options: PhenotypeOptions, time_name: str) -> MeanModel:
    if options.formula is None:
        return MeanModel.of_columns(options.covar)
    from dlong.io.phenotypes.formula import parse_formula

    return parse_formula(options.formula, options.trait, time_name)
