"""Fit, save and load null models."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import pandas as pd

from dlong.api.genetic_background import GeneticBackground, given_steps
from dlong.api.job import Job, open_job
from dlong.api.study import Study
from dlong.api.verb import verb
from dlong.background.given_kinship import read_kinship
from dlong.background.given_predictions import read_predictions
from dlong.core.account import Account
from dlong.core.blas import one_blas_thread
from dlong.core.cohort import Cohort
from dlong.core.digests import digest
from dlong.core.errors import InputError
from dlong.core.null_model import NullModel
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.resources import usable_cores, usable_memory
from dlong.files.storage import Location
from dlong.null.models import fit_null
from dlong.null.time_curve import with_time_curve
from dlong.null.variability import NOT_FOR_BINARY, VARIABILITY, refusal_of_binary
from dlong.options.cluster import ClusterOptions
from dlong.options.commands import FIT, Settings
from dlong.options.genotypes import GenotypeOptions
from dlong.options.model import ModelOptions
from dlong.options.phenotypes import PhenotypeOptions
from dlong.options.scan import SavedNullOptions, SuiteOptions
from dlong.outputs.folder import NULL_FILES
from dlong.outputs.null_store import read_null, write_null
from dlong.outputs.run_record import Fit, RunRecord
from dlong.outputs.shelf import Shelf
from dlong.phenotypes.cohorts import read_cohorts

# The most traits that are fitted at once, and a fit's memory in multiples of its design's.
MOST_FITS, DESIGNS_A_FIT = 8, 6


@verb(FIT)
def fit(settings: Settings) -> NullModel | list[NullModel]:
    """Fit the null model to a table of visits. Several traits give a list of models.

    With `geno`, only genotyped people are analysed. With `out`, the models are saved there.
    """
    with open_job(settings, NULL_FILES) as job:
        if job.folder and (job.folder.location / "results.zarr").exists():
            raise InputError(
                f"{job.folder.location} holds results, which would pass for those of the new "
                "model. Fit into another folder, or use `dlong run` to replace both."
            )
        background = background_of(job)
        models = fit_models(job, open_study(job, background), background)
        if job.folder:
            with job.publish(NULL_FILES) as staging:
                write_null(models, staging)
                background.write(staging)
    return models[0] if len(models) == 1 and not job.record.failed_traits else models


def load_null(folder: str | os.PathLike[str], **storage: Any) -> NullModel | list[NullModel]:
    """Load what `fit` or `run` saved. Several traits give a list of models."""
    models = read_null(Location.of(folder, **storage))
    return models[0] if len(models) == 1 else models


def background_of(job: Job) -> GeneticBackground:
    options = job.settings[ModelOptions]
    return GeneticBackground(job, given_steps(options.kinship, options.pred))


def load_cohorts(job: Job, background: GeneticBackground) -> list[Cohort]:
    samples = _samples(job, background)
    with job.stage("Reading the phenotypes"):
        return read_cohorts(job.settings[PhenotypeOptions], samples, job.account)


def open_study(job: Job, background: GeneticBackground) -> Study:
    samples = _samples(job, background)
    with job.stage("Reading the phenotypes"):
        return Study(job, samples)


def _samples(job: Job, background: GeneticBackground) -> pd.DataFrame | None:
    options, samples = job.settings[GenotypeOptions], background.samples
    if samples is None and (options.keep is not None or options.remove is not None):
        raise InputError("--keep and --remove choose among genotyped people, so they need --geno.")
    return samples


def model_inputs(job: Job, cohort: Cohort) -> dict[str, Any]:
    """Read the relatives and polygenic predictions of a cohort's people."""
    options = job.settings[ModelOptions]
    tests = job.settings[SuiteOptions].tests
    inputs: dict[str, Any] = {"with_slope": "time" in tests}
    inputs["with_variability"] = "variability" in tests
    if options.kinship is not None:
        rules: dict[str, Any] = {"scale": options.kinship_scale, "minimum": options.kinship_min}
        inputs["kinship"] = read_kinship(options.kinship, cohort, job.account, **rules)
    if options.pred is not None:
        genotypes = job.genotypes if job.settings[GenotypeOptions].geno else None
        inputs["predictions"] = read_predictions(options.pred, cohort, job.account, genotypes)
    return inputs


def fit_models(job: Job, study: Study, background: GeneticBackground) -> list[NullModel]:
    options, shelf = job.settings[ModelOptions], Shelf(job.folder.location if job.folder else None)
    models = list(map(shelf.keep_model, _fit_each(job, study, background)))
    models.sort(key=lambda model: study.place(model.trait))
    models = list(map(shelf.keep_model, background.with_other_chromosomes(models, study.guard)))
    study.close()
    _note_binary_traits(job, models)
    for model in models:
        for note in model.notes:
            job.account.note(f"trait {model.trait}", note)
        if not model.estimates.converged:
            job.account.warn("The null model of {trait} did not converge.", trait=model.trait)
    job.record.fit = Fit(
        job.settings[PhenotypeOptions].to_json() | options.to_json() | background.options.to_json(),
        {model.trait: model.identity for model in models},
        Account.from_json(job.account.to_json()),
        study.own_options(),
    )
    return models


