"""A dataset in a folder: find its shards, and join them into one table."""

import hashlib
import json
import re
from pathlib import Path

from analyze.corpus.formats.files import KINDS, inner_suffix, kind_of
from analyze.corpus.formats.table import Table
from analyze.corpus.rows import CorpusError
from reports.locale import Phrase, join_list, tr

Shard = tuple[Path, Table]

_STATE = "state.json"  # of datasets' save_to_disk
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
    """The data files in `folder`, in order. What is skipped is added to `notes`."""
    if _is_saved_dataset(folder):
        try:
            entries = json.loads((folder / _STATE).read_bytes())["_data_files"]
            return [folder / Path(file["filename"]).name for file in entries]
        except (ValueError, KeyError, TypeError) as error:
            raise CorpusError(tr("{name} does not list the data files", name=_STATE)) from error
    files = [f for f in list_files(folder) if not (_ABOUT.fullmatch(f.name) or f.name[0] in "_~")]
    shards = [file for file in files if kind_of(file)] or files
    if not shards:
        raise CorpusError(tr("the folder has no data files"))
    if len(shards) < len(files):
        first = min(set(files) - set(shards)).name
        notes.append(tr("skipped the files of unknown format, such as {name}", name=first))
    shards = _one_split(folder, shards, notes)
    suffixes = {re.sub(r"[\d_-]+$", "", inner_suffix(file)).rstrip(".") for file in shards}
    if len({KINDS.get(suffix, suffix) for suffix in suffixes}) > 1:
        raise CorpusError(
            tr(
                "the folder has files of several formats ({formats}): name one file, or two "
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
            tr("the folder has several splits ({splits}): pass one of them", splits=found)
        )
    notes.append(tr("of the splits ({splits}), only train was read", splits=found))
    return splits["train"]


def join_shards(shards: list[Shard]) -> Table:
    """One table of all `shards`. A shard without a header has the columns of the first."""
    filled = [(path, table) for path, table in shards if table.records or table.names]
    if len(filled) < 2:
        return (filled or shards)[0][1]
    first_path, first = filled[0]
    names, joined = list(first.names or ()), Table(first.kind, [], unit=first.unit)
    for path, table in filled:
        own, records = table.names or first.names or [], table.records
        if own and (not names or len(set(own) & set(names)) < min(2, len(own), len(names))):
            raise CorpusError(
                tr(
                    "{name}: its columns are not those of {first}",
                    name=path.name,
                    first=first_path.name,
                )
            )
        if own != names[: len(own)]:
            names += [name for name in own if name not in names]
            rows = ((line, dict(zip(own, cells, strict=False))) for line, cells in records)
            records = [(line, [row.get(name) for name in names]) for line, row in rows]
        joined.records += records
        joined.parents |= table.parents
        joined.directions |= table.directions
        joined.notes += table.notes
    if any(table.names and table.names != names for _, table in filled):
        joined.records = [(n, c + [None] * (len(names) - len(c))) for n, c in joined.records]
    joined.names = names or None
    return joined


def renew_fingerprints(folder: Path) -> None:
    """`datasets` finds cached results by a fingerprint, so a changed dataset needs a new one."""
    for path in folder.rglob(_STATE):
        if _is_saved_dataset(path.parent):
            digest = hashlib.sha256()
            for shard in sorted(path.parent.glob("*.arrow")):
                digest.update(shard.read_bytes())
            state = json.loads(path.read_bytes()) | {"_fingerprint": digest.hexdigest()[:16]}
            path.write_text(json.dumps(state, indent=2), encoding="utf-8")


def _is_saved_dataset(folder: Path) -> bool:
    return (folder / _STATE).is_file() and (folder / "dataset_info.json").is_file()
