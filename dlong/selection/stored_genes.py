"""Compute gene scores in tasks over the store, a block of genes at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pandas as pd

from dlong.core.carriers import CarrierReader
from dlong.core.errors import InputError
from dlong.core.minor_alleles import AnalysedPeople
from dlong.core.variant_sets import VariantSets
from dlong.execution.checkpoints import NOT_KEPT, Checkpoints
from dlong.execution.executor import Executor, Lost
from dlong.genotypes.batches import Batch, plan_batches
from dlong.genotypes.catalog import Genotypes
from dlong.genotypes.set_alleles import stream_sets
from dlong.options.selection import GeneScoreOptions
from dlong.selection.gene_scores import ScoreSummary, first_alike, gene_scores, probes
from dlong.selection.shortlist import MOST_GENES, Screen

BLOCK_BYTES = 32 * 2**20


@dataclass(frozen=True, eq=False)
class Scorer:
    """What every task shares."""

    reader: CarrierReader
    people: AnalysedPeople
    options: GeneScoreOptions

    @property
    def block_size(self) -> int:
        """The number of scores that a task holds at once."""
        return int(np.clip(BLOCK_BYTES // (8 * self.people.n_people), 1, MOST_GENES))


@dataclass(frozen=True, eq=False)
class Block:
    """Some scores. Score ``set * masks + mask`` is a row of `values`, shape (scores, people)."""

    numbers: np.ndarray
    values: np.ndarray
    summaries: np.ndarray


def _each_score(scorer: Scorer, batch: Batch) -> Iterator[tuple[int, np.ndarray, ScoreSummary]]:
    sets, people, options = batch.sets, scorer.people, scorer.options
    max_maf = options.max_maf if sets.frequency is None else 0.5
    for index, alleles in stream_sets(scorer.reader, sets, [people], max_maf):
        if alleles is None:
            raise InputError(
                f"{sets.gene[index]} has too many variants and carriers for one score. "
                "Split it, or lower --max-maf."
            )
        scores = gene_scores(sets, index, alleles[0], options, people.n_people)
        for mask, (score, summary) in enumerate(scores):
            yield batch.positions[index] * len(sets.masks) + mask, score, summary


def _blocks(scorer: Scorer, batch: Batch) -> Iterator[Block]:
    scores = _each_score(scorer, batch)
    while some := list(islice(scores, scorer.block_size)):
        yield Block(*map(np.array, zip(*some, strict=True)))


def score_batch(scorer: Scorer, batch: Batch) -> list[Block]:
    return list(_blocks(scorer, batch))


def screen_batch(shared: tuple[Scorer, Screen, np.ndarray], batch: Batch) -> list[Block]:
    """Return, in place of each score, its statistic and its projections on the probes."""
    scorer, screen, directions = shared
    return [
        Block(
            block.numbers,
            np.column_stack([screen.statistics(block.values), block.values @ directions]),
            block.summaries,
        )
        for block in _blocks(scorer, batch)
    ]


class StoredGenes:
    """The scores of every set under every mask, computed afresh from the store on each use.

    `checkpoints` are for work on these scores.
    """

    def __init__(
        self,
        sets: VariantSets,
        genotypes: Genotypes,
        sample_of_person: np.ndarray,
        options: GeneScoreOptions,
        executor: Executor,
        checkpoints: Checkpoints = NOT_KEPT,
    ) -> None:
        self.checkpoints = checkpoints.about(genotypes.identity, sets, sample_of_person, options)
        self._sets, self._genotypes, self._executor = sets, genotypes, executor
        people = AnalysedPeople(sample_of_person, len(genotypes.samples))
        self._scorer, self._n_masks = Scorer(genotypes.reader, people, options), len(sets.masks)
        self.n_people, self.n_scores = people.n_people, len(sets) * self._n_masks
        self._summaries = np.zeros((self.n_scores, len(ScoreSummary._fields)))
        self._first_alike = np.arange(self.n_scores)
        self._failed = np.zeros((len(sets), self._n_masks), bool)

    @property
    def sets_a_block(self) -> int:
        return max(self._scorer.block_size // self._n_masks, 1)

    def scan(self, screen: Screen) -> np.ndarray:
        """Return each score's statistic: NaN unless its status is ``ok``."""
        found = np.zeros((self.n_scores, 3))
        wanted, saved = (
            np.flatnonzero(~self._failed[:, 0]),
            self.checkpoints.about(screen, self._failed),
        )
        # A resumed run keeps its first plan, whatever workers it has now.
        plan = saved.kept("plan", lambda: [batch.positions for batch in self._plan(wanted)])
        batches = [Batch.of(self._sets, positions) for positions in plan]
        shared = self._scorer, screen, probes(self.n_people)
        results = self._executor.map(
            screen_batch,
            shared,
            batches,
            description="Scoring genes",
            checkpoints=saved.about(plan),
        )
        for batch, result in zip(batches, results, strict=True):
            for block in self._accept(batch, result):
                found[block.numbers] = block.values
        self._first_alike = first_alike(found[:, 1:])
        return np.where(self._status() == "ok", found[:, 0], np.nan)

    def fetch(self, genes: np.ndarray) -> np.ndarray:
        """Return these scores (ascending numbers), shape (people, scores)."""
        Z = np.empty((self.n_people, len(genes)))

        def place(_: int, result: list[Block] | Lost) -> None:
            if isinstance(result, Lost):
                raise ChildProcessError(
                    "Reading the scores of the shortlisted genes kept killing workers, so nothing "
                    "was selected. Give the workers more memory."
                )
            for block in result:
                wanted = np.isin(block.numbers, genes)
                Z[:, genes.searchsorted(block.numbers[wanted])] = block.values[wanted].T

        batches = self._plan(np.unique(genes // self._n_masks))
        self._executor.map(
            score_batch, self._scorer, batches, description="Collecting scores", on_result=place
        )
        return Z

    def export(self, write: Callable[[slice, np.ndarray], None]) -> None:
        """Hand over all scores, shape (people, scores), by blocks of consecutive sets."""
        starts = np.arange(0, len(self._sets), self.sets_a_block)
        groups = np.split(np.arange(len(self._sets)), starts[1:])
        batches = [Batch.of(self._sets, positions) for positions in groups]

        def deliver(place: int, result: list[Block] | Lost) -> None:
            first, size = starts[place] * self._n_masks, len(groups[place]) * self._n_masks
            values = np.full((size, self.n_people), np.nan if isinstance(result, Lost) else 0.0)
            for block in self._accept(batches[place], result):
                values[block.numbers - first] = block.values
            write(slice(int(first), int(first + size)), values.T)

        self._executor.map(
            score_batch, self._scorer, batches, description="Scoring genes", on_result=deliver
        )

    def table(self) -> pd.DataFrame:
        """Describe each score, as the last `scan` or `export` found it."""
        sets, status = self._sets, self._status()
        names = "gene", "gene_id", "chrom", "start", "end"
        table = pd.DataFrame({name: getattr(sets, name).repeat(self._n_masks) for name in names})
        table["mask"] = np.tile(sets.masks, len(sets))
        is_shared = table.duplicated(["gene", "mask"], keep=False)
        term = table["gene_id"].where(is_shared, table["gene"])
        table.insert(0, "term", term + ":" + table["mask"] if self._n_masks > 1 else term)
        table[list(ScoreSummary._fields)] = self._summaries
        table["status"] = status
        same_as = table["term"].to_numpy(object)[self._first_alike]
        table["same_as"] = np.where(status == "duplicate", same_as, "")
        return table.astype({"n_variants": int, "n_carriers": int})

    def _status(self) -> np.ndarray:
        n_variants, *_, sd = self._summaries.T
        reasons = {
            "failed": self._failed.ravel(),
            "no_variants": n_variants == 0,
            "constant": sd == 0,
            "duplicate": self._first_alike != np.arange(self.n_scores),
        }
        return np.select(list(reasons.values()), list(reasons), "ok").astype(object)

    def _accept(self, batch: Batch, result: list[Block] | Lost) -> list[Block]:
        if isinstance(result, Lost):
            self._failed[batch.positions] = True
            return []
        for block in result:
            self._summaries[block.numbers] = block.summaries
        return result

    def _plan(self, positions: np.ndarray) -> list[Batch]:
        room = self._executor.slots, self._executor.task_memory
        planned = plan_batches(self._sets.take(positions), self._genotypes, *room, kernels=0)
        return [Batch(positions[batch.positions], batch.sets) for batch in planned]
