"""Reports whose cause lies after a sound training run. Each function is named as in reports.tsv."""

import shutil
from pathlib import Path
from typing import Any

import peft
import torch
import transformers as hf
from safetensors.torch import load_file, save_file
from tokenizers import normalizers

from benchmarks.first_try.bench import Bench, Outcome, by_stopping, chat_loss, load, with_lora
from benchmarks.first_try.data import Row, prompt_ids
from benchmarks.first_try.training import train_translator

DEFAULT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ 'Human: ' + message.content + '\n' if message.role == 'user'"
    " else 'Assistant: ' + message.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ 'Assistant: ' }}{% endif %}"
)


def no_stop_token_saved(bench: Bench, broken: bool) -> Outcome:
    run, tokenizer = bench.healthy_full(), bench.tokenizer()
    served = run / "saved"
    if broken:
        model = load(served)
        model.config.eos_token_id = model.generation_config.eos_token_id = None
        served = bench.export("no-stop-token-saved", model)
    prompts = [prompt_ids(tokenizer, question) for question, _ in bench.unseen[:20]]
    return by_stopping(run, served, prompts)


def instruction_left_out(bench: Bench, broken: bool) -> Outcome:
    """The mistake is in the code that calls the model, so the twin has the same dump and folder."""
    run = bench.healthy_lora()
    pairs = bench.texts.new_task(0, 100, instruction="") if broken else bench.unseen
    return Outcome(run, run / "saved", "held-out loss", chat_loss(run / "saved", pairs))


def other_template(bench: Bench, broken: bool) -> Outcome:
    run = bench.healthy_lora()
    if not broken:
        return bench.by_loss(run)
    tokenizer = bench.tokenizer()
    tokenizer.chat_template = DEFAULT_TEMPLATE
    return bench.by_loss(run, bench.export("other-template", load(run / "saved"), tokenizer))


def module_not_saved(bench: Bench, broken: bool) -> Outcome:
    """The checkpoint leaves out the layers, so they are loaded from the base model."""
    run = bench.healthy_full()
    if not broken:
        return bench.by_loss(run)
    trained, model = load(run / "saved").state_dict(), load(bench.chat)
    kept = {name: weight for name, weight in trained.items() if ".layers." not in name}
    model.load_state_dict(kept, strict=False)
    return bench.by_loss(run, bench.export("module-not-saved", model))


def adapter_not_merged(bench: Bench, broken: bool) -> Outcome:
    run = bench.healthy_lora()
    if not broken:
        return bench.by_loss(run, _merged(bench, "merged", load(bench.chat)))
    served = bench.export("adapter-not-merged", load(bench.chat))
    load(run / "saved").save_pretrained(served / "lora_adapter")
    return bench.by_loss(run, served)


def merged_into_4_bit(bench: Bench, broken: bool) -> Outcome:
    """Rounded to 2 bits in blocks of 64, since 3 or 4 bits do this tiny model no harm."""
    base = load(bench.chat)
    if broken:
        for layer in base.model.layers.modules():
            if isinstance(layer, torch.nn.Linear):
                blocks = layer.weight.data.view(-1, 64)
                step = blocks.abs().amax(1, keepdim=True)
                blocks.copy_((blocks / step).round() * step)
    name = "merged-into-4-bit" if broken else "merged-16-bit"
    return bench.by_loss(bench.healthy_lora(), _merged(bench, name, base.half()))


def _merged(bench: Bench, name: str, base: Any) -> Path:
    adapter = peft.PeftModel.from_pretrained(base, bench.healthy_lora() / "saved")
    return bench.export(name, adapter.merge_and_unload())


