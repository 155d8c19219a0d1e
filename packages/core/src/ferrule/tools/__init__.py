"""What an agent can call."""

from __future__ import annotations

import copy
import inspect
import json
import threading
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from textwrap import indent
from types import MethodType
from typing import Any, Self, overload

from ferrule._smolagents.overrides import warn_of_ignored_overrides
from ferrule._util.checks import is_valid_name, require_positive
from ferrule._util.text import did_you_mean
from ferrule.errors import ConfigurationError, ToolDefinitionError
from ferrule.registry import Registry
from ferrule.registry._catalog import from_plugin, lazy_attributes
from ferrule.tools._json_schema import (
    Schema,
    ValidationError,
    check,
    inline_references,
    python_type,
    standard,
    types_of,
)
from ferrule.tools._sharing import SharedTool

__all__ = [
    "AUTHORIZED_TYPES",
    "BaseTool",
    "FunctionTool",
    "Tool",
    "ToolCollection",
    "ToolPack",
    "ToolRequest",
    "as_tools",
    "inline_references",
    "tool",
    "validate_tool_arguments",
]
__getattr__ = lazy_attributes(__name__)

AUTHORIZED_TYPES = ["string", "boolean", "integer", "number", "image", "audio", "array", "object", "any", "null"]

Approval = bool | Callable[..., Any]


class _CheckedWhenBuilt(ABCMeta):
    """Checks a tool after the outermost `__init__`, which is where many tools set their name and inputs."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        built = super().__call__(*args, **kwargs)
        vars(built)["built_with"] = args, kwargs
        built.validate_arguments()
        return built


class BaseTool(metaclass=_CheckedWhenBuilt):
    """Anything with a name that can be called. `built_with` holds its constructor's arguments, for saving it."""

    name: str
    built_with: tuple[tuple[Any, ...], dict[str, Any]]

    @abstractmethod
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def validate_arguments(self) -> None:
        if not is_valid_name(name := getattr(self, "name", None)):
            raise ToolDefinitionError(f"{type(self).__name__} needs a `name` that is a Python name, not {name!r}.")


