"""Broken and healthy runs for the checks of chats, of the data and of sudden changes."""

from functools import partial

from benchmarks.faults import chats, orders
from benchmarks.faults import hooks as h
from benchmarks.faults.broken import BART, BERT, CHAT, GPT2, LLAMA, T5
from benchmarks.faults.recipe import Recipe


def data_runs() -> list[Recipe]:
    chat, pairs, lines = (partial(kind, steps=8, every=1) for kind in (CHAT, T5, LLAMA))
    template, stop, cut = "template-mismatch", "stop-token-mismatch", "prompt-truncated"
    tool, odd, change = "tool-output-in-loss", "data-implausible", "unexplained-change"
    return [
        chat(template, "Alpaca rows for a ChatML tokenizer", chat=chats.in_alpaca),
        chat(template, "applied twice in a tenth", chat=chats.templated_twice, share=0.1),
        chat(template, "no line break between turns", chat=chats.without_line_breaks),
        chat(stop, "a base model's EOS", family="chatml-base"),
        chat(stop, "a stop in mid-answer", chat=chats.stop_in_mid_answer),
        chat(cut, "the header is cut off", chat=chats.question_cut),
        chat(cut, "cut from the left", family="alpaca", example=h.keep(slice(-64, None))),
        pairs(cut, "sources at a cap", example=h.cut_source),
        chat(tool, "a tool's turn", chat=chats.with_tool("tool", True)),
        chat(tool, "a tool's turn as the user's", chat=chats.with_tool("user", True)),
        chat("turns-unlearned", "the last of two", chat=chats.last_of(2)),
        chat("turns-unlearned", "the last of three, a fifth", chat=chats.last_of(3), share=0.2),
        lines("eval-in-train", "a slice of the training set", rows=128, held_out=0.0),
        pairs("eval-in-train", "a quarter of the rows", rows=128, held_out=0.75),
        lines("rows-duplicated", "a fallback row", order=orders.with_a_fallback),
        BART("rows-duplicated", "a file listed twice", order=orders.listed_twice, rows=400),
        pairs(odd, "a fifth untranslated", text=lambda pair, kit: (pair[0], pair[0]), share=0.2),
        chat(odd, "one answer", text=h.answer(lambda text: "response")),
        lines(odd, "letter by letter", text=h.answer(" ".join)),
        BERT(odd, "labels taken after masking", example=h.labels_after_masking, steps=8),
        GPT2(change, "an easy source runs out", order=orders.easy_source_runs_out, steps=120),
        LLAMA(change, "a layer is reset", tamper=h.reset_head, warm_steps=200, onset=40, steps=80),
        chat(None, "a masked tool's turn", chat=chats.with_tool("tool", False)),
        chat(None, "a masked tool's turn as the user's", chat=chats.with_tool("user", False)),
        chat(None, "a recurring short answer", text=h.answer(lambda text: "Yes."), share=0.5),
        pairs(None, "a copy task", text=h.copied_words),
        pairs(None, "a held-out evaluation", rows=128, held_out=1.0),
        BART(None, "epochs that end in a part of a batch", rows=760, batch=24, steps=100),
    ]  # fmt: skip
