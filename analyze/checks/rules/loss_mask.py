"""In prompts with answers, is it the answer that is learned?"""

import re
from collections import Counter
from dataclasses import replace
from functools import partial
from statistics import median

from analyze.checks.evidence import Evidence
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.rule import GENERATIVE, Detection, Fix, Marks, check, in_rows
from analyze.checks.rules.corrupted_text import covering
from analyze.examples.chat import prompts_in_loss
from analyze.examples.rows import Row
from reports.document import Public
from reports.locale import join_sentences, tr

_MASKING = ("assistant_only_loss", "completion_only_loss")


@check(
    "prompt-in-loss",
    tr("Prompts are trained on"),
    Fix(
        tr("If only answers should be learned, set the labels of other turns to -100."),
        trainer=tr(
            "If only answers should be learned, set the labels of other turns to -100, and use a "
            "collator that keeps them: DataCollatorForLanguageModeling makes its own."
        ),
        trl=tr(
            "If only answers should be learned, set assistant_only_loss or completion_only_loss, "
            "and leave out any data_collator or formatting_func that makes labels of its own."
        ),
    ),
    ("causal",),
)
def prompt_in_loss(evidence: Evidence) -> Detection | None:
    """The user's turns are supervised. That is often meant, so it is a note, unless the first
    question is masked or the trainer was told to mask them. Turns are found by the tokenizer's
    chat template, or by well-known markers such as `### Instruction:`.
    """
    evidence.require_tokenizer()

    def find(row: Row) -> Marks | None:
        for turn in evidence.turns[row.number]:
            if turn.by_user and turn.words and all(row.supervised[at] for at in turn.words):
                return {"text": turn.words}
        return None

    message = tr("The user's turns are in the loss as well as the assistant's.")
    asked = [name for name in _MASKING if evidence.header.settings.get(name) is True]
    if asked and (found := in_rows(evidence.rows, find, message, floor=0.02)):
        unheeded = tr("That is although the trainer has {option}=True.", option=Public(asked[0]))
        return replace(found, message=join_sentences([message, unheeded]))

    def later(row: Row) -> Marks | None:
        first = next((turn for turn in evidence.turns[row.number] if turn.by_user), None)
        return find(row) if first and not any(row.supervised[at] for at in first.words) else None

    partly = tr("The first question is kept out of the loss, but the user's later turns are in it.")
    return in_rows(
        evidence.rows,
        later,
        partly,
        severity="warning",
        confirmed=_sure_of_turns(evidence),
        floor=0.02,
    ) or in_rows(evidence.rows, find, message, severity="note", floor=0.02)


def _sure_of_turns(evidence: Evidence) -> bool:
    return bool(evidence.template and evidence.template.is_certain)


@check(
    "loss-mask-misplaced",
    tr("The loss mask misses the answer"),
    tr(
        "Build the mask from the same tokens that are fed: tokenize the prompt and the answer "
        "once, join the ids, and count BOS, the template and any left padding."
    ),
    GENERATIVE,
)
def loss_mask_misplaced(evidence: Evidence) -> Detection | None:
    """The supervised span starts or ends inside a turn, or leaves the answer out. Without a chat
    template, its edges are held against the separator that the rows share, and against their end.

    Silent on supervised role headers, and where only the last answer is learned.
    """
    rows = [row for row in evidence.rows if any(row.supervised[row.start : row.end])]
    message = tr(
        "The supervised span does not match the answer: the marked tokens are on the wrong side "
        "of its edge."
    )
    if found := _holes(evidence, rows):
        return found
    if any(evidence.turns):
        sure = _sure_of_turns(evidence)
        find = partial(_against_turns, evidence)
        return in_rows(
            rows, find, message, severity="error" if sure else "warning", confirmed=sure, floor=0.02
        )
    if found := in_rows(rows, lambda row: _ends_early(evidence, row), message, floor=0.02):
        return found
    if not evidence.has_prompts or evidence.is_stream:
        return None
    separators = _separators(evidence, rows)
    if not separators:
        raise CannotRun(tr("no chat template or separator shows where the answers start"))
    roles, anchors = evidence.roles, _shared_tokens(rows)

    def against_separator(row: Row) -> Marks | None:
        first = row.first_target
        places = [at for at in range(row.start, row.end) if row.tokens[at] in separators]
        if not places:
            return None
        nearest = min(places, key=lambda at: abs(at + 1 - first))
        between = range(*sorted((nearest + 1, first)))
        stray = [
            at for at in between if roles.is_word(id_ := row.tokens[at]) and id_ not in anchors
        ]
        return {"text": stray} if stray else None

    confirmed = not separators.isdisjoint(roles.specials)
    severity: Severity = "error" if confirmed else "warning"
    return in_rows(
        rows, against_separator, message, severity=severity, confirmed=confirmed, floor=0.03
    )


