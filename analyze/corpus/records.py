"""Make the rows of a corpus from the cells of its table."""

from os.path import commonprefix
from typing import Any

from analyze.corpus.cells import Column, cell_at, flag, strings, text_of, unpack
from analyze.corpus.chats import read_tools, read_transcript, read_turns
from analyze.corpus.columns import ColumnRoles
from analyze.corpus.formats.delimited import wrong_width
from analyze.corpus.formats.files import naming
from analyze.corpus.formats.folders import Shard
from analyze.corpus.formats.table import Table
from analyze.corpus.rows import CorpusError, Message, Row
from reports.locale import Phrase, join_list, tr


def make_rows(
    table: Table, shards: list[Shard], layout: ColumnRoles
) -> tuple[tuple[Row, ...], tuple[Row, ...]]:
    """Return the complete rows, and those with an empty source or target.

    Args:
        table: The records. Its notes receive warnings about the rows.
        shards: The files of a folder, so that a message can name one.
        layout: The columns to read.
    """
    rows, empty = list[Row](), list[Row]()
    width = max(column.index for column in (*layout.prompt, layout.target)) + 1
    for number, (line, cells) in enumerate(table.records, 1):
        if len(cells) < width:
            raise wrong_width(_place(table, shards, number), len(cells), width)
        try:
            # Where the two numbers are equal, one int object serves for both.
            row = _make_row(layout, line if line == number else number, line, cells)
        except CorpusError:
            with naming(_place(table, shards, number)):
                raise
        is_complete = row.target.strip() and (row.source is None or row.source.strip())
        (rows if is_complete else empty).append(row)
    if empty:
        place = _place(table, shards, empty[0].number)
        if roles := dict.fromkeys(repr(turn.role) for turn in empty[0].messages):
            place = tr("{place} (a chat of {roles})", place=place, roles=join_list(roles))
        if not rows:
            raise CorpusError(
                tr(
                    "there is an empty source or target in every row, from {place} on. They were "
                    "read from column {columns}: use --columns to name others",
                    place=place,
                    columns=layout,
                )
            )
        note = tr(
            "rows with an empty source or target: {n:,}, the first at {place}. They are skipped, "
            "and by default analyze clean removes the rows that have no target",
            n=len(empty),
            place=place,
        )
        table.notes.append(note)
    if bad := sum(row.known_bad for row in rows):
        note = tr(
            "rows that column {column} marks as bad answers: {n:,}", column=layout.thumb, n=bad
        )
        table.notes.append(note)
    chats = (row.messages for row in rows if row.messages)
    if other := sum(any("text" not in p for turn in chat for p in turn.parts) for chat in chats):
        table.notes.append(tr("chats with images or other parts that are not text: {n:,}", n=other))
    return tuple(rows), tuple(empty)


def _place(table: Table, shards: list[Shard], number: int) -> Phrase:
    """Name the position of row `number`, with its file if the corpus has `shards`."""
    place = table.place(table.records[number - 1][0])
    for path, shard in shards:
        if number <= len(shard.records):
            return tr("{place} of {file}", place=place, file=path.name)
        number -= len(shard.records)
    return place


def _make_row(layout: ColumnRoles, number: int, line: int, cells: list[Any]) -> Row:
    name = _cell(cells, layout.id)
    name = None if name in (None, "") else text_of(str(name))
    bad = layout.thumb is not None and flag(_cell(cells, layout.thumb)) is False
    source, target, turns = None, "", []
    if layout.has_chat or _is_turn(cells[layout.target.index]):
        turns = _turns(layout, cells)
    else:
        _check_lists(layout, cells)
        target = _answer(cells[layout.target.index])
        if layout.prompt:
            source = _joined(cells, layout.prompt)
        elif layout.rejected and not (turns := read_transcript(target)):
            source, target = _shared_opening(target, _answer(_cell(cells, layout.rejected)))
    tools = read_tools(_cell(cells, layout.tools)) if layout.tools else ()
    opening = _opening(layout, cells, turns) if layout.system or layout.history else []
    if source and source.strip() and (opening or tools):
        turns = [Message("user", source), Message("assistant", target)]
    if not (turns or layout.has_chat):
        return Row(number, line, source, target, id=name, known_bad=bad)
    turns = [*opening, *turns]
    last = max((i for i, turn in enumerate(turns) if turn.role == "assistant"), default=0)
    source = next((turn.text for turn in turns[:last][::-1] if turn.text.strip()), "")
    target = turns[last].text if last else ""
    return Row(number, line, source, target, tuple(turns), name, tools, bad)


