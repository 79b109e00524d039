"""Choose each trait's visits, and count the people and visits that each step loses."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dlong.core.account import Account, Count, Unit
from dlong.core.errors import InputError
from dlong.files.tables.header import folded
from dlong.options.phenotypes import PhenotypeOptions, Treatment
from dlong.phenotypes.joins import genotype_rows
from dlong.phenotypes.mixtures import refuse_mixtures
from dlong.phenotypes.records.ukb_fields import Fields
from dlong.phenotypes.rows import Rows

# Measurements this many days apart are one episode, up to a length at which a new one begins.
EPISODE_GAP, LONGEST_EPISODE = 3, 30

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


@dataclass(frozen=True, eq=False)
class ChosenVisits:
    """A trait's rows in their final order, and its values there.

    `kinds` numbers the distinct combinations of person, time and covariates. `treatments` has the
    marks of the rules that were applied to the trait.
    """

    rows: np.ndarray
    kinds: np.ndarray
    y: np.ndarray
    treatments: dict[str, np.ndarray]


class VisitChooser:
    """Does once what all traits share: the joins, the order and the filling of covariates."""

    def __init__(
        self, rows: Rows, samples: pd.DataFrame | None, options: PhenotypeOptions, account: Account
    ) -> None:
        self._rows, self._options, self._account = rows, options, account
        self._person = rows.people.of_row
        account.count(rows.section, "rows with an ID", Count.visits(len(self._person)))
        account.count(rows.section, "people", len(rows.people.ids))
        self._losses = {} if samples is None else self._join_genotypes(samples)
        if rows.in_covariate_file is not None:
            self._losses["not in the covariate file"] = ~rows.in_covariate_file[self._person]
        self._losses[f"without {rows.plan.time_name}"] = np.isnan(rows.time)

        order = by_person_and_time(self._person, rows.time)
        self._order = order[~np.isnan(rows.time[order])]
        is_tied = equals_previous(self._order, [rows.time, self._person])
        if options.fill:
            self._fill(is_tied)
        keys = [*rows.covariates.values(), *([] if rows.exam is None else [rows.exam])]
        self._order = break_ties(self._order, is_tied, keys)
        self._kinds = np.zeros(len(self._person), np.int64)
        is_alike = equals_previous(self._order, [rows.time, self._person, *keys])
        self._kinds[self._order] = np.cumsum(~is_alike)

        needed = rows.covariates | ({options.exam: rows.exam} if options.exam else {})
        for name, values in needed.items():
            if values is not None and (is_lacking := np.isnan(values)).any():
                self._losses[f"without {name}"] = is_lacking

    def _join_genotypes(self, samples: pd.DataFrame) -> dict[str, np.ndarray]:
        rows, is_paired = self._rows, self._options.has_paired_ids
        found = genotype_rows(rows.people, is_paired, samples, rows.table.name, self._account)
        is_kept = samples["kept"].to_numpy(bool)
        n_unmatched = np.count_nonzero(is_kept) - np.count_nonzero(is_kept[found[found >= 0]])
        self._account.count(rows.section, "genotyped people without a row", n_unmatched)
        return {
            "without genotypes": (found < 0)[self._person],
            "left out by --keep or --remove": ~is_kept[found][self._person],
        }

    def _fill(self, is_tied: np.ndarray) -> None:
        rows = self._rows
        for columns in (rows.covariates, rows.marks):
            for name, values in columns.items():
                if not (n_gaps := np.count_nonzero(np.isnan(values))):
                    continue
                order = break_ties(self._order, is_tied, [values])
                columns[name] = filled = values.copy()
                filled[order] = nearest_known(values[order], self._person[order], rows.time[order])
                n_filled = n_gaps - np.count_nonzero(np.isnan(filled))
                self._account.count(
                    rows.section,
                    f"cells of {name} filled from another visit",
                    Count.visits(n_filled),
                )

    def choose(self, trait: str) -> ChosenVisits:
        y = self._rows.traits[trait]
        tally = _Tally(self._person, ~np.isnan(y), trait, self._account)
        for reason, is_lost in self._losses.items():
            tally.lose(reason, is_lost)
        refuse_mixtures(trait, self._rows, self._order[tally.is_kept[self._order]])
        marks = {}
        for treatment in self._options.treatments:
            if treatment.trait is None or folded(treatment.trait) == folded(trait):
                y = self._treat(y, treatment, tally)
                marks[treatment.column] = self._rows.marks[treatment.column]

        rows = self._order[tally.is_kept[self._order]]
        is_alike = equals_previous(rows, [self._kinds])
        # Two arrays of a field are two readings, even if they are equal.
        if is_alike.any() and not isinstance(self._rows.plan.records, Fields):
            rows = break_ties(rows, is_alike, [y])
            is_repeat = equals_previous(rows, [self._kinds, y])
            tally.count("exact duplicates, counted once", np.count_nonzero(is_repeat))
            rows = rows[~is_repeat]
        y = y[rows] + 0.0
        if self._rows.plan.records and self._rows.plan.has_time:
            rows, y = self._episodes(rows, y, tally)
        self._count_ties(rows, tally)
        treatments = {name: values[rows] for name, values in marks.items()}
        return ChosenVisits(rows, self._kinds[rows], y, treatments)

    def _episodes(
        self, rows: np.ndarray, y: np.ndarray, tally: "_Tally"
    ) -> tuple[np.ndarray, np.ndarray]:
        """Make one visit of the measurements of a day or a stay, at the first of them."""
        person, time, day = self._person[rows], self._rows.time[rows], self._rows.day
        is_first = np.r_[True, person[1:] != person[:-1]]
        if day is None:
            is_first[1:] |= time[1:] != time[:-1]
        else:
            day = day[rows]
            is_first[1:] |= np.diff(day) > EPISODE_GAP
            since = day - day[is_first][np.cumsum(is_first) - 1]
            is_first[1:] |= np.diff(since // LONGEST_EPISODE) != 0
        starts = np.flatnonzero(is_first)
        sizes = np.diff(starts, append=len(rows))
        tally.count("values that repeat within a day or a stay", int(sizes[sizes > 1].sum()))
        tally.count("visits that are the mean of such repeats", np.count_nonzero(sizes > 1))
        if np.isin(y, (0, 1)).all():
            return rows[starts], np.maximum.reduceat(y, starts)
        return rows[starts], np.add.reduceat(y, starts) / sizes

    def _treat(self, y: np.ndarray, treatment: Treatment, tally: "_Tally") -> np.ndarray:
        marks = self._rows.marks[treatment.column]
        tally.lose(f"without {treatment.column}", np.isnan(marks))
        if treatment.operator is None:
            tally.lose(f"dropped for {treatment.column}", marks == 1)
            return y
        if np.isin(y[tally.is_kept], (0, 1)).all():
            raise InputError(f"{tally.trait} has two outcomes, so --treated can only drop visits.")
        rule = f"{treatment.operator}{treatment.amount:g}"
        n_treated = np.count_nonzero(tally.is_kept & (marks == 1))
        tally.count(f"visits adjusted by {rule} for {treatment.column}", n_treated)
        return np.where(marks == 1, _OPERATORS[treatment.operator](y, treatment.amount), y)

    def _count_ties(self, rows: np.ndarray, tally: "_Tally") -> None:
        is_tied = equals_previous(rows, [self._rows.time, self._person])
        if is_tied.any() and not self._rows.plan.has_time:
            table = self._rows.table
            raise InputError(
                f"{table.where(rows[is_tied.argmax()])}: this person has several rows, but there "
                "is no column 'time'. Name the column of times or dates with --time. The columns "
                f"are {', '.join(table.sheet.header[:30])}."
            )
        tally.count("visits at the same time as another, kept", np.count_nonzero(is_tied))


class _Tally:
    """The rows that a trait still has. A row is counted under the first reason that loses it."""

    def __init__(self, person: np.ndarray, has_value: np.ndarray, trait: str, account: Account):
        self.is_kept, self.trait = has_value, trait
        self._person, self._account, self._section = person, account, f"trait {trait}"
        self._n_people = self._count_people()
        if not self._n_people:
            raise InputError(f"The trait {trait!r} has no values.")
        self._n_visits = np.count_nonzero(has_value)
        self._history = [f"{self._n_visits:,} visits have a value"]
        self.count("people with a value", self._n_people, "people")
        self.count("visits with a value", self._n_visits)
        self.count("rows without a value", len(person) - self._n_visits)

    def _count_people(self) -> int:
        is_seen = np.zeros(self._person.max() + 1, bool)
        is_seen[self._person[self.is_kept]] = True
        return int(np.count_nonzero(is_seen))

    def count(self, label: str, number: int, unit: Unit = "visits") -> None:
        if number:
            self._account.count(self._section, label, Count(number, unit))

    def lose(self, reason: str, is_lost: np.ndarray) -> None:
        if not (n_visits := np.count_nonzero(is_lost & self.is_kept)):
            return
        self.is_kept &= ~is_lost
        before, self._n_people = self._n_people, self._count_people()
        self.count(f"people lost: {reason}", before - self._n_people, "people")
        self.count(f"visits lost: {reason}", n_visits)
        self._history.append(f"{n_visits:,} are {reason}")
        if not self._n_people:
            raise InputError(f"No visit of {self.trait!r} is left: {'; '.join(self._history)}.")
        if (
            reason.startswith("without")
            and "genotypes" not in reason
            and 5 * n_visits > self._n_visits
        ):
            self._account.warn(
                "{trait} loses {n} of {total} visits {reason}.",
                trait=self.trait,
                n=Count.visits(n_visits, of=self._n_visits),
                total=Count.visits(self._n_visits),
                reason=reason,
            )


def by_person_and_time(person: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Return the order of the rows. Ties stay undecided, and an unknown time comes anywhere."""
    is_next = person[1:] > person[:-1]
    is_later = (person[1:] == person[:-1]) & (time[1:] >= time[:-1])
    if (is_next | is_later).all():
        return np.arange(len(person))
    # Sorting person and rank as one integer is several times faster than lexsort.
    by_time = np.argsort(np.where(np.isnan(time), np.inf, time))
    keys = person[by_time].astype(np.int64) << 32 | np.arange(len(person))
    keys.sort()
    return by_time[keys & 0xFFFFFFFF]


