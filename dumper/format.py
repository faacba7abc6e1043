"""The dump format: its version, file names, tables and limits. Loads no torch.

A dump is ``<dump>/<run>/<writer>/<file>``. A writer is one process in one attempt.

To grow it, add an `optional` column to a table, or a table that begins with `_CALL` to `SCHEMAS`.
"""

import hashlib
import json
import math
import re
from collections import deque
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from statistics import median
from typing import Any, Literal, Self, get_args, get_origin

import pyarrow as pa

VERSION = 1
# Every file's Parquet footer holds a `Footer`, as JSON, under this key.
FOOTER_KEY = "ranklens"

# Those of language models, whose labels are tokens.
Task = Literal["seq2seq", "causal", "masked"]
TASKS: tuple[str, ...] = get_args(Task)
# A class for each row, or for each token. The classes are the target vocabulary.
CLASSIFICATION, TAGGING = CLASS_TASKS = "classification", "tagging"
# Where the inputs and the labels are two texts.
TWO_SIDED_TASKS = ("seq2seq", *CLASS_TASKS)
# What the loss favours: likely labels, chosen answers above rejected ones, or rewarded samples.
SUPERVISED, PREFERENCE, REWARD = "supervised", "preference", "reward"

TRAIN, CORPUS, EVAL = "train", "corpus", "eval"
# Probes are scored in eval mode and, to measure what dropout costs, in train mode.
PROBE, PROBE_TRAIN_MODE = "probe", "probe-train-mode"
TRAINING_SPLITS = (TRAIN, CORPUS)
# The splits of the default probes: training rows, held-out rows and general prompts.
GENERAL = "general"
PROBE_SETS = (TRAIN, EVAL, GENERAL)

# Why a batch was recorded. Only the first belongs in curves.
SCHEDULED, SPIKE, INTERRUPTED = "scheduled", "spike", "interrupted"
REJECTED = "rejected"  # a rejected answer has this reason in place of its batch's
# A spike lies above the median of the recent losses by all three of: median deviations
# (9 is about 6 sigma), a fraction of that median, and nats.
SPIKE_HISTORY, SPIKE_MIN_HISTORY = 32, 10
SPIKE_DEVIATIONS, SPIKE_FRACTION, SPIKE_NATS = 9.0, 0.3, 0.2

ROLES = ("pad", "bos", "eos", "unk", "mask", "cls", "sep", "decoder_start", "stop", "language")
# What each part of a sample chat says, in the header's `chat_samples`.
SAMPLE_WORDS = {
    part: f"Sample{part.title()}Text"
    for part in ("system", "user", "assistant", "reasoning", "call", "tool")
}

# Scalars that the recorder names. A second parameter group's rate is "learning_rate/1".
LOSS = "loss"
LEARNING_RATE = "learning_rate"
GRAD_NORM = "grad_norm"  # unclipped, from the caller or the trainer
GRAD_NORM_CLIPPED = "grad_norm/clipped"  # as the optimizer saw it, after any clipping
GRAD_NORM_LOCAL = "grad_norm/per_process"  # the same, over this process's shard alone
LOSS_SCALE = "loss_scale"
SKIPPED = "skipped"  # 1 when the scaler skipped the update
WEIGHTS = "weights_fingerprint"
DROPPED = "dropped_batches"  # batches lost since the last such value

# When a row of the tensors table or the probes table was measured.
START, UPDATE, CLOSE = "start", "update", "close"
UNREGISTERED = "unregistered"  # names a weight behind the logits that the model does not list

# What the audit changes, and what can keep it from doing so.
EXPERIMENTS = (
    *("later-token", "earlier-token", "source", "neighbour", "earlier-document", "other-row"),
    *("row-order", "padding-amount", "padding-side"),
)
AUDIT_OBSTACLES = {
    "sharded": "the model is sharded across processes",
    "no-ids": "the batch's token ids are not among the model's arguments",
    "no-output": "the model returns neither logits nor hidden states for each position",
    "flat": "the model's outputs are constant or not finite",
    "ambiguous": "source and target have the same length, so their masks cannot be told apart",
    "no-batch-axis": "an input, such as the patches of images, cannot be split into rows",
    "quantized": "a quantized layer rounds each token differently depending on the others",
    "failed": "the model raised an error",
}

OUTPUT_COLUMNS = ("output_low", "output_high", "output_sum", "output_logsumexp")

