"""``run.json``: what a command was given, what it counted, and which files it wrote."""

import json
import platform
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypedDict

from dlong import __version__
from dlong.core.account import Account
from dlong.core.digests import checksum
from dlong.core.errors import InputError
from dlong.core.kinds import Kind
from dlong.files.storage import Location
from dlong.options.commands import Settings
from dlong.outputs.verdict import Verdict

RUN_RECORD, FORMAT_VERSION = "run.json", 2
LIBRARIES = ("numpy", "scipy", "pandas", "numba", "xarray", "zarr", "dask")


@dataclass(frozen=True)
class Fit:
    """The options and account of a fit, and the identity of each trait's model.

    `by_trait` has what ``--study`` gave a trait in place of `options`.
    """

    options: dict[str, Any]
    models: dict[str, str]
    account: Account
    by_trait: dict[str, dict[str, Any]] | None = None


@dataclass(frozen=True)
class Chromosomes:
    """Those that a scan's sets name and its genotypes hold, whatever ``--chrom`` chose."""

    listed: list[str]
    genotyped: list[str]


@dataclass(frozen=True)
class VariantFile:
    """A trait's table of single variants: where it is, what it covers, and its kinds of score."""

    path: str
    chromosomes: list[str]
    kinds: list[Kind]


class FitTest(TypedDict):
    """Whether a QIF fit converged, and its test of fit. Under independence there is no `p`."""

    converged: bool
    q: float
    df: int
    p: float | None


class SelectionSummary(TypedDict):
    """How a trait's genes were selected. Users get it as a plain dictionary, in ``attrs``."""

    n_people: int
    n_obs: int
    effect_scale: str
    correlation: str
    weight: str
    gamma: float
    guards: bool
    n_genes: int
    n_genes_fitted: int
    n_genes_selected: int
    scans: int
    rounds: int
    ending: str
    selected_model: FitTest
    full_model: FitTest | None
    subsamples: int


@dataclass(kw_only=True)
class RunRecord:
    """The entries of ``run.json``, in order. One that is None is left out.

    Attributes
    ----------
    verdict, verdicts
        The worst rating of any trait, and each trait's own with its reasons.
    options
        By name. They differ between commands and releases.
    inputs, genotypes
        The identity of the local input files, and that of the genotypes. An option's second file
        is under ``annotations 2``, and so on.
    complete
        False if any set went untested because it failed or was too large.
    failed_traits
        Why each trait that a study left out could not be analysed.
    null_models
        The identity of the model that each trait was scanned with.
    traits
        The settings and tests of fit of each trait's selection.
    parts
        The records of the folders that were merged.
    cohorts
        The names of a meta-analysis' cohorts, in the order of ``direction``.
    outputs, checksums
        The names that dlong wrote to the folder, and the SHA-256 of each file in or under them.
        Format 1 has no checksums. That of ``run.json`` is of its other entries.
    """

    format_version: int = FORMAT_VERSION
    command: str
    finished: str = ""
    verdict: str | None = None
    verdicts: dict[str, Verdict] | None = None
    versions: dict[str, str] = field(default_factory=lambda: {"dlong": __version__})
    options: dict[str, Any] = field(default_factory=dict)
    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    genotypes: dict[str, Any] | None = None
    chromosomes: Chromosomes | None = None
    fit: Fit | None = None
    complete: bool | None = None
    failed_traits: dict[str, str] | None = None
    null_models: dict[str, str] | None = None
    variants: dict[str, VariantFile] | None = None
    batches: dict[str, int] | None = None
    traits: dict[str, SelectionSummary] | None = None
    parts: dict[str, "RunRecord"] | None = None
    cohorts: list[str] | None = None
    account: Account = field(default_factory=Account)
    outputs: list[str] = field(default_factory=list)
    checksums: dict[str, str] | None = None

    def describe(self, settings: Settings) -> None:
        """Enter the options, the inputs and the software."""
        self.versions |= {"python": platform.python_version()}
        self.versions |= {name: version(name) for name in LIBRARIES}
        self.options = settings.to_json()
        for name, declared in settings.command.options.items():
            # The genotypes have an entry of their own.
            if name == "geno" or not (declared.metadata["metavar"] or "").startswith("FILE"):
                continue
            given = self.options[name]
            files = filter(None, map(_identity, given if isinstance(given, list) else [given]))
            for number, found in enumerate(files, 1):
                self.inputs[name if number == 1 else f"{name} {number}"] = found

    def to_bytes(self) -> bytes:
        entries = json.loads(json.dumps(self, default=_entries))
        entries.setdefault("checksums", {})[RUN_RECORD] = _own_checksum(entries)
        return (json.dumps(entries, indent=2) + "\n").encode()

    @classmethod
    def read(cls, folder: Location) -> "RunRecord | None":
        """Return None if the folder has no ``run.json``, or a damaged one, or another program's."""
        try:
            entries = json.loads((folder / RUN_RECORD).read_bytes() or b"")
            found = entries["format_version"] if "dlong" in entries["versions"] else 0
            if found <= FORMAT_VERSION:
                return _parse(entries) if found else None
        except (
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
            IsADirectoryError,
            NotADirectoryError,
        ):
            return None
        raise InputError(
            f"{folder / RUN_RECORD} has format {found}, from a later dlong. Upgrade dlong."
        )


