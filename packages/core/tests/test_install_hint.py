"""The command for each record that an installer can leave. .ci/test_installs.py runs such commands for real."""

import json
import re
import shlex
import sys
from importlib import metadata

import pytest

from ferrule._util import install
from ferrule.registry import install_hint

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the expected commands are a POSIX shell's")

GONE = {"url": "file:///no/such/build/packages/core", "dir_info": {}}
GIT = {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}
BY_NAME = {}
WHEELS = [
    "ferrule_core-1.2.3-py3-none-any.whl",
    "ferrule_tools_web-1.2.3-py3-none-any.whl[browser]",
    "ferrule_sandbox-1.2.3-py3-none-any.whl",
]


@pytest.fixture
def advice(tmp_path, monkeypatch):
    """Gives the command's arguments after "install", and the words after the command."""

    def ask(extra, core=None, root=None):
        for name, record in {"ferrule-core": core, "ferrule": root}.items():
            if record is not None:
                (tmp_path / name).mkdir(exist_ok=True)
                (tmp_path / name / "METADATA").write_text(f"Name: {name}\nVersion: 1.2.3\n")
            if record:
                (tmp_path / name / "direct_url.json").write_text(json.dumps(record))
        command, place = re.fullmatch(r"install .* with `(.*)`(.*)", install_hint(extra)).groups()
        return shlex.split(command)[4:], place

    def distribution(name):
        if not (tmp_path / name).exists():
            raise metadata.PackageNotFoundError(name)
        return metadata.Distribution.at(tmp_path / name)

    monkeypatch.setattr(metadata, "distribution", distribution)
    monkeypatch.setattr(install, "find_spec", lambda name: True)
    monkeypatch.setattr(install, "ON_PYPI", False)
    return ask


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "Zoë's $clone 100%"
    (folder / "packages/core").mkdir(parents=True)
    (folder / "packages/core/pyproject.toml").touch()
    return folder


@pytest.mark.parametrize(("extra", "selector"), [("web", "[web]"), (None, "")])
def test_a_clone_is_named_by_its_path(advice, clone, extra, selector):
    core = {"url": (clone / "packages/core").as_uri(), "dir_info": {}}
    assert advice(extra, core) == ([f"{clone}{selector}"], "")


def test_editable_packages_stay_editable(advice, clone):
    core = {"url": (clone / "packages/core").as_uri(), "dir_info": {"editable": True}}
    assert advice("images", core) == (["-e", f"{clone}/packages/core[images]"], "")
    assert advice("teams", core) == (["-e", f"{clone}/packages/core", "-e", f"{clone}/packages/teams"], "")


def test_git_gives_the_installed_commit(advice):
    root = {"url": "ssh://git@example.com/f.git", "vcs_info": GIT}
    assert advice("web", GONE, root) == (["ferrule[web] @ git+ssh://git@example.com/f.git@abc123"], "")


def test_the_core_alone_from_git_gives_the_same_repository(advice):
    core = {"url": "file:///srv/f", "vcs_info": GIT, "subdirectory": "packages/core"}
    assert advice("web", core) == (["ferrule[web] @ git+file://localhost/srv/f@abc123"], "")


def test_an_archive_of_the_repository_is_named_by_its_url(advice):
    root = {"url": "https://example.com/main.zip", "archive_info": {}}
    assert advice("web", GONE, root) == (["ferrule[web] @ https://example.com/main.zip"], "")


@pytest.mark.parametrize("core", [GONE, None], ids=["deleted", "never installed"])
def test_without_a_clone_one_is_asked_for(advice, core):
    assert advice("web", core) == ([".[web]"], " in a clone of Ferrule")


def test_wheels_are_named_one_by_one(advice, clone):
    assert advice("browser", BY_NAME) == ([f"./{wheel}" for wheel in WHEELS], " in the directory of Ferrule's wheels")
    core = {"url": (clone / WHEELS[0]).as_uri(), "archive_info": {}}
    assert advice("browser", core) == ([f"{clone}/{wheel}" for wheel in WHEELS], "")


def test_once_it_is_published_the_name_is_enough(advice, monkeypatch):
    monkeypatch.setattr(install, "ON_PYPI", True)
    assert advice("web", BY_NAME) == (["ferrule[web]==1.2.3"], "")


@pytest.mark.parametrize(
    ("has_pip", "start"),
    [(True, [sys.executable, "-m", "pip", "install"]), (False, ["uv", "pip", "install", "--python", sys.executable])],
)
def test_the_command_installs_into_this_environment(monkeypatch, has_pip, start):
    monkeypatch.setattr(install, "find_spec", lambda name: has_pip)
    assert f"`{shlex.join(start)} " in install_hint("web")
