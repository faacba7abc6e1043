"""Candidates from a thesaurus: the user's list, or the pairs that mining found."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import combinations

from analyze.augment.corpus_words import CorpusWords
from analyze.augment.examples import Kind, Replacement
from analyze.augment.texts import EditableText
from analyze.synonyms.files import ListedPair
from analyze.text import chinese, grammar
from analyze.text.terms import is_abbreviation, term_key

_LONGEST = 16  # words of a term
_MARKS = re.compile(r"[^\w \-‐‑–'’]")
_VERB_WITH_NUMBER = re.compile(r" (is|are|was|were|has|have|does|do)\b")


class ThesaurusCandidates:
    """Finds the entries of a thesaurus in a text, and offers their synonyms in the right form.

    Args:
        pairs: The thesaurus. Each pair is used in both directions, unless it is not trusted.
        corpus: The words of the texts.
    """

    def __init__(self, pairs: Iterable[ListedPair], corpus: CorpusWords) -> None:
        self._corpus, self._language = corpus, corpus.language
        self._pairs: dict[str, list[ListedPair]] = defaultdict(list)  # by the key of `word`
        for pair in pairs:
            if pair.trusted is not False and pair.language in ("", self._language.code):
                word, synonym = map(self._as_spelled, pair[:2])
                for one, other in ((word, synonym), (synonym, word)):
                    self._pairs[self._key(one)].append(pair._replace(word=one, synonym=other))
        self._pairs = dict(self._pairs)
        self._beginnings = {key[:size] for key in self._pairs for size in range(1, len(key))}

    def __call__(self, text: EditableText) -> Iterator[Replacement]:
        """A candidate for each entry in `text` and each of its synonyms."""
        for start, end, pairs in self._matches(text):
            if self._is_ambiguous(pairs) or _is_cut_wrongly(text, start, end):
                continue
            for pair in pairs:
                if form := self._form(text, start, end, pair):
                    kind = self._kind(text, start, end, pair)
                    score = 1.0 if pair.score is None else pair.score
                    yield Replacement(
                        text.part, start, text.text[start:end], form, score, kind=kind
                    )

    def _key(self, term: str) -> str:
        """A single word matches in any inflection, and a phrase in the singular or the plural."""
        is_word = term.isalpha() and not is_abbreviation(term) and self._language.knows(term)
        return self._language.key(term) if is_word else term_key(term, self._language)

    def _as_spelled(self, entry: str) -> str:
        """A list in lower case has "aids" for the corpus's "AIDS"."""
        spellings = self._corpus.spellings
        is_upper = entry.islower() and spellings[entry.upper()] > spellings[entry]
        return entry.upper() if is_upper else entry

    def _matches(self, text: EditableText) -> Iterator[tuple[int, int, list[ListedPair]]]:
        """The longest entries, from the left. Only whole words match: 其中风险 has no 中风."""
        reached = 0
        for first, (start, _) in enumerate(text.words if self._pairs else ()):
            longest = None
            for _, end in text.words[first : first + _LONGEST] if start >= reached else ():
                found = text.text[start:end]
                marks = _MARKS.findall(found)
                pairs = self._pairs.get(self._key(found), ())
                if own := [pair for pair in pairs if _MARKS.findall(pair.word) == marks]:
                    longest = start, end, own
                if term_key(found, self._language) not in self._beginnings:
                    break
            if longest:
                reached = longest[1]
                yield longest

    def _is_ambiguous(self, pairs: list[ListedPair]) -> bool:
        """Whether an abbreviation has two meanings, as "MS" has."""
        if not is_abbreviation(pairs[0].word):
            return False
        meanings = [self._key(p.synonym) for p in pairs if not is_abbreviation(p.synonym)]
        return any(
            one != other and other not in (self._key(pair.synonym) for pair in self._pairs[one])
            for one, other in combinations(meanings, 2)
        )

    def _kind(self, text: EditableText, start: int, end: int, pair: ListedPair) -> Kind:
        """What speaks for replacing the entry at this place."""
        are_common = [self._corpus.is_common(entry) for entry in pair[:2]]
        is_declared = (start, end) in self._corpus.listed_terms(text.text) or (
            text.is_name(start, end) and not pair.word.islower()
        )
        if pair.trusted is None:
            is_term = is_declared or text.is_in_term(start, end) or not all(are_common)
            return "term" if is_term else "listed"
        # An everyday word has many senses, and mining saw one: a "lead" may be an electrode.
        is_term = (is_declared or not are_common[0]) and not are_common[1]
        return "term" if is_term else "trusted"

    def _form(self, text: EditableText, start: int, end: int, pair: ListedPair) -> str | None:
        """The synonym as it must be written in this place. None if it does not fit there."""
        word, around = text.text[start:end], grammar.nearby(text.text, start, end)
        if chinese.has_han(word) != chinese.has_han(pair.synonym):
            # Chinese text uses Latin abbreviations, but other words would be translations.
            latin = pair.synonym if chinese.has_han(word) else word
            if not (
                is_abbreviation(latin) and chinese.has_han(text.before(start) + text.after(end))
            ):
                return None
        if chinese.has_han(word + pair.synonym):
            return chinese.match_script(pair.synonym, around)
        if not (form := self._inflected(text, start, end, pair)):
            return None
        if all(map(self._corpus.is_common, pair[:2])) and not text.is_name(start, end):
            return grammar.spell_like(form, word, around, self._language)
        if word.islower() and pair.word[0].isupper():
            # The list capitalizes every entry. Names keep their capital.
            form = re.sub(r"\b[A-Z][a-z]+\b(?!['’]s)", lambda m: self._lowered(m[0]), form)
        elif (
            form[:2].istitle()
            and pair.trusted
            and self._corpus.has(lower := form[0].lower() + form[1:])
        ):
            form = lower  # mining took its spelling from the start of a sentence
        is_plain = form.split()[0].islower()
        starts = text.starts_sentence(start) and word[0].isupper() and is_plain
        return form[0].upper() + form[1:] if starts else form

    def _lowered(self, word: str) -> str:
        spellings = self._corpus.spellings
        return word if spellings[word] > spellings[word.lower()] else word.lower()

    def _inflected(self, text: EditableText, start: int, end: int, pair: ListedPair) -> str | None:
        word, before, language = text.text[start:end], text.before(start), self._language
        is_as_listed = term_key(word, language) == term_key(pair.word, language)
        if language.code != "en":
            is_as_listed = word.casefold() == pair.word.casefold() or is_abbreviation(word)
            agrees = is_as_listed or grammar.same_inflection(word, pair.synonym, before, language)
            return pair.synonym if agrees else None
        if not is_as_listed or all(map(self._corpus.is_common, pair[:2])):
            forms = grammar.inflect_like(pair.synonym, word, before, language)
            return next(
                (
                    form
                    for form in forms
                    if (is_as_listed or language.knows(grammar.head_of(form)))
                    and grammar.same_inflection(word, grammar.head_of(form), before, language)
                ),
                None,
            )
        form, is_plural = pair.synonym, self._is_plural(word)
        if is_plural != self._is_plural(form):
            form = grammar.with_number(form, is_plural)
        # "Hives are" cannot become "urticaria are".
        ends_alike = grammar.looks_plural(form) == grammar.looks_plural(word)
        return form if ends_alike or not _VERB_WITH_NUMBER.match(text.after(end)) else None

    def _is_plural(self, term: str) -> bool:
        """A word such as "diabetes" only looks plural: nobody uses it in the singular."""
        is_name = sum(word.istitle() for word in term.split()) > 2  # of an institution
        if is_name or not grammar.looks_plural(term):
            return False
        singular = grammar.head_of(grammar.with_number(term, plural=False))
        listed = (grammar.head_of(pair.word) for pair in self._pairs.get(self._key(term), ()))
        return (
            is_abbreviation(singular)
            or (self._corpus.is_common(singular) and self._language.knows(singular))
            or self._corpus.spellings[singular.lower()] > 0
            or singular.lower() in map(str.lower, listed)
        )


def _is_cut_wrongly(text: EditableText, start: int, end: int) -> bool:
    """Whether a lone character beside a span belongs to its edge: 传染病毒 has no 传染病."""
    word, (left, right) = text.text[start:end], text.neighbours(start, end)
    across = [f"{left}{word[0]}" if left else "", f"{word[-1]}{right}" if right else ""]
    return any(
        len(other) == 2
        and chinese.is_han(other)
        and chinese.frequency(other) > chinese.frequency(word)
        for other in across
    )