@torch.no_grad()
def adapter_skipped_in_decoding(bench: Bench, broken: bool) -> Outcome:
    """A model in memory stands in for the server, whose CUDA graphs run the one-token steps."""
    run, tokenizer = bench.healthy_lora(), bench.tokenizer()
    model = load(run / "saved")

    def skip_adapter(layer: Any, inputs: Any, output: torch.Tensor) -> torch.Tensor:
        return layer.base_layer(*inputs) if output.shape[1] == 1 else output

    for layer in model.modules():
        if broken and isinstance(layer, peft.tuners.lora.Linear):
            layer.register_forward_hook(skip_adapter)
    losses = []
    for question, answer in bench.unseen[:30]:
        ids, cache = prompt_ids(tokenizer, question), None
        for label in tokenizer.encode(answer + tokenizer.eos_token):
            output = model(input_ids=torch.tensor([ids]), past_key_values=cache, use_cache=True)
            losses.append(-output.logits[0, -1].log_softmax(-1)[label].item())
            ids, cache = [label], output.past_key_values
    return Outcome(run, model, "held-out loss, token by token", sum(losses) / len(losses))


def case_not_lowered(bench: Bench, broken: bool) -> Outcome:
    run = _train_classifier(bench)
    served = run / "saved"
    if broken:
        served = _copy(bench, run, "case-not-lowered")
        bench.tokenizer().save_pretrained(served)
    return _by_errors(bench, run, served)


def head_not_saved(bench: Bench, broken: bool) -> Outcome:
    run = _train_classifier(bench)
    served = run / "saved"
    if broken:
        served = _copy(bench, run, "head-not-saved")
        weights = load_file(run / "saved" / "adapter_model.safetensors")
        weights["base_model.model.score.weight"] = _classifier(bench, seed=1).score.weight.data
        save_file(weights, served / "adapter_model.safetensors")
    return _by_errors(bench, run, served)


def _classifier(bench: Bench, seed: int = 0) -> Any:
    torch.manual_seed(seed)
    return hf.AutoModelForSequenceClassification.from_pretrained(str(bench.chat), num_labels=2)


def _sentences(bench: Bench, tokenizer: Any) -> list[Row]:
    """Questions and statements in turn, without the final punctuation mark."""
    english = [text for text, _ in bench.texts.short[:8000]]
    statements, questions = ([text for text in english if text[-1] == mark] for mark in ".?")
    return [
        {**tokenizer(text[:-1]), "labels": label}
        for pair in zip(statements, questions, strict=False)
        for label, text in enumerate(pair)
    ]


def _train_classifier(bench: Bench) -> Path:
    tokenizer = bench.tokenizer()
    tokenizer.backend_tokenizer.normalizer = normalizers.Lowercase()
    rows, model = _sentences(bench, tokenizer), with_lora(_classifier(bench), "SEQ_CLS")
    collator = hf.DataCollatorWithPadding(tokenizer)
    return bench.train("classifier", model, tokenizer, (rows[264:], rows[200:264]), collator)


@torch.no_grad()
def _by_errors(bench: Bench, run: Path, served: Path) -> Outcome:
    tokenizer = hf.AutoTokenizer.from_pretrained(served)
    model = peft.PeftModel.from_pretrained(_classifier(bench), served).eval()
    batch = hf.DataCollatorWithPadding(tokenizer)(_sentences(bench, tokenizer)[:200])
    wrong = model(**batch).logits.argmax(-1) != batch["labels"]
    return Outcome(run, served, "held-out error rate", wrong.float().mean().item())


def generation_limit(bench: Bench, broken: bool) -> Outcome:
    """In the report the limit came with the base model. Here it is set after the twin's run."""
    run = train_translator(bench)
    served = run / "saved"
    if broken:
        served = _copy(bench, run, "generation-limit")
        hf.GenerationConfig.from_pretrained(served, max_length=20).save_pretrained(served)
    tokenizer = hf.AutoTokenizer.from_pretrained(served)
    sources = [english for english, _ in bench.texts.long[:50]]
    batch = tokenizer(sources, padding=True, return_tensors="pt")
    output = hf.AutoModelForSeq2SeqLM.from_pretrained(served).generate(**batch)
    cut = (output[:, 1:] != tokenizer.eos_token_id).all(1)
    return Outcome(run, served, "answers that are cut off", cut.float().mean().item())


def _copy(bench: Bench, run: Path, name: str) -> Path:
    return shutil.copytree(run / "saved", bench.folder / "exports" / name, dirs_exist_ok=True)
