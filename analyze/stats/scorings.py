"""The default probes over a run: their loss, the model's answers, and what became more likely."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from analyze.dump import Dump
from analyze.dump.probes import ProbeScores, read_probes
from analyze.examples import ranks
from analyze.stats.answers import Answer, AnswerStats, read_answers
from analyze.stats.forgetting import Ability, measure_ability
from analyze.stats.trend import Trend, Window, fixed_trend
from dumper import format as fmt

_COLUMNS = (
    *("reason", "label_id", "label_logprob", *ranks.COLUMNS),
    *("position", "prompt_ids", "generated_ids", "stop_ids", "accepted"),
)
_IS_TARGET = pl.col("reason").ne_missing(fmt.REJECTED)
_NEAR_TOP = 5
_NOTABLE_PROBABILITY, _MIN_RAISE = 0.1, 0.02


@dataclass(frozen=True)
class Scoring:
    """The default probes, as one state of the weights scored them.

    Attributes:
        step: The last update that the weights had.
        is_base: Whether these are the weights before the first update.
        path: Where these weights were saved, if they were.
        losses: The loss and the accuracy of each set: "train", "eval" and "general".
        answers: What the model generated. Only some probes are generated from, at some steps.
        ability: The result on the general prompts. None if too few could be judged.
    """

    step: int
    is_base: bool
    path: str | None
    losses: Mapping[str, Window]
    answers: tuple[Answer, ...]
    ability: Ability | None

    def answer_stats(self, *sets: str) -> AnswerStats:
        """The length of the answers, and how often they stop and repeat. By default in all sets."""
        return AnswerStats.of([a for a in self.answers if not sets or a.split in sets])


@dataclass(frozen=True)
class DefaultProbes:
    """All results of the default probes. It is empty for a run that has none.

    Attributes:
        scorings: The earliest weights first.
        trends: The loss of each set, on the examples that all of its scorings have.
        obstacles: Why probes were skipped at some step: keys of `dumper.format.PROBE_OBSTACLES`.
    """

    scorings: tuple[Scoring, ...] = ()
    trends: Mapping[str, Trend[Window]] = field(default_factory=dict)
    obstacles: tuple[str, ...] = ()

    @property
    def base(self) -> Scoring | None:
        return next((scoring for scoring in self.scorings if scoring.is_base), None)

    def at(self, step: int) -> Scoring | None:
        """The scoring of the weights after this step's update."""
        return next((s for s in self.scorings if s.step == step and not s.is_base), None)


def score_probes(dump: Dump) -> DefaultProbes:
    """Compute the results of a run's default probes."""
    scores = read_probes(dump, _COLUMNS)
    reasons = (frame["reason"].drop_nulls() for frame in dump.read("skipped_probes", ["reason"]))
    obstacles = tuple(dict.fromkeys(reason for column in reasons for reason in column))
    if not scores:
        return DefaultProbes(obstacles=obstacles)
    records = pl.concat(item.records for item in scores).filter(_IS_TARGET)
    if dump.header.objective == fmt.PREFERENCE:
        records = _up_to_stop(records)
    sets = (fixed_trend(records.filter(split=name)) for name in fmt.PROBE_SETS)
    trends = {trend.split: trend for trend in sets if trend}
    scorings: list[Scoring] = []
    for item in scores:
        losses = {name: w for name, t in trends.items() if (w := t.at(item.step))}
        answers = read_answers(dump, item.records.filter(_IS_TARGET))
        scorings.append(Scoring(item.step, item.is_base, item.path, losses, answers, None))
    if scores[0].is_base:
        trained = scores[-1].records.filter(split=fmt.TRAIN)["label_id"].drop_nulls()
        references = [dump.vocabulary.decode(ids) for ids in trained.to_list()]
        base = scorings[0].answers
        scorings = [
            replace(
                s, ability=measure_ability(base, s.answers, _recall(scores[0], now), references)
            )
            if s.answers
            else s
            for s, now in zip(scorings, scores, strict=True)
        ]
    return DefaultProbes(tuple(scorings), trends, obstacles)


