"""What all tasks of a map share, as graph keys that outlive the loss of every worker."""

import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from distributed import Client, Future

from dlong.execution.cluster.parcels import Parcel, hold


class _Cargo(NamedTuple):
    """Large arrays on the cluster, and their sizes by name."""

    future: Future
    sizes: dict[str, int]


class Shipment:
    """The shared object of the last map. Large arrays that the next one has too stay in place."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._shared: Any = None
        self._futures: list[Future] = []
        self._cargoes: list[_Cargo] = []

    def keys_of(self, shared: Any) -> list[Future]:
        """Return the object's key and then its arrays', sending only what the cluster lacks."""
        is_held = self._futures and all(future.status != "error" for future in self._futures)
        if not is_held or shared is not self._shared:
            parcel = Parcel(shared)
            arrays = parcel.unload()
            self.release(keep=[cargo for cargo in self._cargoes if _is_useful(cargo, arrays)])
            held = {name for cargo in self._cargoes for name in cargo.sizes}
            if lacking := {name: array for name, array in arrays.items() if name not in held}:
                sizes = {name: array.nbytes for name, array in lacking.items()}
                self._cargoes.append(_Cargo(self._send(Parcel(lacking)), sizes))
            self._shared = shared
            self._futures = [self._send(parcel), *(cargo.future for cargo in self._cargoes)]
        return self._futures

    def release(self, keep: list[_Cargo] | None = None) -> None:
        """Remove it from the cluster: it is personal data."""
        self._cargoes = keep or []
        for future in self._futures:
            if not any(future is cargo.future for cargo in self._cargoes):
                future.release()
        self._shared, self._futures = None, []

    def _send(self, parcel: Parcel) -> Future:
        with large_graph_expected():
            return self._client.submit(hold, parcel, key=random_key("shared"))


def _is_useful(cargo: _Cargo, wanted: dict[str, Any]) -> bool:
    """A worker that lacks a cargo must fetch all of it, so most of it should be wanted."""
    useful = sum(size for name, size in cargo.sizes.items() if name in wanted)
    return cargo.future.status != "error" and 2 * useful > sum(cargo.sizes.values())


def random_key(purpose: str) -> str:
    """Name a task at random, so that Dask has no need to hash its arguments."""
    return f"dlong-{purpose}-{uuid.uuid4().hex}"


@contextmanager
def large_graph_expected() -> Iterator[None]:
    """Dask advises scattering large data, which would be lost with the workers."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
