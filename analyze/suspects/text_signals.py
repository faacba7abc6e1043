"""Signals from the text alone: spelling, length and word alignment, relative to other examples."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from analyze.dump.ragged import Array, Ragged
from analyze.suspects.occurrences import (
    CELLS,
    Occurrences,
    Trigrams,
    among,
    byte_lengths,
    count_ids,
    of_ids,
)
from analyze.text.aligner import Match, WordAligner, distinct_words, within_budget

LEXICAL_SIGNALS = ("source_odds", "source_shortfall", "target_odds", "target_shortfall")
_ROUNDS, _TYPICAL_FRACTION = 4, 0.9
# A token in this fraction of the sources is a task prefix or a chat template.
_TEMPLATE_FRACTION, _FEW_SOURCES = 0.9, 3
_COMMON = np.log(10)  # the rarity of a trigram that a tenth of the targets have
_IS_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])


@dataclass(frozen=True)
class TextBaseline:
    """Counts from a sample. An example that was counted is never evidence for itself."""

    fitted: Array  # the identities of the examples that were counted, ascending
    typical: Array  # those of them whose targets were counted for spelling
    paired: bool  # examples have a source or a prompt
    by_letter: bool  # the source's tokens are single letters or bytes
    aligner: WordAligner
    dice_sums: tuple[Array, ...]  # for each side and token: the sum of its best Dice coefficients
    source_spelling: Array  # in how many sources each trigram occurs
    target_spelling: Array
    endings: Array  # how many targets end in each byte, without and then with a stop token
    uses: Array  # how often each token occurs in a target
    last_uses: Array  # and how often it ends a target

    @classmethod
    def fit(cls, seen: Occurrences, wanted: Array) -> TextBaseline:
        """Count the wanted rows, which must be of different examples."""
        chosen = within_budget(seen.source, seen.text, wanted)
        source, target = (distinct_words(s.where(chosen[s.row])) for s in (seen.source, seen.text))
        aligner = WordAligner.fit(
            source, target, shared_ids=seen.decoder.source is seen.decoder.target
        )
        typical, target_spelling = _main_language(seen.text_trigrams.distinct, chosen)
        texts = seen.text.where(chosen[seen.text.row])
        return cls(
            fitted=np.sort(seen.identity[chosen]),
            typical=np.sort(seen.identity[typical]),
            # A plain language model's first token is no target, and no prompt either.
            paired=bool((seen.source.lengths > 1).mean() > 0.5),
            by_letter=seen.decoder.source.known
            and len(seen.source_trigrams.byte) < 1.5 * len(seen.source.row),
            aligner=aligner,
            dice_sums=tuple(
                count_ids(side.values, match.dice)
                for side, match in _match(aligner, source, target, chosen)
            ),
            source_spelling=_count(seen.source_trigrams.distinct, chosen),
            target_spelling=target_spelling,
            endings=np.bincount(_ending(seen)[chosen], minlength=512),
            uses=count_ids(texts.values),
            last_uses=count_ids(texts.values[texts.from_end == 0]),
        )

    def was_fitted(self, seen: Occurrences) -> Array:
        return among(self.fitted, seen.identity)

    def signals(self, seen: Occurrences) -> dict[str, Array]:
        """An array for each signal, with NaN where it does not apply."""
        own, text = self.was_fitted(seen), seen.text_trigrams
        endings = (self.endings[_ending(seen)] - own).clip(0)
        in_target, repetition = self.spelling_rarity(seen), _repetition(seen.text)
        # Only a text that repeats a pair of tokens can hold a loop.
        repeating = seen.text.where(repetition[seen.text.row] > 0)
        found = {
            "rare_spelling": text.cells.mean(in_target),
            "repetition": repetition,
            "rare_last_byte": -np.log((endings + 1) / (len(self.fitted) + 1)).clip(-6),
            "rare_last_token": self._last_token_rarity(seen.text, own),
            "loop": np.log(loops(repeating)[0].clip(1)),
        }
        if self.paired:
            source = self._without_template(seen)
            in_source = self._rarity(self.source_spelling, text, own & False)
            longer = np.maximum(text.cells.lengths, _bytes(seen, source)).clip(1)
            shared = text.cells.sum(seen.copied) / longer
            found |= self.pair_signals(seen) | {
                "source_like": text.cells.mean((in_target - in_source).clip(-3, 3)),
                # An answer may well repeat half of its question, but not all of it.
                "copied": -np.log(1.05 - shared),
                "unrelated": -np.log1p(text.cells.sum(_rare_shared(seen, in_target)) / 4),
            }
        return found

    def pair_signals(self, seen: Occurrences, shift: int = 0) -> dict[str, Array]:
        """How the two sides fit. With a `shift`, each target gets an earlier row's source."""
        source, text = self._without_template(seen).rolled(shift), seen.text_trigrams.cells
        found = {"length": np.log((text.lengths + 2) / (_bytes(seen, source) + 2))}
        fitted = self.was_fitted(seen)
        for index, (side, match) in enumerate(_match(self.aligner, source, seen.text, fitted)):
            own, name = fitted[side.row], ("source", "target")[index]
            others = (of_ids(self.dice_sums[index], side.values) - own * match.dice).clip(0)
            usual = others / (self.aligner.count(index, side.values) - own + 1).clip(1)
            found[f"{name}_odds"] = match.unrelated
            # How much worse the tokens are aligned here than they usually are.
            shortfall = side.sum(usual - match.dice)
            found[f"{name}_shortfall"] = shortfall / np.sqrt(side.sum(usual**2) + 0.05)
        return found

    def spelling_rarity(self, seen: Occurrences) -> Array:
        """How rare each of the target's trigrams is among other targets."""
        own = among(self.typical, seen.identity)
        return self._rarity(self.target_spelling, seen.text_trigrams, own)

    def _last_token_rarity(self, text: Ragged, own: Array) -> Array:
        """How seldom the last token, such as "the", is the last elsewhere."""
        ends = text.where(text.from_end == 0)
        uses, last = (
            (of_ids(counts, ends.values) - own[ends.row]).clip(0)
            for counts in (self.uses, self.last_uses)
        )
        return ends.sum(-np.log((last + 0.3) / (uses + 3)))

    def _rarity(self, spelling: Array, trigrams: Trigrams, own: Array) -> Array:
        others = (spelling[trigrams.cells.values] - own[trigrams.cells.row]).clip(0)
        return -np.log((np.arange(len(self.fitted) + 1) + 0.5) / (len(self.fitted) + 1))[others]

    def _without_template(self, seen: Occurrences) -> Ragged:
        # Where a token is a letter, the commonest letters are in every row and are no template.
        if self.by_letter:
            return seen.source
        return _without_template_tokens(self.aligner, seen.source)


