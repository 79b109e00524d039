"""What every verb needs: an account, an executor, the genotypes and an output folder."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from dlong import __version__
from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.core.variant_sets import VariantSets
from dlong.execution import open_executor
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.executor import Executor
from dlong.execution.progress import stage
from dlong.files.locking import full_disk_explained
from dlong.files.storage import Location, default_storage_options
from dlong.genotypes.catalog import Genotypes
from dlong.genotypes.sources import open_genotypes
from dlong.options.base import flag
from dlong.options.cluster import ClusterOptions
from dlong.options.commands import FIT, MERGE, RUN, SCAN, Settings
from dlong.options.genotypes import GenotypeFileOptions, GenotypeOptions
from dlong.options.output import OutputOptions
from dlong.options.scan import ScanOptions
from dlong.options.sets import SetOptions
from dlong.outputs.folder import CHECKPOINTS, VARIANTS, OutputFolder, open_output
from dlong.outputs.ownership import Ownership
from dlong.outputs.run_record import RUN_RECORD, RunRecord

logger = logging.getLogger("dlong")

# These add to, or replace, each other's output, and check for themselves that it fits together.
SHARE_A_FOLDER = frozenset(command.name for command in (FIT, SCAN, RUN, MERGE))
# Any other command leaves its name among its checkpoints.
OWNER = "owner"


class Job:
    """One call of a verb.

    Attributes
    ----------
    folder
        None if nothing is to be written.
    record
        What will be ``run.json``.
    """

    def __init__(self, settings: Settings, resources: ExitStack) -> None:
        self.settings, self._resources = settings, resources
        self.storage_options = settings[ClusterOptions].storage_options
        self.account = Account()
        self.folder: OutputFolder | None = None
        self.record = RunRecord(command=settings.command.name, account=self.account)

    def locate(self, given: Any) -> Location:
        return Location.of(given, self.storage_options)

    def stage(self, description: str) -> AbstractContextManager[Any]:
        return stage(description, quiet=self.settings[ClusterOptions].quiet)

    @cached_property
    def executor(self) -> Executor:
        return self._resources.enter_context(open_executor(self.settings[ClusterOptions]))

    @cached_property
    def checkpoints(self) -> Checkpoints:
        """Narrow them with `about`. They go when the output is published."""
        if self.folder is None:
            return NOT_KEPT
        if (command := self.settings.command.name) not in SHARE_A_FOLDER:
            self.folder.checkpoints(OWNER).save(OWNER, command)
        return self.folder.checkpoints(__version__)

    @cached_property
    def genotypes(self) -> Genotypes:
        """Opened on a worker: a remote client may not see the files."""
        options = self.settings[GenotypeOptions], self.storage_options
        with self.stage("Opening the genotypes"):
            genotypes, account = self.executor.call(_open, *options)
        self.account.update(account)
        self.record.genotypes = genotypes.identity
        return genotypes

    def read_sets(self) -> VariantSets:
        from dlong.sets.set_sources import read_variant_sets  # Some verbs need none of its readers.

        genotypes, files = self.genotypes, cast(GenotypeFileOptions, self.settings[GenotypeOptions])
        with self.stage("Reading the variant sets"):
            options = self.settings[SetOptions]
            return read_variant_sets(options, genotypes, self.account, files.geno, self.executor)

    def open_array(self, files: tuple[Any, ...]) -> Genotypes:
        """Open --array. Lists of variants are for --geno alone, and so are those of people."""
        given = self.settings[GenotypeOptions]
        options = replace(given, geno=files, extract=None, exclude=None, sex_file=None)
        if given.geno:
            options = replace(options, keep=None, remove=None)
        with self.stage("Opening the array"):
            return self.executor.call(_open, options, self.storage_options)[0]

    @contextmanager
    def publish(self, replaces: Iterable[str], keep_checkpoints: bool = False) -> Iterator[Path]:
        """Yield a folder whose files become the output, with ``run.json``, if all goes well."""
        assert self.folder is not None
        with self.folder.publish(self.record, replaces, keep_checkpoints) as staging:
            yield staging
            self.record.describe(self.settings)


@contextmanager
def open_job(settings: Settings, writes: Iterable[str] = ()) -> Iterator[Job]:
    """Hold the output folder if there is one and the verb `writes`; log warnings at the end."""
    with ExitStack() as resources:
        job = Job(settings, resources)
        resources.enter_context(default_storage_options(job.storage_options))
        given = settings[OutputOptions].out
        out = None if given is None else job.locate(given)
        resources.enter_context(full_disk_explained(out))
        if writes and out is not None:
            job.folder, names = resources.enter_context(open_output(out)), [*writes, RUN_RECORD]
            # Users have folders of this name too. It is in the way only if it is to be written.
            if not settings[ScanOptions].single_variants and VARIANTS not in Ownership(out).names:
                names = [name for name in names if name != VARIANTS]
            job.folder.require_apart(_inputs(job), names)
            earlier = job.folder.require_free(names).record
            _require_own_folder(out, earlier, settings.command.name)
        yield job
    for warning in job.account.warnings:
        logger.warning("%s", warning)


def _inputs(job: Job) -> Iterator[tuple[str, Location]]:
    """Yield each path or URL that the options name, after its flag."""
    for group in job.settings.command.groups:
        for declared in fields(group):
            if (declared.metadata["metavar"] or "").startswith(("FILE", "FOLDER")):
                given = getattr(job.settings[group], declared.name)
                for item in given if isinstance(given, tuple) else [given]:
                    if isinstance(item, str):
                        yield flag(declared.name), job.locate(item)


def _require_own_folder(folder: Location, record: RunRecord | None, command: str) -> None:
    """Refuse to replace the record and report of another analysis, and orphan its tables."""
    if record is not None:
        earlier = record.command
    elif (folder / CHECKPOINTS).exists():
        owners = Checkpoints(folder / CHECKPOINTS, OWNER)
        earlier = owners.load(OWNER) or (command if owners.has(OWNER) else SCAN.name)
    else:
        earlier = command
    if earlier != command and not {earlier, command} <= SHARE_A_FOLDER:
        raise InputError(
            f"{folder} holds the {'' if record else 'unfinished '}output of `dlong {earlier}`, "
            f"part of which `dlong {command}` would replace. Choose another output folder."
        )


def _open(options: GenotypeOptions, storage_options: tuple[str, ...]) -> tuple[Genotypes, Account]:
    account = Account()
    return open_genotypes(options, account, storage_options), account
