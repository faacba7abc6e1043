"""Translation memories: a row for each unit, and a column for each language."""

import io
import re
from xml.etree import ElementTree

from analyze.corpus.formats.table import Span, Table
from analyze.corpus.rows import CorpusError
from reports.locale import tr

_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CODES = ("bpt", "ept", "it", "ph", "ut")  # they hold the original document's markup
# A <ph> is often a line break. It separates two words, in the scripts that use spaces.
_PLACEHOLDER = "\0"
_BETWEEN_WORDS = re.compile(r"(?<=[\w.,;:!?)])(?<![\u2e80-\u9fff])\0+(?=[^\W\u2e80-\u9fff])")
_TAGS = re.compile(
    r"""<!--.*?-->|<!\[CDATA\[.*?]]>|(?P<end></tu\s*>)"""
    r"""|(?P<start><tu(?=[\s/>])(?:"[^"]*"|'[^']*'|[^>"'])*>)""",
    re.DOTALL,
)


def read_tmx(text: str) -> Table:
    """Read the decoded `text` of a TMX file. The column of the source language comes first."""
    if not re.search(r"<tmx[\s>]", text):
        raise CorpusError(tr("the file is XML, but it is not TMX. Convert it to TSV or JSONL"))
    try:
        units, sources = _read_units(text)
    except ElementTree.ParseError as error:
        raise CorpusError(tr("the file is not well-formed XML: {error}", error=error)) from error
    names = list(dict.fromkeys(name for unit in units for name in unit))
    names.sort(key=lambda name: (name not in sources, name == "tuid"))
    records = [(n, [unit.get(name) for name in names]) for n, unit in enumerate(units, 1)]
    return Table("TMX", records, names, "unit", directions=sources)


def unit_spans(text: str) -> list[Span]:
    """Where each <tu> element lies in `text`, with the white space before it."""
    spans, start = [], 0
    for tag in _TAGS.finditer(text):
        if tag["start"]:
            start = tag.start()
            while text[start - 1].isspace():
                start -= 1
        if tag["end"] or tag[0].endswith("/>"):
            spans.append((start, tag.end()))
    return spans


def _read_units(text: str) -> tuple[list[dict[str, str]], set[str]]:
    """The texts of each unit by language, and the languages that are declared as sources."""
    units, sources, default = [], set(), ""
    spellings: dict[str, str] = {}
    for _, element in ElementTree.iterparse(io.StringIO(text.lstrip())):
        if _name(element) == "header":
            default = element.get("srclang", "")
        if _name(element) != "tu":
            continue
        unit: dict[str, str] = {}
        for variant in element.iterfind("{*}tuv"):
            code = variant.get(_LANG) or variant.get("lang") or ""
            segment = "".join(map(_text, variant.iterfind("{*}seg"))).strip()
            unit.setdefault(spellings.setdefault(code.lower(), code), segment)
        # A unit's srclang overrides the header's. "en" and "en-US" may stand for each other.
        declared = element.get("srclang", default).lower()
        exact = [code for code in unit if code.lower() == declared]
        loose = [code for code in unit if _language(code) == _language(declared)]
        sources.update((exact or loose)[:1])
        units.append(unit | ({"tuid": element.attrib["tuid"]} if "tuid" in element.attrib else {}))
        element.clear()
    return units, sources


def _language(code: str) -> str:
    return re.split("[-_]", code.lower())[0]


def _name(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _text(segment: ElementTree.Element) -> str:
    for code in [element for element in segment.iter() if _name(element) in _CODES]:
        del code[:]
        code.text = _PLACEHOLDER if _name(code) == "ph" else ""
    return _BETWEEN_WORDS.sub(" ", "".join(segment.itertext())).replace(_PLACEHOLDER, "")
