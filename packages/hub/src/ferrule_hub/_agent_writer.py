"""Describes an agent as JSON values, and names what those cannot hold."""

import copy
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ferrule import CodeAgent, FinalAnswerTool, MultiStepAgent, Tool, ToolCallingAgent
from ferrule.errors import ConfigurationError
from ferrule.policy import site_policy
from ferrule.registry import installed_plugins
from ferrule_hub._directory import Directory
from ferrule_hub._format import FORMAT_VERSION, PartCounter, current_form
from ferrule_hub._layout import MANIFEST, to_files
from ferrule_hub._omissions import Omission, Unsaveable, below, warn_of
from ferrule_hub._requirements import distributions_for
from ferrule_hub._secrets import public_json, refuse_keys_in_text
from ferrule_hub._tool_writer import write_pack, write_tool

_ATTRIBUTES: dict[type, tuple[str, ...]] = {
    MultiStepAgent: (
        "name",
        "description",
        "instructions",
        "max_steps",
        "planning_interval",
        "stream_outputs",
        "provide_run_summary",
        "return_full_result",
        "context_tokens",
        "output_dir",
    ),
    CodeAgent: ("max_print_outputs_length", "use_structured_outputs_internally", "review_code", "max_tool_threads"),
    ToolCallingAgent: ("max_tool_threads",),
}
_LIVE_OBJECTS = ("step_callbacks", "final_answer_checks", "approver", "store")
_GIVE_AGAIN = "pass it again when you load the agent"


def agent_to_dict(agent: MultiStepAgent) -> dict[str, Any]:
    saved = _AgentWriter(agent, PartCounter(), depth=0).write()
    warn_of("The agent was saved without:", _all_omissions(saved))
    return saved


def save_agent(agent: MultiStepAgent, output_dir: str | Path, relative_path: str | None = None) -> None:
    """Save an agent's configuration and tools to a directory. `relative_path` is accepted and unused."""
    directory, files = Directory(output_dir), to_files(agent_to_dict(agent))
    directory.write(files, replaceable=_of_earlier_save(directory, list(files)))


def _of_earlier_save(directory: Directory, names: list[str]) -> list[str]:
    """The files that may be replaced. Ferrule's own Python files carry a mark, so they need no mention."""
    try:
        manifest = directory.read_json(MANIFEST)
        current_form(manifest, MANIFEST)
    except ConfigurationError:
        is_damaged_save = directory.has(MANIFEST) and directory.is_generated("app.py")
        if not is_damaged_save:
            return []
    else:
        if "format_version" not in manifest:  # smolagents saved it, and marked nothing
            return names
    return [name for name in names if not name.endswith(".py")]


def _all_omissions(saved: Mapping[str, Any]) -> Iterator[Omission]:
    yield from saved["not_saved"]
    for sub_agent in saved["managed_agents"]:
        yield from below(f"managed_agents.{sub_agent['name']}", _all_omissions(sub_agent))


