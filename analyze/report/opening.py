"""The first screen: is anything wrong, is it learning, and what should I look at?"""

from collections.abc import Mapping

from analyze.report import wording as w
from analyze.report.evidence import Evidence
from analyze.report.learning import Learning, headline
from analyze.report.part import Part
from reports.document import (
    Answer,
    Block,
    Bullets,
    Callout,
    Figures,
    Inline,
    Level,
    Paragraph,
    Phrase,
    SectionLink,
    Text,
    say,
    walk,
)

_POINTERS = 4
# What is wrong comes before what is merely interesting.
_URGENCY = (
    "findings",
    "about",
    "optimizer",
    "suspects",
    "probes",
    "tokens",
    "synonyms",
    "examples",
)


def answers(evidence: Evidence, parts: Mapping[str, Part], learning: Learning) -> list[Answer]:
    return [
        _anything_wrong(parts["findings"], learning),
        _is_it_learning(evidence, learning, faulty=parts["findings"].severity == "error"),
        _what_to_look_at(parts, learning),
    ]


def _anything_wrong(findings: Part, learning: Learning) -> Answer:
    levels = [block.level for block in walk([findings.section]) if isinstance(block, Callout)]
    errors, warnings = levels.count("error"), levels.count("warning")
    level: Level = "ok"
    verdict = Phrase("No fault found", "未发现问题")
    if findings.severity == "error":
        level, verdict = (
            "error",
            Phrase(f"Yes: {w.counted(errors, 'error')}", f"有：{errors} 个错误"),
        )
    elif findings.severity == "warning":
        level = "warning"
        verdict = Phrase(f"Perhaps: {w.counted(warnings, 'warning')}", f"可能有：{warnings} 个警告")
    elif learning.level in ("warning", "error"):
        level, verdict = "note", Phrase("No known fault found", "未发现已知问题")
    blocks = [Paragraph(findings.verdict)] if findings.verdict else []
    return Answer(Phrase("Is anything wrong?", "有问题吗？"), verdict, level, blocks)


def _is_it_learning(evidence: Evidence, learning: Learning, faulty: bool) -> Answer:
    verdict, level = learning.verdict, learning.level
    if faulty and learning.status == "learning":
        # A falling loss is just what a silent fault looks like.
        verdict, level = Phrase("Yes, but from a faulty set-up", "是，但训练设置有误"), "note"
    blocks: list[Block] = [Paragraph(learning.text)]
    if figures := headline(evidence, learning):
        blocks.append(Figures(figures))
    return Answer(Phrase("Is it learning?", "在学习吗？"), verdict, level, blocks)


def _what_to_look_at(parts: Mapping[str, Part], learning: Learning) -> Answer:
    leads: list[tuple[Part, Text]] = [
        (part, part.pointer) for name in _URGENCY if (part := parts.get(name)) and part.pointer
    ]
    if learning.level in ("warning", "error") and "convergence" in parts:
        turn = Phrase("See where the curves turn.", "查看曲线在何处转折。")
        urgent = parts["findings"].pointer and parts["findings"].severity != "note"
        leads.insert(1 if urgent else 0, (parts["convergence"], turn))
    items: list[Inline] = [
        (SectionLink(part.section.id, part.section.title), Phrase(": ", "："), text)
        for part, text in leads[:_POINTERS]
    ]
    question = Phrase("What should I look at?", "该看哪里？")
    if not leads:
        return Answer(question, Phrase("Nothing stands out", "没有特别之处"))
    first = leads[0][0].section.title
    start = Phrase(f"Start with “{say(first, 'en')}”", f"先看“{say(first, 'zh')}”")
    return Answer(question, start, "note", [Bullets(items)])
