"""Find language tags of multilingual models that are missing, misplaced or wrong."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from analyze.checks.evidence import Evidence
from analyze.checks.findings import Side
from analyze.checks.rule import Detection, Marks, check, in_rows
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.rows import Row
from analyze.examples.token_roles import TokenRoles
from analyze.text.language import is_other_language
from reports.locale import tr

_MAX_ROWS = 2_000  # a wrong tag is a setting, which affects many rows


@dataclass(frozen=True)
class _Tagged:
    """The source or the target of a row, with its language tag."""

    side: Side
    start: int
    places: list[int]  # of the tags
    slot: str | None  # first, last or inside
    language: str
    text: str


def _read(
    side: Side, roles: TokenRoles, ids: Sequence[int], spans: Sequence[str], start: int
) -> _Tagged:
    places = [at for at, id_ in enumerate(ids) if id_ in roles.tags]
    words = [at for at, id_ in enumerate(ids) if roles.is_word(id_)] or [len(ids)]
    slot, language = None, ""
    if places:
        slot = "first" if places[0] < words[0] else "last" if places[0] > words[-1] else "inside"
        language = roles.tags[ids[places[0]]]
    text = "".join(span for span, id_ in zip(spans, ids, strict=True) if id_ not in roles.specials)
    return _Tagged(side, start, [start + at for at in places], slot, language, text)


def _declared_slot(vocabulary: Vocabulary, roles: TokenRoles) -> str | None:
    for slot, name in (("first", "prefix_ids"), ("last", "suffix_ids")):
        ids = vocabulary.settings.get(name)
        if isinstance(ids, list) and not roles.tags.keys().isdisjoint(ids):
            return slot
    return None


def _usual_slot(sides: list[_Tagged]) -> str | None:
    slots = Counter(side.slot for side in sides if side.slot).most_common(1)
    return next((slot for slot, count in slots if count > len(sides) / 20), None)


@check(
    "language-tag",
    tr("A language tag is missing, misplaced or wrong"),
    tr(
        "Set src_lang and tgt_lang on the tokenizer, and tokenize the targets with text_target=. "
        "NLLB, M2M100 and mBART-50 put the tag first. mBART-25 puts it last, and starts the "
        "decoder with it."
    ),
    ("seq2seq",),
)
def language_tag(evidence: Evidence) -> Detection | None:
    """The vocabulary has language tags, and a source or a target has none. Or its tag is not where
    the tokenizer or the other examples put it. Or its script or its common words show that the text
    is in another language than the tag says.

    Not reported for mBART-25's tags at the end, or for a source tag that names the target language.
    """
    evidence.require_tokenizer()
    roles, source_roles = evidence.roles, evidence.source_roles
    rows = evidence.rows[:: len(evidence.rows) // _MAX_ROWS + 1]
    if len(roles.tags | source_roles.tags) < 2:
        return None
    sources = [
        _read("source", source_roles, r.source, r.source_spans, r.source_range.start) for r in rows
    ]
    targets = [_read("text", roles, r.text, r.spans, r.start) for r in rows]
    sides = dict(zip(rows, zip(sources, targets, strict=True), strict=True))
    declared = [_declared_slot(v, roles) for v in (evidence.source_vocabulary, evidence.vocabulary)]
    source_slot = declared[0] or _usual_slot(sources)
    target_slot = declared[1] or _usual_slot(targets)
    # Whisper and mBART-25 start the decoder with the tag, which then has no label.
    starts_decoder = {row for row in rows if row.decoder and row.decoder[0] in roles.tags}
    # Some models tag the source with the language to translate into.
    unlike_source = sum(is_other_language(s.language, s.text) for s in sources)
    unlike_target = sum(is_other_language(s.language, t.text) for s, t in sides.values())
    tags = evidence.source_vocabulary.decode(list(source_roles.tags)[:3], special=True)
    names_target = unlike_source > unlike_target or re.search(">>|<2", tags)
    names_source = unlike_target > len(rows) / 4 and not names_target
    target_needs_tag = target_slot or (
        any(row.inputs for row in rows) and (not source_slot or names_source)
    )

    def missing(row: Row) -> Marks | None:
        source, target = sides[row]
        if target_needs_tag and not target.slot and row not in starts_decoder:
            return {"text": [target.start]}
        return (
            {"source": [source.start]} if source_slot and row.inputs and not source.slot else None
        )

    def misplaced(row: Row) -> Marks | None:
        source, target = sides[row]
        unused = target.slot == "last" and row.decoder and row not in starts_decoder
        for tagged, slot in ((target, "first" if unused else target_slot), (source, source_slot)):
            if tagged.slot and (tagged.slot != slot or slot == "inside"):
                return {tagged.side: tagged.places}
        unlike = target.slot == "last" and not row.decoder and source.slot == "first"
        return {"text": target.places} if unlike else None

    def wrong(row: Row) -> Marks | None:
        source, target = sides[row]
        if is_other_language(target.language, target.text):
            return {"text": target.places}
        named = target if names_target and not target.slot else source
        return {"source": source.places} if is_other_language(source.language, named.text) else None

    absent = tr("Examples have no language tag, so the model is not told the language.")
    moved = tr("The language tag is not in the position where the model expects it.")
    false = tr("The language tag does not match the language of the text.")
    # Unless the tokenizer declares it, the right position is only inferred from most rows.
    in_position = partial(in_rows, rows, severity="error", confirmed=any(declared), floor=0.02)
    return (
        in_position(missing, absent)
        or in_position(misplaced, moved)
        or in_rows(rows, wrong, false, confirmed=False, floor=0.025)
    )
