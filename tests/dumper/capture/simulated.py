"""A simulated accelerator that holds real values and counts each wait for it.

Registering a backend cannot be undone, so this runs in a process of its own, and prints JSON.
"""

import json
import sys
import threading
import warnings
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_flatten, tree_map

import analyze
from dumper import Dumper
from dumper.capture import ranking as capture
from tests.dumper.capture.backend import register

aten = torch.ops.aten
register()
DEVICE = torch.device("sim", 3)
READS = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.allclose, aten.masked_select}
waits, touched = [], set()
current = threading.local()


class OnDevice(torch.Tensor):
    is_cuda = True  # so that the code for CUDA runs

    @staticmethod
    def __new__(cls, values):
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        self.host = values
        return self

    def tolist(self):
        waits.append("tolist")
        return self.host.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def dispatch(function, args, kwargs):
    tensors = [item for item in tree_flatten((args, kwargs))[0] if isinstance(item, torch.Tensor)]
    there = any(isinstance(item, OnDevice) for item in tensors)
    to = kwargs.get("device")
    ends_there = there if to is None else torch.device(to).type == "sim"
    if not there and not ends_there:
        return function(*args, **kwargs)
    if function.overloadpacket is aten._to_copy:
        blocks = there != ends_there and not kwargs.get("non_blocking")
    else:
        # An index on the host is copied first, and a boolean one is searched.
        blocks = function.overloadpacket in READS or any(
            (item.ndim and not isinstance(item, OnDevice))
            or (function.overloadpacket is aten.index and item.dtype == torch.bool and at)
            for at, item in enumerate(tensors)
        )
    if blocks:
        waits.append(str(function))
    held = {id(item.host): item for item in tensors if isinstance(item, OnDevice)}
    args, kwargs = tree_map(lambda item: getattr(item, "host", item), (args, kwargs))
    result = function(*args, **kwargs | ({"device": "cpu"} if to else {}))

    def placed(item):
        if not (ends_there and isinstance(item, torch.Tensor)):
            return item
        return held[id(item)] if id(item) in held else OnDevice(item)

    return tree_map(placed, result)


class Simulation(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


# torch.tensor(..., device=) goes round every mode, straight to the backend.
backend = torch.library.Library("aten", "IMPL")
backend.impl(
    "empty_strided",
    lambda size, stride, dtype=None, **_: OnDevice(torch.empty_strided(size, stride, dtype=dtype)),
    "PrivateUse1",
)
backend.impl(
    "_copy_from",
    lambda source, to, _=False: dispatch(aten.copy_.default, (to, source), {}),
    "PrivateUse1",
)


class Event:
    def __init__(self, device):
        self.device = device

    def record(self, stream):
        pass

    def query(self):
        touched.add(getattr(current, "index", 0))
        return True

    def synchronize(self):
        waits.append("event")


torch.Event = Event
torch.accelerator.current_stream = lambda device: None
torch.accelerator.set_device_index = lambda index: setattr(current, "index", index)


class Model(torch.nn.Module):
    """As much of a transformers model as the head's stand-in needs."""

    def __init__(self, width):
        super().__init__()
        self.config = SimpleNamespace()
        self.base_model, self.head = Backbone(width), torch.nn.Linear(8, width)
        self.makes_logits = True

    def get_output_embeddings(self):
        return self.head

    def forward(self, input_ids, labels=None, logits_to_keep=0):
        hidden = self.base_model(input_ids).last_hidden_state[:, -logits_to_keep:]
        logits = self.head(hidden)
        kept = self.makes_logits or labels is None
        return SimpleNamespace(logits=logits if kept else None, loss=logits.square().mean())


class Backbone(torch.nn.Embedding):
    def __init__(self, width):
        super().__init__(width, 8)

    def forward(self, ids):
        return SimpleNamespace(last_hidden_state=super().forward(ids))


def run(folder, rows, width, kind, place=OnDevice):
    """The waits of step 19, which is not recorded, and of step 20; and the ranks."""
    from dumper.adapters.base import HookedDumper
    from dumper.adapters.loss_scaling import TrainerLoss

    torch.manual_seed(0)
    model = Model(width)
    model.makes_logits = kind != "no logits"
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            offloaded = kind == "offloaded" and module is model.head
            setattr(module, name, torch.nn.Parameter(place(weight.detach())))
            if offloaded:
                setattr(module, f"spare_{name}", torch.nn.Parameter(weight.detach().clone()))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    options = {"task": "causal", "every": 10, "strict": True, "tokenizer": None}
    if kind == "loop":
        dump = Dumper(folder, model=model, optimizer=optimizer, **options)
    else:
        found = {"settings": {}, "optimizer": optimizer}
        dump = HookedDumper.create(folder, model, 0, options, found)
        dump.add_hooks()
    counted = {}
    for step in range(1, 21):
        ids = place(torch.randint(width, (rows, 12)))
        batch = {"input_ids": ids, "labels": ids}
        batch |= {"logits_to_keep": 5} if kind == "kept" else {}
        waits.clear()
        if kind == "loop":
            output = model(**batch)
            dump.record(step, batch, output, example_ids=ids[:, 0])
        else:
            dump.begin_batch(step, "train")
            output = model(**batch)
            dump.end_batch(lambda fed: fed, lambda targets, output=output: TrainerLoss(output.loss))
        for weight in model.parameters():
            weight.grad = torch.ones_like(weight)
        optimizer.step()
        counted[step] = list(waits)
    dump.close()
    with _disable_current_modes():
        # Only the host can rank a spike.
        scheduled = analyze.load(folder).tokens.filter(reason="scheduled").collect()
        ranks = scheduled["label_rank"].to_list()
    return {"unrecorded": counted[19], "recorded": counted[20], "ranks": ranks}


def audit(folder):
    """The rows of the audit table for a model on the device, with TF32 turned on."""
    torch.backends.cuda.matmul.allow_tf32 = True
    model, ids = Model(50), OnDevice(torch.randint(50, (4, 12)))
    for module in model.modules():
        for name, weight in list(module.named_parameters(recurse=False)):
            setattr(module, name, torch.nn.Parameter(OnDevice(weight.detach())))
    with Dumper(folder, model=model, task="causal", audit=True, strict=True) as dump:
        dump.record(1, {"input_ids": ids, "labels": ids}, model(ids))
    with _disable_current_modes():
        [rows] = analyze.load(folder).read("audit", ["experiment", "obstacle", "epsilon"])
    return rows.rows()


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "(?s).*no tokenizer")
    # The large batch then takes many chunks, and many calls of the head.
    capture.DEVICE_CHUNK = capture.DEVICE_HEAD_CHUNK = 20_000
    results = {}
    for kind in ("loop", "logits", "no logits", "kept", "offloaded"):
        folder = f"{sys.argv[1]}/{kind}"
        host = run(f"{folder}/host", 8, 600, kind, lambda tensor: tensor)
        with Simulation():
            small, large = run(f"{folder}/small", 1, 50, kind), run(f"{folder}/large", 8, 600, kind)
        results[kind] = {"host": host, "small": small, "large": large}
    with Simulation():
        audited = audit(f"{sys.argv[1]}/audit")
    seen = {"runs": results, "audit": audited, "touched": sorted(touched), "own": DEVICE.index}
    print(json.dumps(seen))
