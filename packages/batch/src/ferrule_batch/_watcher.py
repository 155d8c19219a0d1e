"""A plugin that follows each task's run, through its sub-agents and team members too."""

from dataclasses import dataclass, field
from typing import Any

from ferrule.agents import CodeAgent, MultiStepAgent
from ferrule.events import Event, RunFinished
from ferrule.executors import PythonExecutor
from ferrule.hookspecs import hookimpl
from ferrule.memory import ActionStep
from ferrule.policy import site_policy
from ferrule.registry import file_access_of
from ferrule.runs import Run
from ferrule.usage import TokenUsage
from ferrule_batch._chat import Chat, chat_of


@dataclass
class Trace:
    attachments: tuple[str, ...]
    state: str = "failed"
    steps: int = 0
    usage: TokenUsage = field(default_factory=lambda: TokenUsage(0, 0))
    conversations: list[Chat] = field(default_factory=list)


class Watcher:
    """Fills in the trace that `traces` has under a run's id."""

    def __init__(self, keep_conversations: bool) -> None:
        self.keep_conversations = keep_conversations
        self.traces: dict[str, Trace] = {}

    @hookimpl
    def prepare_executor(self, executor: PythonExecutor, agent: CodeAgent, run: Run) -> None:
        """Let this run's code read its attachments. An `executor=` serves other tasks too, so it is given none."""
        trace, is_free = self.traces.get(run.id), agent.executor is None and not site_policy().fixes("read")
        if trace and trace.attachments and is_free and "read" in file_access_of(executor):
            executor.grant_read(trace.attachments)

    @hookimpl
    def on_event(self, event: Event, agent: Any, run: Run) -> None:
        if (trace := self.traces.get(event.run_id)) is None:
            return
        if isinstance(event, ActionStep) and isinstance(agent, MultiStepAgent):
            trace.steps += 1
        elif isinstance(event, RunFinished):
            if not event.path:
                trace.state, trace.usage = event.state, event.token_usage
            if self.keep_conversations and isinstance(agent, MultiStepAgent) and (chat := _chat(run)):
                trace.conversations.append({"agent": "/".join(event.path), "state": event.state, **chat})


def _chat(run: Run) -> Chat | None:
    tools = run.tools.items()
    described = {name: {"description": tool.description, "parameters": tool.parameters} for name, tool in tools}
    return chat_of(run.memory.system_prompt.system_prompt, run.memory.steps, described)
