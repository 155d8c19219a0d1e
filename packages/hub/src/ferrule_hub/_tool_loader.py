"""Runs the code of a saved tool."""

import builtins
import hashlib
import inspect
import linecache
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from ferrule.errors import ConfigurationError, MissingPluginError
from ferrule.tools import Tool
from ferrule_hub import _smolagents
from ferrule_hub._directory import Directory
from ferrule_hub._format import TOOL_BUILDER, check_version


def tool_from_dict(tool_dict: Mapping[str, Any], /, **arguments: Any) -> Tool:
    if not isinstance(tool_dict, Mapping) or "code" not in tool_dict:
        raise ConfigurationError("A saved tool is a dict with the key 'code', as `to_dict` gives it.")
    check_version(tool_dict, "The saved tool")
    tool = tool_from_code(tool_dict["code"], **arguments)
    tool.output_schema = tool_dict.get("output_schema") or tool.output_schema
    return tool


def tool_from_folder(folder: str | Path, tool_file_name: str = "tool", /, **arguments: Any) -> Tool:
    """The tool that `Tool.save` wrote. This runs its code. `arguments` go to its constructor."""
    source, name = Directory(folder), f"{tool_file_name}.py"
    return build_tool(source.read_text(name), source.describe(name), arguments)


def tool_from_code(tool_code: str, /, **arguments: Any) -> Tool:
    if not isinstance(tool_code, str):
        raise ConfigurationError(f"A tool's code must be text, not {type(tool_code).__name__}.")
    return build_tool(tool_code, "The tool's code", arguments)


def build_tool(code: str, where: str, arguments: Mapping[str, Any]) -> Tool:
    tool, *others = build_tools(code, where, arguments)
    if others:
        raise ConfigurationError(f"{where} holds several tools: load the agent that it belongs to.")
    return tool


def build_tools(code: str, where: str, arguments: Mapping[str, Any]) -> list[Tool]:
    """The tool or tools that the code's `build_tool` gives, or else the last tool that it defines."""
    code = code.removeprefix("\ufeff").replace("\r\n", "\n")
    try:
        return _build(_run(code), where, arguments)
    except ConfigurationError:
        raise
    except ImportError as error:
        if stand_in := _smolagents.stand_in_for(code, error, arguments):
            return [stand_in]
        raise MissingPluginError(f"{where} cannot be loaded ({error}): install its requirements.") from error
    except SyntaxError as error:
        raise ConfigurationError(f"{where} is not valid Python: {error.msg} on line {error.lineno}.") from error
    except Exception as error:
        if _is_unset_variable(error, code):
            raise ConfigurationError(f"{where} needs a value that is not saved: set the variable {error}.") from error
        raise ConfigurationError(f"{where} failed as it was loaded, with {type(error).__name__}: {error}") from error


def _is_unset_variable(error: Exception, code: str) -> bool:
    name = error.args[0] if isinstance(error, KeyError) and error.args else None
    return name is not None and (f"environ[{name!r}]" in code or f'environ["{name}"]' in code)


def _run(code: str) -> ModuleType:
    """As a real module, which dataclasses and annotations need, with its lines kept for tracebacks and saving."""
    module = ModuleType(f"saved_tool_{hashlib.sha256(code.encode(errors='replace')).hexdigest()[:12]}")
    module.__file__ = filename = f"<{module.__name__}>"
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _smolagents.import_as_ferrule}
    compiled = compile(code, filename, "exec", dont_inherit=True)
    linecache.cache[filename] = (len(code), None, [f"{line}\n" for line in code.split("\n")], filename)
    sys.modules[module.__name__] = module
    exec(compiled, vars(module))
    return module


def _build(module: ModuleType, where: str, arguments: Mapping[str, Any]) -> list[Tool]:
    def is_tool_of_module(value: Any) -> bool:
        is_class = isinstance(value, type) and issubclass(value, Tool) and value.__module__ == module.__name__
        return is_class or isinstance(value, Tool)

    maker = vars(module).get(TOOL_BUILDER) or next(filter(is_tool_of_module, reversed(vars(module).values())), None)
    if maker is None:
        raise ConfigurationError(f"{where} defines no tool: it needs a subclass of Tool or a function with @tool.")
    if isinstance(maker, Tool) or not inspect.signature(maker).parameters:
        if arguments:
            raise ConfigurationError(f"{where} takes no arguments: leave out {', '.join(arguments)}.")
        tool = maker if isinstance(maker, Tool) else maker()
    else:
        tool = _call(maker, where, arguments)
    tools: list[Any] = tool if isinstance(tool, list) and tool else [tool]
    if not all(isinstance(each, Tool) for each in tools):
        raise ConfigurationError(f"{where} must give a Tool from {TOOL_BUILDER}, not a {type(tool).__name__}.")
    return tools


def _call(maker: Any, where: str, arguments: Mapping[str, Any]) -> Any:
    try:
        return maker(**arguments)
    except TypeError as error:
        if isinstance(error, ConfigurationError) or "argument" not in str(error):
            raise
        advice = 'give its arguments by name or, for an agent, as tool_arguments={"TOOL": {"NAME": ...}}'
        raise ConfigurationError(f"{where} cannot be built ({error}): {advice}.") from error
