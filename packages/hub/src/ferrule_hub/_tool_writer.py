"""Writes a tool as a module whose `build_tool()` makes it again."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.tools import FunctionTool, Tool, ToolPack, as_tools
from ferrule.utils import is_valid_name
from ferrule_hub._apps import APP_REQUIREMENTS, tool_app
from ferrule_hub._directory import GENERATED, Directory
from ferrule_hub._format import FORMAT_VERSION, TOOL_BUILDER
from ferrule_hub._module_writer import HoldsKey, ModuleWriter
from ferrule_hub._omissions import Omission, Unsaveable, warn_of
from ferrule_hub._requirements import distributions_for, requirements_file
from ferrule_hub._secrets import refuse_keys_in_code

_ATTRIBUTES = (
    "name",
    "description",
    "inputs",
    "output_type",
    "output_schema",
    "requires_approval",
    "idempotent",
    "shown_images",
    "concurrent",
    "call_timeout",
    "read_only",
    "untrusted",
    "return_direct",
)


@dataclass
class WrittenTool:
    code: str
    requirements: set[str]
    omissions: list[Omission]


def tool_to_dict(tool: Tool) -> dict[str, Any]:
    try:
        written = write_tool(tool)
    except Unsaveable as error:
        raise ConfigurationError(f"The tool {tool.name!r} cannot be saved, because {error}.") from None
    warn_of(f"The tool {tool.name!r} was saved without:", written.omissions)
    return {
        "format_version": FORMAT_VERSION,
        "name": tool.name,
        "code": written.code,
        "requirements": sorted(written.requirements),
        **({"output_schema": tool.output_schema} if tool.output_schema else {}),
    }


def save_tool(tool: Tool, output_dir: str | Path, tool_file_name: str = "tool", make_gradio_app: bool = True) -> None:
    """Save a tool to a directory. Several tools can share one, so `requirements.txt` is only appended to."""
    directory, files = Directory(output_dir), tool_files(tool, tool_file_name, make_gradio_app)
    earlier = directory.read_text("requirements.txt").splitlines() if directory.has("requirements.txt") else []
    added = [line for line in files["requirements.txt"].splitlines() if line not in earlier]
    files["requirements.txt"] = "".join(f"{line}\n" for line in earlier + added)
    directory.write(files, replaceable=["requirements.txt"])


def tool_files(tool: Tool, file_name: str = "tool", with_app: bool = True) -> dict[str, str]:
    if not is_valid_name(file_name) or (with_app and file_name == "app"):
        raise ConfigurationError(f"tool_file_name must be a module's name other than 'app', not {file_name!r}.")
    saved = tool_to_dict(tool)
    return {
        f"{file_name}.py": saved["code"],
        "requirements.txt": requirements_file([*saved["requirements"], *(APP_REQUIREMENTS if with_app else ())]),
        **({"app.py": tool_app(file_name)} if with_app else {}),
    }


def write_tool(tool: Tool) -> WrittenTool:
    """Raises `Unsaveable` if the tool cannot be built again, and `ConfigurationError` if its code holds a key."""
    module = ModuleWriter()
    omissions: list[Omission] = []
    if type(tool) is FunctionTool:
        parameters, construction = "", module.expression(tool)
        if not is_valid_name(getattr(tool.function, "__name__", None)):
            raise Unsaveable("its function has no name: define it with def")
        fresh: object = FunctionTool(tool.function)
    else:
        parameters, construction, fresh = "**arguments", _construction(tool, module, omissions), type(tool)
    adjustments = _adjustments(tool, fresh, "built", module, omissions)
    body = [f"built = {construction}", *adjustments, "return built"] if adjustments else [f"return {construction}"]
    written = _finish(tool.name, parameters, body, module, omissions)
    written.requirements.update(getattr(tool, "requirements", ()))
    return written


def write_pack(pack: ToolPack, members: Sequence[Tool]) -> WrittenTool:
    """Tools that share one object, such as a browser, are built together, so that they share it again."""
    module = ModuleWriter()
    omissions: list[Omission] = []
    fresh = {each.name: each for each in pack}
    if renamed := [each.name for each in members if each.name not in fresh]:
        raise Unsaveable(f"{renamed[0]} was renamed, so it cannot be found among the tools of {type(pack).__name__}")
    construction = _construction(pack, module, omissions)
    body = [f"built = {{each.name: each for each in {module.expression(as_tools)}({construction})}}"]
    for member in members:
        body += _adjustments(member, fresh[member.name], f"built[{member.name!r}]", module, omissions)
    body.append(f"return [built[name] for name in {[each.name for each in members]!r}]")
    return _finish(type(pack).__name__, "**arguments", body, module, omissions)


def _finish(
    name: str, parameters: str, body: list[str], module: ModuleWriter, omissions: list[Omission]
) -> WrittenTool:
    in_use = [TOOL_BUILDER, *(["built"] if len(body) > 1 else []), *(["arguments"] if parameters else [])]
    if taken := next(filter(module.binds, in_use), None):
        raise Unsaveable(f"the saved file needs the name {taken} for itself: rename yours")
    builder = "\n    ".join([f"def {TOOL_BUILDER}({parameters}):", *body])
    code = f"{GENERATED}\n{module.source()}\n\n\n{builder}\n"
    refuse_keys_in_code(code, f"the tool {name!r}", module.known_keys)
    return WrittenTool(code, {"ferrule", *distributions_for(module.modules)}, module.omissions + omissions)


def _construction(tool: Tool | ToolPack, module: ModuleWriter, omissions: list[Omission]) -> str:
    """A call of the class with the arguments that it was first given, under those of the one who loads it."""
    kind, kept = module.expression(type(tool)), []
    for name, value, is_required in _given_arguments(tool):
        try:
            kept.append(f"{name!r}: {module.expression(value, name)}")
        except Unsaveable as error:
            if is_required and not isinstance(error, HoldsKey):
                raise Unsaveable(f"it needs the argument {name}, and {error}") from None
            omissions.append(Omission(what=name, why=str(error)))
    return f"{kind}(**{{{', '.join(kept)}}} | arguments)" if kept else f"{kind}(**arguments)"


def _given_arguments(tool: Tool | ToolPack) -> list[tuple[str, Any, bool]]:
    args, kwargs = tool.built_with
    parameters = dict(list(inspect.signature(type(tool).__init__).parameters.items())[1:])
    by_position = list(parameters.values())[: len(args)]
    if len(by_position) < len(args) or any(each.kind is not each.POSITIONAL_OR_KEYWORD for each in by_position):
        raise Unsaveable("it was given arguments that have no names: pass them by name")
    given = {each.name: value for each, value in zip(by_position, args, strict=True)} | dict(kwargs)
    required = {name for name, each in parameters.items() if each.default is each.empty}
    return [(name, value, name in required) for name, value in given.items()]


def _adjustments(tool: Tool, fresh: object, target: str, module: ModuleWriter, omissions: list[Omission]) -> list[str]:
    """Statements for what was set on this one tool. A rule for approval that is lost must not let calls through."""
    statements = []
    for name in _ATTRIBUTES:
        if name not in vars(tool) or (value := vars(tool)[name]) == getattr(fresh, name, None):
            continue
        try:
            is_method = getattr(value, "__self__", None) is tool
            text = f"{target}.{value.__name__}" if is_method else module.expression(value)
        except Unsaveable as error:
            if name != "requires_approval":
                raise Unsaveable(f"of its {name}: {error}") from None
            text = "True"
            omissions.append(Omission(what=name, why=f"every call will need approval, because {error}"))
        statements.append(f"{target}.{name} = {text}")
    return statements
