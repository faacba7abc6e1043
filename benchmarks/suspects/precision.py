"""The precision of the first suspects, beside that of the highest mean losses."""

import json
from pathlib import Path

import polars as pl

import analyze
from analyze.suspects.ranking import rank_suspects
from benchmarks.suspects.corruptions import CLEAN, KINDS, SHARE


def ranked(folder: Path) -> pl.DataFrame:
    """Each example's score and kind, and its mean loss over all sightings and at the last."""
    dump = analyze.load(folder)
    kinds = json.loads((folder / "kinds.json").read_text())
    losses = dump.records.select("example_id", "step", loss=-pl.col("label_logprob").list.mean())
    last = losses.group_by("example_id").agg(last_loss=pl.col("loss").sort_by("step").last())
    examples = rank_suspects(dump).join(last.collect(), on="example_id").sort("example_id")
    return examples.with_columns(kind=pl.col("example_id").replace_strict(kinds))


def precision(examples: pl.DataFrame, by: str) -> float:
    first = examples.top_k(round(SHARE * examples.height), by=by)
    return first.select((pl.col("kind") != CLEAN).mean()).item()


def _one_kind(mixture: pl.DataFrame, kind: str) -> pl.DataFrame:
    """The mixture's examples of one kind, among as many clean ones as makes them 5%."""
    bad, clean = mixture.filter(kind=kind), mixture.filter(kind=CLEAN)
    return pl.concat([bad, clean.sample(round(bad.height * (1 - SHARE) / SHARE), seed=0)])


def table(folder: Path) -> str:
    mixture = ranked(folder / "mixture")
    lines = ["| corruption | suspects | mean loss | last loss | reason right |", "|---" * 5 + "|"]
    for kind in (*KINDS, "mixture"):
        if kind == "mixture":
            examples = mixture
        elif (folder / kind / "kinds.json").exists():
            examples = ranked(folder / kind)
        else:
            examples = _one_kind(mixture, kind)
        bad = examples.filter(pl.col("kind") != CLEAN)
        figures = [precision(examples, by) for by in ("score", "mean_loss", "last_loss")]
        figures.append(bad.select((pl.col("kind") == pl.col("reason")).mean()).item())
        lines.append(f"| {kind} | {' | '.join(f'{figure:.2f}' for figure in figures)} |")
    shares = mixture.group_by(pl.col("kind") == CLEAN).agg(pl.col("suspect").mean()).sort("kind")
    found, false = shares["suspect"]
    return "\n".join(
        [*lines, "", f"Score above 0: {found:.1%} of bad pairs, {false:.2%} of clean."]
    )
