"""The words that must stay because the rest of the row contains them, or asks for them."""

import re
from collections.abc import Iterable, Iterator

from analyze.text import chinese
from analyze.text.language import Language

# A text about words has answers in which the very word is the point.
_ABOUT_WORDS = re.compile(
    r"\b(?:words?|synonym\w*|antonym\w*|opposites?|rhym\w+|spell\w*|misspel\w+|letters|syllables?"
    r"|(?:first|last|the) letter|(?:start|begin|end)\w* with|anagram\w*|unscramble|acrostic"
    r"|alliterat\w+|adjectives?|adverbs?|nouns?|verbs?|plural|past tense|phrases?|terms? for"
    r"|(?:the|medical|technical|legal) (?:term|name)|(?:another|other|full) (?:names?|terms?|form)"
    r"|called|you call|known as|stands? for|short for|abbreviat\w+|acronyms?|verbatim"
    r"|quot(?:e\w*|ation)|extract|repeat|copy|recite|lyrics|poem|haiku|proverb|idiom|pun"
    r"|the blanks?|typos?|grammar|proofread|wort|wörter|gegenteil|reim\w*|buchstab\w+|abkürzung)\b"
    r"|___|[单單个個容动動名副义義][词詞]|[词詞][语語]|成[语語]|[术術][语語]|押[韵韻]|拼[写寫音]|[个個汉漢别別]字"
    r"|[缩縮][写寫]|[简簡全又也俗别別][称稱]|[称稱][为為作]|叫(?:做|作|什[么麼])|[别別学學]名|原文|原[话話]"
    r"|摘[录錄]|提取|抽取|[复複]述|重[复複]|背[诵誦]|[诗詩]|填空",
    re.IGNORECASE,
)
# Where the answer begins in a text that holds a prompt too.
_ANSWER_MARK = re.compile(
    r"\b(?:Response|Answer|Assistant|Output|Bot|A):|(?:助手|答)：|\[/INST\]"
    r"|[|>]\s?(?:assistant|model)\b"
)
_WORD = re.compile(r"[\u3400-\u9fff]+|[^\W_\u3400-\u9fff]+")
_SHORT_ANSWER = 3  # words


def is_about_words(text: str) -> bool:
    """Whether `text` asks for a word, a spelling, a rhyme or a quotation, or discusses one."""
    return _ABOUT_WORDS.search(text) is not None


def prompt_in(text: str) -> str:
    """The beginning of `text` up to its last mark of an answer, such as "### Response:"."""
    return text[: max((mark.end() for mark in _ANSWER_MARK.finditer(text)), default=0)]


def is_short_answer(text: str) -> bool:
    """Whether `text` is only the thing that was asked for, such as a class label."""
    return len(text) < 100 and len(list(_words(text))) <= _SHORT_ANSWER


class MentionedWords:
    """The words of some texts, in any inflection, case or script.

    Args:
        texts: The texts, such as the prompt of a row.
        language: The language of the words that will be looked up.
    """

    def __init__(self, texts: Iterable[str], language: Language) -> None:
        self._text, self._language = chinese.fold_script("\n".join(texts)), language
        self._stems = {self._stem(word) for word in set(_WORD.findall(self._text))}

    def has_any_of(self, phrase: str) -> bool:
        """Whether the texts have a content word of `phrase`."""
        return any(self._found(phrase))

    def has_all_of(self, phrase: str) -> bool:
        """Whether the texts have every content word of `phrase`."""
        return all(self._found(phrase))

    def _found(self, phrase: str) -> list[bool]:
        # jieba cuts a term that it does not know into characters, which any text may have.
        words = [
            word
            for word in _words(chinese.fold_script(phrase))
            if len(word) > 1 and not (word.islower() and self._language.is_function_word(word))
        ]
        return [
            word in self._text if chinese.is_han(word) else self._stem(word) in self._stems
            for word in words
        ] or [chinese.fold_script(phrase) in self._text]

    def _stem(self, word: str) -> str:
        return self._language.stem(self._language.key(word.lower()))


def _words(text: str) -> Iterator[str]:
    for run in _WORD.findall(text):
        yield from chinese.cut(run) if chinese.is_han(run) else (run,)
