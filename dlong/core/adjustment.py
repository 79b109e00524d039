"""The steps that allow for the genetic background, and which of them a model took.

The options import this, so it must not import NumPy.
"""

from dataclasses import dataclass, field
from typing import Literal, get_args

Step = Literal["ancestry", "relatives", "polygenic"]
ANCESTRY, RELATIVES, POLYGENIC = STEPS = get_args(Step)
# Where a step's answer came from.
COMMON, RARE, MATRIX, GIVEN = "common variants", "rare variants", "relationship matrix", "given"


@dataclass(frozen=True)
class Adjustment:
    """How one null model allows for the genetic background. A step in neither dict was not asked.

    Attributes
    ----------
    sources
        For each of `STEPS` that was taken: `COMMON`, `RARE`, `MATRIX` or `GIVEN`.
    unadjusted
        For each step that the data could not support: why, and how to mend it.
    components
        By its term in the mean model, each component's share of the variants' variance.
    pairs
        The number of related pairs in each of `heredity.DEGREES`.
    explained
        By the name of a kind, the share of its scores' variance that the other variants predict
        in people who were held out or, for `MATRIX`, that the matrix takes.
    """

    sources: dict[str, str] = field(default_factory=dict)
    unadjusted: dict[str, str] = field(default_factory=dict)
    components: dict[str, float] = field(default_factory=dict)
    pairs: dict[str, int] = field(default_factory=dict)
    explained: dict[str, float] = field(default_factory=dict)

    @property
    def caveat(self) -> str:
        """Say what is unadjusted and how to mend it, in one line; "" if nothing is."""
        if not self.unadjusted:
            return ""
        *most, last = (
            "the polygenic background" if step == POLYGENIC else step for step in self.unadjusted
        )
        steps = f"{', '.join(most)} or {last}" if most else last
        return f"Not adjusted for {steps}. {' '.join(dict.fromkeys(self.unadjusted.values()))}"
