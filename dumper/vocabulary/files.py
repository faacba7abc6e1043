"""Load a tokenizer or a vocabulary from its file."""

from pathlib import Path
from typing import Any

# fairseq's Dictionary puts these before the tokens of its file.
FAIRSEQ_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>")


class ScoredPieces(list[tuple[str, float]]):
    """The pieces of a SentencePiece .vocab file with their scores, in the order of their ids."""


def load_tokenizer(path: Path) -> Any:
    """Load a tokenizer.json, a SentencePiece .model or .vocab file, or fairseq's dict.txt."""
    path = path / "tokenizer.json" if path.is_dir() else path
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist. Pass a tokenizer, or the path of its file")
    if path.suffix in (".model", ".spm"):
        kind, load = "SentencePiece model", _load_model
    elif path.suffix == ".vocab":
        kind, load = "SentencePiece vocabulary", _load_vocab
    elif path.match("dict*.txt"):
        kind, load = "fairseq dictionary", _load_dictionary
    else:
        kind, load = "tokenizer.json", _load_json
    try:
        return load(path)
    except ImportError:
        raise
    except Exception as error:  # the libraries raise no narrower type
        raise ValueError(
            f"{path} is not a valid {kind}: {error}. For a vocabulary of another kind, pass a list "
            "of its tokens in the order of their ids"
        ) from error


def _load_json(path: Path) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))


def _load_model(path: Path) -> Any:
    from sentencepiece import SentencePieceProcessor

    return SentencePieceProcessor(model_file=str(path))


def _load_vocab(path: Path) -> Any:
    fields = (line.rpartition("\t") for line in _lines(path))
    pieces = ScoredPieces((piece, float(score)) for piece, _, score in fields)
    # OpenNMT's files look the same, but have counts, and lack the first ids.
    if not all(piece and score <= 0 for piece, score in pieces):
        raise ValueError("each line must have a piece, a tab and a score of at most 0")
    return pieces


def _load_dictionary(path: Path) -> Any:
    tokens = list(FAIRSEQ_SPECIALS)
    for line in _lines(path):
        token, _, count = line.rstrip().removesuffix(" #fairseq:overwrite").rpartition(" ")
        if not (token and count.lstrip("-").isdigit()):
            raise ValueError("each line must have a token, a space and a count")
        tokens.append(token)
    return tokens


def _lines(path: Path) -> list[str]:
    """Split at line feeds only. A piece may be a carriage return, or another line separator."""
    return path.read_bytes().decode("utf-8-sig").removesuffix("\n").split("\n")
