"""Whether a run's p-values can be trusted: the one judgement that every output quotes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy  # Loads scipy.special at its first use, which `dlong import` never reaches.

from dlong.association.calibration import FALSE_ALARM, chance_range, genomic_inflation
from dlong.core.adjustment import ANCESTRY, MATRIX, RELATIVES
from dlong.core.kinds import LEVEL, Kind, kinds_in
from dlong.core.null_model import NullModel
from dlong.outputs.results import INCOMPLETE

SOUND, DOUBTFUL, INFLATED = RATINGS = "sound", "doubtful", "inflated"
RARE, COMMON, CONTROL = "rare variants", "sets with common variants", "synonymous variants"
RARE_MAF = 0.01
# Lambda is raised, or inflated, at this many times the most that chance gives.
_RAISED, _INFLATED = 1.05, 1.25
# Real effects may lift it this many times more, where a clean group rules confounding out.
_POLYGENIC = 2.0
# Below these, a statistic takes few values, and its median says nothing of its tail.
_LEAST_CARRIERS, _LEAST_EXPECTED_CASES = 5, 10
_LEAST_GENES, _LEAST_TO_CLEAR = 10, 100
_FEW_CARRIERS, _TAIL, _TAIL_EXCESS = 20, 1e-3, 2
_TESTS = {"lskat": "LSKAT", "lbt": "LBT"}


@dataclass(frozen=True)
class Premises:
    """What a verdict needs beyond the results. It is kept, so that `merge` can judge anew.

    Attributes
    ----------
    sources, unadjusted, caveat
        As in the model's `Adjustment`.
    trusts_normality
        Whether tails are normal theory on the trait as measured, without ranks or saddlepoints.
    chosen_genes
        Whether the user picked the genes, perhaps for their known effects.
    """

    sources: dict[str, str] = field(default_factory=dict)
    unadjusted: dict[str, str] = field(default_factory=dict)
    caveat: str = ""
    converged: bool = True
    trusts_normality: bool = False
    chosen_genes: bool = False

    @classmethod
    def of(cls, model: NullModel, options: Mapping[str, Any]) -> "Premises":
        """Take them from a model, and the options of its scan as ``run.json`` has them."""
        is_binary, adjustment = model.family == "binomial", model.adjustment
        is_robust = options.get("saddlepoint", True) if is_binary else model.transform == "rank"
        return cls(
            adjustment.sources,
            adjustment.unadjusted,
            adjustment.caveat,
            bool(model.estimates.converged),
            trusts_normality=not is_robust,
            chosen_genes=bool(options.get("genes")),
        )

    @property
    def allows_for_structure(self) -> bool:
        return self.sources.get(RELATIVES) == MATRIX or {ANCESTRY, RELATIVES} <= set(self.sources)


@dataclass(frozen=True)
class LambdaCheck:
    """Lambda of one test in one `group` of rows, a row a gene, and its range by chance alone."""

    kind: str
    test: str
    group: str
    n_genes: int
    inflation: float
    least: float
    most: float

    @property
    def excess(self) -> float:
        return self.inflation / self.most

    def __str__(self) -> str:
        return (
            f"λ is {self.inflation:,.2f} for {self.test} on {self.group}, where chance gives up "
            f"to {self.most:.2f} in these {self.n_genes:,} genes"
        )


@dataclass(frozen=True)
class Verdict:
    """One trait's rating, with its reasons, the gravest first. No sentence counts people."""

    rating: str
    reasons: list[str]
    next_step: str
    checks: list[LambdaCheck]
    premises: Premises

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Verdict":
        checks = [LambdaCheck(**check) for check in stored["checks"]]
        premises = Premises(**stored["premises"])
        return cls(stored["rating"], stored["reasons"], stored["next_step"], checks, premises)


class _Finding(NamedTuple):
    rating: str
    reason: str
    next_step: str = ""
    cause: str = ""


def judge(rows: pd.DataFrame, premises: Mapping[str, Premises]) -> dict[str, Verdict]:
    """Judge each trait of a table of results. A trait may lack premises."""
    kinds = [kind for kind in kinds_in(rows) if not kind.is_control]
    return {
        str(trait): _verdict(own, kinds, premises.get(str(trait), Premises()))
        for trait, own in rows.groupby("trait", sort=False)
    }


def worst(verdicts: Iterable[Verdict]) -> str:
    """Return the rating of a whole run."""
    return max((verdict.rating for verdict in verdicts), key=RATINGS.index, default=DOUBTFUL)


