"""Fit the linear mixed model, choose among structures, and report on the user's scales."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from dlong.core.account import Message
from dlong.core.null_model import LOG, TRAIT, Estimates
from dlong.null.families import Families
from dlong.null.likelihood import INTERCEPT, OWN_SLOPE, Likelihood, Solution
from dlong.null.mean_model import MeanModel
from dlong.null.newton import Minimum
from dlong.null.optimum import find_optimum, free_coordinates, is_unbounded, lacks_within_variance
from dlong.null.structures import COMPARED, Structure, VisitPattern
from dlong.options.model import ModelOptions


@dataclass(frozen=True, eq=False)
class MixedModel:
    """A structure at the optimum of its likelihood."""

    likelihood: Likelihood
    structure: Structure
    optimum: Minimum
    reductions: tuple[str, ...] = ()
    candidates: tuple[dict[str, str | float], ...] = ()
    fixed_scale: float | None = None

    @property
    def design(self) -> MeanModel:
        return self.likelihood.design

    @cached_property
    def solution(self) -> Solution:
        return self.likelihood.solve(self.optimum.x)

    @property
    def scale(self) -> float:
        """The variance to which the solution is relative, in the trait's units."""
        return self.fixed_scale or self.solution.scale * self.likelihood.y_scale**2

    def refitted(self, design: MeanModel, y: np.ndarray) -> "MixedModel":
        """Fit another mean model or another response, and keep the covariance."""
        old, slope = self.likelihood, self.structure.slope
        likelihood = Likelihood(
            design,
            y,
            slope=slope,
            reml=old.reml,
            families=old.families,
            along=old.along,
            timeline=old.timeline,
        )
        return replace(self, likelihood=likelihood, fixed_scale=self.scale)

    @cached_property
    def scales(self) -> dict[str, "MixedModel"]:
        """The same weights applied to the trait as measured, and to its logarithm if it has one.

        Generalised least squares is unbiased under any weights, so these need no fit of their own.
        """
        y = self.design.cohort.y
        values = {TRAIT: y} | ({LOG: np.log(y)} if y.min() > 0 else {})
        return {name: self.refitted(self.design, each) for name, each in values.items()}

    @property
    def coefficients(self) -> np.ndarray:
        """Those of the design's basis."""
        likelihood = self.likelihood
        return likelihood.least_squares + likelihood.y_scale * self.solution.coefficients

    def residual(self) -> np.ndarray:
        return self.likelihood.y - self.design.times(self.coefficients)

    def products(self, columns: np.ndarray) -> np.ndarray:
        """Return each person's ``V' Sigma^-1 V`` for ``V = [Z, columns]``, without relatives."""
        return self.likelihood.products(self.optimum.x, columns) / self.scale

    @property
    def is_degenerate(self) -> bool:
        """Whether the model fits the changes within people exactly."""
        return is_unbounded(self.likelihood, self.optimum)

    def criteria(self) -> dict[str, float]:
        """Count parameters and observations as nlme does."""
        loglik = self.likelihood.log_likelihood(self.optimum.loss)
        k = self.design.n_terms + len(free_coordinates(self.structure)) + 1
        penalty = float(np.log(self.likelihood.degrees_of_freedom))
        return {"loglik": loglik, "aic": 2 * k - 2 * loglik, "bic": penalty * k - 2 * loglik}

    def variances(self) -> dict[str, float]:
        likelihood = self.likelihood
        parts = likelihood.components(self.optimum.x)
        loadings = np.zeros((2, 2))
        loadings[: likelihood.n_effects, : likelihood.n_effects] = parts.loadings
        loadings[1] /= likelihood.slope_scale
        loadings[0] -= likelihood.slope_centre * loadings[1]
        G = self.scale * loadings @ loadings.T
        within = 0.0 if lacks_within_variance(self.optimum.x) else self.scale
        serial = within * (1 - parts.noise)
        decays = serial > 0 and parts.log_rate < likelihood.log_rates[1]
        values = {
            "sigma2_a": G[0, 0],
            "sigma2_r": serial,
            "sigma2_e": within * parts.noise,
            "phi": np.exp(-np.exp(parts.log_rate)) if decays else 0,
            "sigma2_slope": G[1, 1],
            "cov_a_slope": G[0, 1],
            "sigma2_g": self.scale * parts.genetic,
        }
        return {name: float(value) + 0.0 for name, value in values.items()}

    def estimates(self) -> Estimates:
        design, likelihood = self.design, self.likelihood
        return Estimates(
            covariance=self.structure.name,
            method="reml" if likelihood.reml else "ml",
            beta=design.coefficients(self.coefficients),
            se=design.standard_errors(np.sqrt(self.scale) * self.solution.root_covariance),
            converged=self.optimum.converged,
            candidates=self.candidates,
            **self.criteria(),
            **self.variances(),
        )

    def notes(self) -> list[str]:
        structure, variances, x = self.structure, self.variances(), self.optimum.x
        fitted = {
            "sigma2_a": structure.intercept,
            "sigma2_slope": structure.slope,
            "sigma2_r": structure.serial,
            "sigma2_e": structure.noise,
            "sigma2_g": structure.genetic,
        }
        edges = [f"{name} = 0" for name, free in fitted.items() if free and not variances[name]]
        if (
            variances["sigma2_slope"]
            and structure.own_slope
            and not (x[INTERCEPT] and x[OWN_SLOPE])
        ):
            edges.append("the intercept and the slope are perfectly correlated")
        notes = list(self.reductions)
        if variances["sigma2_r"] and structure.decay:
            slowest, fastest = self.likelihood.log_rates
            log_rate = self.likelihood.components(x).log_rate
            edges += {slowest: ["phi = 1"], fastest: ["phi = 0"]}.get(log_rate, [])
            if log_rate < fastest and not variances["phi"]:
                notes.append(
                    Message(
                        "Serial correlation halves in {half_life:.3g} units of time, so phi for a "
                        "whole unit is too small to print.",
                        half_life=np.log(2) / np.exp(log_rate),
                    )
                )
        if edges:
            notes.append(
                Message(
                    "The optimum is on the boundary: {edges}. This is ordinary, and the tests "
                    "remain valid.",
                    edges=" and ".join(edges),
                )
            )
        if not self.optimum.converged:
            notes.append("The fit did not converge. Try a simpler --covariance.")
        return notes


