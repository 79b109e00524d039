"""What travels to the workers and back."""

import hashlib
import io
import pickle
import threading
import traceback
import zlib
from collections import ChainMap
from typing import Any

import cloudpickle
import numpy as np
from distributed import Future

from dlong.core.blas import one_blas_thread
from dlong.core.errors import InputError
from dlong.execution.resources import reuse_freed_memory

# Batches shrink by a third or more. Large parcels hold floating-point numbers, which do not.
COMPRESS_BELOW = 2**16
# numba compiles anew, and slower code, for an array that does not start at a multiple of this.
ALIGNMENT = 16


class _Packer(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Future):
            raise InputError(
                "The dataset was persisted on the cluster, where dlong's tasks cannot read it. "
                "Give it as it was before persist(), or save it and give the store's path."
            )
        return super().reducer_override(value)


class Parcel:
    """An object that travels as bytes, and is unpacked once in each process that needs it.

    Dask can neither look inside it nor print it to a log, and what tasks cache on the object
    stays on their worker. Dask also takes it for small, so it spreads tasks over all workers
    and does not pile them on the first to hold the null model.

    Large arrays travel beside the bytes and are used where they arrive, so that no process holds
    them twice. They must not change while the parcel is on its way.
    """

    def __init__(self, content: Any) -> None:
        stream, arrays = io.BytesIO(), []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if len(raw := buffer.raw()) < COMPRESS_BELOW:
                return True
            arrays.append(np.frombuffer(raw, np.uint8))
            return False

        _Packer(stream, protocol=5, buffer_callback=stays_inside).dump(content)
        packed = stream.getvalue()
        is_small = len(packed) < COMPRESS_BELOW
        self.__setstate__((zlib.compress(packed, 1) if is_small else packed, is_small, arrays))

    def __getstate__(self) -> tuple[bytes, bool, list[Any]]:
        return self._packed, self._is_compressed, self._arrays

    def __setstate__(self, state: tuple[bytes, bool, list[Any]]) -> None:
        self._packed, self._is_compressed, self._arrays = state
        self._unpacked: list[Any] = []
        self._guard = threading.Lock()

    @property
    def n_bytes(self) -> int:
        return len(self._packed) + sum(map(len, self._arrays))

    def unload(self) -> dict[str, np.ndarray]:
        """Take out the large arrays, and leave names that follow from their content."""
        arrays = self._arrays
        self._arrays = [f"{hashlib.sha256(a).hexdigest()} {a.flags.writeable}" for a in arrays]
        return dict(zip(self._arrays, arrays, strict=True))

    def open(self, *cargoes: "Parcel") -> Any:
        """`cargoes` hold what `unload` took."""
        with self._guard:
            if not self._unpacked:
                packed = zlib.decompress(self._packed) if self._is_compressed else self._packed
                for place, array in enumerate(self._arrays):
                    if not cargoes and array.ctypes.data % ALIGNMENT:
                        self._arrays[place] = array.copy()
                named = ChainMap(*(cargo.open() for cargo in cargoes))
                arrays = [named[name] for name in self._arrays] if cargoes else self._arrays
                self._unpacked.append(pickle.loads(packed, buffers=arrays))
        return self._unpacked[0]


def hold(parcel: Parcel) -> Parcel:
    """Make a graph key that, unlike scattered data, outlives the loss of every worker."""
    return parcel


def run_task(item: Parcel, function: Parcel, shared: Parcel, *cargoes: Parcel) -> Parcel:
    """Return the result and the error, one of them None.

    Dask logs a raised error on the worker, and the client hangs if its traceback fails to pickle.
    """
    reuse_freed_memory()
    try:
        with one_blas_thread():
            return Parcel((function.open()(shared.open(*cargoes), item.open()), None))
    except Exception as error:
        return _packed_error(error)


def _packed_error(error: Exception) -> Parcel:
    trace = f"On a worker:\n{''.join(traceback.format_exception(error))}"
    error.__traceback__ = error.__context__ = error.__cause__ = None
    if not isinstance(error, InputError):
        error.add_note(trace)
    try:
        parcel = Parcel((None, error))
        parcel.open()
    except Exception:
        return Parcel((None, RuntimeError(trace)))
    return parcel
