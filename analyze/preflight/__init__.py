"""`preflight`: the checks, before any training. Importing it loads nothing else."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from _ranklens.private import import_own

if TYPE_CHECKING:
    from analyze.preflight.result import Preflight


def preflight(
    source: Any,
    tokenizer: Any = None,
    model: Any = None,
    task: str | None = None,
    *,
    eval_loader: Any = None,
    loss: Callable[[dict[str, Any]], Any] | None = None,
    ignore: Iterable[str] = (),
    lang: str = "en",
    **options: Any,
) -> Preflight:
    """Check a training setup on its first batches, without changing it.

    Args:
        source: A transformers or TRL trainer, or a data loader.
        tokenizer: As for `Dumper`. Not needed with a trainer.
        model: Without a model, only the checks of the data run. Not needed with a trainer.
        task: "causal", "seq2seq" or "masked". By default it is taken from the model or the batches.
        eval_loader: Evaluation batches, to check that their rows are not in the training data.
        loss: A function from a batch to its loss, for a model that does not return a loss.
        ignore: Codes of findings to leave out.
        lang: The language in which the result is printed, "en" or "zh".
        **options: `shift`, `ignore_index`, `source_tokenizer` and `special_ids`, as for `Dumper`.

    Returns:
        A `Diagnosis`. Printing it shows the findings, and one row as the model receives it.

    Example:
        >>> diagnosis = analyze.preflight(trainer)
        >>> print(diagnosis)
        >>> assert not diagnosis.fails()
    """
    parts = {"tokenizer": tokenizer, "model": model, "eval_loader": eval_loader, "loss": loss}
    parts |= options | ({"task": task} if task else {})
    state = random.getstate()  # importing rich draws from the global generator
    try:
        return import_own("analyze.preflight.dry_run").check_dry_run(source, parts, ignore, lang)
    finally:
        random.setstate(state)
