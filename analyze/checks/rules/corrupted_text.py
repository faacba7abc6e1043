"""Is the text itself sound?"""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from analyze.checks.evidence import Evidence
from analyze.checks.rule import GENERATIVE, Detection, Marks, check, in_rows
from analyze.checks.rules.unrelated_pairs import read_pairs
from analyze.examples.rows import Row
from analyze.text.defects import answer_defect, is_refusal
from reports.locale import tr

Span = tuple[int, int]
# Arguments of `in_rows` with which one row is enough.
ANY_ROW: dict[str, Any] = {"floor": 1e-9, "least": 1}
DEBRIS_SYMPTOMS = ("pairs-unrelated", "unknown-tokens", "rows-duplicated", "data-implausible")

_ENTITY = r"& ?(?:amp|quot|apos|lt|gt|nbsp|[a-z](?:uml|acute)|szlig|# ?\d{2,5}|# ?x[0-9a-f]+) ?;"
_CODE = r"</?[a-z]\w*(?: [^<>]*)?>|[{}`]|\w\([^()]*\)[;.]|==|\b(?:html|xml|entit(?:y|ies)|escape)"
_ESCAPED = r"\w\\u[0-9a-f]{4}|(?:\\u[0-9a-f]{4}){2}"
# Objects that were printed, and what else a formatter leaves, each with its own message.
_PRINTED = r"(?:^|[\n>\]:])\s*(b['\"]\w[^\n]*['\"]|tensor\(\[|<\w[\w. ]* at 0x[0-9a-f]+>)"
_ENCODED_TWICE = r""""\s*(?:arguments|parameters)\s*"\s*:\s*("\s*\{\s*\\+\s*")"""
_LITERAL_BREAK = r"(?:[>:.?!]|user|assistant)(\\n)"
_LIST = (
    r"""(?:^|[\n>\]:：])\s*(\[\s*(?:\{\s*)?'(?:[^'\n]|\\')*(?:'\s*[,:\]]|$))"""
    r"""|(\{\s*['"]\s*(?:role|from)\s*['"]\s*:\s*['"]\s*(?:user|assistant|system|human|gpt)\s*['"])"""
)


def covering(spans: list[str], span: Span, start: int) -> range:
    """The indices of the tokens that hold these characters of the joined `spans`."""
    ends = list(accumulate(map(len, spans)))
    return range(start + bisect_right(ends, span[0]), start + bisect_left(ends, span[1]) + 1)


def _in_text(evidence: Evidence, row: Row, search: Callable[[str], Span | None]) -> Marks | None:
    spans = evidence.spans[row.number]
    if span := search("".join(spans)):
        return {"text": covering(spans, span, row.start)}
    spans = evidence.source_spans[row.number]
    if spans and (span := search("".join(spans))):
        return {"source": covering(spans, span, evidence.sources[row.number].start)}
    return None


@check(
    "text-garbled",
    tr("The text is garbled"),
    tr(
        "Read the corpus with its real encoding, usually UTF-8, and undo HTML escaping "
        "(html.unescape) before tokenizing."
    ),
)
def text_garbled(evidence: Evidence) -> Detection | None:
    """Rows hold HTML entities, `\\u00e4` escapes, U+FFFD,
    or UTF-8 that was read as Latin-1, Windows-1252 or GBK.

    Silent on code and markup, and on a character that is cut at the edge of a row.
    """
    evidence.require_tokenizer()
    from ftfy.badness import BADNESS_RE

    def search(text: str) -> Span | None:
        if "&" in text and (match := re.search(_ENTITY, text, re.IGNORECASE)):
            prose = re.sub(
                r"<\|\w+\|>|^\s*<s>|</s>\s*$|</s>\s*<s>|<(pad|unk|[be]os|sep)>", "", text
            )
            if not re.search(_CODE, prose, re.IGNORECASE):
                return match.span()
        if "\\u" in text and (match := re.search(_ESCAPED, text)) and "`" not in text:
            return match.span()
        if text.isascii():
            return None
        match = re.search(r"[^\s\ufffd>\]]\s*(\ufffd+)\s*[^\s\ufffd<\[]|(\ufffd{4,})", text)
        if match:
            return match.span(match.lastindex or 0)
        match = BADNESS_RE.search(text)
        return match.span() if match and "\ufffd" not in match[0] else _misread_as_gbk(text)

    message = tr(
        "Examples hold HTML entities or characters from a wrong decoding, which the model will "
        "learn to write."
    )
    return in_rows(
        evidence.rows,
        lambda row: _in_text(evidence, row, search),
        message,
        severity="warning",
        confirmed=False,
    )


def _misread_as_gbk(text: str) -> Span | None:
    match = re.search(r"[\u4e00-\u9fff]{6}", text)
    try:
        return match.span() if match and len(match[0].encode("gbk").decode()) == 4 else None
    except UnicodeError:
        return None


