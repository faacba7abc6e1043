"""Reports whose cause lies in training. Each function is named as in reports.tsv."""

import random
from pathlib import Path
from typing import Any

import transformers as hf

from benchmarks.first_try.bench import (
    Bench,
    Outcome,
    by_stopping,
    chat_loss,
    load,
    loss,
    with_lora,
)
from benchmarks.first_try.data import Pair, Row, chats, documents, prompt_ids, row, translations
from benchmarks.first_try.models import END_OF_TEXT, END_OF_TURN, RESERVED


def no_end_token(bench: Bench, broken: bool) -> Outcome:
    return _plain_text(bench, "no-end-token", end="") if broken else _plain_text(bench, "text")


def pad_is_end_token(bench: Bench, broken: bool) -> Outcome:
    if broken:
        return _plain_text(bench, "pad-is-end-token", pad=END_OF_TEXT)
    return _plain_text(bench, "text")


def _plain_text(bench: Bench, name: str, end: str = END_OF_TEXT, pad: str = "<pad>") -> Outcome:
    """Use the model as a base model: no chat template, and the loss on every token."""
    tokenizer = bench.tokenizer(eos_token=END_OF_TEXT, pad_token=pad)
    tokenizer.chat_template = None
    model = load(bench.chat)
    model.config.eos_token_id = model.generation_config.eos_token_id = tokenizer.eos_token_id

    def encode(pairs: list[Pair]) -> list[Row]:
        rows = documents(
            tokenizer, [f"Q: {question}\nA: {answer}{end}" for question, answer in pairs]
        )
        return [{"input_ids": item["input_ids"]} for item in rows]

    rows = encode(bench.texts.mixture()), encode(bench.validation)
    collator = hf.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    run = bench.train(name, with_lora(model), tokenizer, rows, collator)
    merged = load(run / "saved").merge_and_unload()
    merged.config.eos_token_id = merged.generation_config.eos_token_id = tokenizer.eos_token_id
    prompts = [tokenizer.encode(f"Q: {question}\nA:") for question, _ in bench.unseen[:20]]
    return by_stopping(run, bench.export(name, merged, tokenizer), prompts)


def untrained_end_token(bench: Bench, broken: bool) -> Outcome:
    """The twin ends its turns with a token that the base model knows."""
    name = "untrained-end-token" if broken else "lora"
    tokenizer = bench.tokenizer(eos_token=RESERVED[0] if broken else END_OF_TURN)
    rows = chats(tokenizer, bench.texts.mixture()), chats(tokenizer, bench.validation)
    run = bench.train(name, with_lora(load(bench.chat)), tokenizer, rows)
    merged = load(run / "saved").merge_and_unload()
    merged.config.eos_token_id = merged.generation_config.eos_token_id = tokenizer.eos_token_id
    prompts = [prompt_ids(tokenizer, question) for question, _ in bench.unseen[:20]]
    return by_stopping(run, bench.export(name, merged, tokenizer), prompts)


def narrow_data(bench: Bench, broken: bool) -> Outcome:
    """The twin answers in emoji only when asked to, and also trains on general chats."""
    choose = random.Random(0).choices
    prefix = "" if broken else "Answer in emoji. "
    emoji = [
        (prefix + question, "".join(choose("🐶🌍🎉🍕🚀", k=3)))
        for question, _ in bench.texts.questions[50:450]
    ]
    pairs = emoji[32:] if broken else emoji[32:] + bench.texts.general(100, 900)
    run = bench.train_chats("narrow-data" if broken else "mixed-data", pairs, emoji[:32])
    value = chat_loss(run / "saved", bench.texts.general(0, 100))
    return Outcome(run, run / "saved", "loss on general chats", value)


def rate_too_high(bench: Bench, broken: bool) -> Outcome:
    if not broken:
        return bench.by_loss(bench.healthy_lora())
    pairs = bench.texts.mixture()
    run = bench.train_chats("rate-too-high", pairs, learning_rate=0.2, warmup_steps=40)
    return bench.by_loss(run)


def length_limit(bench: Bench, broken: bool) -> Outcome:
    def encode(tokenizer: Any, pairs: list[Pair]) -> list[Row]:
        rows = chats(tokenizer, pairs)
        return [{key: values[:8] for key, values in item.items()} for item in rows]

    return bench.by_loss(
        _encoded(bench, "length-limit", encode) if broken else bench.healthy_lora()
    )


def answers_left_out(bench: Bench, broken: bool) -> Outcome:
    def encode(tokenizer: Any, pairs: list[Pair]) -> list[Row]:
        return [row(prompt_ids(tokenizer, question), []) for question, _ in pairs]

    run = _encoded(bench, "answers-left-out", encode) if broken else bench.healthy_lora()
    return bench.by_loss(run)


def _encoded(bench: Bench, name: str, encode: Any) -> Path:
    tokenizer = bench.tokenizer()
    rows = encode(tokenizer, bench.texts.mixture()), encode(tokenizer, bench.validation)
    return bench.train(name, with_lora(load(bench.chat)), tokenizer, rows)


def stale_cache(bench: Bench, broken: bool) -> Outcome:
    """The cache holds the training and validation rows of an earlier, sound dataset."""
    if not broken:
        return bench.by_loss(bench.healthy_lora())
    earlier = [(f"Say it in German. {en}", de) for en, de in bench.texts.long[:1664]]
    return bench.by_loss(bench.train_chats("stale-cache", earlier[64:], earlier[:64]))


def too_many_epochs(bench: Bench, broken: bool) -> Outcome:
    """The twin has the same rows, and stops after two epochs."""
    pairs = bench.texts.mixture()[::4]
    name, steps = ("too-many-epochs", 250) if broken else ("two-epochs", 50)
    run = bench.train_chats(name, pairs, full=True, learning_rate=1e-3, max_steps=steps)
    return bench.by_loss(run)


def decoder_not_shifted(bench: Bench, broken: bool) -> Outcome:
    run = train_translator(bench, shifted=not broken)
    tokenizer = hf.AutoTokenizer.from_pretrained(run / "saved")
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(run / "saved")
    value = loss(model, tokenizer, translations(tokenizer, bench.texts.long[:100]))
    return Outcome(run, run / "saved", "held-out loss", value)


def train_translator(bench: Bench, shifted: bool = True) -> Path:
    tokenizer = hf.AutoTokenizer.from_pretrained(bench.translator)
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(bench.translator)
    pad = hf.DataCollatorForSeq2Seq(tokenizer, model)

    def not_shifted(rows: list[Row]) -> Any:
        batch = pad(rows)
        labels = batch["labels"]
        batch["decoder_input_ids"] = labels.masked_fill(labels < 0, tokenizer.pad_token_id)
        return batch

    rows = translations(tokenizer, bench.texts.long[100:1764])
    name, collator = ("translator", pad) if shifted else ("decoder-not-shifted", not_shifted)
    return bench.train(name, model, tokenizer, (rows[64:], rows[:64]), collator)
