"""Record batches, label ranks and top-k predictions while a model trains.

Use `Dumper` in your own loop, `DumperCallback` with transformers' `Trainer` or TRL, and
`LightningDumper` with Lightning. Then run `analyze report dumps`.

The names are imported on first use, so that `dumper.format` can be read without torch.
"""

# ruff: noqa: F401  (the imports are for type checkers and editors)
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dumper.adapters.lightning import LightningDumper
    from dumper.adapters.trainer import DumperCallback
    from dumper.errors import DumperWarning, TrainingFault
    from dumper.probes.batches import Probes
    from dumper.recorder import Dumper
    from dumper.soft_labels import SoftLabelCollator, SoftLabels, soft_label_loss

_MODULES = {
    "Dumper": "recorder",
    "DumperCallback": "adapters.trainer",
    "DumperWarning": "errors",
    "LightningDumper": "adapters.lightning",
    "Probes": "probes.batches",
    "SoftLabelCollator": "soft_labels",
    "SoftLabels": "soft_labels",
    "TrainingFault": "errors",
    "soft_label_loss": "soft_labels",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'dumper' has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
