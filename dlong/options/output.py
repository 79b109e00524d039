"""Options that name output folders."""

from dataclasses import dataclass

from dlong.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    """Output."""

    out: str | None = option(None, "folder or URL to write to", metavar="OUT")


@dataclass(frozen=True, kw_only=True)
class MergeOptions(Options):
    """Results to join."""

    folders: tuple[str, ...] = option(
        (),
        "output folders of scans of different chromosomes or traits",
        metavar="FOLDER",
        many=True,
    )
