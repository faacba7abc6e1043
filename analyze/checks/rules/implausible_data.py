"""Is each side of an example believable, beside the other and for this vocabulary?"""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from analyze.checks.evidence import Evidence
from analyze.checks.findings import Severity
from analyze.checks.rule import Detection, Marks, check, in_rows
from analyze.examples.rows import Row
from analyze.text.language import is_other_language
from reports.locale import Phrase, tr

_LEAST = 16  # distinct examples
_LANGUAGES = {
    "english": "en", "german": "de", "french": "fr", "spanish": "es", "chinese": "zh",
    "russian": "ru", "japanese": "ja", "korean": "ko", "italian": "it", "romanian": "ro",
}  # fmt: skip
_ASKED = re.compile(r"\s*translate (?:from )?(\w+) (?:in)?to (\w+)\s*:", re.IGNORECASE)


@dataclass(frozen=True)
class _Sides:
    """The words of a row's last question and of its answer, without spaces."""

    row: Row
    prompt: str
    answer: str
    answer_words: int


@check(
    "data-implausible",
    tr("The data does not look like what it should be"),
    tr(
        "Print a few examples as they are fed. Check which column each side is read from, and "
        "that a string is not iterated where a list of strings was meant."
    ),
)
def data_implausible(evidence: Evidence) -> Detection | None:
    """Each side is held against the other: all answers or all prompts are the same, the answer
    copies its prompt or already ends it, or the sides are in each other's language. And against
    the vocabulary: text is spelled letter by letter, rows hold one token, or a masked LM's labels
    are the mask itself or nearly all of the text.

    Silent on a few classes as answers, on answers that quote their prompt, and on a copy task,
    which gets a note if it is made of sentences.
    """
    if evidence.task == "masked":
        return _odd_masking(evidence) or _odd_text(evidence)
    return _odd_text(evidence) or _against_each_other(evidence) or _swapped(evidence)


def _suspect(
    rows: list[Row], hit: set[int], message: Phrase, floor: float, severity: Severity = "warning"
) -> Detection | None:
    def find(row: Row) -> Marks | None:
        return {"text": range(row.first_target, row.end)} if row.number in hit else None

    return in_rows(rows, find, message, severity=severity, confirmed=False, floor=floor, strength=2)


def _read_sides(evidence: Evidence) -> list[_Sides]:
    known = evidence.vocabulary.known and evidence.source_vocabulary.known
    roles, found = evidence.roles, dict[tuple[str, str], _Sides]()

    def spelled(row: Row, places: list[int]) -> str:
        if not known:
            return "".join(f"{row.tokens[at]}," for at in places)
        return "".join("".join(evidence.spans[row.number][at - row.start] for at in places).split())

    for row in evidence.rows:
        turns = evidence.turns[row.number]
        words = [at for at in range(row.start, row.end) if roles.is_word(row.tokens[at])]
        if (
            len(turns) > 1
            and turns[-2].by_user
            and turns[-1] is evidence.all_turns[row.number][-1]
            and not turns[-1].by_user
        ):
            answer = turns[-1].words
            prompt = spelled(row, [at for at in words if at < turns[-1].header.start])
        elif evidence.task == "seq2seq":
            ids = list(filter(evidence.source_roles.is_word, evidence.source(row)))
            text = (
                evidence.source_vocabulary.decode(ids) if known else "".join(f"{i}," for i in ids)
            )
            prompt, answer = "".join(text.split()), words
        elif evidence.has_prompts and not turns:
            first = row.first_target
            prompt = spelled(row, [at for at in words if at < first])
            answer = [at for at in words if at >= first]
        else:
            continue
        if prompt and answer:
            sides = _Sides(row, prompt, spelled(row, answer), len(answer))
            found.setdefault((sides.prompt, sides.answer), sides)
    return list(found.values())


def _against_each_other(evidence: Evidence) -> Detection | None:
    if evidence.is_stream or len(sides := _read_sides(evidence)) < _LEAST:
        return None
    rows, everyone = [item.row for item in sides], {item.row.number for item in sides}
    if max(Counter(item.answer for item in sides).values()) >= 0.97 * len(sides):
        return _suspect(rows, everyone, tr("Different prompts all have the same answer."), 0.5)
    if len({item.prompt for item in sides}) == 1 and len(sides[0].prompt) > 3:
        # A model that also reads pictures or sound may well be asked the same of each.
        reads_more = evidence.task == "causal" and not re.search(
            "CausalLM|LMHead", str(evidence.header.model.get("class"))
        )
        message = tr(
            "Different answers all have the same prompt, as when the question is left out of it."
        )
        return _suspect(rows, everyone, message, 0.5, "note" if reads_more else "warning")
    return _copied(evidence, sides)


