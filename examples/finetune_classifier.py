"""Fine-tune a text classifier with Trainer. The corpus has a text, and then its class.

Run it from the repository's root: python -m examples.finetune_classifier CORPUS
"""

import argparse

from datasets import Dataset
from transformers import (
    AutoModelForSequenceClassification,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
    set_seed,
)

from analyze.corpus import Row
from dumper import DumperCallback
from examples import finetuning


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    model = "sentence-transformers/all-MiniLM-L6-v2"
    parser = finetuning.parser(__doc__, model=model, batch_size=32, rate=1e-4)
    # A classifier's logits are few, and a label can be checked only on a recorded step.
    parser.set_defaults(every=1, held_out=256, columns="1,2")
    return parser.parse_args(arguments)


def build(options: argparse.Namespace) -> Trainer:
    set_seed(options.seed)  # the head is drawn before the trainer seeds
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    train, held_out = finetuning.load_rows(
        options, paired=True, length=lambda row: len(tokenizer.encode(row.source))
    )
    classes = sorted({row.target for row in train + held_out})
    model = AutoModelForSequenceClassification.from_pretrained(
        options.model, id2label=dict(enumerate(classes))
    )

    def encoded(rows: list[Row]) -> Dataset:
        return Dataset.from_list(
            [
                {"row": row.number, "label": classes.index(row.target), **tokenizer(row.source)}
                for row in rows
            ]
        )

    return Trainer(
        model,
        TrainingArguments(**finetuning.training_settings(options) | {"logging_steps": 50}),
        train_dataset=encoded(train),
        eval_dataset=encoded(held_out),
        processing_class=tokenizer,
    )


def main() -> None:
    options = parse()
    trainer = build(options)
    DumperCallback(
        options.output, every=options.every, id_column="row", eval_examples=options.held_out
    ).attach(trainer)
    trainer.train()


if __name__ == "__main__":
    main()
