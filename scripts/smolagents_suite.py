"""Runs smolagents' own tests against Ferrule, and counts the outcomes by file.

    python scripts/smolagents_suite.py CHECKOUT [pytest's arguments]

The tests are copied to a temporary folder, with the package's name changed. They need pytest-datadir. Those that start
MCP servers on fixed ports or call providers without a key are left out. Many assert smolagents' wording or internals,
so failures are expected: read them, for what docs/migrating.md does not list yet.
"""

import ast
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from contextlib import chdir
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import pytest

SUBJECTS = ["agents", "memory", "monitoring", "tools", "final_answer", "local_python_executor", "models", "utils"]


class Absent(BaseException):
    """A test has used a name that Ferrule lacks. No `Exception`, so that no `pytest.raises` takes it for a pass."""


class Counts:
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for outcome in ("passed", "failed", "error", "skipped"):
            files = Counter(Path(report.fspath).stem for report in terminalreporter.stats.get(outcome, []))
            terminalreporter.write_line(f"{outcome}: {files.total()} {dict(files)}")


def stand_in_for_absent_names(source: str) -> None:
    """So that one absent name fails the tests that use it, and not the import of their file."""
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and node.module and node.module.startswith("ferrule"):
            module = import_module(node.module)
            for name in (each.name for each in node.names if not hasattr(module, each.name)):
                setattr(module, name, _absent(f"{node.module}.{name}"))


def _absent(name: str) -> Any:
    def use(*_: Any, **__: Any) -> NoReturn:
        raise Absent(name)

    return [] if name.rpartition(".")[2].isupper() else use


def refuse_network(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        raise Absent("the network")


def main(checkout: str, *options: str) -> int:
    os.environ.update(HF_HUB_OFFLINE="1", LITELLM_LOCAL_MODEL_COST_MAP="True", GRADIO_ANALYTICS_ENABLED="False")
    sys.addaudithook(refuse_network)
    with tempfile.TemporaryDirectory() as folder:
        tests = shutil.copytree(Path(checkout, "tests"), Path(folder, "tests"))
        for path in tests.rglob("*.py"):
            path.write_text(re.sub(r"\bsmolagents\b", "ferrule", path.read_text("utf-8")), "utf-8")
        files = [tests / f"test_{subject}.py" for subject in SUBJECTS]
        for path in files:
            stand_in_for_absent_names(path.read_text("utf-8"))
        with chdir(folder):
            arguments = ["-q", "--tb=short", "--timeout=60", "-k", "not test_integration and not without_key", *options]
            return pytest.main([*map(str, files), *arguments], [Counts()])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
