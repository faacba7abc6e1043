"""Exports of every kind. They are in one file so that one worker trains the models."""

import copy
import itertools
import json
import random
import shutil
import subprocess
import sys

import psutil
import pytest
import torch
import transformers
from click.testing import CliRunner
from safetensors.torch import load_file, save_file
from tokenizers import normalizers

import analyze
from analyze.cli import main
from analyze.models.engines.pytorch import PyTorchEngine
from analyze.verify import recording, scores
from analyze.verify.answers import compare_answers
from tests.analyze.verify import runs
from tests.analyze.verify.runs import EARLIER, LAST, causes, export
from tests.analyze.verify.stand_ins import Ollama, Sglang, Vllm, serving

TEMPLATE = ("prompt-differs", "chat-template")
NEVER_STOPS = ("stop-tokens-differ", "never-stops")
BASE = ("finetune-missing", "base-model")
needs_llama = pytest.mark.skipif(not shutil.which("llama-server"), reason="needs llama.cpp")


def command(*args):
    return CliRunner().invoke(main, ["verify", *map(str, args)], catch_exceptions=False)


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("LLAMA_ARG_THREADS", "1")


# Right exports


@pytest.mark.parametrize("step", [EARLIER, LAST])
def test_a_checkpoint_is_named_by_its_step(chat, tmp_path, step):
    result = chat.verify(export(tmp_path, chat.model(step)))
    assert (result.verdict, result.step, result.findings) == ("same", step, [])
    assert all(outcome.is_checked for outcome in result.outcomes.values())
    assert result.answers and all(pair.is_same for pair in result.answers)
    assert ("earlier checkpoint" in repr(result)) == (step == EARLIER)


def test_rounded_weights_are_close_even_when_saved_in_float32(chat, tmp_path):
    result = chat.verify(export(tmp_path, chat.model().bfloat16().float()))
    assert (result.verdict, result.step, result.precision) == ("close", LAST, "bfloat16")


def test_coarse_rounding_does_not_pass_for_an_earlier_checkpoint(tmp_path, monkeypatch):
    def rounded(engine, recorded):
        """A third of the labels fall far, and the others keep the last checkpoint's score."""
        engine.precision, replayed = "4-bit", scores.replay(engine, recorded)
        (earlier,) = (own for own in recorded.trained if own.step == EARLIER)
        logprobs = replayed.exported.logprobs
        logprobs[::3] += 2.5 * (replayed.recorded(earlier).logprobs - logprobs)[::3]
        logprobs.clip(max=0, out=logprobs)
        return replayed

    monkeypatch.setattr(sys.modules["analyze.verify.weights"], "replay", rounded)
    model = runs.chat_base()
    run = runs.fine_tune(tmp_path, model, runs.chat_rows(), rate=3e-4, steps=EARLIER + 2)
    result = run.verify(model)
    assert (result.verdict, result.step, result.weights.alike) == ("close", EARLIER + 2, [EARLIER])


def test_a_template_may_be_written_differently(chat):
    words = runs.tokenizer("{% set line = 'Translate.' %}{{ line + '\n' }}" + runs.TURNS)
    assert chat.verify(chat.model(), words).verdict == "same"


def test_a_model_in_memory_is_left_as_it_was(chat):
    model, words = chat.model().train(), runs.tokenizer()
    model.lm_head.eval()
    words.backend_tokenizer.enable_truncation(99)
    weights, settings = copy.deepcopy(model.state_dict()), model.generation_config.to_dict()
    states = torch.get_rng_state(), random.getstate()
    assert chat.verify(model, words).verdict == "same"
    assert model.training and not model.lm_head.training
    assert all(torch.equal(value, weights[name]) for name, value in model.state_dict().items())
    assert model.generation_config.to_dict() == settings
    assert words.backend_tokenizer.truncation["max_length"] == 99
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[1]


def test_without_a_tokenizer_the_prompt_is_said_to_be_unchecked(chat):
    result = chat.verify(chat.model())
    assert list(result.to_data()["not_checked"]) == ["prompt"]
    assert "Prompt: not checked" in repr(result)


