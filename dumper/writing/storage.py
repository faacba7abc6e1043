"""A dump's folder, on a disk or at a URL. Paths are relative to it."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

_CLAIM = ".claim"


class LocalStorage:
    def __init__(self, root: str) -> None:
        # Absolute, as the training script may change directory.
        self._root = Path(root).expanduser().absolute()
        if self._root.is_file():
            raise NotADirectoryError(f"{root} is a file: pass a folder for the dump")

    def list(self, folder: str = "") -> list[str]:
        try:
            return sorted(os.listdir(self._root / folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def exists(self, path: str) -> bool:
        return (self._root / path).exists()

    def read(self, path: str) -> bytes:
        return (self._root / path).read_bytes()

    def size(self, folder: str) -> int:
        return sum(path.stat().st_size for path in (self._root / folder).rglob("*.parquet"))

    def claim(self, folder: str) -> bool:
        """Make a folder. False if another process got there first."""
        path = self._root / folder
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.mkdir()
        except FileExistsError:
            return False
        return True

    def write(self, path: str, data: bytes) -> None:
        """The file gets its name only once all of it is on disk."""
        final = self._root / path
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


class FsspecStorage:
    """An object store, where an upload is whole or absent."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        from fsspec.core import url_to_fs

        try:
            self._fs, self._root = url_to_fs(url, **{"use_listings_cache": False, **options})
        except ImportError as error:
            raise ImportError(f"cannot write to {url}: {error} (the s3 extra has s3fs)") from error

    def _at(self, path: str) -> str:
        return f"{self._root}/{path}".rstrip("/")

    def list(self, folder: str = "") -> list[str]:
        try:
            paths = self._fs.ls(self._at(folder), detail=False)
        except FileNotFoundError:
            return []
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)

    def exists(self, path: str) -> bool:
        return bool(self._fs.exists(self._at(path)))

    def read(self, path: str) -> bytes:
        return bytes(self._fs.cat_file(self._at(path)))

    def size(self, folder: str) -> int:
        return int(self._fs.du(self._at(folder)))

    def claim(self, folder: str) -> bool:
        """A store has no folders to make, but it can create an object only if it is absent."""
        if self.list(folder):
            return False
        try:
            self._fs.pipe_file(self._at(f"{folder}/{_CLAIM}"), b"", mode="create")
        except OSError:  # FileExistsError from AWS, and a bare "precondition failed" from others
            if not self.exists(f"{folder}/{_CLAIM}"):
                raise
            return False
        return True

    def write(self, path: str, data: bytes) -> None:
        self._fs.pipe_file(self._at(path), data)


Storage = LocalStorage | FsspecStorage


def open_storage(path: str | os.PathLike[str], options: dict[str, Any] | None) -> Storage:
    path = os.fspath(path).removeprefix("file://")
    return FsspecStorage(path, options or {}) if "://" in path else LocalStorage(path)
