"""The tools and instructions that plugins provide for a step, and how the model is told of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from ferrule.errors import ConfigurationError
from ferrule.flow import Flow
from ferrule.memory import ActionStep, AgentMemory, NoteStep, SystemPromptStep
from ferrule.policy import site_policy
from ferrule.runs._journal import Journal
from ferrule.stores._records import ProvidedRecord
from ferrule.tools import Tool, as_tools

if TYPE_CHECKING:
    from ferrule.runs._run import Run

TOPICS = ("tools", "instructions")


class Announcements:
    """What one conversation has been told. Before its first action that goes into the system prompt. A later change
    is a note, so that the history only grows and the provider's prompt cache keeps hitting.

    Attributes:
        notes: The latest on each topic, which says all that holds, so that compaction can drop the others.
    """

    def __init__(self) -> None:
        self.prompt_ending = ""
        self.notes: dict[str, NoteStep] = {}
        self.texts = dict.fromkeys(TOPICS, "")

    def add(self, topic: str, record: ProvidedRecord, memory: AgentMemory) -> None:
        self.texts[topic] = record.text
        if record.note:
            self.notes[topic] = NoteStep(record.note)
            memory.steps.append(self.notes[topic])
        else:
            self.prompt_ending += (ending := f"\n\n{record.text}")
            memory.system_prompt = SystemPromptStep(memory.system_prompt.system_prompt + ending)


def collect_tools(run: Run) -> Flow[None]:
    """Ask the plugins for the tools of the coming step."""
    if "provide_tools" not in run.hooks:
        return
    own, provided = run.agent.callables(), dict[str, Tool]()
    for tool in as_tools((yield from run.hooks.collect("provide_tools", run, step_number=run.session.step_number))):
        if tool.name in own or provided.setdefault(tool.name, tool) is not tool:
            raise ConfigurationError(f"A plugin provides {tool.name!r}, which is another tool's name: rename one.")
        site_policy().check_tool(tool.name)
    run.set_provided_tools(provided)
    yield from defer_tools(run, provided)


def defer_tools(run: Run, tools: dict[str, Tool]) -> Flow[None]:
    """Ask the plugins which of these the model is not to be told of."""
    if tools and "defer_tools" in run.hooks:
        for names in (yield from run.hooks.collect("defer_tools", run, tools=tools)):
            run.defer_tools(name for name in names if name != "final_answer")


def announce(run: Run, describe: Callable[[Tool], str]) -> Flow[None]:
    """Tell the model of the provided tools and instructions, where they differ from what it was last told."""
    tools = "\n".join(map(describe, run.listed(run.provided_tools).values()))
    yield from _announce(run, "tools", tools and f"You also have these tools:\n{tools}", schemas_of(run.provided_tools))
    texts = yield from run.hooks.collect("provide_instructions", run, step_number=run.session.step_number)
    if workspace := run.session.sandbox.state.workspace:
        texts = [workspace.instructions, *texts]
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise ConfigurationError(f"provide_instructions must return text or None, not {type(wrong[0]).__name__}.")
    yield from _announce(run, "instructions", "\n\n".join(filter(None, texts)), {})


def restore_announcements(run: Run, journal: Journal) -> None:
    for topic in TOPICS:
        if record := journal.find(ProvidedRecord, topic):
            run.session.announcements.add(topic, record, run.memory)


def schemas_of(tools: Mapping[str, Tool]) -> dict[str, Any]:
    return {name: {"description": tool.description, "parameters": tool.parameters} for name, tool in tools.items()}


def _announce(run: Run, topic: str, text: str, tools: dict[str, Any]) -> Flow[None]:
    told = run.session.announcements.texts[topic]

    def compose() -> Flow[ProvidedRecord]:
        yield from ()
        if not told and not any(isinstance(step, ActionStep) for step in run.memory.steps):
            return ProvidedRecord(text, tools, None)
        withdrawal = f"The extra {topic} that you were given before no longer apply.\n" if told else ""
        return ProvidedRecord(text, tools, f"{withdrawal}{text}".strip())

    if text != told or run.journal.find(ProvidedRecord, topic):
        record = yield from run.journal.once(ProvidedRecord, topic, compose())
        run.session.announcements.add(topic, record, run.memory)