MAX_VOCABULARY = 4_000_000
MAX_PIECE_BYTES = 65_536
MAX_ROW_LENGTH = 16_000_000
MAX_TOP_K = 1_000
MAX_METADATA_BYTES = 4_000_000
MAX_FILE_BYTES = 2_000_000_000  # decompressed


def optional(name: str, kind: pa.DataType) -> pa.Field:
    """A column that reads as nulls where a file lacks it. Lacking any other is damage."""
    return pa.field(name, kind, metadata={"optional": ""})


def is_optional(column: pa.Field) -> bool:
    return b"optional" in (column.metadata or {})


_IDS = pa.list_(pa.int32())
_FLOATS = pa.list_(pa.float32())
_FLAGS = pa.list_(pa.bool_())
_GROUP = pa.struct([("name", pa.string()), ("examples", pa.int32()), ("targets", pa.int32())])
_CALL = [
    ("attempt", pa.int32()),
    ("process", pa.int32()),
    ("step", pa.int64()),
    ("split", pa.string()),
    ("micro_batch", pa.int32()),
]

# A row per example. One table holds inputs and ranks, so one rename publishes a whole step.
RECORDS = pa.schema(
    [
        *_CALL,
        # The same on every row of a micro-batch.
        ("reason", pa.string()),
        optional("training", pa.bool_()),  # null without a model
        ("shift", pa.bool_()),
        ("batch_rows", pa.int32()),  # before any cap on examples
        optional("loss", pa.float32()),
        optional("nll", pa.float32()),  # unrounded mean over the recorded targets
        optional("other_nll", pa.float32()),  # the same under `not shift`; null for masked models
        optional("uniform_nll", pa.float32()),  # the same for a uniform label, as in smoothing
        *(optional(name, pa.float32()) for name in OUTPUT_COLUMNS),  # raw, at a few targets
        optional("dropouts", pa.int32()),  # modules that drop something in train mode
        optional("dropouts_on", pa.int32()),  # those of them that are in train mode
        # The example as it was fed, padding included. Null where the batch had no such key.
        ("row", pa.int32()),
        ("offset", pa.int32()),  # where it starts in a packed row, else 0
        ("example_id", pa.string()),
        optional("row_id", pa.string()),  # its file's own id, where `example_id` is a row number
        optional("group", pa.string()),  # its data source, language pair or task
        ("input_ids", _IDS),
        optional("attention_mask", _FLAGS),
        ("labels", _IDS),
        optional("loss_mask", _FLAGS),
        optional("decoder_input_ids", _IDS),
        optional("position_ids", _IDS),
        optional("generated_ids", _IDS),  # a probe's free generation
        # An item per target. A target's label is labels[position - offset].
        # All are null where a spike was saved without its logits.
        ("position", _IDS),
        ("label_rank", _IDS),  # an item is null where the logits held NaN or +inf
        ("label_ties", _IDS),
        ("label_logprob", _FLOATS),
        ("entropy", _FLOATS),
        ("topk_ids", pa.list_(_IDS)),
        ("topk_logprobs", pa.list_(_FLOATS)),
        optional("contrast_logprob", _FLOATS),  # the label's, without its prompt or source
    ]
)

# A row per default probe, each time that the probes are scored in eval mode. The weights are those
# after the update of `step`, or those before an attempt's first update if `moment` is START.
PROBES = pa.schema(
    [
        *RECORDS,
        ("moment", pa.string()),  # START, UPDATE, or CLOSE for the final weights
        ("precision", pa.string()),  # the dtype of the forward pass, or "4-bit" or "8-bit"
        # What a server needs to repeat it. Null where that does not apply, or was not recovered.
        ("prompt_ids", _IDS),  # the input, or a causal example's start up to its answer
        ("messages", pa.string()),  # JSON: arguments of `apply_chat_template` that give prompt_ids
        ("text", pa.string()),  # for other prompts: the text that the tokenizer turns into them
        ("stop_ids", _IDS),  # the tokens at which generation would have stopped
        ("accepted", pa.list_(pa.string())),  # a general prompt's right answer has one of these
        optional("token_type_ids", _IDS),
    ]
)

# A row each time that default probes were left out, from `step` on.
SKIPPED_PROBES = pa.schema([*_CALL, ("reason", pa.string())])
PROBE_OBSTACLES = {
    "off": "probes=False was passed",
    "no-model": "no transformers model was given",
    "inputs": "the model reads more than token ids",  # the general prompts are still scored
    "sharded": "the model is split across processes in a way that they cannot follow safely",
    "alone": "the model is sharded, and not all processes are recording",
    "memory": "there was too little memory",
    "failed": "the model raised an error",
}