# Prompts and stop tokens


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"template": runs.TURNS}, "chat-template"),
        ({"template": None}, "chat-template"),
        ({"template": "{{ raise_exception('no system turn') }}"}, "chat-template"),
        ({"adds": "$A <|im_end|>"}, "special-tokens"),
        ({"adds": "<pad> $A"}, "special-tokens"),
    ],
)
def test_another_prompt(chat, settings, cause):
    result = chat.verify(chat.model(), runs.tokenizer(**settings))
    assert (causes(result), result.step) == ([("prompt-differs", cause)], LAST)


def test_a_difference_in_the_text_is_shown_as_text(chat):
    shown = repr(chat.verify(chat.model(), runs.tokenizer("Be very brief. " + runs.TEMPLATE)))
    assert "⟦Be very brief." in shown


@pytest.mark.parametrize("normalizer", [normalizers.Lowercase, normalizers.NFKC])
def test_a_tokenizer_that_lost_its_normalizer(tmp_path, normalizer):
    model, words = runs.chat_base(), runs.tokenizer(None)
    words.backend_tokenizer.normalizer = normalizer()
    rows = [dict.fromkeys(("input_ids", "labels"), words.encode(b)) for _, b in runs.pairs()]
    words.backend_tokenizer.enable_truncation(4)
    run = runs.fine_tune(tmp_path, model, rows, words, steps=2)
    assert words.backend_tokenizer.truncation["max_length"] == 4
    assert causes(run.verify(model, words)) == []
    assert causes(run.verify(model, runs.tokenizer(None))) == [("prompt-differs", "normalization")]


def test_a_folder_without_a_tokenizer(chat, tmp_path):
    chat.model().save_pretrained(tmp_path / "model")
    runs.tokenizer().save_pretrained(tmp_path / "words")
    assert causes(chat.verify(tmp_path / "model")) == [("prompt-differs", "no-tokenizer")]
    assert chat.verify(tmp_path / "model", tmp_path / "words").verdict == "same"


def test_a_tokenizer_without_a_token_that_only_answers_have(chat, tmp_path):
    file = export(tmp_path, chat.model()) / "tokenizer.json"
    for each in (file, file.with_name("tokenizer_config.json")):
        each.write_text(each.read_text().replace("<done>", "<unused>"))
    assert causes(chat.verify(tmp_path)) == [("prompt-differs", "added-tokens")]


@pytest.mark.parametrize(
    ("stops", "expected"),
    [
        ([runs.PAD, runs.END], []),
        (runs.PAD, [NEVER_STOPS]),
        (None, [NEVER_STOPS]),
        ([runs.END, *runs.encode(" verkaufte")], [("stop-tokens-differ", "stops-early")]),
    ],
)
def test_stop_tokens(chat, stops, expected):
    model = chat.model()
    model.generation_config.eos_token_id = stops
    assert causes(chat.verify(model)) == expected


def test_the_stop_token_was_wrong_in_training_too(tmp_path):
    model = runs.chat_base()
    model.config.eos_token_id = model.generation_config.eos_token_id = runs.START
    run = runs.fine_tune(tmp_path, model, runs.chat_rows(), steps=2)
    assert causes(run.verify(model)) == [NEVER_STOPS]


# Weights


@pytest.mark.parametrize(
    ("scale", "expected"),
    [(0, BASE), (0.5, ("weights-differ", "scaled-down")), (2, ("weights-differ", "scaled-up"))],
)
def test_the_scale_of_the_fine_tune(gentle, chat, scale, expected):
    result = gentle.verify(gentle.model(scale=scale).bfloat16())
    assert (result.verdict, result.step, causes(result)) == ("different", None, [expected])
    assert [finding.code for finding in chat.verify(chat.model(scale=scale)).findings] == [
        expected[0]
    ]


def test_errors_at_an_added_token(chat):
    model = chat.model()
    model.lm_head.weight.data[runs.DONE] = 0
    result = chat.verify(model)
    assert causes(result) == [("weights-differ", "added-tokens")]
    assert {token.token for token in result.weights.tokens} == {"<done>"}


