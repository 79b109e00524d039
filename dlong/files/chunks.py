"""The many small files of a Zarr store, in a folder, a bucket or a zip archive."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from zlib_ng import zlib_ng

from dlong.core.errors import InputError
from dlong.files.storage import Location

FILES_AT_ONCE = 64


def damaged(location: Location) -> InputError:
    return InputError(
        f"{location} is missing or damaged, so the store is incomplete. "
        "Copy the store again, or import the genotypes anew."
    )


def read_json(location: Location) -> Any:
    return parse_json(location.read_bytes(), location)


def parse_json(content: bytes | None, location: Location) -> Any:
    try:
        return None if content is None else json.loads(content)
    except ValueError:
        raise damaged(location) from None


def write_json(folder: Location, files: dict[str, Any]) -> None:
    texts = {name: json.dumps(content, indent=2, sort_keys=True) for name, content in files.items()}
    write_files(folder, {name: text.encode() for name, text in texts.items()})


def read_files(folder: Location, names: list[str]) -> Iterator[bytes | None]:
    """Read files in turn, or several at once from object storage. An absent one gives None."""
    if isinstance(folder, Zipped):
        yield from ((folder / name).read_bytes() for name in names)
    elif folder.is_local:
        for name in names:
            try:
                with open(f"{folder.url}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
                    yield file.read()
            except FileNotFoundError:
                yield None
    else:
        for start in range(0, len(names), FILES_AT_ONCE):
            paths = [f"{folder.url}/{name}" for name in names[start : start + FILES_AT_ONCE]]
            whole = [None] * len(paths)
            for content in folder.fs.cat_ranges(paths, whole, whole, on_error="return"):
                if isinstance(content, Exception) and not isinstance(content, FileNotFoundError):
                    raise content
                yield None if isinstance(content, Exception) else content


def write_files(folder: Location, files: dict[str, bytes]) -> None:
    if not folder.is_local:
        folder.fs.pipe({f"{folder.url}/{name}": content for name, content in files.items()})
        return
    for parent in {name.rpartition("/")[0] for name in files}:
        Path(folder.url, parent).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        path = Path(folder.url, name)
        # A store may be a copy made of hard links, whose original must stay as it is.
        path.unlink(missing_ok=True)
        path.write_bytes(content)


def list_files(folder: Location) -> dict[str, tuple[int, str]]:
    """Give the size and version of each file under a folder, by relative name."""
    if isinstance(folder, Zipped):
        return {name: (entry.file_size, str(entry.CRC)) for name, entry in folder.entries()}
    if folder.is_local:
        # Ten times as fast as fsspec, which matters at a million chunks.
        return dict(_local_files(folder.url, "")) if Path(folder.url).is_dir() else {}
    prefix = folder.fs._strip_protocol(folder.url) + "/"
    return {
        path.removeprefix(prefix): (info["size"], version_of(info))
        for path, info in folder.fs.find(folder.url, detail=True).items()
        if path.startswith(prefix)  # Older gcsfs also finds call_genotype_mask in call_genotype.
    }


def _local_files(folder: str, prefix: str) -> Iterator[tuple[str, tuple[int, str]]]:
    for entry in list(os.scandir(folder)):
        if entry.is_dir():
            yield from _local_files(entry.path, f"{prefix}{entry.name}/")
        elif entry.is_file():
            status = entry.stat()
            yield prefix + entry.name, (status.st_size, str(status.st_mtime_ns))


def version_of(info: dict[str, Any]) -> str:
    """Pick from fsspec's description of a file what changes when the file is written again."""
    keys = ("ETag", "generation", "mtime", "LastModified", "created")
    return str(next((info[key] for key in keys if key in info), ""))


def checksum(contents: Iterable[bytes | None], value: int = 0) -> int:
    """Chain the CRC-32 of files, each preceded by its length, which is -1 if it is absent."""
    for content in contents:
        length = -1 if content is None else len(content)
        value = zlib_ng.crc32(length.to_bytes(8, "little", signed=True), value)
        value = zlib_ng.crc32(content or b"", value)
    return value


@dataclass(frozen=True)
class Zipped(Location):
    """A place for reading inside an archive, written as if the archive were a folder."""

    archive: Location = field(kw_only=True)
    version: str = field(kw_only=True)

    @classmethod
    def store_in(cls, archive: Location) -> Location:
        """Find the store, which is the whole archive or the one folder that was zipped."""
        version = version_of(archive.fs.info(archive.url))
        top = cls(archive.url, archive.options, archive=archive, version=version)
        folders = [name for name in top.names() if name not in ("__MACOSX", ".DS_Store")]
        return top / folders[0] if len(folders) == 1 else top

    @property
    def _zip(self) -> zipfile.ZipFile:
        return _open_archive(self.archive, self.version, os.getpid())

    @property
    def _member(self) -> str:
        return self.url.removeprefix(self.archive.url).removeprefix("/")

    def entries(self) -> Iterator[tuple[str, zipfile.ZipInfo]]:
        prefix = f"{self._member}/".removeprefix("/")
        for entry in self._zip.infolist():
            if entry.filename.startswith(prefix) and not entry.is_dir():
                yield entry.filename.removeprefix(prefix), entry

    def names(self) -> list[str]:
        return sorted({name.partition("/")[0] for name, _ in self.entries()})

    def read_bytes(self) -> bytes | None:
        try:
            return self._zip.read(self._member)
        except KeyError:
            return None
        except (zipfile.BadZipFile, zlib.error, EOFError):
            raise damaged(self) from None
        except RuntimeError as error:
            raise InputError(f"Cannot read {self.archive}: {error}. Unzip it first.") from None


@lru_cache(maxsize=32)
def _open_archive(archive: Location, version: str, process: int) -> zipfile.ZipFile:
    """Read an archive's directory once. A changed file or a forked process opens it anew."""
    try:
        return zipfile.ZipFile(archive.url if archive.is_local else archive.open())
    except zipfile.BadZipFile:
        raise InputError(f"{archive} is cut short, or is no zip archive. Copy it again.") from None
