"""Import genotype files to an indexed store, or index an existing store, as executor tasks."""

import os
from contextlib import nullcontext
from dataclasses import fields
from pathlib import Path

from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.engine.executor import Executor, LocalExecutor
from dlong.io.genotypes import staging
from dlong.io.genotypes.writing import Writer
from dlong.io.locking import exclusive
from dlong.io.storage import Location
from dlong.options.base import flag
from dlong.options.genotypes import GenotypeFileOptions


def import_store(
    options: GenotypeFileOptions,
    out: Location,
    executor: Executor,
    account: Account,
    storage_options: tuple[str, ...] = (),
) -> None:
    """Write `options.geno` to `out`. If `out` is the only source, add just the index."""
    _refuse_filters(options)
    # A driver that cannot see the store relies on the later import stopping the earlier one.
    can_lock = isinstance(executor, LocalExecutor) or _is_visible(out)
    with exclusive(out) if can_lock else nullcontext():
        plan, found = executor.call(staging.begin, options, out, storage_options)
        _merge(found, account)
        if plan is not None:
            executor.map(Writer.write_bands, plan.writer, plan.tasks, description="Importing")
            executor.call(staging.complete, plan)


def _refuse_filters(options: GenotypeFileOptions) -> None:
    own = {field.name for field in fields(GenotypeFileOptions)}
    for field in fields(options):
        value = getattr(options, field.name)
        is_default = isinstance(value, type(field.default)) and value == field.default
        if field.name not in own and not is_default:
            raise InputError(
                f"An import keeps every sample, variant and dosage. Give {flag(field.name)} to "
                "the scan instead."
            )


def _is_visible(out: Location) -> bool:
    return not out.is_local or os.access(Path(out.url).parent, os.W_OK)


def _merge(found: Account, account: Account) -> None:
    for section, counts in found.counts.items():
        for label, number in counts.items():
            account.count(section, label, number)
    for section, messages in found.notes.items():
        for message in messages:
            account.note(section, message)
    for message in found.warnings:
        account.warn(message)
