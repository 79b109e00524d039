"""``summary.zarr``: what a cohort sends to a meta-analysis (docs/reference/summary.md).

It comes from strangers. So its arrays are plain numbers under one codec that this file names: what
the store says of them is compared with that, and never obeyed. Every file has a checksum.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any, get_args, get_origin

import numcodecs
import numpy as np

from dlong.association.row_evidence import EVIDENCE, FIELDS
from dlong.core.digests import checksum
from dlong.core.errors import InputError
from dlong.core.kinds import LEVEL, Kind
from dlong.files.arrays import BLOSC_HEADER_BYTES, GROUP, OwnArray, blosc
from dlong.files.chunks import Zipped, read_files, write_files, write_json
from dlong.files.storage import Location, keep_private

SUMMARY, FORMAT, FORMAT_VERSION = "summary.zarr", "dlong summary", 1
CHUNK = 2**17
# That of one case among 100 million people.
MOST_SKEWNESS = 1e4
_NAMES = {
    "|u1": "gene gene_id chrom id allele_pairs is_lost minor_is_ref",
    "<i2": "loading",
    "<i4": "set n_variants alleles n_alleles case_carriers carriers n_pairs gap pair rank",
    "<i8": "start end position n_pairs_of_set",
    "<u8": "masks",
    "<f4": "weight score variance score_trait score_log score_change_ranks score_own_slope "
    "score_line score_line_trait",
    "<f8": "rows mac frequency spread_power dispersion_trait dispersion_log "
    "dispersion_change_ranks dispersion_own_slope dispersion_line dispersion_line_trait",
}
TYPES = {name: dtype for dtype, names in _NAMES.items() for name in names.split()}
_CODEC = blosc(level=1, shuffle=1)


@dataclass(frozen=True)
class KindSummary:
    """A kind of score, and what a meta-analysis must know of its distribution.

    `skewness` is 0 unless the tails are saddlepoints. Then `points` and `chances` are its `Atoms`,
    in a summary of variants.
    """

    kind: Kind
    skewness: float
    level_correlation: float
    has_variants: bool
    points: list[float] = field(default_factory=list)
    chances: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class About:
    """One trait in one scan. The manual says what each entry means."""

    trait: str
    family: str
    effect_scale: str
    unit: str
    spread: float
    rank_sd: float
    follow_up: float
    n_people: int
    n_obs: int
    n_cases: int
    fingerprint: str
    build: str
    are_windows: bool
    masks: list[str]
    definitions: list[str]
    controls: list[str]
    limits: list[float]
    weights: str
    weight_rule: str
    n_conditioned: int
    min_cell: int
    has_variants: bool
    rating: str
    inflation: dict[str, float]
    adjusted: dict[str, str]
    kinds: list[KindSummary]


@dataclass(frozen=True, eq=False)
class Part:
    """A group of the store. `arrays` has each one's ``length``, and its chunks' ``sha256``."""

    location: Location
    about: About
    arrays: dict[str, dict[str, Any]]

    def read(self, name: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        if name not in self.arrays:
            raise damaged(self.location / name)
        array = self._array(name)
        length, size = array.shape[0], array.chunks[0]
        if not 0 <= start <= (stop := length if stop is None else stop) <= length:
            raise damaged(array.location)
        first, parts = start // size, [np.empty(0, array.dtype)]
        for content in self._chunks(name, range(first, -(-stop // size))):
            # Blosc trusts the two sizes in its header.
            header = content[:BLOSC_HEADER_BYTES].ljust(BLOSC_HEADER_BYTES)
            sizes = np.frombuffer(header, "<u4")[1::2].tolist()
            try:
                if sizes != [size * array.dtype.itemsize, len(content)]:
                    raise RuntimeError
                parts.append(np.frombuffer(numcodecs.Blosc().decode(content), array.dtype))
            except RuntimeError:
                raise damaged(array.location) from None
        return np.concatenate(parts)[start - first * size : stop - first * size]

    def text(self, name: str) -> np.ndarray:
        text = _printable(self.read(name).tobytes().decode(errors="replace"))
        return np.array(text.split("\0")[:-1], object)

    def rows(self, n_sets: int) -> np.ndarray:
        """Return the evidence, shape (sets, masks, limits, kinds)."""
        about, values = self.about, self.read("rows")
        shape = n_sets, len(about.masks), len(about.limits), len(about.kinds)
        if len(values) != np.prod(shape) * len(FIELDS):
            raise damaged(self.location / "rows")
        return np.where(np.isinf(values), np.nan, values).view(EVIDENCE).reshape(shape)

    def files(self) -> Iterable[tuple[str, bytes]]:
        """Yield the path and content of each array's files, having checked them."""
        for name, entry in self.arrays.items():
            array = self._array(name)
            (content,) = read_files(array.location, [".zarray"])
            if content != _json(array.meta) or len(entry["sha256"]) != array.grid[0]:
                raise damaged(array.location / ".zarray")
            yield f"{name}/.zarray", content
            for number, chunk in enumerate(self._chunks(name, range(array.grid[0]))):
                yield f"{name}/{number}", chunk

    def _array(self, name: str) -> OwnArray:
        return _array(self.location, name, self.arrays[name]["length"])

    def _chunks(self, name: str, numbers: range) -> Iterable[bytes]:
        contents = read_files(self.location / name, [str(number) for number in numbers])
        for number, content in zip(numbers, contents, strict=True):
            if content is None or checksum(content) != self.arrays[name]["sha256"][number]:
                raise damaged(self.location / name / str(number))
            yield content