class Tool(BaseTool, SharedTool):
    """A function that the model can call, with a name, a description and a schema.

    Subclass this, set `name`, `description`, `inputs` and `output_type`, and implement `forward`, which may be async.

    Attributes:
        inputs: A JSON Schema with `type` and `description` for each parameter; `nullable` marks an optional one.
        output_type: One of `AUTHORIZED_TYPES`.
        output_schema: A JSON Schema of the result, which the model is shown.
        requires_approval: True, or a predicate that takes the arguments by name, or as one dict.
        idempotent: Whether it is safe to repeat a call that a crash interrupted.
        shown_images: How many of the latest images that it returned stay in the model's view.
        in_sandbox: `forward` returns a `SandboxCall`, and the run carries that out where its files are.
        concurrent: Whether calls from code may run in parallel. By default those of an async tool do.
        call_timeout: Seconds after which a call fails. An async one is cancelled, and a sync one left to run.
        read_only: It has no side effects, so an interrupted call is repeated too.
        untrusted: Its results are someone else's text, which may hold a prompt injection.
        return_direct: Its result is the agent's answer, at the end of the step.
        dynamic: A server defines it, so a stored run may be resumed though it has come, gone or changed.
        plugins: Objects with hooks, for the runs of an agent that has this tool.
        code_wrapper: The source of a module for the sandbox. Code calls what its `wrap(call)` returns.
    """

    description: str
    inputs: dict[str, Schema]
    output_type: str
    output_schema: Schema | None = None
    requires_approval: Approval = False
    idempotent = False
    shown_images = 0
    in_sandbox = False
    concurrent: bool | None = None
    call_timeout: float | None = None
    read_only = False
    untrusted = False
    return_direct = False
    dynamic = False
    plugins: Sequence[object] = ()
    code_wrapper: str | None = None
    pack: ToolPack | None = None
    is_initialized = False
    skip_forward_signature_validation = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        warn_of_ignored_overrides(cls)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.is_initialized = False

    def setup(self) -> None:
        """Do expensive preparation here: it runs once, before the first call."""

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must implement forward.")

    def __call__(self, /, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        if not self.is_initialized:
            with vars(self).setdefault("_setup_lock", threading.Lock()):
                if not self.is_initialized:
                    self.setup()
                    self.is_initialized = True
            vars(self).pop("_setup_lock", None)  # so that the tool can still be copied and pickled
        if self._is_packed(args, kwargs):
            kwargs, args = args[0], ()
        if not sanitize_inputs_outputs:
            return self.forward(*args, **kwargs)
        from ferrule.agent_types import handle_agent_input_types, handle_agent_output_types

        args, kwargs = handle_agent_input_types(*args, **kwargs)
        return handle_agent_output_types(self.forward(*args, **kwargs), self.output_type)

    @property
    def parameters(self) -> Schema:
        """The inputs as one standard JSON Schema."""
        properties = {name: standard(self._schema_of(name)) for name in self.inputs}
        required = [name for name in self.inputs if self._is_required(name)]
        return {"type": "object", "properties": properties, "required": required}

    @property
    def defaults(self) -> dict[str, Any]:
        """The values of the arguments that a call may leave out."""
        parameters = inspect.signature(getattr(self, "function", self.forward)).parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call by name, checked and converted. The error's message is written for the model."""
        if self._is_packed(args, kwargs):
            kwargs, args = args[0], ()
        if len(args) > len(self.inputs):
            raise ValidationError(f"it takes at most {len(self.inputs)} arguments, not {len(args)}")
        arguments = dict(zip(self._positional_names(), args, strict=False)) if args else {}
        for name, value in kwargs.items():
            if name in arguments:
                raise ValidationError(f"{name} is given twice")
            if name not in self.inputs:
                raise ValidationError(
                    f"it has no parameter {name!r}.{did_you_mean(str(name), self.inputs)}".rstrip(".")
                )
            arguments[name] = value
        if missing := [name for name in self.inputs if name not in arguments and self._is_required(name)]:
            raise ValidationError(f"the required argument {', '.join(missing)} is missing")
        return {name: self._convert(name, value) for name, value in arguments.items()}

    def signature(self) -> str:
        """How code calls this tool."""
        parameters = (
            f"{name}: {python_type(self._schema_of(name))}{'' if self._is_required(name) else ' = ...'}"
            for name in self._positional_names()
        )
        result = python_type(inline_references(self.output_schema or {"type": self.output_type}))
        return f"{self.name}({', '.join(parameters)}) -> {result}"

    def to_code_prompt(self) -> str:
        notes = [f"{name}: {schema['description']}" for name, schema in self.inputs.items() if schema["description"]]
        results = inline_references(self.output_schema or {}).get("properties", {})
        described = {key: field.get("description") for key, field in results.items() if isinstance(field, dict)}
        notes += [f'result["{key}"]: {text}' for key, text in described.items() if text]
        docstring = "\n".join([self.description.strip(), *notes])
        return f"def {self.signature()}:\n" + indent(f'"""{docstring}"""', "    ")

    def to_tool_calling_prompt(self) -> str:
        arguments = json.dumps(self.parameters["properties"], ensure_ascii=False, default=str)
        result = json.dumps(self.output_schema, ensure_ascii=False) if self.output_schema else self.output_type
        return f"{self.name}: {self.description.strip()}\n  Arguments: {arguments}\n  Result: {result}"

    def validate_arguments(self) -> None:
        """Check the definition. Raises `ToolDefinitionError`."""
        super().validate_arguments()
        for attribute, kind in (("description", str), ("inputs", dict), ("output_type", str)):
            if not isinstance(getattr(self, attribute, None), kind):
                raise self._bad(f"set `{attribute}` to a {kind.__name__}")
        if self.output_schema is not None and not isinstance(self.output_schema, dict):
            raise self._bad("set `output_schema` to a dict or None")
        if self.call_timeout is not None:
            require_positive(f"The call_timeout of {self.name}", self.call_timeout)
        for name, schema in self.inputs.items():
            if not isinstance(schema, dict) or not {"type", "description"} <= schema.keys():
                raise self._bad(f"the input {name!r} needs a dict with 'type' and 'description'")
        for name, schema in [*self.inputs.items(), ("output_type", {"type": self.output_type})]:
            if not isinstance(schema["type"], str | list) or not set(types_of(schema)) <= set(AUTHORIZED_TYPES):
                raise self._bad(f"{name!r} has the type {schema['type']!r}: use one of {', '.join(AUTHORIZED_TYPES)}")
        if not self.skip_forward_signature_validation:
            self._check_forward()

    def _check_forward(self) -> None:
        parameters = inspect.signature(self.forward).parameters.values()
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        if undeclared := [name for name in named if name not in self.inputs]:
            raise self._bad(f"forward takes {undeclared[0]!r}: add it to `inputs`")
        for name, schema in self.inputs.items():
            if name not in named and not any(p.kind is p.VAR_KEYWORD for p in parameters):
                raise self._bad(f"`inputs` has {name!r}: add it to the parameters of forward")
            if name in named and named[name].default is not inspect.Parameter.empty and not schema.get("nullable"):
                raise self._bad(f"{name!r} has a default in forward: mark the input with 'nullable': True")

    def _bad(self, problem: str) -> ToolDefinitionError:
        return ToolDefinitionError(f"The tool {self.name!r} is not well defined: {problem}.")

    def _is_packed(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether the arguments came as one dict, rather than a dict being the first argument."""
        if kwargs or len(args) != 1 or not isinstance(args[0], dict) or not args[0].keys() <= self.inputs.keys():
            return False
        return not self.inputs or {"object", "any"}.isdisjoint(types_of(self.inputs[self._positional_names()[0]]))

    def _positional_names(self) -> list[str]:
        in_order = [name for name in inspect.signature(self.forward).parameters if name in self.inputs]
        return list(dict.fromkeys([*in_order, *self.inputs]))

    def _is_required(self, name: str) -> bool:
        schema = self.inputs[name]  # an adapted tool's may be a server's, which has defaults and no "nullable"
        return not (schema.get("nullable") or (self.skip_forward_signature_validation and "default" in schema))

    def _schema_of(self, name: str) -> Schema:
        return {key: value for key, value in self.inputs[name].items() if key != "nullable"}

    def _convert(self, name: str, value: Any) -> Any:
        return value if value is None and not self._is_required(name) else check(value, self.inputs[name], name)


class FunctionTool(Tool):
    """A tool made from a function's annotations and docstring. See `tool`."""

    skip_forward_signature_validation = True

    def __init__(self, function: Callable[..., Any], **overrides: Any) -> None:
        from ferrule.tools._signature import describe

        self.function = function
        self._described = described = describe(function, overrides.get("name"))
        self.name, self.description, self.inputs = (
            described.name,
            described.description,
            copy.deepcopy(described.inputs),
        )
        self.output_type, self.output_schema = described.output_type, described.output_schema
        self.__doc__, self.__name__ = function.__doc__, described.name
        self.is_initialized = True
        vars(self).update({name: value for name, value in overrides.items() if value is not None})

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        if instance is None or not self._described.is_method:
            return self
        bound = copy.copy(self)
        bound.function = MethodType(self.function, instance)
        return bound

    def _positional_names(self) -> list[str]:
        return list(self.inputs)

    def _is_required(self, name: str) -> bool:
        return super()._is_required(name) if self._is_edited(name) else name in self._described.required

    def _schema_of(self, name: str) -> Schema:
        if self._is_edited(name):
            return super()._schema_of(name)
        description = self.inputs[name]["description"]
        return {**self._described.shapes[name].schema, **({"description": description} if description else {})}

    def _convert(self, name: str, value: Any) -> Any:
        value = super()._convert(name, value) if self._is_edited(name) else value
        shape = self._described.shapes.get(name)
        if shape is None or self.inputs[name].get("type") != self._described.inputs[name]["type"]:
            return value
        return shape.convert(value, name)

    def _is_edited(self, name: str) -> bool:
        """Whether more than its description has been changed in `inputs`, which then overrides the annotation."""
        blank = {"description": ""}
        return self.inputs[name] | blank != self._described.inputs.get(name, {}) | blank


@overload
def tool(tool_function: Callable[..., Any]) -> FunctionTool: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: Approval = False,
    idempotent: bool = False,
    concurrent: bool | None = None,
    call_timeout: float | None = None,
    read_only: bool = False,
    untrusted: bool = False,
) -> Callable[[Callable[..., Any]], FunctionTool]: ...
def tool(
    tool_function: Callable[..., Any] | None = None,
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: Approval = False,
    idempotent: bool = False,
    concurrent: bool | None = None,
    call_timeout: float | None = None,
    read_only: bool = False,
    untrusted: bool = False,
) -> Any:
    """Make a tool of a function or method whose parameters are annotated.

    Descriptions come from a Google, NumPy or Sphinx docstring, or from `Annotated`. The options are as in `Tool`.
    """

    def decorate(function: Callable[..., Any]) -> FunctionTool:
        return FunctionTool(
            function,
            name=name,
            description=description,
            requires_approval=requires_approval,
            idempotent=idempotent,
            concurrent=concurrent,
            call_timeout=call_timeout,
            read_only=read_only,
            untrusted=untrusted,
        )

    return decorate if tool_function is None else decorate(tool_function)


def validate_tool_arguments(tool: Tool, arguments: Any) -> None:
    """Raise an error, both a `ValueError` and a `TypeError`, unless the tool takes these arguments."""
    tool.bind(*(((), arguments) if isinstance(arguments, dict) else ((arguments,), {})))


@dataclass(frozen=True)
class ToolRequest:
    """A call as `wrap_tool_call` sees it, with checked arguments. Change them with `dataclasses.replace`.

    `key` is unlike that of any other call in the step, and the same after a restart: build keys for `run.once` on it.
    """

    tool: Tool
    arguments: dict[str, Any]
    key: str = ""


class ToolPack:
    """An object whose tools share its state. It stands for them in `tools=[...]`, and they are saved together."""

    built_with: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        pack = super().__new__(cls)
        pack.built_with = args, kwargs
        return pack

    def __iter__(self) -> Iterator[Tool]:
        raise NotImplementedError(f"{type(self).__name__} must implement __iter__, which gives its tools.")


class ToolCollection:
    """A group of tools from one source, such as an MCP server. Pass it as one item of `tools=[...]`."""

    def __init__(self, tools: Iterable[Tool]) -> None:
        self.tools = list(tools)

    def __iter__(self) -> Iterator[Tool]:
        return iter(self.tools)

    @classmethod
    def from_hub(cls, collection_slug: str, token: str | None = None, trust_remote_code: bool = False) -> Self:
        return cls(from_plugin("hub", "tools_from_collection")(collection_slug, token, trust_remote_code))

    @classmethod
    @contextmanager
    def from_mcp(
        cls, server_parameters: Any, trust_remote_code: bool = False, structured_output: bool | None = None
    ) -> Iterator[Self]:
        """The tools of MCP servers, which stay connected inside the `with` block."""
        if not trust_remote_code:
            raise ConfigurationError("An MCP server can run any code: pass trust_remote_code=True if you trust it.")
        with from_plugin("tools-mcp", "MCPClient")(server_parameters, structured_output=structured_output) as tools:
            yield cls(tools)


def as_tools(items: Any) -> list[Tool]:
    """Tools from a tool, a function, a registered name, or any nesting of these."""
    if isinstance(items, Tool):
        return [items]
    if isinstance(items, str):
        offered = Registry("tool").resolve(items)
        return as_tools(offered if isinstance(offered, Tool) else offered())
    if isinstance(items, BaseTool):
        return [FunctionTool(items.__call__, name=items.name, description=getattr(items, "description", None))]
    if isinstance(items, ToolPack):
        members = as_tools(iter(items))
        for member in members:
            member.pack = items
        return members
    if isinstance(items, Iterable) and not isinstance(items, Mapping):
        return [made for item in items for made in as_tools(item)]
    if isinstance(items, type):
        raise ToolDefinitionError(f"{items.__name__} is a class: pass an instance, such as {items.__name__}().")
    if callable(items):
        return [FunctionTool(items)]
    raise ToolDefinitionError(f"A tool is a Tool, a function or a registered name, not {type(items).__name__}.")
