"""What importing costs, and what each module offers."""

import ast
import json
import os
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import ferrule
from ferrule.registry import Registry, installed_plugins
from ferrule.registry._catalog import PACKAGES

ROOT = Path(__file__).parent.parent
PUBLIC_MODULES = ["ferrule", *(f"ferrule.{m.name}" for m in pkgutil.iter_modules(ferrule.__path__) if m.name[0] != "_")]
PROBE = """
import json, sys
before, effects = set(sys.modules), []
def watch(event, arguments):
    writes = event == "open" and arguments[2] & 3
    if writes or event in ("os.mkdir", "subprocess.Popen", "socket.connect", "socket.getaddrinfo"):
        effects.append(repr((event, arguments)))
sys.addaudithook(watch)
{statement}
imported = {{name.partition(".")[0] for name in set(sys.modules) - before}} - sys.stdlib_module_names
print(json.dumps([sorted(name for name in imported if not name.startswith(("ferrule", "_"))), effects]))
"""


def libraries_and_effects(statement, folder):
    command = [sys.executable, "-B", "-c", PROBE.format(statement=statement)]
    result = subprocess.run(command, cwd=folder, env=os.environ | {"HOME": str(folder)}, capture_output=True, text=True)
    assert result.stderr == ""
    return json.loads(result.stdout)


def test_importing_the_core_loads_no_library_and_prints_and_writes_nothing(tmp_path):
    assert libraries_and_effects("import ferrule", tmp_path) == [[], []]


def test_finding_the_plugins_loads_no_sdk(tmp_path):
    libraries, effects = libraries_and_effects("import ferrule.registry as r; r.installed_plugins()", tmp_path)
    discovery, _ = libraries_and_effects("import pluggy", tmp_path)
    assert set(libraries) <= set(discovery)
    assert effects == []


def test_the_probe_sees_libraries_and_writes(tmp_path):
    libraries, effects = libraries_and_effects("import yaml; open('file', 'w').close()", tmp_path)
    assert "yaml" in libraries
    assert len(effects) == 1


@pytest.mark.parametrize("name", PUBLIC_MODULES)
def test_a_public_module_has_all_that_it_lists(name):
    module = import_module(name)
    assert [export for export in module.__all__ if not hasattr(module, export)] == []


def test_no_installed_plugin_is_broken():
    assert {plugin.distribution: plugin.error for plugin in installed_plugins() if plugin.error} == {}


@pytest.mark.needs("every plugin")
@pytest.mark.parametrize("package", PACKAGES)
def test_each_plugin_supplies_the_names_that_the_core_points_to(package):
    assert find_spec("ferrule_" + package.replace("-", "_"))
    assert [name for name in PACKAGES[package].exports.split() if not hasattr(ferrule, name)] == []
    offers = [offer.split(":") for offer in PACKAGES[package].registers.split()]
    assert [name for kind, name in offers if name not in Registry(kind)] == []


@pytest.mark.parametrize("source", sorted(ROOT.glob("packages/*/src/*/__init__.py")), ids=lambda path: path.parent.name)
def test_a_package_imports_nothing_private_from_another(source):
    imported = [
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for file in source.parent.rglob("*.py")
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    ]
    private = [name for name in imported if re.match(r"ferrule.*\._(?!_)|ferrule_sandbox\.guest\b", name)]
    assert [name for name in private if not name.startswith(f"{source.parent.name}.")] == []
