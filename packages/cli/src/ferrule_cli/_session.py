"""An agent with a person in front of it: what `run`, `chat` and `resume` share."""

import argparse
import sys
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, Self, cast

from ferrule.agents import MultiStepAgent
from ferrule.approvals import Verdict
from ferrule.errors import AgentError
from ferrule.events import RunFinished
from ferrule.memory import PlanningStep
from ferrule.monitoring import LogLevel
from ferrule_cli._agents import build_described, describe_agent
from ferrule_cli._outcome import Outcome
from ferrule_cli._progress import Progress
from ferrule_cli._review import Reviewer
from ferrule_cli._settings import Settings, public
from ferrule_cli._terminal import Keyboard, Terminal

METADATA_KEY = "command"


def add_session_arguments(parser: argparse.ArgumentParser) -> None:
    show = parser.add_argument_group("while it runs").add_argument
    show("--plan", action="store_true", default=None, help="plan first, and wait for you to accept or edit the plan")
    show("--no-ask", action="store_true", help="pause at an approval, as is done without a terminal")
    show("--json", action="store_true", help="print the result as one line of JSON")
    show("--stream", action=argparse.BooleanOptionalAction, help="show tokens as they come (default: in a terminal)")
    show("-q", "--quiet", dest="verbosity_level", action="store_const", const=-1, help="show no steps")
    show("-v", "--verbose", dest="verbosity_level", action="store_const", const=2, help="show whole messages too")
    show("--verbosity-level", type=int, choices=range(-1, 3), metavar="N", help="-1 quiet, 0 errors, 1 steps, 2 all")


class Session:
    """Builds the agent on entry, and releases it on exit."""

    def __init__(self, settings: Settings, args: argparse.Namespace) -> None:
        self._settings, self._args = settings, args
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        args, description = self._args, describe_agent(self._settings)
        level = description.get("verbosity_level", LogLevel.INFO)
        level = level if args.verbosity_level is None else args.verbosity_level
        self.progress = Progress(level)
        with ExitStack() as cleanup:
            self.agent = cleanup.enter_context(build_described(description, logger=self.progress))
            if terminal := Terminal.find():
                cleanup.callback(terminal.close)
            self._attend(terminal)
            if isinstance(self.agent, MultiStepAgent) and hasattr(self.agent.model, "generate_stream"):
                usual = description.get("stream_outputs", sys.stderr.isatty() and level >= LogLevel.INFO)
                self.agent.stream_outputs = usual if args.stream is None else args.stream
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self._cleanup.close()

    def run(self, task: str, **options: Any) -> Outcome:
        metadata = {METADATA_KEY: public(self._settings)}
        return self._drive(lambda: self.agent.run(task, metadata=metadata, return_full_result=False, **options))

    def resume(self, run_id: str, verdict: Verdict | None) -> Outcome:
        return self._drive(lambda: self.agent.resume(run_id, verdict, return_full_result=False))

    def _attend(self, terminal: Terminal | None) -> None:
        reviewer = Reviewer(terminal or Keyboard(), self.progress, can_pause=self.agent.store is not None)
        if terminal and not self._args.no_ask and self.agent.approver is None:
            self.agent.approver = reviewer.approve
        if self._settings.get("plan"):
            self.progress.shows_plans = False
            self.agent.step_callbacks.register(PlanningStep, reviewer.review_plan)

    def _drive(self, work: Callable[[], object]) -> Outcome:
        """A run that began always gives an outcome, however it ends."""
        self.progress.finished = None
        try:
            work()
        except (AgentError, KeyboardInterrupt):
            if self.progress.finished is None:
                raise
        end = cast("RunFinished", self.progress.finished)
        return Outcome.of_run(end, stored=self.agent.store is not None)
