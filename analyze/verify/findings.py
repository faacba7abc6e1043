"""What one comparison of an export with the trained model has found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reports.document import Block
from reports.locale import Phrase

PROMPT_DIFFERS = "prompt-differs"
STOP_TOKENS_DIFFER = "stop-tokens-differ"
FINETUNE_MISSING = "finetune-missing"
WEIGHTS_DIFFER = "weights-differ"

# What each code means. The manual lists these.
CODES = {
    PROMPT_DIFFERS: (
        "The export's chat template or tokenizer turns a probe into other ids than in training, "
        "or the tokenizer normalizes text differently, or the export has other special tokens, "
        "added tokens or another decoder start token."
    ),
    STOP_TOKENS_DIFFER: (
        "Generation does not stop at the token that the model learned to end with, or it stops at "
        "a token that occurs inside the answers, or a saved length limit cuts most of the answers."
    ),
    FINETUNE_MISSING: "The export gives the scores of the base model, not those of a checkpoint.",
    WEIGHTS_DIFFER: (
        "The export's scores differ from those of every checkpoint by more than its precision "
        "explains, or generation chooses tokens that the weights clearly do not rank first, or a "
        "classifier's classes have other names."
    ),
}


@dataclass(frozen=True)
class Mismatch:
    """One way in which the export differs from the trained model.

    Attributes:
        code: "prompt-differs", "stop-tokens-differ", "finetune-missing" or "weights-differ".
        cause: A short name for the likely cause, such as "chat-template" or "scaled-up".
        title: The problem in a few words. `str(title)` gives the text.
        message: What was seen.
        fix: The likely cause, and how to fix it.
        evidence: What to show with it, such as the two prompts.
    """

    code: str
    cause: str
    title: Phrase
    message: Phrase
    fix: Phrase
    evidence: Sequence[Block] = ()

    def to_data(self) -> dict[str, Any]:
        """The finding as in `analyze verify --json`."""
        phrases = {"title": self.title, "message": self.message, "fix": self.fix}
        head = {"code": self.code, "severity": "error", "cause": self.cause}
        return head | {name: phrase.en for name, phrase in phrases.items()}


@dataclass(frozen=True)
class Outcome:
    """The result of comparing one part: the prompts, the stop tokens, the weights or the answers.

    Attributes:
        summary: What was compared and seen, or why nothing could be compared.
        mismatch: The difference, if there is one.
        is_checked: False if nothing could be compared.
    """

    summary: Phrase
    mismatch: Mismatch | None = None
    is_checked: bool = True

    @classmethod
    def of(cls, mismatch: Mismatch) -> "Outcome":
        return cls(mismatch.title, mismatch)

    @classmethod
    def unchecked(cls, why: Phrase) -> "Outcome":
        return cls(why, is_checked=False)
