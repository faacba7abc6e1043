"""Decide whether a run's ids are those of the SentencePiece model that was given.

Translation toolkits cut the text with SentencePiece, and then number the pieces with a dictionary
of their own. With the wrong numbering, reports would show text that the model never saw.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from dumper.capture.batch import is_fairseq, read_batch
from dumper.capture.host_batch import HostBatch, LabelSpec
from dumper.capture.snapshot import Snapshot
from dumper.errors import Reporter
from dumper.vocabulary.segmentation import count_impossible_pairs
from dumper.vocabulary.table import Vocabulary
from dumper.vocabulary.tokenizer import Side, in_fairseq_order

# Besides 0 and fairseq's 1, these show whether the batch can tell a wrong numbering at all.
_OFFSETS = range(5)
_PAIRS = 5_000


def match_numbering(
    vocabulary: Vocabulary, batch: Any, spec: LabelSpec, width: int, reporter: Reporter
) -> LabelSpec:
    """Keep, renumber or drop a SentencePiece vocabulary, and return `spec` with its pad tokens.

    Args:
        vocabulary: The run's vocabulary. Other kinds than SentencePiece are left as they are.
        batch: The first batch, as the user passed it.
        spec: How its labels are read.
        width: The size of the logits' last axis.
        reporter: Warns if the vocabulary is dropped.
    """
    target, source = vocabulary.target, vocabulary.source or vocabulary.target
    if not (target.scores or source.scores):
        return spec
    rows = HostBatch(Snapshot(read_batch(batch, spec.task)).read(), spec).sides()
    sides = list(zip((target, source), reversed(rows), strict=False))
    whole = spec.task == "seq2seq"  # a language model's row may begin inside a word
    fitting = [
        offset
        for offset in _OFFSETS
        if all(_fits(side, ids - offset, real, whole) for side, (ids, real) in sides)
    ]
    extra = width - len(target.pieces)
    if is_fairseq(batch):  # its ids are seldom SentencePiece's, so they need clear evidence
        is_own = (0 in fitting and extra == 0) or (fitting == [0] and extra > 0)
    else:  # with subword sampling, no numbering fits
        is_own = 0 in fitting or (extra == 0 and not fitting)
    if is_own:
        return spec
    if is_fairseq(batch) and fitting == [1] and extra > 0:
        vocabulary.replace_sentencepiece(in_fairseq_order)
    else:
        vocabulary.replace_sentencepiece(lambda side: Side())
        reporter.warn(
            "numbering",
            "reports will show token ids instead of text, because the batch does not seem to use "
            "the ids of the SentencePiece model. Toolkits number the pieces in their own way. Pass "
            "the toolkit's vocabulary as the tokenizer: fairseq's Dictionary or dict.txt, or a "
            "list of tokens in the order of their ids",
        )
    return replace(spec, pad=vocabulary.pad, source_pad=vocabulary.source_pad)


def _fits(side: Side, ids: np.ndarray, real: np.ndarray, whole: bool) -> bool:
    """Whether SentencePiece can have made these rows. `whole` says that each begins a text."""
    if whole:
        firsts = (side.pieces.get(i, "") for i in ids[real & (real.cumsum(1) == 1)].tolist())
        if any(side.scores.get(piece) and not piece.startswith("▁") for piece in firsts):
            return False
    pairs = np.stack([ids[:, :-1], ids[:, 1:]], -1)[real[:, :-1] & real[:, 1:]][:_PAIRS]
    return not count_impossible_pairs(pairs.tolist(), side.pieces, side.scores)
