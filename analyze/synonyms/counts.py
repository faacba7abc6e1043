"""The two passes over a dump: the first counts words, and the second counts pairs of words."""

from abc import abstractmethod
from dataclasses import dataclass, field

import polars as pl

from analyze.dump.frames import KEY_COLUMNS
from analyze.examples.alignment import RecordDecoder
from analyze.examples.decoded import key_column
from analyze.scan import Frames, Job, sum_by
from analyze.scan.sampling import lowest_keys, sampling_key
from analyze.synonyms.cooccurrence import count_cooccurrence, merge_cooccurrence
from analyze.synonyms.lexicon import count_forms
from analyze.synonyms.occurrences import WORD_COLUMNS, Occurrences, find_occurrences
from dumper.format import TRAINING_SPLITS

# The size of the sample for word alignment: in (target word, source token) pairs, and in rows.
_SAMPLE_CELLS, _SAMPLE_ROWS = 12_000_000, 200_000
# Past this many (word, prefix) counts, each word keeps only its strongest, to bound memory.
_MAX_CANDIDATES, _CANDIDATES_PER_WORD = 4_000_000, 100
_EXAMPLES = 3  # for each pair
_CONTEXT_CHARACTERS = 100
_REACH = 3  # words: enough for "tea, or coffee" and "tea and a coffee"
_BITS = 64
_PAIR = {"a": pl.min_horizontal("a", "b"), "b": pl.max_horizontal("a", "b")}


def minable(first_step: int = 0) -> pl.Expr:
    """Whether a record is mined: evaluation and probes never are, nor steps before `first_step`."""
    return pl.col("split").is_in(TRAINING_SPLITS) & (pl.col("step") >= first_step)


@dataclass(frozen=True)
class WordReader:
    """Finds the words of the records that are mined: those from `first_step` on."""

    decoder: RecordDecoder
    first_step: int
    terms: tuple[str, ...]

    def read(self, records: pl.DataFrame) -> Occurrences:
        mined = records.filter(minable(self.first_step))
        return find_occurrences(self.decoder.align(mined), self.terms)


@dataclass(frozen=True)
class WordJob(Job):
    """A job over words. A sample that is in memory is split into words once, for every `count`."""

    reader: WordReader
    columns = tuple(dict.fromkeys((*WORD_COLUMNS, *KEY_COLUMNS, "example_id")))

    def map(self, frame: pl.DataFrame) -> Frames:
        return self.count(self.reader.read(frame))

    @abstractmethod
    def count(self, found: Occurrences) -> Frames: ...


@dataclass(frozen=True)
class WordCountJob(WordJob):
    """Counts the words, the prefixes that begin them, and the top-k candidates for each."""

    def count(self, found: Occurrences) -> Frames:
        one = pl.lit(1, pl.Int64)
        view = found.targets.select(seen=pl.col("in_view").sum(), targets=pl.len())
        parts = {
            "forms": count_forms(found.words),
            "prefixes": found.label_prefixes.with_columns(count=one),
            "candidates": found.candidates.select(
                "word", "prefix", "complete", "weight", count=one
            ),
            "sample": _distinct_examples(found),
            "view": view.cast(pl.Int64),
        }
        return self.merge(parts)

    def merge(self, parts: Frames) -> Frames:
        candidates = sum_by(parts["candidates"], "word", "prefix", "complete")
        if candidates.height > _MAX_CANDIDATES:
            candidates = candidates.sort("weight", "prefix", descending=True)
            candidates = candidates.group_by("word").head(_CANDIDATES_PER_WORD)
        sample = (
            parts["sample"]
            .group_by("sampling_key")
            .agg(pl.col("count").sum(), pl.col("words", "source", "cells").first())
            .sort("sampling_key")
        )
        within = lowest_keys(sample, _SAMPLE_CELLS, pl.col("cells"))
        return {
            "forms": sum_by(parts["forms"], "word", "term"),
            "prefixes": sum_by(parts["prefixes"], "prefix", "word"),
            "candidates": candidates,
            "view": parts["view"].sum(),
            "sample": sample.filter(within).head(_SAMPLE_ROWS),
        }


def _example_keys(found: Occurrences) -> pl.Series:
    """A sampling key for each record, which is the same for its example in every epoch."""
    keys = found.aligned.records.select("example_id", text=pl.Series(found.texts, dtype=pl.String))
    return sampling_key(keys, keys.columns)


