"""Does the export turn a request into the token ids that the model was trained on?"""

from collections.abc import Sequence
from itertools import takewhile

from analyze.dump.vocabulary import Vocabulary
from analyze.models.engines.base import Engine, TemplateError
from analyze.models.engines.local import LocalEngine
from analyze.text.words import common_prefix_length
from analyze.verify.findings import PROMPT_DIFFERS, Mismatch, Outcome
from analyze.verify.recording import Probe, Recording, marker_ids
from dumper.format import CLASS_TASKS
from reports.document import Block, Marked, Paragraph, Strong, Verbatim
from reports.locale import Phrase, join_list, tr

_CONTEXT = 12  # tokens that are shown on each side of a difference
_SAMPLE = "Hello"
_SAVE_TOKENIZER = tr(
    "Save the tokenizer that was used in training with the model: "
    "tokenizer.save_pretrained(folder). Then convert or serve that folder again."
)


def compare_prompts(engine: Engine, recording: Recording) -> Outcome:
    """Tokenize each probe's messages or text with the export, and compare the ids."""
    known = [probe for probe in recording.probes if probe.chat or probe.text is not None]
    if known and engine.lost_tokenizer:
        message = tr("The folder has no tokenizer, so it cannot turn a request into tokens.")
        title = tr("The tokenizer was not saved")
        return Outcome.of(Mismatch(PROMPT_DIFFERS, "no-tokenizer", title, message, _SAVE_TOKENIZER))
    try:
        made = [
            (probe, ids) for probe in known if (ids := encode_prompt(engine, probe)) is not None
        ]
    except TemplateError as error:
        return Outcome.of(_no_template(str(error)))
    mismatch = (
        _other_ids(made, recording)
        or _other_normalization(engine, recording)
        or _other_special_tokens(engine, recording)
        or _other_added_tokens(engine, recording)
        or _other_decoder_start(engine, recording)
    )
    if mismatch:
        return Outcome.of(mismatch)
    if not known:
        return Outcome.unchecked(tr("the dump has the probes' ids, but not their messages or text"))
    if not made:
        return Outcome.unchecked(
            tr("no tokenizer is available. For a local model, pass one with --tokenizer")
        )
    return Outcome(tr("the same token ids for {count:,} prompts", count=len(made)))


def encode_prompt(engine: Engine, probe: Probe) -> list[int] | None:
    """The ids that the export makes of a probe's messages or text. None if that is not known."""
    if probe.chat:
        return engine.encode_chat(probe.chat)
    return None if probe.text is None else engine.encode(probe.text)


def _no_template(reason: str) -> Mismatch:
    message = (
        tr("The export cannot render a training conversation: {reason}", reason=reason[:300])
        if reason
        else tr("The model was trained on chats, and the export's tokenizer has no chat template.")
    )
    title = tr("The chat template is missing or does not work")
    return Mismatch(PROMPT_DIFFERS, "chat-template", title, message, _SAVE_TOKENIZER)


def _other_ids(made: list[tuple[Probe, list[int]]], recording: Recording) -> Mismatch | None:
    wrong = [(probe, ids) for probe, ids in made if ids != probe.prompt]
    if not wrong:
        return None
    probe, ids = wrong[0]
    vocabulary = recording.dump.source_vocabulary
    counts = {"count": len(wrong), "total": len(made)}
    message = tr(
        "{count:,} of {total:,} prompts become other token ids than in training.", **counts
    )
    evidence = _first_difference(vocabulary, probe.prompt, ids)
    if not probe.chat or vocabulary.decode(ids, True) == vocabulary.decode(probe.prompt, True):
        title = tr("The tokenizer gives other token ids")
        return Mismatch(PROMPT_DIFFERS, "tokenizer", title, message, _SAVE_TOKENIZER, evidence)
    fix = tr(
        "The export probably has the base model's chat template or tokenizer, or the server uses "
        "a template of its own. Save the training tokenizer with the model, or give the training "
        "template to the server."
    )
    title = tr("The chat prompt is not the one used in training")
    return Mismatch(PROMPT_DIFFERS, "chat-template", title, message, fix, evidence)


def _other_normalization(engine: Engine, recording: Recording) -> Mismatch | None:
    """The probes' text was decoded from ids, so it is normalized already. The sample is not."""
    vocabulary = recording.dump.source_vocabulary
    sample = vocabulary.settings.get("text_sample")
    # Other engines have tokenizers of their own, which treat rare characters differently.
    if not sample or not isinstance(engine, LocalEngine) or engine.tokenizer is None:
        return None
    ids = engine.tokenizer.encode(sample["text"], add_special_tokens=False)
    # As text, since subword dropout splits the same text differently each time.
    trained, exported = (vocabulary.decode(one, special=True) for one in (sample["ids"], ids))
    if trained == exported:
        return None
    message = tr("The tokenizer reads the sample {text!r} differently.", text=sample["text"])
    fix = tr(
        "A setting such as do_lower_case, strip_accents or the normalizer has probably changed. "
        "Save the tokenizer that was used in training with the model."
    )
    title = tr("The tokenizer normalizes text differently")
    evidence = _first_difference(vocabulary, sample["ids"], ids)
    return Mismatch(PROMPT_DIFFERS, "normalization", title, message, fix, evidence)


