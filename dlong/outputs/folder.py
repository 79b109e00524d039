"""The output folder: one writer, and results that appear only when they are complete.

``run.json`` marks a finished run, and lists what dlong has written to the folder. Only those
files are ever replaced or removed, and only while nobody has changed them.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from dlong.core.errors import InputError
from dlong.execution.checkpoints import Checkpoints, remove_checkpoints
from dlong.files.locking import Lock, exclusive
from dlong.files.storage import Location
from dlong.outputs.ownership import UNFINISHED, Ownership
from dlong.outputs.run_record import RUN_RECORD, RunRecord, now

# Files whose checksums are taken at once.
HASHERS = 4
NULL_FILES = ("null.json", "null.zarr", "background")
VARIANTS = "variants"
SCAN_FILES = (
    *("results.tsv", "results.zarr", "genes.tsv", "shareable.tsv", "report.html"),
    *("variants.tsv.gz", "leave_one_out.tsv", VARIANTS, "gwas_catalog", "summary.zarr"),
)
CHECKPOINTS = ".dlong-checkpoints"
STAGING_PREFIX = ".dlong-staging-"


class OutputFolder:
    def __init__(self, location: Location, lock: Lock) -> None:
        self.location = location
        self._lock = lock

    def checkpoints(self, fingerprint: str) -> Checkpoints:
        return Checkpoints(self.location / CHECKPOINTS, fingerprint)

    def require_free(self, names: Iterable[str]) -> Ownership:
        """Refuse to write over a file of the user's, or over the user's changes to one of ours."""
        ours, present = Ownership(self.location), set(self.location.names()).intersection(names)
        if clashes := sorted(present - ours.names):
            raise InputError(
                f"{self.location} holds {', '.join(clashes)}, which dlong did not write and would "
                "have to replace. Move that away, or choose another output folder."
            )
        if changed := [path for name in sorted(present) for path in ours.changed(name)]:
            more = f" (and {len(changed) - 1:,} more)" if len(changed) > 1 else ""
            is_old = ours.record is not None and ours.record.checksums is None
            raise InputError(
                f"{self.location / changed[0]}{more} was {'copied, ' * is_old}changed or added "
                "after dlong wrote the folder, and would be lost. Move or delete it, or choose "
                "another output folder."
            )
        return ours

    def require_apart(self, inputs: Iterable[tuple[str, Location]], names: Iterable[str]) -> None:
        """Refuse to replace what the run itself reads. `inputs` has each one's flag."""
        for flag, given in inputs:
            for name in names:
                if given.is_within(self.location / name):
                    raise InputError(
                        f"{flag} reads {given}, which this command would replace with its own "
                        f"{name}. Choose another output folder, or give a copy of that input."
                    )

    @contextmanager
    def publish(
        self, record: RunRecord, replaces: Iterable[str] = (), keep_checkpoints: bool = False
    ) -> Iterator[Path]:
        """Yield a private local folder, whose content is put in place if the block succeeds.

        Earlier outputs named in `replaces` are removed even if nothing takes their place.
        """
        parent = self.location.url if self.location.is_local else None
        with tempfile.TemporaryDirectory(prefix=STAGING_PREFIX, dir=parent) as scratch:
            staging = Path(scratch, "new")
            staging.mkdir(mode=0o700)
            yield staging
            self._install(staging, record, set(replaces))
        if not keep_checkpoints:
            remove_checkpoints(self.location / CHECKPOINTS)

    def _install(self, staging: Path, record: RunRecord, replaces: set[str]) -> None:
        new, staged = {path.name for path in staging.iterdir()}, Location.of(staging)
        paths = [path for name in new for path in staged.files(name)]
        with ThreadPoolExecutor(HASHERS) as threads:
            found = threads.map(lambda path: (staged / path).checksum(), paths)
            sums = dict(zip(paths, found, strict=True))
        new.add(RUN_RECORD)
        self._lock.verify()
        old = Ownership(self.location).names & (new | replaces)
        ours = self.require_free(new | old)
        for name in ours.names - old:
            sums |= ours.checksums_of(name)
        record.outputs, record.checksums = (
            sorted((ours.names - old) | new),
            dict(sorted(sums.items())),
        )
        record.finished = now()
        (staging / RUN_RECORD).write_bytes(record.to_bytes())
        leaving = sorted(old, key=lambda name: (name != RUN_RECORD, name))
        arriving = sorted(new, key=lambda name: (name == RUN_RECORD, name))
        either = [*sums.items(), *(e for name in old for e in ours.checksums_of(name).items())]
        journal = json.dumps({"checksums": either}).encode()
        if self.location.is_local:
            _swap(staging, Path(self.location.url), leaving, arriving, journal)
        else:
            (self.location / UNFINISHED).write_bytes(journal)
            _upload(staging, self.location, leaving, arriving)
        (self.location / UNFINISHED).remove()


@contextmanager
def open_output(location: Location) -> Iterator[OutputFolder]:
    """Hold an output folder, and clear what a killed run left half written."""
    with exclusive(location) as lock:
        for name in location.names():
            if name.startswith(STAGING_PREFIX):
                (location / name).remove()
        yield OutputFolder(location, lock)


def _swap(
    staging: Path, folder: Path, leaving: list[str], arriving: list[str], journal: bytes
) -> None:
    """Exchange old for new by renaming, and put everything back if that is interrupted."""
    retired = staging.with_name("old")
    retired.mkdir()
    (staging / UNFINISHED).write_bytes(journal)
    _flush(staging)
    if (folder / UNFINISHED).exists():
        shutil.copy(folder / UNFINISHED, retired)
    moves = [(staging / UNFINISHED, folder / UNFINISHED)]
    moves += [(folder / name, retired / name) for name in leaving]
    moves += [(staging / name, folder / name) for name in arriving]
    begun = []
    try:
        for source, target in moves:
            begun.append((source, target))
            source.replace(target)
    except BaseException:
        for source, target in reversed(begun):
            if not os.path.lexists(source):
                target.replace(source)
        if (retired / UNFINISHED).exists():
            (retired / UNFINISHED).replace(folder / UNFINISHED)
        raise


def _files(path: Path) -> list[Path]:
    return [found for found in (path, *path.rglob("*")) if found.is_file()]


def _flush(folder: Path) -> None:
    """Make a late "disk full" of a network file system, or a power cut, come before run.json."""
    for path in _files(folder):
        with path.open("rb") as file:
            os.fsync(file.fileno())


def _upload(staging: Path, folder: Location, leaving: list[str], arriving: list[str]) -> None:
    """Replace objects one by one. A Zarr store opens only while its top-level files are there."""
    for name in leaving:
        if name.endswith(".zarr"):
            for top_level in (".zmetadata", ".zgroup"):
                (folder / name / top_level).remove()
        (folder / name).remove()
    fs = folder.fs
    for name in arriving:
        for path in sorted(_files(staging / name), key=lambda path: -len(path.parts)):
            fs.put_file(str(path), (folder / path.relative_to(staging).as_posix()).url)
