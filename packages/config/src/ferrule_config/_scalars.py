"""What a piece of text in a file stands for: its variables, its type, and the place that it points to."""

import os
import re
from pathlib import Path

from ferrule.utils import did_you_mean
from ferrule_config._places import SourceLocation

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^{}]*))?\}", re.ASCII)
_INTEGER = re.compile(r"[-+]?(0|[1-9](_?[0-9]){0,30})")
_FLOAT = re.compile(r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?|[0-9]+[eE][-+]?[0-9]{1,2})")
_TRUTH = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
NULLS = ("", "~", "null", "Null", "NULL")


def fill_variables(text: str, place: SourceLocation) -> str:
    """What a variable holds is never read as YAML, nor searched for more variables.

    An empty variable takes the default, as in a shell. MCP files follow their editors instead, which keep it empty.
    """

    def value_of(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if default is not None:
            return os.environ.get(name) or default
        if name not in os.environ:
            fix = f"set it, or give a default with ${{{name}:-default}}"
            raise place.error(f"The environment variable {name} is not set: {fix}.{did_you_mean(name, os.environ)}")
        return os.environ[name]

    return _VARIABLE.sub(value_of, text)


def typed(text: str) -> bool | int | float | str:
    """Unlike YAML 1.1, this leaves dates, times and numbers with a leading zero as text."""
    if _INTEGER.fullmatch(text):
        return int(text)
    if len(text) < 40 and _FLOAT.fullmatch(text):
        return float(text)
    return _TRUTH.get(text.lower(), text)


def locate(text: str, kind: str, directory: Path) -> str:
    """The value with whatever path it holds made absolute. `kind` is the schema's `x-location`."""
    match kind:
        case "path" if text:
            return _absolute(text, directory)
        case "store" if found := re.fullmatch(r"(sqlite[+\w]*:///)(?!:memory:|file:)(.+)", text):
            return found[1] + _absolute(found[2], directory)
        case "model" if found := re.fullmatch(r"([\w-]+:)?((\.\.?|~)[/\\].*)", text):
            return (found[1] or "") + _absolute(found[2], directory)
        case "reference" if ":" in text:
            return _absolute(text, directory)
        case "reference or text" if is_reference(text):
            return _absolute(text, directory)
    return text


def is_reference(text: str) -> bool:
    """Whether this is a "module:attribute", perhaps after its directory, where a template could stand too."""
    directory, name = os.path.split(text)
    return bool(re.fullmatch(r"[\w.]+:[\w.]+", name)) and (not directory or os.path.isdir(directory))


def _absolute(path: str, directory: Path) -> str:
    return os.path.normpath(directory / os.path.expanduser(path))
