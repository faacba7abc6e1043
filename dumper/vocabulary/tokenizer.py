"""Read the tokens, special ids and settings of any tokenizer, without importing transformers."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dumper.vocabulary.chat import chat_markers, chat_samples
from dumper.vocabulary.files import FAIRSEQ_SPECIALS, ScoredPieces, load_tokenizer
from dumper.vocabulary.pieces import (
    RAW_BYTES,
    SENTENCEPIECE,
    WORDS,
    Scheme,
    byte_level_piece,
    choose_scheme,
)

# How bare vocabularies spell their special tokens.
_USUAL_NAMES = {
    "pad": ("<pad>", "[pad]", "<blank>", "<|pad|>"),
    "bos": ("<s>", "<bos>", "<sos>", "[bos]", "[sos]", "<|begin_of_text|>"),
    "eos": ("</s>", "<eos>", "[eos]", "<|endoftext|>", "<|end_of_text|>"),
    "unk": ("<unk>", "[unk]"),
    "mask": ("<mask>", "[mask]"),
    "cls": ("[cls]", "<cls>"),
    "sep": ("[sep]", "<sep>"),
}
_LANGUAGE = re.compile(r"[a-z]{2}_[A-Z]{2}|[a-z]{3}_[A-Z][a-z]{3}|__[a-z]{2,3}__|>>\w+<<")
_WHISPER_LANGUAGE = re.compile(r"<\|[a-z]{2,3}\|>")
_TEXT = -1  # stands for the tokens of a text
# Shows how a tokenizer normalizes: capitals, accents, full-width characters and Chinese.
_SAMPLE = "Hello, Café Über ＡＢ１２，你好"


@dataclass
class Side:
    """One vocabulary."""

    pieces: dict[int, str] = field(default_factory=dict)
    scheme: Scheme = RAW_BYTES
    added: set[int] = field(default_factory=set)
    special: set[int] = field(default_factory=set)
    roles: dict[str, list[int]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # of a SentencePiece model, by piece


def read_sides(tokenizer: Any, source_tokenizer: Any) -> tuple[Side, Side | None]:
    """The target's vocabulary, and the source's where it has its own."""
    if not hasattr(tokenizer, "get_vocab"):
        tokenizer = getattr(tokenizer, "tokenizer", tokenizer)  # a processor
    source = None if source_tokenizer is None else _read(source_tokenizer, is_target=False)
    if getattr(tokenizer, "separate_vocabs", False):
        source = source or _from_transformers(tokenizer, tokenizer.get_src_vocab(), False)
        return _from_transformers(tokenizer, tokenizer.target_encoder, True), source
    return _read(tokenizer, is_target=True), source


@contextmanager
def keeping_settings(tokenizer: Any) -> Iterator[None]:
    """A call of a tokenizer resets its padding and truncation, which are saved with the model."""
    backend = getattr(tokenizer, "backend_tokenizer", None)
    padding, truncation = (getattr(backend, name, None) for name in ("padding", "truncation"))
    try:
        yield
    finally:
        if backend is not None and backend.padding != padding:
            backend.enable_padding(**padding) if padding else backend.no_padding()
        if backend is not None and backend.truncation != truncation:
            backend.enable_truncation(**truncation) if truncation else backend.no_truncation()


def _read(tokenizer: Any, is_target: bool) -> Side:
    if tokenizer is None:
        return Side()
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load_tokenizer(Path(tokenizer))
    if hasattr(tokenizer, "all_special_ids"):
        return _from_transformers(tokenizer, tokenizer.get_vocab(), is_target)
    if hasattr(tokenizer, "get_added_tokens_decoder"):
        return _from_backend(tokenizer)
    if hasattr(tokenizer, "token_byte_values"):
        return _from_tiktoken(tokenizer)
    if hasattr(tokenizer, "id_to_piece"):
        return _from_processor(tokenizer)
    if isinstance(tokenizer, ScoredPieces):
        return _from_sentencepiece(tokenizer)
    if hasattr(tokenizer, "symbols"):  # fairseq's Dictionary
        return _from_pieces(dict(enumerate(tokenizer.symbols)))
    if isinstance(tokenizer, Mapping):
        return _from_pieces({index: piece for piece, index in tokenizer.items()})
    if isinstance(tokenizer, Sequence):
        return _from_pieces(dict(enumerate(tokenizer)))
    raise TypeError(
        f"cannot read a vocabulary from a {type(tokenizer).__name__}. Pass a transformers "
        "tokenizer, a tokenizers.Tokenizer, a tiktoken encoding, a SentencePiece processor, "
        "fairseq's Dictionary, the path of such a tokenizer's file, or a list of tokens"
    )


def _from_sentencepiece(scored: ScoredPieces) -> Side:
    pieces = dict(enumerate(piece for piece, _ in scored))
    # Special tokens have the score 0. Another "<s>" is ordinary text.
    roles = _usual_roles({index: piece for index, (piece, score) in enumerate(scored) if not score})
    facts = {"class": "SentencePiece", "scheme": SENTENCEPIECE.name}
    return Side(pieces, SENTENCEPIECE, roles=roles, facts=facts, scores=dict(scored))


def _from_processor(model: Any) -> Side:
    ids = range(model.get_piece_size())
    side = _from_sentencepiece(
        ScoredPieces((model.id_to_piece(i), model.get_score(i)) for i in ids)
    )
    side.special = {index for index in ids if model.is_control(index)}
    for role in ("pad", "bos", "eos", "unk"):
        if (index := getattr(model, f"{role}_id")()) >= 0:
            side.roles[role] = [index]
    return side


def in_fairseq_order(side: Side) -> Side:
    """A SentencePiece vocabulary whose three special tokens make way for fairseq's four."""
    pieces = {index + 1: piece for index, piece in side.pieces.items()}
    pieces |= dict(enumerate(FAIRSEQ_SPECIALS))
    special = {index + 1 for index in side.special}
    return Side(pieces, side.scheme, set(), special, _usual_roles(pieces), side.facts)


