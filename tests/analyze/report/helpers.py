"""Small runs, written by the real recorder from logits whose skill the test chooses."""

import torch
from click.testing import CliRunner

import analyze
from analyze.cli import main
from analyze.report.section import ReportContext, ReportOptions
from dumper import Dumper
from reports.document import Chart, Section, Table, say, walk

WORDS = [f"zq{a}{b}" for a in "abcdefgh" for b in "klmno"]
PIECES = ["<pad>", "</s>", *(f"▁{word}" for word in WORDS), "itis"]
SUFFIX = len(PIECES) - 1
SPECIAL = {"pad": 0, "eos": 1}


def recorder(path, pieces=PIECES, **options):
    defaults = {"task": "seq2seq", "every": 1, "top_k": 3, "spikes": 0, "strict": True}
    return Dumper(path, pieces, **{**defaults, "special_ids": SPECIAL, **options})


def batch(seed, rows=12, length=8):
    """Every row ends in "zqakitis </s>": a word of two tokens, and the end."""
    generator = torch.Generator().manual_seed(seed)
    ids = torch.randint(2, SUFFIX, (rows, length), generator=generator)
    ids[:, -3:] = torch.tensor([2, SUFFIX, 1])
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.clone()}


def logits(labels, skill, seed=0):
    """Noise, with each label raised by `skill`."""
    width = len(PIECES)
    noise = torch.randn(*labels.shape, width, generator=torch.Generator().manual_seed(seed))
    return noise + skill * torch.nn.functional.one_hot(labels.clamp(min=0), width)


def record(dump, step, skill, seed=None, **options):
    fed = batch(step if seed is None else seed)
    dump.record(step, fed, logits(fed["labels"], skill, step), **options)


def run(path, skills, held_out=()):
    with recorder(path) as dump:
        for step, skill in enumerate(skills, 1):
            record(dump, step, skill)
            if held_out:
                record(dump, step, held_out[step - 1], seed=999, split="eval")
    return path


def mixture(path, padded=False):
    """Forty steps of three groups. "zqcode" leaves after step 20, and the model then loses it."""
    names = ["zqchat", "zqnews", "zqcode"]
    with recorder(path) as dump:
        for step in range(1, 41):
            skill = step**0.5
            fed, mix = batch(step), names * 4 if step <= 20 else names[:2] * 6
            fed["labels"] = torch.nn.functional.pad(fed["labels"], (0, 6 * padded))
            dump.record(step, fed, logits(fed["labels"], skill, step), groups=mix)
            if step % 10 == 0:
                fed = batch(999, rows=72)
                skills = torch.tensor([skill, skill, min(skill, 8.5 - step / 5)] * 24)
                scores = logits(fed["labels"], skills[:, None, None])
                dump.record(step, fed, scores, split="eval", groups=names * 24)
    return path


def cli(*arguments):
    return CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)


def view(dump, **options):
    return ReportContext(dump, analyze.statistics(dump), ReportOptions(**options))


def section(report, name):
    return next(b for b in report._document.blocks if isinstance(b, Section) and b.id == name)


def titled(report, name, kind):
    found = (b for b in walk([section(report, name)]) if isinstance(b, kind))
    return {say(block.title, "en"): block for block in found}


def charts(report, name):
    return titled(report, name, Chart)


def tables(report, name):
    return titled(report, name, Table)