def scans_in(records: Iterable[RunRecord]) -> Iterator[RunRecord]:
    """Yield the record of each scan, also of those that an earlier merge joined."""
    for record in records:
        yield from scans_in(record.parts.values()) if record.parts else [record]


def is_edited(content: bytes) -> bool:
    """Say whether someone has changed the entries of a record. Format 1 cannot tell."""
    entries = json.loads(content)
    stated = entries.get("checksums", {}).get(RUN_RECORD)
    return stated not in (None, _own_checksum(entries))


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _own_checksum(entries: dict[str, Any]) -> str:
    return checksum(json.dumps(entries | {"checksums": None}, sort_keys=True).encode())


def _entries(value: Any) -> dict[str, Any]:
    if isinstance(value, Account):
        return value.to_json()
    entries = {declared.name: getattr(value, declared.name) for declared in fields(value)}
    return {name: entry for name, entry in entries.items() if entry is not None}


def _parse(entries: dict[str, Any]) -> RunRecord:
    known = {f.name: entries[f.name] for f in fields(RunRecord) if f.name in entries}
    known["account"] = Account.from_json(entries["account"])
    if fit := entries.get("fit"):
        known["fit"] = Fit(**fit | {"account": Account.from_json(fit["account"])})
    if "chromosomes" in entries:
        known["chromosomes"] = Chromosomes(**entries["chromosomes"])
    if "verdicts" in entries:
        known["verdicts"] = {t: Verdict.from_json(v) for t, v in entries["verdicts"].items()}
    if "variants" in entries:
        known["variants"] = {
            trait: VariantFile(**each | {"kinds": [Kind(**kind) for kind in each["kinds"]]})
            for trait, each in entries["variants"].items()
        }
    if "parts" in entries:
        known["parts"] = {name: _parse(part) for name, part in entries["parts"].items()}
    record = RunRecord(**known)
    if record.format_version == 1 and record.fit and _adjusts_for_ids(record.fit.options):
        # Format 1 named a term after each ID in these notes, and later records quote the fit.
        record.fit.account.notes.clear()
        record.account.notes.clear()
    return record


def _adjusts_for_ids(options: dict[str, Any]) -> bool:
    used = re.findall(r"\w+", " ".join([*options["covar"], options["formula"] or ""]).lower())
    return not {"fid", "iid", *map(str.lower, options["id"])}.isdisjoint(used)


def _identity(given: Any) -> dict[str, Any] | None:
    if not isinstance(given, str) or not (path := Path(given).expanduser()).is_file():
        return None
    status = path.stat()
    modified = datetime.fromtimestamp(status.st_mtime, UTC).isoformat(timespec="seconds")
    return {"path": str(path.absolute()), "bytes": status.st_size, "modified": modified}
