"""Paths and URLs, through fsspec."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any

import fsspec


@dataclass(frozen=True)
class Location:
    """An absolute path or a URL. It holds no credential, so it may travel in a graph."""

    url: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: str | os.PathLike[str], storage_options: tuple[str, ...] = ()) -> "Location":
        """Resolve what a user typed. `storage_options` are ``key=value`` words."""
        text = os.fspath(given)
        if "://" not in text:
            return cls(str(Path(text).expanduser().absolute()))
        return cls(text.rstrip("/"), dict(word.split("=", 1) for word in storage_options))

    def __str__(self) -> str:
        return self.url

    def __truediv__(self, name: str) -> "Location":
        return replace(self, url=f"{self.url}/{name}")

    @property
    def is_local(self) -> bool:
        return "://" not in self.url

    @property
    def fs(self) -> fsspec.AbstractFileSystem:
        protocol = "file" if self.is_local else self.url.partition("://")[0]
        return fsspec.filesystem(protocol, **self.options)

    def exists(self) -> bool:
        return self.fs.exists(self.url)

    def open(self, mode: str = "rb") -> IO[bytes]:
        return self.fs.open(self.url, mode)
