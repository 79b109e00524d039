"""Find the variants that users name among the genotyped ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dlong.core.account import Account, Count
from dlong.core.chromosomes import Genome, build_of_contig
from dlong.core.errors import InputError
from dlong.core.variant_names import SpelledNames, joined, parse_names, with_further_alts
from dlong.core.variant_sets import equal_pairs, ranges
from dlong.genotypes.catalog import Genotypes
from dlong.genotypes.text_matches import first_places, may_share
from dlong.genotypes.variant_index import Hits, VariantIndex, locus_keys, text_array

# This many names that all point one way show the convention of a whole list.
ENOUGH_TO_SHOW = 20
# HGVS may have moved an indel this far along a repeat.
LONGEST_REPEAT = 100


class Matches(NamedTuple):
    """Pairs of a position among the names and a row of the variant table."""

    name: np.ndarray
    row: np.ndarray


@dataclass(frozen=True, eq=False)
class VariantFinder:
    """Matches a name to an ID first, and then to the change that it spells.

    Attributes
    ----------
    swapped_indels
        The value of --swapped-indels, or None where that option does not apply.
    """

    variants: pd.DataFrame
    genome: Genome
    ref_is_known: bool
    swapped_indels: str | None = None

    @cached_property
    def ids(self) -> pa.Array:
        return text_array(self.variants["id"])

    @cached_property
    def index(self) -> VariantIndex:
        return VariantIndex(self.variants)

    def find(self, names: pa.Array, what: str, account: Account, section: str) -> Matches:
        """Return every row that each name stands for. `what` is a plural, for messages.

        An ID that several variants share, as at a multi-allelic site, stands for all of them,
        unless it spells one.
        """
        by_id = _equal_texts(names, self.ids)
        n_rows = np.bincount(by_id.name, minlength=len(names))
        if (n_rows == 1).all():
            return by_id
        unsettled = np.flatnonzero(n_rows != 1)
        search = _Search(self, _taken(names, unsettled), what, account, section)
        spelled = search.matches()
        if not len(by_id.name) and np.bincount(spelled.name, minlength=len(names)).all():
            return spelled
        is_spelled = np.zeros(len(names), bool)
        is_spelled[unsettled[spelled.name]] = True
        stands = ~is_spelled[by_id.name]
        left = np.flatnonzero((n_rows == 0) & ~is_spelled)
        loose = self._by_loose_id(names.take(left))
        return Matches(
            np.concatenate([by_id.name[stands], unsettled[spelled.name], left[loose.name]]),
            np.concatenate([by_id.row[stands], spelled.row, loose.row]),
        )

    def find_spelled(self, names: pa.Array, what: str, account: Account, section: str) -> Matches:
        """Match by place and alleles alone: after a liftover, an ID may spell another variant."""
        return _Search(self, names, what, account, section).matches()

    def _by_loose_id(self, names: pa.Array) -> Matches:
        """Match one of the IDs that a VCF joins with semicolons, and ``RS7`` to ``rs7``."""
        if not len(names):
            return _equal_texts(names, names)
        ids, names = (pc.split_pattern(texts, ";") for texts in (self.ids, names))
        found = _equal_texts(_small_rs(names.values), _small_rs(ids.values))
        name, row = (pc.list_parent_indices(lists).to_numpy() for lists in (names, ids))
        pairs = np.unique(name[found.name] * len(ids) + row[found.row])
        return Matches(*np.divmod(pairs, len(ids)))


class _Search:
    """The changes that some names spell, one for each ALT, on their way to rows."""

    def __init__(
        self, finder: VariantFinder, names: pa.Array, what: str, account: Account, section: str
    ) -> None:
        self.finder, self.names, self.what = finder, names, what
        self.account, self.section = account, section
        self.spelled = spelled = parse_names(names)
        chromosomes = finder.variants["chrom"].cat.categories
        chrom = chromosomes.get_indexer([finder.genome.normalise(c) for c in spelled.contigs])
        self.sites = locus_keys(chrom[spelled.contig], spelled.position)

        n_changes = np.array([len(ending.changes) for ending in spelled.endings], np.int64)
        self.is_site = (sizes := n_changes[spelled.ending]) == 0
        self.changes = [change for ending in spelled.endings for change in ending.changes]
        self.change = (np.cumsum(n_changes) - n_changes)[spelled.ending]
        self.owner, sites = np.arange(len(sizes)), self.sites
        if (n_changes != 1).any():
            self.change, self.owner = ranges(self.change, sizes), np.repeat(self.owner, sizes)
            sites = sites[self.owner]
        self.keys = sites + np.array([c.shift for c in self.changes], np.int64)[self.change]
        self.growth = np.array([change.growth for change in self.changes], np.int32)[self.change]

    def matches(self) -> Matches:
        if not len(self.sites):
            return Matches(self.owner, self.owner)
        _check_stated_build(self.spelled, self.finder.genome, self.what)
        self._settle_places()
        index = self.finder.index
        hits = index.look_up(self.keys, self.changes, self.change)
        self._check_ref_agrees(hits)
        self._check_hgvs(hits)
        is_direct, is_swapped = self._orders(hits)
        taken = np.where(hits.is_swapped, is_swapped[hits.query], is_direct[hits.query])
        site, site_row = index.at_sites(self.sites[self.is_site])
        owner = np.concatenate([self.owner[hits.query[taken]], np.flatnonzero(self.is_site)[site]])
        return Matches(self.spelled.name[owner], np.concatenate([hits.row[taken], site_row]))

    def _ending_is(self, quality: str) -> np.ndarray:
        has = np.array([getattr(ending, quality) for ending in self.spelled.endings], bool)
        return has[self.spelled.ending][self.owner] if has.any() else np.zeros(len(self.keys), bool)

    def _some(self, queries: np.ndarray) -> str:
        first = self.names[self.spelled.name[self.owner[queries[0]]]].as_py()
        return f"{len(queries):,} of the {self.what}, such as {first[:60]},"

    def _settle_places(self) -> None:
        """Where a name may mean its position or the next, let the genotypes say which."""
        is_open = self._ending_is("may_be_later")
        is_accession = np.array([c.upper().startswith("NC_") for c in self.spelled.contigs])
        if is_accession.any():
            is_open |= is_accession[self.spelled.contig][self.owner] & self._ending_is(
                "may_be_spdi"
            )
        if not len(unsure := np.flatnonzero(is_open)):
            return
        here, later = (
            self.finder.index.look_up(self.keys[unsure] + k, self.changes, self.change[unsure])
            for k in (0, 1)
        )
        lean = np.sign(later.quality - here.quality)
        if abs(lean.sum()) >= ENOUGH_TO_SHOW:
            lean[:] = np.sign(lean.sum())
        is_tied = (lean == 0) & (here.quality > 0)
        if is_tied.any() and lean.sum() == 0:
            raise InputError(
                f"{self._some(unsure[is_tied])} fit two neighbouring variants, because SPDI and "
                "ANNOVAR count positions in their own ways. Write them as in a VCF: 1:300:G:GT."
            )
        self.keys[unsure] += np.where(is_tied, lean.sum(), lean) > 0

    def _check_ref_agrees(self, hits: Hits) -> None:
        """On another build few names match, and half of the shared places have another REF."""
        n_shared, n_foreign = hits.n_shared_snv_places, hits.n_foreign_refs
        few_match = np.count_nonzero(hits.quality) < 0.1 * np.count_nonzero(self.keys >= 0)
        if few_match and n_foreign >= max(ENOUGH_TO_SHOW, 0.3 * n_shared):
            raise InputError(
                f"The {self.what} seem to be on another genome build than the genotypes: of "
                f"{n_shared:,} substitutions at a genotyped position, {n_foreign:,} have a REF "
                "that is not there. Lift them over, or name them by ID."
            )

    def _check_hgvs(self, hits: Hits) -> None:
        lost = np.flatnonzero(self._ending_is("is_hgvs") & (self.growth != 0) & (hits.quality == 0))
        if not len(lost):
            return
        is_near = self.finder.index.has_indel_before(
            self.keys[lost], self.growth[lost], LONGEST_REPEAT
        )
        if is_near.any():
            raise InputError(
                f"{self._some(lost[is_near])} are in HGVS, and may be a genotyped indel of the "
                "same length nearby: only the reference sequence could tell. Write them as in a "
                "VCF: 1:300:GAC:G."
            )

    def _orders(self, hits: Hits) -> tuple[np.ndarray, np.ndarray]:
        """Mark the changes that match as listed, and those that match with swapped alleles.

        A substitution is the same either way round. A swapped indel may be another variant.
        """
        is_indel, rule = self.growth != 0, self.finder.swapped_indels
        direct, swapped = hits.has_direct, hits.has_swapped
        if rule == "match":
            swapped = swapped & ~(is_indel & direct)
        elif rule != "skip" and self._is_opposite(hits, is_indel):
            self.account.note(
                self.section, "The genotypes have REF and ALT opposite to the list's."
            )
            direct = direct & ~is_indel
        else:
            swapped = swapped & ~is_indel
        is_lost = (hits.quality > 0) & ~direct & ~swapped
        for label, marked in (
            ("matched with swapped alleles", swapped & ~direct),
            ("left out as swapped indels", is_lost),
        ):
            if marked.any():
                self.account.count(self.section, f"{self.what} {label}", Count.things(marked.sum()))
        if is_lost.any() and rule != "skip":
            remedy = "--swapped-indels match takes them" if rule else "An ID would match them"
            self.account.warn(
                "{n} indels among the {what} are in the genotypes only with swapped alleles, and "
                "were left out as other variants. {remedy}.",
                n=Count.things(is_lost.sum()),
                what=self.what,
                remedy=remedy,
            )
        return direct, swapped

    def _is_opposite(self, hits: Hits, is_indel: np.ndarray) -> bool:
        """Let the substitutions show whether the genotypes have their alleles in order."""
        only_direct = hits.has_direct & ~hits.has_swapped
        only_swapped = hits.has_swapped & ~hits.has_direct
        n_direct, n_swapped = (only_direct & ~is_indel).sum(), (only_swapped & ~is_indel).sum()
        if not self.finder.ref_is_known:
            self._ask_for_order(is_indel & (hits.quality > 0))
        elif n_direct == 0 and n_swapped >= ENOUGH_TO_SHOW:
            return True
        elif n_swapped or (only_swapped.any() and not only_direct.any()):
            self._ask_for_order(is_indel & hits.has_swapped)
        return False

    def _ask_for_order(self, is_doubtful: np.ndarray) -> None:
        if not is_doubtful.any():
            return
        cause = "The genotypes have them with REF and ALT swapped."
        if not self.finder.ref_is_known:
            cause = "The genotype file does not say which allele is REF: give --bgen-ref."
        remedy = "If they are the same variants, name them by ID or in the genotypes' order."
        if self.finder.swapped_indels:
            remedy = (
                "To go on regardless, --swapped-indels match takes either order, and "
                "--swapped-indels skip only the listed one."
            )
        raise InputError(
            f"{self._some(np.flatnonzero(is_doubtful))} are indels that match or not by the order "
            f"of their alleles, and A>AT is not AT>A. {cause} {remedy}"
        )


def _check_stated_build(spelled: SpelledNames, genome: Genome, what: str) -> None:
    stated = {ending.build for ending in spelled.endings} | {*map(build_of_contig, spelled.contigs)}
    if genome.build and (others := sorted(filter(None, stated - {genome.build}))):
        raise InputError(
            f"The {what} are named on the genome build {others[0]}, and the genotypes are on "
            f"{genome.build}. Lift them over, or name them by ID."
        )


def _taken(texts: pa.Array, places: np.ndarray) -> pa.Array:
    return texts if len(places) == len(texts) else texts.take(places)


def _equal_texts(names: pa.Array, ids: pa.Array) -> Matches:
    if not may_share(names, ids):
        return Matches(*np.zeros((2, 0), np.int64))
    own, found = first_places(ids, names)
    name = np.flatnonzero(found >= 0)
    row = found[name].astype(np.int64)
    repeats = np.flatnonzero(own != np.arange(len(own), dtype=own.dtype))
    is_shared = np.zeros(len(own), bool)
    is_shared[own[repeats]] = True
    if not len(shared := np.flatnonzero(is_shared[row])):
        return Matches(name, row)
    again, repeat = equal_pairs(row[shared], own[repeats])
    return Matches(np.append(name, name[shared[again]]), np.append(row, repeats[repeat]))


def _small_rs(texts: pa.Array) -> pa.Array:
    if not pc.starts_with(texts, "R").true_count:
        return texts
    return pc.replace_substring_regex(texts, r"^R[Ss](\d+)$", r"rs\1")


def find_variants(names: Sequence[str], genotypes: Genotypes, option: str) -> np.ndarray:
    """Return the ascending rows of a few variants, all of which must be there."""
    if not names:
        return np.zeros(0, np.int64)
    finder = VariantFinder(genotypes.variants, genotypes.genome, genotypes.ref_is_known)
    texts = with_further_alts(pa.array([name.strip() for name in names], pa.large_string()))
    found = finder.find(texts, f"variants of {option}", Account(), "")
    for absent in texts.take(np.setdiff1d(np.arange(len(texts)), found.name)).to_pylist():
        either_way = replace(finder, swapped_indels="match")
        if len(either_way.find(pa.array([absent], texts.type), "", Account(), "").row):
            raise InputError(
                f"{option} names {absent!r}, which the genotypes have only with REF and ALT "
                "swapped, and A>AT is not AT>A. If it is the same variant, swap its alleles."
            )
        raise InputError(
            f"{option} names {absent!r}, which the genotypes do not have. "
            "Give a variant's ID, or chrom:pos:ref:alt."
        )
    return np.unique(found.row)


def spelled_labels(variants: pd.DataFrame) -> pa.Array:
    return joined(*(text_array(variants[name]) for name in ("chrom", "position", "ref", "alt")))


def variant_labels(variants: pd.DataFrame) -> np.ndarray:
    """Return each variant's ID or, without one, ``chrom:pos:ref:alt``."""
    ids = variants["id"].to_numpy(object)
    return np.where(ids == "", np.array(spelled_labels(variants), object), ids)
