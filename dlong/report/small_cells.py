"""Keep counts and means of a few people out of a page, and out of reach of subtraction."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby, islice
from string import Formatter

import numpy as np

from dlong.core.account import Account, Count, Message, Private, Terms, Value
from dlong.core.cohort import INTERCEPT, Cohort

_NUMBER = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*(?:e[+-]?\d+)?")
# The two notes of format 1 that give a group's label without its being a term of the model.
_STORED_LABEL = re.compile(r"^(The baseline of .+? is|The term) .+?(\.$| is dropped:.*)")
_HIDDEN = "[not shown]"
_MOST_EXACT_COUNTS = 100
_SMALL_GROUP = "[a small group]"
_ENOUGH_FOR_EDGES = 50_000


def rounding_step(min_cell: int) -> int:
    """Return a round number above `min_cell`: two of its multiples never differ by a few."""
    return 5 * (min_cell // 5 + 1) if min_cell else 1


def rounded(counts: np.ndarray | float, min_cell: int) -> np.ndarray:
    """Round to the nearest step. Counts of `min_cell` or fewer become NaN."""
    counts = np.asarray(counts, float)
    if not min_cell:
        return counts
    step = rounding_step(min_cell)
    return np.where(counts > min_cell, np.maximum(np.round(counts / step), 1) * step, np.nan)


@dataclass(frozen=True)
class CountRule:
    """How one page shows its totals of people and visits.

    Hiding a small count is not enough, since it is usually the gap between two large ones.
    So totals are `exact` only if no sum or difference of them is small. Otherwise all are rounded.
    `small_terms` are the mean model's terms for small groups, whose labels may be people's IDs.
    """

    min_cell: int
    exact: bool
    small_terms: frozenset[str] = frozenset()

    @classmethod
    def for_counts(cls, counts: Iterable[int], min_cell: int) -> "CountRule":
        """Choose the rule for a page that shows all of these counts."""
        distinct = np.unique([0, *counts])
        if not min_cell or len(distinct) > _MOST_EXACT_COUNTS:
            return cls(min_cell, not min_cell)
        first, second = np.triu_indices(len(distinct), 1)
        gaps = np.abs(distinct[:, None] - np.append(distinct[first] + distinct[second], 0))
        return cls(min_cell, not np.any((gaps > 0) & (gaps <= min_cell)))

    @classmethod
    def for_account(
        cls, account: Account, min_cell: int, counts: Iterable[int] = (), notes: Iterable[str] = ()
    ) -> "CountRule":
        """Choose the rule for a page with this account, and with further counts and notes."""
        typed = [count for section in account.counts.values() for count in section.values()]
        for message in (*notes, *account.messages):
            typed += message.counts() if isinstance(message, Message) else []
        shown = [*counts]
        for count in typed:
            shown += [count, count.of or 0] if count.is_personal else []
        return cls.for_counts(shown, min_cell)

    @property
    def coarse(self) -> "CountRule":
        """The rule for further counts, which may differ by a few from any on the page."""
        return replace(self, exact=not self.min_cell)

    def count(self, number: int) -> str:
        """Spell a count, which is of people or visits unless its type says otherwise."""
        if self.exact or not number or (isinstance(number, Count) and not number.is_personal):
            return f"{number:,}"
        if number <= self.min_cell:
            return f"≤{self.min_cell}"
        return f"~{rounded(number, self.min_cell):,.0f}"

    def message(self, message: str) -> str:
        """Spell a note or a warning for the page."""
        if not self.min_cell:
            return message
        if not isinstance(message, Message):
            return self._plain_text(message)
        spelled = []
        for words, name, spec, _ in Formatter().parse(message.template):
            spelled += [words, self._value(message.values[name], spec or "") if name else ""]
        return "".join(spelled)

    def _value(self, value: Value, spec: str) -> str:
        match value:
            case Message():
                return self.message(value)
            case Count(is_personal=True) if not self.exact:
                return self._share(value) if spec.endswith("%") else self.count(value)
            case Private() if self.small_terms:
                return _HIDDEN
            case Terms(names, separator):
                shown = (_SMALL_GROUP if self._is_small(name) else name for name in names)
                return separator.join(name for name, _ in groupby(shown))
        return format(value, spec)

    def _share(self, count: Count) -> str:
        """Take the share of the rounded counts, so that it tells no more than they do."""
        part, whole = rounded(np.array([count, count.of or 0]), self.min_cell)
        return _HIDDEN if np.isnan(part / whole) else f"~{part / whole:.0%}"

    def _is_small(self, term: str) -> bool:
        return term != INTERCEPT and term in self.small_terms

    def _plain_text(self, text: str) -> str:
        """Hide every number, since nothing tells which of them count people."""
        if self.small_terms:
            text = _STORED_LABEL.sub(rf"\1 {_HIDDEN}\2", text)
        for term in sorted(filter(self._is_small, self.small_terms), key=len, reverse=True):
            text = re.sub(rf"(?<![^\s:]){re.escape(term)}(?![^\s,.:])", _SMALL_GROUP, text)
        return _NUMBER.sub(_HIDDEN, text)

    @property
    def explanation(self) -> str:
        if not self.min_cell:
            return "Every count is exact, however small (--min-cell 0)."
        rule = f"No count or mean of {self.min_cell} people or fewer is shown (--min-cell)."
        if self.exact:
            return rule
        return (
            f"{rule} So that none can be found by subtraction, totals of people and visits are "
            f"rounded to the nearest {rounding_step(self.min_cell)} (~). run.json has them exactly."
        )


def terms_of_few_people(cohort: Cohort, min_cell: int, binary: bool = False) -> set[str]:
    """Name the terms whose coefficient is a mean of `min_cell` people or fewer.

    Those are the small levels of a factor. If its reference level is small, they are all its
    levels and the intercept. A factor shows as adjacent columns that are never set together.
    """
    if not min_cell:
        return set()

    # The log odds of a group tell how many of it have each outcome.
    is_case = cohort.y == cohort.y.max()
    outcomes = (is_case, ~is_case) if binary else (True,)

    def few(visits: np.ndarray) -> bool:
        people = (np.logical_or.reduceat(visits & kind, cohort.offsets[:-1]) for kind in outcomes)
        return min(map(np.count_nonzero, people)) <= min_cell

    hidden = {cohort.terms[0]} if few(np.ones(cohort.n_obs, bool)) else set()
    factor: list[str] = []
    covered = np.zeros(cohort.n_obs, bool)
    columns = islice(cohort.split_design().columns(cohort.visits), 1, None)
    for term, column in zip(cohort.terms[1:], columns, strict=True):
        # Most columns show at a glance that they have no usual value.
        values, counts = np.unique(column[:: max(1, cohort.n_obs // 1000)], return_counts=True)
        if len(values) > 2 and 2 * counts.max() < counts.sum():
            continue
        is_set = column != (0 if 0 in values else values[counts.argmax()])
        if (is_set & covered).any():
            factor, covered = [], np.zeros(cohort.n_obs, bool)
        factor.append(term)
        covered |= is_set
        if few(is_set):
            hidden.add(term)
        if not covered.all() and few(~covered):
            hidden |= {cohort.terms[0], *factor}
    return hidden


@dataclass(frozen=True, eq=False)
class BinnedMeans:
    """For each bin that can be shown: the means of x and y, and y's standard error.

    `complete` says that no bin with people in it was withheld.
    """

    x: np.ndarray
    y: np.ndarray
    se: np.ndarray
    complete: bool


def equal_count_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Return the inner edges of bins with about equal counts. Tied values share a bin."""
    if len(values) > _ENOUGH_FOR_EDGES:
        values = np.random.default_rng(0).choice(values, _ENOUGH_FOR_EDGES)
    return np.unique(np.quantile(values, np.arange(1, bins) / bins, method="lower"))


