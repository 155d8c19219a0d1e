"""An agent with a person in front of it: what `run`, `chat` and `resume` share."""

import argparse
import os
import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, Self, cast

from ferrule.agents import BaseAgent, MultiStepAgent
from ferrule.approvals import Verdict
from ferrule.errors import AgentError, ConfigurationError, PolicyError, RunNotFound
from ferrule.events import RunFinished
from ferrule.memory import PlanningStep
from ferrule.monitoring import LogLevel
from ferrule.policy import site_policy
from ferrule.registry import Registry
from ferrule.tools import as_tools
from ferrule_cli._agents import build_described, describe_agent
from ferrule_cli._delivery import DEFAULT_OUTPUT_DIR, Delivery
from ferrule_cli._exit import ExitCode
from ferrule_cli._outcome import Outcome
from ferrule_cli._progress import Progress
from ferrule_cli._review import Reviewer
from ferrule_cli._settings import Settings, public
from ferrule_cli._terminal import Keyboard, Terminal

METADATA_KEY = "command"


def add_session_arguments(parser: argparse.ArgumentParser, *, begins_runs: bool, continues_runs: bool) -> None:
    files = parser.add_argument_group("results").add_argument
    files("--output-dir", metavar="DIR", help=f"where the files that code makes go (default: {DEFAULT_OUTPUT_DIR})")
    if begins_runs:
        files("--edit", action="store_true", default=None, help="work on a copy of the directory, and offer the diff")
    if continues_runs:
        files("--allow-inexact", action="store_true", help="go on even if some variables or files cannot be restored")

    show = parser.add_argument_group("while it runs").add_argument
    show("--plan", action="store_true", default=None, help="plan first, and wait for you to accept or edit the plan")
    show("--no-ask", action="store_true", help="ask nothing, as without a terminal: pause, and apply no diff")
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
        output_dir = description.pop("output_dir", None)  # the agent would copy a workspace's edits there too
        if output_dir and os.path.exists(output_dir) and not os.path.isdir(output_dir):
            raise ConfigurationError(f"{output_dir} is a file: give --output-dir a directory.")
        with ExitStack() as cleanup:
            self.agent = cleanup.enter_context(build_described(description, logger=self.progress))
            if terminal := Terminal.find():
                cleanup.callback(terminal.close)
            if self._settings.get("edit"):
                _add_file_tools(self.agent)
            self._attend(terminal, output_dir)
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

    def resume(self, run_id: str, decisions: Mapping[str, Verdict]) -> Outcome:
        options = {"decisions": decisions, "allow_inexact": self._args.allow_inexact, "return_full_result": False}
        return self._drive(lambda: self.agent.resume(run_id, **options))

    def report(self, outcome: Outcome, *, advise: bool = True) -> ExitCode:
        """Say how the latest run ended, save its files, and offer its changes."""
        from ferrule_sandbox.results import Files, Results

        files, changes = self.agent.files, self.agent.changes
        if outcome.state == "interrupted" and self.agent.store and not isinstance(files, Files):
            with suppress(RunNotFound):  # Ctrl-C leaves the agent no time to gather them, but the store has them
                results = Results.of_stored_run(self.agent.store, outcome.run_id)
                files, changes = results.files, results.changes
        return self._delivery.deliver(outcome, files if isinstance(files, Files) else None, changes, advise=advise)

    def _attend(self, terminal: Terminal | None, output_dir: str | None) -> None:
        reviewer = Reviewer(terminal or Keyboard(), self.progress, can_pause=self.agent.store is not None)
        confirm = reviewer.confirm if terminal and not self._args.no_ask else None
        if confirm and self.agent.approver is None:
            self.agent.approver = reviewer.approve
        are_stored = getattr(self.agent, "checkpoints", True)
        self._delivery = Delivery(self._args, output_dir, self.progress, confirm, are_stored=are_stored)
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


def _add_file_tools(agent: BaseAgent) -> None:
    """Those that are installed, that the site policy allows, and whose names the user's own have not taken."""
    if isinstance(agent, MultiStepAgent) and "files" in Registry("tool"):
        for tool in as_tools("files"):
            with suppress(PolicyError):
                site_policy().check_tool(tool.name)
                agent.tools.setdefault(tool.name, tool)
