"""Messages and text are recovered from ids, and only if they give those ids again."""

import json
import re

import pytest
import transformers as tf
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from dumper.probes.examples import Example
from dumper.probes.general import QUESTIONS
from dumper.probes.prompts import Prompts
from dumper.vocabulary.tokenizer import keeping_settings

TURNS = "{% for m in messages %}<a>{{ m.role }}\n{{ m.content }}<z>\n{% endfor %}"
ASK = "{% if add_generation_prompt %}<a>assistant\n{% endif %}"
OWN_SYSTEM = "<a>system\nBe brief.<z>\n"


def tokenizer(template=None, adds_bos=False):
    pieces = ["<s>", "<a>", "<z>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    core = Tokenizer(models.BPE({piece: number for number, piece in enumerate(pieces)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(pieces[:3])
    if adds_bos:
        core.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    names = {"bos_token": "<s>", "eos_token": "<z>"}
    return tf.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **names)


def example(words, prompt, answer="Yes.<z>", trains_prompt=False):
    start, end = (words.encode(text, add_special_tokens=False) for text in (prompt, answer))
    labels = start[1:] if trains_prompt else [-100] * len(start[1:])
    return Example("train", "", start + end, [-100, *labels, *end])


def render(words, chat):
    return words.apply_chat_template(chat, tokenize=False, add_generation_prompt=True)


WORDS = {start: tokenizer(start + TURNS + ASK) for start in ("", OWN_SYSTEM)}
PROMPTS = {start: Prompts(words) for start, words in WORDS.items()}
CONTENTS = st.lists(st.text("ab 你\n", max_size=6), min_size=1, max_size=6)


@given(st.sampled_from(list(WORDS)), CONTENTS)
def test_the_messages_behind_a_prompt_are_recovered(start, contents):
    roles = ["system"] * (1 - len(contents) % 2) + ["user", "assistant"] * 3
    chat = [{"role": role, "content": text} for role, text in zip(roles, contents, strict=False)]
    found = PROMPTS[start].with_prompt(example(WORDS[start], render(WORDS[start], chat)))
    assert json.loads(found.messages) == {"conversation": chat}
    assert found.prompt_ids == found.input_ids[: found.targets[0]]


def test_a_chat_that_is_trained_whole_is_prompted_up_to_its_first_answer():
    words, chat = WORDS[""], [{"role": "user", "content": "Ready?"}]
    found = PROMPTS[""].with_prompt(example(words, render(words, chat), trains_prompt=True))
    assert words.decode(found.prompt_ids) == render(words, chat)
    assert json.loads(found.messages) == {"conversation": chat}


def test_other_prompts_get_their_text_only_if_it_gives_the_same_ids():
    words = tokenizer(TURNS + ASK, adds_bos=True)
    with_bos, without = (
        Prompts(words).with_prompt(example(words, text)) for text in ("<s>Q: 你好\nA:", "Q: Hi\nA:")
    )
    assert (with_bos.messages, with_bos.text) == (None, "Q: 你好\nA:")
    assert (without.messages, without.text) == (None, None)


@pytest.mark.parametrize("bos", ["", "<s>", "<s><s>"])
def test_general_prompts_start_as_the_training_rows_do(bos):
    words = tokenizer("<s>" + TURNS + ASK)
    trained = example(words, f"{bos}<a>user\nHi<z>\n<a>assistant\n")
    first = Prompts(words).general([trained])[0]
    expected = f"{bos}<a>user\n{QUESTIONS[0].ask}<z>\n<a>assistant\n"
    assert words.decode(first.prompt_ids) == expected
    assert (first.messages is None, first.text is None) == (bos != "<s>", bos == "<s>")


def test_a_model_without_a_template_completes_sentences():
    words = tokenizer(adds_bos=True)
    first = Prompts(words).general([])[0]
    assert words.decode(first.input_ids) == "<s>The capital of Italy is Rome."
    assert first.text == "The capital of Italy is"


@pytest.mark.parametrize(
    "thinking", ["{% if enable_thinking is false %}<think></think>{% endif %}", "<think>\n"]
)
def test_a_reasoning_model_is_asked_to_answer_at_once(thinking):
    words = tokenizer(TURNS + ASK + thinking)
    assert words.decode(Prompts(words).general([])[0].prompt_ids).strip().endswith("</think>")


def test_each_reference_answer_is_accepted_and_no_prompt_gives_it_away():
    for question in filter(lambda question: question.accepted, QUESTIONS):
        right = re.compile(rf"(?<![a-z\d])({question.accepted})(?![a-z\d])", re.IGNORECASE)
        assert right.search(question.end)
        assert not right.search(f"{question.ask} {question.start}")


def test_the_tokenizer_keeps_its_truncation():
    words = tokenizer()
    words("a", truncation=True, max_length=5)
    with keeping_settings(words):
        Prompts(words).general([])
    assert words.backend_tokenizer.truncation["max_length"] == 5
