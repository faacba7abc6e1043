"""Merged aggregates kept between commands. Never needed: any failure means computing again."""

import contextlib
import hashlib
import io
import json
import os
import secrets
import shutil
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from dumper import format as fmt

_KEEP_SECONDS = 14 * 24 * 3600
_FOLDER_PATTERN = "scan-" + "[0-9a-f]" * 32
# A result serves only the code that made it. This is read on import, because a notebook that runs
# through an upgrade still holds the old code.
_CODE = hashlib.sha256(
    b"\0".join(
        path.read_bytes()
        for path in (*sorted(Path(__file__).parents[1].rglob("*.py")), Path(fmt.__file__))
    )
).hexdigest()


def cache_folder() -> Path:
    if folder := os.environ.get("RANKLENS_CACHE"):
        return Path(folder)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ranklens")


@dataclass(frozen=True)
class Segment:
    """One job's result over a set of files: a zip, for its checksums, of Arrow tables."""

    path: Path
    members: tuple[str, ...]
    frames: dict[str, pl.DataFrame]


class Cache:
    def __init__(self, key: str) -> None:
        key = f"{_CODE} {pl.__version__} {key}"
        digest = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()
        self._folder = cache_folder() / f"scan-{digest[:32]}"

    def segments(self, wanted: set[str]) -> Iterator[Segment]:
        """Disjoint segments made only of `wanted` files. Deletes the others."""
        left = set(wanted)
        try:
            paths = sorted(self._folder.glob("*.zip"))
            os.utime(self._folder)
        except OSError:
            return
        for path in paths:
            segment = _read(path, left)
            if segment is None:
                self.discard(path)
            else:
                left.difference_update(segment.members)
                yield segment

    def save(self, members: Sequence[str], frames: dict[str, pl.DataFrame]) -> None:
        path = self._folder / f"{time.time_ns():020d}-{secrets.token_hex(4)}.zip"
        temporary = path.with_suffix(".tmp")
        try:
            if not self._folder.exists():
                _evict(self._folder.parent)
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with zipfile.ZipFile(temporary, "w") as archive:
                archive.writestr("members.json", json.dumps(list(members)))
                for name, frame in frames.items():
                    buffer = io.BytesIO()
                    frame.write_ipc(buffer, compression="lz4")
                    archive.writestr(f"{name}.arrow", buffer.getvalue())
            os.replace(temporary, path)
        except OSError:
            self.discard(temporary)

    def discard(self, path: Path) -> None:
        with contextlib.suppress(OSError):
            path.unlink()


def _read(path: Path, wanted: set[str]) -> Segment | None:
    try:
        with zipfile.ZipFile(path) as archive:
            members, *names = archive.namelist()
            files = tuple(json.loads(archive.read(members)))
            if not wanted.issuperset(files):
                return None
            frames = {n.removesuffix(".arrow"): pl.read_ipc(archive.read(n)) for n in names}
        return Segment(path, files, frames)
    except Exception:  # whatever is wrong with it, the dump has the answer
        return None


def _evict(root: Path) -> None:
    for folder in root.glob(_FOLDER_PATTERN):
        with contextlib.suppress(OSError):
            if folder.stat().st_mtime < time.time() - _KEEP_SECONDS:
                shutil.rmtree(folder)
