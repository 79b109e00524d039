"""Describe a null model: its parameters, and whether it fits."""

import numpy as np

from dlong.core.cohort import Cohort
from dlong.core.null_model import NullModel
from dlong.report import html
from dlong.report.formats import counted, number_text
from dlong.report.model_plots import model_plot
from dlong.report.small_cells import CountRule

_COMPONENTS = {
    "sigma2_a": "Between people",
    "sigma2_g": "Shared by relatives",
    "sigma2_slope": "Between people's slopes",
    "cov_a_slope": "Covariance of level and slope",
    "sigma2_r": "Serial, within people",
    "phi": "Serial correlation after one unit of time",
    "sigma2_e": "Measurement error",
}
_RANKED = (
    "The covariates are taken out before ranking, so these are only what is left of their "
    "effects. For the effects themselves, fit with --transform none."
)
_CAPTIONS = {
    "gaussian": (
        "Checks of the null model, as means of groups of people. The variogram shows how a "
        "person's visits grow apart with time: "
        "the line should follow the points. Residuals should centre on zero with an even spread. "
        "If they curve, add a spline with --formula; if only the line is off, try "
        "--covariance auto."
    ),
    "binomial": (
        "The proportion of cases in groups of people, with 95% intervals. Risk is predicted from "
        "the covariates alone."
    ),
}
_ALWAYS_SHOWN = {"gaussian": ("sigma2_a", "sigma2_e"), "binomial": ("sigma2_a",)}
_TERMS_IN_VIEW = 6


def model_block(null: NullModel, rule: CountRule) -> html.Html:
    """Show how the trait was fitted, the estimates and the diagnostic plots."""
    estimates = null.estimates
    kind = "A logistic" if null.family == "binomial" else "A linear"
    scale = "the rank-normalised trait" if null.transform == "rank" else "the trait as measured"
    description = html.paragraph(
        f"{kind} mixed model of {scale}, with covariance {estimates.covariance}, "
        f"fitted by {estimates.method.upper()}.",
        None if estimates.converged else html.tag("b", " The fit did not converge."),
    )
    if null.n_people <= rule.min_cell:
        return html.join([description, html.remark("There are too few people to show estimates.")])
    components = [
        (label, name, number_text(value))
        for name, label in _COMPONENTS.items()
        if (value := getattr(estimates, name)) or name in _ALWAYS_SHOWN[null.family]
    ]
    variances = html.table(("Variance component", "In null.json", "Estimate"), components, left=2)
    return html.join(
        [
            description,
            html.bullets(map(rule.message, null.notes)),
            html.side_by_side(
                html.join([variances, _candidates(null)]), _coefficients(null, rule.min_cell)
            ),
            html.figure(model_plot(null, rule.min_cell), _CAPTIONS[null.family]),
        ]
    )


def _candidates(null: NullModel) -> html.Html | None:
    candidates = null.estimates.candidates
    if len(candidates) < 2:
        return None
    criteria = np.array([[row["aic"], row["bic"]] for row in candidates], float)
    rows = [
        (
            f"{row['covariance']}{' (chosen)' * (row['covariance'] == null.estimates.covariance)}",
            *(f"{excess:,.0f}" for excess in above_best),
        )
        for row, above_best in zip(candidates, criteria - np.nanmin(criteria, 0), strict=True)
    ]
    return html.table(("Covariance compared", "AIC above best", "BIC above best"), rows)


def _coefficients(null: NullModel, min_cell: int) -> html.Html:
    beta, se = null.estimates.beta, null.estimates.se
    hidden = terms_of_few_people(null.cohort, min_cell, null.family == "binomial")
    rows = [
        (term, number_text(beta[term]), number_text(se[term]))
        for term in beta
        if term not in hidden
    ]
    header = ("Term of the mean", "Estimate", "SE")
    parts: list[object] = [html.table(header, rows[:_TERMS_IN_VIEW])] if rows else []
    if rest := rows[_TERMS_IN_VIEW:]:
        parts.append(html.folded(counted(len(rest), "more term"), html.table(header, rest)))
    if null.transform == "rank":
        parts.append(html.remark(_RANKED))
    if hidden:
        reason = f"rest on a group of {min_cell} people or fewer. null.json has them."
        parts.append(html.remark(f"Left out: {counted(len(hidden), 'term')} that {reason}"))
    return html.join(parts)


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
    for term, column in zip(cohort.terms[1:], cohort.X.T[1:], strict=True):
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
