"""Run tasks on local threads or on a cluster, behind one interface."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import dask.threaded
from dask.callbacks import Callback
from threadpoolctl import threadpool_limits

from dlong.options.cluster import ClusterOptions


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task that keeps killing its workers."""


class Executor(Protocol):
    slots: int
    """Tasks that can run at once."""
    task_memory: int
    """Bytes that one task may use."""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run one function where the genotypes are, and return its result."""
        ...

    def map(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        items: Sequence[Any],
        *,
        description: str,
        on_result: Callable[[int, Any], None] | None = None,
    ) -> list[Any]:
        """Return ``function(shared, item)`` for each item, or `Lost`.

        `shared` is one graph key, and reaches each worker once. `on_result` is called in the
        driver with each item's position and result as it finishes; results are then not kept.
        """
        ...


class LocalExecutor:
    def __init__(self, workers: int | None = None) -> None:
        self.slots = workers or len(os.sched_getaffinity(0))
        self.task_memory = 2**31

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def map(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        items: Sequence[Any],
        *,
        description: str,
        on_result: Callable[[int, Any], None] | None = None,
    ) -> list[Any]:
        graph: dict[Any, Any] = {"shared": (lambda: shared,)}
        keys = [("task", index) for index in range(len(items))]
        for key, item in zip(keys, items, strict=True):
            graph[key] = (lambda shared, item=item: function(shared, item), "shared")

        def finished(key: Any, result: Any, *_: Any) -> None:
            if on_result and key != "shared":
                on_result(key[1], result)

        with threadpool_limits(1), Callback(posttask=finished):
            results = list(dask.threaded.get(graph, keys, num_workers=self.slots))
        return [] if on_result else results


@contextmanager
def open_executor(options: ClusterOptions) -> Iterator[Executor]:
    yield LocalExecutor(options.workers)
