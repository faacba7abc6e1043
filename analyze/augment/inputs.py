"""Read the examples to augment: from a dump, from a corpus file, or from both."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import cast

import polars as pl

from analyze.augment.examples import ExampleSet, Kind, OriginalExample, Replacement
from analyze.augment.options import AugmentOptions
from analyze.corpus import Corpus
from analyze.corpus.derived import Quotes, refuse_derived_columns
from analyze.corpus.reader import CorpusFile
from analyze.dump import Dump
from analyze.dump.spelling import LOST
from analyze.errors import RanklensError
from analyze.examples.normalize import Normalizer
from analyze.examples.originals import EXAMPLES, Originals
from analyze.examples.passages import EDITABLE, Part, PassageDecoder
from analyze.examples.row_text import parts_of
from analyze.objectives import require_text
from analyze.progress import track
from analyze.scan import Frames, Job, scan
from analyze.synonyms.build import Text, find_synonyms
from analyze.synonyms.counts import minable
from analyze.synonyms.files import ListedPair
from analyze.synonyms.mine import Thesaurus, mine, require_vocabulary
from analyze.synonyms.substitutions import substitutions
from reports.locale import Phrase, tr

_TEXTS = pl.List(pl.String)
_EXAMPLES = pl.Schema({"id": pl.String(), "roles": _TEXTS, "texts": _TEXTS, "mined": pl.Boolean()})
_SWAP = {"part": pl.Int64, "start": pl.Int64, "word": pl.String, "synonym": pl.String}
_SWAPS = {
    "record": pl.Int64,
    **_SWAP,
    "score": pl.Float64,
    "probability": pl.Float64,
    "kind": pl.String,
}
_KINDS: dict[bool | None, Kind] = {None: "listed", True: "trusted", False: "general"}  # by trust
_SPACELESS_SCHEMES = ("wordpiece", "suffix", "words")


def read_inputs(
    dump: Dump | None, file: CorpusFile | None, options: AugmentOptions, use_top_k: bool
) -> ExampleSet:
    """Read the examples and their thesaurus, which is mined unless --synonyms gives one.

    Args:
        dump: The recorded run, if there is one. Only its train and corpus splits are edited.
        file: The corpus, if there is one. Without a dump, every row of it is edited.
        options: The command's options.
        use_top_k: Give each example the synonyms that are in the top-k lists of the dump.
    """
    if file:
        refuse_derived_columns(file, options.side == "source")
    corpus, mined = file.corpus if file else None, None
    if dump is None:
        inputs = _corpus_examples(cast(CorpusFile, file))
    elif use_top_k and options.side == "target":
        listed = [word for pair in options.pairs or () for word in pair[:2]]
        mined = mine(dump, options.terms, options.language, known=listed)
        usable = replace(mined, pairs=mined.pairs.filter(_is_usable(options.threshold)))
        inputs = recorded_examples(dump, corpus, options, usable)
        inputs = replace(inputs, warnings=[*mined.trust.notes, *inputs.warnings], has_top_k=True)
    else:
        inputs = recorded_examples(dump, corpus, options)
    roles = {part.role for example in inputs.examples for part in example.parts}
    if options.side == "source" and roles and roles.isdisjoint(options.roles):
        raise RanklensError(tr("--side source needs data with a source and a target"))
    if file:
        quotes = Quotes(file)
        examples = [replace(e, quotes=quotes(e.row)) if e.row else e for e in inputs.examples]
        inputs = replace(inputs, examples=examples)
    if options.pairs is not None:
        return replace(inputs, pairs=options.pairs)
    found = find_synonyms(
        texts_of(inputs, options), mined, terms=options.terms, language=options.language
    )
    # With a model, --threshold applies to the model's scores.
    pairs = found.pairs.filter(_is_usable(options.threshold if use_top_k else None))
    return replace(inputs, pairs=[ListedPair(*row) for row in pairs[ListedPair._fields].rows()])


def texts_of(inputs: ExampleSet, options: AugmentOptions) -> list[Text]:
    """The texts to edit, each with the other side of its pair, as mining takes them."""
    return [
        Text(example.id, part.text, example.other_side(part))
        for example in inputs.examples
        for part in example.parts
        if part.role in options.roles
    ]


def _is_usable(threshold: float | None) -> pl.Expr:
    return pl.col("trusted") if threshold is None else pl.col("score") >= threshold


def _corpus_examples(file: CorpusFile) -> ExampleSet:
    is_answer = file.layout.target.meaning in ("answer", "chosen")
    return ExampleSet.of(
        [
            OriginalExample(
                str(row.number),
                parts_of(row, "causal" if is_answer or row.messages else "seq2seq"),
                row=row,
            )
            for row in file.corpus.rows
        ]
    )


def recorded_examples(
    dump: Dump, corpus: Corpus | None, options: AugmentOptions, thesaurus: Thesaurus | None = None
) -> ExampleSet:
    """The distinct examples of a dump. With a `corpus`, each has the text of its row.

    With a `thesaurus`, each has those of its pairs that are in the top-k lists.
    """
    require_text(dump)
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
        candidates: dict[int, list[tuple]] = defaultdict(list)
        if self.thesaurus and not frame.filter(mined).is_empty():
            columns = "record", "word", "position", "tokens", "candidate", "score", "probability"
            for kind, pairs in self._pairs_by_kind():
                found = substitutions(frame, self.thesaurus, pairs)
                likely = found.filter(pl.col("probability") >= self.options.min_probability)
                for record, *candidate, trusted in likely.select(*columns, "trusted").iter_rows():
                    candidates[record].append((*candidate, kind or _KINDS[trusted]))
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

    def _pairs_by_kind(self) -> Iterator[tuple[Kind | None, list[tuple[str, str]] | None]]:
        """The pairs of --synonyms, by their kind. Without that option, None for both."""
        if self.options.pairs is None:
            yield None, None
        for trusted in (None, True):
            if pairs := [pair[:2] for pair in self.options.pairs or () if pair.trusted is trusted]:
                yield _KINDS[trusted], pairs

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
