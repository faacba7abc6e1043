import json

from tests.frameworks import helpers


def test_record_takes_the_command_unchanged_and_changes_no_weight(tmp_path):
    chats = helpers.write_chats(tmp_path / "chats.jsonl")
    # No LoRA: Axolotl's seed does not fix an adapter's first weights.
    config = {
        "base_model": str(helpers.save_model(tmp_path / "model")), "chat_template": "chatml",
        "datasets": [{"path": str(chats), "type": "chat_template"}], "dataset_num_proc": 1,
        "sequence_len": 128, "max_steps": 4, "micro_batch_size": 3,
        "gradient_accumulation_steps": 2, "learning_rate": 0.001, "optimizer": "adamw_torch",
        "logging_steps": 1, "save_steps": 4, "bf16": False, "fp16": False, "seed": 0,
        "dataloader_num_workers": 0,
    }  # fmt: skip
    for name, prefix in helpers.PLAIN_AND_RECORDED:
        (tmp_path / "config.yaml").write_text(json.dumps(config | {"output_dir": name}))
        said = helpers.run(*prefix, "axolotl", "train", "config.yaml", cwd=tmp_path)
    helpers.assert_recorded(tmp_path, said)
