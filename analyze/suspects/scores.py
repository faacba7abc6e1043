"""From occurrences to one row for each example: score, reason, and the tokens to highlight."""

import numpy as np
import polars as pl

from analyze.dump.ragged import Array, Ragged, look_up
from analyze.examples.decoded import key_column
from analyze.suspects import reasons
from analyze.suspects.occurrences import Occurrences, read_occurrences
from analyze.suspects.scorer import SuspectScorer
from analyze.suspects.text_signals import loops
from analyze.text.defects import DEFECTS, find_duplicates, is_refusal

MAX_FAULTS = 5
_MOST_MARKED = {"copied": 40, "repeated": 40, "numeral": 40, "highest_loss": 1}
# An occurrence from before the model had learned still counts, because of its text.
_LEAST_WEIGHT = 0.01
_LEAST_MARKED_ODDS = -3.0  # log odds below which no tokens are marked
_TRACKED = 64  # the targets of an example that are followed for forgetting: one bit each
_HIGHLIGHTS = {
    "misaligned": "high_loss",
    "cut-off": "last",
    "extra-text": "high_loss",
    "untranslated": "copied",
    "wrong-language": "rare_spelling",
    "junk": "high_loss",
    "echo": "copied",
    "loop": "repeated",
    "changed-number": "numeral",
    "lost-negation": "highest_loss",
}


def score_occurrences(
    scorer: SuspectScorer, seen: Occurrences, odds: Array | None = None
) -> pl.DataFrame:
    """One row for each occurrence, for `score_examples`.

    Args:
        scorer: The fitted scorer.
        seen: The occurrences.
        odds: Their `log_odds`, if those have been computed already.
    """
    labels, odds = seen.labels, scorer.log_odds(seen) if odds is None else odds
    weight = _LEAST_WEIGHT + scorer.model.trust(seen) ** 2 * (labels.lengths > 0)
    right, wrong = _outcomes(seen)
    names = ("example_id", "row_id", "group", "step", "split")
    answers = scorer.pair_kind == "answers"
    whole = ~np.logical_or(*scorer.limits.truncated(seen)) & (seen.text.lengths > 0)
    occurrences = seen.frame.select(*names, key_column()).with_columns(
        *(pl.Series(reason, odds[:, index]) for index, reason in enumerate(reasons.FAULTS)),
        weight=weight,
        usable=scorer.is_model_usable(seen),
        refusal=pl.Series(list(map(is_refusal, seen.texts))) if answers else pl.lit(False),
        loss=pl.Series(labels.mean(seen.loss), nan_to_null=True),
        confidence=pl.Series(labels.mean(np.exp(-seen.loss)), nan_to_null=True),
        right=right,
        wrong=wrong,
        source_ids=seen.source.where(np.full(len(seen.source.row), scorer.text.paired)).lists(),
        text_ids=seen.text.lists(),
        positions=Ragged(seen.text_position, seen.text.row, seen.rows).lists(),
        **_marks(scorer, seen, odds),
    )
    content = pl.col("source_ids").hash(1) ^ pl.col("text_ids").hash(2)
    return occurrences.with_columns(content=pl.when(pl.Series(whole)).then(content))


def score_examples(
    scorer: SuspectScorer, occurrences: pl.DataFrame, duplicates: pl.Series | None = None
) -> pl.DataFrame:
    """A row per example, most suspect first.

    Args:
        scorer: The fitted scorer.
        occurrences: The result of `score_occurrences`, with every occurrence of these examples.
        duplicates: The result of `find_duplicates`, if `occurrences` is only a part of the dump.
    """
    weight, confidence = pl.col("weight"), pl.col("confidence")
    ordered = occurrences.with_row_index().sort("example_id", "step", "key")
    again = pl.col("example_id") == pl.col("example_id").shift()
    was_right = pl.col("right").shift()
    summary = (
        ordered.with_columns(
            pl.col(reasons.FAULTS) * weight,
            lost=pl.when(again).then((was_right & pl.col("wrong")).bitwise_count_ones()),
            held=pl.when(again).then((was_right & pl.col("right")).bitwise_count_ones()),
            # The latest occurrence at which the model was about its best.
            shown=pl.when(weight >= 0.8 * weight.max().over("example_id")).then("index"),
        )
        .group_by("example_id", maintain_order=True)
        .agg(
            pl.col(*reasons.FAULTS, "weight", "lost", "held").sum(),
            pl.col("shown").drop_nulls().last(),
            pl.col("usable").any(),
            sightings=pl.len(),  # the documented name of this column
            mean_loss=pl.col("loss").mean(),
            confidence=confidence.mean(),
            variability=confidence.std(ddof=0),
            scored=confidence.count(),
        )
    )
    odds = summary.select(pl.col(reasons.FAULTS) / weight).to_numpy()
    shown = occurrences[summary["shown"]]
    copies = find_duplicates(occurrences) if duplicates is None else duplicates
    shown = shown.hstack(_decide(scorer, odds, summary["usable"].to_numpy(), shown))
    copy = pl.col("example_id").is_in(copies.implode()) & ~pl.col("suspect")
    shown = shown.with_columns(reason=pl.when(copy).then(pl.lit("duplicate")).otherwise("reason"))
    faults = pl.coalesce(
        pl.when(pl.col("reason") == reason).then(values) for reason, values in _HIGHLIGHTS.items()
    )
    lost, followed = pl.col("lost"), pl.col("lost") + pl.col("held")
    dynamics = summary.select(
        "sightings",
        "mean_loss",
        "confidence",
        pl.when(pl.col("scored") > 1).then("variability").alias("variability"),
        forgetting=pl.when(followed > 0).then(lost / followed),
    )
    names = ("example_id", "row_id", "group", "score", "suspect", "reason", "step", "split", "key")
    lists = ("source_ids", "text_ids", "positions")
    return by_score(shown.select(*names, *lists, faults=faults.fill_null([])).hstack(dynamics))


