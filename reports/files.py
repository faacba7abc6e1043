"""A document as the files that a file name asks for."""

from pathlib import Path

from reports.document import Document
from reports.html.page import to_html
from reports.jsontext import to_json
from reports.markdown import to_markdown

# What each renderer writes into every report, and a user's own file would not contain.
_SIGNATURES = {
    ".html": b'<script type="application/json" id="data-examples">',
    ".md": b'<a id="findings"></a>\n\n## ',
    ".json": b'"document": {"type": "document", ',
}
SUFFIXES = tuple(_SIGNATURES)
_LARGEST_REPORT_BYTES = 200_000_000


def is_report(path: str | Path) -> bool:
    """Whether `path` is a report that `render_files` made."""
    path = Path(path)
    signature = _SIGNATURES.get(path.suffix.lower())
    if not signature or not path.is_file() or path.stat().st_size > _LARGEST_REPORT_BYTES:
        return False
    return signature in path.read_bytes()


def render_files(document: Document, path: str | Path) -> dict[Path, bytes]:
    """The content of each file to write. The report comes last, after the images it refers to."""
    path = Path(path)
    match path.suffix.lower():
        case ".html":
            return {path: to_html(document).encode()}
        case ".json":
            return {path: to_json(document).encode()}
        case ".md":
            markdown = to_markdown(document, f"{path.stem}-charts")
            images = {path.parent / name: data for name, data in markdown.images.items()}
            return {**images, path: markdown.text.encode()}
    raise ValueError(f"{path.name}: a report's name ends in one of {', '.join(SUFFIXES)}")
