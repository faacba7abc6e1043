"""A probe's prompt, its reference and the model's answer, as cells of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile, groupby, takewhile
from operator import itemgetter

import polars as pl
from rich.cells import cell_len, set_cell_size

from analyze.examples.decoded import DecodedExample, Token, decode_examples
from analyze.report.blocks import labels
from analyze.report.section import ReportContext
from analyze.stats.answers import Answer, read_answers
from dumper import format as fmt
from reports.document import Marked, Piece, Public, Span, Verbatim
from reports.locale import tr
from reports.text import format_number

Spans = tuple[Span, ...]

_PROMPT_CHARACTERS, _ANSWER_TOKENS = 200, 96
_BEFORE_MASK, _MASKED_TOKENS = 15, 45  # the part of a masked text that is shown
_WRONG_TAGS = 8
_ONE_LINE_WIDTH = 110  # a Chinese character counts twice
_MARKS = {True: Public("✓ "), False: Public("✗ "), None: Public("")}


@dataclass(frozen=True)
class Question:
    """What a probe gives the model, and what its labels say."""

    prompt: Spans
    reference: Spans


@dataclass(frozen=True)
class Reply:
    """What one state of the weights made of a probe.

    Attributes:
        key: The record that has the probe's ranks.
        spans: The generated text. For a classifier or a masked model, its first choices.
        text: The same without probabilities and marks, to tell whether two replies differ.
        is_right: None if there is no single right answer.
        answer: The facts about generated text.
    """

    key: str
    spans: Spans
    text: str
    is_right: bool | None
    answer: Answer | None = None


def generates(run: ReportContext) -> bool:
    """Whether the model writes text, and does not choose classes or fill in masks."""
    return run.dump.task in ("causal", "seq2seq")


def read_questions(run: ReportContext, records: pl.DataFrame) -> list[Question]:
    """Return the question of each record of a probe."""
    examples = decode_examples(run.dump, records)
    prompts = records.get_column("prompt_ids", default=[None] * records.height)
    return [
        _question(run, example, 0 if ids is None else len(ids))
        for example, ids in zip(examples, prompts, strict=True)
    ]


def read_replies(run: ReportContext, records: pl.DataFrame) -> list[Reply]:
    """Return the reply in each record. Those of a model that writes must have `generated_ids`."""
    if not generates(run):
        return [_predicted(run, example) for example in decode_examples(run.dump, records)]
    replies = []
    answers = read_answers(run.dump, records)
    for (key, ids), answer in zip(records["key", "generated_ids"].rows(), answers, strict=True):
        spans = _MARKS[answer.correct], *_written(run, ids)
        if not answer.stopped or len(ids) > _ANSWER_TOKENS:
            spans += (Public(" …"),)
        replies.append(Reply(key, spans, answer.text, answer.correct, answer))
    return replies


def one_line(spans: Spans) -> Spans:
    """Shorten a prompt or an answer for the first screen, where a line break is only a symbol."""
    kept: list[Span] = []
    room = _ONE_LINE_WIDTH
    for span in spans:
        if isinstance(span, Verbatim):
            text = span.text.replace("\n", "↵")
            if cell_len(text) > room:
                return (*kept, Verbatim(set_cell_size(text, room).rstrip() + "…"))
            span, room = Verbatim(text), room - cell_len(text)
        kept.append(span)
    return tuple(kept)


def _question(run: ReportContext, example: DecodedExample, prompt_length: int) -> Question:
    task, tokens = run.dump.task, example.tokens
    if task == "masked":
        shown = _around_first_mask(tokens)
        parts: list[Span] = []
        for token in shown:
            space = " " * token.text.startswith(" ")
            parts += [space, Marked("___")] if token.target else [token.text]
        hidden = [(Piece(token.shown),) for token in shown if token.target]
        return Question((Verbatim(""), *parts), _listed(hidden))
    if task == "causal":
        length = prompt_length or len(list(takewhile(lambda token: not token.target, tokens)))
        # A later turn of a chat answers another prompt.
        rest = dropwhile(lambda token: not token.target, tokens[length:])
        reference = [token.id for token in takewhile(lambda token: token.target, rest)]
        stops = {*run.dump.vocabulary.role_ids("eos"), *run.dump.vocabulary.role_ids("stop")}
        end = next((at + 1 for at, token in enumerate(reference) if token in stops), None)
        reference = reference[:end]
        return Question((Verbatim(_last_request(run, tokens[:length])),), _written(run, reference))
    source = "".join(token.text for token in example.inputs if not token.special).strip()
    prompt = (Verbatim(labels.shortened(source, _PROMPT_CHARACTERS)),)
    if task == "seq2seq":
        return Question(prompt, _written(run, [token.id for token in tokens if token.target]))
    text = "".join(token.text for token in tokens).strip()
    return Question(prompt, (Verbatim(labels.shortened(text, _PROMPT_CHARACTERS)),))


def _last_request(run: ReportContext, tokens: Sequence[Token]) -> str:
    """The user's last message, without the template. For any other prompt, its end."""
    ids, spans = [token.id for token in tokens], [token.text for token in tokens]
    turns = run.template.turns(ids, spans) if run.template else []
    if asked := [turn for turn in turns if turn.by_user]:
        start, end = asked[-1].characters
        text = "".join(spans)[start:end].strip()
        return "… " * (len(asked) > 1) + labels.shortened(text, _PROMPT_CHARACTERS)
    text = "".join(token.text for token in tokens if not token.special).lstrip()
    return labels.shortened(text, _PROMPT_CHARACTERS, keep_end=True)


