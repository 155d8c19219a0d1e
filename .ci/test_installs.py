"""The ways to install Ferrule, each into a fresh environment. They need a package index, so they are not in tests/."""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from ferrule._util.install import BUNDLE, ON_PYPI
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


def add_teams_as_advised(python, folder):
    """Run the command that the error gives, in a shell. It must work without asking an index for Ferrule."""
    use = [python, "-c", "from ferrule import Pipeline"]
    error = subprocess.run(use, cwd=folder, capture_output=True, text=True).stderr
    command = re.search(r'install the extra "teams" with `(.*)`', error)[1]
    log = run("sh", "-c", f"{command} -vv", cwd=folder)
    assert not re.findall(r"/simple/ferrule\S*", log.stdout + log.stderr)
    run(*use, cwd=folder)


def test_pip_installs_from_git(python, tmp_path):
    run(python, "-m", "pip", "install", "--no-compile", FROM_GIT, cwd=tmp_path)
    check_the_command(python, tmp_path)


def test_uv_installs_from_git(python, tmp_path):
    run("uv", "pip", "uninstall", "--python", python, "pip", cwd=tmp_path)
    run("uv", "pip", "install", "--python", python, FROM_GIT, cwd=tmp_path)
    check_the_command(python, tmp_path)
    add_teams_as_advised(python, tmp_path)


def test_an_extra_is_added_to_an_editable_install(python, tmp_path):
    run("uv", "pip", "install", "--python", python, "--editable", ROOT / "packages/core", cwd=tmp_path)
    add_teams_as_advised(python, tmp_path)
    where = run(python, "-c", "import ferrule, ferrule_teams; print(ferrule, ferrule_teams)", cwd=tmp_path).stdout
    assert where.count(str(ROOT / "packages")) == 2


def test_the_built_files_install_without_the_checkout(python, tmp_path):
    checkout, dist = tmp_path / "checkout", tmp_path / "dist"
    run("git", "clone", ROOT, checkout, cwd=tmp_path)
    run("hatch", "run", "dist", cwd=checkout, env=os.environ | {"HATCH_DATA_DIR": str(tmp_path / "hatch")})
    shutil.move(checkout / "dist", dist)
    shutil.rmtree(checkout)

    projects = 1 + len(list(ROOT.glob("packages/*/pyproject.toml")))
    assert len(list(dist.glob("*.whl"))) == len(list(dist.glob("*.tar.gz"))) == projects
    run("twine", "check", "--strict", *dist.iterdir(), cwd=tmp_path)
    for wheel in dist.glob("*.whl"):
        with zipfile.ZipFile(wheel) as archive:
            names = archive.namelist()
            assert not [name for name in names if str(tmp_path).encode() in archive.read(name)], wheel.name
        assert wheel.name.startswith("ferrule-") or any(name.endswith("/py.typed") for name in names), wheel.name
    with tarfile.open(next(dist.glob("ferrule-*.tar.gz"))) as archive:
        assert not [each.name for each in archive if str(tmp_path).encode() in archive.extractfile(each).read()]

    # Ferrule's own packages come from the folder alone, and only then the other libraries from the index.
    install = [python, "-m", "pip", "install", "--no-compile"]
    from_the_folder = [*install, "--no-index", "--no-deps", "--find-links", dist]
    ours = [f"ferrule-{name}" for name in ("core", "models-openai", *BUNDLE.split())]
    run(*from_the_folder, "ferrule", *ours, cwd=tmp_path)
    run(*install, "ferrule[openai]", cwd=tmp_path)
    check_the_command(python, tmp_path)
    if not ON_PYPI:
        add_teams_as_advised(python, dist)

    run(*install, "--force-reinstall", "--no-deps", *dist.glob("ferrule-*.tar.gz"), cwd=tmp_path)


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
