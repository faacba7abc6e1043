"""Does the export stop generating at the token that the model learned to end with?"""

from collections import Counter
from collections.abc import Iterable
from itertools import takewhile

from analyze.models.engines.base import Engine
from analyze.verify.findings import STOP_TOKENS_DIFFER, Mismatch, Outcome
from analyze.verify.recording import Recording, marker_ids
from dumper.format import GENERAL
from reports.locale import Phrase, join_list, tr


def compare_stop_tokens(engine: Engine, recording: Recording) -> Outcome:
    """Compare the export's stop tokens with the way in which the training answers end."""
    vocabulary = recording.dump.vocabulary
    learned = _learned_ending(recording)
    ending = learned or tuple(recording.probes[0].stop_ids)
    if not ending:
        return Outcome.unchecked(tr("the run has no stop token"))
    stops = engine.stop_tokens(recording.probes[0].prompt, ending)
    if stops is None:
        return Outcome.unchecked(tr("{engine} does not tell where it stops", engine=engine.name))

    if not stops and not learned:
        return Outcome.unchecked(tr("the run has no stop token"))

    def named(tokens: Iterable[int]) -> Phrase:
        return join_list(f"{vocabulary.token(token)} (id {token})" for token in tokens)

    if not stops.intersection(ending):
        message = (
            tr(
                "The model learned to end with {learned}, but generation waits for {stops}. "
                "Answers will run on past their end.",
                learned=named(ending),
                stops=named(sorted(stops)),
            )
            if stops
            else tr(
                "The model learned to end with {learned}, but generation does not stop there. "
                "Answers will run on past their end.",
                learned=named(ending),
            )
        )
        fix = tr(
            "Add {id} to eos_token_id in generation_config.json, and make that token the "
            "tokenizer's eos_token. Then convert or serve the model again. An adapter uses the "
            "settings of its base model, so merge it first.",
            id=ending[0],
        )
        title = tr("Generation does not stop at the end of an answer")
        return Outcome.of(Mismatch(STOP_TOKENS_DIFFER, "never-stops", title, message, fix))
    if early := sorted(stops & _inside_answers(recording, ending)):
        message = tr(
            "Generation stops at {tokens}, which the training answers have before their end.",
            tokens=named(early),
        )
        fix = tr("Remove {id} from eos_token_id in generation_config.json.", id=early[0])
        title = tr("Generation stops in the middle of answers")
        return Outcome.of(Mismatch(STOP_TOKENS_DIFFER, "stops-early", title, message, fix))
    found = [token for token in ending if token in stops]
    return Outcome(tr("generation stops at {tokens}", tokens=named(found)))


def _learned_ending(recording: Recording) -> tuple[int, ...]:
    """The special tokens that most training answers end with, if they do."""
    vocabulary, trained_stops = recording.dump.vocabulary, recording.probes[0].stop_ids
    markers = marker_ids(vocabulary).union(trained_stops)

    def ending(targets: list[int]) -> tuple[int, ...]:
        # A chat template can put a line break after the stop token.
        tail = takewhile(lambda t: t in markers or vocabulary.decode([t]).isspace(), targets[::-1])
        found = [token for token in tail if token in markers][::-1]
        # Stopping at a closing tag before the stop token works too, but the fix names the first.
        return tuple(sorted(dict.fromkeys(found), key=lambda token: token not in trained_stops))

    answers = [probe.request.targets for probe in recording.probes if probe.key[0] != GENERAL]
    for usual, count in Counter(filter(None, map(ending, answers))).most_common(1):
        # A long answer is cut short, and can end at any special token by chance.
        if 4 * count >= len(answers):
            return usual
    return ()


def _inside_answers(recording: Recording, ending: tuple[int, ...]) -> set[int]:
    """The tokens that answers contain before their first stop token."""
    stops = {*recording.probes[0].stop_ids, *ending}
    answers = (probe.answer[:-1] for probe in recording.probes)
    return {token for ids in answers for token in takewhile(lambda t: t not in stops, ids)}
