"""Find BOS tokens that are missing or doubled, and special tokens that are tokenized as text."""

import re

import polars as pl

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.rule import Detection, Fix, Marks, check, in_rows
from analyze.examples.rows import Row, tokens_covering
from reports.locale import tr

_COMMON_STOP_TOKENS = (
    "</s>", "<eos>", "[eos]", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>",
    "<|end|>", "<end_of_turn>",
)  # fmt: skip


@check(
    "bos-doubled",
    tr("The BOS token is added twice"),
    Fix(
        tr("After applying a chat template, tokenize the text with add_special_tokens=False."),
        trl=tr(
            "Give SFTTrainer a messages column, or remove the BOS token from the start of the "
            "text. The trainer's tokenizer adds it again."
        ),
    ),
)
def bos_doubled(evidence: Evidence) -> Detection | None:
    """Examples start with two BOS tokens, unlike the prompts at inference. Or a second BOS token
    comes before the answer, because the answer was tokenized separately.

    Not reported for left padding that uses the BOS id, for packed rows, or for BART's decoder.
    """
    roles, source_starts = evidence.roles, evidence.source_roles.starts
    if evidence.rows and not roles.starts and not source_starts:
        if evidence.vocabulary.known:
            return None
        raise CannotRun(tr("the BOS token is not known"))

    def find(row: Row) -> Marks | None:
        ids = [id_ for id_ in row.text[:4] if id_ not in roles.blanks]
        doubled = len(ids) > 1 and ids[0] == ids[1] in roles.starts
        if doubled and not (evidence.is_stream and ids[0] in roles.stops):
            return {"text": row.find({ids[0]})[:2]}
        if len(row.source) > 1 and row.source[0] == row.source[1] in source_starts:
            return {"source": row.source_range[:2]}
        return None

    message = tr("Examples start with two BOS tokens.")
    found = in_rows(evidence.rows, find, message, floor=0.002, strength=0.7, least=1)
    return found or _bos_before_answer(evidence)


def _bos_before_answer(evidence: Evidence) -> Detection | None:
    if evidence.task != "causal" or evidence.is_stream:
        return None
    roles = evidence.roles
    starts = roles.starts - roles.stops - roles.pads

    def find(row: Row) -> Marks | None:
        if (bos := row.text[0]) not in starts or bos not in row.text[2:]:
            return None
        headers = {at for turn in row.turns for at in turn.header}
        places = [t.header.stop + n for t in row.turns if t.role == "assistant" for n in (0, 1)]
        for at in places or (row.first_target - 1, row.first_target):
            inside = row.start + 1 < at < row.end and headers.isdisjoint((at, at + 1))
            if inside and row.tokens[at] == bos and row.tokens[at - 1] not in roles.stops:
                return {"text": [at]}
        return None

    return in_rows(
        evidence.rows,
        find,
        tr("A second BOS token comes before the answer, because it was tokenized alone."),
        floor=0.02,
        fix=tr("Tokenize the answer with add_special_tokens=False."),
    )


@check(
    "bos-missing",
    tr("The BOS token is missing"),
    tr("Add BOS exactly once: in the chat template, or with add_special_tokens=True."),
)
def bos_missing(evidence: Evidence) -> Detection | None:
    """Examples lack the BOS token that the tokenizer adds, or that most other examples have.

    Not reported for models without BOS, for chat templates that write none, or for text that is
    split into chunks.
    """
    evidence.require_inputs()
    roles, rows, seq2seq = evidence.source_roles, evidence.rows, evidence.task == "seq2seq"

    def first_token(row: Row) -> tuple[int, int | None]:
        """The position and the id of the first token that the model reads."""
        if not seq2seq:
            return row.start, row.text[0]
        at = row.source_range.start
        # A source's BOS that has the pad id was removed with the padding.
        at -= at > 0 and row.inputs[at - 1] in roles.starts
        return at, row.inputs[at] if at < len(row.inputs) else None

    added = evidence.source_vocabulary.settings.get("prefix_ids")
    declared = roles.starts - roles.guessed
    expected = declared.intersection(added if isinstance(added, list) else ())
    confirmed = bool(expected) and not _template_omits(evidence, expected)
    if not confirmed:
        usual = declared and 2 * sum(first_token(row)[1] in declared for row in rows) > len(rows)
        expected = declared if usual else frozenset()
    if not expected:
        if isinstance(added, list) or (evidence.vocabulary.known and not declared):
            return None
        raise CannotRun(tr("the dump does not say whether the tokenizer adds a BOS token"))
    longest = max(row.length for row in rows)
    chunks = sum(row.length == longest and not row.finished for row in rows)
    if evidence.is_stream or (not seq2seq and not evidence.has_prompts and chunks >= len(rows) / 4):
        return None
    allowed = {*expected, *roles.tags, None}

    def find(row: Row) -> Marks | None:
        at, id_ = first_token(row)
        return None if id_ in allowed else {"source" if seq2seq else "text": [at]}

    return in_rows(
        [row for row in rows if row.offset] or rows,  # a packed row may start in mid-text
        find,
        tr("Examples do not start with the BOS token, but prompts at inference will."),
        severity="warning",
        confirmed=confirmed,
        floor=0.02,
    )


