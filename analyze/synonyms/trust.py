"""How far a dump's synonyms can be trusted, and what would improve them."""

from dataclasses import dataclass
from typing import Literal

from analyze.synonyms.collect import Evidence
from analyze.synonyms.learning import Learning
from analyze.synonyms.scoring import source_agreement
from analyze.text.language import UNKNOWN
from reports.document import Public
from reports.locale import Phrase, join_sentences, tr

Level = Literal["good", "fair", "poor"]
_LEVELS: tuple[Level, ...] = ("good", "fair", "poor")
_LEVEL_NAMES = {"good": tr("good"), "fair": tr("fair"), "poor": tr("poor")}

# Top-1 accuracy below which a model offers what is frequent, not what fits.
_WEAK = {"source": 0.45, "word": 0.6, "context": 0.2}
_MEMORISED = 0.97
_TINY, _SMALL = 5_000, 50_000  # targets, not counting repeats
_SOURCE_IGNORED, _SOURCE_USED = 0.25, 0.5  # of `source_agreement`

_SCORE = Public("analyze score MODEL DATA -o DUMP")


@dataclass(frozen=True)
class Trust:
    """`basis` says what was mined. Each of `notes` names a weakness and its remedy."""

    level: Level
    basis: Phrase
    notes: tuple[Phrase, ...]

    @property
    def headline(self) -> Phrase:
        return tr("Trust in these pairs: {level}", level=_LEVEL_NAMES[self.level])


def judge_trust(learning: Learning, evidence: Evidence, task: str) -> Trust:
    doubts = [*_about_model(learning, evidence, task), *_about_data(learning, evidence)]
    level = max((level for level, _ in doubts), key=_LEVELS.index, default=_LEVELS[0])
    return Trust(level, _basis(learning), tuple(note for _, note in doubts))


def _basis(learning: Learning) -> Phrase:
    mined = tr(
        "Steps {first:,} to {last:,} hold {targets:,} targets, at {top1:.0%} top-1.",
        first=learning.first_step,
        last=learning.last_step,
        targets=learning.targets,
        top1=learning.top1,
    )
    early = tr(
        "The {count:,} from before the model had learned are left out.", count=learning.left_out
    )
    return join_sentences([mined, early if learning.left_out else None])


def _about_model(learning: Learning, evidence: Evidence, task: str) -> list[tuple[Level, Phrase]]:
    doubts: list[tuple[Level, Phrase]] = []
    weak = _WEAK[evidence.clue]
    agreement = source_agreement(evidence.pairs) if evidence.clue == "source" else None
    if learning.top1 < weak:
        note = tr(
            "It is too early: at {top1:.0%} top-1 the model offers frequent words, not fitting "
            "ones. Train it longer, or score the corpus with a stronger model.",
            top1=learning.top1,
        )
        doubts.append(("poor", note))
    elif agreement is not None and agreement < _SOURCE_USED:
        note = tr(
            "The model makes little use of its source: only {agreement:.0%} of the pairs that it "
            "confuses most answer to the same source words. Train it longer.",
            agreement=agreement,
        )
        doubts.append(("poor" if agreement < _SOURCE_IGNORED else "fair", note))
    elif learning.rising:
        note = tr(
            "The model was still learning fast at the end. Later steps will give better pairs."
        )
        doubts.append(("fair", note))
    if learning.top1 > _MEMORISED and evidence.repeats > 3:
        note = tr(
            "The model has memorised these examples and weighs few alternatives. Mine earlier "
            "steps (--steps), or score text that it has not seen."
        )
        doubts.append(("fair", note))
    if evidence.clue != "source":
        note = tr(
            "This is a plain language model: no source pins the meaning, so expect siblings and "
            "opposites (tea and coffee, left and right) among its pairs. Read them before use. A "
            "translator's dump gives far better ones."
        )
        doubts.append(("fair", note))
    if evidence.clue == "context" and task == "masked":
        note = tr(
            "The model had to guess hidden words. A trained masked model gives better pairs, and "
            "sooner, when it sees them: {score} --mask none",
            score=_SCORE,
        )
        doubts.append(("fair", note))
    return doubts


def _about_data(learning: Learning, evidence: Evidence) -> list[tuple[Level, Phrase]]:
    doubts: list[tuple[Level, Phrase]] = []
    distinct = round(learning.targets / evidence.repeats)
    if distinct < _SMALL:
        note = tr(
            "The dump is too small: about {distinct:,} targets of distinct examples, where "
            "{small:,} or more are wanted. Record with a lower `every`, or pass the trained model "
            "over a whole corpus: {score}",
            distinct=distinct,
            small=_SMALL,
            score=_SCORE,
        )
        doubts.append(("poor" if distinct < _TINY else "fair", note))
    if evidence.lexicon.language.code == UNKNOWN:
        note = tr(
            "The language was not recognised, so forms of one word may be listed as synonyms. "
            "Name it with analyze synonyms --language."
        )
        doubts.append(("fair", note))
    return doubts
