"""Bytes to text."""

import re
from collections.abc import Iterator

import chardet

from analyze.corpus.rows import CorpusError
from reports.locale import Phrase, tr

# Not str.splitlines, which also breaks at U+2028 and form feeds and so misaligns parallel files.
LINE_END = re.compile(r"\r\n?|\n")
_ENCODINGS = (
    "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "gb18030", "big5",
    "cp932", "euc_jp", "cp949", "cp874", "koi8-r", "iso8859-2", "mac-roman",
    *(f"cp{number}" for number in range(1250, 1259)),
)  # fmt: skip


def decode(data: bytes, encoding: str | None) -> tuple[str, str, list[Phrase]]:
    """Return the text with line feeds for line ends, its encoding, and a note if that is a guess.

    Args:
        data: The content of a file.
        encoding: The encoding that the user named, or None to let chardet choose.
    """
    name = encoding or _detect(data)
    guessed = not (encoding or name.startswith("utf"))
    try:
        if guessed:
            _refuse_damaged_utf8(data, name)
        text = data.decode(name)
    except UnicodeDecodeError as error:
        failed = "utf-8" if error.encoding == "utf-8" else name
        raise CorpusError(
            tr(
                "line {line} is not {encoding} text. Correct that line, or save the file as UTF-8. "
                "For a corpus, you can also name its encoding, such as --encoding gb18030",
                line=data[: error.start].decode(failed, "replace").count("\n") + 1,
                encoding=failed.upper(),
            )
        ) from error
    except (LookupError, ValueError) as error:
        raise CorpusError(tr("there is no text encoding named {name!r}", name=name)) from error
    if text.count("\0") > len(text) / 20:
        raise CorpusError(tr("the file is binary, not text"))
    notes = []
    if guessed and (word := re.search(r"\w{0,12}[^\0-\x7f]\S{0,12}", text)):
        note = tr(
            "read as {encoding}, as in {word!r}. If that looks wrong, save the file as UTF-8",
            encoding=name.upper(),
            word=word[0],
        )
        notes.append(note)
    # Files that were joined with `cat` have a byte-order mark on later lines too.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    return text.removeprefix("\ufeff"), name, notes


def _detect(data: bytes) -> str:
    found = chardet.detect(
        data, include_encodings=_ENCODINGS, no_match_encoding=None, compat_names=False
    )
    # chardet reads the first 200 kB. ASCII there says nothing of the rest, nor does a blind guess.
    is_known = found["encoding"] != "ascii" and found["confidence"] > 0.01
    return (is_known and found["encoding"]) or "utf-8"


def _refuse_damaged_utf8(data: bytes, guess: str) -> None:
    """Stray bytes in UTF-8 must not turn all the other letters into mojibake."""
    valid = data.decode("utf-8", "ignore")
    size = len(valid.encode())
    continuation_bytes, stray_bytes = size - len(valid), len(data) - size
    # Asian text is often valid UTF-8 by chance, for a few bytes. Text in Windows-125x rarely is.
    if continuation_bytes * (10 if guess.startswith("cp125") else 1) >= stray_bytes:
        data.decode("utf-8")  # raises at the first stray byte


def lines_of(text: str) -> Iterator[str]:
    """Yield the lines of a decoded text with their line feeds, without a copy of the whole."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))
