"""The reasons that cannot be checked in a dump, why not, and the command that can check them."""

from dataclasses import dataclass

import numpy as np

from analyze.suspects.occurrences import Occurrences
from analyze.suspects.reasons import NEED_MODEL
from analyze.suspects.scorer import SuspectScorer
from analyze.text.language import UNKNOWN
from reports.locale import tr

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


def blind_spots(scorer: SuspectScorer, seen: Occurrences) -> tuple[BlindSpot, ...]:
    """What `scorer` cannot check in the sample `seen`, on which it was fitted."""
    found = _of_the_dump(scorer, seen)
    if not scorer.weak:
        return found
    unjudged = tuple(reason for reason in NEED_MODEL if reason in scorer.weights)
    return (BlindSpot(unjudged, "weak-model", _STRONGER), *found)


def _of_the_dump(scorer: SuspectScorer, seen: Occurrences) -> tuple[BlindSpot, ...]:
    if not scorer.text.paired:
        paired = ("misaligned", "extra-text", "untranslated", "changed-number", "lost-negation")
        return (BlindSpot(paired, "no-source"),)
    if scorer.translates:
        if not (seen.decoder.source.known and seen.decoder.target.known):
            return (BlindSpot(("changed-number", "lost-negation"), "no-text"),)
        if not scorer.words.reads_negation:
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
    if not seen.decoder.target.known:
        found.append(BlindSpot(("wrong-language",), "no-text"))
    elif scorer.words.languages[1] == UNKNOWN:
        found.append(BlindSpot(("wrong-language",), "unknown-language", None))
    return tuple(found)
