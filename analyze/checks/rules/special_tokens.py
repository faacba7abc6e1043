"""Do examples start and stop as they should?"""

import re
from collections import Counter
from collections.abc import Callable

import polars as pl

from analyze.checks.evidence import Evidence
from analyze.checks.findings import CannotRun, Side
from analyze.checks.rule import GENERATIVE, Detection, Marks, check, in_rows
from analyze.checks.rules.corrupted_text import covering
from analyze.examples.rows import Row
from reports.locale import tr

_STOP_TEXTS = (
    "</s>", "<eos>", "[eos]", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>",
    "<|end|>", "<end_of_turn>",
)  # fmt: skip


@check(
    "bos-doubled",
    tr("BOS is added twice"),
    tr("Tokenize text that a chat template has rendered with add_special_tokens=False."),
)
def bos_doubled(evidence: Evidence) -> Detection | None:
    """Rows open with two start tokens, which the model will not be given when it is used. Or
    one stands at the head of the answer, which was tokenized alone.

    Silent on left padding with the id of BOS, on packed rows, and on BART's decoder.
    """
    roles, source_roles = evidence.roles, evidence.source_roles
    if evidence.rows and not roles.starts and not source_roles.starts:
        if evidence.vocabulary.known:
            return None
        raise CannotRun(tr("no start token is known"))

    def find(row: Row) -> Marks | None:
        opening = [at for at in range(row.start, row.end)[:4] if row.tokens[at] not in roles.blanks]
        ids = [row.tokens[at] for at in opening[:2]]
        between_documents = evidence.is_stream and not roles.stops.isdisjoint(ids)
        if len(ids) == 2 and ids[0] == ids[1] in roles.starts and not between_documents:
            return {"text": opening[:2]}
        source, at = evidence.source(row)[:2], evidence.sources[row.number].start
        if len(source) == 2 and source[0] == source[1] in source_roles.starts:
            return {"source": [at, at + 1]}
        return None

    message = tr("Examples open with two start tokens.")
    found = in_rows(evidence.rows, find, message, floor=0.002, strength=0.7, least=1)
    return found or _before_the_answer(evidence)


def _before_the_answer(evidence: Evidence) -> Detection | None:
    if evidence.task != "causal" or evidence.is_stream:
        return None
    roles = evidence.roles
    starts = roles.starts - roles.stops - roles.pads

    def find(row: Row) -> Marks | None:
        turns, first = evidence.all_turns[row.number], row.first_target
        headers = {at for turn in turns for at in turn.header}
        heads = [turn.header.stop + n for turn in turns if turn.role == "assistant" for n in (0, 1)]
        for at in heads or (first - 1, first):
            if not row.start + 1 < at < row.end or at in headers or at + 1 in headers:
                continue
            if (
                row.tokens[at] == row.tokens[row.start] in starts
                and row.tokens[at - 1] not in roles.stops
            ):
                return {"text": [at]}
        return None

    return in_rows(
        evidence.rows,
        find,
        tr("A second start token stands at the head of the answer, which was tokenized alone."),
        floor=0.02,
        fix=tr("Tokenize the answer with add_special_tokens=False."),
    )


@check(
    "bos-missing",
    tr("BOS is missing"),
    tr("Add BOS exactly once: in the template, or by tokenizing with add_special_tokens=True."),
)
def bos_missing(evidence: Evidence) -> Detection | None:
    """Inputs lack the start token that the tokenizer adds, or that most other rows have.

    Silent on families without BOS, on chats whose template writes none, and on text that is cut
    into chunks.
    """
    evidence.require_inputs()
    roles, rows = evidence.source_roles, evidence.rows
    side: Side = "source" if evidence.task == "seq2seq" else "text"

    def first(row: Row) -> int:
        at = row.start if side == "text" else evidence.sources[row.number].start
        # A source's BOS that has the pad's id was trimmed with the padding.
        return at - (side == "source" and at > 0 and row.inputs[at - 1] in roles.starts)

    def opening(row: Row) -> int | None:
        ids = row.tokens if side == "text" else row.inputs
        return ids[first(row)] if first(row) < len(ids) else None

    added = evidence.source_vocabulary.settings.get("prefix_ids")
    declared = roles.starts - roles.guessed
    expected = {id_ for id_ in declared if isinstance(added, list) and id_ in added}
    if _template_writes_none(evidence, expected):
        expected = set()
    confirmed = bool(expected)
    if not expected and 2 * sum(opening(row) in declared for row in rows) > len(rows):
        expected = set(declared)
    if not expected:
        if isinstance(added, list) or (evidence.vocabulary.known and not declared):
            return None
        raise CannotRun(tr("the dump does not say whether the tokenizer adds a start token"))
    longest = max(row.length for row in rows)
    chunks = sum(row.length == longest and not evidence.is_finished(row) for row in rows)
    continued = side == "text" and not evidence.has_prompts and chunks >= len(rows) / 4
    if evidence.is_stream or continued:
        return None
    if any(row.offset for row in rows):
        rows = [row for row in rows if row.offset]
    return in_rows(
        rows,
        lambda row: (
            None if opening(row) in (*expected, *roles.tags, None) else {side: [first(row)]}
        ),
        tr("Examples lack the start token that the model will be given when it is used."),
        severity="warning",
        confirmed=confirmed,
        floor=0.02,
    )