def binned_means(
    person: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    edges: np.ndarray,
    min_cell: int,
    is_case: np.ndarray | None = None,
) -> BinnedMeans:
    """Average y within bins of x, over people: a person's own values in a bin count once.

    `person` is ascending. A bin needs more than `min_cell` people and, given `is_case`, as many
    with each outcome, because a proportion and its interval give the count away.
    """
    bins = len(edges) + 1
    bin_of = np.zeros(len(x), np.uint8)
    for edge in edges:  # With so few edges, this is several times quicker than a search.
        bin_of += x > edge
    cell, n_cells = bin_of.astype(np.int64) * (person[-1] + 1) + person, bins * (person[-1] + 1)
    # These have a row for each bin and a column for each person, with 0 where there is no value.
    size, sum_x, sum_y = (np.bincount(cell, v, n_cells).reshape(bins, -1) for v in (None, x, y))
    people, share = np.count_nonzero(size, axis=1), 1 / np.maximum(size, 1)
    shown = people > max(min_cell, 1)
    if is_case is not None and min_cell:
        cases = np.bincount(cell, is_case, n_cells).reshape(bins, -1)
        for has_outcome in (cases > 0, cases < size):
            shown &= np.count_nonzero(has_outcome, axis=1) > min_cell
    n = np.maximum(people, 2)
    own_y = sum_y * share
    mean_x, mean_y = np.einsum("bp,bp->b", sum_x, share) / n, own_y.sum(axis=1) / n
    variance = np.maximum(np.einsum("bp,bp->b", own_y, own_y) - n * mean_y**2, 0) / (n - 1)
    complete = bool(np.all(shown | (people == 0)))
    return BinnedMeans(mean_x[shown], mean_y[shown], np.sqrt(variance / n)[shown], complete)
