"""The first pass: which words there are, and which heads the model backed in their place."""

from dataclasses import dataclass

import polars as pl

from analyze.examples.alignment import RecordDecoder
from analyze.scan import Frames, Job, sum_by
from analyze.scan.sampling import lowest_keys, sampling_key
from analyze.synonyms import places
from analyze.synonyms.learning import minable

# The sample that words are aligned on, in pairs of a target word and a source token.
_SAMPLE_CELLS = 12_000_000
_SAMPLE_ROWS = 200_000
# Past this many edges each word keeps its strongest, so that memory follows the vocabulary.
_MOST_EDGES = 4_000_000
_EDGES_PER_WORD = 100


@dataclass(frozen=True)
class Reading:
    """How records are turned into words. Every pass over a dump shares one."""

    view: RecordDecoder
    first_step: int
    terms: tuple[str, ...]

    def find(self, records: pl.DataFrame) -> places.Places:
        return places.find_places(self.view.align(records), self.terms)

    def backed(self, found: places.Places) -> pl.DataFrame:
        """`places.backed_heads`, with each place's line, word, label probability and a weight."""
        words = found.words
        # A masked model may have only part of a word hidden, and still offer another word.
        wanted = words["whole"] | (self.view.task == "masked")
        heads = places.backed_heads(found, wanted, self.view.target, self.view.task)
        return heads.with_columns(
            *words.select("line", "word", "label_probability")[heads["place"]]
        ).with_columns(weight=(pl.col("probability") * pl.col("label_probability")).sqrt())


def tickets(records: pl.DataFrame, texts: list[str]) -> pl.Series:
    """A random number for each record, the same whenever its example comes round again."""
    keys = records.select("example_id", text=pl.Series(texts, dtype=pl.String))
    return sampling_key(keys, keys.columns)


@dataclass(frozen=True)
class CountJob(Job):
    reading: Reading
    columns = (*places.COLUMNS, "step", "split", "example_id")

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(minable(self.reading.first_step))
        found = self.reading.find(records)
        heads = places.own_heads(found)
        heads = heads.select("head", word=found.words["word"].gather(heads["place"]), count=1)
        edges = self.reading.backed(found).select("word", "head", "closed", "weight", count=1)
        parts = {"forms": count_forms(found.words), "heads": heads, "edges": edges}
        wide = {name: part.cast({"count": pl.Int64}) for name, part in parts.items()}
        view = found.targets.select(seen=pl.col("in_view").sum(), targets=pl.len()).cast(pl.Int64)
        return self.merge(wide | {"sample": self._sample(records, found), "view": view})

    def merge(self, parts: Frames) -> Frames:
        edges = sum_by(parts["edges"], "word", "head", "closed")
        if edges.height > _MOST_EDGES:
            edges = edges.sort("weight", "head", descending=True)
            edges = edges.group_by("word").head(_EDGES_PER_WORD)
        sample = (
            parts["sample"]
            .group_by("sampling_key")
            .agg(pl.col("count").sum(), pl.col("words", "source", "cells").first())
            .sort("sampling_key")
        )
        within = lowest_keys(sample, _SAMPLE_CELLS, pl.col("cells"))
        return {
            "forms": sum_by(parts["forms"], "word", "term"),
            "heads": sum_by(parts["heads"], "head", "word"),
            "edges": edges,
            "view": parts["view"].sum(),
            "sample": sample.filter(within).head(_SAMPLE_ROWS),
        }

    def _sample(self, records: pl.DataFrame, found: places.Places) -> pl.DataFrame:
        """Distinct examples: how often each came, and a translator's words and source."""
        ticket = tickets(records, found.texts)
        if self.reading.view.task == "masked":
            # The same text under other masks is new evidence.
            ticket ^= sampling_key(records.select(pl.col("position").list.sum()), ["position"])
        rows = records.select(ticket, count=pl.lit(1, pl.Int64)).with_row_index("line")
        aligned = self.reading.view.align(records)
        fed = aligned.inputs.where(aligned.attended)
        words = found.words.select("line", "word")
        source = pl.DataFrame({"line": fed.row, "id": fed.values.astype("int32")})
        if self.reading.view.task != "seq2seq":
            words, source = words.clear(), source.clear()
        for name, items in (("words", words), ("source", source)):
            lists = items.group_by(pl.col("line").cast(pl.UInt32)).agg(pl.nth(1).alias(name))
            rows = rows.join(lists, on="line", how="left")
        cells = pl.col("words").list.len().cast(pl.Int64) * pl.col("source").list.len()
        return (
            rows.drop("line")
            .with_columns(cells=cells.fill_null(0))
            .filter(pl.col("cells") <= _SAMPLE_CELLS // 20)
        )


def count_forms(words: pl.DataFrame) -> pl.DataFrame:
    """`inner` counts the places where a capital would not be owed to the start of a sentence."""
    follows = pl.col("line") == pl.col("line").shift()
    inner = follows & (pl.col("start") - pl.col("end").shift() <= 1)
    return words.select("word", "term", count=1, inner=inner.fill_null(False).cast(pl.Int64))
