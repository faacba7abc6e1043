"""Term lists, and other small files that users type or save from a spreadsheet."""

import re
import unicodedata
from collections.abc import Collection
from functools import partial
from pathlib import Path

from analyze.corpus.cells import Column, strings
from analyze.corpus.columns import columns_of
from analyze.corpus.formats import delimited, headers
from analyze.corpus.formats.files import kind_of, naming, read_lines, read_table
from analyze.corpus.formats.table import Record, Table
from analyze.corpus.names import key
from analyze.corpus.rows import CorpusError, excerpt
from analyze.progress import warn
from reports.locale import tr

TERM_NAMES = ("term", "terms", "word", "words", "phrase", "keyword", "术语", "词", "词语")

_HAN = "[\u3400-\u9fff]"
# The commas in "1,2-dichloroethane", "N,N-dimethylformamide" and "2',3'-cGAMP" separate nothing.
_POSITION = r"(?:\d{1,2}|[NOSopα-ω])['′]*"
_POSITIONS = rf"(?<![A-Z]-)\b(?:{_POSITION}[,，]){{1,20}}{_POSITION}[-)]"
_ITEM = re.compile(rf"(?:{_POSITIONS}|\([^()]*\)|[^,;，；|])+")
# The bullet or number of an item, and the quotes or the Chinese full stop around a term.
_DECORATED = re.compile(r'^(?:[-*•] |\d+[.)] |\d+、)?(?:["“]([^"“”]+)["”]|(.*?))。?$')
_CHINESE_SEPARATOR = re.compile(rf"、|(?<={_HAN})[\s，；]+(?={_HAN})")
_TWO_LANGUAGES = re.compile(rf"[a-z]{{3}}[ =:：]+{_HAN}{{2}}|{_HAN}[ =:：]+[A-Za-z][a-z]{{3}}")
# A line of jieba's dictionary is a word, then its frequency or its part of speech or both.
_TAG = r"(?:[a-z]|n[rstz][a-z]{0,2}|[av][dgn]|eng)"
_JIEBA_WHOLE = re.compile(rf"(\S+) \d+ {_TAG}")
_JIEBA_CHINESE = re.compile(rf"(.*{_HAN}\S*?)(?: \d+ {_TAG}| \d+| {_TAG})")


def read_list(path: Path, names: Collection[str]) -> Table:
    """Read a small table. A line that starts with # is a comment.

    Args:
        path: The file. Commas and semicolons separate cells only if it is named .csv or .tsv.
        names: A line that holds one of these column names is the header.
    """

    def is_header(records: list[Record]) -> bool:
        cells = records[0][1]
        if any(key(cell) in names for cell in cells):
            return True
        is_table = len(cells) > 1 and len(records) > 1
        return is_table and (headers.has_known_names(records) or headers.heads_numbers(records))

    with naming(path):
        table = read_table(path, partial(_split, kind_of(path)))
        for note in table.notes:
            warn(tr("{place}: {problem}", place=path.name, problem=note))
        if table.kind in ("TSV", "CSV", "Excel"):
            headers.take_header(table, is_header, may_ask=False)
        elif table.kind == "text" and table.records and is_header(table.records):
            table.names = table.records.pop(0)[1]
    return table


def _split(kind: str | None, text: str) -> Table:
    text = re.sub(r"(?m)^[ \t]*(#(?![\t,;])|```).*", "", text)
    expected = "," if kind == "CSV" else "\t"
    # In Solr's lists, a tab beside a comma or an arrow is only white space.
    if kind in ("TSV", "CSV") or re.search(r"[^\s,>] *\t[\t ]*[^\s,=]", text):
        plain = re.sub(_POSITIONS, "", text)
        delimiter = delimited.find_delimiter(plain, expected)
        return delimited.read_delimited(text, delimiter if delimiter in plain else "\t")
    return read_lines(text)