def _template_writes_none(evidence: Evidence, starts: set[int]) -> bool:
    """A chat is encoded as its template renders it, without what the tokenizer adds to a text."""
    template, rendered = evidence.template, evidence.rendered
    if not (template and template.own and rendered and any(evidence.turns)):
        return False
    spell = evidence.vocabulary.decode
    return not any(spell([id_], special=True).strip() in rendered.opening for id_ in starts)


def cut_rows(evidence: Evidence) -> tuple[set[int], int]:
    """The numbers of the rows that end unfinished at one length, and that length."""
    edges = evidence.packed_edges
    rows = [r for r in evidence.rows if not evidence.is_finished(r) and r.number not in edges]
    measures: list[Callable[[Row], int]] = [lambda row: row.length, lambda row: sum(row.supervised)]
    for measure in measures:
        lengths = Counter(map(measure, rows))
        cap = max(lengths, default=0)
        if lengths[cap] >= max(2, 0.6 * len(rows)):
            return {row.number for row in rows if measure(row) == cap}, cap
    return set(), 0


@check(
    "eos-missing",
    tr("No stop token ends the text"),
    tr("Append the tokenizer's EOS id to each example. Many tokenizers do not add it themselves."),
    GENERATIVE,
)
def eos_missing(evidence: Evidence) -> Detection | None:
    """Rows that are short of the length cap end in text, so the model never learns to stop.

    Silent on long documents that are cut at the cap, and on packed or chunked text.
    """
    evidence.require_stop_token()
    if evidence.is_stream:
        return None
    longest = max(row.length for row in evidence.rows)
    excused = cut_rows(evidence)[0] | evidence.packed_edges
    confirmed = not evidence.roles.stops <= evidence.roles.guessed
    return in_rows(
        [row for row in evidence.rows if row.number not in excused and row.length < longest],
        lambda row: None if evidence.is_finished(row) else {"text": [row.end - 1]},
        tr(
            "Examples end without a stop token although they are short of the length cap, so the "
            "model does not learn to stop."
        ),
        severity="error" if confirmed else "warning",
        confirmed=confirmed,
    )


@check(
    "special-token-as-text",
    tr("A stop token is spelled out as text"),
    tr(
        "Append the token's id and not its string, or make the string a special token of this "
        "tokenizer. Check split_special_tokens, and that the template is this model's."
    ),
)
def special_token_as_text(evidence: Evidence) -> Detection | None:
    """Ordinary pieces spell a stop token, such as `</s>`, where a row ends. The model learns to
    write the string, and generation does not stop at it. Or most rows spell out another of the
    vocabulary's special tokens.

    Silent on HTML data, where `</s>` closes a tag.
    """
    evidence.require_tokenizer()
    roles, decode = evidence.roles, evidence.vocabulary.decode
    own = {decode([id_], special=True).strip().lower() for id_ in roles.stops - roles.guessed}
    own = {text for text in own if len(text) > 2}
    # Some vocabularies have no "<", which then reads as the unknown token.
    spellings = "|".join(
        r"\s*".join(
            "(?:<unk>|\\[unk\\]|" + re.escape(c) + ")" if c in "<>|/_" else re.escape(c)
            for c in text
        )
        for text in sorted({*own, *_STOP_TEXTS})
    )
    pattern = re.compile(rf"({spellings})\s*$", re.IGNORECASE)

    def find(row: Row) -> Marks | None:
        end = row.end
        while end > row.start and not roles.is_word(id_ := row.tokens[end - 1]):
            if id_ in roles.unknowns:
                break
            end -= 1
        spans = evidence.spans[row.number][: end - row.start]
        text = "".join(spans)
        match = pattern.search(text, max(len(text) - 60, 0))
        if not match:
            return None
        spelled = "".join(match[1].lower().split())
        if spelled == "</s>" and re.search(r"</?(?!s>|unk>)[a-z]+\d?>|\S.*<s>", text[3:]):
            return None
        if evidence.is_finished(row) and spelled not in own:
            return None
        return {"text": covering(spans, match.span(1), row.start)}

    message = tr(
        "Examples end in ordinary pieces that spell a stop token, so the model learns to write "
        "that string and not to stop."
    )
    return in_rows(evidence.rows, find, message) or _own_tokens_in_pieces(evidence)


def _own_tokens_in_pieces(evidence: Evidence) -> Detection | None:
    """Most rows spell out a special token that the vocabulary has whole."""
    table = evidence.vocabulary.table.filter("special", pl.col("piece").str.len_chars() > 4)
    # Text that was decoded once holds "<unk>", which says nothing of how it is tokenized now.
    table = table.filter(~pl.col("id").is_in(list(evidence.roles.unknowns)))
    ids = dict(table.select("piece", "id").head(2000).rows())
    bracketed = re.compile(r"<[^\s<>]+>|\[/?[A-Z_]+\]")

    def find(row: Row) -> Marks | None:
        spans = evidence.spans[row.number]
        for match in bracketed.finditer("".join(spans)):
            if match[0] in ids and len(places := covering(spans, match.span(), row.start)) > 2:
                return {"text": places}
        return None

    message = tr("Ordinary pieces spell a special token that the vocabulary has as one id.")
    return in_rows(evidence.rows, find, message, floor=0.5)
