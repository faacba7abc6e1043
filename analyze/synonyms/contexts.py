"""The second pass: how the two words of each shortlisted pair behave, and where."""

from dataclasses import dataclass, field

import polars as pl

from analyze.dump.frames import KEY_COLUMNS
from analyze.examples.decoded import key_column
from analyze.scan import Frames, Job, sum_by
from analyze.synonyms import places
from analyze.synonyms.company import count_company, merge_company
from analyze.synonyms.counts import Reading, tickets
from analyze.synonyms.learning import minable

EXAMPLES = 3
_CONTEXT_CHARACTERS = 100
_REACH = 3  # words: enough for "tea, or coffee" and "tea and a coffee"
_BITS = 64
_PAIR = {"a": pl.min_horizontal("a", "b"), "b": pl.max_horizontal("a", "b")}


@dataclass(frozen=True)
class ContextJob(Job):
    """Gives `pairs` (a < b), `entries`, `examples` and the frames of `count_company`."""

    reading: Reading
    forms: pl.DataFrame = field(repr=False)  # word, entry: usable ones only
    plain_heads: pl.DataFrame = field(repr=False)  # head, closed, entry: whatever the label
    links: pl.DataFrame = field(repr=False)  # `Links.safe`
    pairs: pl.DataFrame = field(repr=False)
    columns = tuple(dict.fromkeys((*places.COLUMNS, *KEY_COLUMNS, "example_id")))

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(minable(self.reading.first_step))
        found = self.reading.find(records)
        backed = self.reading.backed(found)
        labels = found.words.join(self.forms, on="word")
        swaps = backed.join(labels.select("place", a="entry"), on="place").join(
            self.links, on=["a", "head", "closed"]
        )
        offers = self._offers(labels, backed, swaps)
        swaps = self._listed(swaps.with_columns(label="a"))
        swaps = swaps.with_columns(tickets(records, found.texts).gather(swaps["line"]))
        parts = [_support(swaps), self._overlap(offers), self._sequence(labels, offers)]
        return self.merge(
            {
                "pairs": pl.concat(parts, how="diagonal").fill_null(0),
                "entries": offers.select("entry", mass="probability", lists=1.0),
                "examples": _examples(swaps, found, records),
                **count_company(
                    labels.select("line", "place", "entry"), self.pairs, records.height
                ),
            }
        )

    def merge(self, parts: Frames) -> Frames:
        sums = pl.exclude("seen").sum()
        return {
            "pairs": parts["pairs"].group_by("a", "b").agg(sums, pl.col("seen").bitwise_or()),
            "entries": sum_by(parts["entries"], "entry"),
            "examples": _best(parts["examples"], "key", "position", "head"),
            **merge_company(parts),
        }

    def _listed(self, frame: pl.DataFrame) -> pl.DataFrame:
        return frame.with_columns(**_PAIR).join(self.pairs, on=["a", "b"], how="semi")

    def _offers(
        self, labels: pl.DataFrame, backed: pl.DataFrame, swaps: pl.DataFrame
    ) -> pl.DataFrame:
        """The probability of each entry at each place, be it the label or a candidate."""
        columns = ("place", "line", "entry", "probability")
        completed = swaps.join(self.plain_heads, on=["head", "closed"], how="anti")
        parts = [
            labels.rename({"label_probability": "probability"}).drop_nulls("probability"),
            backed.join(self.plain_heads, on=["head", "closed"]),
            completed.with_columns(pl.col("probability") * pl.col("share"), entry="b"),
        ]
        offers = pl.concat(part.select(columns) for part in parts)
        return sum_by(offers, "place", "line", "entry")

    def _overlap(self, offers: pl.DataFrame) -> pl.DataFrame:
        """`overlap` sums sqrt(p(a) p(b)) over all places; `shared` counts the records with any."""
        left = offers.select("place", "line", a="entry", left="probability")
        both = left.join(offers.select("place", b="entry", right="probability"), on="place")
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

    def _sequence(self, labels: pl.DataFrame, offers: pl.DataFrame) -> pl.DataFrame:
        """`follows` sums the probability of one word just after the other; `near` counts it.

        Siblings and opposites are listed and contrasted. Synonyms seldom stand side by side.
        """
        later = pl.concat(
            labels.select("line", a="entry", place=pl.col("place") + distance)
            for distance in range(1, _REACH + 1)
        )
        expected = offers.select("place", "line", b="entry", follows="probability", near=0.0)
        written = labels.select("place", "line", b="entry", follows=0.0, near=1.0)
        both = later.join(pl.concat([expected, written]), on=["place", "line"])
        return sum_by(self._listed(both).select("a", "b", "follows", "near"), "a", "b")


def distinct_examples(places_seen: pl.Expr, seen: pl.Expr, repeats: float) -> pl.Expr:
    """Linear counting: each example sets one of 64 bits, so that later epochs add nothing."""
    bits = seen.bitwise_count_ones().cast(pl.Float64)
    estimate = (-_BITS * (1 - bits.clip(0, _BITS - 1) / _BITS).log()).round()
    many = pl.max_horizontal(estimate, (places_seen / repeats).round())
    counted = pl.when(bits > 0.9 * _BITS).then(many).otherwise(estimate)
    return pl.min_horizontal(counted, places_seen).cast(pl.Int64)


def _support(swaps: pl.DataFrame) -> pl.DataFrame:
    """`forward` counts the places with a as label and b backed; `backward`, the reverse."""
    bit = pl.lit(2, pl.UInt64).pow(pl.col("sampling_key") % _BITS)
    return (
        swaps.unique(["place", "a", "b"])
        .group_by("a", "b")
        .agg(
            forward=(pl.col("label") == pl.col("a")).sum().cast(pl.Int64),
            backward=(pl.col("label") == pl.col("b")).sum().cast(pl.Int64),
            seen=bit.bitwise_or(),
        )
    )


def _best(examples: pl.DataFrame, *ties: str) -> pl.DataFrame:
    ordered = examples.sort("weight", *ties, descending=True)
    distinct = ordered.unique(["a", "b", "sampling_key"], keep="first", maintain_order=True)
    return distinct.filter(pl.int_range(pl.len()).over("a", "b") < EXAMPLES)


def _examples(swaps: pl.DataFrame, found: places.Places, records: pl.DataFrame) -> pl.DataFrame:
    """The places where the model was most torn between the two, with the text around them."""
    sources = records.select(key_column(), "example_id")
    swaps = swaps.with_columns(
        *sources[swaps["line"]], position=found.words["position"].gather(swaps["place"])
    )
    best = _best(swaps, "key", "position", "head")
    best = best.with_columns(*found.words["start", "end", "written", "tokens"][best["place"]])
    before, after = places.around(found.texts, best, _CONTEXT_CHARACTERS + 1)
    return best.select(
        "a", "b", "label", "weight", "sampling_key", "key", "example_id", "position",
        "tokens", "head",
        "written",
        before=_cut(before, before.str.tail(_CONTEXT_CHARACTERS), r"^(\p{Latin}*\s)?", "…"),
        after=_cut(after, after.str.head(_CONTEXT_CHARACTERS), r"(\s\p{Latin}*)?$", "…"),
    )  # fmt: skip


def _cut(whole: pl.Series, part: pl.Series, edge: str, mark: str) -> pl.Series:
    """`part`, with an ellipsis in the place of a word that the cut broke."""
    return whole.zip_with(whole == part, part.str.replace(edge, mark))