# A row each time that the weights were saved, after the update of `step`.
CHECKPOINTS = pa.schema([*_CALL, ("path", pa.string())])

# A row per call of `record`, on every step, and one with a null micro_batch per call of `log`.
STEPS = pa.schema(
    [
        *_CALL,
        ("time", pa.float64()),  # Unix seconds
        optional("row_hashes", pa.list_(pa.int64())),
        optional("groups", pa.list_(_GROUP)),  # of the whole micro-batch, whatever was recorded
        ("scalars", pa.list_(pa.struct([("name", pa.string()), ("value", pa.float64())]))),
    ]
)

# A row per answer, on every step of a run that learns from preferences or rewards.
_GIVEN_OUTCOMES = [
    ("chosen", pa.bool_()),
    ("pair", pa.int32()),  # equal in a micro-batch's two answers that are compared
    ("reward", pa.float32()),
    ("logprob", pa.float32()),  # of the whole answer
    ("reference_logprob", pa.float32()),
    ("advantage", pa.float32()),
    ("spread", pa.float32()),  # of the rewards of all the answers to its prompt
    ("cut", pa.bool_()),  # generation reached its limit
    ("entropy", pa.float32()),  # mean over its targets
]
GIVEN_OUTCOMES = tuple(name for name, _ in _GIVEN_OUTCOMES)
EXCERPT_TOKENS = 96
OUTCOMES = pa.schema(
    [
        *_CALL,
        ("row", pa.int32()),
        ("example_id", pa.string()),
        ("group", pa.string()),
        ("recorded", pa.bool_()),  # whether the records have it
        ("targets", pa.int32()),
        *_GIVEN_OUTCOMES,
        # The same on both rows of a pair.
        ("margin", pa.float32()),
        ("identical", pa.bool_()),
        # The prompt's end and the answer's start, if it is recorded or the model has it reversed.
        ("prompt_ids", _IDS),
        ("answer_ids", _IDS),
    ]
)

# A row per trainable tensor: at an attempt's start, after some updates, and on closing.
TENSORS = pa.schema(
    [
        *_CALL,
        ("moment", pa.string()),
        ("name", pa.string()),
        ("shape", pa.list_(pa.int64())),
        ("dtype", pa.string()),
        ("sharded", pa.bool_()),  # then all values are of this process's part, or null if empty
        ("fingerprint", pa.int64()),
        # Of a fixed sample of its values.
        ("rms", pa.float32()),
        ("sketch", _FLOATS),
        ("moved_since_start", pa.float32()),
        # Null without an optimizer.
        ("in_optimizer", pa.int32()),  # how often it is listed there
        ("learning_rate", pa.float32()),
        ("state_tensors", pa.int32()),
        ("state_steps", pa.float32()),
        ("state_rms", pa.float32()),
        # Only for an update.
        ("micro_batches", pa.int32()),
        ("backwards", pa.int32()),
        ("updates", pa.int32()),
        ("gradient_norm", pa.float32()),  # null where the optimizer found no gradient
        ("accumulated", pa.bool_()),  # a later micro-batch found the earlier ones' gradient
        ("leftover", pa.bool_()),  # the next backward pass found this update's gradient
        ("moved", pa.float32()),
    ]
)

# A row per micro-batch of an attempt's first recorded steps. -1 stands for no label.
GRADIENTS = pa.schema(
    [
        *_CALL,
        ("targets", pa.int32()),  # in the whole micro-batch
        # An item per position that was read.
        ("rows", _IDS),
        ("positions", _IDS),  # in the logits
        ("declared_ids", _IDS),
        ("declared_logprobs", _FLOATS),
        ("other_ids", _IDS),  # under `not shift`
        ("trained_ids", _IDS),
        ("weights", _FLOATS),
    ]
)

# A row per experiment. A change is in units of the spread of one position's logits.
AUDIT = pa.schema(
    [
        *_CALL,
        ("experiment", pa.string()),
        ("obstacle", pa.string()),  # if it could not run; the rest is then null
        ("passes", pa.int32()),  # of the whole audit
        ("watched", pa.int32()),
        ("largest", pa.float32()),
        ("median", pa.float32()),
        ("noise", pa.float32()),  # the largest change where nothing was edited
        ("epsilon", pa.float32()),  # of the coarsest arithmetic in the model
        ("row", pa.int32()),  # where the largest change was
        ("position", pa.int32()),
    ]
)

