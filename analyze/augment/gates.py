"""The rules that every candidate must pass, wherever it came from. They need no model."""

import re

from analyze.augment.corpus_words import CorpusWords
from analyze.augment.examples import Replacement
from analyze.augment.options import AugmentOptions
from analyze.augment.prompts import MentionedWords, is_about_words
from analyze.augment.texts import EditableText
from analyze.text import chinese, function_words, grammar
from analyze.text.relations import are_opposites, relation
from analyze.text.terms import is_abbreviation

_NUMBER = re.compile(r"[\d%$€£°]\s*\Z")
_HAN_NUMBER = re.compile(rf"[\d{function_words.CHINESE_NUMERALS}]\s*\Z")
_ADVERBS = ("十分", "许多", "很多")  # jieba's dictionary tags these as numbers
# As in "heart attack (HA)", or 心肌梗死(myocardial infarction).
_DEFINITION = re.compile(r" ?[(（] ?(?:\w*[A-Z]\w*[A-Z][\w-]*) ?[),;）]")
_NEARBY = 100  # characters
# A synonym that should have had a neighbour this often, and never had it, does not take it.
_EXPECTED = 3.0


class Gates:
    """Rejects the candidates that could change a row's meaning, its task or its grammar.

    Args:
        corpus: The words of the texts.
        options: The command's options.
    """

    def __init__(self, corpus: CorpusWords, options: AugmentOptions) -> None:
        self._corpus, self._language = corpus, corpus.language
        self._names = corpus.lexicon.names
        self._usable = set(corpus.lexicon.usable["word"])
        self._protect = {key for word in options.protect for key in self._keys(word)}

    def allows_word(self, text: EditableText, start: int, end: int) -> bool:
        """Whether a synonym that is neither trusted nor listed may replace this word."""
        word = text.text[start:end]
        return (
            word in self._usable
            # A word that no dictionary has is a name, a typo or a term.
            and (self._language.knows(word) or not self._language.has_dictionary)
            and not text.is_in_term(start, end)
            and not text.is_name(start, end)
            and not _may_be_in_chinese_term(text, start, end)
            and self._is_ordinary(text, start, end)
            and self._may_change(text, start, end)
        )

    def allows(self, text: EditableText, swap: Replacement, scored: bool = False) -> bool:
        """Whether `swap` may be made in `text`.

        Args:
            text: The text to edit.
            swap: The candidate.
            scored: A model has read the synonym between its neighbours, so the corpus need not
                show it there.
        """
        if swap.kind == "general":
            allowed = self.allows_word(text, swap.start, swap.end) and self._is_like(swap)
        else:
            allowed = self._may_change(text, swap.start, swap.end) and self._is_whole(text, swap)
        if not (allowed and self._may_insert(text, swap)) or self._are_opposites(swap):
            return False
        # The rest is about everyday words, which have several senses and parts of speech.
        are_common = [self._corpus.is_common(word) for word in (swap.word, swap.synonym)]
        if not (are_common[0] and (are_common[1] or swap.needs_entailment)):
            return True
        if swap.kind == "term" and text.is_name(swap.start, swap.end):
            return True
        return (
            self._is_ordinary(text, swap.start, swap.end)
            and self._is_content_word(swap.synonym)
            and grammar.same_inflection(
                swap.word, swap.synonym, text.before(swap.start), self._language
            )
            and self._fits_neighbours(text, swap, strict=swap.needs_entailment and not scored)
        )

    def _keys(self, phrase: str) -> set[str]:
        words = chinese.fold_script(phrase).lower().split()
        return {" ".join(words), " ".join(map(self._language.key, phrase.split()))}

    def _is_protected(self, phrase: str) -> bool:
        return any(self._keys(part) & self._protect for part in (phrase, *phrase.split()))

    def _may_change(self, text: EditableText, start: int, end: int) -> bool:
        """False for what stays whatever its synonym is."""
        word, before, after = text.text[start:end], text.before(start), text.after(end)
        is_part = re.search(r"\w[-‐‑–'’]\Z|非\Z", before) or re.match(r"[-‐‑–'’]\w", after)
        return not (
            is_part
            or text.is_asked_for
            or text.is_protected(start, end)
            or self._is_protected(word)
            or text.mentioned.has_any_of(word)
            or is_about_words(before + word + after)
        )

    def _may_insert(self, text: EditableText, swap: Replacement) -> bool:
        """A writer who uses both words side by side means two things, or defines one of them."""
        synonym, (start, end) = swap.synonym, (swap.start, swap.end)
        before, after = text.text[max(0, start - _NEARBY) : start], text.text[end : end + _NEARBY]
        return not (
            self._keys(synonym) & self._keys(swap.word)
            or self._is_protected(synonym)
            or text.mentioned.has_all_of(synonym)
            or MentionedWords((before, after), self._language).has_all_of(synonym)
            or _runs_together(before, synonym)
            or _runs_together(synonym, after)
        )

    def _is_ordinary(self, text: EditableText, start: int, end: int) -> bool:
        """False for a common word that is a unit, or a part of a compound such as "heat stroke"."""
        word = text.text[start:end]
        # A word right after a number is what the number counts: "5 tablets", "3 例".
        is_counted = (_HAN_NUMBER if chinese.is_han(word) else _NUMBER).search(text.before(start))
        return (
            self._is_content_word(word)
            and not is_counted
            and not grammar.is_in_compound(word, *text.neighbours(start, end), self._language)
        )

    def _is_content_word(self, word: str) -> bool:
        """False for numbers, units, dates, negations and function words."""
        spellings, key = self._keys(word), self._language.key(word)
        if spellings & function_words.protected_words(self._language.code):
            return False
        if chinese.is_han(word):
            is_number = chinese.part_of_speech(word).startswith(("m", "q")) and key not in _ADVERBS
            negated = set(key.replace("非常", "")) & set(function_words.NEGATING_CHARACTERS)
            if negated or is_number or chinese.is_particle(word):
                return False
        return not any(map(self._language.is_function_word, spellings))

    def _are_opposites(self, swap: Replacement) -> bool:
        """A list may hold 阳性 and 阴性 by mistake. Long terms share such characters by chance."""
        is_long = chinese.is_han(swap.word) and max(len(swap.word), len(swap.synonym)) > 3
        return not is_long and are_opposites(swap.word, swap.synonym, self._language)

    def _is_like(self, swap: Replacement) -> bool:
        """Whether the synonym is another everyday word of the same part of speech."""
        word, synonym = swap.word, swap.synonym
        tags = [chinese.part_of_speech(w) if chinese.is_han(w) else "" for w in (word, synonym)]
        return (
            self._corpus.is_everyday(synonym)
            and self._language.key(synonym) not in self._names
            and not any(tag.startswith(("nr", "ns", "nt")) for tag in tags)
            # Entailment is blind to grammar: it accepts "socialism economy".
            and relation(word, synonym, self._language) == "none"
        )

    def _is_whole(self, text: EditableText, swap: Replacement) -> bool:
        """Whether a thesaurus's entry is a whole term here, and not a part of a longer one."""
        start, end, word = swap.start, swap.end, swap.word
        # A common word may mean something else inside a term, as in "stroke volume".
        is_common = self._corpus.is_common(word)
        longer = text.terms if is_common else self._corpus.listed_terms(text.text)
        if any(a <= start and end <= b and b - a > end - start for a, b in longer):
            return False
        left, right = text.neighbours(start, end)
        if is_common and grammar.is_in_compound(word, left, right, self._language):
            return False
        if word.islower() and text.is_name(start, end):
            return False
        if word[0].isupper() and not self._language.capitalises_nouns:
            is_inner = left and not text.starts_sentence(start - len(left) - 1)
            named = [
                w for w in (left if is_inner else None, right) if w and w.istitle() and w != "I"
            ]
            if named or (swap.kind != "term" and text.is_name(start, end)):
                return False
        is_defined = is_abbreviation(word) and text.before(start).rstrip().endswith(("(", "（"))
        return not (is_defined or _DEFINITION.match(text.after(end)))

    def _fits_neighbours(self, text: EditableText, swap: Replacement, strict: bool) -> bool:
        """Whether the corpus allows the synonym between the neighbours of the word.

        Entailment accepts "see at" for "look at", and "a large deal" for "a big deal". If `strict`,
        the corpus must have the synonym beside each neighbour that could depend on the word.
        """
        corpus = self._corpus
        neighbours = zip(("left", "right"), text.neighbours(swap.start, swap.end), strict=True)
        for side, neighbour in neighbours:
            ours, theirs = (
                corpus.neighbours(corpus.key(w), side) for w in (swap.word, swap.synonym)
            )
            if neighbour is None or theirs[key := corpus.key(neighbour)]:
                continue
            # This occurrence itself says nothing about the word's habits.
            repeats = ours[key] - 1
            if repeats * theirs.total() >= _EXPECTED * max(1, ours.total() - 1):
                return False
            is_governed = side == "right" and self._language.is_function_word(neighbour)
            may_agree = grammar.may_agree(swap.word, self._language)
            if strict and (repeats or is_governed or may_agree):
                return False
        return True


