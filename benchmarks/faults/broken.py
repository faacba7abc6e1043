"""Reproductions of every kind of fault."""

import html
from functools import partial
from typing import Any

from benchmarks.faults import hooks as h
from benchmarks.faults import orders
from benchmarks.faults.recipe import Recipe

GPT2 = partial(Recipe, form="lines", family="gpt2", model="gpt2")
LLAMA = partial(Recipe, form="lines", family="llama", model="llama")
LOOP = partial(Recipe, form="lines", family="llama", model="torch", own_shift=True)
CHAT = partial(Recipe, form="chat", family="chatml", model="llama", corpus="chat", batch=8)
BART = partial(Recipe, form="pairs", family="bart", model="bart")
T5 = partial(Recipe, form="pairs", family="t5", model="t5")
SEQ = partial(Recipe, form="pairs", family="t5", model="torch")
NLLB = partial(Recipe, form="pairs", family="nllb", model="bart")
BERT = partial(Recipe, form="masked", family="bert", model="bert")
DISTILGPT2 = partial(GPT2, model="distilbert/distilgpt2", steps=8, batch=4, rate=5e-5, every=1)


def _alignment() -> list[Recipe]:
    twice, never, start = "labels-shifted-twice", "labels-not-shifted", "decoder-start-missing"
    visible, unmasked = "answer-visible", h.switch_off("masked")
    quickly: dict[str, Any] = {"dropout": 0, "rate": 8e-3}
    return [
        GPT2(twice, "data and loss both shift", example=h.shift_labels),
        CHAT(twice, "a tenth of rows, no tokenizer", example=h.shift_labels, share=0.1,
             vocabulary="none"),
        BART(twice, "causal loss on seq2seq", loss=h.entropy(shift=True)),
        LOOP(twice, "loop and loss both shift, mid-run", loss=h.entropy(shift=True), onset=14),
        LLAMA(never, "the loss does not shift", loss=h.entropy(shift=False)),
        LOOP(never, "labels copy the inputs", example=h.labels_are_inputs),
        T5(never, "decoder is fed its labels, mid-run", example=h.feed_labels, onset=25),
        T5(start, "sliced labels", example=h.slice_off_first),
        SEQ(start, "no tokenizer", example=h.slice_off_first, vocabulary="none"),
        T5(start, "a tenth of rows, Chinese", example=h.slice_off_first, share=0.1,
           corpus="chinese"),
        LOOP(visible, "decoder without a mask", tamper=unmasked, steps=400),
        SEQ(visible, "seq2seq without a target mask", tamper=unmasked, steps=400, **quickly),
        CHAT(visible, "chat without a mask", model="torch", corpus="german", tamper=unmasked,
             steps=400, batch=16, **quickly),
    ]  # fmt: skip


def _masks() -> list[Recipe]:
    eos, padding, empty = "eos-masked", "padding-in-loss", "no-targets"
    moved, attention, masked = "loss-mask-misplaced", "attention-mask-wrong", "masked-lm-targets"
    return [
        GPT2(eos, "pad is EOS", padded=h.mask_by_id),
        CHAT(eos, "two turns, left padding", family="llama-pad-eos", padded=h.mask_by_id, turns=2,
             left_padding=True),
        GPT2(eos, "a tenth of rows, no tokenizer", padded=h.mask_by_id, share=0.1,
             vocabulary="none"),
        BART(padding, "pad left in the labels", padded=h.pad_labels),
        GPT2(padding, "pad is EOS, mid-run", padded=h.labels_are_inputs, onset=20),
        T5(padding, "a tenth of rows, no tokenizer", padded=h.pad_labels, share=0.1,
           vocabulary="none"),
        CHAT(empty, "marker not found in a tenth", example=h.drop_labels, share=0.1),
        CHAT(empty, "truncation eats the answer", example=h.keep(slice(26))),
        BERT(empty, "masked LM, half of rows", example=h.drop_labels, share=0.5, corpus="chat"),
        CHAT("prompt-in-loss", "ChatML", example=h.labels_are_inputs),
        CHAT("prompt-in-loss", "Alpaca, no template", family="alpaca",
             example=h.labels_are_inputs),
        CHAT(moved, "starts late", example=h.start_at(2)),
        CHAT(moved, "starts in the question, a tenth", family="llama", example=h.start_at(-12),
             share=0.1),
        CHAT(moved, "separator token, mid-run", family="separated", example=h.start_at(3),
             onset=10),
        CHAT(attention, "holes at EOS", family="llama-pad-eos", turns=2, padded=h.attend_by_id),
        BART(attention, "padding attended", padded=h.attend_all),
        LLAMA(attention, "wrong side, a tenth, no tokenizer", padded=h.flip_mask, share=0.1,
              vocabulary="none"),
        BERT(masked, "unmasked tokens stay", example=h.supervise_unmasked),
        BERT(masked, "a tenth of rows, Chinese", example=h.supervise_unmasked, share=0.1,
             corpus="chinese"),
        BERT(masked, "nothing is masked", example=h.forget_to_mask, vocabulary="none"),
    ]  # fmt: skip


