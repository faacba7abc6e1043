"""Candidates from a masked model, with the signals that score them.

A model that predicts a masked word suggests anything that fits the gap. So it first reads the whole
sentence, and then fills the gap in a second copy. It tries to repeat the word, and its next best
predictions are words of similar meaning.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from analyze.models.loading import LoadedModel
from analyze.models.substitutes.queries import (
    Answer,
    ModelWords,
    Query,
    QueryRunner,
    WordTable,
    unit,
)
from analyze.models.substitutes.slots import (
    Candidate,
    Slot,
    agreeing_forms,
    differing,
    spelling_signals,
    usable_forms,
)
from analyze.text import chinese

_WIDE, _NARROW = 10, 5  # words, or Chinese characters, on either side
_SHORTLIST = 60
_BEAM = 3
_FLOOR = -30.0
# Alternatives and opposites answer the "apart" prompt, and synonyms answer the "akin" prompt.
_PROMPTS = {
    "en": {"apart": ("Is it {word} or ", "?")},
    "en-large": {
        "apart": ("Is it {word} or ", "?"),
        "akin": ('{sentence} Here the word "{word}" means "', '".'),
    },
    "zh": {"apart": ("是{word}还是", "？"), "akin": ("近义词：{word}、", "。")},
}
_LARGE = 300e6  # parameters. A smaller model cannot answer the English "akin" prompt
# Hand-set weights for the shortlist. The fitted score needs a pass with each candidate in place.
_PICK = {"twice": 1.0, "hidden": 0.3, "akin": 0.6}
_PICK_EMBEDDING, _PICK_OTHER_LENGTH, _PICK_FRESH, _PICK_COMMON = 9.0, -2.0, 5.0, 1.0


@dataclass
class _SlotState:
    """One slot on its way through the passes."""

    slot: Slot
    tokens: list[int]
    cosines: np.ndarray | None  # to each word of one token, unless the slot is Chinese
    views: dict[int, dict[str, Answer]] = field(default_factory=dict)  # by the number of masks
    offers: dict[str, str] = field(default_factory=dict)  # each form, and how it was offered
    phrases: list[tuple[float, str]] = field(default_factory=list)  # each one's loss, and its text


class MaskedModel:
    def __init__(self, loaded: LoadedModel) -> None:
        self._tokenizer, self._read, self._words = (
            loaded.tokenizer,
            QueryRunner(loaded),
            ModelWords(loaded),
        )
        self._is_large = loaded.model.num_parameters() >= _LARGE

    def kind(self, slot: Slot) -> str:
        """Which prompts a slot gets, and so which weights."""
        english = "en-large" if self._is_large else "en"
        return "zh" if slot.is_han else english if slot.language.code == "en" else "other"

    def can_read(self, slot: Slot) -> bool:
        """Not an unknown token, nor Chinese as a string of bytes."""
        tokens = self._read.tokens(_in_place(slot, slot.word))
        known = bool(tokens) and self._tokenizer.unk_token_id not in tokens
        return known and (
            len(tokens) <= len(slot.word) if slot.is_han else bool(self._words.spaced.words)
        )

    def knows_language(self, words: Sequence[str]) -> bool:
        """Whether enough of a language's common words are single tokens."""
        whole = [
            word.lower() in self._words.spaced.index for word in words if not chinese.is_han(word)
        ]
        return len(whole) < 30 or 4 * sum(whole) >= len(whole)

    def guess_score(self, slot: Slot) -> float:
        """A guess at the slot's best score, without a pass. It only orders the search."""
        if slot.is_han:
            # A single character has many senses, and nouns mostly have related words, not synonyms.
            is_noun = chinese.part_of_speech(slot.word).startswith("n")
            return 0.3 if len(slot.word) == 1 else 0.4 if is_noun else 0.5
        if not (table := self._words.spaced).words:
            return 0
        cosines = self._words.cosines(slot.word)
        nearest = usable_forms(slot, (table.words[n] for n in np.argsort(-cosines)[:20]))
        return next((float(cosines[table.index[word]]) / 4 for word, _ in nearest), 0)

    def fit(self, swaps: Sequence[tuple[Slot, str]]) -> list[float]:
        """For each slot and substitute: its log-probability in the gap, less that of the word."""
        asked = {}
        for slot, substitute in swaps:
            before, after = map(chinese.fold_script, slot.around(_WIDE))
            for text in (slot.word, substitute):
                ids = self._read.tokens(_in_place(slot, text))
                asked[slot, text] = Query(before, self._read.masks(len(ids)), after), ids
        answers = self._read(query for query, _ in asked.values())
        found = {
            key: _logprob(answers[query], np.array(ids)) for key, (query, ids) in asked.items()
        }
        return [found[slot, text] - found[slot, slot.word] for slot, text in swaps]

    def candidates(self, slots: Sequence[Slot], count: int, phrases: bool) -> list[list[Candidate]]:
        """`count` candidates for each slot. Without `phrases`, of the likeliest lengths alone."""
        cases = [
            _SlotState(
                slot,
                self._read.tokens(_in_place(slot, slot.word)),
                None if slot.is_han else self._words.cosines(slot.word),
            )
            for slot in slots
        ]
        self._add_views([(case, n) for case in cases for n in _lengths(case, phrases)])
        self._add_phrases([c for c in cases if c.slot.among is None and not c.slot.is_han])
        for case in cases:
            slot = case.slot
            if slot.among is not None:
                case.offers = {
                    form: form for word in slot.among for form in agreeing_forms(slot, word)
                }
                continue
            picked = list(islice(usable_forms(slot, self._offers(case)), count))
            longer = usable_forms(slot, (text for _, text in sorted(case.phrases)))
            picked += islice(longer, count if len(case.tokens) > 1 else 1)
            case.offers = {form: offer for offer, form in picked}
        reread = self._read(
            _in_place(case.slot, text) for case in cases for text in (case.slot.word, *case.offers)
        )
        self._add_views(
            [
                (case, self._length(case, form, reread[_in_place(case.slot, form)]))
                for case in cases
                for form in case.offers
            ]
        )
        return [list(self._candidates(case, reread)) for case in cases]

    def _add_views(self, wanted: list[tuple[_SlotState, int]]) -> None:
        """Run the prompts for these gaps, unless they have been run."""
        asked = [(case, n, self._views(case.slot, n)) for case, n in wanted if n not in case.views]
        answers = self._read(query for *_, views in asked for query in views.values())
        for case, length, views in asked:
            case.views[length] = {name: answers[query] for name, query in views.items()}

    def _views(self, slot: Slot, length: int) -> dict[str, Query]:
        gap = self._read.masks(length)
        usual = length == (2 if slot.is_han else 1)
        views = {"twice": _twice(slot, gap, _WIDE if usual else _NARROW)}
        if slot.is_han:
            views["hidden"] = _in_place(slot, gap)
        word = chinese.fold_script(slot.word).lower()
        sentence = slot.word.join(slot.around(_WIDE))
        for name, (before, after) in _PROMPTS.get(self.kind(slot), {}).items():
            views[name] = Query(before.format(word=word, sentence=sentence), gap, after)
        return views

    def _table(self, case: _SlotState, length: int) -> WordTable | None:
        if case.slot.is_han:
            return self._words.han.get(length)
        return self._words.spaced if length == 1 else None

    def _offers(self, case: _SlotState) -> Iterator[str]:
        """The dictionary's words, the most promising first."""
        ranked = []
        for length, views in case.views.items():
            if not (table := self._table(case, length)):
                continue
            priority: Any = sum(
                weight * _among_others(table, views[name], case.slot)[0]
                for name, weight in _PICK.items()
                if name in views
            )
            if case.cosines is not None:
                priority = priority + _PICK_EMBEDDING * case.cosines
            else:
                # Shown the word, the model keeps one of its characters: 患者 would never be 病人.
                fresh = ~np.isin(table.ids[..., 0], case.tokens).any(1)
                priority = priority + (_PICK_FRESH * fresh if length == 2 else _PICK_OTHER_LENGTH)
                priority += _PICK_COMMON * table.log_counts
            best = np.argpartition(-priority, min(_SHORTLIST, len(priority) - 1))[:_SHORTLIST]
            ranked += [(-priority[number], table.words[number]) for number in best]
        return (word for _, word in sorted(ranked))

    def _add_phrases(self, cases: list[_SlotState]) -> None:
        """Fill each gap of several tokens from the left, by beam search."""
        beams: list[tuple[_SlotState, int, list[tuple[float, list[int], np.ndarray]]]] = [
            (case, length, [(0.0, [], views["twice"].logprobs[0])])
            for case in cases
            for length, views in case.views.items()
            if length > 1
        ]
        while beams:
            asked = []
            for case, left, beam in beams:
                grown = sorted(
                    (-total - row[token], [*ids, int(token)])
                    for total, ids, row in beam
                    for token in np.argpartition(-row, _BEAM + 1)[: _BEAM + 1]
                    if [*ids, token] != case.tokens
                )
                texts = [(-cost, ids, self._tokenizer.decode(ids).strip()) for cost, ids in grown]
                texts = [item for item in texts if item[2].replace(" ", "").isalpha()]
                if left == 1:
                    case.phrases += [(-p, text) for p, _, text in texts]
                    continue
                gap, width = self._read.masks(left - 1), _BEAM if len(case.tokens) > 1 else 1
                queries = [
                    (total, ids, _twice(case.slot, gap, _NARROW, f"{text} "))
                    for total, ids, text in texts[:width]
                ]
                asked.append((case, left - 1, queries))
            answers = self._read(query for *_, queries in asked for *_, query in queries)
            beams = [
                (case, left, [(p, ids, answers[query].logprobs[0]) for p, ids, query in queries])
                for case, left, queries in asked
            ]

    def _entry(self, case: _SlotState, form: str) -> int | None:
        """Where a word of one token has the candidate's evidence: its own, or its offer's."""
        index = self._words.spaced.index
        return None if case.slot.is_han else index.get(form.lower(), index.get(case.offers[form]))

    def _length(self, case: _SlotState, form: str, reread: Answer) -> int:
        return max(1, len(reread.ids)) if self._entry(case, form) is None else 1

    def _candidates(self, case: _SlotState, reread: dict[Query, Answer]) -> Iterator[Candidate]:
        slot = case.slot
        original = reread[_in_place(slot, slot.word)]
        others: dict[tuple[int, str], tuple[np.ndarray, float]] = {}
        for form in case.offers:
            answer, entry = reread[_in_place(slot, form)], self._entry(case, form)
            if not len(answer.ids) or self._tokenizer.unk_token_id in answer.ids:
                continue
            length = self._length(case, form, answer)
            views, table, signals = case.views[length], self._table(case, length), {}
            for name, view in views.items():
                if (length, name) not in others:
                    others[length, name] = (
                        _among_others(table, view, slot) if table else (np.empty(0), 0.0)
                    )
                relative, total = others[length, name]
                own = _logprob(view, answer.ids) if entry is None else relative[entry] + total
                signals[f"{name}_raw"] = max(own, _FLOOR)
                signals[name] = float(np.clip(own - total, _FLOOR, 0))
            signals |= {
                "meaning": self._alike(answer.vector, original.vector),
                "doubt": np.log(1e-6 - _logprob(answer, answer.ids)),
            }
            if case.cosines is None:
                gap, same = views["hidden"].vector, case.views.get(len(original.ids))
                signals["added"] = unit(answer.vector - gap) @ unit(original.vector - gap)
                signals["expected"] = (
                    max(_logprob(same["hidden"], original.ids), _FLOOR) if same else -10
                )
            else:
                usual = self._words.usual_cosine
                cosine = np.dot(*map(self._words.direction, differing(slot.word, form))) / usual
                if entry is not None:
                    cosine = max(cosine, case.cosines[entry])
                signals["embedding"] = cosine
                signals["nearer"] = np.log1p((case.cosines > cosine + 1e-4 / usual).sum())
                signals["crowd"] = np.sort(case.cosines)[-20:-3].mean()
            signals |= spelling_signals(slot, form)
            yield Candidate(form, {name: float(value) for name, value in signals.items()})

    def _alike(self, vector: np.ndarray, other: np.ndarray) -> float:
        mean, spread = self._usual
        return float(unit((vector - mean) / spread) @ unit((other - mean) / spread))

    @cached_property
    def _usual(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and spread of hidden states, whose few huge dimensions make all alike."""
        tokens = np.linspace(0, len(self._tokenizer) - 1, 200).astype(int)[10:-10]
        pieces = self._tokenizer.batch_decode(tokens[:, None], skip_special_tokens=True)
        words = [word for piece in pieces if (word := piece.strip("# ")).isalpha()]
        pairs = zip(words, words[1:] + words[:1], strict=True)
        answers = self._read(Query(f"{word} ", other, ".") for word, other in pairs).values()
        vectors = np.stack([answer.vector for answer in answers if len(answer.ids)])
        return vectors.mean(0), vectors.std(0) + 1e-6


def _lengths(case: _SlotState, phrases: bool) -> list[int]:
    """The gaps to fill, in tokens."""
    own, han = len(case.tokens), case.slot.is_han
    if case.slot.among is not None:
        return [own]
    lengths = {2, min(own, 4)} if han else {1}
    if phrases:
        lengths |= {1, 2, 3} if han else {2, min(own, 6), min(own + 1, 3)}
    return sorted(lengths)


def _in_place(slot: Slot, middle: str) -> Query:
    before, after = slot.around(_NARROW)
    return Query(*map(chinese.fold_script, (before, middle, after)))


def _twice(slot: Slot, gap: str, reach: int, begun: str = "") -> Query:
    before, after = map(chinese.fold_script, slot.around(reach))
    return Query(before + begun, gap, after, before + chinese.fold_script(slot.word) + after)


def _logprob(answer: Answer, ids: np.ndarray) -> float:
    return float(sum(row[token] for row, token in zip(answer.logprobs, ids, strict=False)))


def _among_others(table: WordTable, answer: Answer, slot: Slot) -> tuple[np.ndarray, float]:
    """Each word's log-probability given that it is not the slot's own, and their log total."""
    logprobs = table.logprobs(answer.logprobs)
    own = chinese.fold_script(slot.word).lower()
    spellings = {own, *slot.language.inflections(own)}
    logprobs[[table.index[word] for word in spellings if word in table.index]] = 2 * _FLOOR
    top = logprobs.max()
    total = float(top + np.log(np.exp(logprobs - top).sum()))
    return logprobs - total, total
