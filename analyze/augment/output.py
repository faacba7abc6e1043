"""The rows that `analyze augment` writes, and what it says about the rest."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from analyze.augment.examples import AugmentedExample, ExampleSet
from analyze.augment.options import AugmentOptions
from analyze.corpus.editing import Editor
from analyze.corpus.export import add_columns
from analyze.corpus.reader import CorpusFile
from analyze.corpus.rows import Message
from analyze.examples.passages import Part
from reports.locale import Phrase, join_list, tr

SUFFIXES = (".jsonl", ".tsv", ".csv", ".parquet")
NOT_NEEDED = tr("not needed for --rows")
_TEXT_ROLES = ("source", "target", "prompt", "completion", "text")


def as_objects(
    rows: Iterable[AugmentedExample], file: CorpusFile | None, side: str = "target"
) -> Iterator[dict[str, Any]]:
    """The new examples as the objects to write.

    Args:
        rows: The new examples.
        file: The corpus, if there is one. Each object then has every column of its original row.
        side: The side of a pair that was edited.
    """
    editor = Editor(file, source=side == "source") if file else None
    for new in rows:
        row, is_chat = new.original.row, new.parts[0].role not in _TEXT_ROLES
        fields: dict[str, Any] = {part.role: part.text for part in new.parts}
        if is_chat:
            fields = {"messages": _messages(new.parts, row.messages if row else ())}
        if not (file and editor and row):
            yield fields | _history(new, is_chat)
            continue
        if is_chat and not any(column.is_chat for column in file.layout.texts):
            # Only some rows may have a system prompt or a history, and a file has one shape.
            fields = {"prompt": new.parts[-2].text, "completion": new.parts[-1].text}
        texts = [[part.text for part in parts] for parts in (new.original.parts, new.parts)]
        own, named = editor.edited(row, *texts), {"row_id": row.id} if file.layout.id else {}
        yield add_columns(own | fields | own, _history(new, is_chat) | {"row": row.number} | named)


def _messages(parts: Sequence[Part], originals: Sequence[Message] = ()) -> list[dict[str, Any]]:
    """The turns of a chat, with any other fields that its `originals` have."""
    turns = [{"role": part.role, "content": part.text} for part in parts]
    for turn, own in zip(turns, originals, strict=False):
        turn |= own.extra or {}
    return turns


def _history(new: AugmentedExample, is_chat: bool) -> dict[str, Any]:
    replacements = [
        {
            **({"turn": swap.part} if is_chat else {}),
            "start": swap.start,
            "word": swap.word,
            "synonym": swap.synonym,
            "score": round(swap.score, 3),
            **({} if swap.probability is None else {"probability": round(swap.probability, 4)}),
        }
        for swap in new.swaps
    ]
    parts = new.original.parts
    original = _messages(parts) if is_chat else parts[new.swaps[0].part].text
    return {"example_id": new.original.id, "original": original, "replacements": replacements}


def count_changed(rows: Sequence[AugmentedExample]) -> int:
    """The number of examples that gave at least one of `rows`."""
    return len({(row.original.id, row.original.parts) for row in rows})


def notes(
    found: ExampleSet, rows: Sequence[AugmentedExample], options: AugmentOptions
) -> Iterator[Phrase]:
    """Why the other examples gave none of `rows`, and which of the user's pairs were unused."""
    repeats = tr("each new row would repeat an existing row")
    rest = NOT_NEEDED if len(rows) == options.rows else repeats
    unchanged = found.unchanged + Counter({rest: len(found.examples) - count_changed(rows)})
    for reason, count in unchanged.most_common():
        yield tr("{count:,} unchanged: {reason}", count=count, reason=reason)

    def keys(*pair: str) -> frozenset[str]:
        return frozenset(" ".join(map(found.language.key, text.split())) for text in pair)

    used = {keys(swap.word, swap.synonym) for row in rows for swap in row.swaps}
    if unused := [pair for pair in options.pairs or () if keys(*pair) not in used]:
        yield tr(
            "{count:,} of the {total:,} listed pairs were never used: {pairs}",
            count=len(unused),
            total=len(options.pairs or ()),
            pairs=join_list(f"{word}/{other}" for word, other in unused),
        )