def test_a_vocabulary_of_another_size(chat):
    larger, smaller = chat.model(), chat.model()
    larger.resize_token_embeddings(513, mean_resizing=False)
    larger.lm_head.weight.data[512:] = larger.lm_head.weight.data[runs.PAD]
    smaller.resize_token_embeddings(300)
    assert chat.verify(larger).step == LAST
    assert causes(chat.verify(smaller)) == [("weights-differ", "vocabulary-size")]


def test_weights_that_were_not_saved(chat, tmp_path):
    file = export(tmp_path, chat.model()) / "model.safetensors"
    renamed = {key.replace("mlp", "_orig_mod.mlp"): value for key, value in load_file(file).items()}
    save_file(renamed, file, {"format": "pt"})
    assert causes(chat.verify(tmp_path)) == [("weights-differ", "random-weights")]


def test_outputs_that_are_not_finite(chat):
    model = chat.model()
    model.model.norm.weight.data[0] = torch.nan
    result = chat.verify(model)
    assert causes(result) == [("weights-differ", "not-finite")]
    json.dumps(result.to_data(), allow_nan=False)
    assert "NaN" in repr(result)


def test_an_adapter_with_a_resized_vocabulary(tmp_path):
    peft = pytest.importorskip("peft")
    export(tmp_path / "base", runs.chat_base())
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    words = runs.tokenizer()
    words.add_tokens(["<new>"])
    model.resize_token_embeddings(len(words))
    model = peft.get_peft_model(model, peft.LoraConfig(task_type="CAUSAL_LM"))
    run = runs.fine_tune(tmp_path / "dumps", model, runs.chat_rows(), words, rate=2e-2, steps=5)
    file = export(tmp_path / "adapter", model, words) / "adapter_model.safetensors"
    assert run.verify(file.parent).verdict == run.verify(model, words).verdict == "same"
    save_file({}, file)
    assert causes(run.verify(file.parent)) == [BASE]


# Answers


def decoding_with(model, change):
    """Changes the logits of cached one-token steps, which scoring never takes."""

    def hook(module, args, kwargs, output):
        ids = kwargs.get("decoder_input_ids", kwargs.get("input_ids"))
        if ids.shape[1] == 1 and kwargs.get("use_cache"):
            output.logits = change(output.logits)
        return output

    model.register_forward_hook(hook, with_kwargs=True)
    return model


@pytest.mark.parametrize("name", ["chat", "translator"])
def test_decoding_that_does_not_follow_the_weights(request, name):
    run, steps = request.getfixturevalue(name), itertools.count()
    # The very first step is left alone, since a translator's first token is not judged.
    model = decoding_with(run.model(), lambda logits: logits.roll(min(next(steps), 1), -1))
    result = run.verify(model)
    assert (causes(result), result.step) == ([("weights-differ", "decoding")], LAST)


def test_answers_may_part_where_two_tokens_tie(chat):
    model = chat.model()
    result = chat.verify(model)
    [token, *_] = runs.encode(" " + result.answers[0].trained.split()[1])
    # Both have one score, and generation takes the twin. That halves the token's probability.
    engine, twin = PyTorchEngine(model, None, "causal"), 511
    model.lm_head.weight.data[twin] = model.lm_head.weight.data[token]
    model.generation_config.suppress_tokens = [token]
    pairs, mismatch = compare_answers(
        engine, recording.read_recording(chat.dump), result.weights, True
    )
    assert not pairs[0].is_same and mismatch is None


@pytest.mark.parametrize(
    ("name", "settings", "is_cut"),
    [
        ("chat", {"max_new_tokens": 3}, True),
        ("chat", {"max_length": 21}, True),
        ("chat", {"max_length": 21, "max_new_tokens": 21}, False),
        ("translator", {"max_length": 4}, True),
        ("translator", {"max_length": 21}, False),
    ],
)
def test_a_saved_length_limit(request, name, settings, is_cut):
    run = request.getfixturevalue(name)
    model = run.model()
    model.generation_config.update(**settings)
    assert causes(run.verify(model)) == [("stop-tokens-differ", "length-limit")] * is_cut


