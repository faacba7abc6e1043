import pytest
import torch
import transformers

from analyze.errors import RanklensError
from analyze.models.entailment import EntailmentModel
from analyze.models.options import ScoreOptions
from tests.analyze.models.helpers import wordpiece_tokenizer

WORDS = ("dog", "hound", "animal", "cat")
ENTAILS = {("dog", "hound"), ("hound", "dog"), ("dog", "animal")}


def save(folder, labels):
    """A tiny classifier that has learned `ENTAILS`."""
    tokenizer = wordpiece_tokenizer(list(WORDS))
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    config = transformers.BertConfig(
        vocab_size=len(tokenizer),
        max_position_embeddings=12,
        intermediate_size=32,
        **sizes,
        **dropout,
        id2label=dict(enumerate(labels)),
        initializer_range=0.3,
    )
    model = transformers.BertForSequenceClassification(config)
    pairs = [(a, b) for a in WORDS for b in WORDS]
    batch = tokenizer(*map(list, zip(*pairs, strict=True)), return_tensors="pt")
    wanted = torch.tensor([int(pair in ENTAILS or pair[0] == pair[1]) for pair in pairs])
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(120):
        model(**batch, labels=wanted).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_both_directions_must_hold_and_the_model_must_see_the_difference(tmp_path):
    model = EntailmentModel(save(tmp_path, ["neutral", "ENTAILMENT"]), ScoreOptions())
    pairs = [("dog", "hound"), ("dog", "animal"), ("animal", "dog"), ("dog", "cat")]
    assert model.are_equivalent(pairs, 0.8) == [True, False, False, False]
    hidden = [("zebra", "yak"), ("dog " * 9 + "dog", "dog " * 9 + "cat")]
    assert model.are_equivalent(hidden, 1e-9) == [False, False]


def test_another_classifier_is_refused(tmp_path):
    with pytest.raises(RanklensError, match="entailment"):
        EntailmentModel(save(tmp_path, ["negative", "positive"]), ScoreOptions())
