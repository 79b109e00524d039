"""Import genotype files to an indexed store, or index an existing store, as executor tasks."""

import json
import os
import secrets
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from dlong.core.account import Account, Count
from dlong.core.digests import checksum
from dlong.core.errors import InputError
from dlong.execution.executor import Executor, LocalExecutor
from dlong.files.arrays import CHUNK_KEY
from dlong.files.chunks import list_files, write_files
from dlong.files.locking import exclusive
from dlong.files.storage import Location, default_storage_options
from dlong.genotypes import index, layout, store, vcz
from dlong.genotypes.bands import OWNER, Writer
from dlong.genotypes.call_filter import Filtering
from dlong.genotypes.cohort_files import Sources, join
from dlong.genotypes.fileset import SECTION, Alleles, file_identity
from dlong.genotypes.filter_survey import refuse_early, require_filter
from dlong.genotypes.info_fields import keep_info
from dlong.genotypes.readers import CallReader
from dlong.genotypes.sources import STORE, account_for_sources, locate, open_sources
from dlong.options.genotypes import CallFilter, GenotypeFileOptions

# A block is decoded whole, so it holds few variants, and at most so many calls or dosages.
BLOCK_RECORDS, BLOCK_CALLS, BLOCK_DOSAGES = 2000, 1 << 25, 1 << 22
TASK_CALLS = 1 << 30
NEEDS_OUT = "import needs -o STORE, unless it is given one existing store to index."


@dataclass(frozen=True, eq=False)
class ImportPlan:
    """What is left to do. `tasks` are lists of bands, and `tables` and `facts` go in the index."""

    writer: Writer
    tasks: list[list[int]]
    tables: dict[str, np.ndarray]
    facts: dict[str, Any]
    watched: list[Location]
    watched_identity: Any
    filterings: list[Filtering]
    call_filter: str | None


def import_store(
    options: GenotypeFileOptions,
    out: Location,
    executor: Executor,
    account: Account,
    storage_options: tuple[str, ...] = (),
) -> None:
    """Write `options.geno` to `out`. If `out` is the only source, add just the index."""
    # A driver that cannot see the store relies on the later import stopping the earlier one.
    can_lock = isinstance(executor, LocalExecutor) or _is_visible(out)
    with exclusive(out) if can_lock else nullcontext():
        plan, found = executor.call(begin, options, out, storage_options)
        account.update(found)
        if plan is not None:
            executor.map(Writer.write_bands, plan.writer, plan.tasks, description="Importing")
            if filtering := executor.call(complete, plan):
                filtering.account_for(account, SECTION)
                if filtering.removed and any(part.is_pending for part in plan.filterings):
                    account.warn(
                        'FT and --call-filter "{rule}" made {n} calls missing ({n:.1%}). Scans of '
                        "the store count them by cause.",
                        rule=filtering.rule,
                        n=filtering.removed,
                    )


def _is_visible(out: Location) -> bool:
    return not out.is_local or os.access(Path(out.url).parent, os.W_OK)


def begin(
    options: GenotypeFileOptions, out: Location, storage_options: tuple[str, ...]
) -> tuple[ImportPlan | None, Account]:
    """Check the sources and the destination, and plan the work. None: the store is finished."""
    with default_storage_options(storage_options):
        return _begin(options, out)


def require_store(given: Location) -> None:
    """Refuse to index in place what is not a store, such as the prefix of a PLINK fileset."""
    if locate([given]) != [(STORE, given)]:
        raise InputError(NEEDS_OUT)
    if given.fs.isfile(given.url):
        raise InputError(f"{given} is an archive. Unzip it, or import it to a new store with -o.")


