"""Help for SmolLM as a code agent. Left alone it often omits `final_answer`; docs/local-models.md has the figures."""

from dataclasses import replace
from itertools import pairwise

from ferrule.agents import CodeAgent
from ferrule.hookspecs import hookimpl
from ferrule.messages import ChatMessage, MessageRole
from ferrule.models import ModelRequest

REMINDER = (
    "Reply with only a short block of Python code. The task ends when that code passes the result to final_answer()."
)


class SmallModelHelp:
    """Repeats the system prompt's rule for replies just before each one. It writes no code and shows no result."""

    @hookimpl
    def prepare_request(self, request: ModelRequest, agent: object) -> ModelRequest | None:
        if not _asks_for_code(request, agent):
            return None
        reminder = ChatMessage(MessageRole.USER, REMINDER)
        messages = request.messages[:1]
        for before, message in pairwise(request.messages):
            # Earlier replies keep their reminder, so that the cached prompt stays valid.
            if message.role == MessageRole.ASSISTANT != before.role:
                messages.append(reminder)
            messages.append(message)
        return replace(request, messages=[*messages, reminder])


def _asks_for_code(request: ModelRequest, agent: object) -> bool:
    """Not for a plan, a summary or structured code, none of which stops before an observation."""
    return isinstance(agent, CodeAgent) and any("Observation" in stop for stop in request.stop_sequences or ())
