"""Where the cleaned corpus and the removed rows go. No input is ever written to."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from analyze.clean.review_list import row_hash
from analyze.clean.selection import Removal
from analyze.corpus.export import add_columns, check_extension, export
from analyze.corpus.formats.files import inner_suffix
from analyze.corpus.formats.folders import list_files, renew_fingerprints
from analyze.corpus.reader import CorpusFile
from analyze.corpus.removal import check_name, without
from analyze.errors import RanklensError
from analyze.output import PathLike, atomic_path, check_output
from reports.locale import tr


@dataclass(frozen=True)
class Outputs:
    """`names` maps the corpus, and the file of its targets, to their outputs."""

    names: dict[Path, Path]
    removed: Path | None

    @classmethod
    def checked(
        cls,
        sides: Sequence[Path | None],
        outputs: Sequence[Path | None],
        removed: Path | None,
        others: Sequence[PathLike],
        overwrite: bool,
    ) -> Self:
        """Check every output before any work is done.

        Args:
            sides: --corpus and --targets.
            outputs: --output and --targets-output.
            removed: --removed.
            others: The other inputs of the command.
            overwrite: Whether an existing file may be replaced.
        """
        (corpus, targets), (output, second) = sides, outputs
        assert corpus and output
        if second and not targets:
            raise RanklensError(tr("--targets-output needs --targets"))
        names = {corpus: output}
        if targets:
            names[targets] = second or _second_name(corpus, targets, output)
        written = [*names.values(), *filter(None, [removed])]
        if len({os.path.realpath(path) for path in written}) < len(written):
            raise RanklensError(tr("two outputs have the same name"))
        inputs = [*names, *others, *(list_files(corpus) if corpus.is_dir() else ())]
        for path in written:
            if corpus.is_dir() and path.resolve().is_relative_to(corpus.resolve()):
                raise RanklensError(
                    tr(
                        "{path} is in {corpus}, which is an input of this command",
                        path=path,
                        corpus=corpus,
                    )
                )
            if not (corpus.is_dir() and path is output):
                check_output(path, inputs, overwrite)
        if corpus.is_dir() and output.exists() and (output.is_file() or any(output.iterdir())):
            raise RanklensError(
                tr(
                    "{output} already exists. {corpus} is a folder, so the output must be a new "
                    "folder",
                    output=output,
                    corpus=corpus,
                )
            )
        for path, name in names.items():
            check_name(name, path)
        if removed:
            check_extension(removed)
        return cls(names, removed)

    def write(self, file: CorpusFile, removals: Sequence[Removal]) -> None:
        """Write `file` without the rows of `removals`, and those rows if they were asked for."""
        numbers = {removal.row.number for removal in removals}
        with ExitStack() as stack:
            if file.path.is_dir():
                _write_folder(file, numbers, self.names[file.path])
            else:
                for path, data in without(file, numbers, self.names):
                    stack.enter_context(atomic_path(self.names[path])).write_bytes(data)
            if self.removed:
                rows = [_removed_row(file, removal) for removal in removals]
                data = export(rows, self.removed, for_review=True)
                stack.enter_context(atomic_path(self.removed)).write_bytes(data)


def _second_name(corpus: Path, targets: Path, output: Path) -> Path:
    """train.de and train.en go to clean.de and clean.en."""
    own, other = inner_suffix(corpus), inner_suffix(targets)
    head, found, tail = output.name.rpartition(own or "/")
    name = output.with_name(head + other + tail)
    if not found or own == other or not other:
        raise RanklensError(tr("line-aligned files need two outputs: add --targets-output FILE"))
    return name


def _write_folder(file: CorpusFile, numbers: set[int], output: Path) -> None:
    """The shards without those rows, and all other files as they are."""
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".") as scratch:

        def place(path: Path) -> Path:
            new = Path(scratch, "new", path.relative_to(file.path))
            new.parent.mkdir(parents=True, exist_ok=True)
            return new

        for path, data in without(file, numbers, {}):
            place(path).write_bytes(data)
        for path in list_files(file.path):
            if not place(path).exists():
                shutil.copyfile(path, place(path))
        renew_fingerprints(Path(scratch, "new"))
        os.replace(Path(scratch, "new"), output)


def _removed_row(file: CorpusFile, removal: Removal) -> dict[str, object]:
    row = removal.row
    added: dict[str, object] = {"row": row.number} | ({"row_id": row.id} if file.layout.id else {})
    added |= {"example_id": removal.example_id, "reason": removal.reason, "score": removal.score}
    own = file.columns(file.table.records[row.number - 1][1])
    return add_columns(own, added | {"text_hash": row_hash(row)})
