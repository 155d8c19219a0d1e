"""Builds what settings name: models, executors, tools and plugins."""

import inspect
from collections.abc import Callable, Collection, Mapping
from copy import copy
from functools import partial
from typing import Any

from ferrule.errors import ConfigurationError
from ferrule.models import MODEL_REGISTRY, Model, load_model
from ferrule.registry import Registry, keywords_of
from ferrule.tools import BaseTool, Tool, as_tools
from ferrule.utils import did_you_mean
from ferrule_config._places import reject_typos, with_location
from ferrule_config._references import resolve
from ferrule_config._schema import MODEL

Named = Mapping[str, Any]

_NEVER_FOR_A_MODEL = ("max_steps", "instructions", "tools", "executor", "imports", "plugins", "budget", "mcp_servers")


def build_model(entry: Named) -> Model:
    name, options = _split(entry)
    with with_location(entry, "name"):
        keywords, _ = keywords_of(MODEL_REGISTRY.resolve(name.partition(":")[0]))
    # A model passes unknown options on to its provider, so a misspelt api_base would send the task elsewhere.
    reject_typos(entry, {*keywords, *MODEL["properties"]})
    for key in _NEVER_FOR_A_MODEL:
        if key in options and key not in keywords:
            with with_location(entry, key):
                raise ConfigurationError(f"{key} belongs to the agent, not to its model: indent it less.")
    with with_location(entry, "name"):
        if ":" in name and "model_id" in options:
            raise ConfigurationError(f"The name {name!r} already holds the model's id: remove model_id.")
        model: Model = call_factory(partial(load_model, name), options, f"The model {name!r}")
        return model


def executor_arguments(entry: Named) -> dict[str, Any]:
    name, options = _split(entry)
    with with_location(entry, "name"):
        factory = Registry("executor").resolve(name)
    _check_options(factory, entry, options, f"The executor {name!r}")
    return {"executor_type": name, "executor_kwargs": options}


def build_tools(entry: Named) -> list[Tool]:
    name, options = _split(entry)
    approval = options.pop("requires_approval", None)
    with with_location(entry, "name"):
        found = resolve(name) if ":" in name else Registry("tool").resolve(name)
    if name == "llm" and "model" in options:
        options["model"] = build_model(_model_entry(entry))
    is_factory = isinstance(found, type) or (":" not in name and not isinstance(found, BaseTool))
    made = _create(found, is_factory, entry, options, "tool")
    with with_location(entry, "name"):
        tools = as_tools(made)
    if approval is None:
        return tools
    with with_location(entry, "requires_approval"):
        approval = resolve(approval) if isinstance(approval, str) else approval
    tools = [copy(tool) for tool in tools]  # other agents may share the originals
    for tool in tools:
        tool.requires_approval = approval
    return tools


def build_plugin(entry: Named) -> object:
    name, options = _split(entry)
    with with_location(entry, "name"):
        found = resolve(name) if ":" in name else Registry("plugin").resolve(name)
    if options and ":" not in name and not inspect.ismodule(found):
        found = type(found)  # the installed instance was built without options, and is shared
    return _create(found, isinstance(found, type), entry, options, "plugin")


def accepted_keywords(factory: Callable[..., Any]) -> set[str] | None:
    """The keywords that it takes, or None if it takes any."""
    names, takes_others = keywords_of(factory)
    return None if takes_others else names


def call_factory(factory: Callable[..., Any], arguments: Mapping[str, Any], subject: str) -> Any:
    try:
        return factory(**arguments)
    except ConfigurationError:
        raise
    except Exception as error:
        raise ConfigurationError(f"{subject} cannot be built ({type(error).__name__}: {error}).") from error


def _model_entry(tool: Named) -> Named:
    """A tool's `model` is written as an agent's is."""
    model = {"name": tool["model"]} if isinstance(tool["model"], str) else tool["model"]
    if not (isinstance(model, Mapping) and isinstance(model.get("name"), str)):
        with with_location(tool, "model"):
            raise ConfigurationError('model must be a "name:id", or a mapping of `name` and options.')
    return model


def _split(entry: Named) -> tuple[str, dict[str, Any]]:
    options = dict(entry)
    return options.pop("name"), options


def _create(found: Any, is_factory: bool, entry: Named, options: Mapping[str, Any], kind: str) -> Any:
    subject = f"The {kind} {entry['name'].rpartition(':')[2]!r}"
    of_any = ["requires_approval"] if kind == "tool" else []
    _check_options(found if is_factory else object, entry, options, subject, of_any)
    with with_location(entry):
        return call_factory(found, options, subject) if is_factory else found


def _check_options(
    factory: Callable[..., Any], entry: Named, options: Mapping[str, Any], subject: str, of_any: Collection[str] = ()
) -> None:
    """`of_any` are the options that Ferrule takes for every part of this kind."""
    if (keywords := accepted_keywords(factory)) is None:
        return
    known = sorted({*keywords, *of_any})
    for option in options:
        if option not in known:
            advice = did_you_mean(option, known) or f" It takes {', '.join(known) or 'none'}."
            with with_location(entry, option):
                raise ConfigurationError(f"{subject} has no option {option!r}.{advice}")
