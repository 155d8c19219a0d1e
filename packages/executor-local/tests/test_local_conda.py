"""The ways in which conda's Python differs from the system's."""

import sys

import pytest

from ferrule_executor_local import _installation

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the differences are those of its Linux build")


def test_reports_are_served_without_memfd_create(fork_server, sandbox):
    fork_server("import os\nvars(os).pop('memfd_create', None)")
    assert sandbox()("open('/proc/stat').read(4)").output == "cpu "


def test_its_time_zones_and_terminals_are_readable_but_no_other_shared_data(tmp_path, monkeypatch):
    for name in ("terminfo", "zoneinfo", "jupyter"):
        (tmp_path / "share" / name).mkdir(parents=True)
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    readable = _installation._readable.__wrapped__((), False)
    assert [path for path in readable if str(tmp_path) in path] == [
        str(tmp_path / "share/terminfo"),
        str(tmp_path / "share/zoneinfo"),
    ]
