"""Adapt a synonym to its sentence: inflection, case, script, and "a" or "an"."""

import re
from functools import lru_cache
from itertools import takewhile

from analyze.text import chinese
from analyze.text.language import Language

# Spelling misleads where a vowel sounds like "y" or "w", or an "h" is silent.
_CONSONANT_SOUND = re.compile(
    r"eu|ewe|once|one(?![ri])|uni(?!m|n|d[ei]|ss)|unanim|u[bfkrstv][aeiou]|ukr"
)
_VOWEL_SOUND = re.compile(r"[aeiou]|heir|honest|hono|hour|x[^aeiouy]")
# "MRI" is read letter by letter, and "SARS" as a word.
_SPELLED_OUT = re.compile(r"(?![^AEIOU][AEIOU][A-Z]{2})[A-Za-z](?:[A-Z\d]|-)")
_VOWEL_LETTER = re.compile("[AEFHILMNORSX]", re.IGNORECASE)
_ALWAYS_PLURAL = ("people", "police", "cattle")  # the tables have them as singular too
_INFINITIVE = ("en", "ln", "rn", "tun")
_ARTICLE = re.compile(r"(?<![\w'’-])(an?)\s+[\"'“‘(*_]*\Z", re.IGNORECASE)


def same_inflection(word: str, synonym: str, before: str, language: Language) -> bool:
    """Whether `synonym` has the form that `word` has after the text `before`."""
    if chinese.is_han(word) or chinese.is_han(synonym):
        return chinese.is_han(word) and chinese.is_han(synonym)
    if language.code != "en":
        return _ending(word, language) == _ending(synonym, language)
    ours, theirs = _forms(word.lower()), _forms(synonym.lower())
    if not ours or not theirs:
        return _ending(word, language) == _ending(synonym, language)
    adjectives = "JJ" in ours & theirs and "VB" not in theirs - ours
    if not adjectives and any(
        bool(ours & tags) != bool(theirs & tags) for tags in ({"VBD", "VBN"}, {"VBG"})
    ):
        return False  # "talk" and "spoke" differ in tense, although both are also nouns
    if {"VBD", "VBN"} <= ours and len({"VBD", "VBN"} & theirs) == 1:
        # "started" is "began" or "begun", and only an auxiliary tells which.
        return ("VBN" if _follows_auxiliary(before) else "VBD") in theirs
    if "VBD" in ours & theirs and ("VB" in ours) != ("VB" in theirs):
        return "VB" in theirs  # "shut" serves for "closed", but "shut" may be a present
    return bool(ours & theirs)


def inflect_like(synonym: str, word: str, before: str, language: Language) -> list[str]:
    """The forms of `synonym` that may stand for `word`, the likeliest first.

    "building" may become "structure" or "structuring": only the sentence tells which.
    """
    if language.code != "en" or chinese.is_han(word):
        phrase = " " in word + synonym
        return [synonym] if phrase or same_inflection(word, synonym, before, language) else []
    ours, theirs = _head(word), _head(synonym)
    head = synonym.split()[theirs]
    wanted = _forms(word.split()[ours].lower())
    if not wanted or not _forms(head.lower()):
        plurals = [text.split()[at].endswith("s") for text, at in ((word, ours), (synonym, theirs))]
        return [synonym] if plurals[0] == plurals[1] or " " in word + synonym else []
    if {"VBD", "VBN"} <= wanted:
        wanted -= {"VBD" if _follows_auxiliary(before) else "VBN"}
    agreeing = [
        form
        for form in dict.fromkeys((head, *language.inflections(head)))
        if _forms(form.lower()) & wanted
    ]
    parts = synonym.split()
    return [" ".join([*parts[:theirs], form, *parts[theirs + 1 :]]) for form in agreeing]


def _head(phrase: str) -> int:
    """Which word of an English phrase is inflected: "gave up", "loss of smell", "sore throats"."""
    english = Language("en")
    rest = phrase.split()[1:]
    return next((at for at, word in enumerate(rest) if english.is_function_word(word)), len(rest))


def head_of(phrase: str) -> str:
    """The word of an English phrase that is inflected."""
    return phrase.split()[_head(phrase)]


def looks_plural(phrase: str) -> bool:
    """Whether an English noun phrase has the form of a plural, as "measles" has too."""
    head = head_of(phrase)
    if head[-1] == "s" or not (forms := _forms(head.lower())) or head.isupper():
        return head[-1] == "s" and not head.endswith(("ss", "us", "is", "'s", "’s"))
    return "NNS" in forms and "NN" not in forms


