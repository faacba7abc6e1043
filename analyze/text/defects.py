"""Problems of training examples that can be seen without a model.

`clean`, `suspects`, `check` and `preflight` all use these functions, so they agree.
"""

import re

import polars as pl

DEFECTS = ("empty", "placeholder", "markup-only")

_VISIBLE = re.compile(r"[^\s\x00-\x1f\u200b-\u200f\u2060\ufeff]")
_SYMBOL = re.compile(r"[{<\[&`*#_]")
_FIELDS = (
    "instruction|prompt|question|input|output|response|answer|completion|content|(user_?)?name"
)
# A name has two letters or more, because {{a}} is a set.
_PLACEHOLDER = re.compile(
    rf"\{{\{{ *[^\W\d][\w.\[\]' -]{{1,40}}\}}\}}|\$\{{[a-z_][\w.]+\}}|\{{({_FIELDS})\}}"
    r"|\[object Object\]|^nan$|^[\[<](placeholder|todo|insert [\w ]{1,30} here)[\]>]$",
    re.IGNORECASE,
)
# Only HTML's own tags, and <think>: <positive> or <tool_call> can be a whole answer.
_TAGS = (
    "a|article|b|blockquote|body|br|center|code|div|em|font|footer|h[1-6]|head|header|hr|html|i"
    "|iframe|img|li|meta|o:p|ol|p|pre|script|section|span|strong|style|table|tbody|td|th|thead"
    "|think|title|tr|u|ul"
)
_MARKUP = re.compile(
    rf"</?({_TAGS})(\s[^<>]*)?/?>|<!(--|doctype)[^<>]*>|&(nbsp|#160|#xa0|e[mn]sp);"
    r"|```(\w*(?=\n))?|!?\[\]\([^()]*\)|[*#_-]{3,}|\*\* +\*\*",
    re.IGNORECASE,
)
# An example about one of these subjects may show placeholders and markup on purpose.
_TECHNICAL_SUBJECT = re.compile(
    r"(?<![a-z])(templat|placeholder|variable|syntax|interpolat|mail.merge|merge.field|snippet"
    r"|jinja|handlebars|mustache|django|flask|angular|liquid (tag|filter)|ansible|wiki|html|xml"
    r"|markdown|markup|latex|python|javascript|typescript|numpy|pandas|regex|f-string|braces"
    r"|(vue|css|jsx?|php|yaml|bash|shell|helm|terraform|postman)(?![a-z]))"
    r"|模[板版]|占位|佔位|[变變][量數]|代[码碼]|程式|[语語]法|插值|括[号號]",
    re.IGNORECASE,
)
_ASKS_FOR_MARKUP = re.compile(
    r"\b(tags?|elements?|entity|entities|symbols?|divs?|morse|web ?page|line break|horizontal"
    r"|separator|divider|(?<!zip )(?<!area )code)\b"
    r"|[标標][签籤记記]|元素|[网網][页頁]|[换換]行|符[号號]",
    re.IGNORECASE,
)
_CODE = re.compile(r"`|\{[%#]|\{\{[#/]|\\[a-z]{2}|\w ?=+ ?[\"'{$\[(]|\w\([\"'{$f]|\);|^\s*echo ")
_REFUSAL = re.compile(
    r"\W*(((I['’]m|I am) (\w+ )?sorry|sorry|I apologi[sz]e|unfortunately)\W+(but )?)?"
    r"(as an? (AI|artificial intelligence|(large )?language model)\b[^.]{0,80}"
    r"\b(can(not|['’]t)|do(n['’]t| not)|unable|not able)"
    r"|I( can(not|['’]t)| won['’]t| will not|(['’]m| am) (unable|not able) to)"
    r" (help( you)?( with|\.)|assist|comply|fulfill?|provide|answer|do that))"
    r"|\W*((很|非常)?抱歉|[对對]不起)?\W*(但是?)?"
    r"(作[为為](一[个個名])?\s*(AI|人工智能|大?型?[语語]言模型)[^。]{0,40}([无無]法|不能|[没沒]有)"
    r"|我([无無]法|不能)([为為][你您])?(回答|提供|[协協]助|[帮幫]|[满滿]足))",
    re.IGNORECASE,
)
_LONGEST_REFUSAL = 400  # characters: a longer answer goes on to say something useful


def answer_defect(prompt: str, answer: str) -> str | None:
    """Find a defect that makes an answer or a translation useless for training.

    Args:
        prompt: The prompt or the source, without a chat template. It may be empty.
        answer: The text that the model is trained to write.

    Returns:
        "empty", "placeholder" (an unfilled one, such as `{{name}}`), "markup-only" (HTML or
        Markdown with no text), or None. Examples about templates, code or HTML give None.
    """
    if not _VISIBLE.search(answer):
        return "empty"
    # This test passes over ordinary text several times faster than the patterns do.
    if not (_SYMBOL.search(answer) or "---" in answer or answer == "nan"):
        return None
    if _PLACEHOLDER.search(answer):
        # A translation keeps the placeholders of its source.
        meant = _PLACEHOLDER.search(prompt) or _CODE.search(answer) or _CODE.search(prompt)
        both = f"{prompt} {_PLACEHOLDER.sub(' ', answer)}"
        return None if meant or _TECHNICAL_SUBJECT.search(both) else "placeholder"
    if not _VISIBLE.search(_MARKUP.sub("", answer)):
        subjects = (_MARKUP, _TECHNICAL_SUBJECT, _ASKS_FOR_MARKUP)
        return None if any(subject.search(prompt) for subject in subjects) else "markup-only"
    return None


def is_refusal(answer: str) -> bool:
    """Whether an answer is a canned refusal in English or Chinese. A refusal can be intended.

    Args:
        answer: The text that the model is trained to write.
    """
    return len(answer) <= _LONGEST_REFUSAL and bool(_REFUSAL.match(answer))


def find_duplicates(examples: pl.DataFrame) -> pl.Series:
    """The ids of the examples that are exact copies of an example with a lower id.

    Args:
        examples: An `example_id` and a hash of its `content`, or null, for each example. An id
            may occur many times, such as once in each epoch.
    """
    name, content = pl.col("example_id"), pl.col("content")
    repeated = examples.select(name, content).drop_nulls().filter(content.is_duplicated())
    ordered = repeated.unique().sort(name.str.len_bytes(), name)
    return ordered.filter(~content.is_first_distinct())["example_id"]
