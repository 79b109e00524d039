"""Map tasks over a cluster's workers, and outlast their deaths."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from distributed import Client, Future, KilledWorker, as_completed
from distributed.comm import CommClosedError

from dlong.core.errors import InputError
from dlong.execution.cluster.parcels import Parcel, run_task
from dlong.execution.cluster.shipment import Shipment, large_graph_expected, random_key
from dlong.execution.cluster.versions import require_same_versions, version_reader
from dlong.execution.executor import Executor, Lost, OnResult, Task
from dlong.execution.progress import notice, periodically
from dlong.execution.resources import TASK_SHARE_OF_MEMORY, usable_memory
from dlong.files.storage import relative_to

# A task is given up when it has run alone and this many workers have died under it.
DEATHS_ALONE = 3
RESULTS_PER_REQUEST = 32
# The scheduler holds the items of all unfinished tasks, so large ones are sent in waves.
BYTES_IN_A_WAVE = 2**28
FIRST_NOTICE_SECONDS = 10.0
NOTICE_SECONDS = 60.0


class ClusterExecutor(Executor):
    """Talks to the scheduler only, so the workers may be out of our reach."""

    def __init__(self, client: Client, quiet: bool = False, promised_slots: int = 0) -> None:
        if client.asynchronous:
            raise InputError("dlong needs a blocking Client. Make one without asynchronous=True.")
        self._client = client
        self.quiet = quiet
        self._shipment = Shipment(client)
        with self._watching():
            # A task, unlike waiting for a worker, makes an adaptive cluster start one.
            on_worker = client.submit(version_reader(), key=random_key("versions"))
            require_same_versions(version_reader()(), on_worker.result())
            machine_memory = self._ask_for_memory()
            workers = client.sync(client.scheduler.identity)["workers"].values()
        self.slots = max(sum(worker["nthreads"] for worker in workers), promised_slots, 1)
        per_thread = [(w["memory_limit"] or machine_memory) / w["nthreads"] for w in workers]
        self.task_memory = int(min(per_thread, default=machine_memory) * TASK_SHARE_OF_MEMORY)

    def close(self) -> None:
        self._shipment.release()

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        item = Parcel((str(Path.cwd()), arguments))
        with self._watching():
            result = self._run_alone(Parcel(_apply), lambda: [Parcel(function)], item)
        if isinstance(result, Lost):
            raise _workers_keep_dying("on a step that cannot be left out")
        return result

    def _run(self, function: Task, shared: Any, items: Sequence[Any], finished: OnResult) -> None:
        packed, parcels = Parcel(function), [Parcel(item) for item in items]
        suspects, keys = [], partial(self._shipment.keys_of, shared)
        with self._watching():
            for wave in _waves(parcels):
                with self._submitted(packed, keys(), [parcels[at] for at in wave]) as futures:
                    for place, outcome in self._outcomes(futures):
                        if isinstance(outcome, KilledWorker):
                            suspects.append(wave[place])
                        else:
                            finished(wave[place], _unpack(outcome))
            # Dask blames every task that a dead worker held. Alone, the innocent ones finish.
            for position in sorted(suspects):
                result = self._run_alone(packed, keys, parcels[position])
                finished(position, result)

    def _ask_for_memory(self) -> int:
        """This is the first task that names dlong, and the scheduler unpickles every task."""
        try:
            return self._client.submit(usable_memory, key=random_key("memory")).result()
        except (ImportError, RuntimeError) as error:
            raise InputError(
                "The scheduler cannot read dlong's tasks. It needs dlong as well: use one "
                "environment or image for the client, the scheduler and the workers."
            ) from error

    @contextmanager
    def _submitted(
        self, function: Parcel, shared: Sequence[Future | Parcel], items: list[Parcel]
    ) -> Iterator[list[Future]]:
        name = random_key("task")
        keys = [f"{name}-{position}" for position in range(len(items))]
        same = ([each] * len(items) for each in (function, *shared))
        with large_graph_expected():
            futures = self._client.map(run_task, items, *same, key=keys, pure=False)
        try:
            yield futures
        finally:
            # After an error or Ctrl-C, this takes our remaining tasks off the cluster.
            for future in futures:
                future.release()

    def _outcomes(self, futures: list[Future]) -> Iterator[tuple[int, Parcel | KilledWorker]]:
        positions = {future.key: position for position, future in enumerate(futures)}
        for ready in as_completed(futures, loop=self._client.loop).batches():
            for start in range(0, len(ready), RESULTS_PER_REQUEST):
                group = ready[start : start + RESULTS_PER_REQUEST]
                for future, outcome in zip(group, self._fetch(group), strict=True):
                    future.release()
                    yield positions[future.key], outcome

    def _fetch(self, futures: list[Future]) -> list[Parcel | KilledWorker]:
        try:
            return self._client.gather(futures, direct=False)
        except KilledWorker as death:
            if len(futures) == 1:
                return [death]
            return [outcome for future in futures for outcome in self._fetch([future])]

    def _run_alone(
        self, function: Parcel, shared: Callable[[], Sequence[Future | Parcel]], item: Parcel
    ) -> Any:
        deaths = 0
        while deaths < DEATHS_ALONE:
            with self._submitted(function, shared(), [item]) as futures:
                (outcome,) = self._fetch(futures)
            if not isinstance(outcome, KilledWorker):
                return _unpack(outcome)
            deaths += outcome.allowed_failures + 1
            blamed = outcome.task
        if blamed != futures[0].key:
            raise _workers_keep_dying("while loading the data that all tasks share")
        return Lost()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Say when we wait for workers, and explain a lost scheduler."""
        try:
            with periodically(self._report_idleness, FIRST_NOTICE_SECONDS, NOTICE_SECONDS):
                yield
        except Exception as error:
            is_cut_off = isinstance(error, CancelledError | CommClosedError)
            if isinstance(error, InputError) or (
                self._client.status == "running" and not is_cut_off
            ):
                raise
            raise InputError(
                "The scheduler went away, or cancelled our tasks. Run the same command again "
                "when the cluster is back; finished batches are kept."
            ) from error

    def _report_idleness(self) -> None:
        # A lost connection is reported by the thread that waits for results.
        with suppress(Exception):
            if not self.quiet and not self._client.nthreads(callback_timeout=5):
                notice("The cluster has no workers. Waiting for one to start.")


def _waves(parcels: list[Parcel]) -> list[list[int]]:
    wave = np.cumsum([parcel.n_bytes for parcel in parcels]) // BYTES_IN_A_WAVE
    return [np.flatnonzero(wave == number).tolist() for number in np.unique(wave)]


def _apply(function: Callable[..., Any], item: tuple[str, tuple[Any, ...]]) -> Any:
    # A worker may have started in another folder, which holds another cohort under the same name.
    driver_folder, arguments = item
    with relative_to(driver_folder):
        return function(*arguments)


def _unpack(outcome: Parcel) -> Any:
    result, error = outcome.open()
    if error is not None:
        raise error
    return result


def _workers_keep_dying(when: str) -> InputError:
    return InputError(
        f"Workers keep dying {when}. The usual cause is memory: read their logs, and give each "
        "worker more."
    )
