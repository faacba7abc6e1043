"""Continue training distilroberta-base as a masked language model with Trainer.

Run it from the repository's root: python -m examples.finetune_mlm CORPUS
"""

import argparse

from datasets import Dataset
from transformers import (
    AutoModelForMaskedLM,
    AutoTokenizer,
    DataCollatorForLanguageModeling,
    Trainer,
    TrainingArguments,
)

from analyze.corpus import Row
from dumper import DumperCallback, Probes
from examples import finetuning


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    model = "distilbert/distilroberta-base"
    return finetuning.parser(__doc__, model=model, batch_size=8, rate=5e-5).parse_args(arguments)


def build(options: argparse.Namespace) -> tuple[Trainer, Probes]:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForMaskedLM.from_pretrained(options.model)

    def encode(row: Row) -> dict[str, object]:
        return {"row": row.number, **tokenizer(row.target)}

    def length(row: Row) -> int:
        return len(tokenizer(row.target, verbose=False)["input_ids"])

    train, held_out = finetuning.load_rows(options, paired=False, length=length)
    trainer = Trainer(
        model,
        TrainingArguments(**finetuning.training_settings(options)),
        data_collator=DataCollatorForLanguageModeling(tokenizer),
        train_dataset=Dataset.from_list([encode(row) for row in train]),
        eval_dataset=Dataset.from_list([encode(row) for row in held_out]),
        processing_class=tokenizer,
    )
    return trainer, Probes([row.target for row in held_out[:4]])


def main() -> None:
    options = parse()
    trainer, probes = build(options)
    callback = DumperCallback(options.output, every=options.every, id_column="row", probes=probes)
    callback.attach(trainer)
    trainer.train()


if __name__ == "__main__":
    main()
