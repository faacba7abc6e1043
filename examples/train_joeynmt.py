"""Record a JoeyNMT run. This is a recipe for any toolkit that is not built on transformers.

Use it in place of `python -m joeynmt`, in one process on one device:

    python examples/train_joeynmt.py train config.yaml
    analyze report MODEL_DIR/dumps

With another toolkit, find the same three things: its vocabularies in the order of their ids, the
place between its forward and backward pass, and the number of the optimizer step.
"""

from typing import Any

from joeynmt import training
from joeynmt.__main__ import main

from dumper import Dumper


class RecordingTrainManager(training.TrainManager):
    def train_and_validate(self, train_data: Any, valid_data: Any) -> None:
        self.dump = Dumper(
            self.model_dir / "dumps",
            # Not the SentencePiece model: JoeyNMT numbers the pieces in an order of its own.
            tokenizer=self.model.trg_vocab._itos,
            source_tokenizer=self.model.src_vocab._itos,
            task="seq2seq",
            model=self.model,
            optimizer=self.optimizer,
            ignore_index=self.model.pad_index,
        )
        with self.dump, self.model.register_forward_hook(self.record, with_kwargs=True):
            super().train_and_validate(train_data, valid_data)

    def record(self, model: Any, args: Any, inputs: dict[str, Any], outputs: Any) -> None:
        if inputs.get("return_type") != "loss":  # a step of decoding
            return
        summed_loss, log_probs = outputs[:2]
        self.dump.record(
            self.stats.steps + model.training,  # an evaluation belongs to the finished step
            {
                "input_ids": inputs["src"],
                "decoder_input_ids": inputs["trg_input"],
                "labels": inputs["trg"],
            },
            log_probs,
            loss=summed_loss / inputs["ntokens"],
            example_ids=inputs["indices"],
            split="train" if model.training else "eval",
        )


if __name__ == "__main__":
    training.TrainManager = RecordingTrainManager
    main()
