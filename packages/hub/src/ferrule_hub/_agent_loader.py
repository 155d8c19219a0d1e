"""Builds an agent from its saved form. Classes come only from the registered names."""

from collections.abc import Mapping
from os.path import expanduser, isdir
from pathlib import Path
from typing import Any

from ferrule import AGENT_REGISTRY, MODEL_REGISTRY, Budget, CodeAgent, MultiStepAgent, Tool, load_model
from ferrule.errors import ConfigurationError
from ferrule.utils import did_you_mean
from ferrule_hub._directory import Directory
from ferrule_hub._format import OPTIONS, PartCounter, current_form
from ferrule_hub._layout import from_files
from ferrule_hub._omissions import Omission, below, warn_of
from ferrule_hub._tool_loader import build_tools

Saved = dict[str, Any]
ToolArguments = Mapping[str, Mapping[str, Any]]

_DIRECTORIES = ("workspace", "output_dir")


def agent_from_folder(cls: type[MultiStepAgent], folder: str | Path, /, **overrides: Any) -> MultiStepAgent:
    return agent_from_dict(cls, from_files(Directory(folder)), **overrides)


def agent_from_dict(
    cls: type[MultiStepAgent],
    agent_dict: Mapping[str, Any],
    /,
    tool_arguments: ToolArguments | None = None,
    **overrides: Any,
) -> MultiStepAgent:
    """Rebuild an agent from the result of `to_dict`.

    `overrides` are constructor arguments. `tool_arguments` are those of the tools, by the name of each.
    """
    saved = _checked(agent_dict, PartCounter(), depth=0)
    known = _tool_names(saved)
    for name in tool_arguments or ():
        if name not in known:
            raise ConfigurationError(
                f"tool_arguments names {name!r}, which is not a saved tool.{did_you_mean(name, known)}"
            )
    if isinstance(overrides.get("model"), str):
        overrides["model"] = load_model(overrides["model"])
    loader = _Loader(tool_arguments or {})
    if "model" in overrides:
        loader.models += [(saved["model"], overrides["model"]), (None, overrides["model"])]
    loader.directories = {key: (saved.get(key), overrides[key]) for key in _DIRECTORIES if key in overrides}
    agent, lacking = loader.build(cls, saved, overrides)
    warn_of("The loaded agent lacks what could not be saved:", lacking)
    return agent


def _checked(agent_dict: Any, counter: PartCounter, depth: int) -> Saved:
    """The whole tree is checked before any of its code runs."""
    saved = current_form(agent_dict, "A sub-agent's dict" if depth else "The dict")
    counter.count(len(saved["tools"]), depth)
    for tool in saved["tools"]:
        if not (isinstance(tool, Mapping) and all(isinstance(tool.get(key), str) for key in ("name", "code"))):
            raise ConfigurationError("Each of a dict's tools needs a name and code. For agent.json, use from_folder.")
    return saved | {"managed_agents": [_checked(each, counter, depth + 1) for each in saved.get("managed_agents", ())]}


def _tool_names(saved: Saved) -> set[str]:
    return {tool["name"] for tool in saved["tools"]}.union(*map(_tool_names, saved["managed_agents"]))


