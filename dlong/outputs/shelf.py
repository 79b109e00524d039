"""Keep the arrays of many fitted traits in temporary files, and in memory only while in use."""

import mmap
import sys
import tempfile
import threading
import weakref
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from dlong.core.cohort import Cohort, SplitDesign
from dlong.core.null_model import NullModel
from dlong.files.storage import Location

# Up to this much of the traits' visits stays in memory.
HELD_BYTES = 2**29
# Each file takes this much, unless one array needs more. Smaller arrays stay where they are.
FILE_BYTES, LEAST_BYTES = 2**30, 2**16


class Shelf:
    """The files have no name, so only this process can read them. They go with the last model.

    They lie in `out` if that is a local folder, since /tmp is often small, or is itself memory.
    """

    def __init__(self, out: Location | None = None) -> None:
        self._folder = out.url if out is not None and out.is_local else None
        self._held: dict[int, np.ndarray] = {}
        self._maps: list[mmap.mmap] = []
        self._file: Any = None
        self._lock = threading.Lock()
        self._joined: tuple[SplitDesign | None, np.ndarray] = None, np.empty(0)

    def keep_model(self, model: NullModel) -> NullModel:
        if not isinstance(cohort := self.keep(model.cohort), _ShelvedCohort):
            return model
        parts = {name: self._moved(getattr(model, name)) for name in ("response", "scores")}
        return replace(model, cohort=cohort, **parts)

    def keep(self, cohort: Cohort) -> Cohort:
        """Return the cohort, on the shelf if the earlier ones fill the memory."""
        if isinstance(cohort, _ShelvedCohort):
            return cohort
        held = self._held | {id(a): a for a in (cohort.time, cohort.y, cohort.X)}
        if not self._held or len(held) == len(self._held) or _size(held) <= HELD_BYTES:
            self._held = held
            return cohort
        shelved = object.__new__(_ShelvedCohort)
        kept = {name: value for name, value in vars(cohort).items() if name != "X"}
        # Each trait came with its own copy of everybody's ID.
        ids = np.array(list(map(sys.intern, map(str, kept.pop("sample_id").tolist()))), object)
        design = SplitDesign(*map(self._moved, cohort.split_design()))
        vars(shelved).update(self._moved(kept), sample_id=ids, _shelf=self, _design=design)
        return shelved

    def release(self) -> None:
        """Give back the memory of what was read. The system reads it again when it is needed."""
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)

    def joined(self, design: SplitDesign, visits: np.ndarray) -> np.ndarray:
        with self._lock:
            if self._joined[0] is not design:
                self.release()
                self._joined = design, design.joined(visits)
            return self._joined[1]

    def _moved(self, value: Any) -> Any:
        """Return a copy of dataclasses and dictionaries, with their arrays on the shelf."""
        if isinstance(value, dict):
            return {key: self._moved(item) for key, item in value.items()}
        if is_dataclass(value) and not isinstance(value, type):
            parts = {each.name: getattr(value, each.name) for each in fields(value)}
            return replace(value, **self._moved(parts))
        if not isinstance(value, np.ndarray) or isinstance(value.base, mmap.mmap):
            return value
        return self._put(value) if value.nbytes >= LEAST_BYTES else value

    def _put(self, array: np.ndarray) -> np.ndarray:
        start = -(-self._file.tell() // 64) * 64 if self._file else 0
        if not self._maps or start + array.nbytes > len(self._maps[-1]):
            self._file, start = tempfile.TemporaryFile(dir=self._folder), 0  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            self._file.truncate(max(array.nbytes, FILE_BYTES))
            self._maps.append(mmap.mmap(self._file.fileno(), 0))
        # Written through the map, a full disk would be a crash and not an error.
        self._file.seek(start)
        self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()
        return np.ndarray(array.shape, array.dtype, self._maps[-1], start)


def _size(arrays: dict[int, np.ndarray]) -> int:
    return sum(array.nbytes for array in arrays.values())


class _ShelvedCohort(Cohort):
    """Every pass over the traits asks each for its design, and so frees the one before."""

    _shelf: Shelf
    _design: SplitDesign

    def __new__(cls, **values: Any) -> Any:
        """What `replace` makes of it holds its own X, and has no place on the shelf."""
        return Cohort(**values)

    def split_design(self) -> SplitDesign:
        self._shelf.release()
        return self._design

    def __getattr__(self, name: str) -> np.ndarray:
        if name != "X":
            raise AttributeError(name)
        return self._shelf.joined(self._design, self.visits)

    def __reduce__(self) -> tuple[Any, ...]:
        return Cohort, tuple(getattr(self, each.name) for each in fields(self))
