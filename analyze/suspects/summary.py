"""The report's quick look at suspects and loss spikes, in the sample that all sections share."""

from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.dump.frames import KEY_COLUMNS
from analyze.scan import Job, scan
from analyze.scan.sampling import batch_index, lowest_keys, sample, sampling_key
from analyze.suspects import scores, spikes
from analyze.suspects.occurrences import COLUMNS, IS_TRAINING, ExampleDecoder, read_occurrences
from analyze.suspects.reliability import Reliability, TrainedRows
from analyze.suspects.scorer import SuspectScorer
from dumper.format import SCHEDULED, SPIKE

_TOKENS = 80_000  # inputs and labels
_OCCURRENCES = 6  # of one example


@dataclass(frozen=True, eq=False)
class Summary:
    reliability: Reliability
    examples: pl.DataFrame  # from `score_examples`, most suspect first
    spike_steps: list[int]  # the largest first
    spikes: list[spikes.Spike]  # those that were explained

    @property
    def flagged(self) -> int:
        return int(self.examples["suspect"].sum())


def jobs(dump: Dump) -> list[Job]:
    """What `summarize` reads besides the sample. Both jobs read only the table of steps."""
    return [TrainedRows(), spikes.StepLosses(dump.first_step)]


def summarize(dump: Dump) -> Summary | None:
    """Score a sample of the training examples of `dump`. None if it has none."""
    records = sample(dump).filter(IS_TRAINING).select(COLUMNS)
    if records.is_empty():
        return None
    seen = read_occurrences(_latest_examples(records), ExampleDecoder.of(dump))
    scorer, odds = SuspectScorer.fit(seen, refit=False)
    examples = scores.score_examples(scorer, scores.score_occurrences(scorer, seen, odds))
    recorded = scan(dump, batch_index(dump))["counts"].filter(IS_TRAINING)["len"].sum()
    is_all = records.filter(reason=SCHEDULED).height == recorded
    reliability = Reliability.of(dump, scorer, seen, records["example_id"].n_unique(), is_all)
    losses = scan(dump, spikes.StepLosses(dump.first_step))["losses"]
    jumps = spikes.find_jumps(losses, records.filter(reason=SPIKE)["step"].unique())
    return Summary(
        reliability, examples, jumps["step"].to_list(), spikes.explain(dump, scorer, jumps)
    )


def _latest_examples(records: pl.DataFrame) -> pl.DataFrame:
    """The examples that were recorded last, with their earlier occurrences, in random order.

    The shared sample has many early steps, at which the model cannot tell what is wrong.
    """
    records = records.with_columns(
        sampling_key(records, KEY_COLUMNS), example_key=sampling_key(records, ["example_id"])
    )
    records = records.filter(lowest_keys(records, _OCCURRENCES, pl.lit(1), within=["example_key"]))
    age = -pl.col("step").max().over("example_key")
    records = records.with_columns(order=pl.struct(age, "example_key").rank("dense"))
    size = pl.sum_horizontal(pl.col("input_ids", "labels").list.len())
    chosen = records.filter(lowest_keys(records, _TOKENS, size, "order"))
    return chosen.sort("example_key", "sampling_key")
