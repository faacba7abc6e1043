"""Whether a translation has lost its source's negation.

The test is cautious: the source needs an explicit negation, and the target no hint of one.
"""

import polars as pl

_PLAIN = {
    "en": r"\b(not|never|cannot|nobody|nothing|none|neither|no)\b|n['’]t\b",
    "de": r"\b(nicht|nichts|nie|niemals|niemand\w*|kein\w*|weder)\b",
    "fr": r"\b(ne\b|n['’])",
    "es": r"\b(no|nunca|jamás|nadie|tampoco)\b",
    "zh": r"[不没沒]",
}
# Sayings and questions in which the word negates nothing.
_NOT_NEGATING = {
    "en": r"[^.!?]*\?|\bno\s*[,.!]|\bno (matter|doubt|sooner|wonder|more than|less than)\b"
    r"|\b(not|n['’]t) (only|just|help|wait)\b|\b(nothing|none) (but|other)\b|\bor not\b"
    r"|n['’]t (help|wait|hesitate)\b|\bnot least\b|(\bnot|n['’]t)\b[^.!?]*\b(until|till)\b",
    "de": r"[^.!?]*\?|\bnicht (nur|wahr)\b|\boder nicht\b",
    "fr": r"[^.!?]*\?|\bn(e\b|['’])[^.!?]*\bqu(e\b|['’])",
    "es": r"[^.!?]*\?|\bno\s*[,.!]|\bno (solo|sólo|obstante)\b",
    "zh": r"[^。！？]*[?？]|不[错錯过過久少仅僅但管论論然同断斷幸安良适適]|不得不|[对對了]不起"
    r"|差不多|不好意思|不客[气氣]|[没沒][关關问問]|[忍禁]不住",
}
_HINTED = {
    "en": r"\b(nor|nowhere|without|hardly|barely|scarcely|only|few|little|rarely|seldom|unless"
    r"|lack\w*|fail\w*|refus\w*|stop\w*|miss\w*|wrong\w*|out|bad\w*|hate\w*|avoid\w*|absen\w*"
    r"|(un|dis|non|im[pm]|in[acdefsv]|ir|il)\w{3,}|\w+less\w*|free|negative)\b",
    "de": r"\b(nein|nirgend\w*|nix|ohne|kaum|nur|erst|wenig\w*|selten|egal|fehl\w*|falsch\w*"
    r"|kaputt|verge[bh]\w+|umsonst|sonst|verboten|schlecht\w*|aufh\w+|aufgeh\w+|\w*weiger\w*|nicht\w+|(un|miss)\w{4,}"
    r"|\w{2,}(los|frei)(e\w?)?)\b",
    "fr": r"\b(pas|non|jamais|rien|aucun\w*|personne|sans|ni|guère|peu|(in|im|dé|mal)\w{4,})\b",
    "es": r"\b(nada|ning\w+|ni|sin|apenas|poco|(in|im|des)\w{4,})\b",
    "zh": r"[无無未非别別否勿莫甭休禁难難缺免拒少才只仅僅错錯坏壞停失]",
}
LANGUAGES = tuple(_PLAIN)


def has_negation(texts: pl.Series, language: str) -> pl.Series:
    """Whether each of `texts` has an explicit negation. `language` is one of `LANGUAGES`."""
    said = texts.str.replace_all(f"(?i){_NOT_NEGATING[language]}", " ")
    return said.str.contains(f"(?i){_PLAIN[language]}")


def is_negation_lost(
    sources: pl.Series, targets: pl.Series, languages: tuple[str, str]
) -> pl.Series:
    """Whether each source has a negation that no word of its target could express.

    Args:
        sources: The source texts.
        targets: Their translations.
        languages: The codes of the source and target languages, from `LANGUAGES`.
    """
    source, target = languages
    # A corpus may have several target languages, of which `target` is only the commonest.
    signs = (*_PLAIN.values(), _HINTED[target], _HINTED["zh"])
    found = has_negation(sources, source)
    rows = found.arg_true()
    return found.scatter(rows, ~targets[rows].str.contains(f"(?i){'|'.join(signs)}"))