def test_tokens_that_a_translator_is_forced_to_write(translator):
    model = translator.model()
    model.generation_config.forced_eos_token_id = runs.DONE
    assert causes(translator.verify(model)) == []
    model.generation_config.forced_bos_token_id = runs.START
    assert causes(translator.verify(model)) == []


# Other tasks


def test_a_translator(translator, tmp_path):
    words, model = runs.tokenizer(None, "$A <|im_end|>"), translator.model()
    assert translator.verify(export(tmp_path, model, words)).verdict == "same"
    assert causes(translator.verify(model, runs.tokenizer())) == [("prompt-differs", "tokenizer")]
    model.generation_config.decoder_start_token_id = runs.START
    assert causes(translator.verify(model)) == [("prompt-differs", "decoder-start")]


def encoder_row(kind, text):
    ids = runs.encode(text)
    row = {"input_ids": ids, "token_type_ids": [at % 2 for at in range(len(ids))]}
    if kind == "MaskedLM":
        return row | {
            "input_ids": [*ids[:-1], runs.DONE],
            "labels": [*[-100] * (len(ids) - 1), ids[-1]],
        }
    return row | {"labels": int("?" in text) if "Sequence" in kind else [i % 2 for i in ids]}


@pytest.mark.parametrize("kind", ["MaskedLM", "SequenceClassification", "TokenClassification"])
def test_encoders(tmp_path, kind):
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=512, num_attention_heads=2, id2label={0: "no", 1: "yes"}, **runs.SIZES
    )
    model = getattr(transformers, f"BertFor{kind}")(config)
    rows = [encoder_row(kind, text) for text, _ in runs.pairs()]
    run = runs.fine_tune(tmp_path / "dumps", model, rows, steps=EARLIER)
    assert run.verify(export(tmp_path / "model", model)).verdict == "same"
    untrained = run.verify(run.model(0))
    assert causes(untrained) == [BASE]
    assert ("head" in untrained.findings[0].fix.en) == (kind != "MaskedLM")
    for names in ({0: "yes", 1: "no"}, {0: "LABEL_0", 1: "LABEL_1"}):
        model.config.id2label = names
        expected = [] if kind == "MaskedLM" else [("weights-differ", "class-names")]
        assert causes(run.verify(model)) == expected


# When the dump cannot decide


@pytest.mark.parametrize(
    ("options", "said"),
    [({"rate": 0.0}, "changed the model too little"), ({"probes": False}, "were turned off")],
)
def test_a_dump_that_cannot_decide(tmp_path, options, said):
    model = runs.chat_base()
    runs.fine_tune(tmp_path / "dumps", model, runs.chat_rows(), steps=1, **options)
    result = command(export(tmp_path / "model", model), tmp_path / "dumps")
    assert (result.exit_code, result.stdout) == (2, "")
    assert said in result.stderr


def test_a_dump_of_an_older_release(request):
    result = command("./model", request.config.rootpath / "tests" / "format-1")
    assert result.exit_code == 2 and "Older releases" in result.stderr


# The command


def test_json_and_exit_status(chat, tmp_path):
    result = command(export(tmp_path, chat.model(EARLIER)), chat.dump.path, "--json")
    data = json.loads(result.stdout)
    assert (result.exit_code, data["verdict"], data["step"]) == (0, "same", EARLIER)
    assert [one["step"] for one in data["checkpoints"]] == [0, EARLIER, LAST]
    result = command(export(tmp_path, chat.model(0)), chat.dump.path, "--json")
    assert result.exit_code == 1
    assert [one["code"] for one in json.loads(result.stdout)["findings"]] == ["finetune-missing"]


@pytest.mark.parametrize("name", ["result.html", "result.md"])
def test_a_written_result_replaces_an_earlier_one(chat, tmp_path, name):
    folder = export(tmp_path / "model", chat.model(), runs.tokenizer("<b>" + runs.TURNS))
    for _ in range(2):
        result = command(folder, chat.dump.path, "-o", tmp_path / name)
        assert result.exit_code == 1 and result.stdout.startswith("Different: ")
    assert "prompt-differs" in (tmp_path / name).read_text().replace("\\", "")


