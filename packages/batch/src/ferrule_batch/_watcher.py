"""A plugin that follows each task's run, through its helpers and team members too."""

from copy import copy
from dataclasses import dataclass, field
from typing import Any

from ferrule.code_agent import CodeAgent
from ferrule.events import Event, RunFinished, RunStarted
from ferrule.hookspecs import hookimpl
from ferrule.memory import ActionStep
from ferrule.multi_step_agent import MultiStepAgent
from ferrule.registry import Registry, keywords_of
from ferrule.runs import current_run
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
    def on_event(self, event: Event, agent: Any) -> None:
        if (trace := self.traces.get(event.run_id)) is None:
            return
        if isinstance(event, RunStarted) and trace.attachments and isinstance(agent, CodeAgent):
            _let_code_read(agent, trace.attachments)
        elif isinstance(event, ActionStep) and isinstance(agent, MultiStepAgent):
            trace.steps += 1
        elif isinstance(event, RunFinished):
            if not event.path:
                trace.state, trace.usage = event.state, event.token_usage
            if self.keep_conversations and isinstance(agent, MultiStepAgent) and (chat := _chat(agent)):
                trace.conversations.append({"agent": "/".join(event.path), "state": event.state, **chat})


def _chat(agent: MultiStepAgent) -> Chat | None:
    tools = agent.callables().items()
    described = {name: {"description": tool.description, "parameters": tool.parameters} for name, tool in tools}
    return chat_of(agent.memory.system_prompt.system_prompt, agent.memory.steps, described)


def _let_code_read(agent: CodeAgent, paths: tuple[str, ...]) -> None:
    """Give this one run an interpreter that may read these files, and so not those of other tasks."""
    run = current_run.get()
    if run is None or agent.executor is not None or not _takes_read(Registry("executor").resolve(agent.executor_type)):
        return
    twin = copy(agent)
    twin.executor_kwargs = agent.executor_kwargs | {"read": [*agent.executor_kwargs.get("read", ()), *paths]}
    run.session.close()
    run.session.executor = twin.create_python_executor()


def _takes_read(factory: Any) -> bool:
    return "read" in keywords_of(factory)[0]
