"""Record a dry run into a temporary dump, and run the checks that need no training."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from analyze.checks.catalog import RESULT_CODES
from analyze.checks.diagnosis import diagnose, known_codes
from analyze.checks.rules.duplicates import ONE_EPOCH
from analyze.checks.rules.stalled_learning import FROZEN_TOKENS
from analyze.dump import load
from analyze.errors import RanklensError
from analyze.preflight.embeddings import frozen_new_tokens
from analyze.preflight.result import Preflight, describe_coverage, show_row
from analyze.progress import working
from analyze.report.section import require_language
from dumper.dry_run import DryRun, record_dry_run
from reports.locale import Phrase, tr

# Without optimizer steps, these checks would pass unseen or take the weights for frozen.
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


def check_dry_run(
    source: Any, parts: dict[str, Any], ignore: Iterable[str], lang: str
) -> Preflight:
    """The work of `analyze.preflight`. `parts` holds the arguments of `record_dry_run`."""
    ignored = known_codes(ignore)
    require_language(lang)
    with tempfile.TemporaryDirectory(prefix="ranklens-") as folder:
        try:
            with working(tr("running the first batches")):
                done = record_dry_run(Path(folder, "dump"), source, **parts)
        except (ValueError, TypeError) as error:
            raise RanklensError(tr("preflight: {error}", error=error)) from error
        dump = load(Path(folder, "dump"), cache=False)
        dump.header.settings[ONE_EPOCH] = True
        withheld, views = _withheld(done), {}
        if done.model_rows and (frozen := frozen_new_tokens(*_model_and_tokenizer(source, parts))):
            dump.header.settings[FROZEN_TOKENS] = frozen
            del withheld["token-not-learned"]
        if done.shortened:  # rows without their middle would mislead the checks of the data
            views = dict.fromkeys(_NEED_MODEL + _NEED_GRADIENTS + _USE_LOSS, dump.select(steps=1))
            dump = dump.select(steps=(2, None))
        diagnosis = diagnose(dump, ignored, withheld=withheld, views=views)
        row = show_row(dump.select(steps=dump.first_step))
    skipped = (
        replace(item, reason=tr("the model would have to be run on many batches"))
        if item.reason == tr("no target has finite logits")
        else item
        for item in diagnosis.skipped
    )
    diagnosis = replace(diagnosis, skipped=tuple(skipped))
    return Preflight(
        **vars(diagnosis),
        row=row,
        coverage=describe_coverage(done, diagnosis),
        remarks=done.remarks,
        lang=lang,
    )


def _model_and_tokenizer(source: Any, parts: dict[str, Any]) -> tuple[Any, Any]:
    model, tokenizer = parts["model"], parts["tokenizer"]
    if tokenizer is None:
        tokenizer = getattr(source, "processing_class", None)
    return source.model if model is None else model, getattr(tokenizer, "tokenizer", tokenizer)


def _withheld(done: DryRun) -> dict[str, Phrase]:
    reasons = dict.fromkeys(_NEED_TRAINING, tr("only training can show it"))
    if not done.model_rows:
        why = tr("the model was not run") if done.remarks else tr("no model was given (model=)")
        return reasons | dict.fromkeys(_NEED_MODEL + _NEED_GRADIENTS, why)
    if not done.backward:
        why = tr("no backward pass could be run (pass loss=, and the model before DDP wraps it)")
        return reasons | dict.fromkeys(_NEED_GRADIENTS, why)
    return reasons
