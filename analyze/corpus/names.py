"""The usual names of columns, and their meanings."""

import re
from functools import cache, lru_cache

from babel import Locale
from babel.core import get_global

# Within a meaning, in order of preference.
_NAMES = {
    "chat": "messages conversations conversation chat dialog turns contents data 对话",
    "system": "system system_prompt system_message system_instruction 系统",
    "history": "history chat_history 历史",
    "tools": "tools functions",
    "instruction": "instruction instructions 指令",
    "context": "context contexts passage passages document documents article background "
    "paragraph story dialogue 上下文 背景 文章",
    "question": "prompt query question questions problem user user_input user_message human "
    "request ask q 问题 提问 问 提示",
    "input": "input inputs 输入",
    "options": "choices options 选项",
    "source": "src source 原文 源文 original",
    "chosen": "chosen chosen_response response_chosen chosen_messages preferred_output",
    "rejected": "rejected rejected_response response_rejected rejected_messages "
    "non_preferred_output",
    "translation": "target tgt trg translation translated 译文",
    "answer": "response completion output outputs targets solution answer answers assistant "
    "assistant_response reply bot a reference summary highlights 答案 回答 回复 答 输出 摘要",
    "text": "text sentence content 文本 句子 内容 正文",
    "id": "id uid uuid guid tuid ids key idx index no 编号 序号",
    "thumb": "label kto_tag thumbs_up thumbs thumb",
    "about": "row example replacements attribution license licence lang language locale "
    "category type domain topic split dataset url date time timestamp author annotator model "
    "score rating tag tags note notes comment comments meta metadata status origin name speaker "
    "备注 来源",
}
WORDS = {meaning: names.split() for meaning, names in _NAMES.items()}
_MEANINGS = {name: meaning for meaning, names in WORDS.items() for name in names}
_FILLER = re.compile(r"^(text|sentence)_|_(text|txt|sentence|string|segment|content)s?$")
_OWN_NAMES = "deutsch englisch français español italiano русский 日本語 mandarin cn 英文 汉语"


def key(name: str) -> str:
    """The one spelling of a name: Source Text and sourceText are both source."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", name).casefold())
    return _FILLER.sub("", "_".join(words), count=1)


@lru_cache(maxsize=4096)
def meaning(name: str) -> str | None:
    """A key of `WORDS`, "language", or None for a name that is not known."""
    words = key(name).split("_")
    if known := _MEANINGS.get("_".join(words)):
        return known
    if words[-1] == "id":
        return "id"
    if _MEANINGS.get(words[-1]) in ("about", "id", "thumb") or words[0] == "original":
        return "about"
    if is_language(name):
        return "language"
    # As in "source_en" and "Answer (English)".
    rest = [word for word in words if word not in _languages()]
    return _MEANINGS.get(rest[0]) if len(rest) == 1 and len(rest[0]) > 2 else None


def is_language(name: str) -> bool:
    """Such as de, German, en-US, zho_Hans or English (UK)."""
    if re.fullmatch(r"[a-z]{2,3}([-_]([A-Z][a-z]{3}|[A-Z]{2}|\d{3}))+", name):
        return True
    variety = re.fullmatch(
        r"([A-Za-z]{2,3})[-_]([A-Za-z]{2}|(?i:han[st]|latn))|(\w+) ?\(.+\)", name
    )
    return key((variety[1] or variety[3]) if variety else name) in _languages()


@cache
def _languages() -> frozenset[str]:
    english, chinese = (Locale(code).languages for code in ("en", "zh"))
    codes = {code for code in map(str, english) if len(code) == 2}
    longer = {alias for alias, code in get_global("language_aliases").items() if code in codes}
    names = {names.get(code, code).casefold() for names in (english, chinese) for code in codes}
    return frozenset({*codes, *longer, *names, *_OWN_NAMES.split()})
