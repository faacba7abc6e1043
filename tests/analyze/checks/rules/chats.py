"""Dumps of hand-made chats, with a small byte-level tokenizer and random logits."""

import functools
import random

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

from dumper import Dumper
from tests.analyze.checks.helpers import WORDS, check

CHATML = (
    "{% if messages[0].role != 'system' %}<|im_start|>system\nBe brief.<|im_end|>\n{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>{{ '\n' }}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant{{ '\n' }}{% endif %}"
)
SPECIALS = ("<pad>", "<s>", "</s>", "<|im_start|>", "<|im_end|>")
SYSTEM = ("<|im_start|>system\nBe brief.<|im_end|>\n", False)
HEADER = ("<|im_start|>assistant\n", False)


def words(rng, low=4, high=12):
    return " ".join(word[1:] for word in rng.choices(WORDS, k=rng.randrange(low, high))) + "."


@functools.cache
def _backend():
    inner, rng = Tokenizer(models.BPE()), random.Random(0)
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        special_tokens=list(SPECIALS),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    texts = [words(rng) for _ in range(600)] + ["system\nuser\nassistant\ntool"]
    inner.train_from_iterator(texts, trainer)
    return inner.to_str()


def tokenizer(template=CHATML, eos="<|im_end|>"):
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_backend()),
        pad_token="<pad>",
        bos_token="<s>",
        eos_token=eos,
        chat_template=template,
    )


def turn(role, text, learned=False):
    return [
        (f"<|im_start|>{role}\n", False),
        (f"{text}<|im_end|>", learned),
        ("\n", False),
    ]


def exchange(rng):
    return [*turn("user", words(rng)), *turn("assistant", words(rng), True)]


def chat(rng):
    return [SYSTEM, *exchange(rng)]


def record(path, parts=chat, tok=None, edit=None, steps=6, splits=None, **options):
    """`parts(rng)` gives a row as (text, whether it is learned), and `edit` changes its pairs."""
    tok, rng = tok or tokenizer(), random.Random(0)

    def batch(parts):
        rows = [
            [(id_, id_ if on else -100) for text, on in parts(rng) for id_ in tok.encode(text)]
            for _ in range(8)
        ]
        rows = [edit(row) for row in rows] if edit else rows
        padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, -100)
        ids, labels = padded.unbind(2)
        real = ids >= 0
        return {
            "input_ids": ids.where(real, tok.pad_token_id),
            "attention_mask": real,
            "labels": labels,
        }

    torch.manual_seed(0)
    with Dumper(
        path, tok, task="causal", every=1, spikes=0, top_k=2, strict=True, **options
    ) as dump:
        for step in range(1, steps + 1):
            for split, own in ({"train": parts} | (splits or {})).items():
                tensors = batch(own)
                logits = torch.randn(*tensors["labels"].shape, len(tok))
                dump.record(step, tensors, logits, split=split)
    return path


def found(path, *arguments, **options):
    """The one finding of such a run, or None."""
    findings = check(record(path, *arguments, **options)).findings
    assert len(findings) <= 1, [(item.code, item.message.en) for item in findings]
    return findings[0] if findings else None


def assert_named(finding, code, severity, words):
    assert finding, "nothing was found"
    assert (finding.code, finding.severity) == (code, severity), finding.message.en
    assert words in f"{finding.message.en} {finding.fix.en}", finding.message.en
