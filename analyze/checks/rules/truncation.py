"""Does a length cap cut what the model should read or write?"""

import re
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace

from analyze.checks.evidence import Evidence
from analyze.checks.findings import CannotRun, Side
from analyze.checks.rule import GENERATIVE, Detection, Fix, check, in_rows
from analyze.checks.rules.special_tokens import cut_rows
from analyze.examples.rows import Row
from reports.locale import tr

_SHORT_CAP = 32  # no cap for "very long documents"
_SHORT_SOURCE = 128  # longer sources are often cut on purpose, as for a summary
_MORE_ROOM = Fix(
    tr("Raise the maximum length, or drop the examples that do not fit."),
    trl=tr("Raise max_length in SFTConfig, or filter out the examples that do not fit."),
)
_MISREAD = (
    "loss-mask-misplaced",
    "template-mismatch",
    "bos-missing",
    "prompt-in-loss",
    "targets-truncated",
)


@check("prompt-truncated", tr("The length cap cuts the prompts"), _MORE_ROOM, GENERATIVE)
def prompt_truncated(evidence: Evidence) -> Detection | None:
    """An answer follows a prompt that lost its end, and the assistant's header with it. Or prompts,
    sources or whole rows pile up at one length, and there lack the ending or the opening that the
    shorter ones have. Sources that are cut at more than 128 tokens are a note.

    Silent on packed text, and on prompts that all have one length and one form.
    """
    if evidence.is_stream or not (
        evidence.task == "seq2seq" or evidence.has_prompts or evidence.template
    ):
        return None
    if evidence.task == "seq2seq":
        evidence.require_inputs()
        return _cut_sources(evidence)
    found = _header_lost(evidence) or _cut_prompts(evidence) or _opening_lost(evidence)
    return found and replace(found, explains=_MISREAD)


def _header_lost(evidence: Evidence) -> Detection | None:
    template = evidence.template
    if not template or not evidence.has_prompts:
        return None
    headless, broken = {}, 0
    for row in evidence.rows:
        first = row.first_target
        turns = [turn for turn in evidence.all_turns[row.number] if turn.header.start < first]
        later = evidence.all_turns[row.number][len(turns) :]
        if (
            turns
            and not later
            and turns[-1].role != "assistant"
            and first < row.end
            and evidence.is_finished(row)
        ):
            headless[row.number] = first
            broken += turns[-1].end > first
    # A whole prompt without the header is the template's fault. A cut one ends in mid-turn.
    if 4 * broken < len(headless):
        return None
    rows = [row for row in evidence.rows if row.number in headless]
    sizes = (
        Counter(row.length for row in rows),
        Counter(headless[row.number] - row.start for row in rows),
    )
    if len(rows) > 0.9 * len(evidence.rows) and all(
        max(size.values()) < len(rows) / 3 for size in sizes
    ):
        return None
    return in_rows(
        evidence.rows,
        lambda row: {"text": [at - 1, at]} if (at := headless.get(row.number)) else None,
        tr(
            "Prompts break off and the answer follows at once, without the assistant's header, so "
            "the model learns to answer in mid-question."
        ),
        confirmed=template.is_certain,
        severity="error" if template.is_certain else "warning",
    )


def _cut_prompts(evidence: Evidence) -> Detection | None:
    rows = [row for row in evidence.rows if row.start + 2 < row.first_target < row.end]
    if not evidence.has_prompts:
        return None
    endings = {
        row.number: tuple(row.tokens[row.first_target - 2 : row.first_target]) for row in rows
    }
    lasts = {number: ending[-1] for number, ending in endings.items()}
    found = [
        _odd_at_cap(lengths, marks)
        for lengths in (
            {r.number: r.first_target - r.start for r in rows},
            {r.number: r.length for r in rows},
        )
        for marks in (lasts, endings)
    ]
    cut, cap = max(found, key=lambda item: len(item[0]))
    return in_rows(
        rows,
        lambda row: {"text": [row.first_target - 1]} if row.number in cut else None,
        tr(
            "At {cap:,} tokens prompts lack the ending that the shorter ones have: they seem cut.",
            cap=cap,
        ),
        severity="warning",
        confirmed=False,
        floor=0.03,
    )


def _opening_lost(evidence: Evidence) -> Detection | None:
    rows = evidence.rows
    lengths = {row.number: row.length for row in rows}
    cut, cap = _odd_at_cap(lengths, {row.number: tuple(row.text[:2]) for row in rows})
    if not cut:
        cut, cap = _odd_at_cap(lengths, {row.number: row.text[0] for row in rows})
    return in_rows(
        rows,
        lambda row: {"text": [row.start]} if row.number in cut else None,
        tr(
            "At {cap:,} tokens rows lack the opening that the shorter ones have: they seem cut "
            "from the left.",
            cap=cap,
        ),
        severity="warning",
        confirmed=False,
        floor=0.03,
    )


