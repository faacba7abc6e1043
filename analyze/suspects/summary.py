"""The suspects of a bounded sample and the spikes in the loss: all that a report has time for."""

from dataclasses import dataclass

import polars as pl

from analyze.dump import Dump
from analyze.scan import Job, scan_many
from analyze.suspects import scores, spikes
from analyze.suspects.jobs import ExampleSample, FedSteps
from analyze.suspects.occurrences import RecordSpec, read_occurrences
from analyze.suspects.reliability import Reliability
from analyze.suspects.scorer import SuspectScorer


@dataclass(frozen=True, eq=False)
class Summary:
    reliability: Reliability
    examples: pl.DataFrame  # concluded, most suspect first
    spike_steps: list[int]  # the largest first
    spikes: list[spikes.Spike]  # those that were explained

    @property
    def flagged(self) -> int:
        return int((self.examples["score"] > 0).sum())


def jobs(dump: Dump) -> list[Job]:
    return [ExampleSample(), FedSteps(dump.first_step)]


def summarize(dump: Dump) -> Summary | None:
    """None where no example of the train or corpus split was recorded."""
    recorded, fed = scan_many(dump, jobs(dump))
    if recorded["records"].is_empty():
        return None
    seen = read_occurrences(recorded["records"].sort("lot", "sampling_key"), RecordSpec.of(dump))
    judge = SuspectScorer.fit(seen, refit=False)
    reliability = Reliability.of(judge, seen, recorded, fed, dump.scored_fraction)
    examples = scores.conclude(judge, scores.weigh(judge, seen))
    jumps = spikes.find_jumps(fed["losses"], recorded["spikes"]["step"])
    return Summary(
        reliability, examples, jumps["step"].to_list(), spikes.explain(dump, judge, jumps)
    )
