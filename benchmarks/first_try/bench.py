"""What the reproductions share: a report's description, and a plain recorded training loop."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from benchmarks.faults.batches import collate, shuffled
from benchmarks.faults.models import new_model
from benchmarks.faults.recipe import Kit, Recipe
from benchmarks.faults.training import Workshop
from dumper import Dumper

Batch = dict[str, torch.Tensor]
STEPS, RATE = 60, 3e-3

LINES = Recipe(None, "lines", "lines", "llama", "llama")
CHAT = Recipe(None, "chat", "chat", "chatml", "llama", corpus="chat", batch=8)
MASKED = Recipe(None, "masked", "masked", "bert", "bert", batch=32)
PAIRS = Recipe(None, "pairs", "pairs", "bart", "bart")


@dataclass(frozen=True)
class Bench:
    """One run: the reported fault if `broken`, else its healthy twin."""

    workshop: Workshop
    path: Path
    broken: bool

    def start(self, recipe: Recipe) -> tuple[Kit, Any]:
        kit = self.workshop.kit(recipe, self.workshop.seed)
        return kit, self.model(kit)

    def model(self, kit: Kit, seed: int = 0) -> Any:
        torch.manual_seed(self.workshop.seed + seed)
        return new_model(kit).train()

    def dumper(self, tokenizer: Any, model: Any, optimizer: Any, **options: Any) -> Dumper:
        return Dumper(self.path, tokenizer, model=model, optimizer=optimizer, audit=True, **options)

    def train(
        self,
        kit: Kit,
        model: Any,
        data: Iterable[Batch],
        optimizer: Any = None,
        first: int = 1,
        update: Callable[[], Any] | None = None,
    ) -> list[float]:
        """The loop of docs/guides/record.md. `update` stands in for the optimizer's step."""
        optimizer, losses = optimizer or adam(model), []
        with self.dumper(kit.tokenizer, model, optimizer) as dump:
            for step, batch in enumerate(data, first):
                outputs = model(**batch)
                dump.record(step, batch, outputs)
                outputs.loss.backward()
                (update or optimizer.step)()
                optimizer.zero_grad()
                losses.append(outputs.loss.item())
        return losses


@dataclass(frozen=True)
class Report:
    """`run` returns the figure, which is measured without ranklens."""

    address: str
    figure: str
    run: Callable[[Bench], float]

    @property
    def name(self) -> str:
        return self.run.__name__.replace("_", "-")


def report(address: str, figure: str) -> Callable[[Callable[[Bench], float]], Report]:
    return lambda run: Report(f"https://github.com/{address}", figure, run)


def adam(model: Any, rate: float = RATE) -> torch.optim.Optimizer:
    return torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=rate)


def batches(kit: Kit, count: int = STEPS, first: int = 1, process: int = 0) -> Iterator[Batch]:
    for pairs in islice(shuffled(kit, process, first), count):
        yield collate(pairs, kit, active=False)


def pretrain(kit: Kit, model: Any) -> None:
    """Unrecorded steps, for a run that starts from a checkpoint."""
    optimizer = adam(model)
    for batch in batches(kit):
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


@torch.no_grad()
def held_loss(model: Any, data: Iterable[Batch]) -> float:
    model.eval()
    return torch.stack([model(**batch).loss for batch in data]).mean().item()
