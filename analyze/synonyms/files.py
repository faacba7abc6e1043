"""Write and read pairs of synonyms as TSV, JSONL or Solr's synonym format."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import combinations, product, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from analyze.corpus.cells import Column, cell_at, strings, unpack
from analyze.corpus.columns import columns_of
from analyze.corpus.formats.table import Table
from analyze.corpus.lists import TERM_NAMES, read_list, tidy
from analyze.errors import RanklensError
from analyze.output import output_format, safe_cell
from analyze.progress import printable
from analyze.synonyms.trust import Trust
from reports.locale import tr

SUFFIXES = {".tsv": "tsv", ".jsonl": "jsonl", ".txt": "solr", ".solr": "solr"}
_COLUMNS = (
    "word", "synonym", "score", "support", "trusted", "same_source", "word_count", "synonym_count",
)  # fmt: skip
_ADDED = ("field", "abbreviation", "language", "evidence", "why")  # after the examples
_YES = ("true", "1", "yes", "y", "是", "wahr", "vrai")  # as spreadsheets and people write it
_SYNONYM_NAMES = ("synonym", "synonyms", "同义词", "近义词")


def format_of(path: Path, chosen: str | None = None) -> str:
    """The format to write: that of the extension, or `chosen` if the extension allows it."""
    if not chosen:
        return SUFFIXES[output_format(path, tuple(SUFFIXES))]
    extension = path.suffix.lower()
    if extension not in ("", ".txt") and SUFFIXES.get(extension) != chosen:
        raise RanklensError(
            tr(
                "the extension of {path} does not match --format {format}. Use the extension of "
                "that format, or .txt",
                path=path,
                format=chosen,
            )
        )
    return chosen


def render(pairs: pl.DataFrame, trust: Trust, kind: str) -> str:
    """The text of a file of `Synonyms.pairs`. `kind` is "tsv", "jsonl" or "solr"."""
    if kind == "solr":
        # A pair a line. Longer groups would claim that synonyms of synonyms are synonyms.
        notes = [f"# {phrase.en}\n" for phrase in (trust.headline, trust.basis, *trust.notes)]
        escaped = pairs.select(pl.col("word", "synonym").str.replace_all(r"[\\,=#]", r"\$0"))
        return "".join([*notes, *(f"{word}, {other}\n" for word, other in escaped.iter_rows())])
    rows = pairs.select(*_COLUMNS, dump_trust=pl.lit(trust.level), examples="examples")
    rows = rows.hstack(pairs.select(_ADDED))
    if kind == "jsonl":
        return "".join(map(_json_line, rows.iter_rows(named=True)))
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    writer.writerow((*_COLUMNS, "dump_trust", "example_ids", "examples", *_ADDED))
    for row in rows.cast({pl.Boolean: pl.String}).iter_rows():
        *values, examples = row[: -len(_ADDED)]
        ids = " | ".join(example["example_id"] or "" for example in examples)
        cells = (*values, ids, " | ".join(map(_one_line, examples)), *row[-len(_ADDED) :])
        writer.writerow(safe_cell(printable(c)) if isinstance(c, str) else c for c in cells)
    return buffer.getvalue()


def _json_line(row: dict[str, Any]) -> str:
    examples = [
        {
            "example_id": example["example_id"],
            "text": example["before"] + example["word"] + example["after"],
            "start": len(example["before"]),
            "word": example["word"],
            "candidate": example["candidate"],
        }
        for example in row["examples"]
    ]
    # JSON leaves some line separators and terminal controls raw.
    line = json.dumps(row | {"examples": examples}, ensure_ascii=False)
    return re.sub("[\x7f-\x9f\u2028\u2029]", lambda m: f"\\u{ord(m[0]):04x}", line) + "\n"


def _one_line(example: dict[str, str]) -> str:
    """An example as "They [began → started] early."."""
    return " ".join("{before}[{word} → {candidate}]{after}".format_map(example).split())


class ListedPair(NamedTuple):
    """A pair in a file. In a user's own list, `trusted` and `score` are None."""

    word: str
    synonym: str
    trusted: bool | None = None
    score: float | None = None
    abbreviation: bool = False
    field: bool = False
    language: str = ""


