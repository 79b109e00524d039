"""A row for each gene: for each kind of score, its p-value, whether it is a hit, and its effect."""

import numpy as np
import pandas as pd

from dlong.association.calibration import bonferroni
from dlong.association.columns import ALLELE_EFFECTS, SIDE_EFFECTS, control_columns
from dlong.association.combinations import cauchy
from dlong.association.tail import LOG_10
from dlong.core.kinds import LEVEL, Kind, controls_in, describe, kinds_in

GENE = ["trait", "gene_id"]
# A gene takes the first of these that any of its rows has, so that gaps are not hidden.
STATUS_ORDER = ("failed", "too_large", "not_computable", "ok", "burden_collinear")
ABOUT_AS_STRONG = 0.9
_NAMES_OF_ROW = ("mask", "max_maf", "singletons")


def gene_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each trait and gene; ``p_gene`` is the Cauchy combination of its rows."""
    kinds, controls = kinds_in(rows), controls_in(rows)
    rows = rows.reset_index(drop=True)
    gene, counts = _gene_numbers(rows), counted(rows)
    first = rows.iloc[np.unique(gene, return_index=True)[1]].reset_index(drop=True)
    table = dict(first[["trait", "gene", "gene_id", "chrom", "start", "end"]])
    table["n_rows"] = np.bincount(gene, counts & ~np.isnan(evidence(rows))).astype(np.int64)
    for kind in kinds:
        found = _of_kind(rows[counts], gene[counts], first["trait"], kind)
        table |= {kind.column(name): values for name, values in found.items()}
        if kind == LEVEL:
            table |= dict(first[rows.columns.intersection(["effect_scale", "unit"])])
    is_hit = np.any([table[kind.column("significant")] for kind in kinds], axis=0)
    for name in (name for kind in controls for name in control_columns(kind).values()):
        table[name] = rows[name].groupby(gene).first().where(is_hit)
    status = rows["status"].mask(_is_control(rows), "no_variants")
    ranks = {status: rank for rank, status in enumerate(STATUS_ORDER)} | {"no_variants": 99}
    worst = status.map(ranks).fillna(len(STATUS_ORDER)).groupby(gene).idxmin()
    genes = pd.DataFrame(table | {"status": status.to_numpy()[worst]})
    genes.attrs = describe([*kinds, *controls])
    return genes


def repeats(rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows that have the same variants as their gene and mask at a lower limit."""
    alike = [*GENE, "mask", "n_variants", "mac", "mlog10p_lskat", "mlog10p_lbt"]
    order = np.argsort(rows["max_maf"].fillna(0).to_numpy(float), kind="stable")
    is_repeat = np.empty(len(rows), bool)
    is_repeat[order] = rows[rows.columns.intersection(alike)].iloc[order].duplicated()
    return is_repeat


def counted(rows: pd.DataFrame) -> np.ndarray:
    """Mark the rows that speak for their gene: all but `repeats`, and control masks."""
    return ~repeats(rows) & ~_is_control(rows)


def evidence(rows: pd.DataFrame, kind: Kind = LEVEL) -> np.ndarray:
    """Return the largest -log10 p that each row has for a kind, NaN if it has none."""
    return np.fmax.reduce(_tests(rows, kind), axis=1)


def leading_rows(rows: pd.DataFrame) -> pd.DataFrame:
    """Return each tested gene's best row, strongest first, under its label in `rows`.

    A new column gives the ``kind`` that it is strongest for. ``may_be_hit`` holds for every hit,
    since no gene's p-value is below that of its best test.
    """
    kinds, rows = kinds_in(rows), rows[counted(rows)]
    gene, by_kind, passes = _gene_numbers(rows), {}, np.zeros(len(rows), bool)
    for kind in kinds:
        by_kind[kind] = strength = evidence(rows, kind)
        tested = rows["gene_id"].where(~np.isnan(strength))
        n_tested = tested.groupby(rows["trait"]).transform("nunique")
        passes |= strength > bonferroni(n_tested.to_numpy())
    strengths = np.nan_to_num(np.column_stack(list(by_kind.values())), nan=-1)
    best = best_places(rows, strengths.max(axis=1))
    best = best[strengths[best].max(axis=1) >= 0]
    # With many kinds, pandas warns of a fragmented table unless it is copied.
    leading = rows.iloc[best].copy()
    return leading.assign(
        kind=[kinds[place] for place in strengths[best].argmax(axis=1)],
        may_be_hit=np.bincount(gene, passes)[gene[best]] > 0,
    )


