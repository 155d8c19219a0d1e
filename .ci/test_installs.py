"""The ways to install Ferrule, each into a fresh environment. They need a package index, so they are not in tests/."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from ferrule_conformance.chat_server import ChatServer

ROOT = Path(__file__).resolve().parent.parent
OLDEST_PIP = "pip==23.2.1"
FROM_GIT = f"ferrule[openai] @ git+file://localhost{ROOT}"
TOTAL = (
    "<code>\nimport csv\nfinal_answer(sum(int(row['revenue']) for row in csv.DictReader(open('sales.csv'))))\n</code>"
)
MEASURE = """
import json
from importlib.metadata import distributions
sizes = {d.name: sum(file.locate().stat().st_size for file in d.files) for d in distributions() if d.name != "pip"}
print(json.dumps(sizes))
"""


def run(*command, cwd, **options):
    result = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


@pytest.fixture
def python(tmp_path):
    """The interpreter of a fresh environment, outside the checkout."""
    run("uv", "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run("uv", "pip", "install", "--python", tmp_path / "env/bin/python", OLDEST_PIP, cwd=tmp_path)
    return tmp_path / "env/bin/python"


def check_the_command(python, folder):
    (work := folder / "work").mkdir()
    (work / "sales.csv").write_text("product,revenue\nmug,7\nlamp,18\n")
    with ChatServer(TOTAL) as server:
        flags = ["--model", "openai:m", "--api-base", server.url, "--api-key", "none"]
        result = run(python.with_name("ferrule"), "run", "Total of sales.csv?", *flags, cwd=work)
    assert result.stdout == "25\n"


def test_pip_installs_from_git(python, tmp_path):
    run(python, "-m", "pip", "install", "--no-compile", FROM_GIT, cwd=tmp_path)
    check_the_command(python, tmp_path)


def test_uv_installs_from_git(python, tmp_path):
    run("uv", "pip", "install", "--python", python, FROM_GIT, cwd=tmp_path)
    check_the_command(python, tmp_path)


def test_the_built_files_install_without_the_checkout(python, tmp_path):
    checkout, dist = tmp_path / "checkout", tmp_path / "dist"
    run("git", "clone", ROOT, checkout, cwd=tmp_path)
    run("hatch", "run", "dist", cwd=checkout, env=os.environ | {"HATCH_DATA_DIR": str(tmp_path / "hatch")})
    shutil.move(checkout / "dist", dist)
    shutil.rmtree(checkout)

    projects = 1 + len(list(ROOT.glob("packages/*/pyproject.toml")))
    assert len(list(dist.glob("*.whl"))) == len(list(dist.glob("*.tar.gz"))) == projects
    for wheel in dist.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
            assert not [name for name in names if str(tmp_path).encode() in archive.read(name)], wheel.name
        assert wheel.name.startswith("ferrule-") or any(name.endswith("/py.typed") for name in names), wheel.name
    with tarfile.open(next(dist.glob("ferrule-*.tar.gz"))) as archive:
        assert not [each.name for each in archive if str(tmp_path).encode() in archive.extractfile(each).read()]

    run(python, "-m", "pip", "install", "--no-compile", "--find-links", dist, "ferrule[openai]", cwd=tmp_path)
    check_the_command(python, tmp_path)

    for wheel in dist.glob("ferrule-*.whl"):  # so that the root is built from its sdist
        wheel.unlink()
    run(python, "-m", "pip", "install", "--force-reinstall", "--no-deps", "--find-links", dist, "ferrule", cwd=tmp_path)


def test_the_core_alone_is_small_and_works(python, tmp_path):
    run(python, "-m", "pip", "install", "--no-compile", ROOT / "packages/core", cwd=tmp_path)
    sizes = json.loads(run(python, "-c", MEASURE, cwd=tmp_path).stdout)
    assert len(sizes) <= 9
    assert sum(sizes.values()) <= 5_000_000, sizes
    program = (
        "from ferrule import ToolCallingAgent, testing\n"
        "print(ToolCallingAgent([], testing.ScriptedModel([testing.tool_call('final_answer', answer=7)])).run('?'))"
    )
    done = run(python, "-c", program, cwd=tmp_path)
    assert (done.stdout, done.stderr) == ("7\n", "")
