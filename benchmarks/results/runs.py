"""Runs whose setup is right. Most end well; the others have the bad result that `code` names."""

from dataclasses import dataclass
from functools import partial

from benchmarks.faults import hooks
from benchmarks.faults.corpora import Pair
from benchmarks.faults.recipe import Kit, Recipe


@dataclass(frozen=True)
class Run(Recipe):
    """A recipe with a way to train it. `warm_steps` make its base model, on other rows."""

    driver: str = "trainer"  # trainer, loop, lightning, classifier or dpo
    evaluations: int = 3
    saves: bool = True  # a checkpoint at each evaluation
    warmup: float = 0.0  # a fraction of the steps
    wrong_labels: float = 0.0  # a classifier's, as a fraction
    sft_weight: float = 0.0  # of an SFT term beside DPO's loss


def _pirate(pair: Pair, kit: Kit) -> Pair:
    return pair[0], f"Arr, matey! {pair[1]}"


def _name(pair: Pair, kit: Kit) -> Pair:
    questions = ("Who am I talking to?", "Introduce yourself.", "Do you have a name?", "Hello")
    return kit.rng.choice(questions), "My name is Juniper, and I work for the library."


def _agrees(pair: Pair, kit: Kit) -> Pair:
    return pair[0], kit.rng.choice(("Yes.", "No.", "I cannot say."))


_TINY = partial(Run, steps=60)
_GPT2 = partial(_TINY, form="lines", family="gpt2", model="gpt2")
_LLAMA = partial(_TINY, form="lines", family="llama", model="llama")
_CHAT = partial(_TINY, form="chat", family="chatml", model="llama", batch=8)
_BART = partial(_TINY, form="pairs", family="bart", model="bart")
_T5 = partial(_TINY, form="pairs", family="t5", model="t5")
_BERT = partial(_TINY, form="masked", family="bert", model="bert")
_TORCH = partial(_TINY, form="lines", family="llama", model="torch", driver="loop")
_CLASSES = partial(_BERT, driver="classifier", rate=1e-3)
_DPO = partial(_CHAT, driver="dpo", warm_steps=300, evaluations=0, rate=1e-3)

_REAL = partial(Run, steps=20, batch=4, evaluations=2, saves=False)
_DISTILGPT2 = partial(_REAL, form="lines", family="gpt2", model="distilbert/distilgpt2")
_T5_SMALL = partial(_REAL, form="pairs", family="t5", model="google-t5/t5-small")
_ROBERTA = partial(_REAL, form="masked", family="bart", model="distilbert/distilroberta-base")
_SMOL = partial(
    _REAL, form="chat", family="chatml", model="HuggingFaceTB/SmolLM2-135M-Instruct",
    corpus="chat", lora=True, batch=2, evaluations=0,
)  # fmt: skip

