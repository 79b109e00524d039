"""Write a scan's ``summary.zarr``, or join those of several scans."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from dlong.api.job import Job
from dlong.association.draws import Atoms
from dlong.association.row_evidence import COUNTS, ESTIMATES, NOTE, row_evidence
from dlong.association.trait import TraitScores
from dlong.core.digests import checksum
from dlong.core.kinds import Kind
from dlong.core.null_model import TRAIT
from dlong.files.storage import Location
from dlong.options.output import ReportOptions
from dlong.options.sets import SetOptions
from dlong.outputs.results import INCOMPLETE
from dlong.outputs.run_record import RunRecord
from dlong.outputs.summary_store import (
    SUMMARY,
    About,
    KindSummary,
    PartWriter,
    copy_summaries,
    finish_summary,
    read_summary,
)
from dlong.report.small_cells import rounded
from dlong.scanner.driver import Scan
from dlong.scanner.summary_pieces import separable, unpacked

# A variance is about a count of carriers, so it is rounded to a power of 2 ** (1 / this).
STEPS_AN_OCTAVE = 4
# And an effect to between this share of its standard error, and twice that.
EFFECT_STEP = 1 / 32
# A listed set starts and ends at a variant, so its span is widened to whole steps of these bases.
SPAN_STEP = 10_000


def write_summary(job: Job, scan: Scan, staging: Path) -> None:
    """Call it once the scan has its verdict."""
    if (plan := scan.context.summary) is None:
        return
    sets, store = scan.sets, staging / SUMMARY
    writers = [PartWriter(store, place) for place in range(len(scan.models))]
    notes = [[np.empty(0)] for _ in writers]
    start, end, given = sets.start, sets.end, job.settings[SetOptions]
    if not (plan.has_variants or given.window or given.is_given("regions")):
        start = np.where(start > 0, start - (start - 1) % SPAN_STEP, 0)
        end = end + -end % SPAN_STEP
    pairs: dict[str, int] = {}
    for packed in scan.saved_summaries():
        for trait, piece in unpacked(packed).items():
            # A view would keep the whole batch in memory.
            notes[trait].append(np.array(piece.pop("notes", ())))
            if piece:
                writers[trait].append(_with_names(piece, scan.genotypes.variants, pairs))
    parts = []
    for place, writer in enumerate(writers):
        about, own = _about(job, scan, place), np.concatenate(notes[place]).view(NOTE)
        rows = row_evidence(own, scan.rows[place], scan.context.kinds)
        if about.family != "binomial":
            rows["case_carriers"][...] = np.nan
        if plan.min_cell:
            rows = coarsened(rows, about)
        is_lost = np.isin(scan.rows[place]["status"].astype(str), list(INCOMPLETE)).any(axis=(1, 2))
        names = {name: getattr(sets, name).astype(object) for name in ("gene", "gene_id", "chrom")}
        writer.append(names | {"start": start, "end": end, "is_lost": is_lost})
        writer.append({"rows": rows.ravel().view(float)})
        if plan.has_variants:
            writer.append({"allele_pairs": np.array(list(pairs), object), "set": np.empty(0)})
        parts.append(writer.close(about))
    finish_summary(store, parts)


def join_summaries(job: Job, folders: Sequence[tuple[Location, RunRecord]], staging: Path) -> None:
    """Put the scans' summaries in one store, with the verdict on the whole."""
    present = [folder for folder, record in folders if SUMMARY in record.outputs]
    parts = [part for folder in present for part in read_summary(folder)]
    min_cell = job.settings[ReportOptions].min_cell
    if parts and len(present) < len(folders):
        job.account.warn("There is no summary.zarr, since some of the scans have none.")
    elif any(part.about.min_cell < min_cell and not part.about.has_variants for part in parts):
        job.account.warn(
            "There is no summary.zarr, since the scans' own were made with a smaller --min-cell. "
            "Give merge the same one, or scan again."
        )
    elif parts:
        judged = [replace(p, about=_judged(p.about, job.record)) for p in parts]
        copy_summaries(judged, staging / SUMMARY)


