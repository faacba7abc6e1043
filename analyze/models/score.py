"""Score a corpus: plan the batches, find where an earlier run stopped, and record the rest."""

import hashlib
import random
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, count
from pathlib import Path

import torch

from analyze.corpus import Corpus, Row
from analyze.dump import load
from analyze.errors import RanklensError
from analyze.models.contrast import Contrast
from analyze.models.encode import IGNORE, EncodedRow, encode, warn_of_unknowns
from analyze.models.forward import collate, forward
from analyze.models.loading import LoadedModel
from analyze.models.memory import memory_advice
from analyze.models.options import ScoreOptions
from analyze.progress import tell, track, warn
from dumper import Dumper
from dumper.format import CORPUS, PLANNED_BATCHES
from dumper.writing.runs import latest_headers, make_latest
from dumper.writing.storage import open_storage
from reports.locale import Phrase, join_list, tr

_PREFIX_TRIAL_ROWS = 16
_DEFAULT_OUTPUTS = ("dumps", "scored")
# Tokenizing takes about 60 bytes of memory a character, so a text is left out without that if it
# has more characters than both of these allow. Real text has about 4 characters a token.
_MAX_CHARACTERS_PER_TOKEN, _ALWAYS_TOKENIZED_CHARACTERS = 16, 100_000
_TOKENS_WITHOUT_LIMIT = 131_072  # in place of the limit, for a model that has none
_MEMORY_ADVICE = tr(
    "Lower --batch-tokens, or skip the longest rows with --max-length. For a model in float32, "
    "--dtype bfloat16 halves the memory"
)


@dataclass(frozen=True)
class ScoreResult:
    """What the dump now has. `resumed` batches were recorded by an earlier call."""

    run: str
    rows: int
    targets: int
    batches: int
    resumed: int
    too_long: int


def default_output() -> str:
    """The folder to use without `-o`: the first one in which no training run would be hidden."""
    for folder in _DEFAULT_OUTPUTS:
        headers = latest_headers(open_storage(folder, None)).values()
        if all(header.first_split == CORPUS for header in headers):
            return folder
    raise RanklensError(
        tr("the folders dumps and scored both have a training run: choose another with -o")
    )


def score(
    loaded: LoadedModel,
    corpus: Corpus,
    output: str,
    options: ScoreOptions,
    groups: dict[int, str] | None = None,
) -> ScoreResult:
    """Record `corpus` under the split "corpus", a batch a step, with row numbers as ids.

    Args:
        loaded: The model and its tokenizer.
        corpus: The rows to score.
        output: The dump's folder or URL. This pass becomes its latest run.
        options: The options of `analyze score`.
        groups: The rows' groups, by row number.
    """
    if options.chat_template:
        if loaded.task != "causal" or options.chat is False:
            raise RanklensError(
                tr("--chat-template needs a causal LM, and cannot be used with --no-chat")
            )
        loaded.tokenizer.chat_template = options.chat_template
    rows: Sequence[Row] = corpus.rows
    if options.rows and options.rows < len(rows):
        rows = random.Random(options.seed).sample(rows, options.rows)
    rows, huge = _without_huge_rows(rows, loaded.max_length)
    if options.prefix is None and loaded.task == "seq2seq":
        options = replace(options, prefix=default_prefix(loaded, rows, options))
    contrast = Contrast.of(loaded, corpus, options) if options.contrast else None
    examples, too_long = _fitting(loaded, rows, options)
    too_long += huge
    batches = _plan(examples, options)
    names = {row.number: row.id for row in rows if row.id}
    run, done = _find_run(output, _run_name(loaded, batches, [names, groups], options))
    if 0 < done < len(batches):
        tell(tr("resuming after batch {done:,} of {total:,}", done=done, total=len(batches)))
    if done == len(batches):
        make_latest(open_storage(output, None), run)
    else:
        settings = asdict(options) | {
            "terms": len(options.terms),
            "rows_too_long": too_long,
            "chat_template": bool(options.chat_template),
            "example_ids": "row numbers",
            "row_ids": bool(names),
            PLANNED_BATCHES: len(batches),
        }
        dumper = Dumper(
            output,
            loaded.tokenizer,
            model=loaded.model,
            task=loaded.task,
            shift=loaded.task == "causal",
            every=1,
            top_k=options.top_k,
            run=run,
            spikes=0,
            probes=False,
            settings=settings,
            strict=True,
        )
        _record(loaded, batches, names, groups, done, dumper, contrast)
    targets = sum(int((e.labels != IGNORE).sum()) for e in examples)
    return ScoreResult(run, len({e.row for e in examples}), targets, len(batches), done, too_long)


def default_prefix(loaded: LoadedModel, rows: Sequence[Row], options: ScoreOptions) -> str:
    """T5 lists a prefix for each task that it knows. Return the one with the lowest loss."""
    tasks = getattr(loaded.model.config, "task_specific_params", None) or {}
    prefixes = [task["prefix"] for task in tasks.values() if task.get("prefix")]
    if not prefixes:
        return ""
    drawn = random.Random(0).sample(rows, min(len(rows), 2 * _PREFIX_TRIAL_ROWS))
    trial = sorted(drawn, key=lambda row: len(row.source or ""))[:_PREFIX_TRIAL_ROWS]

    @torch.inference_mode()
    def loss(prefix: str) -> float:
        examples = encode(trial, loaded.tokenizer, loaded.task, replace(options, prefix=prefix))
        # Cut only here, to bound the cost of choosing.
        cut = [EncodedRow(e.row, e.input_ids[:128], e.labels[:64]) for e in examples]
        return float(loaded.model(**collate(cut, loaded)).loss)

    best = min(["", *prefixes], key=loss)
    tell(
        tr(
            "using the task prefix {best!r}, which has the lowest loss. --prefix sets another",
            best=best,
        )
    )
    return str(best)


