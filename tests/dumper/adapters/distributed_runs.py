"""Run under torchrun by test_distributed.py. Each scenario trains with and without recording."""

import json
import sys
import warnings
from pathlib import Path
from unittest import mock

import peft
import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from dumper import Dumper, DumperCallback, DumperWarning, Probes
from dumper.capture.snapshot import local_shard
from dumper.probes import processes
from tests.dumper.adapters import helpers as h

PROBES = Probes([("w1 w2", " w3")], generate=True, max_new_tokens=2)


def short_wait_at(moment):
    """Only the vote that one process holds alone is cut short, so timing decides nothing."""
    vote = processes.vote

    def voted(occasion):
        with mock.patch.object(processes, "VOTE_SECONDS", 0.1 if moment in occasion else 600):
            return vote(occasion)

    return mock.patch.object(processes, "vote", voted)


def sharded(head="root", lora=False):
    model, mesh = h.causal(num_hidden_layers=2), init_device_mesh("cpu", (2,))
    layers = model.model.layers
    if lora:
        model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    for layer in layers:
        fully_shard(layer, mesh=mesh)
    if head == "own":
        fully_shard(model.lm_head, mesh=mesh)
    return fully_shard(model, mesh=mesh, reshard_after_forward=True)


def loop(wrap, path, saving=(0, 1), **options):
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
        if dump and step == 2 and dist.get_rank() in saving:
            dump.checkpoint(step, "saved")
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


def fsdp_lora_loop(folder, path):
    return loop(lambda: sharded(lora=True), path, probes=PROBES)


def fsdp_loop_saved_by_one_process(folder, path):
    with short_wait_at("update"):
        return loop(sharded, path, saving=(0,))


def fsdp_loop_failing_in_one_process(folder, path):
    def fail(module, args):
        if not module.training and dist.get_rank() == 1:
            raise torch.OutOfMemoryError("out of memory")

    def wrap():
        model = sharded()
        model.model.layers[0].mlp.register_forward_pre_hook(fail)
        return model

    return loop(wrap, path)


def loop_with_a_collective_in_the_model(folder, path):
    """As in sequence parallelism. Process 0 would wait for ever if it ran the model alone."""

    def wrap():
        model = h.causal()
        model.model.norm.register_forward_hook(lambda *_: dist.all_reduce(torch.zeros(1)))
        return model

    return loop(wrap, path)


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
    with short_wait_at("start"):
        return fsdp_sft(folder, path, recording=(0,))


def fsdp_sft_sharded_head(folder, path):
    return fsdp_sft(folder, path, head="own")


SCENARIOS = [
    *(ddp_loop_on_one_process, fsdp_loop, ddp_accumulating, ddp_seq2seq),
    *(fsdp_sft, fsdp_sft_on_one_process, fsdp_sft_sharded_head),
    *(fsdp_lora_loop, fsdp_loop_saved_by_one_process, fsdp_loop_failing_in_one_process),
    loop_with_a_collective_in_the_model,
]


def main(folder):
    dist.init_process_group("gloo")
    processes.VOTE_SECONDS = 600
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
