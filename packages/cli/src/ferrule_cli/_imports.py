"""The modules that code may import when the command starts the agent."""

from importlib.util import find_spec

from ferrule.agents import CodeAgent
from ferrule.executors import BASE_BUILTIN_MODULES
from ferrule_cli._executors import is_remote

STANDARD = [
    *("abc", "array", "base64", "binascii", "bisect", "bz2", "calendar", "cmath", "codecs", "collections.*"),
    *("colorsys", "configparser", "contextlib", "copy", "csv", "dataclasses", "decimal", "difflib", "email.*", "enum"),
    *("fnmatch", "fractions", "functools", "glob", "graphlib", "gzip", "hashlib", "heapq", "hmac", "html.*", "io"),
    *("ipaddress", "json", "lzma", "mimetypes", "numbers", "operator", "pathlib", "pprint", "secrets", "sqlite3"),
    *("string", "struct", "tarfile", "textwrap", "tomllib", "typing", "urllib.parse", "uuid", "warnings", "wave"),
    *("xml.*", "zipfile", "zlib", "zoneinfo"),
]
DATA_LIBRARIES = [
    *("numpy", "pandas", "polars", "scipy", "sklearn", "statsmodels", "sympy", "matplotlib", "seaborn", "PIL"),
    *("pyarrow", "openpyxl", "pypdf", "bs4", "dateutil", "yaml"),
]
_NAMED_IN_PROMPT = ["csv", "json", "pathlib", "math", "statistics", "collections", "datetime", "re"]
_LIBRARIES_NAMED_IN_PROMPT = ["numpy", "pandas", "matplotlib"]


def allow_usual_imports(agent: CodeAgent, *, are_listed: bool) -> None:
    """Confined code imports anything unless the user gave a list. Other code gets more than the library's basics."""
    if not are_listed and _imports_anything(agent):
        return
    usual = STANDARD if is_remote(agent.executor_type) else default_imports()
    agent.additional_authorized_imports = [*usual, *agent.additional_authorized_imports]
    agent.authorized_imports = _for_prompt(sorted(set(agent.additional_authorized_imports)))


def _imports_anything(agent: CodeAgent) -> bool:
    if agent.executor is not None:
        return False
    executor = agent.create_python_executor()  # it starts nothing before its first block
    try:
        return getattr(executor, "imports_anything", False)
    finally:
        executor.cleanup()


def default_imports() -> list[str]:
    return [*STANDARD, *(f"{name}.*" for name in DATA_LIBRARIES if find_spec(name))]


def _for_prompt(authorized: list[str]) -> list[str]:
    """Of the defaults, only the common ones: every request carries this list, and a refused import shows all."""
    defaults = {*BASE_BUILTIN_MODULES, *default_imports()}
    libraries = [name for name in _LIBRARIES_NAMED_IN_PROMPT if {name, f"{name}.*"} & {*authorized}]
    asked_for = [name for name in authorized if name not in defaults and name not in libraries]
    return [*_NAMED_IN_PROMPT, *libraries, *asked_for]
