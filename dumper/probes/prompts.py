"""Recover the messages or the text behind a probe's ids, and encode the general prompts."""

import hashlib
import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from dumper.capture.host_batch import IGNORE_INDEX
from dumper.format import GENERAL
from dumper.probes.examples import Example
from dumper.probes.general import QUESTIONS, Question

_MAX_TURNS = 8
_TEXT_PROMPT = 16  # so many tokens of a plain text are its prompt
_CONTENT = "RanklensContent"  # stands for a message's content
_NO_THINKING = {"enable_thinking": False, "thinking": False}

Chat = dict[str, Any]  # keyword arguments of `apply_chat_template`


class Prompts:
    """Converts between ids and prompts with a transformers tokenizer.

    Use it inside `keeping_settings`. With any other tokenizer, a probe has only its ids.
    """

    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer: Any = tokenizer if hasattr(tokenizer, "apply_chat_template") else None
        self._has_template = bool(getattr(self._tokenizer, "chat_template", None))
        self._layouts: dict[str, list[str] | None] = {}

    def with_prompt(self, example: Example) -> Example:
        """Add the prompt of a causal example, and its messages or text if they give those ids."""
        ids, first = example.input_ids, example.targets[0]
        with suppress(Exception):  # templates and tokenizers fail in ways of their own
            if found := self._find_chat(ids, first):
                chat, length = found
                return replace(example, prompt_ids=ids[:length], messages=_as_json(chat))
        if first <= 2:  # the whole text is trained on
            first = max(first, min(len(ids) // 2, _TEXT_PROMPT))
        return replace(example, prompt_ids=ids[:first], text=self.text_of(ids[:first]))

    def text_of(self, ids: list[int]) -> str | None:
        """The text that the tokenizer turns into exactly these ids, if there is one."""
        if self._tokenizer is None:
            return None
        added = self._tokenizer.num_special_tokens_to_add()
        for before in range(added + 1):
            with suppress(Exception):  # the model may have ids that the tokenizer lacks
                decoded = self._decode(ids[before : len(ids) - added + before])
                for text in (decoded, decoded.strip()):
                    if self._encode(text, add_special_tokens=True) == ids:
                        return text
        return None

    def general(self, trained: Sequence[Example]) -> list[Example]:
        """The general prompts, with as many BOS tokens as the `trained` examples start with."""
        if self._tokenizer is None:
            return []
        if self._has_template:
            # In a chat template, BOS may be a part of the first turn.
            layout = self._layout(["user"], {}) or [""]
            marker = _without_spaces(layout[-1])
            trained = [e for e in trained if marker in _without_spaces(self._decode(e.input_ids))]
        bos = self._tokenizer.bos_token_id
        counts = {_leading(example.input_ids, bos) for example in trained}
        # Rows that were cut from a stream of documents have BOS elsewhere than at their start.
        is_stream = counts == {0} and any(bos in example.input_ids for example in trained)
        wanted = counts.pop() if len(counts) == 1 and not is_stream else None
        found = []
        for question in QUESTIONS:
            with suppress(Exception):  # a vocabulary without an unknown token may refuse a text
                found.append(self._general(question, wanted))
        return [example for example in found if example]

    def _general(self, question: Question, bos_tokens: int | None) -> Example | None:
        chat: Chat = {"conversation": [{"role": "user", "content": question.ask}]}
        if self._has_template and self._layout(["user"], {}):
            # A reasoning model would use up its tokens before it answers.
            if self._render(chat | _NO_THINKING) != self._render(chat):
                chat |= _NO_THINKING
            chat |= self._fixed_date()
            rendered, answer = self._render(chat), question.start + question.end
            text = rendered + "\n</think>\n\n" * rendered.rstrip().endswith("<think>")
            prompt = self._encode(text)
        else:
            rendered, text, answer = "", question.start, question.end
            prompt = self._encode(text, add_special_tokens=True)
            prompt = prompt[: -1 if prompt[-1:] == [self._tokenizer.eos_token_id] else None]
        start, whole = self._encode(text), self._encode(text + answer)
        labels = whole[len(start) :] if whole[: len(start)] == start else self._encode(answer)
        if bos_tokens is not None:
            bos = self._tokenizer.bos_token_id
            prompt = [bos] * bos_tokens + prompt[_leading(prompt, bos) :]
        unknown = {self._tokenizer.unk_token_id} - {self._tokenizer.eos_token_id}
        if not prompt or not labels or unknown.intersection(prompt + labels):
            return None  # the tokenizer cannot write this language
        is_chat = self._encode(rendered) == prompt
        return Example(
            GENERAL,
            hashlib.sha256(question.ask.encode()).hexdigest()[:16],
            prompt + labels,
            [IGNORE_INDEX] * len(prompt) + labels,
            prompt_ids=prompt,
            messages=_as_json(chat) if is_chat else None,
            text=None if is_chat else self.text_of(prompt),
            accepted=question.accepted.split("|") if question.accepted else [],
        )

    def _find_chat(self, ids: list[int], first_target: int) -> tuple[Chat, int] | None:
        """The shortest chat that renders as a start of `ids` and reaches the first target."""
        if not self._has_template:
            return None
        text, date = self._decode(ids), self._fixed_date()
        for turns in range(1, _MAX_TURNS + 1):
            roles, found = (["user", "assistant"] * turns)[:-1], []
            # Without a system message first, since the template may add one of its own.
            for all_roles in (roles, ["system", *roles]):
                for options in (date, date | _NO_THINKING):
                    for contents in _contents(text, self._layout(all_roles, options)):
                        chat = _chat(all_roles, contents) | options
                        prompt = self._encode(self._render(chat))
                        if len(prompt) < len(ids) and ids[: len(prompt)] == prompt:
                            found.append((chat, len(prompt)))
            if reaching := [item for item in found if item[1] >= first_target]:
                return min(reaching, key=lambda item: item[1])
        return None

    def _layout(self, roles: list[str], options: Chat) -> list[str] | None:
        """The text that the template puts before, between and after the messages' contents."""
        key = json.dumps([roles, options])
        if key not in self._layouts:
            self._layouts[key] = None
            with suppress(Exception):  # a template may refuse a role
                parts = self._render(_chat(roles, [_CONTENT] * len(roles)) | options).split(
                    _CONTENT
                )
                self._layouts[key] = parts if len(parts) == len(roles) + 1 else None
        return self._layouts[key]

    def _fixed_date(self) -> Chat:
        """Llama's template writes today's date, so the same messages would change overnight."""
        today = time.strftime("%d %b %Y")
        return {"date_string": today} if today in "".join(self._layout(["user"], {}) or ()) else {}

    def _render(self, chat: Chat) -> str:
        template = self._tokenizer.apply_chat_template
        return template(**chat, add_generation_prompt=True, tokenize=False)

    def _encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        encoded = self._tokenizer(text, add_special_tokens=add_special_tokens, verbose=False)
        return list(encoded["input_ids"])

    def _decode(self, ids: list[int]) -> str:
        return self._tokenizer.decode(ids, clean_up_tokenization_spaces=False)


def _contents(text: str, layout: list[str] | None) -> Iterator[list[str]]:
    """Yield what `text` has between the parts of a layout: as it is, then ignoring whitespace."""
    if layout is None:
        return
    # Decoding may add or drop spaces around special tokens.
    loose = [r"\s*".join(["", *map(re.escape, _without_spaces(part)), ""]) for part in layout]
    for patterns in (map(re.escape, layout), loose):
        contents, at = [], 0
        for number, pattern in zip(count(), map(re.compile, patterns), strict=False):
            match = pattern.search(text, at) if number else pattern.match(text)
            if match is None:
                break
            contents.append(text[at : match.start()])
            at = match.end()
        else:
            yield contents[1:]


def _chat(roles: list[str], contents: list[str]) -> Chat:
    pairs = zip(roles, contents, strict=True)
    return {"conversation": [{"role": role, "content": content} for role, content in pairs]}


def _as_json(chat: Chat) -> str:
    return json.dumps(chat, ensure_ascii=False)


def _without_spaces(text: str) -> str:
    return "".join(text.split())


def _leading(ids: list[int], token: int | None) -> int:
    return len(list(takewhile(lambda other: other == token, ids)))
