"""Reads a function's annotations and docstring as the description of a tool."""

import inspect
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from ferrule.errors import ToolDefinitionError
from ferrule.tools._annotations import TypeAdapter, TypeCompiler
from ferrule.tools._json_schema import Schema, types_of


@dataclass
class Described:
    name: str
    description: str
    is_method: bool = False
    inputs: dict[str, Schema] = field(default_factory=dict)
    shapes: dict[str, TypeAdapter] = field(default_factory=dict)
    required: set[str] = field(default_factory=set)
    output_type: str = "any"
    output_schema: Schema | None = None


def describe(function: Callable[..., Any], name: str | None = None) -> Described:
    """Raises `ToolDefinitionError`, naming the parameter at fault."""
    source = inspect.unwrap(function.func if isinstance(function, partial) else function)
    summary, documented = _read_docstring(inspect.getdoc(source) or "")
    name = name or getattr(source, "__name__", type(source).__name__)
    described = Described(name, summary or name.replace("_", " "))
    signature, shapes = inspect.signature(function), TypeCompiler()
    namespace = getattr(source, "__globals__", None) or getattr(inspect.getmodule(source), "__dict__", {})

    def bad(parameter: str, problem: str) -> ToolDefinitionError:
        return ToolDefinitionError(f"The tool {name!r} is not well defined: its parameter {parameter!r} {problem}.")

    for position, parameter in enumerate(signature.parameters.values()):
        if position == 0 and parameter.name == "self":
            described.is_method = True
            continue
        if isinstance(function, partial) and parameter.name in function.keywords:
            continue
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise bad(parameter.name, "cannot be passed by name: list each parameter, without *, ** or /")
        if parameter.annotation is parameter.empty:
            raise bad(parameter.name, f"has no type: annotate it, as in `{parameter.name}: str`")
        if type(parameter.default).__name__ == "FieldInfo":
            raise bad(parameter.name, "would get the Field itself as its default: write Annotated[type, Field(...)]")
        description = documented.get(parameter.name, "")
        try:
            annotation = shapes.resolve(parameter.annotation, namespace)
            if annotation in (str, int, float) and (listed := re.search(r"\(choices: *(\[.*\])\)$", description)):
                with suppress(ValueError):  # choices that are not JSON stay in the description
                    annotation = Literal[tuple(json.loads(listed[1]))]
                    description = description[: listed.start()].strip()
            shape = shapes.of(annotation if parameter.default is not None else annotation | None)
        except (NameError, TypeError, SyntaxError, AttributeError) as error:
            raise bad(parameter.name, f"has a type that cannot be used ({error})") from error
        description = description or shape.schema.get("description", "")
        described.shapes[parameter.name] = shape
        described.inputs[parameter.name] = _as_input(shape.schema, description)
        if parameter.default is parameter.empty:
            described.required.add(parameter.name)
        else:
            described.inputs[parameter.name]["nullable"] = True

    if unknown := [each for each in documented if each not in inspect.signature(source).parameters]:
        raise bad(unknown[0], "is in the docstring but not in the signature")
    if signature.return_annotation is not signature.empty:
        _describe_result(described, shapes, signature.return_annotation, namespace)
    return described


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    if ":" not in text and "---" not in text:
        return text.strip(), {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    summary = (parsed.description or "").strip()
    if parsed.returns and parsed.returns.description:
        summary += f"\nReturns: {parsed.returns.description}"
    documented = {
        name.strip(" -*`"): " ".join((parameter.description or "").split())
        for parameter in parsed.params
        if parameter.args[0] not in ("attribute", "ivar", "var") and parameter.arg_name != "None"
        for name in parameter.arg_name.split(",")
    }
    return summary, documented


def _as_input(schema: Schema, description: str) -> Schema:
    """A schema in the form of `Tool.inputs`, which always has a type and marks null apart."""
    kinds = list(dict.fromkeys(kind for option in schema.get("anyOf", [schema]) for kind in types_of(option)))
    others = [kind for kind in kinds if kind != "null"] or kinds
    entry = {**schema, "type": others[0] if len(others) == 1 else others, "description": description}
    return {**entry, "nullable": True} if "null" in kinds else entry


def _describe_result(described: Described, shapes: TypeCompiler, annotation: Any, namespace: dict[str, Any]) -> None:
    try:
        schema = shapes.of(shapes.resolve(annotation, namespace)).schema
    except (NameError, TypeError, SyntaxError, AttributeError):  # a result needs no schema, so any type will do
        return
    kind = _as_input(schema, "")["type"]
    described.output_type = kind if isinstance(kind, str) else "any"
    if any(value for key, value in schema.items() if key not in ("type", "format")):
        described.output_schema = schema
