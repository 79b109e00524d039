"""Select genes for one trait, and lay the outcome out as a table."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dlong.core.account import Account, Count, Message, some_names
from dlong.core.cohort import Cohort
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.executor import Executor, Lost
from dlong.execution.progress import stage
from dlong.execution.resources import usable_cores
from dlong.options.selection import SelectionOptions
from dlong.outputs.run_record import FitTest, SelectionSummary
from dlong.selection.covariates import covariate_design
from dlong.selection.estimates import ESTIMATES, RATIOS, estimate_columns, refitted
from dlong.selection.marginal_model import MarginalModel
from dlong.selection.procedure import Subsampling, select_in_subsample
from dlong.selection.qif import QifFit, Working, estimable_terms, fit_qif, goodness_of_fit
from dlong.selection.scad import Path
from dlong.selection.shortlist import MOST_GENES, Shortlist, select_genes
from dlong.selection.stored_genes import StoredGenes

COLUMNS = (
    *("trait", "term", "kind", "selected", *ESTIMATES, *RATIOS, "qif_estimate", "qif_se"),
    *("frequency", "confirmation_chi2", "status", "qif_status", "same_as"),
    *("gene", "gene_id", "mask", "chrom", "start", "end", "n_variants", "n_carriers", "score_sd"),
)


@dataclass(frozen=True, eq=False)
class TraitSelection:
    """One trait's rows of ``selection.tsv``, its entry in ``run.json``, and its SCAD path.

    `path_rows` gives the row of `table` for each column of the path. `smallest_group` gives, for
    each row, the fewest people that a gene's estimate rests on: infinite for any other row.
    """

    trait: str
    table: pd.DataFrame
    summary: SelectionSummary
    path: Path
    path_rows: np.ndarray
    smallest_group: np.ndarray


def select_for_trait(
    cohort: Cohort,
    genes: StoredGenes,
    options: SelectionOptions,
    executor: Executor,
    account: Account,
) -> TraitSelection:
    covariates = covariate_design(cohort, options.family == "binomial", options.ranks)
    if covariates.binomial:
        account.note(
            f"trait {cohort.trait}", "A case has the value {value:g}.", value=cohort.y.max()
        )
    checkpoints = genes.checkpoints.about(covariates)
    # The shortlist is fitted here, whether the tasks run here or on a cluster.
    covariates = replace(covariates, threads=min(executor.slots, usable_cores()) or 1)
    shortlist = select_genes(covariates, genes, options, checkpoints)
    table = _candidates(cohort, genes)
    # The row of the table for each term of the shortlist's design.
    rows = np.concatenate([np.arange(len(cohort.terms)), len(cohort.terms) + shortlist.genes])
    with stage("Fitting without a penalty", quiet=executor.quiet):
        selected = _fill_selected(table, rows, shortlist, cohort.y)
        full = _fill_unpenalized(table, rows, shortlist, cohort.y)
    wanted = options.subsamples_for(cohort.n_obs)
    n_halves = _fill_frequencies(
        table, rows, shortlist, wanted, options.seed, executor, checkpoints
    )
    if n_halves < wanted:
        account.warn(
            "Some half-samples of {trait} kept killing workers, and are left out.",
            trait=cohort.trait,
        )
    summary = _summary(cohort, shortlist, options, selected, full, n_halves)
    _explain(table, shortlist, summary, account)
    penalized = rows[shortlist.procedure.n_free(shortlist.design) :]
    table, smallest = table[list(COLUMNS)], np.full(len(table), np.inf)
    smallest[rows[len(cohort.terms) :]] = _smallest_groups(shortlist.design)
    path = shortlist.selection.path
    return TraitSelection(cohort.trait, table, summary, path, penalized, smallest)


def _smallest_groups(design: MarginalModel) -> np.ndarray:
    """Split the people at each gene's mean score, and by any outcome; count the smallest part.

    Those above the mean of a rare gene are its carriers.
    """
    is_high, outcomes = design.Z > 0, [np.ones(design.n_people, bool)]
    if design.binomial:
        outcomes = [design.person_sums(y) > 0 for y in (design.y, 1 - design.y)]
    highs = [(is_high[people].sum(axis=0), people.sum()) for people in outcomes]
    return np.min([np.minimum(high, total - high) for high, total in highs], axis=0)


def _candidates(cohort: Cohort, genes: StoredGenes) -> pd.DataFrame:
    covariates = pd.DataFrame({"term": cohort.terms, "kind": "covariate", "status": "ok"})
    table = pd.concat([covariates, genes.table().assign(kind="gene")], ignore_index=True)
    texts = dict.fromkeys(("same_as", "gene", "gene_id", "mask", "chrom"), "")
    unknown = dict.fromkeys(
        (*ESTIMATES[1:], *RATIOS, "qif_estimate", "qif_se", "frequency", "confirmation_chi2"),
        np.nan,
    )
    return table.fillna(texts).assign(
        trait=cohort.trait, selected=0, estimate=0.0, qif_status="not_fitted", **unknown
    )


def _summary(
    cohort: Cohort,
    shortlist: Shortlist,
    options: SelectionOptions,
    selected: FitTest,
    full: FitTest | None,
    n_halves: int,
) -> SelectionSummary:
    procedure, selection = shortlist.procedure, shortlist.selection
    return {
        "n_people": cohort.n_people,
        "n_obs": cohort.n_obs,
        "effect_scale": "log_odds" if shortlist.design.binomial else "trait",
        "correlation": procedure.working.correlation,
        "weight": procedure.working.weight,
        "gamma": procedure.gamma,
        "guards": options.guards,
        "n_genes": shortlist.n_genes,
        "n_genes_fitted": len(shortlist.genes),
        "n_genes_selected": len(shortlist.selected_genes),
        "scans": shortlist.scans,
        "rounds": selection.rounds,
        "ending": selection.ending,
        "selected_model": selected,
        "full_model": full,
        "subsamples": n_halves,
    }


def fit_summary(design: MarginalModel, fit: QifFit, working: Working) -> FitTest:
    """Return whether a fit converged, and its test of fit."""
    test = goodness_of_fit(design, fit, working)
    return {"converged": fit.converged, "q": test.q, "df": test.df, "p": test.p}


def _fill_selected(
    table: pd.DataFrame, rows: np.ndarray, shortlist: Shortlist, y: np.ndarray
) -> FitTest:
    selection, chosen = shortlist.selection, rows[shortlist.selection.terms]
    table.loc[(table["status"] == "ok") & ~table.index.isin(rows), "status"] = "screened_out"
    table.loc[rows, "confirmation_chi2"] = selection.confirmation
    table.loc[chosen, "selected"] = 1
    table.loc[table["confirmation_chi2"].notna() & (table["selected"] == 0), "status"] = (
        "unconfirmed"
    )
    table.loc[chosen[selection.fit.separated], "status"] = "separated"
    design = shortlist.design.take_terms(selection.terms)
    columns = estimate_columns(design, selection.fit, shortlist.procedure.working, y)
    table.loc[chosen, list(columns)] = np.column_stack(list(columns.values()))
    return fit_summary(design, selection.fit, shortlist.procedure.working)


def _fill_unpenalized(
    table: pd.DataFrame, rows: np.ndarray, shortlist: Shortlist, y: np.ndarray
) -> FitTest | None:
    """Fit every term at once, unless the genes were screened or outnumber half of the people."""
    if shortlist.is_screened or 2 * shortlist.design.n_terms > shortlist.design.n_people:
        return None
    terms, working = estimable_terms(shortlist.design), shortlist.procedure.working
    design = shortlist.design.take_terms(terms)
    fit = fit_qif(design, working)
    table.loc[rows, "qif_status"] = "collinear"
    table.loc[rows[terms], "qif_status"] = np.where(fit.separated, "separated", "ok")
    shown = fit if design.binomial else refitted(design, working, y)
    table.loc[rows[terms], ["qif_estimate", "qif_se"]] = np.column_stack([shown.beta, shown.se])
    return fit_summary(design, fit, working)


def _fill_frequencies(
    table: pd.DataFrame,
    rows: np.ndarray,
    shortlist: Shortlist,
    wanted: int,
    seed: int,
    executor: Executor,
    checkpoints: Checkpoints,
) -> int:
    """Return the number of half-samples that the frequencies rest on."""
    shared = Subsampling(shortlist.design, shortlist.procedure, shortlist.n_genes, seed)
    saved = checkpoints.about(shortlist.genes, shortlist.procedure, shortlist.n_genes, seed, wanted)
    results = executor.map(
        select_in_subsample, shared, range(wanted), description="Half-samples", checkpoints=saved
    )
    if finished := [terms for terms in results if not isinstance(terms, Lost)]:
        counts = np.bincount(np.concatenate(finished), minlength=len(rows))
        table.loc[rows, "frequency"] = counts / len(finished)
    return len(finished)


def _explain(
    table: pd.DataFrame, shortlist: Shortlist, summary: SelectionSummary, account: Account
) -> None:
    """Count the genes by status, and say which rules came into play."""
    trait, status = table["trait"].iloc[0], table["status"]
    section, selected = f"selection for {trait}", table.loc[table["selected"] == 1, "term"]
    for name, number in status[table["kind"] == "gene"].value_counts().items():
        account.count(section, f"genes with status {name}", Count.things(number))
    warnings = {
        "kept killing workers, and could not be selected. Give the workers more memory.": (
            status == "failed"
        ),
        "would have an infinite estimate (separation), which a weak prior holds back. Trust its "
        "sign, but not its size.": status == "separated",
        "cannot be told apart from a selected gene: the scores are the same (see same_as).": (
            table["same_as"].isin(selected)
        ),
    }
    for message, applies in warnings.items():
        if applies.any():
            account.warn(
                "For {trait}, {genes} {message}",
                trait=trait,
                genes=some_names(table.loc[applies, "term"]),
                message=message,
            )
    for model, fit in ("selected", summary["selected_model"]), ("full", summary["full_model"]):
        if fit and not fit["converged"]:
            account.warn(
                "QIF did not converge for the {model} model of {trait}, whose estimates are those "
                "under independence.",
                model=model,
                trait=trait,
            )
    room = min(len(shortlist.genes), shortlist.selection.criterion.most_terms)
    if len(shortlist.selected_genes) >= room and room < shortlist.n_genes:
        account.warn(
            "The model of {trait} holds as many genes as it can, so others may be missing. Raise "
            "--gamma, or give a --pathway.",
            trait=trait,
        )
    if summary["full_model"] is None:
        account.note(
            section,
            "There is no unpenalized fit: it needs at most {limit} genes, and twice as many "
            "people as terms.",
            limit=Count.things(MOST_GENES),
        )
    if summary["ending"] != "settled":
        account.note(section, "The rounds did not settle on one model, so the best was taken.")
    if not summary["subsamples"]:
        account.note(
            section, Message("There are no selection frequencies. --subsamples 50 gives them.")
        )
