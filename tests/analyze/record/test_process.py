"""The command must not notice that it runs under `analyze record`."""

import os
import signal
import subprocess
import sys

import pytest
from click.testing import CliRunner

from analyze.cli import main
from tests.analyze.record.helpers import ROOT, record, start

# Prints each signal that it gets, until SIGUSR2. One that came twice would be printed twice.
LISTENER = """
import signal
numbers = {signal.SIGINT, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, numbers)
print("ready", flush=True)
while (number := signal.sigwait(numbers)) != signal.SIGUSR2:
    print(number.name, flush=True)
"""


def test_input_output_arguments_and_status_pass_through(tmp_path):
    code = "import sys; print(input(), *sys.argv[1:]); sys.exit(7)"
    done = record(tmp_path, sys.executable, "-c", code, "--help", "-o", "--", stdin="你好\n")
    assert (done.returncode, done.stdout) == (7, "你好 --help -o --\n")
    assert "Nothing was recorded" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_process_without_a_trainer_stays_light_and_keeps_its_path(tmp_path):
    code = "import sys; print(sys.path); print(*sys.modules)"
    done = record(tmp_path, "--", sys.executable, "-c", code)
    path, modules = done.stdout.splitlines()
    assert "_ranklens" not in path
    assert "_ranklens.watch" in modules.split()
    assert not {"dumper", "analyze", "reports", "numpy", "json", "sitecustomize"} & {
        *modules.split()
    }
    assert "another Python" in done.stderr


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once(tmp_path, send):
    def listen_to_ctrl_c():  # a shell starts background jobs with SIGINT ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with start(tmp_path, "--", sys.executable, "-c", LISTENER, preexec_fn=listen_to_ctrl_c) as run:
        assert run.stdout.readline() == "ready\n"
        send(run.pid, signal.SIGINT)
        assert run.stdout.readline() == "SIGINT\n"
        run.send_signal(signal.SIGUSR2)
        assert run.communicate()[0] == ""
    assert run.returncode == 0


@pytest.mark.parametrize(("name", "status"), [("TERM", -signal.SIGTERM), ("KILL", 137)])
def test_a_command_that_a_signal_ends_is_reported_so(tmp_path, name, status):
    assert record(tmp_path, "--", "sh", "-c", f"kill -{name} $$").returncode == status


def test_the_pth_file_starts_only_under_record(tmp_path):
    """It serves a command that replaces PYTHONPATH."""
    code = "import site, sys, _ranklens; site.addsitedir(*_ranklens.__path__); print(*sys.modules)"
    for variables, starts in (({}, False), ({"RANKLENS_RECORD": "{}"}, True)):
        out = subprocess.check_output(
            [sys.executable, "-c", code], env=os.environ | variables, cwd=ROOT
        )
        assert (b"_ranklens.watch" in out) == starts


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "Missing argument"),
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--run", "a/b", "--", "true"], "letters, digits"),
        (["-o", f"{__file__}/dumps", "--", "true"], "not a folder"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_runs(arguments, cause):
    result = CliRunner().invoke(main, ["record", *arguments])
    assert result.exit_code == 2
    assert cause in result.output


def test_the_python_api_works_beside_a_projects_own_modules(tmp_path):
    for name in ("dumper", "reports"):
        (tmp_path / f"{name}.py").write_text("OWNER = 'user'")
    code = (
        "import sys, analyze; print(analyze.load(sys.argv[1]).run); "
        "import dumper, reports; print(dumper.OWNER, reports.OWNER)"
    )
    command = [sys.executable, "-c", code, ROOT / "tests" / "format-1"]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    out = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)
    assert out.split() == ["run-001", "user", "user"]
