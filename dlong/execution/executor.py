"""The interface that maps tasks, and its local form: threads of this process, with no port."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.local

from dlong.core.blas import one_blas_thread
from dlong.core.errors import InputError
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.progress import stage
from dlong.execution.resources import (
    TASK_SHARE_OF_MEMORY,
    usable_cores,
    usable_memory,
)

# More takes longer to reach the workers than the work does, and triples on its way through Dask.
MOST_BYTES_WORTH_SENDING = 2**30

Task = Callable[[Any, Any], Any]
OnResult = Callable[[int, Any], None]


@dataclass(frozen=True)
class Lost:
    """Stands for the result of a task that keeps killing its workers."""


class Executor(ABC):
    slots: int
    """Tasks that can run at once."""
    task_memory: int
    """Bytes that one task may use."""
    quiet: bool

    @abstractmethod
    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Run one function where the genotypes are, and return its result."""

    def map(
        self,
        function: Task,
        shared: Any,
        items: Sequence[Any],
        *,
        description: str,
        on_result: OnResult | None = None,
        checkpoints: Checkpoints = NOT_KEPT,
        needs_all: bool = False,
    ) -> list[Any]:
        """Return ``function(shared, item)`` for each item, or `Lost`. Items start in order.

        `shared` is one read-only graph key, and reaches each worker once. `on_result` is called in
        the driver with each item's position and result as it finishes; results are then not kept.
        `checkpoints` must be about this function, `shared` and these items alone.
        """
        results: list[Any] = [] if on_result else [None] * len(items)
        deliver, left = on_result or results.__setitem__, dict(enumerate(items))
        for position, result in checkpoints.results():
            if position in left:
                del left[position]
                deliver(position, result)
        if not (positions := list(left)):
            return results
        progress = stage(description, len(left), quiet=self.quiet)
        with progress as advance, checkpoints.keeping_results() as keep:

            def finished(place: int, result: Any) -> None:
                if not isinstance(result, Lost):
                    keep(positions[place], result)
                elif needs_all:
                    raise InputError(
                        f"{description}: a task keeps killing its worker. Give it more memory."
                    )
                deliver(positions[place], result)
                advance()

            self._run(function, shared, list(left.values()), finished)
        return results

    def map_all(
        self, function: Task, shared: Any, items: Sequence[Any], description: str, **rest: Any
    ) -> list[Any]:
        """Like `map`, for work that can do without none of its items."""
        return self.map(function, shared, items, description=description, needs_all=True, **rest)

    def on_driver(self) -> "LocalExecutor":
        """Return threads of this process, for work on arrays that are not worth sending."""
        return self if isinstance(self, LocalExecutor) else LocalExecutor(None, self.quiet)

    def sharing(self, n_bytes: int) -> "Executor":
        """Return the executor for short work on a shared object of this size."""
        return (
            self if n_bytes <= min(self.task_memory, MOST_BYTES_WORTH_SENDING) else self.on_driver()
        )

    @abstractmethod
    def _run(self, function: Task, shared: Any, items: Sequence[Any], finished: OnResult) -> None:
        """Call `finished` once for each item, in the caller's thread."""


class LocalExecutor(Executor):
    def __init__(self, workers: int | None = None, quiet: bool = False) -> None:
        self.slots = workers or usable_cores()
        self.task_memory = int(usable_memory() * TASK_SHARE_OF_MEMORY / self.slots)
        self.quiet = quiet

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def _run(self, function: Task, shared: Any, items: Sequence[Any], finished: OnResult) -> None:
        # Dask picks its own order of keys, so each task takes the next item when it starts.
        positions = iter(range(len(items)))
        results = {}

        def run(shared: Any) -> int:
            position = next(positions)
            with one_blas_thread():
                results[position] = function(shared, items[position])
            return position

        def after_task(key: Any, position: int, *_: Any) -> None:
            if key != "shared":
                finished(position, results.pop(position))

        # Only closures enter the graph: Dask would look inside tuples, lists and strings.
        tasks: dict[Any, Any] = {("task", number): (run, "shared") for number in range(len(items))}
        graph: dict[Any, Any] = {"shared": (lambda: shared,), **tasks}
        running: set[Future] = set()
        with one_blas_thread():
            try:
                dask.local.get_async(
                    partial(_start_thread, running),
                    self.slots,
                    graph,
                    list(tasks),
                    callbacks=[(None, None, None, after_task, None)],
                    chunksize=1,
                )
            except Exception:
                # Nothing may still be writing when the caller cleans up. Ctrl-C does not wait.
                wait(running.copy())
                raise


def _start_thread(running: set[Future], function: Callable[..., Any], *arguments: Any) -> Future:
    """Use a daemon thread: the threads of a pool would hold up the exit after Ctrl-C."""
    future: Future = Future()

    def run() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    future.add_done_callback(running.discard)
    thread = threading.Thread(target=run, daemon=True)
    running.add(future)
    try:
        thread.start()
    except RuntimeError as error:
        future.set_exception(error)
    return future
