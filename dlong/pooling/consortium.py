"""One trait's cohorts, with their genes, masks and limits laid on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from dlong.association.row_evidence import ESTIMATES, no_evidence
from dlong.core.account import Account, Count
from dlong.core.chromosomes import in_order
from dlong.core.errors import InputError
from dlong.core.kinds import Kind
from dlong.core.variant_sets import VariantSets
from dlong.options.meta import MetaOptions
from dlong.pooling.common_units import require_same, set_factors
from dlong.pooling.members import SECTION, Member
from dlong.sets.mask_rules import Rule
from dlong.sets.set_names import VERSIONED_ID

_LIFT = "Lift one cohort's genotypes over, or pool --summary genes of named genes."


@dataclass(eq=False)
class Consortium:
    """What the tasks need to know. `choices.apply_choices` may change the last few.

    Attributes
    ----------
    sets
        The genes and masks. They list real variants, by their keys, only if `has_own_sets`.
    by_variants
        Whether variants' scores are pooled, as opposed to rows' results.
    rows_apply
        Whether the cohorts' rows still answer the question, for kinds that have no variants.
    cohort_masks, rules
        The masks that the cohorts defined, and the analyst's rules over them.
    known
        The keys of the variants to adjust for, by chromosome.
    """

    trait: str
    unit: str
    members: list[Member]
    kinds: list[Kind]
    sets: VariantSets
    limits: tuple[float, ...]
    by_variants: bool
    weights: str
    cohort_masks: tuple[str, ...]
    rows_apply: bool = True
    has_own_sets: bool = False
    min_mac: float = 0
    rules: list[Rule] = field(default_factory=list)
    known: dict[str, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(
        cls, trait: str, members: list[Member], options: MetaOptions, account: Account
    ) -> "Consortium":
        kinds = list(dict.fromkeys(each.kind for m in members for each in m.about.kinds))
        unit = set_factors(trait, members, kinds, options, account)
        coarse = [member.name for member in members if not member.about.has_variants]
        if 0 < len(coarse) < len(members):
            account.warn(
                "For {trait}, rows are pooled, not variants, since {names} sent --summary genes.",
                trait=trait,
                names=", ".join(coarse),
            )
        by_variants = not coarse and len(members) > 1
        if by_variants or any(member.about.are_windows for member in members):
            require_same(trait, members, "the genome build", lambda m: m.about.build, _LIFT)
        if not options.weights:
            remedy = "Have one run again, or with --summary variants choose --weights here."
            require_same(trait, members, "--weights", lambda m: m.about.weights, remedy)
        rule = "Give every cohort the same file of weights, or none."
        require_same(trait, members, "the use of given weights", _weight_rule, rule)
        if adjusted := [m.name for m in members if any(p.about.n_conditioned for p in m.parts)]:
            names = ", ".join(adjusted)
            account.warn("{names} used --condition, and stays adjusted for it.", names=names)
        genes = _match_genes(trait, members, by_variants, account)
        masks, controls = _match_masks(trait, members, account)
        sets = VariantSets(
            gene=genes["gene"].to_numpy(object),
            gene_id=genes["gene_id"].to_numpy(object),
            chrom=genes["chrom"].to_numpy(object),
            start=genes["start"].to_numpy(np.int64),
            end=genes["end"].to_numpy(np.int64),
            offsets=np.arange(len(genes) + 1),
            variant=np.zeros(len(genes), np.int64),
            n_listed=np.zeros((len(genes), len(masks)), np.int64),
            masks=masks,
            controls=controls,
            weight_rule="multiply" if members[0].about.weight_rule == "multiply" else "replace",
        )
        limits = _match_limits(trait, members, bool(coarse), account)
        weights = options.weights or members[0].about.weights
        return cls(trait, unit, members, kinds, sets, limits, by_variants, weights, masks)

    @property
    def is_binary(self) -> bool:
        return self.members[0].about.family == "binomial"

    @property
    def identity(self) -> tuple:
        """The summaries' checksums and every choice, but no path."""
        members = [
            ([(p.about, p.arrays) for p in m.parts], m.gene_of, m.trait_factor, m.time_factor)
            for m in self.members
        ]
        return replace(self, members=[]), members

    def keep(self, places: np.ndarray, sets: VariantSets) -> None:
        """Go on with these sets, which stand for the present ones at these places."""
        self.sets = sets
        for member in self.members:
            member.gene_of = np.append(member.gene_of, -1)[places]

    def evidence(self) -> np.ndarray:
        """Return the members' rows in common units, shape (members, sets, masks, limits, kinds)."""
        shape = len(self.sets), len(self.sets.masks), len(self.limits), len(self.kinds)
        found = no_evidence((len(self.members), *shape))
        for member, rows in zip(self.members, found, strict=True) if self.rows_apply else ():
            sizes = np.bincount(member.genes["part"], minlength=len(member.parts))
            own = np.concatenate(
                [part.rows(n) for part, n in zip(member.parts, sizes, strict=True)]
            )
            limit_of = pd.Index(member.about.limits).get_indexer(self.limits)
            kind_of = [member.place_of(kind) for kind in self.kinds]
            axes = [np.array(a) for a in (member.gene_of, member.mask_of, limit_of, kind_of)]
            rows[np.ix_(*(a >= 0 for a in axes))] = own[np.ix_(*(a[a >= 0] for a in axes))]
            factor, relative = np.array([member.factors(kind) for kind in self.kinds]).T
            for name in ("variance", "kernel_scale"):
                rows[name] /= factor**2
            for pair in ESTIMATES:
                for name in pair:
                    rows[name] *= factor if pair == ESTIMATES[0] else relative
        return found


