"""The identifiers and chromosomes by which sets are shown, chosen and counted."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import SupportsInt

import numpy as np
import pandas as pd

from dlong.core import chromosomes
from dlong.core.account import Account, Count, Message
from dlong.core.chromosomes import Genome
from dlong.core.errors import InputError

SECTION = "sets"
MISSING = {"", ".", "-", "--", "?", "na", "n/a", "n.a.", "<na>", "nan", "null", "none", "missing"}
MISSING |= {"unknown", "\\n", "#n/a", "#ref!", "#value!", "#name?"}
# What a spreadsheet makes of MARCH1 or SEPT2.
DATE = re.compile(r"\d{1,2}-(Mar|Sep|Oct|Dec)|(Mar|Sep|Oct|Dec)-\d\d|\d{4}-\d\d-\d\d([ T].*)?")
# An Ensembl ID with a version, which changes between releases while the gene stays.
VERSIONED_ID = re.compile(r"^(ENS[A-Z]*\d+)\.\d+$")


def count(account: Account, label: str, number: SupportsInt) -> None:
    account.count(SECTION, label, Count.things(number))


def gene_key(name: str) -> str:
    """Return what stays of a name or ID without its letter case and Ensembl version."""
    return VERSIONED_ID.sub(r"\1", name.upper())


def find_genes(
    typed: Iterable[str], gene: Iterable[str], gene_id: Iterable[str]
) -> tuple[np.ndarray, list[str]]:
    """Mark the entries that users mean by these names or IDs, and list the names that fit none.

    A name means the entries that spell it exactly or, without any, those with its `gene_key`.
    """
    columns = [pd.Series(list(column), dtype=object) for column in (gene, gene_id)]
    spellings, alike = {*columns[0], *columns[1]}, defaultdict(list)
    for spelling in spellings:
        alike[gene_key(spelling)].append(spelling)
    meant = {name: [name] if name in spellings else alike[gene_key(name)] for name in typed}
    found = set[str]().union(*meant.values())
    absent = {gene_key(name): name for name, own in meant.items() if not own}
    return (columns[0].isin(found) | columns[1].isin(found)).to_numpy(), list(absent.values())


def is_missing(chrom: str) -> bool:
    return chrom.lower().removeprefix("chr") in MISSING


def normalised(names: "pd.Series[str] | Sequence[str]", genome: Genome) -> np.ndarray:
    """Spell each chromosome's name as the genotypes' are."""
    codes, distinct = pd.factorize(np.asarray(names, object))
    return np.array([genome.normalise(name) for name in distinct], object)[codes]


def distinct_ids(names: list[str], account: Account) -> np.ndarray:
    """Number the names that repeat, in the order given: ``Y_RNA#1``, ``Y_RNA#2``."""
    times, taken, last = Counter(names), set(names), Counter[str]()
    ids = np.array(names, object)
    for index, name in enumerate(names):
        while times[name] > 1 and ids[index] in taken:
            last[name] += 1
            ids[index] = f"{name}#{last[name]}"
    if last:
        count(account, "sets that share a name", sum(times[name] for name in last))
        account.note(
            SECTION, Message("Sets that share a name are tested apart, as NAME#1, NAME#2 and on.")
        )
    if dates := [name for name in times if DATE.fullmatch(name)]:
        account.warn(
            "{n} gene names look like dates, such as {example}: a spreadsheet may have changed "
            "names like MARCH1. They are tested under the names given.",
            n=Count.things(len(dates)),
            example=repr(dates[0]),
        )
    return ids


def on_chromosomes(
    chrom: np.ndarray, wanted: tuple[str, ...], genome: Genome, account: Account
) -> np.ndarray:
    """Mark the sets that --chrom keeps."""
    if not wanted:
        return np.ones(len(chrom), bool)
    kept = pd.Series(chrom).isin(normalised(wanted, genome)).to_numpy()
    if not kept.any():
        raise InputError(
            f"--chrom {','.join(wanted)} leaves no set: they are on {some_chromosomes(chrom)}."
        )
    count(account, "sets on other chromosomes than --chrom", np.count_nonzero(~kept))
    return kept


def some_chromosomes(chrom: "np.ndarray | pd.Series[str]") -> str:
    names = chromosomes.in_order(pd.unique(chrom))
    shown = names if len(names) <= 6 else [*names[:3], "...", names[-1]]
    return f"chromosome{'s' * (len(names) > 1)} {', '.join(shown)}"