def _from_pieces(pieces: dict[int, str]) -> Side:
    if not all(isinstance(i, int) and isinstance(piece, str) for i, piece in pieces.items()):
        raise TypeError("a vocabulary must be a list of strings, or a dict of strings to ids")
    scheme = choose_scheme(pieces.values())
    facts = {"class": "list", "scheme": scheme.name}
    return Side(pieces, scheme, roles=_usual_roles(pieces), facts=facts)


def of_classes(names: Sequence[str]) -> Side:
    """A vocabulary whose tokens are class names."""
    if isinstance(names, str) or not isinstance(names, Sequence):
        raise TypeError(f"classes must be a list of names, not a {type(names).__name__}")
    return Side(
        dict(enumerate(map(str, names))), WORDS, facts={"class": "classes"} if names else {}
    )


def _from_tiktoken(encoding: Any) -> Side:
    number = encoding.encode_single_token
    special = {number(text): text for text in encoding.special_tokens_set}
    pieces = {number(data): byte_level_piece(data) for data in encoding.token_byte_values()}
    scheme = choose_scheme((), byte_level=True)
    facts = {"class": "tiktoken", "name": encoding.name, "scheme": scheme.name}
    return Side(pieces | special, scheme, set(special), set(special), _usual_roles(special), facts)


def _usual_roles(pieces: dict[int, str]) -> dict[str, list[int]]:
    ids = {piece.lower(): index for index, piece in pieces.items() if piece[:1] in "<["}
    return {
        role: [ids[name] for name in names if name in ids][:1]
        for role, names in _USUAL_NAMES.items()
    }


def _from_backend(backend: Any) -> Side:
    pieces = {index: piece for piece, index in backend.get_vocab(True).items()}
    added = backend.get_added_tokens_decoder()
    side = Side(pieces, _backend_scheme(backend, pieces, set(added)), set(added))
    side.special = {index for index, token in added.items() if token.special}
    # In a large trained vocabulary, "<s>" may be an ordinary piece of HTML.
    side.roles = _usual_roles({i: pieces[i] for i in side.special} or pieces)
    if backend.padding:
        side.roles["pad"] = [backend.padding["pad_id"]]
    if (unknown := getattr(backend.model, "unk_token", None)) in pieces.values():
        side.roles["unk"] = [backend.token_to_id(unknown)]
    side.facts = {"class": type(backend).__name__, "scheme": side.scheme.name}
    with suppress(Exception):  # a vocabulary without an unknown token may fail to encode this
        side.facts |= _affixes(_encoded(backend))
    return side


