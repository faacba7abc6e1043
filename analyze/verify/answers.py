"""Does the export generate the recorded greedy answers, and has it room for whole answers?"""

import math
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile

from analyze.models.engines.base import Engine, ScoreRequest, TemplateError
from analyze.text.words import common_prefix_length
from analyze.verify.findings import STOP_TOKENS_DIFFER, WEIGHTS_DIFFER, Mismatch
from analyze.verify.prompts import encode_prompt
from analyze.verify.recording import Probe, Recording
from analyze.verify.weights import LIMITS, WeightComparison
from dumper.format import GENERAL
from reports.locale import tr

SHOWN_ANSWERS = 3
MAX_TOKENS = 32
_PROMPT_CHARACTERS = 160
# Rounding can swap two tokens that nearly tie. A clear lead is so many times the precision's limit.
_CLEAR_LEAD = 10


@dataclass(frozen=True)
class AnswerPair:
    """A prompt, what the trained model answered, and what the export answers."""

    prompt: str
    trained: str
    exported: str

    @property
    def is_same(self) -> bool:
        return self.trained.split() == self.exported.split()


def compare_answers(
    engine: Engine, recording: Recording, comparison: WeightComparison, is_right: bool
) -> tuple[list[AnswerPair], Mismatch | None]:
    """Generate from the prompts that the export itself makes, as it would for a user.

    Args:
        engine: The export.
        recording: The run.
        comparison: Names the checkpoint whose answers are shown beside the export's.
        is_right: Whether nothing was found so far that would explain other answers.

    Returns:
        A few answers, and a finding if one of them differs by more than rounding explains.
    """
    decode, weights = recording.dump.vocabulary.decode, comparison.reference.weights
    # Quantization changes answers too freely to judge them.
    is_judged = is_right and (comparison.is_same or comparison.limit <= LIMITS["bfloat16"])
    clear_lead = _CLEAR_LEAD * min(comparison.limit, LIMITS["bfloat16"])
    recorded = [(probe, ids) for probe in recording.probes if (ids := weights.answer(probe))]
    # Rows of the user's own data say most, and leave one place for a general prompt.
    own = [item for item in recorded if item[0].key[0] != GENERAL][: SHOWN_ANSWERS - 1]
    recorded = own + [item for item in recorded if item not in own]
    pairs, mismatch = [], None
    for probe, ids in recorded[:SHOWN_ANSWERS]:
        expected = ids[:MAX_TOKENS]
        answer = engine.generate(_served_prompt(engine, probe), len(expected))
        if answer is not None:
            question = shown_prompt(probe, recording)
            pairs.append(AnswerPair(question, decode(expected).strip(), decode(answer).strip()))
            if is_judged and not mismatch:
                mismatch = _other_choice(engine, recording, probe, expected, answer, clear_lead)
    return pairs, mismatch


def find_length_limit(engine: Engine, recording: Recording) -> Mismatch | None:
    """A limit in the export's generation config that cuts most of the reference answers."""
    name = "max_new_tokens" if engine.max_new_tokens else "max_length"
    if not recording.generates or not (limit := engine.max_new_tokens or engine.max_length):
        return None

    def needed(probe: Probe) -> int:
        length = len(list(takewhile(lambda token: token not in probe.stop_ids, probe.answer)))
        if engine.max_new_tokens:
            return length
        return length + (len(probe.prompt) if recording.dump.task == "causal" else 1)

    lengths = [needed(probe) for probe in recording.probes if probe.key[0] != GENERAL]
    cut = sum(length > limit for length in lengths)
    if 2 * cut <= len(lengths):
        return None
    message = tr(
        "The export's generation config has {name}={limit}. That is too short for {count:,} of "
        "{total:,} reference answers.",
        name=name,
        limit=limit,
        count=cut,
        total=len(lengths),
    )
    fix = tr(
        "In generation_config.json, remove max_length and set max_new_tokens to more than the "
        "length of your longest answer. The limit often comes from the base model."
    )
    title = tr("The saved length limit cuts the answers short")
    return Mismatch(STOP_TOKENS_DIFFER, "length-limit", title, message, fix)


def shown_prompt(probe: Probe, recording: Recording) -> str:
    """The end of a probe's last message, or of its text."""
    text = (
        str(probe.chat["conversation"][-1]["content"])
        if probe.chat
        else recording.dump.source_vocabulary.decode(probe.prompt)
    )
    return "…" * (len(text) > _PROMPT_CHARACTERS) + text[-_PROMPT_CHARACTERS:]


def _other_choice(
    engine: Engine,
    recording: Recording,
    probe: Probe,
    expected: list[int],
    answer: list[int],
    clear_lead: float,
) -> Mismatch | None:
    """A finding if, where two answers part, the recorded token was well ahead of the export's."""
    at = common_prefix_length(expected, answer)
    # A generation config may force a translator's first token, and the last one within the limit.
    if at >= min(len(expected) - 1, len(answer)) or (at == 0 and recording.dump.task == "seq2seq"):
        return None
    # The dump has no scores of generated tokens. The export's stand in, since its weights match.
    trained, exported = (_last_logprob(engine, probe, ids[: at + 1]) for ids in (expected, answer))
    if not trained - exported > clear_lead:
        return None
    vocabulary = recording.dump.vocabulary
    message = tr(
        "As token {place:,} of a greedy answer, the export generates {exported} where the trained "
        "model generated {trained}. Its own scores make the trained model's token {ratio:,.2f} "
        "times as likely, which rounding does not explain.",
        place=at + 1,
        exported=vocabulary.token(answer[at]),
        trained=vocabulary.token(expected[at]),
        ratio=math.exp(min(trained - exported, 20)),
    )
    fix = tr(
        "Token-by-token decoding probably skips the adapter or uses a wrong cache: merge the "
        "adapter, or turn off CUDA graphs and cache quantization. Also look in the generation "
        "config for settings that change the choice, such as suppress_tokens or bad_words_ids."
    )
    title = tr("The weights are right, but generation gives other answers")
    return Mismatch(WEIGHTS_DIFFER, "decoding", title, message, fix)


def _last_logprob(engine: Engine, probe: Probe, answer: list[int]) -> float:
    """The log-probability of an answer's last token, in one forward pass. NaN if it is unknown."""
    if probe.request.labels is None:
        ids = probe.prompt + answer
        request = ScoreRequest(ids, [len(ids) - 2], answer[-1:])
    else:
        start = (probe.request.decoder_input_ids or [])[:1]
        start = start if engine.decoder_start is None else [engine.decoder_start]
        inputs = start + answer[:-1]
        request = ScoreRequest(probe.prompt, [len(answer) - 1], answer[-1:], answer, inputs)
    [score] = engine.score(request)
    return math.nan if score is None else score.logprob


def _served_prompt(engine: Engine, probe: Probe) -> list[int]:
    with suppress(TemplateError):
        ids = encode_prompt(engine, probe)
        if ids and max(ids) < (engine.vocabulary_size or math.inf):
            return ids
    return probe.prompt
