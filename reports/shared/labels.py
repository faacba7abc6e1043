"""The renderers' own messages. `word` and the page's scripts fill in the blanks."""

from reports.document import Language, say
from reports.locale import tr, trc

WORDS = {
    "error": tr("Error"),
    "warning": tr("Warning"),
    "note": tr("Note"),
    "ok": tr("OK"),
    "source": tr("Source"),
    "input": tr("Input"),
    "decoder_input": tr("Decoder input"),
    "labels": tr("Labels"),
    "prediction": tr("Prediction"),
    "generated": tr("Generated"),
    "rejected": tr("Rejected"),
    "brackets": tr("⟦ ⟧ marks the place to look at. The brackets are not part of the text."),
    "teacher_forced": tr(
        "Teacher forcing: the model's top-1 token at each position, given the correct context"
    ),
    "position": tr("Position"),
    "label": tr("Label"),
    "rank": tr("Rank"),
    "rank_n": tr("rank {n}"),
    "label_rank": tr("Label rank"),
    "no_rank": tr("no rank: the logits are NaN or infinite"),
    "probability": tr("Probability"),
    "entropy_n": tr("entropy {n} nats"),
    "position_n": tr("position {n}"),
    "top": tr("Top-k predictions"),
    "step": tr("Step"),
    "step_n": tr("step {n}"),
    "example": tr("Example"),
    "bleu": tr("BLEU {n}"),
    "generated_bleu": tr("BLEU of the generated text {n}"),
    "first_choices": tr("{n} of {total} tokens correct"),
    "prompt": tr("not in the loss"),
    "special": tr("special token"),
    "padding": tr("padding"),
    "mask_n": tr("Masked token {n}"),
    "more_tokens": tr("… {n} tokens …"),
    "more_masks": tr("Show all {n} masked tokens"),
    "worst_targets": tr("Only the {n} worst-ranked of {total} target tokens are shown."),
    "first_rows": tr("Only the first {n} of {total} rows are shown."),
    "shown": tr("{n} of {total}"),
    "show_more": tr("Show more"),
    "no_match": tr("No results on this page."),
    "search": tr("Search"),
    "search_examples": tr("Search text or id"),
    "split": tr("Split"),
    "all_splits": tr("All splits"),
    "group": trc("data", "Group"),
    "all_groups": tr("All groups"),
    "all_steps": tr("All steps"),
    "order": tr("Sort"),
    "default_order": tr("Default order"),
    "worst_first": tr("Highest loss first"),
    "best_first": tr("Lowest loss first"),
    "earlier": tr("Previous step"),
    "later": tr("Next step"),
    "probes": tr("Probes: the same examples at every step"),
    "batch": tr("Examples from the recorded batches"),
    "token_help": tr(
        "To see the top-k predictions, hover over a token, tap it, or use the arrow keys."
    ),
    "open_example": tr("Open this example at its own link"),
    "other_steps": tr("The same example at other steps"),
    "not_on_page": tr("This example is not included in the page. To see it, run"),
    "nearest_step": tr(
        "The page has no examples from step {asked}, so it shows step {n}. To see the last "
        "recorded step up to step {last}, run"
    ),
    "no_split": tr("The page has no examples from “{split}”. To see what was recorded, run"),
    "open": tr("Open this example"),
    "close": tr("Close"),
    "log_y": tr("log y"),
    "log_x": tr("log x"),
    "zoom": tr("zoom"),
    "reset": tr("reset zoom"),
    "step_examples": tr("Examples near step {n}"),
    "chart_help": tr("Drag across a chart to zoom in. Click a step to see its examples."),
    "chart_tap": tr("Tap a step to see its values and its examples."),
    "chart_keys": tr("Keyboard: ← and → move, + and - zoom, and Enter shows the examples."),
    "live": tr("live"),
    "paused": tr("paused"),
    "live_help": tr("This page updates during training. Click to pause or resume."),
    "theme": tr("Switch between light and dark"),
    "overview": tr("Overview"),
    "no_script": tr("Charts, examples and long tables need JavaScript."),
    "examples_cut": tr(
        "To stay under 2 MB, this page includes only {n} of the {total} selected examples."
    ),
    "content_cut": tr(
        "To stay under 2 MB, this page shows at most {n} items of each curve, table and list."
    ),
}


def word(name: str, language: Language, **counts: int | str) -> str:
    """One of `WORDS`, with its blanks filled."""
    values = {key: n if isinstance(n, str) else f"{n:,}" for key, n in counts.items()}
    return say(WORDS[name], language).format(**values)