def _without_huge_rows(rows: Sequence[Row], limit: int | None) -> tuple[list[Row], int]:
    """The rows that are short enough to tokenize, and the number of the others."""
    tokens = limit or _TOKENS_WITHOUT_LIMIT
    most = max(tokens * _MAX_CHARACTERS_PER_TOKEN, _ALWAYS_TOKENIZED_CHARACTERS)
    kept: list[Row] = []
    huge: list[Row] = []
    for row in rows:
        chat = sum(len(turn.text) for turn in row.messages)
        (huge if max(chat, len(row.source or ""), len(row.target)) > most else kept).append(row)
    if huge:
        _report_left_out(huge, len(rows), tr("{n:,} characters", n=most), bool(kept))
    return kept, len(huge)


def _report_left_out(rows: Sequence[Row], total: int, limit: Phrase, any_kept: bool) -> None:
    """Name the rows that are too long, in a warning or, if no row is left, in an error."""
    first = sorted(rows, key=lambda row: row.number)[:10]
    places = [tr("row {row} at line {line}", row=row.number, line=row.line) for row in first]
    problem = tr(
        "{count:,} of {total:,} rows are longer than {limit} ({places})",
        count=len(rows),
        total=total,
        limit=limit,
        places=join_list([*places, "…"] if len(rows) > len(first) else places),
    )
    if not any_kept:
        raise RanklensError(tr("{problem}. Split them, or raise --max-length", problem=problem))
    warn(tr("{problem}, so they were skipped", problem=problem))


def _fitting(
    loaded: LoadedModel, rows: Sequence[Row], options: ScoreOptions
) -> tuple[list[EncodedRow], int]:
    """The examples that the model can take whole, and the number of rows that it cannot."""
    limit = loaded.max_length
    kept, long = [], set()
    examples = encode(rows, loaded.tokenizer, loaded.task, options)
    for example in track(
        examples, tr("tokenizing"), None if loaded.task == "masked" else len(rows)
    ):
        if limit and example.length > limit:
            long.add(example.row)
        else:
            kept.append(example)
    if long:
        left_out = [row for row in rows if row.number in long]
        _report_left_out(left_out, len(rows), tr("{n:,} tokens", n=limit), bool(kept))
    if not kept:
        raise RanklensError(tr("the corpus has no target tokens to score"))
    warn_of_unknowns(kept, loaded.tokenizer, loaded.task)
    return kept, len(long)


def _plan(examples: list[EncodedRow], options: ScoreOptions) -> list[list[EncodedRow]]:
    """Batches of similar length, shuffled so that an unfinished run is a random sample."""
    batches: list[list[EncodedRow]] = [[]]
    for example in sorted(examples, key=lambda e: (e.length, len(e.labels))):
        if batches[-1] and (len(batches[-1]) + 1) * example.length > options.batch_tokens:
            batches.append([])
        batches[-1].append(example)
    random.Random(options.seed).shuffle(batches)
    return batches


def _run_name(
    loaded: LoadedModel,
    batches: list[list[EncodedRow]],
    names: list[dict[int, str] | None],
    options: ScoreOptions,
) -> str:
    """Equal only for the same weights and batches, which is when it is safe to resume."""
    digest = hashlib.sha256(repr((loaded.fingerprint(), loaded.task, options.top_k)).encode())
    digest.update((options.dtype or "").encode())
    digest.update(b"contrast" * options.contrast)
    digest.update("".join(repr(given) for given in names if given).encode())
    for batch in batches:
        digest.update(repr([(e.row, len(e.input_ids)) for e in batch]).encode())
        for example in batch:
            digest.update(example.input_ids.tobytes() + example.labels.tobytes())
    name = re.sub(r"[^\w.-]", "-", Path(loaded.model.name_or_path).name)[:60]
    return f"score-{name}-{digest.hexdigest()[:8]}"


def _find_run(output: str, name: str) -> tuple[str, int]:
    """The run to record into, and how many steps it has before the first that is lost."""
    used = latest_headers(open_storage(output, None))
    run = next((run for run in used if run.startswith(name)), name)
    try:
        frames = load(output, run=run).read(columns=["step"])
        steps = {step for frame in frames for step in frame["step"].unique()}
    except RanklensError:
        steps = set()
    done = next(step for step in range(len(steps) + 1) if step + 1 not in steps)
    if not done:
        # A pass that starts again from its first batch is a new run.
        names = chain([name], (f"{name}-{n}" for n in count(2)))
        run = next(run for run in names if run not in used)
    return run, done


@torch.no_grad()
def _record(
    loaded: LoadedModel,
    batches: list[list[EncodedRow]],
    names: dict[int, str],
    groups: dict[int, str] | None,
    done: int,
    dumper: Dumper,
    contrast: Contrast | None,
) -> None:
    with memory_advice(_MEMORY_ADVICE), dumper:
        for step, examples in enumerate(track(batches[done:], tr("scoring batches")), done + 1):
            batch = collate(examples, loaded)
            try:
                alone = contrast.logprobs(examples) if contrast else None
                outputs = forward(loaded, batch)
            except IndexError as error:
                raise RanklensError(
                    tr(
                        "the model failed on row {row} with an index out of range. Lower "
                        "--max-length, or check that the tokenizer belongs to the model",
                        row=examples[-1].row,
                    )
                ) from error
            ids = [e.row for e in examples]
            dumper.record(
                step,
                batch,
                outputs,
                example_ids=ids,
                groups=[*map(groups.get, ids)] if groups else None,
                split=CORPUS,
                contrast_logprobs=alone,
                row_ids=[*map(names.get, ids)],
            )
