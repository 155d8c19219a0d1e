"""A run: the state of one task, and what an agent or a plugin can do within it."""

from ferrule.runs._options import RunOptions, RunResult
from ferrule.runs._options import RunOptions as Order  # its released name
from ferrule.runs._run import Run, current_run
from ferrule.runs._tool_context import ask_model, ask_user, idempotency_key

__all__ = ["Order", "Run", "RunOptions", "RunResult", "ask_model", "ask_user", "current_run", "idempotency_key"]
