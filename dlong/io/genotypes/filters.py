"""Which variants may be tested, and which rows repeat another."""

import numpy as np
import pandas as pd

from dlong.core.account import Account
from dlong.core.errors import InputError
from dlong.io.genotypes.lists import listed_samples, listed_variants
from dlong.options.genotypes import GenotypeOptions

SECTION = "genotypes"
PASSING = {"pass", "."}
# No ALT, an upstream deletion that has its own row, and gVCF's "any other allele".
NOT_VARIANTS = ["", "*", "<*>", "<NON_REF>"]


def kept_samples(
    samples: pd.DataFrame, options: GenotypeOptions, account: Account, storage: tuple[str, ...]
) -> np.ndarray:
    kept = np.ones(len(samples), bool)
    if options.keep is not None:
        listed = listed_samples(options.keep, "--keep", samples, account, storage)
        _drop(kept, ~listed, "samples not in --keep", account)
    if options.remove is not None:
        listed = listed_samples(options.remove, "--remove", samples, account, storage)
        _drop(kept, listed, "samples in --remove", account)
    if not kept.any():
        raise InputError(
            f"--keep and --remove leave none of the {len(samples):,} genotyped samples. "
            "A line of either holds an IID, or an FID and an IID."
        )
    return kept


def usable_variants(
    variants: pd.DataFrame, options: GenotypeOptions, account: Account, storage: tuple[str, ...]
) -> np.ndarray:
    usable = np.ones(len(variants), bool)
    rules = {
        "variants that fail FILTER": _failing(variants["filter"], options.allow_filter),
        "rows without an ALT allele of their own": variants["alt"].isin(NOT_VARIANTS).to_numpy(),
        "variants with a negative position": variants["position"].to_numpy() < 0,
    }
    for label, dropped in rules.items():
        if dropped.any():
            _drop(usable, dropped, label, account)
    if options.extract is not None:
        listed = listed_variants(options.extract, "--extract", variants, account, storage)
        _drop(usable, ~listed, "variants not in --extract", account)
    if options.exclude is not None:
        listed = listed_variants(options.exclude, "--exclude", variants, account, storage)
        _drop(usable, listed, "variants in --exclude", account)
    if not usable.any():
        counts = account.counts[SECTION].items()
        losses = "; ".join(
            f"{n:,} {label}" for label, n in counts if label.startswith(("variants", "rows"))
        )
        raise InputError(
            f"No variant is left to test ({losses}). Check --extract, --exclude and --allow-filter."
        )
    return usable


def _drop(kept: np.ndarray, dropped: np.ndarray, label: str, account: Account) -> None:
    account.count(SECTION, label, np.count_nonzero(kept & dropped))
    kept &= ~dropped


def _failing(filters: pd.Series, allowed: tuple[str, ...]) -> np.ndarray:
    accepted = PASSING | {word.lower() for word in allowed}
    fails = [
        "all" not in accepted and not set(words.lower().split(";")) <= accepted
        for words in filters.cat.categories
    ]
    return np.array(fails)[filters.cat.codes.to_numpy()]


def repeats(variants: pd.DataFrame, usable: np.ndarray) -> np.ndarray:
    """Mark all rows of a variant but one: its first usable row, or else its first."""
    locus = variants["chrom"].cat.codes.to_numpy().astype(np.int64) << 41
    locus += variants["position"].to_numpy()
    order = np.argsort(locus, kind="stable")
    as_previous = np.diff(locus[order]) == 0
    rows = np.sort(order[np.r_[as_previous, False] | np.r_[False, as_previous]])
    rows = rows[np.argsort(~usable[rows], kind="stable")]
    shared = variants.iloc[rows]
    columns = (shared[name].tolist() for name in ("position", "id", "ref", "alt"))
    keys = map(_variant_key, rows.tolist(), *columns)
    repeat = np.zeros(len(variants), bool)
    repeat[rows] = pd.DataFrame({"locus": locus[rows], "key": list(keys)}).duplicated().to_numpy()
    return repeat


def _variant_key(row: int, position: int, name: str, ref: str, alt: str) -> str:
    """Spell alike the rows of one locus that are the same variant."""
    ref, alt = ref.upper(), alt.upper()
    if position <= 0 or alt.startswith("<") or "0" in (ref, alt):
        # Place or alleles are unknown, so only a name can show that two rows are one.
        return f"{name or row} {ref} {alt}"
    # A site with a longer REF pads its other alleles.
    while min(len(ref), len(alt)) > 1 and ref[-1] == alt[-1]:
        ref, alt = ref[:-1], alt[:-1]
    # Swapped alleles of a SNV are the same variant; those of an indel need not be.
    return " ".join(sorted((ref, alt)) if len(ref) == len(alt) == 1 else (ref, alt))
