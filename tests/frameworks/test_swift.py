import pytest

from tests.frameworks import helpers


# With one row a batch, ms-swift keeps only the targets' logits, by a boolean mask.
@pytest.mark.parametrize("rows", [3, 1])
def test_record_takes_the_command_unchanged_and_changes_no_weight(tmp_path, rows):
    options = {
        "model": helpers.save_model(tmp_path / "model"), "model_type": "llama",
        "template": "chatml", "dataset": helpers.write_chats(tmp_path / "chats.jsonl"),
        "max_steps": 4, "per_device_train_batch_size": rows, "gradient_accumulation_steps": 2,
        "logging_steps": 1, "report_to": "none", "use_cpu": "true", "torch_dtype": "float32",
        "use_hf": "true", "check_model": "false", "dataloader_num_workers": 0,
        "use_logits_to_keep": "true",
        # Without one, the tokenizer's template would add its own at inference, and a check warns.
        "system": "Answer briefly.",
    }  # fmt: skip
    command = ["swift", "sft", *(x for k, v in options.items() for x in (f"--{k}", v))]
    for name, prefix in helpers.PLAIN_AND_RECORDED:
        said = helpers.run(*prefix, *command, "--output_dir", name, cwd=tmp_path)
    helpers.assert_recorded(tmp_path, said)
