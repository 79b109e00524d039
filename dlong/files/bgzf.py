"""BGZF: gzip in blocks of up to 64 kB, each of which states its size (SAM specification, 4.1)."""

import struct
from gzip import BadGzipFile
from typing import BinaryIO

from zlib_ng import zlib_ng

# The empty block that ends every file.
END = bytes.fromhex("1f8b08040000000000ff0600424302001b0003000000000000000000")
HEADER = struct.Struct("<4s8x2s2xH")
MARKS = b"\x1f\x8b\x08\x04", b"BC"
GZIP_WINDOW, MOST_BYTES = 31, 1 << 16
# What a damaged or cut gzip file raises, in blocks or not.
ERRORS: tuple[type[Exception], ...] = (zlib_ng.error, BadGzipFile, EOFError)  # type: ignore[assignment]


def is_bgzf(start: bytes) -> bool:
    return len(start) >= HEADER.size and HEADER.unpack_from(start)[:2] == MARKS


class Bgzf:
    """Reads the content. A place is ``block's offset << 16 | offset within it``, as in htslib."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._start = self._stop = self._at = 0
        self._content = b""

    def tell(self) -> int:
        return self._stop << 16 if self._at == len(self._content) else self._start << 16 | self._at

    def seek(self, place: int) -> None:
        if place >> 16 != self._start or not self._content:
            self._stop = self._file.seek(place >> 16)
            self._content = self._inflated(self._next_block())
        self._at = place & 0xFFFF

    def read(self, size: int) -> bytes:
        parts = [memoryview(self._content)[self._at : self._at + size]]
        self._at += len(parts[0])
        size -= len(parts[0])
        while size and (block := self._next_block()):
            self._content = self._inflated(block)
            self._at = min(size, len(self._content))
            parts.append(memoryview(self._content)[: self._at])
            size -= self._at
        return b"".join(parts)

    def skip(self, size: int) -> None:
        """Move on, without inflating the blocks that are passed whole."""
        self._at += size
        if self._at > (length := len(self._content)):
            while self._at > length:
                if not (block := self._next_block()):
                    raise EOFError
                self._at, length = self._at - length, int.from_bytes(block[-4:], "little")
            self._content = self._inflated(block)

    def _next_block(self) -> bytes:
        if not (header := self._file.read(HEADER.size)):
            return b""
        first, second, last = HEADER.unpack(header.ljust(HEADER.size))
        if (first, second) != MARKS or last + 1 < len(END):
            raise BadGzipFile
        self._start, self._stop = self._stop, self._stop + last + 1
        return header + self._file.read(last + 1 - HEADER.size)

    @staticmethod
    def _inflated(block: bytes) -> bytes:
        return zlib_ng.decompress(block, GZIP_WINDOW, MOST_BYTES)