def _up_to_stop(records: pl.DataFrame) -> pl.DataFrame:
    """Leave out the targets after the last stop token, which the model never generates.

    A chat template's last line break can be new to the base model. Its large gain would then hide
    that the words of the answers have become less likely.
    """
    ends = [
        max((at for at, label in enumerate(labels) if label in (stops or ())), default=len(labels))
        for labels, stops in records.select(pl.col("label_id").fill_null([]), "stop_ids").rows()
    ]
    lists = pl.col("label_logprob", *ranks.COLUMNS)
    return records.with_columns(lists.list.head(pl.lit(pl.Series(ends, dtype=pl.Int64)) + 1))


def _targets(scores: ProbeScores, *columns: str) -> pl.DataFrame:
    """A row for each target, with `at` for its place in the probe."""
    records = scores.records.filter(_IS_TARGET, pl.col(columns[0]).list.len() > 0)
    at = pl.int_ranges(pl.col(columns[0]).list.len())
    return records.select("split", "example_id", *columns, at=at).explode(*columns, "at")


def _recall(base: ProbeScores, now: ProbeScores) -> float:
    before, after = (_targets(s, "label_rank").filter(split=fmt.GENERAL) for s in (base, now))
    known = after.join(before.filter(label_rank=1), on=["example_id", "at"], how="semi")
    return known.filter(pl.col("label_rank") <= _NEAR_TOP).height / max(known.height, 1)


@dataclass(frozen=True)
class RaisedToken:
    """A token that became more likely, with its mean probability at `count` positions.

    They are the positions at which the base model or the later one gave it at least 10%. A token
    that is neither the label nor in the top-k counts as 0 there.
    """

    token: int
    before: float
    after: float
    count: int


def raised_tokens(
    base: ProbeScores, now: ProbeScores, limit: int = 12, sets: Sequence[str] = fmt.PROBE_SETS
) -> list[RaisedToken]:
    """Return the tokens that gained the most probability, summed over the probes' targets.

    Args:
        base: The earlier scores, from `read_probes`.
        now: The later scores.
        limit: The maximum number of tokens.
        sets: The sets of probes to read.
    """
    place = ["split", "example_id", "at"]
    before, after = (_probabilities(s).filter(pl.col("split").is_in(sets)) for s in (base, now))
    before, after = before.join(after, place, how="semi"), after.join(before, place, how="semi")
    both = before.rename({"p": "before"}).join(
        after.rename({"p": "after"}), [*place, "token"], how="full", coalesce=True
    )
    gain = (pl.col("after") - pl.col("before")) * pl.col("count")
    tokens = (
        both.with_columns(pl.col("before", "after").fill_null(0.0))
        .filter(pl.max_horizontal("before", "after") >= _NOTABLE_PROBABILITY)
        .group_by("token")
        .agg(pl.mean("before", "after"), count=pl.len())
        .filter(gain >= _NOTABLE_PROBABILITY, pl.col("after") - pl.col("before") >= _MIN_RAISE)
        .sort(gain.round(4), "token", descending=[True, False])
    )
    return [RaisedToken(*row) for row in tokens.head(limit).rows()]


def _probabilities(scores: ProbeScores) -> pl.DataFrame:
    """The probability `p` of each top-k `token` and of the label, at each target."""
    targets = _targets(scores, "label_id", "label_logprob", "topk_ids", "topk_logprobs")
    tokens = targets.select(
        *("split", "example_id", "at"),
        token=pl.concat_list("label_id", "topk_ids"),
        p=pl.concat_list("label_logprob", "topk_logprobs"),
    ).explode("token", "p")
    tokens = tokens.with_columns(pl.col("p").cast(pl.Float64).exp().fill_nan(None)).drop_nulls()
    return tokens.unique(["split", "example_id", "at", "token"], keep="first", maintain_order=True)
