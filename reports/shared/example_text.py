"""What Markdown and the terminal show of an example: its heading, and its shortened lines."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from reports.document import RANK_BANDS, Example, Excerpt, Language, Line, Score, Token, say
from reports.shared.labels import word
from reports.text import format_number, visible, visible_piece

# Tokens kept on each side of a marked place.
_CONTEXT = 24
_CHANGES = {"gained": "▲", "lost": "▼"}


def band(rank: int | None) -> int:
    """The index of a rank's colour band. No rank at all counts as the worst."""
    return len(RANK_BANDS) if rank is None else bisect_left(RANK_BANDS, rank)


def heading(example: Example, language: Language) -> str:
    """The facts that follow an example's id."""
    parts = [word("step_n", language, n=example.step), example.split, example.group]
    unit = say(example.bleu_unit, language)
    for name, value in (("bleu", example.bleu), ("generated_bleu", example.generated_bleu)):
        if value is not None:
            parts.append(word(name, language, n=f"{value:.1f}") + (f" ({unit})" if unit else ""))
    return visible(" · ".join(filter(None, parts)))


def line_title(line: Line, language: Language) -> str:
    title = say(line.title, language) or word(line.role, language)
    return visible(f"{title} ({say(line.note, language)})" if line.note else title)


def marks(line: Line, excerpt: Excerpt | None) -> set[int]:
    """The positions to bracket: those of the excerpt, and where the answers of a pair differ."""
    differing = {
        t.position for t in line.tokens if t.change == "differs" and t.position is not None
    }
    return differing.union(excerpt.positions if excerpt and line.role == "labels" else ())


def explain_brackets(parts: Iterable[str], language: Language) -> Iterator[tuple[str, str]]:
    """Each part of a printed document, and a note to print after the first that has a mark."""
    explained = False
    for part in parts:
        first = not explained and "⟦" in part
        explained |= first
        yield part, word("brackets", language) if first else ""


def token_text(token: Token) -> str:
    """A token as it is shown outside running text."""
    return visible_piece(token.piece or token.text)


def targets(example: Example) -> list[tuple[Token, Score]]:
    """The scored tokens of the first line that has any."""
    for line in example.lines:
        if scored := [(token, token.score) for token in line.tokens if token.score]:
            return scored
    return []


def choices(score: Score) -> Iterator[tuple[str, str]]:
    """The top-k as pieces and percentages."""
    for text, probability in zip(score.top, score.top_probabilities, strict=False):
        yield visible_piece(text), format_number(probability, "percent")


def shortened(
    line: Line, language: Language, marks: Collection[int], limit: int | None
) -> list[Token]:
    """A line with repeats folded and, if longer than `limit`, cut to its marks or its ends."""
    tokens = _cut(list(_fold_repeats(line.tokens, marks)), language, marks, limit)
    tokens = [replace(t, text=t.text + _CHANGES.get(t.change, "")) for t in tokens]
    blanks = any(token.kind == "mask" for token in line.tokens)  # those have brackets already
    return tokens if blanks else _bracket_prompt(tokens, language)


def _cut(
    tokens: list[Token], language: Language, marks: Collection[int], limit: int | None
) -> list[Token]:
    if limit is None or len(tokens) <= limit:
        return tokens
    places = [i for i, token in enumerate(tokens) if token.position in marks]
    if places:
        near = sorted({j for i in places for j in range(i - _CONTEXT, i + _CONTEXT + 1)})
        kept = set(near[:limit])
    else:
        kept = {*range(limit // 2), *range(len(tokens) - limit // 2, len(tokens))}
    shown: list[Token] = []
    for keep, indices in groupby(range(len(tokens)), kept.__contains__):
        run = [tokens[i] for i in indices]
        gap = Token(f" {word('more_tokens', language, n=len(run))} ", "padding")
        shown.extend(run if keep else [gap])
    return shown


def _bracket_prompt(tokens: Sequence[Token], language: Language) -> list[Token]:
    """Brackets around text that is no target, which colour alone would not show in plain text."""
    named: list[Token] = []
    for _, group in groupby(tokens, lambda token: token.score is None):
        run = list(group)
        if any(token.kind == "prompt" for token in run):
            start = Token(f"⟨{word('prompt', language)}: ", "prompt")
            run = [start, *run, Token("⟩", "prompt")]
        named += run
    return named


def _fold_repeats(tokens: Sequence[Token], marks: Collection[int]) -> Iterator[Token]:
    def repeated(token: Token) -> tuple[str, bool] | None:
        foldable = token.kind in ("padding", "special") and not token.score
        return (token.text, token.position in marks) if foldable else None

    for key, group in groupby(tokens, repeated):
        run = list(group)
        if key and len(run) > 1:
            yield replace(run[0], text=f"{run[0].text}×{len(run)}")
        else:
            yield from run