def _begin(options: GenotypeFileOptions, out: Location) -> tuple[ImportPlan | None, Account]:
    account, located = Account(), locate(options.geno)
    only_index = len(located) == 1 and located[0][0] == STORE and _is_same(located[0][1], out)
    watched = [source for kind, source in located if kind not in (STORE, "dataset")]
    before = file_identity(*watched)
    if only_index:
        sources = _own_calls(options, out, account)
    else:
        sources = open_sources(options, account)
        account.notes.clear()
    account_for_sources(sources, account)
    if any(sources.n_absent):
        account.warn(
            "The files do not all hold the same people: up to {n} are absent from one, and the "
            "store has missing calls for them there.",
            n=Count.people(max(sources.n_absent)),
        )
    inputs = [index.FORMAT_VERSION, sources.identities, checksum(sources.samples["sex"].to_numpy())]
    fingerprint = checksum(json.dumps(inputs, sort_keys=True).encode())
    if not only_index and _is_finished(out, fingerprint, account):
        return None, account
    refuse_early(sources, options.call_filter is not None)
    job = "index" if only_index else "calls"
    owner = _take_over(out, f"{job} {fingerprint} {layout.REVISION}".encode())
    writer = _writer(out, sources, int(fingerprint[:16], 16), owner, only_index)
    if writer.layout:
        kept = keep_info(out, located, writer.source_starts, int(writer.indexed[0].chunks[0]))
        writer.layout.metadata.update(kept)
    done = writer.receipts()
    if done:
        account.count(SECTION, "bands kept from an interrupted import", Count.things(len(done)))
    block_rows = Alleles.of(sources.variants).first_row(writer.block_starts)
    tables = {"block_rows": block_rows, "x_copies": sources.x_copies}
    tasks = _tasks(writer, sources, set(done))
    filterings = [fileset.filtering for fileset in sources.filesets if fileset.filtering]
    facts = {"inputs": fingerprint}
    return ImportPlan(
        writer, tasks, tables, facts, watched, before, filterings, options.call_filter
    ), account


def complete(plan: ImportPlan) -> Filtering | None:
    writer, out = plan.writer, plan.writer.out
    writer.check_owner()
    if file_identity(*plan.watched) != plan.watched_identity:
        raise InputError("The genotype files changed during the import. Run it again.")
    receipts, n_bands = writer.receipts(), len(writer.band_starts) - 1
    if len(receipts) < n_bands:
        raise InputError(
            f"{n_bands - len(receipts):,} of the {n_bands:,} parts of {out} were not written. "
            "Workers may have run out of memory, or may not share this folder. "
            "Run the same command again to continue."
        )
    filtering = _counted(plan, [receipt["tally"] for receipt in receipts.values()])
    filtered = filtering.to_attributes() if filtering else {}
    if writer.layout:
        layout.write_metadata(out, writer.layout, filtered)
    written = store.read_store(out, False, Account(), rule := CallFilter.parse(plan.call_filter))
    entries = np.concatenate([receipts[band]["entries"] for band in range(n_bands)])
    sizes = (item for receipt in receipts.values() for item in receipt["files"].items())
    facts = plan.facts | {
        "built_from": written.state,
        "block_bytes": sum(size for name, size in sizes if name.startswith(index.GROUP)),
    }
    if writer.layout is None and vcz.quality_array_names(out.names(), rule) is not None:
        facts |= filtered | {"judged_by": written.quality}
    index.write_manifest(out, writer.build, plan.tables | {"entries": entries}, facts)
    # With its plan gone, the store is finished.
    (out / store.IMPORT_FOLDER / store.IMPORT_PLAN).remove()
    (out / store.IMPORT_FOLDER).remove()
    return filtering


def _counted(plan: ImportPlan, tallies: list[list[int]]) -> Filtering | None:
    """Add what the filter removed just now to what it had removed from any source store."""
    parts = plan.filterings
    if pending := next((part for part in parts if part.is_pending), None):
        parts = [
            *parts,
            counted := Filtering(pending.rule, tuple(np.sum(tallies, axis=0).tolist())),
        ]
        counted.require_small_loss(plan.call_filter is not None)
    return Filtering.combined(parts)


def _is_same(source: Location, out: Location) -> bool:
    if source.is_local and out.is_local:
        return Path(source.url).resolve() == Path(out.url).resolve()
    return source.url == out.url


def _own_calls(options: GenotypeFileOptions, out: Location, account: Account) -> Sources:
    """Open a store that is to be indexed in place."""
    if options.sex_file is not None:
        raise InputError(
            "Indexing leaves a store's samples as they are. Give --sex-file to a scan."
        )
    store.require_finished(out)
    fileset = store.read_store(out, False, account, CallFilter.parse(options.call_filter)).fileset
    require_filter([fileset], options.call_filter, account)
    if "zarr.json" in out.names():
        raise InputError(
            f"{out} is in Zarr format 3, and the carrier index is in format 2. "
            "Import it to a new store with -o."
        )
    ours = {".zgroup", ".zattrs", index.BLOCKS, *index.TABLES}
    if not set((out / index.GROUP).names()) <= ours:
        raise InputError(f"{out / index.GROUP} holds files that are not dlong's. Move it away.")
    return join([fileset])


