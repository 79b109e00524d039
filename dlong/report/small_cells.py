"""Keep counts of a few people out of a page, and out of reach of subtraction."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from dlong.core.account import Account
from dlong.core.cohort import INTERCEPT

_THINGS = (
    r"(?:variant|gene|set|region|window|domain|mask|chromosome|column|term|trait|file|component"
    r"|categor(?:y|ie)|annotation|covariate|site|rows with statu|rows that repeat a variant)s?\b"
)
_PEOPLE = (
    r"(?:people|families|(?:person|sample|individual|participant|ID|visit|row|value|cell|case"
    r"|measurement|control|carrier|pair|relative|twin|male|female|duplicate|outlier|other|line)s)\b"
)
_WORDS = r"(?:[\w-]+ ){0,3}?"
_NUMBER = r"(?<![\w.,=-])\d+(?:,\d{3})*"
_COUNT_IN_TEXT = re.compile(
    rf"{_NUMBER}(?= (?:of (?:the )?[\d,]+ )?(?:(?:are(?! read as)|have|has|were|lack)\b"
    rf"|(?!{_THINGS})(?:{_WORDS}{_PEOPLE}|(?:person|sample|visit|row|pair|family)\b)))"
    rf"|(?:(?<=relatives: )|(?<=families: )|(?<=people: )){_NUMBER}",
    re.IGNORECASE,
)
# A count in the account is taken to be of people unless its label says otherwise at once.
_LABEL_OF_THINGS = re.compile(rf"(?:(?!{_PEOPLE})[\w-]+ ){{0,2}}?{_THINGS}", re.IGNORECASE)
_PERCENTAGE = re.compile(r"\d+\.\d+(?=%)")
_BASELINE = re.compile(r"(?<=^The baseline of )(.+?) is .*")
_DROPPED_TERM = re.compile(r"^The term .+ is dropped: .*")
_RANGE = re.compile(r"(?<=usual range) of \S+ to [^\s,]+")
_MOST_EXACT_COUNTS = 100
_SMALL_GROUP = "[a small group]"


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


def counts_people(label: str) -> bool:
    """Say whether a label of the account counts people, or their visits."""
    return not _LABEL_OF_THINGS.match(label)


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
        shown = [*counts]
        for section in account.counts.values():
            shown += [number for label, number in section.items() if counts_people(label)]
        for message in chain(notes, account.warnings, *account.notes.values()):
            shown += [int(found.replace(",", "")) for found in _COUNT_IN_TEXT.findall(message)]
        return cls.for_counts(shown, min_cell)

    def count(self, number: int) -> str:
        """Spell a count of people or visits."""
        if self.exact or not number:
            return f"{number:,}"
        if number <= self.min_cell:
            return f"≤{self.min_cell}"
        return f"~{rounded(number, self.min_cell):,.0f}"

    def message(self, text: str) -> str:
        """Apply the rule to the counts in a sentence, such as "3 of 500 people"."""
        if self.small_terms:
            text = self._without_small_terms(text)
        if self.exact:
            return text
        text = _PERCENTAGE.sub(lambda found: _coarse_percentage(float(found[0])), text)
        return _COUNT_IN_TEXT.sub(lambda found: self.count(int(found[0].replace(",", ""))), text)

    def _without_small_terms(self, text: str) -> str:
        # A dropped term has no column by which to tell the size of its group.
        text = _DROPPED_TERM.sub("A term is dropped. run.json says which, and why.", text)
        if INTERCEPT in self.small_terms:
            text = _BASELINE.sub(r"\1 is not shown.", text)
            # The whole cohort may be the small group, and centiles then describe a few people.
            text = _RANGE.sub("", text)
        if not (names := sorted(self.small_terms - {INTERCEPT}, key=len, reverse=True)):
            return text
        term = rf"(?:{'|'.join(map(re.escape, names))})(?![^\s,.:])"
        return re.sub(rf"(?<![^\s:]){term}(?:(?: \+|,) {term})*", _SMALL_GROUP, text)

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


def _coarse_percentage(value: float) -> str:
    return "<1" if value < 1 else f"{value:.0f}"
