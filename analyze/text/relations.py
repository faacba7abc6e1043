"""How two words are related, as far as their spelling and a list of opposites show.

Opposites fit the same sentences, so a model ranks them like synonyms. The list only rejects pairs.
"""

from functools import cache
from itertools import product

from analyze.text import chinese, function_words
from analyze.text.language import Language

_OPPOSITES = {
    "en": """
        positive/negative left/right right,correct,true/wrong,false,incorrect good,well/bad,badly
        high/low big,large/small,little long,tall/short hot,warm/cold,cool old/new,young
        early/late fast,quick/slow strong/weak easy/hard,difficult open/close,shut buy/sell
        increase,rise,raise,grow/decrease,fall,reduce,lower,drop,decline win/lose gain/loss
        love,like/hate start,begin/stop,end,finish accept,allow/reject,refuse,forbid push/pull
        north/south east/west upper/lower top/bottom front/back acute/chronic benign/malignant
        mild/severe male,man,boy/female,woman,girl major/minor present/absent safe/dangerous
        alive,live/dead,die success,succeed,pass/failure,fail borrow/lend always,often/sometimes
        remember/forget add/remove,subtract cheap/expensive rich/poor full/empty happy/sad
        better,best/worse,worst inner,inside/outer,outside hard/soft thick/thin wide,broad/narrow
        senior/junior last,prior,previous/next,subsequent majority/minority dynamic/static
        dry/wet,moist teach/learn arrive/leave,depart send,give/receive,take light,bright/dark
        light/heavy deep/shallow near/far public/private superior/inferior horizontal/vertical
        hear,listen,sound/see,watch,look ask/tell morning,afternoon/evening,night morning/afternoon
    """,
    "de": """
        positiv/negativ links/rechts richtig,wahr/falsch gut/schlecht hoch/niedrig groß/klein
        lang/kurz heiß,warm/kalt alt/neu,jung früh/spät schnell/langsam stark/schwach
        leicht,einfach/schwer öffnen/schließen kaufen/verkaufen steigen/fallen,sinken
        gewinnen/verlieren lieben,mögen/hassen akut/chronisch gutartig/bösartig mann/frau
    """,
    # Characters: two words are opposites if these are what they differ in.
    "zh": """
        阳,正/阴,负 左/右 上,升/下,降 前/后 高/低,矮 大/小 多/少 长/短 增,加/减,降 好,良/坏,恶,差
        对,真/错,假 快,急/慢 早/晚 强/弱 轻/重 冷/热,暖 新/旧,老 开/关,闭 买/卖 进,入/出,退 来/去
        男,父,爸,哥,弟,兄,公/女,母,妈,姐,妹,婆 内,里/外 东/西 南/北 生,活/死
        赢,胜,成/输,败 爱,喜/恨,厌 难/易 深/浅 远/近 始/束,终 记/忘 笑/哭 主/被
        兄,哥,姐/弟,妹 结/离 女/子 中/上,下 晚/午,晨 春,夏/秋,冬 春,秋/夏,冬
        红,黄,蓝/绿,白,黑 红,绿,白/黄,蓝,黑 黄,绿/蓝,白
    """,
}

_PREFIXES = """
    hyper/hypo over/under pre/post in/ex in/de in/out im/ex en/de en/dis up/down max/min
    micro/macro intra/extra intra/inter endo/exo tachy/brady ante/post ein/aus auf/zu auf/ab
    an/aus zu/ab über/unter vor/nach
"""
_OPPOSED_PREFIXES = [pair.split("/") for pair in _PREFIXES.split()]


def can_be_synonyms(term: str, other: str, language: Language) -> bool:
    """False for forms of one word, for opposites, and for a phrase and a part of that phrase.

    Args:
        term: A word or a phrase.
        other: Another word or phrase.
        language: Their language.
    """
    ours, theirs = word_keys(term, language), word_keys(other, language)
    if ours <= theirs or theirs <= ours or chinese.is_han(term) != chinese.is_han(other):
        return False
    return not any(
        are_opposites(a, b, language) or relation(a, b, language) in ("form", "opposite")
        for a, b in product(ours - theirs, theirs - ours)
    )


def word_keys(term: str, language: Language) -> set[str]:
    """The `Language.key` of each word of `term`."""
    words = chinese.cut(term) if chinese.is_han(term) else term.replace("-", " ").split()
    return set(map(language.key, words))


def are_opposites(word: str, other: str, language: Language) -> bool:
    """Whether two words are opposites: by an affix, by a Chinese character, or by the list."""
    a, b = language.key(word), language.key(other)
    if chinese.is_han(a) or chinese.is_han(b):
        only_a, only_b = set(a) - set(b), set(b) - set(a)
        return any(frozenset((x, y)) in _listed_opposites("zh") for x in only_a for y in only_b)
    if {frozenset((a, b)), frozenset((word.lower(), other.lower()))} & _listed_opposites(
        language.code
    ):
        return True
    # "unconscious" is the opposite of "aware" as much as of "conscious".
    negated = [key.startswith("un") and language.knows(key[2:]) for key in (a, b)]
    return negated[0] != negated[1] or _by_affix(a, b) or _by_affix(b, a)


@cache
def _listed_opposites(code: str) -> frozenset[frozenset[str]]:
    groups = (group.split("/") for group in _OPPOSITES.get(code, "").split())
    return frozenset(
        frozenset((a, b)) for one, other in groups for a in one.split(",") for b in other.split(",")
    )


def _by_affix(a: str, b: str) -> bool:
    if a.endswith(b) and a.removesuffix(b) in function_words.NEGATING_PREFIXES:
        return True
    if a.endswith(("less", "los")) and b.startswith(a.removesuffix("less").removesuffix("los")):
        return True
    return a[-1:] == b[-1:] and any(
        a.startswith(x) and b.startswith(y) and a[len(x) :] == b[len(y) :]
        for x, y in _OPPOSED_PREFIXES
    )


def relation(word: str, other: str, language: Language) -> str:
    """How the spellings of two words are related.

    Args:
        word: A word.
        other: Another word.
        language: Their language.

    Returns:
        "form" (of one word), "opposite", "other_class" (their parts of speech differ),
        "same_root" or "none".
    """
    short, long = sorted((word.lower(), other.lower()), key=len)
    if chinese.is_han(short) and chinese.is_han(long):
        negated = [
            any(mark in text for mark in function_words.NEGATING_CHARACTERS)
            for text in (short, long)
        ]
        if negated[0] != negated[1] or are_opposites(short, long, language):
            return "opposite"
        return "form" if long.rstrip("们了着过的地") == short or long == short * 2 else "none"
    if long.endswith(short) and long.removesuffix(short) in function_words.NEGATING_PREFIXES:
        return "opposite"
    if (ours := language.readings(short)) and (theirs := language.readings(long)):
        if ours & theirs or long == f"{short.removesuffix('y')}ily":
            return "form"
        if dict(ours).keys().isdisjoint(dict(theirs)):
            return "other_class"
    shared = next((n for n, letter in enumerate(short) if letter != long[n]), len(short))
    if shared < 2:
        return "none"
    if (shared == len(short) > 2 and len(long) - shared <= 3) or (
        language.stem(short) == language.stem(long)
    ):
        return "form"
    # Two spellings, such as color and colour, end alike.
    return "same_root" if shared >= max(4, len(short) - 3) and short[-1] != long[-1] else "none"
