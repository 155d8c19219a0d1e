from types import SimpleNamespace

from ferrule import ActionStep, CodeAgent, ToolCallingAgent, hookimpl, tool
from ferrule.testing import ScriptedModel, code, tool_call

WAIT = 60  # seconds after which a test that should not block has failed


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def answer(value):
    return tool_call("final_answer", answer=value)


def json_agent(replies, tools=(add,), **options):
    return ToolCallingAgent(tools, ScriptedModel(replies), verbosity_level=-1, **options)


def code_agent(blocks, tools=(add,), **options):
    replies = [code(block) if isinstance(block, str) else block for block in blocks]
    return CodeAgent(tools, ScriptedModel(replies), verbosity_level=-1, **options)


def actions(agent):
    return [step for step in agent.memory.steps if isinstance(step, ActionStep)]


def seen(agent, request=-1):
    """All the text of one of the model's requests."""
    return "\n".join(message.text for message in agent.model.requests[request].messages)


class Recorder:
    def __init__(self):
        self.events = []

    @hookimpl
    def on_event(self, event):
        self.events.append(event)

    def of(self, kind):
        return [event for event in self.events if isinstance(event, kind)]


def plugin(**hooks):
    """A plugin with these functions as its hooks."""
    return SimpleNamespace(**{name: hookimpl(specname=name)(function) for name, function in hooks.items()})
