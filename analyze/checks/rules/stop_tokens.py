"""Find reasons why the model will not stop generating, or will stop too early."""

from analyze.checks.evidence import CannotRun, Evidence
from analyze.checks.findings import Severity
from analyze.checks.rule import GENERATIVE, Detection, Fix, Marks, check, in_rows
from analyze.checks.rules.truncation import truncated_rows
from analyze.examples.rows import Row
from reports.locale import tr

_ADD_EOS_ONCE = tr(
    "Tokenize the parts of an example with add_special_tokens=False, and add EOS once at the end."
)


@check(
    "eos-missing",
    tr("The EOS token is missing"),
    Fix(
        tr("Append tokenizer.eos_token_id to each example. Many tokenizers do not add it."),
        trl=tr(
            "End each text with tokenizer.eos_token, or each tokenized example with its id. For "
            "chats, use a chat template that ends the assistant turn with EOS."
        ),
    ),
    GENERATIVE,
)
def eos_missing(evidence: Evidence) -> Detection | None:
    """Examples that are shorter than the maximum length end without a stop token, so the model does
    not learn to stop.

    Not reported for truncated documents, or for packed or chunked text.
    """
    evidence.require_stop_token()
    if evidence.is_stream or _stops_between_turns(evidence):
        return None
    longest, truncated = max(row.length for row in evidence.rows), truncated_rows(evidence)[0]
    return in_rows(
        [row for row in evidence.whole_rows if row.length < longest and row not in truncated],
        lambda row: None if row.finished else {"text": [row.end - 1]},
        tr(
            "Examples end without an EOS token although they were not truncated, so the model does "
            "not learn to stop."
        ),
        confirmed=not evidence.roles.stops <= evidence.roles.guessed,
    )


def _stops_between_turns(evidence: Evidence) -> bool:
    """Whether the template ends no last answer, but many earlier answers teach the stop token."""

    def teaches(row: Row) -> bool:
        ends = [turn.end for turn in row.turns[:-1] if turn.role == "assistant"]
        return any(row.supervised[at] and row.tokens[at] in evidence.roles.stops for at in ends)

    is_open = evidence.sample_chats.leaves_last_answer_open
    return is_open and sum(map(teaches, evidence.rows)) >= 0.25 * len(evidence.rows)


@check(
    "stop-token-mismatch",
    tr("Generation will not stop where the answers end"),
    tr(
        "Add the token that ends the answers to model.generation_config.eos_token_id, and make it "
        "the tokenizer's eos_token. Or end the answers with the token at which generation stops."
    ),
    GENERATIVE,
)
def stop_token_mismatch(evidence: Evidence) -> Detection | None:
    """The answers end in a special token at which generation does not stop. Or a stop token has a
    label in the middle of an answer, or twice at its end. The stop tokens come from the model's
    generation config, or from the tokenizer if the model was not recorded.

    It is a note if a stop token without a label follows the answers.
    """
    evidence.require_tokenizer()
    vocabulary, roles = evidence.vocabulary, evidence.roles
    declared, eos = set(vocabulary.role_ids("stop")), set(vocabulary.role_ids("eos"))
    if not (stops := declared or eos):
        raise CannotRun(tr("the tokens that stop generation are not known"), "model=")
    specials = roles.specials - roles.fillers

    def closing_tokens(row: Row) -> list[int]:
        """The positions of the labelled special tokens after the last labelled word."""
        places: list[int] = []
        for at in reversed(range(row.start, row.end)):
            if row.supervised[at] and row.tokens[at] in specials:
                places.insert(0, at)
            elif row.supervised[at] and roles.is_word(row.tokens[at]):
                return places
        return []

    closing = {row: at for row in evidence.rows if row.finished and (at := closing_tokens(row))}

    def does_not_stop(row: Row) -> Marks | None:
        ids = {row.tokens[at] for at in closing[row]}
        return None if ids & stops or ids <= roles.unknowns else {"text": closing[row]}

    def stop_follows(row: Row) -> bool:
        """A stop token after the answer shows that the two tokens differ on purpose."""
        last, mask = closing[row][-1], row.mask or []
        rest = zip(row.tokens[last:], mask[last:], strict=False)
        return any(id_ in stops and attended for id_, attended in rest)

    # A stop id with another role, or with none, is an unused default of the model's config.
    unset = stops.isdisjoint(specials - roles.unknowns - roles.masks - (roles.starts - eos))
    ends_in_eos = any(row.tokens[at] in eos for row, places in closing.items() for at in places)
    intended = evidence.task == "causal" and 2 * sum(map(stop_follows, closing)) > len(closing)
    severity: Severity = "error" if declared and not ends_in_eos else "warning"
    found = in_rows(
        list(closing),
        does_not_stop,
        tr(
            "The answers end in a token at which generation does not stop, so the model will "
            "keep writing after its answer."
        ),
        severity="note" if intended or (unset and ends_in_eos) else severity,
        confirmed=bool(declared),
        floor=0.3,
    )
    return found or _stop_inside_answer(evidence, stops) or _stop_doubled(evidence, stops)


def _stop_inside_answer(evidence: Evidence, stops: set[int]) -> Detection | None:
    if evidence.is_stream or not (evidence.task == "seq2seq" or evidence.has_prompts):
        return None

    def find(row: Row) -> Marks | None:
        for at in row.find(stops):
            if row.start < at < row.end - 2 and all(row.supervised[at : at + 3]):
                continues = all(map(evidence.roles.is_word, row.tokens[at + 1 : at + 3]))
                new_turn = any(at + 1 in t.header or at + 2 in t.header for t in row.turns)
                if continues and not new_turn:
                    return {"text": [at]}
        return None

    return in_rows(
        evidence.rows,
        find,
        tr("A stop token comes before the answer is over, so generation will stop too early."),
        severity="warning",
        floor=0.05,
        fix=_ADD_EOS_ONCE,
    )


def _stop_doubled(evidence: Evidence, stops: set[int]) -> Detection | None:
    def find(row: Row) -> Marks | None:
        # If the pad token is EOS, the second EOS is outside the row's text.
        last = row.last_target + (row.supervised[row.end : row.end + 2] in ([True], [True, False]))
        if last < 2 or not all(row.supervised[last - 2 : last]):
            return None
        doubled = row.tokens[last - 2] != row.tokens[last - 1] == row.tokens[last] in stops
        return {"text": [last - 1, last]} if doubled else None

    return in_rows(
        evidence.rows,
        find,
        tr("Examples end in two stop tokens. Your code and the tokenizer may each add one."),
        severity="warning",
        floor=0.5,
        fix=_ADD_EOS_ONCE,
    )
