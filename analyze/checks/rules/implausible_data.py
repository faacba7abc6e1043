"""Find data that no real task would have, which points to a mistake in preprocessing."""

import operator
import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import replace

from analyze.checks.evidence import Evidence
from analyze.checks.findings import Severity
from analyze.checks.rule import Detection, Marks, check, in_rows
from analyze.examples.rows import Row
from analyze.text.language import is_other_language
from reports.locale import Phrase, tr

_MIN_EXAMPLES = 16
_LANGUAGES = {
    "english": "en", "german": "de", "french": "fr", "spanish": "es", "chinese": "zh",
    "russian": "ru", "japanese": "ja", "korean": "ko", "italian": "it", "romanian": "ro",
}  # fmt: skip
_TRANSLATE = re.compile(r"translate (?:from )?(\w+) (?:in)?to (\w+)\s*:", re.IGNORECASE)
_SPACED_LETTERS = re.compile(r"(?<![^\s>])(?:[a-zA-Z] +){8}")


@check(
    "data-implausible",
    tr("The data looks wrongly prepared"),
    tr(
        "Decode a few examples from a batch and read them. Check which columns the inputs and the "
        "labels come from, and that no string is used where a list of strings is expected."
    ),
)
def data_implausible(evidence: Evidence) -> Detection | None:
    """All answers or all prompts are the same, the answer copies its prompt or is already at the
    end of it, or the source and target languages are swapped. It also finds text that is spelled
    letter by letter, examples of one token, and masked LM labels that are the mask token or that
    cover nearly all of the text.

    Not reported if the answers are a few class names, or quote their prompt. A task that copies
    whole sentences is a note.
    """
    if evidence.task == "masked":
        return _wrong_masking(evidence) or _broken_up_text(evidence)
    return _broken_up_text(evidence) or _same_text(evidence) or _languages_swapped(evidence)


def _suspect(
    rows: Sequence[Row],
    affected: Container[Row],
    message: Phrase,
    floor: float = 0.5,
    severity: Severity = "warning",
) -> Detection | None:
    def find(row: Row) -> Marks | None:
        return {"text": range(row.first_target, row.end)} if row in affected else None

    return in_rows(rows, find, message, severity=severity, confirmed=False, floor=floor, strength=2)


def _same_text(evidence: Evidence) -> Detection | None:
    if evidence.is_stream:
        return None
    # The last exchange of each row is compared, without the spaces that tokenizers change.
    pairs: dict[tuple[str, str], Row] = {}
    long, skipped = set(), evidence.roles.not_text
    for row, item in {item.row: item for item in evidence.exchanges}.items():
        if item.prompt and item.answer and (not row.turns or row.ends_with("user", "assistant")):
            pairs.setdefault(("".join(item.prompt.split()), "".join(item.answer.split())), row)
            if len([at for at in item.places[:8] if row.tokens[at] not in skipped]) >= 3:
                long.add(row)
    if len(pairs) < _MIN_EXAMPLES:
        return None
    rows, (prompts, answers) = list(pairs.values()), zip(*pairs, strict=True)
    if max(Counter(answers).values()) >= 0.97 * len(pairs):
        return _suspect(rows, set(rows), tr("Different prompts all have the same answer."))
    if len(set(prompts)) == 1 and len(prompts[0]) > 3:
        # A model that also reads images or audio may get the same prompt for each of them.
        text_only = re.search("CausalLM|LMHead", str(evidence.header.model.get("class")))
        severity: Severity = "note" if evidence.task == "causal" and not text_only else "warning"
        message = tr("Different answers all have the same prompt. The question may be missing.")
        return _suspect(rows, set(rows), message, severity=severity)
    return _answer_in_prompt(evidence, {row: pair for pair, row in pairs.items() if row in long})


