"""Find loss masks that do not cover exactly the answers."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.rule import GENERATIVE, Detection, Fix, Marks, check, in_rows, marked
from analyze.examples.chat import prompts_in_loss
from analyze.examples.rows import Row, tokens_covering
from reports.document import Public
from reports.locale import join_sentences, tr

_MASKING_OPTIONS = ("assistant_only_loss", "completion_only_loss")
_RESULT_TAGS = (
    r"(?:tool|function|search|execution)[_ ]?(?:response|result|output)s?"
    r"|results?|observation|information|output|interpreter|documents?"
)
# A tool's result follows a call, and the model's own text continues after it.
_INLINE_RESULT = re.compile(
    rf"(?:</[\w ]*(?:call|search|code|python|query|tool|action|sql)\w*>|```)\s*"
    rf"<({_RESULT_TAGS})>(?P<a>.+?)</\1>"
    r"|Action[^\n]*:[^\n]+\n+Observation ?\d*:(?P<b>[^\n]+)\n"
    r"|```\s*```output\s(?P<c>.+?)```",
    re.DOTALL | re.IGNORECASE,
)
_MASK_BY_ROLE = Fix(
    tr("Build the labels turn by turn: token ids for assistant turns, and -100 for all others."),
    trl=tr(
        "Pass whole conversations with assistant_only_loss=True. The generation blocks of the chat "
        "template must contain every assistant turn and nothing else."
    ),
)


def _labelled(row: Row, places: Sequence[int]) -> list[int]:
    return [at for at in places if row.supervised[at]]


@check(
    "prompt-in-loss",
    tr("The loss includes the prompts"),
    Fix(
        tr("To train only on the answers, set the labels of all other turns to -100."),
        trainer=tr(
            "To train only on the answers, set the labels of all other turns to -100, and use "
            "DataCollatorForSeq2Seq. DataCollatorForLanguageModeling overwrites your labels."
        ),
        trl=tr(
            "To train only on the answers, set assistant_only_loss or completion_only_loss. Remove "
            "any data_collator or formatting_func that builds its own labels."
        ),
    ),
    ("causal",),
)
def prompt_in_loss(evidence: Evidence) -> Detection | None:
    """The user turns have labels. This is often intended, so it is a note, unless the first user
    turn is masked or the trainer was configured to mask prompts. Turns are found with the
    tokenizer's chat template, or with common headers such as `### Instruction:`.
    """
    evidence.require_tokenizer()
    if not (template := evidence.template):
        return None
    anywhere: dict[Row, Marks] = {}
    only_later: dict[Row, Marks] = {}
    for row in evidence.rows:
        questions = [turn.words for turn in row.turns if turn.by_user]
        if labelled := [words for words in questions if words and _labelled(row, words) == words]:
            anywhere[row] = {"text": labelled[0]}
            if not _labelled(row, questions[0]):
                only_later[row] = anywhere[row]
    message = tr("The loss is computed on the user turns as well as on the assistant turns.")
    found = in_rows(evidence.rows, anywhere.get, message, severity="note", floor=0.02)
    options = [name for name in _MASKING_OPTIONS if evidence.header.settings.get(name) is True]
    if found and options:
        ignored = tr(
            "The trainer has {option}=True, but it has no effect.", option=Public(options[0])
        )
        return replace(found, message=join_sentences([message, ignored]), severity="error")
    partly = in_rows(
        evidence.rows,
        only_later.get,
        tr("The first user turn is masked, but the loss includes the later user turns."),
        severity="warning",
        confirmed=template.is_certain,
        floor=0.02,
    )
    return partly or found


@check(
    "loss-mask-misplaced",
    tr("The loss mask does not match the answer"),
    Fix(
        tr(
            "Build the labels from the same ids as the inputs: tokenize the prompt and the answer "
            "once, and concatenate the ids. Count BOS, the template's tokens and left padding in "
            "the length of the prompt."
        ),
        trl=tr(
            "Give SFTTrainer prompt and completion columns, or messages with "
            "assistant_only_loss=True, instead of your own labels. Check that the chat template's "
            "generation blocks contain exactly the answers."
        ),
    ),
    GENERATIVE,
)
def loss_mask_misplaced(evidence: Evidence) -> Detection | None:
    """The labels start or end in the middle of a turn, or leave out the answer. Without a chat
    template, they are compared with the separator that all examples share, and with the end of the
    text. It also finds an ordinary token that is masked wherever it occurs.

    Not reported for role headers that have labels, or if only the last answer has labels.
    """
    rows = [row for row in evidence.rows if row.last_target >= 0]
    message = tr(
        "The labels do not start or end where the answer does. The marked tokens are wrongly "
        "included in the loss, or wrongly left out."
    )
    if found := _masked_by_id(evidence, rows):
        return found
    if evidence.template and evidence.has_dialogue:
        sure, find = evidence.template.is_certain, partial(_differs_from_turns, evidence)
        return in_rows(rows, find, message, confirmed=sure, floor=0.02)
    if found := in_rows(rows, partial(_ends_early, evidence), message, floor=0.02):
        return found
    if not evidence.has_prompts or evidence.is_stream:
        return None
    # The tokens of a prompt template are those that nearly every row has.
    counts, roles = Counter(id_ for row in rows for id_ in set(row.text)), evidence.roles
    shared = {id_ for id_, count in counts.items() if count >= 0.98 * len(rows) and len(rows) >= 12}
    candidates = shared - roles.pads - roles.starts
    if not (separators := {id_ for id_ in candidates if _is_separator(evidence, rows, id_)}):
        raise CannotRun(tr("no chat template or separator shows where the answers start"))

    def differs_from_separator(row: Row) -> Marks | None:
        if not (places := row.find(separators)):
            return None
        between = range(*sorted((_nearest(row, places) + 1, row.first_target)))
        return marked(
            [i for i in between if roles.is_word(row.tokens[i]) and row.tokens[i] not in shared]
        )

    sure = not separators.isdisjoint(roles.specials)
    return in_rows(rows, differs_from_separator, message, confirmed=sure, floor=0.03)


def _masked_by_id(evidence: Evidence, rows: list[Row]) -> Detection | None:
    def gaps(row: Row) -> list[int]:
        """Single words without a label, between two tokens that have one."""
        on = row.supervised
        if all(on[row.first_target : row.last_target]):
            return []
        inside = range(max(row.first_target, row.start) + 1, row.last_target)
        places = (at for at in inside if not on[at] and on[at - 1] and on[at + 1])
        return [at for at in places if evidence.roles.is_word(row.tokens[at])]

    counts = Counter(row.tokens[at] for row in rows for at in gaps(row))
    frequent = {id_ for id_, count in counts.items() if count >= 4}
    if not (masked := frequent.difference(*(row.labels for row in rows))):
        return None

    def find(row: Row) -> Marks | None:
        return marked([at for at in gaps(row) if row.tokens[at] in masked])

    return in_rows(
        rows,
        find,
        tr("One token in the answers never has a label, so the model learns not to write it."),
        severity="warning",
        fix=tr("Mask padding with the attention mask, not by a token id that also occurs in text."),
    )


def _differs_from_turns(evidence: Evidence, row: Row) -> Marks | None:
    turns, supervised, samples = row.dialogue, row.supervised, evidence.sample_chats
    for turn in row.turns:
        labelled = _labelled(row, turn.words) if turn.role == "system" else []
        if labelled and not prompts_in_loss(turns, supervised):
            return {"text": labelled}
    for turn in turns:
        words, labelled = turn.words, _labelled(row, turn.words)
        if not labelled:
            if words and not turn.by_user and turn is turns[-1]:
                return {"text": words}
        elif turn.by_user:
            if len(labelled) < len(words):
                return {"text": labelled}
        elif missed := [at for at in words if not labelled[0] <= at <= labelled[-1]]:
            # It is right to mask reasoning that is given in the prompt.
            first = supervised.index(True, missed[0]) if missed[0] < labelled[0] else labelled[0]
            before = "".join(row.spans[turn.header.start - row.start : first - row.start])
            reasoning = "".join(row.spans[missed[0] - row.start : labelled[0] - row.start])
            is_given = reasoning.rstrip().endswith("think>") or samples.is_prompt(before)
            if missed[-1] > labelled[0] or not is_given:
                return {"text": missed}
        elif turn.end < row.end and row.tokens[turn.end] not in evidence.roles.pads:
            one_early = supervised[words[0] - 1] and not supervised[words[0] - 2]
            is_closed = not evidence.roles.is_word(row.tokens[turn.end])
            if one_early and is_closed and not supervised[turn.end]:
                return {"text": [words[0] - 1, turn.end]}
    return None


def _ends_early(evidence: Evidence, row: Row) -> Marks | None:
    roles, last = evidence.roles, row.last_target
    rest = [at for at in range(last + 1, row.end) if roles.is_word(row.tokens[at])]
    if not (rest and row.finished):
        return None
    stopped = not roles.specials.isdisjoint(row.tokens[max(last - 1, row.start + 1) : last + 1])
    return None if stopped else {"text": rest}


def _nearest(row: Row, places: list[int]) -> int:
    """The position that is closest to the end of the prompt."""
    return min(places, key=lambda at: abs(at + 1 - row.first_target))


def _is_separator(evidence: Evidence, rows: list[Row], id_: int) -> bool:
    """Whether the rows have this token at varying positions, and their labels start near it."""
    vocabulary, roles = evidence.vocabulary, evidence.roles
    is_word = vocabulary.known and roles.is_word(id_)
    if is_word and not re.search("[:：=>|#]", vocabulary.decode([id_])):
        return False
    gaps, positions = [], set()
    for row in rows:
        if places := [at for at in row.find({id_}) if row.start < at < row.end - 1]:
            nearest = _nearest(row, places)
            gaps.append(abs(nearest + 1 - row.first_target))
            positions.add(nearest - row.start)
    if len(gaps) < 0.9 * len(rows) or len(positions) < 3:
        return False
    exact = sum(gap <= 1 for gap in gaps)
    return id_ in roles.specials or median(gaps) <= 3 or exact >= 0.15 * len(gaps)


@check("tool-output-in-loss", tr("The loss includes tool output"), _MASK_BY_ROLE, ("causal",))
def tool_output_in_loss(evidence: Evidence) -> Detection | None:
    """A tool turn has labels while the user turns have none, so the model learns to invent tool
    results. A result inside an assistant turn, as in `<result>` or after `Observation:`, is only
    recognized by such markers, and is a note.

    Not reported if the whole conversation has labels. That is `prompt-in-loss`.
    """
    evidence.require_tokenizer()

    def in_tool_turn(row: Row) -> Marks | None:
        for turn in row.turns:
            if turn.role == "tool" and 2 * len(at := _labelled(row, turn.words)) > len(turn.words):
                question = [turn for turn in row.turns if turn.by_user][:1]
                return None if prompts_in_loss(question, row.supervised) else {"text": at}
        return None

    def inside_answer(row: Row) -> Marks | None:
        text = row.decoded
        if not evidence.has_prompts or not (
            "</" in text or "```" in text or "tion" in text.lower()
        ):
            return None
        for match in _INLINE_RESULT.finditer(text):
            places = tokens_covering(row.spans, match.span(str(match.lastgroup)), row.start)
            if 2 * sum(row.supervised[places.start : places.stop]) > len(places):
                return {"text": places}
        return None

    return in_rows(
        evidence.rows,
        in_tool_turn,
        tr("The loss is computed on tool turns, so the model learns to invent tool results."),
    ) or in_rows(
        evidence.rows,
        inside_answer,
        tr("Text that looks like a tool result is inside the answer, and the loss includes it."),
        severity="note",
        confirmed=False,
        fix=tr("If a tool wrote the marked text, set its labels to -100."),
    )


@check("turns-unlearned", tr("The loss leaves out earlier answers"), _MASK_BY_ROLE, ("causal",))
def turns_unlearned(evidence: Evidence) -> Detection | None:
    """In a conversation with several answers, an earlier answer has no labels. This is right if the
    dataset has one example for each turn, or if the earlier answers are few-shot examples, so it is
    a note.
    """
    evidence.require_tokenizer()

    def find(row: Row) -> Marks | None:
        answers = [turn.words for turn in row.turns if turn.role == "assistant" and turn.words]
        masked = [words for words in answers[:-1] if not _labelled(row, words)]
        return {"text": masked[0]} if masked and _labelled(row, answers[-1]) else None

    message = tr("Assistant turns before the last one have no labels, so they are not trained on.")
    return in_rows(evidence.rows, find, message, severity="note", floor=0.02)
