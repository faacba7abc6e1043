"""Read the examples to augment: from a dump, from a corpus file, or from both."""

import unicodedata
from collections import Counter
from dataclasses import dataclass, field, replace

import polars as pl

from analyze.augment.examples import ExampleSet, OriginalExample, Replacement
from analyze.augment.options import AugmentOptions
from analyze.corpus import Corpus
from analyze.dump import Dump
from analyze.dump.spelling import LOST
from analyze.errors import RanklensError
from analyze.examples.normalize import Normalizer
from analyze.examples.originals import EXAMPLES, Originals
from analyze.examples.passages import EDITABLE, Part, PassageDecoder
from analyze.examples.row_text import parts_of
from analyze.progress import track
from analyze.scan import Frames, Job, scan
from analyze.synonyms.counts import minable
from analyze.synonyms.mine import Thesaurus, require_vocabulary
from analyze.synonyms.substitutions import substitutions
from reports.locale import Phrase, tr

_TEXTS = pl.List(pl.String)
_EXAMPLES = pl.Schema({"id": pl.String(), "roles": _TEXTS, "texts": _TEXTS, "mined": pl.Boolean()})
_SWAP = {"part": pl.Int64, "start": pl.Int64, "word": pl.String, "synonym": pl.String}
_SWAPS = {"record": pl.Int64, **_SWAP, "score": pl.Float64, "probability": pl.Float64}
_SPACELESS_SCHEMES = ("wordpiece", "suffix", "words")


def read_examples(
    dump: Dump | None,
    corpus: Corpus | None,
    options: AugmentOptions,
    thesaurus: Thesaurus | None = None,
) -> ExampleSet:
    """The distinct examples of a dump's train and corpus splits, or else every row of a corpus.

    Args:
        dump: The recorded run, if there is one.
        corpus: If given, each example has the text of its row, not that of its decoded tokens.
        options: The command's options.
        thesaurus: If given, each example has those of its pairs that are in the top-k lists.
    """
    if dump is None:
        rows = corpus.rows if corpus else ()
        parts = ((row, parts_of(row, "causal" if row.messages else "seq2seq")) for row in rows)
        return ExampleSet.of([OriginalExample(str(row.number), own, (), row) for row, own in parts])
    require_vocabulary(dump)
    frames = scan(dump, _ExampleJob(PassageDecoder.of(dump), thesaurus, options))
    swaps = frames["swaps"].sort(*_SWAP).drop("step").rows_by_key("key")
    recorded: list[OriginalExample] = []
    held_out: list[OriginalExample] = []
    in_order = frames["examples"].sort(pl.col("id").str.len_chars(), "id", "texts", "roles")
    for id_, roles, texts, mined, key in in_order.iter_rows():
        own = tuple(Replacement(*values) for values in swaps.get(key, ()))
        example = OriginalExample(id_, tuple(map(Part, roles, texts)), own)
        (recorded if mined else held_out).append(example)
    if not recorded:
        raise RanklensError(
            tr("no example to augment: only the train and corpus splits can be augmented")
        )
    warnings: list[Phrase] = []
    if corpus:
        examples = _with_corpus_text(recorded, corpus, dump, options.skip_mismatches)
        if missed := len(recorded) - len(examples):
            warnings.append(
                tr("left out {count:,} examples that match no row of --corpus", count=missed)
            )
    else:
        examples = _one_shape(_intact(recorded, dump, warnings), warnings)
    left_out = +Counter({tr("left out (see the warnings)"): len(recorded) - len(examples)})
    found = ExampleSet.of(examples, (*recorded, *held_out))
    return replace(found, seen=len(recorded), warnings=warnings, unchanged=left_out)