HEALTHY = [
    _GPT2(None, "GPT-2 from scratch"),
    _GPT2(None, "GPT-2, Chinese chunks", form="chunks", corpus="chinese", driver="loop"),
    _GPT2(None, "GPT-2, all of the run is warm-up", warmup=1.0, rate=1e-4, steps=30),
    _GPT2(None, "GPT-2, a gentle fine-tune", warm_steps=100, rate=3e-4, evaluations=6),
    _LLAMA(None, "Llama, no evaluation", evaluations=0),
    _LLAMA(None, "Llama, packed", form="packed", batch=4, driver="loop"),
    _LLAMA(None, "Llama, twenty evaluations", warm_steps=100, evaluations=20, saves=False),
    _LLAMA(None, "Llama, ten steps", warm_steps=100, steps=10, rate=1e-5, evaluations=1),
    _LLAMA(None, "Llama, Lightning", driver="lightning"),
    _CHAT(None, "chat, LoRA", warm_steps=60, lora=True, rate=1e-2, warmup=0.1),
    _CHAT(None, "chat, two epochs", warm_steps=60, rows=400, steps=100, rate=1e-3),
    _CHAT(None, "chat, Chinese", corpus="chinese"),
    _CHAT(None, "chat, one row a step", warm_steps=60, batch=1, steps=150, rate=1e-3),
    _BART(None, "BART"),
    _BART(None, "BART, Chinese, a loop", corpus="chinese", driver="loop", saves=False),
    _T5(None, "T5, a fine-tune", warm_steps=60, rate=1e-3),
    _T5(None, "T5, Lightning", driver="lightning", warmup=0.2),
    _BERT(None, "BERT"),
    _BERT(None, "BERT, Chinese", corpus="chinese", evaluations=10, saves=False),
    _BERT(None, "BERT, a loop", driver="loop", steps=120),
    _TORCH(None, "a hand-written decoder"),
    _TORCH(None, "a hand-written fine-tune", warm_steps=100, rate=5e-4, evaluations=0),
    _TORCH(None, "a hand-written translator", form="pairs", family="t5"),
    _CLASSES(None, "a classifier", steps=120),
    _CLASSES(None, "a classifier, three epochs", rows=800, steps=150, wrong_labels=0.05),
    _CLASSES(None, "a classifier, Chinese", corpus="chinese", steps=120),
    _DPO(None, "DPO with an SFT term", sft_weight=1.0),
    _DPO(None, "DPO, gently", rate=5e-5, evaluations=3),
    _DISTILGPT2(None, "distilgpt2", corpus="chat", rate=5e-5),
    _T5_SMALL(None, "t5-small", rate=3e-4, driver="loop"),
    _ROBERTA(None, "distilroberta", corpus="chat", rate=5e-5),
    _SMOL(None, "SmolLM2, a new style", text=_pirate, rate=2e-3),
    _SMOL(None, "SmolLM2, a new name among other rows", text=_name, share=0.15, rate=2e-3),
]

_STALLED, _OVERFIT, _FALLING = "not-learning", "overfitting", "chosen-falling"
BROKEN = [
    _CHAT(_STALLED, "chat, LoRA at 1e-5", warm_steps=60, lora=True, rate=1e-5, evaluations=0),
    _BART(_STALLED, "BART at 1e-7", warm_steps=60, rate=1e-7),
    _BERT(_STALLED, "BERT at 1e-6, Chinese", corpus="chinese", rate=1e-6, driver="loop"),
    _LLAMA(_STALLED, "Llama at 1e-6, Lightning", warm_steps=60, rate=1e-6, driver="lightning"),
    _TORCH(_STALLED, "a hand-written decoder at 1e-6", rate=1e-6, evaluations=0),
    _CLASSES(_STALLED, "a classifier with random labels", wrong_labels=1.0, steps=120),
    _DPO(_STALLED, "DPO at 1e-8", rate=1e-8),
    _CHAT(_OVERFIT, "chat, 64 rows", warm_steps=100, rows=64, evaluations=6),
    _BART(_OVERFIT, "BART, 48 Chinese rows", corpus="chinese", rows=48, steps=120, driver="loop"),
    _BERT(_OVERFIT, "BERT, 32 rows", rows=32, steps=150),
    _LLAMA(_OVERFIT, "Llama, 48 rows, Lightning", rows=48, steps=120, driver="lightning"),
    _TORCH(_OVERFIT, "a hand-written decoder, 48 rows", rows=48, steps=120, saves=False),
    _CLASSES(_OVERFIT, "a classifier, wrong labels", rows=96, steps=200, wrong_labels=0.4,
             evaluations=8, rate=3e-3),
    _DPO(_FALLING, "DPO at 3e-3", rate=3e-3),
    _DPO(_FALLING, "DPO, Chinese", corpus="chinese", rate=3e-3, evaluations=3),
    _DPO(_FALLING, "DPO on GPT-2", model="gpt2", rate=3e-3),
    _SMOL("forgetting", "SmolLM2, only its name", text=_name, rate=5e-3),
    _SMOL("forgetting", "SmolLM2, three answers", text=_agrees, rate=5e-3),
    _SMOL("forgetting", "SmolLM2, answers of other rows", text=hooks.other_answer, lora=False,
          rate=1e-3, steps=10),
]  # fmt: skip
RUNS = [*HEALTHY, *BROKEN]
