"""Import genotypes."""

from pathlib import Path

from dlong.api.job import open_job
from dlong.api.verb import verb
from dlong.core.errors import InputError
from dlong.engine.importing import import_store
from dlong.options.commands import IMPORT, Settings
from dlong.options.genotypes import GenotypeFileOptions
from dlong.options.output import OutputOptions


@verb(IMPORT)
def import_genotypes(settings: Settings) -> str:
    """Write genotype files as a VCF Zarr store with a carrier index, and return its location.

    Given an existing store and no `out`, add only the index.
    """
    with open_job(settings) as job:
        options = settings[GenotypeFileOptions]
        out = job.locate(settings[OutputOptions].out or _only_store(options))
        import_store(options, out, job.executor, job.account, job.storage_options)
    return str(out)


def _only_store(options: GenotypeFileOptions) -> str:
    source = options.geno[0]
    if len(options.geno) > 1 or not isinstance(source, str) or Path(source).is_file():
        raise InputError("import needs -o STORE, unless it is given one existing store to index.")
    return source
