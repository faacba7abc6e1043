"""What a server's answers alone can show, when it cannot tokenize or score."""

import math
from typing import NamedTuple

from analyze.errors import RanklensError
from analyze.models.engines.chat_server import ChatServer, Reply
from analyze.progress import track
from analyze.text.words import common_prefix_length
from analyze.verify.answers import MAX_TOKENS, SHOWN_ANSWERS, AnswerPair, shown_prompt
from analyze.verify.causes import finetune_missing
from analyze.verify.findings import (
    PROMPT_DIFFERS,
    STOP_TOKENS_DIFFER,
    WEIGHTS_DIFFER,
    Mismatch,
    Outcome,
)
from analyze.verify.recording import Probe, Recording, Weights
from reports.locale import tr

# Quantization changes about one top token in ten, so only an answer's start is compared.
_START_TOKENS = 6
_SPARE_TOKENS = 8  # after the recorded end of an answer, to see whether the server stops
_MIN_VOTES = 6

Replies = list[tuple[Probe, Reply]]


class _Votes(NamedTuple):
    """Of the `total` prompts whose answers training changed, how many are answered as by each."""

    trained: int
    base: int
    total: int


def compare_by_answers(
    server: ChatServer, recording: Recording
) -> tuple[dict[str, Outcome], list[AnswerPair]]:
    """Return the outcome for each part, and a few of the answers."""
    final = recording.trained[-1]
    replies = []
    for probe in track(recording.probes, tr("generating answers")):
        if prompt := probe.chat or probe.text:
            limit = min(len(final.answer(probe) or ()), MAX_TOKENS) + _SPARE_TOKENS
            replies.append((probe, server.answer(prompt, limit)))
    if not replies:
        raise RanklensError(
            tr(
                "cannot verify: this server takes only text, and the dump has the probes' ids but "
                "not their messages or text"
            )
        )
    prompt_outcome, stop_outcome = _prompt_lengths(replies), _stopping(replies, recording)
    weights_outcome = (
        Outcome.unchecked(tr("the answers to other prompts say nothing about the weights"))
        if prompt_outcome.mismatch
        else _starts_of_answers(replies, recording)
    )
    if not (weights_outcome.is_checked or prompt_outcome.mismatch or stop_outcome.mismatch):
        raise RanklensError(tr("cannot verify: {why}", why=weights_outcome.summary))
    decode = recording.dump.vocabulary.decode
    pairs = [
        AnswerPair(shown_prompt(probe, recording), decode(ids[:MAX_TOKENS]).strip(), reply.text)
        for probe, reply in replies
        if (ids := final.answer(probe))
    ]
    outcomes = {"prompt": prompt_outcome, "stop_tokens": stop_outcome, "weights": weights_outcome}
    return outcomes, pairs[:SHOWN_ANSWERS]


def _prompt_lengths(replies: Replies) -> Outcome:
    lengths = [(len(probe.prompt), reply.prompt_tokens) for probe, reply in replies]
    if not (lengths := [(trained, served) for trained, served in lengths if served]):
        return Outcome.unchecked(tr("the server does not tell how long its prompts are"))
    # Some servers do not count the tokens that they have cached, so one match is enough.
    if matches := sum(trained == served for trained, served in lengths):
        return Outcome(
            tr(
                "the same length for {count:,} of {total:,} prompts; the ids cannot be seen",
                count=matches,
                total=len(lengths),
            )
        )
    message = tr(
        "None of {total:,} prompts has the length that it had in training. The first has "
        "{served:,} tokens on the server, and had {trained:,} in training.",
        total=len(lengths),
        trained=lengths[0][0],
        served=lengths[0][1],
    )
    fix = tr(
        "The server probably uses another chat template or system prompt. For Ollama, set TEMPLATE "
        "and SYSTEM in the Modelfile to those of training."
    )
    title = tr("The chat prompt is not the one used in training")
    return Outcome.of(Mismatch(PROMPT_DIFFERS, "chat-template", title, message, fix))