def _holes(evidence: Evidence, rows: list[Row]) -> Detection | None:
    """An ordinary token that has no label wherever it stands, as when labels are masked by id."""
    is_word = evidence.roles.is_word

    def holes(row: Row) -> list[int]:
        on = row.supervised
        return [
            at
            for at in range(row.start + 1, row.end - 1)
            if not on[at] and on[at - 1] and on[at + 1] and is_word(row.tokens[at])
        ]

    counts = Counter(row.tokens[at] for row in rows for at in holes(row))
    learned = {id_ for row in rows for id_ in row.labels} if counts else set()
    masked = {id_ for id_, count in counts.items() if count >= 4 and id_ not in learned}
    return (
        in_rows(
            rows,
            lambda row: (
                {"text": at} if (at := [i for i in holes(row) if row.tokens[i] in masked]) else None
            ),
            tr("A token inside the answers never has a label, so the model unlearns it."),
            severity="warning",
            fix=tr("Mask the labels of padding by position, and not by an id that text also has."),
        )
        if masked
        else None
    )


def _against_turns(evidence: Evidence, row: Row) -> Marks | None:
    turns, supervised = evidence.turns[row.number], row.supervised
    if not prompts_in_loss(turns, supervised):
        for turn in evidence.all_turns[row.number]:
            if turn.role == "system" and (learned := [at for at in turn.words if supervised[at]]):
                return {"text": learned}
    for turn in turns:
        learned = [at for at in turn.words if supervised[at]]
        if not learned:
            if turn.words and not turn.by_user and turn is turns[-1]:
                return {"text": turn.words}
        elif turn.by_user:
            if len(learned) < len(turn.words):
                return {"text": learned}
        elif missed := [at for at in turn.words if not learned[0] <= at <= learned[-1]]:
            # Reasoning that the prompt supplies is rightly left out.
            before = evidence.spans[row.number][
                turn.header.start - row.start : learned[0] - row.start
            ]
            if missed[-1] > learned[0] or not "".join(before).rstrip().endswith("think>"):
                return {"text": missed}
        elif turn.end < row.end and row.tokens[turn.end] not in evidence.roles.pads:
            # The whole mask sits one place early.
            early = supervised[turn.words[0] - 1] and not supervised[turn.words[0] - 2]
            if early and not supervised[turn.end]:
                return {"text": [turn.words[0] - 1, turn.end]}
    return None


def _ends_early(evidence: Evidence, row: Row) -> Marks | None:
    roles = evidence.roles
    last = next(at for at in reversed(range(row.start, row.end)) if row.supervised[at])
    rest = [at for at in range(last + 1, row.end) if roles.is_word(row.tokens[at])]
    stopped = not roles.specials.isdisjoint(row.tokens[max(last - 1, row.start + 1) : last + 1])
    return {"text": rest} if rest and not stopped and evidence.is_finished(row) else None


def _shared_tokens(rows: list[Row]) -> set[int]:
    """The ids of a template: those that nearly every row has."""
    present = Counter(id_ for row in rows for id_ in set(row.text))
    return {id_ for id_, count in present.items() if count >= 0.98 * len(rows) and len(rows) >= 12}