@check(
    "template-debris",
    tr("The formatter left debris"),
    tr(
        "Print one formatted example. A batched map hands the formatter lists, and a wrong field "
        "name renders as nothing."
    ),
)
def template_debris(evidence: Evidence) -> Detection | None:
    """An answer is empty, has an unfilled placeholder such as `{{name}}`, or is markup with no
    text: `analyze clean` removes the same rows. Or many prompts are empty or have a placeholder, a
    field is a printed Python list or message, or a tool's arguments or a line break were escaped
    twice.

    Silent on JSON, on lists inside code, and on examples about templates or HTML.
    """
    evidence.require_tokenizer()

    def search(text: str) -> Span | None:
        match = re.search(_LIST, text) if "[" in text or "{" in text else None
        match = match or re.search(_PRINTED, text)
        return match.span(match.lastindex or 0) if match else None

    def matching(pattern: str) -> Callable[[Row], Marks | None]:
        def search(text: str) -> Span | None:
            return match.span(1) if (match := re.search(pattern, text)) else None

        return lambda row: _in_text(evidence, row, search)

    def printed(row: Row) -> Marks | None:
        spans = evidence.spans[row.number]
        for turn in evidence.turns[row.number]:
            if turn.words:
                body = spans[turn.words[0] - row.start : turn.words[-1] + 1 - row.start]
                if span := search("".join(body)):
                    return {"text": covering(body, span, turn.words[0])}
        return _in_text(evidence, row, search)

    def unfilled(row: Row) -> Marks | None:
        for turn in evidence.turns[row.number]:
            text = _words(evidence, row, turn.words)
            if turn.end < row.end and (text == "None" or answer_defect("", text) == "empty"):
                return {"text": range(turn.header.start, turn.end + 1)}
        source, whole = evidence.source(row), range(row.start, row.end)
        if source and evidence.source_roles.specials.issuperset(source) and len(source) < 3:
            return {"source": evidence.sources[row.number]}
        text = _source_words(evidence, row) + _words(evidence, row, whole)
        defect = answer_defect("", text)
        return {"text": []} if defect == "placeholder" or (defect and not row.offset) else None

    return (
        in_rows(
            evidence.rows,
            printed,
            tr("Examples hold a printed list or a printed message where their text should be."),
            severity="warning",
            confirmed=False,
            floor=0.02,
        )
        or _defective_answers(evidence)
        or in_rows(
            evidence.rows,
            unfilled,
            tr("Examples have an unfilled placeholder, or a turn or a side with no text in it."),
            severity="warning",
            floor=0.02,
        )
        or in_rows(
            evidence.rows,
            matching(_ENCODED_TWICE),
            tr(
                "A tool's arguments are encoded as JSON twice, so the model learns to write a "
                "string."
            ),
            severity="warning",
            confirmed=False,
            fix=tr(
                "Give the template each call's arguments as a dict: json.loads those that are text."
            ),
        )
        or in_rows(
            evidence.rows,
            matching(_LITERAL_BREAK),
            tr("Most examples hold a backslash and an n where a line should break."),
            severity="warning",
            confirmed=False,
            floor=0.8,
            fix=tr("Look for a template that was escaped twice, as by a shell or a YAML file."),
        )
    )


def _defective_answers(evidence: Evidence) -> Detection | None:
    defects = {
        row.number: (defect, places)
        for row in evidence.rows
        for prompt, answer, places in _exchanges(evidence, row)
        if (defect := answer_defect(prompt, answer))
    }
    counts = Counter(defect for defect, _ in defects.values())
    message = tr(
        "Some answers are of no use for training. Empty: {empty:,}. With an unfilled placeholder: "
        "{placeholder:,}. Markup with no text: {markup:,}.",
        empty=counts["empty"],
        placeholder=counts["placeholder"],
        markup=counts["markup-only"],
    )
    found = in_rows(
        evidence.rows,
        lambda row: {"text": defects[row.number][1]} if row.number in defects else None,
        message,
        severity="warning",
        **ANY_ROW,
    )
    if found is None or len(defects) > 0.05 * len(evidence.rows):
        return found
    # So few rows are no fault of the formatter, and cannot explain other findings.
    fix = tr("Repair these rows, or remove them with analyze clean.")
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
    or Chinese. Such rows often come from the model that wrote the data. They can be intended, so
    this is a note.

    Silent on translations.
    """
    evidence.require_tokenizer()

    def find(row: Row) -> Marks | None:
        for _, answer, places in _exchanges(evidence, row):
            if is_refusal(answer):
                return {"text": places}
        return None

    message = tr("Some answers refuse the request in stock phrases, which the model will learn.")
    found = in_rows(evidence.rows, find, message, severity="note", **ANY_ROW)
    if found and evidence.task == "seq2seq" and read_pairs(evidence).is_translation():
        return None
    return found


def _exchanges(evidence: Evidence, row: Row) -> Iterator[tuple[str, str, Sequence[int]]]:
    """Each whole answer of a row: the text before it, its own text, and its tokens' indices."""
    if turns := evidence.all_turns[row.number]:
        before = ""
        for turn in turns:
            text = _words(evidence, row, turn.words)
            if turn.role == "assistant" and turn.end < row.end:
                yield before, text, turn.words or range(turn.header.start, turn.end + 1)
            before += f"{text}\n"
    elif evidence.is_finished(row) and any(row.supervised) and not evidence.is_stream:
        start = max(row.first_target, row.start) if evidence.has_prompts else row.start
        prompt = _source_words(evidence, row) + _words(evidence, row, range(row.start, start))
        answer = range(start, row.end)
        yield prompt, _words(evidence, row, answer), answer


def _words(evidence: Evidence, row: Row, places: Sequence[int]) -> str:
    """The text from the first to the last of these tokens, without special tokens."""
    hidden, spans = evidence.roles.specials - evidence.roles.unknowns, evidence.spans[row.number]
    within = range(places[0], places[-1] + 1) if places else ()
    return "".join(spans[at - row.start] for at in within if row.tokens[at] not in hidden).strip()


def _source_words(evidence: Evidence, row: Row) -> str:
    return "".join(evidence.source_spans[row.number])
