"""Whether two sentences say the same, according to a natural language inference (NLI) model."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from analyze.errors import RanklensError
from analyze.models.loading import load_model
from analyze.models.options import ScoreOptions
from reports.locale import tr

_CPU_BATCH_TOKENS, _GPU_BATCH_TOKENS = 1024, 16_384

SentencePair = tuple[str, str]


class EntailmentModel:
    """An NLI classifier. Two sentences mean the same if each of them entails the other.

    Args:
        name: A name on the Hugging Face Hub, or a folder. One of its labels must be "entailment".
        options: Gives the device and the dtype.
    """

    def __init__(self, name: str, options: ScoreOptions) -> None:
        self._loaded = load_model(name, replace(options, task="classification"))
        labels = self._loaded.model.config.id2label
        found = [index for index, label in labels.items() if label.lower().startswith("entail")]
        if not found:
            raise RanklensError(tr('{name} has no label "entailment"', name=name))
        self._label = int(found[0])

    def are_equivalent(self, pairs: Sequence[SentencePair], minimum: float) -> list[bool]:
        """For each pair, whether entailment reaches a probability in both directions.

        Args:
            pairs: The pairs of sentences.
            minimum: The probability that each direction must reach.
        """
        forward = self._probabilities(pairs)
        backward = self._probabilities([(b, a) for a, b in pairs if forward[a, b] >= minimum])
        return [backward.get((b, a), 0) >= minimum for a, b in pairs]

    @torch.inference_mode()
    def _probabilities(self, pairs: Sequence[SentencePair]) -> dict[SentencePair, float]:
        """The probability that the first sentence of each pair entails the second."""
        model, tokenizer = self._loaded.model, self._loaded.tokenizer
        found = dict.fromkeys(pairs, 0.0)
        lengths = {pair: len(tokenizer(*pair, verbose=False)["input_ids"]) for pair in found}
        budget = _CPU_BATCH_TOKENS if model.device.type == "cpu" else _GPU_BATCH_TOKENS
        batches: list[list[SentencePair]] = []
        for pair in sorted(found, key=lengths.__getitem__):
            if not self._can_compare(pair, lengths[pair]):
                continue
            if not batches or (len(batches[-1]) + 1) * lengths[pair] > budget:
                batches.append([])
            batches[-1].append(pair)
        for batch in batches:
            premises, hypotheses = map(list, zip(*batch, strict=True))
            inputs = tokenizer(premises, hypotheses, padding=True, return_tensors="pt")
            logits = model(**inputs.to(model.device)).logits
            found.update(
                zip(batch, logits.float().softmax(-1)[:, self._label].tolist(), strict=True)
            )
        return found

    def _can_compare(self, pair: SentencePair, length: int) -> bool:
        """False if truncation or unknown tokens would hide the difference from the model."""
        first, second = (self._loaded.tokenizer.encode(text, verbose=False) for text in pair)
        return first != second and length <= (self._loaded.max_length or length)
