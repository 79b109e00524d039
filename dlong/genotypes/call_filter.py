"""Calls that fail FT, or a threshold of quality, depth or allele balance, become missing.

The rule is that of gnomAD's high-quality genotypes. A field without a value fails nobody.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dlong.core.account import Account, Count
from dlong.core.errors import InputError
from dlong.core.jit import kernel
from dlong.genotypes.calls import NOT_CALLED, PADDING, Calls
from dlong.options.genotypes import NO_FILTER, CallFilter

# LAD has the depths of REF and of a sample's own ALT alleles, which LAA or Hail's LA lists.
QUALITY_FIELDS = ("FT", "GQ", "DP", "AD", "LAD")
# Each removed call counts under the first test that it fails.
OUTCOMES = {
    "judged": "calls judged by --call-filter",
    "FT": "calls removed for their FT",
    "GQ": "calls removed for low quality (GQ)",
    "DP": "calls removed for low depth (DP)",
    "AB": "calls removed for a low share of ALT reads (AB)",
    "carriers": "removed calls that showed an ALT allele",
}
JUDGED, FT, GQ, DP, AB, CARRIERS = range(len(OUTCOMES))
# Exomes of usual depth lose a few percent. A user who chose the thresholds may go further.
LARGE_SHARE, LARGE_SHARE_IF_CHOSEN = 0.25, 0.5
_NO_VALUES, _NO_MARKS = np.empty((0, 0), np.float32), np.empty(0, bool)
_PASS = np.frombuffer(b"pass", np.uint8)


def can_judge(present: Collection[str]) -> bool:
    return any(field in present for field in QUALITY_FIELDS)


def fields_for(rule: CallFilter, present: Collection[str]) -> list[str]:
    """Choose the fields that the rule needs."""
    depths = ("AD",) if "AD" in present else ("LAD", "LAA" if "LAA" in present else "LA")
    needs = {("FT",): rule.is_on, ("GQ",): rule.quality, ("DP", *depths): rule.depth or rule.share}
    return [f for fields, is_needed in needs.items() if is_needed for f in fields if f in present]


def judge(
    name: str,
    rule: CallFilter,
    record: Mapping[str, np.ndarray],
    n_alts: int,
    genotype: np.ndarray,
    dosage: np.ndarray,
    tally: np.ndarray,
) -> None:
    """Blank one record's failed calls and their dosages, and fill in its `tally` of `OUTCOMES`."""

    def numbers(*fields: str) -> np.ndarray:
        if (field := next((f for f in fields if f in record), None)) is None:
            return _NO_VALUES
        if record[field].dtype.kind not in "fiu":
            raise InputError(
                f"{name} does not declare {field} as a number, so its calls cannot be filtered. "
                f"Correct the Type of {field} in its header, or give --call-filter none."
            )
        return record[field].reshape(len(genotype), -1)

    marked = _fails_ft(record["FT"]) if "FT" in record else _NO_MARKS
    fields = quality, depth, reads, _ = (
        numbers("GQ"),
        numbers("DP"),
        numbers("AD", "LAD"),
        numbers("LAA", "LA"),
    )
    # Most calls are plainly good ones of REF, and only the others are looked at one by one.
    passes = genotype.view(np.int16)[:, 0] == 0
    if len(marked):
        passes &= ~marked
    for values, least in ((quality, rule.quality), (depth if len(depth) else reads, rule.depth)):
        if len(values) and least:
            passes &= values[:, 0] >= math.ceil(least)
    rows = np.flatnonzero(~passes)
    quality, depth, reads, local = (
        values.take(rows, axis=0).astype(np.float32) if len(values) else values for values in fields
    )
    given = rows, marked, quality, depth, reads, local
    _judge(rule.quality, rule.depth, rule.share, n_alts, *given, genotype, dosage, tally)


def _fails_ft(words: np.ndarray) -> np.ndarray:
    if words.dtype.kind not in "SU":
        # Converting objects is slow, and nearly all pass. xarray's NaN is no word.
        words = words.reshape(len(words), -1)[:, 0]
        if (fails := words != "PASS").any():
            others = words[fails]
            fails[np.flatnonzero(fails)] = _fails_ft(
                np.where(others == others, others, "").astype("U5")
            )
        return fails
    letters = np.ascontiguousarray(words).view(np.uint8 if words.dtype.kind == "S" else np.uint32)
    return _is_no_pass(letters.reshape(len(words), -1), _PASS)


@kernel
def _is_no_pass(letters: np.ndarray, passing: np.ndarray) -> np.ndarray:
    fails, width = np.empty(len(letters), np.bool_), letters.shape[1]
    for i in range(len(letters)):
        # Control characters end a word, and stand for a missing one in BCF.
        is_blank = letters[i, 0] < ord(" ") or letters[i, 0] == ord(".")
        passes = width == 4 or (width > 4 and letters[i, 4] < ord(" "))
        for k in range(4 * passes):
            passes &= letters[i, k] | 0x20 == passing[k]
        fails[i] = not (is_blank or passes)
    return fails