@pytest.mark.parametrize(
    ("model", "said"),
    [("./absent", "not a model's folder"), ("./absent.gguf", "does not exist"), (3, "not int")],
)
def test_a_model_that_is_none(chat, model, said):
    with pytest.raises(analyze.RanklensError, match=said):
        chat.verify(model)


# CTranslate2 and llama.cpp


def converted(folder, model, words, quantization):
    ctranslate2 = pytest.importorskip("ctranslate2")
    words.unk_token = words.bos_token = "<pad>"
    converter = ctranslate2.converters.TransformersConverter(str(export(folder, model, words)))
    return converter.convert(str(folder / "converted"), quantization=quantization)


@pytest.mark.parametrize(
    ("quantization", "scale", "expected"),
    [
        ("float32", 1, []),
        ("int8", 1, []),
        ("int8", 0, [BASE]),
        ("int8", 2, [("weights-differ", "scaled-up")]),
    ],
)
def test_a_translator_in_ctranslate2(translator, tmp_path, quantization, scale, expected):
    words = runs.tokenizer(None, "$A <|im_end|>")
    folder = converted(tmp_path, translator.model(scale=scale), words, quantization)
    result = translator.verify(folder, words)
    assert (result.engine, causes(result)) == ("CTranslate2", expected)
    if quantization == "float32":
        assert result.verdict == "same" and all(pair.is_same for pair in result.answers)


def test_a_chat_model_in_ctranslate2(chat, tmp_path):
    result = chat.verify(converted(tmp_path, chat.model(), runs.tokenizer(), "float32"))
    assert (result.verdict, result.step) == ("same", LAST)
    assert all(pair.is_same for pair in result.answers)


@needs_llama
@pytest.mark.parametrize(
    ("kind", "scale", "template", "expected"),
    [
        ("F16", 1, runs.TEMPLATE, []),
        ("Q4_K_M", 1, runs.TEMPLATE, []),
        ("Q4_K_M", 2, runs.TURNS, [TEMPLATE, ("weights-differ", "scaled-up")]),
    ],
    ids=["f16", "quantized", "quantized with two mistakes"],
)
def test_a_gguf_file(gentle, tmp_path, monkeypatch, kind, scale, template, expected):
    from benchmarks.exports.gguf_file import quantize, write_gguf

    monkeypatch.setattr(recording, "_TARGETS", 200)
    file = write_gguf(tmp_path / "model.gguf", gentle.model(scale=scale), runs.tokenizer(template))
    result = gentle.verify(quantize(file, kind))
    assert (causes(result), result.step) == (expected, None if expected else LAST)
    assert result.precision == ("bfloat16" if kind == "F16" else "4-bit")
    assert all(outcome.is_checked for outcome in result.outcomes.values())
    assert "llama-server" not in [child.name() for child in psutil.Process().children()]


@needs_llama
def test_a_gguf_file_whose_tokens_are_parts_of_chinese_characters(tmp_path, monkeypatch):
    from analyze.models.engines import llama_cpp
    from benchmarks.exports.gguf_file import write_gguf

    monkeypatch.setattr(recording, "_TARGETS", 100)
    monkeypatch.setattr(llama_cpp, "_SHORT_LIST", 20)
    answers = itertools.cycle(["鲸鱼很大", "今天下雨", "我们回家"])
    rows = [runs.chat_row(question, next(answers)) for question, _ in runs.pairs()]
    run = runs.fine_tune(tmp_path / "dumps", runs.chat_base(), rows)
    for step, expected in ((LAST, []), (0, [BASE])):
        result = run.verify(
            write_gguf(tmp_path / f"{step}.gguf", run.model(step), runs.tokenizer())
        )
        assert (causes(result), result.weights.unscored) == (expected, 0)
        assert all(outcome.is_checked for outcome in result.outcomes.values())


