"""How reliable the synonyms of a dump or a corpus are, and what would improve them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from analyze.stats.learning import LearnedSteps
from analyze.synonyms.scoring import ModelInput
from analyze.text.language import UNKNOWN, Language
from analyze.text.term_alignment import too_long_note
from reports.document import Public
from reports.locale import Phrase, join_list, join_sentences, tr, trn

Level = Literal["good", "fair", "poor"]
_LEVELS: tuple[Level, ...] = ("good", "fair", "poor")
_LEVEL_NAMES = {"good": tr("good"), "fair": tr("fair"), "poor": tr("poor")}

# Below this top-1 accuracy, a model predicts frequent words instead of words that fit.
MIN_TOP1 = {"source": 0.45, "word": 0.6, "context": 0.2}
_MEMORIZED = 0.97
_TINY, _SMALL = 5_000, 50_000  # targets, not counting repeats
_SOURCE_IGNORED, _SOURCE_USED = 0.25, 0.5  # of `source_agreement`

_UNKNOWN_LANGUAGE = tr(
    "The language was not recognized, so forms of one word may be listed as synonyms. "
    "Set the language with analyze synonyms --language."
)
_SCORE = Public("analyze score MODEL DATA -o DUMP")


@dataclass(frozen=True)
class Trust:
    """`basis` says what was mined. Each of `notes` names a weakness and its fix."""

    level: Level
    basis: Phrase
    notes: tuple[Phrase, ...]

    @property
    def headline(self) -> Phrase:
        return tr("Reliability of these synonyms: {level}", level=_LEVEL_NAMES[self.level])


def judge_trust(
    learning: LearnedSteps,
    task: str,
    model_input: ModelInput,
    agreement: float | None,
    repeats: float,
    language: Language,
) -> Trust:
    """The level is that of the worst problem with the model or with the data.

    Args:
        learning: The steps that were mined.
        task: The dump's task.
        model_input: What the model saw when it predicted a word.
        agreement: From `source_agreement`.
        repeats: How many times each example was recorded, on average.
        language: The language of the targets.
    """
    problems: list[tuple[Level, Phrase]] = []
    if learning.top1 < MIN_TOP1[model_input]:
        note = tr(
            "The model is too weak: at a top-1 accuracy of {top1:.0%}, its top-k lists hold "
            "frequent words instead of synonyms. Train it longer, or run analyze score with a "
            "stronger model.",
            top1=learning.top1,
        )
        problems.append(("poor", note))
    elif agreement is not None and agreement < _SOURCE_USED:
        note = tr(
            "The model makes little use of its source: only {agreement:.0%} of the word pairs "
            "that it confuses most are translations of the same source words. Train it longer.",
            agreement=agreement,
        )
        problems.append(("poor" if agreement < _SOURCE_IGNORED else "fair", note))
    elif learning.rising:
        note = tr(
            "The model was still improving fast at the last step. Train it longer for better pairs."
        )
        problems.append(("fair", note))
    if learning.top1 > _MEMORIZED and repeats > 3:
        note = tr(
            "The model has memorized these examples, so it predicts few alternatives. Select "
            "earlier steps with --steps, or run analyze score on text that it has not seen."
        )
        problems.append(("fair", note))
    if model_input != "source":
        note = tr(
            "A language model has no source sentence to fix the meaning, so some pairs are only "
            "related words or opposites (tea and coffee, left and right). Review the pairs before "
            "use. A translation model gives much better pairs."
        )
        problems.append(("fair", note))
    if model_input == "context" and task == "masked":
        note = tr(
            "The model had to predict masked words. A trained masked model gives better pairs, "
            "and faster, when the words are visible: {score} --mask none",
            score=_SCORE,
        )
        problems.append(("fair", note))
    distinct = round(learning.targets / repeats)
    if distinct < _SMALL:
        note = tr(
            "The dump is too small: its distinct examples have about {distinct:,} target tokens, "
            "and good pairs need {small:,}. Record more steps (a lower `every`), or run the "
            "trained model on a whole corpus: {score}",
            distinct=distinct,
            small=_SMALL,
            score=_SCORE,
        )
        problems.append(("poor" if distinct < _TINY else "fair", note))
    if language.code == UNKNOWN:
        problems.append(("fair", _UNKNOWN_LANGUAGE))
    level = max((level for level, _ in problems), key=_LEVELS.index, default=_LEVELS[0])
    return Trust(level, _basis(learning), tuple(note for _, note in problems))


def judge_corpus(
    texts: int,
    languages: Sequence[Language],
    unaligned: int | None,
    has_encoder: bool,
    dump: Trust | None,
) -> Trust:
    """The level is good only with both translations and vectors, which check each other.

    Args:
        texts: The number of distinct texts.
        languages: The language of each side.
        unaligned: How many rows were too long to align. None if the corpus is not parallel.
        has_encoder: Whether a sentence encoder was used.
        dump: The reliability of the dump's pairs, if a dump was mined too.
    """
    parallel = unaligned is not None
    used = join_list(
        [
            tr("definitions in the text"),
            tr("translations") if parallel else None,
            tr("a sentence encoder") if has_encoder else None,
            tr("the dump's top-k lists") if dump else None,
        ]
    )
    size = trn("{n:,} distinct text", "{n:,} distinct texts", texts)
    basis = tr("Read {texts}. Evidence used: {used}.", texts=size, used=used)
    notes = list(dump.notes if dump else ())
    if not parallel:
        notes.append(
            tr(
                "The corpus has no translations to tell synonyms from related terms. Review the "
                "pairs that are not trusted before you use them."
            )
        )
    if unaligned:
        notes.append(too_long_note(unaligned))
    if languages[0].code == UNKNOWN:
        notes.append(_UNKNOWN_LANGUAGE)
    is_good = parallel and has_encoder and 10 * (unaligned or 0) < texts
    level: Level = "good" if is_good and (not dump or dump.level == "good") else "fair"
    return Trust(
        level, join_sentences([basis, dump.basis if dump else None]), (*dict.fromkeys(notes),)
    )


def _basis(learning: LearnedSteps) -> Phrase:
    mined = tr(
        "Steps {first:,} to {last:,} have {targets:,} target tokens, with a top-1 accuracy of "
        "{top1:.0%}.",
        first=learning.first_step,
        last=learning.last_step,
        targets=learning.targets,
        top1=learning.top1,
    )
    early = tr(
        "{count:,} target tokens from before the model had learned are left out.",
        count=learning.left_out,
    )
    return join_sentences([mined, early if learning.left_out else None])
