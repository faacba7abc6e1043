"""Write a table of the glossary command as TSV, CSV or JSONL."""

import polars as pl

from analyze.output import safe_cell
from analyze.progress import printable

EXTENSIONS = (".tsv", ".csv", ".jsonl")


def render(table: pl.DataFrame, extension: str) -> str:
    """The text of a file with this extension, which is one of `EXTENSIONS`."""
    if extension == ".jsonl":
        return table.write_ndjson()
    cells = table.with_columns(
        pl.col(pl.String).map_elements(lambda text: safe_cell(printable(text)), pl.String),
        # With spaces between them, no spreadsheet reads the numbers as one.
        pl.col(pl.List(pl.Int64)).cast(pl.List(pl.String)).list.join(", "),
    ).with_columns(pl.col(pl.String).replace("", None))
    # Excel reads a CSV file as UTF-8 only if it has the byte order mark.
    return cells.write_csv(separator="\t") if extension == ".tsv" else "\ufeff" + cells.write_csv()