def _copied(evidence: Evidence, sides: list[_Sides]) -> Detection | None:
    long = [item for item in sides if item.answer_words >= 3]
    # What stands around the copy is the same in each row, unless the prompt says more than it.
    around = {i.row.number: i.prompt.rpartition(i.answer) for i in long if i.answer in i.prompt}
    frames = Counter((before, after) for before, _, after in around.values())
    if not frames:
        return None
    rows, ((before, after), count) = [item.row for item in long], frames.most_common(1)[0]
    if count >= 0.9 * len(long):
        sentences = sum(item.answer[-1] in ".!?。！？" for item in long) > len(long) / 2
        languages = {
            evidence.vocabulary.settings.get(f"{side}_language") for side in ("source", "target")
        }
        asked = (
            re.search("translat|summar", before + after, re.IGNORECASE)
            or len(languages - {None}) > 1
        )
        message = tr(
            "Every answer is a copy of its prompt, as when both sides are read from one column."
        )
        return (
            _suspect(rows, set(around), message, 0.5, "warning" if asked else "note")
            if sentences or asked
            else None
        )
    ending, ended = Counter(after for _, _, after in around.values()).most_common(1)[0]
    if ended >= 0.8 * len(long) and 2 * count < ended:
        hit = {number for number, parts in around.items() if parts[2] == ending}
        return _suspect(rows, hit, tr("The answer already stands at the end of its prompt."), 0.5)
    # In editing, many a sentence needs no change. In translation, the others share little.
    others = [item for item in long if item.row.number not in around]
    edited = sum(
        item.answer[:6] in item.prompt or item.answer[-6:] in item.prompt for item in others
    )
    if 3 * edited > len(others):
        return None
    hit = {number for number, parts in around.items() if (parts[0], parts[2]) == (before, after)}
    return _suspect(
        rows, hit, tr("Some answers are copies of their prompts, unlike the others."), 0.05
    )


def _swapped(evidence: Evidence) -> Detection | None:
    """By the languages that the tokenizer was set to, or that the prompt asks for."""
    if (
        not evidence.vocabulary.known
        or evidence.roles.tags
        or not (evidence.task == "seq2seq" or evidence.has_prompts)
    ):
        return None
    declared = str(evidence.vocabulary.settings.get("target_language") or "")
    rows, hit = evidence.rows[:: len(evidence.rows) // 500 + 1], set()
    for row in rows:
        asked = _ASKED.search(evidence.source_vocabulary.decode(evidence.prompt(row)))
        language = _LANGUAGES.get(asked[2].lower(), "") if asked else declared
        if language and is_other_language(
            language, evidence.vocabulary.decode(row.tokens[row.first_target : row.end])
        ):
            hit.add(row.number)
    message = tr(
        "The answers are not in the language that is asked for, as when the sides are swapped."
    )
    return _suspect(rows, hit, message, 0.15)


def _odd_text(evidence: Evidence) -> Detection | None:
    rows, roles, vocabulary = evidence.rows, evidence.roles, evidence.vocabulary
    if len(rows) < _LEAST:
        return None
    words = {row.number: list(filter(roles.is_word, row.text)) for row in rows}
    if evidence.task != "seq2seq" and (tiny := {n for n, ids in words.items() if len(ids) == 1}):
        message = tr("Examples hold a single token, as when a string is taken for a list of texts.")
        if found := _suspect(rows, tiny - evidence.packed_edges, message, 0.5):
            return found
    stuttered = {
        n
        for n, ids in words.items()
        if len(ids) > 5 and sum(a == b for a, b in pairwise(ids)) >= 0.45 * len(ids)
    }
    if (
        vocabulary.known
        and vocabulary.size > 500
        and (found := _suspect(rows, stuttered, tr("Most tokens repeat the one before them."), 0.5))
    ):
        return found
    if (
        not vocabulary.known
        or vocabulary.size < 500
        or vocabulary.scheme not in ("byte-level", "sentencepiece", "wordpiece")
    ):
        return None
    spaced = re.compile(r"(?:(?<![^\s>])[^\W\d_] +){8}", re.ASCII)

    def spelled_out(row: Row) -> Marks | None:
        if spaced.search("".join(evidence.spans[row.number])):
            return {"text": range(row.first_target, row.end)}
        return (
            {"source": evidence.sources[row.number]}
            if spaced.search("".join(evidence.source_spans[row.number]))
            else None
        )

    message = tr(
        "Text is spelled letter by letter, as when a string is joined or taken for a list of words."
    )
    return in_rows(rows, spelled_out, message, severity="warning", confirmed=False, floor=0.3)


def _odd_masking(evidence: Evidence) -> Detection | None:
    rows, masks = evidence.rows, evidence.roles.masks
    if evidence.unmasked or not masks:
        return None
    found = in_rows(
        rows,
        lambda row: (
            {"labels": at}
            if (at := [i for i, id_ in enumerate(row.labels) if id_ in masks])
            else None
        ),
        tr("The labels are the mask token itself, so the model never learns what was hidden."),
        floor=0.1,
        fix=tr("Clone the ids into the labels before masking them."),
    )
    if found:
        return replace(found, explains=("masked-lm-targets",))
    hidden = {
        r.number
        for r in rows
        if r.length > 6 and sum(id_ in masks for id_ in r.inputs) > 0.6 * (r.length - 2)
    }
    return _suspect(
        rows,
        hidden,
        tr("Most of the text is masked, as when the choice of tokens is inverted."),
        0.6,
    )
