"""Fixes for a run of a framework, whose user writes a configuration and not the training code."""

from reports.document import Public
from reports.locale import Phrase, tr

# By the name in the run's settings: how each framework spells the options that the fixes name.
_OPTIONS = {
    "LLaMA-Factory": {
        "template": "template",
        "length": "cutoff_len",
        "answers_only": "train_on_prompt: false",
        "no_packing": "packing: false",
    },
    "ms-swift": {
        "template": "--template",
        "length": "--max_length",
        "answers_only": "--loss_scale default",
        "no_packing": "--packing false --padding_free false",
    },
    "Axolotl": {
        "template": "chat_template",
        "length": "sequence_len",
        "answers_only": "train_on_inputs: false",
        "no_packing": "sample_packing: false",
    },
}


def framework_fix(framework: str, code: str) -> Phrase | None:
    """The fix for a finding in the framework's own options, or None if the usual fix serves.

    Args:
        framework: The framework's name, from the run's settings.
        code: The finding's code.
    """
    if framework not in _OPTIONS:
        return None
    name, options = Public(framework), {k: Public(v) for k, v in _OPTIONS[framework].items()}
    match code:
        case "template-mismatch":
            return tr(
                "In {name}, set {option} to the model's own template. Keep the messages as plain "
                "text, and use the same system message as at inference.",
                name=name,
                option=options["template"],
            )
        case "eos-masked" | "eos-missing" | "padding-in-loss":
            return tr(
                "In {name}, set {option} to the model's own template. Check that the tokenizer's "
                "EOS token ends the answers, and that its pad token is another token.",
                name=name,
                option=options["template"],
            )
        case "bos-doubled" | "bos-missing" | "loss-mask-misplaced" | "tool-output-in-loss":
            return tr(
                "In {name}, set {option} to the model's own template. Give each message its "
                "correct role, and remove special tokens from the dataset's text.",
                name=name,
                option=options["template"],
            )
        case "no-targets" | "prompt-truncated" | "targets-truncated":
            return tr(
                "In {name}, raise {option}, or remove the examples that do not fit.",
                name=name,
                option=options["length"],
            )
        case "prompt-in-loss":
            return tr(
                "To train only on the answers in {name}, use a chat dataset and set {option}.",
                name=name,
                option=options["answers_only"],
            )
        case "examples-interfere":
            return tr(
                "In {name}, use FlashAttention for packed examples, or set {option}.",
                name=name,
                option=options["no_packing"],
            )
    return None