def _verdict(rows: pd.DataFrame, kinds: list[Kind], premises: Premises) -> Verdict:
    groups = _groups(rows)
    checks = [check for kind in kinds for check in _checks(groups, kind)]
    findings = [*_faults(rows, premises), *_heavy_tail(rows, premises)]
    if premises.chosen_genes:
        findings.append(_Finding(SOUND, "λ is not judged, since you chose the genes."))
    elif checks:
        findings += _calibration(checks, premises)
    else:
        findings.append(_Finding(SOUND, "Too few genes were tested to check calibration."))
    risks = [step for step in (ANCESTRY, RELATIVES) if step in premises.unadjusted]
    if risks and (premises.chosen_genes or not checks):
        reason = f"Nothing rules out confounding by {' or '.join(risks)}."
        findings.append(_Finding(DOUBTFUL, reason, premises.unadjusted[risks[0]]))
    findings.sort(key=lambda finding: -RATINGS.index(finding.rating))
    reasons: list[str] = []
    for finding in findings:
        is_told = any(finding.cause in reason for reason in reasons)
        reasons.append(finding.reason if is_told else f"{finding.reason} {finding.cause}".strip())
    next_step = findings[0].next_step or (
        "Check that no single person or variant drives a hit, and seek it in another cohort."
    )
    return Verdict(findings[0].rating, reasons, next_step, checks, premises)


