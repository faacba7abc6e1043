"""What of a file reaches the model: tools, calls, typed parts, ids and unknown words."""

import json

import pytest

import analyze as library
from analyze.corpus import read_corpus
from analyze.models.encode import IGNORE, encode
from analyze.models.options import ScoreOptions
from tests.analyze.models.helpers import (
    CHAT,
    analyze,
    lossless_tokenizer,
    save_model,
    wordpiece_tokenizer,
)

WITH_TOOLS = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}call {{ c.function.name }} {{ c.function.arguments.port }}"
    "{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
WITH_PARTS = CHAT.replace(
    "{{ m.content }}", "{% for p in m.content %}{{ p.text or 'picture ' }}{% endfor %}"
)
TIDES = {"name": "tides", "description": "High water"}
CALL = {"name": "tides", "arguments": '{"port": "Hull"}'}
OPENAI = {
    "tools": [{"type": "function", "function": TIDES}],
    "messages": [
        {"role": "user", "content": "When?"},
        {"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": CALL}]},
        {"role": "tool", "tool_call_id": "c", "content": "noon"},
        {"role": "assistant", "content": "Soon."},
    ],
}
SHAREGPT = {
    "tools": json.dumps([TIDES]),
    "conversations": [
        {"from": "human", "value": "When?"},
        {"from": "function_call", "value": json.dumps(CALL)},
        {"from": "observation", "value": "noon"},
        {"from": "gpt", "value": "Soon."},
    ],
}
ANTHROPIC = {
    "tools": [TIDES],
    "messages": [
        {"role": "user", "content": "When?"},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "name": "tides", "input": {"port": "Hull"}}],
        },
        {"role": "user", "content": [{"type": "tool_result", "content": "noon"}]},
        {"role": "assistant", "content": "Soon."},
    ],
}


def fed(folder, row, template, task="causal"):
    """All that the model is given, and what of it is a target."""
    (folder / "a.jsonl").write_text(json.dumps(row))
    tokenizer = lossless_tokenizer([json.dumps(row), "user assistant tool call picture"], chat=True)
    tokenizer.chat_template = template
    (example,) = encode(read_corpus(folder / "a.jsonl").rows, tokenizer, task, ScoreOptions())
    ids = (example.input_ids, example.labels[example.labels != IGNORE])
    return [" ".join(tokenizer.decode(own).split()) for own in ids]


@pytest.mark.parametrize("row", [OPENAI, SHAREGPT, ANTHROPIC])
def test_a_call_is_a_target_and_its_result_is_not(tmp_path, capsys, row):
    text, targets = fed(tmp_path, row, WITH_TOOLS)
    assert "High water" in text and "noon" in text
    assert targets == "call tides Hull<|end|>Soon.<|end|>"
    assert capsys.readouterr().err == ""


def test_a_template_may_take_arguments_as_json(tmp_path):
    template = WITH_TOOLS.replace("c.function.arguments.port", "'with ' + c.function.arguments")
    assert fed(tmp_path, OPENAI, template)[1].startswith('call tides with {"port": "Hull"}<|end|>')


def test_a_template_that_drops_tools_is_named(tmp_path, capsys):
    assert fed(tmp_path, OPENAI, CHAT)[1] == "Soon.<|end|>"
    said = capsys.readouterr().err
    assert (
        "chat template" in said
        and "not see the tool definitions" in said
        and "the tool calls" in said
    )


@pytest.mark.parametrize(("template", "shown"), [(CHAT, "What?"), (WITH_PARTS, "picture What?")])
def test_typed_parts_reach_a_template_in_the_form_that_it_reads(tmp_path, capsys, template, shown):
    asked = [{"type": "image"}, {"type": "text", "text": "What?"}]
    turns = [("user", asked), ("assistant", [{"type": "text", "text": "A boat."}])]
    row = {"messages": [{"role": role, "content": parts} for role, parts in turns]}
    text, targets = fed(tmp_path, row, template)
    assert f"user {shown}<|end|>" in text and targets == "A boat.<|end|>"
    assert ("not text" in capsys.readouterr().err) == (template == CHAT)


def test_a_turn_of_no_weight_is_no_target(tmp_path):
    turns = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": "Go.", "weight": 0},
    ]
    turns += [{"role": "user", "content": "What?"}, {"role": "assistant", "content": "Sorry."}]
    assert fed(tmp_path, {"messages": turns}, CHAT)[1] == "Sorry.<|end|>"


def test_a_seq2seq_model_gets_the_system_prompt_too(tmp_path):
    row = {"system": "Be kind.", "instruction": "Greet.", "output": "Hello."}
    assert fed(tmp_path, row, None, "seq2seq")[0].startswith("Be kind. Greet.")


def test_score_shows_the_first_row_keeps_ids_and_counts_unknown_words(tmp_path):
    save_model(tmp_path / "model", "masked", wordpiece_tokenizer(["the", "sea", "is", "calm"]))
    (tmp_path / "a.csv").write_text("id,text\nlog-7,the sea is calm\nlog-9,the 海 is 静\n", "utf-8")
    result = analyze("score", tmp_path / "model", tmp_path / "a.csv", "-o", tmp_path / "dump")
    assert "Row 1 (id 'log-7'):\n  text: 'the sea is calm'" in result.stderr
    assert "25% of the text tokens are the unknown token [UNK] (rows: 1," in result.stderr
    records = library.load(tmp_path / "dump").records.select("example_id", "row_id").collect()
    assert set(records.rows()) == {("1", "log-7"), ("2", "log-9")}
    shown = analyze("suspects", tmp_path / "dump", "-o", tmp_path / "out.jsonl")
    rows = map(json.loads, (tmp_path / "out.jsonl").read_text("utf-8").splitlines())
    assert {(row["example_id"], row["row_id"]) for row in rows} == set(records.rows())
    assert "log-9" in shown.stdout


def test_an_answer_that_its_reasoning_repeats_is_scored_to_its_end(tmp_path):
    template = CHAT.replace("{{ m.content }}", "{{ m.reasoning_content or '' }}|{{ m.content }}")
    answer = {"role": "assistant", "content": "42", "reasoning_content": "6 times 7 is 42, so"}
    messages = [{"role": "user", "content": "6 x 7?"}, answer]
    (tmp_path / "chat.jsonl").write_text(json.dumps({"messages": messages}))
    tokenizer = lossless_tokenizer(["6 times 7 is 42, so|6 x 7?user\nassistant"], chat=True)
    tokenizer.chat_template = template
    [row] = encode(read_corpus(tmp_path / "chat.jsonl").rows, tokenizer, "causal", ScoreOptions())
    assert tokenizer.decode(row.labels[row.labels != IGNORE]) == "6 times 7 is 42, so|42<|end|>"
