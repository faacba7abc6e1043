"""Recognize a run's chat template, and split its rows into turns."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from os.path import commonprefix
from typing import Self

import numpy as np

from analyze.dump.ragged import Array
from analyze.dump.vocabulary import Vocabulary
from analyze.examples.alignment import AlignedRecords
from analyze.examples.token_roles import TokenRoles
from dumper.format import SAMPLE_WORDS

_WORDS = re.compile(f"({'|'.join(SAMPLE_WORDS.values())})")
_ROLES = {word: role for role, word in SAMPLE_WORDS.items()}


@dataclass(frozen=True)
class SampleChats:
    """The sample chats that the tokenizer's chat template rendered when the run was recorded.

    It is false if the tokenizer had no template, or if the dump has no samples.
    """

    samples: dict[str, str]

    @classmethod
    def of(cls, vocabulary: Vocabulary) -> Self:
        samples = vocabulary.settings.get("chat_samples")
        return cls({k: str(v) for k, v in samples.items()} if isinstance(samples, dict) else {})

    def __bool__(self) -> bool:
        return bool(self.samples)

    @property
    def openings(self) -> list[str]:
        """The texts before the first user message of a prompt, with thinking on and off."""
        asked = (text for name, text in self.samples.items() if name.startswith("prompt"))
        return [text.partition(SAMPLE_WORDS["user"])[0] for text in asked]

    def is_prompt(self, text: str) -> bool:
        """Whether a generation prompt ends in this text, so that the model need not write it."""
        return any(_squeezed(prompt).endswith(_squeezed(text)) for prompt in self.prompts)

    @property
    def always_prompts(self) -> bool:
        """Whether the template ends every chat in a generation prompt, even unasked."""
        ending = self.samples.get("plain", "").rpartition(SAMPLE_WORDS["assistant"])[2]
        return ending in self.prompts

    @property
    def leaves_last_answer_open(self) -> bool:
        """Whether an answer ends only where the next turn starts, as in GLM."""
        return self.samples.get("plain", "").rstrip().endswith(SAMPLE_WORDS["assistant"])

    @cached_property
    def prompts(self) -> list[str]:
        """The text after the user message in a generation prompt, with thinking on and off."""
        asked = (text for name, text in self.samples.items() if name.startswith("prompt"))
        return sorted({text.rpartition(SAMPLE_WORDS["user"])[2] for text in asked})

    @cached_property
    def _joints(self) -> dict[tuple[str, str], list[str]]:
        found: dict[tuple[str, str], list[str]] = {("user", "assistant"): list(self.prompts)}
        for name, text in self.samples.items():
            parts = _WORDS.split(text) if name != "learned" else []
            for one, joint, other in zip(parts[1::2], parts[2::2], parts[3::2], strict=False):
                after = _ROLES[other]
                pair = _ROLES[one], "assistant" if after in ("call", "reasoning") else after
                found.setdefault(pair, []).append(joint)
        return found

    def joints(self, role: str, following: str) -> list[str]:
        """The texts that the template writes between two such turns, if a sample shows them."""
        found = self._joints.get((role, following), [])
        if (role, following) == ("user", "assistant"):
            # An option may add words to the user's turn, as GLM's `/nothink` does.
            alike = [joint for joint in found if joint.strip()[:1] == found[-1].strip()[:1]]
            return [commonprefix(alike)] if found else []  # noqa: RUF071
        # A system turn may go on with a list of tools, and a tool's result may be quoted.
        return found if (role, following) == ("assistant", "user") else []

    @property
    def after_reasoning(self) -> str:
        """The text between the reasoning and the answer."""
        return "".join(self._joints.get(("reasoning", "assistant"), [])[:1])

    @property
    def drops_calls(self) -> bool:
        return SAMPLE_WORDS["call"] not in self.samples.get("tool", SAMPLE_WORDS["call"])

    @property
    def after_learned(self) -> str | None:
        """The text after the answer's generation block, if the template has one."""
        _, edge, rest = self.samples.get("learned", "").rpartition("⟧")
        return rest if edge else None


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
_TOOLS = ("tool", "ipython", "function", "observation", "environment")
_TOOL_MARKS = ("<|observation|>", "[TOOL_RESULTS]", "<|tool|>", "<｜tool▁output▁begin｜>")
# In these formats the answer follows a result without a header of its own.
_TOOL_ENDINGS = ("[/TOOL_RESULTS]", "<｜tool▁output▁end｜>")
_TOOL_AS_USER = re.compile(r"\s*<\s*tool_response\s*>")
TRIED_ROWS = 60