def _boundaries() -> list[Recipe]:
    spelled, cut = "special-token-as-text", "targets-truncated"
    return [
        CHAT("bos-doubled", "template and tokenizer", family="llama", example=h.double_first),
        LLAMA("bos-doubled", "a tenth of rows, bare tokenizer", example=h.double_first, share=0.1,
              vocabulary="bare"),
        BERT("bos-doubled", "CLS, mid-run", example=h.double_first, onset=30),
        LLAMA("bos-missing", "stripped", example=h.keep(slice(1, None))),
        CHAT("bos-missing", "a tenth of rows", family="llama", example=h.keep(slice(1, None)),
             share=0.1),
        GPT2("eos-missing", "never appended", example=h.keep(slice(-1))),
        T5("eos-missing", "a tenth of rows", example=h.keep(slice(-1)), share=0.1),
        LLAMA("eos-missing", "mid-run, no tokenizer", example=h.keep(slice(-1)), onset=30,
              vocabulary="none"),
        GPT2(spelled, "endoftext in pieces", example=h.spell_eos),
        T5(spelled, "a tenth of rows", example=h.spell_eos, share=0.1),
        CHAT(cut, "chat at a cap", example=h.keep(slice(56))),
        T5(cut, "labels at a cap, mid-run", example=h.keep(slice(10)), onset=12),
        BART(cut, "cut, then EOS is added", example=h.cut_before_eos),
    ]  # fmt: skip


def _text() -> list[Recipe]:
    mismatch, tag, unrelated = "tokenizer-mismatch", "language-tag", "pairs-unrelated"
    return [
        DISTILGPT2(mismatch, "distilgpt2, other ids", example=h.retokenize, corpus="chat"),
        LLAMA(mismatch, "trained model, mid-run", example=h.retokenize, warm_steps=200, onset=16),
        T5(mismatch, "labels in the source's pieces", example=h.source_pieces),
        SEQ("unknown-tokens", "small word list", family="words"),
        T5("unknown-tokens", "a tenth in another script", text=h.chinese_answer, share=0.1),
        NLLB(tag, "missing from the labels", example=h.keep(slice(1, None))),
        NLLB(tag, "last instead of first", example=h.tag_last),
        NLLB(tag, "German tag on Chinese, a tenth", example=h.tag_as("de"), corpus="chinese",
             share=0.1, family="mbart"),
        NLLB(tag, "the source's tag on the target", example=h.source_tag),
        BART(unrelated, "all rows", text=h.other_answer),
        T5(unrelated, "mid-run, Chinese", text=h.other_answer, onset=25, corpus="chinese",
           every=1),
        SEQ(unrelated, "a tenth of rows", text=h.other_answer, share=0.1, steps=200, every=1),
        BART("text-garbled", "Latin-1, Chinese", text=h.answer(h.as_latin1), corpus="chinese",
             share=0.1),
        GPT2("text-garbled", "entities", text=h.answer(lambda text: html.escape(f'"{text}"'))),
        GPT2("text-garbled", "replacement characters, mid-run", text=h.answer(h.as_ascii),
             corpus="chinese", onset=20),
        CHAT("template-debris", "a list", text=h.answer(lambda text: str([text]))),
        CHAT("template-debris", "empty answers in a tenth", text=h.answer(lambda text: ""),
             share=0.1),
        LLAMA("template-debris", "messages as text",
              text=h.answer(lambda text: str([{"role": "user", "content": text}]))),
    ]  # fmt: skip


def _training() -> list[Recipe]:
    repeated, order, zero = "data-repeated", "data-not-shuffled", "learning-rate-zero"
    collapsed, ignored = "predictions-collapsed", "source-ignored"
    return [
        GPT2(repeated, "four workers", order=orders.unsharded_workers),
        T5(repeated, "two ranks", order=orders.from_the_top, processes=2),
        LLAMA(repeated, "a resume replays", order=orders.from_the_top, restart=21),
        BART(order, "sorted file", order=orders.file_order, rows=100_000),
        GPT2(order, "one file, then another", order=orders.one_file_then_another,
             steps=100, every=1),
        LLAMA("non-finite", "logits overflow mid-run", tamper=h.overflow_head, onset=35),
        GPT2("non-finite", "the scale keeps falling", loss=h.overflowing, loss_scale=2.0**16,
             onset=25, batch=4),
        GPT2(zero, "schedule ends early", schedule=lambda step: max(0, 1 - step / 25),
             optimizer=True),
        BERT(zero, "zero throughout", schedule=lambda step: 0, optimizer=True),
        T5(zero, "rate not recorded", schedule=lambda step: max(0, 1 - step / 12),
           optimizer=False),
        BART("weights-frozen", "optimizer holds copies", tamper=h.optimize_copies),
        LLAMA("weights-frozen", "mid-run", tamper=h.optimize_copies, onset=15, optimizer=True),
        LLAMA("token-not-learned", "fresh row in a frozen head", tamper=h.freeze_eos,
              warm_steps=200, steps=100, rate=2e-3),
        LLAMA("token-not-learned", "frozen row, from scratch", tamper=h.freeze_eos_row, steps=300),
        BART(collapsed, "rate 0.3", rate=0.3, steps=200),
        BERT(collapsed, "masked LM, rate 0.1", rate=0.1, optimizer=True),
        BART(collapsed, "the rate jumps mid-run", steps=300,
             schedule=lambda step: 1 if step < 150 else 100),
        SEQ(ignored, "no dropout", tamper=h.switch_off("reads_source"), dropout=0),
        BART(ignored, "zeroed encoder, no dropout", tamper=h.zero_encoder, dropout=0),
        SEQ(ignored, "mid-run, dropout", tamper=h.switch_off("reads_source"), onset=240,
            steps=320, every=20),
        BART(ignored, "from the start, dropout", tamper=h.zero_encoder, steps=300),
        LLAMA("loss-mismatch", "divided twice", loss=h.entropy(times=0.25)),
        T5("loss-mismatch", "multiplied, mid-run", loss=h.entropy(times=2), onset=8),
        CHAT("loss-mismatch", "mean over all positions", loss=h.over_all_positions),
    ]  # fmt: skip


def broken() -> list[Recipe]:
    return [*_alignment(), *_masks(), *_boundaries(), *_text(), *_training()]