def with_number(phrase: str, plural: bool) -> str:
    """An English noun phrase in the plural or the singular."""
    from lemminflect import getInflection, getLemma

    words, head = phrase.split(), head_of(phrase)
    if plural == looks_plural(phrase):
        return phrase
    if not (head.islower() or head.istitle()) or not head.isalpha():  # "MRIs", "X-rays"
        words[_head(phrase)] = f"{head}s" if plural else head[:-1]
    else:
        found = getInflection(head, "NNS") if plural else getLemma(head, "NOUN")
        words[_head(phrase)] = next((form for form in found if form != head), head)
    return " ".join(words)


def is_in_compound(word: str, left: str | None, right: str | None, language: Language) -> bool:
    """Whether an English noun may form one name with a neighbour, as in "stomach cancer"."""

    def parts(text: str | None) -> set[str]:
        if not text or not text.isalpha() or language.is_function_word(text):
            return set()
        # A word that the dictionary lacks is a name or a term.
        return {part for part, _ in language.readings(text)} or {"NOUN"}

    own = {part for part, _ in language.readings(word)}
    if "NOUN" not in own or "ADJ" in own:
        return False
    is_modified = (
        "NOUN" in parts(left) and "ADJ" not in parts(left) and not looks_plural(left or "")
    )
    is_letter = bool(right and len(right) == 1 and right.isupper() and right != "I")  # vitamin D
    return (
        is_letter
        or (is_modified and not (left or "").istitle())
        or (parts(right) == {"NOUN"} and not looks_plural(word))
    )


def may_agree(word: str, language: Language) -> bool:
    """Whether the neighbours of `word` may show its gender or case."""
    if language.capitalises_nouns:
        return word[0].isupper()
    return language.code != "en" and not chinese.is_han(word)


@lru_cache(maxsize=100_000)
def _forms(word: str) -> frozenset[str]:
    """The Penn tags that an English word can have."""
    from lemminflect import getAllInflections, getAllLemmas

    if word in _ALWAYS_PLURAL:
        return frozenset({"NNS"})
    tags = set()
    for kind, lemmas in getAllLemmas(word).items():
        for lemma in lemmas:
            table = getAllInflections(lemma, kind)
            if "VBD" in table:
                table.setdefault("VBN", table["VBD"])
            # The tables allow nearly any noun an unchanged plural, as a second spelling.
            unchanged = {"NNS"} if word == lemma and table.get("NNS", ("",))[0] != word else set()
            tags |= {tag for tag, spellings in table.items() if word in spellings} - unchanged
    return frozenset(tags)


def _follows_auxiliary(before: str) -> bool:
    auxiliaries = (
        r"\b(ha(ve|s|d|ving)|be(en|ing)?|am|is|are|was|were|got)(n['’]t)?|['’](ve|d|s|re|m)"
    )
    return (
        re.search(rf"({auxiliaries})(\s+\w+){{0,2}}\s+\Z", before[-60:], re.IGNORECASE) is not None
    )


def _ending(word: str, language: Language) -> tuple[bool, str]:
    """Whether a word is inflected, and what that adds. An irregular form matches no other."""
    lemma, form = language.lemma(word).lower(), word.lower()
    if form == lemma:
        # A German infinitive is told from an adjective by its "n".
        return False, "n" * (
            language.code == "de" and word.islower() and form.endswith(_INFINITIVE)
        )
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], zip(form, lemma, strict=False))))
    return True, form[shared:].removeprefix("e")


def nearby(text: str, start: int, end: int) -> str:
    """The text around `start:end`: enough to detect its script and its use of capitals."""
    return text[max(0, start - 200) : end + 200]


def spell_like(synonym: str, word: str, text: str, language: Language) -> str:
    """`synonym` in the case of `word` and the script of `text`."""
    if chinese.is_han(synonym):
        return chinese.match_script(synonym, text)
    if word.isupper() and len(word) > 1:
        return synonym.upper()
    if synonym.isupper() or (word.islower() and not language.capitalises_nouns):
        synonym = synonym.lower()
    first = synonym[0].upper() if word[0].isupper() else synonym[0].lower()
    return first + synonym[1:]


def article_before(text: str, start: int, synonym: str) -> tuple[int, int, str] | None:
    """The span of an English "a" or "an" that `synonym` at `start` changes, and its new form."""
    match = _ARTICLE.search(text, max(0, start - 20), start)
    if not match:
        return None
    # In "vitamin A pills" it is a letter.
    if match[1] == "A" and not synonym.isupper() and text[: match.start()].rstrip()[-1:].isalnum():
        return None
    sound = synonym.lower()
    vowel = bool(_VOWEL_SOUND.match(sound)) and not _CONSONANT_SOUND.match(sound)
    shouted = match[1].isupper() and text.isupper()
    if not text.isupper() and _SPELLED_OUT.match(synonym):
        vowel = bool(_VOWEL_LETTER.match(synonym))
    article = match[1][0] + (("N" if shouted else "n") if vowel else "")
    return None if article == match[1] else (*match.span(1), article)
