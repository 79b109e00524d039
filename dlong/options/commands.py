"""Which options each command, and the Python function of the same name, takes."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, field, fields
from typing import Any, TypeVar

from dlong.options.base import Options
from dlong.options.cluster import ClusterOptions
from dlong.options.genotypes import GenotypeFileOptions, GenotypeOptions
from dlong.options.model import ModelOptions
from dlong.options.output import MergeOptions, OutputOptions
from dlong.options.phenotypes import PhenotypeOptions
from dlong.options.qc import QcOptions
from dlong.options.report import ReportOptions
from dlong.options.scan import SavedNullOptions, ScanOptions, SuiteOptions
from dlong.options.selection import GeneScoreOptions, QifOptions, SelectionOptions
from dlong.options.sets import SetOptions

Group = TypeVar("Group", bound=Options)


@dataclass(frozen=True)
class Command:
    """A verb.

    Attributes
    ----------
    positional
        Options that Python takes without a keyword.
    required
        Options that must be given. The command line also needs `out` where `writes` is true.
    operand
        The option that the command line takes without a flag.
    """

    name: str
    function: str
    summary: str
    groups: tuple[type[Options], ...]
    positional: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    operand: str | None = None
    writes: bool = True
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def options(self) -> dict[str, Field[Any]]:
        return {declared.name: declared for group in self.groups for declared in fields(group)}

    def default(self, name: str) -> Any:
        return self.defaults.get(name, self.options[name].default)


class Settings:
    """A command's options, converted and checked: ``settings[ModelOptions].transform``."""

    def __init__(self, command: Command, given: Mapping[str, Any]) -> None:
        self.command = command
        values = {**command.defaults, **given}
        self._groups: dict[type, Any] = {
            group: group(**{f.name: values[f.name] for f in fields(group) if f.name in values})
            for group in command.groups
        }

    def __getitem__(self, group: type[Group]) -> Group:
        """Return a group's options; its defaults if the command does not take them."""
        return self._groups[group] if group in self._groups else group()

    @property
    def groups(self) -> list[Options]:
        return list(self._groups.values())


_FIT = (PhenotypeOptions, ModelOptions)
_SCAN = (SetOptions, SuiteOptions, ScanOptions, ReportOptions, ClusterOptions)

DEMO = Command(
    "demo",
    "demo",
    "simulate a small cohort with planted genes, import it and analyse it",
    (OutputOptions, ClusterOptions),
    positional=("out",),
    required=("out",),
)
IMPORT = Command(
    "import",
    "import_genotypes",
    "turn genotype files into an indexed store, or index an existing store",
    (OutputOptions, GenotypeFileOptions, ClusterOptions),
    positional=("geno", "out"),
    required=("geno",),
    operand="geno",
    writes=False,
)
QC = Command(
    "qc",
    "qc",
    "filter people and variants, and find principal components and relatives",
    (OutputOptions, GenotypeOptions, QcOptions, ClusterOptions),
    positional=("geno", "out"),
    required=("geno",),
)
CHECK = Command(
    "check",
    "check",
    "take run's options, and report matches, losses and cost without testing",
    (OutputOptions, GenotypeOptions, *_FIT, *_SCAN),
    positional=("geno", "pheno", "regions"),
    required=("geno", "pheno"),
    writes=False,
)
FIT = Command(
    "fit",
    "fit",
    "fit the null model",
    (OutputOptions, *_FIT, SuiteOptions, GenotypeOptions, ClusterOptions),
    positional=("pheno", "trait"),
    required=("pheno",),
)
SCAN = Command(
    "scan",
    "scan",
    "test genes against a fitted null model",
    (OutputOptions, SavedNullOptions, GenotypeOptions, *_SCAN),
    positional=("geno", "null", "regions"),
    required=("geno", "null"),
    defaults={"report": False},
)
RUN = Command(
    "run",
    "run",
    "fit, scan and report: the main job",
    CHECK.groups,
    positional=CHECK.positional,
    required=CHECK.required,
)
MERGE = Command(
    "merge",
    "merge",
    "join several scans, such as a job array's; with --null, also write the report",
    (OutputOptions, MergeOptions, SavedNullOptions, ReportOptions, ClusterOptions),
    positional=("folders", "out"),
    required=("folders",),
    operand="folders",
)
_SCORES = (SetOptions, GeneScoreOptions, ClusterOptions)
SELECT = Command(
    "select",
    "select",
    "select genes jointly by penalized QIF",
    (OutputOptions, GenotypeOptions, PhenotypeOptions, SelectionOptions, *_SCORES),
    positional=CHECK.positional,
    required=CHECK.required,
)
GENE_SCORES = Command(
    "gene-scores",
    "gene_scores",
    "write each sample's weighted-sum score for each gene",
    (OutputOptions, GenotypeOptions, *_SCORES),
    positional=("geno", "regions"),
    required=("geno",),
)
FIT_QIF = Command(
    "fit_qif",
    "fit_qif",
    "fit unpenalized QIF to a table, from Python",
    (PhenotypeOptions, QifOptions),
    positional=FIT.positional,
    required=FIT.required,
    writes=False,
)

COMMANDS = (DEMO, IMPORT, QC, CHECK, RUN, FIT, SCAN, MERGE, SELECT, GENE_SCORES)
