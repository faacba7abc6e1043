"""The texts of the reproductions, and their encoding as training rows."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Pair = tuple[str, str]
Row = dict[str, Any]

INSTRUCTION = "Put this into English. "
IGNORED = -100


@dataclass(frozen=True)
class Texts:
    """Shuffled public texts. Pretraining takes the end of each list, and the cases the start."""

    short: list[Pair]  # English and German
    long: list[Pair]
    questions: list[Pair]

    @classmethod
    def read(cls, folder: Path) -> "Texts":
        lines = (folder / "tatoeba-en-de.tsv").read_text(encoding="utf-8").splitlines()
        pairs = list(dict(line.split("\t")[:2] for line in lines).items())
        with (folder / "dolly.jsonl").open(encoding="utf-8") as file:
            dolly = [(row["instruction"], row["response"]) for row in map(json.loads, file)]
        texts = cls(
            [pair for pair in pairs if len(pair[0]) <= 28],
            [pair for pair in pairs if 55 <= len(pair[1]) <= 75],
            [pair for pair in dolly if len(pair[0]) + len(pair[1]) <= 180],
        )
        for part in (texts.short, texts.long, texts.questions):
            random.Random(0).shuffle(part)
        return texts

    def old_task(self, start: int, stop: int) -> list[Pair]:
        """What the base model can do: put English into German."""
        return [(f"Say it in German. {en}", de) for en, de in self.short[start:stop]]

    def new_task(self, start: int, stop: int, instruction: str = INSTRUCTION) -> list[Pair]:
        return [(instruction + de, en) for en, de in self.short[start:stop]]

    def general(self, start: int, stop: int) -> list[Pair]:
        """Chats of the kinds that the base model was trained on. One in three is a question."""
        return self.old_task(start + 6000, stop + 6000) + self.questions[start // 2 : stop // 2]

    def mixture(self) -> list[Pair]:
        """The usual training set: the new task, with general chats so that nothing is forgotten."""
        return self.new_task(200, 1400) + self.general(100, 366)


def row(prompt: list[int], answer: list[int]) -> Row:
    """A causal row with the loss on the answer only."""
    ids = prompt + answer
    labels = [IGNORED] * len(prompt) + answer
    return {"input_ids": ids, "attention_mask": [1] * len(ids), "labels": labels}


def prompt_ids(tokenizer: Any, question: str) -> list[int]:
    messages = [{"role": "user", "content": question}]
    text = tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    return tokenizer.encode(text)


def chats(tokenizer: Any, pairs: list[Pair]) -> list[Row]:
    return [
        row(prompt_ids(tokenizer, question), tokenizer.encode(answer + tokenizer.eos_token))
        for question, answer in pairs
    ]


def documents(tokenizer: Any, texts: list[str]) -> list[Row]:
    return [row([], tokenizer.encode(text)) for text in texts]


def translations(tokenizer: Any, pairs: list[Pair]) -> list[Row]:
    return [dict(tokenizer(source, text_target=target)) for source, target in pairs]
