import shutil

import pytest
import torch
from click.testing import CliRunner

import analyze
from analyze.cli import main
from dumper import format as fmt
from dumper.writing.storage import LocalStorage
from tests.analyze.helpers import WIDTH, batch_and_logits, files, open_dumper, record, rewrite


def train(path):
    """A run with every table of supervised training, most of them in several files."""
    net = torch.nn.Embedding(WIDTH, WIDTH)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    with open_dumper(path, model=net, optimizer=optimizer) as dumper:
        for step in range(1, 5):
            batch, _ = batch_and_logits(step)
            logits = net(batch["input_ids"])
            loss = torch.nn.functional.cross_entropy(logits.transpose(1, 2), batch["labels"])
            dumper.record(step, batch, logits, loss=loss)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            if step == 2:
                dumper.flush()


def test_the_loss_of_any_one_file_is_found(tmp_path):
    train(tmp_path)
    paths = sorted(tmp_path.rglob("*.parquet"))
    assert len({path.name.partition("-")[0] for path in paths}) == 7
    for path in paths:
        data = path.read_bytes()
        path.unlink()
        (damage,) = analyze.load(tmp_path).damaged
        assert path.match(damage.path)
        path.write_bytes(data[:-1])
        assert analyze.load(tmp_path).lost_files == 1
        path.write_bytes(data)


@pytest.mark.parametrize("kind", ["records", "steps", "tensors", "gradients"])
def test_the_loss_of_a_whole_table_is_counted(tmp_path, kind):
    train(tmp_path)
    lost = files(tmp_path, kind)
    for path in lost:
        path.unlink()
    assert analyze.load(tmp_path).lost_files == len(lost)


def test_a_job_killed_after_any_write_has_lost_nothing(tmp_path, monkeypatch):
    write, copies = LocalStorage.write, []

    def write_and_copy(storage, path, data):
        write(storage, path, data)
        if files(tmp_path / "dump"):
            copies.append(shutil.copytree(tmp_path / "dump", tmp_path / str(len(copies))))

    monkeypatch.setattr(LocalStorage, "write", write_and_copy)
    train(tmp_path / "dump")
    assert len(copies) > 4
    assert [analyze.load(copy).damaged for copy in copies] == [()] * len(copies)


def test_a_running_job_reveals_its_lost_last_records(tmp_path):
    with open_dumper(tmp_path) as dumper:
        record(dumper, range(1, 9))
        assert analyze.load(tmp_path).damaged == ()
        files(tmp_path)[-1].unlink()
        assert analyze.load(tmp_path).lost_files == 1


def test_a_lost_process_is_found_but_one_that_never_recorded_is_not(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in "10":
        monkeypatch.setenv("RANK", rank)
        with open_dumper(tmp_path) as dumper:
            record(dumper, [1])
    assert analyze.load(tmp_path).damaged == ()
    shutil.rmtree(tmp_path / "run-001/attempt001-process001")
    assert [d.path for d in analyze.load(tmp_path).damaged] == ["run-001/attempt001-process001"]


def test_a_dump_without_file_counts_reveals_lost_records_by_its_steps(folder):
    for path in files(folder, "steps"):
        rewrite(path, stamp=fmt.Footer("seq2seq", -100, ended=path == files(folder, "steps")[-1]))
    assert analyze.load(folder).damaged == ()
    files(folder)[-1].unlink()
    assert [damage.step for damage in analyze.load(folder).damaged] == [9]


def test_check_fails_on_a_lost_file_with_every_finding_ignored(folder):
    found = [finding.code for finding in analyze.diagnose(analyze.load(folder)).findings]
    command = ["check", str(folder), "--ignore", ",".join(found)]
    assert CliRunner().invoke(main, command).exit_code == 0
    files(folder, "steps")[-1].unlink()
    result = CliRunner().invoke(main, command)
    assert result.exit_code == 2
    assert "The dump is incomplete" in result.stdout