@dataclass(frozen=True)
class _ExampleJob(Job):
    """Decodes the distinct `examples`, and finds the `swaps` in their top-k lists."""

    decoder: PassageDecoder = field(repr=False)
    thesaurus: Thesaurus | None = field(repr=False)
    options: AugmentOptions

    def map(self, frame: pl.DataFrame) -> Frames:
        frame = frame.filter(pl.col("position").list.len() > 0)
        # The mined records go first, because `substitutions` numbers those alone.
        mined = minable(self.thesaurus.first_step if self.thesaurus else 0)
        frame = pl.concat([frame.filter(mined), frame.filter(~mined)])
        candidates: dict[int, list[tuple]] = {}
        if self.thesaurus and not frame.filter(mined).is_empty():
            candidates = (
                substitutions(frame, self.thesaurus, self.options.pairs)
                .filter(pl.col("probability") >= self.options.min_probability)
                .select("record", "word", "position", "tokens", "candidate", "score", "probability")
                .rows_by_key("record")
            )
        examples, swaps = [], []
        rows = zip(frame.select("example_id", minable()).rows(), self.decoder(frame), strict=True)
        for index, ((example_id, is_mined), passage) in enumerate(rows):
            roles, texts = zip(*((part.role, part.text) for part in passage.parts), strict=True)
            examples.append((example_id, roles, texts, is_mined))
            for word, position, tokens, *candidate in candidates.get(index, ()):
                if place := passage.locate(word, position, tokens):
                    swaps.append((index, *place, word, *candidate))
        table = pl.DataFrame(examples, _EXAMPLES, orient="row")
        table = table.with_columns(key=pl.concat_list("id", "texts").list.join("\0").hash())
        found = pl.DataFrame(swaps, _SWAPS, orient="row")
        found = found.with_columns(table["key"][found["record"]], frame["step"][found["record"]])
        return {"examples": table, "swaps": found.drop("record")}

    def merge(self, parts: Frames) -> Frames:
        # Where an example recurs, a replacement has the probability of its latest step.
        swaps = parts["swaps"].sort("step", "probability").unique(["key", *_SWAP], keep="last")
        return {"examples": parts["examples"].unique(["key", "mined"]), "swaps": swaps}


def _with_corpus_text(
    examples: list[OriginalExample], corpus: Corpus, dump: Dump, lenient: bool
) -> list[OriginalExample]:
    """The examples that have a row in the corpus, with the text of that row."""
    texts = [(example.id, _joined(example, False), _joined(example, True)) for example in examples]
    originals = Originals(corpus.rows, dump, pl.DataFrame(texts, EXAMPLES, orient="row"))
    if not lenient:
        originals.require_same_corpus()
    restored = []
    for example, own in zip(track(examples, tr("matching examples to rows")), texts, strict=True):
        if row := originals.find(*own, truncated=True):
            parts = parts_of(row, dump.task)
            swaps = (_moved(swap, example, parts, originals.normalize) for swap in example.swaps)
            restored.append(OriginalExample(example.id, parts, tuple(filter(None, swaps)), row))
    return restored


def _joined(example: OriginalExample, editable: bool) -> str:
    return " ".join(part.text for part in example.parts if (part.role in EDITABLE) == editable)


def _moved(
    swap: Replacement, example: OriginalExample, parts: tuple[Part, ...], table: Normalizer
) -> Replacement | None:
    """The same replacement in the row's `parts`, where the text around its word is the same."""
    recorded = example.parts[swap.part].text
    before = table(recorded[: swap.start]).rpartition(LOST)[2]
    word, after = table(swap.word), table(recorded[swap.end :]).partition(LOST)[0]
    # The row's answers are tried, starting with the one in the same place as the recorded answer.
    answers = [index for index, part in enumerate(parts) if part.role in EDITABLE]
    earlier = sum(part.role in EDITABLE for part in example.parts[: swap.part])
    for index in answers[earlier:] + answers[:earlier]:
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


def _intact(
    examples: list[OriginalExample], dump: Dump, warnings: list[Phrase]
) -> list[OriginalExample]:
    """The examples whose whole text the dump holds."""
    if dump.task == "seq2seq" and not any(example.parts[0].text for example in examples):
        raise RanklensError(
            tr("this dump has no source text. Pass the training data with --corpus")
        )
    if dump.vocabulary.scheme in _SPACELESS_SCHEMES:
        warnings.append(
            tr("decoded text may differ in spacing and case. Pass --corpus to edit the original")
        )
    intact = [e for e in examples if all(part.text and LOST not in part.text for part in e.parts)]
    if lost := len(examples) - len(intact):
        warnings.append(
            tr(
                "left out {lost:,} examples with unknown tokens. Pass --corpus to keep them",
                lost=lost,
            )
        )
    return intact


def _one_shape(examples: list[OriginalExample], warnings: list[Phrase]) -> list[OriginalExample]:
    """The examples in the most common format, because one file has one set of columns."""
    shapes = [example.parts[-1].role.replace("user", "assistant") for example in examples]
    if len(set(shapes)) < 2:
        return examples
    usual, count = Counter(shapes).most_common(1)[0]
    warnings.append(
        tr(
            "left out {count:,} examples whose format differs from the rest "
            "(plain text, prompt and completion, or chat)",
            count=len(examples) - count,
        )
    )
    return [example for example, shape in zip(examples, shapes, strict=True) if shape == usual]
