"""Turn the phenotype files into a `Cohort` for each trait."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from dlong.core.account import Account, Count, Private, Terms
from dlong.core.cohort import Cohort
from dlong.core.errors import InputError
from dlong.core.people import as_strings, positions_in
from dlong.files.tables.header import folded
from dlong.options.phenotypes import PhenotypeOptions
from dlong.phenotypes.categories import Category, are_ordinary_numbers, without_ids
from dlong.phenotypes.design_matrix import DesignMatrix, build_design, map_on_threads
from dlong.phenotypes.rows import Rows, read_rows
from dlong.phenotypes.suspects import suspicions
from dlong.phenotypes.terms import Factor, Variable
from dlong.phenotypes.visit_choice import ChosenVisits, VisitChooser

MOST_MODIFIER_LABELS = 10


def read_cohorts(
    options: PhenotypeOptions, samples: pd.DataFrame | None, account: Account
) -> list[Cohort]:
    """Read each trait's visits, of the kept `samples` alone if they are given.

    The order of the rows changes nothing, nor do the other traits that are read. Traits with
    the same visits, and at most one between them, share every array but `y`.
    """
    return list(each_cohort(options, samples, account))


def each_cohort(
    options: PhenotypeOptions, samples: pd.DataFrame | None, account: Account
) -> Iterator[Cohort]:
    """As `read_cohorts`, but build one design at a time."""
    for rows in read_rows(options, account):
        yield from _cohorts(rows, samples, account)


def _cohorts(rows: Rows, samples: pd.DataFrame | None, account: Account) -> Iterator[Cohort]:
    options = rows.plan.options
    _refuse_ids_in_formula(options.formula or "", rows)
    chooser = VisitChooser(rows, samples, options, account)
    built: list[tuple[np.ndarray, Cohort, DesignMatrix]] = []
    for trait in rows.traits:
        visits = chooser.choose(trait)
        shared = next((b for b in built if np.array_equal(b[0], visits.kinds)), None)
        if shared is None:
            shared = (visits.kinds, *_build(trait, rows, visits, options, account))
            built = [*built[-1:], shared]
        unit = rows.units[trait]
        cohort = replace(
            shared[1], trait=trait, y=visits.y, treatments=visits.treatments, unit=unit
        )
        _check(cohort)
        _record(cohort, shared[2], account)
        _warn_of_suspects(trait, visits.y, rows, visits, account)
        yield cohort


def _build(
    trait: str, rows: Rows, visits: ChosenVisits, options: PhenotypeOptions, account: Account
) -> tuple[Cohort, DesignMatrix]:
    is_whole = np.array_equal(visits.rows, np.arange(len(rows.time)))
    chosen = slice(None) if is_whole else visits.rows
    person, time = rows.people.of_row[chosen], rows.time[chosen]
    offsets = np.concatenate([[0], np.flatnonzero(np.diff(person)) + 1, [len(person)]])

    variables: dict[str, Variable] = {
        n: time for n in rows.plan.model.columns if rows.plan.is_time(n)
    }
    gathered = map_on_threads(lambda column: column[chosen], rows.covariates.values())
    for name, values in zip(rows.covariates, gathered, strict=True):
        variables[name] = Category(values, rows.levels[name]) if name in rows.levels else values
        if name in rows.levels:
            _refuse_ids(name, values, len(offsets) - 1)
        # Principal components have far outliers by nature.
        if name not in rows.levels and not re.fullmatch(r"(?i)pc_?\d+", name):
            _warn_of_suspects(name, values, rows, visits, account)

    def anonymous(factor: Factor, category: Category) -> Category:
        if all(map(rows.plan.is_time, factor.columns)):
            return category
        is_family = "fid" in map(folded, factor.columns)
        return without_ids(category, person, rows.people.individuals, is_family)

    design = build_design(
        rows.plan.model.terms,
        variables,
        len(time),
        rows.plan.is_time,
        lambda visit: rows.table.where(visits.rows[visit]),
        anonymous,
    )
    modifiers, side_names = _modifiers(rows, visits.rows)
    cohort = Cohort(
        trait=trait,
        sample_id=rows.people.ids.take(person[offsets[:-1]]).to_numpy(zero_copy_only=False),
        offsets=offsets,
        time=time,
        y=visits.y,
        X=design.X,
        terms=design.terms,
        time_terms=design.time_terms,
        time_name=rows.plan.time_name,
        with_family_id=options.has_paired_ids,
        free_curve=options.time_curve == "auto" and options.formula is None,
        modifiers=modifiers,
        side_names=side_names,
        exam=None if rows.exam is None else rows.exam[chosen].astype(np.int64),
    )
    return cohort, design


def _modifiers(
    rows: Rows, chosen: np.ndarray
) -> tuple[dict[str, np.ndarray], dict[str, tuple[str, str]]]:
    """Return the columns of --interaction as numbers. Each label but the first gets 0 and 1."""
    modifiers, side_names = {}, {}
    for name, column in rows.modifiers.items():
        values = column[chosen]
        codes = np.unique(values[~np.isnan(values)]) if name in rows.levels else ()
        if len(codes) < 2 or name in rows.marks:
            modifiers[name] = values
            continue
        if len(codes) > MOST_MODIFIER_LABELS:
            raise InputError(
                f"--interaction {name} has {len(codes):,} labels, and each is a test of its own. "
                f"Group them into {MOST_MODIFIER_LABELS} or fewer."
            )
        first, *labels = (rows.levels[name][int(code)] for code in codes)
        for code, label in zip(codes[1:], labels, strict=True):
            term, other = (name, first) if len(labels) == 1 else (name + label, "another")
            modifiers[term] = np.where(np.isnan(values), np.nan, values == code)
            side_names[term] = f"{name} = {other}", f"{name} = {label}"
    return modifiers, side_names


def _refuse_ids(name: str, codes: np.ndarray, n_people: int) -> None:
    """Such a covariate would absorb every gene, and its terms would spell out people's IDs."""
    n_labels = np.count_nonzero(np.bincount(codes.astype(np.int64)))
    if n_people >= 10 and n_labels > 0.9 * n_people:
        raise InputError(
            f"The covariate {name!r} has {n_labels:,} labels for {n_people:,} people, as an ID "
            "would. Leave it out, by naming the other covariates with --covar."
        )


