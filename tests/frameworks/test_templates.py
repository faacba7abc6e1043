"""Every chat template that TRL ships, with and without reasoning, tools and masked prompts."""

import pytest

from tests.analyze.checks.rules import templates


@pytest.mark.parametrize(("name", "kind", "assistant_only"), list(templates.runs()))
def test_the_only_warning_is_a_true_one(tmp_path, name, kind, assistant_only):
    found = templates.findings(tmp_path, name, kind, assistant_only)
    # Some templates open the reasoning in every prompt, but leave it out of the training text.
    tokenizer, (chats, texts) = templates.tokenizer(name, kind)[0], templates.examples(name, kind)
    at = next(at for at, chat in enumerate(chats) if len(chat) == min(map(len, chats)))
    prompts = [
        tokenizer.apply_chat_template(
            chats[at][:1], tokenize=False, add_generation_prompt=True, **o
        )
        for o in ({}, {"enable_thinking": False}, {"enable_thinking": True}, {"thinking": True})
    ]
    continues = any(prompt.rpartition(".")[2] in texts[at] for prompt in prompts)
    allowed = [] if continues else ["template-mismatch"]
    assert [finding.code for finding in found] in ([], allowed)
