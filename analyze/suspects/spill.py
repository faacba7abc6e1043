"""Rows sorted into parts on disk, so that each part can be worked on in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import polars as pl
import pyarrow as pa

from analyze.dump import Dump

_MAX_PARTS = 400  # each is an open file


class Spill(ExitStack):
    """A context manager that deletes its files. With one part, nothing touches the disk.

    Args:
        dump: The dump that the rows come from.
        part_bytes: There is one part for so many bytes of the dump's files.
    """

    def __init__(self, dump: Dump, part_bytes: int) -> None:
        super().__init__()
        self.parts = min(sum(f.entry.size for f in dump.files()) // part_bytes + 1, _MAX_PARTS)
        self._files: dict[int, tuple[IO[bytes], pa.RecordBatchStreamWriter]] = {}
        self._held: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame, part: pl.Expr) -> None:
        """Put each row of `frame` in the part that has the number `part`."""
        if self.parts == 1:
            self._held.append(frame)
            return
        groups = frame.with_columns(part=part).partition_by("part", as_dict=True, include_key=False)
        for (index,), group in groups.items():
            table = group.to_arrow(compat_level=pl.CompatLevel.oldest())
            if index not in self._files:
                file = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                options = pa.ipc.IpcWriteOptions(compression="lz4")
                self._files[index] = file, pa.ipc.new_stream(file, table.schema, options=options)
            self._files[index][1].write_table(table)

    def drain(self) -> Iterator[pl.DataFrame]:
        """Each part that has rows, in order. A part is deleted once it is read."""
        if self._held:
            held, self._held = pl.concat(self._held), []
            yield held
        for _, (file, writer) in sorted(self._files.items()):
            writer.close()
            file.seek(0)
            with file:
                frame = pl.read_ipc_stream(file)
            yield frame
