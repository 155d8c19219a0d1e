"""The command that adds an extra to this installation, from wherever Ferrule itself came."""

import json
import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

# Until this is true, anybody could take our names on an index, so nothing may ask one for them.
ON_PYPI = False

# The directories in packages/ besides the core, with all that they need. A test compares these with pyproject.toml.
BUNDLE = "cli config executor-local guard plugins providers sandbox store-sql tools-files tools-llm"
EXTRAS = {
    "local": "models-llamacpp inference providers",
    "openai": "models-openai providers",
    "anthropic": "models-anthropic providers",
    "litellm": "models-litellm providers",
    "huggingface": "models-huggingface providers",
    "bedrock": "models-bedrock providers",
    "transformers": "models-transformers inference providers",
    "vllm": "models-vllm[engine] inference providers",
    "mlx": "models-mlx inference providers",
    "docker": "executor-docker sandbox",
    "e2b": "executor-e2b sandbox",
    "modal": "executor-modal sandbox",
    "blaxel": "executor-blaxel sandbox",
    "store": "store-sql sandbox",
    "postgres": "store-sql[postgres] sandbox",
    "web": "tools-web sandbox",
    "browser": "tools-web[browser] sandbox",
    "mcp": "tools-mcp cli config sandbox",
    "recall": "tools-recall",
    "embeddings": "tools-recall[embeddings]",
    "search": "tools-search",
    "skills": "skills",
    "hub": "hub",
    "speech": "hub[speech]",
    "teams": "teams",
    "batch": "batch cli config sandbox",
    "ray": "batch[ray] cli config sandbox",
    "otel": "otel",
    "ui": "ui-gradio cli config sandbox",
    "serve": "serve cli config sandbox store-sql",
    "images": "core[images]",
    "testing": "conformance",
}


def install_hint(extra: str | None = None) -> str:
    """The end of a sentence that says how to install an extra or, without one, the default bundle.

    Its command takes Ferrule's packages from the clone, git URL, archive or wheels that this installation came from.
    """
    subject = f'the extra "{extra}"' if extra else "Ferrule's default bundle"
    arguments, place = _what_and_where(extra)
    if find_spec("pip"):
        installer = [sys.executable, "-m", "pip", "install"]
    else:
        installer = ["uv", "pip", "install", "--python", sys.executable]
    return f"install {subject} with `{_as_command(installer + arguments)}`{place}"


def _what_and_where(extra: str | None) -> tuple[list[str], str]:
    """The installer's arguments, and the words for the directory to run it in if that is not on record."""
    from importlib import metadata

    selector = f"[{extra}]" if extra else ""
    root, core = _origin("ferrule"), _origin("ferrule-core")
    directory = _local_path(core["url"]) if core and "dir_info" in core else None
    clone = directory.parent.parent if directory and (directory / "pyproject.toml").is_file() else None

    # The root project would replace editable packages with copies.
    if clone and core and core["dir_info"].get("editable"):
        paths = [f"{clone / 'packages' / name}{extras}" for name, extras in _packages(extra)]
        return [word for path in paths for word in ("-e", path)], ""
    for origin in (root, core):
        if origin and (vcs := origin.get("vcs_info")):
            url = origin["url"].replace("file:///", "file://localhost/")  # pip 23 refuses a URL with no host
            return [f"ferrule{selector} @ {vcs['vcs']}+{url}@{vcs['commit_id']}"], ""
    if clone:
        return [f"{clone}{selector}"], ""
    if directory and root and "archive_info" in root:
        return [f"ferrule{selector} @ {root['url']}"], ""
    if directory or core is None:
        return [f".{selector}"], " in a clone of Ferrule"
    version = metadata.version("ferrule-core")
    if ON_PYPI:
        return [f"ferrule{selector}=={version}"], ""

    # Each wheel is named, since --find-links asks the index too. It also leaves no record of its directory.
    wheels = [f"ferrule_{name.replace('-', '_')}-{version}-py3-none-any.whl{more}" for name, more in _packages(extra)]
    if core.get("url", "").startswith("file:"):
        return [str(_local_path(core["url"]).with_name(wheel)) for wheel in wheels], ""
    return [f"./{wheel}" for wheel in wheels], " in the directory of Ferrule's wheels"


def _packages(extra: str | None) -> list[tuple[str, str]]:
    """Each directory's name, and its own extras in their brackets."""
    members = (each.partition("[") for each in ["core", *(EXTRAS[extra] if extra else BUNDLE).split()])
    return list({name: bracket + rest for name, bracket, rest in members}.items())


def _origin(name: str) -> dict[str, Any] | None:
    """The installer's record (PEP 610). It is empty after an install by name, and None without any install."""
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        return dict(json.loads(distribution(name).read_text("direct_url.json") or "{}"))
    except PackageNotFoundError:
        return None


def _local_path(url: str) -> Path:
    from urllib.parse import urlsplit
    from urllib.request import url2pathname

    return Path(url2pathname(urlsplit(url).path))


def _as_command(words: list[str]) -> str:
    from subprocess import list2cmdline

    return list2cmdline(words) if os.name == "nt" else shlex.join(words)
