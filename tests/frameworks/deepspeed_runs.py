"""Run under torchrun by test_deepspeed.py. Each scenario trains with and without recording."""

import json
import sys
import warnings
from functools import partial
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist

from dumper import Dumper, DumperCallback, DumperWarning, Probes
from dumper.capture.snapshot import local_shard
from dumper.probes import runner
from tests.dumper.adapters import helpers as h

STEPS = 6
PROBES = Probes([("w1 w2", " w3")], generate=True, max_new_tokens=3)


def zero(stage, **more):
    small = {"reduce_bucket_size": 10_000, "allgather_bucket_size": 10_000}
    if stage == 3:
        small |= {"stage3_param_persistence_threshold": 0, "stage3_prefetch_bucket_size": 1_000}
    return {"zero_optimization": {"stage": stage, **small}, **more}


def fail(module, args):
    if not module.training and dist.get_rank() == 1:
        raise torch.OutOfMemoryError("out of memory")


def loop(stage, folder, path, rate=0.01, probes_fail=False):
    model = h.causal().train()
    if probes_fail:
        model.model.layers[0].mlp.act_fn.register_forward_pre_hook(fail)
    engine, optimizer, _, _ = deepspeed.initialize(
        model=model,
        optimizer=torch.optim.AdamW(model.parameters(), lr=rate),
        config=zero(stage, train_micro_batch_size_per_gpu=4),
    )
    options = {"every": 1, "probes": None if probes_fail else PROBES}
    dump = path and Dumper(path, h.tokenizer(), model=engine, optimizer=optimizer, **options)
    losses = []
    for step, batch in enumerate(h.batches("causal", STEPS, seed=dist.get_rank()), 1):
        outputs = engine(**batch)
        if dump:
            dump.record(step, batch, outputs)
        engine.backward(outputs.loss)
        engine.step()
        losses.append(outputs.loss.item())
        if dump and step == 3:
            dump.checkpoint(step, "saved")
    if dump:
        dump.close()
    return model, losses


def trainer(stage, sft, folder, path, **model):
    callbacks = [DumperCallback(path, every=1)] if path else []
    config = zero(stage, train_micro_batch_size_per_gpu="auto", train_batch_size="auto")
    settings = {"deepspeed": config, "optim": "adamw_torch", "max_steps": STEPS}
    if sft:
        made = h.sft(folder, callbacks, h.causal(**model), **settings)
    else:
        made = h.trainer(folder, callbacks, **settings)
    return h.trained(made).model, h.logged(made)


LOOPS = {
    "loop-2": partial(loop, 2),
    "loop-3": partial(loop, 3),
    "frozen-3": partial(loop, 3, rate=1e-30),
    "failing-3": partial(loop, 3, probes_fail=True),
}
TRAINERS = {
    "trainer-2": partial(trainer, 2, False),
    "sft-2": partial(trainer, 2, True),
    "trainer-3": partial(trainer, 3, False),
    "sft-3": partial(trainer, 3, True),
    "sft-tied-3": partial(trainer, 3, True, tie_word_embeddings=True),
}


def run(scenario, folder, path):
    model, losses = scenario(folder, path)
    # Trainer leaves this set, and under ZeRO-3 the next model would be built without its weights.
    h.tf.integrations.deepspeed.unset_hf_deepspeed_config()
    return [local_shard(weight).clone() for weight in model.parameters()], losses


def main(folder):
    deepspeed.init_distributed("gloo", auto_mpi_discovery=False)
    runner._MIN_GAP = 2  # so that a trainer also goes on after probes between two steps
    # On a CPU, Accelerate counts one process however many there are.
    for name, scenario in (LOOPS if dist.get_world_size() > 1 else TRAINERS).items():
        plain, losses = run(scenario, folder, None)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            recorded, _ = run(scenario, folder, folder / name)
        result = {
            "identical": all(map(torch.equal, plain, recorded)),
            "losses": losses,
            "warnings": [str(item.message) for item in said if item.category is DumperWarning],
        }
        (folder / f"{name}.{dist.get_rank()}.json").write_text(json.dumps(result))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