class PartWriter:
    """Appends to a group's arrays, holding less than a chunk of each."""

    def __init__(self, store: Path, number: int) -> None:
        self.location = Location.of(store / str(number))
        self._arrays: dict[str, dict[str, Any]] = {}
        self._held: dict[str, np.ndarray] = {}

    def append(self, arrays: Mapping[str, np.ndarray]) -> None:
        for name, values in arrays.items():
            if values.dtype.kind == "O":
                if (text := "\0".join([*values, ""])).count("\0") > len(values):
                    text = "".join(word.replace("\0", "?") + "\0" for word in values)
                values = np.frombuffer(text.encode(errors="replace"), np.uint8)
            values = values.astype(TYPES[name.rpartition("/")[2]])
            self._arrays.setdefault(name, {"length": 0, "sha256": []})["length"] += len(values)
            held = np.concatenate([self._held.get(name, values[:0]), values])
            for start in range(0, len(held) - CHUNK + 1, CHUNK):
                self._write(name, held[start : start + CHUNK])
            self._held[name] = held[len(held) - len(held) % CHUNK :].copy()

    def close(self, about: About) -> Part:
        for name, held in self._held.items():
            array = _array(self.location, name, self._arrays[name]["length"])
            if len(held):
                self._write(name, np.pad(held, (0, array.chunks[0] - len(held))))
            write_files(array.location, {".zarray": _json(array.meta)})
        return Part(self.location, about, self._arrays)

    def _write(self, name: str, chunk: np.ndarray) -> None:
        content, sums = (
            _array(self.location, name, CHUNK).encode(chunk),
            self._arrays[name]["sha256"],
        )
        write_files(self.location / name, {str(len(sums)): content})
        sums.append(checksum(content))


def finish_summary(store: Path, parts: list[Part]) -> None:
    """Describe the parts, whose groups are numbered in this order. Variants are personal data."""
    described = [{"about": asdict(part.about), "arrays": part.arrays} for part in parts]
    entries = {"format": FORMAT, "format_version": FORMAT_VERSION, "parts": described}
    groups = {f"{n}/{name}".rpartition("/")[0] for n, p in enumerate(parts) for name in p.arrays}
    files = dict.fromkeys([".zgroup", *(f"{group}/.zgroup" for group in groups)], GROUP)
    write_json(Location.of(store), files | {".zattrs": entries | {"checksum": _sum(entries)}})
    if any(part.about.has_variants for part in parts):
        keep_private(store)


def copy_summaries(parts: list[Part], store: Path) -> None:
    """Write one store that holds these parts of others."""
    copies = [replace(p, location=Location.of(store / str(n))) for n, p in enumerate(parts)]
    for part, copy in zip(parts, copies, strict=True):
        for path, content in part.files():
            write_files(copy.location, {path: content})
    finish_summary(store, copies)