def coarsened(rows: np.ndarray, about: About) -> np.ndarray:
    """Round all but the p-values, so that they tell no more of counts than shareable.tsv does.

    Which rows keep their tests never depends on the outcome: that would bias the meta-analysis.
    """
    rows, min_cell = rows.copy(), about.min_cell
    if not about.n_people or (about.family == "binomial" and not about.n_cases):
        rows[...] = np.nan
    carriers = rows["carriers"]
    for name in ("variance", "n_draws", "kernel_scale"):
        rows[name] = _on_grid(rows[name])
    for beta, se in ESTIMATES:
        rows[se] = np.sqrt(_on_grid(rows[se] ** 2))
        step = EFFECT_STEP * 2 ** np.floor(np.log2(rows[se]))
        rows[beta] = np.round(rows[beta] / step) * step
    if about.family == "binomial":
        cases, others = rows["case_carriers"], carriers - rows["case_carriers"]
        cells = cases, others, about.n_cases - cases, about.n_people - about.n_cases - others
        # The last two are taken from rounded totals, and so get a margin.
        is_small = ~np.all([c > min_cell * (1 + k // 2) for k, c in enumerate(cells)], axis=0)
        for name in ("beta", "se", "case_carriers"):
            rows[name][is_small] = np.nan
    # Dosages can sum to less than their carriers, and only a stand-in may lack this count.
    rows["mac"] = np.maximum(rows["mac"], min_cell + 1)
    for name in COUNTS:
        rows[name] = np.where(rows[name] == 0, 0, rounded(rows[name], min_cell))
    return rows


def _on_grid(values: np.ndarray) -> np.ndarray:
    octaves = np.log2(np.where(values > 0, values, np.nan))
    return 2 ** (np.round(octaves * STEPS_AN_OCTAVE) / STEPS_AN_OCTAVE)


def _with_names(
    piece: dict[str, np.ndarray], variants: pd.DataFrame, pairs: dict[str, int]
) -> dict[str, np.ndarray]:
    """Replace rows of the genotypes by names. `pairs` numbers each REF and ALT as it comes."""
    rows = piece.pop("row")
    own = {name: variants[name].array[rows] for name in ("position", "id", "ref", "alt")}
    (ref, refs), (alt, alts) = (pd.factorize(own[name]) for name in ("ref", "alt"))
    codes, distinct = pd.factorize(ref * len(alts) + alt)
    words = (f"{refs[code // len(alts)]} {alts[code % len(alts)]}" for code in distinct)
    numbers = np.array([pairs.setdefault(pair, len(pairs)) for pair in words])
    starts = np.cumsum(piece["n_variants"]) - piece["n_variants"]
    for name in [name for name in piece if name.endswith("/n_pairs")]:
        piece[f"{name}_of_set"] = np.add.reduceat(piece[name], starts, dtype=np.int64)
    names = {"position": np.asarray(own["position"]), "id": np.asarray(own["id"], object)}
    return piece | names | {"alleles": numbers[codes]}


def _about(job: Job, scan: Scan, place: int) -> About:
    model, trait, sets = scan.models[place], scan.context.traits[place], scan.sets
    cohort, plan, options = model.cohort, scan.context.summary, scan.context.options
    assert plan is not None

    def count(number: int) -> int:
        return int(np.nan_to_num(rounded(number, plan.min_cell)))

    n_cases = 0 if trait.is_case is None else int(trait.is_case.sum())
    n_cases = count(n_cases) if count(model.n_people - n_cases) else 0
    is_shown = bool(n_cases if trait.is_case is not None else count(model.n_people))
    spans = cohort.time[cohort.offsets[1:] - 1] - cohort.time[cohort.offsets[:-1]]
    follow_up = spans[spans > 0].mean() if count(np.count_nonzero(spans)) else 0
    low, high = np.quantile(cohort.y[:: cohort.n_obs // 100_000 + 1], [0.1, 0.9])
    about = About(
        trait=model.trait,
        family=model.family,
        effect_scale=TRAIT if TRAIT in model.level.scales else model.effect_scale,
        unit=cohort.unit,
        spread=_roughly((high - low) * (is_shown and trait.is_case is None)),
        rank_sd=float(np.nan_to_num(model.rank_sd)) if plan.has_variants else 0.0,
        follow_up=_roughly(follow_up),
        n_people=count(model.n_people),
        n_obs=count(model.n_obs) if count(model.n_people) else 0,
        n_cases=n_cases,
        fingerprint=checksum(cohort.y, cohort.offsets)[:16],
        build=scan.genotypes.genome.build or "",
        are_windows=bool(job.settings[SetOptions].window),
        masks=list(sets.masks),
        definitions=list(sets.definitions or [""] * len(sets.masks)),
        controls=list(sets.controls),
        limits=list(options.limits),
        weights=options.weights,
        weight_rule="" if sets.weight is None else sets.weight_rule,
        n_conditioned=len(options.condition),
        min_cell=plan.min_cell,
        has_variants=plan.has_variants,
        rating="",
        inflation={},
        adjusted=model.adjustment.sources,
        kinds=[_of_kind(trait, kind, plan.has_variants, is_shown) for kind in scan.context.kinds],
    )
    return _judged(about, job.record)


def _of_kind(trait: TraitScores, kind: Kind, has_variants: bool, is_shown: bool) -> KindSummary:
    if (people := trait.scores.get(kind)) is None:
        return KindSummary(kind, 0, 0, False)
    has_variants = has_variants and separable(trait, kind)
    found = KindSummary(kind, 0, round(people.level_correlation, 6), has_variants)
    if people.strata is None or not is_shown:
        return found
    x = people.strata.residual[people.a > 0]
    found = replace(found, skewness=_roughly(np.mean((x - x.mean()) ** 3) / x.var() ** 1.5))
    if not has_variants:
        return found
    points, chances = Atoms.of(x)
    return replace(found, points=points.tolist(), chances=chances.tolist())


def _judged(about: About, record: RunRecord) -> About:
    """Take each test's lambda from the first group of rows that has one."""
    assert record.verdicts is not None
    verdict = record.verdicts[about.trait]
    inflation = {check.test: round(check.inflation, 3) for check in verdict.checks[::-1]}
    return replace(about, rating=verdict.rating, inflation=inflation)


def _roughly(value: float) -> float:
    return float(f"{value:.2g}")
