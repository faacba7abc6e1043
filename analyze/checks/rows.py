"""A recorded example in one shape, whatever the task and however its labels were shifted."""

from dataclasses import dataclass
from typing import Any

IGNORED = -1  # in `labels`, no target; in `tokens`, nothing known
_AGREEMENT = 0.8


@dataclass(slots=True, eq=False)
class Row:
    number: int  # in the sample
    key: str
    example_id: str
    step: int
    call: int  # the micro-batch's number in the sample
    offset: int  # in a packed row
    shift: bool
    inputs: list[int]  # empty where the batch had none
    mask: list[bool] | None
    decoder: list[int] | None
    labels: list[int]
    # labels[t] is fed at t + lag. None where the row cannot tell.
    lag: int | None
    # The text that is learned, padding included, and which of its tokens are targets.
    tokens: list[int]
    supervised: list[bool]
    # Set once the special ids are known: the text without its padding.
    start: int = 0
    end: int = 0

    @property
    def text(self) -> list[int]:
        return self.tokens[self.start : self.end]

    @property
    def length(self) -> int:
        return self.end - self.start


def read_row(number: int, record: dict[str, Any], task: str, ignore_index: int) -> Row:
    inputs, decoder = record["input_ids"] or [], record["decoder_input_ids"]
    given = [IGNORED if id_ == ignore_index or id_ < 0 else id_ for id_ in record["labels"] or ()]
    labels = given
    if (weights := record["loss_mask"]) is not None and len(weights) == len(given):
        labels = [id_ if on else IGNORED for id_, on in zip(given, weights, strict=True)]
    mask, shift = record["attention_mask"], bool(record["shift"])
    mask = mask if mask and len(mask) == len(inputs) else None
    lag, tokens = None, list(given)
    supervised = [id_ != IGNORED for id_ in labels]
    if task == "seq2seq" and decoder:
        lag = _lag(labels, decoder, 1 - shift)
        for index, id_ in enumerate(decoder[1 - shift if lag is None else lag :][: len(tokens)]):
            if tokens[index] == IGNORED:
                tokens[index] = id_
    elif task == "masked" and len(inputs) == len(labels):
        tokens = [fed if id_ == IGNORED else id_ for fed, id_ in zip(inputs, labels, strict=True)]
    elif task == "causal" and inputs:
        lag = _lag(labels, inputs, 1 - shift)
        tokens, supervised = _overlay(inputs, labels, 1 - shift if lag is None else lag)
    return Row(
        number, record["key"], record["example_id"] or "", record["step"], record["call"],
        record["offset"], shift, inputs, mask, decoder, labels, lag, tokens, supervised,
    )  # fmt: skip


def _lag(labels: list[int], fed: list[int], expected: int) -> int | None:
    """How far ahead of the fed tokens the labels run."""
    # The last target is often never fed, and runs of padding agree under any lag.
    places = [i for i, id_ in enumerate(labels) if id_ >= 0 and (not i or id_ != labels[i - 1])]
    places = places[:-1][:32] or places

    def agreement(lag: int) -> float:
        return sum(i + lag < len(fed) and labels[i] == fed[i + lag] for i in places) / len(places)

    if not places:
        return None
    if agreement(expected) >= _AGREEMENT:
        return expected
    best = max(range(3), key=agreement)
    return best if len(places) > 1 and agreement(best) >= _AGREEMENT else None


def _overlay(inputs: list[int], labels: list[int], lag: int) -> tuple[list[int], list[bool]]:
    """The inputs with the labels written in their places, as the last may never be fed."""
    tokens = inputs + [IGNORED] * (len(labels) + lag - len(inputs))
    supervised = [False] * len(tokens)
    for index, id_ in enumerate(labels, lag):
        if id_ != IGNORED:
            tokens[index], supervised[index] = id_, True
    while len(tokens) > len(inputs) and tokens[-1] == IGNORED:
        del tokens[-1], supervised[-1]
    return tokens, supervised
