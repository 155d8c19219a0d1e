"""What a client is told when something goes wrong."""

import logging
import os

from starlette.exceptions import HTTPException

from ferrule.errors import (
    AgentExecutionError,
    AgentGenerationError,
    AgentMaxStepsError,
    BudgetExceeded,
    InexactResume,
)
from ferrule.utils import is_secret_name, redact, truncate_content

logger = logging.getLogger("ferrule.serve")

MAX_ERROR_LENGTH = 5000

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
_SHORTEST_SECRET = 8  # a variable such as USE_TOKEN=true holds none
# The others describe the server: its paths, its database or its bugs.
_ABOUT_THE_RUN = (AgentExecutionError, AgentGenerationError, AgentMaxStepsError, BudgetExceeded)


class Refusal(HTTPException):
    """A request that is not carried out. Nothing has changed."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message, _HEADERS.get(status))


class DatabaseUnavailable(Exception):
    """The same work may succeed later."""


def no_such_run() -> Refusal:
    return Refusal(404, "You have no run with this id: list yours with GET /runs.")


def public_text(error: object) -> str:
    """An error's message without a traceback or a credential."""
    before, traceback, rest = str(error).partition("Traceback (most recent call last):")
    lines = rest.splitlines() if traceback else []
    text = before + "\n".join(line for line in lines if line and not line.startswith(" "))
    known = (value for name, value in os.environ.items() if is_secret_name(name) and len(value) >= _SHORTEST_SECRET)
    return truncate_content(redact(text, known), MAX_ERROR_LENGTH)


def explain_failure(run_id: str, error: BaseException) -> str:
    """Why a run has ended, for its user. What is not for them goes to the log."""
    if isinstance(error, InexactResume):
        return public_text(
            f"The run cannot go on exactly. Lost: {', '.join(error.lost)}. Resume it with allow_inexact to go on."
        )
    if isinstance(error, _ABOUT_THE_RUN):
        return public_text(error)
    logger.error("The run %s failed.", run_id, exc_info=error)
    return f"The run failed on the server ({type(error).__name__}): its log has the cause, under the run's id."
