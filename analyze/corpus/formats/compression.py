"""Compressed files, known by their first bytes."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from analyze.corpus.rows import CorpusError
from reports.locale import tr


class Codec(NamedTuple):
    magic: bytes  # a pattern
    compress: Callable[[bytes], bytes]
    decompress: Callable[[bytes], bytes]


def _arrow(magic: bytes, name: str) -> Codec:
    return Codec(
        magic,
        lambda data: pa.compress(data, name, asbytes=True),
        lambda data: pa.input_stream(pa.py_buffer(data), compression=name).read(),
    )


CODECS = {
    ".gz": Codec(rb"\x1f\x8b", lambda data: gzip.compress(data, 6, mtime=0), gzip.decompress),
    ".bz2": Codec(rb"BZh\d(1AY&SY|\x17rE8P)", bz2.compress, bz2.decompress),
    ".xz": Codec(rb"\xfd7zXZ\x00", lzma.compress, lzma.decompress),
    ".zst": _arrow(rb"\x28\xb5\x2f\xfd", "zstd"),
    ".lz4": _arrow(rb"\x04\x22\x4d\x18", "lz4"),
}


def read_bytes(path: Path) -> tuple[bytes, Codec | None]:
    """A file's content, and what it was compressed with."""
    try:
        data = path.read_bytes()
        codec = next((codec for codec in CODECS.values() if re.match(codec.magic, data)), None)
        return (codec.decompress(data) if codec else data), codec
    except (OSError, EOFError, ValueError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        cause = getattr(error, "strerror", None) or error
        raise CorpusError(tr("the file cannot be read: {cause}", cause=cause)) from error


def inner_suffix(path: Path) -> str:
    """The suffix that names the format: ".tsv" of "a.TSV.gz"."""
    return (Path(path.stem) if path.suffix.lower() in CODECS else path).suffix.lower()
