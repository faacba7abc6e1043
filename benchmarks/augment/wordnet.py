"""Substitution from WordNet by the rule of nlpaug's SynonymAug.

Any lemma of any sense in the word's part of speech is drawn evenly, and is not inflected.
"""

import math
import random
import re
from collections import Counter, defaultdict
from pathlib import Path

from analyze.text.language import Language

FOLDER = Path("/usr/share/wordnet")
_ENGLISH = Language("en")
_REPLACED_SHARE = 0.3  # nlpaug's default


class WordNet:
    """Read from the files of Debian's wordnet-base, which nltk's reader does not accept."""

    def __init__(self, folder: Path = FOLDER) -> None:
        self._synonyms: dict[tuple[str, str], set[str]] = defaultdict(set)
        self._uses: dict[str, Counter[str]] = defaultdict(Counter)
        self._senses: Counter[str] = Counter()
        for kind in ("noun", "verb", "adj", "adv"):
            for fields in _entries(folder / f"data.{kind}"):
                spelled = fields[4 : 4 + 2 * int(fields[3], 16) : 2]
                words = [re.sub(r"\(.*\)", "", word).replace("_", " ").lower() for word in spelled]
                for word in words:
                    self._synonyms[word, kind].update(words)
                self._senses.update(set(words))
            for fields in _entries(folder / f"index.{kind}"):
                tagged_senses = int(fields[5 + int(fields[3])])
                self._uses[fields[0]][kind] = 100 * tagged_senses + int(fields[2])

    def synonyms(self, word: str, kind: str | None = None) -> list[str]:
        """Without `kind`, the word's commonest part of speech stands in for nlpaug's tagger."""
        forms = sorted({word.lower(), _ENGLISH.key(word)})
        if kind is None:
            uses = sum((self._uses.get(form, Counter()) for form in forms), Counter[str]())
            kind = uses.most_common(1)[0][0] if uses else ""
        found = {other for form in forms for other in self._synonyms.get((form, kind), ())}
        return sorted(found - set(forms))

    def noun_pairs(self) -> list[tuple[str, str]]:
        """Each two names of one thing, phrases included, where neither has a second meaning."""
        nouns = {word: own for (word, kind), own in self._synonyms.items() if kind == "noun"}
        return [
            (word, other)
            for word, own in sorted(nouns.items())
            for other in sorted(own)
            if word < other and self._senses[word] == self._senses[other] == 1
        ]

    def augment(self, text: str, rng: random.Random) -> str:
        words = list(re.finditer(r"[A-Za-z]+(?:'[a-z]+)?", text))
        # nlpaug's tagger keeps pronouns, articles and the like away from WordNet.
        free = [w for w in words if not _ENGLISH.is_function_word(w[0]) and self.synonyms(w[0])]
        chosen = rng.sample(free, min(len(free), math.ceil(_REPLACED_SHARE * len(words))))
        for word in sorted(chosen, key=lambda match: -match.start()):
            synonym = rng.choice(self.synonyms(word[0]))
            synonym = synonym if word.start() else synonym.capitalize()
            text = text[: word.start()] + synonym + text[word.end() :]
        return text


def _entries(path: Path) -> list[list[str]]:
    lines = path.read_text("utf-8").splitlines()
    return [line.split() for line in lines if not line.startswith(" ")]
