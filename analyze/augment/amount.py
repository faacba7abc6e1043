"""`--rows N`: the safest N new rows, spread over examples and over different swaps."""

import heapq
import math
from collections import Counter
from collections.abc import Sequence

from analyze.augment.examples import Augmented, Example, Swap
from analyze.augment.options import Options
from analyze.augment.rewrite import apply, compatible, fingerprint

# What a swap's score loses for each row from its example, and each doubling of its pair's uses.
_PER_COPY, _PER_DOUBLING = 0.1, 0.03


def safest(
    examples: Sequence[Example], taken: set[bytes], options: Options, english: bool
) -> list[Augmented]:
    """In the order of their examples. None is in `taken`, or like another."""
    copies: Counter[int] = Counter()
    uses: Counter[tuple[str, str]] = Counter()

    def cost(index: int, number: int) -> float:
        swap = examples[index].swaps[number]
        return (
            _PER_COPY * copies[index]
            + _PER_DOUBLING * math.log2(1 + uses[_pair(swap)])
            - swap.score
        )

    heap = [(cost(i, n), i, n) for i, e in enumerate(examples) for n in range(len(e.swaps))]
    heapq.heapify(heap)
    made: list[tuple[int, Augmented]] = []
    while heap and len(made) < (options.rows or 0):
        known, index, number = heapq.heappop(heap)
        if copies[index] >= options.copies:
            continue
        # Costs only rise, so a stale one is put back at its true place.
        if (now := cost(index, number)) > known:
            heapq.heappush(heap, (now, index, number))
            continue
        example = examples[index]
        others = sorted(example.swaps, key=lambda swap: -swap.score)
        swaps = compatible([example.swaps[number], *others], options.replacements)
        parts = apply(example.parts, swaps, english)
        if (key := fingerprint(parts)) not in taken:
            taken.add(key)
            copies[index] += 1
            uses.update(map(_pair, swaps))
            made.append((index, Augmented(example.id, parts, example.parts, swaps, example.row)))
    return [row for _, row in sorted(made, key=lambda item: item[0])]


def _pair(swap: Swap) -> tuple[str, str]:
    return swap.word.casefold(), swap.synonym.casefold()
