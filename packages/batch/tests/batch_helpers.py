import json
from functools import partial

import ferrule
from ferrule import ToolCallingAgent
from ferrule.testing import ScriptedModel, tool_call

WAIT = 120  # seconds after which a test that should not block has failed

evaluate = partial(ferrule.evaluate, progress=False)


def answer(value):
    return tool_call("final_answer", answer=value)


def task_in(messages):
    return messages[1].text.removeprefix("Task: ")


def agent(solve=str.upper, tools=(), usage=None, **options):
    """Its answer is `solve(task)`."""
    model = ScriptedModel(lambda messages: answer(solve(task_in(messages))), usage=usage)
    return ToolCallingAgent(tools, model, verbosity_level=-1, **options)


def asked(solver):
    return sorted(task_in(request.messages) for request in solver.model.requests)


def letters(text):
    """Tasks that the default agent gets right."""
    return [{"task": letter, "expected": letter.upper()} for letter in text]


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]
