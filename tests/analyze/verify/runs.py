"""Tiny fine-tunes with their dumps, and ways to export them."""

import copy
import functools
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from torch.nn.utils.rnn import pad_sequence

import analyze
from benchmarks.faults.corpora import generated
from dumper import Dumper

PAD, START, END, DONE = range(4)
TURNS = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
TEMPLATE = "{{ 'Translate.\n' }}" + TURNS
EARLIER, LAST = 10, 20
SIZES = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1}


@functools.cache
def pairs():
    short = [pair for pair in generated(0, 1500)["german"] if len(pair[0]) < 32]
    return random.Random(0).sample(short, len(short))


@functools.cache
def _tokenizer():
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=512,
        special_tokens=["<pad>", "<|im_start|>", "<|im_end|>", "<done>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    inner.train_from_iterator(
        [f"user\n{a}\nassistant\n{b}\nTranslate" for a, b in pairs()], trainer
    )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner,
        pad_token="<pad>",
        eos_token="<|im_end|>",
        chat_template=TEMPLATE,
        model_input_names=["input_ids", "attention_mask"],
    )


def tokenizer(template=TEMPLATE, adds="$A"):
    """A new copy. `adds` is what it makes of a text, as in "$A <|im_end|>"."""
    made = copy.deepcopy(_tokenizer())
    made.chat_template = template
    specials = [("<|im_end|>", END), ("<pad>", PAD)]
    made.backend_tokenizer.post_processor = processors.TemplateProcessing(adds, None, specials)
    return made


def encode(text):
    return _tokenizer().encode(text)


def chat_row(question, answer):
    messages = [{"role": "user", "content": question}]
    prompt = encode(
        _tokenizer().apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    )
    reply = [*encode(answer), DONE, END]
    return {"input_ids": prompt + reply, "labels": [-100] * len(prompt) + reply}


def batches(rows, steps, size=16):
    for step in range(steps):
        chosen = [rows[(step * size + at) % len(rows)] for at in range(size)]
        chosen = [row | {"attention_mask": [1] * len(row["input_ids"])} for row in chosen]
        batch = {name: [torch.tensor(row[name]) for row in chosen] for name in chosen[0]}
        yield {
            name: pad_sequence(items, True, -100 if name == "labels" else 0)
            if items[0].ndim
            else torch.stack(items)
            for name, items in batch.items()
        }


def train(model, rows, steps, rate, dump=None, on_save=None):
    optimizer = torch.optim.Adam(model.train().parameters(), rate)
    for step, batch in enumerate(batches(rows, steps), 1):
        outputs = model(**batch)
        if dump:
            dump.record(step, batch, outputs)
        outputs.loss.backward()
        # As with a warm-up, the first step leaves the base model as it is.
        optimizer.param_groups[0]["lr"] = rate * (step > 1)
        optimizer.step()
        optimizer.zero_grad()
        if on_save and step in (EARLIER, LAST):
            on_save(step)
    return model


@dataclass
class Run:
    dump: Any
    weights: dict[int, Any]  # by step; 0 is the base model

    def model(self, step=LAST, scale=1.0):
        """A copy of a checkpoint, with its change from the base model multiplied by `scale`."""
        model = copy.deepcopy(self.weights[step])
        if scale != 1:
            for own, base in zip(model.parameters(), self.weights[0].parameters(), strict=True):
                own.data = base.data.lerp(own.data, scale)
        return model.eval()

    def verify(self, model, *args, **options):
        return analyze.verify(model, self.dump, *args, **options)


def fine_tune(folder, model, rows, words=None, rate=3e-3, steps=LAST, **options):
    weights, states = {0: copy.deepcopy(model)}, {}
    with Dumper(folder, words or tokenizer(), model=model, strict=True, **options) as dump:

        def save(step):
            dump.checkpoint(step, f"checkpoint-{step}")
            states[step] = copy.deepcopy(model.state_dict())

        train(model, rows, steps, rate, dump, save)
    for step, state in states.items():
        weights[step] = copy.deepcopy(weights[0])
        weights[step].load_state_dict(state)
    return Run(analyze.load(folder), weights)


@functools.cache
def _chat_base():
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(_tokenizer()),
        num_attention_heads=2,
        max_position_embeddings=256,
        bos_token_id=None,
        eos_token_id=END,
        **SIZES,
    )
    rows = [chat_row(question, question) for question, _ in pairs()]
    return train(transformers.LlamaForCausalLM(config), rows, 30, 1e-2)


def chat_base():
    """It has learned to answer in English."""
    return copy.deepcopy(_chat_base())


def chat_rows():
    return [chat_row(*pair) for pair in pairs()]


def export(folder: Path, model, words=None):
    model.save_pretrained(folder)
    (words or tokenizer()).save_pretrained(folder)
    return folder


def causes(result):
    return [(finding.code, finding.cause) for finding in result.findings]
