"""One spelling for each chromosome."""

from collections.abc import Iterable

# PLINK's numbers for human chromosomes. Its XY, PAR1 and PAR2 are parts of X.
ALIASES = {"23": "X", "24": "Y", "25": "X", "26": "MT", "XY": "X", "M": "MT"}
ALIASES |= {"PAR1": "X", "PAR2": "X"}


def normalise(name: str) -> str:
    """Spell ``chr1`` and ``01`` as ``1``, and ``chrX`` and ``23`` as ``X``."""
    short = name.strip().upper().removeprefix("CHR")
    if short.isdecimal():
        short = str(int(short))
    if short.isdecimal() or short in ("X", "Y", "MT") or short in ALIASES:
        return ALIASES.get(short, short)
    return name.strip()


def in_order(names: Iterable[str]) -> list[str]:
    """Sort distinct normalised names: autosomes by number, then X, Y, MT and the rest."""

    def rank(name: str) -> tuple[int, int, str]:
        if name.isdecimal():
            return 0, int(name), ""
        return 1, {"X": 0, "Y": 1, "MT": 2}.get(name, 3), name

    return sorted(set(names), key=rank)
