"""A small BART and its tokenizer, both made from nothing but the corpus."""

import json
from collections.abc import Iterable

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import BartConfig, BartForConditionalGeneration, PreTrainedTokenizerFast

MAX_TOKENS = 256
_SPECIALS = ["<pad>", "<s>", "</s>"]
# Merges stay inside a word; each digit and punctuation mark stands alone.
_WORD = r"▁?[\p{L}\p{M}]+|▁?[^▁]"


def train_tokenizer(texts: Iterable[str], size: int = 8000) -> PreTrainedTokenizerFast:
    """One BPE vocabulary for both sides. Unseen characters fall back to bytes."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Metaspace(prepend_scheme="never"),
            pre_tokenizers.Split(Regex(_WORD), "isolated"),
        ]
    )
    fixed = _SPECIALS + [f"<0x{byte:02X}>" for byte in range(256)]
    trainer = trainers.BpeTrainer(
        vocab_size=size - len(fixed), min_frequency=2, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    # The trainer cannot reserve byte tokens without making them special, so add them after.
    learned = json.loads(tokenizer.to_str())["model"]
    vocabulary = {piece: i for i, piece in enumerate([*fixed, *learned["vocab"]])}
    merges = [tuple(merge) for merge in learned["merges"]]
    tokenizer.model = models.BPE(vocabulary, merges, byte_fallback=True)
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", vocabulary["</s>"])]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token="<pad>",
        bos_token="<s>",
        eos_token="</s>",
        model_max_length=MAX_TOKENS,
    )


def new_model(
    tokenizer: PreTrainedTokenizerFast, width: int = 128, layers: int = 1, dropout: float = 0.1
) -> BartForConditionalGeneration:
    config = BartConfig(
        vocab_size=len(tokenizer),
        d_model=width,
        encoder_layers=layers,
        decoder_layers=layers,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_ffn_dim=2 * width,
        decoder_ffn_dim=2 * width,
        dropout=dropout,
        # BART's 0.02 suits a width of 1,024. Narrow models need more to start using the source.
        init_std=0.05,
        max_position_embeddings=MAX_TOKENS,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.bos_token_id,
        forced_eos_token_id=None,
    )
    return BartForConditionalGeneration(config)