def _note_binary_traits(job: Job, models: list[NullModel]) -> None:
    """Variability passes over binary traits. To ask it of those alone is a mistake."""
    if VARIABILITY.name not in job.settings[SuiteOptions].tests:
        return
    binary = [model.trait for model in models if model.family == "binomial"]
    if binary and len(binary) == len(models) and not job.record.failed_traits:
        raise refusal_of_binary(binary)
    for trait in binary:
        job.account.note(f"trait {trait}", NOT_FOR_BINARY)


def _fit_each(job: Job, study: Study, background: GeneticBackground) -> Iterator[NullModel]:
    """Fit on this machine's threads, while this one reads the next trait."""
    waiting: deque[tuple[str, Callable[[], NullModel]]] = deque()
    slots = min(job.settings[ClusterOptions].workers or MOST_FITS, usable_cores(), MOST_FITS)

    def finished(n_left: int) -> Iterator[NullModel]:
        while len(waiting) > n_left:
            trait, result = waiting.popleft()
            with study.guard(trait):
                with job.stage(f"Fitting the null model of {trait}"):
                    model = result()
                yield model

    with ThreadPoolExecutor(slots) as threads:
        for cohort in study:
            room = usable_memory() // (2 * DESIGNS_A_FIT * cohort.X.nbytes)
            n_ahead = min(slots, room) - 1 if study.is_many else 0
            with study.guard(cohort.trait):
                fit = _planned_fit(job, study, cohort, background)
                waiting.append((cohort.trait, threads.submit(fit).result if n_ahead > 0 else fit))
            yield from finished(max(n_ahead, 0))
        yield from finished(0)


def _planned_fit(
    job: Job, study: Study, cohort: Cohort, background: GeneticBackground
) -> Callable[[], NullModel]:
    """Gather all that needs the job. What is left may run on any thread."""
    options, inputs = study.model_of(cohort), model_inputs(job, cohort)
    if study.is_many and options.family == "binomial":
        inputs["with_variability"] = False
    # What is worked out is left out, so that runs of single chromosomes can be merged.
    array = background.source.identity if background.source and background.options.array else None
    rules = replace(options, kinship=None, pred=None), background.steps, array
    pairs = kinship = inputs.get("kinship", background.pairs(cohort))
    if (matrix := background.matrix(cohort)) is not None:
        # Other models get the matrix after the fit, with each chromosome left out.
        kinship = matrix.as_kinship() if "predictions" in inputs else None
    adjusted, adjustment = background.with_ancestry(cohort), background.adjustment(cohort, pairs)
    checkpoints = background.checkpoints

    def fit() -> NullModel:
        saved = checkpoints.about(identity := digest(cohort, inputs, *rules))
        model = _kept_fit(adjusted, options, inputs | {"kinship": kinship}, saved)
        return replace(model, identity=identity, adjustment=adjustment)

    return fit


def _kept_fit(
    cohort: Cohort, options: ModelOptions, inputs: dict[str, Any], checkpoints: Checkpoints
) -> NullModel:
    """The cohort is the largest part of a model, and is at hand again, so it is not saved."""
    if saved := checkpoints.load("fit"):
        with one_blas_thread():
            curved = with_time_curve(
                cohort, saved.family == "binomial", options.transform == "rank"
            )[0]
        return replace(saved, cohort=curved, kinship=inputs["kinship"])
    model = fit_null(cohort, options, **inputs)
    checkpoints.save("fit", replace(model, cohort=None, kinship=None))  # type: ignore[arg-type]
    return model


def given_models(job: Job) -> list[NullModel]:
    """Return the models that `null` holds or names, and take over the account of their fit."""
    models = []
    for given in job.settings[SavedNullOptions].null:
        if isinstance(given, NullModel):
            models.append(given)
        elif isinstance(given, str):
            models += read_null(job.locate(given), job.folder.location if job.folder else None)
            if fit := _record_of_fit(job.locate(given)):
                job.record.fit = fit
                job.account.update(fit.account)
        else:
            raise InputError(f"null takes models from `fit` or their folders, not {type(given)}.")
    traits = [model.trait for model in models]
    if repeated := {trait for trait in traits if traits.count(trait) > 1}:
        raise InputError(
            f"Several null models are for {', '.join(sorted(repeated))}. Scan them separately."
        )
    _note_binary_traits(job, models)
    return models


def refuse_other_models(job: Job, identities: dict[str, str]) -> None:
    """Results must not lie beside a saved model that they did not come from."""
    if job.folder is None or not (job.folder.location / "null.json").exists():
        return
    fit = _record_of_fit(job.folder.location)
    if fit is None or not identities.items() <= fit.models.items():
        raise InputError(
            f"{job.folder.location} holds another null model, which would pass for that of these "
            "results. Choose another output folder."
        )
    job.record.fit = fit


def _record_of_fit(folder: Location) -> Fit | None:
    """Return None if the model was copied without its record."""
    record = RunRecord.read(folder)
    return record.fit if record else None
