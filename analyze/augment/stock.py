"""The examples that may be augmented: a dump's, in the user's own words, or a corpus alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from analyze.augment.examples import Example
from analyze.augment.gather import gather
from analyze.augment.options import Options
from analyze.augment.restore import restore
from analyze.augment.rewrite import fingerprint
from analyze.corpus import Corpus
from analyze.dump import Dump
from analyze.dump.spelling import LOST
from analyze.errors import RanklensError
from analyze.examples.row_text import parts_of
from analyze.synonyms.mine import Thesaurus
from dumper.format import TRAINING_SPLITS
from reports.locale import Phrase, tr

_SPACELESS_SCHEMES = ("wordpiece", "suffix", "words")


@dataclass(frozen=True)
class Stock:
    """`examples` are the usable ones, out of `seen`. `taken` has every text that exists."""

    examples: list[Example]
    seen: int
    taken: frozenset[bytes]
    warnings: list[Phrase] = field(default_factory=list)

    @classmethod
    def of(cls, examples: list[Example], others: Sequence[Example] = ()) -> Self:
        taken = frozenset(fingerprint(example.parts) for example in (*examples, *others))
        return cls(examples, len(examples), taken)

    @property
    def unchanged(self) -> Counter[Phrase]:
        return +Counter({tr("left out, as the warnings say"): self.seen - len(self.examples)})


def from_corpus(corpus: Corpus) -> Stock:
    return Stock.of(
        [
            Example(
                str(row.number), parts_of(row, "causal" if row.messages else "seq2seq"), (), row
            )
            for row in corpus.rows
        ]
    )


def from_dump(
    dump: Dump, options: Options, corpus: Corpus | None, thesaurus: Thesaurus | None = None
) -> Stock:
    """With a `thesaurus`, each example has the swaps that the recorded model backed."""
    require_vocabulary(dump)
    gathered = gather(dump, thesaurus, options)
    if not gathered.examples:
        raise RanklensError(
            tr(
                "no example to augment: only {names} splits serve",
                names=" and ".join(TRAINING_SPLITS),
            )
        )
    warnings: list[Phrase] = []
    if corpus:
        examples = restore(gathered.examples, corpus, dump, options.skip_mismatches)
        if missed := len(gathered.examples) - len(examples):
            warnings.append(
                tr("left out {count:,} examples that match no row of --corpus", count=missed)
            )
    else:
        examples = _one_shape(_intact(gathered.examples, dump, warnings), warnings)
    stock = Stock.of(examples, (*gathered.examples, *gathered.held_out))
    return replace(stock, seen=len(gathered.examples), warnings=warnings)


def require_vocabulary(dump: Dump) -> None:
    if not dump.vocabulary.known:
        raise RanklensError(tr("this dump has no vocabulary: record it again with a tokenizer"))


def _intact(examples: list[Example], dump: Dump, warnings: list[Phrase]) -> list[Example]:
    """The examples whose whole text the dump holds."""
    if dump.task == "seq2seq" and not any(example.parts[0].text for example in examples):
        raise RanklensError(tr("this dump has no source text: name the corpus with --corpus"))
    if dump.vocabulary.scheme in _SPACELESS_SCHEMES:
        warnings.append(
            tr("this tokenizer loses spacing and perhaps case: --corpus FILE keeps them")
        )
    intact = [e for e in examples if all(part.text and LOST not in part.text for part in e.parts)]
    if lost := len(examples) - len(intact):
        warnings.append(
            tr(
                "left out {lost:,} examples with unknown tokens: --corpus FILE keeps them",
                lost=lost,
            )
        )
    return intact


def _one_shape(examples: list[Example], warnings: list[Phrase]) -> list[Example]:
    """One file has one set of columns, so that it loads."""

    def shape(example: Example) -> str:
        return {"user": "assistant"}.get(role := example.parts[-1].role, role)

    shapes = Counter(map(shape, examples))
    if len(shapes) < 2:
        return examples
    usual, count = shapes.most_common(1)[0]
    warnings.append(
        tr(
            "left out {count:,} examples of another form than the rest "
            "(plain text, prompt and completion, or chat)",
            count=len(examples) - count,
        )
    )
    return [example for example in examples if shape(example) == usual]
