"""How a run ended: what goes to stdout, the sentence for stderr, and the exit code."""

import argparse
import shlex
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ferrule.approvals import ActionRequest
from ferrule.errors import InexactResume, RunPaused, StoreError
from ferrule.events import RunFinished
from ferrule.stores import StoredRun
from ferrule.usage import TokenUsage
from ferrule_cli._answers import print_answer, print_json
from ferrule_cli._exit import ExitCode, explain, tell
from ferrule_cli._requests import describe_requests, how_to_decide
from ferrule_cli._secrets import hide_secrets, without_credentials

ANSWERED = ("success", "max_steps_error")

_EXIT_CODES = {"success": ExitCode.OK, "paused": ExitCode.PAUSED, "interrupted": ExitCode.INTERRUPTED}


@dataclass
class Outcome:
    """
    Attributes:
        requests: All that a paused run waits at.
        files: Where each result file was saved.
        changes: The files of the workspace that the run would change, or has changed if they are `applied`.
        undelivered: Files could not be saved where they should go, or changes could not be applied.
    """

    run_id: str
    state: str
    output: Any
    error: str | None
    requests: list[ActionRequest]
    token_usage: TokenUsage
    stored: bool
    is_inexact: bool = False
    files: dict[str, Path] = field(default_factory=dict)
    changes: list[str] = field(default_factory=list)
    applied: bool = False
    undelivered: bool = False

    @classmethod
    def of_run(cls, end: RunFinished, *, stored: bool) -> Self:
        failed = end.error is not None and end.state == "success"  # the answer itself could not be stored
        is_inexact = isinstance(end.error, InexactResume)
        return cls(
            end.run_id,
            "failed" if failed else end.state,
            end.output,
            None if end.error is None else explain(end.error),
            end.error.requests if isinstance(end.error, RunPaused) else [],
            end.token_usage,
            stored and (is_inexact or not isinstance(end.error, StoreError)),
            is_inexact,
        )

    @classmethod
    def of_stored(cls, run: StoredRun) -> Self:
        return cls(run.run_id, run.state, run.output, run.error, run.requests, run.token_usage, stored=True)

    @property
    def has_answer(self) -> bool:
        return self.state in ANSWERED and self.error is None

    def as_json(self) -> dict[str, Any]:
        return {
            "run_id": self.run_id if self.stored else None,
            "state": self.state,
            "output": self.output,
            "error": None if self.error is None else hide_secrets(self.error),
            "pending": self.requests[0] if self.requests else None,
            "token_usage": self.token_usage.dict(),
            **({"requests": self.requests} if self.requests else {}),
            **({"files": {name: str(path) for name, path in self.files.items()}} if self.files else {}),
            **({"changes": self.changes, "applied": self.applied} if self.changes else {}),
        }

    @property
    def exit_code(self) -> ExitCode:
        code = _EXIT_CODES.get(self.state, ExitCode.FAILED)
        return ExitCode.FAILED if self.undelivered and code == ExitCode.OK else code

    def report(self, args: argparse.Namespace, *, advise: bool = True) -> None:
        """With `advise`, a run that stopped short is followed by the command that goes on with it."""
        if args.json:
            print_json(self.as_json())
        elif self.has_answer:
            print_answer(self.output)
        if self.state != "success":
            tell(f"ferrule: {self.problem()}{self.advice(args) if advise else ''}")

    def problem(self) -> str:
        if self.requests:
            return describe_requests(self.requests)
        if self.has_answer:
            return "The agent ran out of steps, so this answer is its best guess: raise --max-steps."
        return "Interrupted." if self.state == "interrupted" else self.error or "The run has not finished."

    def advice(self, args: argparse.Namespace) -> str:
        if not self.stored or self.has_answer:
            return ""
        command = command_for(["resume"], self.run_id, args)
        if self.requests:
            return how_to_decide(self.requests, command)
        if self.is_inexact:
            return ""  # the error names the flag
        if self.state == "budget_exceeded":
            return f"\nGo on with `{command}` and a larger --budget-tokens, --budget-cost or --budget-seconds."
        if self.state == "failed" and not self.token_usage.total_tokens:
            return ""  # it is as well started again
        return f"\nGo on with `{command}`."


def command_for(words: list[str], run_id: str, args: argparse.Namespace) -> str:
    """A command line about this run, with the flags that lead to its store."""
    command = ["ferrule", *words, run_id]
    if args.store:
        command += ["--store", without_credentials(args.store)]
    elif args.config:
        command += ["--config", args.config]
    return shlex.join(command)