def _stopping(replies: Replies, recording: Recording) -> Outcome:
    stopped = []
    for probe, reply in replies:
        ids = recording.trained[-1].answer(probe) or []
        is_whole = 0 < len(ids) <= MAX_TOKENS and ids[-1] in probe.stop_ids
        if is_whole and _bare(reply.text).startswith(_text(ids, recording)):
            stopped.append(reply.stopped)
    if any(stopped):
        return Outcome(tr("answers stop where the trained model's did"))
    if len(stopped) < 2:
        return Outcome.unchecked(tr("too few answers reach the end of a recorded answer"))
    message = tr(
        "{count:,} answers repeat the trained model's whole answer, and then go on.",
        count=len(stopped),
    )
    fix = tr("Give the server the token that ends an answer. For Ollama, set PARAMETER stop.")
    title = tr("Generation does not stop at the end of an answer")
    return Outcome.of(Mismatch(STOP_TOKENS_DIFFER, "never-stops", title, message, fix))


def _starts_of_answers(replies: Replies, recording: Recording) -> Outcome:
    counted = [_count_votes(replies, weights, recording) for weights in recording.trained]
    votes = max(counted, key=lambda one: (one.total >= _MIN_VOTES, one.trained / (one.total or 1)))
    seen = tr(
        "Training changed the start of {total:,} answers. The server starts {trained:,} of them "
        "as the trained model did, and {base:,} as the base model did.",
        **votes._asdict(),
    )
    # A sign test: by chance, the two counts differ by about the root of their sum.
    lead = (votes.trained - votes.base) / math.sqrt(votes.trained + votes.base or 1)
    if lead > 2 and 2 * votes.trained > votes.total:
        return Outcome(seen)
    if lead < -2 and 2 * votes.base > votes.total:
        return Outcome.of(finetune_missing(seen))
    if votes.total >= _MIN_VOTES and 3 * (votes.trained + votes.base) < votes.total:
        title = tr("The answers are not those of the trained model")
        fix = tr("Verify the file or the folder that the server loads, to find the cause.")
        return Outcome.of(Mismatch(WEIGHTS_DIFFER, "other-weights", title, seen, fix))
    return Outcome.unchecked(
        tr(
            "this server cannot score tokens, and its answers do not decide. {seen} Verify the "
            "file or the folder that the server loads",
            seen=seen,
        )
    )


def _count_votes(replies: Replies, weights: Weights, recording: Recording) -> _Votes:
    votes = []
    for probe, reply in replies:
        starts = [_text(_greedy_start(probe, w), recording) for w in (weights, recording.base)]
        shared = common_prefix_length(*starts)
        if shared < min(map(len, starts)):
            votes.append([_bare(reply.text).startswith(text[: shared + 1]) for text in starts])
    return _Votes(sum(vote[0] for vote in votes), sum(vote[1] for vote in votes), len(votes))


def _greedy_start(probe: Probe, weights: Weights) -> list[int]:
    """The first tokens of the answer: teacher forcing gives them up to the first wrong one."""
    if answer := weights.answer(probe):
        return answer[:_START_TOKENS]
    predicted = weights.rows.get(probe.key, {}).get("predicted_id") or ()
    following = dict(zip(probe.request.positions, predicted, strict=False))
    start = []
    for position, label in enumerate(probe.answer[:_START_TOKENS], len(probe.prompt) - 1):
        if (token := following.get(position)) is not None:
            start.append(token)
        if token != label:
            break
    return start


def _text(ids: list[int], recording: Recording) -> str:
    """As `_bare`, up to any part of a character, which is shown as ⟨E4⟩."""
    return _bare(recording.dump.vocabulary.decode(ids)).partition("⟨")[0]


def _bare(text: str) -> str:
    """Without whitespace and reasoning tags, which a server may remove."""
    return "".join(text.split()).replace("<think>", "").replace("</think>", "")
