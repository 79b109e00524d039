"""Check that a worker runs what we run. Dask's own check only warns, and omits most of it."""

from collections.abc import Callable

from dlong.core.errors import InputError

LIBRARIES = (
    *("dask", "distributed", "numba", "numcodecs", "numpy"),
    *("pandas", "scipy", "xarray", "zarr"),
)


def version_reader() -> Callable[[], dict[str, str]]:
    """Return a nested function: it is pickled by value, and so runs even where dlong is absent."""

    def read_versions() -> dict[str, str]:
        import hashlib
        import importlib.metadata
        import pathlib
        import sys

        # Releases that differ only in their third number work together.
        versions = {"Python": "{}.{}".format(*sys.version_info)}
        for name in LIBRARIES:
            try:
                versions[name] = ".".join(importlib.metadata.version(name).split(".")[:2])
            except importlib.metadata.PackageNotFoundError:
                versions[name] = "absent"
        try:
            import dlong
        except ImportError:
            return versions | {"dlong": "absent"}
        # Installs from two commits can carry one version number.
        sources = sorted(pathlib.Path(dlong.__file__).parent.rglob("*.py"))
        digest = hashlib.sha256("".join(path.read_text("utf-8") for path in sources).encode())
        return versions | {"dlong": f"{dlong.__version__} (source {digest.hexdigest()[:8]})"}

    return read_versions


def require_same_versions(here: dict[str, str], on_worker: dict[str, str]) -> None:
    differences = [
        f"{name} is {ours} here and {on_worker[name]} there"
        for name, ours in here.items()
        if on_worker[name] != ours
    ]
    if differences:
        raise InputError(
            f"The workers' software differs from ours: {'; '.join(differences)}. "
            "Use one environment or image for the client, the scheduler and the workers."
        )
