"""Turns and tools, from the formats of OpenAI, ShareGPT, Anthropic, Gemini and LLaMA-Factory."""

import re
from collections.abc import Iterator
from typing import Any

from analyze.corpus.cells import flag, strings, text_of, unpack
from analyze.corpus.names import meaning
from analyze.corpus.rows import CorpusError, Message
from reports.locale import tr

_ROLES = {
    **dict.fromkeys(("human", "prompter"), "user"),
    **dict.fromkeys(
        ("gpt", "chatgpt", "model", "bot", "chatbot", "ai", "bard", "bing"), "assistant"
    ),
    **dict.fromkeys(("observation", "function", "function_response", "tool_response"), "tool"),
    **{"ipython": "tool", "developer": "system"},
}
_CALLERS = ("function_call", "tool_call", "tool_calls")
_ROLE_KEYS, _CONTENT_KEYS = ("role", "from", "speaker"), ("content", "value", "parts", "text")
_WEIGHT_KEYS = ("weight", "train", "loss", "loss_weight")
_ROUND_ROLES = {"system": "system", "answer": "assistant", "translation": "assistant"}
_TRANSCRIPT = re.compile(r"(?:^|\n\n)(Human|Assistant): ?")


def read_turns(cell: Any, role: str) -> list[Message]:
    """The turns in a cell. Bare text is one turn of `role`."""
    if cell is None or cell == "":
        return []
    if isinstance(cell, dict):
        named = any(cell.get(key) for key in _ROLE_KEYS)
        return list(_turn(cell if named else cell | {"role": role}))
    if not isinstance(cell, list | tuple):
        return [Message(role, text_of(cell))]
    turns: list[Message] = []
    for index, item in enumerate(cell):
        if isinstance(item, str):
            turns.append(Message(("user", "assistant")[index % 2], text_of(item)))
        elif isinstance(item, list | tuple) and len(item) == 2:
            turns += map(Message, ("user", "assistant"), map(text_of, item))
        elif isinstance(item, dict):
            turns += _turn(item)
        else:
            raise _not_turns()
    return turns


def read_transcript(text: str) -> list[Message]:
    """The turns of "Human: ... Assistant: ...", or none."""
    before, *rest = _TRANSCRIPT.split(text)
    turns = zip(rest[::2], rest[1::2], strict=True) if not before.strip() else ()
    return [Message(_role(speaker), said) for speaker, said in turns]


def read_tools(cell: Any) -> tuple[dict[str, Any], ...]:
    """As chat templates take them: {"type": "function", "function": {...}}."""
    tools = unpack(cell) or []
    tools = [unpack(tool) for tool in (tools if isinstance(tools, list) else [tools])]
    if not all(isinstance(tool, dict) for tool in tools):
        raise CorpusError(tr("the tools are not a JSON list of objects"))
    tools = [inner for tool in tools for inner in tool.get("functionDeclarations") or [tool]]
    return tuple(
        {"type": "function", "function": tool} if "name" in tool else tool for tool in tools
    )


def _not_turns() -> CorpusError:
    return CorpusError(tr("found a list that is not a chat: each turn needs a role and content"))


def _role(name: str) -> str:
    name = name.strip().lower().replace("-", "_")
    return _ROLES.get(name, name)


def _turn(given: dict[str, Any]) -> Iterator[Message]:
    # Parquet gives every turn the keys of all the others.
    turn = {key: value for key, value in given.items() if value is not None}
    named = next((turn.pop(key) for key in _ROLE_KEYS if key in turn), None)
    if not isinstance(named, str):
        yield from _round(turn)
        return
    role, content = _role(named), next((turn.pop(k) for k in _CONTENT_KEYS if k in turn), "")
    trained = all(flag(turn.pop(key)) is not False for key in _WEIGHT_KEYS if key in turn)
    calls = [call for key in _CALLERS for call in _listed(unpack(turn.pop(key, None)))]
    if role in _CALLERS:
        role, written = "assistant", unpack(content)
        if isinstance(written, dict | list):
            calls, content = _listed(written), ""
    if role == "tool" and isinstance(content, dict):
        content = str(content)
    parts = []
    for part in _listed(content) if isinstance(content, dict | list) else ():
        part = {"text": part} if isinstance(part, str) else part
        if not isinstance(part, dict):
            raise _not_turns()
        kind = part.get("type")
        if kind == "tool_use" or part.get("functionCall"):
            calls.append(part.get("functionCall") or part)
        elif kind == "tool_call":
            calls += _listed(unpack(part.get("value") or part))
        elif kind == "tool_result" or part.get("functionResponse"):
            yield _result(part)
        elif kind in ("thinking", "reasoning"):
            turn["reasoning_content"] = text_of(
                part.get("thinking") or part.get("text") or part.get("value")
            )
        elif (text := part.get("text", part.get("value") if kind == "text" else None)) is not None:
            parts.append({"type": "text", "text": text_of(text)})
        else:
            parts.append({key: value for key, value in part.items() if value is not None})
    if isinstance(content, dict | list):
        if content and not (parts or calls or role == "assistant"):
            return
        content = "\n".join(part["text"] for part in parts if "text" in part)
    if calls:
        turn["tool_calls"] = list(map(_call, calls))
    for text in strings(turn):
        text_of(text)
    yield Message(role, text_of(content), turn or None, tuple(parts), trained)


def _round(turn: dict[str, Any]) -> Iterator[Message]:
    """A question and its answer in one object, as in {"human": ..., "assistant": ...}."""
    roles = _ROUND_ROLES | dict.fromkeys(("instruction", "question", "input"), "user")
    said = [(roles.get(meaning(str(key)) or ""), value) for key, value in turn.items()]
    if not any(role for role, _ in said):
        raise _not_turns()
    for wanted in ("system", "user", "assistant"):
        yield from (Message(wanted, text_of(v)) for role, v in said if role == wanted and v)


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []


def _result(part: dict[str, Any]) -> Message:
    if answer := part.get("functionResponse"):
        return Message("tool", text_of(str(answer)))
    content = part.get("content")
    texts = (p.get("text") if isinstance(p, dict) else p for p in _listed(content))
    return Message(
        "tool", "\n".join(map(text_of, texts)), {"tool_call_id": part.get("tool_use_id")}
    )


def _call(call: Any) -> dict[str, Any]:
    function = (call.get("function") or call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        raise CorpusError(tr("a tool call has no function name"))
    keys = ("arguments", "input", "args", "parameters")
    # OpenAI writes the arguments as JSON, and templates take an object.
    arguments = unpack(next((function[k] for k in keys if function.get(k) is not None), {}))
    named = {"id": call["id"]} if call.get("id") else {}
    return named | {
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }
