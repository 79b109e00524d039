"""Which options each command, and the Python function of the same name, takes.

A command's parameters are a dataclass, so that editors and type checkers see them. It inherits
the groups of options, last to first, and names again those that Python takes without a keyword.
"""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cached_property
from typing import Any, Generic, ParamSpec, TypeVar, cast

from dlong.options.base import (
    GenotypeSources,
    Models,
    OptionalPath,
    Options,
    Paths,
    Tabular,
    Words,
    option_of,
    required,
)
from dlong.options.cluster import ClusterOptions
from dlong.options.genotypes import GenotypeFileOptions, GenotypeOptions, QcOptions
from dlong.options.meta import MetaOptions
from dlong.options.model import BackgroundOptions, ModelOptions, StudyOptions
from dlong.options.output import MergeOptions, OutputOptions, ReportOptions
from dlong.options.phenotypes import PhenotypeOptions
from dlong.options.scan import SavedNullOptions, ScanOptions, SuiteOptions
from dlong.options.selection import GeneScoreOptions, QifOptions, SelectionOptions
from dlong.options.sets import SetOptions

Group = TypeVar("Group", bound=Options)
Parameters = ParamSpec("Parameters")


@dataclass(frozen=True)
class Command(Generic[Parameters]):
    """A verb.

    Attributes
    ----------
    operand
        The option that the command line takes without a flag.
    writes
        Whether the command line needs `out`.
    """

    name: str
    function: str
    summary: str
    parameters: Callable[Parameters, Options]
    operand: str | None = None
    writes: bool = True

    @property
    def groups(self) -> tuple[type[Options], ...]:
        """Those that the parameters inherit, be it through another command's."""
        bases = cast(type, self.parameters).__bases__
        while bases[0].__module__ == __name__:
            bases = bases[0].__bases__
        return bases[::-1]

    @cached_property
    def options(self) -> dict[str, Field[Any]]:
        return {declared.name: declared for group in self.groups for declared in fields(group)}

    @cached_property
    def required(self) -> list[str]:
        return [name for name in self.options if self.default(name) is MISSING]

    def default(self, name: str) -> Any:
        return cast(type[Options], self.parameters).__dataclass_fields__[name].default


class Settings:
    """A command's options, converted and checked: ``settings[ModelOptions].transform``."""

    def __init__(self, command: Command[...], given: Mapping[str, Any]) -> None:
        self.command = command
        self._groups: dict[type, Any] = {
            group: group(
                **{f.name: given.get(f.name, command.default(f.name)) for f in fields(group)}
            )
            for group in command.groups
        }

    def __getitem__(self, group: type[Group]) -> Group:
        """Return a group's options; its defaults if the command does not take them."""
        return self._groups[group] if group in self._groups else group()

    def to_json(self) -> dict[str, Any]:
        return {name: v for group in self._groups.values() for name, v in group.to_json().items()}


@dataclass(frozen=True)
class _Demo(ClusterOptions, OutputOptions):
    out: OptionalPath = required()


@dataclass(frozen=True)
class _Import(ClusterOptions, OutputOptions, GenotypeFileOptions):
    geno: GenotypeSources = required()
    out: OptionalPath = option_of(OutputOptions, "out")


@dataclass(frozen=True)
class _Qc(ClusterOptions, QcOptions, OutputOptions, GenotypeOptions):
    geno: GenotypeSources = required()
    out: OptionalPath = option_of(OutputOptions, "out")


@dataclass(frozen=True)
class _Run(
    ClusterOptions,
    ReportOptions,
    ScanOptions,
    SuiteOptions,
    SetOptions,
    BackgroundOptions,
    ModelOptions,
    StudyOptions,
    PhenotypeOptions,
    GenotypeOptions,
    OutputOptions,
):
    geno: GenotypeSources = required()
    pheno: Tabular = required()
    regions: Tabular = option_of(SetOptions, "regions")


@dataclass(frozen=True)
class _Check(_Run):
    geno: GenotypeSources = option_of(GenotypeOptions, "geno")
    pheno: Tabular = option_of(PhenotypeOptions, "pheno")
    regions: Tabular = option_of(SetOptions, "regions")


@dataclass(frozen=True)
class _Fit(
    ClusterOptions,
    GenotypeOptions,
    SuiteOptions,
    BackgroundOptions,
    ModelOptions,
    StudyOptions,
    PhenotypeOptions,
    OutputOptions,
):
    pheno: Tabular = required()
    trait: Words = option_of(PhenotypeOptions, "trait")


