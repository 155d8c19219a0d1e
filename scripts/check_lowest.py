"""Run the default bundle's quick tests with the lowest version of each library that it declares. Needs uv.

Usage: python scripts/check_lowest.py [PYTEST_ARGUMENT ...]
"""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Not tools-mcp: its SDK needs more than the lowest versions, so the tests that use it are skipped.
FOR_THE_TESTS = ("conformance", "models-openai", "teams")


def editable(packages: Iterable[str]) -> list[str]:
    return [f"--editable=packages/{package}" for package in packages]


def uv(*arguments: str | Path) -> bytes:
    return subprocess.check_output(["uv", *arguments], cwd=ROOT)


def main(*pytest_arguments: str) -> int:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    hatch = project["tool"]["hatch"]
    bundle = hatch["metadata"]["hooks"]["custom"]["bundle"]
    test_libraries = [*project["dependency-groups"]["test"], *hatch["envs"]["default"]["dependencies"]]
    with tempfile.TemporaryDirectory() as folder:
        env, lowest = Path(folder, "env"), Path(folder, "lowest.txt")
        uv("venv", "--python", sys.executable, env)
        uv("pip", "install", "--python", env, "--resolution", "lowest-direct", *editable(bundle))
        # Pinned, or what the tests need would upgrade them.
        lowest.write_bytes(uv("pip", "freeze", "--python", env, "--exclude-editable"))
        uv("pip", "install", "--python", env, "-c", lowest, *test_libraries, *editable([*bundle, *FOR_THE_TESTS]))
        command = [env / "bin/pytest", *pytest_arguments, *(f"packages/{package}" for package in bundle)]
        path = f"{env / 'bin'}{os.pathsep}{os.environ['PATH']}"
        return subprocess.call(command, cwd=ROOT, env=os.environ | {"PATH": path})


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
