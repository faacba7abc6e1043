"""The wording for each way in which an export's weights can differ."""

from collections.abc import Sequence

from analyze.verify.findings import FINETUNE_MISSING, WEIGHTS_DIFFER, Mismatch
from reports.locale import Phrase, join_list, join_sentences, tr


def finetune_missing(seen: Phrase) -> Mismatch:
    fix = tr(
        "The adapter was probably saved empty, or was not merged or loaded, or the base model's "
        "folder was exported. Check the size of adapter_model.safetensors, and save the model that "
        "merge_and_unload() returns. On a server, choose the adapter with --served-model."
    )
    return Mismatch(FINETUNE_MISSING, "base-model", tr("This is the base model"), seen, fix)


def untrained_classifier(difference: float) -> Mismatch:
    """A random head hides whatever the layers below it have learned."""
    seen = tr(
        "The export's scores are like those before training. Its log-probabilities differ from "
        "the trained model's by {difference:.3f} on average.",
        difference=difference,
    )
    fix = tr(
        "The classification head was probably not saved or not loaded. With LoRA, set task_type "
        "in LoraConfig, or list the head in modules_to_save. Otherwise the adapter is empty or was "
        "not merged, or the base model's folder was exported."
    )
    title = tr("The trained head, or the whole fine-tune, is missing")
    return Mismatch(FINETUNE_MISSING, "base-model", title, seen, fix)


def scaled_up(seen: Phrase) -> Mismatch:
    fix = tr(
        "The adapter was probably merged twice, or loaded on a model that already contains it, or "
        "lora_alpha is too high. Merge it once into the original base model, with the "
        "adapter_config.json of the checkpoint."
    )
    title = tr("The fine-tune is applied too strongly")
    return Mismatch(WEIGHTS_DIFFER, "scaled-up", title, seen, fix)


def scaled_down(seen: Phrase) -> Mismatch:
    fix = tr(
        "The adapter's scale is probably too low (lora_alpha, r or use_rslora changed), or some of "
        "its layers were not saved, or it was merged into low-precision weights. Merge in float32, "
        "with the adapter_config.json of the checkpoint. An early checkpoint that this run did not "
        "record looks the same."
    )
    title = tr("Only a part of the fine-tune is there")
    return Mismatch(WEIGHTS_DIFFER, "scaled-down", title, seen, fix)


def added_tokens(tokens: Sequence[str], at_them: float, elsewhere: float) -> Mismatch:
    seen = tr(
        "The log-probabilities differ by {at_them:.2f} on average at {tokens}, and by "
        "{elsewhere:.3f} at ordinary tokens.",
        tokens=join_list(tokens[:5]),
        at_them=at_them,
        elsewhere=elsewhere,
    )
    title = tr("The errors are at added tokens")
    return Mismatch(WEIGHTS_DIFFER, "added-tokens", title, seen, _SAVE_EMBEDDINGS)


def small_vocabulary(size: int, largest_id: int) -> Mismatch:
    seen = tr(
        "The export has embeddings for {size:,} tokens, and training used the token id {id:,}.",
        size=size,
        id=largest_id,
    )
    title = tr("The vocabulary is smaller than in training")
    return Mismatch(WEIGHTS_DIFFER, "vocabulary-size", title, seen, _SAVE_EMBEDDINGS)


def random_weights(names: Sequence[str], seen: Phrase) -> Mismatch:
    lacking = tr(
        "Weights that its files lack are initialized at random: {name} ({count:,} in all).",
        name=names[0],
        count=len(names),
    )
    fix = tr(
        "The weights were probably saved under other names, as from a model that is wrapped by "
        "torch.compile, DistributedDataParallel or PEFT, or without the head. Unwrap or merge the "
        "model, and then call save_pretrained."
    )
    title = tr("Some weights were not saved")
    return Mismatch(WEIGHTS_DIFFER, "random-weights", title, join_sentences([lacking, seen]), fix)


def not_finite(count: int, total: int) -> Mismatch:
    seen = tr("The logits are NaN at {count:,} of {total:,} tokens.", count=count, total=total)
    fix = tr("The model probably overflows in float16. Export and run it in bfloat16 or float32.")
    return Mismatch(WEIGHTS_DIFFER, "not-finite", tr("The outputs are not numbers"), seen, fix)


def coarse_quantization(seen: Phrase) -> Mismatch:
    fix = tr(
        "Verify the model before quantization. If that passes, quantize with more bits. If it does "
        "not, its result names the cause."
    )
    title = tr("The difference is larger than usual for quantization")
    return Mismatch(WEIGHTS_DIFFER, "quantization", title, seen, fix)


def other_weights(seen: Phrase) -> Mismatch:
    fix = tr(
        "Check that the export comes from this run (see --run) and from a step at which it saved a "
        "checkpoint, that an adapter is applied once and to the base model that it was trained "
        "on, and that config.json is unchanged."
    )
    title = tr("The weights match no checkpoint of this run")
    return Mismatch(WEIGHTS_DIFFER, "other-weights", title, seen, fix)


def class_names(index: int, trained: str, exported: str) -> Mismatch:
    seen = tr(
        "Class {index} was {trained!r} in training, and is {exported!r} in the export.",
        index=index,
        trained=trained,
        exported=exported,
    )
    fix = tr("Set id2label and label2id in config.json to those of training.")
    return Mismatch(WEIGHTS_DIFFER, "class-names", tr("The classes have other names"), seen, fix)


_SAVE_EMBEDDINGS = tr(
    "The embeddings of the added tokens were probably not saved. Resize the embeddings before you "
    "load an adapter, and save it with save_embedding_layers=True. In LoraConfig, list the tokens "
    "in trainable_token_indices, or embed_tokens and lm_head in modules_to_save."
)
