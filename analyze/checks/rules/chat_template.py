"""Find training examples that differ from what the tokenizer's chat template renders."""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from itertools import accumulate, pairwise

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.rule import Detection, Fix, Marks, check, in_rows, marked
from analyze.examples.chat import ChatTemplate, Turn
from analyze.examples.rows import Row
from dumper.format import SAMPLE_WORDS
from reports.locale import tr

_CHAT_MODEL = re.compile(r"instruct|chat|[-_]it\b", re.IGNORECASE)
_TAIL = 8  # the end of a generation prompt is recognized by this many characters
_MAX_PROMPT_TOKENS = 64  # of a generation prompt
# With broken turns, these checks misread every row.
_SYMPTOMS = (
    "template-debris", "loss-mask-misplaced", "eos-missing", "prompt-in-loss", "bos-doubled",
)  # fmt: skip


@check(
    "template-mismatch",
    tr("The training examples do not match the chat template"),
    Fix(
        tr(
            "Format each example with tokenizer.apply_chat_template, as at inference. If the "
            "current format is intended, save it as the tokenizer's chat_template."
        ),
        trl=tr(
            "Give SFTTrainer a messages column and no formatting_func, so that it applies the "
            "tokenizer's chat template. If the current format is intended, set chat_template_path."
        ),
    ),
    ("causal",),
)
def template_mismatch(evidence: Evidence) -> Detection | None:
    """Compares the examples with sample chats that the tokenizer's chat template rendered. It finds
    another format, different text between turns, a missing default system message, and answers
    that do not continue the generation prompt token for token. It also finds a template that was
    applied twice, left a generation prompt after the answer, or dropped tool calls. Prompts with no
    chat format are a note, unless the model's name shows that it is a chat model.

    Not reported for plain documents, or if the tokenizer has no chat template.
    """
    evidence.require_tokenizer()
    template = evidence.template
    if template and (found := _broken_turns(evidence, template)):
        return replace(found, explains=_SYMPTOMS)
    if not isinstance(evidence.vocabulary.settings.get("chat"), dict):
        return None
    if not ChatTemplate.declared(evidence.vocabulary, evidence.roles):
        raise CannotRun(tr("the role headers of the chat template could not be identified"))
    if not template or not template.own:
        return _other_format(evidence)
    if not evidence.sample_chats:
        raise CannotRun(tr("this dump is from an older ranklens, which saved no sample chats"))
    # Only these rows start where their conversation starts.
    whole = [] if evidence.is_stream else evidence.whole_rows
    return (
        _header_missing(evidence, whole)
        or _between_turns(evidence, whole)
        or _system_turn_missing(evidence, template, whole)
        or _prompt_boundary(evidence, whole)
    )


def _turn_pairs(is_wrong: Callable[[Row, Turn, Turn], bool]) -> Callable[[Row], Marks | None]:
    """A function that marks the first wrong pair of consecutive turns in a row."""

    def find(row: Row) -> Marks | None:
        for turn, following in pairwise(row.turns):
            if is_wrong(row, turn, following):
                start = turn.words[-1] + 1 if turn.words else turn.header.start
                return {"text": range(start, following.header.stop)}
        return None

    return find