def _decide(scorer: SuspectScorer, odds: Array, usable: Array, shown: pl.DataFrame) -> pl.DataFrame:
    """Each example's `score`, `suspect` and `reason`. Only a suspect scores above 0."""
    supported, refusal = scorer.supported(odds, usable), shown["refusal"].to_numpy()
    # A refusal fits no prompt, and yet may be intended.
    defective = odds[:, -len(DEFECTS) :].max(axis=1) > 0
    suspect = (reasons.score(supported) > scorer.threshold) & (defective | ~refusal)
    score = reasons.score(odds) - scorer.threshold
    fault = reasons.likeliest(np.where(suspect[:, None], supported, odds))
    reason = np.where(refusal & ~suspect, reasons.REASONS.index("refusal"), fault)
    return pl.DataFrame(
        {
            # The log of the probability keeps the others in order, and below 0.
            "score": np.where(suspect, score, -np.logaddexp(0, -score)),
            "suspect": suspect,
            "reason": pl.Series(reasons.REASONS).gather(reason),
        }
    )


def by_score(examples: pl.DataFrame) -> pl.DataFrame:
    return examples.sort("score", "example_id", descending=[True, False])


def _outcomes(seen: Occurrences) -> tuple[Array, Array]:
    """Which targets ranked first and which did not, as bits."""
    labels = seen.labels
    # A masked LM has other blanks each time, so only their places say which are the same.
    offset = seen.frame["offset"].to_numpy()[labels.row]
    place = seen.position - offset if seen.decoder.task == "masked" else labels.index
    masks = np.zeros((2, seen.rows), np.uint64)
    tracked = place < _TRACKED
    cells = seen.correct[tracked].astype(int), labels.row[tracked]
    np.bitwise_or.at(masks, cells, np.uint64(1) << place[tracked].astype(np.uint64))
    return masks[1], masks[0]


def _marks(scorer: SuspectScorer, seen: Occurrences, odds: Array) -> dict[str, pl.Series]:
    """For each way of highlighting, the indices of each row's tokens. Null for an ordinary row."""
    wanted = odds.max(axis=1) > _LEAST_MARKED_ODDS
    # The first row is read in any case, so that the frame is never empty.
    read = wanted | (np.arange(seen.rows) == 0)
    some = read_occurrences(seen.frame.filter(read), seen.decoder)
    places = pl.Series(np.cumsum(read) - 1).set(pl.Series(~wanted), None)
    return {
        name: _worst(some.text, values, _MOST_MARKED.get(name, MAX_FAULTS)).gather(places)
        for name, values in _token_values(scorer, some, odds[read]).items()
    }


def _token_values(scorer: SuspectScorer, seen: Occurrences, odds: Array) -> dict[str, Array]:
    """For each way of highlighting, a number for each token that is positive if it looks wrong."""
    text, trigrams = seen.text, seen.text_trigrams
    bytes_per_token = np.bincount(trigrams.token, minlength=len(text.row)).clip(1)

    def per_token(values: Array) -> Array:
        return np.bincount(trigrams.token, values, len(text.row)) / bytes_per_token

    rarity = scorer.text.spelling_rarity(seen)
    strange = per_token(rarity) - scorer.scales["rare_spelling"].stage_centre[0]
    targets = seen.labels.row << 32 | seen.position
    places = text.row << 32 | seen.text_position
    excess = look_up(targets, scorer.model.excess(seen), places)
    numbered = scorer.translates & (
        odds[:, reasons.FAULTS.index("changed-number")] > _LEAST_MARKED_ODDS
    )
    return {
        "high_loss": np.where(seen.labels.lengths[text.row] > 0, excess, strange),
        "last": (text.from_end == 0).astype(float),
        "copied": per_token(seen.copied) - 0.5,
        "rare_spelling": strange,
        "repeated": loops(text)[1].astype(float),
        "numeral": scorer.words.wrong_numbers(seen, numbered),
        # A word that is missing cannot be marked, but the loss is high where it belongs.
        "highest_loss": look_up(targets, seen.loss, places),
    }


def _worst(text: Ragged, values: Array, most: int) -> pl.Series:
    """The indices of each row's tokens with the highest values, worst first."""
    positive = np.flatnonzero(values > 0)
    order = positive[np.lexsort((-values[positive], text.row[positive]))]
    ranked = Ragged(text.index[order], text.row[order], text.rows)
    notable = values[order] >= values[order][ranked.starts[ranked.row]] / 3
    return ranked.where(notable & (ranked.index < most)).lists()
