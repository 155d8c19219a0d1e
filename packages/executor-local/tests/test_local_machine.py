import sys

import psutil
import pytest

from ferrule_executor_local import LocalPythonExecutor, _machine

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="cgroups need Linux")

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
