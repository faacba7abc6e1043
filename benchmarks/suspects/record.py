"""Make the dumps: a model's pass over corrupted pairs, or a translator's training on them."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from analyze.cli import main as analyze
from benchmarks.suspects.models import T5
from dumper import Dumper
from examples.translator import training
from examples.translator.data import Pair, encode
from examples.translator.model import new_model, train_tokenizer
from examples.translator.optimization import Updater


@cache
def _t5() -> tuple[Any, Any]:
    return AutoTokenizer.from_pretrained(T5), AutoModelForSeq2SeqLM.from_pretrained(T5).eval()


def french(sources: list[str]) -> list[str]:
    """t5-small's own translations, which it finds easier than any that a person wrote."""
    found: dict[str, str] = {}
    ordered = sorted(set(sources), key=lambda source: (len(source), source))
    for start in range(0, len(ordered), 32):
        tokenizer, model = _t5()
        group = ordered[start : start + 32]
        prompts = [f"translate English to French: {source}" for source in group]
        inputs = tokenizer(prompts, padding=True, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=2 * inputs.input_ids.shape[1], num_beams=1)
        found.update(zip(group, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))
    return [found[source] for source in sources]


def score(model: str, pairs: Sequence[Pair], folder: Path, contrast: bool) -> None:
    """Write `pairs.jsonl`, and score it into `all` as a user would."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = (
        {"source": p.source, "target": p.target} if p.source else {"text": p.target} for p in pairs
    )
    (folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    arguments = [
        model,
        folder / "pairs.jsonl",
        "--output",
        folder / "all",
        *["--contrast"] * contrast,
    ]
    analyze(["score", *map(str, arguments)], standalone_mode=False)


def train(
    pairs: Sequence[Pair], steps: int, seed: int, dump: Path | None = None, vocabulary: int = 4000
) -> tuple[Any, Any]:
    """The example translator and its tokenizer, from scratch. `dump` gets every step."""
    torch.manual_seed(seed)
    tokenizer = train_tokenizer((text for p in pairs for text in (p.source, p.target)), vocabulary)
    model = new_model(tokenizer)
    updater = Updater(model, training.from_scratch(steps), steps)
    with Dumper(dump, tokenizer, model=model, every=1, strict=True) if dump else nullcontext() as d:
        training.train(model, encode(tokenizer, pairs), updater, steps, seed=seed, dump=d)
    return model, tokenizer
