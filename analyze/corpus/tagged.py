"""Recognize data for token classification, which has no source and target to read."""

import re

from analyze.corpus.cells import Column, strings, unpack
from analyze.corpus.rows import CorpusError
from reports.locale import Phrase, tr

_ENTITY_TAG = re.compile(r"[BIESMLU][-_][^\W\d][\w.-]*")
_OTHER_TAG = re.compile(r"[A-Z][A-Z$-]{0,7}|[a-z]{1,3}|\W{1,2}")  # O, or a part of speech
_CONLL_U = re.compile(r"(?m)^1(\t[^\t\n]+){9}\n2(\t[^\t\n]+){9}$")


def refuse_conll(text: str) -> None:
    """Raise a `CorpusError` if each line of `text` is one token with its tags."""
    head = text[:20_000]
    lines = [line.split() for line in head.split("\n")[:500] if not line.startswith("#")]
    tokens = [fields for fields in lines if fields]
    tags = [fields[-1] for fields in tokens if len(fields) == len(tokens[0]) > 1]
    has_sentences = "\n\n" in head.strip() and len(tokens) > lines.count([]) * 1.5
    is_tagged = _are_entity_tags(tags) or (has_sentences and all(map(_OTHER_TAG.fullmatch, tags)))
    if (is_tagged and len(tags) > 0.9 * len(tokens)) or _CONLL_U.search(head):
        raise _refusal(tr("the file is in CoNLL format, with one token and its tags on each line"))


def refuse_tag_columns(columns: list[Column]) -> None:
    """Raise a `CorpusError` if the `columns` are lists of tokens, or hold entity tags."""
    for column in columns:
        # The first cell may be a header that was not recognised.
        cells = [unpack(cell) for cell in column.sample[1:50] or column.sample]
        is_named = re.fullmatch(r"tokens|words|\w+_tags|[ux]pos", column.key)
        tags = [tag for text in strings(cells) for tag in re.split(r"[\s\x02]+", text[:1000])[:50]]
        if (is_named and cells and isinstance(cells[0], list)) or _are_entity_tags(tags):
            raise _refusal(tr("column {column} has tokens or their tags", column=column))


def _refusal(problem: Phrase) -> CorpusError:
    return CorpusError(
        tr(
            "{problem}. That is data for token classification (such as NER), not pairs of texts. "
            "To use its text, write one sentence on each line",
            problem=problem,
        )
    )


def _are_entity_tags(tags: list[str]) -> bool:
    entities = [tag for tag in tags if tag != "O"]
    return bool(entities) and all(map(_ENTITY_TAG.fullmatch, entities))
