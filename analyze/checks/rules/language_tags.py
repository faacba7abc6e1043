"""Does each side carry the right language tag, in the right place?"""

import re
from collections import Counter
from dataclasses import dataclass

from analyze.checks.evidence import Evidence
from analyze.checks.findings import Side
from analyze.checks.rule import Detection, Marks, check, in_rows
from analyze.examples.rows import Row
from analyze.text.language import is_other_language
from reports.locale import tr

_SIDES: tuple[Side, ...] = ("source", "text")


@dataclass(frozen=True)
class _Tagged:
    side: Side
    places: list[int]  # of its tags
    slot: str | None  # first, last or inside
    language: str
    start: int
    text: str


def _tagged(evidence: Evidence, row: Row, side: Side) -> _Tagged:
    roles, ids, start = evidence.roles, row.text, row.start
    spans = evidence.spans[row.number]
    if side == "source":
        roles, ids = evidence.source_roles, evidence.source(row)
        start, spans = evidence.sources[row.number].start, evidence.source_spans[row.number]
    places = [at for at, id_ in enumerate(ids) if id_ in roles.tags]
    words = [at for at, id_ in enumerate(ids) if roles.is_word(id_)] or [len(ids)]
    slot, language = None, ""
    if places:
        slot = "first" if places[0] < words[0] else "last" if places[0] > words[-1] else "inside"
        language = roles.tags[ids[places[0]]]
    text = "".join(span for span, id_ in zip(spans, ids, strict=False) if id_ not in roles.specials)
    return _Tagged(side, [start + at for at in places], slot, language, start, text)


def _declared_slot(evidence: Evidence, side: Side) -> str | None:
    vocabulary = evidence.vocabulary if side == "text" else evidence.source_vocabulary
    for slot, name in (("first", "prefix_ids"), ("last", "suffix_ids")):
        ids = vocabulary.settings.get(name)
        if isinstance(ids, list) and any(id_ in ids for id_ in evidence.roles.tags):
            return slot
    return None


@check(
    "language-tag",
    tr("A language tag is missing, misplaced or wrong"),
    tr(
        "Set src_lang and tgt_lang on the tokenizer, and encode targets with text_target=. NLLB, "
        "M2M100 and mBART-50 put the tag first; mBART-25 puts it last and starts the decoder with "
        "it."
    ),
    ("seq2seq",),
)
def language_tag(evidence: Evidence) -> Detection | None:
    """In a vocabulary with language tags, a side lacks its tag, has it in another place than the
    tokenizer or the other rows do, or is tagged with a language that its script or its commonest
    words contradict.

    Silent on mBART-25's tags at the end, and on a source tag that names the target's language.
    """
    evidence.require_tokenizer()
    tags, rows = evidence.roles.tags, evidence.rows
    if len(tags | evidence.source_roles.tags) < 2:
        return None
    sides = {r.number: (_tagged(evidence, r, "source"), _tagged(evidence, r, "text")) for r in rows}
    # Whisper and mBART-25 give the tag to the decoder without asking for it first.
    led = {r.number for r in rows if r.decoder and r.decoder[0] in tags}
    usual = [Counter(pair[n].slot for pair in sides.values()) for n in (0, 1)]
    slots = [
        _declared_slot(evidence, side)
        or next(
            (slot for slot, count in counts.most_common() if slot and count > len(rows) / 20), None
        )
        for side, counts in zip(_SIDES, usual, strict=True)
    ]
    # A tag in the source that is not the source's own language asks for the target's.
    asking = sum(is_other_language(s.language, s.text) for s, _ in sides.values()) > sum(
        is_other_language(s.language, t.text) for s, t in sides.values()
    )
    asking |= any(
        re.search(">>|<2", evidence.source_vocabulary.decode([id_], special=True))
        for id_ in list(evidence.source_roles.tags)[:3]
    )
    own_tag = sum(is_other_language(s.language, t.text) for s, t in sides.values()) > len(rows) / 4
    needs_tag = any(row.inputs for row in rows) and (not slots[0] or (own_tag and not asking))

    def missing(row: Row) -> Marks | None:
        source, target = sides[row.number]
        if not target.slot and row.number not in led and (slots[1] or needs_tag):
            return {"text": [target.start]}
        return {"source": [source.start]} if slots[0] and row.inputs and not source.slot else None

    def misplaced(row: Row) -> Marks | None:
        source, target = sides[row.number]
        unused = target.slot == "last" and row.decoder and row.number not in led
        for tagged, slot in ((target, "first" if unused else slots[1]), (source, slots[0])):
            if tagged.slot and (tagged.slot != slot or slot == "inside"):
                return {tagged.side: tagged.places}
        first = target.slot == "last" and not row.decoder and source.slot == "first"
        return {"text": target.places} if first else None

    def wrong(row: Row) -> Marks | None:
        source, target = sides[row.number]
        if is_other_language(target.language, target.text):
            return {"text": target.places}
        named = target if asking and not target.slot else source
        if is_other_language(source.language, named.text):
            return {"source": source.places}
        return None

    absent = tr("Examples lack their language tag, so the model is not told which language it is.")
    moved = tr("The language tag is not where the model expects it.")
    false = tr("The language tag names another language than the text is in.")
    # Where the tokenizer does not say, the tag's place is only that of most rows.
    confirmed = any(_declared_slot(evidence, side) for side in _SIDES)
    return (
        in_rows(rows, missing, absent, confirmed=confirmed, floor=0.02)
        or in_rows(rows, misplaced, moved, confirmed=confirmed, floor=0.02)
        or in_rows(rows, wrong, false, severity="warning", confirmed=False, floor=0.025)
    )