def _written(run: ReportContext, ids: Sequence[int]) -> Spans:
    """Text as the model writes it. Special tokens are kept, since an accident is often one."""
    vocabulary, ids = run.dump.vocabulary, ids[:_ANSWER_TOKENS]
    spans: list[Span] = [Verbatim("")] if ids else []  # so that the cell is laid out as text
    for token, same in groupby(zip(ids, vocabulary.spans(ids), strict=True), itemgetter(0)):
        texts = [text for _, text in same]
        if token not in vocabulary.special_ids:
            spans += map(Verbatim, texts)
        else:
            spans += [
                Piece(vocabulary.token(token)),
                *[Public(f"×{len(texts)}")] * (len(texts) > 1),
            ]
    return _merged(spans)


def _merged(spans: Sequence[Span]) -> Spans:
    """Join neighbouring pieces of text, so that a space between words is an ordinary one."""
    merged: list[Span] = []
    for is_text, run in groupby(spans, lambda span: isinstance(span, Verbatim)):
        own = list(run)
        text = "".join(span.text for span in own if isinstance(span, Verbatim))
        merged += [Verbatim(text)] if is_text else own
    return tuple(merged)


def _around_first_mask(tokens: Sequence[Token]) -> list[Token]:
    first = next((at for at, token in enumerate(tokens) if token.target), 0)
    start = max(first - _BEFORE_MASK, 0)
    return [t for t in tokens[start : start + _MASKED_TOKENS] if t.target or not t.special]


def _predicted(run: ReportContext, example: DecodedExample) -> Reply:
    """The first choice at each target. A tagger has too many, so only its mistakes are listed."""
    task = run.dump.task
    tokens = _around_first_mask(example.tokens) if task == "masked" else example.tokens
    choices: list[Spans] = []
    for token in tokens:
        if not token.target or not token.target.candidates:
            continue
        best = token.target.candidates[0]
        is_right, name = best.id == token.id, best.shown
        if task in fmt.CLASS_TASKS:
            name = run.dump.vocabulary.decode([best.id]).strip()
        if task == fmt.TAGGING:
            name = f"{token.text.rpartition('/')[0].strip()}/{name}"
        if task != fmt.TAGGING or not is_right:
            shown = Piece(name) if task == "masked" else name
            probability = Public(f" ({format_number(best.probability, 'percent')})")
            choices.append((_MARKS[is_right], shown, probability))
    spans = _listed(choices[:_WRONG_TAGS] if task == fmt.TAGGING else choices)
    if task == fmt.TAGGING and not choices:
        spans = _MARKS[True], tr("all tags are correct")
    is_right = all(token.target.rank == 1 for token in tokens if token.target)
    return Reply(example.key, spans, example.prediction_text, is_right)


def _listed(items: Sequence[Spans]) -> Spans:
    return tuple(span for item in items for span in (tr(", "), *item))[1:]
