"""A toy pair of languages, and a stand-in model that translates it word for word."""

import random
from dataclasses import dataclass

import polars as pl
import torch
from click.testing import CliRunner

from analyze.cli import main
from analyze.suspects.ranking import Ranking, with_text
from dumper import Dumper

WORDS = 120
PAD, EOS, MASK, STOP = 0, 1, 2, 3
SOURCE, TARGET, FOREIGN = 4, 4 + WORDS, 4 + 2 * WORDS
KINDS = ("misaligned", "cut-off", "extra-text", "untranslated", "wrong-language", "junk")


def _words(consonants, vowels):
    syllables = [c + v for c in consonants for v in vowels]
    return random.Random(0).sample([f"▁{a}{b}" for a in syllables for b in syllables], WORDS)


PIECES = ["<pad>", "</s>", "<mask>", "."]
PIECES += [*_words("bdfg", "aeo"), *_words("klmn", "iue"), *_words("xzqw", "yao")]
SPECIALS = {"pad": PAD, "eos": EOS, "mask": MASK}


@dataclass(frozen=True)
class Pair:
    id: str
    source: list
    target: list
    kind: str = "clean"


def sentence(rng):
    return rng.choices(range(WORDS), [1 / (i + 8) for i in range(WORDS)], k=rng.randint(6, 11))


def make_pairs(count, bad=(), seed=0):
    rng = random.Random(seed)
    pairs = []
    for number, kind in enumerate([*bad, *["clean"] * (count - len(bad))]):
        words, other = sentence(rng), [TARGET + word for word in sentence(rng)]
        source, target = ([side + word for word in words] + [STOP] for side in (SOURCE, TARGET))
        target = {
            "misaligned": [*other[: len(words)], STOP],
            "cut-off": target[:2],
            "extra-text": [*target, *other, STOP],
            "untranslated": source,
            "wrong-language": [*(FOREIGN + word for word in words), STOP],
            "junk": [target[0]] * len(target),
        }.get(kind, target)
        pairs.append(Pair(f"row-{number}", source, target, kind))
    rng.shuffle(pairs)
    return pairs


def pad(rows, value):
    width = max(map(len, rows))
    return torch.tensor([row + [value] * (width - len(row)) for row in rows])


def forward(pairs, task, skill, seed):
    """The batch, and logits that favour the true translation by `skill` nats."""
    generator = torch.Generator().manual_seed(seed)
    truth = [[t + WORDS * (t != STOP) for t in pair.source] + [EOS] for pair in pairs]
    labels = inputs = [[*pair.target, EOS] for pair in pairs]
    if task == "seq2seq":
        inputs = [[*pair.source, EOS] for pair in pairs]
    elif task == "causal":
        inputs = [pair.source + row for pair, row in zip(pairs, labels, strict=True)]
        labels = [[-100] * len(p.source) + row for p, row in zip(pairs, labels, strict=True)]
        truth = [p.source[1:] + row for p, row in zip(pairs, truth, strict=True)]
    inputs, labels = pad(inputs, PAD), pad(labels, -100)
    batch = {"attention_mask": inputs != PAD, "input_ids": inputs, "labels": labels}
    if task == "masked":
        blank = (torch.rand(labels.shape, generator=generator) < 0.4) & (labels > STOP)
        batch |= {"input_ids": inputs.masked_fill(blank, MASK)}
        batch |= {"labels": labels.masked_fill(~blank, -100)}
    length = labels.shape[1]
    wanted = torch.tensor([(row + [EOS] * length)[:length] for row in truth])
    logits = torch.randn(len(pairs), length, len(PIECES), generator=generator)
    boost = skill * (0.7 + 0.6 * torch.rand(len(pairs), length, 1, generator=generator))
    return batch, logits.scatter_add(2, wanted[..., None], boost)


def open_dumper(path, task="seq2seq", pieces=PIECES, **options):
    options = {"every": 1, "spikes": 0, "strict": True, "special_ids": SPECIALS} | options
    return Dumper(path, pieces, task=task, **options)


def record(path, pairs, task="seq2seq", skill=lambda step: 9.0, split="train", **options):
    with open_dumper(path, task, **options) as dumper:
        for step, start in enumerate(range(0, len(pairs), 20), 1):
            group = pairs[start : start + 20]
            batch, logits = forward(group, task, skill(step), step)
            dumper.record(step, batch, logits, example_ids=[p.id for p in group], split=split)
            if step % 10 == 0:
                dumper.flush()
    return path


def ranking_of(dump):
    return with_text(dump, pl.concat(Ranking(dump)))


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])
