"""The tests of single variants as GWAS-SSF 1.1: a table for each trait, with its YAML file.

A table is a series of gzip members, so workers compress their own lines, and tables join by
appending.
"""

import gzip
import hashlib
import shutil
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import yaml

from dlong import __version__
from dlong.core.chromosomes import HUMAN_AUTOSOMES, Genome
from dlong.core.kinds import LEVEL, Kind
from dlong.core.null_model import LOG, NullModel
from dlong.files.storage import Location
from dlong.outputs.results import FORMULA_START

EXTENSION, METADATA, MISSING = ".tsv.gz", "-meta.yaml", "#NA"
NUMBER_OF = {"X": "23", "Y": "24", "MT": "25"}
# What is known of a variant before its test. `frequency` is that of ALT.
COUNTS = np.dtype([("n", np.int64), *((name, float) for name in ("frequency", "mac", "call_rate"))])

_REQUIRED = (
    *("chromosome", "base_pair_location", "effect_allele", "other_allele"),
    *("beta", "standard_error", "effect_allele_frequency", "p_value"),
)
_OF_VARIANT = ("rsid", "variant_id", "ref_allele", "n", "id")
NAMES = ("chromosome", "base_pair_location", "effect_allele", "variant_id", "id")
OF_CARRIERS = "effect_allele_frequency", "n"
_INTERVAL = {"ci_lower": "lower_allele", "ci_upper": "upper_allele"}
_OF_POSITIVE = {"percent": "percent_allele"} | {n: n for n in ("lower_percent", "upper_percent")}
_OF_RANKED = {name: name for name in ("beta_sd", "se_sd")}


@dataclass(frozen=True)
class SsfLayout:
    """The columns of one trait's table. `effects` has the result that each further one holds."""

    kinds: list[Kind]
    effects: dict[str, str]
    is_numbered: bool
    ref_is_known: bool

    @classmethod
    def of(
        cls, model: NullModel, kinds: list[Kind], genome: Genome, ref_is_known: bool
    ) -> "SsfLayout":
        effects = dict(_INTERVAL)
        if model.family == "binomial":
            effects["odds_ratio"] = "odds_ratio"
        else:
            effects |= _OF_POSITIVE if LOG in model.level.scales else {}
            effects |= _OF_RANKED if model.transform == "rank" else {}
        return cls(kinds, effects, genome.n_autosomes == HUMAN_AUTOSOMES, ref_is_known)

    def header(self) -> bytes:
        names = [*_REQUIRED, *_OF_VARIANT, *self.effects, "mlog10p"]
        for kind in self.kinds[1:]:
            names += (column(n, kind) for n in ("beta", "standard_error", "p_value", "mlog10p"))
        return _compress(("\t".join(names) + "\n").encode())

    def lines(self, variants: pd.DataFrame, counts: np.ndarray, results: np.ndarray) -> bytes:
        """Spell variants of one chromosome. `results` has the shape (variants, kinds)."""
        if variants.empty:
            return b""
        chrom = variants["chrom"].iloc[0]
        chrom = _text([NUMBER_OF.get(chrom, chrom) if self.is_numbered else chrom])[0]
        position, level = _numbers(variants["position"].to_numpy()), results[:, 0]
        name, ref, alt = (_text(variants[each].to_numpy(object)) for each in ("id", "ref", "alt"))
        cells = [chrom, position, alt, ref, _numbers(level["beta_allele"])]
        cells += _numbers(level["se_allele"]), _numbers(counts["frequency"]), _p(level["mlog10p"])
        cells.append(pc.if_else(pc.match_substring_regex(name, r"^rs\d+$"), name, MISSING))
        cells.append(pc.binary_join_element_wise(chrom, position, ref, alt, "_"))
        cells += "OA" if self.ref_is_known else MISSING, _numbers(counts["n"]), name
        for heading, source in (self.effects | {"mlog10p": "mlog10p"}).items():
            # Beside an odds ratio, the Catalog takes the interval to be the ratio's.
            is_ratio = heading in _INTERVAL and "odds_ratio" in self.effects
            cells.append(_numbers(np.exp(level[source]) if is_ratio else level[source]))
        for own in results.T[1:]:
            cells += _numbers(own["beta_allele"]), _numbers(own["se_allele"])
            cells += _p(own["mlog10p"]), _numbers(own["mlog10p"])
        return _compress(
            "\n".join([*pc.binary_join_element_wise(*cells, "\t").tolist(), ""]).encode()
        )


