"""Every example of a dump, most suspect first. Only ids and hashes stay in memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.dump.ragged import Ragged
from analyze.errors import RanklensError
from analyze.objectives import require_text
from analyze.progress import track, working
from analyze.scan import Frames, Job, scan, stream
from analyze.scan.sampling import record_size, thin, with_sampling_keys
from analyze.suspects import scores
from analyze.suspects.occurrences import COLUMNS, IS_TRAINING, ExampleDecoder, read_occurrences
from analyze.suspects.reliability import Reliability, count_distinct, sketch
from analyze.suspects.scorer import SuspectScorer
from analyze.suspects.spill import Spill
from analyze.text.defects import find_duplicates
from reports.locale import tr

_SAMPLE_TARGETS = 200_000
_PART_BYTES = 100_000_000  # of the dump's files
_TOKENS_AT_ONCE = 600_000  # with padding; each takes about 300 bytes while it is scored
_DECODED_AT_ONCE = 5_000
_TOKEN = pl.Struct({"position": pl.Int32, "token": pl.String})


@dataclass(frozen=True)
class _Survey(Job):
    """A uniform sample to fit the scorer on, and a sketch of all the example ids."""

    columns = COLUMNS

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(IS_TRAINING)
        return {
            "records": with_sampling_keys(records, record_size(), _SAMPLE_TARGETS),
            "ids": sketch(records.select(hash=pl.col("example_id").hash())),
        }

    def merge(self, parts: Frames) -> Frames:
        records = thin(parts["records"], ("split", "reason"), _SAMPLE_TARGETS)
        return {"records": records, "ids": sketch(parts["ids"])}


@dataclass(frozen=True)
class _Score(Job):
    columns = COLUMNS
    scorer: SuspectScorer = field(repr=False)

    def map(self, frame: pl.DataFrame) -> Frames:
        records = frame.filter(IS_TRAINING)
        if records.is_empty():
            return {}
        tokens = records.select(pl.sum_horizontal(pl.col("input_ids", "labels").list.len()).sum())
        rows = max(1, records.height * _TOKENS_AT_ONCE // max(tokens.item(), 1))
        slices = (read_occurrences(some, self.scorer.decoder) for some in records.iter_slices(rows))
        return {"scored": pl.concat(scores.score_occurrences(self.scorer, s) for s in slices)}


class Ranking:
    """The examples of the train and corpus splits. Iterate for frames of `score_examples`.

    Args:
        dump: The dump of a language model or a translator.
    """

    def __init__(self, dump: Dump) -> None:
        require_text(dump)
        if dump.unmasked:
            raise RanklensError(
                tr(
                    "run {run} was scored with --mask none, so the model saw every label and its "
                    "predictions say nothing about the data. Run analyze score again without it",
                    run=dump.run,
                )
            )
        survey = scan(dump, _Survey())
        if survey["records"].is_empty():
            raise no_training_examples(dump)
        # In this order, any first rows are a random sample.
        records = survey["records"].sort("sampling_key", *KEY_COLUMNS)
        with working(tr("measuring what is usual in the data")):
            seen = read_occurrences(records, ExampleDecoder.of(dump))
            scorer, _ = SuspectScorer.fit(seen)
        self._dump, self._scorer = dump, scorer
        self.reliability = Reliability.of(dump, scorer, seen, count_distinct(survey["ids"]))

    def __iter__(self) -> Iterator[pl.DataFrame]:
        dump, scorer = self._dump, self._scorer
        with Spill(dump, _PART_BYTES) as by_id, Spill(dump, _PART_BYTES) as by_score:
            contents = []
            for part in filter(None, stream(dump, _Score(scorer))):
                by_id.add(part["scored"], pl.col("example_id").hash() % by_id.parts)
                contents.append(part["scored"].select("example_id", "content"))
            duplicates, cuts = find_duplicates(pl.concat(contents)), None
            for occurrences in track(by_id.drain(), tr("grouping the records"), by_id.parts):
                examples = scores.score_examples(scorer, occurrences, duplicates)
                if cuts is None:  # any part is a random sample of the examples
                    cuts = np.quantile(-examples["score"], np.arange(1, by_id.parts) / by_id.parts)
                by_score.add(examples, pl.lit(pl.Series(cuts)).search_sorted(-pl.col("score")))
            slices = (
                some
                for examples in by_score.drain()
                for some in scores.by_score(examples).iter_slices(_DECODED_AT_ONCE)
            )
            total = math.ceil(self.reliability.examples / _DECODED_AT_ONCE)
            yield from track(slices, tr("listing the examples"), total)


def no_training_examples(dump: Dump) -> RanklensError:
    """The error for a `dump` in which there is nothing to rank."""
    return RanklensError(
        tr(
            "run {run} has no recorded examples in the train or corpus split. If you passed "
            "--steps, --split or --group, check their values",
            run=dump.run,
        )
    )


def with_text(dump: Dump, examples: pl.DataFrame) -> pl.DataFrame:
    """Decode the `examples` of `score_examples` into the columns that `analyze suspects` writes."""
    words, source = dump.vocabulary, dump.source_vocabulary
    texts = Ragged.of(examples["text_ids"])
    sources = [s.strip() or None for s in source.decode_rows(Ragged.of(examples["source_ids"]))]
    places = (examples[name].to_list() for name in ("positions", "faults"))
    tokens = [
        [{"position": positions[index], "token": shown[index]} for index in faults or ()]
        for shown, positions, faults in zip(words.tokens_of_rows(texts), *places, strict=True)
    ]
    return examples.select(
        "example_id",
        "score",
        "suspect",
        "reason",
        pl.Series("source", sources, pl.String),
        pl.Series("text", [text.strip() for text in words.decode_rows(texts)], pl.String),
        pl.Series("tokens", tokens, pl.List(_TOKEN)),
        *("step", "split", "sightings", "mean_loss", "confidence", "variability", "forgetting"),
        *("row_id", "group"),
    )