def _separators(evidence: Evidence, rows: list[Row]) -> set[int]:
    """Ids that all rows have, at varying places, and that the labels start at or near."""
    roles, found = evidence.roles, set()
    for id_ in _shared_tokens(rows) - roles.pads - roles.starts:
        text = evidence.vocabulary.decode([id_])
        if evidence.vocabulary.known and roles.is_word(id_) and not re.search("[:：=>|#]", text):
            continue
        gaps, places = [], set()
        for row in rows:
            first = row.first_target
            inside = [at for at in range(row.start + 1, row.end - 1) if row.tokens[at] == id_]
            if inside:
                nearest = min(inside, key=lambda at: abs(at + 1 - first))
                gaps.append(abs(nearest + 1 - first))
                places.add(nearest - row.start)
        if len(gaps) < 0.9 * len(rows) or len(places) < 3:
            continue
        exact = sum(gap <= 1 for gap in gaps)
        if id_ in roles.specials or median(gaps) <= 3 or exact >= 0.15 * len(gaps):
            found.add(id_)
    return found


_RESULTS = (
    r"(?:tool|function|search|execution)[_ ]?(?:response|result|output)s?"
    r"|results?|observation|information|output|interpreter|documents?"
)
# A result comes after a call, and the model's own text goes on after it.
_INLINE = re.compile(
    rf"(?:</[\w ]*(?:call|search|code|python|query|tool|action|sql)\w*>|```)\s*"
    rf"<({_RESULTS})>(?P<a>.+?)</\1>"
    r"|Action[^\n]*:[^\n]+\n+Observation ?\d*:(?P<b>[^\n]+)\n"
    r"|```\s*```output\s(?P<c>.+?)```",
    re.DOTALL | re.IGNORECASE,
)
_BY_ROLE = Fix(
    tr(
        "Build the loss mask turn by turn: labels for each of the assistant's, -100 for all others."
    ),
    trl=tr(
        "Pass whole conversations with assistant_only_loss=True, and a template whose generation "
        "blocks hold each of the assistant's turns and nothing else."
    ),
)


@check("tool-output-in-loss", tr("Tool output is trained on"), _BY_ROLE, ("causal",))
def tool_output_in_loss(evidence: Evidence) -> Detection | None:
    """A tool's turn is supervised while the user's is not, so the model learns to make results up.
    A result that stands inside the assistant's turn, as in `<result>` or after `Observation:`, is
    known only by its spelling, and is a note.

    Silent where the whole conversation is learned: `prompt-in-loss` says that.
    """
    evidence.require_tokenizer()

    def in_turn(row: Row) -> Marks | None:
        turns = evidence.all_turns[row.number]
        if prompts_in_loss([turn for turn in turns if turn.by_user][:1], row.supervised):
            return None
        for turn in turns:
            learned = [at for at in turn.words if row.supervised[at]]
            if turn.role == "tool" and 2 * len(learned) > len(turn.words):
                return {"text": learned}
        return None

    def inline(row: Row) -> Marks | None:
        spans = evidence.spans[row.number]
        for match in _INLINE.finditer("".join(spans)) if evidence.has_prompts else ():
            places = covering(spans, match.span(str(match.lastgroup)), row.start)
            if 2 * sum(row.supervised[places.start : places.stop]) > len(places):
                return {"text": places}
        return None

    return in_rows(
        evidence.rows,
        in_turn,
        tr("The tool's turns are in the loss, so the model learns to make up their results."),
    ) or in_rows(
        evidence.rows,
        inline,
        tr("What looks like a tool's result stands inside the answer, and is in the loss."),
        severity="note",
        confirmed=False,
        fix=tr("If a tool wrote the marked text, set its labels to -100."),
    )


@check("turns-unlearned", tr("Earlier answers are not learned"), _BY_ROLE, ("causal",))
def turns_unlearned(evidence: Evidence) -> Detection | None:
    """Of a conversation's answers, an earlier one has no label. That is right where each
    conversation comes once for each of its turns, or the earlier ones are examples, so it is a
    note.
    """
    evidence.require_tokenizer()

    def find(row: Row) -> Marks | None:
        answers = [
            turn.words for turn in evidence.turns[row.number] if not turn.by_user and turn.words
        ]
        learned = [any(row.supervised[at] for at in words) for words in answers]
        return (
            {"text": answers[learned.index(False)]}
            if learned[-1:] == [True] and not all(learned)
            else None
        )

    message = tr("Some of the assistant's turns before the last have no labels, and teach nothing.")
    return in_rows(evidence.rows, find, message, severity="note", floor=0.02)