def fit_mixed_models(
    design: MeanModel,
    y: np.ndarray,
    options: ModelOptions,
    families: Families | None,
    *,
    with_slope: bool = False,
    along: np.ndarray | None = None,
) -> list[MixedModel]:
    """Fit the structures that the options ask for, as far as the visits identify them.

    Return the best one with a random slope and the best without, where there is one, best first.
    """
    pattern = VisitPattern.of(design.cohort)
    names = COMPARED if options.covariance == "auto" else (options.covariance,)
    wanted: dict[Structure, list[str]] = {}
    for name in names:
        asked = Structure.named(name, genetic=families is not None, with_slope=with_slope)
        wanted.setdefault(*pattern.identify(asked))

    best: dict[bool, MixedModel] = {}
    table: list[dict[str, str | float]] = []
    rank, reml = partial(_rank, criterion=options.criterion), options.method == "reml"
    for structure, reductions in wanted.items():
        slope = structure.slope
        likelihood = Likelihood(design, y, slope=slope, reml=reml, families=families, along=along)
        model = MixedModel(
            likelihood, structure, find_optimum(likelihood, structure), (*reductions,)
        )
        table.append({"covariance": structure.name, **model.criteria()})
        best[slope] = min(best.get(slope, model), model, key=rank)
    candidates = tuple(table) if len(names) > 1 else ()
    return [replace(model, candidates=candidates) for model in sorted(best.values(), key=rank)]


def _rank(model: MixedModel, criterion: str) -> tuple[bool, float]:
    # Rounding must not choose between structures that fit alike.
    return model.is_degenerate, round(model.criteria()[criterion], 5)
