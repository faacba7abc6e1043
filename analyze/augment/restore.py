"""Move replacements from decoded tokens to the user's own text."""

import unicodedata
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from analyze.augment.examples import Example, Swap
from analyze.corpus import Corpus
from analyze.dump import Dump
from analyze.dump.spelling import LOST
from analyze.examples.normalize import Normalizer
from analyze.examples.originals import EXAMPLES, Originals
from analyze.examples.passages import EDITABLE, Part
from analyze.examples.row_text import parts_of
from analyze.progress import track
from reports.locale import tr


def restore(examples: list[Example], corpus: Corpus, dump: Dump, lenient: bool) -> list[Example]:
    """The examples that have a row in the corpus, with the text of that row.

    Args:
        examples: Decoded examples, with their replacements.
        corpus: The file that they were made from.
        dump: The dump that recorded them.
        lenient: Accept a corpus that has no row for most of the examples.
    """
    texts = [(example.id, _joined(example, False), _joined(example, True)) for example in examples]
    originals = Originals(corpus.rows, dump, pl.DataFrame(texts, EXAMPLES, orient="row"))
    if not lenient:
        originals.require_same_corpus()
    restored = []
    for example, own in zip(track(examples, tr("checking rows")), texts, strict=True):
        if row := originals.find(*own, truncated=True):
            parts = parts_of(row, dump.task)
            swaps = (_moved(swap, example, parts, originals.normalize) for swap in example.swaps)
            restored.append(Example(example.id, parts, tuple(filter(None, swaps)), row))
    return restored


def _joined(example: Example, editable: bool) -> str:
    return " ".join(part.text for part in example.parts if (part.role in EDITABLE) == editable)


def _moved(swap: Swap, example: Example, parts: tuple[Part, ...], table: Normalizer) -> Swap | None:
    """The same replacement in the row's `parts`, where the text around its word is the same."""
    recorded = example.parts[swap.part].text
    before = table(recorded[: swap.start]).rpartition(LOST)[2]
    word, after = table(swap.word), table(recorded[swap.end :]).partition(LOST)[0]
    for index in _likely_parts(swap.part, example.parts, parts):
        text = parts[index].text
        own, context = text.translate(table), before + word + after
        # The recording can be a part of the row's text, or have a template's text around it.
        if own.count(context) == 1:
            at = own.find(context) + len(before)
        elif own in context:
            at = len(before) - context.rfind(own)
        else:
            continue
        owners = [i for i, character in enumerate(text) for _ in character.translate(table)]
        if word and 0 <= at <= len(own) - len(word):
            start, end = owners[at], owners[at + len(word) - 1] + 1
            while end < len(text) and unicodedata.combining(text[end]):
                end += 1
            # A tokenizer that drops accents has dropped those of the synonym too.
            if unicodedata.normalize("NFKC", text[start:end]).casefold() == swap.word.casefold():
                return replace(swap, part=index, start=start, word=text[start:end])
    return None


def _likely_parts(index: int, recorded: tuple[Part, ...], parts: tuple[Part, ...]) -> Iterator[int]:
    """The row's answers, starting with the one in the same place as the recorded answer."""
    answers = [i for i, part in enumerate(parts) if part.role in EDITABLE]
    earlier = sum(part.role in EDITABLE for part in recorded[:index])
    yield from answers[earlier:] + answers[:earlier]