def _backend_scheme(backend: Any, pieces: dict[int, str], added: set[int]) -> Scheme:
    parts = ""
    for part in (backend.decoder, backend.pre_tokenizer):
        with suppress(Exception):  # a part written in Python has no state to read
            parts += json.dumps(json.loads(part.__getstate__()))
    return choose_scheme(
        [piece for index, piece in pieces.items() if index not in added],
        byte_level='"type": "ByteLevel"' in parts,
        prefix=getattr(backend.model, "continuing_subword_prefix", None),
        suffix=getattr(backend.model, "end_of_word_suffix", None),
    )


def _from_transformers(tokenizer: Any, vocabulary: dict[str, int], is_target: bool) -> Side:
    name = type(tokenizer).__name__
    pieces = {index: piece for piece, index in vocabulary.items()}
    added = tokenizer.added_tokens_decoder
    # M2M100 keeps its language tags outside the vocabulary.
    pieces = {index: str(token) for index, token in added.items()} | pieces
    pieces |= {index: tag for tag, index in getattr(tokenizer, "lang_token_to_id", {}).items()}
    ids = {piece: index for index, piece in pieces.items()}
    added_ids = {ids[str(token)] for token in added.values() if str(token) in ids}
    if hasattr(getattr(tokenizer, "backend_tokenizer", None), "decoder"):
        scheme = _backend_scheme(tokenizer.backend_tokenizer, pieces, added_ids)
    elif name.startswith(("ByT5", "Perceiver")):
        scheme = RAW_BYTES
    else:
        scheme = choose_scheme([piece for i, piece in pieces.items() if i not in added_ids])
    special = [*tokenizer.all_special_tokens, *(token for token in added.values() if token.special)]
    side = Side(pieces, scheme, added_ids, {ids[str(t)] for t in special if str(t) in ids})
    for role in _USUAL_NAMES:
        token = tokenizer.special_tokens_map.get(f"{role}_token")
        side.roles[role] = [ids[token]] if token in ids else []
    tag = _WHISPER_LANGUAGE if name.startswith("Whisper") else _LANGUAGE
    side.roles["language"] = [index for index, piece in pieces.items() if tag.fullmatch(piece)]
    side.facts = {"class": name, "scheme": scheme.name} | _settings(tokenizer, is_target)
    return side


def _settings(tokenizer: Any, is_target: bool) -> dict[str, Any]:
    facts = {
        "name": str(tokenizer.name_or_path),
        "max_length": tokenizer.model_max_length if tokenizer.model_max_length < 1e9 else None,
        "source_language": getattr(tokenizer, "src_lang", getattr(tokenizer, "source_lang", None)),
        "target_language": getattr(tokenizer, "tgt_lang", getattr(tokenizer, "target_lang", None)),
    }
    # These are extras, and tokenizers and templates fail in ways of their own.
    with suppress(Exception):
        # Encoding through the wrapper would reset the padding and truncation of its backend.
        backend = getattr(tokenizer, "backend_tokenizer", None)
        ids = _encoded(backend) if backend else tokenizer.build_inputs_with_special_tokens([_TEXT])
        facts |= _affixes(ids)
    with suppress(Exception), keeping_settings(tokenizer):
        ids = tokenizer.encode(_SAMPLE, add_special_tokens=False, verbose=False)
        facts["text_sample"] = {"text": _SAMPLE, "ids": list(ids)}
    with suppress(Exception):
        if is_target and tokenizer.chat_template:
            facts["chat_samples"] = chat_samples(tokenizer)
            facts["chat"] = chat_markers(tokenizer)
    return facts


def _encoded(backend: Any) -> list[int]:
    """The ids of a short text without padding, and with `_TEXT` in place of the text's own."""
    encoding = backend.encode("a")
    marks = zip(encoding.ids, encoding.sequence_ids, encoding.attention_mask, strict=True)
    return [index if sequence is None else _TEXT for index, sequence, real in marks if real]


def _affixes(ids: list[int]) -> dict[str, list[int]]:
    """The special tokens that encoding puts before and after a text."""
    start = ids.index(_TEXT)
    return {"prefix_ids": ids[:start], "suffix_ids": ids[start + ids.count(_TEXT) :]}
