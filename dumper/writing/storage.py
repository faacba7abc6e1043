"""A dump's folder, on a disk or at a URL. All paths are relative to that folder."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

_CLAIM = ".claim"


class FsspecStorage:
    """An object store, where an upload is either complete or absent."""

    def __init__(self, url: str, options: dict[str, Any] | None) -> None:
        self.location, self.options = url, options
        try:
            self._fs, self._root = url_to_fs(url, **{"use_listings_cache": False} | (options or {}))
        except ImportError as error:
            raise ImportError(
                f"cannot write to {url}: {error}. For S3, install ranklens[s3]"
            ) from error

    def _at(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    def list(self, folder: str = "") -> list[str]:
        """The sorted names in a folder. A missing folder is empty."""
        try:
            paths = self._fs.ls(self._at(folder), detail=False)
        except (FileNotFoundError, NotADirectoryError):
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def exists(self, path: str) -> bool:
        """Whether a file exists."""
        return bool(self._fs.exists(self._at(path)))

    def read(self, path: str) -> bytes:
        """The contents of a file."""
        return bytes(self._fs.cat_file(self._at(path)))

    def size(self, folder: str) -> int:
        """The bytes of all Parquet files below a folder."""
        files = self._fs.find(self._at(folder), detail=True)
        return sum(info["size"] for path, info in files.items() if path.endswith(".parquet"))

    def claim(self, folder: str) -> bool:
        """Create a folder. Return False if another process created it first."""
        if self.list(folder):
            return False
        try:
            # A store has no folders, but it can create an object only if that is absent.
            self._fs.pipe_file(self._at(f"{folder}/{_CLAIM}"), b"", mode="create")
        except OSError:  # FileExistsError from AWS, and a bare "precondition failed" from others
            if not self.exists(f"{folder}/{_CLAIM}"):
                raise
            return False
        return True

    def write(self, path: str, data: bytes) -> None:
        """Write a file atomically."""
        self._fs.pipe_file(self._at(path), data)


class LocalStorage(FsspecStorage):
    """A disk, where creating a folder and renaming a file are the atomic operations."""

    def __init__(self, root: str) -> None:
        # Absolute, because the training script may change directory.
        path = Path(root).expanduser().absolute()
        if path.is_file():
            raise NotADirectoryError(f"{root} is a file. Pass a folder for the dump")
        self.location = self._root = path.as_posix()
        self.options, self._fs = None, LocalFileSystem()

    def claim(self, folder: str) -> bool:
        path = Path(self._at(folder))
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.mkdir()
        except FileExistsError:
            return False
        return True

    def write(self, path: str, data: bytes) -> None:
        final = Path(self._at(path))
        draft = final.with_name(f".{final.stem}.tmp")
        final.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            os.replace(draft, final)
        finally:
            with suppress(OSError):
                draft.unlink()


def open_storage(path: str | os.PathLike[str], options: dict[str, Any] | None) -> FsspecStorage:
    """Open a folder or a URL. `options` are passed to fsspec for a URL."""
    path = os.fspath(path).removeprefix("file://")
    return FsspecStorage(path, options) if "://" in path else LocalStorage(path)
