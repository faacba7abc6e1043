"""Dumps of a scripted model: the real Dumper, on logits that say what each test needs."""

import random
from dataclasses import dataclass, field

import torch

import analyze
from analyze.synonyms.files import read_thesaurus
from dumper import Dumper

SPECIALS = ["<pad>", "</s>", "<mask>"]


@dataclass
class Sentence:
    """Pieces with spaces between. `offers` gives other pieces' probabilities by position."""

    source: str
    target: str
    offers: dict = field(default_factory=dict)
    label: float = 0.9
    masked: tuple = ()
    shown: tuple = ()  # a masked model's targets that stay in its input


def write_dump(path, steps, task="seq2seq", split="corpus", extra=()):
    """`steps` is a list of batches of sentences, or of (split, batch)."""
    steps = [step if isinstance(step, tuple) else (split, step) for step in steps]
    pieces = dict.fromkeys([*SPECIALS, "▁", *extra])
    for _, batch in steps:
        for one in batch:
            offered = [piece for offers in one.offers.values() for piece in offers]
            pieces.update(dict.fromkeys([*one.source.split(), *one.target.split(), *offered]))
    ids = {piece: number for number, piece in enumerate(pieces)}
    roles = {"pad": 0, "eos": 1, "mask": 2}
    with Dumper(path, list(ids), task=task, every=1, special_ids=roles, spikes=0) as dump:
        for step, (name, batch) in enumerate(steps, 1):
            dump.record(step, *_tensors(batch, ids, task), split=name)
    return analyze.load(path, cache=False)


def _tensors(batch, ids, task):
    def padded(rows, value):
        width = max(map(len, rows))
        return torch.tensor([row + [value] * (width - len(row)) for row in rows])

    targets = [[ids[piece] for piece in one.target.split()] + [1] for one in batch]
    sources = [[ids[piece] for piece in one.source.split()] for one in batch]
    if task == "seq2seq":
        inputs, labels = [[*row, 1] for row in sources], targets
    elif task == "causal":
        inputs = [[1, *prompt, *row] for prompt, row in zip(sources, targets, strict=True)]
        labels = [[-100] * (len(p) + 1) + row for p, row in zip(sources, targets, strict=True)]
    else:
        hidden = [list(enumerate(row)) for row in targets]
        pairs = list(zip(hidden, batch, strict=True))
        inputs = [[2 if at in one.masked else x for at, x in row] for row, one in pairs]
        labels = [
            [x if at in one.masked + one.shown else -100 for at, x in row] for row, one in pairs
        ]
    chances = torch.full((len(batch), max(map(len, labels)), len(ids)), 1e-9)
    for row, one in enumerate(batch):
        first = len(sources[row]) if task == "causal" else 0
        for at, label in enumerate(targets[row]):
            offers = one.offers.get(at, {})
            own = min(one.label, 1 - sum(offers.values()))
            for piece, chance in offers.items():
                chances[row, first + at, ids[piece]] = chance
            chances[row, first + at, label] = own
            chances[row, first + at, 0] = max(1 - own - sum(offers.values()), 1e-9)
    inputs = padded(inputs, 0)
    tensors = {"input_ids": inputs, "attention_mask": inputs != 0, "labels": padded(labels, -100)}
    return tensors, chances.log()


SUBJECTS = {"ich": "▁I", "wir": "▁we", "sie": "▁they", "du": "▁you"}
TAILS = {
    "hier": "▁here", "dort": "▁there", "jetzt": "▁now", "dann": "▁then",
    "heute": "▁today", "morgen": "▁tomorrow", "auch": "▁too", "zweimal": "▁twice",
}  # fmt: skip


def either(choices, count=24, chance=0.4, seed=0):
    """Sentences in which the model is torn between `choices`: target pieces by their source."""
    rng = random.Random(seed)
    sentences = []
    for number in range(count):
        target = list(choices)[number % len(choices)]
        subject, tails = rng.choice(list(SUBJECTS)), rng.sample(list(TAILS), 2)
        others = {other.split()[0] for other in choices} - {target.split()[0]}
        sentences.append(
            Sentence(
                " ".join(f"▁{word.lower()}" for word in (subject, choices[target], *tails)),
                f"{SUBJECTS[subject]} ▁have ▁the {target} {' '.join(map(TAILS.get, tails))} .",
                {3: dict.fromkeys(sorted(others), chance / max(len(others), 1))},
            )
        )
    return sentences


def filler(count=700):
    """Enough sure sentences for a dump not to be too small to trust."""
    return [
        sentence
        for seed, word in enumerate(["house", "tree", "stone", "cloud"])
        for sentence in either({f"▁{word}": f"x{word}"}, count // 4 + 60, seed=seed)
    ]


def unordered(pairs):
    return {frozenset(pair) for pair in pairs.select("word", "synonym").iter_rows()}


def pair(word, other):
    return frozenset((word, other))


def read_pairs(path):
    return list(dict.fromkeys(pair[:2] for pair in read_thesaurus(path)))
