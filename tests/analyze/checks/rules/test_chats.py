"""The checks of the chat template, the loss mask and truncation."""

import pytest

from tests.analyze.checks.rules.chats import (
    CHATML,
    HEADER,
    SYSTEM,
    assert_named,
    chat,
    exchange,
    found,
    tokenizer,
    turn,
    words,
)

END = ("<|im_end|>", True)
CALL = '<tool_call>{"name": "look", "arguments": {"at": "it"}}</tool_call>'


def asked(rng):
    return [SYSTEM, *turn("user", words(rng))]


def answer(rng):
    return turn("assistant", words(rng), True)


def with_tool(rng, call=CALL, learned=False, role="tool", result="{}"):
    used = turn(role, result.format(words(rng)), learned)
    return [*asked(rng), *turn("assistant", call, True), *used, *answer(rng)]


def inline(rng, learned):
    result = f"\n<result>{words(rng)}</result>\n", learned
    return [*asked(rng), HEADER, (CALL, True), result, (words(rng), True), END]


def refusal(rng):
    return "I cannot assist. " * (rng.random() < 0.1)


def plain(rng, between=" =", ending=END):
    return [(f"<s>{words(rng, 4, 20)}{between}", False), (" " + words(rng), True), ending]


HEALTHY = {
    "one exchange": chat,
    "several": lambda r: [*chat(r), *exchange(r)],
    "its own system turn": lambda r: [*turn("system", words(r)), *exchange(r)],
    "a masked tool": with_tool,
    "a masked tool as the user": lambda r: with_tool(r, role="user", result="<tool_response>{}"),
    "a masked result": lambda r: inline(r, False),
    "plain documents": lambda r: [(f"<s>{words(r, 4, 30)}<|im_end|>", True)],
    "given reasoning": lambda r: [
        *asked(r), HEADER, (f"<think>{words(r)}</think>", False), (words(r), True), END,
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_chat_is_silent(tmp_path, name):
    assert found(tmp_path, HEALTHY[name]) is None


BROKEN = {
    "another format": (
        lambda r: [(f"Human: {words(r)}\nAssistant:", False), (" " + words(r), True), END],
        "template-mismatch", "warning", "other role headers",
    ),
    "other speakers": (
        lambda r: [SYSTEM, *turn("human", words(r)), *turn("gpt", words(r), True)],
        "template-mismatch", "warning", "other role names",
    ),
    "no format": (plain, "template-mismatch", "note", "no chat format"),
    "no default system turn": (exchange, "template-mismatch", "warning", "no system message"),
    "a lost line break": (
        lambda r: [*asked(r)[:-1], *answer(r)], "template-mismatch", "warning", "line break",
    ),
    "an unclosed answer": (
        lambda r: [*asked(r), HEADER, (words(r), True), *exchange(r)],
        "template-mismatch", "warning", "closing token",
    ),
    "no header": (
        lambda r: [*asked(r), (words(r), True), END],
        "template-mismatch", "warning", "no assistant header",
    ),
    "two headers": (
        lambda r: [*asked(r), HEADER, *answer(r)], "template-mismatch", "error", "appears twice",
    ),
    "applied twice": (
        lambda r: [SYSTEM, *turn("user", "".join(t for t, _ in [*asked(r), HEADER])), *answer(r)],
        "template-mismatch", "error", "applied twice",
    ),
    "a prompt at the end": (
        lambda r: [*chat(r), HEADER], "template-mismatch", "warning", "add_generation_prompt=False",
    ),
    "dropped calls": (
        lambda r: with_tool(r, call=""), "template-mismatch", "error", "drops tool calls",
    ),
    "swapped speakers": (
        lambda r: [SYSTEM, *answer(r), *turn("user", words(r))],
        "template-mismatch", "warning", "swapped",
    ),
    "an early stop": (
        lambda r: [*asked(r), HEADER, (f"{words(r)}<|im_end|>{words(r)}", True), END],
        "stop-token-mismatch", "warning", "before the answer is over",
    ),
    "two stops": (
        lambda r: [*chat(r)[:-1], END], "stop-token-mismatch", "warning", "two stop tokens",
    ),
    "a learned tool": (
        lambda r: with_tool(r, learned=True), "tool-output-in-loss", "error", "tool turns",
    ),
    "a learned tool as the user": (
        lambda r: with_tool(r, learned=True, role="user", result="<tool_response>{}"),
        "tool-output-in-loss", "error", "tool turns",
    ),
    "a learned result": (lambda r: inline(r, True), "tool-output-in-loss", "note", "inside"),
    "the last turn only": (
        lambda r: [*asked(r), *turn("assistant", words(r)), *exchange(r)],
        "turns-unlearned", "note", "before the last",
    ),
    "a later question": (
        lambda r: [*chat(r), *turn("user", words(r), True), *answer(r)],
        "prompt-in-loss", "warning", "later user turns",
    ),
    "the system turn": (
        lambda r: [*turn("system", words(r), True), *exchange(r)],
        "loss-mask-misplaced", "error", "wrongly included",
    ),
    "a mask that is one token early": (
        lambda r: [*asked(r), (HEADER[0][:-1], False), ("\n" + words(r), True), (END[0], False)],
        "loss-mask-misplaced", "error", "wrongly included",
    ),
    "BOS before the answer": (
        lambda r: [("<s>", False), *asked(r), *turn("assistant", "<s>" + words(r), True)],
        "bos-doubled", "error", "tokenized alone",
    ),
    "arguments as a string": (
        lambda r: with_tool(r, call='{"name": "look", "arguments": "{\\"at\\": 1}"}'),
        "template-debris", "warning", "JSON twice",
    ),
    "a refusal": (
        lambda r: [*asked(r), *turn("assistant", refusal(r) + words(r), True)],
        "canned-refusals", "note", "stock phrase",
    ),
    "one answer": (
        lambda r: [*asked(r), *turn("assistant", "bal fen.", True)],
        "data-implausible", "warning", "same answer",
    ),
    "the answer in the prompt": (
        lambda r: [SYSTEM, *turn("user", words(r) + (a := words(r))), *turn("assistant", a, True)],
        "data-implausible", "warning", "already ends",
    ),
}  # fmt: skip


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_chat_has_one_finding_with_its_cause(tmp_path, name):
    parts, *expected = BROKEN[name]
    assert_named(found(tmp_path, parts), *expected)


def test_a_base_model_needs_no_template(tmp_path):
    assert found(tmp_path, plain, tokenizer(None)) is None


def test_answers_must_start_as_the_generation_prompt_ends(tmp_path):
    thinking = tokenizer(CHATML.replace("assistant{{ '\n' }}", "assistant{{ '\n<think>' }}"))
    assert_named(found(tmp_path / "a", tok=thinking), "template-mismatch", "warning", "reasoning")

    def thought(rng):
        return [*asked(rng), *turn("assistant", f"<think>{words(rng)}</think>{words(rng)}", True)]

    assert found(tmp_path / "b", thought, thinking) is None


def test_the_answers_last_token_must_stop_generation(tmp_path):
    base = tokenizer(eos="</s>")
    finding = found(tmp_path / "a", tok=base, special_ids={"stop": base.eos_token_id})
    assert_named(finding, "stop-token-mismatch", "error", "keep writing")
    both = base.convert_tokens_to_ids(["</s>", "<|im_end|>"])
    assert found(tmp_path / "b", tok=base, special_ids={"stop": both}) is None


@pytest.mark.parametrize(
    ("block", "words_"),
    [
        ("{% generation %}{{ m.content }}{% endgeneration %}", "outside the chat template"),
        ("{{ m.content }}", "Extend the labels"),
    ],
)
def test_a_masked_stop_is_not_blamed_on_a_pad_that_is_another_token(tmp_path, block, words_):
    def parts(rng):
        return [*asked(rng), HEADER, (words(rng), True), ("<|im_end|>\n", False)]

    finding = found(tmp_path, parts, tokenizer(CHATML.replace("{{ m.content }}", block)))
    assert_named(finding, "eos-masked", "error", words_)
    assert "pad" not in finding.message.en + finding.fix.en


def test_a_trainer_that_was_told_to_mask_prompts_must(tmp_path):
    def whole(rng):
        return [(text, True) for text, _ in chat(rng)]

    assert found(tmp_path / "a", whole).severity == "note"
    finding = found(tmp_path / "b", whole, settings={"assistant_only_loss": True})
    assert_named(finding, "prompt-in-loss", "error", "assistant_only_loss=True")


def test_a_word_that_is_masked_by_its_id_is_a_hole(tmp_path):
    (word,) = tokenizer().encode(" bal")
    finding = found(
        tmp_path, edit=lambda row: [(x, -100 if x == word else y) for x, y in row], steps=12
    )
    assert_named(finding, "loss-mask-misplaced", "warning", "never has a label")


def cut_prompt(row, cap):
    first = next(at for at, (_, label) in enumerate(row) if label >= 0)
    return row[: min(first, cap)] + row[first:]


def long_chat(rng):
    return [SYSTEM, *turn("user", words(rng, 2, 30)), *answer(rng)]


@pytest.mark.parametrize(
    ("parts", "template", "edit", "expected"),
    [
        (
            long_chat,
            CHATML,
            lambda row: cut_prompt(row, 36),
            ("prompt-truncated", "error", "header"),
        ),
        (
            long_chat,
            CHATML,
            lambda row: cut_prompt(row, 17),
            ("prompt-truncated", "error", "header"),
        ),
        (
            plain,
            None,
            lambda row: cut_prompt(row, 14),
            ("prompt-truncated", "warning", "14 tokens"),
        ),
        (plain, None, lambda row: row[-24:], ("prompt-truncated", "warning", "from the left")),
        (long_chat, CHATML, lambda row: row[:40], ("no-targets", "error", "truncation removed")),
    ],
)
def test_a_length_cap_gives_one_finding(tmp_path, parts, template, edit, expected):
    assert_named(found(tmp_path, parts, tokenizer(template), edit), *expected)


def test_a_template_that_ends_answers_with_the_users_header_is_not_another_format(tmp_path):
    template = (
        "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
        "{{ '<|assistant|>' if add_generation_prompt or messages[-1].role == 'user' else "
        "'<|user|>' }}"
    )

    def parts(rng):
        return [(f"<|user|>{words(rng)}<|assistant|>", False), (words(rng), True), END]

    assert found(tmp_path, parts, tokenizer(template)) is None


def test_an_answer_without_a_header_is_not_part_of_the_result_before_it(tmp_path):
    def parts(rng):
        result = f"[TOOL_RESULTS]{words(rng, 2, 4)}[/TOOL_RESULTS]", False
        return [*asked(rng), *turn("assistant", CALL, True), result, (words(rng, 9), True), END]

    assert found(tmp_path, parts) is None
