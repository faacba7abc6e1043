"""Find the special tokens: from the tokenizer, else by their spelling, else by their use."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import IGNORED

_MAX_ROWS = 1000
_NAMES = {
    "pad": "pad|padding|blank",
    "bos": "s|bos|sos|go|cls|start|begin_of_text|startoftext",
    "eos": "/s|eos|eot|sep|end|stop|endoftext|end_of_text|im_end|eot_id|end_of_turn",
    "unk": "unk|unknown|oov",
    "mask": "mask",
}
_BRACKETED = r"^(<[^\s<>]+>|\[/?[A-Za-z_]{2,}\d*\])$"
_TAG = (
    r"^(?:([a-z]{2})_[A-Z]{2}|([a-z]{3})_[A-Z][a-z]{3}|__([a-z]{2,3})__"
    r"|>>([a-z]{2,3})\w*<<|<2([a-z]{2,3})>|<\|([a-z]{2})\|>|[<\[](en|de|fr|es|zh|ja|ru|ko)[>\]])$"
)


@dataclass(frozen=True)
class TokenRoles:
    """Token ids by their role. One id can have several roles, as when the pad token is EOS."""

    pads: frozenset[int]
    starts: frozenset[int]
    stops: frozenset[int]
    unknowns: frozenset[int]
    masks: frozenset[int]
    tags: dict[int, str]  # language tags, with their language codes
    specials: frozenset[int]  # all of the above, and other special tokens
    blanks: frozenset[int]  # ordinary tokens that are only whitespace
    not_text: frozenset[int]  # specials and blanks, except the unknown token
    fillers: frozenset[int]  # pad ids that have no other role
    guessed: frozenset[int]  # starts and stops that are known only from their position in the rows

    def is_word(self, id_: int) -> bool:
        """Whether an id is an ordinary token that is not whitespace."""
        return id_ not in self.specials and id_ not in self.blanks

    def first_word(self, ids: Iterable[int]) -> int | None:
        return next(filter(self.is_word, ids), None)

    def trim(self, ids: Sequence[int]) -> tuple[int, int]:
        """Where the padding on the left ends, and where that on the right starts."""
        start, end, pads = 0, len(ids), self.pads
        while end and ids[end - 1] in pads:
            end -= 1
        while start < end and ids[start] in pads:
            start += 1
        return start, end


def find_roles(
    vocabulary: Vocabulary, rows: Sequence[list[int]], masks: Sequence[Sequence[list[bool]]]
) -> TokenRoles:
    """Find the roles of the special tokens in some rows.

    Args:
        vocabulary: The rows' vocabulary.
        rows: Token ids, with their padding.
        masks: For each row, masks that are true where a token is attended or has a label.
    """
    # A thousand rows show how tokens are used as well as all of them do.
    every = len(rows) // _MAX_ROWS + 1
    rows, masks = rows[::every], masks[::every]
    ids, tags, markers = _declared(vocabulary)
    # A seq2seq row's last token is unknown unless it is a label.
    ends = [row[-4:-1] if row[-1:] == [IGNORED] else row[-3:] for row in rows]
    edges = zip(ends, (row[:3] for row in rows), strict=True)
    padded = Counter(run for pair in edges for run in set(map(_run_of, pair)))
    del padded[IGNORED]
    filler = {id_ for id_, count in padded.most_common(1) if count >= max(2, len(rows) / 100)}
    filler = {id_ for id_ in filler if id_ in markers or _only_pads(id_, rows)}
    if not vocabulary.known:
        # Without a tokenizer, the pad id may be an unused default of the model's config.
        ids["pad"] &= filler or {id_ for end in ends for id_ in end[-1:]}
    pads = ids["pad"] | filler | {IGNORED}
    texts = [[id_ for id_ in row if id_ not in pads] for row in rows]
    guessed_stops = _pads_that_stop(rows, masks, pads)
    guessed_starts: set[int] = set()
    if not guessed_stops and (not vocabulary.known or not ids["eos"]):
        guessed_stops = _usual_ending(vocabulary, texts, ids["eos"])
    if not vocabulary.known:
        guessed_starts = _usual_opening(texts, ids["eos"] | guessed_stops)
    starts, stops = ids["bos"] | guessed_starts, ids["eos"] | guessed_stops
    meaningful = starts | stops | ids["unk"]
    blank = pl.col("bytes").is_in([b"", b" ", b"  ", b"\n", b"\n\n", b" \n", b"\t", b"\r"])
    blanks = frozenset(vocabulary.table.filter(blank, pl.col("piece").is_not_null())["id"])
    specials = frozenset(markers | pads | meaningful | ids["mask"] | set(tags))
    unknowns = frozenset(ids["unk"] - starts - stops)
    return TokenRoles(
        pads=frozenset(pads),
        starts=frozenset(starts),
        stops=frozenset(stops),
        unknowns=unknowns,
        masks=frozenset(ids["mask"]),
        tags=tags,
        specials=specials,
        blanks=blanks,
        not_text=(specials | blanks) - unknowns,
        fillers=frozenset((ids["pad"] if vocabulary.known else pads - {IGNORED}) - meaningful),
        guessed=frozenset((guessed_starts | guessed_stops) - ids["bos"] - ids["eos"]),
    )


def _declared(vocabulary: Vocabulary) -> tuple[dict[str, set[int]], dict[int, str], set[int]]:
    table, piece = vocabulary.table, pl.col("piece")
    apart = pl.col("special") | pl.col("added")
    # A plain list of pieces marks no token as special, so only the spelling can tell.
    pool = table.filter(apart) if table["special"].sum() > 2 else table
    pool = pool.filter(~piece.str.contains(r"^<0x[0-9A-F]{2}>$"))
    bracketed = pool.filter(piece.str.contains(_BRACKETED)).select("id", "piece").rows()
    ids = {role: set(vocabulary.role_ids(role)) for role in _NAMES}
    ids["bos"] |= set(vocabulary.role_ids("cls"))
    ids["eos"] |= set(vocabulary.role_ids("stop" if not vocabulary.known else "eos"))
    ids["eos"] |= set(vocabulary.role_ids("stop")) & vocabulary.special_ids
    ids["eos"] = ids["eos"] or set(vocabulary.role_ids("sep"))
    for role, names in _NAMES.items():
        pattern = re.compile(rf"[<\[]\|?({names})\|?[>\]]", re.IGNORECASE)
        named = {id_: text for id_, text in bracketed if pattern.fullmatch(text)}
        if not ids[role] and role != "eos":
            ids[role] = set(named)
        elif role == "eos":
            # A separator counts as EOS only if there is no other EOS.
            firm = {id_ for id_, text in named.items() if "sep" not in text.lower()}
            ids[role] = ids[role] | firm or set(named)
    tagged = table.filter(piece.str.contains(_TAG)).select("id", "piece").rows()
    tags = {
        id_: match[match.lastindex or 0]
        for id_, text in tagged
        if (match := re.fullmatch(_TAG, text))
    }
    tags = dict.fromkeys(vocabulary.role_ids("language"), "") | tags
    return ids, tags, {id_ for id_, _ in bracketed} | set(vocabulary.special_ids)


def _run_of(edge: list[int]) -> int:
    return edge[0] if len(edge) == 3 and len(set(edge)) == 1 else IGNORED


def _only_pads(id_: int, rows: Sequence[list[int]]) -> bool:
    """Whether an id is mostly at the edges of rows. Indentation also repeats, but inside rows."""
    inside = 0
    for row in rows:
        others = [at for at, token in enumerate(row) if token not in (id_, IGNORED)]
        inside += row[others[0] : others[-1]].count(id_) if others else 0
    return 2 * inside < sum(row.count(id_) for row in rows)


def _pads_that_stop(
    rows: Sequence[list[int]], masks: Sequence[Sequence[list[bool]]], pads: set[int]
) -> set[int]:
    """A pad id is also EOS if the first pad of a row is used and the second is not."""
    votes, padded = Counter[int](), 0
    for row, own in zip(rows, masks, strict=True):
        end = len(row)
        while end and row[end - 1] in pads:
            end -= 1
        if 0 < end < len(row) - 1 and row[end] != IGNORED:
            padded += 1
            votes[row[end]] += any(mask[end : end + 2] == [True, False] for mask in own)
    return {id_ for id_, count in votes.items() if count >= 0.6 * padded}


def _usual_ending(vocabulary: Vocabulary, texts: list[list[int]], declared: set[int]) -> set[int]:
    # Second to last counts too: a newline or a language tag may follow EOS.
    last = Counter(text[-1] for text in texts if text)
    near = Counter(id_ for text in texts for id_ in set(text[-2:]))
    for counts, least in ((last, 0.97), (near, 0.97), (last, 1.1 if declared else 0.5)):
        for id_, count in counts.most_common(1):
            spelled = vocabulary.known and re.search(r"[.!?。！？]", vocabulary.decode([id_]))
            if count >= max(4, least * len(texts)) and not spelled:
                return set() if any(near[stop] > count / 2 for stop in declared) else {id_}
    return set()


def _usual_opening(texts: list[list[int]], stops: set[int]) -> set[int]:
    for id_, count in Counter(text[0] for text in texts if text).most_common(1):
        pairs = (pair for text in texts for pair in pairwise(text))
        inside = sum(after == id_ != before and before not in stops for before, after in pairs)
        if count >= max(4, 0.8 * len(texts)) and inside <= count / 50:
            return {id_}
    return set()
