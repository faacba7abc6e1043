"""What a tokenizer's chat template renders: the markers of its turns, and a few whole chats."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from dumper.format import SAMPLE_WORDS

_LONGEST = 20_000  # characters of a sample
_GENERATION = re.compile(r"\{%(-?)\s*(end)?generation\s*(-?)%\}")
# Texts are compared in these units. By characters, `<|end|>` and `<|return|>` would share a start.
_UNIT = re.compile(r"<[^\s<>]+>|\[/?\w+\]|\w+|.", re.DOTALL)
_ARGUMENT = "SampleArgumentText"
_WORDS = re.compile("|".join([*SAMPLE_WORDS.values(), _ARGUMENT]))

_SYSTEM, _USER, _ASSISTANT = (
    {"role": role, "content": SAMPLE_WORDS[role]} for role in ("system", "user", "assistant")
)
_FUNCTION = {"name": SAMPLE_WORDS["call"], "arguments": {"city": _ARGUMENT}}
_CALLS = [{"id": "call00001", "type": "function", "function": _FUNCTION}]
_CALL = {"role": "assistant", "content": "", "tool_calls": _CALLS}
_RESULT = {"role": "tool", "content": SAMPLE_WORDS["tool"], "tool_call_id": "call00001"}
_RESULT |= {"name": SAMPLE_WORDS["call"]}
_THOUGHT = _ASSISTANT | dict.fromkeys(("reasoning_content", "thinking"), SAMPLE_WORDS["reasoning"])
_INLINE_THOUGHT = _ASSISTANT | {
    "content": f"<think>\n{SAMPLE_WORDS['reasoning']}\n</think>\n\n{SAMPLE_WORDS['assistant']}"
}

Render = Callable[..., str]


def _renderer(tokenizer: Any) -> Render:
    """A function from turns to their text, which is empty if the template refuses them."""

    def plain(*turns: dict[str, Any], **options: Any) -> str:
        try:
            return str(tokenizer.apply_chat_template(list(turns), tokenize=False, **options))
        except Exception:  # a template raises what it likes
            return ""

    def typed(*turns: dict[str, Any], **options: Any) -> str:
        parts = (t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns)
        return plain(*parts, **options)

    # The templates of some vision-language models read only lists of parts.
    return plain if SAMPLE_WORDS["user"] in plain(_USER) else typed


def chat_markers(tokenizer: Any) -> dict[str, str]:
    """The text that the template puts before and after each kind of turn."""
    render = _renderer(tokenizer)
    _, to_assistant, to_user, _, ending = _WORDS.split(render(_USER, _ASSISTANT, _USER, _ASSISTANT))
    user_suffix = _shared_start(_WORDS.split(render(_USER))[-1], to_assistant)
    # The last answer may end in another token than the others do, as in gpt-oss.
    assistant_suffix = _shared_start(ending, to_user) or _shared_start(user_suffix, to_user)
    if assistant_suffix.strip() == to_user.strip():  # GLM's answers end in the user's header
        assistant_suffix = ""
    return {
        "user_prefix": to_user.removeprefix(assistant_suffix),
        "user_suffix": user_suffix,
        "assistant_prefix": to_assistant.removeprefix(user_suffix),
        "assistant_suffix": assistant_suffix,
        **_tool_markers(render),
    }


def _tool_markers(render: Render) -> dict[str, str]:
    """The prefix may hold the sample word of a call, which stands for the function's name."""
    before, found, after = render(_USER, _CALL, _RESULT, _ASSISTANT).partition(SAMPLE_WORDS["tool"])
    if not found or _ARGUMENT not in before:
        return {}
    joint, call_ending = (text.rpartition(_ARGUMENT)[2] for text in (before, render(_USER, _CALL)))
    prefix = joint.removeprefix(_shared_start(call_ending, joint))
    suffix = _shared_start(render(_USER, _CALL, _RESULT).partition(found)[2], after)
    # Whether the result is in quotation marks depends on its type.
    return {"tool_prefix": prefix.rstrip('"'), "tool_suffix": suffix.lstrip('"')}


def _shared_start(one: str, other: str) -> str:
    pairs = zip(_UNIT.findall(one), _UNIT.findall(other), strict=False)
    return "".join(unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def chat_samples(tokenizer: Any) -> dict[str, str]:
    """Each sample chat that the template accepts, as it renders it."""
    render, asked = _renderer(tokenizer), {"add_generation_prompt": True}
    samples = {
        "plain": render(_USER, _ASSISTANT),
        "system": render(_SYSTEM, _USER, _ASSISTANT),
        "turns": render(_USER, _ASSISTANT, _USER, _ASSISTANT),
        "tool": render(_USER, _CALL, _RESULT, _ASSISTANT),
        "reasoning": render(_USER, _THOUGHT),
        "inline_reasoning": render(_USER, _INLINE_THOUGHT),
        "prompt": render(_USER, **asked),
        "prompt_thinking": render(_USER, **asked, enable_thinking=True, thinking=True),
        "prompt_not_thinking": render(_USER, **asked, enable_thinking=False, thinking=False),
    }
    if _GENERATION.search(template := tokenizer.get_chat_template()):
        marked = _GENERATION.sub(_bracket, template)
        samples["learned"] = render(_USER, _ASSISTANT, chat_template=marked)
    return {name: text[-_LONGEST:] for name, text in samples.items() if text}


def _bracket(tag: re.Match[str]) -> str:
    """Print a generation block's edge. Asking for its mask would reset the backend's padding."""
    return f"{{%{tag[1]} if true %}}{'⟧' if tag[2] else '⟦'}{{% endif {tag[3]}%}}"
