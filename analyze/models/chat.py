"""Apply a chat template, and find the tokens of the assistant's turns."""

import json
import os
from collections.abc import Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

from analyze.corpus import Message, Row
from analyze.errors import RanklensError
from analyze.text.words import common_prefix_length
from reports.locale import tr

Spans = list[tuple[int, int]]
_MARK = "SampleAnswerText"


class TemplatedChat:
    """A row's `ids` and `targets`. `dropped` has the roles and other parts that are left out."""

    def __init__(self, row: Row, tokenizer: Any, prefix: str) -> None:
        self._line, self._tokenizer = row.line, tokenizer
        self._tools = [dict(tool) for tool in row.tools] or None
        self._messages = row.messages or (
            Message("user", f"{prefix}{row.source}"),
            Message("assistant", row.target),
        )
        self._turns = self._typed() or [turn.for_template() for turn in self._messages]
        try:
            self._text = self._render(self._turns)
        except RanklensError:
            # Most templates take a call's arguments as an object, and some as its JSON.
            self._turns = [_with_written_arguments(turn) for turn in self._turns]
            self._text = self._render(self._turns)
        self.ids = self._tokens(self._text)
        self.dropped = set(self._missing())
        self.targets: Spans = [
            span
            for index, turn in enumerate(self._messages)
            if index and turn.role == "assistant" and turn.trained and (span := self._span(index))
        ]

    def _render(self, turns: list[dict[str, Any]], prompt: bool = False, tools: bool = True) -> str:
        options = {"tools": self._tools if tools else None, "add_generation_prompt": prompt}
        try:
            return str(self._tokenizer.apply_chat_template(turns, tokenize=False, **options))
        except Exception as error:  # a template raises what it likes
            raise RanklensError(
                tr("the chat template failed on line {line}: {error}", line=self._line, error=error)
            ) from error

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def _typed(self) -> list[dict[str, Any]] | None:
        """The turns with their typed parts, if the template reads such. Most take strings alone."""
        if not any(turn.parts for turn in self._messages):
            return None
        turns = [
            turn.for_template() | ({"content": [*map(dict, turn.parts)]} if turn.parts else {})
            for turn in self._messages
        ]
        try:
            text = self._render(turns)
        except RanklensError:
            return None
        typed = [turn["content"] for turn in turns if isinstance(turn["content"], list)]
        printed = any(str(parts) in text for parts in typed)
        said = (part["text"].strip() for parts in typed for part in parts if "text" in part)
        return turns if not printed and all(part in text for part in said) else None

    def _missing(self) -> Iterator[str]:
        if self._tools and self._render(self._turns, tools=False) == self._text:
            yield "tools"
        for turn, given in zip(self._messages, self._turns, strict=True):
            if isinstance(given["content"], list):
                continue
            if any("text" not in part for part in turn.parts):
                yield "parts"
            said = turn.content.strip()
            spellings = (said, *(json.dumps(said, ensure_ascii=a)[1:-1] for a in (False, True)))
            if turn.role != "assistant" and not any(text in self._text for text in spellings):
                yield turn.role

    def _span(self, index: int) -> tuple[int, int] | None:
        """An assistant's turn with its stop token."""
        turn, text, ids = self._messages[index], self._text, self.ids
        start = common_prefix_length(self._render(self._turns[:index], prompt=True), text)
        first = common_prefix_length(self._tokens(text[:start]), ids)
        if turn.calls and (end := self._end_of_calls(index, start)):
            return first, common_prefix_length(self._tokens(text[:end]), ids)
        if not turn.content.strip():
            return None
        # Searching for the answer's text could find it in the reasoning before it.
        turns = [dict(given) for given in self._turns]
        is_typed = isinstance(turns[index]["content"], list)
        turns[index]["content"] = [{"type": "text", "text": _MARK}] if is_typed else _MARK
        _, found, rest = self._render(turns).partition(_MARK)
        if not found or not text.endswith(rest):
            if turn.calls:
                return None
            raise RanklensError(
                tr(
                    "the chat template changes the answer in line {line}, so its tokens cannot "
                    "be found. Pass --no-chat",
                    line=self._line,
                )
            )
        end = common_prefix_length(self._tokens(text[: len(text) - len(rest)]), ids)
        added = self._tokenizer.added_tokens_decoder
        return first, next(
            (i + 1 for i in range(end, min(end + 3, len(ids))) if ids[i] in added), end
        )

    def _end_of_calls(self, index: int, start: int) -> int | None:
        """Each template spells a call its own way, so the turn ends where it would end a chat."""
        turn, name = self._messages[index], self._messages[index].calls[0]["name"]
        ending = self._render(self._turns[: index + 1]).rstrip()
        own = ending.find(name, common_prefix_length(self._text[:start], ending))
        bare = [*self._turns[:index], {"role": turn.role, "content": turn.content}]
        if own < 0 or (name in turn.content and self._render(bare).rstrip() == ending):
            self.dropped.add("calls")
            return None
        found = self._text.find(name, start)
        return (
            found + common_prefix_length(ending[own:], self._text[found:]) if found >= 0 else None
        )


def read_template(name: str) -> str:
    """From a Jinja file, a tokenizer's JSON settings, a model, or `name` itself."""
    if "{%" in name or "{{" in name:
        return name
    try:
        if not os.path.isfile(name):
            template = AutoTokenizer.from_pretrained(name, trust_remote_code=False).chat_template
        else:
            template = Path(name).read_text(encoding="utf-8-sig")
            template = (
                json.loads(template).get("chat_template") if name.endswith(".json") else template
            )
    except Exception as error:  # the hub and each tokenizer raise their own kinds
        cause = (str(error).strip() or repr(error)).splitlines()[0][:200]
        raise RanklensError(
            tr(
                "--chat-template: cannot read {name} as a file or a model: {cause}",
                name=name,
                cause=cause,
            )
        ) from error
    if isinstance(template, list):
        template = {item.get("name"): item.get("template") for item in template}
    template = template.get("default") if isinstance(template, dict) else template
    if not isinstance(template, str) or "messages" not in template:
        raise RanklensError(
            tr("--chat-template: {name} has no chat template that uses `messages`", name=name)
        )
    return template


def _with_written_arguments(turn: dict[str, Any]) -> dict[str, Any]:
    turn = deepcopy(turn)
    for function in (call["function"] for call in turn.get("tool_calls", ())):
        if not isinstance(function["arguments"], str):
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    return turn
