"""The rows that `analyze augment` writes, and what it says about the rest."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from analyze.augment.examples import AugmentedExample, ExampleSet, fingerprint
from analyze.augment.options import AugmentOptions
from analyze.augment.pipeline import NOT_NEEDED, Pipeline
from analyze.augment.rewrite import new_examples
from analyze.corpus.derived import ComputedColumns
from analyze.corpus.editing import Editor
from analyze.corpus.export import add_columns, export
from analyze.corpus.reader import CorpusFile
from analyze.examples.passages import Part
from analyze.output import takes_any_format, write_atomic
from analyze.progress import warn
from analyze.text.terms import term_key
from reports.locale import Phrase, join_list, tr

SUFFIXES = (".jsonl", ".tsv", ".csv", ".parquet")
_TEXT_ROLES = ("source", "target", "prompt", "completion", "text")
# The output is rewritten this often, or less often if that would take a tenth of the time.
_SAVE_SECONDS, _SAVE_RATIO = 20.0, 10
_PAIRS_SHOWN = 50


class Writer:
    """Writes the new rows of a pipeline to a file.

    Args:
        path: The output.
        file: The corpus, if there is one. A new row then has the columns of its original row.
        options: The command's options.
    """

    def __init__(self, path: Path, file: CorpusFile | None, options: AugmentOptions) -> None:
        self._path, self._file, self._options = path, file, options
        self._editor = Editor(file, source=options.side == "source") if file else None

    def run(self, pipeline: Pipeline) -> None:
        """Run `pipeline`, and save its rows so far from time to time, and if it is stopped."""
        due = time.monotonic() + _SAVE_SECONDS
        try:
            for _ in pipeline.run():
                if (now := time.monotonic()) >= due and not takes_any_format(self._path):
                    self._save_any(pipeline)
                    due = now + max(_SAVE_SECONDS, _SAVE_RATIO * (time.monotonic() - now))
        except BaseException:
            if count := self._save_any(pipeline):
                warn(
                    tr(
                        "stopped early. {output} has the {count:,} new examples made so far",
                        output=self._path,
                        count=count,
                    )
                )
            raise

    def write(self, rows: Sequence[AugmentedExample]) -> None:
        """Replace the output with `rows`."""
        write_atomic(self._path, export(list(self._objects(rows)), self._path))

    def _save_any(self, pipeline: Pipeline) -> int:
        if rows := new_examples(pipeline.result(), self._options):
            self.write(rows)
        return len(rows)

    def _objects(self, rows: Iterable[AugmentedExample]) -> Iterator[dict[str, Any]]:
        file, editor = self._file, self._editor
        computed = ComputedColumns(file, self._options.side == "source") if file else None
        for new in rows:
            row, digest = new.original.row, fingerprint(new.parts).hex()[:12]
            added = {"id": f"{new.original.id}-{digest}"}
            if not (file and editor and computed and row):
                is_turns = is_chat(new.parts)
                fields = (
                    {"messages": _messages(new.parts)}
                    if is_turns
                    else {p.role: p.text for p in new.parts}
                )
                yield fields | added | _history(new, is_turns)
                continue
            texts = [[part.text for part in parts] for parts in (new.original.parts, new.parts)]
            own = file.columns(computed.update(editor.edited(row, *texts), digest))
            # Only some rows may have a system prompt, but all rows of a file have one shape.
            history = _history(
                new, any(c.is_chat or c is file.layout.history for c in file.layout.texts)
            )
            named = {"row_id": row.id} if file.layout.id else added
            yield add_columns(own, history | {"row": row.number} | named)


def is_chat(parts: Sequence[Part]) -> bool:
    """Whether `parts` are the turns of a chat."""
    return parts[0].role not in _TEXT_ROLES


def _messages(parts: Sequence[Part]) -> list[dict[str, Any]]:
    return [{"role": part.role, "content": part.text} for part in parts]


def _history(new: AugmentedExample, as_turns: bool) -> dict[str, Any]:
    replacements = [
        {
            **({"turn": swap.part} if as_turns else {}),
            "start": swap.start,
            "word": swap.word,
            "synonym": swap.synonym,
            "kind": swap.kind,
            "score": round(swap.score, 3),
            **({} if swap.probability is None else {"probability": round(swap.probability, 4)}),
        }
        for swap in new.swaps
    ]
    parts = new.original.parts
    original = _messages(parts) if as_turns else parts[new.swaps[0].part].text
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
        words = (term_key(text.lower(), found.language).split() for text in pair)
        return frozenset(" ".join(map(found.language.key, own)) for own in words)

    if untrusted := sum(pair.trusted is False for pair in options.pairs or ()):
        yield tr(
            "{count:,} listed pairs are not trusted, so they were not used. To use one that you "
            "have checked, set its trusted column to true",
            count=untrusted,
        )
    if rest is NOT_NEEDED:
        return  # a pair may be unused only because the run had enough rows
    used = {keys(swap.word, swap.synonym) for row in rows for swap in row.swaps}
    usable = [pair[:2] for pair in options.pairs or () if pair.trusted is not False]
    if unused := [f"{word}/{other}" for word, other in usable if keys(word, other) not in used]:
        yield tr(
            "{count:,} of the {total:,} listed pairs were never used: {pairs}",
            count=len(unused),
            total=len(usable),
            pairs=join_list(unused[:_PAIRS_SHOWN] + ["…"] * (len(unused) > _PAIRS_SHOWN)),
        )
