import os

import pytest

from ferrule_tools_files._shell import run_shell

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the commands are a POSIX shell's")


def test_both_streams_and_the_status_come_back():
    assert run_shell(r"echo out; printf 'caf\351\n' >&2; exit 3") == "out\ncaf\ufffd\n[Exit status 3.]"


def test_a_command_that_reads_gets_no_input():
    assert run_shell("cat") == "[Exit status 0.]"


def test_long_output_keeps_its_start_and_its_end():
    whole = "".join(f"{number}\n" for number in range(1, 200_001))
    gap = f"\n[{len(whole) - 16_000} bytes are left out here.]\n"
    assert run_shell("seq 200000") == f"{whole[:4000]}{gap}{whole[-12_000:]}[Exit status 0.]"


def test_a_timeout_keeps_what_was_printed():
    assert run_shell("echo begun; sleep 600", timeout=1) == "begun\n[Stopped at its timeout of 1 s.]"


def test_background_jobs_end_with_the_command(tmp_path):
    os.mkfifo(tmp_path / "alive")
    alive = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    assert run_shell(f"exec 3>{tmp_path}/alive; sleep 600 &") == "[Exit status 0.]"
    os.set_blocking(alive, True)
    assert os.read(alive, 1) == b""  # the end comes only when no process holds it open
    os.close(alive)
