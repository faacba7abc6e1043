import polars as pl
import pytest
import torch
from click.testing import CliRunner

from analyze.cli import main
from analyze.soft_labels import export
from dumper import SoftLabels
from tests.analyze.helpers import PIECES, WIDTH, open_dumper

X = -100


def run(dump, *options, output="soft.parquet"):
    path = dump.parent / output
    arguments = ["soft-labels", str(dump), "-o", str(path), "--overwrite", *options]
    result = CliRunner().invoke(main, arguments)
    return result, pl.read_parquet(path).to_dicts() if result.exit_code == 0 else None


def saying(*rows):
    """Logits whose best token is given for each position."""
    return 9.0 * torch.nn.functional.one_hot(torch.tensor(rows), WIDTH)


def tensors(**lists):
    return {name: torch.tensor(rows) for name, rows in lists.items()}


def best(row):
    return [ids[0] for ids in row["topk_ids"]]


def test_a_runs_lists_are_averaged_over_the_steps_at_which_it_had_learned(tmp_path):
    shares = {7: {5: 0.6, 8: 0.4}, 8: {5: 0.8, 9: 0.2}}
    with open_dumper(tmp_path / "dump", top_k=2) as dump:
        for step in range(1, 9):
            logits = torch.full((1, 2 + step % 2, WIDTH), -50.0)
            for token, share in shares.get(step, {20: 1.0}).items():
                logits[..., token] = torch.tensor(share).log()
            # Padding differs from step to step.
            extra = step % 2
            batch = tensors(input_ids=[[3, 1] + [0] * extra], labels=[[5, 5] + [X] * extra])
            dump.record(step, batch, logits, example_ids=["a"])
            dump.record(step, batch, logits, example_ids=["held out"], split="eval")
    result, (row,) = run(tmp_path / "dump", "--top-k=3")
    assert "steps 7 to 8, which have 2.0 records per row" in result.stdout
    assert (row["example_id"], row["input_ids"], row["labels"]) == ("a", [3, 1], [5, 5])
    assert row["topk_ids"] == [[5, 8, 9]] * 2
    found = torch.tensor(row["topk_logprobs"][0]).exp().tolist()
    assert found == pytest.approx([0.7, 0.2, 0.1], abs=0.005)
    assert run(tmp_path / "dump")[1][0]["topk_ids"] == [[5, 8]] * 2
    assert best(run(tmp_path / "dump", "--steps=1:")[1][0]) == [20, 20]
    assert run(tmp_path / "dump", "--split=eval")[1][0]["example_id"] == "held out"


CAUSAL = {
    "left padding": (
        {"input_ids": [[0, 0, 4, 5, 6]], "attention_mask": [[0, 0, 1, 1, 1]]},
        [[X, X, 4, 5, 6]],
        [([4, 5, 6], [X, 5, 6], [22, 23])],
    ),
    "packing": (
        {"input_ids": [[4, 5, 6, 7, 8]], "position_ids": [[0, 1, 0, 1, 2]]},
        [[4, 5, 6, 7, 8]],
        [([4, 5], [X, 5], [20]), ([6, 7, 8], [X, 7, 8], [22, 23])],
    ),
    "padding in the loss": (
        {"input_ids": [[4, 5, 6, 0, 0]], "attention_mask": [[1, 1, 1, 1, 1]]},
        [[4, 5, 6, 0, 0]],
        [([4, 5, 6], [X, 5, 6], [20, 21])],
    ),
    "two turns": (
        {"input_ids": [[4, 5, 6, 7, 0]], "loss_mask": [[0, 1, 0, 1, 0]]},
        [[4, 5, 6, 7, 0]],
        [([4, 5, 6, 7], [X, 5, X, 7], [20, 22])],
    ),
}


@pytest.mark.parametrize("case", CAUSAL)
def test_a_causal_label_gets_the_list_of_the_position_before_it(tmp_path, case):
    batch, labels, expected = CAUSAL[case]
    with open_dumper(tmp_path / "dump", task="causal") as dump:
        dump.record(1, tensors(**batch, labels=labels), saying([20, 21, 22, 23, 24]))
    result, rows = run(tmp_path / "dump")
    assert sorted((row["input_ids"], row["labels"], best(row)) for row in rows) == expected
    assert "shift=True" in result.stdout


def test_labels_that_the_loop_shifted_stay_so_and_another_ignore_index_becomes_ours(tmp_path):
    with open_dumper(tmp_path / "dump", task="causal", shift=False, ignore_index=-1) as dump:
        dump.record(1, tensors(input_ids=[[4, 5, 6]], labels=[[5, -1, 7]]), saying([20, 21, 22]))
    (row,) = run(tmp_path / "dump")[1]
    assert (row["input_ids"], row["labels"], best(row)) == ([4, 5, 6], [5, X, 7], [20, 22])
    assert not SoftLabels(tmp_path / "soft.parquet").shift


