"""VCF text that htslib refuses: a byte-order mark, odd line ends, or calls like ``|0|1``.

The filter runs as a script, and so imports nothing of dlong. A thread could not feed htslib:
cyvcf2 holds the GIL while it waits for a header.
"""

import codecs
import io
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

from zlib_ng import gzip_ng

UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
BCF_PREAMBLE, BUFFER_BYTES = 9, 1 << 18
HAS_ODD_ENDS = re.compile(rb"##fileformat=\S+([ \t]|\r#)")
HAS_PREFIXES = re.compile(rb"##fileformat=VCFv4\.[4-9]")


@contextmanager
def unpacked(path: str) -> Iterator[Any]:
    with io.BufferedReader(io.FileIO(path), BUFFER_BYTES) as file:
        is_gzip = file.peek(2).startswith(b"\x1f\x8b")
        yield io.BufferedReader(gzip_ng.GzipFile(fileobj=file), BUFFER_BYTES) if is_gzip else file


def is_bcf(path: str) -> bool:
    with unpacked(path) as file:
        return file.read(3) == b"BCF"


def needs_filter(path: str) -> bool:
    with unpacked(path) as file:
        start = file.read(32)
        if start.startswith((codecs.BOM_UTF8, *UTF_16_MARKS)) or HAS_ODD_ENDS.match(start):
            return True
        return bool(HAS_PREFIXES.match(start)) and any(b"\t|" in n or b"\t/" in n for n in file)


@contextmanager
def _text(path: str) -> Iterator[io.TextIOWrapper]:
    with unpacked(path) as file:
        start = file.peek(BCF_PREAMBLE)
        if start.startswith(b"BCF"):
            file.read(BCF_PREAMBLE)
        encoding = "utf-16" if start.startswith(UTF_16_MARKS) else "utf-8-sig"
        with io.TextIOWrapper(file, encoding, "surrogateescape") as text:
            yield text


def meta_lines(path: str) -> list[str]:
    """Return the ``##`` lines of a VCF or BCF. htslib drops PLINK 2's ``##chrSet`` as malformed."""
    with _text(path) as text:
        return list(takewhile(lambda line: line.startswith("##"), text))


def _write_filtered(path: str) -> None:
    with _text(path) as text:
        for line in (f"{line.rstrip()}\n" for line in text if not line.isspace()):
            if not line.startswith("#"):
                *site, calls = line.split("\t", 8)
                line = "\t".join([*site, calls.replace("\t|", "\t").replace("\t/", "\t")])
            sys.stdout.buffer.write(line.encode(errors="surrogateescape"))


if __name__ == "__main__":
    # A reader that has its records closes the pipe.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    _write_filtered(sys.argv[1])
