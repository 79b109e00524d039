"""Bases for smooth terms, with the knots and columns that R's `bs`, `ns` and `poly` have."""

from collections.abc import Sequence

import numpy as np

from dlong.core.errors import InputError

MAX_DF = 50
MAX_DEGREE = 10


def _whole(name: str, value: object, low: int, high: int) -> int:
    if not isinstance(value, int | float) or value not in range(low, high + 1):
        raise InputError(f"{name} must be a whole number from {low} to {high}")
    return int(value)


def _knots(x: np.ndarray, n_inner: int, given: Sequence[float] | None, degree: int) -> np.ndarray:
    low, high = x.min(), x.max()
    if given is None:
        inner = np.quantile(x, np.linspace(0, 1, n_inner + 2)[1:-1])
    elif not all(low < knot < high for knot in np.atleast_1d(given)):
        raise InputError(f"the knots must lie between {low:g} and {high:g}")
    else:
        inner = np.atleast_1d(given)
    # Tied values can put quantiles on each other or on an end, where they add nothing.
    inner = np.unique(inner[(inner > low) & (inner < high)])
    _whole("the number of knots", len(inner), 0, MAX_DF)
    return np.concatenate([[low] * (degree + 1), inner, [high] * (degree + 1)])


def _has_no_basis(x: np.ndarray) -> bool:
    """A constant is left to be dropped by name, and a NaN to be refused with its line."""
    return not 0 < np.ptp(x) < np.inf


def bs(
    x: np.ndarray, df: int | None = None, knots: Sequence[float] | None = None, degree: int = 3
) -> np.ndarray:
    """Return B-splines without the first, which the intercept stands for."""
    from scipy.interpolate import BSpline  # slow to import, and a scan needs none

    degree = _whole("degree", degree, 1, MAX_DEGREE)
    df = degree if df is None else _whole("df", df, degree, MAX_DF)
    if _has_no_basis(x):
        return x
    return BSpline.design_matrix(x, _knots(x, df - degree, knots, degree), degree).toarray()[:, 1:]


def ns(x: np.ndarray, df: int = 1, knots: Sequence[float] | None = None) -> np.ndarray:
    """Return cubic splines whose second derivative is zero at both ends."""
    from scipy.interpolate import BSpline

    df = _whole("df", df, 1, MAX_DF)
    if _has_no_basis(x):
        return x
    all_knots = _knots(x, df - 1, knots, 3)
    without_first = np.eye(len(all_knots) - 4)[:, 1:]
    curvature = BSpline(all_knots, without_first, 3)(all_knots[[0, -1]], nu=2)
    straight = np.linalg.qr(curvature.T, mode="complete")[0][:, 2:]
    return BSpline.design_matrix(x, all_knots, 3) @ (without_first @ straight)


def poly(x: np.ndarray, degree: int = 1, raw: bool = False) -> np.ndarray:
    """Return powers of x, made orthonormal unless they are wanted raw."""
    degree = _whole("degree", degree, 1, MAX_DEGREE)
    if raw:
        return np.vander(x, degree + 1, increasing=True)[:, 1:]
    if _has_no_basis(x):
        return x
    if len(np.unique(x)) <= degree:
        raise InputError("the degree must be below the number of distinct values")
    Q, R = np.linalg.qr(np.vander((x - x.mean()) / x.std(), degree + 1, increasing=True))
    return (Q * np.sign(R.diagonal()))[:, 1:]
