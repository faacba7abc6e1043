"""Find text that was damaged by a wrong encoding or by the formatting code, and canned refusals."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from analyze.checks.evidence import Evidence
from analyze.checks.rule import GENERATIVE, Detection, Fix, Marks, check, in_any_row, in_rows
from analyze.examples.rows import Row, tokens_covering
from analyze.text.defects import answer_defect, is_refusal
from reports.locale import join_list, tr

Span = tuple[int, int]
DEBRIS_SYMPTOMS = ("pairs-unrelated", "unknown-tokens", "rows-duplicated", "data-implausible")

_ENTITY = r"& ?(?:amp|quot|apos|lt|gt|nbsp|[a-z](?:uml|acute)|szlig|# ?\d{2,5}|# ?x[0-9a-f]+) ?;"
_SPECIAL_TOKEN = r"<\|\w+\|>|^\s*<s>|</s>\s*$|</s>\s*<s>|<(pad|unk|[be]os|sep)>"
_CODE = r"</?[a-z]\w*(?: [^<>]*)?>|[{}`]|\w\([^()]*\)[;.]|==|\b(?:html|xml|entit(?:y|ies)|escape)"
_UNICODE_ESCAPE = r"\w\\u[0-9a-f]{4}|(?:\\u[0-9a-f]{4}){2}"
_REPLACEMENT = r"[^\s\ufffd>\]]\s*(\ufffd+)\s*[^\s\ufffd<\[]|(\ufffd{4,})"
# ftfy is slow, and single-byte encodings have no CJK characters.
_MISDECODED_HINT = re.compile(r"[\x80-\u2e7f\ufb01\ufb02]")
_SIX_HAN = re.compile(r"[\u4e00-\u9fff]{6}")
_PRINTED_OBJECT = re.compile(
    r"""(?:^|[\n>\]:：])\s*(\[\s*(?:\{\s*)?'(?:[^'\n]|\\')*(?:'\s*[,:\]]|$))"""
    r"""|(\{\s*['"]\s*(?:role|from)\s*['"]\s*:\s*['"]\s*(?:user|assistant|system|human|gpt)\s*['"])"""
    r"""|(?:^|[\n>\]:])\s*(b['"]\w[^\n]*['"]|tensor\(\[|<\w[\w. ]* at 0x[0-9a-f]+>)"""
)
# Every printed object has one of these, and most text has none.
_PRINTED_HINT = re.compile(r"""[\[{]|b['"]| at 0x""")
_JSON_TWICE = re.compile(r""""\s*(?:arguments|parameters)\s*"\s*:\s*("\s*\{\s*\\+\s*")""")
_LITERAL_NEWLINE = re.compile(r"(?:[>:.?!]|user|assistant)(\\n)")


def _search_row(search: Callable[[str], Span | None], row: Row) -> Marks | None:
    """Mark the tokens of the characters that `search` finds in the text, or else in the source."""
    if span := search(row.decoded):
        return {"text": tokens_covering(row.spans, span, row.start)}
    if row.source and (span := search(row.decoded_source)):
        return {"source": tokens_covering(row.source_spans, span, row.source_range.start)}
    return None


def _span(match: re.Match[str] | None) -> Span | None:
    return match.span(match.lastindex or 0) if match else None


@check(
    "text-garbled",
    tr("The text is garbled"),
    tr(
        "Read the dataset with its real encoding, usually UTF-8, and apply html.unescape before "
        "tokenizing."
    ),
)
def text_garbled(evidence: Evidence) -> Detection | None:
    """Examples contain HTML entities, escapes such as `\\u00e4`, the replacement character U+FFFD,
    or UTF-8 text that was decoded as Latin-1, Windows-1252 or GBK.

    Not reported for code or markup, or for a character that is cut at the edge of an example.
    """
    evidence.require_tokenizer()
    message = tr(
        "Examples contain HTML entities or wrongly decoded characters, which the model will learn "
        "to write."
    )
    find = partial(_search_row, _find_garbled)
    return in_rows(evidence.rows, find, message, confirmed=False)


def _find_garbled(text: str) -> Span | None:
    entity = "&" in text and re.search(_ENTITY, text, re.IGNORECASE)
    if entity and not re.search(_CODE, re.sub(_SPECIAL_TOKEN, "", text), re.IGNORECASE):
        return entity.span()
    if "\\u" in text and "`" not in text and (match := re.search(_UNICODE_ESCAPE, text)):
        return match.span()
    if text.isascii():
        return None
    if "\ufffd" in text and (match := re.search(_REPLACEMENT, text)):
        return _span(match)
    if _MISDECODED_HINT.search(text):
        from ftfy.badness import BADNESS_RE

        if (match := BADNESS_RE.search(text)) and "\ufffd" not in match[0]:
            return match.span()
    # Four Chinese characters in UTF-8 become six when they are decoded as GBK.
    match = _SIX_HAN.search(text)
    try:
        return match.span() if match and len(match[0].encode("gbk").decode()) == 4 else None
    except UnicodeError:
        return None


@check(
    "template-debris",
    tr("Some examples are empty or have leftover template text"),
    Fix(
        tr(
            "Print one formatted example. With batched=True, Dataset.map passes lists to your "
            "function. In a Jinja template, a wrong field name gives an empty string."
        ),
        trl=tr(
            "Print one example of trainer.train_dataset, and check what formatting_func receives "
            "and returns. In a chat template, a wrong field name gives an empty string."
        ),
    ),
)
def template_debris(evidence: Evidence) -> Detection | None:
    """An answer is empty, has an unfilled placeholder such as `{{name}}`, or is only markup.
    `analyze clean` removes the same rows. It also finds many prompts that are empty or have a
    placeholder, printed Python lists and messages, and tool arguments or line breaks that were
    escaped twice.

    Not reported for JSON, for lists inside code, or for examples about templates or HTML.
    """
    evidence.require_tokenizer()
    suspect = partial(in_rows, evidence.rows, confirmed=False)

    def escaped(pattern: re.Pattern[str]) -> Callable[[Row], Marks | None]:
        return partial(
            _search_row, lambda text: _span(pattern.search(text)) if "\\" in text else None
        )

    return (
        suspect(
            _printed_object,
            tr("Examples contain a printed Python list or object instead of their text."),
            floor=0.02,
        )
        or _unusable_answers(evidence)
        or suspect(
            partial(_unfilled, evidence),
            tr("Examples have an unfilled placeholder, an empty turn or an empty source."),
            confirmed=True,
            floor=0.02,
        )
        or suspect(
            escaped(_JSON_TWICE),
            tr("Tool arguments are encoded as JSON twice, so the model learns to write a string."),
            fix=tr("Pass the arguments of each tool call as a dict: call json.loads on strings."),
        )
        or suspect(
            escaped(_LITERAL_NEWLINE),
            tr("Most examples contain a backslash and the letter n instead of a line break."),
            floor=0.8,
            fix=tr(
                "Look for a template that was escaped twice, for example in a shell or in YAML."
            ),
        )
    )


def _printed_object(row: Row) -> Marks | None:
    if not _PRINTED_HINT.search(row.decoded + row.decoded_source):
        return None
    for words in (turn.words for turn in row.dialogue if turn.words):
        body = row.spans[words[0] - row.start : words[-1] + 1 - row.start]
        if span := _span(_PRINTED_OBJECT.search("".join(body))):
            return {"text": tokens_covering(body, span, words[0])}
    return _search_row(lambda text: _span(_PRINTED_OBJECT.search(text)), row)


def _unfilled(evidence: Evidence, row: Row) -> Marks | None:
    for turn in (turn for turn in row.dialogue if len(turn.words) <= len("None")):
        text = "".join(row.spans[at - row.start] for at in turn.words).strip()
        if turn.end < row.end and (text == "None" or answer_defect("", text) == "empty"):
            return {"text": range(turn.header.start, turn.end + 1)}
    if 0 < len(row.source) < 3 and evidence.source_roles.specials.issuperset(row.source):
        return {"source": row.source_range}
    defect = answer_defect("", (row.plain_source + "".join(row.plain_spans)).strip())
    return {"text": []} if defect == "placeholder" or (defect and not row.offset) else None


def _unusable_answers(evidence: Evidence) -> Detection | None:
    defects = {
        item.row: (defect, item.places)
        for item in evidence.exchanges
        if item.complete and (defect := answer_defect(item.prompt, item.answer))
    }
    counts = Counter(defect for defect, _ in defects.values())
    kinds = {
        "empty": tr("empty answers"),
        "placeholder": tr("answers with an unfilled placeholder"),
        "markup-only": tr("answers that are only markup"),
    }
    listed = (tr("{kind} ({count:,})", kind=kinds[name], count=n) for name, n in counts.items())
    message = tr("Some answers are useless for training: {kinds}.", kinds=join_list(listed))
    marks: dict[Row, Marks] = {row: {"text": places} for row, (_, places) in defects.items()}
    found = in_any_row(evidence.rows, marks.get, message, severity="warning")
    if found is None or len(defects) > 0.05 * len(evidence.rows):
        return found
    # So few rows come from the dataset, not from the formatting code, and explain nothing else.
    fix = tr("Fix these rows, or remove them with analyze clean.")
    return replace(found, fix=fix, yields_to=DEBRIS_SYMPTOMS)


@check(
    "canned-refusals",
    tr("Some answers are canned refusals"),
    tr(
        "If the model should not learn to refuse these prompts, remove the rows with "
        "analyze clean --reason refusal."
    ),
    GENERATIVE,
)
def canned_refusals(evidence: Evidence) -> Detection | None:
    """An answer begins like "I'm sorry, but I can't assist" or "As an AI, I cannot", in English
    or Chinese. Such answers often come from the model that generated the dataset. They can be
    intended, so this is a note.

    Not reported for translations, or for text that has no prompt.
    """
    evidence.require_tokenizer()
    refusals: dict[Row, Marks] = {
        item.row: {"text": item.places}
        for item in evidence.exchanges
        if item.complete and item.prompt.strip() and is_refusal(item.answer)
    }
    if refusals and evidence.task == "seq2seq" and evidence.pairs.is_translation:
        return None
    message = tr("Some answers refuse the request with a stock phrase, which the model will learn.")
    return in_any_row(evidence.rows, refusals.get, message, severity="note")
