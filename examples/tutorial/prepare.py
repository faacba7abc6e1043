"""Make the tutorial's base model and data, so that nothing has to be downloaded.

`base/` stands in for a model from the Hub: a tiny Llama, pretrained on plain sentences that say a
time in words. `train.jsonl` and `eval.jsonl` hold chats about the same subject.
"""

import json
import random
from pathlib import Path

import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast, set_seed

HOURS = "twelve one two three four five six seven eight nine ten eleven"
MINUTES = {5: "five", 10: "ten", 15: "quarter", 20: "twenty", 30: "half"}
QUESTIONS = ["Say {} in words.", "How do I say {} in English?", "What is {} in words?"]
ANSWERS = ["It is {}.", "That is {}.", "You say {}.", "We call it {}."]


def in_words(hour: int, minute: int) -> str:
    """14:45 is "quarter to three in the afternoon"."""
    part = "morning" if hour < 12 else "afternoon" if hour < 18 else "evening"
    if minute <= 30:
        return f"{MINUTES[minute]} past {HOURS.split()[hour % 12]} in the {part}"
    return f"{MINUTES[60 - minute]} to {HOURS.split()[(hour + 1) % 12]} in the {part}"


def write_chats(path: str, times: list[tuple[str, str]]) -> None:
    lines = []
    for digits, words in times:
        question = {"role": "user", "content": random.choice(QUESTIONS).format(digits)}
        answer = {"role": "assistant", "content": random.choice(ANSWERS).format(words)}
        lines.append(json.dumps({"messages": [question, answer]}) + "\n")
    Path(path).write_text("".join(lines), encoding="utf-8")


def train_tokenizer(texts: list[str]) -> PreTrainedTokenizerFast:
    bpe = ByteLevelBPETokenizer()
    special = ["<|end|>", "<|pad|>", "<|user|>", "<|assistant|>"]
    bpe.train_from_iterator(texts, min_frequency=1, special_tokens=special, show_progress=False)
    return PreTrainedTokenizerFast(tokenizer_object=bpe, eos_token="<|end|>", pad_token="<|pad|>")


def pretrain(tokenizer: PreTrainedTokenizerFast, sentences: list[str]) -> LlamaForCausalLM:
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=64,
        intermediate_size=128,
        num_hidden_layers=2,
        num_attention_heads=4,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        pad_token_id=tokenizer.pad_token_id,
    )
    model = LlamaForCausalLM(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)
    for _ in range(250):
        batch = tokenizer(random.sample(sentences, 16), padding=True, return_tensors="pt")
        labels = batch["input_ids"].masked_fill(batch["attention_mask"] == 0, -100)
        model(batch["input_ids"], labels=labels).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


torch.set_num_threads(1)  # with a model this small, more threads only wait for each other
set_seed(0)
times = [
    (f"{hour}:{minute:02}", in_words(hour, minute))
    for hour in range(6, 23)
    for minute in (5, 10, 15, 20, 30, 40, 45, 50, 55)
]
random.shuffle(times)
write_chats("train.jsonl", times[:96])
write_chats("eval.jsonl", times[96:])

sentences = [
    f"{subject} at {digits}, which is {words}."
    for subject in ("The train leaves", "We meet", "The next film starts", "Call me")
    for digits, words in times
]
tokenizer = train_tokenizer(sentences + QUESTIONS + ANSWERS)
pretrain(tokenizer, sentences).save_pretrained("base")
tokenizer.save_pretrained("base")
print("Wrote base/, train.jsonl and eval.jsonl")
