"""Run under torchrun by test_distributed.py. Each scenario trains with and without recording."""

import json
import sys
import warnings
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from dumper import Dumper, DumperCallback, DumperWarning, Probes
from dumper.capture.snapshot import local_shard
from tests.dumper.adapters import helpers as h

PROBES = Probes([("w1 w2", " w3")], generate=True, max_new_tokens=2)


def sharded(head="root"):
    model, mesh = h.causal(), init_device_mesh("cpu", (2,))
    fully_shard(model.model.layers[0], mesh=mesh)
    if head == "own":
        fully_shard(model.lm_head, mesh=mesh)
    return fully_shard(model, mesh=mesh, reshard_after_forward=True)


def loop(wrap, path, **options):
    model = wrap().train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    dump = path and Dumper(path, h.tokenizer(), model=model, optimizer=optimizer, **options)
    losses = []
    for step, batch in enumerate(h.batches("causal", seed=dist.get_rank()), 1):
        outputs = model(**batch)
        if dump:
            dump.record(step, batch, outputs)
        outputs.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(outputs.loss.item())
    if dump:
        dump.close()
    return model, losses


def ddp_loop_on_one_process(folder, path):
    """Probes run in process 0 alone, so any collective in them would hang."""

    def wrap():
        return torch.nn.parallel.DistributedDataParallel(h.causal())

    return loop(wrap, path if dist.get_rank() == 0 else None, every=1, probes=PROBES)


def fsdp_loop(folder, path):
    return loop(sharded, path, every=1, probes=PROBES)


def ddp_trainer(folder, path, task="causal", **settings):
    callbacks = [DumperCallback(path, every=1, id_column="uid", probes=PROBES)] if path else []
    trainer = h.trainer(
        folder, callbacks, task, ddp_backend="gloo", eval_strategy="steps", eval_steps=3, **settings
    )
    return h.trained(trainer).model, h.logged(trainer)


def ddp_accumulating(folder, path):
    return ddp_trainer(folder, path, gradient_accumulation_steps=2, per_device_train_batch_size=2)


def ddp_seq2seq(folder, path):
    return ddp_trainer(folder, path, "seq2seq")


def fsdp_sft(folder, path, head="root", recording=(0, 1)):
    model = sharded(head)
    # As from_pretrained marks a model that it has sharded: Trainer then leaves it unwrapped.
    model._is_distributed_loading_by_transformers = True
    callbacks = [DumperCallback(path, every=1)] if path and dist.get_rank() in recording else []
    trainer = h.trained(h.sft(folder, callbacks, model, ddp_backend="gloo"))
    return trainer.model, h.logged(trainer)


def fsdp_sft_on_one_process(folder, path):
    return fsdp_sft(folder, path, recording=(0,))


def fsdp_sft_sharded_head(folder, path):
    return fsdp_sft(folder, path, head="own")


SCENARIOS = [
    *(ddp_loop_on_one_process, fsdp_loop, ddp_accumulating, ddp_seq2seq),
    *(fsdp_sft, fsdp_sft_on_one_process, fsdp_sft_sharded_head),
]


def main(folder):
    dist.init_process_group("gloo")
    results = {}
    for scenario in SCENARIOS:
        plain, losses = scenario(folder, None)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            recorded, _ = scenario(folder, folder / scenario.__name__)
        pairs = zip(plain.parameters(), recorded.parameters(), strict=True)
        results[scenario.__name__] = {
            "identical": all(torch.equal(local_shard(a), local_shard(b)) for a, b in pairs),
            "losses": losses,
            "warnings": [str(item.message) for item in said if item.category is DumperWarning],
        }
    (folder / f"process{dist.get_rank()}.json").write_text(json.dumps(results))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
