"""The system's programs and the environment's scripts, confined."""

import shutil
import sys

import pytest
from local_helpers import attempt

from ferrule_executor_local import _software

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="confinement needs Linux")

COMMANDS = {
    "git": (
        "git init -q . && echo a >f && git add f && git commit -qm first && echo b >f && git stash -q && git gc -q"
        " && git clone -q . copy && git -C copy log --format=%s",
        "first",
    ),
    "sed": ("echo tea >f && chmod 751 f && sed -i s/tea/coffee/ f && cat f && stat -c %a f", "coffee\n751"),
    "cp": ("mkdir a && echo tea >a/f && cp -a a b && mv b ~ && grep -r tea ~/b -h", "tea"),
    "tar": ("echo tea >f && tar czf t.tgz f && rm f && tar xzf t.tgz && cat f", "tea"),
    "python": (
        "python -c 'import multiprocessing as m; print(m.get_context(\"spawn\").Pool(1).map(abs, [-1]))'",
        "[1]",
    ),
    "pytest": (
        "echo 'def test(tmp_path): assert 1 == 2' >test_a.py"
        " && PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q | grep -o '^1 failed'",
        "1 failed",
    ),
}


def shell(executor, command):
    return executor(f"import subprocess\nsubprocess.getoutput({command!r})").output


@pytest.mark.parametrize("program", COMMANDS)
def test_a_program_does_its_job(sandbox, program):
    if program == "git" and not shutil.which(program):
        pytest.skip("git is not installed")
    command, printed = COMMANDS[program]
    assert shell(sandbox(), command) == printed


def test_searches_see_the_files_of_a_folder(sandbox, tmp_path):
    for name in ("src/a.py", "b.py", ".env"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("needle\n")
    executor = sandbox(folder=tmp_path)
    for command in ("grep -rl needle . | sort", "find . -type f | sort"):
        assert shell(executor, command) == "./b.py\n./src/a.py"
    assert shell(executor, "tar cf - src | tar xOf -") == "needle"
    assert shell(executor, "echo piped needle | grep needle") == "piped needle"
    assert shell(executor, "grep needle src").endswith("src: Is a directory")


def test_programs_describe_the_files_of_a_folder_and_not_their_links(sandbox, tmp_path):
    (tmp_path / "notes").write_text("a" * 12345)
    executor = sandbox(folder=tmp_path)
    for command in ("du -b notes", "stat -c %s notes", "ls -l"):
        assert "12345" in shell(executor, command).split()


def test_only_the_programs_among_the_environments_scripts_can_be_read(sandbox, tmp_path, monkeypatch):
    for name, mode in {"tool": 0o755, "activate": 0o755, "postactivate": 0o755, "keys.env": 0o644}.items():
        (tmp_path / name).write_text("#!/bin/sh\necho ran")
        (tmp_path / name).chmod(mode)
    (tmp_path / "link").symlink_to("keys.env")
    monkeypatch.setattr(_software, "_scripts_directory", lambda: str(tmp_path))
    executor = sandbox()
    assert shell(executor, str(tmp_path / "tool")) == "ran"
    assert [path.name for path in tmp_path.iterdir() if attempt(executor, f"open({str(path)!r})") == "done"] == ["tool"]


@pytest.mark.parametrize("first", ["import calc", "subprocess.run([sys.executable, '-c', 'import calc'])"])
def test_a_module_that_is_edited_within_a_second_runs_as_edited(sandbox, first):
    write = "Path('calc.py').write_text('answer = {}')\nos.utime('calc.py', (1e9, 1e9))\n".format
    ask = "subprocess.check_output([sys.executable, '-c', 'import calc; print(calc.answer)']).strip()"
    executor = sandbox()
    executor(f"import os, subprocess, sys\nfrom pathlib import Path\n{write(1)}{first}")
    assert executor(write(2) + ask).output == b"2"