def _check_lists(layout: ColumnRoles, cells: list[Any]) -> None:
    """A list of targets is a list of right answers only where one text asks for them."""
    targets = cells[layout.target.index]
    is_list = isinstance(targets, list) and len(targets) > 1
    if is_list and all(isinstance(cells[column.index], list) for column in layout.prompt):
        raise CorpusError(
            tr(
                "column {column} has a list of sentences or tokens. Write one example in "
                "each row, with its text as one string",
                column=layout.target,
            )
        )


def _opening(layout: ColumnRoles, cells: list[Any], turns: list[Message]) -> list[Message]:
    own = any(turn.role == "system" for turn in turns)
    system = None if own else _cell(cells, layout.system)
    if isinstance(system, dict | list):
        parts = system.get("parts") if isinstance(system, dict) else system
        system = {"role": "system", "content": parts}
    history = unpack(_cell(cells, layout.history))
    return [*read_turns(system, "system"), *read_turns(history, "user")]


def _turns(layout: ColumnRoles, cells: list[Any]) -> list[Message]:
    answer = _turns_in(cells, layout.target, "assistant")
    if any(turn.role == "user" for turn in answer) or not layout.prompt:
        return answer  # it repeats its prompt
    chats = [column for column in layout.prompt if column.is_chat]
    prompt = [turn for column in chats for turn in _turns_in(cells, column, "user")]
    prompt += read_turns(_joined(cells, tuple(c for c in layout.prompt if not c.is_chat)), "user")
    if layout.rejected and prompt and prompt[-1].role == "assistant" and answer:
        prompt = prompt[:-1] if prompt[-1].content == answer[0].content else prompt
    return [*prompt, *answer] if answer else []


def _cell(cells: list[Any], column: Column | None) -> Any:
    return cell_at(cells, column.index if column else None)


def _turns_in(cells: list[Any], column: Column, role: str) -> list[Message]:
    cell = cells[column.index]
    if column.is_chat and isinstance(cell := unpack(cell), str) and cell.strip():
        raise CorpusError(
            tr("the text in column {column} is not a JSON list of turns", column=column)
        )
    return read_turns(cell, role)


def _is_turn(cell: object) -> bool:
    return isinstance(cell, dict) and ("role" in cell or "from" in cell)


def _answer(cell: Any) -> str:
    """Of several right answers, as SQuAD lists them, the first."""
    if isinstance(cell, dict) and "text" in cell:
        cell = cell["text"]
    if isinstance(cell, list):
        return _answer(cell[0]) if cell else ""
    return text_of(cell)


def _joined(cells: list[Any], columns: tuple[Column, ...]) -> str:
    if len(columns) == 1 and isinstance(only := cells[columns[0].index], str):
        return text_of(only)
    texts = (
        text_of("\n".join(strings(cell)) if isinstance(cell, dict | list) else cell)
        for cell in (cells[column.index] for column in columns)
    )
    return "\n\n".join(text for text in texts if text.strip())


def _shared_opening(chosen: str, rejected: str) -> tuple[str, str]:
    """A preference pair that has no prompt column begins with the prompt on both sides."""
    shared = commonprefix([chosen, rejected])  # noqa: RUF071 (these are no paths)
    end = max(shared.rfind(" "), shared.rfind("\n")) + 1 or len(shared)
    return chosen[:end], chosen[end:]
