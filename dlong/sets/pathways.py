"""Genes that limit the sets: those of --genes, a list, or an entry of a GMT file."""

import re
from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from dlong.core.account import Account, Count, some_names
from dlong.core.errors import InputError
from dlong.core.variant_sets import VariantSets
from dlong.files.separators import separator_of, split_cells
from dlong.files.tables import list_lines, source_name
from dlong.files.text import as_location
from dlong.options.base import Source
from dlong.sets.set_files import is_summary
from dlong.sets.set_names import count, find_genes, gene_key

HEADERS = ("gene", "genes", "symbol", "gene_symbol", "gene_name", "gene_id", "name")
SHOWN, MOST_TITLE_LINES = 5, 10


def limit_to_genes(sets: VariantSets, words: Sequence[str], account: Account) -> VariantSets:
    """Keep the sets that these words name, or that the files among them list. All must exist."""
    known = {gene_key(name): name for name in (*sets.gene_id, *sets.gene)}
    genes = []
    for word in words:
        # A folder of results may bear a gene's name.
        is_file = gene_key(word) not in known and (
            re.search(r"/|\.(txt|[ct]sv|list|gz|xlsx|gmt)$", word) or as_location(word).exists()
        )
        genes += read_pathway(word) if is_file else [word]
    is_kept, absent = find_genes(genes, sets.gene, sets.gene_id)
    kept = np.flatnonzero(is_kept)
    if absent:
        near = get_close_matches(gene_key(absent[0]), known, 3, 0.7)
        hint = f" Similar names: {', '.join(known[key] for key in near)}." if near else ""
        raise InputError(
            f"--genes names {some_names(absent)}, which the sets do not have. "
            f"They have names such as {sets.gene[0]}.{hint}"
        )
    count(account, "sets left out by --genes", len(sets) - len(kept))
    n_chosen, n_all = np.count_nonzero(sets.sizes[kept]), np.count_nonzero(sets.sizes)
    if n_chosen < n_all:
        account.warn(
            "--genes keeps {n} of {total} genes, and significance counts only those, so it holds "
            "only if they were chosen without a look at these data. For all, Bonferroni's "
            "threshold is {threshold:.2g}.",
            n=Count.things(n_chosen),
            total=Count.things(n_all),
            threshold=0.05 / n_all,
        )
    listed = tuple(chrom for chrom in sets.listed_chromosomes if chrom in set(sets.chrom[kept]))
    return replace(sets.take(kept), listed_chromosomes=listed)


def limit_to_pathway(
    sets: VariantSets, source: Source, entry: str | None, account: Account
) -> VariantSets:
    """Keep the sets of a pathway, which may well have genes that they lack."""
    genes = read_pathway(source, entry)
    is_kept, absent = find_genes(genes, sets.gene, sets.gene_id)
    kept, listed = np.flatnonzero(is_kept), set(map(gene_key, genes))
    if not len(kept):
        raise InputError(
            f"None of the {len(listed):,} names in {source_name(source)} is among the sets, which "
            f"have names such as {sets.gene[0]}. Use the same kind of name in both and, if it is "
            "a GMT file, give --pathway-name."
        )
    account.count("pathway", "genes listed", Count.things(len(listed)))
    account.count("pathway", "genes not among the sets", Count.things(len(absent)))
    if absent:
        account.warn(
            "{n} of the pathway's {total} genes are not among the sets, and are left out: "
            "{names}{more}",
            n=Count.things(len(absent)),
            total=Count.things(len(listed)),
            names=", ".join(absent[:SHOWN]),
            more=", ..." * (len(absent) > SHOWN),
        )
    return sets.take(kept)


def read_pathway(source: Source, entry: str | None = None) -> list[str]:
    """Return the genes of a GMT entry, or of a list or table."""
    name = source_name(source)
    lines = [(number, line) for number, line in list_lines(source) if line[0] != "#"]
    if entry is not None or re.search(r"\.gmt(\.\w+)?$", name, re.IGNORECASE):
        genes = _gmt_entry(lines, entry, name)
    else:
        genes = _listed([line for _, line in lines if not is_summary(line)])
    if not genes:
        raise InputError(f"{name} lists no gene.")
    return genes


def _listed(lines: list[str]) -> list[str]:
    """Read the column headed as genes, or else the first before a tab, or else every word."""
    for at, line in enumerate(lines[: min(MOST_TITLE_LINES, len(lines) - 1)]):
        separator = separator_of(line)
        names = [name.casefold().replace(" ", "_") for name in split_cells(line, separator)]
        columns = [names.index(name) for name in HEADERS if name in names]
        rows = [split_cells(row, separator) for row in lines[at + 1 :] if columns]
        # A title may have the word "genes" too, but the rows do not line up beneath it.
        if columns and (separator != " " or len(names) in (1, len(rows[0]))):
            lines = [row[columns[0]] for row in rows if len(row) > columns[0]]
            break
    else:
        lines = [line.partition("\t")[0] for line in lines] if len(lines) > 1 else lines
    genes = re.findall(r'[^\s,;"]+', " ".join(lines))
    return genes[1:] if genes and genes[0].casefold() in HEADERS else genes


def _gmt_entry(lines: list[tuple[int, str]], entry: str | None, name: str) -> list[str]:
    entries: dict[str, list[tuple[int, list[str]]]] = {}
    for number, line in lines:
        fields = split_cells(line, "\t")
        entries.setdefault(fields[0].upper(), []).append((number, fields))
    if not any("\t" in line for _, line in lines):
        raise InputError(
            f"{name} is not a GMT file, whose lines hold a name, a description and genes, with "
            "tabs between. A plain list of genes needs no --pathway-name, and another suffix."
        )
    if entry is None and len(entries) > 1:
        raise InputError(
            f"{name} has {len(entries):,} entries, such as {next(iter(entries))}. "
            "Choose one with --pathway-name."
        )
    wanted = next(iter(entries)) if entry is None else entry.strip().upper()
    if wanted not in entries:
        near = [other for other in entries if wanted in other] or get_close_matches(wanted, entries)
        hint = f" Similar names: {', '.join(near[:SHOWN])}." if near else ""
        raise InputError(f"{name} has no entry {entry!r} among its {len(entries):,}.{hint}")
    (first, fields), *repeats = entries[wanted]
    for number, other in repeats:
        if set(other[2:]) != set(fields[2:]):
            raise InputError(
                f"{name}, lines {first} and {number}: two entries are named {fields[0]}, with "
                "different genes. Rename one."
            )
    # Enrichr's files put a weight after each gene and a comma.
    return [gene for field in fields[2:] if (gene := field.partition(",")[0])]