@dataclass(frozen=True)
class _Scan(
    ClusterOptions,
    ReportOptions,
    ScanOptions,
    SuiteOptions,
    SetOptions,
    SavedNullOptions,
    GenotypeOptions,
    OutputOptions,
):
    geno: GenotypeSources = required()
    null: Models = required()
    regions: Tabular = option_of(SetOptions, "regions")
    report: bool = field(default=False, kw_only=True)


@dataclass(frozen=True)
class _GeneDetails(
    ClusterOptions,
    ReportOptions,
    ScanOptions,
    SuiteOptions,
    SetOptions,
    SavedNullOptions,
    GenotypeOptions,
):
    geno: GenotypeSources = required()
    null: Models = required()
    regions: Tabular = option_of(SetOptions, "regions")


@dataclass(frozen=True)
class _Carriers(
    ClusterOptions, ScanOptions, SetOptions, SavedNullOptions, GenotypeOptions, OutputOptions
):
    geno: GenotypeSources = required()
    null: Models = required()
    regions: Tabular = option_of(SetOptions, "regions")
    genes: Paths = field(kw_only=True)  # type: ignore[assignment]


@dataclass(frozen=True)
class _Merge(ClusterOptions, ReportOptions, SavedNullOptions, OutputOptions, MergeOptions):
    folders: Paths = required()
    out: OptionalPath = option_of(OutputOptions, "out")


@dataclass(frozen=True)
class _Meta(ClusterOptions, ReportOptions, SetOptions, OutputOptions, MetaOptions):
    folders: Paths = required()
    out: OptionalPath = option_of(OutputOptions, "out")


@dataclass(frozen=True)
class _Select(
    ClusterOptions,
    GeneScoreOptions,
    SetOptions,
    BackgroundOptions,
    SelectionOptions,
    PhenotypeOptions,
    GenotypeOptions,
    OutputOptions,
):
    geno: GenotypeSources = required()
    pheno: Tabular = required()
    regions: Tabular = option_of(SetOptions, "regions")


@dataclass(frozen=True)
class _GeneScores(ClusterOptions, GeneScoreOptions, SetOptions, GenotypeOptions, OutputOptions):
    geno: GenotypeSources = required()
    regions: Tabular = option_of(SetOptions, "regions")


@dataclass(frozen=True)
class _FitQif(QifOptions, PhenotypeOptions):
    pheno: Tabular = required()
    trait: Words = option_of(PhenotypeOptions, "trait")


DEMO = Command(
    "demo", "demo", "simulate a small cohort with planted genes, import it and analyse it", _Demo
)
IMPORT = Command(
    "import",
    "import_genotypes",
    "turn genotype files into an indexed store, or index an existing store",
    _Import,
    operand="geno",
    writes=False,
)
QC = Command(
    "qc", "qc", "filter people and variants, and find principal components and relatives", _Qc
)
CHECK = Command(
    "check",
    "check",
    "take run's options, and report matches, losses and cost; or list a table's concepts",
    _Check,
    writes=False,
)
RUN = Command("run", "run", "fit, scan and report: the main job", _Run)
FIT = Command("fit", "fit", "fit the null model", _Fit)
SCAN = Command("scan", "scan", "test genes against a fitted null model", _Scan)
MERGE = Command(
    "merge",
    "merge",
    "join several scans, such as a job array's; with --null, also write the report",
    _Merge,
    operand="folders",
)
CARRIERS = Command(
    "carriers", "carriers", "list who carries the variants of some genes: personal data", _Carriers
)
META = Command(
    "meta", "meta", "meta-analyse the summaries of several cohorts", _Meta, operand="folders"
)
SELECT = Command("select", "select", "select genes jointly by penalized QIF", _Select)
GENE_SCORES = Command(
    "gene-scores",
    "gene_scores",
    "write each sample's weighted-sum score for each gene",
    _GeneScores,
)
COMMANDS: tuple[Command[...], ...] = (
    DEMO,
    IMPORT,
    QC,
    CHECK,
    RUN,
    FIT,
    SCAN,
    MERGE,
    META,
    CARRIERS,
    SELECT,
    GENE_SCORES,
)

# These are in Python alone.
GENE_DETAILS = Command(
    "gene_details", "gene_details", "describe the strongest genes", _GeneDetails, writes=False
)
FIT_QIF = Command("fit_qif", "fit_qif", "fit unpenalized QIF to a table", _FitQif, writes=False)
