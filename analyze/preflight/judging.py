"""Rehearse into a temporary dump, and run the checks that such a dump can answer."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from analyze.checks.catalog import RESULT_CODES
from analyze.checks.diagnosis import diagnose, known_codes
from analyze.checks.rules.duplicates import ONE_EPOCH
from analyze.dump import load
from analyze.errors import RanklensError
from analyze.preflight.result import Preflight, extent
from analyze.preflight.row import show_row
from dumper.dry_run import DryRun, record_dry_run
from reports.locale import Phrase, languages, tr

_SAMPLE = 16_000  # targets, or four times as many tokens of batches without ranks
# These would pass for want of anything to see, or take weights that nothing steps for frozen.
_NEED_TRAINING = (
    "learning-rate-zero", "weights-frozen", "updates-lost", "gradients-not-cleared",
    "replicas-diverge", "dropout-off", "resume-broken", "token-not-learned",
    "predictions-collapsed", "unexplained-change", *RESULT_CODES,
)  # fmt: skip
_NEED_MODEL = (
    "answer-visible", "source-ignored", "examples-interfere", "padding-changes-output",
    "non-finite", "not-logits", "loss-mismatch",
)  # fmt: skip
_NEED_GRADIENTS = ("gradients-missing", "loss-weights-uneven")
_USE_LOSS = ("labels-shifted-twice", "labels-not-shifted")


def judge(source: Any, parts: dict[str, Any], ignore: Iterable[str], lang: str) -> Preflight:
    ignored = known_codes(ignore)
    if lang not in languages():
        raise RanklensError(f"lang is {' or '.join(map(repr, languages()))}, not {lang!r}")
    with tempfile.TemporaryDirectory(prefix="ranklens-") as folder:
        try:
            done = record_dry_run(Path(folder, "dump"), source, **parts)
        except (ValueError, TypeError) as error:
            raise RanklensError(f"preflight: {error}") from error
        dump = load(Path(folder, "dump"), cache=False)
        dump.header.settings[ONE_EPOCH] = True
        views = {}
        if done.shortened:  # rows without their middle would mislead the checks of the data
            views = dict.fromkeys(_NEED_MODEL + _NEED_GRADIENTS + _USE_LOSS, dump.select(steps=1))
            dump = dump.select(steps=(2, None))
        diagnosis = diagnose(dump, ignored, _SAMPLE, withheld=_withheld(done), views=views)
        row = show_row(dump.select(steps=dump.first_step))
    skipped = (
        replace(item, reason=tr("it needs the model's ranks for many batches"))
        if item.reason == tr("no target has finite logits")
        else item
        for item in diagnosis.skipped
    )
    diagnosis = replace(diagnosis, skipped=tuple(skipped))
    return Preflight(
        **vars(diagnosis), row=row, extent=extent(done, diagnosis), remarks=done.remarks, lang=lang
    )


def _withheld(done: DryRun) -> dict[str, Phrase]:
    reasons = dict.fromkeys(_NEED_TRAINING, tr("only training can show this"))
    if not done.model_rows:
        why = tr("the model was not run") if done.remarks else tr("there is no model: pass model=")
        return reasons | dict.fromkeys(_NEED_MODEL + _NEED_GRADIENTS, why)
    if not done.backward:
        why = tr("there was no backward pass: pass loss=, and the model before DDP wraps it")
        return reasons | dict.fromkeys(_NEED_GRADIENTS, why)
    return reasons
