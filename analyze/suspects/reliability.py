"""How reliable a ranking is: how much data it covers, and whether the model is good enough."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from analyze.dump import Dump
from analyze.dump.ragged import flat
from analyze.progress import warn
from analyze.scan import Frames, Job, scan
from analyze.suspects.occurrences import IS_TRAINING, Occurrences
from analyze.suspects.reasons import NEED_MODEL
from analyze.suspects.scorer import FEW_EXAMPLES, WEAK_SOURCE_USE, SuspectScorer
from analyze.suspects.truncation import end_as_usual
from analyze.text.defects import DEFECTS
from analyze.text.language import UNKNOWN
from reports.document import Public
from reports.locale import Phrase, join_sentences, tr, trn

CAUSES = {
    "weak-model": tr("the model is too weak to judge the data"),
    "no-source": tr("no prompt or source was found in the examples"),
    "no-text": tr("the dump was recorded without a tokenizer"),
    "no-contrast": tr("the dump was not made with analyze score --contrast"),
    "prompts-unused": tr("this model's predictions depend too little on the prompts"),
    "no-stop": tr("the answers have no stop token"),
    "unknown-language": tr("the language of the answers was not recognized"),
    "no-negations": tr(
        "negations can be compared only between English, German, French, Spanish and Chinese"
    ),
}
_SCORE = "analyze score MODEL DATA --contrast"
_STRONGER = _SCORE.replace("MODEL", "STRONGER_MODEL")
# A prompt must lower the total loss of a typical answer by this much, or a wrong one is not seen.
_LEAST_GAIN = 2.0


@dataclass(frozen=True)
class BlindSpot:
    reasons: tuple[str, ...]
    cause: str  # a key of CAUSES
    command: str | None = _SCORE


def blind_spots(scorer: SuspectScorer, seen: Occurrences) -> Iterator[BlindSpot]:
    """What `scorer` cannot check in the sample `seen`, on which it was fitted."""
    if scorer.weak:
        unjudged = tuple(reason for reason in NEED_MODEL if reason in scorer.weights)
        yield BlindSpot(unjudged, "weak-model", _STRONGER)
    if not scorer.text.paired:
        paired = ("misaligned", "extra-text", "untranslated", "changed-number", "lost-negation")
        yield BlindSpot(paired, "no-source")
    elif not scorer.translates:
        yield from _blind_spots_of_answers(scorer, seen)
    elif not (seen.decoder.source.known and seen.decoder.target.known):
        yield BlindSpot(("changed-number", "lost-negation"), "no-text")
    elif not scorer.words.reads_negation:
        yield BlindSpot(("lost-negation",), "no-negations", None)


def _blind_spots_of_answers(scorer: SuspectScorer, seen: Occurrences) -> Iterator[BlindSpot]:
    gains = seen.labels.sum(seen.gain)[seen.labels.lengths > 0]
    if not np.isfinite(gains).any():
        yield BlindSpot(("misaligned",), "no-contrast")
    elif np.nanmedian(gains) < _LEAST_GAIN:
        yield BlindSpot(("misaligned",), "prompts-unused", _STRONGER)
    if seen.stopped.mean() < 0.5:
        yield BlindSpot(("cut-off",), "no-stop")
    if not seen.decoder.target.known:
        yield BlindSpot(("wrong-language",), "no-text")
    elif scorer.words.languages[1] == UNKNOWN:
        yield BlindSpot(("wrong-language",), "unknown-language", None)


_ABRUPT = 5.0  # how far the loss of an unexpected stop token is above the usual one
_SKETCH = 1 << 16  # distinct values are counted exactly up to here, and to within 1% beyond


def sketch(hashes: pl.DataFrame) -> pl.DataFrame:
    """The lowest distinct values of the column `hash`, for `count_distinct`."""
    return hashes.unique().bottom_k(_SKETCH, by="hash")


def count_distinct(lowest: pl.DataFrame) -> int:
    """Estimate from a `sketch`: the more values there were, the closer together the lowest are."""
    if lowest.height < _SKETCH:
        return lowest.height
    return round((_SKETCH - 1) * 2.0**64 / lowest.select(pl.col("hash").max()).item())


@dataclass(frozen=True)
class TrainedRows(Job):
    """A sketch of the rows that the run trained on, also on steps that were not recorded."""

    on_disk = True
    kind = "steps"
    columns = ("step", "split", "row_hashes")

    def map(self, frame: pl.DataFrame) -> Frames:
        hashes = flat(frame.filter(IS_TRAINING)["row_hashes"])
        return {"rows": sketch(hashes.hash().to_frame("hash"))}

    def merge(self, parts: Frames) -> Frames:
        return {"rows": sketch(parts["rows"])}


@dataclass(frozen=True)
class Reliability:
    """The fields are keys of the JSON report."""

    examples: int  # distinct ones that were read
    share_seen: float | None  # their fraction of the rows that the run trained on, if known
    skill: float  # by what fraction the model's loss is below that of a unigram model
    source_use: float | None  # the same at the first word of a translation
    weak: bool
    cut_to_length: bool  # most of the longest texts end where the model expects more
    looked_for: tuple[str, ...]  # reasons
    blind_spots: tuple[BlindSpot, ...]
    unfinished: bool  # `analyze score` stopped early

    @classmethod
    def of(
        cls,
        dump: Dump,
        scorer: SuspectScorer,
        seen: Occurrences,
        examples: int,
        is_all: bool = True,
    ) -> Reliability:
        """Describe a ranking.

        Args:
            dump: The dump.
            scorer: The fitted scorer.
            seen: The sample that it was fitted on.
            examples: How many distinct training examples were read.
            is_all: Whether those are all that the dump has.
        """
        trained = count_distinct(scan(dump, TrainedRows())["rows"])
        # Steps that were not recorded count only rows, and a packed row has several examples.
        rows = examples * (seen.frame["offset"].to_numpy() == 0).mean()
        fraction = min(1.0, float(rows / trained)) if trained and is_all else None
        if unfinished := dump.scored_fraction is not None and dump.scored_fraction < 1:
            fraction = dump.scored_fraction
        best = scorer.model.best_occurrences(seen)
        spots = tuple(blind_spots(scorer, seen))
        hidden = {reason for spot in spots for reason in spot.reasons}
        checked = tuple(reason for reason in scorer.weights if reason not in hidden)
        if scorer.words.reads_defects:
            checked += DEFECTS + ("refusal",) * (scorer.pair_kind == "answers")
        return cls(
            examples=examples,
            share_seen=fraction,
            skill=float(np.median(scorer.model.skill[scorer.model.stages.of(seen.frame)][best])),
            source_use=scorer.source_use,
            weak=scorer.weak,
            cut_to_length=_cut_to_length(scorer, seen, best),
            looked_for=(*checked, "duplicate"),
            blind_spots=spots,
            unfinished=unfinished,
        )

    def coverage(self) -> Phrase:
        """One or two sentences on how much of the data was read."""
        if self.share_seen == 1:
            return trn(
                "Read the {n:,} example that the run used.",
                "Read all {n:,} examples that the run used.",
                self.examples,
            )
        read = trn("Read {n:,} training example.", "Read {n:,} training examples.", self.examples)
        if self.share_seen is None:
            return read
        fraction = self.share_seen
        percent = Public(f"{fraction:.0%}" if fraction >= 0.1 else f"{fraction * 100:.2g}%")
        part = tr("The dump has {percent} of the rows that the run used.", percent=percent)
        if self.unfinished:
            part = tr(
                "analyze score did not finish, so the dump has about {percent} of the corpus.",
                percent=percent,
            )
        return join_sentences([read, part])

    @property
    def partial(self) -> bool:
        return self.share_seen is not None and self.share_seen < 0.9

    def warnings(self) -> list[tuple[Phrase, Phrase]]:
        """The title and the text of each warning."""
        found = []
        if self.weak:
            found.append((tr("The model is too weak to judge the data"), self._weakness()))
        if self.cut_to_length:
            text = tr(
                "Most of the longest texts end where the model expects them to continue. There "
                "are too many of them to list one by one. Check for a length limit in the code "
                "that made the dataset."
            )
            found.append((tr("Many texts seem to be truncated"), text))
        if self.examples < FEW_EXAMPLES:
            text = tr(
                "The number of examples ({examples:,}) is too small to learn what is usual in "
                "this data, so the scores are rough.",
                examples=self.examples,
            )
            if self.share_seen != 1:
                advice = tr("Record more steps, or run analyze score on the whole dataset.")
                text = join_sentences([text, advice])
            found.append((tr("Few examples"), text))
        return found

    def warn(self) -> None:
        """Print the warnings on standard error."""
        for title, text in self.warnings():
            warn(tr("{title}. {text}", title=title, text=text))

    def _weakness(self) -> Phrase:
        if self.source_use is not None and self.source_use < WEAK_SOURCE_USE:
            weakness = tr("it hardly used the source text")
        else:
            weakness = tr(
                "its loss was only {saved:.0%} lower than that of guessing by token frequency",
                saved=max(self.skill, 0),
            )
        return tr(
            "When the model saw most of these examples, {weakness}. So a row is a suspect only if "
            "its text alone shows a problem. To also find misaligned, cut-off and junk rows, train "
            "longer, or run analyze score with a stronger model.",
            weakness=weakness,
        )


def _cut_to_length(scorer: SuspectScorer, seen: Occurrences, rows: np.ndarray) -> bool:
    stops = scorer.model.signals(seen).get("stop_loss", np.full(seen.rows, np.nan))
    rows = rows & np.isfinite(stops)
    if rows.sum() < FEW_EXAMPLES:
        return False
    longest = rows & (seen.text.lengths >= np.quantile(seen.text.lengths[rows], 0.9))
    # A model that was not trained to stop expects any long text to go on, even a whole one.
    usual = end_as_usual(seen.text, longest)
    abrupt = np.median(stops[longest]) > np.median(stops[rows]) + _ABRUPT
    return bool(abrupt and 2 * usual.sum() < len(usual))
