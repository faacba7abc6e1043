"""Healthy runs on the chat templates that TRL ships, with labels as SFTTrainer builds them."""

import functools
import random
import re
from importlib.util import find_spec
from pathlib import Path

import torch
import transformers as tf
from tokenizers import AddedToken

from dumper import Dumper
from tests.analyze.checks.helpers import check
from tests.analyze.checks.rules import chats
from tests.analyze.checks.rules.chats import words

FOLDER = Path(find_spec("trl").origin).parent / "chat_templates"
NAMES = sorted(path.stem for path in FOLDER.glob("*.jinja"))
KINDS = ("plain", "no thinking", "reasoning", "tools")
_MARKUP = re.compile(r"<[^\s<>=\"]+>|<\|\"\|>|\[/?[A-Zg][A-Z_]+\]|〈\|EOS\|〉")
# Tokenizers add these as ordinary tokens, so that decoding keeps them.
_VISIBLE = re.compile(r"think|tool_|arg_|function|parameter")
_CITY = {"type": "object", "properties": {"city": {"type": "string", "description": "A city."}}}
_TOOL = {"name": "look", "description": "Look a city up.", "parameters": _CITY}


def conversation(kind, rng, typed):
    def said(role, **more):
        text = words(rng)
        return {
            "role": role,
            "content": [{"type": "text", "text": text}] if typed else text,
            **more,
        }

    def answer():
        names = ("reasoning_content", "thinking", "reasoning") if kind == "reasoning" else ()
        return said("assistant", **dict.fromkeys(names, words(rng)))

    turns = [said("user")]
    if kind == "tools":
        function = {"name": "look", "arguments": {"city": words(rng, 1, 3)}}
        calls = [{"id": "call00001", "type": "function", "function": function}]
        turns.append({"role": "assistant", "content": "", "tool_calls": calls})
        turns.append(said("tool", name="look", tool_call_id="call00001"))
    turns.append(answer())
    return turns + ([said("user"), answer()] if rng.random() < 0.4 else [])


def options(kind):
    return {
        "no thinking": {"enable_thinking": False},
        "reasoning": {"enable_thinking": True},
        "tools": {"tools": [{"type": "function", "function": _TOOL}]},
    }.get(kind, {})


@functools.cache
def examples(name, kind):
    """Some conversations and their text. None if the template cannot render such a conversation."""
    tok = chats.tokenizer((FOLDER / f"{name}.jinja").read_text(), eos="</s>")
    for typed in (False, True):
        rng = random.Random(0)
        rows = [conversation(kind, rng, typed) for _ in range(16)]
        try:
            texts = tok.apply_chat_template(rows, tokenize=False, **options(kind))
        except Exception:
            continue
        said = [turn["content"] for turn in rows[0] if turn["content"]]
        wanted = [part[0]["text"] if typed else part for part in said]
        if all(text in texts[0] for text in wanted):
            has_call = "look" in texts[0].partition(wanted[0])[2]
            return (rows, texts) if has_call or kind != "tools" else None
    return None


def tokenizer(name, kind):
    """A small tokenizer that has the template's markup, and the ids that end generation."""
    tok = chats.tokenizer((FOLDER / f"{name}.jinja").read_text(), eos="</s>")
    texts = examples(name, kind)[1] + examples(name, "plain")[1]
    markup = sorted(set(_MARKUP.findall("".join(texts))))
    tok.add_tokens(
        [AddedToken(m, special=not _VISIBLE.search(m), normalized=False) for m in markup]
    )
    ending = _MARKUP.findall(examples(name, "plain")[1][0].rpartition(".")[2])
    stops = ["<|user|>", "<|observation|>"] if name.startswith("glm") else ending[-1:]
    return tok, [tok.eos_token_id, *filter(None, tok.convert_tokens_to_ids(stops))]


def findings(folder, name, kind, assistant_only, edit_mask=list):
    """The warnings and errors of a short run of a tiny model."""
    tok, stops = tokenizer(name, kind)
    encoded = tok.apply_chat_template(
        examples(name, kind)[0], return_assistant_tokens_mask=assistant_only, **options(kind)
    )
    masks = encoded["assistant_masks" if assistant_only else "attention_mask"]
    rows = [
        {
            "input_ids": ids,
            "labels": [id_ if on else -100 for id_, on in zip(ids, edit_mask(mask), strict=True)],
        }
        for ids, mask in zip(encoded["input_ids"], masks, strict=True)
    ]
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    config = tf.LlamaConfig(vocab_size=len(tok), num_attention_heads=1, eos_token_id=stops, **sizes)
    model, settings = tf.LlamaForCausalLM(config), {"assistant_only_loss": assistant_only}
    with Dumper(folder, tok, model=model, top_k=1, probes=False, settings=settings) as dump:
        for batch in map(tf.DataCollatorForSeq2Seq(tok), (rows[:8], rows[8:])):
            with torch.no_grad():
                dump.record(1, batch, model(**batch))
    return [finding for finding in check(folder).findings if finding.severity != "note"]


def runs(names=NAMES):
    """Each (name, kind, assistant_only) that gives other tokens or labels than those before it."""
    seen = set()
    for name in names:
        has_mask = "endgeneration" in (FOLDER / f"{name}.jinja").read_text()
        for kind in KINDS:
            for assistant_only in (False, True)[: 1 + has_mask]:
                if found := examples(name, kind):
                    key = (*found[1], assistant_only and name)
                    if key not in seen:
                        seen.add(key)
                        yield name, kind, assistant_only
