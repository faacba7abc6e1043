"""Read a user's glossary: source terms, each with the translations that are allowed for it."""

import re
from collections.abc import Sequence
from pathlib import Path

from analyze.corpus.cells import Column, cell_at, strings, unpack
from analyze.corpus.columns import columns_of
from analyze.corpus.formats import delimited
from analyze.corpus.formats.files import naming
from analyze.corpus.formats.table import Table
from analyze.corpus.lists import TERM_NAMES, read_list, read_terms, tidy
from analyze.corpus.rows import CorpusError
from analyze.text import chinese
from analyze.text.words import find_terms
from reports.locale import tr

Glossary = dict[str, tuple[str, ...]]

_HAN = "[\u3400-\u9fff]"
# Between a term and its translation on a line of text, the clearest first.
_SEPARATORS = (
    r"\s*(?:=>|->|→|=|\|)\s*",
    r"\s*[:：]\s*|\s+[-–—]\s+",
    r"\s*[,;]\s*",
    rf"(?<=[A-Za-z\d)])[\s，]+(?={_HAN})|(?<={_HAN})[\s，]+(?=[A-Za-z])",
)
_ALTERNATIVES = re.compile(rf"[;|；、]| / |(?<={_HAN})\s*[/,，]\s*(?={_HAN})")


def read_glossary(path: Path, sources: Sequence[str], targets: Sequence[str]) -> Glossary:
    """Read a bilingual glossary, or a plain list, whose terms then have no translations.

    The columns may come in any order: the corpus shows which is in which language.

    Args:
        path: The file.
        sources: The sources of the corpus.
        targets: Their translations.
    """
    table = _as_columns(read_list(path, TERM_NAMES))
    with naming(path):
        if table.kind in ("TSV", "CSV") and table.names:
            delimited.check_widths(table)
        columns = columns_of(table) if table.records else []
        columns = [c for c in columns if c.is_text and c.meaning not in ("id", "about")]
        chosen = _choose(columns, sources, targets) if len(columns) > 1 else None
    if chosen is None:
        return dict.fromkeys(read_terms(path), ())
    glossary: Glossary = {}
    for _, cells in table.records:
        terms, translations = (_items(cell_at(cells, column.index)) for column in chosen)
        for term in (_as_in_the_corpus(term, sources) for term in terms):
            glossary[term] = tuple(dict.fromkeys((*glossary.get(term, ()), *translations)))
    return glossary


def _as_in_the_corpus(term: str, sources: Sequence[str]) -> str:
    """A long term in capitals is no abbreviation, unless the corpus writes it so too."""
    shouted = term.isupper() and re.search(r"[A-Z]{5}", term)
    return term.lower() if shouted and not any(term in text for text in sources) else term


def _as_columns(table: Table) -> Table:
    """Make two columns of lines such as "term = translation", or of one JSON object."""
    is_object = table.kind.startswith("JSON") and table.names and len(table.records) == 1
    if is_object and not any(c.meaning or c.key in TERM_NAMES for c in columns_of(table)):
        entries = zip(table.names or (), table.records[0][1], strict=True)
        return Table("JSON", [(1, list(entry)) for entry in entries])
    for separator in _SEPARATORS if table.kind == "text" else ():
        records = [(n, re.split(separator, line, maxsplit=1)) for n, (line,) in table.records]
        if len(records) < 2 * sum(len(cells) == 2 for _, cells in records):
            return Table("text", records)
    return table


def _choose(
    columns: list[Column], sources: Sequence[str], targets: Sequence[str]
) -> tuple[Column, Column] | None:
    """The columns of the terms and of their translations. None if the others are only notes."""

    def found(column: Column, texts: Sequence[str]) -> int:
        return find_terms(texts, _items(list(column.cells())))["word"].n_unique()

    counts = {c.index: (found(c, sources), found(c, targets)) for c in columns}
    source = max(columns, key=lambda c: counts[c.index][0] - counts[c.index][1] / 2)
    if not counts[source.index][0]:
        raise CorpusError(tr("none of its terms occurs in the sources of the corpus"))
    # A translation is in the targets, unless the corpus never keeps to the glossary.
    named = ("language", "translation", "source")
    others = [
        column
        for column in columns
        if column is not source
        and (
            counts[column.index][1] > counts[column.index][0]
            or column.meaning in named
            or (len(columns) == 2 and not column.name and not column.is_label)
            or _is_chinese(column) != _is_chinese(source)
        )
    ]
    return (source, max(others, key=lambda c: counts[c.index][1])) if others else None


def _is_chinese(column: Column) -> bool:
    cells = list(strings(column.sample))
    return 2 * sum(chinese.has_han(cell) for cell in cells) > len(cells)


def _items(cell: object) -> list[str]:
    items = (tidy(item) for text in strings(unpack(cell)) for item in _ALTERNATIVES.split(text))
    return [item for item in items if item]