# A row per id. Text is each token's `bytes` joined, with a space where either neighbour asks.
VOCABULARY = pa.schema(
    [
        ("side", pa.string()),  # "target", and "source" where that side has its own
        ("id", pa.int32()),
        ("piece", pa.string()),  # as the tokenizer spells it; null for a bare special id
        ("bytes", pa.binary()),  # without boundary marks; may be part of a character
        ("space_before", pa.bool_()),
        ("space_after", pa.bool_()),
        ("special", pa.bool_()),
        ("added", pa.bool_()),
        ("roles", pa.list_(pa.string())),
    ]
)

HEADER = pa.schema([("json", pa.string())])

SCHEMAS: dict[str, pa.Schema] = {
    "header": HEADER,
    "vocabulary": VOCABULARY,
    "records": RECORDS,
    "probes": PROBES,
    "skipped_probes": SKIPPED_PROBES,
    "checkpoints": CHECKPOINTS,
    "steps": STEPS,
    "outcomes": OUTCOMES,
    "tensors": TENSORS,
    "gradients": GRADIENTS,
    "audit": AUDIT,
}


def step_tables() -> list[str]:
    """The tables that grow as a run goes on, in numbered files."""
    return [kind for kind, schema in SCHEMAS.items() if "step" in schema.names]


class RecentLosses:
    """The rule for a loss spike, which the recorder and the report share."""

    def __init__(self) -> None:
        self._losses: deque[float] = deque(maxlen=SPIKE_HISTORY)

    @property
    def usual(self) -> float | None:
        return median(self._losses) if len(self._losses) >= SPIKE_MIN_HISTORY else None

    def add(self, loss: float) -> bool:
        """Take the next loss, and say whether it is a spike."""
        if not math.isfinite(loss):
            return True
        usual = self.usual
        spike = (
            usual is not None
            and loss - usual > max(SPIKE_FRACTION * abs(usual), SPIKE_NATS)
            and loss - usual > SPIKE_DEVIATIONS * median(abs(x - usual) for x in self._losses)
        )
        self._losses.append(loss)
        return spike


class FormatError(ValueError):
    """Metadata that this release cannot read."""


class NewerFormatError(FormatError):
    """A file from a later release."""


@dataclass(frozen=True)
class _Json:
    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"), default=str)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Parse and type-check metadata, which may come from an untrusted file."""
        what = cls.__name__.lower()
        if len(text) > MAX_METADATA_BYTES:
            raise FormatError(f"its {what} is over the limit of {MAX_METADATA_BYTES:,} bytes")
        try:
            data = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise FormatError(f"its {what} is not JSON") from error
        if not isinstance(data, dict):
            raise FormatError(f"its {what} is not a JSON object")
        version = data.get("format")
        if isinstance(version, int) and version > VERSION:
            raise NewerFormatError(
                f"it has format {version} and this release reads up to {VERSION}: upgrade ranklens"
            )
        known = {item.name: item.type for item in fields(cls) if item.name in data}
        for name, expected in known.items():
            kind: Any = get_origin(expected) if get_origin(expected) in (dict, list) else expected
            if not isinstance(data[name], kind):
                raise FormatError(f"its {what} has a wrong value for {name!r}")
        if data.get("task") not in (*TASKS, *CLASS_TASKS):
            raise FormatError(f"its {what} names no known task")
        try:
            return cls(**{name: data[name] for name in known})
        except TypeError as error:
            raise FormatError(f"its {what} lacks a field") from error