@kernel
def _judge(
    least_quality: float,
    least_depth: float,
    least_share: float,
    n_alts: int,
    rows: np.ndarray,
    fails_ft: np.ndarray,
    quality: np.ndarray,
    depths: np.ndarray,
    reads: np.ndarray,
    local: np.ndarray,
    genotype: np.ndarray,
    dosage: np.ndarray,
    tally: np.ndarray,
) -> None:
    """The fields of numbers hold only these `rows`. Every other call passes."""
    n_judged = len(genotype) - len(rows)
    for at, i in enumerate(rows):
        first, second = genotype[i, 0], genotype[i, 1]
        if first < 0 and second < 0 and not (dosage.shape[1] and dosage[i, 0] >= 0):
            continue
        n_judged += 1
        depth = depths[at, 0] if len(depths) else -1.0
        is_het = first != second and second != PADDING
        n_given = total = 0
        if len(reads) and (is_het or not depth >= 0):
            for k in range(reads.shape[1]):
                if reads[at, k] >= 0:
                    n_given, total = n_given + 1, total + int(reads[at, k])
        # A lone AD is VarScan's, which counts ALT reads only.
        if not depth >= 0 and n_given > 1:
            depth = total
        outcome = JUDGED
        if len(fails_ft) and fails_ft[i]:
            outcome = FT
        elif len(quality) and 0 <= quality[at, 0] < least_quality:
            outcome = GQ
        elif 0 <= depth < (least_depth / 2 if second == PADDING else least_depth):
            outcome = DP
        elif is_het and n_given > 1 and depth > 0:
            for allele in (first, second):
                # A site that was split without its AD leaves too many values.
                place = allele if n_given == n_alts + 1 and not len(local) else -1
                for k in range(min(local.shape[1], reads.shape[1])):
                    place = k + (local[at, 0] != 0) if local[at, k] == allele else place
                if allele > 0 and 0 < place < n_given and reads[at, place] / depth < least_share:
                    outcome = AB
        if outcome != JUDGED:
            tally[outcome] += 1
            tally[CARRIERS] += max(first, second) > 0
            genotype[i, 0], genotype[i, 1] = NOT_CALLED, min(second, NOT_CALLED)
            for k in range(dosage.shape[1]):
                dosage[i, k] = np.nan
    tally[JUDGED] = n_judged


def tally_of(piece: object) -> np.ndarray:
    tally = piece.tally if isinstance(piece, Calls) else None
    return np.zeros(len(OUTCOMES), np.int64) if tally is None else tally.sum(axis=0)


@dataclass(frozen=True)
class Filtering:
    """The call filter that a file's calls pass through, and its `tally` of `OUTCOMES`, if known."""

    rule: str
    tally: tuple[int, ...] | None = None
    is_estimate: bool = False

    @property
    def is_pending(self) -> bool:
        return self.tally is None and self.rule != NO_FILTER

    @property
    def removed(self) -> Count:
        tally = self.tally or (0,)
        return Count.visits(sum(tally[FT:CARRIERS]), of=tally[JUDGED])

    @classmethod
    def combined(cls, parts: Sequence["Filtering | None"]) -> "Filtering | None":
        if not (known := [part for part in parts if part]):
            return None
        tallies = [part.tally for part in known if part.tally]
        return cls(
            " or ".join(dict.fromkeys(part.rule for part in known)),
            tuple(map(sum, zip(*tallies, strict=True))) or None,
            any(part.is_estimate for part in known),
        )

    def to_attributes(self) -> dict[str, object]:
        counts = dict(zip(OUTCOMES, self.tally or (), strict=False))
        return {"call_filter": self.rule, "call_filter_counts": counts}

    @classmethod
    def from_attributes(cls, attributes: Mapping) -> "Filtering | None":
        if "call_filter" not in attributes:
            return None
        counts = attributes.get("call_filter_counts")
        return cls(
            attributes["call_filter"], tuple(counts[k] for k in OUTCOMES) if counts else None
        )

    def require_small_loss(self, is_chosen: bool) -> None:
        if self.tally is None:
            return
        judged, removed = self.tally[JUDGED], self.tally[FT:CARRIERS]
        if sum(removed) > judged * (LARGE_SHARE_IF_CHOSEN if is_chosen else LARGE_SHARE):
            causes = zip(list(OUTCOMES)[FT:CARRIERS], removed, strict=True)
            shares = ", ".join(f"{n / judged:.0%} for {cause}" for cause, n in causes if n)
            raise InputError(
                f'--call-filter "{self.rule}" would remove {sum(removed) / judged:.0%} of the '
                f"calls ({shares}), as in data of low coverage. Give thresholds that suit the "
                'data, such as --call-filter "GQ>=10,DP>=4,AB>=0.2", or --call-filter none if '
                "the calls were filtered, refined or imputed already."
            )

    def account_for(self, account: Account, section: str) -> None:
        if self.tally is None:
            account.note(section, "Calls are used whatever their quality: --call-filter none.")
            return
        account.note(
            section, "Calls that fail FT or --call-filter {rule} are missing.", rule=self.rule
        )
        removed = self.removed
        judged, *causes = zip(OUTCOMES.values(), self.tally, strict=True)
        counts = [judged, ("calls removed by --call-filter", removed), *(c for c in causes if c[1])]
        for label, number in counts:
            suffix = ", estimated from a sample of sites" * self.is_estimate
            account.count(section, label + suffix, Count.visits(number))
        if removed > LARGE_SHARE * self.tally[JUDGED]:
            account.warn("--call-filter removes {n:.0%} of the calls.", n=removed)
