"""The shards of a folder, in order."""

import json
import re
from pathlib import Path

from analyze.corpus.formats.compression import inner_suffix
from analyze.corpus.formats.files import KINDS
from analyze.corpus.rows import CorpusError
from reports.locale import Phrase, join_list, tr

STATE = "state.json"  # of datasets' save_to_disk
_ABOUT = re.compile(
    r"(readme|licen[cs]e|notice|citation)(\..*)?|(dataset_(infos?|dict)|state|metadata)\.json|.*\.md",
    re.IGNORECASE,
)
_SPLIT = re.compile(r"(?<![a-z])(train|test|valid|val|dev|eval)(?:ing|ation)?(?![a-z])")


def list_files(folder: Path) -> list[Path]:
    """All but hidden files, and the caches of `datasets`. part-2 comes before part-10."""

    def hidden(path: Path) -> bool:
        cached = path.match("cache-*.arrow")
        return cached or any(part.startswith(".") for part in path.relative_to(folder).parts)

    files = (path for path in folder.rglob("*") if path.is_file() and not hidden(path))
    return sorted(files, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))


def find_shards(folder: Path, notes: list[Phrase]) -> list[Path]:
    if (folder / STATE).is_file() and (folder / "dataset_info.json").is_file():
        try:
            entries = json.loads((folder / STATE).read_bytes())["_data_files"]
            return [folder / Path(file["filename"]).name for file in entries]
        except (ValueError, KeyError, TypeError) as error:
            raise CorpusError(tr("{name} does not list the data files", name=STATE)) from error
    files = [f for f in list_files(folder) if not (_ABOUT.fullmatch(f.name) or f.name[0] in "_~")]
    shards = [file for file in files if inner_suffix(file) in KINDS] or files
    if not shards:
        raise CorpusError(tr("the folder holds no data files"))
    if len(shards) < len(files):
        other = min(set(files) - set(shards)).name
        notes.append(
            tr(
                "skipped {count} file(s) of unknown format, such as {name}",
                count=len(files) - len(shards),
                name=other,
            )
        )
    shards = _one_split(folder, shards, notes)
    suffixes = {re.sub(r"[\d_-]+$", "", inner_suffix(file)).rstrip(".") for file in shards}
    if len({KINDS.get(suffix, suffix) for suffix in suffixes}) > 1:
        raise CorpusError(
            tr(
                "the folder holds files of several formats ({formats}): name one file, or two "
                "line-aligned files with --targets",
                formats=join_list(sorted(suffixes)),
            )
        )
    return shards


def _one_split(folder: Path, files: list[Path], notes: list[Phrase]) -> list[Path]:
    splits: dict[str, list[Path]] = {}
    for file in files:
        named = _SPLIT.search(str(file.relative_to(folder)).lower())
        splits.setdefault(named[0] if named else "unnamed", []).append(file)
    if len(splits) == 1:
        return files
    found = join_list(splits)
    if "train" not in splits:
        raise CorpusError(
            tr(
                "the folder holds several splits ({splits}): name the file or folder of one",
                splits=found,
            )
        )
    notes.append(tr("of the splits ({splits}), only train was read", splits=found))
    return splits["train"]
