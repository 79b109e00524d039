"""Options that name the genotypes, and choose among their samples and variants."""

from dataclasses import dataclass
from typing import Literal

from dlong.options.base import Options, Source, option


@dataclass(frozen=True, kw_only=True)
class GenotypeFileOptions(Options):
    """Genotype files."""

    geno: tuple[Source, ...] = option(
        (),
        "a VCF Zarr store, or .bed, .pgen, .bgen, VCF or BCF files of one cohort",
        metavar="FILE",
        many=True,
    )
    bgen_sample: tuple[str, ...] = option(
        (),
        ".sample files; each BGEN takes the one of its size (default: the one beside it)",
        metavar="FILE,FILE",
    )
    bgen_ref: Literal["first", "last"] | None = option(None, "which allele of a BGEN is REF")
    sex_file: Source = option(
        None, "table of IID and sex, which overrides the genotypes' own", metavar="FILE"
    )


@dataclass(frozen=True, kw_only=True)
class GenotypeOptions(GenotypeFileOptions):
    """Genotypes."""

    keep: Source = option(None, "use only these people: IID, or FID IID", metavar="FILE")
    remove: Source = option(None, "leave out these people", metavar="FILE")
    extract: Source = option(
        None, "use only these variants: ID, or chrom:pos:ref:alt", metavar="FILE"
    )
    exclude: Source = option(None, "leave out these variants", metavar="FILE")
    allow_filter: tuple[str, ...] = option(
        (), "FILTER values to accept besides PASS and '.', or 'all'", metavar="A,B"
    )
    hard_calls: bool = option(False, "use the calls where a file has both calls and dosages")
    par: Literal["auto", "b37", "b38", "none"] = option(
        "auto", "pseudo-autosomal regions of X, where the file does not label them"
    )
