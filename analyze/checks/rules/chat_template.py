"""Are the rows in the format that the tokenizer's chat template will give the model?"""

import re
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, pairwise

from analyze.checks.evidence import Evidence
from analyze.checks.findings import CannotRun
from analyze.checks.rule import Detection, Fix, Marks, check, in_rows
from analyze.examples.chat import ChatTemplate, SampleChats, Turn
from analyze.examples.rows import Row
from dumper.format import SAMPLE_WORDS
from reports.locale import tr

_TUNED = re.compile(r"instruct|chat|[-_]it\b", re.IGNORECASE)
_TAIL = 8  # characters by which the end of a generation prompt is found
# What a wrong format does to the other checks' reading of the turns.
_MISREAD = (
    "template-debris",
    "loss-mask-misplaced",
    "eos-missing",
    "prompt-in-loss",
    "bos-doubled",
)
_SAME_TEMPLATE = Fix(
    tr(
        "Build each row with tokenizer.apply_chat_template, as inference will. If the rows' format "
        "is the one that you mean, save it as the tokenizer's chat_template."
    ),
    trl=tr(
        "Give SFTTrainer a column of messages and no formatting_func, so that it applies the "
        "tokenizer's template. If the rows' format is the one that you mean, set "
        "chat_template_path."
    ),
)


@check(
    "template-mismatch",
    tr("The rows are not what the chat template renders"),
    _SAME_TEMPLATE,
    ("causal",),
)
def template_mismatch(evidence: Evidence) -> Detection | None:
    """The rows are held against sample chats that the tokenizer's own template rendered. They use
    another format, or differ from it between two turns, in the default system turn, or in what the
    generation prompt ends with. That prompt may also end inside one of the rows' tokens, or be
    followed by a space that the template does not write. Or the template was applied twice, left a
    generation prompt after the answer, or dropped the tool calls. Prompts in no format at all are a
    note, unless the model's name says that it is tuned for chat.

    Silent on a tokenizer without a template, and on plain documents.
    """
    evidence.require_tokenizer()
    rendered, template = evidence.rendered, evidence.template
    if template and (found := _broken_turns(evidence)):
        return replace(found, explains=_MISREAD)
    if not isinstance(evidence.vocabulary.settings.get("chat"), dict):
        return None
    if not ChatTemplate.declared(evidence.vocabulary, evidence.roles):
        raise CannotRun(tr("the chat template's headers cannot be told from its endings"))
    if not template or not template.own:
        return _other_format(evidence)
    if not rendered:
        raise CannotRun(tr("the dump is older than the recording of sample chats"))
    return (
        _unformatted_rows(evidence)
        or _between_turns(evidence, rendered)
        or _opening(evidence, rendered)
        or _prompt_edge(evidence, rendered)
    )


def _in_turns(
    evidence: Evidence, wrong: Callable[[Row, Turn, Turn], bool]
) -> Callable[[Row], Marks | None]:
    """Marks the first place where a turn and the next one are `wrong`."""

    def find(row: Row) -> Marks | None:
        for one, other in pairwise(evidence.all_turns[row.number]):
            if wrong(row, one, other):
                start = one.words[-1] + 1 if one.words else one.header.start
                return {"text": range(start, other.header.stop)}
        return None

    return find


def _broken_turns(evidence: Evidence) -> Detection | None:
    rows, rendered, roles = evidence.rows, evidence.rendered, evidence.roles
    template = evidence.template
    assert template

    def nested(row: Row, one: Turn, other: Turn) -> bool:
        return not one.words and one.end >= other.header.start and template.closes(one.role)

    def doubled(row: Row, one: Turn, other: Turn) -> bool:
        return (
            one.role == other.role == "assistant"
            and not one.words
            and one.end >= other.header.start
        )

    def dropped(row: Row, one: Turn, other: Turn) -> bool:
        lost = other.role == "tool" or (rendered.drops_calls and other.role == "assistant")
        return lost and one.role == "assistant" and not one.words

    def dangling(row: Row) -> Marks | None:
        *_, one, other = None, None, *evidence.all_turns[row.number]
        if not (one and other and one.role == other.role == "assistant" and not other.words):
            return None
        return (
            {"text": other.header}
            if roles.stops.isdisjoint(row.tokens[other.header.stop : row.end - 1])
            else None
        )

    def reversed_(row: Row) -> Marks | None:
        turns = evidence.turns[row.number]
        swapped = len(turns) > 1 and not turns[0].by_user and turns[-1].by_user
        return (
            {"text": turns[0].header}
            if swapped and evidence.is_finished(row) and not evidence.is_stream
            else None
        )

    return (
        in_rows(
            rows,
            _in_turns(evidence, doubled),
            tr("The assistant's header stands twice before its answer."),
            fix=tr("Add the header once: by add_generation_prompt=True, or with the answer."),
        )
        or in_rows(
            rows,
            _in_turns(evidence, nested),
            tr("A turn opens inside another: the chat template was applied twice."),
            fix=Fix(
                tr("Apply the template once, to messages that hold plain text."),
                trl=tr("Leave the messages as plain text: SFTTrainer applies the template itself."),
            ),
        )
        or in_rows(
            rows,
            _in_turns(evidence, dropped),
            tr(
                "The assistant's turn is empty where it should call a tool: the template drops "
                "tool calls, so the model learns to say nothing."
            ),
            fix=tr("Use a template that renders tool_calls, or write each call into the content."),
        )
        or in_rows(
            rows,
            dangling,
            tr("A generation prompt follows the last answer, and opens a turn that never comes."),
            severity="warning",
            floor=0.05,
            fix=tr("Render whole conversations with add_generation_prompt=False."),
        )
        or in_rows(
            rows,
            reversed_,
            tr(
                "Conversations open with the assistant and end with the user: the roles seem "
                "swapped."
            ),
            severity="warning",
            confirmed=False,
            floor=0.3,
            fix=tr("Check how the data's speakers are mapped to user and assistant."),
        )
    )


