"""Builds wheels, installs them into a folder of their own, and runs Python with that folder on its path."""

import os
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import installer
from hatchling.builders.wheel import WheelBuilder
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

PYPROJECT = """
[project]
name = "{name}"
version = "{version}"

[project.entry-points]
{entry_points}

[tool.hatch.build.targets.wheel]
only-include = ["{module}.py"]
"""


def build_wheel(project, folder):
    return Path(*WheelBuilder(str(project)).build(directory=str(folder), versions=["standard"]))


class Site:
    def __init__(self, folder):
        self.folder, self.packages = folder, folder / "site-packages"

    def add(self, name, source, version="1.0", plugin="{module}", policy=None):
        """Install a distribution of one module. `plugin` and `policy` are the targets of its entry points."""
        module, project = name.replace("-", "_").replace(".", "_").lower(), self.folder / "projects" / name
        targets = {"ferrule": plugin, "ferrule.policy": policy}
        entry_points = "\n".join(
            f'"{group}" = {{"{name}" = "{target.format(module=module)}"}}'
            for group, target in targets.items()
            if target
        )
        project.mkdir(parents=True)
        (project / "pyproject.toml").write_text(
            PYPROJECT.format(name=name, version=version, entry_points=entry_points, module=module)
        )
        (project / f"{module}.py").write_text("from ferrule import hookimpl\n" + dedent(source))
        self.install(project)

    def install(self, project):
        scheme = dict.fromkeys(["purelib", "platlib", "headers", "scripts", "data"], str(self.packages))
        with WheelFile.open(build_wheel(project, self.folder / "wheels")) as wheel:
            installer.install(wheel, SchemeDictionaryDestination(scheme, sys.executable, "posix"), {})

    def start(self, *arguments, cwd=None, **variables):
        path = str(self.packages), os.environ.get("PYTHONPATH")
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, path))} | variables,
            cwd=cwd or self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def ferrule(self, *arguments, **variables):
        return self.start("-m", "ferrule_cli", *arguments, **variables)

    def python(self, script, **variables):
        """The lines that a script prints. It has `attempt`, which prints what a function returns or raises."""
        done = self.start("-c", PRELUDE + dedent(script), **variables)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()


PRELUDE = """
import sys
import ferrule
from ferrule import ToolCallingAgent
from ferrule.testing import ScriptedModel, code, tool_call

def agent(*calls, **options):
    model = ScriptedModel([*calls, tool_call("final_answer", answer="done")])
    return ToolCallingAgent(**{"model": model, "verbosity_level": -1, **options})

def attempt(function):
    try:
        print(function())
    except Exception as error:
        print(f"{type(error).__name__}: {error}")
"""