def column(name: str, kind: Kind) -> str:
    return name if kind == LEVEL else f"{name}_{kind.name}"


def _compress(text: bytes) -> bytes:
    return gzip.compress(text, compresslevel=1, mtime=0)


def _text(values: Any) -> pa.Array:
    """Users' text stays in its cell, and starts no formula."""
    text = pc.replace_substring_regex(pa.array(values, pa.string()), FORMULA_START, r"'\1")
    text = pc.replace_substring_regex(text, r'[\t\r\n"]', "_")
    return pc.if_else(pc.equal(text, ""), MISSING, text)


def _numbers(values: np.ndarray) -> pa.Array:
    """Spell floats with about seven digits."""
    short = values.astype(np.float32) if values.dtype.kind == "f" else np.ascontiguousarray(values)
    return pa.array(short, from_pandas=True).cast(pa.string()).fill_null(MISSING)


def _p(mlog10p: np.ndarray) -> pa.Array:
    """The format allows no p of 0, so a tiny one is spelled from its logarithm."""
    is_tiny = mlog10p > 30
    tiny = [f"{10 ** (-value % 1):.5f}e{-value // 1:.0f}" for value in mlog10p[is_tiny]]
    spelled = _numbers(10**-mlog10p)
    return pc.replace_with_mask(spelled, pa.array(is_tiny), pa.array(tiny, pa.string()))


def describe_study(model: NullModel, genome: Genome) -> dict[str, Any]:
    """Return the metadata that dlong knows. The Catalog's submission form asks for the rest."""
    sample: dict[str, Any] = {"sample_size": model.n_people}
    if model.family == "binomial":
        cases = int(np.count_nonzero(model.cohort.person_sums(model.response)))
        sample |= {"case_control_study": True, "case_count": cases}
        sample["control_count"] = model.n_people - cases
    return {
        "file_type": "GWAS-SSF v1.0",
        "trait_description": [model.trait],
        "genome_assembly": genome.build or "NR",
        "coordinate_system": "1-based",
        "analysis_software": f"dlong {__version__}",
        "is_harmonised": False,
        "samples": [sample],
    }


def write_metadata(table: Path, study: dict[str, Any]) -> None:
    with table.open("rb") as file:
        md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
    entries = study | {"data_file_name": table.name, "data_file_md5sum": md5}
    entries["date_metadata_last_modified"] = date.today()
    Path(f"{table}{METADATA}").write_text(yaml.safe_dump(entries, sort_keys=False), "utf-8")


def join(parts: Sequence[Location], table: Path) -> None:
    """Append the tables of one trait's chromosomes. Each has its header in a member of its own."""
    with table.open("wb") as joined:
        for number, part in enumerate(parts):
            with part.open() as file:
                if number:
                    first = zlib.decompressobj(wbits=31)
                    while not first.eof:
                        first.decompress(file.read(1 << 16))
                    joined.write(first.unused_data)
                shutil.copyfileobj(file, joined)
    write_metadata(
        table, yaml.safe_load(replace(parts[0], url=parts[0].url + METADATA).read_bytes() or b"")
    )


def read_blocks(table: Path) -> Iterator[pd.DataFrame]:
    """Yield each variant's place, names, effects and -log10 p, a few at a time."""
    with gzip.open(table) as file:
        header = file.readline().decode().rstrip("\n").split("\t")
        if not file.peek(1):
            return
        types = dict.fromkeys(NAMES, pa.string()) | {"base_pair_location": pa.int64()}
        types |= dict.fromkeys(OF_CARRIERS, pa.float64())
        numbers = "beta", "standard_error", "mlog10p"
        types |= {name: pa.float64() for name in header if name.startswith(numbers)}
        blocks = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(column_names=header, block_size=1 << 24, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter="\t", quote_char=False),
            pyarrow.csv.ConvertOptions(
                column_types=types, include_columns=list(types), null_values=[MISSING]
            ),
        )
        yield from (block.to_pandas() for block in blocks)
