"""How far a ranking can be believed: how much it saw, and whether the model could judge."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from analyze.progress import warn
from analyze.scan import Frames
from analyze.suspects.blind_spots import BlindSpot, blind_spots
from analyze.suspects.jobs import count_distinct
from analyze.suspects.occurrences import Occurrences
from analyze.suspects.scorer import FEW_EXAMPLES, WEAK_SOURCE_USE, SuspectScorer
from analyze.suspects.truncation import end_as_usual
from analyze.text.defects import DEFECTS
from reports.document import Public
from reports.locale import Phrase, tr

_ABRUPT = 5.0  # nats of surprise at a stop, beyond the usual


@dataclass(frozen=True)
class Reliability:
    examples: int  # distinct, among those recorded
    share_seen: float | None  # of the distinct rows that the run fed; None without that count
    skill: float  # the share of a frequency table's loss that the model saves
    # The same at the first word, which only the source can tell. None without sources.
    source_use: float | None
    weak: bool
    cut_to_length: bool  # most of the longest texts stop where the model would go on
    looked_for: tuple[str, ...]  # reasons
    blind_spots: tuple[BlindSpot, ...]
    unfinished: bool  # `analyze score` stopped early

    @classmethod
    def of(
        cls,
        judge: SuspectScorer,
        seen: Occurrences,
        recorded: Frames,
        fed: Frames,
        scored: float | None,
    ) -> Reliability:
        """`scored` is `Dump.scored_fraction`."""
        examples, rows_fed = count_distinct(recorded["sketch"]), count_distinct(fed["sketch"])
        sightings, rows = recorded["seen"].row(0)
        # Rows are what is counted on unrecorded steps, and a packed one holds several examples.
        share = min(1.0, examples * rows / sightings / rows_fed) if rows_fed else None
        if unfinished := scored is not None and scored < 1:
            share = scored
        skill = judge.model.skill[judge.model.stages.of(seen.frame)]
        best = judge.model.best_sightings(seen)
        blind = blind_spots(judge, seen)
        unseen = {reason for spot in blind for reason in spot.reasons}
        sought = tuple(reason for reason in judge.weights if reason not in unseen)
        if judge.words.reads_defects:
            sought += DEFECTS + ("refusal",) * (judge.genre == "answers")
        sought += ("duplicate",)
        usual_skill, cut = float(np.median(skill[best])), _cut_to_length(judge, seen, best)
        return cls(
            examples,
            share,
            usual_skill,
            judge.source_use,
            judge.weak,
            cut,
            sought,
            blind,
            unfinished,
        )

    def coverage(self) -> Phrase:
        count = Public(f"{self.examples:,}")
        if self.share_seen is None:
            return tr(
                "The dump holds {count} training examples. Their share of the data is unknown.",
                count=count,
            )
        share = (
            f"{self.share_seen:.0%}" if self.share_seen >= 0.1 else f"{self.share_seen * 100:.2g}%"
        )
        if self.unfinished:
            return tr(
                "The dump holds {count} examples. analyze score did not finish, so this is about "
                "{share} of the corpus.",
                count=count,
                share=Public(share),
            )
        return tr(
            "The dump holds {count} training examples, {share} of those that the run used.",
            count=count,
            share=Public(share),
        )

    @property
    def partial(self) -> bool:
        return self.share_seen is not None and self.share_seen < 0.9

    def warnings(self) -> list[tuple[Phrase, Phrase]]:
        """Each one's title and text."""
        found = []
        if self.weak:
            title = tr("The model is too weak to judge")
            found.append((title, self._weakness()))
        if self.cut_to_length:
            text = tr(
                "Most of the longest texts stop where the model would go on. That is too common "
                "to stand out, so they are not listed as cut off. Look for a limit on length "
                "where the data was made."
            )
            found.append((tr("The texts seem cut to a length"), text))
        if self.examples < FEW_EXAMPLES:
            text = tr(
                "{examples:,} is too few to learn what is usual, so scores are rough. Record more "
                "steps, or run analyze score.",
                examples=self.examples,
            )
            found.append((tr("Few examples"), text))
        return found

    def warn(self) -> None:
        for title, text in self.warnings():
            warn(f"{title.en}. {text.en}")

    def _weakness(self) -> Phrase:
        if self.source_use is not None and self.source_use < WEAK_SOURCE_USE:
            weakness = tr("it barely used its source")
        else:
            weakness = tr(
                "its loss was only {saved:.0%} below that of guessing by frequency",
                saved=max(self.skill, 0),
            )
        return tr(
            "When the model saw most of these examples, {weakness}. So only faults that need no "
            "model make a row a suspect. To find misaligned, cut-off and junk rows too, train "
            "longer, or run analyze score with a stronger model.",
            weakness=weakness,
        )


def _cut_to_length(judge: SuspectScorer, seen: Occurrences, rows: np.ndarray) -> bool:
    stops = judge.model.signals(seen).get("unexpected_stop", np.full(seen.rows, np.nan))
    rows = rows & np.isfinite(stops)
    if rows.sum() < FEW_EXAMPLES:
        return False
    longest = rows & (seen.text.lengths >= np.quantile(seen.text.lengths[rows], 0.9))
    # A model that was not trained to stop expects any long text to go on, even a whole one.
    usual = end_as_usual(seen.text, longest)
    abrupt = np.median(stops[longest]) > np.median(stops[rows]) + _ABRUPT
    return bool(abrupt and 2 * usual.sum() < len(usual))