def _refuse_ids_in_formula(formula: str, rows: Rows) -> None:
    """A formula is recorded as it was typed."""
    labels = as_strings([label for _, label in re.findall(r"([\"'])(.*?)\1", formula)])
    people = rows.people
    families = people.families if "fid" in map(folded, rows.plan.covariates) else None
    for ids in (people.individuals, *([] if families is None else [families])):
        if (positions_in(labels.filter(~are_ordinary_numbers(labels)), ids) >= 0).any():
            raise InputError(
                "--formula spells out a person's or family's ID, which the output would record. "
                "Mark those people in a column of yes and no, and use that."
            )


def _warn_of_suspects(
    name: str, values: np.ndarray, rows: Rows, visits: ChosenVisits, account: Account
) -> None:
    for message in suspicions(name, values, lambda i: rows.table.where(visits.rows[i])):
        account.warn(message)


def _check(cohort: Cohort) -> None:
    if cohort.y.min() == cohort.y.max():
        raise InputError(
            f"{cohort.trait!r} has one value at all {cohort.n_obs:,} visits that are left, so "
            "there is nothing to explain. Leave it out of --trait."
        )
    if cohort.n_obs <= len(cohort.terms):
        raise InputError(
            f"{cohort.trait!r} has {cohort.n_obs:,} visits left for {len(cohort.terms):,} terms. "
            "Use fewer covariates."
        )


def _record(cohort: Cohort, design: DesignMatrix, account: Account) -> None:
    section = f"trait {cohort.trait}"
    account.count(section, "people analysed", cohort.n_people)
    account.count(section, "visits analysed", Count.visits(cohort.n_obs))
    account.count(section, "people with one visit", np.count_nonzero(cohort.visits == 1))
    account.note(section, "The mean model is {terms}.", terms=Terms(design.terms, " + "))
    for name, level in design.baselines.items():
        account.note(
            section, "The baseline of {name} is {level}.", name=name, level=Private(str(level))
        )
    for term, reason in design.dropped.items():
        account.note(
            section, "The term {term} is dropped: {reason}.", term=Private(term), reason=reason
        )
