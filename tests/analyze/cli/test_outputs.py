"""No command destroys a file, or leaves the user's text where it was not asked for."""

import zipfile

import polars as pl
import pytest
from click.testing import CliRunner

from analyze.cli import main

WRITERS = [
    ("augment", "out.tsv"),
    ("synonyms", "out.tsv"),
    ("suspects", "out.tsv"),
    ("soft-labels", "out.parquet"),
    ("report", "out.md"),
    ("report", "out.json"),
    ("report", "out.html"),
]


def run(*arguments):
    return CliRunner().invoke(main, [str(argument) for argument in arguments])


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_an_existing_file_is_refused_before_the_dump_is_read(tmp_path, command, name):
    (tmp_path / name).write_text("mine")
    result = run(command, tmp_path / "no-such-dump", "-o", tmp_path / name)
    assert result.exit_code == 2
    assert "--overwrite" in result.stderr
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize(("command", "name"), WRITERS)
def test_a_file_in_an_input_folder_is_never_replaced(folder, command, name):
    (folder / name).write_text("mine")
    assert run(command, folder, "-o", folder / name, "--overwrite").exit_code == 2
    assert (folder / name).read_text() == "mine"


@pytest.mark.parametrize("command", sorted(dict(WRITERS)))
def test_an_extension_that_cannot_be_written_is_refused(original, tmp_path, command):
    result = run(command, original, "-o", tmp_path / "out.docx")
    assert result.exit_code == 2
    assert not (tmp_path / "out.docx").exists()


def test_a_format_may_not_contradict_the_extension(original, tmp_path):
    result = run("synonyms", original, "--format", "tsv", "-o", tmp_path / "out.parquet")
    assert result.exit_code == 2
    assert "--format tsv" in result.stderr


def test_a_report_replaces_an_earlier_report_and_with_overwrite_any_file(folder, tmp_path):
    outputs = [folder / "a.html", tmp_path / "a.json", tmp_path / "a.md"]
    options = [part for output in outputs for part in ("-o", output)]
    outputs[1].write_text("[]")
    assert run("report", folder, *options, "--steps", ":4", "--overwrite").exit_code == 0
    before = [output.read_bytes() for output in outputs]
    assert run("report", folder, *options).exit_code == 0
    assert not any(output.read_bytes() in before for output in outputs)


def test_the_cache_holds_no_examples(original, tmp_path, cache):
    for command in (["report", "-o", tmp_path / "a.json"], ["check"], ["suspects"], ["synonyms"]):
        assert run(command[0], original, *command[1:]).exit_code in (0, 1)
    columns = {}
    for path in cache.rglob("*.zip"):
        with zipfile.ZipFile(path) as archive:
            for name in archive.namelist()[1:]:
                columns |= pl.read_ipc(archive.read(name)).schema
    texts = {name for name, kind in columns.items() if kind == pl.String}
    assert texts == {"split", "group", "name", "reason"}  # why a step was recorded
    assert {name for name, kind in columns.items() if kind.is_nested()} == {"row_hashes"}
