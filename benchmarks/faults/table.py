"""What `analyze check` made of each run, as a Markdown table."""

from collections.abc import Sequence
from pathlib import Path

import analyze
from analyze.checks.catalog import CODES, RESULT_CODES
from analyze.checks.diagnosis import diagnose
from analyze.checks.findings import Finding
from benchmarks.faults.recipe import Recipe

NOTES = ("prompt-in-loss", "data-not-shuffled", "turns-unlearned")


def is_named(recipe: Recipe, findings: Sequence[Finding]) -> bool:
    """By a finding of its own: a folded symptom does not count, nor a note for a real fault."""
    return any(
        finding.code == recipe.code and (finding.severity != "note" or finding.code in NOTES)
        for finding in findings
    )


def alarms(recipe: Recipe, findings: Sequence[Finding]) -> list[str]:
    """The warnings and errors other than the recipe's fault, and a worse result that it causes."""
    expected = (recipe.code, *RESULT_CODES) if recipe.code else ()
    return [item.code for item in findings if item.severity != "note" and item.code not in expected]


def table(recipes: Sequence[Recipe], dumps: Path) -> str:
    found = {r: diagnose(analyze.load(dumps / r.slug, cache=False)).findings for r in recipes}
    lines = ["| Code | Named | Variants |", "|---|---|---|"]
    for code in CODES:
        if runs := [recipe for recipe in recipes if recipe.code == code]:
            variants = [
                recipe.name
                + ("" if is_named(recipe, found[recipe]) else " (**missed**)")
                + "".join(f" (also `{other}`)" for other in alarms(recipe, found[recipe]))
                for recipe in runs
            ]
            named = sum(is_named(recipe, found[recipe]) for recipe in runs)
            lines.append(f"| `{code}` | {named} of {len(runs)} | {'; '.join(variants)} |")
    broken = [recipe for recipe in recipes if recipe.code]
    healthy = [recipe for recipe in recipes if not recipe.code]
    named = sum(is_named(recipe, found[recipe]) for recipe in broken)
    extra = sum(bool(alarms(recipe, found[recipe])) for recipe in broken)
    alarmed = sum(bool(alarms(recipe, found[recipe])) for recipe in healthy)
    lines += [
        "",
        f"Broken runs: {named} of {len(broken)} named, {extra} with another warning or error.",
        f"Healthy runs: {alarmed} of {len(healthy)} with a warning or an error.",
    ]
    lines += [
        f"- {recipe.name}: {finding.severity} `{finding.code}`"
        for recipe in healthy
        for finding in found[recipe]
    ]
    return "\n".join(lines)