@dataclass(frozen=True)
class Footer(_Json):
    """Metadata in every file: enough to read it without its header, and to notice lost files."""

    task: str
    ignore_index: int
    format: int = VERSION
    ended: bool = False  # in the steps file that a writer leaves when training is over
    # For each table, how many files this writer had written before this one.
    written: dict[str, int] = field(default_factory=dict)
    # In a steps file: the processes of this attempt that had a folder in the run.
    processes: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class Header(_Json):
    """What a writer knew at its first step."""

    task: str
    shift: bool
    ignore_index: int
    top_k: int
    every: int
    first_step: int
    first_split: str
    started: float  # Unix seconds
    signature: str  # of the vocabulary, task and model class
    launch: str = ""  # equal in processes that were started together
    world_size: int = 1
    logit_width: int | None = None
    # class, name, parameters, trainable_parameters, dtype, parallel (data, tensor or null),
    # attention (transformers' implementation), cache, position_table, experts, batch_norm,
    # id2label (a classifier's own class names, as a list)
    model: dict[str, Any] = field(default_factory=dict)
    # class, groups (a list of settings)
    optimizer: dict[str, Any] = field(default_factory=dict)
    # class, name, scheme (byte-level, sentencepiece, wordpiece, suffix, words or characters),
    # prefix_ids and suffix_ids (what encoding adds), max_length, source_language,
    # target_language, chat (user_prefix, user_suffix, and the same for assistant and tool: text),
    # chat_samples (what the template renders for each sample chat), text_sample (text, ids)
    tokenizer: dict[str, Any] = field(default_factory=dict)
    source_tokenizer: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)  # the trainer's or the caller's
    versions: dict[str, Any] = field(default_factory=dict)
    format: int = VERSION
    objective: str = SUPERVISED
    name: str = ""  # given as `run=`; the folder of a second run of that name is "name-2"


# A key of `Header.settings`: how many batches `analyze score` set out to record.
PLANNED_BATCHES = "planned_batches"
# Another key: the framework that made the trainer from a configuration, such as "ms-swift".
FRAMEWORK = "framework"
# Another key, with its value, if the run was recorded by that command and not by the user's code.
RECORDED_BY, RECORD_COMMAND = "recorded_by", "analyze record"
_COMMAND_OPTIONS = {
    "audit=True": "--audit",
    "every=1": "--every 1",
    'on_fault="warn"': "--on-fault warn",
    "probes=False": "--no-probes",
    "run=": "--run NAME",
    "tokenizer=": "--tokenizer FILE",
}


def spell_option(settings: Mapping[str, Any], argument: str) -> str:
    """How the user sets an argument of the recorder, such as "audit=True". Advice must use this.

    Args:
        settings: The run's `Header.settings`.
        argument: The argument as Python code has it.

    Returns:
        The argument itself, or `analyze record` with its option, or "" if the command has none.
    """
    if settings.get(RECORDED_BY) != RECORD_COMMAND:
        return argument
    option = _COMMAND_OPTIONS.get(argument)
    return f"{RECORD_COMMAND} {option}" if option else ""


RUN_NAME = re.compile(r"\w[\w .+=@,-]{0,99}(?<![ .])")
_WRITER_NAME = re.compile(r"attempt(\d{1,9})-process(\d{1,9})", re.ASCII)
# An empty file that follows a writer's last steps file, and counts its steps files. Without it,
# the loss of that last file would look like a killed job.
END_MARKER = "ended-{steps_files:06d}"
END_MARKER_NAME = re.compile(r"ended-(\d{1,18})", re.ASCII)
_FILE_NAME = re.compile(
    r"([a-z_]+)-(\d{1,18})-s(\d{1,18})-(\d{1,18})-([0-9a-f]{16})\.parquet",
    re.ASCII,
)


def checksum(data: bytes | memoryview) -> str:
    """The checksum of a whole file, which its name carries."""
    return hashlib.sha256(data).hexdigest()[:16]


@dataclass(frozen=True, order=True)
class WriterName:
    """The folder of one process in one attempt. Attempts count from 1."""

    attempt: int
    process: int

    def __str__(self) -> str:
        return f"attempt{self.attempt:03d}-process{self.process:03d}"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        match = _WRITER_NAME.fullmatch(name)
        return cls(int(match[1]), int(match[2])) if match else None


@dataclass(frozen=True, order=True)
class FileName:
    """A file's name. Sequence numbers count per writer and kind, so a gap is a lost file."""

    kind: str
    sequence: int
    first_step: int
    last_step: int
    checksum: str

    def __str__(self) -> str:
        steps = f"s{self.first_step}-{self.last_step}"
        return f"{self.kind}-{self.sequence:06d}-{steps}-{self.checksum}.parquet"

    @classmethod
    def parse(cls, name: str) -> Self | None:
        """None for any other file, and for a table of a later release."""
        match = _FILE_NAME.fullmatch(name)
        if not match or match[1] not in SCHEMAS:
            return None
        return cls(match[1], int(match[2]), int(match[3]), int(match[4]), match[5])
