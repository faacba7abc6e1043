"""A user's script with several trainers. It knows nothing of ranklens, except in `own_callback`."""

import copy
import os
import random
import sys

import lightning
import torch
import transformers as tf
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["<pad>", "</s>", *(f"w{number}" for number in range(30))]


def tokenizer():
    core = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "<pad>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, pad_token="<pad>", eos_token="</s>")


def model():
    tf.set_seed(0)
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 1, "n_positions": 16, "initializer_range": 0.3}
    config = tf.GPT2Config(vocab_size=len(WORDS), bos_token_id=1, eos_token_id=1, **sizes)
    return tf.GPT2LMHeadModel(config)


def rows(learns_to_stop=True):
    draw = random.Random(0)
    texts = [[*draw.choices(range(2, len(WORDS)), k=7), 1] for _ in range(32)]
    return [
        {"input_ids": ids, "labels": [*ids[:-1], 1 if learns_to_stop else -100]} for ids in texts
    ]


def collate(rows):
    """It draws from the global generator, as a collator that augments does."""
    return tf.default_data_collator(random.sample(rows, len(rows)))


class SavesWholeModel(tf.Trainer):
    def _save_checkpoint(self, model, *args, **kwargs):
        super()._save_checkpoint(model, *args, **kwargs)
        torch.save([model, copy.deepcopy(model)], f"{self.args.output_dir}/whole.pt")


def train(name, kind=tf.Trainer, learns_to_stop=True, **parts):
    arguments = tf.TrainingArguments(
        name, max_steps=3, per_device_train_batch_size=4, learning_rate=0.01, logging_steps=1,
        save_steps=2, report_to="none", use_cpu=True, disable_tqdm=True,
    )  # fmt: skip
    trainer = kind(
        model(), arguments, collate, rows(learns_to_stop), processing_class=tokenizer(), **parts
    )
    trainer.train()
    return copy.deepcopy(trainer).model


class Module(lightning.LightningModule):
    def __init__(self, net):
        super().__init__()
        self.net, self.tokenizer = net, tokenizer()

    def training_step(self, batch, index):
        if isinstance(self.net, torch.nn.Linear):
            return self.net(batch["input_ids"].float()).mean()
        return self.net(**batch).loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


def fit(name, net, **settings):
    trainer = lightning.Trainer(
        accelerator="cpu", max_steps=3, default_root_dir=name, logger=False,
        enable_progress_bar=False, enable_model_summary=False, **settings,
    )  # fmt: skip
    trainer.fit(Module(net), torch.utils.data.DataLoader(rows(), 4, collate_fn=collate))
    return net


def several():
    """Return the weights of each training."""
    trained = [
        train("subclass", SavesWholeModel),
        fit("regression", torch.nn.Linear(8, 1)),
        fit("lightning", model()),
    ]
    return [net.state_dict() for net in trained]


def beside_own_modules():
    import reports

    os.mkdir("elsewhere")
    os.chdir("elsewhere")
    torch.save(several(), "weights.pt")

    import analyze
    import dumper

    print("owners:", *(m.OWNER for m in (analyze, dumper, reports, sys.modules["sitecustomize"])))


def own_callback():
    from dumper import DumperCallback

    train("own", callbacks=[DumperCallback("own-dumps")])
    train("broken", learns_to_stop=False)


def in_each_process():
    weights = train("out").state_dict()
    if os.environ["RANK"] == "0":
        torch.save(weights, "weights.pt")


def in_spawned_processes():
    lightning.seed_everything(0)
    torch.save(fit("out", model(), strategy="ddp_spawn", devices=2).state_dict(), "weights.pt")


if __name__ == "__main__":
    globals()[sys.argv[1]]()
