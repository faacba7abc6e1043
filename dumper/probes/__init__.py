"""Fixed examples that are scored again at each recorded step, free of dropout and data order."""

from dumper.probes.batches import Probes
from dumper.probes.runner import ProbeRunner, prepare

__all__ = ["ProbeRunner", "Probes", "prepare"]
