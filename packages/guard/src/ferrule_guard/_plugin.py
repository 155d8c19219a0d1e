"""The plugin: it labels a run when untrusted text enters, and from then on asks before anything leaves.

Every program that has it installed loads this module, so the rules and their patterns are imported on first use.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any

from ferrule.approvals import ActionRequest, Verdict
from ferrule.errors import ConfigurationError, PolicyError
from ferrule.events import Event, NetworkConnection, RunStarted
from ferrule.hookspecs import hookimpl
from ferrule_guard import _label as label
from ferrule_guard import _sandbox as sandbox

if TYPE_CHECKING:
    from ferrule.executors import PythonExecutor
    from ferrule.runs import Run
    from ferrule.tools import Tool, ToolRequest

MAX_SOURCE_LENGTH = 200


class InjectionGuard:
    """A plugin that limits the damage of prompt injection.

    Once a run has read untrusted text, asks before each action that could change something or carry data out.

    `"injection_guard"` is the same, without options. Names may be patterns, such as "github_*".

    Args:
        allow: What needs no approval: a tool's name, or `{name: {argument: condition}}`.
        untrusted: Names of tools, sub-agents and operations on handles whose results are untrusted, though not marked.
        trusted: Names of tools, sub-agents and hosts whose results are not, whatever their marks.
        untrusted_task: The task, or the files and values that come with it, may hold someone else's text.
    """

    def __init__(
        self,
        allow: Iterable[str | Mapping[str, Mapping[str, Any]]] = (),
        *,
        untrusted: Iterable[str] = (),
        trusted: Iterable[str] = (),
        untrusted_task: bool = False,
    ) -> None:
        from ferrule_guard._rules import read_rules

        if not isinstance(untrusted_task, bool):
            raise ConfigurationError(f"untrusted_task must be True or False, not {untrusted_task!r:.80}.")
        self._rules = list(read_rules(allow))
        self._untrusted, self._trusted = _names("untrusted", untrusted), _names("trusted", trusted)
        self._untrusted_task = untrusted_task

    @staticmethod
    def sources(run: Run) -> list[str]:
        """Where the run's untrusted text came from: the first source and the latest. Empty if it has read none."""
        return label.sources(run)

    # Ways in.

    @hookimpl
    def on_event(self, event: Event, run: Run) -> None:
        if isinstance(event, RunStarted):
            if self._untrusted_task:
                label.add(run, "the task")
            label.begin(run)
        elif isinstance(event, NetworkConnection) and event.address:
            self._note_connection(run, event.host, event.port)

    @hookimpl(tryfirst=True)
    def after_tool_call(self, call: ToolRequest, run: Run) -> None:
        if self._is_untrusted(call.tool, run):
            label.add(run, _brief(ActionRequest(call.tool.name, call.arguments)))

    @hookimpl
    def prepare_executor(self, executor: PythonExecutor, agent: Any) -> None:
        if sandbox.has_open_network(executor):
            raise PolicyError(  # which ends a manager's run too
                f"injection_guard cannot see what the code of {agent.name or 'the agent'} reads and sends with "
                'network=True: list its hosts instead, as in network=["api.example.com"].'
            )

    # Ways out.

    @hookimpl
    def review_action(self, request: ActionRequest, tool: Tool | None, run: Run) -> Verdict | None:
        sources = label.sources(run)
        if request.kind == "connection":
            if not sources:  # its data may reach the code before its event reaches the guard
                self._note_connection(run, **request.arguments)
            return self._ask(request, sources, "A connection can carry data out") if sources else None
        runs_code = tool is None or (tool.in_sandbox and not tool.read_only)
        if runs_code and (risk := self._risk_of_code(run, request, is_labelled=bool(sources))):
            return self._ask(request, sources, risk, tool)
        if sources and tool and (risk := self._risk_of_call(run, tool, request.arguments)):
            return self._ask(request, sources, risk, tool)
        return None

    @hookimpl
    def review_handle(self, request: ActionRequest, run: Run) -> Verdict | None:
        from ferrule_guard._reads import only_reads

        sources = label.sources(run)
        if self._is_named_untrusted(request.tool_name):
            label.add(run, request.tool_name)
        if sources and not only_reads(request, self._task(run)):
            return self._ask(request, sources, f"{request.tool_name} runs on the host, and may change something")
        return None

    def _risk_of_call(self, run: Run, tool: Tool, arguments: Mapping[str, Any]) -> str | None:
        from ferrule_guard._reads import composed_arguments

        if _is_sub_agent(tool, run):
            return None if _runs_under_the_guard(tool) else f"{tool.name} has a `run` of its own, which may do anything"
        if not tool.read_only:
            return f"{tool.name} is not read-only"
        reaches_outside = tool.untrusted or _matches(tool.name, self._untrusted)
        composed = composed_arguments(tool, arguments, self._task(run), reaches_outside=reaches_outside)
        return f"The model chose {_listed(composed)}, which can carry data out" if composed else None

    def _risk_of_code(self, run: Run, request: ActionRequest, is_labelled: bool) -> str | None:
        """What code does without a call cannot be reviewed halfway, so a block that may read first counts too."""
        executor = getattr(run.agent, "python_executor", None)
        if reason := sandbox.unseen_network(executor):
            if not _matches(request.tool_name, self._trusted):
                label.add(run, f"code, since {reason}")
            return f"What the code reads and sends cannot be seen, since {reason}"
        if not (paths := sandbox.writable_paths(executor)):
            return None
        may_read = sandbox.has_network(executor) or (request.kind == "code" and self._has_untrusted_tools(run))
        if is_labelled or may_read:
            return f"The code can {'' if is_labelled else 'read untrusted text, and then '}change {_listed(paths)}"
        return None

    def _ask(self, request: ActionRequest, sources: list[str], risk: str, tool: Tool | None = None) -> Verdict | None:
        """None if a rule allows it: other reviewers, and the tool's own `requires_approval`, still have their say."""
        rules = [rule for rule in self._rules if rule.is_for(request)]
        defaults = tool.defaults if tool and rules else {}
        uncovered = min((rule.uncovered(request.arguments, defaults) for rule in rules), key=len, default=None)
        if uncovered == []:
            return None
        sentences = [
            f"This run has read untrusted text, from {_listed(sources)}" if sources else "",
            risk,
            f"No rule allows this value of {_listed(uncovered)}" if uncovered else "",
        ]
        return Verdict.ask(" ".join(f"{sentence}." for sentence in sentences if sentence))

    def _note_connection(self, run: Run, host: str, port: int) -> None:
        if not (_matches(host, self._trusted) or _matches(f"{host}:{port}", self._trusted)):
            label.add(run, _brief(ActionRequest("network", {"host": host, "port": port}, "connection")))

    def _is_untrusted(self, tool: Tool, run: Run) -> bool:
        is_marked = tool.untrusted or (_is_sub_agent(tool, run) and not _runs_under_the_guard(tool))
        return self._is_named_untrusted(tool.name) or (is_marked and not _matches(tool.name, self._trusted))

    def _is_named_untrusted(self, name: str) -> bool:
        return _matches(name, self._untrusted) and not _matches(name, self._trusted)

    def _has_untrusted_tools(self, run: Run) -> bool:
        has_marks = any(self._is_untrusted(tool, run) for tool in run.tools.values())
        return has_marks or bool(self._untrusted or run.agent.managed_agents)

    def _task(self, run: Run) -> str:
        """What the user wrote. A sub-agent's task is a model's text."""
        *_, first = label.callers(run)
        return "" if self._untrusted_task else first.task


def _is_sub_agent(tool: Tool, run: Run) -> bool:
    """A team's members may be tools too."""
    sub_agent = run.agent.managed_agents.get(tool.name)
    return sub_agent is not None and sub_agent is getattr(tool, "agent", None)


def _runs_under_the_guard(sub_agent: Tool) -> bool:
    """A sub-agent is idempotent exactly if its manager's run drives it, and not a `run` or `__call__` of its own."""
    return sub_agent.idempotent


def _names(option: str, given: Iterable[str]) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else None
    if names is None or not all(isinstance(name, str) for name in names):
        raise ConfigurationError(f'{option} must be a list of names, such as ["read_file"], not {given!r:.80}.')
    return names


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def _brief(request: ActionRequest) -> str:
    text = str(request)
    return text if len(text) <= MAX_SOURCE_LENGTH else f"{text[:MAX_SOURCE_LENGTH]}..."


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