def _broken_turns(evidence: Evidence, template: ChatTemplate) -> Detection | None:
    rows, drops_calls = evidence.rows, evidence.sample_chats.drops_calls

    def doubled(row: Row, turn: Turn, following: Turn) -> bool:
        both_answers = turn.role == following.role == "assistant"
        return both_answers and not turn.words and turn.end >= following.header.start

    def nested(row: Row, turn: Turn, following: Turn) -> bool:
        return not turn.words and turn.end >= following.header.start and template.closes(turn.role)

    def call_dropped(row: Row, turn: Turn, following: Turn) -> bool:
        had_call = following.role == "tool" or (drops_calls and following.role == "assistant")
        return had_call and turn.role == "assistant" and not turn.words

    def prompt_after_answer(row: Row) -> Marks | None:
        if evidence.sample_chats.always_prompts or not row.ends_with("assistant", "assistant"):
            return None
        last = row.turns[-1]
        closed = not evidence.roles.stops.isdisjoint(row.tokens[last.header.stop : row.end - 1])
        return None if last.words or closed else {"text": last.header}

    def swapped(row: Row) -> Marks | None:
        turns = row.dialogue
        backwards = turns and not turns[0].by_user and turns[-1].by_user and row.finished
        return {"text": turns[0].header} if backwards and not evidence.is_stream else None

    return (
        in_rows(
            rows,
            _turn_pairs(doubled),
            tr("The assistant header appears twice before the answer."),
            fix=tr("Add the header once: either with add_generation_prompt=True or in the answer."),
        )
        or in_rows(
            rows,
            _turn_pairs(nested),
            tr("A turn starts inside another turn: the chat template was applied twice."),
            fix=Fix(
                tr("Apply the chat template once, to messages that contain plain text."),
                trl=tr("Keep the messages as plain text. SFTTrainer applies the chat template."),
            ),
        )
        or in_rows(
            rows,
            _turn_pairs(call_dropped),
            tr(
                "The assistant turn is empty where it should call a tool. The chat template drops "
                "tool calls, so the model learns to give an empty answer."
            ),
            fix=tr("Use a template that renders tool_calls, or write each call into the content."),
        )
        or in_rows(
            rows,
            prompt_after_answer,
            tr("Examples end in a generation prompt, after the last answer."),
            severity="warning",
            floor=0.05,
            fix=tr("Render whole conversations with add_generation_prompt=False."),
        )
        or in_rows(
            rows,
            swapped,
            tr(
                "Conversations start with the assistant and end with the user. The roles seem to "
                "be swapped."
            ),
            confirmed=False,
            floor=0.3,
            fix=tr("Check how the speakers in the dataset are mapped to user and assistant."),
        )
    )


def _other_format(evidence: Evidence) -> Detection | None:
    rows, vocabulary = evidence.rows, evidence.vocabulary
    if evidence.template:
        return in_rows(
            rows,
            lambda row: {"text": row.dialogue[0].header} if row.dialogue else None,
            tr(
                "The examples use other role headers than the tokenizer's chat template. The model "
                "is trained on one format and will be prompted with another."
            ),
            severity="warning",
        )
    chat = vocabulary.settings["chat"]
    headers = f"{chat.get('user_prefix')}{chat.get('assistant_prefix')}"
    used = set().union(*(row.text[1:] for row in rows))
    header_ids = {
        id_
        for id_ in used & evidence.roles.specials - evidence.roles.stops
        if id_ >= 0 and vocabulary.decode([id_], special=True).strip() in headers
    }

    def has_header_tokens(row: Row) -> Marks | None:
        return marked([at for at in row.find(header_ids) if at > row.start])

    message = tr("The examples have the chat template's special tokens, but other role names.")
    found = in_rows(rows, has_header_tokens, message, severity="warning", floor=0.3)
    if found or not evidence.has_prompts:
        return found
    is_chat_model = _CHAT_MODEL.search(str(evidence.header.model.get("name")))
    return in_rows(
        rows,
        lambda row: {"text": range(row.start, row.first_target)},
        tr("The prompts have no chat format, although the tokenizer has a chat template."),
        severity="warning" if is_chat_model else "note",
        confirmed=False,
    )


def _header_missing(evidence: Evidence, rows: list[Row]) -> Detection | None:
    def find(row: Row) -> Marks | None:
        if any(turn.role == "assistant" for turn in row.turns) or not any(row.supervised):
            return None
        if not row.turns:  # a plain document among the chats has no prompt
            prompt = range(row.start, row.first_target)
            return {"text": prompt} if len(prompt) > 2 else None
        rest = range(row.turns[-1].end, row.end)
        answer = [i for i in rest if row.supervised[i] and evidence.roles.is_word(row.tokens[i])]
        return {"text": answer} if len(answer) > 2 else None

    message = tr("Answers have no assistant header, but prompts at inference will end in one.")
    return in_rows(rows, find, message, severity="warning", floor=0.02)


def _normalizer(evidence: Evidence) -> Callable[[str], str]:
    """Only byte-level vocabularies keep spaces exactly, and some others have no line break."""
    if evidence.vocabulary.scheme == "byte-level":
        return str
    has_newline = evidence.vocabulary.table["bytes"].bin.contains(b"\n").any()
    ignored = re.compile(r"[^\S\n]" if has_newline else r"\s")
    return lambda text: ignored.sub("", text).lower()


