import csv
import json
import zlib

import numpy as np
import pytest

from analyze.models import embeddings
from analyze.synonyms.build import Text, find_synonyms
from analyze.synonyms.files import read_thesaurus
from tests.analyze.models.helpers import analyze, save_model, wordpiece_tokenizer
from tests.analyze.synonyms.helpers import pair, unordered
from tests.analyze.synonyms.parallel import parallel_rows, write_rows

# As a real encoder does, this one confuses siblings with synonyms.
ALIKE = (
    "咽痛 喉咙痛 咽 喉咙", "放疗 放射治疗", "乳腺癌 胰腺癌 乳 胰", "乙肝 丙肝", "renal kidney",
    "ibuprofen naproxen", "lawyer attorney", "sofa couch",
)  # fmt: skip


def encoder(texts):
    def vector(word):
        group = next((group for group in ALIKE if word in group.split()), word)
        return np.random.default_rng(zlib.crc32(group.encode())).normal(size=64)

    return np.array([sum(map(vector, text.split())) for text in texts], np.float32)


@pytest.fixture(scope="module")
def rows():
    return [Text(str(n), zh, en) for n, (en, zh) in enumerate(parallel_rows(), 1)]


@pytest.fixture(scope="module")
def found(rows):
    return find_synonyms(rows, encoder=encoder)


def test_terms_with_one_translation_are_trusted_in_both_languages(found):
    assert unordered(found.pairs.filter("trusted")) == {
        pair("咽痛", "喉咙痛"),
        pair("放疗", "放射治疗"),
        pair("renal failure", "kidney failure"),
    }
    assert unordered(found.pairs.filter("abbreviation")) == {pair("放疗", "放射治疗")}
    assert found.trust.level == "good"


def test_a_chinese_translation_that_one_row_uses_is_not_trusted(rows):
    loose = [row for row in rows if "喉咙痛" in row.text]
    kept = [row for row in rows if row not in loose[1:]]
    pairs = find_synonyms(kept, encoder=encoder).pairs
    assert pair("咽痛", "喉咙痛") in unordered(pairs.filter(~pairs["trusted"]))


def test_siblings_are_left_out_and_two_senses_are_not_trusted(found):
    assert not {pair("乳腺癌", "胰腺癌"), pair("乙肝", "丙肝")} & unordered(found.pairs)
    assert pair("溶液", "对策") in unordered(found.pairs.filter(~found.pairs["trusted"]))


def test_each_pair_says_why_and_shows_a_row(found, rows):
    for row in found.pairs.iter_rows(named=True):
        assert row["why"] and row["support"] > 0 and row["examples"]
        for example in row["examples"]:
            own = rows[int(example["example_id"]) - 1]
            assert example["before"] + example["word"] + example["after"] in (own.text, own.source)
    assert "sore throat" in found.pairs.filter(word="咽痛", synonym="喉咙痛")["why"].item()


def test_close_vectors_alone_are_never_trusted_and_a_list_rules_them_out():
    lines = ["Ask a lawyer.", "The attorney is here.", "Take ibuprofen or naproxen."]
    lines += ["It is chronic idiopathic gastritis.", "It is chronic idiopathic colitis."] * 2
    pairs = find_synonyms([Text("", line) for line in lines], None, encoder, language="en").pairs
    assert unordered(pairs) == {pair("lawyer", "attorney")}
    assert pairs["evidence", "trusted"].row(0) == ("vectors", False)


def test_a_dump_adds_its_evidence_to_that_of_the_corpus(thesaurus):
    lines = [Text("1", "The sofa is here."), Text("2", "The couch is there.")]
    columns = "word", "synonym", "score", "trusted"
    assert find_synonyms(mined=thesaurus).pairs[columns].equals(thesaurus.pairs[columns])
    both = find_synonyms(lines, thesaurus, encoder, language="en").pairs
    (row,) = (r for r in both.iter_rows(named=True) if r["word"] in ("sofa", "couch"))
    assert set(row["evidence"].split(", ")) == {"top-k", "vectors"} and row["trusted"]


def test_answers_are_not_taken_for_translations_of_their_prompts():
    rows = [Text(str(n), f"It is the {w}.", "What is the name of it?") for n, w in enumerate("ab")]
    rows.append(Text("3", "It is a tool.", "What is a software development kit (SDK)?"))
    found = find_synonyms(rows)
    assert unordered(found.pairs) == {pair("software development kit", "SDK")}
    assert found.pairs["examples"][0][0]["example_id"] == "3"


@pytest.fixture
def corpus(tmp_path):
    return write_rows(tmp_path / "pairs.tsv", parallel_rows())


def test_without_a_network_the_corpus_alone_is_used(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    result = analyze("synonyms", "--corpus", corpus, "-o", tmp_path / "out.tsv")
    assert result.exit_code == 0 and "from the corpus alone" in result.stderr
    read = {frozenset(own[:2]): own for own in read_thesaurus(tmp_path / "out.tsv")}
    own = read[pair("放疗", "放射治疗")]
    assert (own.trusted, own.abbreviation, own.field, own.language) == (True, True, True, "zh")
    assert read[pair("溶液", "对策")].trusted is False


def test_without_torch_only_a_named_model_is_an_error(corpus, monkeypatch):
    monkeypatch.setattr("analyze.models.options.find_spec", lambda name: None)
    assert "from the corpus alone" in analyze("synonyms", "--corpus", corpus).stderr
    result = analyze("synonyms", "--corpus", corpus, "--model", "some/encoder")
    assert result.exit_code == 2 and "needs torch" in result.stderr


def test_listed_terms_come_first_in_their_pairs_and_absent_ones_are_named(corpus, tmp_path):
    (tmp_path / "terms.txt").write_text("喉咙痛\nzebra\n", encoding="utf-8")
    result = analyze(
        "synonyms", "--corpus", corpus, "--terms", tmp_path / "terms.txt", "--no-model"
    )
    written = list(csv.DictReader(result.stdout.splitlines(), delimiter="\t"))
    assert [(row["word"], row["synonym"]) for row in written] == [("喉咙痛", "咽痛")]
    assert "do not occur in the corpus: zebra" in result.stderr


@pytest.mark.parametrize("task", ["masked", "seq2seq"])
def test_a_models_vector_is_the_mean_of_its_states_in_any_batch(tmp_path, task):
    save_model(tmp_path, task, wordpiece_tokenizer(["sore", "throat", "pain"]))
    encode = embeddings.load_encoder(str(tmp_path))
    texts = ["sore throat", "pain", "throat pain", "sore"]
    alone = np.concatenate([encode([text]) for text in texts])
    np.testing.assert_allclose(encode(texts), alone, atol=1e-4)


def test_a_model_alone_pairs_the_terms_of_a_list(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(embeddings, "load_encoder", lambda name, **settings: encoder)
    (tmp_path / "terms.txt").write_text("lawyer\nattorney\nsofa\ncouch\nverdict\n")
    given = ("--model", "any", "--terms", "terms.txt", "--format", "jsonl")
    for more, count in (((), 2), (("--pairs", 1), 1)):
        written = list(map(json.loads, analyze("synonyms", *given, *more).stdout.splitlines()))
        assert [row["evidence"] for row in written] == ["vectors"] * count