def _cut_sources(evidence: Evidence) -> Detection | None:
    is_word = evidence.source_roles.is_word
    sources = {row.number: source for row in evidence.rows if (source := evidence.source(row))}
    lengths = {number: len(source) for number, source in sources.items()}
    cut, cap = _odd_at_cap(
        lengths, {n: next(filter(is_word, reversed(ids)), None) for n, ids in sources.items()}
    )
    if not cut and evidence.source_vocabulary.known and evidence.vocabulary.known:
        # Where nearly all are cut, the targets show how a text ends.
        def ended(side: Side, row: Row) -> bool:
            vocabulary = evidence.source_vocabulary if side == "source" else evidence.vocabulary
            ids = sources[row.number] if side == "source" else row.text
            return bool(re.search(r"[.!?。！？]\W*$", vocabulary.decode(ids[-4:])))

        full = [row for row in evidence.rows if lengths.get(row.number) == cap]
        if len(full) > 0.8 * len(sources):
            cut = {r.number for r in full[:500] if ended("text", r) and not ended("source", r)}
            cut = {row.number for row in full} if 2 * len(cut) > len(full[:500]) else set()
    return in_rows(
        evidence.rows,
        lambda row: {"source": evidence.sources[row.number][-2:]} if row.number in cut else None,
        tr(
            "Sources are cut off at {cap:,} tokens, so the model learns to write what it cannot "
            "read.",
            cap=cap,
        ),
        severity="warning" if cap <= _SHORT_SOURCE else "note",
        confirmed=False,
        floor=0.03,
    )


def _odd_at_cap(lengths: Mapping[int, int], edges: Mapping[int, Hashable]) -> tuple[set[int], int]:
    """Rows that pile up at the greatest length with another edge than the shorter ones have."""
    counts = Counter(lengths.values())
    cap = max(counts, default=0)
    shorter = Counter(edges[number] for number, length in lengths.items() if length < cap)
    usual = {edge for edge, count in shorter.items() if count >= max(2, 0.03 * shorter.total())}
    odd = {
        number for number, length in lengths.items() if length == cap and edges[number] not in usual
    }
    regular = sum(shorter[edge] for edge in usual) >= max(4, 0.6 * shorter.total())
    piled = counts[cap] > 1.5 * max(counts[cap - 1], counts[cap - 2])
    # One long example that comes in every epoch is no pile.
    varied = len({edges[number] for number in odd}) > 2
    return (odd if regular and piled and varied and 2 * len(odd) > counts[cap] else set()), cap


@check(
    "targets-truncated",
    tr("The length cap cuts the targets"),
    _MORE_ROOM,
    GENERATIVE,
)
def targets_truncated(evidence: Evidence) -> Detection | None:
    """More than 3% of the answers stop at one length, without a stop token or with one that was
    added in mid-sentence. For plain documents, some of which do fit, it is a note.

    Silent on packing, on chunked text, and on documents that are all longer than the cap.
    """
    evidence.require_stop_token()
    rows = evidence.rows
    if evidence.is_stream:
        return None
    cut, cap = cut_rows(evidence)
    answers = evidence.task == "seq2seq" or evidence.has_prompts or any(evidence.turns)
    if not answers and (len(cut) > 0.75 * len(rows) or _continuations(evidence) > len(cut) / 3):
        return None
    if len(cut) == len(rows) and not evidence.vocabulary.known:
        raise CannotRun(
            tr("all rows have one length, and without a tokenizer their endings cannot be read")
        )
    confirmed = len(cut) >= 0.03 * len(rows)
    if not confirmed:
        is_word = evidence.roles.is_word
        endings = {r.number: next(filter(is_word, reversed(r.text)), None) for r in rows}
        closed, longest = _odd_at_cap({row.number: row.length for row in rows}, endings)
        cut, cap, confirmed = (
            (closed, longest, False) if len(closed) > len(cut) else (cut, cap, True)
        )
    return in_rows(
        rows,
        lambda row: {"text": range(row.end)[-2 + confirmed :]} if row.number in cut else None,
        tr(
            "Targets are cut off at {cap:,} tokens, so the model does not see how they end.",
            cap=cap,
        ),
        severity="warning" if answers or cap <= _SHORT_CAP else "note",
        confirmed=confirmed,
        floor=0.03,
    )


def _continuations(evidence: Evidence) -> int:
    """How many rows start in mid-text, as all but the first chunk of a document do."""
    rows, starts = evidence.rows, evidence.roles.starts
    opened = sum(row.tokens[row.start] in starts for row in rows)
    if opened > len(rows) / 10 or not evidence.vocabulary.known:
        return len(rows) - opened
    return sum("".join(evidence.spans[row.number][:2]).lstrip()[:1].islower() for row in rows)