def equals_previous(rows: np.ndarray, keys: Sequence[np.ndarray]) -> np.ndarray:
    """Mark each of the `rows` that has the same keys as the one before it."""
    same = np.zeros(len(rows), bool)
    first = keys[0][rows]
    places = np.flatnonzero(first[1:] == first[:-1]) + 1
    for key in keys[1:]:
        places = places[key[rows[places]] == key[rows[places - 1]]]
    same[places] = True
    return same


def break_ties(rows: np.ndarray, is_tied: np.ndarray, keys: Sequence[np.ndarray]) -> np.ndarray:
    """Order each run of rows that are tied with the one before, by the keys in turn."""
    if not keys or not is_tied.any():
        return rows
    places = np.flatnonzero(is_tied | np.roll(is_tied, -1))
    tied, run = rows[places], np.cumsum(~is_tied[places])
    rows = rows.copy()
    rows[places] = tied[np.lexsort([*(key[tied] for key in reversed(keys)), run])]
    return rows


def nearest_known(values: np.ndarray, person: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Fill each NaN with the same person's nearest value, the earlier of two that are as near.

    All three are in order of person and time.
    """
    known, gaps = np.flatnonzero(~np.isnan(values)), np.flatnonzero(np.isnan(values))
    if not len(known):
        return values
    place = np.searchsorted(known, gaps)
    before, after = known[np.maximum(place - 1, 0)], known[np.minimum(place, len(known) - 1)]
    to_before, to_after = (
        np.where(person[rows] == person[gaps], np.abs(time[rows] - time[gaps]), np.inf)
        for rows in (before, after)
    )
    # Rounding must not decide between equally distant visits, or the unit of time would.
    nearest = np.where(to_after < to_before * (1 - 1e-9), after, before)
    filled = values.copy()
    filled[gaps] = np.where(person[nearest] == person[gaps], values[nearest], np.nan)
    return filled
