"""Does the model learn to end on a token at which generation stops?"""

from analyze.checks.evidence import Evidence
from analyze.checks.findings import CannotRun, Severity
from analyze.checks.rule import GENERATIVE, Detection, Marks, check, in_rows
from analyze.examples.rows import Row
from reports.locale import tr

_ONE_EOS = tr("Tokenize the parts of an example with add_special_tokens=False, and add EOS once.")


@check(
    "stop-token-mismatch",
    tr("Generation does not stop where the answers end"),
    tr(
        "Add the token that ends the answers to model.generation_config.eos_token_id and make it "
        "the tokenizer's eos_token, or end the answers with the token that generation stops at."
    ),
    GENERATIVE,
)
def stop_token_mismatch(evidence: Evidence) -> Detection | None:
    """The answers end in a special token that is none of generation's stop ids, so the model will
    run on. Or a stop id is learned in mid-answer, so it will stop early, or twice at the end.
    Without `model=`, the tokenizer's EOS stands in for the stop ids.

    It is a note where the rows go on to a stop id that is not learned.
    """
    evidence.require_tokenizer()
    vocabulary, roles = evidence.vocabulary, evidence.roles
    declared, eos = set(vocabulary.role_ids("stop")), set(vocabulary.role_ids("eos"))
    if not (stops := declared or eos):
        raise CannotRun(tr("generation's stop ids are not known"), "model=")

    def closing(row: Row) -> list[int]:
        """The learned special tokens after the last learned word."""
        learned = [at for at in range(row.start, row.end) if row.supervised[at]]
        last = next((at for at in reversed(learned) if roles.is_word(row.tokens[at])), row.end)
        return [
            at for at in learned if at > last and row.tokens[at] in roles.specials - roles.fillers
        ]

    def unheard(row: Row) -> Marks | None:
        places = closing(row)
        ids = {row.tokens[at] for at in places}
        return None if ids & stops or ids <= roles.unknowns else {"text": places}

    def follows(row: Row) -> bool:
        """Whether a stop id is fed after the answer, which shows that the two were told apart."""
        fed = zip(row.tokens, row.mask or [], strict=False)
        return any(id_ in stops and on for id_, on in list(fed)[closing(row)[-1] :])

    rows = [row for row in evidence.rows if evidence.is_finished(row) and closing(row)]
    # A stop id that has another role, or none, is a configuration's default that nobody set.
    unset = stops.isdisjoint(
        roles.specials - roles.unknowns - roles.masks - (roles.starts - eos) - roles.fillers
    )
    ends_in_eos = any(row.tokens[at] in eos for row in rows for at in closing(row))
    severity: Severity = "error" if declared and not ends_in_eos else "warning"
    if (unset and ends_in_eos) or (
        evidence.task == "causal" and 2 * sum(map(follows, rows)) > len(rows)
    ):
        severity = "note"
    return (
        in_rows(
            rows,
            unheard,
            tr(
                "The answers end in the marked token, which is none of generation's stop ids, so "
                "the model will run on."
            ),
            severity=severity,
            confirmed=bool(declared),
            floor=0.3,
        )
        or _inside_answers(evidence, stops)
        or _doubled(evidence, stops)
    )


def _inside_answers(evidence: Evidence, stops: set[int]) -> Detection | None:
    if evidence.is_stream or not (evidence.task == "seq2seq" or evidence.has_prompts):
        return None
    roles = evidence.roles

    def find(row: Row) -> Marks | None:
        headers = {at for turn in evidence.all_turns[row.number] for at in turn.header}
        for at in range(max(row.first_target, row.start + 1), row.end - 2):
            if row.tokens[at] in stops and all(row.supervised[at : at + 3]):
                goes_on = all(map(roles.is_word, row.tokens[at + 1 : at + 3]))
                if goes_on and headers.isdisjoint((at + 1, at + 2)):
                    return {"text": [at]}
        return None

    return in_rows(
        evidence.rows,
        find,
        tr("A stop token is learned before the answer is over, so generation will end there."),
        severity="warning",
        floor=0.05,
        fix=_ONE_EOS,
    )


def _doubled(evidence: Evidence, stops: set[int]) -> Detection | None:
    def find(row: Row) -> Marks | None:
        learned = [at for at, on in enumerate(row.supervised) if on][-3:]
        ids = [row.tokens[at] for at in learned]
        twice = (
            len(ids) == 3 and ids[0] != ids[1] == ids[2] in stops and learned[1] + 1 == learned[2]
        )
        return {"text": learned[1:]} if twice else None

    return in_rows(
        evidence.rows,
        find,
        tr("Examples end in two stop tokens, as when both you and the tokenizer add one."),
        severity="warning",
        floor=0.5,
        fix=_ONE_EOS,
    )