def _answer_in_prompt(evidence: Evidence, pairs: dict[Row, tuple[str, str]]) -> Detection | None:
    # The text before and after the copy. It is the same in all rows if it is only a template.
    around = {
        row: prompt.rpartition(answer)[::2]
        for row, (prompt, answer) in pairs.items()
        if answer in prompt
    }
    if not around:
        return None
    rows, (template, copies) = list(pairs), Counter(around.values()).most_common(1)[0]
    if copies >= 0.9 * len(rows):
        sentences = 2 * sum(answer[-1] in ".!?。！？" for _, answer in pairs.values()) > len(rows)
        settings = evidence.vocabulary.settings
        languages = {settings.get("source_language"), settings.get("target_language")} - {None}
        other_task = len(languages) > 1 or re.search("translat|summar", "".join(template).lower())
        if not (sentences or other_task):
            return None
        message = tr("Every answer is a copy of its prompt. Both may be read from the same column.")
        return _suspect(rows, around, message, severity="warning" if other_task else "note")
    ending, count = Counter(after for _, after in around.values()).most_common(1)[0]
    if count >= 0.8 * len(rows) and 2 * copies < count:
        affected = {row for row, (_, after) in around.items() if after == ending}
        return _suspect(rows, affected, tr("The prompt already ends with the answer."))
    # In an editing task, many sentences need no change, and the others resemble their prompts.
    others = [pair for row, pair in pairs.items() if row not in around]
    if 3 * sum(a[:6] in prompt or a[-6:] in prompt for prompt, a in others) > len(others):
        return None
    affected = {row for row, texts in around.items() if texts == template}
    message = tr("Some answers are copies of their prompts, unlike the other answers.")
    return _suspect(rows, affected, message, floor=0.05)


def _languages_swapped(evidence: Evidence) -> Detection | None:
    """The target language is the one that the prompt asks for, or else the tokenizer's setting."""
    has_prompts = evidence.task == "seq2seq" or evidence.has_prompts
    if not (has_prompts and evidence.vocabulary.known) or evidence.roles.tags:
        return None
    declared = str(evidence.vocabulary.settings.get("target_language") or "")
    exchanges, affected = evidence.exchanges[:: len(evidence.exchanges) // 500 + 1], set()
    for item in exchanges:
        asked = _TRANSLATE.search(item.prompt)
        language = _LANGUAGES.get(asked[2].lower(), "") if asked else declared
        if language and is_other_language(language, item.answer):
            affected.add(item.row)
    message = tr("The answers are not in the target language. Source and target may be swapped.")
    return _suspect([*dict.fromkeys(i.row for i in exchanges)], affected, message, floor=0.15)


def _broken_up_text(evidence: Evidence) -> Detection | None:
    rows, vocabulary = evidence.rows, evidence.vocabulary
    if len(rows) < _MIN_EXAMPLES:
        return None
    skipped = evidence.roles.specials | evidence.roles.blanks
    words = {row: [id_ for id_ in row.text if id_ not in skipped] for row in rows}
    single = {row for row in evidence.whole_rows if len(words[row]) == 1}
    message = tr("Examples have a single token. A string may have been used as a list of texts.")
    if evidence.task != "seq2seq" and (found := _suspect(rows, single, message)):
        return found
    # A vocabulary of characters has both of the following by design.
    if not vocabulary.known or vocabulary.size <= 500:
        return None
    repeating = {
        row
        for row, ids in words.items()
        if len(ids) > 5 and sum(map(operator.eq, ids, ids[1:])) >= 0.45 * len(ids)
    }
    found = _suspect(rows, repeating, tr("Most tokens repeat the token before them."))
    if found or vocabulary.scheme not in ("byte-level", "sentencepiece", "wordpiece"):
        return found

    def spelled_out(row: Row) -> Marks | None:
        if _SPACED_LETTERS.search(row.decoded):
            return {"text": range(row.first_target, row.end)}
        return {"source": row.source_range} if _SPACED_LETTERS.search(row.decoded_source) else None

    message = tr(
        "The text is spelled letter by letter. A string may have been used as a list of words."
    )
    return in_rows(rows, spelled_out, message, confirmed=False, floor=0.3)


def _wrong_masking(evidence: Evidence) -> Detection | None:
    rows, masks = evidence.rows, evidence.roles.masks
    if evidence.dump.unmasked or not masks:
        return None

    def mask_as_label(row: Row) -> Marks | None:
        places = [at for at, id_ in enumerate(row.labels) if id_ in masks]
        return {"labels": places} if places else None

    found = in_rows(
        rows,
        mask_as_label,
        tr("The labels are the mask token itself, so the model never learns the masked words."),
        floor=0.1,
        fix=tr("Set labels = input_ids.clone() before you mask the inputs."),
    )
    if found:
        return replace(found, explains=("masked-lm-targets",))
    mostly_masked = {
        row
        for row in rows
        if row.length > 6 and sum(map(row.inputs.count, masks)) > 0.6 * (row.length - 2)
    }
    message = tr("Most of the text is masked. The selection of tokens to mask may be inverted.")
    return _suspect(rows, mostly_masked, message, floor=0.6)
