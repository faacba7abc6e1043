"""Writing results: atomically, never over an input, and safe to open in a spreadsheet."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from analyze.errors import RanklensError
from reports.locale import tr

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), overwrite: bool = True) -> None:
    """Refuse an output that would destroy something. Commands call this before they start work.

    Args:
        path: The file to write. A pipe or a device is always accepted.
        inputs: The files and folders that the command reads. These, and the files in them, are
            never replaced.
        overwrite: Whether any other existing file may be replaced.
    """
    target = Path(os.path.realpath(path))
    if target.is_dir():
        raise RanklensError(tr("{path} is a folder: the output must be a file", path=path))
    if not target.is_file():
        return
    for source in filter(os.path.exists, inputs):
        if target.samefile(source):
            raise RanklensError(
                tr("{path} is an input of this command: choose another output", path=path)
            )
        # A file in a folder may be a link to somewhere else, as in a model hub's cache.
        place = Path(os.path.realpath(Path(path).parent))
        if any(file.is_relative_to(os.path.realpath(source)) for file in (target, place)):
            raise RanklensError(
                tr(
                    "{path} already exists in {folder}, which this command reads: choose another "
                    "output",
                    path=path,
                    folder=source,
                )
            )
    if not overwrite:
        raise RanklensError(
            tr("{path} already exists: choose another name, or pass --overwrite", path=path)
        )


def output_format(path: PathLike, extensions: Sequence[str]) -> str:
    """The extension of an output, in lower case, if it is one that the command can write.

    Args:
        path: The file to write.
        extensions: What the command can write, each with its dot. A pipe or a device, such as
            /dev/stdout, gets the first.
    """
    extension = Path(path).suffix.lower()
    if extension in extensions:
        return extension
    if not extension and takes_any_format(path):
        return extensions[0]
    raise RanklensError(
        tr(
            "cannot write {path}: the file name must end in one of {extensions}",
            path=path,
            extensions=", ".join(extensions),
        )
    )


def takes_any_format(path: PathLike) -> bool:
    """Whether `path` is a pipe or a device. /dev/stdout counts also when it leads to a file."""
    return _is_stream(path) or Path(path).parent == Path("/dev")


def _is_stream(path: PathLike) -> bool:
    """Whether `path` is a pipe or a device, which is written to and never replaced."""
    return os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))


@contextmanager
def atomic_path(path: PathLike, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """Yield a temporary path to write. It replaces `path` unless the block raises."""
    check_output(path, inputs)
    try:
        if _is_stream(path):
            with tempfile.TemporaryDirectory() as folder:
                yield Path(folder, "output")
                with open(Path(folder, "output"), "rb") as source, open(path, "wb") as sink:
                    shutil.copyfileobj(source, sink)
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        temporary = target.with_name(f".{secrets.token_hex(8)}{target.suffix}.tmp")
        try:
            yield temporary
            with open(temporary, "rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
        finally:
            temporary.unlink(missing_ok=True)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise RanklensError(
            tr("cannot write {path}: {error}", path=path, error=error.strerror or error)
        ) from error


def write_atomic(path: PathLike, data: str | bytes, inputs: Iterable[PathLike] = ()) -> None:
    """Write text (as UTF-8) or bytes to `path`, completely or not at all."""
    with atomic_path(path, inputs) as temporary:
        temporary.write_bytes(data.encode(errors="replace") if isinstance(data, str) else data)


def safe_cell(text: str) -> str:
    """Keep a spreadsheet from running a text cell as a formula. Not for training data."""
    risky = text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{text}" if risky else text