def _without_template_tokens(aligner: WordAligner, source: Ragged) -> Ragged:
    most = max(_TEMPLATE_FRACTION * aligner.examples, _FEW_SOURCES)
    return source.where(aligner.count(0, source.values) <= most)


def _match(
    aligner: WordAligner, source: Ragged, target: Ragged, fitted: Array
) -> list[tuple[Ragged, Match]]:
    """Each side's distinct tokens, and how well they are aligned with the other side."""
    source, target = (
        _without_template_tokens(aligner, distinct_words(source)),
        distinct_words(target),
    )
    own = source.where(fitted[source.row]), target.where(fitted[target.row])
    return list(zip((source, target), aligner.match(source, target, own), strict=True))


def _rare_shared(seen: Occurrences, rarity: Array) -> Array:
    """The rarity of each of the target's trigrams, if it ends a run that the source also has."""
    # Three letters agree by chance. Five are the stem of a word, or two Chinese characters.
    shared = seen.copied & np.roll(seen.copied, 1) & np.roll(seen.copied, 2)
    return shared * (rarity - _COMMON).clip(0)


def _main_language(cells: Ragged, chosen: Array) -> tuple[Array, Array]:
    """The rows that are spelled most like the rest, and their trigrams' counts.

    A second language in a twentieth of the rows would look usual. Each round leaves out more
    of it, which makes the remainder rarer.
    """
    typical = chosen
    for _ in range(_ROUNDS * bool(chosen.any())):
        others = _count(cells, typical)[cells.values] - typical[cells.row]
        rarity = np.nan_to_num(cells.mean(-np.log(others + 0.5)))
        typical = chosen & (rarity <= np.quantile(rarity[chosen], _TYPICAL_FRACTION))
    return typical, _count(cells, typical)


def _count(cells: Ragged, rows: Array) -> Array:
    return np.bincount(cells.values[rows[cells.row]], minlength=CELLS).astype(np.int32)


def _bytes(seen: Occurrences, source: Ragged) -> Array:
    return source.sum(byte_lengths(seen.decoder.source, source.values))


def _ending(seen: Occurrences) -> Array:
    text = seen.text_trigrams
    written = np.flatnonzero(text.byte > ord(" "))
    ends = written[np.diff(text.cells.row[written], append=-1) != 0]
    last = np.zeros(seen.rows, int)
    last[text.cells.row[ends]] = text.byte[ends]
    # Which letter or digit a text ends in is chance.
    return np.where(_IS_ALPHANUMERIC[last], ord("a"), last) + 256 * seen.stopped


def _repetition(text: Ragged) -> Array:
    """The fraction of adjacent pairs of tokens that have occurred before in their row."""
    pairs = (text.values * 1_000_003 + np.roll(text.values, 1)) & 0x7FFFFFFF
    inner = Ragged(pairs, text.row, text.rows).where(text.index > 0)
    return (inner.lengths - inner.distinct().lengths) / (inner.lengths + 1)


def loops(text: Ragged) -> tuple[Array, Array]:
    """How often each row repeats one phrase without a break, and a mask of the repeated tokens."""
    keys = text.row.astype(np.int64)
    for back in range(3):
        keys = keys * 1_000_003 + np.roll(text.values, back)
    _, first, phrase = np.unique(keys, return_index=True, return_inverse=True)
    again = (first[phrase] < np.arange(len(keys))) & (text.index >= 2)
    run = np.cumsum(again & ~np.roll(again, 1))[again] - 1
    repeats = Ragged(phrase[again], run, run.max(initial=-1) + 1)
    period = repeats.distinct().lengths
    # One token over and over is a stutter, or a rule under a heading.
    times = np.zeros(len(keys))
    times[again] = (repeats.lengths / period.clip(1) * (period > 1))[run]
    most = np.zeros(text.rows)
    np.maximum.at(most, text.row, times)
    return most, (times > 1) & (times == most[text.row])
