from ferrule import ToolCallingAgent
from ferrule.testing import ScriptedModel, tool_call

WAIT = 60  # seconds after which a test that should not block has failed


def answer(value):
    return tool_call("final_answer", answer=value)


def agent(name, *replies, tools=(), **options):
    return ToolCallingAgent(tools, ScriptedModel(replies), name=name, verbosity_level=-1, **options)


def task_of(member, request=-1):
    return member.model.requests[request].messages[1].text.removeprefix("Task: ")


class Counted:
    """A function member that notes its inputs, and gives or raises the outcomes in turn; the last one stays."""

    def __init__(self, *outcomes):
        self.outcomes, self.inputs = outcomes, []

    def __call__(self, value):
        outcome = self.outcomes[min(len(self.inputs), len(self.outcomes) - 1)]
        self.inputs.append(value)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
