"""Parquet, and the Arrow files that `datasets` saves."""

import io

import pyarrow as pa
import pyarrow.parquet as pq

from analyze.corpus.formats.table import Table, tabulate
from analyze.corpus.rows import CorpusError
from reports.locale import tr

_ARROW_FILE = b"ARROW1"


def read_arrow(data: bytes, kind: str) -> Table:
    try:
        batches = _open(data, kind).to_batches(10_000)
        items = (item for batch in batches for item in batch.to_pylist())
        return tabulate(kind, enumerate(items, 1), "row")
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise CorpusError(
            tr("the file is not a complete {kind} file: {error}", kind=kind, error=error)
        ) from error


def keep_rows(data: bytes, kind: str, kept: list[bool], nested: str | None = None) -> bytes:
    """Return the file with only some rows, and with the same schema and compression.

    Args:
        data: The content of the file.
        kind: "Parquet" or "Arrow".
        kept: For each record, whether it stays.
        nested: The column in which each row lists its records, if there is one.
    """
    table, sink = _open(data, kind), io.BytesIO()
    if nested:
        stays, field = iter(kept), table.field(nested)
        lists = [[pair for pair in pairs if next(stays)] for pairs in table[nested].to_pylist()]
        table = table.set_column(
            table.column_names.index(nested), field, pa.array(lists, field.type)
        )
    else:
        table = table.filter(pa.array(kept, pa.bool_()))
    if kind == "Parquet":
        group = pq.read_metadata(pa.BufferReader(data)).row_group(0)
        codec = group.column(0).compression.replace("UNCOMPRESSED", "NONE").removesuffix("_RAW")
        pq.write_table(table, sink, compression=codec, row_group_size=max(group.num_rows, 1))
    else:
        start = pa.ipc.new_file if data.startswith(_ARROW_FILE) else pa.ipc.new_stream
        with start(sink, table.schema) as writer:
            writer.write_table(table)
    return sink.getvalue()


def _open(data: bytes, kind: str) -> pa.Table:
    source = pa.BufferReader(data)
    if kind == "Parquet":
        return pq.ParquetFile(source, page_checksum_verification=True).read()
    reader = pa.ipc.open_file if data.startswith(_ARROW_FILE) else pa.ipc.open_stream
    return reader(source).read_all()
