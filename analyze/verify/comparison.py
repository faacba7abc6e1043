"""Compare an export with a run, in the order in which a request is served."""

import os
from typing import Any

from analyze.dump import Dump, load
from analyze.errors import RanklensError
from analyze.models.engines.base import Engine
from analyze.models.engines.chat_server import ChatServer
from analyze.models.engines.client import RefusedError
from analyze.models.engines.opening import open_engine
from analyze.models.options import ScoreOptions
from analyze.verify.answers import compare_answers, find_length_limit
from analyze.verify.answers_only import compare_by_answers
from analyze.verify.findings import Outcome
from analyze.verify.prompts import compare_prompts
from analyze.verify.recording import Recording, read_recording
from analyze.verify.result import Verification
from analyze.verify.stop_tokens import compare_stop_tokens
from analyze.verify.weights import compare_weights, find_small_vocabulary
from reports.locale import languages, tr

_DTYPES = ("float32", "bfloat16", "float16")


def verify_model(
    model: Any,
    dump: Dump | str | os.PathLike[str],
    tokenizer: Any,
    served_model: str | None,
    device: str | None,
    dtype: str | None,
    lang: str,
) -> Verification:
    """The work of `analyze.verify`, which documents the arguments."""
    dtype = dtype and str(dtype).removeprefix("torch.")
    for name, value, allowed in (
        ("dtype", dtype or _DTYPES[0], _DTYPES),
        ("lang", lang, languages()),
    ):
        if value not in allowed:
            raise RanklensError(
                tr("{name} must be one of {allowed}", name=name, allowed=", ".join(allowed))
            )
    recording = read_recording(dump if isinstance(dump, Dump) else load(dump))
    options = ScoreOptions(task=recording.dump.task, device=device, dtype=dtype)
    name = os.fspath(model) if isinstance(model, str | os.PathLike) else type(model).__name__
    with open_engine(model, recording.dump, tokenizer, options, served_model) as engine:
        about: dict[str, Any] = {
            "model": name,
            "run": recording.dump.run,
            "engine": engine.name,
            "training_precision": recording.precision,
            "lang": lang,
        }
        if isinstance(engine, ChatServer):
            outcomes, answers = compare_by_answers(engine, recording)
            return Verification(outcomes=outcomes, answers=answers, **about)
        engine.precision = engine.precision or dtype
        return _compare(engine, recording, about)


def _compare(engine: Engine, recording: Recording, about: dict[str, Any]) -> Verification:
    outcomes = {"prompt": compare_prompts(engine, recording)}
    if mismatch := find_small_vocabulary(engine, recording):
        outcomes["weights"] = Outcome.of(mismatch)
        return Verification(outcomes=outcomes, precision=engine.precision, **about)
    if recording.generates:
        outcomes["stop_tokens"] = compare_stop_tokens(engine, recording)
    has_mismatch = any(outcome.mismatch for outcome in outcomes.values())
    try:
        weights = compare_weights(engine, recording)
    except RefusedError as error:
        if not has_mismatch:
            raise
        # A server with another tokenizer refuses the ids that it lacks.
        outcomes["weights"] = Outcome.unchecked(error.args[0])
        return Verification(outcomes=outcomes, precision=engine.precision, **about)
    outcomes["weights"] = weights.outcome
    if not weights.outcome.is_checked and not has_mismatch:
        raise RanklensError(tr("cannot verify: {why}", why=weights.outcome.summary))
    is_right = not has_mismatch and not weights.outcome.mismatch
    answers, other_answer = compare_answers(engine, recording, weights, is_right)
    if mismatch := other_answer or find_length_limit(engine, recording):
        outcomes["answers"] = Outcome.of(mismatch)
    return Verification(
        outcomes=outcomes, weights=weights, answers=answers, precision=engine.precision, **about
    )
