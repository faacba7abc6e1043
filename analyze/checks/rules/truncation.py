"""Find prompts, sources and answers that were truncated."""

import re
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.rule import GENERATIVE, Detection, Fix, check, in_rows
from analyze.examples.rows import Row
from reports.locale import tr

_SHORT_DOCUMENT = 32  # tokens: a limit this low is not meant for long documents
_SHORT_SOURCE = 128  # longer sources are often truncated on purpose, as for summaries
_SENTENCE_END = re.compile(r"[.!?。！？]\W*$")
_RAISE_MAX_LENGTH = Fix(
    tr("Raise max_length when you tokenize, or remove the examples that do not fit."),
    trl=tr("Raise max_length in SFTConfig, or remove the examples that do not fit."),
)
# With truncated prompts, these checks misread the rows.
_SYMPTOMS = (
    "loss-mask-misplaced", "template-mismatch", "bos-missing", "prompt-in-loss",
    "targets-truncated",
)  # fmt: skip


def truncated_rows(evidence: Evidence) -> tuple[set[Row], int]:
    """The rows that end without a stop token at one common length, and that length."""
    rows = [row for row in evidence.whole_rows if not row.finished]
    for lengths in ([row.length for row in rows], [sum(row.supervised) for row in rows]):
        limit = max(lengths, default=0)
        if lengths.count(limit) >= max(2, 0.6 * len(rows)):
            return {row for row, size in zip(rows, lengths, strict=True) if size == limit}, limit
    return set(), 0


def _unusual_at_limit(
    rows: Sequence[Row], length: Callable[[Row], int], edge: Callable[[Row], Hashable]
) -> tuple[set[Row], int]:
    """Find many rows at the greatest length whose first or last tokens differ from shorter rows'.

    Args:
        rows: The rows to compare.
        length: Gives the length that may be limited.
        edge: Gives the tokens at the edge that may be truncated.

    Returns:
        The truncated rows, if any, and the greatest length.
    """
    lengths = list(map(length, rows))
    counts, limit = Counter(lengths), max(lengths, default=0)
    if counts[limit] < 3 or counts[limit] <= 1.5 * max(counts[limit - 1], counts[limit - 2]):
        return set(), limit
    longest = {row: edge(row) for row, size in zip(rows, lengths, strict=True) if size == limit}
    shorter = Counter(edge(row) for row in rows if row not in longest)
    least = max(2, 0.03 * shorter.total())
    usual = {tokens for tokens, count in shorter.items() if count >= least}
    unusual = {row for row, tokens in longest.items() if tokens not in usual}
    regular = sum(shorter[tokens] for tokens in usual) >= max(4, 0.6 * shorter.total())
    # One long example that returns in every epoch is not truncation.
    varied = len({longest[row] for row in unusual}) > 2
    return (unusual if regular and varied and 2 * len(unusual) > len(longest) else set()), limit


@check("prompt-truncated", tr("Prompts are truncated"), _RAISE_MAX_LENGTH, GENERATIVE)
def prompt_truncated(evidence: Evidence) -> Detection | None:
    """The answer follows a prompt that lost its end, including the assistant header. Or many
    prompts, sources or whole examples have exactly the maximum length, and lack the start or the
    end that shorter ones have. Sources that are truncated at more than 128 tokens are a note.

    Not reported for packed text, or if all prompts have the same length and form.
    """
    if evidence.task == "seq2seq":
        evidence.require_inputs()
        return _sources_truncated(evidence)
    if evidence.is_stream or not (evidence.has_prompts or evidence.template):
        return None
    found = evidence.has_prompts and (_header_lost(evidence) or _end_lost(evidence))
    found = found or _start_lost(evidence)
    return replace(found, explains=_SYMPTOMS) if found else None


def _header_lost(evidence: Evidence) -> Detection | None:
    if not (template := evidence.template):
        return None
    headless = {
        row
        for row in evidence.rows
        if row.turns and row.turns[-1].role != "assistant" and row.finished
        if row.turns[-1].header.start < row.first_target < row.end
    }
    # A complete prompt without the header is a template problem. A truncated one ends in mid-turn.
    if 4 * sum(row.turns[-1].end > row.first_target for row in headless) < len(headless):
        return None
    lengths = Counter(row.length for row in headless)
    prompts = Counter(row.first_target - row.start for row in headless)
    commonest = max((*lengths.values(), *prompts.values()), default=0)
    if len(headless) > 0.9 * len(evidence.rows) and commonest < len(headless) / 3:
        return None
    return in_rows(
        evidence.rows,
        lambda r: {"text": [r.first_target - 1, r.first_target]} if r in headless else None,
        tr(
            "Prompts are cut off, and the answer follows without the assistant header. The model "
            "learns to answer in the middle of a question."
        ),
        confirmed=template.is_certain,
    )


