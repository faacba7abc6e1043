"""What a model generated for the probes: whether each answer stops, repeats and is right."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from analyze.dump import Dump
from analyze.text.words import term_spans

# A word three times in a row, a long phrase twice, or any other character twelve times.
_LOOP = re.compile(r"(?=\s*[^\W\d_])(.{2,}?)\1\1|(.{24,}?)\2|(.)\3{11}", re.DOTALL)
_SEARCHED_CHARACTERS = 600
_OVERRUN_RATIO, _OVERRUN_TOKENS = 1.25, 4  # how much longer than the reference is too long


@dataclass(frozen=True)
class Answer:
    """The text that the model generated for one probe.

    Attributes:
        split: The probe's set, such as "train", "eval" or "general".
        example_id: The probe's name, which is the same at every step.
        text: The generated text, without special tokens.
        reference: The probe's labels as text.
        length: The number of generated tokens.
        stopped: Whether the model generated a stop token before the length limit.
        overran: Whether it did not stop, and went on well beyond the end of the reference.
        repeats: Whether the text is stuck in a loop that the reference does not have.
        correct: Whether the text has an accepted answer. None if the probe lists none.
    """

    split: str
    example_id: str
    text: str
    reference: str
    length: int
    stopped: bool
    overran: bool
    repeats: bool
    correct: bool | None


@dataclass(frozen=True)
class AnswerStats:
    """Of `count` answers: their mean `length` in tokens, and how many have each property."""

    count: int
    length: float
    stopped: int
    overran: int
    repeats: int

    @classmethod
    def of(cls, answers: Sequence[Answer]) -> "AnswerStats":
        return cls(
            len(answers),
            sum(answer.length for answer in answers) / max(len(answers), 1),
            sum(answer.stopped for answer in answers),
            sum(answer.overran for answer in answers),
            sum(answer.repeats for answer in answers),
        )


def read_answers(dump: Dump, records: pl.DataFrame) -> tuple[Answer, ...]:
    """Return an answer for each record that has `generated_ids`.

    Args:
        dump: The run, for its vocabulary.
        records: Rows of the probes table, or records of the user's own probes.
    """
    generated = records.drop_nulls("generated_ids")
    return tuple(_answer(dump, row) for row in generated.iter_rows(named=True))


def _answer(dump: Dump, row: dict[str, Any]) -> Answer:
    vocabulary, ids, labels = dump.vocabulary, row["generated_ids"], row["label_id"] or []
    if dump.task == "causal" and (prompt := row.get("prompt_ids")):
        # The loss may cover the prompt too.
        labels = labels[sum(at < len(prompt) for at in row["position"] or ()) :]
    stops = set(row.get("stop_ids") or (*vocabulary.role_ids("eos"), *vocabulary.role_ids("stop")))
    text, reference = vocabulary.decode(ids), vocabulary.decode(labels)
    stopped = not stops.isdisjoint(ids)
    # A reference without a stop token is a piece of running text, which has no end to overrun.
    end = next((at for at, label in enumerate(labels) if label in stops), None)
    accepted = row.get("accepted")
    return Answer(
        row["split"],
        row["example_id"],
        text,
        reference,
        len(ids),
        stopped,
        overran=not stopped
        and end is not None
        and len(ids) > end * _OVERRUN_RATIO + _OVERRUN_TOKENS,
        repeats=_has_loop(text or vocabulary.decode(ids, special=True))
        and not _has_loop(reference),
        correct=any(term_spans([text], accepted)) if accepted else None,
    )


def _has_loop(text: str) -> bool:
    return _LOOP.search(" ".join(text[-_SEARCHED_CHARACTERS:].split()) + " ") is not None
