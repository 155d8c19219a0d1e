"""Every error that Ferrule raises. The class says whose fault it is; the message says how to fix it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ferrule.approvals import ActionRequest

__all__ = [
    "AgentError",
    "AgentExecutionError",
    "AgentGenerationError",
    "AgentInterrupted",
    "AgentMaxStepsError",
    "AgentParsingError",
    "AgentToolCallError",
    "AgentToolExecutionError",
    "BudgetExceeded",
    "ConfigurationError",
    "ContextOverflowError",
    "ExecutionTimeoutError",
    "ExecutorError",
    "InexactResume",
    "InterpreterError",
    "MissingPluginError",
    "ModelAccessError",
    "ModelError",
    "ModelRefusal",
    "PolicyError",
    "ReplayStopped",
    "RunBusy",
    "RunNotFound",
    "RunPaused",
    "RunWaiting",
    "StaleDecision",
    "StoreError",
    "ToolDefinitionError",
    "ToolDenied",
    "TransientModelError",
]


class ConfigurationError(ValueError):
    """An argument, a file or a variable is wrong. Nothing has run."""


class MissingPluginError(ConfigurationError, ImportError):
    """The package that supplies a name is not installed."""


class PolicyError(ConfigurationError):
    """The site policy forbids this, or cannot be read."""


class ToolDefinitionError(ConfigurationError, TypeError):
    """A tool is not defined in a way that a model could use."""


class AgentError(Exception):
    """Something went wrong in a run. `logger` is accepted and unused: errors are shown when they are handled."""

    def __init__(self, message: str, logger: object = None) -> None:
        super().__init__(message)
        self.message = message

    def reword(self, message: str) -> None:
        self.message, self.args = message, (message,)

    def dict(self) -> dict[str, Any]:
        return {"type": type(self).__name__, "message": self.message}


# The model's mistakes. It is shown the message and the run goes on.


class AgentParsingError(AgentError):
    """The reply holds no action that can be read."""


class AgentExecutionError(AgentError):
    """The action failed, or its answer was rejected."""


class AgentToolCallError(AgentExecutionError):
    """The call names an unknown tool or has the wrong arguments."""


class AgentToolExecutionError(AgentExecutionError):
    """The tool raised an exception."""


class ToolDenied(AgentExecutionError):
    """A reviewer refused the action, so it did not run."""


class AgentMaxStepsError(AgentError):
    """Marks the step in which the model, out of steps, gave its best answer."""


# These end the run.


class AgentGenerationError(AgentError):
    """The model gave no reply."""


class ModelError(AgentGenerationError):
    """A failed request, as a model adapter reports it: one sentence that holds no key."""


class ModelAccessError(ModelError):
    """The key was rejected or the quota is spent. Trying again would not help."""


class ModelRefusal(ModelError):
    """The model, or the provider's filter, declined the request."""


class TransientModelError(ModelError):
    """The same request may succeed later, after `retry_after` seconds if the provider said so.

    One that is `rate_limited` is tried for longer, since such limits are usually per minute.
    """

    def __init__(self, message: str, *, retry_after: float | None = None, rate_limited: bool = False) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.rate_limited = rate_limited


class ContextOverflowError(ModelError):
    """The request is longer than the model's context, which is `limit` tokens if the provider said so."""

    def __init__(self, message: str, *, limit: int | None = None) -> None:
        super().__init__(message)
        self.limit = limit


class ExecutorError(AgentError):
    """The sandbox cannot be started or reached."""


class StoreError(AgentError):
    """A stored run cannot be read, written or resumed."""


class RunNotFound(StoreError):
    """The store has no run with this id."""


class RunBusy(StoreError):
    """The run is locked by another process or thread."""


class RunWaiting(StoreError):
    """The run is paused, and takes no new task before its request is decided."""


class StaleDecision(StoreError):
    """A decision names a request that is no longer pending, so nothing was changed."""


class InexactResume(StoreError):
    """The state named in `lost` cannot be restored. Nothing has run: pass `allow_inexact=True` to continue anyway."""

    def __init__(self, message: str, lost: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.lost = list(lost)


class AgentInterrupted(AgentError):
    """`agent.interrupt()` stopped the run."""


class BudgetExceeded(AgentError):
    """The run has spent its budget. A stored run can be resumed with a larger one."""


class RunPaused(AgentError):
    """The run is stored and waits for a decision on `request`: call `agent.resume(run_id, approve=...)`.

    Attributes:
        requests: All that wait at this time, `request` first.
    """

    key = ""  # the request's place in the stored run

    def __init__(self, message: str, run_id: str, request: "ActionRequest") -> None:
        super().__init__(message)
        self.run_id = run_id
        self.request = request
        self.requests = [request]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.message, self.run_id, self.request), {"requests": self.requests}


# Raised by executors, and shown to the model.


class InterpreterError(ValueError):
    """A block of code failed after printing `logs`. If `rolled_back`, the variables are as they were before it."""

    def __init__(self, message: str, *, logs: str = "", rolled_back: bool = False) -> None:
        super().__init__(message)
        self.logs = logs
        self.rolled_back = rolled_back


class ExecutionTimeoutError(InterpreterError):
    """A code block exceeded its timeout."""


class ReplayStopped(InterpreterError):
    """A replayed code block diverged from the original, and was stopped before it acted on the difference."""
