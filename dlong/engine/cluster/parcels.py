"""What travels to the workers and back."""

import pickle
import threading
import traceback
from typing import Any

import cloudpickle

from dlong.core.errors import InputError
from dlong.engine.resources import one_blas_thread


class Parcel:
    """An object that travels as bytes, and is unpacked once in each process that needs it.

    Dask can neither look inside it nor print it to a log, and what tasks cache on the object
    stays on their worker. Dask also takes it for small, so it spreads tasks over all workers
    and does not pile them on the first to hold the null model.
    """

    def __init__(self, content: Any) -> None:
        self.__setstate__(cloudpickle.dumps(content, protocol=5))

    def __getstate__(self) -> bytes:
        return self._packed

    def __setstate__(self, packed: bytes) -> None:
        self._packed = packed
        self._unpacked: list[Any] = []
        self._guard = threading.Lock()

    def open(self) -> Any:
        with self._guard:
            if not self._unpacked:
                self._unpacked.append(pickle.loads(self._packed))
        return self._unpacked[0]


def hold(parcel: Parcel) -> Parcel:
    """Make a graph key that, unlike scattered data, outlives the loss of every worker."""
    return parcel


def run_task(item: Parcel, function: Parcel, shared: Parcel) -> Parcel:
    """Return the result and the error, one of them None.

    Dask logs a raised error on the worker, and the client hangs if its traceback fails to pickle.
    """
    try:
        with one_blas_thread():
            return Parcel((function.open()(shared.open(), item.open()), None))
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