def tidy(text: str) -> str:
    """Return `text` in composed form, with single spaces between its words."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def read_terms(path: str | Path) -> tuple[str, ...]:
    """Read a list of terms, a glossary, or a dictionary for jieba.

    A glossary gives its terms in every language: those in the language of a text will match it.

    Args:
        path: The file, in any format that a corpus may have.
    """
    path = Path(path)
    table = read_list(path, TERM_NAMES)
    with naming(path):
        if table.kind in ("TSV", "CSV") and table.names:
            delimited.check_widths(table)
        columns = [c for c in columns_of(table) if c.sample] if table.records else []
        cells = [list(c.cells()) for c in _term_columns(columns, table)]
        terms = [term for term in map(tidy, strings(cells)) if term]
        if table.kind == "text":
            terms = [_DECORATED.sub(r"\1\2", term.strip()) for term in _split_lines(terms)]
        if not table.kind.startswith("JSON"):
            terms = _without_jieba_fields(terms)
            terms = [part for term in terms for part in _CHINESE_SEPARATOR.split(term)]
    if not terms:
        raise CorpusError(tr("{path} has no terms: write one on each line", path=path))
    return tuple(dict.fromkeys(filter(None, map(str.strip, terms))))


def _term_columns(columns: list[Column], table: Table) -> list[Column]:
    texts = [c for c in columns if c.is_text and c.meaning not in ("id", "about")]
    named = [c for c in columns if c.key in TERM_NAMES]
    # Beside a term, `source` is where the term came from.
    languages = ("language", "translation") if named else ("language", "translation", "source")
    named += [c for c in texts if c.meaning in languages]
    if named:
        return [c for c in named if c is named[0] or not c.is_label]
    if len(table.records) == 1 and len(texts) > 1 and not table.names:
        return [c for c in texts if not _is_comment(c)]  # a list on one line
    if len(words := [c for c in texts if not c.is_code]) < 2:
        return (words or texts or columns)[:1]
    first, others = words[0], [c for c in words[1:] if not (c.is_label or _is_comment(c))]
    if unclear := [c for c in others if _is_chinese(c) == _is_chinese(first)]:
        raise CorpusError(
            tr(
                "it is unclear which column holds the terms: {first} or {second}. Add a header "
                'that names the column "term", or that names the languages, such as "en" and "de"',
                first=excerpt(first.sample[0]),
                second=excerpt(unclear[0].sample[0]),
            )
        )
    return [first, *others]


def _is_comment(column: Column) -> bool:
    """Definitions, occasional notes, or jieba's parts of speech."""
    texts = list(strings(column.sample))
    comments = sum(bool(re.fullmatch(rf".{{60,}}|.*[.。]|{_TAG}", text)) for text in texts)
    return column.is_sparse or 2 * comments >= len(texts)


def _is_chinese(column: Column) -> bool:
    return 2 * sum(bool(re.search(_HAN, str(cell))) for cell in column.sample) > len(column.sample)


def _split_lines(lines: list[str]) -> list[str]:
    """A single line is a list. Among many lines, a rare comma belongs to its term."""
    if len(lines) == 1:
        return _ITEM.findall(lines[0])
    several = [
        line
        for line in lines
        if _TWO_LANGUAGES.search(line) or len(_ITEM.findall(_CHINESE_SEPARATOR.sub(" ", line))) > 1
    ]
    if 2 * len(several) > len(lines):
        raise CorpusError(
            tr(
                "it is unclear whether {line} is one term or several. Write one term on each line, "
                "or save the file as a CSV table with a header",
                line=excerpt(several[0]),
            )
        )
    return [line.strip(",;，；") for line in lines]


def _without_jieba_fields(terms: list[str]) -> list[str]:
    """A number alone may belong to its term, as in "白细胞介素 6", unless most terms have one."""
    matches = [_JIEBA_WHOLE.fullmatch(term) or _JIEBA_CHINESE.fullmatch(term) for term in terms]
    if any(map(_JIEBA_WHOLE.fullmatch, terms)) or 2 * sum(map(bool, matches)) > len(terms):
        return [match[1] if match else term for term, match in zip(terms, matches, strict=True)]
    return terms
