"""A few greedy answers of the export, beside those that were recorded."""

import math
from contextlib import suppress
from dataclasses import dataclass

from analyze.models.engines.base import Engine, TemplateError
from analyze.verify.prompts import encode_prompt
from analyze.verify.recording import Probe, Recording, Weights
from dumper.format import GENERAL

SHOWN_ANSWERS = 3
MAX_TOKENS = 32
_PROMPT_CHARACTERS = 160


@dataclass(frozen=True)
class AnswerPair:
    """A prompt, what the trained model answered, and what the export answers."""

    prompt: str
    trained: str
    exported: str

    @property
    def is_same(self) -> bool:
        return self.trained.split() == self.exported.split()


def compare_answers(engine: Engine, recording: Recording, weights: Weights) -> list[AnswerPair]:
    """Generate from the prompts that the export itself makes, as it would for a user.

    Args:
        engine: The export.
        recording: The run.
        weights: The checkpoint whose answers are shown beside the export's.
    """
    decode = recording.dump.vocabulary.decode
    recorded = [(probe, ids) for probe in recording.probes if (ids := weights.answer(probe))]
    # Rows of the user's own data say most, and leave one place for a general prompt.
    own = [item for item in recorded if item[0].key[0] != GENERAL][: SHOWN_ANSWERS - 1]
    recorded = own + [item for item in recorded if item not in own]
    pairs = []
    for probe, ids in recorded[:SHOWN_ANSWERS]:
        expected = ids[:MAX_TOKENS]
        answer = engine.generate(_served_prompt(engine, probe), len(expected))
        if answer is not None:
            question = shown_prompt(probe, recording)
            pairs.append(AnswerPair(question, decode(expected).strip(), decode(answer).strip()))
    return pairs


def shown_prompt(probe: Probe, recording: Recording) -> str:
    """The end of a probe's last message, or of its text."""
    text = (
        str(probe.chat["conversation"][-1]["content"])
        if probe.chat
        else recording.dump.source_vocabulary.decode(probe.prompt)
    )
    return "…" * (len(text) > _PROMPT_CHARACTERS) + text[-_PROMPT_CHARACTERS:]


def _served_prompt(engine: Engine, probe: Probe) -> list[int]:
    with suppress(TemplateError):
        ids = encode_prompt(engine, probe)
        if ids and max(ids) < (engine.vocabulary_size or math.inf):
            return ids
    return probe.prompt
