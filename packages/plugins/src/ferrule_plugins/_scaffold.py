"""Writes a new plugin's package from the templates beside this file."""

import re
import sys
from importlib.util import find_spec
from pathlib import Path
from string import Template
from typing import NamedTuple

from ferrule import __version__
from ferrule.errors import ConfigurationError
from ferrule.registry import Registry
from ferrule.utils import is_valid_name

_TEMPLATES = Path(__file__).with_name("templates")
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 40


class Kind(NamedTuple):
    registry: str
    summary: str
    requirements: tuple[str, ...]
    test_requirements: tuple[str, ...]
    usage: str


KINDS = {
    "model": Kind(
        "model",
        "A model adapter",
        (f"ferrule-providers>={__version__}", "httpx>=0.28", "httpx-sse>=0.4.3"),
        ("pillow>=10",),
        'model="{}:MODEL_ID"',
    ),
    "executor": Kind(
        "executor",
        "A place to run code",
        (f"ferrule-sandbox>={__version__}",),
        (f"ferrule-store-sql>={__version__}",),
        'model="local", executor_type="{}"',
    ),
    "tools": Kind("tool", "Tools", (), (), 'model="local", tools=["{}"]'),
    "hooks": Kind("plugin", "Hooks that steer agents", (), (), 'model="local", plugins=["{}"]'),
}


def write_package(distribution: str, kind: str, folder: Path) -> list[Path]:
    """Returns the files that it wrote. It never writes into a directory that holds any."""
    values = _template_values(distribution, KINDS[kind])
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigurationError(f"{folder} already exists: choose another name, or an empty directory with --folder.")
    files = {}
    for root in (_TEMPLATES / "common", _TEMPLATES / kind):
        for template in root.rglob("*.tmpl"):
            path = str(template.relative_to(root).with_suffix("")).replace("MODULE", values["module"])
            files[folder / path] = Template(template.read_text(encoding="utf-8")).substitute(values)
    for target, text in files.items():
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(text, encoding="utf-8")
    return sorted(files)


def install_steps(kind: Kind) -> list[str]:
    """The commands that install a new package. Ferrule is not on PyPI, so pip is asked only for the other libraries."""
    wanted = (*kind.requirements, *kind.test_requirements)
    libraries = " ".join(f'"{each}"' for each in wanted if not each.startswith("ferrule-"))
    return ["pip install --no-deps -e .", *([f"pip install {libraries}"] if libraries else [])]


def _template_values(distribution: str, kind: Kind) -> dict[str, str]:
    module, name = distribution.replace("-", "_"), re.sub(r"^ferrule[-_](?=[a-z])", "", distribution)
    if len(distribution) > _LONGEST_NAME or not _NAME.fullmatch(distribution):
        raise ConfigurationError(
            f"{distribution[:80]!r} cannot name a package: use up to {_LONGEST_NAME} lowercase letters, digits and "
            "hyphens, starting with a letter, as in acme-weather."
        )
    if not is_valid_name(module) or _is_taken(module):
        raise ConfigurationError(f"Python already uses the name {module!r}: choose another, such as my-{name}.")
    if name in Registry(kind.registry):
        raise ConfigurationError(f"The {kind.registry} {name!r} is already installed: choose another name.")
    return {
        "distribution": distribution,
        "module": module,
        "name": name,
        "Name": "".join(word.capitalize() for word in re.split("[-_]", name)),
        "NAME": name.replace("-", "_").upper(),
        "summary": kind.summary,
        "usage": kind.usage.format(name),
        "install": "\n".join(install_steps(kind)),
        "requirements": _as_toml(f"ferrule-core>={__version__}", *kind.requirements),
        "test_requirements": _as_toml(f"ferrule-conformance>={__version__}", *kind.test_requirements),
    }


def _is_taken(module: str) -> bool:
    """A mere directory of that name, such as the empty one to write into, has no origin and does not count."""
    return module in sys.stdlib_module_names or getattr(find_spec(module), "origin", None) is not None


def _as_toml(*requirements: str) -> str:
    return ", ".join(f'"{requirement}"' for requirement in requirements)
