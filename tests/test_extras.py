"""What messages, generated files and the manual say about installing Ferrule."""

import re
import runpy
import tomllib
from pathlib import Path

import pytest

from ferrule._util.install import BUNDLE, EXTRAS, ON_PYPI
from ferrule.registry._catalog import PACKAGES

ROOT = Path(__file__).parent.parent
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
CONFIG = PROJECT["tool"]["hatch"]["metadata"]["hooks"]["custom"]
BY_NAME = re.compile(
    r"""\bferrule\[[\w,]+\](?!\ @\ )
    | \b(pip\ install|pipx\ install|uv\ add|uv\ tool\ install|uvx)(\ -\S+)*\ ["']?ferrule(-[\w-]+)?(?![\w[/-]|\ @\ )
    | \bpip\ (?!.*--no-index).*--find-links""",
    re.VERBOSE,
)


def folders(members):
    return {re.search(r"^(?:ferrule-)?([\w-]+)", member)[1] for member in members} - {"core"}


def test_the_core_knows_every_package_that_an_extra_needs():
    hook = runpy.run_path(str(ROOT / "scripts/bundle_metadata.py"))["BundleHook"](str(ROOT), CONFIG)
    assert folders(BUNDLE.split()) == folders(hook.requirements(CONFIG["bundle"]))
    for extra, members in CONFIG["extras"].items():
        known = EXTRAS.get(extra, "").split()
        assert folders(known) == folders(hook.requirements(members)), f"update {extra!r} in ferrule/_util/install.py"
        assert set(members) <= set(known)


def test_every_extra_that_an_error_names_is_known():
    source = "".join(file.read_text(encoding="utf-8") for file in ROOT.glob("packages/*/src/**/*.py"))
    named = {*re.findall(r"install_hint\(.(\w+).\)", source), *(package.extra for package in PACKAGES.values())}
    assert "browser" in named
    assert named - {None} <= EXTRAS.keys()


@pytest.mark.skipif(ON_PYPI, reason="the names are ours")
def test_nothing_sends_an_installer_to_an_index_for_ferrule():
    patterns = ["*.md", "packages/*/README.md", "packages/*/src/**/*.py", "packages/*/src/**/*.tmpl", "docs/*.md"]
    patterns += ["examples/**/*.md", "examples/**/*.py", "examples/**/Dockerfile"]
    texts = {file: file.read_text(encoding="utf-8") for pattern in patterns for file in ROOT.glob(pattern)}
    assert {file.name: found[0] for file, text in texts.items() if (found := BY_NAME.search(text))} == {}


def test_the_search_tells_a_name_from_a_direct_reference():
    by_name = ['"ferrule[web]"', "pip install -U ferrule", "uv add ferrule-core", "pip wheel --find-links dist ."]
    direct = ['pip install "ferrule[web] @ git+URL"', 'pip install ".[web]"', "pip install --no-index --find-links w x"]
    assert [command for command in by_name + direct if BY_NAME.search(command)] == by_name
