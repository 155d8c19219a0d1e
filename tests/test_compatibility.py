"""What was released stays importable, and the wheels require matching versions of one another."""

import re
import tomllib
from importlib import import_module
from inspect import isclass, isfunction
from operator import attrgetter
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

import ferrule
from ferrule import ToolCallingAgent
from ferrule.runs import Run, RunOptions
from ferrule.runs._journal import Journal
from ferrule.testing import ScriptedModel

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


def test_the_manual_lists_every_alias_and_each_stands_for_its_successor():
    page = (ROOT / "docs/compatibility.md").read_text(encoding="utf-8")
    listed = dict(re.findall(r"^\| `(ferrule[\w.]+)` \| `([\w.]+)` \|$", page, re.MULTILINE))
    assert [old for old, new in listed.items() if resolve_name(old) is not resolve_name(new)] == []
    names = [
        f"{module}.{name}"
        for module in ("ferrule.runs", "ferrule.flow", "ferrule.executors")
        for name in RELEASED[module].split()
    ]
    renamed = [name for name in names if is_renamed(name)]
    assert renamed
    assert set(renamed) <= listed.keys()

    run = Run(
        ToolCallingAgent([], ScriptedModel([])), RunOptions("task"), SimpleNamespace(monitor=None), Journal(), None
    )
    moved = re.findall(r"^\| `run\.(\w+)` \| `run\.([\w.]+)` \|$", page, re.MULTILINE)
    assert moved
    assert [old for old, new in moved if getattr(run, old) is not attrgetter(new)(run)] == []


def is_renamed(name):
    value = resolve_name(name)
    return (isclass(value) or isfunction(value)) and not name.endswith(value.__name__)