def _other_special_tokens(engine: Engine, recording: Recording) -> Mismatch | None:
    """Many programs render a chat as text and then call `tokenizer(text)`, which can add tokens."""
    vocabulary = recording.dump.source_vocabulary
    if recording.dump.task != "causal" or not (sample := engine.encode(_SAMPLE)):
        return None
    markers = marker_ids(vocabulary)
    before = list(takewhile(markers.__contains__, sample))
    after = list(takewhile(markers.__contains__, sample[len(before) :][::-1]))[::-1]
    prompt = recording.probes[0].prompt
    # A second BOS is usual on that route, and does not come from the export.
    if before in (prompt[: len(before)], vocabulary.settings.get("prefix_ids")):
        before = []
    if after == prompt[len(prompt) - len(after) :]:
        after = []
    if not before and not after:
        return None
    return Mismatch(
        PROMPT_DIFFERS,
        "special-tokens",
        tr("The tokenizer adds special tokens to prompts"),
        tr(
            "tokenizer(text) adds {tokens} to a prompt. The prompts in training did not have that.",
            tokens=join_list(map(vocabulary.token, before + after)),
        ),
        tr(
            "The tokenizer was probably saved with add_eos_token or add_bos_token turned on. Turn "
            "the option off, and save the tokenizer again."
        ),
        _first_difference(vocabulary, prompt, before + prompt + after),
    )


def _other_added_tokens(engine: Engine, recording: Recording) -> Mismatch | None:
    """A token that occurs only in answers is in no prompt, but has to be decoded."""
    vocabulary = recording.dump.vocabulary
    if recording.dump.task in CLASS_TASKS or vocabulary is not recording.dump.source_vocabulary:
        return None
    targets = {target for probe in recording.probes for target in probe.request.targets}
    pieces = dict(vocabulary.table.filter("added").drop_nulls("piece").select("id", "piece").rows())
    used = sorted(targets & pieces.keys())
    lost = [token for token in used if token not in (engine.encode(pieces[token]) or [token])]
    if not lost:
        return None
    message = tr(
        "The model learned to write {tokens}. The export's tokenizer lacks these tokens, or gives "
        "them other ids.",
        tokens=join_list(map(vocabulary.token, lost[:5])),
    )
    title = tr("The tokenizer lacks the added tokens")
    return Mismatch(PROMPT_DIFFERS, "added-tokens", title, message, _SAVE_TOKENIZER)


def _other_decoder_start(engine: Engine, recording: Recording) -> Mismatch | None:
    vocabulary = recording.dump.vocabulary
    inputs = recording.probes[0].request.decoder_input_ids
    if not inputs or engine.decoder_start is None:
        return None
    trained = inputs[0]
    # mBART starts with a language tag, which the user gives to `generate`.
    if trained == engine.decoder_start or trained not in vocabulary.role_ids("decoder_start"):
        return None
    return Mismatch(
        PROMPT_DIFFERS,
        "decoder-start",
        tr("The decoder starts with another token"),
        tr(
            "The decoder started with {trained} in training, and starts with {exported} now.",
            trained=vocabulary.token(trained),
            exported=vocabulary.token(engine.decoder_start),
        ),
        tr("Set decoder_start_token_id to {id} in generation_config.json.", id=trained),
    )


def _first_difference(vocabulary: Vocabulary, trained: list[int], made: list[int]) -> list[Block]:
    """Both prompts around the place where they part, with the tokens that differ marked."""
    start = common_prefix_length(trained, made)
    shared_end = common_prefix_length(trained[start:][::-1], made[start:][::-1])
    # Token boundaries are hard to read. They are shown only if the text would look the same.
    one, other = ("".join(vocabulary.decode(ids, True).split()) for ids in (trained, made))

    def line(title: Phrase, ids: Sequence[int]) -> Block:
        first, end = max(start - _CONTEXT, 0), len(ids) - shared_end
        shown = min(end, start + 2 * _CONTEXT)
        last = min(end + _CONTEXT, len(ids)) if shown == end else shown
        spans = vocabulary.spans(ids)
        before = "…" * (first > 0) + "".join(spans[first:start])
        after = "".join(spans[shown:last]) + "…" * (last < len(ids))
        tokens = "│".join(vocabulary.tokens(ids)[start:shown])
        marked = Marked(tokens if one == other else "".join(spans[start:shown]))
        return Paragraph((Strong(title), Verbatim(before), marked, Verbatim(after)))

    return [line(tr("In training: "), trained), line(tr("In the export: "), made)]
