"""The supervisor's view of its descendants, also as on a system without /proc."""

import os
import subprocess
import sys

import pytest

from ferrule.errors import InterpreterError
from ferrule_sandbox import WORKER_ENV, WorkerExecutor, guest_command, process_stream
from ferrule_sandbox.guest.confinement import seccomp, syscalls
from ferrule_sandbox.guest.process import tree as processes

PARENT = """
import subprocess, sys
held = b"x" * (40 << 20)
with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"]) as child:
    print(child.pid, flush=True)
"""


@pytest.mark.parametrize("proc", ["/proc", "/no-such-folder"])
def test_descendants_and_their_memory_are_found(monkeypatch, proc):
    monkeypatch.setattr(processes, "_PROC", proc)
    with subprocess.Popen([sys.executable, "-c", PARENT], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        child = int(parent.stdout.readline())
        members = processes.ProcessTree().members()
        assert {parent.pid, child} <= set(members)
        assert not {0, 1, os.getpid(), os.getppid()} & set(members)
        assert 40 << 20 < processes.memory_bytes([parent.pid], 1 << 30) < 100 << 20


class AsOnMacOS(WorkerExecutor):
    """No /proc, and no way to adopt orphans."""

    def start_worker(self):
        python, unbuffered, option, program, *arguments = guest_command("serve_stdio")
        *preparation, entry = program.splitlines()
        preparation += [
            "importlib.import_module('_ferrule_guest.confinement.kernel').libc = lambda: None",
            "importlib.import_module('_ferrule_guest.process.tree')._PROC = '/no-such-folder'",
        ]
        return process_stream(
            [python, unbuffered, option, "\n".join([*preparation, entry]), *arguments], env=WORKER_ENV
        )


@pytest.mark.needs("ps, many times")
def test_rollback_and_limits_work_without_linuxs_help():
    with AsOnMacOS(["*"], memory_mb=64, timeout_seconds=120) as executor:
        executor("import mmap, os, time\nkept = [1]")
        shared = "m = mmap.mmap(-1, 1 << 27)\nm[::4096] = bytes(1 << 15)\ntime.sleep(99)"
        for source, told in (("os._exit(3)", "code 3"), (shared, "memory"), ("os._exit(3)", "process ended")):
            with pytest.raises(InterpreterError, match=told):
                executor(f"kept.append(2)\n{source}")
            assert executor("kept").output == [1]


def test_no_signal_goes_to_a_group_or_to_init(monkeypatch):
    sent = []
    monkeypatch.setattr(os, "kill", lambda pid, number: sent.append(pid))
    for pid in (-77, -1, 0, 1, 77):
        processes.kill(pid)
        processes.is_alive(pid)
    assert sent == [77, 77]


def test_every_call_that_the_filter_names_has_a_number():
    named = {row.split(":")[0] for row in syscalls._TABLE.split()}
    assert set(seccomp._rules(seccomp.Policy(True, True, True, True, True, True))) <= named