def _is_finished(out: Location, fingerprint: str, account: Account) -> bool:
    """Say whether `out` is this very import's result. Refuse it if it holds anything else."""
    if store.is_unfinished(out) or _is_empty(out):
        return False
    manifest = index.read_manifest(out)
    if manifest is None or manifest["inputs"] != fingerprint:
        raise InputError(
            f"{out} already holds {'a store' if '.zgroup' in out.names() else 'other files'}, "
            "which dlong will not replace. Remove it yourself, or choose another place with -o."
        )
    reader: Any = store.open_store(out, False, account).index
    reader.verify()
    account.note(SECTION, "{out} was already imported from these files, and is unchanged.", out=out)
    return True


def _is_empty(out: Location) -> bool:
    return all(name.startswith(".dlong-") for name in out.names())


def _make_private(folder: Path) -> None:
    """Close the top folder alone, so that one chmod shares the store, and keep its setgid bit."""
    folder.mkdir(parents=True, exist_ok=True)
    with suppress(PermissionError):  # Another's folder stays as its owner set it.
        folder.chmod(folder.stat().st_mode & ~0o077)


def _take_over(out: Location, plan: bytes) -> bytes:
    """Stop any earlier import, and clear its work unless it had the same plan."""
    folder, owner = out / store.IMPORT_FOLDER, secrets.token_hex(16).encode()
    if out.is_local and _is_empty(out):
        _make_private(Path(out.url))
    write_files(folder, {OWNER: owner})
    if (folder / store.IMPORT_PLAN).read_bytes() != plan:
        is_unfinished = store.is_unfinished(out)
        receipts = (f"{store.IMPORT_FOLDER}/{n}" for n in folder.names() if n.isdecimal())
        for name in (f"{index.GROUP}/.zattrs", *receipts, *layout.ROOT_FILES * is_unfinished):
            (out / name).remove()
        for name in layout.ARRAYS * is_unfinished:
            _remove_array(out / name)
        for name in (index.BLOCKS, *index.TABLES):
            _remove_array(out / index.GROUP / name)
        write_files(folder, {store.IMPORT_PLAN: plan})
    return owner


def _remove_array(array: Location) -> None:
    """Remove an array's own files, and leave whatever else somebody put among them."""
    files = list_files(array)
    own = [name for name in files if name in (".zarray", ".zattrs") or CHUNK_KEY.fullmatch(name)]
    for location in [array] if len(own) == len(files) else [array / name for name in own]:
        location.remove()


def _writer(out: Location, sources: Sources, build: int, owner: bytes, only_index: bool) -> Writer:
    pairs = zip(sources.filesets, sources.own_x_copies, strict=True)
    readers = [CallReader.of(fileset, x_copies) for fileset, x_copies in pairs]
    source_starts = np.cumsum([0, *(reader.alleles.n_records for reader in readers)])
    laid_out = None if only_index else layout.lay_out(out, sources)
    if laid_out:
        indexed = [a for name, a in laid_out.calls.items() if name in ("call_genotype", "call_DS")]
    else:
        indexed = readers[0].calls.arrays  # type: ignore[attr-defined]
    bands = np.r_[indexed[0].band_starts, source_starts[-1]]
    has_dosages = any(fileset.has_dosages for fileset in sources.filesets)
    longest = (BLOCK_DOSAGES if has_dosages else BLOCK_CALLS) // len(sources.samples)
    band = indexed[0].chunks[0]
    n_blocks = -(-band // min(max(longest, 1), BLOCK_RECORDS))
    blocks = (bands[:-1, None] + np.arange(n_blocks) * band // n_blocks).ravel()
    blocks = np.r_[blocks[blocks < bands[-1]], bands[-1]]
    return Writer(
        out,
        build,
        owner,
        readers,
        sources.placings,
        source_starts,
        bands,
        blocks,
        laid_out,
        indexed,
    )


def _tasks(writer: Writer, sources: Sources, done: set[int]) -> list[list[int]]:
    """Group the bands that are left. A source that reads only from its start gets one task."""
    starts, band_calls = writer.band_starts[:-1], writer.band_starts[1] * len(sources.samples)
    source = np.searchsorted(writer.source_starts, starts, side="right") - 1
    is_stream = np.array([fileset.is_stream for fileset in sources.filesets])[source]
    per_task = max(1, min(TASK_CALLS // band_calls, len(starts) // 16))
    tasks: dict[tuple[str, int], list[int]] = {}
    for band in sorted(set(range(len(starts))) - done):
        key = ("source", source[band]) if is_stream[band] else ("bands", band // per_task)
        tasks.setdefault(key, []).append(band)
    return list(tasks.values())
