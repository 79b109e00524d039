"""Import genotypes."""

from dlong.api.job import open_job
from dlong.api.verb import verb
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
        out = job.locate(settings[OutputOptions].out or options.geno[0])
        import_store(options, out, job.executor, job.account)
    return str(out)
