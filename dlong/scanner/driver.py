"""Map batches over an executor, keep those that finish, and isolate those that kill workers."""

import io
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from dlong.core.errors import InputError
from dlong.core.null_model import NullModel
from dlong.core.variant_sets import VariantSets
from dlong.execution.checkpoints import Checkpoints
from dlong.execution.executor import Executor, Lost
from dlong.genotypes.batches import Batch, plan_batches
from dlong.genotypes.catalog import Genotypes
from dlong.scanner.cost import kernels_a_set
from dlong.scanner.tasks import BatchResult, ScanContext, scan_batch

MAX_SET_VARIANTS = 100_000


@dataclass(eq=False)
class Scan:
    """Some traits against some sets. `run` fills in what the batches find.

    Attributes
    ----------
    rows
        A record for each trait, set, mask and frequency limit.
    fates
        Each variant's `Fate`, shape (traits, variants).
    variants
        Each batch's records for ``--write-variants``.
    """

    models: Sequence[NullModel]
    sets: VariantSets
    genotypes: Genotypes
    context: ScanContext
    executor: Executor
    rows: np.ndarray = field(init=False)
    fates: np.ndarray = field(init=False)
    variants: list[np.ndarray] = field(init=False, default_factory=list)
    finished: dict[int, str] = field(init=False, default_factory=dict)
    checkpoints: Checkpoints | None = field(init=False, default=None)
    n_finished: int = field(init=False, default=0)
    n_resumed: int = field(init=False, default=0)

    def run(self, checkpoints: Checkpoints | None = None) -> None:
        sets, context = self.sets, self.context
        shape = len(self.models), len(sets), len(sets.masks), len(context.options.limits)
        self.rows = context.untested(shape, "no_variants")
        self.rows[:, sets.sizes > MAX_SET_VARIANTS] = context.untested((), "too_large")
        self.fates = np.zeros((len(self.models), len(self.genotypes.variants)), np.uint8)
        batches, self.checkpoints = self._plan(checkpoints), checkpoints
        while batches:
            lost = self._map(batches, checkpoints)
            alone = [batch for batch in lost if len(batch.positions) == 1]
            self.rows[:, [batch.positions[0] for batch in alone]] = context.untested((), "failed")
            batches = [single for batch in lost if batch not in alone for single in _split(batch)]

    def saved_summaries(self) -> Iterator[np.ndarray]:
        """Read the finished batches again, in the sets' order, for what is too large to hold."""
        for _, name in sorted(self.finished.items()):
            if not (saved := self.checkpoints and self.checkpoints.get(name)):
                raise InputError("A finished batch was lost from the output folder. Run again.")
            yield np.load(io.BytesIO(saved))["summary"]

    def _plan(self, checkpoints: Checkpoints | None) -> list[Batch]:
        """A resumed run keeps its first plan, whatever workers it has now."""
        sets, context, executor = self.sets, self.context, self.executor
        if checkpoints and (saved := checkpoints.get("plan")):
            return [Batch.of(sets, np.array(positions)) for positions in json.loads(saved)]
        allowed = np.flatnonzero(sets.sizes <= MAX_SET_VARIANTS)
        kernels = kernels_a_set(len(self.models), sets, context.options, context.tests)
        planned = plan_batches(
            sets.take(allowed), self.genotypes, executor.slots, executor.task_memory, kernels
        )
        batches = [Batch(allowed[batch.positions], batch.sets) for batch in planned]
        if checkpoints:
            plan = [batch.positions.tolist() for batch in batches]
            checkpoints.put("plan", json.dumps(plan).encode())
        return batches

    def _map(self, batches: list[Batch], checkpoints: Checkpoints | None) -> list[Batch]:
        """Add the batches' results. Return the batches that were lost."""
        pending, lost = [], []
        for batch in batches:
            if checkpoints and (saved := checkpoints.get(_name(batch))):
                self._add(batch, BatchResult(**np.load(io.BytesIO(saved))))
                self.n_resumed += 1
            elif checkpoints and checkpoints.get(f"split {_name(batch)}"):
                lost.append(batch)
            else:
                pending.append(batch)

        def keep(index: int, result: BatchResult | Lost) -> None:
            batch = pending[index]
            if isinstance(result, Lost):
                lost.append(batch)
                if checkpoints and len(batch.positions) > 1:
                    checkpoints.put(f"split {_name(batch)}", b"1")
                return
            if checkpoints:
                content = io.BytesIO()
                np.savez(content, **result._asdict())
                checkpoints.put(_name(batch), content.getvalue())
            self._add(batch, result)

        if pending:
            self.executor.map(
                scan_batch, self.context, pending, description="Testing genes", on_result=keep
            )
        return lost

    def _add(self, batch: Batch, result: BatchResult) -> None:
        self.rows[:, batch.positions] = result.rows
        variants = np.unique(batch.sets.variant)
        self.fates[:, variants] = np.maximum(self.fates[:, variants], result.fates)
        if len(result.variants):
            self.variants.append(result.variants)
        self.finished[batch.positions[0]] = _name(batch)
        self.n_finished += 1


def _name(batch: Batch) -> str:
    return f"batch {batch.positions[0]} {len(batch.positions)}"


def _split(batch: Batch) -> list[Batch]:
    singles = np.arange(len(batch.positions))[:, None]
    return [Batch(batch.positions[single], batch.sets.take(single)) for single in singles]
