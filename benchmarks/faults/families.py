"""Small tokenizers in the manner of the well-known families, trained on a run's own text."""

import random
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers import PreTrainedTokenizerFast


@dataclass(frozen=True)
class Template:
    user: str
    user_end: str
    assistant: str
    assistant_end: str

    def jinja(self) -> str:
        return (
            "{% for m in messages %}{% if m.role == 'user' %}"
            f"{{{{ {self.user!r} + m.content + {self.user_end!r} }}}}{{% else %}}"
            f"{{{{ {self.assistant!r} + m.content + {self.assistant_end!r} }}}}"
            "{% endif %}{% endfor %}"
            f"{{% if add_generation_prompt %}}{{{{ {self.assistant!r} }}}}{{% endif %}}"
        )


CHATML = Template("<|im_start|>user\n", "<|im_end|>\n", "<|im_start|>assistant\n", "<|im_end|>\n")
INST = Template("[INST] ", " ", "[/INST]", "</s>")
ALPACA = Template("### Instruction:\n", "\n\n", "### Response:\n", "</s>")
SEPARATED = Template("", "", "<sep>", "</s>")
TAGS = {"en": ("eng_Latn", "en_XX"), "de": ("deu_Latn", "de_DE"), "zh": ("zho_Hans", "zh_CN")}


@dataclass(frozen=True)
class Family:
    scheme: str
    roles: dict[str, str]
    wrap: str = "$A"  # what encoding adds
    extra: tuple[str, ...] = ()
    template: Template | None = None
    has_chat_template: bool = False
    start: str = "eos"  # the role that starts the decoder
    size: int = field(default=1200, kw_only=True)


_END = "<|endoftext|>"
_PLAIN = {"pad": "<pad>", "bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_NO_BOS = {"pad": "<pad>", "eos": "</s>", "unk": "<unk>"}
_BERT = {"pad": "[PAD]", "unk": "[UNK]", "cls": "[CLS]", "sep": "[SEP]", "mask": "[MASK]"}
_IM = ("<|im_start|>", "<|im_end|>")
FAMILIES = {
    "gpt2": Family("bytes", dict.fromkeys(("pad", "bos", "eos", "unk"), _END)),
    "llama": Family("pieces", _PLAIN, "<s> $A", (), INST, True),
    "llama-pad-eos": Family("pieces", _PLAIN | {"pad": "</s>"}, "<s> $A", (), INST, True),
    "llama-pad-bos": Family("pieces", _PLAIN | {"pad": "<s>"}, "<s> $A", (), INST, True),
    "llama-pad-unk": Family("pieces", _PLAIN | {"pad": "<unk>"}, "<s> $A", (), ALPACA),
    "alpaca": Family("bytes", _PLAIN, "<s> $A", (), ALPACA),
    "separated": Family("bytes", _PLAIN, "<s> $A", ("<sep>",), SEPARATED),
    "chatml": Family("bytes", {"pad": _END, "eos": _IM[1]}, "$A", _IM, CHATML, True),
    "chatml-base": Family("bytes", {"pad": _END, "eos": _END}, "$A", _IM, CHATML, True),
    "bart": Family("bytes", _PLAIN | {"mask": "<mask>"}, "<s> $A </s>"),
    "t5": Family("pieces", _NO_BOS, "$A </s>", start="pad"),
    "words": Family("words", _PLAIN, "$A </s>", start="bos", size=1000),
    "nllb": Family("pieces", _NO_BOS, "$A </s>", tuple(tags[0] for tags in TAGS.values())),
    "mbart": Family("pieces", _NO_BOS, "$A </s>", tuple(tags[1] for tags in TAGS.values())),
    "bert": Family("wordpiece", _BERT, "[CLS] $A [SEP]"),
}


def train_tokenizer(family: Family, texts: list[str], seed: int) -> Any:
    """A transformers tokenizer whose special ids differ from seed to seed."""
    specials = list(dict.fromkeys([*family.roles.values(), *family.extra]))
    random.Random(seed).shuffle(specials)
    alphabet = sorted(set("".join(texts) + "[]{}<>|/#&;:'\"\n"))
    options: dict[str, Any] = {"special_tokens": specials, "show_progress": False}
    options["vocab_size"] = family.size + len(alphabet)
    unknown = family.roles.get("unk")
    trainer: Any
    if family.scheme == "bytes":
        core = Tokenizer(models.BPE())
        core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        core.decoder = decoders.ByteLevel()
        bytes_ = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(initial_alphabet=bytes_, **options)
    elif family.scheme == "pieces":
        core = Tokenizer(models.BPE(unk_token=unknown))
        core.pre_tokenizer = pre_tokenizers.Metaspace()
        core.decoder = decoders.Metaspace()
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **options)
    elif family.scheme == "wordpiece":
        core = Tokenizer(models.WordPiece(unk_token=unknown))
        core.normalizer = normalizers.BertNormalizer(lowercase=False)
        core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        core.decoder = decoders.WordPiece()
        options["vocab_size"] += len(alphabet)
        trainer = trainers.WordPieceTrainer(**options)
    else:
        core = Tokenizer(models.WordLevel(unk_token=unknown))
        core.pre_tokenizer = pre_tokenizers.Whitespace()
        trainer = trainers.WordLevelTrainer(**options)
    core.train_from_iterator(texts, trainer)
    added = [(piece, core.token_to_id(piece)) for piece in family.wrap.split() if piece != "$A"]
    core.post_processor = processors.TemplateProcessing(single=family.wrap, special_tokens=added)
    roles = {f"{role}_token": piece for role, piece in family.roles.items()}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=core, **roles)
    if family.template and family.has_chat_template:
        tokenizer.chat_template = family.template.jinja()
    return tokenizer


def markup(family: Family) -> Iterable[str]:
    """The template's own text, so that a tokenizer learns it as real ones have."""
    if template := family.template:
        text = template.user + template.user_end + template.assistant
        for special in (*family.extra, *family.roles.values()):
            text = text.replace(special, "")
        yield from [text] * 200
