import pytest
import torch
import transformers

from tests.analyze.verify import runs


@pytest.fixture(scope="session")
def chat(tmp_path_factory):
    """A chat model that learns to answer in German."""
    folder = tmp_path_factory.mktemp("chat") / "dumps"
    return runs.fine_tune(folder, runs.chat_base(), runs.chat_rows(), rate=5e-3)


@pytest.fixture(scope="session")
def gentle(tmp_path_factory):
    """A small change, as in most fine-tunes: twice the change then has about twice the effect."""
    folder = tmp_path_factory.mktemp("gentle") / "dumps"
    return runs.fine_tune(folder, runs.chat_base(), runs.chat_rows(), rate=3e-4)


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    torch.manual_seed(0)
    words = runs.tokenizer(None, "$A <|im_end|>")
    sizes = {"d_model": 32, "d_kv": 16, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(words), eos_token_id=runs.END, decoder_start_token_id=runs.PAD, **sizes
    )
    rows = [{"input_ids": words.encode(a), "labels": words.encode(b)} for a, b in runs.pairs()]
    model = runs.train(transformers.T5ForConditionalGeneration(config), rows, 15, 3e-2)
    return runs.fine_tune(tmp_path_factory.mktemp("t5") / "dumps", model, rows, words, rate=1e-2)
