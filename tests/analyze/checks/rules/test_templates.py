"""One chat template of each design. `make test-templates` runs all that TRL ships."""

import pytest

from tests.analyze.checks.rules import templates

RUNS = [
    ("gptoss_training", "reasoning"),
    ("gptoss_training", "tools"),
    ("glm4moe_training", "no thinking"),
    ("glm5_2_training", "no thinking"),
    ("gemma4_v10_training", "tools"),
    ("inkling_training", "tools"),
    ("llama3_1_v2_training", "plain"),
    ("olmo3_instruct_training", "tools"),
    ("idefics3_training", "plain"),
]


@pytest.mark.parametrize("assistant_only", [False, True])
@pytest.mark.parametrize(("name", "kind"), RUNS)
def test_a_healthy_run_has_no_warning(tmp_path, name, kind, assistant_only):
    assert templates.findings(tmp_path, name, kind, assistant_only) == []


@pytest.mark.parametrize("name", ["gptoss", "inkling", "muse_glimmer", "deepseekv4_1_flash"])
def test_a_result_in_the_loss_is_found_by_its_rendered_header(tmp_path, name):
    def all_after_the_question(mask):
        return [on or 1 in mask[:at] for at, on in enumerate(mask)]

    found = templates.findings(tmp_path, f"{name}_training", "tools", True, all_after_the_question)
    assert "tool-output-in-loss" in [finding.code for finding in found]