class _Loader:
    def __init__(self, tool_arguments: ToolArguments) -> None:
        self._tool_arguments = tool_arguments
        self.models: list[tuple[Any, Any]] = []  # agents whose saved models are equal share one, and its weights
        self.directories: dict[str, tuple[Any, Any]] = {}  # the top agent's saved ones, and what replaces each

    def build(
        self, cls: type[MultiStepAgent], saved: Saved, overrides: Mapping[str, Any]
    ) -> tuple[MultiStepAgent, list[Omission]]:
        kind = _agent_class(cls, saved["class"])
        lacking = self._lacking(saved, overrides, has_own_class=kind is cls and kind.__name__ not in AGENT_REGISTRY)
        arguments = {key: value for key, value in saved.items() if key in OPTIONS}
        if issubclass(kind, CodeAgent):
            arguments.setdefault("additional_authorized_imports", [])  # only null lifts the list; format 1 has none
        for key, (old, new) in self.directories.items():
            if arguments.get(key) and (new is None or arguments[key] == old):
                arguments[key] = new
        if overrides.get("executor_type", saved.get("executor_type")) != saved.get("executor_type"):
            arguments.pop("executor_kwargs", None)  # they are the options of another executor
        if arguments.get("budget") is not None:
            arguments["budget"] = Budget(**arguments["budget"])
        if (
            "workspace" not in overrides
            and (workspace := arguments.get("workspace"))
            and not isdir(expanduser(workspace))
        ):
            raise ConfigurationError(
                f"The saved workspace {workspace!r} is not a directory here: pass workspace= with another, or None."
            )
        arguments["model"] = self._model(saved["model"])
        if "tools" not in overrides:
            arguments["tools"] = [tool for each in saved["tools"] for tool in self._tools(each)]
        if "managed_agents" not in overrides:
            arguments["managed_agents"] = []
            for each in saved["managed_agents"]:
                sub_agent, omissions = self.build(MultiStepAgent, each, _executor_for(each, overrides))
                arguments["managed_agents"].append(sub_agent)
                lacking += below(f"managed_agents.{sub_agent.name}", omissions)
        try:
            return kind(**arguments | dict(overrides)), lacking
        except TypeError as error:
            if isinstance(error, ConfigurationError):
                raise
            raise ConfigurationError(f"The {kind.__name__} cannot be built: {error}.") from error

    def _lacking(self, saved: Saved, overrides: Mapping[str, Any], *, has_own_class: bool) -> list[Omission]:
        """What was not saved, and is not supplied now."""
        supplied = set(overrides)
        if "executor_type" in overrides:
            supplied.add("executor")
        if has_own_class:
            supplied.add("class")
        lacking = [each for each in saved.get("not_saved", ()) if not self._is_supplied(each["what"], supplied)]
        if any(each["what"] == "executor" for each in lacking):
            # Falling back to the default could run code with less isolation than the agent was given.
            raise ConfigurationError(
                f"The executor of {saved.get('name') or 'the agent'} was not saved: pass executor= or executor_type=."
            )
        return lacking

    def _is_supplied(self, what: str, supplied: set[str]) -> bool:
        match what.split("."):
            case ["model"]:
                return True  # or else nothing is loaded
            case ["tools", tool, argument] if argument in self._tool_arguments.get(tool, ()):
                return True
        return what.partition(".")[0] in supplied

    def _tools(self, saved: Mapping[str, Any]) -> list[Tool]:
        name = saved["name"]
        tools = build_tools(saved["code"], f"The saved tool {name!r}", self._tool_arguments.get(name, {}))
        tools[0].output_schema = saved.get("output_schema") or tools[0].output_schema
        return tools

    def _model(self, saved: Mapping[str, Any] | None) -> Any:
        for description, model in self.models:
            if description == saved:
                return model
        if saved is None:
            raise ConfigurationError(
                "The agent's model was not saved, because it is not a registered one: pass model=."
            )
        name, factory = saved["class"], MODEL_REGISTRY.resolve(saved["class"])
        try:
            model = factory.from_dict(saved["data"]) if hasattr(factory, "from_dict") else factory(**saved["data"])
        except TypeError as error:
            raise ConfigurationError(f"The saved model {name!r} cannot be built ({error}): pass model=.") from error
        model.registered_as = name
        self.models.append((saved, model))
        return model


def _executor_for(sub_agent: Saved, overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Whoever moves an agent's code to another executor means that of its sub-agents too."""
    moved = "executor_type" in overrides and "executor_type" in sub_agent
    return {key: overrides[key] for key in ("executor_type", "executor_kwargs") if moved and key in overrides}


def _agent_class(cls: type[MultiStepAgent], name: str) -> type[MultiStepAgent]:
    if name == cls.__name__:
        return cls
    saved = AGENT_REGISTRY.resolve(name)
    if isinstance(saved, type) and issubclass(cls, saved):
        return cls
    if isinstance(saved, type) and issubclass(saved, cls):
        return saved
    raise ConfigurationError(f"The saved agent is a {name}, not a {cls.__name__}: load it with MultiStepAgent.")