def _may_be_in_chinese_term(text: EditableText, start: int, end: int) -> bool:
    """Chinese joins everyday words into terms with nothing between them, as in 诱导化疗.

    A term that occurs once is not found as such, and entailment accepts 引导化疗 for it.
    """
    if not chinese.is_han(word := text.text[start:end]):
        return False
    left, right = (chinese.part_of_speech(w or "") for w in text.neighbours(start, end))
    if chinese.part_of_speech(word).startswith(("n", "vn", "b")):
        return left.startswith(("n", "vn", "b", "l")) or right.startswith(("n", "vn", "l"))
    # A verb, as in 血管扩张症 or 肾损伤.
    has_term = text.is_in_term(start - 1, start), text.is_in_term(end, end + 1)
    is_suffix = (
        right.startswith(("n", "k", "zg")) and len(text.neighbours(start, end)[1] or "") == 1
    )
    return all(has_term) or is_suffix


def _runs_together(left: str, right: str) -> bool:
    """Whether two texts would join into one word, or repeat a word as "virus virus" does."""
    joint = left[-1:] + right[:1]
    if len(joint) == 2 and joint.isascii() and joint.isalnum():
        return True
    if chinese.is_han(joint):
        return left[-1:] == right[:1] or left[-2:] == right[:2]
    return left.lower().split()[-1:] == re.findall(r"\A ?(\w+)", right.lower()) != []
