"""Plots of one gene: its carriers' course, and its variants."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dlong.core.gene_detail import GeneDetail
from dlong.core.null_model import NullModel
from dlong.report import figures
from dlong.report.binning import BinnedMeans, binned_means, equal_count_edges
from dlong.report.figures import BLUE, GREY, ORANGE, plain

_MOST_BINS = 8
_VISITS_PER_BIN = 100


def trajectory_plot(null: NullModel, detail: GeneDetail, min_cell: int = 20) -> Figure:
    """Plot the mean trait over time in carriers and in others, with 95% intervals."""
    figure, (axes,) = figures.panels(width=5.2)
    _draw_trajectories(axes, null, detail, min_cell)
    return figure


def variant_plot(null: NullModel, detail: GeneDetail, min_cell: int = 20) -> Figure:
    """Plot each variant's share of the kernel statistic, by position."""
    figure, (axes,) = figures.panels(width=5.2)
    _draw_variants(axes, null, detail, min_cell)
    return figure


def gene_plot(null: NullModel, detail: GeneDetail, min_cell: int = 20) -> Figure:
    """Plot the trajectories and the variants side by side."""
    figure, (left, right) = figures.panels(2, width=5.2)
    _draw_trajectories(left, null, detail, min_cell)
    _draw_variants(right, null, detail, min_cell)
    return figure


def trajectories(
    null: NullModel, carriers: np.ndarray, min_cell: int
) -> tuple[BinnedMeans, BinnedMeans] | None:
    """Return the trait's means in carriers and others, in the finest bins that both can fill.

    Neither is given without the other, which everyone's mean would reveal.
    """
    cohort = null.cohort
    is_carrier = np.zeros(cohort.n_people, bool)
    is_carrier[carriers] = True
    if min(is_carrier.sum(), (~is_carrier).sum()) <= max(min_cell, 1):
        return None
    binary = null.family == "binomial"
    y = null.response if binary else cohort.y
    fewer_carry = 2 * is_carrier.sum() <= cohort.n_people
    groups = []
    for chosen in (is_carrier == fewer_carry, is_carrier != fewer_carry):
        rows = np.repeat(chosen, cohort.visits)
        person = np.repeat(np.arange(chosen.sum()), cohort.visits[chosen])
        groups.append((person, cohort.time[rows], y[rows]))
    times = groups[0][1]
    for bins in range(int(np.clip(len(times) // _VISITS_PER_BIN, 3, _MOST_BINS)), 0, -1):
        edges = equal_count_edges(times, bins)
        smaller = binned_means(*groups[0], edges, min_cell, binary)
        if (
            smaller.complete
            and (larger := binned_means(*groups[1], edges, min_cell, binary)).complete
        ):
            return (smaller, larger) if fewer_carry else (larger, smaller)
    return None


def _draw_trajectories(axes: Axes, null: NullModel, detail: GeneDetail, min_cell: int) -> None:
    binary = null.family == "binomial"
    title = "Proportion of cases" if binary else "Mean trajectory"
    figures.label(axes, title, plain(null.cohort.time_name), plain(null.trait))
    means = trajectories(null, detail.carriers, min_cell)
    if means is None:
        group = "cases or controls among\ncarriers or others" if binary else "carriers or others"
        figures.explain_absence(axes, f"Not shown: {max(min_cell, 1)} or fewer {group}")
        return
    for seen, name, colour in zip(means, ("carriers", "others"), (ORANGE, BLUE), strict=True):
        low, high = seen.y - 1.96 * seen.se, seen.y + 1.96 * seen.se
        if len(seen.x) > 1:
            axes.fill_between(seen.x, low, high, color=colour, alpha=0.18, linewidth=0)
        else:
            axes.vlines(seen.x, low, high, color=colour, linewidth=6, alpha=0.3)
        axes.plot(seen.x, seen.y, "o-", color=colour, ms=3.5, label=name)
    axes.margins(y=0.15)
    figures.legend(axes)


def has_many_carriers(null: NullModel, detail: GeneDetail, min_cell: int) -> np.ndarray:
    """Say for each variant whether its carriers, and the others, are too many to single out."""
    fewer = np.minimum(detail.n_carriers, null.n_people - detail.n_carriers)
    return (fewer > min_cell) | (min_cell == 0)


def _draw_variants(axes: Axes, null: NullModel, detail: GeneDetail, min_cell: int) -> None:
    span = np.ptp(detail.position)
    unit, name = (1e6, "Mb") if span > 1e6 else (1e3, "kb")
    x, share = (detail.position - detail.position.min()) / unit, 100 * np.nan_to_num(detail.share)
    place = f"{name} from position {detail.position.min():,}"
    test, changed = ("LSKAT time", "slope") if detail.is_time else ("LSKAT", "trait")
    figures.label(axes, "Each variant's contribution", place, f"Share of {test} (%)")
    # The direction of a variant with few carriers is a fact about those people.
    many = has_many_carriers(null, detail, min_cell)
    kinds = (
        (~many, GREY, "o", f"≤{min_cell} carriers"),
        (many & (detail.z >= 0), ORANGE, "^", f"raises the {changed}"),
        (many & ~(detail.z >= 0), BLUE, "v", "lowers it"),
    )
    for chosen, colour, marker, text in kinds:
        if chosen.any():
            axes.vlines(x[chosen], 0, share[chosen], color=colour, linewidth=0.8)
            axes.plot(x[chosen], share[chosen], marker, color=colour, ms=4.5, label=text)
    axes.set_ylim(0, 1.25 * share.max() or 1)
    figures.legend(axes, "upper center", columns=3)
