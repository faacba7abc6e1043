"""Reading one file of a dump. Bytes are checked each time they are read, then parsed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from analyze.dump.storage import Entry, Store
from analyze.errors import RanklensError
from dumper import format as fmt
from reports.locale import Phrase, tr

_BYTES_PER_VALUE = 4


@dataclass(frozen=True, order=True)
class LostFile:
    """A file that was left out, by its path inside the dump."""

    path: str
    why: Phrase | str = field(compare=False)
    step: int | None = field(default=None, compare=False)  # where the loss begins
    files: int = field(default=1, compare=False)  # more than 1 for consecutive missing files

    @classmethod
    def of(cls, file: "DumpFile", error: "DamagedFileError") -> "LostFile":
        return cls(file.path, error.args[0], file.name.first_step)

    @property
    def reason(self) -> str:
        return self.why if isinstance(self.why, str) else self.why.en


@dataclass(frozen=True)
class Superseded:
    """The steps that a newer attempt has run again."""

    first: int
    first_trained: int  # one later where the attempt began by evaluating its checkpoint
    last: int


@dataclass(frozen=True)
class DumpFile:
    path: str
    writer: fmt.WriterName
    name: fmt.FileName
    entry: Entry
    superseded: tuple[Superseded, ...] = ()

    @property
    def identity(self) -> str:
        """Equal for as long as reading the file would give the same rows."""
        return f"{self.path}|{self.entry.size}|{self.entry.version}|{self.superseded}"


class DamagedFileError(Exception):
    """This file is unusable; the others may be fine."""


def open_file(store: Store, file: DumpFile) -> tuple[pq.ParquetFile, fmt.Footer]:
    """Fetch a file and check its checksum, version and size. Decompresses nothing."""
    if file.entry.refusal:
        raise DamagedFileError(file.entry.refusal)
    if file.entry.size > fmt.MAX_FILE_BYTES:
        raise DamagedFileError(
            tr(
                "it is over the limit of {max_file_bytes:,} bytes",
                max_file_bytes=fmt.MAX_FILE_BYTES,
            )
        )
    try:
        data = store.read(file.path)
    except OSError as error:
        raise DamagedFileError(
            tr("it cannot be read: {cause}", cause=error.strerror or tr("it is gone"))
        ) from error
    if not data:
        raise DamagedFileError(tr("it is empty"))
    if fmt.checksum(data) != file.name.checksum:
        whole = data.endswith(b"PAR1")
        raise DamagedFileError(
            tr("its checksum does not match") if whole else tr("it is truncated")
        )
    try:
        parquet = pq.ParquetFile(
            pa.BufferReader(data), thrift_string_size_limit=2 * fmt.MAX_METADATA_BYTES
        )
        metadata = parquet.metadata
        footer = fmt.Footer.from_json((metadata.metadata or {}).get(fmt.FOOTER_KEY.encode(), b""))
        _check_size(metadata, file.name.kind)
    except fmt.NewerFormatError as error:
        raise RanklensError(
            tr("cannot read {path}: {error}", path=file.path, error=error)
        ) from error
    except fmt.FormatError as error:
        raise DamagedFileError(str(error)) from error
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DamagedFileError(tr("it is not Parquet that can be read")) from error
    return parquet, footer


def _check_size(footer: pq.FileMetaData, kind: str) -> None:
    if kind == "vocabulary" and footer.num_rows > 2 * fmt.MAX_VOCABULARY:
        raise DamagedFileError(
            tr("it is over the limit of {limit:,} tokens", limit=fmt.MAX_VOCABULARY)
        )
    # Do not ask for a group's columns: on a bad footer that aborts the process, inside pyarrow.
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    size = sum(
        max(group.total_byte_size, abs(group.num_rows) * group.num_columns * _BYTES_PER_VALUE)
        for group in groups
    )
    limit = 2 * fmt.MAX_METADATA_BYTES if kind == "header" else fmt.MAX_FILE_BYTES
    if size > limit:
        raise DamagedFileError(
            tr("it unpacks to more than the limit of {limit:,} bytes", limit=limit)
        )


def read_table(store: Store, file: DumpFile, columns: Sequence[str] | None = None) -> pa.Table:
    """A checked file's columns, in the format's own types. Those of a later release stay unread."""
    schema = fmt.SCHEMAS[file.name.kind]
    if columns is not None:
        schema = pa.schema([schema.field(name) for name in columns])
    parquet, _ = open_file(store, file)
    try:
        table = parquet.read(schema.names, use_threads=False)
        if table.schema.names != schema.names:
            table = _fill(table, schema)
        for column in table.columns:
            if column.type == pa.string():
                column.validate(full=True)
        if table.schema.equals(schema):
            return table.replace_schema_metadata()
        return table.cast(schema)
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise DamagedFileError(tr("its columns are not those of the format")) from error


def _fill(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Add the columns that are newer than the file, as nulls."""
    lacking = [column for column in schema if column.name not in table.schema.names]
    if essential := [column.name for column in lacking if not fmt.is_optional(column)]:
        raise DamagedFileError(
            tr("it lacks columns of the format: {names}", names=", ".join(essential))
        )
    for column in lacking:
        table = table.append_column(column, pa.nulls(len(table), column.type))
    return table.select(schema.names)


def read_header(store: Store, file: DumpFile) -> fmt.Header:
    texts = read_table(store, file)["json"]
    try:
        header = fmt.Header.from_json((texts[0].as_py() or "") if len(texts) else "")
    except fmt.NewerFormatError as error:
        raise RanklensError(
            tr("cannot read {path}: {error}", path=file.path, error=error)
        ) from error
    except fmt.FormatError as error:
        raise DamagedFileError(str(error)) from error
    limits = {
        "top_k": (0, fmt.MAX_TOP_K),
        "logit_width": (0, fmt.MAX_VOCABULARY),
        "every": (0, 10**18),
        "first_step": (0, 10**18),
        "world_size": (0, 10**9),
        "ignore_index": (-(2**31), 2**31 - 1),
        "started": (0, 2e11),
    }
    for name, (low, high) in limits.items():
        if not low <= (getattr(header, name) or 0) <= high:
            raise DamagedFileError(
                tr(
                    "its {name} is outside the limits of {low:,} to {high:,.0f}",
                    name=name,
                    low=low,
                    high=high,
                )
            )
    return header
