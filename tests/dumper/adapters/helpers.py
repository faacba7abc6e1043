"""Tiny real models, a toy language, and ways to compare runs."""

import random

import peft
import polars as pl
import torch
import transformers as tf
import trl
from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers, processors

import analyze
from analyze.dump.probes import read_probes

SPECIAL = ["<pad>", "</s>", "<unk>", "<mask>", "<s>"]
WORDS = [f"w{number}" for number in range(43)]
SIZE = len(SPECIAL) + len(WORDS)
IDS = {"vocab_size": SIZE, "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 4}
CHAT = (
    "{% for turn in messages %}{{ 'w40 ' if turn.role == 'user' else 'w41 ' }}"
    "{{ turn.content }} </s> {% endfor %}{{ 'w41 ' if add_generation_prompt else '' }}"
)
# Weights far from zero, so that a wrong alignment or scale changes the loss.
DECODER = IDS | {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "initializer_range": 0.3,
}


def tokenizer(appends_eos=True):
    pieces = {piece: number for number, piece in enumerate(SPECIAL + WORDS)}
    core = Tokenizer(models.WordLevel(pieces, unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if appends_eos:
        core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    names = ["pad_token", "eos_token", "unk_token", "mask_token", "bos_token"]
    return tf.PreTrainedTokenizerFast(
        tokenizer_object=core,
        model_input_names=["input_ids", "attention_mask"],
        **dict(zip(names, SPECIAL, strict=True)),
    )


def texts(count=24, seed=0):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(4, 11))) for _ in range(count)]


def dataset(task, count=24, seed=0):
    encode, rows = tokenizer(), []
    for number, text in enumerate(texts(count, seed)):
        row = dict(encode(text))
        if task == "seq2seq":
            row["labels"] = encode(" ".join(text.split()[:0:-1]))["input_ids"]
        elif task == "causal":
            row["labels"] = row["input_ids"]
        rows.append({"uid": f"行-{number}", **row})
    return Dataset.from_list(rows)


def batches(task, count=3, seed=0):
    rows = list(dataset(task, 4 * count, seed).remove_columns("uid"))
    collate = tf.DataCollatorForSeq2Seq(tokenizer())
    return [dict(collate(rows[start : start + 4])) for start in range(0, len(rows), 4)]


def causal(kind="llama", **settings):
    tf.set_seed(0)
    config = tf.AutoConfig.for_model(kind, **{**DECODER, "attention_dropout": 0.1, **settings})
    return tf.AutoModelForCausalLM.from_config(config)


def seq2seq():
    tf.set_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return tf.T5ForConditionalGeneration(tf.T5Config(**IDS, **sizes, decoder_start_token_id=0))


def masked():
    tf.set_seed(0)
    return tf.RobertaForMaskedLM(tf.RobertaConfig(**DECODER))


def arguments(folder, kind=tf.TrainingArguments, **settings):
    defaults = {
        "max_steps": 3,
        "per_device_train_batch_size": 4,
        "per_device_eval_batch_size": 4,
        "learning_rate": 0.01,
        "logging_steps": 1,
        "save_strategy": "no",
        "report_to": "none",
        "disable_tqdm": True,
        "use_cpu": True,
        "bf16": False,
    }
    return kind(str(folder / "checkpoints"), **(defaults | settings))


def trainer(folder, callbacks, task="causal", *, model=None, kind=None, given=None, **settings):
    words = tokenizer()
    if model is None:
        model = {"causal": causal, "seq2seq": seq2seq, "masked": masked}[task]()
    if task == "masked":
        collator = tf.DataCollatorForLanguageModeling(words, mlm_probability=0.4)
    else:
        collator = tf.DataCollatorForSeq2Seq(words, model if task == "seq2seq" else None)
    is_seq2seq = task == "seq2seq"
    parts = {
        "data_collator": collator,
        "train_dataset": dataset(task),
        "eval_dataset": dataset(task, 12, seed=1),
        "processing_class": words,
    }
    kind = kind or (tf.Seq2SeqTrainer if is_seq2seq else tf.Trainer)
    args = tf.Seq2SeqTrainingArguments if is_seq2seq else tf.TrainingArguments
    return kind(
        model, arguments(folder, args, **settings), callbacks=callbacks, **(parts | (given or {}))
    )


def sft(folder, callbacks, model, lora=False, **settings):
    rows = [{"uid": 100 + number, "text": text} for number, text in enumerate(texts(48))]
    return trl.SFTTrainer(
        model,
        arguments(folder, trl.SFTConfig, **{"activation_checkpointing": False, **settings}),
        train_dataset=Dataset.from_list(rows),
        eval_dataset=Dataset.from_list(rows[:8]),
        processing_class=tokenizer(appends_eos=False),  # SFTTrainer does
        peft_config=peft.LoraConfig(task_type="CAUSAL_LM", lora_dropout=0.1) if lora else None,
        callbacks=callbacks,
    )


def trained(trainer):
    trainer.train()
    return trainer


def logged(trainer, name="loss"):
    return [entry[name] for entry in trainer.state.log_history if name in entry]


def records(path, split="train"):
    frame = analyze.load(path).records.filter(split=split).collect()
    return frame.sort("step", "process", "micro_batch", "row", "offset")


def probes(path):
    return read_probes(analyze.load(path))


def skipped_probes(path):
    return {why for frame in analyze.load(path).read("skipped_probes") for why in frame["reason"]}


def assert_scored_by(model, rows):
    """Each default probe has the loss that the model itself computes for it."""
    assert len(rows)
    for row in rows.iter_rows(named=True):
        names = ("input_ids", "labels", "decoder_input_ids", "token_type_ids")
        with torch.no_grad():
            output = model.eval()(
                **{name: torch.tensor([row[name]]) for name in names if row[name]}
            )
        nll = -torch.tensor(row["label_logprob"]).mean()
        torch.testing.assert_close(nll, output.loss, rtol=1e-5, atol=1e-5)


def micro_batches(path, split="train"):
    return records(path, split).unique(["step", "process", "micro_batch"], maintain_order=True)


def nll_by_step(path, split="train"):
    """From the stored log-probabilities, as a reader would compute it."""
    tokens = analyze.load(path).tokens.filter(split=split)
    return tokens.group_by("step").agg(nll=-pl.mean("label_logprob")).sort("step").collect()["nll"]


def scalars(path, name):
    frame = analyze.load(path).scalars.filter(name=name, split="train")
    return frame.sort("step").collect()["value"].to_list()


def assert_same_weights(first, second):
    theirs = second.state_dict()
    for name, weight in first.state_dict().items():
        assert torch.equal(weight, theirs[name]), name


def figures(path):
    """What a trainer's log should get, by step."""
    curve = analyze.statistics(analyze.load(path)).curves.filter(split="train")
    return {
        row["step"]: {f"ranklens/{name}": row[name] for name in ("top1", "median_rank")}
        for row in curve.iter_rows(named=True)
    }
