"""Each target's log probability without its prompt or source.

An answer to another question is as fluent as the right one, but its prompt does not help it.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from analyze.corpus import Corpus, Row
from analyze.errors import RanklensError
from analyze.models.encode import IGNORE, EncodedRow, Ids, encode
from analyze.models.forward import collate, forward
from analyze.models.loading import LoadedModel
from analyze.models.options import ScoreOptions
from dumper.capture.ranking import score
from reports.locale import tr


@dataclass(frozen=True)
class Contrast:
    loaded: LoadedModel
    blank: Ids  # an empty source, or all that precedes the answer to an empty prompt

    @classmethod
    def of(cls, loaded: LoadedModel, corpus: Corpus, options: ScoreOptions) -> Contrast:
        if loaded.task == "masked":
            raise RanklensError(
                tr("--contrast needs a causal LM or a seq2seq model, not a masked LM")
            )
        if not corpus.paired:
            raise RanklensError(
                tr("--contrast needs a prompt or a source, but this corpus is plain text")
            )
        row = Row(number=0, line=0, source="", target="Yes")
        (empty,) = encode([row], loaded.tokenizer, loaded.task, options)
        if loaded.task == "seq2seq":
            return cls(loaded, empty.input_ids)
        # Nothing predicts a row's first token, so at least one must come before the answer.
        return cls(loaded, empty.input_ids[: max(1, _turns(empty)[0][0])])

    def logprobs(self, examples: Sequence[EncodedRow]) -> torch.Tensor:
        """Shaped like the batch's labels. Each turn of a chat is scored as if it were the first."""
        found = torch.zeros(len(examples), max(len(example.labels) for example in examples))
        turns = [(row, *turn) for row, e in enumerate(examples) for turn in _turns(e)]
        skipped = 0 if self.loaded.task == "seq2seq" else len(self.blank) - 1
        # As many at a time as the batch has rows, so that it takes no more memory.
        for first in range(0, len(turns), len(examples)):
            some = turns[first : first + len(examples)]
            batch = [self._alone(examples[row].labels[start:end]) for row, start, end in some]
            logits = forward(self.loaded, collate(batch, self.loaded))
            for at, (row, start, end) in enumerate(some):
                labels = examples[row].labels[start:end]
                positions = np.arange(len(labels)) + skipped
                pairs = np.stack([labels, labels], 1)
                scores = score(logits, np.full_like(positions, at), positions, pairs, 1)
                found[row, start:end] = torch.tensor(scores.logprob)
        return found

    def _alone(self, labels: Ids) -> EncodedRow:
        if self.loaded.task == "seq2seq":
            return EncodedRow(0, self.blank, labels)
        ids = np.concatenate([self.blank, labels])
        return EncodedRow(0, ids, ids)


def _turns(example: EncodedRow) -> list[tuple[int, int]]:
    """Where each run of targets starts and ends."""
    edges = np.flatnonzero(np.diff(example.labels != IGNORE, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
