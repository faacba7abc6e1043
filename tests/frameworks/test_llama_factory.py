import json

from tests.frameworks import helpers


def test_record_takes_the_command_unchanged_and_changes_no_weight(tmp_path):
    helpers.write_chats(tmp_path / "chats.jsonl")
    tags = {"role_tag": "role", "content_tag": "content"}
    tags |= {"user_tag": "user", "assistant_tag": "assistant"}
    entry = {"file_name": "chats.jsonl", "formatting": "sharegpt", "tags": tags}
    info = {"chats": entry | {"columns": {"messages": "messages"}}}
    (tmp_path / "dataset_info.json").write_text(json.dumps(info))
    config = {
        "model_name_or_path": str(helpers.save_model(tmp_path / "model")), "stage": "sft",
        "do_train": True, "finetuning_type": "lora", "lora_dropout": 0.1, "template": "smollm2",
        "dataset": "chats", "dataset_dir": ".", "max_steps": 4, "per_device_train_batch_size": 3,
        "gradient_accumulation_steps": 2, "logging_steps": 1, "report_to": "none", "use_cpu": True,
    }  # fmt: skip
    for name, prefix in helpers.PLAIN_AND_RECORDED:
        (tmp_path / "config.yaml").write_text(json.dumps(config | {"output_dir": name}))
        said = helpers.run(*prefix, "llamafactory-cli", "train", "config.yaml", cwd=tmp_path)
    helpers.assert_recorded(tmp_path, said)