def _groups(rows: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Take each gene's row with most carriers in each group, in the order of the genome."""
    is_usable = rows["n_carriers"] >= _LEAST_CARRIERS
    if "n_cases" in rows:
        expected = rows["n_carriers"] * rows["n_cases"] / rows["n_people"]
        is_usable &= ~(expected < _LEAST_EXPECTED_CASES)
    is_rare = rows["max_maf"] <= RARE_MAF
    is_control = pd.Series(rows.get("control", 0), rows.index) == 1
    # Common synonymous variants are linked to real ones, so they are no control.
    members = {
        RARE: is_rare & ~is_control,
        COMMON: ~is_rare & ~is_control,
        CONTROL: is_rare & is_control,
    }
    groups = {}
    for name, is_member in members.items():
        own = rows[is_usable & is_member].sort_values("n_carriers", kind="stable")
        groups[name] = own.drop_duplicates("gene_id", keep="last").sort_values(["chrom", "start"])
    return groups


def _checks(groups: dict[str, pd.DataFrame], kind: Kind) -> Iterator[LambdaCheck]:
    for group, rows in groups.items():
        for test, title in _TESTS.items():
            if len(mlog10p := _tested(rows, kind.column(f"mlog10p_{test}"))) >= _LEAST_GENES:
                name = title if kind == LEVEL else f"{title} {kind.label}"
                values = genomic_inflation(mlog10p), *chance_range(mlog10p)
                yield LambdaCheck(kind.name, name, group, len(mlog10p), *values)


def _tested(rows: pd.DataFrame, column: str) -> np.ndarray:
    return rows[column].dropna().to_numpy(float) if column in rows else np.empty(0)


def _calibration(checks: list[LambdaCheck], premises: Premises) -> list[_Finding]:
    findings = []
    for kind in dict.fromkeys(check.kind for check in checks):
        own = sorted((check for check in checks if check.kind == kind), key=lambda c: c.excess)
        highest = {check.group: check for check in own}
        raised = [check for check in highest.values() if check.excess > _RAISED]
        if rated := [_explained(check, highest, premises) for check in raised]:
            findings.append(max(rated, key=lambda finding: RATINGS.index(finding.rating)))
    if not findings:
        findings.append(_Finding(SOUND, f"P-values are calibrated: {checks[0]}."))
    low = min(checks, key=lambda check: check.inflation / check.least)
    if low.inflation < low.least / _INFLATED:
        reason = f"{low.test} on {low.group} is conservative (λ is {low.inflation:.2f})"
        findings.append(_Finding(SOUND, f"{reason}, which costs power but makes no false hit."))
    return findings


def _explained(check: LambdaCheck, highest: dict[str, LambdaCheck], premises: Premises) -> _Finding:
    """Rate a raised lambda. Confounding lifts every group; real effects spare some."""
    spared = {COMMON: (RARE, CONTROL), RARE: (CONTROL,), CONTROL: ()}[check.group]
    witnesses = [highest[group] for group in spared if group in highest]
    clean = [w for w in witnesses if w.excess <= _RAISED and w.n_genes >= _LEAST_TO_CLEAR]
    allowance, step = 1.0, _remedy(premises)
    if CONTROL in highest and highest[CONTROL].excess > _RAISED:
        cause = "Synonymous variants, which should do nothing, are raised: that is confounding."
    elif check.group == RARE and clean and check.inflation > clean[0].inflation * clean[0].most:
        cause = f"On synonymous variants it is {clean[0].inflation:.2f}, so many genes truly act."
        allowance, step = _POLYGENIC, "Trust the strongest hits, and seek the rest in other data."
    elif check.group == COMMON and clean and premises.allows_for_structure:
        cause = (
            f"On {clean[0].group} it is {clean[0].inflation:.2f}, and ancestry and relatives are "
            "adjusted for, so this looks like polygenic signal."
        )
        allowance = _POLYGENIC
        step = "A hit on common variants may be a neighbour's: test it again with --condition."
    elif check.group == COMMON and clean:
        cause = (
            f"On {clean[0].group} it is {clean[0].inflation:.2f}, so this is polygenic signal or "
            "ancestry: without adjusting for that, nothing tells which."
        )
    elif RARE in highest and highest[RARE].excess > _RAISED:
        cause = "Rare variants seldom carry so much real signal, so confounding is likely."
    elif premises.sources.get(RELATIVES) == MATRIX:
        cause = (
            "The full relationship matrix is in the model, so the likely cause is long linkage to "
            "many real loci. A small p then marks a stretch of chromosome, not a gene."
        )
        step = "Report each peak as one locus, and look for others with --condition on its best."
    else:
        cause = "That is confounding, or linkage to real loci: nothing here tells which."
    excess = check.excess / allowance
    rating = INFLATED if excess > _INFLATED else DOUBTFUL if excess > _RAISED else SOUND
    return _Finding(rating, f"{check}.", step, cause)


def _remedy(premises: Premises) -> str:
    if risks := [premises.unadjusted[s] for s in (ANCESTRY, RELATIVES) if s in premises.unadjusted]:
        return risks[0]
    if not premises.allows_for_structure:
        return "Adjust for ancestry and relatives (--adjust), and run again."
    return "Put batch, site and platform in --covar, check the calls with dlong qc, and run again."


def _heavy_tail(rows: pd.DataFrame, premises: Premises) -> Iterator[_Finding]:
    """Find the false hits of a skewed trait, which leave the median alone.

    Real effects show most where carriers are many, and these where they are few.
    """
    if not premises.trusts_normality:
        return
    best = np.fmax(*(rows[f"mlog10p_{test}"] for test in _TESTS))
    is_few, counts = rows["n_carriers"] <= _FEW_CARRIERS, []
    for chosen in (is_few, ~is_few):
        by_gene = best[chosen].dropna().groupby(rows["gene_id"])
        # Bonferroni's bound within a gene, whose rows and tests overlap.
        p = 10 ** -by_gene.max() * by_gene.size() * len(_TESTS)
        counts.append((int((p < _TAIL).sum()), max(len(p), 1)))
    (seen, n_few), (others, n_others) = counts
    expected = n_few * max(_TAIL_EXCESS * _TAIL, others / n_others)
    if seen and scipy.special.pdtrc(seen - 1, expected) < FALSE_ALARM:
        yield _Finding(
            INFLATED,
            f"Of {n_few:,} genes with few carriers, {seen:,} have p below {_TAIL}, where "
            f"{n_few * _TAIL:.2g} should. The trait is too far from normal for these tests.",
            "Run again with the default --transform rank or, for a binary trait, --saddlepoint.",
        )


def _faults(rows: pd.DataFrame, premises: Premises) -> Iterator[_Finding]:
    if not any(len(_tested(rows, f"mlog10p_{test}")) for test in _TESTS):
        yield _Finding(DOUBTFUL, "No gene was tested.", "See each row's status in results.tsv.")
    if not premises.converged:
        step = "Simplify the model: fewer covariates, or --covariance intercept."
        yield _Finding(DOUBTFUL, "The null model's fit did not converge.", step)
    if n_lost := rows["gene_id"][rows["status"].isin(INCOMPLETE)].nunique():
        reason = f"Some tests could not be finished (genes: {n_lost:,}), so hits may be missing."
        yield _Finding(DOUBTFUL, reason, "Follow the warnings, and run the same command again.")
