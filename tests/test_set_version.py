"""scripts/set_version.py, on a copy of the repository."""

import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CURRENT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["version"]


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    """Without the tests, whose data records the versions that wrote it."""
    folder = tmp_path_factory.mktemp("repository")
    for name in (".github", "docs", "examples", "packages", "scripts"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("tests", "__pycache__", ".*"))
    for file in (ROOT / "pyproject.toml", *ROOT.glob("*.md")):
        shutil.copy(file, folder)
    return folder


def set_version(folder, version):
    return subprocess.run([sys.executable, folder / "scripts/set_version.py", version], capture_output=True, text=True)


def contents(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_old_version_is_left_nowhere_and_nothing_else_changes(copy):
    before = contents(copy)
    assert set_version(copy, "98.7.6rc5").returncode == 0
    old = re.compile(rb"(?<![\d.])(?<!>=)%b(?!\.?\d)" % re.escape(CURRENT).encode())  # ">=" is another library's floor
    assert [name for name, content in contents(copy).items() if old.search(content)] == []
    for file in (copy / "pyproject.toml", *copy.glob("packages/*/pyproject.toml")):
        project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
        required = [*project.get("dependencies", ())]
        required += [each for extra in project.get("optional-dependencies", {}).values() for each in extra]
        assert project["version"] == "98.7.6rc5"
        assert [each for each in required if each.startswith("ferrule") and "~=98.7.6rc5" not in each] == []

    assert set_version(copy, CURRENT).returncode == 0
    assert contents(copy) == before


@pytest.mark.parametrize("version", ["v1.2.3", "1.2", "1.02.3", "1.2.3-rc1", "1.2.3\n", ""])
def test_what_is_not_a_version_changes_nothing(copy, version):
    before = (copy / "pyproject.toml").read_bytes()
    result = set_version(copy, version)
    assert result.returncode == 1
    assert "write it as 1.4.0" in result.stderr
    assert (copy / "pyproject.toml").read_bytes() == before
