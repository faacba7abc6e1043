"""Every example of a dump, most suspect first. Only ids and hashes stay in memory."""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.dump.ragged import Ragged
from analyze.errors import RanklensError
from analyze.objectives import require_text
from analyze.progress import track
from analyze.scan import Frames, Job, scan_many, stream
from analyze.suspects import scores as verdicts
from analyze.suspects.jobs import IS_MINED, ExampleSample, FedSteps, UniformSample
from analyze.suspects.occurrences import COLUMNS, RecordSpec, read_occurrences
from analyze.suspects.reliability import Reliability
from analyze.suspects.scorer import SuspectScorer
from analyze.suspects.spill import Spill
from analyze.text.defects import find_duplicates

_PART_BYTES = 100_000_000  # of the dump's files
_MAX_PARTS = 800  # each is an open file
_TOKENS_AT_ONCE = 600_000  # with padding; each takes about 300 bytes while it is weighed
_DECODED_AT_ONCE = 5_000
_TOKEN = pl.Struct({"position": pl.Int32, "token": pl.String})


@dataclass(frozen=True)
class _Weigh(Job):
    columns = COLUMNS
    judge: SuspectScorer = field(repr=False)

    def map(self, frame: pl.DataFrame) -> Frames:
        mined = frame.filter(IS_MINED)
        if mined.is_empty():
            return {}
        tokens = mined.select(pl.sum_horizontal(pl.col("input_ids", "labels").list.len()).sum())
        rows = max(1, mined.height * _TOKENS_AT_ONCE // max(tokens.item(), 1))
        slices = (read_occurrences(some, self.judge.layout) for some in mined.iter_slices(rows))
        return {"weighed": pl.concat(verdicts.weigh(self.judge, seen) for seen in slices)}

    def merge(self, parts: Frames) -> Frames:
        return parts


class Ranking:
    """Iterate for frames of examples, in order. `reliability` says how far to believe them."""

    def __init__(self, dump: Dump) -> None:
        require_text(dump)
        if dump.unmasked:
            raise RanklensError(
                f"run {dump.run} was scored with --mask none, so the model saw every label and "
                "cannot judge it: score the corpus again without that option"
            )
        usual, recorded, fed = scan_many(
            dump, [UniformSample(), ExampleSample(), FedSteps(dump.first_step)]
        )
        if usual["records"].is_empty():
            raise RanklensError(
                f"run {dump.run} has no recorded examples in the train or corpus split"
                " (with the steps and splits asked for)"
            )
        # In the lottery's order, any first rows are a fair sample.
        seen = read_occurrences(
            usual["records"].sort("sampling_key", *KEY_COLUMNS), RecordSpec.of(dump)
        )
        self._dump, self._judge = dump, SuspectScorer.fit(seen)
        self.reliability = Reliability.of(self._judge, seen, recorded, fed, dump.scored_fraction)
        size = sum(file.entry.size for file in dump.files())
        self._parts = min(math.ceil(size / _PART_BYTES), _MAX_PARTS)
        self._cuts = np.empty(0)
        if self._parts > 1:
            weighed = verdicts.weigh(self._judge, seen)
            scores = verdicts.conclude(self._judge, weighed)["score"].to_numpy()
            self._cuts = np.quantile(-scores, np.arange(1, self._parts) / self._parts)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (with_text(self._dump, part) for part in self.parts())

    def parts(self) -> Iterator[pl.DataFrame]:
        """The same before decoding, as `verdicts.conclude` gives them."""
        with tempfile.TemporaryDirectory(prefix="ranklens-") as folder:
            by_id, by_score = (Spill(Path(folder), name, self._parts) for name in ("id", "score"))
            contents = []
            for part in stream(self._dump, _Weigh(self._judge)):
                if part:
                    by_id.add(part["weighed"], pl.col("example_id").hash() % self._parts)
                    contents.append(part["weighed"].select("example_id", "content"))
            duplicates = find_duplicates(pl.concat(contents))
            band = pl.lit(pl.Series(self._cuts)).search_sorted(-pl.col("score"))
            for sightings in track(by_id.drain(), "gathering examples", self._parts):
                by_score.add(verdicts.conclude(self._judge, sightings, duplicates), band)
            for examples in track(by_score.drain(), "writing", self._parts):
                yield from verdicts.in_order(examples).iter_slices(_DECODED_AT_ONCE)


def rank_suspects(dump: Dump) -> pl.DataFrame:
    """Every example of the train and corpus splits, most suspect first, as one frame."""
    ranking = Ranking(dump)
    ranking.reliability.warn()
    return pl.concat(ranking)


def with_text(dump: Dump, examples: pl.DataFrame) -> pl.DataFrame:
    """Concluded examples as their reader sees them."""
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
