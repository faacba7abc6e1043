"""Each example runs offline on a tiny model, and its ids are the corpus's row numbers."""

import pytest

import analyze
from dumper import DumperCallback
from examples import accelerate_loop, finetune_chat, finetune_mlm, finetune_t5, two_vocabularies
from tests.dumper.adapters import helpers as h

SOURCES, TARGETS = h.texts(40), h.texts(40, seed=1)


def options(example, folder, model=None):
    corpus = folder / "pairs.tsv"
    corpus.write_text("".join(f"{a}\t{b}\n" for a, b in zip(SOURCES, TARGETS, strict=True)))
    arguments = [str(corpus), "--steps=3", "--batch-size=4", f"--output={folder / 'dump'}"]
    if model:
        words = h.tokenizer()
        words.chat_template = h.CHAT
        words.save_pretrained(folder / "model")
        model().save_pretrained(folder / "model")
        arguments.append(f"--model={folder / 'model'}")
    return example.parse(arguments)


def assert_recorded(dump, exact=True):
    batches = h.micro_batches(dump)
    assert batches["loss"].to_list() == pytest.approx(batches["nll"].to_list(), rel=1e-4)
    assert len(h.records(dump, "probe"))
    if exact:
        decode = analyze.load(dump).vocabulary.decode
        for name, labels in h.records(dump).select("example_id", "label_id").rows():
            assert len(labels) > 3
            assert TARGETS[int(name) - 1].endswith(decode(labels).strip())


@pytest.mark.parametrize(
    ("example", "model"),
    [(finetune_t5, h.seq2seq), (finetune_chat, h.causal), (finetune_mlm, h.masked)],
)
def test_fine_tunes(tmp_path, dump, example, model):
    trainer, probes = example.build(options(example, tmp_path, model))
    DumperCallback(dump, id_column="row", probes=probes, strict=True).attach(trainer)
    trainer.train()
    assert_recorded(dump, exact=example is not finetune_mlm)
    assert len(h.records(dump, "eval"))


def test_accelerate_loop(tmp_path, dump):
    accelerate_loop.train(options(accelerate_loop, tmp_path, h.causal))
    assert_recorded(dump)
    assert h.micro_batches(dump)["step"].to_list() == [1, 1, 2, 2, 3]
    assert len(h.scalars(dump, "grad_norm")) == len(h.scalars(dump, "learning_rate")) == 3


def test_two_vocabularies(tmp_path, dump):
    two_vocabularies.train(options(two_vocabularies, tmp_path))
    assert_recorded(dump)
    name, ids = h.records(dump).select("example_id", "input_ids").row(0)
    assert analyze.load(dump).source_vocabulary.decode(ids) == SOURCES[int(name) - 1]


def test_a_missing_corpus_gets_one_line(tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        two_vocabularies.train(two_vocabularies.parse([str(tmp_path / "absent.tsv")]))
    [line] = capsys.readouterr().err.splitlines()
    assert "absent.tsv" in line