@needs_llama
def test_a_file_that_is_not_gguf(chat, tmp_path):
    (tmp_path / "model.gguf").write_text("text")
    with pytest.raises(analyze.RanklensError, match="llama-server cannot load"):
        chat.verify(tmp_path / "model.gguf")


def test_a_gguf_file_without_llama_server(chat, tmp_path, monkeypatch):
    (tmp_path / "model.gguf").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(analyze.RanklensError, match="llama-server on the PATH"):
        chat.verify(tmp_path / "model.gguf")


# Servers


@pytest.mark.parametrize("kind", [Vllm, Sglang])
def test_a_server_with_an_adapter(chat, kind):
    with serving(kind(chat.model(), base=chat.model(0))) as url:
        result = chat.verify(f"{url}/v1", served_model="tuned")
        assert (result.verdict, result.step) == ("same", LAST)
        assert result.weights.reference.same_top_token == 1
        assert all(outcome.is_checked for outcome in result.outcomes.values())
        assert all(pair.is_same for pair in result.answers)
        assert causes(chat.verify(url, served_model="base")) == [BASE]
        with pytest.raises(analyze.RanklensError, match="--served-model: tuned, base"):
            chat.verify(url)


@pytest.mark.parametrize(
    ("kind", "template"), [(Vllm, None), (Sglang, runs.TURNS)], ids=["none", "other"]
)
def test_a_server_with_another_template_and_stop_token(chat, kind, template):
    with serving(kind(chat.model(), template, stop=runs.PAD)) as url:
        assert causes(chat.verify(url)) == [TEMPLATE, NEVER_STOPS]


def test_a_declared_dtype_makes_the_test_of_a_server_stricter(chat):
    model = chat.model()
    weight = model.lm_head.weight.data
    weight += 0.01 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    with serving(Vllm(model)) as url:
        assert chat.verify(url).verdict == "close"
        assert causes(chat.verify(url, dtype="float16")) == [("weights-differ", "other-weights")]


def test_a_server_that_refuses_to_score(chat):
    def refuse(body):
        raise ValueError("Token id 511 is out of vocabulary")

    right, wrong = Vllm(None), Vllm(None, runs.TURNS)
    right.v1_completions = wrong.v1_completions = refuse
    with serving(wrong) as url:
        assert causes(chat.verify(url)) == [TEMPLATE]
    with serving(right) as url, pytest.raises(analyze.RanklensError, match="out of vocabulary"):
        chat.verify(url)


def test_an_older_sglang_that_cannot_tokenize(chat):
    server = Sglang(chat.model())
    server.tokenize = None
    with serving(server) as url:
        assert list(chat.verify(url).to_data()["not_checked"]) == ["prompt"]


@pytest.mark.parametrize(
    ("step", "settings", "expected"),
    [
        (LAST, {}, []),
        (0, {}, [BASE]),
        (LAST, {"template": runs.TURNS}, [TEMPLATE]),
        (LAST, {"stop": runs.PAD}, [NEVER_STOPS]),
    ],
)
def test_a_server_that_cannot_score(chat, step, settings, expected):
    with serving(Ollama(chat.model(step), **settings)) as url:
        result = chat.verify(url)
    assert (causes(result), result.step) == (expected, None)
    if not expected:
        assert result.verdict == "close" and "cannot score tokens" in repr(result)


def test_a_server_is_verified_without_torch(chat):
    script = "import sys; sys.modules['torch'] = sys.modules['transformers'] = None\n"
    script += "from analyze.cli import main; main()"
    with serving(Vllm(chat.model())) as url:
        arguments = [sys.executable, "-c", script, "verify", url, chat.dump.path]
        done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:5]) == (0, "Same:"), done.stderr


@pytest.mark.parametrize("reply", [[], {}, {"tokens": ["a"]}, {"tokens": [1], "choices": [None]}])
def test_a_malformed_reply(chat, reply):
    server = Vllm(None)
    server.tokenize = server.v1_completions = lambda body: reply
    with serving(server) as url:
        result = command(url, chat.dump.path)
    assert result.exit_code == 2 and "reply lacks a field" in result.stderr
