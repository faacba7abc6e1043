"""Train a seq2seq, causal or masked model on a file of soft labels, with Trainer.

analyze score TEACHER CORPUS -o scored
analyze soft-labels scored -o soft.parquet
python -m examples.soft_labels soft.parquet STUDENT
"""

import argparse
from typing import Any

import torch
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    Trainer,
    TrainingArguments,
)

from dumper import SoftLabelCollator, SoftLabels, soft_label_loss

MODELS = {
    "seq2seq": AutoModelForSeq2SeqLM,
    "causal": AutoModelForCausalLM,
    "masked": AutoModelForMaskedLM,
}


class SoftLabelTrainer(Trainer):
    def __init__(self, *args: Any, shift: bool, weight: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.shift, self.weight = shift, weight
        # Have Trainer count a step's targets, so that accumulation weighs them all alike.
        self.model_accepts_loss_kwargs = True

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        lists = inputs.pop("topk_ids"), inputs.pop("topk_logprobs")
        outputs = model(**inputs)
        loss = soft_label_loss(
            outputs.logits,
            inputs["labels"],
            *lists,
            shift=self.shift,
            weight=self.weight,
            num_items_in_batch=num_items_in_batch,
        )
        if num_items_in_batch is not None and self.args.average_tokens_across_devices:
            # The count is then of all processes, and their gradients get averaged too.
            loss = loss * self.accelerator.num_processes
        return (loss, outputs) if return_outputs else loss


def parse(arguments: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("file", help="the file that `analyze soft-labels` wrote")
    add("model", help="the student, with the teacher's vocabulary: a hub name or a folder")
    add("--output", default="student", help="where to save the trained model")
    add("--weight", type=float, default=0.5, help="the weight of the soft labels, from 0 to 1")
    add("--steps", type=int, default=500, help="optimizer steps")
    add("--batch-size", type=int, default=16, help="examples per micro-batch")
    add("--accumulate", type=int, default=1, help="micro-batches per step")
    add("--learning-rate", type=float, default=1e-4, help="the peak learning rate")
    return parser.parse_args(arguments)


def build(options: argparse.Namespace) -> SoftLabelTrainer:
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    rows = SoftLabels(options.file, tokenizer)
    pad = tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
    arguments = TrainingArguments(
        options.output,
        remove_unused_columns=False,  # the model takes no lists, so Trainer would drop them
        max_steps=options.steps,
        per_device_train_batch_size=options.batch_size,
        gradient_accumulation_steps=options.accumulate,
        learning_rate=options.learning_rate,
        logging_steps=max(1, options.steps // 10),
        save_strategy="no",
        report_to="none",
        use_cpu=not torch.accelerator.is_available(),
    )
    return SoftLabelTrainer(
        MODELS[rows.task].from_pretrained(options.model),
        arguments,
        data_collator=SoftLabelCollator(pad),
        train_dataset=rows,
        processing_class=tokenizer,
        shift=rows.shift,
        weight=options.weight,
    )


def main() -> None:
    trainer = build(parse())
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