def read_thesaurus(path: str | Path) -> list[ListedPair]:
    """Read the pairs of the file at `path`: one that `render` wrote, or a user's own list."""
    path = Path(path)
    table = read_list(path, (*TERM_NAMES, *_SYNONYM_NAMES))
    if table.kind == "text":
        lines = (_solr_pairs(path, number, line) for number, (line,) in table.records)
        pairs = [ListedPair(*pair) for line in lines for pair in line]
    else:
        pairs = list(_table_pairs(path, table)) if table.records else []
    if not pairs:
        raise RanklensError(tr("{path} has no pairs of words", path=path))
    tidied = (pair._replace(word=tidy(pair.word), synonym=tidy(pair.synonym)) for pair in pairs)
    return list(dict.fromkeys(tidied))


def _table_pairs(path: Path, table: Table) -> Iterator[ListedPair]:
    columns = columns_of(table)
    known = any(column.key in (*TERM_NAMES, *_SYNONYM_NAMES) for column in columns)
    if table.kind.startswith("JSON") and table.names and len(table.records) == 1 and not known:
        # One object, from each word to its synonyms.
        for name, own in zip(table.names, table.records[0][1], strict=True):
            yield from (ListedPair(name, synonym) for synonym in strings(own))
        return
    words, synonyms = _pair_columns(columns)
    # What this module writes has one word in a cell, whatever is in it.
    several = "support" not in (table.names or ())
    for number, cells in table.records:
        word, others = _words_in(cells, words, False), _words_in(cells, synonyms, several)
        if not (words and synonyms) and table.headers:
            raise RanklensError(
                tr(
                    "{path}: line {number} needs both columns, word and synonym",
                    path=path,
                    number=number - 1,
                )
            )
        if not (word and others):
            raise RanklensError(
                tr(
                    "{path}: {unit} {number} needs a word and a synonym, in two cells",
                    path=path,
                    unit=table.unit,
                    number=number,
                )
            )
        about = _about(dict(zip(table.names or (), cells, strict=False)))
        yield from (ListedPair(one, other, *about) for one, other in product(word, others))


def _about(cells: dict[str, object]) -> tuple[bool | None, float | None, bool, bool, str]:
    """The fields of `ListedPair` after its words. A row that the user added has none."""
    trusted, score, abbreviation, field, language = (
        "" if cells.get(name) is None else str(cells[name]).strip().lower()
        for name in ListedPair._fields[2:]
    )
    number = float(score) if re.fullmatch(r"\d*\.?\d+", score) else None
    judged = trusted in _YES if trusted or (score and "trusted" in cells) else None
    return judged, number, abbreviation in _YES, field in _YES, language


def _pair_columns(columns: list[Column]) -> tuple[list[Column], list[Column]]:
    """By their names, or else the run of words between any ids and any numbers."""
    words = [column for column in columns if column.key in TERM_NAMES][:1]
    synonyms = [c for c in columns if c.key.rstrip("0123456789_") in _SYNONYM_NAMES]
    texts = [c for c in columns if c.is_text and c.meaning != "id" and not c.is_code]
    rest = columns[texts[0].index :] if len(texts) > 1 else columns
    run = list(takewhile(lambda column: column.is_text and column.meaning != "about", rest))
    words = words or [column for column in run if column not in synonyms][:1]
    return words, synonyms or [column for column in run if column not in words]


def _words_in(cells: list[object], columns: list[Column], several: bool) -> list[str]:
    texts = [text for c in columns for text in strings(unpack(cell_at(cells, c.index)))]
    items = [item for text in texts for item in re.split("[,;|，、；]", text)] if several else texts
    return [re.sub(r"^'(?=[=+@-])", "", item.strip()) for item in items if item.strip()]


def _solr_pairs(path: Path, number: int, line: str) -> list[tuple[str, str]]:
    """A line of one word is allowed, and holds no pair."""
    sides = [
        [
            re.sub(r"\\(.)", r"\1", item).strip()
            for item in re.findall(r"(?:\\.|[^\\,，])+", side)
            if item.strip()
        ]
        for side in re.split(r"(?<!\\)=>", line)
    ]
    if len(sides) > 2 or not all(sides):
        raise RanklensError(
            tr(
                "{path}: line {number} needs words with commas between them, or on both sides of "
                "=>",
                path=path,
                number=number,
            )
        )
    pairs = product(*sides) if len(sides) == 2 else combinations(sides[0], 2)
    return [(word, synonym) for word, synonym in pairs if word != synonym]
