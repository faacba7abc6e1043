"""Each file of this folder runs in an environment of its own: see `make frameworks`."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import torch
import transformers as tf
from safetensors.torch import load_file

import analyze

ROOT = Path(__file__).parents[2]
# Each output folder, and what comes before the command that trains into it.
PLAIN_AND_RECORDED = (("plain", ()), ("recorded", ("analyze", "record", "--")))
THINGS = ["kettle", "lamp", "bridge", "garden", "ladder", "window", "basket", "candle", "mirror"]
PLACES = ["by the door", "in the old shed", "under the stairs", "behind the house", "upstairs"]


def chats(count=48):
    draw, found = random.Random(0), []
    for _ in range(count):
        thing = f"{draw.choice(THINGS)} number {draw.randrange(1000)}"
        answer = f"The {thing} is {draw.choice(PLACES)}."
        turns = (("user", f"Where is {thing}?"), ("assistant", answer))
        found.append({"messages": [{"role": role, "content": text} for role, text in turns]})
    return found


def write_chats(path):
    path.write_text("".join(json.dumps(chat) + "\n" for chat in chats()))
    return path


def save_model(folder):
    """A tiny Llama with a real chat tokenizer. Its weights are large, so that labels differ."""
    tokenizer = tf.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tf.set_seed(0)
    config = tf.LlamaConfig(
        vocab_size=len(tokenizer), hidden_size=16, intermediate_size=32, num_hidden_layers=1,
        num_attention_heads=2, initializer_range=0.3, bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )  # fmt: skip
    tf.LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def run(*command, cwd):
    """Run a command of this environment offline, and return its output."""
    variables = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        **dict.fromkeys(("HF_HUB_OFFLINE", "DO_NOT_TRACK"), "1"),
    }
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    said = done.stdout.decode(errors="replace")
    (cwd / "output.txt").write_text(said)
    assert done.returncode == 0, said[-4000:]
    return said


def assert_same_weights(first, second):
    ours, theirs = (load_file(next(folder.rglob("*.safetensors"))) for folder in (first, second))
    assert [name for name in ours if not torch.equal(ours[name], theirs[name])] == []


def logged_losses(folder):
    history = json.loads(next(folder.rglob("trainer_state.json")).read_text())["log_history"]
    return [entry["loss"] for entry in history if "loss" in entry]


def assert_recorded(folder, said):
    """The weights are the same, the ranks give the logged loss, and nothing raises an alarm."""
    assert "ranklens:" not in said
    assert "Recorded run-001 in dumps, up to step 4." in said
    assert_same_weights(folder / "plain", folder / "recorded")
    dump, losses = analyze.load(folder / "dumps"), logged_losses(folder / "recorded")
    tokens = dump.tokens.filter(split="train").collect()
    nll = dict(tokens.group_by("step").agg(-pl.mean("label_logprob")).rows())
    assert len(nll) >= 3
    assert nll == pytest.approx({step: losses[step - 1] for step in nll}, rel=2e-3)
    assert [f.code for f in analyze.diagnose(dump).findings if f.severity != "note"] == []