def _template_omits(evidence: Evidence, starts: frozenset[int]) -> bool:
    """A chat is tokenized as its template renders it, without the BOS that a plain text gets."""
    template, samples = evidence.template, evidence.sample_chats
    if not (template and template.own and samples and evidence.has_dialogue):
        return False
    decode = evidence.vocabulary.decode
    opening = "".join(samples.openings)
    return not any(decode([id_], special=True).strip() in opening for id_ in starts)


@check(
    "special-token-as-text",
    tr("A special token is tokenized as ordinary text"),
    tr(
        "Append the token's id instead of its string, or add the string to the tokenizer as a "
        "special token. Check that split_special_tokens is off, and that the chat template belongs "
        "to this model."
    ),
)
def special_token_as_text(evidence: Evidence) -> Detection | None:
    """Examples end in a stop token such as `</s>` that was split into ordinary tokens. The model
    learns to write the string, and generation does not stop at it. Or most examples contain another
    special token of the vocabulary that was split in this way.

    Not reported for HTML, where `</s>` closes a tag.
    """
    evidence.require_tokenizer()
    roles, decode = evidence.roles, evidence.vocabulary.decode
    own = {decode([id_], special=True).strip().lower() for id_ in roles.stops - roles.guessed}
    own = {text for text in own if len(text) > 2}
    # Some vocabularies have no "<", which then becomes the unknown token.
    spellings = "|".join(
        r"\s*".join(
            "(?:<unk>|\\[unk\\]|" + re.escape(c) + ")" if c in "<>|/_" else re.escape(c)
            for c in text
        )
        for text in sorted({*own, *_COMMON_STOP_TOKENS})
    )
    pattern = re.compile(rf"({spellings})\s*$", re.IGNORECASE)
    last_characters = {text[-1] for text in own} | {">", "]"}

    def find(row: Row) -> Marks | None:
        size = row.length
        while size and row.text[size - 1] in roles.not_text:
            size -= 1
        text = "".join(row.spans[:size])
        if text.rstrip()[-1:].lower() not in last_characters:
            return None
        if not (match := pattern.search(text, max(len(text) - 60, 0))):
            return None
        spelled = "".join(match[1].lower().split())
        is_html = spelled == "</s>" and re.search(r"</?(?!s>|unk>)[a-z]+\d?>|\S.*<s>", text[3:])
        if is_html or (row.finished and spelled not in own):
            return None
        return {"text": tokens_covering(row.spans, match.span(1), row.start)}

    message = tr(
        "Examples end in a stop token that was split into ordinary tokens. The model learns to "
        "write that string instead of stopping."
    )
    return in_rows(evidence.rows, find, message) or _other_tokens_split(evidence)


def _other_tokens_split(evidence: Evidence) -> Detection | None:
    table = evidence.vocabulary.table.filter("special", pl.col("piece").str.len_chars() > 4)
    # Text that was decoded earlier can contain "<unk>", whatever the current tokenizer does.
    table = table.filter(~pl.col("id").is_in(list(evidence.roles.unknowns)))
    ids = dict(table.select("piece", "id").rows())
    bracketed = re.compile(r"<[^\s<>]+>|\[/?[A-Z_]+\]")

    def find(row: Row) -> Marks | None:
        texts = bracketed.findall(row.decoded)
        if all(texts.count(t) <= row.text.count(ids[t]) for t in set(texts) if t in ids):
            return None
        for match in bracketed.finditer(row.decoded):
            places = tokens_covering(row.spans, match.span(), row.start)
            if match[0] in ids and len(places) > 2:
                return {"text": places}
        return None

    message = tr("A special token is split into ordinary tokens, although it has its own id.")
    return in_rows(evidence.rows, find, message, floor=0.5)
