"""Quality control of genotypes."""

import xarray as xr

from dlong.api.job import open_job
from dlong.api.verb import verb
from dlong.options.commands import QC, Settings
from dlong.options.genotypes import QcOptions
from dlong.quality.exact_hwe import require_sgkit
from dlong.quality.files import QC_FILES, component_names, write_quality
from dlong.quality.pipeline import Quality, control_quality
from dlong.report.qc_page import qc_page


@verb(QC)
def qc(settings: Settings) -> xr.Dataset:
    """Filter people and variants, and find principal components and relatives.

    Returns ``sample_*``, ``variant_*`` and ``pair_*`` variables. With `out`, also writes keep
    lists, a covariate file and a kinship table that `run` takes, and a report.
    """
    require_sgkit()
    options = settings[QcOptions]
    with open_job(settings, QC_FILES) as job:
        quality = control_quality(
            job.genotypes, options, job.executor, job.account, job.checkpoints
        )
        if job.folder is not None:
            with job.publish(QC_FILES) as staging:
                write_quality(quality, job.genotypes.variants["id"], staging)
                if options.report:
                    job.record.describe(settings)
                    page = qc_page(quality, options, job.record)
                    (staging / "report.html").write_text(page, encoding="utf-8")
        return _to_dataset(quality)


def _to_dataset(quality: Quality) -> xr.Dataset:
    tables = {"sample": quality.samples, "variant": quality.variants, "pair": quality.kinship}
    columns = {
        f"{kind}_{name}": (f"{kind}s", table[name].to_numpy())
        for kind, table in tables.items()
        if table is not None
        for name in table
    }
    return xr.Dataset(columns, coords={"components": component_names(quality)}).assign(
        sample_pca_projection=(("samples", "components"), quality.scores),
        component_share=("components", quality.share),
    )
