"""Choose the columns to read. A file whose format is unclear is refused, and never half read."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

from analyze.corpus.cells import Column, flag, unpack
from analyze.corpus.chats import read_turns
from analyze.corpus.formats.table import Table
from analyze.corpus.names import WORDS, is_language, key
from analyze.corpus.rows import CorpusError, excerpt
from analyze.corpus.tagged import refuse_tag_columns
from reports.locale import Phrase, join_list, tr

_PROMPT = ("instruction", "context", "question", "input", "options")  # in the order of joining
_METADATA = ("id", "thumb", "about", "rejected")
_EITHER_SIDE = (None, "language", "text", "chat")  # names that could be of either side
_LISTED = 20


@dataclass(frozen=True)
class ColumnRoles:
    """The columns of `prompt` are joined. Where a chat is all in one column, it is `target`."""

    target: Column
    prompt: tuple[Column, ...] = ()
    system: Column | None = None
    history: Column | None = None
    tools: Column | None = None
    rejected: Column | None = None
    thumb: Column | None = None
    id: Column | None = None

    @property
    def texts(self) -> list[Column]:
        """In the order of a chat."""
        columns = (self.system, self.tools, self.history, *self.prompt, self.target)
        return [column for column in columns if column]

    @cached_property
    def has_chat(self) -> bool:
        return any(column.is_chat for column in (*self.prompt, self.target))

    @property
    def paired(self) -> bool:
        return bool(self.prompt or self.rejected) or self.target.is_chat

    def __str__(self) -> str:
        *given, target = map(str, self.texts)
        return f"{' + '.join(given)} → {target}" if given else target


def choose_columns(table: Table, asked: Sequence[str], paired: bool | None) -> ColumnRoles:
    """Choose the columns to read, or raise a `CorpusError` that asks for --columns.

    Args:
        table: The records of the corpus. Its notes receive a warning about text that is not read.
        asked: The names or numbers that --columns gave, if any.
        paired: True demands a source, and False drops it.
    """
    columns = columns_of(table)
    if asked:
        layout = _as_asked(columns, asked, paired)
    elif len(table.directions) > 1:
        raise _ask_for_columns(
            columns, table, tr("the translation units have different source languages"), columns[:2]
        )
    elif table.names and (found := _by_name(columns)):
        layout = found
    else:
        refuse_tag_columns(columns)
        layout = _by_position(columns, table)
    layout = _with_other_roles(layout, columns, bool(asked))
    if paired and not layout.paired:
        raise _ask_for_columns(columns, table, tr("a source and a target column are needed"))
    unread = _unread(layout, columns)
    if not asked and (unclear := [c for c in unread if _may_be_prompt(c, layout)]):
        problem = tr("column {column} has text that may belong to the prompt", column=unclear[0])
        raise _ask_for_columns(columns, table, problem, [*unclear, *layout.prompt, layout.target])
    if names := [str(column) for column in unread[:_LISTED]]:
        note = tr("column {names} was not read. Use --columns to read it", names=join_list(names))
        table.notes.append(note)
    if paired is False and not any(column.is_chat for column in layout.texts):
        return ColumnRoles(layout.target, thumb=layout.thumb, id=layout.id)
    return layout


def columns_of(table: Table) -> list[Column]:
    """Return the columns of a table that has records."""
    width = len(table.names or ()) or min(max(len(cells) for _, cells in table.records), 1000)
    names = table.names or [""] * width
    return [Column(index, name, table.records) for index, name in enumerate(names)]


def _named(columns: Iterable[Column], *meanings: str) -> list[Column]:
    """The filled columns of these meanings, the likeliest first."""

    def rank(column: Column) -> tuple[int, int]:
        names = WORDS[column.meaning or ""]
        at = names.index(column.key) if column.key in names else len(names)
        return meanings.index(column.meaning), at

    return sorted((c for c in columns if c.meaning in meanings and c.sample), key=rank)


def _by_name(columns: list[Column]) -> ColumnRoles | None:
    target = next(iter(_named(columns, "chosen", "translation", "answer")), None)
    chats = [c for c in columns if c.is_chat and c.meaning not in ("history", "about", "rejected")]
    chats.sort(key=lambda column: column.meaning != "chat")
    if chats and chats[0] is not target:
        if target and (target.meaning == "chosen" or not _is_answered(chats[0])):
            return ColumnRoles(target, (chats[0],))
        return ColumnRoles(chats[0]) if len(chats) == 1 or chats[0].meaning == "chat" else None
    prompt = _prompt(columns, target)
    if target and (prompt or chats or target.meaning == "chosen"):
        return ColumnRoles(target, prompt)
    texts = [c for c in columns if c.is_text and not c.is_code]
    # `id` is also Indonesian, and `no` Norwegian.
    codes = [
        c
        for c in columns
        if (c.meaning in ("language", "id") and c.is_prose)
        or (c.meaning == "language" and c in texts)
    ]
    if len(languages := [c for c in codes if is_language(c.name or "")]) == 2:
        return ColumnRoles(languages[1], (languages[0],))
    # One side has a name that is not known, or is not there.
    others = [c for c in texts if c.meaning in _EITHER_SIDE and not c.is_label]
    plain = _named(others, "text")
    if target:
        blank = [c for c in columns if c.meaning in (*_PROMPT, "source") and not c.sample]
        return ColumnRoles(target, tuple(others or blank[:1])) if len(others) <= 1 else None
    asks = any(column.meaning != "source" or not plain for column in prompt)
    if asks and len(others) == 1 and all(column.index < others[0].index for column in prompt):
        return ColumnRoles(others[0], prompt)
    return ColumnRoles(plain[0]) if len(plain) == 1 else None


def _is_answered(chat: Column) -> bool:
    """A chat that ends before its answer has it in another column."""
    try:
        return read_turns(unpack(chat.sample[0]), "user")[-1].role == "assistant"
    except (CorpusError, IndexError):
        return True  # reading the row will name its line


def _prompt(columns: list[Column], target: Column | None) -> tuple[Column, ...]:
    parts, named = _named(columns, *_PROMPT), _named(columns, "source")
    # `source` is as often where a row came from.
    sources = [column for column in named if not (column.is_label or column.is_code)]
    if target and target.meaning == "translation":
        asks = any(part.is_prose and part.meaning != "context" for part in parts)
        if sources and (not asks or sources[0].is_prose):
            return (sources[0],)
    for part in parts[::-1]:
        if any(other is not part and part.lies_in(other) for other in parts):
            parts.remove(part)
    # Of two questions, either may be the one that is meant.
    spare = _named(parts, "question")[1:]
    found = [part for part in parts if part not in spare]
    if target and not found:
        found = _named(columns, "text")[:1] or sources[:1]
        if not any(c.meaning in _EITHER_SIDE and c.is_prose for c in columns):
            found = found or [c for c in named if target.meaning != "answer" or not c.is_label][:1]
    return tuple(found or sources[:1])


def _by_position(columns: list[Column], table: Table) -> ColumnRoles:
    texts = [c for c in columns if (c.is_text or c.is_chat) and c.meaning not in _METADATA]
    texts = texts or [c for c in columns if c.is_text and c.meaning != "id"]
    words = [column for column in texts if not column.is_code]
    if len(texts) == 2 and words == texts[:1]:
        table.notes.append(
            tr("column {column} looks like ids, and was not read as text", column=texts[1])
        )
    texts = words or texts
    if len(texts) > 2:
        if len(varied := [column for column in texts if not column.is_label]) > 1:
            texts = varied
        texts[2:] = [c for c in texts[2:] if not (c.is_constant or c.is_sparse or c.is_label)]
    if not texts:
        raise _ask_for_columns(columns, table, tr("no column has text"))
    if len(texts) == 1:
        return ColumnRoles(texts[0])
    if len(texts) > 2 or any(c.is_chat for c in texts) or texts[1].meaning in _PROMPT:
        raise _ask_for_columns(
            columns,
            table,
            tr("several columns have text, and their names match no known format"),
            texts,
        )
    return ColumnRoles(texts[1], (texts[0],))


def find_column(columns: list[Column], name: str) -> Column:
    """The one of `columns` that the user means by `name`, which can also be a number from 1."""
    name, named = name.strip(), [c for c in columns if c.name]
    found = [c for c in named if c.name == name] or [c for c in named if c.key == key(name)]
    if not found and name.isdecimal():
        found = columns[int(name) - 1 : int(name)]
    locales = [c for c in named if c.meaning == "language" and c.key.startswith(f"{name}_")]
    if found or len(locales) == 1:
        return (found or locales)[0]
    names = join_list(map(str, columns[:_LISTED]))
    raise CorpusError(
        tr("there is no column {name!r}: the columns are {names}", name=name, names=names)
    )


def _as_asked(columns: list[Column], asked: Sequence[str], paired: bool | None) -> ColumnRoles:
    require = partial(find_column, columns)
    if len(asked) > 2 or (paired and len(asked) == 1 and not require(asked[0]).is_chat):
        raise CorpusError(
            tr("--columns takes the source and the target, such as 2,1 or context+question,answer")
        )
    exact = len(asked) == 2 and any(column.name == asked[0] for column in columns)
    joined = asked[:1] if exact else asked[0].split("+") if len(asked) == 2 else []
    return ColumnRoles(require(asked[-1]), tuple(map(require, joined)))


def _with_other_roles(layout: ColumnRoles, columns: list[Column], asked: bool) -> ColumnRoles:
    """Add the columns that go with any format."""
    spare = [column for column in columns if column not in layout.texts]

    def first(meaning: str) -> Column | None:
        return next(iter(_named(spare, meaning)), None)

    layout = replace(layout, id=_id_column(spare))
    if layout.target.meaning == "chosen" and (layout.paired or not asked):
        layout = replace(layout, rejected=first("rejected"))
    if not layout.paired:
        return layout
    answers = layout.target.is_chat or layout.target.meaning == "answer"
    thumbs = (c for c in _named(spare, "thumb") if answers and _is_thumbs(c, layout.target))
    # Beside a translation, `system` names the translator.
    speaks = layout.target.meaning not in ("language", "translation")
    system = first("system")
    return replace(
        layout,
        system=system if system and (speaks or system.is_prose) else None,
        history=first("history"),
        tools=first("tools"),
        thumb=next(thumbs, None),
    )


def _is_thumbs(column: Column, target: Column) -> bool:
    """Whether every value says good or bad. A `label` of 0 and 1 may as well be two topics."""
    values = {str(cell).lower() for cell in column.filled()}
    if column.key == "label" and target.key != "completion":  # TRL's format for KTO
        return values <= {"true", "false"}
    return all(flag(value) is not None for value in values)


def _id_column(spare: list[Column]) -> Column | None:
    """By its name. Without one, distinct codes, or distinct words or numbers at the very left."""
    for column in _named(spare, "id"):
        if not column.is_prose and (column.key in WORDS["id"] or column.is_unique):
            return column
    bare = (c for c in spare if not c.name and c.is_unique and " " not in str(c.sample[0]))
    return next((c for c in bare if c.is_code or not (c.index or c.is_prose)), None)


def _unread(layout: ColumnRoles, columns: list[Column]) -> list[Column]:
    """Columns of text that is neither read nor a copy of what is."""
    used = (*layout.texts, layout.rejected, layout.id)
    augmented = any(column.key == "replacements" for column in columns)

    def matters(column: Column) -> bool:
        if column.is_prose or (column.meaning in _PROMPT and column.sample):
            return True
        return (
            column.meaning in _EITHER_SIDE
            and column.is_text
            and not (column.is_code or column.is_label)
        )

    return [
        column
        for column in columns
        if column not in used
        and not (augmented and column.key in ("original", "replacements"))
        and matters(column)
        and not any(column.lies_in(text) for text in layout.texts)
        and not layout.target.lies_in(column)
    ]


def _may_be_prompt(column: Column, layout: ColumnRoles) -> bool:
    """Whether leaving out this column could change the examples. If not, a note is enough."""
    role = layout.target.meaning
    if column.meaning in _PROMPT:
        # Beside a translation, a context is for the translator.
        return column.meaning != "context" or role not in ("translation", "language")
    if not column.is_prose:
        return False
    if not layout.paired and role in ("answer", "translation"):
        return True
    if column.meaning in (*_METADATA, "source") or column.key == "title":
        return False
    if column.meaning == "language":
        return role == "language"
    return column.index < layout.target.index or not (layout.paired or column.is_constant)


def _ask_for_columns(
    columns: list[Column], table: Table, problem: Phrase, texts: Sequence[Column] = ()
) -> CorpusError:
    """The refusal: each column with a sample, and a call that would read the file."""

    def spelled(column: Column) -> str:
        name = column.name or ","
        return str(column.index + 1) if "," in name or "+" in name else name

    lines = [
        f"  {c.index + 1}. {f'{c}: ' if c.name else ''}{excerpt(c.sample[0] if c.sample else '')}"
        for c in columns[:_LISTED]
    ]
    names = [spelled(c) for c in texts or [c for c in columns if c.sample][-2:]]
    options = [",".join(names[-2:])]
    if 2 < len(names) <= 4 and texts[-1].meaning != "language":
        options.append(f"{'+'.join(names[:-1])},{names[-1]}")
    pair, *joined = map(shlex.quote, options)
    if len(names) < 2:
        advice = tr("Separate columns with tabs, or name them with --columns SOURCE,TARGET")
    elif joined:
        advice = tr(
            "Name the source and the target, such as --columns {pair}, or join several into the "
            "prompt: --columns {joined}",
            pair=pair,
            joined=joined[0],
        )
    else:
        advice = tr("Name the source and the target, such as --columns {pair}", pair=pair)
    return CorpusError(
        tr(
            "{problem}. The columns, from {place} on:\n{columns}\n{advice}",
            problem=problem,
            place=table.place(table.records[0][0]),
            columns="\n".join(lines),
            advice=advice,
        )
    )
