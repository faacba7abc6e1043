"""Test whether a row of ids can be the output of a SentencePiece model.

SentencePiece cuts a text in only one way. So wherever two pieces meet inside a word, their joined
text must be cut into the same two pieces again. Ids of another numbering soon break that rule.
"""

import math
from collections.abc import Iterable, Mapping

_ROUNDING = 1e-3  # a .vocab file has six digits of each score


def count_impossible_pairs(
    pairs: Iterable[tuple[int, int]], pieces: Mapping[int, str], scores: Mapping[str, float]
) -> int:
    """Count the pairs of neighbouring ids that the model never produces.

    Args:
        pairs: The ids of neighbouring tokens.
        pieces: The model's pieces, by id.
        scores: The score of each piece that is not a special token.
    """
    # A BPE model's scores are the ranks of its merges. A unigram model's are log-probabilities.
    is_bpe = all(score.is_integer() for score in scores.values())
    count = 0
    for first, second in pairs:
        left, right = pieces.get(first, ""), pieces.get(second, "")
        # Bytes and the user's own symbols have the score 0, and are not cut by these rules.
        if not (scores.get(left) and scores.get(right)) or right.startswith("▁"):
            continue
        if is_bpe:
            count += _merge(left + right, scores) != [left, right]
        else:
            count += _best_score(left + right, scores) > scores[left] + scores[right] + _ROUNDING
    return count


def _merge(text: str, scores: Mapping[str, float]) -> list[str]:
    """Cut a text as BPE does: merge the best pair of neighbours, until no pair is a piece."""
    parts = list(text)
    while merges := [at for at in range(len(parts) - 1) if parts[at] + parts[at + 1] in scores]:
        at = max(merges, key=lambda at: scores[parts[at] + parts[at + 1]])
        parts[at : at + 2] = [parts[at] + parts[at + 1]]
    return parts


def _best_score(text: str, scores: Mapping[str, float]) -> float:
    """The score of a text's most likely cut under a unigram model."""
    best = [0.0]
    for end in range(1, len(text) + 1):
        best.append(max(best[at] + scores.get(text[at:end], -math.inf) for at in range(end)))
    return best[-1]