def _between_turns(evidence: Evidence, whole_rows: list[Row]) -> Detection | None:
    normalize, samples = _normalizer(evidence), evidence.sample_chats
    prompts = list(map(normalize, samples.prompts))

    @cache
    def joints(role: str, following: str) -> list[str]:
        return list(map(normalize, samples.joints(role, following)))

    def lacks(row: Row, turn: Turn, expected: list[str]) -> bool:
        """Whether none of the expected texts is found around the header of this turn."""
        if turn.end >= row.end and len(turn.words) < 8 and not row.finished:  # truncated
            return False
        first, stop = turn.header.start - row.start, turn.header.stop - row.start
        for text in expected:
            # There are at most as many tokens as bytes, and some that `normalize` removes.
            reach = 2 * len(text.encode())
            before = normalize("".join(row.spans[max(first - reach, 0) : first]))
            header = normalize("".join(row.spans[first:stop]))
            after = normalize("".join(row.spans[stop : stop + reach]))
            if text in before[-len(text) :] + header + after[: len(text)]:
                return False
        return bool(expected)

    def differs(row: Row, turn: Turn, following: Turn) -> bool:
        # Anything may come between two packed conversations.
        after_bos = row.tokens[following.header.start - 1] in evidence.roles.starts
        if following.by_user and (evidence.is_stream or after_bos):
            return False
        return lacks(row, following, joints(turn.role, following.role))

    def skips_prompt(row: Row) -> Marks | None:
        if not row.ends_with("user", "assistant"):
            return None
        last = row.turns[-1]
        return {"text": last.header} if last.words and lacks(row, last, prompts) else None

    return in_rows(
        evidence.rows,
        _turn_pairs(differs),
        tr(
            "The text between two turns differs from what the chat template renders. A line break "
            "or a closing token may be missing or extra."
        ),
        severity="warning",
        floor=0.1,
    ) or in_rows(
        whole_rows,
        skips_prompt,
        tr(
            "The generation prompt ends in text that the answers do not start with, such as a tag "
            "that opens the reasoning. At inference the model must continue text that it never "
            "saw in training."
        ),
        severity="warning",
        floor=0.5,
        fix=tr(
            "Start each answer with the text that the generation prompt ends in. Check that the "
            "chat template keeps the reasoning of the turn that is trained on."
        ),
    )


def _prompt_boundary(evidence: Evidence, rows: list[Row]) -> Detection | None:
    """The text can be right, but tokenized differently where the prompt meets the answer."""
    samples = evidence.sample_chats
    tails = [prompt[-_TAIL:] for prompt in samples.prompts if prompt]
    plain_prompt = samples.samples.get("plain", "").partition(SAMPLE_WORDS["assistant"])[0]
    merged: dict[Row, Marks] = {}
    spaced: dict[Row, Marks] = {}
    for row in rows:
        if not (answers := [turn for turn in row.turns if turn.role == "assistant"]):
            continue
        first = answers[-1].header.start
        spans = row.spans[first - row.start :][:_MAX_PROMPT_TOKENS]
        text, token_ends = "".join(spans), list(accumulate(map(len, spans)))
        ends = [text.index(tail) + len(tail) for tail in tails if tail in text]
        lasts = {end: bisect_left(token_ends, end) for end in ends}
        if ends and all(token_ends[last] > end for end, last in lasts.items()):
            merged[row] = {"text": [first + lasts[ends[0]]]}
        places = [
            first + last + 1 for end, last in lasts.items() if text.startswith("\n ", end - 1)
        ]
        if places and plain_prompt.endswith("\n"):
            spaced[row] = {"text": places}
    return in_rows(
        rows,
        merged.get,
        tr(
            "In the examples, the generation prompt ends inside a token. At inference the prompt "
            "will end in a token that the model never saw there in training."
        ),
        severity="warning",
        floor=0.5,
        fix=tr(
            "End the generation prompt at a token boundary: remove its trailing space, or add its "
            "last tag to the vocabulary as one token."
        ),
    ) or in_rows(
        rows,
        spaced.get,
        tr(
            "Answers start with a space that the chat template does not write. This happens when "
            "a SentencePiece tokenizer encodes each turn separately."
        ),
        severity="warning",
        floor=0.5,
        fix=tr("Tokenize the whole rendered chat, and find the turns with return_offsets_mapping."),
    )


def _system_turn_missing(
    evidence: Evidence, template: ChatTemplate, rows: list[Row]
) -> Detection | None:
    openings = evidence.sample_chats.openings
    if not openings or not all(template.has_role("system", text) for text in openings):
        return None

    def find(row: Row) -> Marks | None:
        starts_with_user = row.turns and row.turns[0].by_user
        at_start = starts_with_user and row.turns[0].header.start <= row.start + 2
        return {"text": row.turns[0].header} if at_start else None

    message = tr(
        "The examples have no system message, but the chat template will add a default one at "
        "inference."
    )
    return in_rows(rows, find, message, severity="warning", floor=0.5)