def same_genes(known: pd.DataFrame, own: pd.DataFrame) -> np.ndarray:
    """Return each of `own`'s place in `known`, or -1: by its ID without a version, else by name."""

    def keys(table: pd.DataFrame, column: str) -> pd.Series:
        names = table[column].astype(str).str.replace(VERSIONED_ID.pattern, r"\1", regex=True)
        return (table["chrom"].astype(str) + " " + names).reset_index(drop=True)

    places = np.full(len(own), -1)
    for ours, theirs in (("gene_id",) * 2, ("gene",) * 2, ("gene_id", "gene"), ("gene", "gene_id")):
        free = keys(known, ours).drop(places[places >= 0]).drop_duplicates(keep=False)
        left = keys(own, theirs)[places < 0].drop_duplicates(keep=False)
        places[left.index] = np.append(free.index, -1)[pd.Index(free).get_indexer(left)]
    return places


def _weight_rule(member: Member) -> str:
    return member.about.weight_rule or "none"


def _match_genes(
    trait: str, members: Sequence[Member], by_variants: bool, account: Account
) -> pd.DataFrame:
    genes, places = members[0].genes, [np.arange(len(members[0].genes))]
    for member in members[1:]:
        own = member.genes
        is_new = (place := same_genes(genes, own)) < 0
        ours, theirs = genes.iloc[place[~is_new]], own[~is_new]
        apart = (ours["start"].to_numpy() > theirs["end"]) | (
            ours["end"].to_numpy() < theirs["start"]
        )
        # A listed set spans only its variants, and two cohorts may have one each.
        is_long = (theirs["end"] > theirs["start"]) & (ours["end"] > ours["start"]).to_numpy()
        if by_variants and apart[is_long].mean() > 0.5:
            raise InputError(
                f"{member.name} seems to be on another genome build than {members[0].name}: most "
                f"genes lie elsewhere, such as {theirs['gene'][apart].iloc[0]}. {_LIFT}"
            )
        place[is_new] = len(genes) + np.arange(is_new.sum())
        genes, places = pd.concat([genes, own[is_new]], ignore_index=True), [*places, place]
    chromosomes = pd.Index(in_order(genes["chrom"].unique()))
    order = np.argsort(chromosomes.get_indexer(genes["chrom"]), kind="stable")
    n_holders = np.bincount(np.concatenate(places))
    for member, place in zip(members, places, strict=True):
        if len(members) > 1 and (n_holders[place] == 1).all():
            other = members[member is members[0]]
            raise InputError(
                f"{member.name} shares no gene with another cohort. It has names such as "
                f"{member.genes['gene'][0]}, and {other.name} such as {other.genes['gene'][0]}. "
                "The cohorts need the same names or IDs, on the same chromosomes."
            )
        member.gene_of = pd.Index(place).get_indexer(order)
        label = f"genes that {member.name} lacks"
        account.count(f"genes for {trait}", label, Count.things(len(genes) - len(place)))
        if n_lost := member.genes["is_lost"].astype(bool).sum():
            account.warn(
                "{name}'s scan could not finish {n} genes, which go without it.",
                name=member.name,
                n=Count.things(n_lost),
            )
    genes = genes.iloc[order]
    is_repeat = genes["gene_id"].duplicated()
    return genes.assign(
        gene_id=genes["gene_id"].mask(is_repeat, genes["gene_id"] + genes.index.map("#{}".format))
    )