class _AgentWriter:
    def __init__(self, agent: MultiStepAgent, counter: PartCounter, depth: int) -> None:
        self._agent, self._counter, self._depth = agent, counter, depth
        self._omissions: list[Omission] = []
        self._requirements = {"ferrule"}

    def write(self) -> dict[str, Any]:
        self._counter.count(len(self._agent.tools), self._depth)
        return {
            "format_version": FORMAT_VERSION,
            "class": self._class_name(),
            "model": self._model(),
            "tools": list(self._tools()),
            "managed_agents": list(self._sub_agents()),
            **self._options(),
            **(self._sandbox_options(self._agent) if isinstance(self._agent, CodeAgent | ToolCallingAgent) else {}),
            **(self._code_options(self._agent) if isinstance(self._agent, CodeAgent) else {}),
            "requirements": sorted(self._requirements),
            "not_saved": self._omissions,
        }

    def _omit(self, what: str, why: str = _GIVE_AGAIN) -> None:
        self._omissions.append(Omission(what=what, why=why))

    def _class_name(self) -> str:
        own = type(self._agent)
        if name := self._registered("agent", own):
            return name
        self._omit("class", f"{own.__name__} is not a registered agent, so load it with {own.__name__}.from_folder")
        return next(filter(None, (self._registered("agent", base) for base in own.__mro__)), own.__name__)

    def _model(self) -> dict[str, Any] | None:
        model = self._agent.model
        name = self._registered("model", type(model)) or self._offered("model", getattr(model, "registered_as", None))
        if name is None or not hasattr(model, "to_dict"):
            self._omit("model", f"{type(model).__name__} is not a registered model, so {_GIVE_AGAIN}")
            return None
        return {"class": name, "data": public_json(model.to_dict(), "model", self._omissions)}

    def _tools(self) -> Iterator[dict[str, Any]]:
        for name, members in _files_of_tools(self._agent.tools).items():
            try:
                pack = members[0].pack
                written = write_tool(members[0]) if pack is None else write_pack(pack, members)
            except Unsaveable as error:
                self._omit(f"tools.{name}", str(error))
                continue
            self._omissions += below(f"tools.{name}", written.omissions)
            self._requirements |= written.requirements
            yield {"name": name, "code": written.code}

    def _sub_agents(self) -> Iterator[dict[str, Any]]:
        for name, sub_agent in self._agent.managed_agents.items():
            if not isinstance(sub_agent, MultiStepAgent):
                self._omit(f"managed_agents.{name}", f"a {type(sub_agent).__name__} has no saved form")
                continue
            saved = _AgentWriter(sub_agent, self._counter, self._depth + 1).write()
            self._requirements.update(saved["requirements"])
            yield saved

    def _options(self) -> dict[str, Any]:
        agent = self._agent
        names = [name for kind, names in _ATTRIBUTES.items() if isinstance(agent, kind) for name in names]
        options = {name: getattr(agent, name) for name in names} | {
            "verbosity_level": int(agent.logger.level),
            "budget": agent.budget and public_json(vars(agent.budget), "budget", self._omissions),
            "plugins": list(self._plugins()),
            "prompt_templates": copy.deepcopy(agent.prompt_templates),
        }
        if isinstance(agent.context_strategy, str):
            options["context_strategy"] = self._offered("compactor", agent.context_strategy)
        else:
            self._omit("context_strategy")
        for name in _LIVE_OBJECTS:
            if getattr(agent, name):
                self._omit(name)
        for name in ("description", "instructions", "prompt_templates"):
            for text in _texts_in(options[name]):
                refuse_keys_in_text(text, name)
        return options

    def _sandbox_options(self, agent: CodeAgent | ToolCallingAgent) -> dict[str, Any]:
        if isinstance(agent, CodeAgent) or agent.workspace or any(tool.in_sandbox for tool in agent.tools.values()):
            self._offered("executor", agent.executor_type)
        if agent.executor is not None:
            self._omit("executor", f"this {type(agent.executor).__name__} is live, so {_GIVE_AGAIN}")
        return {
            "executor_type": agent.executor_type,
            "executor_kwargs": public_json(agent.executor_kwargs, "executor_kwargs", self._omissions),
            "workspace": agent.workspace,
            "checkpoints": agent.checkpoints,
        }

    def _code_options(self, agent: CodeAgent) -> dict[str, Any]:
        imports = list(agent.additional_authorized_imports)
        self._requirements |= distributions_for(imports)
        return {
            "additional_authorized_imports": imports if imports or agent.imports_are_listed else None,
            "code_block_tags": list(agent.code_block_tags) if agent.has_own_tags else None,
            "action_format": agent.chosen_action_format,
        }

    def _plugins(self) -> Iterator[str]:
        """Those that the site policy adds belong to the site, not to the agent."""
        installed = {id(each.plugin): each.name for each in installed_plugins() if "plugin" in each.offers}
        for plugin in self._agent.plugins:
            if (name := installed.get(id(plugin))) is None:
                self._omit(f"plugins.{getattr(plugin, '__name__', type(plugin).__name__)}")
            elif name not in site_policy().required_plugins:
                self._offered("plugin", name)
                yield name

    def _offered(self, kind: str, name: str | None) -> str | None:
        """The name, if a plugin offers it; that plugin becomes a requirement."""
        owners = {each.distribution for each in installed_plugins() if name in each.offers.get(kind, ())}
        self._requirements |= owners - {"ferrule-core"}
        return name if owners else None

    def _registered(self, kind: str, wanted: type) -> str | None:
        """A name that builds this very class, by preference the class's own. Other classes are not imported."""
        offers = [offer for each in installed_plugins() for offer in each.offers.get(kind, {}).items()]
        for name, factory in sorted(offers, key=lambda offer: offer[0] != wanted.__name__):
            module, _, attribute = factory.partition(":") if isinstance(factory, str) else ("", "", "")
            is_same_package = module.partition(".")[0] == wanted.__module__.partition(".")[0]
            if factory is wanted or (is_same_package and attribute == wanted.__qualname__):
                return self._offered(kind, name)
        return None


def _files_of_tools(tools: Mapping[str, Tool]) -> dict[str, list[Tool]]:
    """A file for each tool, or for each pack, which is named after its class if that name is free."""
    groups: dict[object, dict[str, Tool]] = {}
    for name, tool in tools.items():
        if type(tool) is not FinalAnswerTool or vars(tool).keys() & {"description", "requires_approval"}:
            groups.setdefault(name if tool.pack is None else id(tool.pack), {})[name] = tool
    files: dict[str, list[Tool]] = {}
    for group in groups.values():
        name, first = next(iter(group.items()))
        label = name if first.pack is None else type(first.pack).__name__.lower()
        is_free = label not in files and (label in group or label not in tools)
        files[label if is_free else name] = list(group.values())
    return files


def _texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _texts_in(item)
