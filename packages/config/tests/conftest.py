import shutil
import sys
from pathlib import Path

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the released files, with their variables set, away from the working folder."""
    variables = {"FIXTURE_URL": "http://localhost:1/v1", "FIXTURE_KEY": "0123", "FIXTURE_PYTHON": sys.executable}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(Path(__file__).parent / "data/v0.1", tmp_path / "my agents")


@pytest.fixture
def write(folder):
    def write(content, name="test.yaml"):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return folder / name

    return write
