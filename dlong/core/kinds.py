"""A kind of score is one question about a gene. This says what it is called and how it is told.

A null model holds `PersonScores` for each of its kinds, and whatever comes after loops over them.
A kind is plain data, stored with models and results, so a new one is defined beside its scores.
"""

import json
import re
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal


@dataclass(frozen=True)
class Kind:
    """Kinds of one name are equal, whatever their words.

    Attributes
    ----------
    name
        The suffix of its columns, such as ``time`` or ``by_statin``.
    title
        A heading, such as "Change over time".
    aspect
        What a hit changes: "the trait's course".
    effect, unit
        The noun for its beta, and that beta's unit. ``{trait}`` stands for the trait's own.
    plot, modifier
        What shows a hit: carriers' mean over time, their spread, or their mean on each side of
        the column that has this name in `Cohort.modifiers`.
    least_carriers
        A row is tested only with this many carriers who inform these scores.
    on_request
        Whether a scan leaves it out unless ``--tests`` names it.
    is_control
        Whether it only helps to judge the hits of other kinds, and has none of its own.
    more, less
        For a control, what a positive and a negative effect say of carriers: "seen more often".
    is_predicted
        Whether a polygenic prediction is made for it, and subtracted.
    joint
        Whether its test is also combined with the level's.
    sides
        For gene by a column, its low and its high value in words. A row has the effect at each.
    renamed
        Columns that do not simply take the suffix.
    """

    name: str
    title: str = field(compare=False, repr=False)
    aspect: str = field(compare=False, repr=False)
    effect: str = field(default="effect", compare=False, repr=False)
    unit: str = field(default="{trait}", compare=False, repr=False)
    plot: Literal["course", "spread", "sides"] = field(default="course", compare=False, repr=False)
    modifier: str = field(default="", compare=False, repr=False)
    least_carriers: int = field(default=1, compare=False, repr=False)
    on_request: bool = field(default=False, compare=False, repr=False)
    is_control: bool = field(default=False, compare=False, repr=False)
    more: str = field(default="", compare=False, repr=False)
    less: str = field(default="", compare=False, repr=False)
    is_predicted: bool = field(default=False, compare=False, repr=False)
    joint: bool = field(default=False, compare=False, repr=False)
    sides: tuple[str, ...] = field(default=(), compare=False, repr=False)
    renamed: dict[str, str] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        # JSON gives back a list.
        object.__setattr__(self, "sides", tuple(self.sides))

    @property
    def label(self) -> str:
        """The name in a sentence, or after a test's: "LSKAT by statin"."""
        return self.name.replace("_", " ", 1)

    @property
    def has_traits_unit(self) -> bool:
        """Whether its effect is a difference in the trait, as opposed to one in its spread, say."""
        return "{trait}" in self.unit

    @property
    def is_rate(self) -> bool:
        """Whether its effect depends on the unit of time."""
        return self.unit.endswith("per unit of time")

    def column(self, name: str) -> str:
        """Return this kind's name for a column of the level, such as ``p_lskat``."""
        if name not in self._columns:
            self._columns[name] = name if self == LEVEL else self._suffixed(name)
        return self._columns[name]

    @cached_property
    def _columns(self) -> dict[str, str]:
        """A scan asks for each column at every gene."""
        return {}

    def _suffixed(self, name: str) -> str:
        if name.startswith("mlog10p_"):
            return "mlog10" + self._suffixed(name.removeprefix("mlog10"))
        return self.renamed.get(name, f"{name}_{self.name}")


LEVEL = Kind("level", "Level", "the trait's level", is_predicted=True)
TIME = Kind(
    "time",
    "Change over time",
    "the trait's course",
    effect="slope",
    unit="{trait} per unit of time",
    on_request=True,
    is_predicted=True,
    joint=True,
    renamed={
        "beta_lbt": "beta_time",
        "se_lbt": "se_time",
        "p_joint": "p_joint",
        "status": "time_status",
        "n_carriers": "n_time_carriers",
    },
)


def describe(kinds: Iterable[Kind]) -> dict[Hashable, str]:
    """Return the attributes by which a table of results says which kinds it holds."""
    return {"kinds": json.dumps([asdict(kind) for kind in kinds])}


def kinds_in(table: Any) -> list[Kind]:
    """Return the kinds in a Dataset or DataFrame of rows or genes: the level first, no controls.

    A table that was read from text has lost its attributes, and is known by its columns.
    """
    kinds = [kind for kind in _described(table) if kind != LEVEL and _marks(kind) & set(table)]
    known = set().union(*map(_marks, kinds))
    for column in table:
        if column not in known and (found := re.fullmatch("mlog10p_(?:lbt|gene)_(.+)", column)):
            plain = Kind(found[1], found[1].capitalize(), f"the trait's {found[1]}")
            kinds.append(TIME if plain == TIME else plain)
    return [LEVEL, *dict.fromkeys(kinds)]


def controls_in(table: Any) -> list[Kind]:
    """Return the control kinds that a table has a p-value for, such as ``p_visits``."""
    names = [found[1] for column in table if (found := re.fullmatch("mlog10p_(.+)", column))]
    plain = [Kind(name, name.capitalize(), name, is_control=True) for name in names]
    described = {kind: kind for kind in _described(table)}
    return [described.get(kind, kind) for kind in plain if kind.column("beta_allele") in table]


def _described(table: Any) -> list[Kind]:
    return [Kind(**each) for each in json.loads(table.attrs.get("kinds", "[]"))]


def _marks(kind: Kind) -> set[str]:
    """Return the columns that show a kind: in a table of rows, and in one of genes."""
    return {kind.column("mlog10p_lbt"), kind.column("mlog10p_gene")}
