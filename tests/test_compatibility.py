"""What was released stays importable, and the wheels require matching versions of one another."""

import tomllib
from importlib import import_module
from pathlib import Path

import pytest
from packaging.requirements import Requirement

import ferrule

ROOT = Path(__file__).parent.parent
RELEASED = tomllib.loads((ROOT / "tests/released_names.toml").read_text(encoding="utf-8"))


@pytest.mark.needs("every plugin")
@pytest.mark.parametrize("module", RELEASED)
def test_a_released_name_can_be_imported(module):
    assert [name for name in RELEASED[module].split() if not hasattr(import_module(module), name)] == []


@pytest.mark.parametrize("file", sorted(ROOT.glob("packages/*/pyproject.toml")), ids=lambda file: file.parent.name)
def test_a_package_requires_its_siblings_at_this_version(file):
    project = tomllib.loads(file.read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project.get("optional-dependencies", {}).values()]
    required = [Requirement(line) for group in groups for line in group]
    bounds = {str(each.specifier) for each in required if each.name.startswith("ferrule-")}
    assert project["version"] == ferrule.__version__
    assert bounds == (set() if project["name"] == "ferrule-core" else {f"~={ferrule.__version__}"})