def test_other_maskings_are_not_pooled_and_broken_logits_leave_an_empty_list(tmp_path):
    with open_dumper(tmp_path / "dump", task="masked") as dump:
        batch = tensors(input_ids=[[2, 2, 6], [4, 5, 2]], labels=[[4, 5, X], [X, X, 6]])
        logits = saying([20, 21, 22], [23, 24, 25])
        logits[0, 0] = torch.nan
        dump.record(1, batch, logits, example_ids=["a", "a"])
    result, rows = run(tmp_path / "dump", "--top-k=1")
    assert sorted(row["topk_ids"] for row in rows) == [[[], [21]], [[25]]]
    assert "The file has 2 rows" in result.stdout


def test_a_dump_that_is_pooled_in_parts_gives_the_same_rows(folder, monkeypatch):
    monkeypatch.setattr(export, "_LEAST_ACCURACY", 0)  # the early steps are weak
    whole = run(folder, "--steps=1:")[1]
    monkeypatch.setattr(export, "_PART_BYTES", 5_000)
    parts = run(folder, "--steps=1:")[1]
    assert len(whole) == 48
    assert parts != whole == sorted(parts, key=lambda row: row["example_id"])


def test_the_file_is_refused_for_another_vocabulary(folder):
    rows, path = run(folder)[1], folder.parent / "soft.parquet"
    assert list(SoftLabels(path, PIECES)) == rows
    with pytest.raises(ValueError, match="same vocabulary"):
        SoftLabels(path, [*PIECES[:2], *PIECES[:1:-1]])
    with pytest.raises(ValueError, match="not written by"):
        SoftLabels(next(folder.rglob("records-*")))


def test_an_existing_file_needs_overwrite(tmp_path):
    (path := tmp_path / "soft.parquet").write_text("mine")
    result = CliRunner().invoke(main, ["soft-labels", str(tmp_path / "dump"), "-o", str(path)])
    assert (result.exit_code, path.read_text()) == (2, "mine") and "--overwrite" in result.stderr


def test_a_translators_padding_is_left_out(tmp_path):
    with open_dumper(tmp_path / "dump") as dump:
        dump.record(1, tensors(input_ids=[[4]], labels=[[5, 1, 0, 0]]), saying([5, 1, 0, 0]))
    (row,) = run(tmp_path / "dump")[1]
    assert (row["labels"], best(row)) == ([5, 1], [5, 1])


@pytest.mark.parametrize(("shift", "message"), [(True, "had not learned"), (False, "not-shifted")])
def test_an_untrained_or_copying_model_is_refused(tmp_path, shift, message):
    ids = torch.randint(4, WIDTH, (8, 12), generator=torch.Generator().manual_seed(0))
    with open_dumper(tmp_path / "dump", task="causal", shift=shift) as dump:
        logits = saying(*ids.tolist()) * (not shift)
        dump.record(1, {"input_ids": ids, "labels": ids}, logits)
    result = run(tmp_path / "dump")[0]
    assert result.exit_code == 2 and message in result.stderr


@pytest.mark.parametrize(("known_rows", "status"), [(2, 2), (8, 0)])
def test_a_model_that_barely_beats_token_frequencies_is_refused(tmp_path, known_rows, status):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(4, WIDTH, (16, 24), generator=generator)
    logits = 0.01 * torch.randn(16, 24, WIDTH, generator=generator)
    logits[:known_rows] = saying(*ids.roll(-1, 1)[:known_rows].tolist())
    with open_dumper(tmp_path / "dump", task="causal", shift=True) as dump:
        dump.record(1, {"input_ids": ids, "labels": ids}, logits)
    result = run(tmp_path / "dump")[0]
    assert result.exit_code == status and ("had not learned" in result.stderr) == bool(status)


def test_lists_that_repeat_the_labels_are_pointed_out(tmp_path):
    with open_dumper(tmp_path / "dump") as dump:
        dump.record(1, tensors(input_ids=[[4]], labels=[[5, 1]]), saying([5, 1]))
    assert "memorized" in run(tmp_path / "dump")[0].stderr


@pytest.mark.parametrize(
    ("options", "split", "logits", "output", "message"),
    [
        ({}, "train", 1, "soft.jsonl", ".parquet"),
        ({}, "eval", 1, "soft.parquet", "no top-k lists"),
        ({}, "train", torch.nan, "soft.parquet", "not finite"),
        ({"task": "masked", "settings": {"mask": "none"}}, "corpus", 1, "soft.parquet", "saw each"),
    ],
    ids=["name", "held out", "broken", "unmasked"],
)
def test_a_refusal_names_its_cause_and_writes_nothing(
    tmp_path, options, split, logits, output, message
):
    with open_dumper(tmp_path / "dump", **options) as dump:
        dump.record(1, tensors(input_ids=[[4]], labels=[[5]]), logits * saying([5]), split=split)
    result = run(tmp_path / "dump", output=output)[0]
    assert result.exit_code == 2
    assert message in result.stderr
    assert not (tmp_path / output).exists()
