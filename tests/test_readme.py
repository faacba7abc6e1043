import re
import tomllib
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner
from transformers import GPT2Config, GPT2LMHeadModel

from analyze.cli import main

ROOT = Path(__file__).parents[1]
README, CHINESE = ((ROOT / name).read_text("utf-8") for name in ("README.md", "README.zh.md"))
both_languages = pytest.mark.parametrize("readme", [README, CHINESE], ids=["en", "zh"])


def code(page):
    """The code blocks, without their comments."""
    return [re.sub(r" +#.*", "", block) for block in re.findall(r"```\w+\n(.*?)```", page, re.S)]


def test_the_loop_runs_and_gives_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    config = GPT2Config(vocab_size=4, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    model, ids = GPT2LMHeadModel(config), torch.tensor([[1, 2, 3, 0]])
    names = {
        "tokenizer": ["</s>", "▁the", "▁kettle", "▁sings"],
        "model": model,
        "optimizer": torch.optim.Adam(model.parameters()),
        "loader": [{"input_ids": ids, "labels": ids}] * 4,
    }
    exec(re.search(r"```python\n(.*?)```", README, re.S)[1], names)
    assert CliRunner().invoke(main, ["report"]).exit_code == 0
    assert "kettle" in (tmp_path / "report.html").read_text(encoding="utf-8")


@both_languages
def test_every_command_is_listed(readme):
    assert set(re.findall(r"^\| `analyze ([\w-]+)", readme, re.M)) == set(main.list_commands(None))


@both_languages
def test_every_page_is_linked_and_the_picture_exists(readme):
    pages = {page.relative_to(ROOT).as_posix() for page in (ROOT / "docs").rglob("*.md")}
    linked = set(re.findall(r"\]\((docs/.*?\.md)", readme.replace(".zh.md", ".md")))
    assert linked == {page.replace(".zh.md", ".md") for page in pages}
    assert (ROOT / re.search(r'<img src="(.*?)"', readme)[1]).is_file()


@pytest.mark.parametrize("name", ["README.md", "README.zh.md", "docs/tutorial.md"])
def test_installs_are_from_the_clone_with_extras_that_exist(name):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    targets = re.findall(r"pip install ([^`\n]+)", (ROOT / name).read_text("utf-8"))
    assert targets
    for target in targets:
        assert re.fullmatch(r'\.|"\.\[[\w,]+\]"', target)
        assert set(re.findall(r"\w+", target)) <= set(project["optional-dependencies"])


def test_the_chinese_readme_has_the_same_code():
    assert code(CHINESE) == code(README)
