"""Candidates from a translation model, with the signals that score them.

The source fixes the meaning. A candidate is scored together with the words that follow it, because
a left-to-right model accepts "see" for "look" until it reads the "at".
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from analyze.corpus import Row
from analyze.errors import RanklensError
from analyze.models.encode import EncodedRow
from analyze.models.forward import collate, logits_at
from analyze.models.loading import LoadedModel
from analyze.models.options import ScoreOptions
from analyze.models.score import default_prefix
from analyze.models.substitutes.slots import (
    Candidate,
    Slot,
    agreeing_forms,
    spelling_signals,
    usable_forms,
)
from reports.locale import tr

_AHEAD = 3  # words, or Chinese characters
_BEAM, _MOST_TOKENS = 8, 4
_BATCH = 32

Tokens = tuple[int, ...]


@dataclass(frozen=True)
class _Prompt:
    slot: Slot
    source: Tokens
    before: Tokens


class TranslationModel:
    def __init__(self, loaded: LoadedModel, prefix: str | None) -> None:
        self._loaded, self._tokenizer, self._prefix = loaded, loaded.tokenizer, prefix

    def can_read(self, slot: Slot) -> bool:
        if slot.source is None:
            raise RanklensError(tr("a translation model needs the source of each sentence"))
        if self._prefix is None:
            row = Row(1, 1, slot.source, slot.text)
            self._prefix = default_prefix(self._loaded, [row], ScoreOptions())
        case = self._case(slot)
        longest = max(len(case.source), len(self._written(slot, slot.word)) + 2 * _MOST_TOKENS)
        known = self._tokenizer.unk_token_id not in self._target(slot.word)
        return known and longest <= (self._loaded.max_length or longest)

    def kind(self, slot: Slot) -> str:
        return "translator"

    def guess_score(self, slot: Slot) -> float:
        return 0.5

    def fit(self, swaps: Sequence[tuple[Slot, str]]) -> list[float]:
        """Zeros: a candidate's score already says how well it fits the words that follow."""
        return [0.0] * len(swaps)

    def candidates(self, slots: Sequence[Slot], count: int, phrases: bool) -> list[list[Candidate]]:
        """As `MaskedModel.candidates`."""
        cases = [self._case(slot) for slot in slots]
        found = self._search([case for case in cases if case.slot.among is None], phrases)
        offers = [
            [form for word in case.slot.among for form in agreeing_forms(case.slot, word)]
            if case.slot.among is not None
            else [form for _, form in usable_forms(case.slot, found[case])][: 2 * count]
            for case in cases
        ]
        asked = [
            (case, text)
            for case, texts in zip(cases, offers, strict=True)
            for text in (case.slot.word, *texts)
        ]
        rows = [(case, self._written(case.slot, text)) for case, text in asked]
        # The log-probability of each text in its slot, and that of the words after it.
        own, sequel = {}, {}
        for (case, text), steps in zip(asked, self._run(rows, last_only=False), strict=True):
            end = len(self._target(case.slot.before + text)) - len(case.before)
            own[case, text] = float(steps[:end].sum())
            sequel[case, text] = float(steps[end:].sum())

        def candidate(case: _Prompt, text: str) -> Candidate:
            signals = {
                "own": own[case, text],
                "word": own[case, case.slot.word],
                "sequel": sequel[case, text] - sequel[case, case.slot.word],
            }
            return Candidate(text, signals | spelling_signals(case.slot, text))

        return [
            [candidate(case, text) for text in texts]
            for case, texts in zip(cases, offers, strict=True)
        ]

    def _case(self, slot: Slot) -> _Prompt:
        source = self._tokenizer.encode(f"{self._prefix}{slot.source}", verbose=False)
        return _Prompt(slot, tuple(source), self._target(slot.before.rstrip()))

    def _target(self, text: str) -> Tokens:
        """With any language tag in front, and without the end mark."""
        ids = self._tokenizer(text_target=text, verbose=False)["input_ids"]
        end = self._tokenizer.eos_token_id
        return tuple(ids[: ids.index(end)] if end in ids else ids)

    def _written(self, slot: Slot, text: str) -> Tokens:
        return self._target(slot.before + text + slot.around(_AHEAD)[1])

    def _search(self, cases: list[_Prompt], phrases: bool) -> dict[_Prompt, list[str]]:
        """What else the model would write, likeliest first. It may leave the word at any token."""
        beams: dict[_Prompt, list[tuple[float, Tokens]]] = {case: [(0.0, ())] for case in cases}
        found: dict[_Prompt, list[tuple[float, str]]] = {case: [] for case in cases}
        for _ in range(_MOST_TOKENS):
            asked = [(case, total, ids) for case, beam in beams.items() for total, ids in beam]
            rows = [(case, case.before + ids) for case, _, ids in asked]
            beams = {case: [] for case in beams}
            for (case, total, ids), row in zip(asked, self._run(rows, last_only=True), strict=True):
                for token in np.argsort(-row)[: _BEAM + 1].tolist():
                    text = self._tokenizer.decode([*ids, token]).strip()
                    if _is_open(case.slot, text, phrases):
                        beams[case].append((total + row[token], (*ids, token)))
                        found[case].append((-total - row[token], text))
            beams = {case: sorted(beam, reverse=True)[:_BEAM] for case, beam in beams.items()}
        return {case: [text for _, text in sorted(texts) if text] for case, texts in found.items()}

    @torch.inference_mode()
    def _run(self, rows: list[tuple[_Prompt, Tokens]], last_only: bool) -> list[np.ndarray]:
        """Log-probabilities for each prompt and target.

        They are those of the target's tokens after the prompt's `before`. With `last_only` they
        are those of every token that could follow the target.
        """
        model, results = self._loaded.model, []
        start = getattr(model.config, "decoder_start_token_id", None)
        start = self._tokenizer.eos_token_id if start is None else start
        for first in range(0, len(rows), _BATCH):
            part = rows[first : first + _BATCH]
            examples = [EncodedRow(0, np.array(c.source), np.array([start, *t])) for c, t in part]
            batch = collate(examples, self._loaded)
            written = batch.pop("labels").clamp(min=0)
            # A source is encoded once, however many candidates it has.
            sources, which = batch["input_ids"].unique(dim=0, return_inverse=True)
            masks = torch.zeros_like(sources).index_copy(0, which, batch["attention_mask"])
            encoded = model.get_encoder()(input_ids=sources, attention_mask=masks)
            encoded.last_hidden_state = encoded.last_hidden_state[which]
            where = torch.zeros_like(written, dtype=torch.bool)
            for row, (case, target) in enumerate(part):
                where[row, len(target) if last_only else slice(len(case.before), len(target))] = (
                    True
                )
            inputs = {"encoder_outputs": encoded, "decoder_input_ids": written, "use_cache": False}
            logprobs = logits_at(model, where, **batch, **inputs)[0].float().log_softmax(-1).cpu()
            if last_only:
                results += list(logprobs.numpy())
            else:
                steps = logprobs.gather(1, written.roll(-1, 1)[where].cpu()[:, None])[:, 0]
                results += [own.numpy() for own in steps.split(where.sum(1).tolist())]
        return results


def _is_open(slot: Slot, text: str, phrases: bool) -> bool:
    """Whether `text` is, or may yet become, another word or phrase for the slot's."""
    following = re.findall(r"\w" if slot.is_han else r"\w+", slot.around(1)[1])[:1]
    parts = list(text) if slot.is_han else text.split()
    most = len(slot.word) + 2 if slot.is_han else len(slot.word.split()) + phrases
    plain = all(part.replace("-", "").isalpha() for part in parts)
    overruns = len(parts) > 1 and parts[-1:] == following
    return plain and not overruns and len(parts) <= most and not text.startswith(slot.word)