def keep_controls_of_hits(rows: pd.DataFrame) -> None:
    """Blank the control kinds of genes that were hits only under a part's laxer threshold."""
    if names := [name for kind in controls_in(rows) for name in control_columns(kind).values()]:
        rows.loc[rows.index.difference(leading_rows(rows).query("may_be_hit").index), names] = (
            np.nan
        )


def hits(genes: pd.DataFrame) -> pd.DataFrame:
    """Return the genes that are significant for any kind."""
    return genes[genes[[kind.column("significant") for kind in kinds_in(genes)]].any(axis=1)]


def _of_kind(
    rows: pd.DataFrame, gene: np.ndarray, trait: pd.Series, kind: Kind
) -> dict[str, pd.Series]:
    """Return a kind's columns, without its suffix. `trait` is that of each gene."""
    tests = _tests(rows, kind)
    mlog10p = pd.Series(_combine(tests.ravel(), gene.repeat(tests.shape[1]), len(trait)))
    found = {"p_gene": 10**-mlog10p, "mlog10p_gene": mlog10p}
    found["significant"], found["fdr"] = _allow_for_many(mlog10p, trait)
    if trait.nunique() > 1:
        whole = pd.Series(0, trait.index)
        found["significant_study"], found["fdr_study"] = _allow_for_many(mlog10p, whole)
    best = best_places(rows, strength := evidence(rows, kind))
    best = best[~np.isnan(strength[best])]
    columns = {name: name for name in _NAMES_OF_ROW}
    columns |= {name: kind.column(name) for name in ("n_carriers", *ALLELE_EFFECTS, *SIDE_EFFECTS)}
    columns |= {name: kind.column(name) for name in ("n_cohorts", "p_heterogeneity", "direction")}
    shown = rows.iloc[best].set_axis(gene[best]).reindex(trait.index)
    return found | {name: shown[column] for name, column in columns.items() if column in shown}


def _allow_for_many(mlog10p: pd.Series, family: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return who passes Bonferroni's threshold in their family of tests, and the FDR there."""
    by_family = mlog10p.groupby(family)
    n_tested = by_family.transform("count")
    # Benjamini and Hochberg's: the least of p n / rank, over this gene and the weaker ones.
    adjusted = 10**-mlog10p * n_tested / by_family.rank(method="max", ascending=False)
    fdr = adjusted[mlog10p.sort_values().index].groupby(family).cummin().sort_index()
    return mlog10p > bonferroni(n_tested.to_numpy()), fdr


def _gene_numbers(rows: pd.DataFrame) -> np.ndarray:
    return rows.groupby(GENE, sort=False).ngroup().to_numpy()


def _is_control(rows: pd.DataFrame) -> np.ndarray:
    return (rows["control"] == 1).to_numpy() if "control" in rows else np.zeros(len(rows), bool)


def best_places(rows: pd.DataFrame, strength: np.ndarray) -> np.ndarray:
    """Return the position of each gene's best row, given their -log10 p. Strong genes come first.

    Of the rows that are about as strong as any, that is the one with the lowest frequency limit.
    A wider row often wins by a hair, with an effect that its null common alleles dilute.
    """
    gene, strength = _gene_numbers(rows), np.nan_to_num(strength, nan=-1)
    top = pd.Series(strength).groupby(gene).transform("max").to_numpy()
    limit = rows["max_maf"].fillna(0).to_numpy(float)
    order = np.lexsort((-strength, limit, strength < ABOUT_AS_STRONG * top, -top))
    return order[np.sort(np.unique(gene[order], return_index=True)[1])]


def _tests(rows: pd.DataFrame, kind: Kind) -> np.ndarray:
    """Return the -log10 p that stand for each row, shape (rows, tests).

    The level has its omnibus test or, without one, LSKAT or else LBT. Other kinds have both.
    """
    kernel, burden = (rows[kind.column(name)] for name in ("mlog10p_lskat", "mlog10p_lbt"))
    if kind != LEVEL:
        return np.column_stack([kernel, burden])
    return rows["mlog10p_omnibus"].fillna(kernel).fillna(burden).to_numpy()[:, None]


def _combine(mlog10p: np.ndarray, gene: np.ndarray, n_genes: int) -> np.ndarray:
    combined = np.full(n_genes, np.nan)
    tested = np.flatnonzero(~np.isnan(mlog10p))
    tested = tested[np.argsort(gene[tested], kind="stable")]
    genes, starts = np.unique(gene[tested], return_index=True)
    for each, log_p in zip(genes, np.split(-LOG_10 * mlog10p[tested], starts)[1:], strict=True):
        combined[each] = abs(cauchy(log_p)) / LOG_10
    return combined