def _other_format(evidence: Evidence) -> Detection | None:
    rows, template = evidence.rows, evidence.template
    if template:
        return in_rows(
            rows,
            lambda row: (
                {"text": turns[0].header} if (turns := evidence.turns[row.number]) else None
            ),
            tr(
                "The turns are marked otherwise than the tokenizer's chat template marks them, so "
                "the model is trained on one format and will be given another."
            ),
            severity="warning",
        )
    chat = evidence.vocabulary.settings["chat"]
    headers = f"{chat.get('user_prefix')}{chat.get('assistant_prefix')}"
    markers = {
        id_ for row in rows for id_ in row.text[1:]
    } & evidence.roles.specials - evidence.roles.stops
    markers = {
        id_
        for id_ in markers
        if id_ >= 0 and evidence.vocabulary.decode([id_], special=True).strip() in headers
    }
    found = in_rows(
        rows,
        lambda row: (
            {"text": at}
            if (at := [i for i in range(row.start + 1, row.end) if row.tokens[i] in markers])
            else None
        ),
        tr("The rows have the template's special tokens, but not its names for the speakers."),
        severity="warning",
        floor=0.3,
    )
    if found or not evidence.has_prompts:
        return found
    return in_rows(
        rows,
        lambda row: {"text": range(row.start, row.first_target)},
        tr("The prompts are in no chat format, although the tokenizer has a template."),
        severity="warning" if _TUNED.search(str(evidence.header.model.get("name"))) else "note",
        confirmed=False,
    )


def _whole_rows(evidence: Evidence) -> list[Row]:
    """Those that begin where their conversation does."""
    if evidence.is_stream:
        return []
    return [row for row in evidence.rows if row.number not in evidence.packed_edges]


def _unformatted_rows(evidence: Evidence) -> Detection | None:
    def find(row: Row) -> Marks | None:
        turns = evidence.all_turns[row.number]
        if not any(row.supervised) or any(turn.role == "assistant" for turn in turns):
            return None
        if not turns:  # a plain document among the chats has no prompt
            return (
                {"text": range(row.start, row.first_target)}
                if row.first_target > row.start + 2
                else None
            )
        after = [
            at
            for at in range(turns[-1].end, row.end)
            if row.supervised[at] and evidence.roles.is_word(row.tokens[at])
        ]
        return {"text": after} if len(after) > 2 else None

    return in_rows(
        _whole_rows(evidence),
        find,
        tr("Answers come without the assistant's header, which the generation prompt will end in."),
        severity="warning",
        floor=0.02,
    )


def _comparable(evidence: Evidence) -> Callable[[str], str]:
    """Only a byte-level vocabulary gives spaces back as they were, and some have no line break."""
    if evidence.vocabulary.scheme == "byte-level":
        return lambda text: text
    lines = evidence.vocabulary.table["bytes"].bin.contains(b"\n").any()
    return lambda text: re.sub(r"[^\S\n]" if lines else r"\s", "", text).lower()


