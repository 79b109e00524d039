"""What sgkit computes for us. It is an optional extra, and takes seconds to import."""

import importlib.util

import dask
import dask.array as da
import dask.local
import dask.threaded
import numpy as np
import pandas as pd
import xarray as xr

from dlong.core.errors import InputError

TESTS_IN_A_TASK = 2000


def require_sgkit() -> None:
    if importlib.util.find_spec("sgkit") is None:
        raise InputError(
            "dlong qc needs sgkit: pip install 'sgkit>=0.10'. It holds dask and zarr at older "
            "versions, so use an environment of its own if your cluster needs newer ones."
        )


def hardy_weinberg(counts: np.ndarray, threads: int) -> np.ndarray:
    """Return exact p-values for counts of doses 0, 1 and 2 on the last axis; NaN for nobody."""
    import sgkit

    if not counts.size:
        return np.empty(counts.shape[:-1])
    # Rare variants share a few triples.
    distinct, triple = np.unique(counts.reshape(-1, 3), axis=0, return_inverse=True)
    chunked = da.from_array(distinct.astype(np.int64), chunks=(TESTS_IN_A_TASK, 3))
    dataset = xr.Dataset(
        {"variant_genotype_count": (("variants", "genotypes"), chunked)},
        coords={"genotypes": ["0/0", "0/1", "1/1"]},
    )
    tested = sgkit.hardy_weinberg_test(dataset, ploidy=2, alleles=2, merge=False)
    p = tested["variant_hwe_p_value"].data.compute(scheduler=dask.threaded.get, num_workers=threads)
    return p[triple.ravel()].reshape(counts.shape[:-1])


def variants_to_drop(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Choose variants so that none of these pairs, which must be sorted, is left whole."""
    import sgkit

    chosen = sgkit.maximal_independent_set(pd.DataFrame({"i": first, "j": second}))
    return chosen["ld_prune_index_to_drop"].to_numpy().astype(np.int64)


def leading_loadings(doses: np.ndarray, n_components: int) -> np.ndarray:
    """Run randomized PCA on doses, variants by people, that vary and have no missing call."""
    import sgkit

    dataset = xr.Dataset({"call_alternate_allele_count": (("variants", "samples"), doses)})
    with dask.config.set(scheduler=dask.local.get_sync):
        found = sgkit.pca(
            dataset.chunk(), n_components, ploidy=2, algorithm="randomized", n_iter=2, merge=False
        )
        return found["sample_pca_component"].to_numpy()
