"""The two tiny base models: a chat model and a translator. Each is pretrained once."""

import random
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from tokenizers import ByteLevelBPETokenizer, processors

from benchmarks.first_try.data import Row, Texts, chats, documents, translations

END_OF_TEXT, END_OF_TURN = "<|endoftext|>", "<|im_end|>"
RESERVED = [f"<|reserved_{number}|>" for number in range(16)]
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\n' + message.content + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
VOCABULARY, BATCH = 1500, 16


def pretrain_chat_model(texts: Texts, path: Path) -> None:
    pairs = texts.old_task(-7000, -1) + texts.questions[-1200:]
    sentences = [english for english, _ in texts.short[-16000:-7000]]
    plain = ["\n".join(sentences[at : at + 4]) + END_OF_TEXT for at in range(0, 9000, 4)]
    special = ["<pad>", END_OF_TEXT, END_OF_TURN, "<|im_start|>", *RESERVED]
    corpus = [f"user\n{question}\nassistant\n{answer}" for question, answer in pairs] + plain
    tokenizer = _tokenizer(corpus, special, eos_token=END_OF_TURN, chat_template=TEMPLATE)
    config = hf.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=96,
        intermediate_size=192,
        num_hidden_layers=2,
        num_attention_heads=4,
        tie_word_embeddings=True,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    model = hf.LlamaForCausalLM(config)
    _pretrain(model, tokenizer, chats(tokenizer, pairs) + documents(tokenizer, plain))
    with torch.no_grad():
        # In a large base model, the tokens that were never trained have nearly the same embedding.
        weight = model.get_input_embeddings().weight
        reserved = tokenizer.convert_tokens_to_ids(RESERVED)
        weight[reserved] = weight[reserved].mean(0) + 1e-4 * torch.randn_like(weight[reserved])
    save(path, model, tokenizer)


def pretrain_translator(texts: Texts, path: Path) -> None:
    pairs = texts.short[-5000:] + texts.long[-3000:]
    tokenizer = _tokenizer([" ".join(pair) for pair in pairs], ["<pad>", "</s>"], eos_token="</s>")
    tokenizer.backend_tokenizer.post_processor = processors.TemplateProcessing(
        single="$A </s>", special_tokens=[("</s>", tokenizer.eos_token_id)]
    )
    config = hf.BartConfig(
        vocab_size=len(tokenizer),
        d_model=64,
        encoder_layers=1,
        decoder_layers=1,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
        encoder_ffn_dim=128,
        decoder_ffn_dim=128,
        dropout=0.0,
        pad_token_id=tokenizer.pad_token_id,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        decoder_start_token_id=tokenizer.eos_token_id,
        forced_eos_token_id=None,
    )
    torch.manual_seed(0)
    model = hf.BartForConditionalGeneration(config)
    model.generation_config.max_length = 128
    _pretrain(model, tokenizer, translations(tokenizer, pairs))
    save(path, model, tokenizer)


def save(path: Path, model: Any, tokenizer: Any) -> Path:
    model.save_pretrained(path)
    tokenizer.save_pretrained(path)
    return path


def _tokenizer(corpus: list[str], special: list[str], **options: Any) -> Any:
    inner = ByteLevelBPETokenizer()
    inner.train_from_iterator(corpus, VOCABULARY, special_tokens=special, show_progress=False)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=inner._tokenizer, pad_token="<pad>", **options
    )


def _pretrain(model: Any, tokenizer: Any, rows: list[Row]) -> None:
    """One epoch. Rows of a similar length share a batch, which halves the time."""
    rows = sorted(rows, key=lambda row: len(row["labels"]))
    batches = [rows[at : at + BATCH] for at in range(0, len(rows), BATCH)]
    random.Random(0).shuffle(batches)
    collate = hf.DataCollatorForSeq2Seq(tokenizer)
    optimizer = torch.optim.AdamW(model.parameters(), lr=4e-3)
    schedule = hf.get_linear_schedule_with_warmup(optimizer, 20, len(batches))
    for batch in batches:
        model(**collate(batch)).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
