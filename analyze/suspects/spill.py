"""Rows sorted into parts on disk, so that each part can be worked on in memory."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl
import pyarrow as pa


class Spill:
    """With one part, nothing touches the disk."""

    def __init__(self, folder: Path, name: str, parts: int) -> None:
        self._paths = [folder / f"{name}-{part}.arrow" for part in range(parts)]
        self._writers: dict[int, pa.RecordBatchStreamWriter] = {}
        self._held: list[pl.DataFrame] = []

    def add(self, frame: pl.DataFrame, part: pl.Expr) -> None:
        if len(self._paths) == 1:
            self._held.append(frame)
            return
        groups = frame.with_columns(part=part).partition_by("part", as_dict=True, include_key=False)
        for (index,), group in groups.items():
            table = group.to_arrow(compat_level=pl.CompatLevel.oldest())
            if index not in self._writers:
                options = pa.ipc.IpcWriteOptions(compression="lz4")
                path = str(self._paths[index])
                self._writers[index] = pa.ipc.new_stream(path, table.schema, options=options)
            self._writers[index].write_table(table)

    def drain(self) -> Iterator[pl.DataFrame]:
        """Each part that has rows, in order. A part is deleted once it is read."""
        if self._held:
            held, self._held = pl.concat(self._held), []
            yield held
        for writer in self._writers.values():
            writer.close()
        written, self._writers = sorted(self._writers), {}
        for index in written:
            frame = pl.read_ipc_stream(self._paths[index])
            self._paths[index].unlink()
            yield frame
