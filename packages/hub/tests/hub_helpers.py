import sys
from pathlib import Path
from textwrap import dedent
from types import ModuleType

DATA = Path(__file__).parent / "data"


def defined(source, folder):
    """The namespace of a user's script."""
    path = folder / "script.py"
    path.write_text("import os\nfrom ferrule import Tool, tool\n" + dedent(source), encoding="utf-8")
    module = sys.modules["users_script"] = ModuleType("users_script")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec"), vars(module))
    return vars(module)


def everything_in(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text(encoding="utf-8")
        for path in folder.rglob("*")
        if path.is_file()
    }
