"""Real pairs, with some of their targets corrupted in known ways."""

import random
import re
import string
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from examples.translator.data import Pair

SHARE = 0.05
CLEAN = "clean"
# The faults that make up a mixture, of translations and of answers.
KINDS = ("misaligned", "cut-off", "untranslated", "wrong-language", "junk")
ANSWER_KINDS = ("misaligned", "cut-off", "echo", "loop", "wrong-language")
# One word is wrong. A number is changed where it is in digits, and where it is spelled out.
SLIPS = ("number", "number-word", "negation")
PARTS = ("tune", "report")

_NUMBER_WORDS = (
    ["zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun", "zehn"],
    list("三四五六七八九"),
)
_SLIPS = {
    "number": re.compile(r"\d+"),
    "number-word": re.compile(rf"\b({'|'.join(_NUMBER_WORDS[0])})\b|[三四五六七八九]"),
    "negation": re.compile(r" (nicht|nie|niemals)\b|\bk(?=ein)|[没沒](?=有)|[不没沒未]"),
}
# A slip needs something in the source to contradict.
_SOURCES = {
    "number": re.compile(r"\d"),
    "number-word": re.compile(r"(?i)\d|\b(two|three|four|five|six|seven|eight|nine|ten)\b"),
    "negation": re.compile(r"(?i)\b(not|no|never|cannot)\b|n['’]t\b"),
}

Translate = Callable[[list[str]], list[str]]


def half(corpus: Sequence[Pair], part: str, seed: int) -> list[Pair]:
    """Half of the corpus, shuffled. All translations of one sentence are in the same half."""
    pairs = [p for p in corpus if PARTS[zlib.crc32((p.source or p.target).encode()) % 2] == part]
    random.Random(seed).shuffle(pairs)
    return pairs


def spoil(
    pairs: Sequence[Pair], clean: int, faults: Sequence[str], seed: int, foreign: Translate
) -> list[tuple[Pair, str]]:
    """The first pairs as they are, then one for each of `faults` while the rest can bear it."""
    rest, chosen = list(pairs[clean:]), [(pair, CLEAN) for pair in pairs[:clean]]
    for kind in sorted(faults, key=lambda kind: kind not in SLIPS):
        if pair := next((pair for pair in rest if can_bear(pair, kind)), None):
            rest.remove(pair)
            chosen.append((pair, kind))
    kinds = (kind for _, kind in chosen)
    return list(zip(corrupt(chosen, pairs, seed, foreign), kinds, strict=True))


def corrupt(
    chosen: Sequence[tuple[Pair, str]], others: Sequence[Pair], seed: int, foreign: Translate
) -> list[Pair]:
    """Spoil each pair in the way named beside it. `foreign` translates English into French."""
    rng = random.Random(seed)
    # An answer is in English itself; a translation's source is.
    answers = any(kind == "echo" for _, kind in chosen)
    english = [p.target if answers else p.source for p, kind in chosen if kind == "wrong-language"]
    translations = iter(foreign(english))
    return [
        replace(pair, target=_target(rng, pair, kind, others) or next(translations))
        for pair, kind in chosen
    ]


def can_bear(pair: Pair, kind: str) -> bool:
    if kind in SLIPS:
        return bool(_SOURCES[kind].search(pair.source) and _SLIPS[kind].search(pair.target))
    # A name or a number is the same in any language, and whole wherever it ends.
    return kind not in ("cut-off", "wrong-language") or len(_units(pair.target)[0]) > 3


def _units(text: str) -> tuple[list[str], str]:
    """Words or, in Chinese, characters; and what joins them."""
    return (list(text), "") if re.search("[一-鿿]", text) else (text.split(), " ")


def _target(rng: random.Random, pair: Pair, kind: str, pairs: Sequence[Pair]) -> str | None:
    """None where it has to be translated."""
    words, space = _units(pair.target)
    match kind:
        case "clean":
            return pair.target
        case "misaligned":
            return rng.choice(pairs).target
        case "cut-off":
            kept = space.join(words[: int(len(words) * rng.uniform(0.3, 0.8))])
            return kept or pair.target[: len(pair.target) // 2]
        case "untranslated" | "echo":
            return pair.source
        case "loop":
            start = words[: rng.randint(min(3, len(words)), len(words))]
            return space.join(start + start[-rng.randint(2, 8) :] * rng.randint(3, 6))
        case "junk":
            return _junk(rng, pair, pairs)
        case "extra-text":
            extra = rng.choice(pairs).target if rng.random() < 0.5 else _junk(rng, pair, pairs)
            return f"{pair.target}{space}{extra}"
        case "wrong-language":
            return None
    found = rng.choice(list(_SLIPS[kind].finditer(pair.target)))
    return pair.target[: found.start()] + _slip(rng, kind, found[0]) + pair.target[found.end() :]


def _slip(rng: random.Random, kind: str, old: str) -> str:
    if kind == "number":
        place = rng.randrange(len(old))
        return old[:place] + rng.choice("123456789".replace(old[place], "")) + old[place + 1 :]
    if kind == "number-word":
        words = next(words for words in _NUMBER_WORDS if old in words)
        return rng.choice([word for word in words if word != old])
    return ""


def _junk(rng: random.Random, pair: Pair, pairs: Sequence[Pair]) -> str:
    """Gibberish, digits, markup, a stutter or a word salad, about as long as the real target."""
    words, space = _units(pair.target)
    match rng.randrange(5):
        case 0:
            return space.join("".join(rng.choices(string.ascii_lowercase, k=len(w))) for w in words)
        case 1:
            return space.join("".join(rng.choices(string.digits + "/:.-", k=len(w))) for w in words)
        case 2:
            return f'<a href="/page/{rng.randrange(10_000)}">{rng.choice(words)}</a> &nbsp;'
        case 3:
            return space.join([rng.choice(words)] * (len(words) + 1))
    return space.join(rng.choice(_units(rng.choice(pairs).target)[0]) for _ in words)
