"""The vocabulary table of a dump, which lets reports show text without the tokenizer."""

import hashlib
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from dumper.format import MAX_PIECE_BYTES, MAX_VOCABULARY, ROLES, VOCABULARY
from dumper.vocabulary.tokenizer import Side, of_classes, read_sides

SpecialIds = Mapping[str, int | Iterable[int] | None]


class Vocabulary:
    """The target side's tokens, and the source side's if it has its own.

    Args:
        tokenizer: As for `Dumper`.
        source_tokenizer: As for `Dumper`.
        special_ids: As for `Dumper`.
        model_ids: The special token ids of the model's config, by role.
        classes: A classifier's classes. They are the target side, and the tokens are the source.
    """

    def __init__(
        self,
        tokenizer: Any,
        source_tokenizer: Any,
        special_ids: SpecialIds | None,
        model_ids: Mapping[str, list[int]],
        classes: Sequence[str] | None = None,
    ) -> None:
        self._given = _read_special_ids(special_ids or {})
        self._model_ids, self._classes = model_ids, classes
        self._sides = read_sides(tokenizer, source_tokenizer)
        self._build(*self._sides)

    def replace_sentencepiece(self, change: Callable[[Side], Side]) -> None:
        """Replace each side that was read from a SentencePiece model with `change(side)`."""
        target, source = self._sides
        self._build(
            change(target) if target.scores else target,
            change(source) if source and source.scores else source,
        )

    def _build(self, target: Side, source: Side | None) -> None:
        classes = self._classes
        target.roles |= self._model_ids
        for key, ids in self._given.items():
            role = key.removeprefix("source_")
            if role == key:
                target.roles[role] = ids
            # A source vocabulary borrows only the roles that it does not know itself.
            if source and (role != key or not source.roles.get(role)):
                source.roles[role] = ids
        if classes or (classes is not None and source is None):
            target, source = of_classes(classes), source or target
        self.target, self.source = target, source
        self.pad, self.source_pad = _pad(target), _pad(source or target)
        rows = [*_rows("target", target), *(_rows("source", source) if source else ())]
        columns = [[row[at] for row in rows] for at in range(len(VOCABULARY))]
        self.table = pa.table(columns, schema=VOCABULARY)
        pieces = "\0".join(f"{row[1]} {row[2]}" for row in rows if row[2] is not None)
        self.digest = hashlib.sha256(pieces.encode()).hexdigest()

    def special_ids(self) -> set[int]:
        """The ids of all special tokens, on both sides."""
        sides = [side for side in (self.target, self.source) if side]
        return {i for side in sides for ids in (side.special, *side.roles.values()) for i in ids}


def _read_special_ids(special_ids: SpecialIds) -> dict[str, list[int]]:
    found = {}
    for key, value in special_ids.items():
        if key.removeprefix("source_") not in ROLES:
            raise ValueError(f"special_ids has the unknown role {key!r}. Use {', '.join(ROLES)}")
        if value is not None:
            ids = value if isinstance(value, Iterable) else [value]
            found[key] = [operator.index(index) for index in ids]
    return found


def _pad(side: Side) -> int | None:
    return next(iter(side.roles.get("pad", ())), None)


def _rows(name: str, side: Side) -> Iterator[tuple[Any, ...]]:
    roles = defaultdict(list)
    for role, ids in side.roles.items():
        for index in ids:
            roles[index].append(role)
    for index in sorted(side.pieces.keys() | roles.keys()):
        if not 0 <= index < MAX_VOCABULARY:
            raise ValueError(f"token id {index:,} is outside the limit of 0 to {MAX_VOCABULARY:,}")
        piece, own_roles = side.pieces.get(index), roles.get(index, [])
        special = index in side.special or bool(set(own_roles) - {"stop"})
        added = index in side.added
        if piece is None:
            spelling = b"", False, False
        else:
            spelling = (side.scheme.literal if special or added else side.scheme.spell)(piece)
        if len(spelling[0]) > MAX_PIECE_BYTES:
            raise ValueError(f"token {index} is longer than the limit of {MAX_PIECE_BYTES:,} bytes")
        yield name, index, piece, *spelling, special, added, own_roles
