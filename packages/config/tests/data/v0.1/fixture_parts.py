"""The code that the files beside it name."""

from ferrule import Tool, hookimpl


class Price(Tool):
    name, description, output_type = "price", "Write a price.", "string"
    inputs = {"amount": {"type": "integer", "description": "How much."}}

    def __init__(self, currency="USD"):
        super().__init__()
        self.currency = currency

    def forward(self, amount):
        return f"{amount} {self.currency}"


class Shout:
    def __init__(self, suffix=""):
        self.suffix = suffix

    @hookimpl
    def prepare_observation(self, observation):
        return observation.upper() + self.suffix


def is_large(amount):
    return amount > 100


def approve(request):
    return request.kind == "code" or request.arguments["amount"] < 1000


def is_given(answer, memory=None):
    return bool(answer)


def note(step, agent):
    agent.state["last_step"] = step.step_number


def first_word(task):
    return task.split()[0]


def words(task: str) -> list[str]:
    """Split a text."""
    return task.split()


def capitals(word):
    return word.upper()


def joined(parts):
    return "-".join(parts)