def _between_turns(evidence: Evidence, rendered: SampleChats) -> Detection | None:
    plain = _comparable(evidence)
    texts = {row.number: plain("".join(evidence.spans[row.number])) for row in evidence.rows}

    def place(row: Row, at: int) -> int:
        return len(plain("".join(evidence.spans[row.number][: at - row.start])))

    def lacks(row: Row, one: Turn, other: Turn, joints: list[str]) -> bool:
        """Whether none of the joints spans the header of `other`."""
        text, start, end = (
            texts[row.number],
            place(row, other.header.start),
            place(row, other.header.stop),
        )
        known = [plain(joint) for joint in joints]
        cut = other.end >= row.end and len(other.words) < 8 and not evidence.is_finished(row)
        return (
            bool(known)
            and not cut
            and not any(
                joint in text[max(start - len(joint), 0) : end + len(joint)] for joint in known
            )
        )

    def differs(row: Row, one: Turn, other: Turn) -> bool:
        # Between two packed conversations anything may stand.
        if other.by_user and (
            evidence.is_stream or row.tokens[other.header.start - 1] in evidence.roles.starts
        ):
            return False
        return lacks(row, one, other, rendered.joints(one.role, other.role))

    def unprompted(row: Row) -> Marks | None:
        *_, one, other = None, None, *evidence.all_turns[row.number]
        if one and other and one.by_user and other.role == "assistant" and other.words:
            return {"text": other.header} if lacks(row, one, other, rendered.prompts) else None
        return None

    return in_rows(
        evidence.rows,
        _in_turns(evidence, differs),
        tr(
            "Between two turns the rows differ from what the template renders, if only by a line "
            "break or a closing token."
        ),
        severity="warning",
        floor=0.1,
    ) or in_rows(
        _whole_rows(evidence),
        unprompted,
        tr(
            "The generation prompt ends in text that the answers do not start with, such as the "
            "opening of the reasoning, so the model will have to go on from where it never was."
        ),
        severity="warning",
        floor=0.5,
        fix=tr(
            "Make each answer start as the generation prompt ends. Check that the template keeps "
            "the reasoning of the turn that is learned."
        ),
    )


def _prompt_edge(evidence: Evidence, rendered: SampleChats) -> Detection | None:
    """The text may be right, and its tokens wrong where the prompt meets the answer."""

    def edges(row: Row) -> list[tuple[int, str, str]]:
        """For each generation prompt that the row has: the place of its last token, the rest of
        that token, and the prompt's tail with the next character."""
        answers = [turn for turn in evidence.all_turns[row.number] if turn.role == "assistant"]
        if not answers:
            return []
        first = answers[-1].header.start
        spans = evidence.spans[row.number][first - row.start :]
        text, ends, found = "".join(spans), list(accumulate(map(len, spans))), []
        for tail in (prompt[-_TAIL:] for prompt in rendered.prompts if prompt):
            if tail in text:
                end = text.index(tail) + len(tail)
                last = bisect_left(ends, end)
                found.append((first + last, text[end : ends[last]], tail + text[end : end + 1]))
        return found

    def merged(row: Row) -> Marks | None:
        found = edges(row)
        return {"text": [found[0][0]]} if found and all(rest for _, rest, _ in found) else None

    def spaced(row: Row) -> Marks | None:
        places = [at + 1 for at, _, around in edges(row) if around.endswith("\n ")]
        return {"text": places} if places else None

    rows = _whole_rows(evidence)
    before_answer = rendered.samples.get("plain", "").partition(SAMPLE_WORDS["assistant"])[0]
    return in_rows(
        rows,
        merged,
        tr(
            "The generation prompt ends inside a token of the rows, so at inference the model is "
            "given a last token that training never put there."
        ),
        severity="warning",
        floor=0.5,
        fix=tr(
            "End the generation prompt where a token ends: drop a trailing space, or add its last "
            "tag to the vocabulary as one token."
        ),
    ) or in_rows(
        rows if before_answer.endswith("\n") else [],
        spaced,
        tr(
            "Answers start with a space that the template does not write, as when SentencePiece "
            "encodes each turn by itself."
        ),
        severity="warning",
        floor=0.5,
        fix=tr("Encode the rendered chat at once, and find the turns by the tokens' offsets."),
    )


def _opening(evidence: Evidence, rendered: SampleChats) -> Detection | None:
    """A template's default system turn is there at inference, whether or not it was in training."""
    template = evidence.template
    assert template
    if not template.has_role("system", rendered.opening):
        return None

    def find(row: Row) -> Marks | None:
        turns = evidence.all_turns[row.number]
        bare = turns and turns[0].by_user and turns[0].header.start <= row.start + 2
        return {"text": turns[0].header} if bare else None

    return in_rows(
        _whole_rows(evidence),
        find,
        tr("The template adds a system turn to a chat that has none, and the rows lack it."),
        severity="warning",
        floor=0.5,
    )