def read_summary(given: Location) -> list[Part]:
    """Open an output folder, its summary, or a zip archive of either, and check every file."""
    if given.url.lower().endswith(".zip") and given.exists():
        given = Zipped.store_in(given)
    is_file = given.is_local and Path(given.url).is_file() and not isinstance(given, Zipped)
    names = [] if is_file else given.names()
    store = given / SUMMARY if SUMMARY in names else given
    if SUMMARY not in names and ".zattrs" not in names:
        if "0" in names:
            raise InputError(
                f"{store} lacks its .zattrs. Copy it again, with the files that start with a dot."
            )
        raise InputError(
            f"{given} is no {SUMMARY}, and holds none. `dlong run` and `dlong scan` write it, "
            "unless they are given --summary none. Results of dlong 0.1.0 need a new scan."
        )
    try:
        entries = json.loads((store / ".zattrs").read_bytes() or b"")
        if entries.get("format") != FORMAT:
            raise InputError(f"{store} is a Zarr store, but not a {SUMMARY} of dlong's.")
        if (version := entries["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{store} has format {version}, from a later dlong. Upgrade dlong.")
        if entries.pop("checksum") != _sum(entries) or not entries["parts"]:
            raise damaged(store / ".zattrs")
        parts = [_part(store / str(n), each) for n, each in enumerate(entries["parts"])]
        for part in parts:
            for _ in part.files():
                pass
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise damaged(store / ".zattrs") from None
    return parts


def damaged(location: Location) -> InputError:
    return InputError(
        f"{location} is missing, damaged or changed, so this summary cannot be used. "
        "Copy it again, or ask its cohort for a new one."
    )


def _part(location: Location, entries: dict[str, Any]) -> Part:
    about = _typed(entries["about"], About)
    for name, entry in entries["arrays"].items():
        group, _, last = name.rpartition("/")
        if last not in TYPES or not (group.isdecimal() or not group) or entry["length"] < 0:
            raise ValueError(name)
    if (
        about.kinds[0].kind != LEVEL
        or len(about.masks) != len(about.definitions)
        or not all(map(_is_sound, about.kinds))
    ):
        raise ValueError(about.trait)
    return Part(location, about, entries["arrays"])


def _is_sound(own: KindSummary) -> bool:
    """A kind's names become arrays' paths in the results, and its atoms go to compiled code."""
    names = own.kind.name, *own.kind.renamed.values()
    if not all(re.fullmatch(r"\w+", name) for name in names) or abs(own.skewness) > MOST_SKEWNESS:
        return False
    if len(own.points) != len(own.chances):
        return False
    return not own.points or (min(own.points) < 0 < max(own.points) and min(own.chances) > 0)


def _typed(value: Any, wanted: Any) -> Any:
    """Build a dataclass from JSON, or raise TypeError. Entries of a later dlong are passed over."""
    origin, inner = get_origin(wanted), get_args(wanted)
    if wanted in (About, KindSummary, Kind):
        given = [each for each in fields(wanted) if each.name in value]
        return wanted(**{each.name: _typed(value[each.name], each.type) for each in given})
    if origin is dict:
        return {_printable(key): _typed(each, inner[1]) for key, each in value.items()}
    if isinstance(value, list) and isinstance(origin, type):
        return [_typed(each, inner[0]) for each in value]
    is_number = wanted is float and isinstance(value, int | float) and np.isfinite(value)
    if is_number or type(value) is wanted or (isinstance(value, str) and value in inner):
        return _printable(value) if isinstance(value, str) else value
    raise TypeError(wanted)


def _printable(text: str) -> str:
    """Names end up in messages, where they must not steer a terminal."""
    return re.sub(r"[\x01-\x1f\x7f-\x9f]", "?", text)


def _array(group: Location, name: str, length: int) -> OwnArray:
    dtype, chunks = TYPES[name.rpartition("/")[2]], (min(max(length, 1), CHUNK),)
    return OwnArray.new(group / name, (length,), chunks, dtype=dtype, compressor=_CODEC)


def _json(entries: Any) -> bytes:
    return json.dumps(entries, sort_keys=True).encode()


def _sum(entries: Any) -> str:
    return checksum(_json(entries))
