import json

import sentencepiece
import torch

import analyze
from examples.translator import synthetic
from tests.frameworks import helpers


def write_config(folder, name, pairs, steps=40):
    for split, rows in (("train", pairs[64:]), ("dev", pairs[:64])):
        for side, language in enumerate(("de", "en")):
            (folder / f"{split}.{language}").write_text("".join(f"{row[side]}\n" for row in rows))
    sentencepiece.SentencePieceTrainer.train(
        input=[folder / "train.en", folder / "train.de"], model_prefix=folder / "pieces",
        vocab_size=1000, hard_vocab_limit=False, character_coverage=1.0, minloglevel=2,
    )  # fmt: skip
    side = {"level": "bpe", "tokenizer_type": "sentencepiece"}
    side["tokenizer_cfg"] = {"model_file": "pieces.model"}
    stack = {
        "type": "transformer", "num_layers": 1, "num_heads": 2, "hidden_size": 64, "ff_size": 128,
        "embeddings": {"embedding_dim": 64, "scale": True}, "dropout": 0.1,
    }  # fmt: skip
    config = {
        "name": name, "model_dir": name, "use_cuda": False,
        "data": {
            "train": "train", "dev": "dev", "dataset_type": "plain",
            "src": side | {"lang": "de"}, "trg": side | {"lang": "en"},
        },
        "testing": {"max_output_length": 20, "eval_metrics": ["bleu"]},
        "training": {
            "optimizer": "adam", "learning_rate": 0.003, "batch_size": 32, "label_smoothing": 0.1,
            "normalization": "tokens", "updates": steps, "epochs": 100, "shuffle": True,
            "scheduling": "warmupinversesquareroot", "learning_rate_warmup": 10,
            "learning_rate_peak": 0.003,
            "validation_freq": steps // 2, "logging_freq": 10, "early_stopping_metric": "loss",
        },
        "model": {"encoder": stack, "decoder": stack},
    }  # fmt: skip
    (folder / "config.yaml").write_text(json.dumps(config))


def test_the_recipe_records_the_text_and_changes_no_weight(tmp_path):
    pairs = [(pair.source, pair.target) for pair in synthetic.generate(2000)]
    for name, module in (("plain", "joeynmt"), ("recorded", "examples.train_joeynmt")):
        write_config(tmp_path, name, pairs)
        # JoeyNMT sets its seed only after it has initialized the weights.
        code = "import runpy, torch; torch.manual_seed(0); "
        code += f"runpy.run_module({module!r}, None, '__main__')"
        said = helpers.run("python", "-c", code, "train", "config.yaml", "-t", cwd=tmp_path)
        assert "ranklens:" not in said
    plain, recorded = (
        torch.load(tmp_path / name / "latest.ckpt", weights_only=False)["model_state"]
        for name in ("plain", "recorded")
    )
    torch.testing.assert_close(recorded, plain, rtol=0, atol=0)

    dump = analyze.load(tmp_path / "recorded" / "dumps")
    for row in dump.records.filter(split="train").head(50).collect().iter_rows(named=True):
        source, target = pairs[64 + int(row["example_id"])]
        assert dump.source_vocabulary.decode(row["input_ids"]).startswith(source)
        assert dump.vocabulary.decode([i for i in row["labels"] if i > 3]) == target
    assert [f.code for f in analyze.diagnose(dump).findings if f.severity != "note"] == []