def _end_lost(evidence: Evidence) -> Detection | None:
    rows = [row for row in evidence.rows if row.start + 2 < row.first_target < row.end]
    candidates = (
        _unusual_at_limit(rows, length, edge)
        for length in (lambda row: row.first_target - row.start, lambda row: row.length)
        for edge in (lambda row: row.prompt[-1], lambda row: row.prompt[-2:])
    )
    truncated, limit = max(candidates, key=lambda found: len(found[0]))
    message = tr(
        "Prompts seem to be truncated at {limit:,} tokens: they lack the ending that shorter "
        "prompts have.",
        limit=limit,
    )
    return in_rows(
        rows,
        lambda row: {"text": [row.first_target - 1]} if row in truncated else None,
        message,
        confirmed=False,
        floor=0.03,
    )


def _start_lost(evidence: Evidence) -> Detection | None:
    rows = evidence.rows
    truncated, limit = _unusual_at_limit(rows, lambda r: r.length, lambda r: tuple(r.text[:2]))
    if not truncated:
        truncated, limit = _unusual_at_limit(rows, lambda r: r.length, lambda r: r.text[0])
    message = tr(
        "Examples seem to be truncated from the left at {limit:,} tokens: they lack the beginning "
        "that shorter examples have.",
        limit=limit,
    )
    return in_rows(
        rows,
        lambda row: {"text": [row.start]} if row in truncated else None,
        message,
        confirmed=False,
        floor=0.03,
    )


def _sources_truncated(evidence: Evidence) -> Detection | None:
    rows, first_word = (
        [row for row in evidence.rows if row.source],
        evidence.source_roles.first_word,
    )
    truncated, limit = _unusual_at_limit(
        rows, lambda row: len(row.source), lambda row: first_word(reversed(row.source))
    )
    full = {row for row in rows if len(row.source) == limit}
    if not truncated and len(full) > 0.8 * len(rows):
        # If nearly all sources are truncated, the targets show how a text should end.
        unfinished = sum(
            bool(_SENTENCE_END.search(item.answer)) and not _SENTENCE_END.search(item.prompt)
            for item in evidence.exchanges
            if item.row in full and evidence.source_vocabulary.known
        )
        truncated = full if 2 * unfinished > len(full) else set()
    message = tr(
        "Sources are truncated at {limit:,} tokens, so the model learns to write about text that "
        "it cannot see.",
        limit=limit,
    )
    return in_rows(
        evidence.rows,
        lambda row: {"source": row.source_range[-2:]} if row in truncated else None,
        message,
        severity="warning" if limit <= _SHORT_SOURCE else "note",
        confirmed=False,
        floor=0.03,
    )


@check("targets-truncated", tr("Labels are truncated"), _RAISE_MAX_LENGTH, GENERATIVE)
def targets_truncated(evidence: Evidence) -> Detection | None:
    """More than 3% of the answers or translations end at the same length, either without a stop
    token or with one that was added in the middle of a sentence. For plain documents it is a note.

    Not reported for packed or chunked text, or if all documents are longer than the limit.
    """
    evidence.require_stop_token()
    rows, first_word = evidence.rows, evidence.roles.first_word
    if evidence.is_stream:
        return None
    truncated, limit = truncated_rows(evidence)
    answers = evidence.task == "seq2seq" or evidence.has_prompts or evidence.has_dialogue
    if not answers and (
        len(truncated) > 0.75 * len(rows) or _count_continuations(evidence) > len(truncated) / 3
    ):
        return None
    if len(truncated) == len(rows) and not evidence.vocabulary.known:
        raise CannotRun(tr("all examples have the same length, and no tokenizer was recorded"))
    confirmed = True
    if len(truncated) < 0.03 * len(rows):
        # EOS may have been added after truncation.
        found = _unusual_at_limit(rows, lambda r: r.length, lambda r: first_word(reversed(r.text)))
        if len(found[0]) > len(truncated):
            (truncated, limit), confirmed = found, False
    message = tr(
        "Labels are truncated at {limit:,} tokens, so the model never sees how these texts end.",
        limit=limit,
    )
    return in_rows(
        rows,
        lambda row: {"text": range(row.end)[-2 + confirmed :]} if row in truncated else None,
        message,
        severity="warning" if answers or limit <= _SHORT_DOCUMENT else "note",
        confirmed=confirmed,
        floor=0.03,
    )


def _count_continuations(evidence: Evidence) -> int:
    """How many rows start in mid-text, as all chunks of a document but the first do."""
    rows = evidence.rows
    with_bos = sum(row.text[0] in evidence.roles.starts for row in rows)
    if with_bos > len(rows) / 10 or not evidence.vocabulary.known:
        return len(rows) - with_bos
    return sum("".join(row.spans[:2]).lstrip()[:1].islower() for row in rows)
