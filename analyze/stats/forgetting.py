"""General ability: how many of the general prompts that the base model answered are still right.

A fine-tune may change the model's style or language on purpose. An answer that cannot be judged
for that reason counts as neither right nor wrong.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from analyze.stats.answers import Answer
from analyze.text.language import language_of
from dumper import format as fmt

MIN_JUDGED = 4
_LOST_FRACTION = 0.5
_SAME_ANSWERS = 3  # so many prompts with one answer show that the model ignores the question
_MIN_RECALL = 0.75


@dataclass(frozen=True)
class Ability:
    """The result on the general prompts that the base model answered correctly.

    Attributes:
        kept: How many are still answered correctly.
        lost: The base model's answer and the new one, for each that is now wrong.
        unjudged: How many new answers are in another language, or were cut off before their end.
        same: How many of the lost answers are the same text, if several are. Those come first.
    """

    kept: int
    lost: tuple[tuple[Answer, Answer], ...] = ()
    unjudged: int = 0
    same: int = 0

    @property
    def judged(self) -> int:
        return self.kept + len(self.lost)

    @property
    def value(self) -> float:
        """The fraction of the judged prompts that are still answered correctly."""
        return self.kept / self.judged

    @property
    def forgot(self) -> bool:
        """Whether more were lost than a healthy fine-tune loses."""
        return len(self.lost) >= _LOST_FRACTION * (self.judged + self.unjudged)


def measure_ability(
    base: Sequence[Answer], now: Sequence[Answer], recall: float, references: Sequence[str]
) -> Ability | None:
    """Compare the answers of two states of the weights. None if too few can be judged.

    Args:
        base: The base model's answers.
        now: The later answers.
        recall: Of the written answers' tokens that the base model ranked first, the fraction
            that is still near the top with teacher forcing.
        references: The answers of some training rows.
    """
    known = {answer.example_id: answer for answer in base if answer.correct}
    general = [answer for answer in now if answer.split == fmt.GENERAL]
    pairs = [(known[new.example_id], new) for new in general if new.example_id in known]
    wrong = [(old, new) for old, new in pairs if not new.correct]
    counts = Counter(answer.text for answer in general)
    lost = wrong
    if wrong and recall >= _MIN_RECALL:
        before, after = (" ".join(a.text for a in side) for side in zip(*wrong, strict=True))
        translated = 2 * len(wrong) >= len(pairs) and language_of(before) != language_of(after)
        lost = [
            (old, new)
            for old, new in wrong
            if not _may_be_right(new, counts[new.text], translated, references)
        ]
    lost = sorted(lost, key=lambda pair: -counts[pair[1].text])
    same = sum(new.text == lost[0][1].text for _, new in lost)
    kept, unjudged = len(pairs) - len(wrong), len(wrong) - len(lost)
    ability = Ability(kept, tuple(lost), unjudged, same if same >= _SAME_ANSWERS else 0)
    return ability if ability.judged >= MIN_JUDGED else None


def _may_be_right(answer: Answer, copies: int, translated: bool, references: Sequence[str]) -> bool:
    """Whether a new style or language can explain that no accepted answer was found."""
    text = answer.text.strip()
    # A model that returns the question, in any language, has not answered it.
    if answer.repeats or not text or text.endswith(("?", "？")):
        return False
    if copies >= _SAME_ANSWERS:
        # The training rows may all have one opening, and only then differ.
        opened = {other for other in references if other.strip().startswith(text)}
        return not answer.stopped and 2 * len(opened) > len(references)
    return translated or not answer.stopped
