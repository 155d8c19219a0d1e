import os
import sys

import psutil
import pytest
from local_helpers import WithoutFork, lacking

from ferrule_executor_local import LocalPythonExecutor, _machine
from ferrule_sandbox import can_confine
from ferrule_sandbox.guest.confinement import landlock, seccomp

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups and confinement need Linux")

MB = 1 << 20
HALF = psutil.virtual_memory().total // 2 // MB


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {}, HALF),
        ("0::/", {"memory.max": 1000 * MB}, 500),
        ("0::/app/job", {"app/job/memory.max": "max", "app/memory.max": 800 * MB, "other/memory.max": MB}, 400),
        ("2:cpu,cpuacct:/\n1:memory:/docker/abc", {"memory/memory.limit_in_bytes": 600 * MB}, 300),
        ("1:memory:/", {"memory/memory.limit_in_bytes": 1 << 62}, HALF),
        ("0::/", {"memory.max": 64 * MB}, 256),
    ],
)
def test_the_default_memory_is_half_of_the_machine_or_its_cgroup(tmp_path, monkeypatch, membership, files, expected):
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(_machine, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(_machine, "_HIERARCHY", tmp_path)
    assert (LocalPythonExecutor().memory_mb, LocalPythonExecutor(memory_mb=99).memory_mb) == (expected, 99)


@pytest.mark.filterwarnings("ignore:This system cannot")
@pytest.mark.parametrize("kind", [LocalPythonExecutor, WithoutFork])
@pytest.mark.parametrize("features", [{}, {"landlock": 0}, {"landlock": 4}, {"seccomp": False}])
def test_confined_foretells_what_the_worker_reports(sandbox, monkeypatch, kind, features):
    if "landlock" in features:
        monkeypatch.setattr(landlock, "version", lambda: features["landlock"])
    if "seccomp" in features:
        monkeypatch.setattr(seccomp, "architecture", lambda: None)
    monkeypatch.setattr("ferrule_sandbox.can_confine", can_confine.__wrapped__)
    executor = sandbox(type("Executor", (lacking(**features), kind), {}))
    expected = not features or (features == {"landlock": 4} and kind.forks)
    assert executor.confined is expected
    executor("1")
    assert executor.confined is expected


def test_asking_leaves_the_host_as_it_was():
    def restrictions():
        with open("/proc/thread-self/status") as status:
            return [line for line in status if line.startswith(("Seccomp", "NoNewPrivs"))], os.listdir("/proc/self/fd")

    before = restrictions()
    assert seccomp.is_available(with_broker=True)
    assert restrictions() == before