@dataclass(slots=True)
class Turn:
    """One message of a chat. Positions are indices into the row's tokens."""

    role: str  # system, user, assistant or tool
    header: range
    words: list[int]  # the body, without special tokens and whitespace
    end: int
    characters: tuple[int, int]  # of the body, in the joined spans

    @property
    def by_user(self) -> bool:
        return self.role == "user"


@dataclass(frozen=True)
class ChatTemplate:
    """The headers that open a user turn and an assistant turn, and the texts that end a turn."""

    roles: TokenRoles
    user: str
    assistant: str
    endings: tuple[str, ...] = ()
    own: bool = False  # whether it is the tokenizer's
    # The part of `assistant` that also opens a turn with reasoning or a tool call.
    assistant_start: str = ""
    tool: str = ""  # the header of a tool's result, if the template renders one
    tool_ending: str = ""
    # Whether reasoning and calls are messages of their own, each with an assistant header.
    splits_answers: bool = False

    @classmethod
    def declared(cls, vocabulary: Vocabulary, roles: TokenRoles) -> ChatTemplate | None:
        """The tokenizer's template, or None if its headers are not known."""
        if not isinstance(chat := vocabulary.settings.get("chat"), dict):
            return None
        user, assistant, tool, *endings, tool_ending = (
            str(chat.get(f"{role}_{part}") or "").strip()[:200]
            for part in ("prefix", "suffix")
            for role in ("user", "assistant", "tool")
        )
        for start in (vocabulary.decode([id_], special=True) for id_ in roles.starts):
            if "im_start" not in start:
                user = user.removeprefix(start).strip() or user
        # Mistral's answers have no header: they follow the end of the user turn.
        assistant = assistant or endings[0]
        samples = SampleChats.of(vocabulary)
        joint = "".join(samples.joints("user", "assistant")).strip()
        start = joint.removeprefix(endings[0]).strip()
        start = start if len(start) > 5 and assistant.startswith(start) else ""
        splits = (start or assistant) in samples.after_reasoning
        closing = tuple(filter(None, endings))
        template = cls(roles, user, assistant, closing, True, start, tool, tool_ending, splits)
        return template if user and assistant else None

    @classmethod
    def find(
        cls, vocabulary: Vocabulary, roles: TokenRoles, texts: Sequence[str]
    ) -> ChatTemplate | None:
        """The template that the texts use: the tokenizer's, a well-known one, or role tokens."""
        texts = texts[:: len(texts) // TRIED_ROWS + 1]
        candidates = [cls.declared(vocabulary, roles), *(cls(roles, *two) for two in _WELL_KNOWN)]
        named = [re.search(_NAMED.format(n), " ".join(texts), re.IGNORECASE) for n in _SPEAKERS]
        if named[0] and named[1]:
            candidates.append(cls(roles, named[0][0], named[1][0]))
        tried = [_squeezed(text) for text in texts]
        for template in filter(None, candidates):
            user = _squeezed(template.user)
            assistant = _squeezed(template.assistant_start or template.assistant)
            opened = sum(user in text for text in tried)
            if template.own:
                # Rows that were cut or put together wrongly may have only one of its headers.
                opened = sum(user in text or assistant in text for text in tried)
                opened *= any(user in text for text in tried)
                assistant = ""
            if opened >= 0.4 * len(tried) and any(assistant in text for text in tried):
                return template
        return None

    @property
    def is_certain(self) -> bool:
        """Whether the headers are the tokenizer's or are markup, so cannot be ordinary text."""
        return self.own or self.user[0] in "<["

    def closes(self, role: str) -> bool:
        """Whether such a turn has a closing token, which must come before the next header."""
        return role != "assistant" and (len(self.endings) == 2 or "im_start" in self.user)

    def has_role(self, role: str, text: str) -> bool:
        return any(mark.lastgroup == role for mark in self._patterns[0].finditer(text))

    @cached_property
    def _patterns(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        # The first that matches wins, and a result's header may begin with the user's.
        marks = {
            "result": [self.tool] if self.tool not in ("", self.user) else [],
            "user": [self.user],
            "assistant": [self.assistant, self.assistant_start or self.assistant],
            "system": [self.user.replace("user", "system")],
            "tool": [*(self.user.replace("user", name) for name in _TOOLS), *_TOOL_MARKS],
        }
        opening = "|".join(
            f"(?P<{role}>{'|'.join(map(_pattern, dict.fromkeys(own)))})"
            for role, own in marks.items()
            if own
        )
        ending = "|".join(
            map(_pattern, filter(None, (*self.endings, self.tool_ending, *_TOOL_ENDINGS)))
        )
        # Testing the first character before all alternatives makes the search several times faster.
        firsts = re.escape("".join({mark.strip()[0] for own in marks.values() for mark in own}))
        return re.compile(f"(?=[{firsts}])(?:{opening})", re.IGNORECASE), re.compile(ending)

    def last_request(self, prompt: str) -> str | None:
        """The user's last message in a prompt, whose start may be cut. None if it is no chat."""
        opening, ending = self._patterns
        if not (marks := list(opening.finditer(prompt))):
            return None
        start = max((mark.end() for mark in marks if mark.lastgroup == "user"), default=0)
        ends = (pattern.search(prompt, start) for pattern in (opening, ending))
        return prompt[start : min((end.start() for end in ends if end), default=None)]

    def turns(self, tokens: Sequence[int], spans: Sequence[str], start: int = 0) -> list[Turn]:
        """Split a row into turns.

        Args:
            tokens: The row's ids.
            spans: The text of each token from `start` on.
            start: The index of the first token after the left padding.
        """
        (opening, ending), roles, text = self._patterns, self.roles, "".join(spans)
        marks, edges = list(opening.finditer(text)), list(accumulate(map(len, spans), initial=0))
        limits = [*(mark.start() for mark in marks), len(text)][1:]
        not_text, turns = roles.not_text, list[Turn]()
        for mark, limit in zip(marks, limits, strict=True):
            if turns and mark.lastgroup == "user" and mark.end() == len(text):
                break  # GLM stops with the user's header
            if closed := ending.search(text, mark.end(), limit):
                limit = closed.start()
            first = start + bisect_right(edges, mark.start()) - 1
            end = start + bisect_right(edges, limit) - 1
            body = start + bisect_left(edges, mark.end())
            # A turn ends at a stop token. The next packed conversation may start after it.
            ids = tokens[body:end]
            stop = body + min(map(ids.index, roles.stops.intersection(ids)), default=end - body)
            words = [at for at in range(body, stop) if tokens[at] not in not_text]
            characters = mark.end(), edges[stop - start] if stop < end else limit
            is_result = mark.lastgroup == "result" or _TOOL_AS_USER.match(text, mark.end())
            role = "tool" if is_result else str(mark.lastgroup)
            turn = Turn(role, range(first, body), words, stop, characters)
            if self.splits_answers and turns and self._continues(turns[-1], turn, tokens):
                last = turns.pop()
                turn.header, turn.words = last.header, last.words + words
            turns.append(turn)
        return turns

    def _continues(self, turn: Turn, following: Turn, tokens: Sequence[int]) -> bool:
        """Whether these are two parts of one answer: the first is closed, but not by a stop."""
        between = tokens[turn.end : following.header.start]
        is_open = len(between) > 0 and self.roles.stops.isdisjoint(between[-1:])
        return turn.role == following.role == "assistant" and (is_open or bool(turn.words))

    def answer(self, aligned: AlignedRecords) -> Array:
        """`Aligned.answer`, without the prompts that have labels."""
        text, answer = aligned.text, aligned.answer.copy()
        for start, ids, spans in zip(text.starts, text.to_list(), aligned.spans(), strict=True):
            turns, own = self.turns(ids, spans), answer[start : start + len(ids)]
            if prompts_in_loss(turns, own):
                said = np.zeros(len(ids), bool)
                for turn in turns:
                    if turn.role == "assistant" and turn.words:
                        stopped = not self.roles.stops.isdisjoint(ids[turn.end : turn.end + 1])
                        said[turn.words[0] : turn.end + stopped] = True
                own &= said
        return answer


def prompts_in_loss(turns: Sequence[Turn], supervised: Sequence[bool] | Array) -> bool:
    """Whether a user turn has labels, so that the loss mask does not show where answers are."""
    return any(supervised[at] for turn in turns if turn.by_user for at in turn.words)


def _squeezed(text: str) -> str:
    return "".join(text.lower().split())


def _pattern(marker: str) -> str:
    """A pattern that ignores whitespace, which tokenizers add and remove."""
    parts = "".join(marker.split()).split(SAMPLE_WORDS["call"])  # which stands for any name
    spelled = r"\s*\S{1,100}?\s*".join(r"\s*".join(map(re.escape, part)) for part in parts)
    return r"\b" * (marker[0].isascii() and marker[0].isalpha()) + spelled