def _match_masks(
    trait: str, members: Sequence[Member], account: Account
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Masks are the same if their definitions are. Return the names, and those of the controls."""
    names: dict[str, str] = {}
    for member in members:
        for name, definition in zip(member.about.masks, member.about.definitions, strict=True):
            if names.get(name, definition) != definition:
                first = next(each for each in members if name in each.about.masks)
                raise InputError(
                    f"The mask {name} is '{names[name] or 'every variant'}' in {first.name} and "
                    f"'{definition or 'every variant'}' in {member.name}. One of them must scan "
                    "again with the other's definition, or under another name."
                )
            if member is members[0] or definition not in names.values():
                names[name] = definition
    for member in members:
        own = member.about.definitions
        member.mask_of = [own.index(each) if each in own else -1 for each in names.values()]
    held = np.array([member.mask_of for member in members]) >= 0
    for member, has in zip(members, held, strict=True):
        if len(members) > 1 and (held.sum(axis=0)[has] == 1).all():
            other = members[member is members[0]]
            raise InputError(
                f"{member.name} shares no mask with another cohort. It has {_masks(member)}, and "
                f"{other.name} has {_masks(other)}. They need the same definitions."
            )
        if lacking := ", ".join(name for name, own in zip(names, has, strict=True) if not own):
            account.warn(
                "For {trait}, {name} has no mask defined like {masks}.",
                trait=trait,
                name=member.name,
                masks=lacking,
            )
    controls = {name for member in members for name in member.about.controls}
    return tuple(names), tuple(name for name in names if name in controls)


def _masks(member: Member) -> str:
    pairs = zip(member.about.masks, member.about.definitions, strict=True)
    return ", ".join(f"{name} ({definition or 'every variant'})" for name, definition in pairs)


def _match_limits(
    trait: str, members: Sequence[Member], by_rows: bool, account: Account
) -> tuple[float, ...]:
    own = [set(member.about.limits) for member in members]
    if by_rows and not set.intersection(*own):
        listed = "; ".join(f"{m.name} has {m.about.limits}" for m in members)
        raise InputError(f"No limit on frequency is in every cohort: {listed}. Agree on --max-maf.")
    every = set.union(*own)
    for member, limits in zip(members, own, strict=True):
        if by_rows and limits != every:
            lacking = ", ".join(f"{x:g}" if x else "singletons" for x in sorted(every - limits))
            account.warn(
                "For {trait}, {name} has no rows at the limit {limits}.",
                trait=trait,
                name=member.name,
                limits=lacking,
            )
    account.note(
        SECTION, "{trait} is in {names}.", trait=trait, names=", ".join(m.name for m in members)
    )
    return tuple(sorted(every))
