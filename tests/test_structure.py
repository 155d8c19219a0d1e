"""Rules of the architecture that import-linter cannot see."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
CORE = ROOT / "packages/core/src/ferrule"


def attributes(files):
    for file in files:
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Attribute):
                yield node, ast.unparse(node), f"{file.relative_to(ROOT)}:{node.lineno}"


def test_few_private_modules_lie_at_the_top_of_the_core():
    assert len([path for path in CORE.iterdir() if re.match(r"_[a-z]", path.name)]) <= 4


def test_a_run_a_session_and_a_journal_are_changed_only_by_their_own_methods():
    files = [*CORE.rglob("*.py"), *ROOT.glob("packages/teams/src/**/*.py")]
    assigned = [(name, place) for node, name, place in attributes(files) if isinstance(node.ctx, ast.Store)]
    assert [place for name, place in assigned if re.search(r"\b(run|session|journal|meter)\.\w+$", name)] == []


def test_no_plugin_reaches_into_the_journal_or_the_session():
    files = [file for file in ROOT.glob("packages/*/src/**/*.py") if not file.is_relative_to(CORE)]
    assert [place for _, name, place in attributes(files) if re.search(r"\brun\.(journal|session)$", name)] == []
