"""Chat turns, found by the markers of the run's template or of a well-known one."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from analyze.checks.roles import Roles
from analyze.checks.rows import Row

_WELL_KNOWN = (
    ("<|im_start|>user", "<|im_start|>assistant"),
    ("<|start_header_id|>user<|end_header_id|>", "<|start_header_id|>assistant<|end_header_id|>"),
    ("<start_of_turn>user", "<start_of_turn>model"),
    ("[INST]", "[/INST]"),
    *(
        (f"{hashes}{user}:", f"{hashes}{assistant}:")
        for hashes in ("### ", "")
        for user, assistant in (
            ("Instruction", "Response"),
            ("Instruction", "Answer"),
            ("Question", "Answer"),
            ("Prompt", "Response"),
            ("Human", "Assistant"),
            ("User", "Assistant"),
            ("User", "Bot"),
            ("Input", "Output"),
            ("Q", "A"),
        )
    ),
    ("用户：", "助手："),
    ("问：", "答："),
)
_NAMED = r"[<\[][|｜]?(?:{})[|｜]?[>\]]"
_SPEAKERS = (
    "user|usr|human|prompt|prompter|question|instruction",
    "assistant|asst|bot|model|ai|gpt|answer|response",
)
_TRIED_ROWS = 60


@dataclass(frozen=True, slots=True)
class Turn:
    """Indices into a row's tokens."""

    by_user: bool
    header: range
    words: list[int]  # the body, less special tokens and whitespace
    end: int


def find_markers(chat: Any, texts: Sequence[str], specials: Sequence[str]) -> re.Pattern | None:
    """A pattern for the template that the texts use. Its first group is a user's header."""
    candidates = list(_WELL_KNOWN)
    if isinstance(chat, dict):
        user, suffix, assistant = (
            str(chat.get(name) or "").strip()[:200]
            for name in ("user_prefix", "user_suffix", "assistant_prefix")
        )
        for special in specials:
            user = user.removeprefix(special).strip() or user
        if user and (assistant or suffix):
            candidates.insert(0, (user, assistant or suffix))
    joined = " ".join(texts[:: len(texts) // _TRIED_ROWS + 1])
    named = [re.search(_NAMED.format(names), joined, re.IGNORECASE) for names in _SPEAKERS]
    if named[0] and named[1]:
        candidates.append((named[0][0], named[1][0]))
    tried = [_squeezed(text) for text in texts[:: len(texts) // _TRIED_ROWS + 1]]
    for markers in candidates:
        user, assistant = map(_squeezed, markers)
        opened = sum(user in text for text in tried)
        if opened >= 0.4 * len(tried) and any(assistant in text for text in tried):
            return re.compile("({})|{}".format(*map(_pattern, markers)), re.IGNORECASE)
    return None


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())


def _pattern(marker: str) -> str:
    """Tokenizers add and lose spaces."""
    return r"\b" * (marker[0].isascii() and marker[0].isalpha()) + r"\s*".join(
        map(re.escape, "".join(marker.split()))
    )


def find_turns(row: Row, spans: list[str], markers: re.Pattern, roles: Roles) -> list[Turn]:
    ends = list(accumulate(map(len, spans)))
    headers = [
        (
            match[1] is not None,
            row.start + bisect_right(ends, match.start()),
            row.start + bisect_left(ends, match.end()) + 1,
        )
        for match in markers.finditer("".join(spans))
    ]
    turns = []
    for number, (by_user, first, body) in enumerate(headers, 1):
        end = headers[number][1] if number < len(headers) else row.end
        # What follows a stop token, such as the next conversation's system prompt, is not its own.
        stop = next((i for i in range(body, end) if row.tokens[i] in roles.stops), end)
        ids = enumerate(row.tokens[body:stop], body)
        words = [i for i, id_ in ids if roles.is_word(id_) or id_ in roles.unknowns]
        turns.append(Turn(by_user, range(first, body), words, stop))
    return turns
