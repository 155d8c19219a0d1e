"""One way to put an agent, a function or a tool to work."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from itertools import count
from typing import Any

from ferrule.agents import BaseAgent
from ferrule.errors import AgentError, ConfigurationError
from ferrule.flow import Flow
from ferrule.runs import Run
from ferrule.stores import ResultRecord
from ferrule.tools import Tool
from ferrule.utils import first_line, is_overridden, is_valid_name, truncate_content
from ferrule_teams._failures import MemberError
from ferrule_teams._handover import as_text


class Function:
    """A member that is called with the value. One that had not returned before a restart is called again."""

    def __init__(self, function: Callable[..., Any], name: str | None = None) -> None:
        self.function = function
        named = function.func if isinstance(function, partial) else function
        own_name = getattr(named, "__name__", type(named).__name__)
        self.name = name or (own_name if is_valid_name(own_name) else "function")
        self.description = first_line(inspect.getdoc(named) or "")
        self._keywords = _keywords_after_first(function, self.name)

    def outline(self) -> dict[str, Any]:
        return {}

    def call(self, run: Run, key: str, value: Any, offered: Mapping[str, Any]) -> Flow[Any]:
        keywords = {name: offered[name] for name in self._keywords if name in offered}
        try:
            return (yield from run.call_function(partial(self.function, value, **keywords), key))
        except (AgentError, ConfigurationError):
            raise
        except (Exception, SystemExit) as error:
            message = f"{self.name} failed with {type(error).__name__}: {error}"
            raise MemberError(truncate_content(message, 5000)) from error


class ToolMember(Function):
    """A tool as a member. Like any tool call, it is validated and reviewed, and never repeated blindly."""

    def __init__(self, tool: Tool) -> None:
        self.tool, self.name, self.description = tool, tool.name, first_line(tool.description)

    def call(self, run: Run, key: str, value: Any, offered: Mapping[str, Any]) -> Flow[Any]:
        # `call_tool` would give a stored error again, and resuming a failed team is meant to try again.
        keys = (f"{key}.try{number}" for number in count(1))
        key = next(key for key in keys if not ((earlier := run.recorded(key, ResultRecord)) and earlier.error))
        return run.call_tool(self.tool, {}, key, args=[value])


class OpaqueAgent(Function):
    """An agent with a `run` of its own. That must not be passed over, though the team then cannot see inside it."""

    def __init__(self, agent: BaseAgent) -> None:
        super().__init__(lambda value: agent.run(as_text(value), return_full_result=False), name_of(agent))
        self.description, self.managed_agents, self.cleanup = agent.description or "", {self.name: agent}, agent.cleanup

    def call(self, run: Run, key: str, value: Any, offered: Mapping[str, Any]) -> Flow[Any]:
        run.manage(self.managed_agents[self.name])
        return super().call(run, key, value, offered)


Member = BaseAgent | Function


def as_member(given: Any, role: str) -> Member:
    if isinstance(given, BaseAgent):
        return OpaqueAgent(given) if is_overridden(given, "run") else given
    if isinstance(given, Tool):
        return ToolMember(given)
    if isinstance(given, type) and issubclass(given, BaseAgent | Tool):
        raise ConfigurationError(f"{role} is the class {given.__name__}: pass an instance of it.")
    if not callable(given):
        raise ConfigurationError(f"{role} must be an agent, a team or a function, not {type(given).__name__}.")
    return Function(given)


def name_of(member: Member) -> str:
    return member.name or type(member).__name__


def _keywords_after_first(function: Callable[..., Any], name: str) -> list[str]:
    try:
        signature = inspect.signature(function)
    except ValueError:  # some built-in functions have no signature
        return []
    try:
        first = signature.bind_partial(None).arguments
    except TypeError:
        raise ConfigurationError(f"The member {name} takes no argument: give it one, for its input.") from None
    by_name = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
    return [each.name for each in signature.parameters.values() if each.kind in by_name and each.name not in first]
