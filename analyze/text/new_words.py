"""Find the Chinese words of a corpus that no dictionary lists, such as the names of drugs.

Such a word is a run of characters that stay together, and whose neighbours on both sides vary.
"""

import re
from collections import Counter
from collections.abc import Sequence

from analyze.text import chinese

_MOST_TEXTS = 50_000  # a larger corpus is sampled
_LONGEST = 7  # characters. Longer terms are found as phrases of several words
_LEAST_COUNT = 3
_MOST_SAME_NEIGHBOUR = 0.85  # of a word's occurrences
_LEAST_COHESION = 0.5  # the fraction of its rarer part's occurrences that are in the word
# No new word contains these particles and conjunctions.
_RUN = re.compile(r"(?:(?![的了和与及或在是对为将被并且有至从])[\u3400-\u9fff])+")


def find_new_words(texts: Sequence[str]) -> list[str]:
    """The words of `texts` that the segmenter would cut into pieces, in simplified characters."""
    sample = texts[:: len(texts) // _MOST_TEXTS + 1]
    counts = _repeated([run for text in sample for run in _RUN.findall(chinese.fold_script(text))])
    extended: Counter[str] = Counter()
    for run, count in counts.items():
        for part in (run[1:], run[:-1]):
            extended[part] = max(extended[part], count)
    found: set[str] = set()

    def is_word(part: str) -> bool:
        return len(part) == 1 or part in found or chinese.frequency(part) > 0

    for run, count in counts.items():  # the shortest first
        if not 1 < len(run) <= _LONGEST or extended[run] > _MOST_SAME_NEIGHBOUR * count:
            continue
        halves = [(run[:at], run[at:]) for at in range(1, len(run))]
        if any(count < _LEAST_COHESION * min(counts[a], counts[b]) for a, b in halves):
            continue
        is_phrase = len(run) > 2 and any(is_word(a) and is_word(b) for a, b in halves)
        pieces = chinese.cut(run)
        singles = sum(len(piece) == 1 for piece in pieces)
        if not is_phrase and singles >= max(2, len(pieces) - 1):
            found.add(run)
    return sorted(found)


def _repeated(runs: list[str]) -> dict[str, int]:
    """The count of each repeated sequence of characters, the shortest first."""
    counts: dict[str, int] = {}
    for size in range(1, _LONGEST + 2):
        parts = (run[at : at + size] for run in runs for at in range(len(run) - size + 1))
        longer = Counter(part for part in parts if size == 1 or part[1:] in counts)
        counts |= {part: count for part, count in longer.items() if count >= _LEAST_COUNT}
    return counts