def _distinct_examples(found: Occurrences) -> pl.DataFrame:
    """A row per record, with its example's key and, for a translator, its words and source."""
    aligned, key = found.aligned, _example_keys(found)
    if aligned.view.task == "masked":
        # The same text with other masks is new evidence.
        key ^= sampling_key(aligned.records.select(pl.col("position").list.sum()), ["position"])
    source, words = aligned.inputs.where(aligned.attended), found.words
    if aligned.view.task != "seq2seq":
        source, words = source.where(source.row < 0), words.clear()
    rows = pl.DataFrame([key, source.lists().alias("source")]).with_row_index("line")
    lists = words.group_by(pl.col("line").cast(pl.UInt32)).agg(words="word")
    cells = pl.col("words").list.len().cast(pl.Int64) * pl.col("source").list.len()
    return (
        rows.join(lists, on="line", how="left")
        .drop("line")
        .with_columns(cells=cells.fill_null(0), count=pl.lit(1, pl.Int64))
        .filter(pl.col("cells") <= _SAMPLE_CELLS // 20)
    )


@dataclass(frozen=True)
class PairJob(WordJob):
    """Counts how the two words of each shortlisted pair (a < b) are used, and keeps examples."""

    forms: pl.DataFrame = field(repr=False)  # word, entry: usable ones only
    unambiguous: pl.DataFrame = field(repr=False)  # `Completions.unambiguous`
    completions: pl.DataFrame = field(repr=False)  # `Completions.safe`
    pairs: pl.DataFrame = field(repr=False)

    def count(self, found: Occurrences) -> Frames:
        labels = found.words.join(self.forms, on="word")
        alternatives = found.candidates.join(
            labels.select("occurrence", a="entry"), on="occurrence"
        ).join(self.completions, on=["a", "prefix", "complete"])
        probabilities = self._probabilities(labels, found.candidates, alternatives)
        alternatives = self._listed(alternatives.with_columns(label="a"))
        alternatives = alternatives.with_columns(_example_keys(found).gather(alternatives["line"]))
        parts = [
            _support(alternatives),
            self._overlap(probabilities),
            self._sequence(labels, probabilities),
        ]
        return self.merge(
            {
                "pairs": pl.concat(parts, how="diagonal").fill_null(0),
                "entries": probabilities.select("entry", mass="probability", lists=1.0),
                "examples": _examples(alternatives, found),
                **count_cooccurrence(
                    labels.select("line", "occurrence", "entry"), self.pairs, len(found.texts)
                ),
            }
        )

    def merge(self, parts: Frames) -> Frames:
        sums = pl.exclude("seen").sum()
        return {
            "pairs": parts["pairs"].group_by("a", "b").agg(sums, pl.col("seen").bitwise_or()),
            "entries": sum_by(parts["entries"], "entry"),
            "examples": _best(parts["examples"]),
            **merge_cooccurrence(parts),
        }

    def _listed(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(**_PAIR).join(self.pairs, on=["a", "b"], how="semi")

    def _probabilities(
        self, labels: pl.DataFrame, candidates: pl.DataFrame, alternatives: pl.DataFrame
    ) -> pl.DataFrame:
        """The probability of each entry at each place, be it the label or a candidate."""
        columns = ("occurrence", "line", "entry", "probability")
        completed = alternatives.join(self.unambiguous, on=["prefix", "complete"], how="anti")
        parts = [
            labels.rename({"label_probability": "probability"}).drop_nulls("probability"),
            candidates.join(self.unambiguous, on=["prefix", "complete"]),
            completed.with_columns(pl.col("probability") * pl.col("fraction"), entry="b"),
        ]
        probabilities = pl.concat(part.select(columns) for part in parts)
        return sum_by(probabilities, "occurrence", "line", "entry")

    def _overlap(self, probabilities: pl.DataFrame) -> pl.DataFrame:
        """`overlap` sums sqrt(p(a) p(b)) over all words; `shared` counts the records with both."""
        left = probabilities.select("occurrence", "line", a="entry", left="probability")
        both = left.join(
            probabilities.select("occurrence", b="entry", right="probability"), on="occurrence"
        )
        return (
            both.filter(pl.col("a") < pl.col("b"))
            .join(self.pairs, on=["a", "b"], how="semi")
            .group_by("a", "b")
            .agg(
                overlap=(pl.col("left") * pl.col("right")).sqrt().sum(),
                shared=pl.col("line").n_unique().cast(pl.Float64),
                lists=pl.len().cast(pl.Float64),
            )
        )

    def _sequence(self, labels: pl.DataFrame, probabilities: pl.DataFrame) -> pl.DataFrame:
        """`follows` sums the probability of one word just after the other; `near` counts it.

        Siblings and opposites are listed and contrasted. Synonyms seldom stand side by side.
        """
        later = pl.concat(
            labels.select("line", a="entry", occurrence=pl.col("occurrence") + distance)
            for distance in range(1, _REACH + 1)
        )
        expected = probabilities.select(
            "occurrence", "line", b="entry", follows="probability", near=0.0
        )
        written = labels.select("occurrence", "line", b="entry", follows=0.0, near=1.0)
        both = later.join(pl.concat([expected, written]), on=["occurrence", "line"])
        return sum_by(self._listed(both).select("a", "b", "follows", "near"), "a", "b")


def estimate_support(occurrences: pl.Expr, seen: pl.Expr, repeats: float) -> pl.Expr:
    """The number of distinct examples, by linear counting: each sets one of the bits of `seen`."""
    bits = seen.bitwise_count_ones().cast(pl.Float64)
    estimate = (-_BITS * (1 - bits.clip(0, _BITS - 1) / _BITS).log()).round()
    many = pl.max_horizontal(estimate, (occurrences / repeats).round())
    counted = pl.when(bits > 0.9 * _BITS).then(many).otherwise(estimate)
    return pl.min_horizontal(counted, occurrences).cast(pl.Int64)


def _support(alternatives: pl.DataFrame) -> pl.DataFrame:
    """`forward` counts where a is the label and b is in the top-k; `backward`, the reverse."""
    bit = pl.lit(2, pl.UInt64).pow(pl.col("sampling_key") % _BITS)
    return (
        alternatives.unique(["occurrence", "a", "b"])
        .group_by("a", "b")
        .agg(
            forward=(pl.col("label") == pl.col("a")).sum().cast(pl.Int64),
            backward=(pl.col("label") == pl.col("b")).sum().cast(pl.Int64),
            seen=bit.bitwise_or(),
        )
    )


def _best(examples: pl.DataFrame) -> pl.DataFrame:
    ordered = examples.sort("weight", "key", "position", "prefix", descending=True)
    distinct = ordered.unique(["a", "b", "sampling_key"], keep="first", maintain_order=True)
    return distinct.group_by("a", "b").head(_EXAMPLES)


def _examples(alternatives: pl.DataFrame, found: Occurrences) -> pl.DataFrame:
    """The occurrences where both words were most probable, with the text around them."""
    records = found.aligned.records.select(key_column(), "example_id")
    words = found.words["position", "start", "end", "written", "tokens"]
    best = _best(
        alternatives.with_columns(
            *records[alternatives["line"]], *words[alternatives["occurrence"]]
        )
    )
    # Bytes are cut first, so that a long text is not copied for each of its words.
    data, most = [text.encode() for text in found.texts], _CONTEXT_CHARACTERS
    around = [
        (
            data[line][max(start - 4 * most - 4, 0) : start].decode(errors="ignore"),
            data[line][end : end + 4 * most + 4].decode(errors="ignore"),
        )
        for line, start, end in best.select("line", "start", "end").iter_rows()
    ]
    before, after = pl.DataFrame(around, {"before": pl.String, "after": pl.String}, orient="row")
    return best.select(
        "a", "b", "label", "weight", "sampling_key", "key", "example_id", "position", "tokens",
        "prefix", "written",
        before=_cut(before, before.str.tail(most), r"^(\p{Latin}*\s)?"),
        after=_cut(after, after.str.head(most), r"(\s\p{Latin}*)?$"),
    )  # fmt: skip


def _cut(whole: pl.Series, part: pl.Series, edge: str) -> pl.Series:
    """`part`, with an ellipsis in the place of a word that the cut broke."""
    return whole.zip_with(whole == part, part.str.replace(edge, "…"))
