"""Compile inner loops with numba, without the GIL, and keep them between runs."""

import os
import pickle
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.extending import intrinsic

# Entries by which a `prefetch` precedes their use.
AHEAD = 24

Function = TypeVar("Function", bound=Callable[..., Any])
# Casts within kernels. An unsigned index spares numba's check for a negative one.
int64, uint64 = cast(Callable[[Any], int], np.int64), cast(Callable[[Any], int], np.uint64)


@cache
def cache_folder() -> str | None:
    """Choose where compiled code is kept, or None if nowhere is safe.

    numba's default, beside the source, races between the nodes of a shared file system.
    Cached code gets executed, so the node-local folder must be ours alone.
    """
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return chosen
    folder = Path(tempfile.gettempdir(), f"dlong-numba-{os.getuid()}")
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
    except OSError:
        return None
    status = folder.lstat()
    is_private = status.st_uid == os.getuid() and not status.st_mode & 0o077
    return str(folder) if is_private else None


class _CheckedCache:
    """Stands in for the files of numba's cache, which numba trusts.

    A full disk or a crash leaves them empty or damaged. Every later run would then fail, or
    execute broken code. Here a bad file is a miss, and one that cannot be written is skipped.
    """

    def __init__(self, files: Any) -> None:
        self._files, self.flush = files, files.flush

    def load(self, key: Any) -> Any:
        try:
            if (found := self._files.load(key)) is None:
                return None
            crc, content = found
            if zlib.crc32(content) == crc:
                # Two processes that compile at once can leave a key pointing at another's code.
                saved_key, code = pickle.loads(content)
                return code if saved_key == key else None
        except Exception:  # Damaged pickles raise errors of any kind.
            with suppress(OSError):
                self.flush()
        return None

    def save(self, key: Any, code: Any) -> None:
        content = dumps((key, code))
        with suppress(Exception):
            self._files.save(key, (zlib.crc32(content), content))


def _load(stored: Any, signature: Any, target: Any) -> Any:
    """Load cached code without first loading all that numba can compile, which takes 0.3 s."""
    # Of what is skipped, only the hashing of text and the allocator have symbols to link to.
    import numba.cpython.hashing  # noqa: F401

    rtsys.initialize(target)
    return stored._load_overload(signature, target)


def _compile(function: Function, **flags: Any) -> Function:
    folder = cache_folder()
    # numba reads the setting while decorating; other libraries keep their own.
    theirs = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
    try:
        flags |= {"nogil": True, "cache": bool(folder), "error_model": "numpy"}
        compiled = numba.njit(function, **flags)
    finally:
        numba.config.CACHE_DIR = theirs  # type: ignore[attr-defined]
    stored: Any = getattr(compiled, "_cache", None)
    if files := getattr(stored, "_cache_file", None):
        stored._cache_file = _CheckedCache(files)
    if hasattr(stored, "_load_overload"):
        stored.load_overload = partial(_load, stored)
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a function. numba's cache misses edits to a callee in another file."""
    return _compile(function)


def vector_kernel(function: Function) -> Function:
    """Compile a function whose sums may be reordered, so that they use SIMD. NaN stays NaN."""
    return _compile(function, fastmath={"reassoc", "contract"})


def _count_bits(context: Any, word: Any) -> Any:
    """Count the set bits of a 64-bit word, with the processor's own instruction."""
    return numba.int64(numba.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


count_bits = cast(Callable[[Any], int], intrinsic(_count_bits))


def _prefetch(context: Any, array: Any, place: Any) -> Any:
    """Ask for a contiguous array's element ahead of its use. A place beyond it does no harm."""

    def emit(target: Any, builder: Any, _: Any, given: Any) -> None:
        address = builder.gep(target.make_array(array)(target, builder, given[0]).data, given[1:])
        flag, pointer = ir.IntType(32), cgutils.voidptr_t
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag])
        )
        # For reading, into every level of the cache, as data.
        builder.call(hint, [builder.bitcast(address, pointer), flag(0), flag(3), flag(1)])

    return numba.void(array, numba.int64), emit


prefetch = cast(Callable[[np.ndarray, int], None], intrinsic(_prefetch))


LANES = 8


def _sum_lanes(
    context: Any, target: Any, at: Any, source: Any, places: Any, offset: Any, is_added: Any
) -> Any:
    """Sum the `LANES` floats at each of `places` plus `offset`, into or onto those `at`.

    The arrays are contiguous float32, and no bounds are checked. Loops this short would not be
    vectorised otherwise.
    """

    def emit(machine: Any, builder: Any, _: Any, given: Any) -> None:
        def lanes(kind: Any, array: Any, *steps: Any) -> Any:
            address = machine.make_array(kind)(machine, builder, array).data
            for step in steps:
                address = builder.gep(address, [step])
            return builder.bitcast(address, ir.VectorType(ir.FloatType(), LANES).as_pointer())

        each = cgutils.unpack_tuple(builder, given[3])
        terms = [builder.load(lanes(source, given[2], given[4], p), align=4) for p in each]
        while len(terms) > 1:
            terms = [*terms[2:], builder.fadd(*terms[:2])]
        address = lanes(target, given[0], given[1])
        if is_added.literal_value:
            terms[0] = builder.fadd(terms[0], builder.load(address, align=4))
        builder.store(terms[0], address, align=4)

    whole = numba.types.UniTuple(numba.int64, len(places))
    return numba.void(target, numba.int64, source, whole, numba.int64, is_added), emit


sum_lanes = cast(Callable[..., None], intrinsic(prefer_literal=True)(_sum_lanes))
