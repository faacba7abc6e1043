"""The kinds of fault that a dump cannot show, why not, and the command that can."""

from dataclasses import dataclass

import numpy as np

from analyze.suspects.occurrences import Occurrences
from analyze.suspects.reasons import NEED_MODEL
from analyze.suspects.scorer import SuspectScorer
from analyze.text.language import UNKNOWN
from reports.locale import tr

CAUSES = {
    "weak-model": tr("the model is too weak to judge"),
    "no-source": tr("the examples have no prompt or source that can be told from their text"),
    "no-text": tr("the dump has no vocabulary"),
    "no-contrast": tr("the answers were not scored without their prompts"),
    "prompts-unused": tr("this model makes too little use of the prompts"),
    "no-stop": tr("the answers have no stop token"),
    "unknown-language": tr("the answers are in no language whose words are known"),
    "no-negations": tr(
        "negation is read only between English, German, French, Spanish and Chinese"
    ),
}
_SCORE = "analyze score MODEL DATA --contrast"
_STRONGER = _SCORE.replace("MODEL", "STRONGER_MODEL")
# In nats: what its prompt must add to a typical answer, for one that gains nothing to stand out.
_LEAST_GAIN = 2.0


@dataclass(frozen=True)
class BlindSpot:
    reasons: tuple[str, ...]
    cause: str  # a key of CAUSES
    command: str | None = _SCORE


def blind_spots(judge: SuspectScorer, seen: Occurrences) -> tuple[BlindSpot, ...]:
    found = _of_the_dump(judge, seen)
    if not judge.weak:
        return found
    unjudged = tuple(reason for reason in NEED_MODEL if reason in judge.weights)
    return (BlindSpot(unjudged, "weak-model", _STRONGER), *found)


def _of_the_dump(judge: SuspectScorer, seen: Occurrences) -> tuple[BlindSpot, ...]:
    if not judge.text.paired:
        paired = ("misaligned", "extra-text", "untranslated", "changed-number", "lost-negation")
        return (BlindSpot(paired, "no-source"),)
    if judge.translates:
        if not (seen.layout.source.known and seen.layout.target.known):
            return (BlindSpot(("changed-number", "lost-negation"), "no-text"),)
        if not judge.words.reads_negation:
            return (BlindSpot(("lost-negation",), "no-negations", None),)
        return ()
    found = []
    gains = seen.labels.sum(seen.gain)[seen.labels.lengths > 0]
    if not np.isfinite(gains).any():
        found.append(BlindSpot(("misaligned",), "no-contrast"))
    elif np.nanmedian(gains) < _LEAST_GAIN:
        found.append(BlindSpot(("misaligned",), "prompts-unused", _STRONGER))
    if seen.stopped.mean() < 0.5:
        found.append(BlindSpot(("cut-off",), "no-stop"))
    if not seen.layout.target.known:
        found.append(BlindSpot(("wrong-language",), "no-text"))
    elif judge.words.languages[1] == UNKNOWN:
        found.append(BlindSpot(("wrong-language",), "unknown-language", None))
    return tuple(found)
