"""Choose among the possible replacements, and make the new examples."""

import heapq
import math
import random
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from analyze.augment.examples import (
    AugmentedExample,
    ExampleSet,
    OriginalExample,
    Replacement,
    fingerprint,
)
from analyze.augment.options import AugmentOptions
from analyze.examples.passages import Part
from analyze.text import chinese
from analyze.text.grammar import article_before
from analyze.text.language import Language

Swaps = tuple[Replacement, ...]
_Make = Callable[[OriginalExample, Swaps], AugmentedExample | None]  # None for a duplicate

_MAX_MISSES = 40
# With --rows, a replacement's score is lowered by this much for each new row from its example, and
# for each doubling of the uses of its pair.
_PER_COPY, _PER_DOUBLING = 0.1, 0.03


def new_examples(found: ExampleSet, options: AugmentOptions) -> list[AugmentedExample]:
    """Make new examples, in the order of their originals. None repeats an existing example.

    Args:
        found: The examples, with their possible replacements.
        options: With `rows`, the best replacements are chosen. Otherwise they are sampled.
    """
    taken = set(found.taken)

    def make(example: OriginalExample, swaps: Swaps) -> AugmentedExample | None:
        parts = apply(example.parts, swaps, found.language)
        if (key := fingerprint(parts)) in taken:
            return None
        taken.add(key)
        return AugmentedExample(example, parts, swaps)

    return list((_best if options.rows else _sampled)(found.examples, options, make))


def _sampled(
    examples: Sequence[OriginalExample], options: AugmentOptions, make: _Make
) -> Iterator[AugmentedExample]:
    for example in examples:
        # Seeded by the example, so that more data leaves the other rows as they were.
        rng = random.Random(f"{options.seed} {example.id} {fingerprint(example.parts).hex()}")
        made = misses = 0
        while made < options.copies and misses < _MAX_MISSES:
            # Once the likeliest choices are used up, sample uniformly, and fewer replacements.
            evenly = misses >= _MAX_MISSES // 10
            most = rng.randint(1, options.replacements) if evenly else options.replacements
            if row := make(example, _draw(example, most, rng, evenly)):
                made, misses = made + 1, 0
                yield row
            else:
                misses += 1


def _best(
    examples: Sequence[OriginalExample], options: AugmentOptions, make: _Make
) -> Iterator[AugmentedExample]:
    """The best rows, terms first, spread over the examples and over different pairs of words."""
    copies: Counter[int] = Counter()
    uses: Counter[tuple[str, str]] = Counter()

    def pair(swap: Replacement) -> tuple[str, str]:
        return swap.word.casefold(), swap.synonym.casefold()

    def cost(index: int, number: int) -> tuple[bool, float]:
        swap = examples[index].swaps[number]
        penalty = _PER_COPY * copies[index] + _PER_DOUBLING * math.log2(1 + uses[pair(swap)])
        return swap.kind != "term", penalty - swap.score

    heap = [(cost(i, n), i, n) for i, e in enumerate(examples) for n in range(len(e.swaps))]
    heapq.heapify(heap)
    made: list[tuple[int, AugmentedExample]] = []
    while heap and len(made) < (options.rows or 0):
        known, index, number = heapq.heappop(heap)
        if copies[index] >= options.copies:
            continue
        # Costs only rise, so an outdated one is put back with its new value.
        if (now := cost(index, number)) > known:
            heapq.heappush(heap, (now, index, number))
            continue
        example = examples[index]
        others = sorted(example.swaps, key=lambda swap: (swap.kind != "term", -swap.score))
        if row := make(
            example, _compatible([example.swaps[number], *others], options.replacements)
        ):
            copies[index] += 1
            uses.update(map(pair, row.swaps))
            made.append((index, row))
    return (row for _, row in sorted(made, key=lambda item: item[0]))


def _draw(example: OriginalExample, most: int, rng: random.Random, evenly: bool) -> Swaps:
    def sampling_key(swap: Replacement) -> tuple[bool, float]:
        # A model's scores lie close together, and the best of them is much the safest.
        weight = swap.score**12 if swap.probability is None else swap.score * swap.probability
        is_later = swap.kind != "term" and not evenly
        return is_later, rng.expovariate(1.0 if evenly else max(weight, 1e-9))

    return _compatible(sorted(example.swaps, key=sampling_key), most)


def _compatible(swaps: Iterable[Replacement], most: int) -> Swaps:
    """The first `most` that can be made together, in the order of the text."""
    chosen: list[Replacement] = []
    for swap in swaps:
        if len(chosen) < most and not any(_clash(swap, other) for other in chosen):
            chosen.append(swap)
    return tuple(sorted(chosen, key=lambda swap: (swap.part, swap.start)))


def _clash(a: Replacement, b: Replacement) -> bool:
    """Neighbours are never both replaced: the model scored each beside the original words."""
    near = a.start <= b.end + 1 and b.start <= a.end + 1
    return a.part == b.part and (near or a.synonym.casefold() == b.synonym.casefold())


def apply(parts: Sequence[Part], swaps: Swaps, language: Language) -> tuple[Part, ...]:
    """`parts`, with each of `swaps` made. The swaps must be in the order of the text."""
    texts = [part.text for part in parts]
    for swap in reversed(swaps):
        texts[swap.part] = replaced(texts[swap.part], swap.start, swap, language)
    return tuple(Part(part.role, text) for part, text in zip(parts, texts, strict=True))


def replaced(text: str, start: int, swap: Replacement, language: Language) -> str:
    """`text`, with the synonym of `swap` in place of its word, which begins at `start`."""
    before, after = text[:start], text[start + len(swap.word) :]
    if chinese.is_han(swap.synonym) and swap.word.isascii():
        # A Latin abbreviation has spaces around it, and a Chinese term has none.
        before = re.sub(r"(?<=[^\x00-\x7f]) \Z", "", before)
        after = re.sub(r"\A (?=[^\x00-\x7f])", "", after)
    text = before + swap.synonym + after
    if language.code == "en" and (article := article_before(text, len(before), swap.synonym)):
        text = text[: article[0]] + article[2] + text[article[1] :]
    return text
