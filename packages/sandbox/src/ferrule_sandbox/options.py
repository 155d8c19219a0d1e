"""What every executor is given, checked."""

import builtins
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.executors import BASE_BUILTIN_MODULES
from ferrule.tools import Tool

__all__ = [
    "as_list",
    "authorized_imports",
    "code",
    "description",
    "environment",
    "final_answer",
    "flag",
    "network",
    "print_limit",
    "requirements",
    "seconds",
    "tools",
    "whole_number",
]

DEFAULT_MAX_PRINTS = 50_000

_IMPORT_PATTERN = re.compile(r"\*|[\w-]+(\.\w+)*(\.\*)?")


def authorized_imports(additional: Iterable[str] | None) -> list[str]:
    names = as_list("additional_authorized_imports", additional)
    for name in names:
        if not (isinstance(name, str) and _IMPORT_PATTERN.fullmatch(name)):
            raise ConfigurationError(f'{name!r} cannot be authorized: write a module as "numpy", "numpy.*" or "*".')
    return sorted({*BASE_BUILTIN_MODULES, *names})


def as_list(option: str, values: Iterable[Any] | None) -> list[Any]:
    if isinstance(values, str | bytes | os.PathLike) or not isinstance(values, Iterable | None):
        raise ConfigurationError(f"{option} must be a list, not {values!r}: put it in brackets.")
    return list(values or ())


def requirements(packages: Iterable[str] | None) -> list[str]:
    """pip requirements, none of which pip could take for an option."""
    listed = as_list("packages", packages)
    for package in listed:
        if not (isinstance(package, str) and package.strip() and package.isprintable()):
            raise ConfigurationError(f"Each of packages must be one line of text, not {package!r}.")
        if (text := package.strip()).startswith("-"):
            raise ConfigurationError(f'packages takes requirements such as "pandas>=2", not the pip option {text!r}.')
    return [package.strip() for package in listed]


def whole_number(option: str, value: Any, least: int, most: int = 1 << 30) -> int:
    if type(value) is not int or not least <= value <= most:
        raise ConfigurationError(f"{option} must be an integer from {least} to {most:,}, not {value!r}.")
    return value


def print_limit(value: Any) -> int:
    return DEFAULT_MAX_PRINTS if value is None else whole_number("max_print_outputs_length", value, 0, 5_000_000)


def seconds(option: str, value: Any) -> float | None:
    if value is not None and (isinstance(value, bool) or not isinstance(value, int | float) or not value > 0):
        raise ConfigurationError(f"{option} must be a positive number of seconds, or None, not {value!r}.")
    return value


def flag(option: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise ConfigurationError(f"{option} must be True or False, not {value!r}.")
    return value


def network(value: Any) -> bool | list[str]:
    """A list has each entry once, in its usual spelling. An empty one is False."""
    if isinstance(value, bool):
        return value
    if not isinstance(value, list | tuple):
        raise ConfigurationError(
            f'network must be True, False or a list of hosts such as ["api.example.com"], not {value!r}.'
        )
    from ferrule_sandbox.network import AllowList

    return list(map(str, AllowList(value).rules)) or False


def environment(env: Any) -> dict[str, str]:
    if not isinstance(env, Mapping | None):
        raise ConfigurationError(f'env must be a dict such as {{"NAME": "value"}}, not a {type(env).__name__}.')
    for name, value in (env or {}).items():
        if not (isinstance(name, str) and re.fullmatch(r"[^=\0]+", name)):
            raise ConfigurationError("env has a key that is not a variable's name: it must be text without '='.")
        if not isinstance(value, str) or "\0" in value:
            raise ConfigurationError(f"env[{name!r}] must be text without NUL, and is a {type(value).__name__}.")
    return dict(env or {})


def code(source: Any) -> str:
    if not isinstance(source, str):
        raise ConfigurationError(f"A block of code must be a string, not a {type(source).__name__}.")
    return source


def tools(given: Mapping[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Without Python's own built-ins, which code has anyway. The host's `getattr` or `open` would be a way out."""
    for name, tool in given.items():
        if not callable(tool):
            raise ConfigurationError(f"The tool {name!r} is a {type(tool).__name__}, which cannot be called.")
    return {name: tool for name, tool in given.items() if tool is not getattr(builtins, name, None)}


def description(tool: Callable[..., Any]) -> str | None:
    text = getattr(tool, "description", None) or tool.__doc__
    return text[:2000] if isinstance(text, str) else None


def describe_tool(tool: Callable[..., Any]) -> dict[str, str | None]:
    """What an interpreter is told of a tool. An agent's stubs have the tool that they stand for."""
    source = getattr(tool, "tool", tool)
    if not isinstance(source, Tool):
        return {"doc": description(tool)}
    return {"doc": description(tool), "help": source.to_code_prompt(), "wrapper": source.code_wrapper}


def final_answer(answer: Any) -> Any:
    """End the task with this answer."""
    return answer
