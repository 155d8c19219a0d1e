"""Runs the Python in the manual and the READMEs: each page from top to bottom, in a process and a folder of its own.

"openai:..." reaches a stand-in that always answers "done". A block titled "Needs ..." is only checked for its syntax
and for the names that it imports from Ferrule.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path
from textwrap import dedent

import pytest

from ferrule_conformance.chat_server import Call, ChatServer, Reply

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)```python(?P<title>[^\n]*)\n(?P<code>.*?)^\1```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in sorted([ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("packages/*/README.md")])
    if BLOCK.search(page.read_text(encoding="utf-8"))
]

pytestmark = pytest.mark.needs("every plugin")


def done(request):
    if request.body.get("tools"):
        return Reply(calls=[Call("final_answer", {"answer": "done"})])
    return Reply('<code>\nfinal_answer("done")\n</code>')


def check_imports(source):
    for node in ast.walk(compile(source, "block", "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
        if isinstance(node, ast.ImportFrom) and re.match(r"ferrule(\.|$)", node.module or ""):
            for name in node.names:
                getattr(import_module(node.module), name.name)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_python_on_a_page_runs(page, tmp_path):
    runnable = []
    for block in BLOCK.finditer(page.read_text(encoding="utf-8")):
        if 'title="Needs' in block["title"]:
            check_imports(dedent(block["code"]))
        else:
            runnable.append(dedent(block["code"]))
    (tmp_path / "page.py").write_text("\n".join(runnable), encoding="utf-8")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    with ChatServer(default=done) as server:
        env = os.environ | {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
        result = subprocess.run(
            [sys.executable, "page.py"], cwd=tmp_path, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stderr


def test_the_map_of_the_manual_links_every_page():
    linked = set(re.findall(r"\]\(([\w-]+\.md)", (ROOT / "docs/index.md").read_text(encoding="utf-8")))
    pages = {page.name for page in ROOT.glob("docs/*.md")}
    assert pages - linked == {"index.md", "docstrings.md"}
