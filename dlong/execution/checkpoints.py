"""Keep finished work, so that the same command continues after a kill."""

import hashlib
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import copy
from itertools import count, dropwhile, takewhile
from pathlib import Path
from typing import Any, TypeVar

from dlong.core.digests import digest
from dlong.execution.saved_values import from_bytes, to_bytes
from dlong.files.storage import Location

# The results of tasks share a file, since a bucket takes a request for each.
BUNDLE_SECONDS = 2.0
_DIGEST_BYTES = 32
_FILE_NAME = re.compile(r"[0-9a-f]{40}(\.partial)?")

Value = TypeVar("Value")


class Checkpoints:
    """Named pieces of work that belong to one fingerprint of inputs and options.

    They may hold personal data. Without a `root`, nothing is kept.
    """

    def __init__(self, root: Location | None, fingerprint: str) -> None:
        self._root = root
        self._fingerprint = fingerprint
        # One listing spares a request for each piece that is not there.
        self._saved = set(root.names() if root else ())

    def about(self, *inputs: Any) -> "Checkpoints":
        """Return the checkpoints of work that also depends on these."""
        narrower = copy(self)
        if self._root:
            narrower._fingerprint = digest(self._fingerprint, inputs)
        return narrower

    def has(self, name: str) -> bool:
        """Tell whether something was saved under a name, though it may be damaged."""
        return self._file_name(name) in self._saved

    def get(self, name: str) -> bytes | None:
        """Return what was saved under a name, or None if it is absent or damaged."""
        file_name = self._file_name(name)
        if self._root is None or file_name not in self._saved:
            return None
        stored = (self._root / file_name).read_bytes() or b""
        check, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        return content if check == _check(file_name, content) else None

    def put(self, name: str, content: bytes) -> None:
        if self._root is None:
            return
        file_name = self._file_name(name)
        parts = _check(file_name, content), content
        if self._root.is_local:
            _write_privately(Path(self._root.url, file_name), parts)
        else:
            (self._root / file_name).write_bytes(b"".join(parts))
        self._saved.add(file_name)

    def load(self, name: str) -> Any:
        """Return the value that `save` was given, or None."""
        if content := self.get(name):
            with suppress(ValueError):
                return from_bytes(content)
        return None

    def save(self, name: str, value: Any) -> None:
        if self._root:
            self.put(name, to_bytes(value))

    def kept(self, name: str, compute: Callable[..., Value], *arguments: Any) -> Value:
        """Return ``compute(*arguments)``, or what it gave in an earlier run."""
        if (value := self.load(name)) is None:
            self.save(name, value := compute(*arguments))
        return value

    def results(self) -> Iterator[tuple[int, Any]]:
        """Yield the position and result of each task that `keeping_results` has saved."""
        for name in takewhile(self.has, _bundle_names()):
            yield from self.load(name) or ()

    @contextmanager
    def keeping_results(self) -> Iterator[Callable[[int, Any], None]]:
        """Yield a function that takes a task's position and result. They are saved in bundles."""
        names = dropwhile(self.has, _bundle_names())
        waiting: list[tuple[int, Any]] = []
        due = time.monotonic() + BUNDLE_SECONDS

        def keep(position: int, result: Any) -> None:
            nonlocal due
            if self._root:
                waiting.append((position, result))
            if waiting and time.monotonic() >= due:
                self.save(next(names), waiting)
                waiting.clear()
                due = time.monotonic() + BUNDLE_SECONDS

        try:
            yield keep
        finally:
            if waiting:
                self.save(next(names), waiting)

    def forget_results(self) -> None:
        """Free the disk of the tasks' results, once what they were for is saved."""
        for name in list(takewhile(self.has, _bundle_names())):
            assert self._root is not None
            (self._root / self._file_name(name)).remove()
            self._saved.remove(self._file_name(name))

    def _file_name(self, name: str) -> str:
        return hashlib.sha256(repr((self._fingerprint, name)).encode()).hexdigest()[:40]


NOT_KEPT = Checkpoints(None, "")


def remove_checkpoints(root: Location) -> None:
    """Remove those of every fingerprint, and their folder unless it holds something else."""
    for name in filter(_FILE_NAME.fullmatch, root.names()):
        (root / name).remove()
    if root.is_local:
        with suppress(OSError):
            Path(root.url).rmdir()


def _bundle_names() -> Iterator[str]:
    return (f"results {number}" for number in count())


def _check(file_name: str, content: bytes) -> bytes:
    state = hashlib.sha256(file_name.encode())
    state.update(content)
    return state.digest()


def _write_privately(path: Path, parts: tuple[bytes, ...]) -> None:
    """Write all or nothing. There is no fsync: after a power cut the digest shows the damage."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    partial = path.with_suffix(".partial")
    try:
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(parts)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
